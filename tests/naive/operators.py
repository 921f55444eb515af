"""Every operator from its definition, one cell at a time, in exact fractions where rounding could matter."""

import math
from collections import Counter
from fractions import Fraction

import numpy as np

NAN = math.nan


def mean(values):
    return sum(values) / len(values)


def moment(values, order):
    centre = mean(values)
    return sum((value - centre) ** order for value in values)


def comoment(xs, ys):
    x_mean, y_mean = mean(xs), mean(ys)
    return sum((x - x_mean) * (y - y_mean) for x, y in zip(xs, ys, strict=True))


def deviation(values):
    return math.sqrt(moment(values, 2) / (len(values) - 1))


def correlation(xs, ys):
    return float(comoment(xs, ys)) / math.sqrt(moment(xs, 2) * moment(ys, 2))


def percentile(value, values):
    return (sum(other < value for other in values) + Fraction(values.count(value) + 1, 2)) / len(values)


def quantile(values, share):
    ordered, position = sorted(values), share * (len(values) - 1)
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    return low + (high - low) * Fraction(position % 1)


def residual(y, x, ys, xs):
    return y - mean(ys) - comoment(xs, ys) / moment(xs, 2) * (x - mean(xs))


def skew(values):
    n = len(values)
    return float(Fraction(n, (n - 1) * (n - 2)) * moment(values, 3)) / deviation(values) ** 3


def kurtosis(values):
    n = len(values)
    ratio = moment(values, 4) / (moment(values, 2) / (n - 1)) ** 2
    return Fraction(n * (n + 1), (n - 1) * (n - 2) * (n - 3)) * ratio - Fraction(3 * (n - 1) ** 2, (n - 2) * (n - 3))


class Window:
    """The known bars of a window: their values, places from the oldest, and linear weights."""

    def __init__(self, xs, ys, length):
        rows = [k for k in range(len(xs)) if math.isfinite(xs[k]) and math.isfinite(ys[k])]
        self.x, self.y = [Fraction(xs[k]) for k in rows], [Fraction(ys[k]) for k in rows]
        self.place = [Fraction(k + 1) for k in rows]
        self.weight = [length - (len(xs) - 1 - k) for k in rows]
        self.has_today = bool(rows) and rows[-1] == len(xs) - 1


ROLLING = {
    "ts_sum": lambda w: sum(w.x),
    "ts_mean": lambda w: mean(w.x),
    "ts_var": lambda w: moment(w.x, 2) / (len(w.x) - 1),
    "ts_std": lambda w: deviation(w.x),
    "ts_zscore": lambda w: float(w.x[-1] - mean(w.x)) / deviation(w.x) if w.has_today else NAN,
    "ts_mad": lambda w: mean([abs(x - mean(w.x)) for x in w.x]),
    "ts_skew": lambda w: skew(w.x),
    "ts_kurt": lambda w: kurtosis(w.x),
    "ts_product": lambda w: math.prod(w.x),
    "ts_rank": lambda w: percentile(w.x[-1], w.x) if w.has_today else NAN,
    "ts_max": lambda w: max(w.x),
    "ts_min": lambda w: min(w.x),
    "ts_argmax": lambda w: w.place[w.x.index(max(w.x))],
    "ts_argmin": lambda w: w.place[w.x.index(min(w.x))],
    "ts_median": lambda w: quantile(w.x, 0.5),
    "ts_slope": lambda w: comoment(w.place, w.x) / moment(w.place, 2),
    "ts_rsquare": lambda w: correlation(w.place, w.x) ** 2,
    "ts_detrend": lambda w: residual(w.x[-1], w.place[-1], w.x, w.place) if w.has_today else NAN,
    "decay_linear": lambda w: sum(a * x for a, x in zip(w.weight, w.x, strict=True)) / sum(w.weight),
}
ROLLING_PAIRS = {
    "ts_cov": lambda w: comoment(w.x, w.y) / (len(w.x) - 1),
    "ts_corr": lambda w: correlation(w.x, w.y),
    "ts_beta": lambda w: comoment(w.x, w.y) / moment(w.y, 2),
    "ts_residual": lambda w: residual(w.x[-1], w.y[-1], w.x, w.y) if w.has_today else NAN,
}
ACROSS = {
    "rank": percentile,
    "zscore": lambda value, row: float(value - mean(row)) / deviation(row),
    "demean": lambda value, row: value - mean(row),
    "scale": lambda value, row: value / (sum(map(abs, row)) or 1),
}


def defined(function, *arguments):
    try:
        result = float(function(*arguments))
    except (ZeroDivisionError, OverflowError, ValueError):
        return NAN
    return result if math.isfinite(result) else NAN


def rolling(statistic, x, y, length, min_periods):
    out = np.full(x.shape, NAN)
    for t, i in np.ndindex(x.shape):
        rows = slice(max(0, t - length + 1), t + 1)
        window = Window(x[rows, i], y[rows, i], length)
        if len(window.x) >= min_periods:
            out[t, i] = defined(statistic, window)
    return out


def across(statistic, x, groups=None):
    """`statistic(value, known values of its row and group)`."""
    groups = np.zeros(x.shape) if groups is None else groups
    out = np.full(x.shape, NAN)
    for t, i in np.ndindex(x.shape):
        if math.isfinite(x[t, i]) and math.isfinite(groups[t, i]):
            row = [Fraction(value) for value in x[t, groups[t] == groups[t, i]] if math.isfinite(value)]
            out[t, i] = defined(statistic, Fraction(x[t, i]), row)
    return out


def neutralize(x, by):
    out = residual_across(x, by)
    for t, row in enumerate(by):
        counts = Counter(value for value in row if math.isfinite(value))
        shared = sum(count > 1 for count in counts.values())
        if shared == len(counts) or (all(value % 1 == 0 for value in counts) and 5 * shared >= len(counts)):
            out[t] = across(ACROSS["demean"], x[[t]], by[[t]])[0]
    return out


def residual_across(y, x):
    out = np.full(x.shape, NAN)
    for t in range(len(x)):
        known = np.flatnonzero(np.isfinite(x[t]) & np.isfinite(y[t]))
        xs, ys = [Fraction(v) for v in x[t, known]], [Fraction(v) for v in y[t, known]]
        for i, a, b in zip(known, xs, ys, strict=True):
            out[t, i] = residual(b, a, ys, xs) if moment(xs, 2) else b - mean(ys)
    return out


def along(function, *arrays):
    """`function(each array's history up to today)` for every cell."""
    out = np.full(arrays[0].shape, NAN)
    for t, i in np.ndindex(out.shape):
        out[t, i] = function(*([v if math.isfinite(v) else NAN for v in array[: t + 1, i]] for array in arrays))
    return out


def ema(history, span, min_periods):
    decay = 1 - Fraction(2, span + 1)
    terms = [(decay**age, Fraction(x)) for age, x in enumerate(reversed(history)) if not math.isnan(x)]
    if math.isnan(history[-1]) or len(terms) < min_periods:
        return NAN
    return sum(weight * x for weight, x in terms) / sum(weight for weight, _ in terms)


def wilder(history, length, min_periods):
    values = [Fraction(x) for x in history if not math.isnan(x)]
    if math.isnan(history[-1]) or len(values) < min_periods:
        return NAN
    average = mean(values[:length])
    for value in values[length:]:
        average = (average * (length - 1) + value) / length
    return average


def ffill(history, limit):
    return next((x for x in history[::-1][: limit + 1] if not math.isnan(x)), NAN)


def hold(entries, exits):
    if all(map(math.isnan, entries)):
        return NAN
    for entry, leave in zip(entries[::-1], exits[::-1], strict=True):
        if (abs(entry) > 0) != (abs(leave) > 0):
            return float(abs(entry) > 0)
    return 0.0


def bars_since(conditions):
    return next((age for age, value in enumerate(conditions[::-1]) if abs(value) > 0), NAN)


def cumsum(history):
    return NAN if math.isnan(history[-1]) else sum(Fraction(x) for x in history if not math.isnan(x))


def indicators(high, low, close, volume):
    """Formula text and its values, for one symbol's whole bars."""

    def each(function, *series):
        return np.array([defined(function, *(list(x[: t + 1]) for x in series)) for t in range(len(close))])

    def last(count, function, x):
        return each(lambda past: function(past[-count:]) if len(past) >= count else NAN, x)

    def smoothed(function, x, length):
        return each(lambda past: function(past, length, length), x)

    line = smoothed(ema, close, 12) - smoothed(ema, close, 26)
    signal, middle, spread = smoothed(ema, line, 9), last(20, mean, close), last(20, np.std, close)
    moves = [(high[t] - high[t - 1], low[t - 1] - low[t]) for t in range(1, len(close))]
    ranges = [max(high[t] - low[t], *abs(close[t - 1] - [high[t], low[t]])) for t in range(1, len(close))]
    ups, downs = [up * (up > max(down, 0)) for up, down in moves], [down * (down > max(up, 0)) for up, down in moves]
    plus, minus = (100 * smoothed(wilder, [NAN, *x], 14) / smoothed(wilder, [NAN, *ranges], 14) for x in (ups, downs))
    fast = 100 * (close - last(14, min, low)) / (last(14, max, high) - last(14, min, low))
    flows = [int(close[t] > close[t - 1]) - int(close[t] < close[t - 1]) for t in range(1, len(close))] * volume[1:]
    return {
        "macd(close)": line,
        "macd(close, 5, 8)": smoothed(ema, close, 5) - smoothed(ema, close, 8),
        "macd_signal(close, 12, 26, 9)": signal,
        "macd_hist()": line - signal,
        "bollinger(close, 20, 2)": (close - (middle - 2 * spread)) / (4 * spread),
        "bollinger_upper(close)": middle + 2 * spread,
        "bollinger_lower(close, 20, 1.5)": middle - 1.5 * spread,
        "plus_di()": plus,
        "minus_di(14)": minus,
        "adx(14)": smoothed(wilder, 100 * abs(plus - minus) / (plus + minus), 14),
        "stoch(14)": fast,
        "stoch_signal()": last(3, mean, fast),
        "stoch_signal(14, 3, 5)": last(5, mean, last(3, mean, fast)),
        "obv()": np.array([NAN, *np.cumsum(flows)]),
    }


def _strict(function):
    return lambda *values: NAN if any(map(math.isnan, values)) else function(*values)


CELLS = {
    "x + y": lambda x, y: x + y,
    "x - y": lambda x, y: x - y,
    "x * y": lambda x, y: x * y,
    "x / y": lambda x, y: x / y,
    "2 / x - y * 3": lambda x, y: 2 / x - y * 3,
    "x ** y": _strict(math.pow),
    "signed_power(x, 0.5)": lambda x, y: math.copysign(math.sqrt(abs(x)), x),
    "x < y": _strict(lambda x, y: x < y),
    "x <= y": _strict(lambda x, y: x <= y),
    "x > y": _strict(lambda x, y: x > y),
    "x >= y": _strict(lambda x, y: x >= y),
    "x == y": _strict(lambda x, y: x == y),
    "x != y": _strict(lambda x, y: x != y),
    "not x": lambda x, y: NAN if math.isnan(x) else x == 0,
    "x and y": lambda x, y: 0 if 0 in (x, y) else NAN if math.isnan(x + y) else 1,
    "x or y": lambda x, y: 1 if abs(x) > 0 or abs(y) > 0 else x + y,
    "where(x, y, 7)": lambda x, y: NAN if math.isnan(x) else y if x else 7,
    "7 if x else y": lambda x, y: NAN if math.isnan(x) else 7 if x else y,
    "min(x, y)": _strict(min),
    "max(x, y)": _strict(max),
    "clip(x, -1, y)": _strict(lambda x, y: min(max(x, -1), y)),
    "abs(x)": lambda x, y: abs(x),
    "-x": lambda x, y: -x,
    "x": lambda x, y: x,
    "sign(x)": lambda x, y: x / abs(x) if x else 0,
    "log(x)": lambda x, y: math.log(x),
    "exp(x)": lambda x, y: math.exp(x),
    "sqrt(x)": lambda x, y: math.sqrt(x),
    "tanh(x)": lambda x, y: math.tanh(x),
    "fillna(x, y)": lambda x, y: y if math.isnan(x) else x,
    "isnan(x)": lambda x, y: math.isnan(x),
}
