"""What a signal adds to others, by regressing them out."""

from itertools import pairwise

import numpy as np
import pandas as pd


def _residual(target, others):
    return target - others @ np.linalg.lstsq(others, target, rcond=None)[0] if others.size else target


def partial(label, signals, position, bounds):
    """The correlation of the label with the signal's unexplained part; the same by period; and that part's variance."""
    label, signals = label.astype(float), np.column_stack(signals).astype(float)
    signal, others = signals[:, position], np.delete(signals, position, axis=1)
    own, left = _residual(signal, others), _residual(label, others)
    scale = np.sqrt((own @ own) * (label @ label))
    spans = [slice(*pair) for pair in pairwise(bounds)]
    by_period = [own[s] @ left[s] / scale * (label @ label) / (label[s] @ label[s]) for s in spans]
    return own @ label / scale, by_period, own @ own / (signal @ signal)


def centred(scores):
    """Each date's ranks, from about -1 to 1."""
    ranks = pd.DataFrame(scores).rank(axis=1)
    return (2 * ranks - 1).div(ranks.count(axis=1), axis=0) - 1


def turnover(scores, lag):
    now = centred(scores)
    then = now.shift(lag)
    return ((now - then) ** 2).sum(axis=None) / (now**2 + then**2).sum(axis=None)
