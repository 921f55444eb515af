"""A broker's symbols and currencies, as the data spells them."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from quantgen.data import Market, Panel
from quantgen.data.exchanges import CURRENCIES, exchange_of
from quantgen.data.ingest.currencies import major, quote_of
from quantgen.data.instruments import derivatives, has_instruments, held_contracts
from quantgen.data.panel import records_of
from quantgen.errors import listing
from quantgen.live.day_folder import Notes
from quantgen.live.statements.cells import LEVEL, column_named, refuse, texts
from quantgen.live.statements.sections import OTHER, own_advice, read_export
from quantgen.tables import Table
from quantgen.tables.headers import SYMBOL

ASSET_CLASS = "assetcategory assetclass securitytype assettype sectype instrumenttype"
_CONTRACT = "contract contractmonth deliverymonth kontrakt"
_DERIVATIVE = re.compile(r"option|future|warrant|^(opt|fut|fop|war|cfds?)$", re.IGNORECASE)
# Columns that hold the currency in which a security is listed. A plain Currency may be the account's.
_LISTED_IN = "currencypriceshare currencyprimary"


@dataclass(frozen=True)
class Listings:
    """The names that the strategy knows, in a market's `zone`. Without a panel, symbols stay as they are written."""

    zone: str
    panel: Panel | None

    @cached_property
    def currency(self) -> str | None:
        """What the prices are in, where the data or the market tells."""
        if self.panel is None or self.panel.market is None:
            return None
        # XNYS and XNAS are markets too, which the named ones stand for.
        alike = (name for name in ("us", "uk", "de", "jp", "in", "br", "cn") if Market(name).timezone == self.zone)
        return self.panel.currency or CURRENCIES.get(self.panel.market.name) or CURRENCIES.get(next(alike, ""))

    @cached_property
    def known(self) -> frozenset[str]:
        return frozenset(() if self.panel is None else self.panel.symbols)

    @cached_property
    def margined(self) -> frozenset[str]:
        """The futures and perpetuals among them."""
        return frozenset(() if self.panel is None else self.panel.symbols[derivatives(self.panel)])

    @property
    def in_pounds(self) -> pd.Index:
        """The shares among them that are priced in pounds."""
        assert self.panel is not None
        table = self.panel.instruments
        return table.index[(table["currency"].fillna(self.currency or "") == "GBP") & (table["kind"] == "stock")]

    def contracts(self, table: Table, column: int) -> np.ndarray:
        """Each row's contract, from a column for it or from a symbol that is one of the data's; else ""."""
        own = texts(table, column).map(lambda name: self._by_contract.get(name, ("", ""))[1])
        stated = texts(table, column_named(table, _CONTRACT)).str.removesuffix(".0")
        return own.mask(own == "", stated * bool(self.margined)).to_numpy(object)

    @cached_property
    def _by_contract(self) -> dict[str, tuple[str, str]]:
        """By "CLK20", or by "CL 202005", since many symbols may have a contract of that name."""
        pairs = known_contracts(self.panel) if self.panel is not None and self.margined else []
        counts = Counter(contract for _, contract in pairs)
        alone = {pair[1]: pair for pair in pairs if counts[pair[1]] == 1 and pair[1] not in self.known}
        return alone | {" ".join(pair): pair for pair in pairs}

    def symbols(self, table: Table, column: int, rows: np.ndarray, notes: Notes) -> np.ndarray:
        """Each row's symbol. A derivative, or a listing in another currency, never passes for the stock."""
        names = texts(table, column)
        refuse(table, column, rows & (names == "").to_numpy(), "is not a symbol")
        names = names.map(lambda name: self._by_contract.get(name, (name,))[0]).astype(names.dtype)
        classes = texts(table, column_named(table, ASSET_CLASS))
        is_derivative = classes.map(lambda text: bool(_DERIVATIVE.search(text))).astype(bool)
        names = names.mask(
            is_derivative & ~names.isin(self.margined) & ~names.str.contains(r"\d"), names + " (" + classes + ")"
        )
        currencies = quotes(table)[0]
        foreign = (currencies != "") & (currencies != (self.currency or currencies))
        if self.panel is not None and has_instruments(self.panel):
            foreign &= currencies != names.map(self.panel.instruments["currency"])
        spelled = {name: self._spelled(name) for name in set(names[rows & ~foreign]) - self.known}
        if spelled := {name: meant for name, meant in sorted(spelled.items()) if meant}:
            pairs = listing((f"{name} as {meant}" for name, meant in spelled.items()), 10)
            notes.append(f"{table.file}: read {pairs}.")
        if column_named(table, f"{_LISTED_IN} {LEVEL}") is not None:
            names = names.mask(foreign & names.isin(self.known), names + " (" + currencies + ")")
        return names.where(foreign, names.map(lambda name: spelled.get(name, name))).to_numpy(object)

    def _spelled(self, name: str) -> str | None:
        """The one symbol of the data that differs only in its exchange's ending, or in the mark before a class."""
        return self._by_stem.get(_stem(name))

    @cached_property
    def _by_stem(self) -> dict[str, str]:
        stems = {
            name: _stem(name.rpartition(".")[0] if exchange_of(name) and "." in name else name) for name in self.known
        }
        counts = Counter(stems.values())
        return {stem: name for name, stem in stems.items() if counts[stem] == 1}


def known_contracts(panel: Panel) -> list[tuple[str, str]]:
    """Every symbol and contract that the data names, oldest first."""
    width, rolls = len(panel.symbols), records_of(panel).rolls
    pairs = (
        []
        if rolls is None
        else [(each.symbol, name) for each in rolls.itertuples() for name in (each.from_contract, each.to_contract)]
    )
    pairs += zip(
        panel.symbols, held_contracts(panel, np.full(width, len(panel.dates) - 1), np.arange(width)), strict=True
    )
    return [pair for pair in dict.fromkeys(pairs) if pair[1]]


def quotes(table: Table) -> tuple[pd.Series, np.ndarray]:
    """Each row's currency ("" where none is stated), and how many of its prices' unit make one: GBP and 100 for GBX."""
    cells = texts(table, column_named(table, f"{_LISTED_IN} currency ccy wahrung"))
    units = {text: major(quote_of(text) or "") for text in set(cells)}
    return cells.map(lambda text: units[text][0]).astype(object), np.array([units[text][1] for text in cells], float)


def read_symbols(source: Any) -> list[str]:
    """The symbol column of a table."""
    with own_advice():
        tables = read_export(source, OTHER, {"symbol": SYMBOL}, Notes()).tables
        columns = (table.symbols(table.roles(required=["symbol"])["symbol"]) for table in tables)
        return [name for column in columns for name in column.dropna()]


def _stem(name: str) -> str:
    return re.sub(r"[ /.-]+", "-", name).rstrip("-")
