"""The state of the stops, which the ledger rebuilds from each position's entry."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.ingest.records import carried_forward
from quantgen.errors import listing
from quantgen.ledger.market import ledger_prices, share_scales
from quantgen.ledger.result import Run
from quantgen.ledger.run import Ledger
from quantgen.ledger.stops import StopLevels
from quantgen.live.account import Book, share_scale
from quantgen.live.day_folder import Notes, SavedDay
from quantgen.live.orders import as_counts
from quantgen.live.splits import is_split

STOP_COLUMNS = ["symbol", "side", "quantity", "after_orders", "stop", "profit", "entry_price", "entry_date", "reached"]
_NEVER = np.datetime64("NaT", "us")


class Entries(NamedTuple):
    """By symbol: a position's side, and the bar and the ledger's price at which it opened.

    A bar past the last means that it counts from now, and a price of NaN stands for that bar's own.
    """

    side: np.ndarray
    bar: np.ndarray
    price: np.ndarray

    @classmethod
    def unknown(cls, side: np.ndarray, panel: Panel) -> "Entries":
        return cls(side, np.full(len(side), len(panel.dates)), np.full(len(side), np.nan))

    @classmethod
    def recorded(cls, side: np.ndarray, panel: Panel, day: SavedDay) -> "Entries":
        """As an earlier run knew them. A position that it ordered, or knew nothing about, opened on its trade date."""
        before, dates = day.column("shares", panel), day.column("entry_date", panel, _NEVER)
        kept, ordered = side * before > 0, side * (before + day.column("ordered", panel)) > 0
        dates = np.where(kept & ~np.isnat(dates), dates, np.where(kept | ordered, day.trade_date.to_numpy(), _NEVER))
        bars = _bars(dates, panel)
        ratios = np.where(kept, day.column("entry_ratio", panel, np.nan), np.nan)
        return cls(side, bars, ratios * _at(ledger_prices(panel, "close"), bars))


@dataclass(frozen=True, eq=False)
class Guard:
    """The stops at the last close. `reached` is the first bar that met a level, or -1."""

    ledger: Ledger
    entries: Entries
    levels: StopLevels
    reached: np.ndarray

    @classmethod
    def replay(cls, ledger: Ledger, entries: Entries, units: np.ndarray, peaks: np.ndarray) -> "Guard":
        """Follow each position from its entry. A group's stop needs its `units`, and its `peaks` so far."""
        tape = ledger.tape
        own = np.where(entries.bar < len(tape.close), _at(tape.fill, entries.bar), np.nan)
        prices = np.where(np.isnan(own), _at(tape.close, entries.bar), own)
        entries = entries._replace(price=np.where(np.isnan(entries.price), prices, entries.price))
        return cls(ledger, entries, *ledger.stop_levels(entries.side, entries.bar, entries.price, units, peaks))

    @property
    def panel(self) -> Panel:
        return self.ledger.venue.panel

    def lock(self, names: np.ndarray, sides: np.ndarray, bars: np.ndarray) -> None:
        """Count these names as stopped out of these sides at these bars."""
        self.levels.locked[names], self.levels.stopped_bar[names] = sides[names], bars[names]

    def lock_as(self, day: SavedDay, names: np.ndarray) -> None:
        """Keep out those of these names that were still out after an earlier run."""
        panel = self.panel
        sides = day.column("stopped", panel)
        self.lock(names & (sides != 0), sides, _bars(day.column("stopped_on", panel, _NEVER), panel))

    def overdue(self, book: Book) -> np.ndarray:
        """The names that are still held though a level was met."""
        return (self.reached >= 0) & (book.shares != 0)

    def state(self, book: Book, locked: np.ndarray, trade_date: pd.Timestamp) -> dict[str, np.ndarray]:
        """The columns of the snapshot. An entry is a ratio to its day's close, which no later adjustment changes."""
        panel, (_, bars, prices) = self.panel, self.entries
        known = (book.shares != 0) & (bars < len(panel.dates))
        stopped_on = _dates(self.levels.stopped_bar, panel)
        return {
            "entry_date": np.where(known, _dates(bars, panel), _NEVER),
            "entry_ratio": np.where(known, prices / _at(ledger_prices(panel, "close"), bars), np.nan),
            "stopped": locked,
            "stopped_on": np.where(
                locked != 0, np.where(np.isnat(stopped_on), trade_date.to_numpy(), stopped_on), _NEVER
            ),
            **({"peak": self.levels.peak} if self.ledger.stops and self.ledger.stops.groups else {}),
        }

    def table(self, book: Book, ordered: np.ndarray, overnight: np.ndarray, resting: pd.DataFrame) -> pd.DataFrame:
        """Levels in real prices for each holding and, from the last close, for each entry at the next open.

        `overnight` is what the trade date's splits and dividends multiply each price by. An entry by one of the
        `resting` orders counts from that order's own price.
        """
        after = book.shares + ordered
        # A stop beyond its level fills at once, and beside the order that closes the position would sell it twice.
        guarded = np.where(self.overdue(book), np.where(after * book.shares > 0, after, 0.0), book.shares)
        if (market := self.panel.market) and not market.same_day_sales:  # what is bought cannot be sold that day
            after = np.minimum(after, np.maximum(book.shares, 0.0))
        rows = [self.order_rows(guarded, after, overnight, book.shares != 0)]
        if self.ledger.fill == "next_open" and (opened := (after != 0) & (after * book.shares <= 0)).any():
            entries = Entries.unknown(np.sign(after) * opened, self.panel)
            coming = self.replay(self.ledger, entries, after, 0 * after)
            rows.append(coming.order_rows(0 * after, after, overnight, opened))
        for side in (1, -1) if len(resting) else ():
            own = resting[(resting["held"] == 0) & (resting["shares"] * side > 0)].drop_duplicates("symbol")
            own = own.set_index("symbol").reindex(self.panel.symbols)
            shares, prices = own["shares"].fillna(0).to_numpy(), own["stop"].fillna(own["limit"]).to_numpy()
            entries = Entries.unknown(np.sign(shares), self.panel)._replace(
                price=prices / share_scale(self.panel) / overnight
            )
            rows.append(
                self.replay(self.ledger, entries, shares, 0 * after).order_rows(
                    0 * after, shares, overnight, shares != 0
                )
            )
        table = pd.concat(rows, ignore_index=True).dropna(
            subset=["stop", "profit", "reached"], how="all", ignore_index=True
        )
        return table.assign(**{name: as_counts(table[name].to_numpy()) for name in ("quantity", "after_orders")})

    def order_rows(
        self, shares: np.ndarray, after: np.ndarray, overnight: np.ndarray, chosen: np.ndarray
    ) -> pd.DataFrame:
        """The `chosen` symbols' stop orders, with their levels in tomorrow's real shares."""
        panel, lower, upper, (side, bars, prices) = self.panel, self.levels.lower, self.levels.upper, self.entries
        scale = share_scale(panel) * overnight
        levels = np.where(side > 0, [lower, upper], [upper, lower])
        columns = [
            panel.symbols,
            np.where(side > 0, "sell", "cover"),
            np.abs(shares),
            np.maximum(after * side, 0.0),
            *np.round(np.where(np.isinf(levels), np.nan, levels) * scale, 10),
            np.round(prices * scale, 10),
            _dates(bars, panel),
            _dates(self.reached, panel),
        ]
        return pd.DataFrame(dict(zip(STOP_COLUMNS, columns, strict=True)))[chosen]


def guard_book(
    ledger: Ledger, book: Book, previous: SavedDay | None, backtest: Callable[[], Run] | None, notes: Notes
) -> Guard:
    """The stops of the holdings, and the names that stay out. `backtest` stands in for the runs before the first."""
    panel, sides = ledger.venue.panel, np.sign(book.shares)
    held, today = sides != 0, len(panel.dates) - 1
    unstated = held & book.stated["entry_date"].isna().to_numpy() & book.stated["entry_price"].isna().to_numpy()
    entries, paper = Entries.unknown(sides, panel), backtest() if backtest else None
    if previous is not None:
        before = previous.column("shares", panel)
        expected = np.sign(before + previous.column("ordered", panel)) * ~np.isin(
            book.closed, ["delisted", "unmanaged"]
        )
        entries = Entries.recorded(np.where(held, sides, expected), panel, previous)
    elif paper is not None:
        entries = _as_backtested(sides, paper)
        if (assumed := unstated & (entries.bar <= today)).any():
            notes.warn(f"No entry is stated for {listing(panel.symbols[assumed])}, so the backtest's is used.")
    if (unknown := unstated & (entries.bar > today)).any():
        notes.warn(
            f"No entry is known for {listing(panel.symbols[unknown])}, so the stops count from now. Give the holdings "
            "the columns entry_price and entry_date."
        )
    peaks = paper.levels.peak if paper and paper.levels else 0 * sides
    if previous is not None:
        peaks = previous.column("peak", panel) * (previous.column("shares", panel) * sides > 0)
    entries = _as_stated(entries, book, panel, grown(book, previous, panel), previous is not None)
    guard = Guard.replay(ledger, entries, book.shares * np.nan_to_num(share_scale(panel)), peaks)

    reached = guard.reached >= 0
    guard.lock(reached & ~held, entries.side, guard.reached)
    if previous is not None:
        guard.lock_as(previous, ~held & ~reached)
        if (gone := ~held & ~reached & (expected * before > 0) & (not previous.manifest.get("flat_by_close"))).any():
            guard.lock(gone, expected, np.full(len(gone), today))
            notes.append(f"Gone without an order or a level met, and taken as stopped: {listing(panel.symbols[gone])}.")
    elif paper is not None and paper.levels is not None:
        guard.lock(~held, paper.levels.locked, paper.levels.stopped_bar)
    if (out := (guard.levels.locked != 0) & ~held).any():
        notes.append(
            f"Stopped out, and not traded on that side until a fresh signal: {listing(panel.symbols[out], 20)}."
        )
    return guard


def grown(book: Book, previous: SavedDay | None, panel: Panel) -> np.ndarray:
    """The positions that were added to after a run had seen them."""
    if previous is None:
        return np.zeros(len(book.shares), bool)
    before = previous.column("shares", panel)
    return (before * book.shares > 0) & (previous.column("grown", panel, False) | (abs(book.shares) > abs(before)))


def _as_backtested(sides: np.ndarray, run: Run) -> Entries:
    """The backtest's own entries, where it holds the same side."""
    assert run.levels is not None
    same = np.sign(run.details.shares) == sides
    bars = len(same) - np.logical_and.accumulate(same[::-1]).sum(axis=0)
    return Entries(sides, bars, np.where(same[-1], run.levels.entry, np.nan))


def _as_stated(entries: Entries, book: Book, panel: Panel, averaged: np.ndarray, is_recorded: bool) -> Entries:
    """The holdings' own dates and prices, over those that were worked out.

    A broker's price for a position that has grown is an average, and the backtest's levels stay with the first fill.
    """
    dates, paid = book.stated["entry_date"].to_numpy(), book.stated["entry_price"].to_numpy()
    bars = np.where(np.isnat(dates), entries.bar, _bars(dates, panel))
    if len(panel.rolls):
        # A broker counts from the last roll. The position is older, unless nothing else is known of it.
        last = panel.rolls.drop_duplicates("symbol", keep="last").set_index("symbol").reindex(panel.symbols)
        rolled_at = np.where(last["date"].isna(), -1, _bars(last["date"].to_numpy(), panel))
        is_older = is_recorded & (entries.bar < rolled_at)
        is_new = np.abs(paid - last["to_price"]) < np.abs(paid - _at(ledger_prices(panel, "close"), bars))
        restarts = (bars < rolled_at) & (is_new.to_numpy() | (np.isnat(dates) & ~np.isnan(paid)))
        bars, paid = (
            np.where(is_older, entries.bar, np.where(restarts, rolled_at, bars)),
            np.where(is_older, np.nan, paid),
        )
    close, then, now = _at(ledger_prices(panel, "close"), bars), _at(share_scales(panel), bars), share_scale(panel)
    # After a split some brokers restate the entry price and some do not. The nearer to that day's close is meant.
    with np.errstate(divide="ignore", invalid="ignore"):  # a contract's price need not be positive
        is_restated = is_split(then / now) & (np.abs(np.log(paid / now / close)) < np.abs(np.log(paid / then / close)))
    known = np.where(bars == entries.bar, entries.price, np.nan)
    stands = np.isnan(paid) | (averaged & ~np.isnan(known))
    return Entries(entries.side, bars, np.where(stands, known, paid / np.where(is_restated, now, then)))


def _at(values: np.ndarray, bars: np.ndarray) -> np.ndarray:
    """Each symbol's latest value at its own bar, or else its first."""
    rows = np.minimum(bars, len(values) - 1)
    found = values[rows, np.arange(len(bars))]
    gaps = np.isnan(found)
    filled = carried_forward(carried_forward(values[:, gaps])[::-1])[::-1]
    found[gaps] = filled[rows[gaps], np.arange(gaps.sum())]
    return found


def _bars(dates: np.ndarray, panel: Panel) -> np.ndarray:
    """The first bar on or after each date; one past the last for a missing one."""
    return np.searchsorted(panel.dates.as_unit("us").to_numpy(), dates.astype("M8[us]"))


def _dates(bars: np.ndarray, panel: Panel) -> np.ndarray:
    """The inverse, which also takes -1 for none."""
    return np.append(panel.dates.as_unit("us").to_numpy(), _NEVER)[bars]
