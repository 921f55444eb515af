"""The generalisation matrix: train on each domain, and test on the later dates of every domain."""

import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.alpha.in_sample import IN_SAMPLE, trainings
from quantgen.alpha.labels import label_array
from quantgen.alpha.lookahead import refuse_inputs_lookahead, refuse_lookahead
from quantgen.alpha.scoring import rank_ic
from quantgen.alpha.signals import Signal, describe_signal, score_array
from quantgen.alpha.splits import bars_before, label_reach
from quantgen.data import Panel
from quantgen.data.markets import DateLike, to_timestamp
from quantgen.data.panel import describe_time
from quantgen.errors import DataError, InputError, listing
from quantgen.metrics.shift import Shift, domain_shift
from quantgen.models.base import ReturnModel, check_model
from quantgen.models.domains import TooLittleDataError, centred_ranks, common_fill, scorable
from quantgen.validation.matrices import Generalization
from quantgen.validation.partitions import Grouping, domains_of, with_common_fields

POOLED = "pooled"
_FEW_SYMBOLS = 10
# Shifts are measured on features that any panel has, so that they describe the domains and not the model.
_CONDITIONS = (
    "returns",
    "pct_change(close, 5)",
    "pct_change(close, 20)",
    "pct_change(close, 60)",
    "ts_std(returns, 20, min_periods=10)",
)


class _Sample(NamedTuple):
    conditions: np.ndarray
    ranks: np.ndarray
    labels: np.ndarray


def generalization(
    model: ReturnModel,
    domains: Mapping[str, Panel] | Panel,
    *,
    split: DateLike,
    by: Grouping | None = None,
    end: DateLike | None = None,
    baseline: Signal = "-pct_change(close, 5)",
    pooled: bool = False,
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
    """
    check_model(model, "generalization")
    first = to_timestamp(split, "split")
    panels, notes = domains_of(domains, by)
    if pooled and POOLED in panels:
        raise InputError(f"A domain cannot be called {POOLED!r} with pooled=True. Rename it.")
    panels, dropped = with_common_fields(panels)
    if dropped:
        notes.append(f"Fields that some domains lack are used in none: {listing(dropped)}.")
    horizon, fill = model.horizon, common_fill(panels, model.fill)
    past, future = _divide(panels, first, end, label_reach(horizon, fill), notes)
    for role, signal in {"A feature": model._unfitted(), "The baseline": baseline}.items():
        for span in trainings(signal):
            if any(span.reaches(panel.dates[rows]).any() for panel, rows in future.values()):
                notes.append(f"{role} was fitted up to {describe_time(span.last)}, so those tests are {IN_SAMPLE}.")

    models = _fit_each(model, past, pooled, notes)
    daily, baselines, matched = {}, {}, {}
    for name, (panel, rows) in future.items():
        scored = _scorer(panel, rows, horizon, fill)
        simple = score_array(baseline, panel)
        refuse_lookahead(baseline, panel, simple)
        refuse_inputs_lookahead(model._inputs, panel)
        baselines[name] = scored(simple[rows])
        for source, fitted in models.items():
            scores = fitted._masked_scores(panel, rows)
            both = ~np.isnan(scores) & ~np.isnan(simple[rows])
            daily[source, name] = scored(scores)
            ours, theirs = (scored(np.where(both, each, np.nan)) for each in (scores, simple[rows]))
            matched[source, name] = ours - theirs
    if few := [name for name, (panel, rows) in future.items() if _usual_width(panel, rows) < _FEW_SYMBOLS]:
        notes.append(f"With under {_FEW_SYMBOLS} symbols a date, ranks say little in: {listing(few)}.")

    setting = f"{horizon}-bar returns from {fill}, before costs, tested from {describe_time(first)}"
    return Generalization(
        title=f"{type(model).__name__}: RankIC against {setting}",
        horizon=horizon,
        sources=(*panels, *([POOLED] if pooled else [])),
        targets=tuple(panels),
        models=models,
        daily=daily,
        baseline_name=describe_signal(baseline),
        _baselines=baselines,
        _advantages=matched,
        _shifts=_shifts({name: past[name] for name in models if name in past}, future, horizon, fill),
        notes=tuple(dict.fromkeys([*(note for panel in panels.values() for note in panel.notes), *notes])),
    )


def _divide(
    panels: Mapping[str, Panel], split: pd.Timestamp, end: DateLike | None, reach: int, notes: list[str]
) -> tuple[dict[str, Panel], dict[str, tuple[Panel, np.ndarray]]]:
    """Each domain before the split; and each domain up to `end`, with its test rows."""
    past, future = {}, {}
    for name, panel in panels.items():
        if before := bars_before(panel, split):
            past[name] = panel._cut(slice(before))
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


def _fit_each(model: ReturnModel, past: Mapping[str, Panel], pooled: bool, notes: list[str]) -> dict[str, ReturnModel]:
    models, failures = {}, {}
    for name, panel in past.items():
        try:
            models[name] = model.fit(panel)
        except TooLittleDataError as error:
            failures[name] = error
    if not models:
        name, reason = next(iter(failures.items()))
        raise TooLittleDataError(f"No domain has enough data before the split. In {name}: {reason}")
    if failures:
        notes.append(f"Too little data before the split to train on: {listing(failures)}.")
    if pooled:
        models[POOLED] = model.fit({name: past[name] for name in models})
    return models


def _scorer(panel: Panel, rows: np.ndarray, horizon: int, fill: str) -> Callable[[np.ndarray], pd.Series]:
    """A function from the test rows' scores to their daily RankIC."""
    tested = panel._cut(slice(rows[0], None))
    return lambda scores: rank_ic(tested.frame(scores), tested, horizon=horizon, fill=fill)


def _usual_width(panel: Panel, rows: np.ndarray) -> float:
    return float(np.median(scorable(panel)[rows].sum(axis=1)))


def _shifts(
    past: Mapping[str, Panel], future: Mapping[str, tuple[Panel, np.ndarray]], horizon: int, fill: str
) -> dict[tuple[str, str], Shift]:
    """From each domain's training dates to each domain's test dates."""
    sources = {name: _sample(panel, slice(None), horizon, fill) for name, panel in past.items()}
    targets = {name: _sample(panel, rows, horizon, fill) for name, (panel, rows) in future.items()}
    shifts = {}
    for (source, trained), (target, tested) in itertools.product(sources.items(), targets.items()):
        try:
            # Conditions are compared as they are. Payoffs are compared on daily ranks, as the labels are.
            levels = domain_shift(trained.conditions, trained.labels, tested.conditions, tested.labels)
            payoffs = domain_shift(trained.ranks, trained.labels, tested.ranks, tested.labels)
        except InputError:  # too few rows
            continue
        shifts[source, target] = payoffs._replace(
            diversity=levels.diversity, diversity_p_value=levels.diversity_p_value
        )
    return shifts


def _sample(panel: Panel, rows: slice | np.ndarray, horizon: int, fill: str) -> _Sample:
    present = scorable(panel)[rows]
    conditions = np.stack([np.where(present, score_array(text, panel)[rows], np.nan) for text in _CONDITIONS], axis=1)
    labels = centred_ranks(np.where(present, label_array(panel, horizon=horizon, fill=fill)[rows], np.nan))
    dates, columns = np.nonzero(~np.isnan(labels) & ~np.isnan(conditions[:, 0]))
    ranks = centred_ranks(conditions)[dates, :, columns]
    return _Sample(conditions[dates, :, columns].astype(np.float32), ranks, labels[dates, columns])
