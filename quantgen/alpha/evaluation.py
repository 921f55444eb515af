"""Scoring signals against the returns that followed them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, cast, overload

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.alpha import tracing
from quantgen.alpha.features import FeatureSet
from quantgen.alpha.formula import engine
from quantgen.alpha.formula.engine import Formula, check_panel
from quantgen.alpha.formula.operands import TYPICAL_PRICE_NOTE
from quantgen.alpha.in_sample import UNCHECKED_TABLE, signal_notes
from quantgen.alpha.kernels import ic
from quantgen.alpha.kernels.cross_section import doubled_ranks
from quantgen.alpha.labels import fill_lag, label_array, resolve_fill
from quantgen.alpha.lookahead import checked_scores
from quantgen.alpha.result import FEW_SYMBOLS, Evaluation, Evaluations
from quantgen.alpha.signals import BuiltinSignal, Signal, aligned_scores, named_signals, signal_name
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.data.price_vetoes import refuse_if_changed, suspects_of
from quantgen.errors import InputError, check_number
from quantgen.metrics.significance import mean_test

_DECAY_HORIZONS = (1, 2, 5, 10, 20)

LabelRanks = Callable[[], Iterable[tuple[int, np.ndarray]]]


class Noted(NamedTuple):
    """A signal's scores on a span of dates, and what lies behind them."""

    scores: np.ndarray
    sources: list[BuiltinSignal]
    notes: list[str]


class Target:
    """The labels of a span of dates, prepared once for any number of signals. No price after `end` is read."""

    def __init__(
        self, panel: Panel, horizon: int, fill: str | None, start: DateLike | None, end: DateLike | None
    ) -> None:
        check_panel(panel)
        self.fill, self.rows = resolve_fill(panel, fill), panel.rows(start, end)
        self.dates, self.symbols = panel.dates[self.rows], panel.symbols
        self._panel, self._known = panel, panel if end is None else panel.until(end)
        self.labels = label_array(self._known, horizon=horizon, fill=self.fill)[self.rows]
        self.horizon = int(horizon)
        if len(self.dates) <= (reach := self.horizon + fill_lag(self.fill)):
            raise InputError(
                f"A label at horizon={horizon} and fill={self.fill!r} needs {reach + 1} bars, "
                f"and there are {len(self.dates)}. Shorten the horizon, widen the dates or use fill='same_close'."
            )
        self.ranks = doubled_ranks(self.labels)

    @property
    def other_horizons(self) -> LabelRanks:
        """What yields the decay table's other horizons, with their label ranks. It holds the panel, and no labels."""
        others = [h for h in _DECAY_HORIZONS if h != self.horizon and h + fill_lag(self.fill) < len(self.dates)]
        return partial(_label_ranks, self._known, others, self.fill, self.rows)

    @cached_property
    def scorable(self) -> np.ndarray:
        """True where a symbol is a member and has a price."""
        return np.isfinite(engine.masked(self._panel.array("close"), engine.members(self._panel))[self.rows])

    def scores(self, signal: Signal | pd.DataFrame, name: str, *, check: bool = True) -> np.ndarray:
        """The span's scores, unless a likely split would change them or their labels. The signal sees earlier bars."""

        def scores_on(panel: Panel, check: bool) -> np.ndarray:
            if isinstance(signal, pd.DataFrame):
                return aligned_scores(signal, panel, name)[self.rows]
            return checked_scores(signal, panel, check=check, rows=self.rows)[self.rows]

        def with_labels(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
            return np.stack([scores, np.where(np.isnan(scores), np.nan, labels)])

        def again(panel: Panel) -> np.ndarray:
            labels = label_array(panel.cut(slice(self.rows.stop)), horizon=self.horizon, fill=self.fill)
            return with_labels(scores_on(panel, False), labels[self.rows])

        scores = scores_on(self._panel, check)
        if suspects_of(self._known):
            refuse_if_changed(self._panel, with_labels(scores, self.labels), again, f"the evaluation of {name}")
        return scores

    def noted_scores(self, signal: Signal | pd.DataFrame, name: str, *, check: bool) -> Noted:
        """The same, with the sources that they drew on and the caveats that are due."""
        with tracing.traced() as sources:
            scores = self.scores(signal, name, check=check)
        if isinstance(signal, pd.DataFrame):
            return Noted(scores, [], [UNCHECKED_TABLE])
        return Noted(scores, sources, signal_notes([signal, *sources], self._panel, self.rows))

    def rank_ics(self, scores: np.ndarray) -> np.ndarray:
        """Each date's RankIC of the span's scores."""
        return ic.spearman(doubled_ranks(scores), self.ranks)


def _label_ranks(panel: Panel, horizons: list[int], fill: str, rows: slice) -> Iterator[tuple[int, np.ndarray]]:
    for horizon in horizons:
        yield horizon, doubled_ranks(label_array(panel, horizon=horizon, fill=fill)[rows])


def rank_ic(
    signal: Signal | pd.DataFrame,
    panel: Panel,
    *,
    horizon: int = 1,
    fill: str | None = None,
    start: DateLike | None = None,
    end: DateLike | None = None,
    check: bool = True,
) -> pd.Series:
    """Each date's RankIC alone: `evaluate(...).daily["rank_ic"]`, without the cost of the other measures."""
    target = Target(panel, horizon, fill, start, end)
    scores = target.scores(signal, signal_name(signal), check=check)
    return pd.Series(target.rank_ics(scores), target.dates, name="rank_ic")


@overload
def evaluate(
    signal: Signal,
    panel: Panel,
    *,
    horizon: int = ...,
    fill: str | None = ...,
    start: DateLike | None = ...,
    end: DateLike | None = ...,
    quantiles: int = ...,
    check: bool = ...,
) -> Evaluation: ...
@overload
def evaluate(
    signal: Mapping[str, Signal | pd.DataFrame] | list[Signal] | tuple[Signal, ...],
    panel: Panel,
    *,
    horizon: int = ...,
    fill: str | None = ...,
    start: DateLike | None = ...,
    end: DateLike | None = ...,
    quantiles: int = ...,
    check: bool = ...,
) -> Evaluations: ...
def evaluate(
    signal: Signal | pd.DataFrame | Mapping[str, Signal | pd.DataFrame] | Iterable[Signal],
    panel: Panel,
    *,
    horizon: int = 1,
    fill: str | None = None,
    start: DateLike | None = None,
    end: DateLike | None = None,
    quantiles: int = 5,
    check: bool = True,
) -> Evaluation | Evaluations:
    """Measure how well scores predict the returns that could have been traded on them, before costs.

    Args:
        signal: a signal or a DataFrame of scores; or a list, dict or feature set of them, to compare.
        horizon: bars that a return spans.
        fill: where it starts: "next_open" (the default), "next_close" (the default without opens) or "same_close".
        start, end: the dates to score, inclusive. The signal still sees earlier bars, and no return runs past `end`.
        quantiles: how many equal groups the symbols are sorted into.
        check: recompute a user's function without its future at a few dates, and raise `LookaheadError` on a leak.
    """
    check_number("quantiles", quantiles, at_least=2, at_most=100, whole=True)
    target = Target(panel, horizon, fill, start, end)
    notes = tuple(dict.fromkeys([*panel.notes, *(signal.notes if isinstance(signal, FeatureSet) else ())]))

    def measure(name: str, one: Signal | pd.DataFrame, noted: Noted | None, others: LabelRanks) -> Evaluation:
        scores, _, own = noted or target.noted_scores(one, name, check=check)
        own = [] if isinstance(signal, FeatureSet) else [*own, *_formula_notes(one, panel)]
        return _measure(name, scores, target, others, int(quantiles), (*notes, *own))

    def ahead(name: str, one: Signal | pd.DataFrame) -> Noted | None:
        return None if isinstance(one, str | Formula | pd.DataFrame) else target.noted_scores(one, name, check=check)

    if is_one_signal(signal):
        result = measure(signal_name(signal), signal, None, target.other_horizons)
        if not isinstance(signal, str | Formula):
            return result
        # A formula can be scored again, so a result that is kept need not hold its ranks.
        return replace(result, _decay=partial(_decay_anew, signal, panel, horizon, fill, start, end))
    signals = signal if isinstance(signal, Mapping) else named_signals(cast(Iterable[Signal], signal))
    if not signals:
        raise InputError("There are no signals to evaluate.")
    # A user's function may not be safe on threads, so those run here, one at a time, as the workers ask for more.
    jobs = ((str(name), one, ahead(str(name), one)) for name, one in signals.items())
    # A decay that waits holds its signal's ranks. Those of many would fill the memory, so theirs is worked out now.
    shared = list(target.other_horizons())

    def whole(job: tuple[str, Signal | pd.DataFrame, Noted | None]) -> Evaluation:
        result = measure(*job, lambda: shared)
        return replace(result, _decay=result.decay)

    return Evaluations(parallel.map(whole, jobs))


def _measure(
    name: str, scores: np.ndarray, target: Target, others: LabelRanks, quantiles: int, notes: tuple[str, ...]
) -> Evaluation:
    ranks = doubled_ranks(scores)
    rank_ics = ic.spearman(ranks, target.ranks)
    by_quantile = ic.quantile_returns(ranks, target.labels, quantiles)
    covered, scorable = ic.coverage(ranks, target.scorable)
    ts_ic, timing = ic.over_time(scores, target.labels)
    daily = {
        "ic": np.clip(ic.pearson(scores, target.labels), -1, 1),
        "rank_ic": rank_ics,
        "spread": by_quantile[:, -1] - by_quantile[:, 0],
        "turnover": ic.rank_turnover(ranks),
        "coverage": covered / np.where(scorable, scorable, np.nan),
        "timing": timing,
    }
    if not covered.any():
        notes += ("There are no scores on these dates. Is a window longer than the data?",)
    elif np.median(covered[covered > 0]) < FEW_SYMBOLS:
        notes += (f"With under {FEW_SYMBOLS} symbols a date, ranks across them say little: read ts_ic and ts_t_stat.",)
    return Evaluation(
        name=name,
        horizon=target.horizon,
        fill=target.fill,
        daily=pd.DataFrame(daily, target.dates),
        quantile_returns=pd.DataFrame(by_quantile, target.dates, pd.RangeIndex(1, quantiles + 1, name="quantile")),
        ts_ic=pd.Series(ts_ic, target.symbols, name="ts_ic"),
        notes=notes,
        _decay=partial(_decay, {target.horizon: rank_ics}, ranks, others),
    )


def _decay(known: dict[int, np.ndarray], ranks: np.ndarray, others: LabelRanks) -> pd.DataFrame:
    rank_ics = known | {horizon: ic.spearman(ranks, labels) for horizon, labels in others()}
    tests = {horizon: mean_test(rank_ics[horizon], horizon=horizon) for horizon in sorted(rank_ics)}
    rows = [(test.mean, test.margin, test.t_stat, test.p_value) for test in tests.values()]
    return pd.DataFrame(rows, pd.Index(list(tests), name="horizon"), ["rank_ic", "margin", "t_stat", "p_value"])


def _decay_anew(formula: str | Formula, panel: Panel, *span: Any) -> pd.DataFrame:
    target = Target(panel, *span)
    ranks = doubled_ranks(target.scores(formula, signal_name(formula), check=False))
    return _decay({target.horizon: ic.spearman(ranks, target.ranks)}, ranks, target.other_horizons)


def _formula_notes(signal: Signal | pd.DataFrame, panel: Panel) -> tuple[str, ...]:
    formula = Formula(signal) if isinstance(signal, str) else signal
    stands_in = isinstance(formula, Formula) and "vwap" in formula.fields and "vwap" not in panel
    return (TYPICAL_PRICE_NOTE,) if stands_in else ()


def is_one_signal(signals: object) -> bool:
    """Whether this stands for one signal, though text and tables can be iterated too."""
    return isinstance(signals, str | pd.DataFrame | pd.Series | np.ndarray) or not isinstance(signals, Iterable)
