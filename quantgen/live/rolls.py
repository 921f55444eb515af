"""Which contract of each future the account holds, and which it should hold on the trade date."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.instruments import held_contracts
from quantgen.data.panel import records_of
from quantgen.errors import DataError, listing
from quantgen.live.account import Book
from quantgen.live.day_folder import Notes, SavedDay
from quantgen.live.statements import Holdings
from quantgen.live.statements.symbols import known_contracts


@dataclass(frozen=True, eq=False)
class Contracts:
    """By symbol, unless stated. One without contracts has "".

    Attributes:
        wanted: the contract to hold on the trade date.
        prices: its last known price.
        old: the positions in any other: symbol, contract, held and price.
    """

    wanted: np.ndarray
    prices: np.ndarray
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
        wanted, prices = priced_in.copy(), book.prices.copy()
        for roll in _due(panel, trade_date).itertuples():
            if wanted[column := symbols.get_loc(roll.symbol)] == roll.from_contract:
                wanted[column] = roll.to_contract
                prices[column] += np.nan_to_num(roll.to_price - roll.from_price)
        left_in = priced_in if previous is None else previous.column("contract", panel, "")
        assumed = pd.DataFrame(
            {"symbol": symbols, "contract": np.where(left_in == "", priced_in, left_in), "held": book.shares}
        )
        named = stated.contracts[stated.contracts["symbol"].isin(symbols[(book.shares != 0) | (wanted != "")])]
        _refuse_unknown(named, panel, stated.source)
        held = pd.concat([named, assumed[~assumed["symbol"].isin(named["symbol"])]], ignore_index=True)
        columns = symbols.get_indexer(held["symbol"])
        is_old = (held["contract"] != wanted[columns]) & (held["held"] != 0) & (book.closed[columns] == "")
        old = held.assign(price=book.prices[columns])[is_old]
        if len(old):
            moves = (
                f"{each.symbol} {each.contract} to {wanted[symbols.get_loc(each.symbol)]}" for each in old.itertuples()
            )
            unsure = " The holdings name no contract: give them that column if any has been rolled already."
            notes.append(f"Rolling {listing(moves, 40)}.{unsure * (previous is None and named.empty)}")
        # What may not be traded stays in the contract that it is in.
        stays = held[(book.closed[columns] != "") & (held["held"] != 0)]
        wanted[symbols.get_indexer(stays["symbol"])] = stays["contract"].to_numpy(object)
        return cls(wanted, prices, old)

    def legs(self, trades: pd.DataFrame) -> pd.DataFrame:
        """From a row for each symbol, with its `held` and its `shares` to trade, to one for each contract."""
        rolled = self.old.groupby("symbol")["held"].sum().reindex(trades["symbol"], fill_value=0.0).to_numpy()
        new = trades.assign(held=trades["held"] - rolled, shares=trades["shares"] + rolled, contract=self.wanted)
        return pd.concat([self.old.assign(shares=-self.old["held"]), new], ignore_index=True)[new.columns]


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
