"""What working parent orders cost."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from quantgen.book.execution.fees import BASIS_POINT
from quantgen.book.execution.result import joined_table, order_table, queue_shares
from quantgen.book.execution.run import Run, Terms
from quantgen.book.kernels.algorithms import Plan
from quantgen.book.kernels.state import NIGHT
from quantgen.book.microstructure import book_name
from quantgen.core.display import Result, View
from quantgen.core.verdicts import against_zero, counted, estimate
from quantgen.errors import DataError, InputError
from quantgen.ledger.costs import Costs
from quantgen.metrics.intervals import block_mean, with_margins

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_PARTS = ("spread", "timing", "fees", "shortfall")
_MEANS = ("shortfall", "spread", "timing", "fees", "twap", "saved")
_FEWEST_DAYS, _STRETCHES, _LONGER = 5, 20, 3


class Worked(NamedTuple):
    """One book's parents, indexed by their rows in the user's table; their run, and TWAP's."""

    parents: pd.DataFrame
    tick: float
    size_scale: float
    plan: Plan
    run: Run
    twap: Run
    even: int  # parents for which VWAP had no volumes


@dataclass(frozen=True, eq=False, repr=False)
class Shortfall(Result):
    """What parent orders cost against the mid at their start, where positive is a cost, and what that saved on TWAP.

    Means weigh each parent by its value. docs/reference/figures.md defines each figure.

    Attributes:
        reacts: whether the book was a simulated one that reacts.
    """

    name: str
    _notes: tuple[str, ...]
    _index: pd.Index
    _worked: tuple[Worked, ...]
    _terms: Terms
    _: KW_ONLY
    reacts: bool

    @cached_property
    def parents(self) -> pd.DataFrame:
        """A row for each parent, in the order given: what it `filled`, its `shortfall_bps`, and the parts of that."""
        table, twap = self._table([each.run for each in self._worked]), self._twap["shortfall_bps"]
        at = list(table.columns).index("fees_bps") + 1
        table.insert(at, "saved_bps", twap - table["shortfall_bps"])
        table.insert(at, "twap_bps", twap)
        return table

    @cached_property
    def orders(self) -> pd.DataFrame:
        """A row for each child order, as in a backtest, with the label of its `parent`."""
        runs = [each.run._replace(orders=each.run.orders | {"parent": _rows(each)}) for each in self._worked]
        table = order_table(runs, self._terms).drop(columns="slot")
        return table.assign(parent=self._index.to_flat_index().take(table["parent"]))

    @cached_property
    def fills(self) -> pd.DataFrame:
        """A row for each fill, with its `parent` and the `mid` just before it."""
        tables = [each.run.fills | {"parent": _rows(each)[each.run.fills["order"]]} for each in self._worked]
        table = joined_table(tables, [each.run for each in self._worked], self._terms)
        return table.drop(columns=["position", "cash"]).assign(parent=self._index.to_flat_index().take(table["parent"]))

    @cached_property
    def by_day(self) -> pd.DataFrame:
        """The mean costs and `queue_share` of the parents that start on each date."""
        return self._by(self.parents["start"].dt.tz_localize(None).dt.normalize().rename("day"))

    @cached_property
    def by_symbol(self) -> pd.DataFrame:
        """The same for each symbol."""
        return self._by(self.parents["symbol"])

    @property
    def costs(self) -> Costs:
        """What to charge a bar backtest for trading like this: the fees as `bps`, and the rest as `slippage_bps`.

        On a replayed book TWAP's timing is the market's own drift, and is left out. Neither is ever below 0.
        """
        figures = self.summary()
        if np.isnan(figures["shortfall_bps"]):
            raise DataError("No parent met a book with a price, so there is no cost to give.")
        drift = 0 if self.reacts else self._mean(self._twap["timing_bps"])[0]
        fees = max(figures["fees_bps"], 0)
        return Costs(bps=round(fees, 3), slippage_bps=round(max(figures["shortfall_bps"] - drift - fees, 0), 3))

    def against(self, other: "Shortfall") -> pd.Series:
        """What this saved on another way of working the same parents: `saved_bps`, and its paired 95% `margin`."""
        terms = ["symbol", "start", "end", "quantity"]
        if not isinstance(other, Shortfall) or not other.parents[terms].equals(self.parents[terms]):
            raise InputError("against takes the result of qg.book.execute on the same parents.")
        saved = self._mean(other.parents["shortfall_bps"] - self.parents["shortfall_bps"])
        return pd.Series(saved, ["saved_bps", "margin"], name=f"{self.name} against {other.name}")

    def summary(self) -> pd.Series:
        """The mean shortfall, its parts, TWAP's and the saving, each with a 95% margin; then how the parents filled."""
        parents = self.parents
        figures: dict[str, float] = {"parents": len(parents)}
        for name in _MEANS:
            figures[f"{name}_bps"], figures[f"{name}_margin"] = self._mean(parents[f"{name}_bps"])
        figures["saved_share"] = figures["saved_bps"] / figures["twap_bps"] if figures["twap_bps"] > 0 else np.nan
        figures["fill_rate"] = (parents["filled"] / parents["quantity"]).mean()
        figures |= {name: self._mean(parents[name])[0] for name in ("maker_share", "queue_share")}
        return pd.Series(figures, dtype=object, name=self.name)

    @property
    def notes(self) -> tuple[str, ...]:
        """What to bear in mind about these figures."""
        parents, priced = self.parents, self.parents["arrival"].notna()
        mishaps = {
            "The book never quoted a price to {}, which the means leave out.": ~priced,
            "The book could not fill {}, and the rest is charged at its last quotes.": priced
            & parents["finished"].isna(),
            "The book held up {} past the end.": parents["finished"] > parents["end"],
        }
        return (
            *(words.format(counted(int(which.sum()), "parent")) for words, which in mishaps.items() if which.any()),
            *self._notes,
            f"Margins are half of 95% intervals that take {self._blocks[1]} as independent.",
        )

    @property
    def verdict(self) -> str:
        """In words: the shortfall, and whether it was less than TWAP's by more than luck."""
        figures = self.summary()
        if np.isnan(figures["shortfall_bps"]):
            return "No parent met a book with a price."
        cost = estimate(figures["shortfall_bps"], figures["shortfall_margin"], ".2f")
        sentence = f"{counted(figures['parents'], 'parent')} cost {cost} basis points."
        if all(each.run is each.twap for each in self._worked):
            return sentence
        saved = against_zero(figures["saved_bps"], figures["saved_margin"], ".2f")
        return f"{sentence} On TWAP's {figures['twap_bps']:.2f} it saved {saved}."

    def plot(self, parent: Hashable | None = None) -> "Figure":
        """The parts of the cost beside TWAP's, and one parent's life: by default the one of the median shortfall."""
        from quantgen.book.execution import plots

        if parent is None:
            parent = self.parents["shortfall_bps"].sort_values().index[self.parents["shortfall_bps"].count() // 2]
        if parent not in self._index:
            raise InputError(f"There is no parent {parent!r}. Give a label of the result's parents.")
        position = self._index.get_loc(parent)
        own, worked = self.parents.iloc[position], next(each for each in self._worked if position in each.parents.index)
        record = worked.plan.parents[worked.parents.index.get_loc(position)]
        knots, marks = worked.plan.knots[record["knot"] : record["last"] + 1], worked.run.marks
        band = pd.DataFrame({name: knots[name] / worked.size_scale for name in ("floor", "ceiling")}, knots["time"])
        span = np.array([record["start"], max(knots["time"][-1], own["finished"].value)])
        first, last = np.searchsorted(marks["time"], span, side="right")
        quotes = pd.DataFrame(marks[max(first - 1, 0) : last]).set_index("time")
        quotes = pd.concat([quotes, quotes.tail(1).set_axis(span[1:][: len(quotes)])])
        band, quotes = (each.set_axis(self._terms.times(np.clip(each.index, *span))) for each in (band, quotes))
        action = f"{'buy' if own['quantity'] > 0 else 'sell'} {abs(own['quantity']):,.10g}"
        name = f"Parent {parent}: {action} {book_name((own['symbol'], ''))}, {own['shortfall_bps']:+.2f} bp"
        life = plots.Life(name, own["arrival"], quotes, band, self.fills[self.fills["parent"] == parent])
        return plots.shortfall(self._parts, life, self._title, self.notes)

    def view(self) -> View:
        cells = {name: with_margins(each["mean"], each["margin"], "z.2f") for name, each in self._parts.items()}
        return View(self._title, pd.DataFrame(cells).rename_axis("bp"), self.notes, self.verdict, self.plot)

    @property
    def _title(self) -> str:
        fees = "; ".join(dict.fromkeys(str(each.run.fees) for each in self._worked))
        return f"{self.name}{', simulated' * self.reacts}, latency {self._terms.latency / 1e6:g} ms, fees: {fees}"

    @cached_property
    def _twap(self) -> pd.DataFrame:
        return self._table([each.twap for each in self._worked])

    @cached_property
    def _parts(self) -> dict[str, pd.DataFrame]:
        tables = {self.name: self.parents}
        tables |= {} if all(each.run is each.twap for each in self._worked) else {"TWAP": self._twap}
        return {
            name: pd.DataFrame([self._mean(table[f"{part}_bps"]) for part in _PARTS], list(_PARTS), ["mean", "margin"])
            for name, table in tables.items()
        }

    @cached_property
    def _blocks(self) -> tuple[np.ndarray, str]:
        """Parents that share their luck: those of a day, or of a stretch of time that none of them reaches out of."""
        starts, ends = (pd.DatetimeIndex(self.parents[name]) for name in ("start", "end"))
        order = np.argsort(starts, kind="stable")
        groups = np.empty(len(order), int)
        groups[order] = np.cumsum(
            np.append(False, starts.asi8[order][1:] >= np.maximum.accumulate(ends.asi8[order])[:-1])
        )
        if self.reacts:
            return groups, "the simulated books"
        days, dates = pd.factorize(starts.normalize())
        if len(dates) >= _FEWEST_DAYS:
            return days, "days"
        if groups.max() + 1 < _FEWEST_DAYS:  # each overlaps the next, so a stretch must be several of them long
            groups = (starts.asi8 - starts.asi8.min()) // int(_LONGER * np.median(ends.asi8 - starts.asi8))
        return groups * min(_STRETCHES, groups.max() + 1) // (groups.max() + 1), "stretches of time"

    def _mean(self, values: pd.Series) -> tuple[float, float]:
        weights = self._twap["value"].where(values.notna())
        if not weights.sum():
            return np.nan, np.nan
        mean = float((values * weights).sum() / weights.sum())
        return mean, block_mean(((values - mean) * weights / weights.mean()).to_numpy(), self._blocks[0])[1]

    def _by(self, groups: pd.Series) -> pd.DataFrame:
        figures, values = self.parents[[*(f"{name}_bps" for name in _MEANS), "queue_share"]], self.parents["value"]
        means = figures.mul(values, axis=0).groupby(groups).sum().div(values.groupby(groups).sum(), axis=0)
        return means.assign(parents=groups.value_counts())

    def _table(self, runs: list[Run]) -> pd.DataFrame:
        table = pd.concat(map(_parent_figures, self._worked, runs)).sort_index().set_axis(self._index)
        return table.assign(**{name: self._terms.times(table[name]) for name in ("start", "end", "finished")})


def _rows(worked: Worked) -> np.ndarray:
    """The row in the user's table of each order's parent."""
    return worked.parents.index.to_numpy()[worked.run.orders["parent"]]


def _parent_figures(worked: Worked, run: Run) -> pd.DataFrame:
    parents, fills, orders, count = worked.parents, run.fills, run.orders, len(worked.parents)
    whose, quantity, arrival = orders["parent"][fills["order"]], parents["quantity"].to_numpy(), run.parents["arrival"]

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(whose, values, count).astype(float)

    units = np.zeros(count, np.int64)
    np.add.at(units, whose, np.rint(fills["size"] * worked.size_scale).astype(np.int64))
    is_whole = np.abs(units) == run.parents["quantity"]
    filled, finished = np.where(is_whole, quantity, units / worked.size_scale), np.full(count, pd.NaT.value)
    np.maximum.at(finished, whose, fills["time"])
    # What is left is charged as if it had crossed at the last quotes, so that not trading never looks cheap.
    marks = np.append(run.marks, np.array([(pd.NaT.value, np.nan, np.nan)], run.marks.dtype))
    last, left = marks[np.searchsorted(run.marks["time"], run.parents["stop"], side="right") - 1], quantity - filled
    is_fresh, rates = last["time"] >= run.parents["start"] - NIGHT, run.fees
    last_mid, last_ask = (np.where(is_fresh, each, arrival) for each in ((last["bid"] + last["ask"]) / 2, last["ask"]))
    spread = total(fills["size"] * (fills["price"] - fills["mid"])) + np.abs(left) * (last_ask - last_mid)
    timing = total(fills["size"] * (fills["mid"] - arrival[whose])) + left * (last_mid - arrival)
    last_fee = np.abs(last_mid) * run.multiplier * rates.taker_bps * BASIS_POINT + rates.taker_per_unit
    costs = {"spread": spread * run.multiplier, "timing": timing * run.multiplier}
    costs["fees"] = total(fills["fee"]) + np.abs(left) * last_fee
    cost, value = sum(costs.values()), np.abs(quantity * arrival) * run.multiplier
    with np.errstate(invalid="ignore", divide="ignore"):
        columns = {
            "symbol": run.instrument.symbol,
            "venue": run.instrument.venue,
            **parents[["start", "end", "quantity"]],
            "filled": filled,
            "shortfall_bps": cost / value / BASIS_POINT,
            **{f"{name}_bps": part / value / BASIS_POINT for name, part in costs.items()},
            "shortfall_ticks": cost / run.multiplier / np.abs(quantity) / worked.tick,
            "shortfall": cost,
            "value": value,
            "arrival": arrival,
            "price": total(fills["size"] * fills["price"]) / filled,
            "finished": np.where(is_whole, finished, pd.NaT.value),
            "maker_share": total(fills["size"] * fills["maker"]) / filled + 0.0,
            "queue_share": pd.Series(queue_shares(run))
            .groupby(orders["parent"])
            .median()
            .reindex(range(count))
            .to_numpy(),
            "volume_share": np.abs(filled) / np.where(run.parents["volume"] > 0, run.parents["volume"], np.nan),
        }
    return pd.DataFrame(columns, parents.index)
