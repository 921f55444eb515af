"""Live trading against the backtest: three sets of trades from one opening account, all marked at the same close.

The backtest runs twice: on today's scores, and on the scores that the job saved. The first difference is what revised
data did; the rest lies between the second run and the broker's fills.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantgen import storage
from quantgen.alpha import tracing
from quantgen.alpha.evaluation import rank_ic
from quantgen.alpha.in_sample import signal_notes, trainings
from quantgen.backtesting import Blend, Strategy
from quantgen.backtesting.engine import scores_of
from quantgen.backtesting.strategy import blaming
from quantgen.core.display import Result, View, page_path
from quantgen.core.glossary import labelled
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.data.instruments import exchange_rates
from quantgen.data.markets import DateLike, to_timestamp
from quantgen.errors import DataError, InputError, check_number
from quantgen.ledger.account import Opening
from quantgen.ledger.costs import costs_in_force
from quantgen.ledger.deposits import checked_deposits
from quantgen.ledger.market import Venue
from quantgen.ledger.orders import rows_of
from quantgen.ledger.result import Run
from quantgen.ledger.run import Ledger
from quantgen.live import manifest, targets
from quantgen.live.daily import as_strategy
from quantgen.live.day_folder import FILLS, RESTING, Notes, SavedDay, day_folders
from quantgen.live.limits import check_tradable
from quantgen.live.memory import recall
from quantgen.live.paper import Replay, opening_of
from quantgen.live.shortfall import Comparison
from quantgen.live.statements import read_fills
from quantgen.portfolio.rule import Rule
from quantgen.tables import Source

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_KIND, _VERSION = "quantgen reconciliation", 1
PARTS = ["data_revisions", "unfilled", "rounding", "slippage", "fees"]
_SAME_EQUITY = 0.01
_RANGE = (0.05, 0.95)


@dataclass(frozen=True, eq=False, repr=False)
class Reconciliation(Result):
    """Live trading against the backtest of the same days. Amounts are in currency, and negative where live did worse.

    Attributes:
        equity: `live` and `backtest` at each close, from the same opening account.
        trades: by date, symbol and side: the shares in the `backtest`, `ordered` and `filled`, the `model_price`
            before costs, the `live_price`, and each part of the gap but financing.
        financing: each side's interest and funding less borrow fees at each close. The live side's are estimates:
            the strategy's rates on its own cash and short positions.
        ic: by signal, the mean RankIC of the saved scores (`live`) over so many `days`; the backtest's mean before
            them; and its range, `low` to `high`, which holds 90% of its stretches of that length.
    """

    name: str
    equity: pd.DataFrame
    trades: pd.DataFrame
    financing: pd.DataFrame
    ic: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def parts(self) -> pd.Series:
        """The parts of the gap, which add up to it."""
        financing = (self.financing["live"] - self.financing["backtest"]).sum()
        return pd.Series({**self.trades[PARTS].sum(), "financing": financing}, name="gap") + 0.0

    @property
    def verdict(self) -> str:
        """In words: the gap and its largest part, and whether the live RankIC is within the backtest's range."""
        parts, ic = self.parts, self.ic.iloc[0]
        gap, largest = parts.sum(), parts.abs().idxmax()
        sentence = "Live trading matched the backtest."
        if parts.abs().max() >= 0.005:
            sentence = (
                f"Live trading did {abs(gap):,.2f} {'better' if gap > 0 else 'worse'} than the backtest. "
                f"The largest part is {largest.replace('_', ' ')}, at {parts[largest]:+,.2f}."
            )
        if ic[["live", "low", "high"]].isna().any():
            return sentence
        place = "below" if ic["live"] < ic["low"] else "above" if ic["live"] > ic["high"] else "within"
        return f"{sentence} The signal's RankIC is {place} its usual range."

    def summary(self) -> pd.Series:
        """Both profits, the gap and its parts, then the first signal's RankIC, the dates and the caveats."""
        profit = self.equity.iloc[-1] - self.equity.iloc[0]
        ic = self.ic.iloc[0].rename(lambda name: f"ic_{name}")
        figures = {**profit, "gap": profit["live"] - profit["backtest"], **self.parts, **ic}
        first, last = self.equity.index[[0, -1]].strftime("%Y-%m-%d")
        words = {"start": first, "end": last, "notes": " ".join(self.notes)}
        return pd.Series({key: float(value) for key, value in figures.items()} | words, dtype=object, name=self.name)

    def plot(self) -> "Figure":
        """Both equity curves, the parts of the gap, and the live RankIC against the backtest's range."""
        from quantgen.live.plots import reconciliation

        return reconciliation(self.equity, self.parts, self.ic, self._title(), self.notes)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write summary.json, CSVs of equity, trades and ic, and a self-contained report.html. Returns its path."""
        root = storage.as_path(path, "The folder")
        figures = json.loads(self.summary().to_json(double_precision=15))
        files = {
            "equity.csv": self.equity.reset_index(),
            "trades.csv": self.trades,
            "ic.csv": self.ic.reset_index(),
            "report.html": self.view().page(),
            "summary.json": storage.versioned_text(_KIND, _VERSION, figures),
        }
        storage.write_results(root, "reconciliation", files)
        return page_path(root / "report.html")

    def view(self) -> View:
        figures = self.summary().drop(["start", "end", "notes"])
        return View(self._title(), labelled(figures), self.notes, self.verdict, self.plot)

    def _title(self) -> str:
        first, last = self.equity.index[[0, -1]]
        return f"{self.name}: live against backtest, {first:%Y-%m-%d} to {last:%Y-%m-%d}"


def reconcile(
    strategy: Strategy | Blend | Rule | Mapping[str, float] | str | PathLike[str],
    panel: Panel,
    *,
    runs: str | PathLike[str],
    fills: "Source | None" = None,
    deposits: "pd.Series | Source | None" = None,
    start: DateLike | None = None,
    end: DateLike | None = None,
    horizon: int = 1,
    check: bool = True,
) -> Reconciliation:
    """Split the gap to the backtest into data revisions, unfilled and rounded shares, slippage, fees and financing.

    Args:
        strategy: as given to `signal`.
        panel: the data as it stands now.
        runs: the folder that `signal` wrote to.
        fills: the broker's export, or a table of date, symbol, side, quantity, price and fee. Without sides, sales
            are negative. A future's may name its contract. A paper account has its own.
        deposits: what was paid in and out, as in `backtest`.
        start, end: the first and last trade dates to take, inclusive. Both sides start from the first one's holdings.
        horizon: bars that the returns behind the RankIC span.
        check: recompute a user's function without its future at a few dates, as `backtest` does.
    """
    strategy, path = as_strategy(strategy)
    market, fill = check_tradable(strategy, panel)
    check_number("horizon", horizon, at_least=1, whole=True)
    days, notes = _saved_days(runs, panel, start, end), Notes(panel.notes)
    span, costs = panel.until(days[-1].trade_date), costs_in_force(strategy.costs, panel)
    deposits = None if deposits is None else checked_deposits(deposits)
    # Both sides count in adjusted prices, in which splits and dividends drop out.
    ledger = Ledger(Venue(span, span.rows()), fill, costs, strategy.stops, dividends=None, deposits=deposits)
    traded = read_fills(_paper_fills(days, ledger) if fills is None else fills, market.timezone, notes, panel)
    parts = targets.parts_of(strategy)
    if any(len(day.manifest["strategy"]["parts"]) != len(parts) for day in days):
        raise InputError(f"{runs} holds runs of a strategy with another number of parts. Give that one, or a start.")
    own = manifest.describe_strategy(strategy, path, fill, costs)
    same = ("parts", "fill", "costs", "stops", *(["sha256", "modules"] if path else []))
    for day in days:
        saved = day.manifest["strategy"]
        if any(saved[key] != own.get(key) for key in saved.keys() & same if key != "sha256" or saved["file"]):
            notes.warn(f"The strategy differs from that of {day.folder}, which shows as revisions or rounding.")
            break

    with blaming(path), tracing.traced() as sources:
        current = [scores_of(part.signal, panel, check=check) for part in parts]
        seen = [_as_saved(values, number, days, panel) for number, values in enumerate(current, 1)]
        count, opening = len(span.dates), opening_of(days[0], ledger)
        today, as_seen = (
            _backtest(strategy, [readonly(values[:count]) for values in scores], ledger, days[0], opening)
            for scores in (current, seen)
        )
    notes.extend(signal_notes([*(part.signal for part in parts), *sources], span, today.bars))
    if today.ruined or as_seen.ruined:
        notes.warn("The backtest lost all its equity, and made no trade after that.")
    comparison = Comparison(span, days, opening, today, as_seen, traded, notes)
    ics = [_ic(part, current[at], seen[at], days, panel, fill, horizon) for at, part in enumerate(parts)]
    ic = pd.DataFrame(ics, pd.Index([part.title for part in parts], name="signal"))
    for name, row in ic[(ic["live"] < ic["low"]) | (ic["live"] > ic["high"])].iterrows():
        side = "below" if row["live"] < row["low"] else "above"
        notes.append(f"The live RankIC of {name} is {side} the backtest's range, as 1 stretch in 20 is by chance.")
    equity, trades = comparison.equity(), comparison.trades()
    kept = pd.Series({day.asof: day.manifest["equity"] for day in days if day.is_paper}, dtype=float)
    if len(off := kept[(kept / equity["live"][kept.index] - 1).abs() > _SAME_EQUITY]):
        notes.warn(
            f"The paper account had {off.iloc[0]:,.2f} on {off.index[0]:%Y-%m-%d}, which its fills do not come to. "
            "Give its deposits too. Dividends that it kept in cash count as reinvested here."
        )
    return Reconciliation(strategy.title, equity, trades, comparison.financing, ic, tuple(notes))


def _saved_days(
    runs: str | PathLike[str], panel: Panel, start: DateLike | None, end: DateLike | None
) -> list[SavedDay]:
    root = storage.as_path(runs, "runs")
    first = "" if start is None else f"{to_timestamp(start, 'start'):%Y-%m-%d}"
    last = f"{(panel if end is None else panel.until(end)).dates[-1]:%Y-%m-%d}"
    days = [SavedDay.read(folder) for folder in day_folders(root) if first <= folder.name <= last]
    if not days:
        raise InputError(
            f"{root} has no folder of a trade date from {first or 'the start'} to {last}, where the data or the span "
            "ends. Give the folder that `quantgen signal` wrote to, and data that includes the trade dates."
        )
    # A trade date without a bar, such as a holiday that the calendar lacked, traded nothing.
    days = [day for day in days if day.trade_date in panel.dates] or days
    if lacking := [day for day in days if day.asof not in panel.dates or day.trade_date not in panel.dates]:
        raise DataError(f"The data lacks the bars of {lacking[0].folder}. Load them, or give a later start.")
    return days


def _as_saved(scores: np.ndarray, number: int, days: list[SavedDay], panel: Panel) -> np.ndarray:
    saved = scores.copy()
    for day in days:
        saved[day.bar_in(panel)] = day.column(f"score_{number}", panel, np.nan)
    return readonly(saved)


def _backtest(
    strategy: Strategy | Blend, scores: list[np.ndarray], ledger: Ledger, first: SavedDay, opening: Opening
) -> Run:
    panel, start = ledger.venue.panel, first.bar_in(ledger.venue.panel)
    decided = int(panel.dates.searchsorted(pd.Timestamp(first.manifest["decided"] or first.asof)))
    memories = recall(targets.parts_of(strategy), first, panel, Notes())
    equity, whole = first.manifest["equity"], replace(ledger, stops=None, deposits=None)
    decisions = targets.decisions_from(decided, strategy, scores, whole, equity, memories)
    decisions.active &= decisions.bars >= decided
    decisions.has_held = first.has_held
    decisions.bars = np.where(decisions.active, np.maximum(decisions.bars, start), decisions.bars)  # it caught up too
    if (resting := first.table(RESTING)) is not None:
        scale = np.broadcast_to(opening.scale, len(panel.symbols))
        decisions.orders.enter(rows_of(resting[resting["date"] < first.asof], panel, start, scale))
    return replace(ledger, venue=Venue(panel, slice(start, len(panel.dates)))).run(decisions, equity, opening=opening)


def _paper_fills(days: list[SavedDay], ledger: Ledger) -> pd.DataFrame:
    """What a paper account traded on these days' orders, as a broker would list it."""
    if not days[0].is_paper:
        raise InputError("Give the broker's fills. Only a paper account has its own.")
    later = day_folders(days[0].folder.parent)
    later = later[later.index(days[0].folder) + 1 : later.index(days[-1].folder) + 2]
    tables = [SavedDay.read(folder).table(FILLS) for folder in later]
    if len(later) < len(days):  # no run has seen the last trade date yet
        tables.append(Replay(days[-1], ledger).run.fills_table())
    fills = pd.concat([pd.DataFrame(columns=["date", "symbol", "shares", "price", "fee", "reason"]), *tables])
    fills = fills[~fills["reason"].isin(["delisting", "cash in lieu"])].infer_objects()
    if (rates := exchange_rates(panel := ledger.venue.panel)) is not None:
        fills["fee"] /= rates[panel.dates.get_indexer(fills["date"]), panel.symbols.get_indexer(fills["symbol"])]
    return fills.filter(["date", "symbol", "shares", "price", "fee", "contract"])


def _ic(
    part: Strategy, current: np.ndarray, seen: np.ndarray, days: list[SavedDay], panel: Panel, fill: str, horizon: int
) -> dict[str, float]:
    """The saved scores' mean RankIC, and that of equally long stretches of earlier dates, out of sample."""
    live = past = pd.Series(dtype=float)
    if len(panel.dates) > horizon + 1:
        live, past = (rank_ic(panel.frame(each), panel, horizon=horizon, fill=fill) for each in (seen, current))
        unseen = past.index < days[0].asof
        for training in trainings(part.signal):
            unseen &= ~training.reaches(past.index)
        live, past = live[[day.asof for day in days]].dropna(), past[unseen].dropna()
    # A range needs more than a few stretches that do not overlap.
    stretches = past.rolling(len(live)).mean() if 0 < 3 * len(live) <= len(past) else past[:0]
    low, high = stretches.quantile(_RANGE)
    return {"live": live.mean(), "days": len(live), "backtest": past.mean(), "low": low, "high": high}
