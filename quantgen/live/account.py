"""The account, lined up with a panel at its last close."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.delistings import delisted_symbols
from quantgen.data.instruments import derivatives
from quantgen.errors import InputError, listing, suggestion
from quantgen.ledger.account import Opening
from quantgen.ledger.events import closed_markets
from quantgen.ledger.market import ledger_prices
from quantgen.live.day_folder import Notes
from quantgen.live.limits import DECLARE
from quantgen.live.statements import Holdings, read_symbols
from quantgen.live.vouching import Doubt
from quantgen.tables import File
from quantgen.tables.table import symbol_text

_TABLE = re.compile(r"\.(csv|tsv|txt|parquet|xlsx?)(\.gz)?$", re.IGNORECASE)
_YEAR, _COMMON = 252, 10  # bars, and those among them on which a pause begins


@dataclass(frozen=True, kw_only=True)
class Restrictions:
    """Each is a list of symbols, a text such as "AAPL,MSFT", or a table with a symbol column.

    Args:
        restricted: never traded. A holding stays and counts in equity; otherwise the rule picks other names.
        no_borrow: no short is opened or increased. The rule picks other names where it can.
        unmanaged: held outside the strategy: never traded, not counted in equity, and not needed in the data.
        suspended: not trading for now. It needs no price today, and a holding counts at its last one.
        delisted: gone for good. As `unmanaged`, so it counts as nothing until the broker's cash shows it.
    """

    restricted: Collection[str] = ()
    no_borrow: Collection[str] = ()
    unmanaged: Collection[str] = ()
    suspended: Collection[str] = ()
    delisted: Collection[str] = ()

    def __post_init__(self) -> None:
        for option in fields(self):
            object.__setattr__(self, option.name, tuple(sorted(set(_names(option.name, getattr(self, option.name))))))


def _names(option: str, given: Any) -> list[str]:
    if isinstance(given, os.PathLike | File | pd.DataFrame) or (isinstance(given, str) and _TABLE.search(given)):
        return read_symbols(given)
    if isinstance(given, str) and re.search(r"[./\\]", given) and os.path.isfile(given):  # noqa: PTH113 (never raises)
        return read_symbols(given)
    if isinstance(given, str):
        return [name for part in given.split(",") if (name := symbol_text(part))]
    if not isinstance(given, Iterable):
        raise InputError(f"{option} takes symbols as text, such as ['000001', 'AAPL'], not {given!r}.")
    return [name for part in given for name in _names(option, part)]


@dataclass(frozen=True, eq=False)
class Book:
    """What the strategy manages. Arrays have one entry for each of the panel's symbols.

    Attributes:
        stated: the holdings' table on the panel's symbols.
        prices: the last known price of a real share; NaN before the first.
        closed: why a name cannot be traded, or "".
        shunned: names that the rule is not to pick.
        unknown: held names that the data has no price for, and that equity leaves out.
        specs: as `Ledger.specs` gives them.
    """

    cash: float
    shares: np.ndarray
    stated: pd.DataFrame
    prices: np.ndarray
    closed: np.ndarray
    shunned: np.ndarray
    no_borrow: np.ndarray
    unknown: pd.Index
    specs: np.ndarray | None

    @cached_property
    def equity(self) -> float:
        return float(self.cash + np.nansum(self.worth(self.shares) * ~self.account.margined))

    @cached_property
    def weights(self) -> np.ndarray:
        """Holdings as shares of equity, as the ledger gives them to a rule."""
        return self.account.weights()

    def worth(self, shares: np.ndarray, prices: np.ndarray | None = None) -> np.ndarray:
        """So many shares of each name in money, by default at the last prices; NaN without a price."""
        return self.account.worth(shares, np.abs(self.prices) if prices is None else prices)

    @property
    def account(self) -> Opening:
        """As the ledger takes it, in real shares."""
        return Opening(self.cash, self.shares, self.prices, specs=self.specs)

    def after_splits(self, ratios: np.ndarray) -> "Book":
        """In the new shares, of which there are `ratios` for an old one. Whole ones stay so, with cash in lieu."""
        shares = np.where(ratios == 1, self.shares, np.round(self.shares * ratios, 8))
        paid_out = (ratios != 1) & (self.shares == np.rint(self.shares))
        kept, prices = np.where(paid_out, np.trunc(shares), shares), self.prices / ratios
        return replace(self, cash=self.cash + np.nansum(self.worth(shares - kept, prices)), shares=kept, prices=prices)


def closures(panel: Panel, restrictions: Restrictions) -> np.ndarray:
    """Why each name cannot be traded, or ""."""
    closed = np.full(len(panel.symbols), "", object)
    reasons = {
        "restricted": restrictions.restricted,
        "suspended": restrictions.suspended,
        "delisted": [*restrictions.delisted, *delisted_symbols(panel)],
        "unmanaged": restrictions.unmanaged,
    }
    for reason, names in reasons.items():
        if names:
            closed[panel.symbols.isin(names)] = reason
    return closed


def on_holiday(panel: Panel) -> np.ndarray:
    """The names that lack the last bar, as far as can be told, because their own market was shut."""
    closed = closed_markets(panel)
    return np.zeros(len(panel.symbols), bool) if closed is None else closed[-1]


def open_book(
    panel: Panel, holdings: Holdings, cash: float, specs: np.ndarray | None, restrictions: Restrictions, notes: Notes
) -> Book:
    """Value the holdings, each at its last known price."""
    symbols, table = panel.symbols, holdings.table
    outside = table.index.isin([*restrictions.unmanaged, *restrictions.delisted, *delisted_symbols(panel)])
    if outside.any():
        notes.append(f"Unmanaged or delisted, and so left out of equity: {listing(table.index[outside], 20)}.")
    for option in fields(restrictions):
        names = getattr(restrictions, option.name)
        if unknown := [name for name in names if name not in symbols and name not in table.index]:
            declared = f"Declared {option.name.replace('_', '-')}"
            _refuse_misspelled(declared, unknown, symbols.difference(list(names)))
            words = f"{declared}, but neither held nor in the data: {listing(unknown)}."
            notes.append(words + suggestion(unknown[0], symbols))
    table, prices, closed = table[~outside], last_known(panel, "raw_close"), closures(panel, restrictions)
    priceless = table.index.difference(symbols[~np.isnan(prices)])
    stated = table.drop(priceless).reindex(symbols)
    shares = np.nan_to_num(stated["shares"].to_numpy())
    unpriced = (shares != 0) & np.isnan(panel.array("close")[-1])
    if (unpriced := unpriced & (closed == "suspended")).any():
        notes.append(f"Suspended, and valued at the last known price: {listing(symbols[unpriced], 20)}.")
    if (resumed := (closed == "suspended") & ~np.isnan(panel.array("close")[-1])).any():
        notes.append(f"Declared suspended, and so not traded, though priced today: {listing(symbols[resumed], 20)}.")
    if (away := on_holiday(panel) & (closed == "")).any():
        notes.append(f"Without a bar today, and taken to be on holiday: {listing(symbols[away], 20)}.")
    shunned = symbols.isin([*restrictions.restricted, *restrictions.unmanaged, *restrictions.delisted]) & (shares == 0)
    return Book(
        float(cash), shares, stated, prices, closed, shunned, symbols.isin(restrictions.no_borrow), priceless, specs
    )


def doubt_unpriced(book: Book, panel: Panel, notes: Notes) -> Iterator[Doubt]:
    """Held names without a price, and without a declared or usual reason for that."""
    date, symbols = f"{panel.dates[-1]:%Y-%m-%d}", panel.symbols
    for name in book.unknown:
        hint = "" if name in symbols else suggestion(name, symbols)
        advice = "Load its prices, or declare it with --unmanaged or --delisted."
        yield Doubt(name, date, f"Held, but without any price in the data: {name}.{hint} {advice}")
    excused = (book.closed == "suspended") | on_holiday(panel)
    lacking = np.flatnonzero((book.shares != 0) & np.isnan(panel.array("close")[-1]) & ~excused)
    if not len(lacking):
        return
    priced = ~np.isnan(panel.array("close"))
    if pauses_as_usual(priced):
        notes.append(f"Taken as suspended, as is common in this data: {listing(symbols[lacking], 20)}.")
        return
    for column in lacking:  # dated by the gap's first bar, so that one vouch lasts until the name trades again
        since = f"{panel.dates[np.flatnonzero(priced[:, column])[-1] + 1]:%Y-%m-%d}"
        cause = f"Held, but without a price on {date}: {listing(symbols[lacking], 20)}. {DECLARE}"
        yield Doubt(symbols[column], since, cause)


def pauses_as_usual(priced: np.ndarray) -> bool:
    """Whether names often miss bars and come back, as suspended ones do, and today no unusual number left."""
    priced = priced[-_YEAR:]
    left = priced[:-1] & ~priced[1:]
    came_back = np.logical_or.accumulate(priced[::-1])[::-1][1:]
    pauses = (left & came_back).sum(axis=1)
    pauses = pauses[pauses > 0]
    return len(pauses) >= _COMMON and left[-1].sum() <= 2 * np.median(pauses) + 1


def _refuse_misspelled(declared: str, unknown: list[str], others: pd.Index) -> None:
    """A list may name stocks outside the data, but one that plainly means a name within it must not let that trade."""
    spelled = dict(zip(others.str.upper(), others, strict=True))
    for name in unknown:
        if meant := [spelled[word] for word in (name.upper(), *re.split(r"[\s;]+", name.upper())) if word in spelled]:
            raise InputError(
                f"{declared}: {name!r}, which is not in the data. Did you mean {meant[0]!r}? Spell symbols as the data "
                "does, with commas between them."
            )


def last_known(panel: Panel, field: str, bar: int = -1) -> np.ndarray:
    """Each symbol's latest value at this bar. A "close" is that of the ledger's unit."""
    values = (ledger_prices(panel, field) if field == "close" else panel.array(field))[: bar + 1 or None]
    latest, gaps = values[-1].copy(), np.isnan(values[-1])
    if gaps.any():
        earlier = values[::-1, gaps]
        latest[gaps] = earlier[np.isnan(earlier).argmin(axis=0), np.arange(earlier.shape[1])]
    return latest


def share_scale(panel: Panel, bar: int = -1) -> np.ndarray:
    """How many units, priced at the adjusted close, one real share is at this bar."""
    raw, close = last_known(panel, "raw_close", bar), last_known(panel, "close", bar)
    return np.divide(raw, close, out=close * 0 + 1, where=~derivatives(panel))
