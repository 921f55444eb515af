"""Which contract of each future the account holds, and which it should hold on the trade date."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.instruments import held_contracts
from quantgen.data.panel import records_of
from quantgen.errors import DataError, listing
from quantgen.live.account import Book
from quantgen.live.day_folder import RESTING, Notes, SavedDay
from quantgen.live.statements import Holdings
from quantgen.live.statements.symbols import known_contracts
from quantgen.live.vouching import Doubt

_HALF = "only one of its two orders filled"


@dataclass(frozen=True, eq=False)
class Contracts:
    """By symbol, unless stated. One without contracts has "".

    Attributes:
        wanted: the contract to hold on the trade date.
        prices: its last known price.
        unpriced: where that is not known, and the old contract's stands in.
        old: the positions in any other: symbol, contract, held and price.
    """

    wanted: np.ndarray
    prices: np.ndarray
    unpriced: np.ndarray
    old: pd.DataFrame

    @classmethod
    def of(
        cls,
        panel: Panel,
        trade_date: pd.Timestamp,
        book: Book,
        stated: Holdings,
        previous: SavedDay | None,
        notes: Notes,
    ) -> "Contracts | None":
        """None for a panel without any. Holdings that name no contract are in the one that the last run ordered."""
        symbols, width = panel.symbols, len(panel.symbols)
        priced_in = held_contracts(panel, np.full(width, len(panel.dates) - 1), np.arange(width))
        if not priced_in.any():
            return None
        wanted, prices, unpriced = priced_in.copy(), book.prices.copy(), np.zeros(width, bool)
        for roll in _due(panel, trade_date).itertuples():
            if wanted[column := symbols.get_loc(roll.symbol)] == roll.from_contract:
                wanted[column] = roll.to_contract
                prices[column] += np.nan_to_num(roll.to_price - roll.from_price)
                unpriced[column] |= np.isnan(roll.to_price - roll.from_price)
        left_in = priced_in if previous is None else previous.column("contract", panel, "")
        if previous is not None:  # a roll that met a holiday is still to do
            was_shut = np.isnan(panel.array("close")[previous.bar_in(panel) + 1 :]).all(axis=0)
            rolled_from = previous.column("rolled_from", panel, "")
            left_in = np.where(was_shut & (rolled_from != ""), rolled_from, left_in)
        assumed = pd.DataFrame(
            {"symbol": symbols, "contract": np.where(left_in == "", priced_in, left_in), "held": book.shares}
        )
        named = stated.contracts[stated.contracts["symbol"].isin(symbols[(book.shares != 0) | (wanted != "")])]
        _refuse_unknown(named, panel, stated.source)
        held = pd.concat([named, assumed[~assumed["symbol"].isin(named["symbol"])]], ignore_index=True)
        columns = symbols.get_indexer(held["symbol"])
        order = {pair: place for place, pair in enumerate(known_contracts(panel))}
        for each in held[held["held"] != 0].itertuples():  # what was rolled early is never rolled back
            column = symbols.get_loc(each.symbol)
            if order.get((each.symbol, each.contract), -1) > order.get((each.symbol, wanted[column]), -1) >= 0:
                wanted[column], unpriced[column] = each.contract, True
        is_old = (held["contract"] != wanted[columns]) & (held["held"] != 0)
        found = cls(wanted, prices, unpriced, held.assign(price=book.prices[columns])[is_old])
        if len(old := (found := found.unrolled(book.closed != "", symbols)).old):
            moves = (
                f"{each.symbol} {each.contract} to {wanted[symbols.get_loc(each.symbol)]}" for each in old.itertuples()
            )
            unsure = " The holdings name no contract: give them that column if any has been rolled already."
            notes.append(f"Rolling {listing(moves, 40)}.{unsure * (previous is None and named.empty)}")
        return found

    def unrolled(self, names: np.ndarray, symbols: pd.Index) -> "Contracts":
        """With these names left in the contracts that they are in."""
        stays, wanted = self.old["symbol"].isin(symbols[names]), self.wanted.copy()
        wanted[symbols.get_indexer(self.old["symbol"][stays])] = self.old["contract"][stays].to_numpy(object)
        return replace(self, wanted=wanted, old=self.old[~stays])

    def legs(self, trades: pd.DataFrame) -> pd.DataFrame:
        """From a row for each symbol, with its `held` and its `shares` to trade, to one for each contract."""
        rolled = self.old.groupby("symbol")["held"].sum().reindex(trades["symbol"], fill_value=0.0).to_numpy()
        new = trades.assign(held=trades["held"] - rolled, shares=trades["shares"] + rolled, contract=self.wanted)
        return pd.concat([self.old.assign(shares=-self.old["held"]), new], ignore_index=True)[new.columns]


def doubt_half_rolled(book: Book, previous: SavedDay | None, panel: Panel, stopped: np.ndarray) -> Iterator[Doubt]:
    """Positions that the last run's roll has left larger or smaller than it meant to, as when one leg filled."""
    if previous is None:
        return
    before = previous.column("shares", panel)
    meant = before + previous.column("ordered", panel)
    is_off = np.minimum(np.abs(book.shares - before), np.abs(book.shares - meant)) > 0.5 * np.abs(before)
    is_off &= (previous.column("rolled_from", panel, "") != "") & ~stopped & (RESTING not in previous.manifest["files"])
    unchanged = panel.symbols[book.shares == before]
    yield from (Doubt(**each) for each in previous.withheld if _HALF in each["cause"] and each["subject"] in unchanged)  # type: ignore[arg-type]
    for column in np.flatnonzero(is_off & (not previous.is_paper)):
        name = panel.symbols[column]
        cause = (
            f"The roll of {name} has left {book.shares[column]:g} contracts, where {meant[column]:g} were meant. If "
            f"{_HALF}, fill the other by hand and export the holdings again."
        )
        yield Doubt(name, f"{panel.dates[-1]:%Y-%m-%d}", cause)


def _due(panel: Panel, trade_date: pd.Timestamp) -> pd.DataFrame:
    """The rolls whose first bar in the new contract is the trade date's, in order.

    Without that bar, they are those whose last moment in the old one comes before the trade date's close.
    """
    rolls, close = records_of(panel).rolls, panel.dates[-1]
    if rolls is None or panel.market is None:
        return panel.rolls[:0]
    rolls = rolls[rolls["symbol"].isin(panel.symbols) & ~(rolls["date"] <= close)].sort_values("time", kind="stable")
    times = pd.DatetimeIndex(rolls["time"])
    times = times.tz_convert(panel.market.timezone).tz_localize(None) if times.tz else times
    is_past = (times < panel.market.hours(trade_date)[1]) & (times != trade_date)  # a bare date is its close
    return rolls[(rolls["date"] <= trade_date) | (rolls["date"].isna() & is_past)]


def _refuse_unknown(named: pd.DataFrame, panel: Panel, source: str) -> None:
    known = known_contracts(panel)
    for each in named.itertuples():
        if (each.symbol, each.contract) not in known:
            own = [contract for symbol, contract in known if symbol == each.symbol]
            raise DataError(
                f"{source}: {each.symbol} has no contract {each.contract!r} in the data. Its latest are "
                f"{listing(own[-3:]) or 'none'}."
            )
