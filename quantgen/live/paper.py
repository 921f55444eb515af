"""What the ledger makes of the last run's orders: a paper account, and a guide to which resting orders have filled."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.instruments import priced
from quantgen.errors import DataError, InputError, listing
from quantgen.ledger.account import Opening
from quantgen.ledger.costs import NO_COSTS
from quantgen.ledger.events import pays_dividends
from quantgen.ledger.market import Venue
from quantgen.ledger.orders import NO_ORDERS, orders_table, rows_of, still_open
from quantgen.ledger.plan import Decisions
from quantgen.ledger.result import Run
from quantgen.ledger.run import Ledger
from quantgen.live.account import last_known, share_scale
from quantgen.live.day_folder import RESTING, Notes, SavedDay
from quantgen.live.splits import restated_since, splits_since
from quantgen.live.statements import Holdings, read_holdings
from quantgen.live.stops import Entries, Guard

PAPER = "the paper account"


def opening_of(day: SavedDay, ledger: Ledger) -> Opening:
    """That run's account and stops, in the units of today's data."""
    panel, bar = ledger.venue.panel, day.bar_in(ledger.venue.panel)
    held = day.snapshot.index[day.snapshot["shares"] != 0]
    prices = last_known(panel, "close", bar)
    if len(lacking := held.difference(panel.symbols[~np.isnan(prices)])):
        raise DataError(f"{listing(lacking)} was held in {day.folder}, and the data has no price for it by then.")
    scale = np.nan_to_num(share_scale(panel, bar), nan=1.0)
    units = day.column("shares", panel) * restated_since(day, panel) * scale
    opening = Opening(day.manifest["cash"], units, prices, scale, specs=ledger.specs(bar))
    if ledger.stops is None:
        return opening
    past = panel.until(day.asof)
    earlier = Ledger(Venue(past, past.rows()), ledger.fill, NO_COSTS, ledger.stops)
    guard = Guard.replay(earlier, Entries.recorded(np.sign(units), past, day), units, day.column("peak", past))
    guard.lock_as(day, units == 0)
    return opening._replace(levels=guard.levels)


@dataclass(frozen=True, eq=False)
class Replay:
    """The orders of the run of `day`, filled on the bars since by a `ledger` of today's data."""

    day: SavedDay
    ledger: Ledger

    @property
    def panel(self) -> Panel:
        return self.ledger.venue.panel

    @cached_property
    def run(self) -> Run:
        day, panel, bar = self.day, self.panel, self.day.bar_in(self.panel)
        dividends = "cash" if pays_dividends(panel).any() else "reinvest"
        venue = Venue(panel, slice(bar, len(panel.dates)))
        ledger = replace(self.ledger, venue=venue, dividends=dividends, borrows=day.manifest["rebalance"])
        opening, decisions = opening_of(day, ledger), Decisions.none(len(panel.symbols))
        decisions.orders.enter(rows_of(self._orders, panel, bar, np.broadcast_to(opening.scale, len(panel.symbols))))
        return ledger.run(decisions, day.manifest["equity"], opening=opening)

    @cached_property
    def _resting(self) -> pd.DataFrame:
        """The rule's orders that it left open, in the shares of its close."""
        saved = self.day.table(RESTING)
        saved = orders_table(NO_ORDERS, self.panel) if saved is None else saved
        return saved[saved["symbol"].isin(self.panel.symbols)]

    @property
    def _rebalanced(self) -> np.ndarray:
        """The shares that it ordered for target weights and for stops."""
        return self.day.column("ordered", self.panel) - self.day.column("by_orders", self.panel)

    @cached_property
    def _orders(self) -> pd.DataFrame:
        """Those, then its other orders. What closes a position only reduces, since a stop may have come first."""
        panel, split = self.panel, restated_since(self.day, self.panel)
        held, ordered = self.day.column("shares", panel) * split, self._rebalanced * split
        closing = np.clip(ordered, -np.maximum(held, 0), -np.minimum(held, 0))
        parts = [
            pd.DataFrame({"symbol": panel.symbols, "shares": shares, "bars": 1.0, "reduce_only": reduces})[shares != 0]
            for shares, reduces in ((closing, True), (ordered - closing, False))
        ]
        return pd.concat([in_new_shares(self._resting, panel, split), *parts], ignore_index=True)

    def holdings(self, zone: str, notes: Notes) -> Holdings:
        """The paper account at the last close."""
        run, panel = self.run, self.panel
        if run.ruined:
            raise InputError(f"The paper account of {self.day.folder.parent} has lost everything. Start a new folder.")
        if len(blocked := run.blocked_table()):
            unfilled = (f"{each.symbol} ({each.reason})" for each in blocked.itertuples())
            notes.append(f"Not filled in full on paper: {listing(dict.fromkeys(unfilled), 20)}.")
        if run.booked("calls").any():
            notes.warn("The paper account was liquidated for want of margin.")
        shares = np.round(run.shares(len(panel.dates) - 1), 10)
        table = read_holdings(dict(zip(panel.symbols, shares.tolist(), strict=True)), zone, notes).table
        return Holdings(table.assign(date=panel.dates[-1]), PAPER, cash=float(run.booked("cash")[-1]))

    def fills(self, shares: np.ndarray) -> pd.DataFrame:
        """Those of the names in which it comes to these holdings."""
        fills = self.run.fills_table()
        return fills[fills["symbol"].isin(self.panel.symbols[self._agrees(shares)])].reset_index(drop=True)

    def open_orders(self, shares: np.ndarray) -> pd.DataFrame:
        """The orders that are still open, in today's shares.

        Where the holdings are not those that the bars give, their change is put down to the oldest orders of its side.
        """
        panel, saved, day = self.panel, self._resting, self.day
        columns, splits = panel.symbols.get_indexer(saved["symbol"]), splits_since(day, panel)
        worked, is_open = still_open(self.run.resting, len(saved), panel)
        unworked = in_new_shares(saved, panel, splits)
        change = shares - (day.column("shares", panel) + self._rebalanced) * splits
        sizes, sides = unworked["shares"].abs().to_numpy(), np.sign(unworked["shares"].to_numpy())
        before = pd.Series(sizes).groupby([columns, sides]).cumsum().to_numpy() - sizes
        left = sizes - np.clip(change[columns] * sides - before, 0, sizes)
        bars = unworked["bars"] - priced(panel)[day.bar_in(panel) + 1 :].sum(axis=0)[columns]
        unworked = unworked.assign(shares=sides * left, bars=bars)
        agrees = self._agrees(shares)[columns]
        worked = worked.set_axis(saved.index).assign(date=saved["date"])
        return pd.concat([worked[agrees & is_open], unworked[~agrees & (left > 1e-9) & (bars > 0)]]).sort_index()

    def _agrees(self, shares: np.ndarray) -> np.ndarray:
        return np.isclose(self.run.shares(self.run.bars.stop - 1), shares, rtol=0.01, atol=1e-6)


def in_new_shares(orders: pd.DataFrame, panel: Panel, splits: np.ndarray) -> pd.DataFrame:
    """Orders after these splits, by symbol."""
    ratios = splits[panel.symbols.get_indexer(orders["symbol"])]
    return orders.assign(shares=orders["shares"] * ratios, limit=orders["limit"] / ratios, stop=orders["stop"] / ratios)


def with_entries(stated: pd.DataFrame, fills: pd.DataFrame) -> pd.DataFrame:
    """The holdings' table, with the entry of each position that one of these fills of resting orders opened."""
    own = fills[fills["reason"].str.contains("limit order|stop order")].drop_duplicates("symbol", keep="last")
    own = own.set_index("symbol").reindex(stated.index)
    opened = own[np.isclose(own["shares"], stated["shares"], rtol=0.01)]
    prices = opened["price"] * (1 - opened["slippage"] / opened["value"])  # stops count from before the costs
    return stated.fillna({"entry_price": prices, "entry_date": opened["date"]})
