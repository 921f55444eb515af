"""Measures of a factor from their definitions, one date at a time."""

import math
from fractions import Fraction

import numpy as np

from tests.naive.operators import NAN, correlation, defined, mean, percentile


def shared(x, y):
    known = np.isfinite(x) & np.isfinite(y)
    return [Fraction(v) for v in x[known]], [Fraction(v) for v in y[known]]


def pearson(x, y):
    return defined(correlation, *shared(x, y))


def spearman(x, y):
    return defined(correlation, *([percentile(value, values) for value in values] for values in shared(x, y)))


def quantile_returns(scores, labels, quantiles):
    """Each symbol is cut into as many pieces as it takes to deal them out evenly, and a tie's pieces are pooled."""
    scored = np.flatnonzero(np.isfinite(scores))
    pieces = np.repeat(np.sort(scores[scored]), quantiles).reshape(quantiles, -1)
    known = [i for i in scored if math.isfinite(labels[i])]
    if len(set(scores[scored])) < 2 or not known:
        return [NAN] * quantiles
    out = []
    for bucket in pieces:
        weights = [np.sum(bucket == scores[i]) / np.sum(pieces == scores[i]) for i in known]
        out.append(np.average(labels[known], weights=weights) - mean(labels[known]) if sum(weights) else NAN)
    return out


def turnover(scores):
    out, held, started = [], np.zeros(scores.shape[1]), False
    for row in scores:
        known = np.isfinite(row)
        if not known.any():
            out.append(NAN)
            continue
        ranks = [percentile(value, list(row[known])) for value in row[known]]
        weights = np.zeros(len(row))
        weights[known] = [rank - mean(ranks) for rank in ranks]
        weights /= np.abs(weights).sum() or 1
        out.append(np.abs(weights - held).sum() / 2 if started else NAN)
        held, started = weights, started or weights.any()
    return out


def timing(scores, labels):
    products = [[] for _ in scores]
    for x, y in zip(scores.T, labels.T, strict=True):
        rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
        x, y = x[rows], y[rows]
        if len(set(x)) > 1 and len(set(y)) > 1:
            for k, t in enumerate(rows):
                products[t].append((x[k] - x[: k + 1].mean()) * (y[k] - y[k:].mean()) / (x.std() * y.std()))
    return [mean(values) if values else NAN for values in products]


def labels(prices, lag, horizon):
    out = np.full(prices.shape, NAN)
    for t, i in np.ndindex(max(len(prices) - lag - horizon, 0), prices.shape[1]):
        first, last = prices[t + lag, i], prices[t + lag + horizon, i]
        if 0 < first < math.inf and 0 < last < math.inf:
            out[t, i] = last / first - 1
    return out


def cosine_t(values, degrees):
    count = len(values)
    angles = np.pi * (np.arange(count) + 0.5) / count
    components = [math.sqrt(2 / count) * np.cos(order * angles) @ values for order in range(1, degrees + 1)]
    return np.mean(values) / math.sqrt(np.mean(np.square(components)) / count)
