"""What `evaluate` returns."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantgen.alpha.in_sample import IN_SAMPLE, UNCHECKED_TABLE, is_in_sample
from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled, show_figure
from quantgen.core.verdicts import against_rivals, against_zero, side_of
from quantgen.data.panel import describe_time
from quantgen.errors import UnknownNameError, suggestion
from quantgen.metrics.significance import MeanTest, mean_test

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_ACROSS = ["rank_ic", "t_stat", "p_value", "spread", "turnover", "coverage"]
_OVER_TIME = ["ts_ic", "ts_t_stat", "ts_p_value"]
FEW_SYMBOLS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Result):
    """How one signal's scores relate to later returns. docs/reference/figures.md defines each figure.

    Attributes:
        daily: by date, `ic`, `rank_ic`, `spread` (top less bottom quantile), `turnover`, `coverage` and `timing`.
        quantile_returns: dates x quantiles, lowest scores first: the return over the horizon, less that date's mean.
        ts_ic: by symbol, the correlation over time of its scores with its returns.
    """

    name: str
    horizon: int
    fill: str
    daily: pd.DataFrame
    quantile_returns: pd.DataFrame
    ts_ic: pd.Series
    notes: tuple[str, ...]
    _decay: pd.DataFrame | Callable[[], pd.DataFrame]

    @property
    def decay(self) -> pd.DataFrame:
        """By horizon, the mean `rank_ic` with its 95% `margin`, `t_stat` and `p_value`. Worked out when first read."""
        if callable(table := self._decay):
            object.__setattr__(self, "_decay", table := table())
        return table

    def __getstate__(self) -> dict[str, object]:
        """A copy, or what another process is sent, has the decay table in place of the panel that it comes from."""
        return vars(self) | {"_decay": self.decay}

    @property
    def by_year(self) -> pd.DataFrame:
        """Each calendar year's means, with the t-statistic of its RankIC and its number of scored dates."""
        years = self.daily.drop(columns="timing").groupby(self.daily.index.year.rename("year"))
        t_stats = years["rank_ic"].agg(lambda values: mean_test(values, horizon=self.horizon).t_stat)
        return years.mean().assign(t_stat=t_stats, dates=years["rank_ic"].count())

    @property
    def verdict(self) -> str:
        """In words: whether the scores rank the symbols, or with one symbol whether they time it."""
        if is_in_sample(self.notes):
            return "These figures are no evidence, since the signal was fitted on some of these dates."
        if not _ranks(self):
            return _timing_verdict(self)
        test = _test(self)
        finding = ["shows no skill at ranking", "ranks the returns that follow", "ranks returns the wrong way round"]
        figure = against_zero(test.mean, test.margin, ".4f")
        sentence = f"It {finding[side_of(test.mean, test.margin)]}: its RankIC is {figure}."
        return f"{sentence} {_timing_verdict(self)}" if len(self.ts_ic) < FEW_SYMBOLS else sentence

    def summary(self) -> pd.Series:
        """The key figures, then the settings and caveats behind them. Returns are fractions per horizon."""
        columns = zip(self.daily.columns, self.daily.to_numpy().T, strict=True)
        known = {name: values[~np.isnan(values)] for name, values in columns}
        ranked = known["rank_ic"]
        test, timing = (mean_test(known[column], horizon=self.horizon) for column in ("rank_ic", "timing"))
        figures = {
            "ic": _mean(known["ic"]),
            "rank_ic": test.mean,
            "t_stat": test.t_stat,
            "p_value": test.p_value,
            "icir": _ratio(known["ic"]),
            "rank_icir": _ratio(ranked),
            "hit_rate": _mean(ranked > 0),
            **{name: _mean(known[name]) for name in ("spread", "turnover", "coverage")},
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
        if len(self) == 1 or is_in_sample(self[best].notes):
            return f"{best}{' did best' * (len(self) > 1)}. {self[best].verdict}"
        column = self._measure()
        test = _test(self[best], column)
        leads = self.lead(best)
        rivals = against_rivals(leads["lead"], leads["margin"])
        figure = f"{best} has the {'highest RankIC' if column == 'rank_ic' else 'best timing'}"
        sentences = [f"{figure}, {against_zero(test.mean, test.margin, '.4f')}."]
        if test.p_value < 0.05 < test.p_value * len(self):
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


def _mean(values: np.ndarray) -> float:
    return values.mean() if len(values) else np.nan


def _ratio(values: np.ndarray) -> float:
    deviation = values.std(ddof=1) if len(values) > 1 else 0.0
    return values.mean() / deviation if deviation > 0 else np.nan


def _setting(evaluation: Evaluation) -> str:
    first, last = (describe_time(evaluation.daily.index[row]) for row in (0, -1))
    return f"{evaluation.horizon}-bar returns from {evaluation.fill}, before costs, {first} to {last}"


def _ranks(evaluation: Evaluation) -> bool:
    return bool(evaluation.daily["rank_ic"].notna().any())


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
    return across + _OVER_TIME * (len(evaluations[0].ts_ic) < FEW_SYMBOLS or not across)
