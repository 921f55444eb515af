"""What the ledger makes of the last run's orders: a paper account, and a guide to which resting orders have filled."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.instruments import derivatives, priced
from quantgen.errors import DataError, InputError, listing
from quantgen.ledger.account import Opening
from quantgen.ledger.costs import NO_COSTS
from quantgen.ledger.deposits import deposits_by_bar
from quantgen.ledger.events import pays_dividends
from quantgen.ledger.market import Venue
from quantgen.ledger.orders import NO_ORDERS, orders_table, rows_of, still_open
from quantgen.ledger.plan import Decisions
from quantgen.ledger.result import Run
from quantgen.ledger.run import Ledger
from quantgen.live.account import last_known, share_scale
from quantgen.live.day_folder import RESTING, Notes, SavedDay, day_before
from quantgen.live.splits import restated_since, splits_since
from quantgen.live.statements import Holdings, read_holdings
from quantgen.live.stops import Entries, Guard

PAPER = "the paper account"
_LATE = pd.Timedelta(days=14)  # for which dividends and funding that are recorded late are still paid


def opening_of(day: SavedDay, ledger: Ledger) -> Opening:
    """That run's account and stops, in the units of today's data."""
    panel, bar = ledger.venue.panel, day.bar_in(ledger.venue.panel)
    held = day.snapshot.index[day.snapshot["shares"] != 0]
    prices = last_known(panel, "close", bar)
    if len(lacking := held.difference(panel.symbols[~np.isnan(prices)])):
        raise DataError(f"{listing(lacking)} was held in {day.folder}, and the data has no price for it by then.")
    scale = np.nan_to_num(share_scale(panel, bar), nan=1.0)
    units = day.column("shares", panel) * restated_since(day, panel) * scale
    if day.is_paper and "settled_at" in day.snapshot:
        prices = np.where(derivatives(panel), _settled_at(day, panel), prices)
    opening = Opening(day.manifest["cash"], units, prices, scale, specs=ledger.specs(bar))
    if ledger.stops is None:
        return opening
    past = panel.until(day.asof)
    earlier = Ledger(Venue(past, past.rows()), ledger.fill, NO_COSTS, ledger.stops)
    guard = Guard.replay(earlier, Entries.recorded(np.sign(units), past, day), units, day.column("peak", past))
    guard.lock_as(day, units == 0)
    return opening._replace(levels=guard.levels)


def _settled_at(day: SavedDay, panel: Panel) -> np.ndarray:
    """The prices up to which a paper account's cash was settled, though that close has been revised since."""
    prices, contracts = day.column("settled_at", panel, np.nan), day.column("settled_in", panel, "")
    for roll in panel.rolls[panel.rolls["date"].between(day.asof - _LATE, day.asof)].itertuples():
        if contracts[column := panel.symbols.get_loc(roll.symbol)] == roll.from_contract:
            prices[column], contracts[column] = prices[column] + roll.to_price - roll.from_price, roll.to_contract
    return prices


@dataclass(frozen=True, eq=False)
class Replay:
    """The orders of the run of `day`, filled by a `ledger` of today's data on the bars since, or before `stop`."""

    day: SavedDay
    ledger: Ledger
    stop: int | None = None

    @property
    def panel(self) -> Panel:
        return self.ledger.venue.panel

    @cached_property
    def run(self) -> Run:
        day, panel, bar = self.day, self.panel, self.day.bar_in(self.panel)
        dividends = "cash" if pays_dividends(panel).any() else "reinvest"
        venue = Venue(panel, slice(bar, self.stop or len(panel.dates)))
        ledger = replace(self.ledger, venue=venue, dividends=dividends, borrows=day.manifest["rebalance"])
        opening, decisions = opening_of(day, ledger), Decisions.none(len(panel.symbols))
        decisions.orders.enter(rows_of(self._orders, panel, bar, np.broadcast_to(opening.scale, len(panel.symbols))))
        return ledger.run(decisions, day.manifest["equity"], opening=opening)

    @cached_property
    def _resting(self) -> pd.DataFrame:
        """The rule's orders that it left open, in the shares of its close."""
        saved = self.day.table(RESTING)
        saved = orders_table(NO_ORDERS, self.panel).assign(sent=True, sent_to_reduce=False) if saved is None else saved
        return saved[saved["symbol"].isin(self.panel.symbols)]

    @property
    def _rebalanced(self) -> np.ndarray:
        """The shares that it ordered for target weights and for stops."""
        return self.day.column("ordered", self.panel) - self.day.column("by_orders", self.panel)

    @cached_property
    def _orders(self) -> pd.DataFrame:
        """Those that were sent, then its other orders. A closing one only reduces, as a stop may come first."""
        panel, split = self.panel, restated_since(self.day, self.panel)
        held, ordered = self.day.column("shares", panel) * split, self._rebalanced * split
        closing = np.clip(ordered, -np.maximum(held, 0), -np.minimum(held, 0))
        parts = [
            pd.DataFrame({"symbol": panel.symbols, "shares": shares, "bars": 1.0, "reduce_only": reduces})[shares != 0]
            for shares, reduces in ((closing, True), (ordered - closing, False))
        ]
        sent = self._resting.assign(reduce_only=self._resting["sent_to_reduce"])[self._resting["sent"]]
        return pd.concat([in_new_shares(sent, panel, split), *parts], ignore_index=True)

    @property
    def income(self) -> float:
        """The dividends and funding of its bars."""
        return float(self.run.booked("dividends").sum() + self.run.booked("funding").sum())

    def holdings(self, zone: str, notes: Notes) -> Holdings:
        """The paper account at the last close."""
        run, panel = self.run, self.panel
        run.refuse_impossible()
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
        sent = saved.index[saved["sent"]]
        worked, is_open = still_open(self.run.resting, len(sent), panel)
        unworked = in_new_shares(saved, panel, splits)
        change = shares - (day.column("shares", panel) + self._rebalanced) * splits
        sizes, sides = unworked["shares"].abs().to_numpy(), np.sign(unworked["shares"].to_numpy())
        before = pd.Series(sizes).groupby([columns, sides]).cumsum().to_numpy() - sizes
        left = sizes - np.clip(change[columns] * sides - before, 0, sizes)
        bars = unworked["bars"] - priced(panel)[day.bar_in(panel) + 1 :].sum(axis=0)[columns]
        unworked = unworked.assign(shares=sides * left, bars=bars)
        agrees = pd.Series(self._agrees(shares)[columns], saved.index) & saved["sent"]
        worked = worked.set_axis(sent).assign(**saved.loc[sent, ["date", "reduce_only"]])
        parts = worked[agrees.loc[sent].to_numpy() & is_open], unworked[~agrees & (left > 1e-9) & (bars > 0)]
        return pd.concat(parts).sort_index()[worked.columns]

    def _agrees(self, shares: np.ndarray) -> np.ndarray:
        """Whether it comes to these holdings, but for reinvested dividends that could be mistaken for no order."""
        least = self._resting["shares"].abs().groupby(self._resting["symbol"]).min().reindex(self.panel.symbols)
        slack = np.fmin(0.01 * np.abs(shares), 0.1 * least.to_numpy()) + 1e-6
        return np.abs(self.run.shares(self.run.bars.stop - 1) - shares) <= slack


def late_cash(replay: Replay | None, ledger: Ledger, notes: Notes) -> tuple[float, dict[str, Any]]:
    """What a paper account is owed for dates that earlier runs had no record of, and what it has booked by now.

    The second is for the manifest: the day it `opened`, all that was `deposited`, and the latest runs' `income`.
    """
    panel, today = ledger.venue.panel, ledger.venue.panel.dates[-1]
    booked: dict[str, Any] = (
        replay.day.manifest["booked"] if replay else {"opened": f"{today:%Y-%m-%d}", "deposited": 0.0, "income": {}}
    )
    owed, deposited, income = 0.0, booked["deposited"], {}
    if ledger.deposits is not None:
        bars = slice(int(panel.dates.searchsorted(booked["opened"])), len(panel.dates))
        deposited = float(deposits_by_bar(ledger.deposits, panel, bars).sum())
        owed = deposited - booked["deposited"] - (replay.run.booked("deposits").sum() if replay else 0.0)
    if replay and (len(panel.funding) or pays_dividends(panel).any()):
        income, later = {replay.day.folder.name: replay.income}, replay.day
        while (day := day_before(later.folder.parent, later.asof)) and day.asof >= today - _LATE:
            income[day.folder.name] = Replay(day, ledger, later.bar_in(panel) + 1).income
            owed, later = owed + income[day.folder.name] - booked["income"].get(day.folder.name, 0.0), day
    if replay and abs(owed) > 0.005:
        notes.append(f"Booked late on paper, for deposits, dividends or funding of earlier dates: {owed:,.2f}.")
    return float(owed), booked | {"deposited": deposited, "income": income}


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
