"""How a ranking stands on the validation rows: against luck, and against the simple rules."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from quantgen.traders import measures
from quantgen.traders.decisions import Split, top_count

_STANDARD_ERRORS = 2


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
        order = measures.ranked(scores, pd.util.hash_array(outcomes))
        flagged, widest = (min(max(top_count(each, len(rows)), 1), len(rows)) for each in (share, 3 * share))
        positive = outcomes[order] >= split._cutoff(share)
        f1, _ = measures.f1_scores(positive[:flagged].sum(), np.asarray(flagged), int(positive.sum()), len(rows))
        top, weights = order[:widest], np.arange(widest, 0, -1)
        profits, best = outcomes[top] * weights, np.sort(outcomes.clip(0))[::-1][:widest] @ weights
        starts, ends = (clock[split.validation][top] for clock in split.decisions._clock())
        error = standard_error(profits, rows["trader"].cat.codes.to_numpy()[top], starts, ends)
        total = profits.sum()
        return cls(float(f1), float(total / best) if best else 0.0, bool(total > _STANDARD_ERRORS * error))


def standard_error(profits: np.ndarray, traders: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> float:
    """Of the sum of profits that are pure luck. A trader's rows that overlap in time share their luck."""
    order = np.lexsort((starts, traders))
    profits, following = profits[order], np.arange(1, len(order) + 1)
    opens, closes = (np.rec.fromarrays([traders[order], times[order]]) for times in (starts, ends))
    running = np.append(0, np.cumsum(profits))
    overlapping = running[np.maximum(np.searchsorted(opens, closes, "right"), following)] - running[following]
    return float(np.sqrt(profits @ profits + 2 * max(profits @ overlapping, 0)))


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
