"""How well scores predict labels. Ranks are as `doubled_ranks` gives them: whole numbers, 0 where missing."""

import numpy as np

from quantgen.alpha.kernels.cross_section import pair_moments
from quantgen.alpha.kernels.simd import WIDTH, get, known, load, load_raw, put, scratch, splat, store, total, where
from quantgen.core.jit import kernel

_BAND = 16  # dates that a group of symbols is followed over, before the next group has its turn


@kernel()
def pearson(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's correlation, over the cells where both are finite."""
    out = np.empty(len(x))
    for t in range(len(x)):
        _, _, _, xx, yy, xy = pair_moments(x[t], y[t])
        out[t] = xy / (np.sqrt(xx) * np.sqrt(yy)) if xx < np.inf and yy < np.inf else np.nan
    return out


def spearman(x_ranks: np.ndarray, y_ranks: np.ndarray) -> np.ndarray:
    """Each row's rank correlation, with both sides ranked anew among the cells that they share."""
    out, width = np.empty(len(x_ranks)), x_ranks.shape[1]
    _spearman(out, x_ranks, y_ranks, np.empty((2, width), np.int32), np.empty(2 * width + 1, np.int32))
    return out


@kernel(reorder=True, allocates=False)
def _spearman(
    out: np.ndarray, x_ranks: np.ndarray, y_ranks: np.ndarray, reranked: np.ndarray, tally: np.ndarray
) -> None:
    for t in range(len(out)):
        x, y = x_ranks[t], y_ranks[t]
        # Whole numbers are held to 32 bits, or few processors could turn several into floats at once.
        in_x = in_y = shared = np.int32(0)
        for i in range(len(x)):
            in_x, in_y = np.int32(in_x + (x[i] > 0)), np.int32(in_y + (y[i] > 0))
            shared = np.int32(shared + ((x[i] > 0) & (y[i] > 0)))
        if in_x > shared:
            _rerank(reranked[0], x, y, tally)
            x = reranked[0]
        if in_y > shared:
            _rerank(reranked[1], y, x, tally)
            y = reranked[1]
        xx = yy = xy = 0.0
        for i in range(len(x)):
            dx, dy = float(_centred(x[i], shared)), float(_centred(y[i], shared))
            xx, yy, xy = xx + dx * dx, yy + dy * dy, xy + dx * dy
        out[t] = xy / np.sqrt(xx * yy)


@kernel(inline=True, allocates=False)
def _centred(rank: np.int32, count: np.int32) -> np.int32:
    return np.int32(rank - count - 1) if rank > 0 else np.int32(0)


@kernel(allocates=False)
def _rerank(out: np.ndarray, ranks: np.ndarray, other: np.ndarray, tally: np.ndarray) -> None:
    """Ranks among the cells where `other` is known too, by counting instead of sorting again."""
    for rank in range(len(tally)):
        tally[rank] = 0
    for i in range(len(ranks)):
        tally[np.uint32(ranks[i])] += other[i] > 0
    tally[0] = below = 0
    for rank in range(1, len(tally)):
        tied = tally[rank]
        tally[rank] = 2 * below + tied + 1
        below += tied
    for i in range(len(ranks)):
        out[i] = tally[np.uint32(ranks[i])] if other[i] > 0 else 0


@kernel(reorder=True)
def quantile_returns(ranks: np.ndarray, labels: np.ndarray, quantiles: int) -> np.ndarray:
    """Each row's mean label by quantile of score, less the mean over all quantiles.

    Quantiles are equal shares of the scored symbols, whether or not their labels turn out to exist. A symbol or a tie
    that straddles a boundary counts on each side in proportion. A row without two distinct scores is NaN.
    """
    out = np.empty((len(ranks), quantiles))
    # By place in the row's order, from 1. A tie is gathered at its middle place.
    places = ranks.shape[1] + 1
    sizes, unlabelled, returns = np.empty(places, np.int32), np.empty(places), np.empty(places)
    for t in range(len(ranks)):
        sizes.fill(0)
        unlabelled.fill(0.0)
        returns.fill(0.0)
        row, row_labels = ranks[t], labels[t]
        for i in range(len(row)):
            middle = np.uint32(row[i] >> 1)
            sizes[middle] += 1
            if abs(row_labels[i]) < np.inf:
                returns[middle] += row_labels[i]
            elif middle:
                unlabelled[middle] += 1.0
        scored, largest = len(row) - sizes[0], np.int32(0)
        for place in range(1, places):
            largest = max(largest, sizes[np.uintp(place)])
        if largest == scored:
            out[t] = np.nan
            continue
        # Every symbol of a tie gets the same share of its labels, and one without any exactly none.
        for place in range(1, places if largest > 1 else 0):
            if sizes[place] > 1:
                first = place + 1 - (sizes[place] + 1) // 2
                tie = slice(first, first + sizes[place])
                unlabelled[tie], returns[tie] = unlabelled[place] / sizes[place], returns[place] / sizes[place]
        all_returns = all_labelled = 0.0
        for quantile in range(quantiles):
            own, labelled = _between(returns, unlabelled, quantile * scored, (quantile + 1) * scored, quantiles)
            out[t, quantile], all_returns, all_labelled = own / labelled, all_returns + own, all_labelled + labelled
        for quantile in range(quantiles):
            out[t, quantile] -= all_returns / all_labelled
    return out


@kernel(reorder=True, allocates=False)
def _between(returns: np.ndarray, unlabelled: np.ndarray, start: int, stop: int, parts: int) -> tuple[float, float]:
    """The sum and the count of the labels between two boundaries, which are counted in `parts` of a place."""
    first, last = start // parts + 1, (stop - 1) // parts + 1
    own = labelled = 0.0
    for place in range(np.uintp(first + 1), np.uintp(last)):
        own, labelled = own + returns[place], labelled + (1.0 - unlabelled[place])
    for edge in range(first, last + 1, max(last - first, 1)):
        share = (min(stop, edge * parts) - max(start, (edge - 1) * parts)) / parts
        own, labelled = own + share * returns[edge], labelled + share * (1.0 - unlabelled[edge])
    return own, labelled


@kernel(reorder=True)
def rank_turnover(ranks: np.ndarray) -> np.ndarray:
    """Half the change, from the row before, in long-short weights of gross 1 that follow the centred ranks."""
    out = np.empty(len(ranks))
    weights = np.zeros(ranks.shape[1])
    started = False
    for t in range(len(ranks)):
        row, count, gross, change = ranks[t], np.int32(0), 0.0, 0.0
        for i in range(len(row)):
            count = np.int32(count + (row[i] > 0))
        for i in range(len(row)):
            gross += abs(float(_centred(row[i], count)))
        if count:
            unit = 1.0 / gross if gross else 0.0
            for i in range(len(row)):
                weight = _centred(row[i], count) * unit
                change += abs(weight - weights[i])
                weights[i] = weight
        out[t] = change / 2 if started and count > 0 else np.nan
        started |= gross > 0
    return out


@kernel()
def coverage(ranks: np.ndarray, scorable: np.ndarray) -> np.ndarray:
    """Two counts for each row: of its scorable cells that have a rank, and of all its scorable ones."""
    out = np.empty((2, len(ranks)))
    for t in range(len(ranks)):
        covered = possible = np.int32(0)
        for i in range(ranks.shape[1]):
            covered = np.int32(covered + (scorable[t, i] & (ranks[t, i] > 0)))
            possible = np.int32(possible + scorable[t, i])
        out[0, t], out[1, t] = covered, possible
    return out


def over_time(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each symbol's correlation over time, and each date's timing product.

    The product is the mean over symbols of (score - its mean so far) x (label - its mean from here on), in deviations.
    Whole-sample means would tie a slow score to the very returns that moved it, and make a low price seem to predict a
    random walk. These products have mean zero if scores predict nothing.
    """
    sums, products = np.zeros((8, scores.shape[1])), np.empty(len(scores))
    _column_sums(sums, scores, labels)
    count, score_pivot, label_pivot, sx, sy, xx, yy, xy = sums
    with np.errstate(all="ignore"):
        label_mean = sy / count
        spread = np.sqrt(xx - sx * (sx / count)) * np.sqrt(yy - sy * label_mean)
        correlations, unit = (xy - sx * label_mean) / spread, count / spread
    score_pivot[~((unit > 0) & (unit < np.inf))] = np.nan  # which leaves the symbol out
    terms = np.stack([count, score_pivot, label_pivot, label_mean, unit])
    _timing_products(products, scores, labels, terms, np.zeros((3, len(unit))), scratch(2 * _BAND))
    return correlations, products


@kernel(allocates=False)
def _column_sums(sums: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    """Down each column, where both are finite: the count, the first pair, and about that pair x, y, xx, yy and xy."""
    for top in range(0, len(x), _BAND):
        for i in range(0, x.shape[1], WIDTH):
            count, pivot_x, pivot_y = load(sums, 0, i), load(sums, 1, i), load(sums, 2, i)
            sx, sy = load(sums, 3, i), load(sums, 4, i)
            xx, yy, xy = load(sums, 5, i), load(sums, 6, i), load(sums, 7, i)
            dates = range(top, min(top + _BAND, len(x)))
            if total(where(count == 0.0, 1.0, 0.0)):
                found = count > 0.0
                for t in dates:
                    a, b = load_raw(x, t, i), load_raw(y, t, i)
                    pivot_x, pivot_y = where(found, pivot_x, a), where(found, pivot_y, b)
                    found = found | (known(a) & known(b))
            for t in dates:
                a, b = load_raw(x, t, i), load_raw(y, t, i)
                both = known(a) & known(b)
                dx, dy = where(both, a - pivot_x, 0.0), where(both, b - pivot_y, 0.0)
                count += where(both, 1.0, 0.0)
                sx, sy, xx, yy, xy = sx + dx, sy + dy, xx + dx * dx, yy + dy * dy, xy + dx * dy
            for row, lanes in enumerate((count, pivot_x, pivot_y, sx, sy, xx, yy, xy)):
                store(sums, row, i, lanes)


@kernel(allocates=False)
def _timing_products(
    out: np.ndarray, scores: np.ndarray, labels: np.ndarray, terms: np.ndarray, past: np.ndarray, by_date: np.ndarray
) -> None:
    for top in range(0, len(out), _BAND):
        dates = min(_BAND, len(out) - top)
        for slot in range(2 * dates):
            put(by_date, slot, splat(0.0))
        for i in range(0, scores.shape[1], WIDTH):
            count, score_pivot, label_pivot = load(terms, 0, i), load(terms, 1, i), load(terms, 2, i)
            label_mean, unit = load(terms, 3, i), load(terms, 4, i)
            seen, past_scores, past_labels = load(past, 0, i), load(past, 1, i), load(past, 2, i)
            for k in range(dates):
                score = load_raw(scores, top + k, i) - score_pivot
                label = load_raw(labels, top + k, i) - label_pivot - label_mean
                both, left = known(score) & known(label), count - seen
                one = where(both, 1.0, 0.0)
                seen, past_scores = seen + one, past_scores + where(both, score, 0.0)
                # The two means share one division.
                product = unit * (score * seen - past_scores) * (label * left + past_labels) / (seen * left)
                past_labels += where(both, label, 0.0)
                put(by_date, 2 * k, get(by_date, 2 * k) + where(both, product, 0.0))
                put(by_date, 2 * k + 1, get(by_date, 2 * k + 1) + one)
            for row, lanes in enumerate((seen, past_scores, past_labels)):
                store(past, row, i, lanes)
        for k in range(dates):
            out[top + k] = total(get(by_date, 2 * k)) / total(get(by_date, 2 * k + 1))
