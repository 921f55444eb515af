"""Features that give the outcome away, and how a ranking stands against luck and the simple rules."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from quantgen.errors import LookaheadError, listing
from quantgen.metrics.intervals import overlapping_sum_error
from quantgen.traders import evaluation
from quantgen.traders.samples import Split, top_count
from quantgen.traders.trailing import EXPOSURE, MEASURES, measure_of

_CORRELATION, _AUC = 0.95, 0.99
_FEWEST_ROWS, _FEWEST_POSITIVES, _MOST_ROWS = 30, 5, 100_000
_STANDARD_ERRORS = 2


def refuse_leaks(split: Split, cutoff: float) -> None:
    """Refuse each of the user's columns that alone all but determines the outcome, or who wins big, in training."""
    rows = np.flatnonzero(split.train)
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    table = split.decisions
    outcomes = table.rows["outcome"].iloc[rows]
    given = [name for name in table.features if table.recipe is None or measure_of(name) not in (*MEASURES, EXPOSURE)]
    evidence = {name: _evidence(table.features[name].iloc[rows], outcomes, cutoff) for name in given}
    if found := [f"{name!r} ({fact})" for name, fact in evidence.items() if fact]:
        raise LookaheadError(
            f"The outcome is all but determined by {listing(found, 10)}. If that is known only after the decision, "
            "leave the column out, as in columns={'its name': None}. If it is known before, pass check=False."
        )


def _evidence(values: pd.Series, outcomes: pd.Series, cutoff: float) -> str:
    if isinstance(values.dtype, pd.CategoricalDtype):
        # A label stands for its mean rank in the other half of the rows, so that it cannot predict itself. Leaving out
        # one row alone would, within a label, give back that row's outcome reversed.
        ranks, codes, halves = outcomes.rank(), values.cat.codes, np.random.default_rng(0).permutation(len(values)) % 2
        means = [codes.map(ranks[halves != half].groupby(codes).mean()) for half in (0, 1)]
        values = means[0].where(halves == 0, means[1])
    present = np.isfinite(values)
    if present.sum() < _FEWEST_ROWS:
        return ""
    varies = values[present].nunique() > 1 and outcomes[present].nunique() > 1
    correlation = values[present].rank().corr(outcomes[present].rank()) if varies else 0.0
    if abs(correlation) >= _CORRELATION:
        return f"rank correlation {correlation:.3f}"
    positive = (outcomes >= cutoff).to_numpy()
    for sign in (1, -1) if positive.sum() >= _FEWEST_POSITIVES else ():
        order = np.argsort(-(scores := sign * values.to_numpy(float)))
        if (area := evaluation.auc(scores[order], positive[order])) >= _AUC:
            return f"AUC {area:.3f}"
    return ""


@dataclass(frozen=True)
class Standing:
    """One ranking of the validation rows.

    Attributes:
        captured: the profit above a cut over the best possible, each averaged over all cuts up to thrice the share.
            One cut alone is too noisy.
        beyond_luck: that profit is two standard errors above 0.
    """

    f1: float
    captured: float
    beyond_luck: bool

    @classmethod
    def of(cls, scores: np.ndarray, split: Split, share: float) -> "Standing":
        """From a score for each validation row."""
        rows = split.decisions.rows[split.validation]
        outcomes = rows["outcome"].to_numpy()
        order = evaluation.ranked(scores, pd.util.hash_array(outcomes))
        flagged, widest = (min(max(top_count(each, len(rows)), 1), len(rows)) for each in (share, 3 * share))
        positive = outcomes[order] >= split.cutoff(share)
        f1, _ = evaluation.f1_scores(positive[:flagged].sum(), np.asarray(flagged), int(positive.sum()), len(rows))
        top, weights = order[:widest], np.arange(widest, 0, -1)
        profits, best = outcomes[top] * weights, np.sort(outcomes.clip(0))[::-1][:widest] @ weights
        starts, ends = (clock[split.validation][top] for clock in split.decisions.clock())
        error = overlapping_sum_error(profits, rows["trader"].cat.codes.to_numpy()[top], starts, ends)
        total = profits.sum()
        return cls(float(f1), float(total / best) if best else 0.0, bool(total > _STANDARD_ERRORS * error))


def caution(scores: np.ndarray, split: Split, share: float, rules: Mapping[str, str]) -> str | None:
    """Names the `rules` that these validation scores do not beat, if any.

    A rule is beaten by more profit. Where that profit could be luck, the F1 must be no lower either.
    """
    ours, features = Standing.of(scores, split, share), split.decisions.features[split.validation]
    standings = {rule: Standing.of(features[name].to_numpy(float), split, share) for rule, name in rules.items()}
    unbeaten = [
        f"{rule} ({theirs.f1:.2f} and {theirs.captured:z.2f})"
        for rule, theirs in standings.items()
        if theirs.captured >= ours.captured or (theirs.f1 > ours.f1 and not ours.beyond_luck)
    ]
    if not unbeaten:
        return None
    return (
        f"The ranker does not beat the simple rules on its validation rows. Its F1 of {ours.f1:.2f} and profit "
        f"captured of {ours.captured:z.2f}{'' if ours.beyond_luck else ', which could be luck,'} stand against "
        f"{' and '.join(unbeaten)}. The ranking has a column for each rule: sorting by that may serve you better."
    )
