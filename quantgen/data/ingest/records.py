"""Data as its sources gave it, before any repair or adjustment. A store keeps this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from quantgen.data.markets import Market
from quantgen.tables.dates import Times

# From positions among the dates and symbols to the `file` and `row` of those bars.
Origin = Callable[[np.ndarray, np.ndarray], dict[str, Any]]
_SLAB_CELLS = 1 << 15
_LONG_ROW = 256


@dataclass(frozen=True, eq=False)
class Bars:
    """One record for each (time, symbol) of one table. `times` and `symbols` may also list some that have no record.

    Attributes:
        rows: each record's row in the file, or None where it has no rows.
        wide: whether they are one field of a wide table, whose symbols have an order of their own.
        quotes: pairs of a symbol and the unit that the table said its prices were in.
        labels: for each record its contract, and the other columns of `contracts.LABELS` that the table has.
    """

    file: str
    rows: np.ndarray | None
    times: Times
    symbols: pd.Categorical
    fields: dict[str, np.ndarray]
    wide: bool = False
    quotes: tuple[tuple[str, str], ...] = ()
    labels: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def has_contract(self) -> np.ndarray:
        """Whether each record names a contract."""
        return pd.notna(self.labels["contract"]) if self.labels else np.zeros(len(self.symbols), bool)

    def take(self, keep: np.ndarray) -> "Bars":
        """The records where `keep` is true."""
        if keep.all():
            return self
        return Bars(
            self.file,
            None if self.rows is None else self.rows[keep],
            replace(self.times, codes=self.times.codes[keep]),
            self.symbols[keep],
            {name: values[keep] for name, values in self.fields.items()},
            self.wide,
            self.quotes,
            {name: values[keep] for name, values in self.labels.items()},
        )


@dataclass(frozen=True, eq=False)
class Prices:
    """Fields of dates x symbols.

    `open`, `high`, `low` and `vwap` are on the scale of `close`. That is the traded scale, with `adj_close` beside it
    where the source has one, unless there is a `raw_close`. Tables of returns have `returns` in place of `close`.
    """

    dates: pd.DatetimeIndex
    symbols: pd.Index
    fields: dict[str, np.ndarray]
    origin: Origin = lambda rows, columns: {}

    def place(self, rows: np.ndarray, columns: np.ndarray) -> dict[str, Any]:
        """Where these bars are, as the keywords of `Issues.add`."""
        return {"date": self.dates[rows], "symbol": self.symbols[columns], **self.origin(rows, columns)}

    def only(self, kept: np.ndarray) -> "Prices":
        """The prices with the columns of all other symbols empty."""
        return replace(self, fields={name: np.where(kept, values, np.nan) for name, values in self.fields.items()})


@dataclass(frozen=True, eq=False)
class Dataset:
    """Prices, and the tables attached to them.

    Attributes:
        sectors: as `sectors.read_sectors` gives them.
        universe: columns date and symbols: the whole list of members from each date on. It may have their weights.
        actions: columns date, symbol, kind (split, dividend or delisting) and value.
        fundamentals: the columns of `fundamentals.KEYS`, and one for each figure.
        references: as `references.reference_records` gives them.
        rescaled: whether a vendor may have rescaled history; None leaves it to be told from the data.
        stamped: whether a bar's date is its "start" or its "end"; None leaves it to be told from the dates.
        market_stated: whether the user gave `market`, or said that there is none. Else the symbols decide.
        quotes: by symbol, the unit that its source stated, such as GBX. The prices are in that unit's major currency.
        instruments, rolls, funding, fx: as `read_instruments`, `read_rolls`, `read_funding` and `read_fx` give them.
        contracts: the bars that name a contract, a row each and as quoted. `prices` lists their dates and symbols.
        applied: as `actions`, those that the prices hold already.
        currency: the account's, where it was stated.
        roll_rule: which of several contracts a day is held, where it was stated.
    """

    prices: Prices | None = None
    market: Market | None = None
    sectors: pd.DataFrame | None = None
    universe: pd.DataFrame | None = None
    actions: pd.DataFrame | None = None
    fundamentals: pd.DataFrame | None = None
    references: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()
    rescaled: bool | None = None
    stamped: str | None = None
    market_stated: bool = False
    quotes: Mapping[str, str] = field(default_factory=dict)
    instruments: pd.DataFrame | None = None
    rolls: pd.DataFrame | None = None
    funding: pd.DataFrame | None = None
    fx: pd.DataFrame | None = None
    contracts: pd.DataFrame | None = None
    applied: pd.DataFrame | None = None
    currency: str | None = None
    roll_rule: str | int | None = None

    @property
    def has_terms(self) -> bool:
        """Whether anything is stated that plain stocks in one currency would not need."""
        stated = (self.instruments, self.contracts, self.rolls, self.funding, self.fx, self.currency)
        return any(each is not None for each in stated)

    @property
    def states_currency(self) -> bool:
        """Whether anything says what the prices are in, so that the symbols' names need not."""
        listed = self.instruments is not None and self.instruments["currency"].notna().any()
        return bool(self.quotes or self.currency or listed) or self.fx is not None


ATTACHMENTS = ("sectors", "universe", "actions", "fundamentals", "references", "instruments", "rolls", "funding", "fx")
TABLES = (*ATTACHMENTS, "contracts", "applied")


def carried_forward(values: np.ndarray) -> np.ndarray:
    """Each cell, or the last one above it that is not NaN."""
    missing = np.isnan(values)
    if not missing.any():
        return values
    if values.size < _LONG_ROW * len(values):
        return pd.DataFrame(values, copy=False).ffill().to_numpy()
    filled = values.copy()  # pandas walks down each column, which is slow where rows are long
    for row in range(1, len(filled)):
        np.putmask(filled[row], missing[row], filled[row - 1])
    return filled


def cells(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns where a mask is true: `np.nonzero`, which is slow in two dimensions."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])


def slabs(array: np.ndarray) -> list[slice]:
    """Runs of rows so short that what is computed from one stays in the cache, and needs no fresh memory."""
    step = max(_SLAB_CELLS * len(array) // max(array.size, 1), 1)
    return [slice(start, start + step) for start in range(0, max(len(array), 1), step)]


def cells_where(test: Callable[..., np.ndarray], *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`cells(test(*arrays))`, for a test that looks at each cell alone."""
    width = arrays[0].shape[1]
    found = [np.flatnonzero(test(*(each[rows] for each in arrays))) + rows.start * width for rows in slabs(arrays[0])]
    return np.divmod(np.concatenate(found), width)
