"""Statistics of returns, and the test of whether the best of many trials stays ahead."""

import math

import numpy as np

from quantgen.core.jit import kernel
from quantgen.core.scalars import is_price, latest_price

# Returns come from ratios near 1, so a deviation below this is rounding error in a constant series.
_NO_SPREAD = 1e-14

# Sums below these are rounding error: per period in a constant series, and of a total that was taken apart.
_NO_VARIANCE, _RESIDUE = 1e-28, 1e-12
_RUN = 64


def moments(returns: np.ndarray) -> tuple[float, float, float]:
    """Mean, sample deviation, and root mean square of the losses over all periods. No spread gives exactly 0."""
    if not (count := len(returns)):
        return np.nan, np.nan, np.nan
    mean = float(np.add.reduce(returns)) / count
    gaps, losses = returns - mean, np.minimum(returns, 0.0)
    spread = math.sqrt(_dot(gaps, gaps) / (count - 1)) if count > 1 else np.nan
    downside = math.sqrt(_dot(losses, losses) / count)
    return mean, 0.0 if spread < _NO_SPREAD else spread, 0.0 if downside < _NO_SPREAD else downside


def _dot(left: np.ndarray, right: np.ndarray) -> float:
    return float(np.einsum("i,i", left, right))  # BLAS would round by its number of threads


@kernel(allocates=False)
def compound(returns: np.ndarray) -> tuple[float, float]:
    """Growth of 1, and the deepest fall from a peak (negative), where the starting 1 is the first peak."""
    level = peak = worst = 1.0
    for t in range(len(returns)):
        level *= 1.0 + returns[t]
        peak = max(peak, level)
        if level < worst * peak:
            worst = level / peak
    return level, worst - 1.0


def regress(y: np.ndarray, x: np.ndarray) -> tuple[float, float, float]:
    """Least squares of y on x: intercept, slope, and the intercept's t-statistic."""
    if (count := len(x)) < 2:
        return np.nan, np.nan, np.nan
    mean_y, mean_x = float(np.add.reduce(y)) / count, float(np.add.reduce(x)) / count
    gaps_y, gaps_x = y - mean_y, x - mean_x
    if not (scatter := _dot(gaps_x, gaps_x)) >= _NO_SPREAD**2 * (count - 1):
        return np.nan, np.nan, np.nan
    slope = _dot(gaps_x, gaps_y) / scatter
    gaps_y -= slope * gaps_x
    residual = math.sqrt(_dot(gaps_y, gaps_y) / (count - 2)) if count > 2 else 0.0
    intercept = mean_y - slope * mean_x
    error = residual * math.sqrt(1.0 / count + mean_x * mean_x / scatter)
    return intercept, slope, intercept / error if residual > _NO_SPREAD else np.nan


def equal_weight_returns(close: np.ndarray, members: np.ndarray) -> np.ndarray:
    """Mean return at each bar of the names that were members at the bar before; a gap's return counts at its end."""
    out = np.empty(len(close))
    _equal_weight_returns(close, members, np.zeros(close.shape[1]), out)
    return out


@kernel(reorder=True, allocates=False)
def _equal_weight_returns(close: np.ndarray, members: np.ndarray, last: np.ndarray, out: np.ndarray) -> None:
    for t in range(len(close)):
        total, count = 0.0, 0
        for i in range(len(last)):
            price, before = close[t, i], last[i]
            last[i] = latest_price(price, before)
            change = (price if is_price(price) else np.nan) / before - 1.0
            counts = (change < np.inf) & (len(members) == 0 or members[t - (t > 0), i])
            total += change if counts else 0.0
            count += counts
        out[t] = total / count if count else 0.0


@kernel(reorder=True, allocates=False)
def block_sums(values: np.ndarray, length: int, out: np.ndarray) -> None:
    """Fill each row of `out` with the count, sum and sum of squares of one equal block of `length` periods.

    NaN is left out, and so are the periods after a series that ends early.
    """
    for block in range(len(out)):
        part = values[block * length // len(out) : (block + 1) * length // len(out)]
        count = total = squares = 0.0
        for t in range(len(part)):
            known = part[t] == part[t]
            value = part[t] if known else 0.0
            count += 1.0 if known else 0.0
            total += value
            squares += value * value
        out[block, 0], out[block, 1], out[block, 2] = count, total, squares


@kernel(reorder=True, allocates=False)
def shape_moments(values: np.ndarray) -> tuple[float, float, float, float, float]:
    """Count, mean, mean over sample deviation, skewness and raw kurtosis. The last three are NaN for a constant."""
    count = total = second = third = fourth = 0.0
    for t in range(len(values)):
        known = values[t] == values[t]
        count += 1.0 if known else 0.0
        total += values[t] if known else 0.0
    mean = total / count
    for t in range(len(values)):
        gap = values[t] - mean if values[t] == values[t] else 0.0
        second += gap * gap
        third += gap * gap * gap
        fourth += gap * gap * gap * gap
    variance = second / count
    if not variance > _NO_VARIANCE:
        return count, mean, np.nan, np.nan, np.nan
    ratio = mean / np.sqrt(second / (count - 1))
    return count, mean, ratio, third / count / (variance * np.sqrt(variance)), fourth / count / (variance * variance)


@kernel()
def overfit_share(sums: np.ndarray) -> float:
    """Share of the choices of half the blocks whose best trial is at or under the median on the other half.

    `sums` is blocks x (count, sum, sum of squares) x trials.
    """
    blocks, _, trials = sums.shape
    half = blocks // 2
    whole, running = np.zeros((3, trials)), np.zeros((half, 3, trials))
    for block in range(blocks):
        _add(whole, whole, sums[block])
    # In single precision, so that trials that differ on a half only by rounding tie there.
    inside, outside = np.empty(trials, np.float32), np.empty(trials, np.float32)
    # Choices go in dictionary order, so most of the running sums carry over. Those with block 0 are half of all,
    # and each stands for its complement too.
    chosen = np.arange(half)
    changed = overfit = splits = best_inside = best_outside = 0
    while True:
        for place in range(changed, half - 1):
            _add(running[place + 1], running[place], sums[chosen[place]])
        _score_halves(running[half - 1], sums[chosen[half - 1]], whole, inside, outside)
        best_inside, best_outside = _best(inside, best_inside), _best(outside, best_outside)
        overfit += _falls_behind(best_inside, outside) + _falls_behind(best_outside, inside)
        splits += 2
        changed = half - 1
        while changed > 0 and chosen[changed] == half + changed:
            changed -= 1
        if changed == 0:
            return overfit / splits
        chosen[changed] += 1
        for place in range(changed + 1, half):
            chosen[place] = chosen[place - 1] + 1


@kernel(allocates=False)
def _add(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for row in range(3):
        for trial in range(out.shape[1]):
            out[row, trial] = left[row, trial] + right[row, trial]


@kernel(allocates=False)
def _score_halves(
    part: np.ndarray, last: np.ndarray, whole: np.ndarray, inside: np.ndarray, outside: np.ndarray
) -> None:
    for trial in range(len(inside)):
        count, total = part[0, trial] + last[0, trial], part[1, trial] + last[1, trial]
        squares = part[2, trial] + last[2, trial]
        least = _RESIDUE * whole[2, trial] + _NO_VARIANCE * whole[0, trial]
        inside[trial] = _score(count, total, squares, least)
        outside[trial] = _score(whole[0, trial] - count, whole[1, trial] - total, whole[2, trial] - squares, least)


@kernel(inline=True, allocates=False)
def _score(count: float, total: float, squares: float, least: float) -> float:
    """S|S| / (1 + S^2), which sorts as the Sharpe ratio S does and needs no root. A flat stretch scores 0."""
    score = total * abs(total) / (count * squares)
    return score if squares > least else 0.0


@kernel(allocates=False)
def _best(scores: np.ndarray, guess: int) -> int:
    """The first highest score. Counting vectorises and searching does not, so only promising runs are searched."""
    best, highest, bar = guess, -np.inf, scores[guess]
    for first in range(0, len(scores), _RUN):
        run, contenders = scores[first : first + _RUN], 0
        for trial in range(len(run)):
            contenders += int(run[trial] >= bar)
        if contenders:
            for trial in range(len(run)):
                if run[trial] > highest:
                    best, highest = first + trial, run[trial]
            bar = highest
    return best


@kernel(allocates=False)
def _falls_behind(best: int, judged_on: np.ndarray) -> int:
    lead, level = 0, judged_on[best]
    for trial in range(len(judged_on)):
        lead += int(judged_on[trial] < level) - int(judged_on[trial] > level)
    return int(lead <= 0)
