"""What a study keeps of one trial, and which trials can be compared."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from quantgen.alpha.formula.engine import Formula, members
from quantgen.alpha.in_sample import is_in_sample
from quantgen.alpha.signals import describe_signal
from quantgen.backtesting.result import BacktestResult
from quantgen.backtesting.strategy import Blend, Strategy, parts_and_shares, rule_of
from quantgen.backtesting.summary import excess_returns, has_rival, over_hurdle
from quantgen.core.hashing import digest_of, source_text
from quantgen.data import Panel
from quantgen.data.panel import describe_time
from quantgen.errors import InputError
from quantgen.metrics.overfitting import Track
from quantgen.metrics.significance import mean_test
from quantgen.models.model import checksum
from quantgen.portfolio.rule import Rule

RETURNS = "returns"
# Values are hashed in steps of these sizes, so that rounding error and rescaled prices change no digest. They are
# irrational because returns between ticks often lie exactly halfway between decimal steps.
_DATA_STEP, _OUTCOME_STEP = 1e-4 / math.pi, 1e-7 / math.pi


class Group(NamedTuple):
    """Trials with the same data, dates and measure, among which the best may be chosen."""

    data: str
    measure: str
    symbols: int
    first_date: str
    last_date: str
    periods_per_year: float
    is_cut: bool = True  # by an `end=` before the data's. Trying such ends is a search, so each keeps its own group
    dates: pd.DatetimeIndex | None = None
    continues: str = ""  # the `data` of an earlier group that this one only adds to

    @classmethod
    def of(cls, panel: Panel, rows: slice, measure: str) -> "Group":
        """The data is known by a digest of these rows' dates, symbols, returns and universe."""
        dates, columns = panel.dates[rows], np.arange(len(panel.symbols))
        span = describe_time(dates[0]), describe_time(dates[-1])
        return cls(_digest(panel, rows, columns), measure, len(columns), *span, panel.periods_per_year, dates=dates)

    def after(self, known: Sequence["Group"], panel: Panel, rows: slice) -> "Group":
        """This group, marked as continuing the latest known one to whose data it adds only bars or listings."""
        alike = [each for each in known if (each.measure, each.first_date) == (self.measure, self.first_date)]
        if any(each.data == self.data for each in alike):
            return self
        for earlier in reversed([each for each in alike if not (self.is_cut or each.is_cut)]):
            stop = int(panel.dates.searchsorted(pd.Timestamp(earlier.last_date), "right"))
            shared = slice(rows.start, min(stop, rows.stop))
            priced = np.flatnonzero(np.isfinite(panel.array("close")[: shared.stop]).any(axis=0))
            for columns in (np.arange(len(panel.symbols)), priced):
                if len(columns) == earlier.symbols and _digest(panel, shared, columns) == earlier.data:
                    return self._replace(continues=earlier.data)
        return self


def _digest(panel: Panel, rows: slice, columns: np.ndarray) -> str:
    order, universe = columns[panel.symbols[columns].argsort()], members(panel)
    digest = hashlib.sha256(json.dumps(list(panel.symbols[order])).encode())
    digest.update(panel.dates[rows].as_unit("ns").asi8.astype("<i8").tobytes())
    digest.update(_in_steps(panel.array("returns")[rows][1:, order], _DATA_STEP))
    if universe is not None:
        digest.update(universe[rows][:, order].tobytes())
    return digest.hexdigest()


class Trial(NamedTuple):
    """One thing that was tried. Within a group, trials with the same `outcome` digest are one trial.

    A long-only book has a `sharpe`, and its `track` is of its returns over the benchmark. `series` has a value for
    each of the group's dates: a row of RankICs, or one of returns and, if they differ, one of those over the risk-free
    rate. A trial that is read back from the file comes without it.
    """

    outcome: str
    name: str
    definition: str
    notes: str = ""
    error: str = ""
    in_sample: bool = False
    p_value: float = math.nan
    track: Track | None = None
    sharpe: float | None = None
    series: np.ndarray | None = None
    parameters: Mapping[str, object] | None = None
    tags: tuple[str, ...] = ()
    code: str = ""

    def made_by(self, code: Iterable[object], parameters: Mapping[str, object], tags: tuple[str, ...]) -> "Trial":
        """With a hash of these formulas, functions and rules, its parameters as JSON can hold them, and its tags."""
        plain = {storable(str(name)): _plain(value) for name, value in parameters.items()}
        return self._replace(code=digest_of(map(storable, map(_code_text, code)))[:16], parameters=plain, tags=tags)


def checked_tags(tags: str | Iterable[str]) -> tuple[str, ...]:
    """One tag, or several."""
    listed = list(tags) if isinstance(tags, Iterable) and not isinstance(tags, str) else [tags]
    if not all(isinstance(tag, str) for tag in listed):
        raise InputError(f"tags must be text or a list of texts, not {tags!r}.")
    return tuple(storable(str(tag)) for tag in listed)


def code_of(strategy: object) -> list[object]:
    """The signals and rules behind anything that can be backtested."""
    if not isinstance(strategy, Strategy | Blend):
        return [strategy]
    return [each for part, _ in parts_and_shares(strategy) for each in (part.signal, rule_of(part))]


def _code_text(code: Any) -> str:
    if isinstance(code, str | Formula):
        return str(code)
    if not type(code).__module__.startswith(("quantgen.", "pandas")) and (callable(code) or isinstance(code, Rule)):
        return source_text(code, compiled=True)
    return repr(code) if isinstance(code, Rule) else describe_signal(code) if callable(code) else ""


def _plain(value: Any) -> object:
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, pd.Series | pd.DataFrame):
        return f"a table of {len(value):,} rows"
    return storable((describe_signal(value) if callable(value) else str(value))[:200])


def failed_trial(name: str, definition: str, error: Exception) -> Trial:
    """A trial that gave no result."""
    return Trial(checksum([name, definition]), name, definition, error=f"{type(error).__name__}: {error}")


def scored_trial(name: str, definition: str, rank_ics: np.ndarray, horizon: int, notes: list[str]) -> Trial:
    """From a signal's daily RankIC. The p-value is two-sided, as in `evaluate`."""
    track, test = Track.of(rank_ics, len(rank_ics)), mean_test(rank_ics, horizon=horizon)
    if horizon > 1 and track.ratio:
        # Overlapping returns repeat themselves, so count only the independent dates that the t-statistic implies.
        independent = (test.t_stat / track.ratio) ** 2
        track = track._replace(periods=float(np.minimum(independent, track.periods)))
    return _trial(name, definition, rank_ics, track, test.p_value, notes)._replace(series=rank_ics[None].astype("<f4"))


def backtest_trial(name: str, result: BacktestResult) -> Trial:
    """From a backtest's returns over its hurdle. The p-value is one-sided, since a sure loss is no discovery."""
    setup, returns = result.setup, over_hurdle(result.setup, result.run)
    p_value = mean_test(returns).p_value_above
    words = setup.assumptions()
    shown = [text for topic, text in words.items() if topic.startswith(("Signal", "Rule", "Rebalance", "Part"))]
    definition = "; ".join([*shown, setup.fill, f"costs: {setup.costs}", f"stops: {setup.stops or 'none'}"])
    trial = _trial(name, definition, returns, backtest_track(result), p_value, result.notes)
    trial = trial._replace(series=_series(result))
    if not has_rival(setup, result.run):
        return trial
    sharpe = Track.of(excess_returns(setup, result.run), len(returns)).ratio
    return trial._replace(definition=f"{definition}; against {setup.benchmark.name}", sharpe=np.nan_to_num(sharpe))


def _series(result: BacktestResult) -> np.ndarray:
    """0 at the first close, and NaN before it and after a ruin."""
    run, bars, excess = result.run, result.setup.venue.bars, excess_returns(result.setup, result.run)
    rows = [run.returns] if np.array_equal(excess, run.returns) else [run.returns, excess]
    series = np.full((len(rows), bars.stop - bars.start), np.nan, "<f4")
    series[:, run.bars.start - bars.start : run.bars.stop - bars.start] = [np.append(0.0, row) for row in rows]
    return series


def backtest_track(result: BacktestResult) -> Track:
    """The moments of those returns, in blocks of the dates that were asked for, whatever its warm-up or ruin."""
    bars, returns = result.setup.venue.bars, over_hurdle(result.setup, result.run)
    if warm_up := result.run.bars.start - bars.start:
        returns = np.concatenate([np.full(warm_up, np.nan), returns])
    return Track.of(returns, bars.stop - bars.start - 1)


def storable(text: str) -> str:
    """The text with lone surrogates spelled out, since neither SQLite nor pandas can hold them."""
    return text.encode(errors="backslashreplace").decode()


def _trial(name: str, definition: str, series: np.ndarray, track: Track, p_value: float, notes: Sequence[str]) -> Trial:
    # Names cannot tell trials apart: a formula has many spellings, and a function is edited under one name.
    outcome = hashlib.sha256(_in_steps(series, _OUTCOME_STEP)).hexdigest()
    if math.isnan(track.ratio):
        outcome = checksum([name, definition, outcome])
    in_sample = is_in_sample(notes)
    return Trial(outcome, name, definition, " ".join(notes), "", in_sample, math.nan if in_sample else p_value, track)


def _in_steps(values: np.ndarray, step: float) -> bytes:
    steps = np.clip(np.rint(values / step), -(2**31) + 1, 2**31 - 1)
    return np.where(np.isnan(steps), -(2**31), steps).astype("<i4").tobytes()
