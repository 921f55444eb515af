"""Several runs on the dates that they share, with paired differences."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from quantgen import storage
from quantgen.alpha.in_sample import is_in_sample
from quantgen.backtesting.result import BacktestResult
from quantgen.backtesting.saved import SavedBacktest, load_backtest
from quantgen.backtesting.summary import excess_returns
from quantgen.core.display import Result, View, page_path
from quantgen.core.glossary import labelled
from quantgen.core.verdicts import against_rivals
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, listing
from quantgen.metrics.intervals import with_margins
from quantgen.metrics.returns import yearly_growth
from quantgen.metrics.significance import mean_test, sharpe_terms, sharpe_test

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Comparable: TypeAlias = BacktestResult | SavedBacktest | str | PathLike[str]
MOST_RUNS = 30
_SAME_RATE = 1e-4  # a year


class Curve(NamedTuple):
    """One run: its returns, and those over the risk-free rate, at each close. The first close's are 0."""

    returns: pd.DataFrame
    periods_per_year: float
    notes: Sequence[str]

    @classmethod
    def of(cls, run: Comparable) -> "Curve":
        if isinstance(run, BacktestResult):
            excess, per_year = excess_returns(run.setup, run.run), run.setup.panel.periods_per_year
        else:
            run = run if isinstance(run, SavedBacktest) else load_backtest(run)
            excess, per_year = run.excess, run.periods_per_year
        returns = pd.DataFrame({"total": np.r_[0.0, run.returns], "excess": np.r_[0.0, excess]}, run.equity.index)
        return cls(returns, per_year, run.notes)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """What `qg.compare` returns. Every figure is after costs, on the dates that all runs have.

    Attributes:
        growth: dates x runs: what 1 at the first shared close came to.
        returns: dates x runs, from each shared close to the next.
    """

    growth: pd.DataFrame
    returns: pd.DataFrame
    notes: tuple[str, ...]
    _excess: pd.DataFrame
    _per_year: float

    @classmethod
    def of(cls, curves: Mapping[str, Curve]) -> "Comparison":
        if not 2 <= len(curves) <= MOST_RUNS:
            raise InputError(f"A comparison takes 2 to {MOST_RUNS} runs, not {len(curves):,}. For more, use qg.sweep.")
        levels = {name: (1 + curve.returns).cumprod() for name, curve in curves.items()}
        if len({each.index.tz is None for each in levels.values()}) > 1:  # intraday beside daily: each day's last close
            levels = {
                name: each.groupby(each.index.tz_localize(None).normalize()).last() for name, each in levels.items()
            }
        dates = reduce(pd.Index.intersection, (each.index for each in levels.values())).sort_values()
        if len(dates) < 2:
            spans = (f"{name} {_span(each.index)}" for name, each in levels.items())
            raise InputError(f"These runs share no period to compare: {listing(spans)}.")
        total, excess = (
            pd.DataFrame({name: each[kind].reindex(dates) for name, each in levels.items()}).rename_axis("date")
            for kind in ("total", "excess")
        )
        first = next(iter(curves.values()))
        own = first.returns.index
        is_own = (own.tz is None) == (dates.tz is None) and len(own[(own >= dates[0]) & (own <= dates[-1])]) == len(
            dates
        )
        per_year = first.periods_per_year if is_own else (len(dates) - 1) / _years(dates)
        returns = [each.pct_change().iloc[1:] for each in (total, excess)]
        notes, riskless = _notes(curves), returns[0] - returns[1]
        if (riskless.mean() - riskless.mean().iloc[0]).abs().max() * per_year > _SAME_RATE:
            returns[1] = returns[0].sub(riskless.iloc[:, 0], axis=0)
            notes.append(
                f"The runs have different risk-free rates. All Sharpe ratios here use that of {total.columns[0]}."
            )
        if longer := [name for name, curve in curves.items() if len(curve.returns) > len(dates)]:
            notes.append(
                f"Only shared closes count, so the figures of {listing(longer)} differ from their own summary's."
            )
        return cls(total / total.iloc[0], returns[0], tuple(notes), returns[1], per_year)

    @property
    def verdict(self) -> str:
        """In words: which run has the highest Sharpe ratio, and which others it is more than luck ahead of."""
        sharpes = self.summary()["sharpe"].dropna()
        if sharpes.empty:
            return "No run has a Sharpe ratio on these dates."
        best = sharpes.idxmax()
        behind = self.differences(best)
        rivals = against_rivals(-behind["sharpe"], behind["sharpe_margin"])
        found = f"{best} has the highest Sharpe ratio, {sharpes[best]:z.2f}."
        if is_in_sample(self.notes):
            return f"{found} That is no evidence, since a signal was fitted on some of its run's dates."
        return f"{found} On that measure it {rivals}." if rivals else found

    def summary(self) -> pd.DataFrame:
        """By run: `total_return`, `cagr`, `volatility`, `sharpe` with its 95% `sharpe_margin`, and `max_drawdown`."""
        tests = [sharpe_test(self._solvent(name), self._per_year) for name in self.returns]
        years = _years(self.growth.index)
        figures = {
            "total_return": self.growth.iloc[-1] - 1,
            "cagr": [yearly_growth(grown, years) for grown in self.growth.iloc[-1]],
            "volatility": self.returns.std() * np.sqrt(self._per_year),
            "sharpe": [test.mean for test in tests],
            "sharpe_margin": [test.margin for test in tests],
            "max_drawdown": (self.growth / self.growth.cummax() - 1).min(),
        }
        return pd.DataFrame(figures, self.returns.columns).rename_axis("run")

    def differences(self, base: str | None = None) -> pd.DataFrame:
        """Each other run less `base`, by default the first, paired bar by bar.

        The columns are the mean `return` a year and the `sharpe` ratio, each with a 95% margin and a two-sided
        p-value that allow for autocorrelation, and the `correlation` of the two runs' returns.
        """
        base = self.returns.columns[0] if base is None else base
        if base not in self.returns:
            raise InputError(f"There is no run {base!r}. There are: {listing(self.returns, MOST_RUNS)}.")
        terms = {name: sharpe_terms(self._solvent(name), self._per_year) for name in self.returns}
        rows = {}
        for name in self.returns.columns.drop(base):
            gain = mean_test((self.returns[name] - self.returns[base]) * self._per_year)
            ratio = mean_test(terms[name] - terms[base])
            rows[name] = [figure for test in (gain, ratio) for figure in (test.mean, test.margin, test.p_value)]
        columns = [f"{figure}{part}" for figure in ("return", "sharpe") for part in ("", "_margin", "_p_value")]
        table = pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("run")
        return table.assign(correlation=self.returns.corr()[base])

    def plot(self) -> "Figure":
        """Each run's growth, over its lead on the first and its drawdown."""
        from quantgen.backtesting import plots

        return plots.comparison(self.growth, self._title(), self.notes)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write a self-contained report.html, and CSVs of the summary, differences and growth. Returns its path."""
        folder = storage.as_path(path, "The folder")
        tables = {"growth": self.growth, "differences": self.differences(), "runs": self.summary()}
        files = {f"{name}.csv": table.reset_index(allow_duplicates=True) for name, table in tables.items()}
        storage.write_results(folder, "comparison", {**files, "report.html": self.view().page()})
        return page_path(folder / "report.html")

    def view(self) -> View:
        gaps, unfit = self.differences(), "cagr" if _years(self.growth.index) < 1 else "total_return"
        shown = {
            "Mean return a year": with_margins(gaps["return"], gaps["return_margin"], "+.2%"),
            "Sharpe ratio": with_margins(gaps["sharpe"], gaps["sharpe_margin"], "+.2f"),
            "Correlation": gaps["correlation"].map("{:z.2f}".format),
        }
        tables = {
            "Each run": labelled(self.summary().drop(columns=["sharpe_margin", unfit]).rename_axis(None)),
            f"Less {self.returns.columns[0]}, with 95% intervals": pd.DataFrame(shown).rename_axis(None),
        }
        return View(self._title(), tables, self.notes, self.verdict, self.plot)

    def _solvent(self, name: str) -> np.ndarray:
        """The returns behind a Sharpe ratio, which a ruined run does not have."""
        return self._excess[name].to_numpy() * (1 if self.growth[name].iloc[-1] > 0 else np.nan)

    def _title(self) -> str:
        return f"{len(self.returns.columns)} runs after costs, {_span(self.growth.index)}"


def compare(runs: Mapping[str, Comparable] | Iterable[Comparable]) -> Comparison:
    """Overlay backtests on the dates that they share, and test their differences, paired bar by bar.

    >>> qg.compare({"fast": fast, "slow": "out/slow"}).save("out/comparison")

    Args:
        runs: 2 to 30 results, or the folders that they were saved to: by name, or in a list under their own names.
    """
    if isinstance(runs, str | PathLike | pd.DataFrame) or not isinstance(runs, Iterable):
        raise InputError('compare takes a dict or a list of backtests, such as qg.compare({"a": one, "b": other}).')
    named = (
        [(str(name), run) for name, run in runs.items()] if isinstance(runs, Mapping) else [("", run) for run in runs]
    )
    curves: dict[str, Curve] = {}
    for name, run in named:
        if not isinstance(run, BacktestResult | SavedBacktest | str | PathLike):
            raise InputError(f"compare takes results of qg.backtest or their folders, not a {type(run).__name__}.")
        name = name or _name_of(run)
        curves[f"{name} ({len(curves) + 1})" if name in curves else name] = Curve.of(run)
    return Comparison.of(curves)


def _name_of(run: Comparable) -> str:
    return (
        run.setup.title if isinstance(run, BacktestResult) else run.name if isinstance(run, SavedBacktest) else str(run)
    )


def _notes(curves: Mapping[str, Curve]) -> list[str]:
    """Each caveat once, with the runs that have it unless all do."""
    owners: dict[str, list[str]] = {}
    for name, curve in curves.items():
        for note in curve.notes:
            owners.setdefault(note, []).append(name)
    notes = [note if len(names) == len(curves) else f"{listing(names)}: {note}" for note, names in owners.items()]
    luck = "Each interval is for one pair alone, and the best of several runs is flattered by being picked."
    return notes + [luck] * (len(curves) > 2)


def _span(dates: pd.Index) -> str:
    return f"{describe_time(dates[0])} to {describe_time(dates[-1])}"


def _years(dates: pd.Index) -> float:
    return (dates[-1] - dates[0]) / pd.Timedelta(days=365)
