"""Scoring signals against the returns that followed them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, cast, overload

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.alpha import tracing
from quantgen.alpha.features import FeatureSet
from quantgen.alpha.formula import engine
from quantgen.alpha.formula.engine import Formula, check_panel
from quantgen.alpha.formula.operands import TYPICAL_PRICE_NOTE
from quantgen.alpha.in_sample import IN_SAMPLE, UNCHECKED_TABLE, signal_notes
from quantgen.alpha.kernels import ic
from quantgen.alpha.kernels.cross_section import doubled_ranks
from quantgen.alpha.labels import fill_lag, label_array, resolve_fill
from quantgen.alpha.lookahead import checked_scores
from quantgen.alpha.signals import BuiltinSignal, Signal, aligned_scores, named_signals, signal_name
from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled, show_figure
from quantgen.core.jit import readonly
from quantgen.core.verdicts import against_rivals, against_zero, side_of
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.data.panel import describe_time
from quantgen.data.price_vetoes import refuse_if_changed, suspects_of
from quantgen.errors import InputError, UnknownNameError, check_number, suggestion
from quantgen.metrics.significance import MeanTest, mean_test

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_ACROSS = ["rank_ic", "t_stat", "p_value", "spread", "turnover", "coverage"]
_OVER_TIME = ["ts_ic", "ts_t_stat", "ts_p_value"]
_DECAY_HORIZONS = (1, 2, 5, 10, 20)
_FEW_SYMBOLS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Result):
    """How one signal's scores relate to later returns. docs/reference/figures.md defines each figure.

    Attributes:
        daily: by date, `ic`, `rank_ic`, `spread` (top less bottom quantile), `turnover`, `coverage` and `timing`.
        decay: by horizon, the mean `rank_ic` with its 95% `margin`, `t_stat` and `p_value`.
        quantile_returns: dates x quantiles, lowest scores first: the return over the horizon, less that date's mean.
        ts_ic: by symbol, the correlation over time of its scores with its returns.
    """

    name: str
    horizon: int
    fill: str
    daily: pd.DataFrame
    decay: pd.DataFrame
    quantile_returns: pd.DataFrame
    ts_ic: pd.Series
    notes: tuple[str, ...]

    @property
    def by_year(self) -> pd.DataFrame:
        """Each calendar year's means, with the t-statistic of its RankIC and its number of scored dates."""
        years = self.daily.drop(columns="timing").groupby(self.daily.index.year.rename("year"))
        t_stats = years["rank_ic"].agg(lambda values: mean_test(values, horizon=self.horizon).t_stat)
        return years.mean().assign(t_stat=t_stats, dates=years["rank_ic"].count())

    @property
    def verdict(self) -> str:
        """In words: whether the scores rank the symbols, or with one symbol whether they time it."""
        if _is_in_sample(self):
            return "These figures are no evidence, since the signal was fitted on some of these dates."
        if not _ranks(self):
            return _timing_verdict(self)
        test = _test(self)
        finding = ["shows no skill at ranking", "ranks the returns that follow", "ranks returns the wrong way round"]
        figure = against_zero(test.mean, test.margin, ".4f")
        sentence = f"It {finding[side_of(test.mean, test.margin)]}: its RankIC is {figure}."
        return f"{sentence} {_timing_verdict(self)}" if len(self.ts_ic) < _FEW_SYMBOLS else sentence

    def summary(self) -> pd.Series:
        """The key figures, then the settings and caveats behind them. Returns are fractions per horizon."""
        means, deviations, ranked = self.daily.mean(), self.daily.std(), self.daily["rank_ic"].dropna()
        ratios = means / deviations.where(deviations > 0)
        test, timing = (mean_test(self.daily[column], horizon=self.horizon) for column in ("rank_ic", "timing"))
        figures = {
            "ic": means["ic"],
            "rank_ic": test.mean,
            "t_stat": test.t_stat,
            "p_value": test.p_value,
            "icir": ratios["ic"],
            "rank_icir": ratios["rank_ic"],
            "hit_rate": (ranked > 0).mean(),
            **means[["spread", "turnover", "coverage"]],
            "ts_ic": self.ts_ic.mean(),
            "ts_t_stat": timing.t_stat,
            "ts_p_value": timing.p_value,
        }
        settings = {
            "dates": len(ranked),
            "start": describe_time(self.daily.index[0]),
            "end": describe_time(self.daily.index[-1]),
            "horizon": self.horizon,
            "fill": self.fill,
            "notes": " ".join(self.notes),
        }
        return pd.Series({key: float(value) for key, value in figures.items()} | settings, dtype=object, name=self.name)

    def plot(self) -> "Figure":
        """RankIC summed over time, by horizon and by year, and the quantiles' returns. For one symbol, its timing."""
        from quantgen.alpha import plots

        title = f"{self.name}: {_setting(self)}"
        if not _ranks(self):
            return plots.timing(self.daily["timing"], self.ts_ic, title, self.notes)
        quantiles = self.quantile_returns.mean()
        return plots.overview(self.daily["rank_ic"], quantiles, self.decay, self.by_year["rank_ic"], title, self.notes)

    def view(self) -> View:
        figures = labelled(self.summary()[_headline([self])])
        return View(f"{self.name}: {_setting(self)}", figures, self.notes, self.verdict, self.plot)


class Evaluations(Result, Mapping[str, Evaluation]):
    """Several signals on the same dates. `result[name]` is one signal's `Evaluation`."""

    def __init__(self, evaluations: Iterable[Evaluation]) -> None:
        self._by_name = {evaluation.name: evaluation for evaluation in evaluations}

    @property
    def notes(self) -> tuple[str, ...]:
        """The signals' caveats, and the one about trying many."""
        notes = dict.fromkeys(
            f"{name}: {note}" if IN_SAMPLE in note or note == UNCHECKED_TABLE else note
            for name, each in self.items()
            for note in each.notes
        )
        luck = "Each p-value is for one signal alone: one useless signal in 20 gets under 0.05 by luck."
        return (*notes, luck) if len(self) > 1 else tuple(notes)

    @property
    def best(self) -> str | None:
        """The signal with the highest mean RankIC, or with one symbol the best timing. None if no signal has any."""
        means = pd.Series({name: test.mean for name, test in self._tests().items()}).dropna()
        return means.idxmax() if len(means) else None

    @property
    def verdict(self) -> str:
        """In words: which signal did best, and whether its daily lead over each other one is more than luck."""
        if (best := self.best) is None:
            return "No signal has scores to judge on these dates."
        if len(self) == 1 or _is_in_sample(self[best]):
            return f"{best}{' did best' * (len(self) > 1)}. {self[best].verdict}"
        tests, column = self._tests(), self._measure()
        leads = self.lead(best)
        rivals = against_rivals(leads["lead"], leads["margin"])
        figure = f"{best} has the {'highest RankIC' if column == 'rank_ic' else 'best timing'}"
        sentences = [f"{figure}, {against_zero(tests[best].mean, tests[best].margin, '.4f')}."]
        if tests[best].p_value < 0.05 < tests[best].p_value * len(self):
            sentences.append(f"As the best of {len(self):,}, it may still be luck.")
        return " ".join([*sentences, *([f"It {rivals}."] if rivals else [])])

    def lead(self, name: str) -> pd.DataFrame:
        """By other signal, the mean daily `lead` of this one in RankIC (with one symbol, timing), and its `margin`."""
        column, own = self._measure(), self[name]
        gaps = {other: own.daily[column] - each.daily[column] for other, each in self.items() if other != name}
        rows = [_estimate(mean_test(gap, horizon=own.horizon)) for gap in gaps.values()]
        return pd.DataFrame(rows, pd.Index(gaps, name="signal"), ["lead", "margin"])

    def summary(self) -> pd.DataFrame:
        """A row for each signal, in the order given, with the columns of `Evaluation.summary`."""
        return pd.DataFrame([each.summary() for each in self.values()]).infer_objects().rename_axis("signal")

    def plot(self) -> "Figure":
        """The mean RankIC of the strongest signals, with 95% intervals. For one symbol, their timing."""
        from quantgen.alpha import plots

        tests = pd.DataFrame({name: _estimate(test) for name, test in self._tests().items()}, ["mean", "margin"]).T
        return plots.comparison(
            tests, "RankIC" if self._measure() == "rank_ic" else "timing", self._title(), self.notes
        )

    def __getitem__(self, name: str) -> Evaluation:
        if name not in self._by_name:
            raise UnknownNameError(f"There is no signal {name!r}.{suggestion(name, self._by_name)}")
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def view(self) -> View:
        table = labelled(self.summary()[_headline(list(self.values()))].rename_axis(None))
        return View(self._title(), table, self.notes, self.verdict, self.plot)

    def _measure(self) -> str:
        return "rank_ic" if any(map(_ranks, self.values())) else "timing"

    def _tests(self) -> dict[str, MeanTest]:
        column = self._measure()
        return {name: _test(each, column) for name, each in self.items()}

    def _title(self) -> str:
        return f"{len(self)} signal{'s' * (len(self) > 1)}: {_setting(next(iter(self.values())))}"


def _setting(evaluation: Evaluation) -> str:
    first, last = (describe_time(evaluation.daily.index[row]) for row in (0, -1))
    return f"{evaluation.horizon}-bar returns from {evaluation.fill}, before costs, {first} to {last}"


def _ranks(evaluation: Evaluation) -> bool:
    return bool(evaluation.daily["rank_ic"].notna().any())


def _is_in_sample(evaluation: Evaluation) -> bool:
    return any(IN_SAMPLE in note for note in evaluation.notes)


def _test(evaluation: Evaluation, column: str = "rank_ic") -> MeanTest:
    return mean_test(evaluation.daily[column], horizon=evaluation.horizon)


def _estimate(test: MeanTest) -> list[float]:
    return [test.mean, test.margin]


def _timing_verdict(evaluation: Evaluation) -> str:
    test = _test(evaluation, "timing")
    if np.isnan(test.t_stat):
        return "Its scores vary too little over these dates to judge its timing."
    finding = ["cannot be told from luck", "is more than luck", "is clearly the wrong way round"]
    figures = f"a t-statistic of {test.t_stat:z.2f} and a p-value of {show_figure('p_value', test.p_value)}"
    return f"Its timing {finding[side_of(test.mean, test.margin)]}, with {figures}."


def _headline(evaluations: list[Evaluation]) -> list[str]:
    """Few symbols are judged by their timing too, and one by nothing else."""
    across = _ACROSS if any(map(_ranks, evaluations)) else []
    return across + _OVER_TIME * (len(evaluations[0].ts_ic) < _FEW_SYMBOLS or not across)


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
        self.labels = self._labels(horizon)
        self.horizon = int(horizon)
        if len(self.dates) <= (reach := self.horizon + fill_lag(self.fill)):
            raise InputError(
                f"A label at horizon={horizon} and fill={self.fill!r} needs {reach + 1} bars, "
                f"and there are {len(self.dates)}. Shorten the horizon, widen the dates or use fill='same_close'."
            )
        self.ranks = doubled_ranks(self.labels)

    @cached_property
    def ranks_by_horizon(self) -> dict[int, np.ndarray]:
        """Label ranks for each horizon of the decay table."""
        others = [h for h in _DECAY_HORIZONS if h != self.horizon and h + fill_lag(self.fill) < len(self.dates)]
        return dict(sorted({self.horizon: self.ranks, **{h: doubled_ranks(self._labels(h)) for h in others}}.items()))

    @cached_property
    def labels_by_symbol(self) -> np.ndarray:
        """The labels as symbols x dates."""
        return readonly(self.labels.T)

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

    def _labels(self, horizon: int) -> np.ndarray:
        return label_array(self._known, horizon=horizon, fill=self.fill)[self.rows]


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

    def measure(name: str, one: Signal | pd.DataFrame, noted: Noted | None = None) -> Evaluation:
        scores, _, own = noted or target.noted_scores(one, name, check=check)
        own = [] if isinstance(signal, FeatureSet) else [*own, *_formula_notes(one, panel)]
        return _measure(name, scores, target, int(quantiles), (*notes, *own))

    def ahead(name: str, one: Signal | pd.DataFrame) -> Noted | None:
        return None if isinstance(one, str | Formula | pd.DataFrame) else target.noted_scores(one, name, check=check)

    if is_one_signal(signal):
        return measure(signal_name(signal), signal)
    signals = signal if isinstance(signal, Mapping) else named_signals(cast(Iterable[Signal], signal))
    if not signals:
        raise InputError("There are no signals to evaluate.")
    # A user's function may not be safe on threads, so those run here, one at a time, as the workers ask for more.
    jobs = ((str(name), one, ahead(str(name), one)) for name, one in signals.items())
    return Evaluations(parallel.map(lambda job: measure(*job), jobs))


def _measure(name: str, scores: np.ndarray, target: Target, quantiles: int, notes: tuple[str, ...]) -> Evaluation:
    ranks = doubled_ranks(scores)
    rank_ics = {horizon: ic.spearman(ranks, other) for horizon, other in target.ranks_by_horizon.items()}
    by_quantile = ic.quantile_returns(ranks, target.labels, quantiles)
    by_symbol = readonly(scores.T)
    covered = np.count_nonzero(target.scorable & (ranks > 0), axis=1)
    scorable = np.count_nonzero(target.scorable, axis=1)
    daily = {
        "ic": np.clip(ic.pearson(scores, target.labels), -1, 1),
        "rank_ic": rank_ics[target.horizon],
        "spread": by_quantile[:, -1] - by_quantile[:, 0],
        "turnover": ic.rank_turnover(ranks),
        "coverage": covered / np.where(scorable, scorable, np.nan),
        "timing": ic.timing_products(by_symbol, target.labels_by_symbol),
    }
    tests = [mean_test(values, horizon=horizon) for horizon, values in rank_ics.items()]
    decay = [
        {"rank_ic": test.mean, "margin": test.margin, "t_stat": test.t_stat, "p_value": test.p_value} for test in tests
    ]
    if not covered.any():
        notes += ("There are no scores on these dates. Is a window longer than the data?",)
    elif np.median(covered[covered > 0]) < _FEW_SYMBOLS:
        notes += (f"With under {_FEW_SYMBOLS} symbols a date, ranks across them say little: read ts_ic and ts_t_stat.",)
    return Evaluation(
        name=name,
        horizon=target.horizon,
        fill=target.fill,
        daily=pd.DataFrame(daily, target.dates),
        decay=pd.DataFrame(decay, pd.Index(list(rank_ics), name="horizon")),
        quantile_returns=pd.DataFrame(by_quantile, target.dates, pd.RangeIndex(1, quantiles + 1, name="quantile")),
        ts_ic=pd.Series(ic.pearson(by_symbol, target.labels_by_symbol), target.symbols, name="ts_ic"),
        notes=notes,
    )


def _formula_notes(signal: Signal | pd.DataFrame, panel: Panel) -> tuple[str, ...]:
    formula = Formula(signal) if isinstance(signal, str) else signal
    stands_in = isinstance(formula, Formula) and "vwap" in formula.fields and "vwap" not in panel
    return (TYPICAL_PRICE_NOTE,) if stands_in else ()


def is_one_signal(signals: object) -> bool:
    """Whether this stands for one signal, though text and tables can be iterated too."""
    return isinstance(signals, str | pd.DataFrame | pd.Series | np.ndarray) or not isinstance(signals, Iterable)
