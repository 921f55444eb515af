"""What the target alone, and each source, say of the target's covariance. Returns are taken to have a mean of 0."""

import numpy as np
import pandas as pd

from quantgen.models.domains import TooLittleDataError
from quantgen.models.transfer.inputs import History

_LARGEST_SCORE = 4.0  # of a return in a correlation
_LEAST_PEERS = 3
_LIVES = 5  # of a half-life, beyond which a source's bars are dropped


def own_covariance(values: np.ndarray) -> np.ndarray:
    """A bar's covariance from bars x assets, with the correlations and the volatilities each shrunk to their mean."""
    weights = np.ones(len(values))
    logs, errors, scores = _standardised(values, weights)
    spreads = np.exp(_shrunk(logs, errors))
    return _correlations(scores, weights) * np.outer(spreads, spreads)


def lent_covariance(source: History, target: History, half_life: float) -> np.ndarray:
    """The target's covariance, up to a factor, as a source has it.

    An asset that the source has keeps its own correlations and volatility there. Any other takes the correlations of
    its peers, and its volatility in the target is shrunk towards theirs. Peers share its sector, or else are all.

    Args:
        half_life: of the source's bars, in years.
    """
    life = half_life * source.periods_per_year
    recent = source.rows(-max(int(_LIVES * life), 10), None)
    if not recent.usable.any():
        raise TooLittleDataError(f"No asset of {source.name} has 3 or more returns that vary.")
    recent = recent.columns(np.flatnonzero(recent.usable))
    same = _namesakes(recent, target)
    if (is_shared := same >= 0).all():
        recent, same = recent.columns(same), np.arange(len(same))
    weights = 0.5 ** (np.arange(len(recent))[::-1] / life)
    logs, errors, scores = _standardised(recent.values, weights)
    logs = _shrunk(logs, errors)

    stand_ins = _peers(recent, target).astype(float)
    stand_ins /= np.maximum(stand_ins.sum(axis=1, keepdims=True), 1)
    expected = stand_ins @ logs
    variety = np.maximum(stand_ins @ logs**2 - expected**2, 1e-4)
    own_logs, own_errors, _ = _standardised(target.values, np.ones(len(target)))
    expected[is_shared] = logs[same[is_shared]]
    # The two sides may differ in their bars, or in how wild their markets are.
    known = np.isfinite(own_errors) & (is_shared if is_shared.any() else True)
    own_logs -= np.mean((own_logs - expected)[known]) if known.any() else 0
    spreads = np.exp(expected + ~is_shared * variety / (variety + own_errors) * (own_logs - expected))

    columns = scores @ stand_ins.T
    columns[:, is_shared] = scores[:, same[is_shared]]
    correlations = (columns.T * weights) @ columns / weights.sum()
    if is_shared.sum() > 1:
        share = _shrinkage(columns[:, is_shared], weights)
        correlations = (1 - share) * correlations + share * _mean_off_diagonal(correlations)
    np.fill_diagonal(correlations, np.maximum(correlations.diagonal(), 1))
    return correlations * np.outer(spreads, spreads)


def traded(values: np.ndarray) -> np.ndarray:
    """Returns with NaN where a price stood still for three bars, or does on most: that is no calm, but no trading."""
    still = values == 0
    thrice = np.pad(still[2:] & still[1:-1] & still[:-2], ((2, 2), (0, 0)))[: len(values) + 2]
    mostly = 2 * still.sum(axis=0) > np.count_nonzero(~np.isnan(values), axis=0)
    return np.where(thrice[2:] | thrice[1:-1] | thrice[:-2] | (still & mostly), np.nan, values)


def mean_correlation(covariance: np.ndarray) -> float:
    """Over all pairs, within 0 and 0.99."""
    spreads = np.sqrt(covariance.diagonal())
    return _mean_off_diagonal(covariance / np.outer(spreads, spreads))


def _standardised(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each asset's log volatility and the variance of its error, which is infinite without returns; and its scores."""
    present, returns = ~np.isnan(traded(values)), np.nan_to_num(values)
    total = weights @ present
    variances = weights @ returns**2 / np.maximum(total, 1e-300)
    known = variances > 1e-24
    typical = np.exp(np.log(variances[known]).mean()) if known.any() else 1.0
    spreads = np.sqrt(np.where(known, variances, typical))
    counts = total**2 / np.maximum(weights**2 @ present, 1e-300)
    errors = np.where(known, 0.5 / np.maximum(counts, 1), np.inf)
    scores = (returns / spreads).clip(-_LARGEST_SCORE, _LARGEST_SCORE)
    # A missing return moves with the others, as far as one does on average. As 0, it would look like a hedge.
    common = scores.sum(axis=1) / np.maximum(present.sum(axis=1), 1)
    scores = np.where(present & known, scores, common[:, None])
    sizes = np.sqrt(weights @ scores**2 / weights.sum())
    return np.log(spreads), errors, scores / np.where(present.all(axis=0) & known, sizes, np.maximum(sizes, 1))


def _shrunk(logs: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Each towards the mean, by the share of its error in how much they differ."""
    if not (known := np.isfinite(errors)).any():
        return logs
    variety = max(logs[known].var() - np.median(errors[known]), logs[known].var() / 4)
    return logs[known].mean() + variety / (variety + errors) * (logs - logs[known].mean())


def _correlations(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sample, share = (scores.T * weights) @ scores / weights.sum(), _shrinkage(scores, weights)
    shrunk = (1 - share) * sample + share * _mean_off_diagonal(sample)
    np.fill_diagonal(shrunk, 1.0)
    return shrunk


def _shrinkage(scores: np.ndarray, weights: np.ndarray) -> float:
    """The share of the correlations' spread around their mean that is noise."""
    count = weights.sum() ** 2 / (weights**2).sum()
    pairs = ((scores.T * weights) @ scores / weights.sum())[np.triu_indices(scores.shape[1], 1)]
    if len(pairs) < 3:
        return float(min(3 / count, 1))
    noise = ((1 - pairs.mean()) ** 2 * (1 + pairs.mean())) / count
    return float(np.clip(noise / max(pairs.var(), 1e-12), 1 / count, 1))


def _mean_off_diagonal(matrix: np.ndarray) -> float:
    pairs = len(matrix) * (len(matrix) - 1)
    return float(np.clip((matrix.sum() - matrix.trace()) / pairs, 0, 0.99)) if pairs else 0.0


def _namesakes(source: History, target: History) -> np.ndarray:
    """The source's column of each target asset, or -1. On another exchange a symbol is another company's."""
    apart = source.market and target.market and source.market.calendar != target.market.calendar
    if apart or not (source.named and target.named):
        return np.full(len(target.symbols), -1)
    return source.symbols.get_indexer(target.symbols)


def _peers(source: History, target: History) -> np.ndarray:
    """Target assets x source assets."""
    everyone = np.ones((len(target.symbols), len(source.symbols)), bool)
    if source.sectors is None or target.sectors is None:
        return everyone
    ours, theirs = np.split(pd.factorize(np.concatenate([target.sectors, source.sectors]))[0], [len(target.sectors)])
    alike = (ours[:, None] == theirs) & (theirs >= 0)
    return np.where(alike.sum(axis=1, keepdims=True) >= _LEAST_PEERS, alike, everyone)
