"""The generalisation matrix: train on each domain, and test on the later dates of every domain."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.alpha import tracing
from quantgen.alpha.evaluation import rank_ic
from quantgen.alpha.in_sample import IN_SAMPLE, trainings
from quantgen.alpha.labels import bars_before, label_array, label_reach
from quantgen.alpha.lookahead import checked_scores, refuse_inputs_lookahead
from quantgen.alpha.signals import BuiltinSignal, Signal, describe_signal, score_array
from quantgen.core.display import Result, View
from quantgen.core.verdicts import side_of
from quantgen.data import Panel
from quantgen.data.markets import DateLike, to_timestamp
from quantgen.data.panel import adopt, describe_time, without_sectors
from quantgen.errors import DataError, InputError, check_choice, check_number, listing
from quantgen.metrics.shift import Shift, domain_shift
from quantgen.metrics.significance import mean_test
from quantgen.models.custom import as_model
from quantgen.models.domains import TooLittleDataError, as_domains, common_fill
from quantgen.models.labels import centred_ranks, scorable
from quantgen.models.return_model import ReturnModel
from quantgen.validation.fold_cache import Learned, learned_or_refused

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# Shifts are measured on features that any panel has, so that they describe the domains and not the model.
_CONDITIONS = (
    "returns",
    "pct_change(close, 5)",
    "pct_change(close, 20)",
    "pct_change(close, 60)",
    "ts_std(returns, 20, min_periods=10)",
)
Grouping: TypeAlias = str | int | Mapping[str, str] | pd.Series
_NO_SHIFT = Shift(np.nan, np.nan, np.nan, np.nan)
POOLED = "pooled"
_FEW_SYMBOLS = 10


class _Sample(NamedTuple):
    conditions: np.ndarray
    ranks: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True, eq=False)
class Cells:
    """The domains on each side of the split. `future` has the test rows too, and `baselines` the scores on those."""

    model: ReturnModel
    future: Mapping[str, tuple[Panel, np.ndarray]]  # before `past`, which then travels as a view of it
    past: Mapping[str, Panel]
    baselines: Mapping[str, np.ndarray]
    fill: str
    _samples: dict[tuple[str, bool], _Sample] = field(default_factory=dict)

    def learn(self, source: str) -> Learned:
        """What the model learns from one domain."""
        return learned_or_refused(self.model, self.past[source])

    def learn_pooled(self, sources: list[str]) -> Mapping[str, Any]:
        """What it learns from several."""
        return self.model.fit({name: self.past[name] for name in sources}, check=False).learned

    def test(self, learned: Mapping[str, Any], target: str) -> tuple[pd.Series, pd.Series]:
        """A fit's daily RankIC, and its lead over the baseline where both have scores."""
        scores, simple = self.model.with_learned(learned).masked_scores(*self.future[target]), self.baselines[target]
        both = ~np.isnan(scores) & ~np.isnan(simple)
        ours, theirs = (self.rank_ics(np.where(both, each, np.nan), target) for each in (scores, simple))
        return self.rank_ics(scores, target), ours - theirs

    def rank_ics(self, scores: np.ndarray, target: str) -> pd.Series:
        """The daily RankIC of scores on a domain's test rows."""
        panel, rows = self.future[target]
        tested = panel.cut(slice(rows[0], None))
        return rank_ic(tested.frame(scores), tested, horizon=self.model.horizon, fill=self.fill)

    def shift(self, source: str, target: str) -> Shift | None:
        """From one domain's training dates to another's test dates. None with too few rows."""
        trained, tested = self._sample(source, is_test=False), self._sample(target, is_test=True)
        try:
            # Conditions are compared as they are. Payoffs are compared on daily ranks, as the labels are.
            levels = domain_shift(trained.conditions, trained.labels, tested.conditions, tested.labels)
            payoffs = domain_shift(trained.ranks, trained.labels, tested.ranks, tested.labels)
        except InputError:
            return None
        return payoffs._replace(diversity=levels.diversity, diversity_p_value=levels.diversity_p_value)

    def _sample(self, name: str, *, is_test: bool) -> _Sample:
        if (name, is_test) not in self._samples:
            panel, rows = self.future[name] if is_test else (self.past[name], slice(None))
            self._samples[name, is_test] = _sample(panel, rows, self.model.horizon, self.fill)
        return self._samples[name, is_test]


def _sample(panel: Panel, rows: slice | np.ndarray, horizon: int, fill: str) -> _Sample:
    present = scorable(panel)[rows]
    conditions = np.stack([np.where(present, score_array(text, panel)[rows], np.nan) for text in _CONDITIONS], axis=1)
    labels = centred_ranks(np.where(present, label_array(panel, horizon=horizon, fill=fill)[rows], np.nan))
    dates, columns = np.nonzero(~np.isnan(labels) & ~np.isnan(conditions[:, 0]))
    ranks = centred_ranks(conditions)[dates, :, columns]
    return _Sample(conditions[dates, :, columns].astype(np.float32), ranks, labels[dates, columns])


def domains_of(data: Mapping[str, Panel] | Panel, by: Grouping | None) -> tuple[dict[str, Panel], list[str]]:
    """Panels by name, and notes on what was left out."""
    panels = as_domains(data)
    if not isinstance(data, Panel):
        if by is not None:
            raise InputError("by= divides one panel. A dict of panels is already a set of domains.")
        return panels, []
    groups = _groups(data, "sector" if by is None else by)
    members = {str(name): list(symbols) for name, symbols in groups.dropna().groupby(groups).groups.items()}
    kept = {name: data.select(symbols) for name, symbols in members.items() if len(symbols) > 1}
    if not kept:
        raise DataError(f"No group has two or more of the panel's symbols ({listing(data.symbols)}) to rank.")
    left_out = data.symbols.difference([symbol for name in kept for symbol in members[name]])
    return kept, [f"Left out, with no group or alone in theirs: {listing(left_out)}."] if len(left_out) else []


def with_common_fields(panels: Mapping[str, Panel]) -> tuple[dict[str, Panel], list[str]]:
    """The panels with only the fields that all have, so that any model can score any of them; and the others' names."""
    fields = [set(panel.fields) for panel in panels.values()]
    dropped = sorted(set.union(*fields) - set.intersection(*fields))

    def without(by_field: Mapping) -> dict:
        return {name: values for name, values in by_field.items() if name not in dropped}

    panels = {name: adopt(p, without(p.arrays), without(p.computed)) for name, p in panels.items()}
    if len({panel.sectors is None for panel in panels.values()}) == 1:
        return panels, dropped
    return {name: without_sectors(panel) for name, panel in panels.items()}, [*dropped, "sector"]


def _groups(panel: Panel, by: Grouping) -> pd.Series:
    if isinstance(by, Mapping | pd.Series):
        return pd.Series(by).rename(index=str).reindex(panel.symbols)
    if isinstance(by, str):
        check_choice("by", by, ["sector"])
        if panel.sectors is None:
            raise DataError(
                "The panel has no sectors to divide it by. Attach them with qg.load(..., sectors=...), "
                "or pass by=3 for random groups of symbols, or pass a dict of panels."
            )
        return panel.sectors
    check_number("by", by, at_least=2, at_most=max(2, panel.shape[1] // 2), whole=True)
    # Hashing the names shuffles them alike on every run and in any column order.
    shuffled = sorted(panel.symbols, key=lambda symbol: hashlib.sha256(symbol.encode()).digest())
    groups = {symbol: f"group {place % by + 1:0{len(str(by))}}" for place, symbol in enumerate(shuffled)}
    return pd.Series(groups).reindex(panel.symbols)


@dataclass(frozen=True, eq=False, repr=False)
class Generalization(Result):
    """How a model trained on each domain did on the later dates of every domain. Matrices are trained on x tested on.

    Attributes:
        models: the fitted models, by the domain that each was trained on.
        daily: each test date's RankIC, by (trained on, tested on).
        baseline_name: the simple rule that `baseline` scores.
    """

    title: str
    horizon: int
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    models: Mapping[str, ReturnModel]
    daily: Mapping[tuple[str, str], pd.Series]
    baseline_name: str
    notes: tuple[str, ...]
    _baselines: Mapping[str, pd.Series]
    _advantages: Mapping[tuple[str, str], pd.Series]
    _shifts: Mapping[tuple[str, str], Shift]

    @property
    def rank_ic(self) -> pd.DataFrame:
        """The mean daily RankIC."""
        return self._matrix("rank_ic")

    @property
    def margin(self) -> pd.DataFrame:
        """Half the width of its 95% interval. It covers the luck of the test dates, not that of the fit."""
        return self._matrix("margin")

    @property
    def diversity_shift(self) -> pd.DataFrame:
        """From 0 to 1: how much of the test dates' conditions the training dates never saw, and the reverse."""
        return self._matrix("diversity_shift")

    @property
    def correlation_shift(self) -> pd.DataFrame:
        """From 0 to 1: how differently the same conditions paid."""
        return self._matrix("correlation_shift")

    @property
    def baseline(self) -> pd.DataFrame:
        """The baseline's `rank_ic` and `margin` on each domain's test dates."""
        tests = [mean_test(self._baselines.get(name, []), horizon=self.horizon) for name in self.targets]
        rows = [(test.mean, test.margin) for test in tests]
        return pd.DataFrame(rows, pd.Index(self.targets, name="tested_on"), ["rank_ic", "margin"])

    @property
    def verdict(self) -> str:
        """In words: how often a model had skill at home and away, and how often it beat the baseline."""
        table = self._summary.dropna(subset="rank_ic")
        at_home, sentences = np.array([source == target for source, target in table.index], bool), []
        for place, pairs in {"Where it was trained": table[at_home], "Elsewhere": table[~at_home]}.items():
            skill, lead = (
                list(map(side_of, pairs[mean], pairs[margin])).count(1)
                for mean, margin in (("rank_ic", "margin"), ("advantage", "advantage_margin"))
            )
            found = (
                f"{place}, the model showed skill in {skill} of {len(pairs)} tests, and beat the baseline in {lead}."
            )
            sentences += [found] * bool(len(pairs))
        return " ".join(sentences) or "No model could be tested."

    def summary(self) -> pd.DataFrame:
        """A row for each pair. `advantage` is the RankIC less the baseline's, where both have scores."""
        return self._summary.assign(notes=" ".join(self.notes))

    def plot(self) -> "Figure":
        """A heat map of the matrix above the baseline. Bold figures' intervals exclude zero."""
        from quantgen.models import plots

        return plots.transfer_map(*self._with_baseline(), self.title, self._caveats())

    @cached_property
    def _summary(self) -> pd.DataFrame:
        pairs = pd.MultiIndex.from_product([self.sources, self.targets], names=["trained_on", "tested_on"])
        return pd.DataFrame([self._row(pair) for pair in pairs], pairs)

    def _row(self, pair: tuple[str, str]) -> dict[str, float]:
        daily, shift = self.daily.get(pair, []), self._shifts.get(pair, _NO_SHIFT)
        test, baseline, advantage = (
            mean_test(values, horizon=self.horizon)
            for values in (daily, self._baselines.get(pair[1], []), self._advantages.get(pair, []))
        )
        return {
            "rank_ic": test.mean,
            "margin": test.margin,
            "t_stat": test.t_stat,
            "p_value": test.p_value,
            "baseline": baseline.mean,
            "advantage": advantage.mean,
            "advantage_margin": advantage.margin,
            "diversity_shift": shift.diversity,
            "diversity_p_value": shift.diversity_p_value,
            "correlation_shift": shift.correlation,
            "correlation_p_value": shift.correlation_p_value,
            "dates": int(np.isfinite(daily).sum()),
        }

    def _matrix(self, column: str) -> pd.DataFrame:
        values = self._summary[column].to_numpy(copy=True).reshape(len(self.sources), len(self.targets))
        return pd.DataFrame(values, pd.Index(self.sources, name="trained_on"), pd.Index(self.targets, name="tested_on"))

    def _with_baseline(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        means, margins = (
            pd.concat([self._matrix(column), self.baseline[column].rename("(baseline)").to_frame().T])
            for column in ("rank_ic", "margin")
        )
        return means.rename_axis("trained_on"), margins.rename_axis("trained_on")

    def view(self) -> View:
        means, margins = self._with_baseline()
        table = (means.map("{:.3f}".format) + margins.map(" ± {:.3f}".format)).where(means.notna(), "-")
        table = table.rename_axis(index="trained on", columns="tested on")
        return View(self.title, table, self._caveats(), self.verdict, self.plot)

    def _caveats(self) -> tuple[str, ...]:
        intervals = "Intervals are 95%, for each cell alone: one useless cell in 20 excludes zero by luck."
        return (f"The baseline is {self.baseline_name}. {intervals}", *self.notes)


def generalization(
    model: ReturnModel,
    domains: Mapping[str, Panel] | Panel,
    *,
    split: DateLike,
    by: Grouping | None = None,
    end: DateLike | None = None,
    baseline: Signal = "-pct_change(close, 5)",
    pooled: bool = False,
    check: bool = True,
    executor: parallel.Executor = None,
) -> Generalization:
    """Train on each domain before `split`, then test each model, frozen, on every domain from `split` on.

    >>> generalization(qg.models.Ridge(), {"cn": cn, "us": us}, split="2019-01-01").rank_ic  # trained on x tested on
    >>> generalization(qg.models.Ridge(), panel, by="sector", split="2019-01-01").plot()

    One split serves all domains, since markets move together: a model that had seen one market's crash would know
    something of another's. A domain with no dates on one side of it has an empty row or column.

    Args:
        model: a return model, whose `horizon` and `fill` also define the test. Only its settings are used.
        domains: panels by name, or one panel to divide with `by`.
        split: the first test date. No training label reaches it.
        by: "sector" (the default), a number of fixed random groups of symbols, or a mapping from symbol to group.
        end: the last test date.
        baseline: a signal that needs no fitting, scored on the same dates and symbols. By default 5-bar reversal.
        pooled: add a row for one model trained on all the domains.
        check: raise `LookaheadError` if the baseline or a feature is your own function and looks ahead.
        executor: a dask.distributed Client, to fit and score the cells on its workers. See docs/guide/scaling.md.
    """
    model = as_model(model, "generalization")
    parallel.check_executor(executor)
    first = to_timestamp(split, "split")
    panels, notes = domains_of(domains, by)
    if pooled and POOLED in panels:
        raise InputError(f"A domain cannot be called {POOLED!r} with pooled=True. Rename it.")
    panels, dropped = with_common_fields(panels)
    if dropped:
        notes.append(f"Fields that some domains lack are used in none: {listing(dropped)}.")
    horizon, fill = model.horizon, common_fill(panels, model.fill)
    past, future = _divide(panels, first, end, label_reach(horizon, fill), notes)
    for role, signal in {"A feature": model.unfitted(), "The baseline": baseline}.items():
        for span in trainings(signal):
            if not span.withheld and any(span.reaches(panel.dates[rows]).any() for panel, rows in future.values()):
                notes.append(f"{role} was fitted up to {describe_time(span.last)}, so those tests are {IN_SAMPLE}.")

    simple = {}
    for name, (panel, rows) in future.items():
        tested = slice(rows[0], rows[-1] + 1)
        with tracing.traced() as sources:
            simple[name] = checked_scores(baseline, panel, check=check, rows=tested)[rows]
        notes += filter(None, (source.caveat(panel, tested) for source in (*sources, *_sources_of(model))))
    for panel in (past | {name: panel for name, (panel, _) in future.items()}).values() if check else ():
        refuse_inputs_lookahead(model.unfitted().signals_to_check(panel), panel)

    cells = Cells(model, future, past, simple, fill)

    def work(job: methodcaller) -> Any:
        return job(cells)

    at_once = model.fits_at_once(max(math.prod(panel.shape) for panel in panels.values()))
    with parallel.mapper(work, executor, at_once=at_once) as run:
        models = _fit_each(run, model, list(past), pooled, notes)
        pairs = [(source, target) for target in future for source in models]
        tests = run([methodcaller("test", models[source].learned, target) for source, target in pairs])
        scored = dict(zip(pairs, tests, strict=True))
        pairs = [(source, target) for source in models if source in past for target in future]
        jobs = [methodcaller("shift", *pair) for pair in pairs]
        # No model takes part in a shift, so these go on threads whatever it is.
        measured = parallel.imap(work, jobs, parallel.NUMPY_AT_ONCE) if executor is None else run(jobs)
        shifts = dict(zip(pairs, measured, strict=True))
    if few := [name for name, (panel, rows) in future.items() if _usual_width(panel, rows) < _FEW_SYMBOLS]:
        notes.append(f"With under {_FEW_SYMBOLS} symbols a date, ranks say little in: {listing(few)}.")

    setting = f"{horizon}-bar returns from {fill}, before costs, tested from {describe_time(first)}"
    return Generalization(
        title=f"{type(model).__name__}: RankIC against {setting}",
        horizon=horizon,
        sources=(*panels, *([POOLED] if pooled else [])),
        targets=tuple(panels),
        models=models,
        daily={pair: daily for pair, (daily, _) in scored.items()},
        baseline_name=describe_signal(baseline),
        _baselines={name: cells.rank_ics(simple[name], name) for name in future},
        _advantages={pair: advantage for pair, (_, advantage) in scored.items()},
        _shifts={pair: shift for pair, shift in shifts.items() if shift is not None},
        notes=tuple(dict.fromkeys([*(note for panel in panels.values() for note in panel.notes), *notes])),
    )


def _sources_of(model: ReturnModel) -> list[BuiltinSignal]:
    return [signal for signal in model.input_signals if isinstance(signal, BuiltinSignal)]


def _divide(
    panels: Mapping[str, Panel], split: pd.Timestamp, end: DateLike | None, reach: int, notes: list[str]
) -> tuple[dict[str, Panel], dict[str, tuple[Panel, np.ndarray]]]:
    """Each domain before the split; and each domain up to `end`, with its test rows."""
    past, future = {}, {}
    for name, panel in panels.items():
        if before := bars_before(panel, split):
            past[name] = panel.cut(slice(before))
        if end is not None and bars_before(panel, end, inclusive=True):
            panel = panel.until(end)
        elif end is not None:
            continue
        if len(panel.dates) > before + reach:
            future[name] = panel, np.arange(before, len(panel.dates))
    spans = (f"{name} {describe_time(p.dates[0])} to {describe_time(p.dates[-1])}" for name, p in panels.items())
    if not past or not future:
        side = "to test on" if past else "to train on"
        raise DataError(f"split={describe_time(split)} leaves no dates {side}. The domains run: {listing(spans)}.")
    for side, kept in [("before", set(past)), ("after", set(future))]:
        if lacking := [name for name in panels if name not in kept]:
            notes.append(f"No dates {side} the split in: {listing(lacking)}.")
    return past, future


def _fit_each(
    run: parallel.Mapper, model: ReturnModel, names: list[str], pooled: bool, notes: list[str]
) -> dict[str, ReturnModel]:
    fits = dict(zip(names, run([methodcaller("learn", name) for name in names]), strict=True))
    failures = {name: fit for name, fit in fits.items() if isinstance(fit, TooLittleDataError)}
    models = {name: model.with_learned(fit) for name, fit in fits.items() if name not in failures}
    if not models:
        name, reason = next(iter(failures.items()))
        raise TooLittleDataError(f"No domain has enough data before the split. In {name}: {reason}")
    if failures:
        notes.append(f"Too little data before the split to train on: {listing(failures)}.")
    if pooled:
        (learned,) = run([methodcaller("learn_pooled", list(models))])
        models[POOLED] = model.with_learned(learned)
    return models


def _usual_width(panel: Panel, rows: np.ndarray) -> float:
    return float(np.median(scorable(panel)[rows].sum(axis=1)))
