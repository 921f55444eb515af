"""A record of everything that was tried, and dates that none of it has seen."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from quantgen import parallel, storage
from quantgen.alpha import Evaluation, Evaluations, FeatureSet, Formula, evaluate
from quantgen.alpha.evaluation import Noted, Target, is_one_signal
from quantgen.alpha.formula.engine import check_panel
from quantgen.alpha.in_sample import trainings
from quantgen.alpha.signals import Signal, signal_name
from quantgen.backtesting import BacktestResult, Blend, Strategy, backtest
from quantgen.backtesting.assumptions import signals_of
from quantgen.backtesting.comparison import Comparison, Curve
from quantgen.backtesting.engine import Tradable
from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.core.progress import progress_bar
from quantgen.core.verdicts import counted
from quantgen.data import Panel
from quantgen.data.markets import DateLike, to_timestamp
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, check_number, listing, warn
from quantgen.validation.leaderboard import leaderboard, shown_groups, verdict_of
from quantgen.validation.study_database import Recorder, StudyFile
from quantgen.validation.trials import (
    RETURNS,
    Group,
    Trial,
    backtest_trial,
    checked_tags,
    code_of,
    failed_trial,
    scored_trial,
    storable,
)

Scorable: TypeAlias = Signal | pd.DataFrame
Candidates: TypeAlias = Scorable | Mapping[str, Scorable] | Iterable[Scorable]


class Study(Result):
    """A SQLite file of every trial, so that the best is judged against all that were tried. See docs/guide/studies.md.

    >>> study = Study("research.db", holdout="2020-01-01")
    >>> study.score(["-returns", "-ts_mean(returns, 5)"], panel)
    >>> study.leaderboard()

    Any number of threads and processes may use one file. Trials with the same results count once.

    Args:
        path: the file, which is made if it does not exist.
        holdout: the first date that no trial may see. It is fixed when the file is made, and need not be given again.
    """

    def __init__(self, path: str | PathLike[str], *, holdout: DateLike | None = None) -> None:
        wanted = None if holdout is None else to_timestamp(holdout, "holdout")
        file = storage.as_path(path, "A study's file").absolute()
        self.database = StudyFile(file, None if wanted is None else wanted.isoformat())
        if wanted is not None and wanted != self.holdout:
            raise InputError(
                f"{self.path} was made with {self._holdout_words()}, and holdout={describe_time(wanted)} would change "
                "what its trials have seen. Leave holdout= out, or start another study."
            )

    @property
    def path(self) -> Path:
        """The SQLite file."""
        return self.database.path

    @property
    def holdout(self) -> pd.Timestamp | None:
        """The first sealed date."""
        return (
            None
            if self.database.holdout is None
            else to_timestamp(self.database.holdout, f"The holdout in {self.path}")
        )

    @property
    def openings(self) -> pd.DataFrame:
        """Each opening of the holdout: when (UTC), for what, why, and the `rank_ic` or `sharpe` that it showed."""
        return self.database.openings()

    def seal(self, panel: Panel) -> Panel:
        """The panel without the holdout. Fit models on this, or on a part of it."""
        return self.visible(panel, None, None)

    def score(
        self,
        signals: Candidates,
        panel: Panel,
        *,
        horizon: int = 1,
        fill: str | None = None,
        start: DateLike | None = None,
        end: DateLike | None = None,
        tags: str | Iterable[str] = (),
        check: bool = True,
        progress: bool = True,
        executor: parallel.Executor = None,
    ) -> pd.DataFrame:
        """Record the daily RankIC of signals on the dates before the holdout. No label reaches into it.

        Args:
            signals: a signal or a DataFrame of scores; or a list, generator, dict or feature set of them.
            horizon, fill, start, end: as in `evaluate`.
            tags: your own words to find these trials by, in the leaderboard.
            check: run the quick look-ahead check on each signal that is not a formula.
            progress: show a progress bar once the work has taken a second.
            executor: a dask.distributed Client, to score on its workers. See docs/guide/scaling.md.

        Returns:
            A row for each signal, in order: its `trial` number, `rank_ic`, uncorrected `p_value`, `notes` and `error`.
            A signal that raises, leaks or was fitted on the holdout is a failed trial, and does not stop the others.
        """
        parallel.check_executor(executor)
        visible = self.visible(panel, start, end)
        target, hidden = Target(visible, horizon, fill, start, None), panel.dates[len(visible.dates) :]

        is_feature_set, marks = isinstance(signals, FeatureSet), checked_tags(tags)

        def compute(signal: Scorable) -> Noted | Exception:
            try:
                self.refuse_fitted([signal], visible)
                signal = _without(signal, hidden) if isinstance(signal, pd.DataFrame) else signal
                noted = target.noted_scores(signal, signal_name(signal), check=check)
                self.refuse_fitted(noted.sources, visible)
            except Exception as error:
                return error
            return noted

        def run(job: tuple[str, Scorable, Noted | Exception | None]) -> Trial:
            name, signal, noted = job
            noted = compute(signal) if noted is None else noted
            if isinstance(noted, Exception):
                trial = failed_trial(name, signal_name(signal), noted)
            else:
                notes = [*visible.notes, *([] if is_feature_set else noted.notes)]
                trial = scored_trial(name, signal_name(signal), target.rank_ics(noted.scores), target.horizon, notes)
            return trial.made_by([signal], {"horizon": target.horizon, "fill": target.fill}, marks)

        # A user's function may not be safe on threads, so without a cluster those run here, one at a time.
        jobs = (
            (name, one, None if executor is not None or isinstance(one, str | Formula) else compute(one))
            for name, one in _named(signals)
        )
        rows = []
        with self.score_recorder(panel, visible, start, target) as recorder, parallel.mapper(run, executor) as trials:
            for trial in progress_bar(trials(jobs), unit="trial", show=progress):
                recorder.add(trial)
                rank_ic = trial.track.mean if trial.track else np.nan
                rows.append((storable(trial.name), rank_ic, trial.p_value, trial.notes, storable(trial.error)))
        if not rows:
            raise InputError("There are no signals to score.")
        table = pd.DataFrame(rows, columns=["signal", "rank_ic", "p_value", "notes", "error"]).set_index("signal")
        table.insert(0, "trial", recorder.numbers)
        return table

    def backtest(
        self,
        strategy: Tradable,
        panel: Panel,
        *,
        start: DateLike | None = None,
        end: DateLike | None = None,
        tags: str | Iterable[str] = (),
        **options: Any,
    ) -> BacktestResult:
        """`qg.backtest` on the dates before the holdout, recorded as a trial. A failure is recorded, then raised.

        Each candidate of a `Tuned` strategy is a trial too, since its choices show how they did. `tags` are as in
        `score`, and the options are kept as the trial's parameters.
        """
        visible, name, marks = self.visible(panel, start, end), _title(strategy), checked_tags(tags)
        with self.recorder(panel, visible, start, RETURNS) as recorder:
            try:
                self.refuse_fitted(signals_of(strategy), panel)
                result = backtest(strategy, panel, start=start, end=visible.dates[-1], **options)
                self.refuse_fitted(result.setup.sources, panel)
            except Exception as error:
                recorder.add(failed_trial(name, "", error).made_by(code_of(strategy), options, marks))
                raise
            for label, candidate in strategy.candidates.items() if isinstance(strategy, Strategy) else ():
                tried = backtest(candidate, panel, start=start, end=visible.dates[-1], **options)
                recorder.add(backtest_trial(label, tried).made_by(code_of(candidate), options, marks))
            recorder.add(backtest_trial(name, result).made_by(code_of(strategy), options, marks))
        return result

    def leaderboard(self) -> pd.DataFrame:
        """Every trial by its number, best first within each `group` of the same data, dates and measure.

        A long-only book is judged by its `information_ratio`, which other trials lack, and those by their `sharpe`.
        `q_value`, `deflated_sharpe` and `pbo` allow for all the group's `trials`. `openings_before` is how often the
        holdout had been opened when a trial was first run, and `holdout_openings` how often it has been by now.
        `parameters` is a dict, `tags` a tuple, and `code` a hash of the trial's formulas, functions and rules.
        """
        groups = self.database.groups(first_only=True).items()
        table = leaderboard([(number, group, self.database.entries(group)) for number, group in groups])
        table.insert(table.columns.get_loc("openings_before"), "holdout_openings", len(self.openings))
        return table

    def series(self, trials: int | Iterable[int]) -> pd.DataFrame:
        """Dates x these trials' numbers: a signal's daily RankIC, or a backtest's returns after costs. To 7 digits."""
        return pd.DataFrame({number: series[0] for number, series in self._series(trials).items()}).rename_axis(
            columns="trial"
        )

    def compare(self, trials: Iterable[int]) -> Comparison:
        """`qg.compare` of recorded backtests, by their numbers, without running them again."""
        found, board, groups, curves = self._series(trials), self.leaderboard(), self.database.groups(), {}
        for number, series in found.items():
            row = board.loc[number]
            if row["measure"] != RETURNS:
                raise InputError(
                    f"Trial {number} is a signal, not a backtest. Its RankIC is in study.series({number})."
                )
            returns = pd.DataFrame({"total": series.iloc[:, 0], "excess": series.iloc[:, -1]}).dropna()
            notes = [row["notes"]] if row["notes"] else []
            curves[f"{number}. {row['name']}"] = Curve(returns, groups[row["group"]].periods_per_year, notes)
        return Comparison.of(curves)

    def _series(self, trials: int | Iterable[int]) -> dict[int, pd.DataFrame]:
        found, count = {}, len(self)
        for number in trials if isinstance(trials, Iterable) else [trials]:
            check_number("A trial's number", number, at_least=1, at_most=count, whole=True)
            if (series := self.database.series(int(number))) is None:
                raise InputError(
                    f"Trial {number} has no series: it failed, or an earlier release recorded it. Run it again."
                )
            found[int(number)] = series
        return found

    def open_holdout(
        self, candidate: Strategy | Blend | Candidates, panel: Panel, *, reason: str, **options: Any
    ) -> BacktestResult | Evaluation | Evaluations:
        """Backtest a `Strategy` or `Blend` on the holdout, or evaluate signals on it, and log that for good.

        The result's notes say which opening it is, and each one after the first warns.

        Args:
            reason: why, for the log.
            options: those of `backtest` or `evaluate`, except `start`.
        """
        check_panel(panel)
        if self.holdout is None:
            raise InputError(f"{self.path} has no holdout to open. A study gets one when it is made, with holdout=.")
        if not isinstance(reason, str) or not reason.strip():
            raise InputError("Opening the holdout needs a reason= in words, for the log.")
        if "start" in options:
            raise InputError(f"The holdout starts on {describe_time(self.holdout)}. Leave start= out.")
        panel.rows(self.holdout, options.get("end"))
        tested: Any = list(candidate) if isinstance(candidate, Iterator) else candidate
        # Logged first, so that a look which ends in an error or a kill counts too.
        opening = self.database.log_opening(_title(tested), reason)
        note = f"Opening {opening} of the holdout, after {counted(len(self), 'trial')}."
        if opening > 1:
            note += " It has been seen before, so it is no fair test of anything that was chosen since."
            warn(note)
        noted = panel.amended(notes=[note])
        is_strategy = isinstance(tested, Strategy | Blend)
        run: Any = backtest if is_strategy else evaluate
        result = run(tested, noted, start=self.holdout, **options)
        figure = "sharpe" if is_strategy else "rank_ic"
        self.database.log_result(opening, {figure: float(pd.Series(result.summary()[figure]).max())})
        return result

    def __len__(self) -> int:
        return self.database.count()

    @property
    def verdict(self) -> str:
        """In words: whether any trial can be told from luck, once the number of tries is allowed for."""
        return verdict_of(self.leaderboard())

    def view(self) -> View:
        board, openings = self.leaderboard(), self.openings
        times = f", opened {counted(len(openings), 'time')}"
        state = times if len(openings) else ", never opened" if self.holdout else ""
        title = f"Study {self.path.name}: {counted(len(board), 'trial')}; {self._holdout_words()}{state}"
        return View(
            title, dict(shown_groups(board)) | {"Openings of the holdout": labelled(openings)}, (), verdict_of(board)
        )

    def _holdout_words(self) -> str:
        return "no holdout" if self.holdout is None else f"a holdout from {describe_time(self.holdout)}"

    def _unsealed_bars(self, panel: Panel) -> int:
        return int(panel.dates.searchsorted(panel.bound(self.holdout, "start"))) if self.holdout else len(panel.dates)

    def visible(self, panel: Panel, start: DateLike | None, end: DateLike | None) -> Panel:
        """The panel up to the last bar of a trial that asks for these dates."""
        check_panel(panel)
        rows, unsealed = panel.rows(start, end), self._unsealed_bars(panel)
        if rows.start >= unsealed or (end is not None and rows.stop > unsealed):
            asked = " to ".join(map(describe_time, panel.dates[rows][[0, -1]]))
            raise InputError(
                f"The study has {self._holdout_words()}, so no trial may run from {asked}. "
                "Use earlier dates, or study.open_holdout for the final test."
            )
        return panel.until(panel.dates[min(rows.stop, unsealed) - 1])

    def refuse_fitted(self, signals: Iterable[object], panel: Panel) -> None:
        """Refuse signals that have seen the holdout."""
        for span in (span for signal in signals for span in trainings(signal)):
            if self.holdout and span.reaches(pd.DatetimeIndex([panel.bound(self.holdout, "start")]))[0]:
                raise InputError(
                    f"The signal was fitted up to {describe_time(span.last)}, and the study has "
                    f"{self._holdout_words()}. Fit it on study.seal(panel)."
                )

    def recorder(self, panel: Panel, visible: Panel, start: DateLike | None, measure: str) -> Recorder:
        """What records trials on the `visible` part of a panel, in the group of those with the same `measure`."""
        rows, known = visible.rows(start), list(self.database.groups().values())
        group = Group.of(visible, rows, measure)._replace(is_cut=len(visible.dates) < self._unsealed_bars(panel))
        return Recorder(self.database, group.after(known, visible, rows))

    def score_recorder(self, panel: Panel, visible: Panel, start: DateLike | None, target: Target) -> Recorder:
        """The same for trials that are measured by RankIC."""
        return self.recorder(panel, visible, start, f"RankIC, horizon {target.horizon}, {target.fill}")

    def standings(self, recorder: Recorder) -> pd.DataFrame:
        """The leaderboard's rows for the trials that went through this recorder, in their order."""
        return leaderboard([(0, recorder.group, self.database.entries(recorder.group))]).loc[recorder.numbers]


def _named(signals: Any) -> Iterator[tuple[str, Scorable]]:
    if isinstance(signals, Mapping):
        return ((str(name), signal) for name, signal in signals.items())
    return ((signal_name(signal), signal) for signal in ([signals] if is_one_signal(signals) else signals))


def _title(candidate: Any) -> str:
    if isinstance(candidate, Strategy | Blend):
        return candidate.title
    if isinstance(candidate, Mapping) and all(isinstance(weight, Real) for weight in candidate.values()):
        return listing((f"{symbol} {weight:g}" for symbol, weight in candidate.items()), 20)
    return listing(candidate if isinstance(candidate, Mapping) else (name for name, _ in _named(candidate)), 20)


def _without(scores: pd.DataFrame, dates: pd.DatetimeIndex) -> pd.DataFrame:
    return scores[~scores.index.isin(dates)] if len(dates) else scores
