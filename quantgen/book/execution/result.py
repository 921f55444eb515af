"""What an execution backtest returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantgen.book.events import labels
from quantgen.book.execution.fees import BASIS_POINT
from quantgen.book.execution.run import Run, Terms
from quantgen.book.kernels.trader import STATUSES, STYLES
from quantgen.book.microstructure import Span, as_duration, book_name
from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.core.verdicts import against_zero, counted
from quantgen.metrics.significance import mean_test

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_BELIEVABLE_SHARE = 0.05  # of the best queue; docs/studies/execution.md measures it
_HORIZONS = ("0s", "10ms", "100ms", "1s", "10s", "1min", "5min")
_MONEY = ["profit", "spread_earned", "inventory_profit", "fees_paid", "cost_to_close"]
_COUNTS = ["orders", "fills", "volume", "value_traded"]


@dataclass(frozen=True, eq=False, repr=False)
class ExecutionResult(Result):
    """Orders, fills and profit in currency. Sizes are positive to buy. docs/reference/figures.md defines each figure.

    Attributes:
        notes: what to bear in mind about these figures.
    """

    name: str
    notes: tuple[str, ...]
    _runs: tuple[Run, ...]
    _terms: Terms

    @cached_property
    def orders(self) -> pd.DataFrame:
        """A row for each order, by the `time` it was sent, with the size `ahead` of it when it came to rest."""
        return order_table(self._runs, self._terms).drop(columns="parent")

    @cached_property
    def fills(self) -> pd.DataFrame:
        """A row for each fill, with the `mid` just before it, and its book's `position` and `cash` just after."""
        return joined_table([run.fills for run in self._runs], self._runs, self._terms)

    @cached_property
    def profit(self) -> pd.Series:
        """All books' profit after fees, with positions at the mid, at each fill and each change of a best price."""
        times, profits = zip(*map(_profit, self._runs), strict=True)
        if len(times) == 1:
            return pd.Series(profits[0], self._terms.times(times[0]), name="profit")
        changes = pd.Series(np.concatenate([np.diff(each, prepend=0) for each in profits]))
        total = changes.groupby(np.concatenate(times)).sum().cumsum()
        return total.set_axis(self._terms.times(total.index)).rename("profit")

    @cached_property
    def inventory(self) -> pd.DataFrame:
        """Times x books: the position at the start, after each fill and at the end."""
        restarts = [run.marks["time"][:1] for runs in self._books.values() for run in runs[1:]]
        changes = [self.profit.index.asi8[[0, -1]], *restarts, *(run.fills["time"] for run in self._runs)]
        times, venues = np.unique(np.concatenate(changes)), len({venue for _, venue in self._books}) > 1
        columns = {
            book_name((symbol, venue * venues)): _positions(runs, times)
            for (symbol, venue), runs in self._books.items()
        }
        return pd.DataFrame(columns, self._terms.times(times))

    @cached_property
    def by_symbol(self) -> pd.DataFrame:
        """The figures of `summary` for each symbol and venue, and its `final_position`."""
        index = pd.MultiIndex.from_tuples(list(self._books), names=["symbol", "venue"])
        return pd.DataFrame([_total([_figures(run) for run in runs]) for runs in self._books.values()], index)

    def markouts(self, horizons: Span | Sequence[Span] = _HORIZONS) -> pd.DataFrame:
        """By horizon, what the fills had gained against the mid that much later, before fees.

        The columns are `bps` of the value traded with its 95% `margin`, currency `per_unit`, and the number of `fills`,
        which leaves out those too near their session's end. At "0s" the mid is the one just before the fill.
        """
        spans = horizons if isinstance(horizons, list | tuple) else [horizons]
        rows = {span.name: self._markout(span.count) for span in (as_duration(each, "The horizon") for each in spans)}
        return pd.DataFrame.from_dict(rows, "index", columns=["bps", "margin", "per_unit", "fills"]).rename_axis(
            "horizon"
        )

    @property
    def verdict(self) -> str:
        """In words: the profit and its parts, and whether the fills still stood well ten seconds later."""
        if not len(self.fills):
            return "Nothing was filled."
        money, later = self.by_symbol[_MONEY].sum(), self.markouts("10s").iloc[0]
        sentence = (
            f"It {'made' if money['profit'] >= 0 else 'lost'} {abs(money['profit']):,.2f} on "
            f"{counted(len(self.fills), 'fill')}: {money['spread_earned']:+z,.2f} from the spread, "
            f"{money['inventory_profit']:+z,.2f} from what it held and {-money['fees_paid']:+z,.2f} from fees."
        )
        if np.isnan(later["bps"]):
            return sentence
        gain = against_zero(later["bps"], later["margin"], ".2f")
        return f"{sentence} Ten seconds on, a fill had gained, in basis points, {gain}."

    def summary(self) -> pd.Series:
        """The key figures, then the settings and caveats behind them."""
        books, profit, terms = self.by_symbol, self.profit.to_numpy(), self._terms
        volume, ordered = books["volume"].sum(), sum(np.abs(run.orders["size"]).sum() for run in self._runs)
        figures = {
            **books[_MONEY].sum(),
            "max_drawdown": (profit - np.maximum.accumulate(np.maximum(profit, 0))).min(),
            **{name: books[name].sum().item() for name in _COUNTS},
            "maker_share": (books["maker_share"] * books["volume"]).sum() / volume if volume else np.nan,
            "fill_rate": volume / ordered if ordered else np.nan,
            "max_position": books["max_position"].max(),
        }
        settings = {
            "start": str(self.profit.index[0]),
            "end": str(terms.times([max(run.closes[-1] for run in self._runs)])[0]),
            "latency": f"{terms.latency / 1e6:g} ms",
            "fees": self._fees,
            "position_limit": "none" if terms.position_limit is None else f"{terms.position_limit:g}",
            "multiplier": ", ".join(f"{each:g}" for each in sorted({run.multiplier for run in self._runs})),
            "notes": " ".join(self.notes),
        }
        return pd.Series(figures | settings, dtype=object, name=self.name)

    def plot(self) -> "Figure":
        """Profit before and after fees, inventory, and markouts with their intervals."""
        from quantgen.book import plots

        fees = self.fills.groupby("time")["fee"].sum().cumsum().reindex(self.profit.index, method="ffill").fillna(0)
        title = f"{self.name}, latency {self._terms.latency / 1e6:g} ms, fees: {self._fees}"
        return plots.overview(self.profit, self.profit + fees, self.inventory, self.markouts(), title, self.notes)

    def view(self) -> View:
        summary = self.summary()
        terms = "{start:.19} to {end:.19}. Latency: {latency}. Fees: {fees}. Position limit: {position_limit}."
        title = f"{self.name}\n{terms.format(**summary)}"
        return View(title, labelled(summary.loc[:"max_position"]), self.notes, self.verdict, self.plot)

    @property
    def _fees(self) -> str:
        return "; ".join(dict.fromkeys(str(run.fees) for run in self._runs))

    @cached_property
    def _books(self) -> dict[tuple[str, str], list[Run]]:
        """By symbol and venue: one run, or one for each day."""
        books: dict[tuple[str, str], list[Run]] = {}
        for run in self._runs:
            books.setdefault((run.instrument.symbol, run.instrument.venue), []).append(run)
        return books

    def _markout(self, horizon: int) -> tuple[float, float, float, int]:
        parts = [_gains(run, horizon) for run in self._runs]
        time, gain, value, volume = (np.concatenate(column) for column in zip(*parts, strict=True))
        if not value.any():
            return np.nan, np.nan, np.nan, len(time)
        rate, order = gain.sum() / value.sum(), np.argsort(time, kind="stable")
        # Fills that lie within one horizon of each other share their outcome.
        overlap = (np.searchsorted(time[order], time[order] + horizon, side="right") - np.arange(len(time))).mean()
        test = mean_test(((gain - rate * value) / value.mean())[order], horizon=int(np.ceil(overlap)))
        return rate / BASIS_POINT, test.margin / BASIS_POINT, gain.sum() / volume.sum(), len(time)


def joined_table(tables: Sequence[dict[str, Any]], runs: Sequence[Run], terms: Terms) -> pd.DataFrame:
    """All runs' rows by time, with their orders numbered from 0 across runs."""
    book = np.repeat(np.arange(len(tables)), [len(table["time"]) for table in tables])
    columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
    columns["order"] += np.cumsum([0, *(len(run.orders["time"]) for run in runs)])[book]
    front = {"time": terms.times(columns.pop("time")), **labels([run.instrument for run in runs], book)}
    return pd.DataFrame(front | columns).sort_values("time", kind="stable", ignore_index=True)


def order_table(runs: Sequence[Run], terms: Terms) -> pd.DataFrame:
    """All runs' orders, in words and times."""
    table = joined_table([run.orders for run in runs], runs, terms).drop(columns="shown")
    return table.assign(
        kind=pd.Categorical.from_codes(table["kind"], STYLES),
        status=pd.Categorical.from_codes(table["status"], STATUSES),
        ended=terms.times(table["ended"]),
    )


def queue_shares(run: Run) -> np.ndarray:
    """Each order's size over the mean of the two best queues as it arrived; NaN if it never did."""
    return np.abs(run.orders["size"]) / np.where(run.orders["shown"] > 0, run.orders["shown"], np.nan)


def size_note(runs: Sequence[Run]) -> list[str]:
    """A note if a book's orders are too large beside its queues for a replay to be believed."""
    share = max(
        (np.median(each[~np.isnan(each)]) for each in map(queue_shares, runs) if not np.isnan(each).all()), default=0
    )
    note = f"A book's usual order is {share:.0%} of its best queue. Past {_BELIEVABLE_SHARE:.0%}, a replay flatters it."
    return [note] * int(share > _BELIEVABLE_SHARE)


def _latest(fills: dict[str, Any], name: str, times: np.ndarray) -> np.ndarray:
    return np.append(0.0, fills[name])[np.searchsorted(fills["time"], times, side="right")]


def _positions(runs: Sequence[Run], times: np.ndarray) -> np.ndarray:
    positions = np.zeros(len(times))
    for run in runs:
        if len(run.marks):
            first = np.searchsorted(times, run.marks["time"][0])
            positions[first:] = _latest(run.fills, "position", times[first:])
    return positions


def _mid(run: Run, times: np.ndarray) -> np.ndarray:
    marks = run.marks[np.searchsorted(run.marks["time"], times, side="right") - 1]
    return (marks["bid"] + marks["ask"]) / 2


def _profit(run: Run) -> tuple[np.ndarray, np.ndarray]:
    if not len(run.marks):
        return np.zeros(0, np.int64), np.zeros(0)
    marks, fills = run.marks, run.fills
    times = np.concatenate([marks["time"], fills["time"]])
    order = np.argsort(times, kind="stable")  # merges the two
    times, filled = times[order], np.cumsum(order >= len(marks))
    last = np.flatnonzero(np.append(np.diff(times) > 0, True))
    filled, mids = filled[last], (marks["bid"] + marks["ask"]) / 2
    held = np.append(0.0, fills["position"])[filled] * run.multiplier
    return times[last], np.append(0.0, fills["cash"])[filled] + held * mids[last - filled]


def _gains(run: Run, horizon: int) -> tuple[np.ndarray, ...]:
    """The time, gain, value and volume of each fill whose session lasts for the horizon."""
    time = run.fills["time"]
    sessions = np.searchsorted(run.closes, time)
    kept = (time + horizon <= run.closes[sessions]) | (horizon == 0)
    time, price, size, mid = (run.fills[name][kept] for name in ("time", "price", "size", "mid"))
    gain = size * ((_mid(run, time + horizon) if horizon else mid) - price)
    return time, gain * run.multiplier, np.abs(size * price) * run.multiplier, np.abs(size)


def _figures(run: Run) -> dict[str, float]:
    fills, fees = run.fills, run.fees
    _, gain, value, volume = _gains(run, 0)
    position = profit = cost = 0.0
    if len(volume):
        position, (_, bid, ask) = fills["position"][-1], run.marks[-1]
        held, exit_price = position * run.multiplier, bid if position > 0 else ask
        profit = fills["cash"][-1] + held * (bid + ask) / 2
        exit_fee = abs(held * exit_price) * fees.taker_bps * BASIS_POINT + abs(position) * fees.taker_per_unit
        cost = abs(held) * (ask - bid) / 2 + exit_fee
    return {
        "profit": profit,
        "spread_earned": gain.sum(),
        "inventory_profit": profit - gain.sum() + fills["fee"].sum(),
        "fees_paid": fills["fee"].sum(),
        "cost_to_close": cost,
        "orders": len(run.orders["time"]),
        "fills": len(volume),
        "volume": volume.sum(),
        "value_traded": value.sum(),
        "maker_share": volume[fills["maker"]].sum() / volume.sum() if len(volume) else np.nan,
        "max_position": np.abs(fills["position"]).max(initial=0),
        "final_position": position,
    }


def _total(days: Sequence[dict[str, float]]) -> dict[str, float]:
    if len(days) == 1:
        return days[0]
    total = {name: sum(day[name] for day in days) for name in days[0]}
    made = sum(day["maker_share"] * day["volume"] for day in days if day["volume"])
    return total | {
        "maker_share": made / total["volume"] if total["volume"] else np.nan,
        "max_position": max(day["max_position"] for day in days),
        "final_position": days[-1]["final_position"],
    }
