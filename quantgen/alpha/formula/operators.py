"""The table of everything that a formula can call. The parser, the engine and the manual all follow it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import Literal

import numpy as np

from quantgen.alpha.kernels import cross_section, elementwise, groups, moments, windows
from quantgen.alpha.kernels import cross_section as ranking
from quantgen.alpha.kernels import windows as recursions

Axis = Literal["cell", "time", "symbols"]


@dataclass(frozen=True)
class Parameter:
    """An argument of an operator.

    Attributes:
        kind: "series" is any expression. The rest are constants: "window" (1 or more bars), "lag" (0 or more bars),
            "min_periods" (1 to the window, which is its default), "share" (0 to `at_most`) and "symbol" (in quotes).
        default: formula text to use when the argument is left out.
    """

    name: str
    kind: Literal["series", "window", "lag", "min_periods", "share", "symbol"] = "series"
    default: str | None = None
    at_most: float = 1.0


@dataclass(frozen=True)
class Operator:
    """A function of the formula language.

    Attributes:
        axis: what a result depends on: its own cell, its symbol's past, or its date's other symbols.
        definition: a kernel, or formula text in terms of the parameters. A kernel takes the array to fill, for the
            time axis a range of columns, and then the arguments.
        commutative: whether its two series can be swapped.
        takes_more: whether any number of series may follow its last.
        carries: whether, along time, its value lasts over bars that are not the symbol's own.
    """

    name: str
    axis: Axis
    parameters: tuple[Parameter, ...]
    definition: Callable[..., None] | str
    summary: str
    commutative: bool = False
    takes_more: bool = False
    carries: bool = False

    @property
    def signature(self) -> str:
        """How it is called, such as "ts_mean(x, window, min_periods=window)"."""
        defaults = ["window" if each.kind == "min_periods" else each.default for each in self.parameters]
        words = [f"{p.name}={text}" if text else p.name for p, text in zip(self.parameters, defaults, strict=True)]
        return f"{self.name}({', '.join(words)}{', ...' * self.takes_more})"


_X, _Y = Parameter("x"), Parameter("y")
_WINDOW, _MIN_PERIODS = Parameter("window", "window"), Parameter("min_periods", "min_periods")
_GROUP = Parameter("group", default="sector")
_LAG, _FORTNIGHT = Parameter("lag", "lag", "1"), Parameter("window", "window", "14")
_PRICE, _SIGNAL = Parameter("x", default="close"), partial(Parameter, "signal", "window")
_MACD = (_PRICE, Parameter("fast", "window", "12"), Parameter("slow", "window", "26"))
_BANDS = (_PRICE, Parameter("window", "window", "20"), Parameter("deviations", default="2"))
_STOCH = (_FORTNIGHT, Parameter("smooth", "window", "1"))
_BAND = "deviations * ((window - 1) / window) ** 0.5 * ts_std(x, window)"  # Bollinger's deviation is the population's
_UP = "wilder(max(delta(high), 0) * (delta(high) > -delta(low)), window)"
_DOWN = "wilder(max(-delta(low), 0) * (-delta(low) > delta(high)), window)"


def _cell(
    name: str, inputs: str, definition: int | np.ufunc | str, summary: str, *, commutative: bool = False
) -> Operator:
    parameters = tuple(map(Parameter, inputs.split()))
    if isinstance(definition, str):
        return Operator(name, "cell", parameters, definition, summary)
    family: Callable[..., None] = elementwise.combine if isinstance(definition, int) else elementwise.apply
    return Operator(name, "cell", parameters, partial(family, definition), summary, commutative)


def _rolling(name: str, inputs: str, family: Callable[..., None], statistic: int, summary: str) -> Operator:
    parameters = (*map(Parameter, inputs.split()), _WINDOW, _MIN_PERIODS)
    symmetric = name in ("ts_corr", "ts_cov")
    return Operator(name, "time", parameters, partial(family, statistic), summary, symmetric)


def _across(name: str, statistic: int, summary: str) -> Operator:
    return Operator(name, "symbols", (_X,), partial(cross_section.standardize, statistic), summary)


def _within(name: str, statistic: int, summary: str) -> Operator:
    return Operator(name, "symbols", (_X, _GROUP), partial(groups.within, statistic), summary)


def _indicator(name: str, parameters: tuple[Parameter, ...], definition: str, summary: str) -> Operator:
    return Operator(name, "time", parameters, definition, summary)


_INDICATORS = [
    _indicator(
        "rsi",
        (_X, _FORTNIGHT),
        "100 * (wilder(max(delta(x), 0), window) / wilder(abs(delta(x)), window))",
        "Wilder's relative strength index, 0 to 100",
    ),
    _indicator(
        "atr",
        (_FORTNIGHT,),
        "wilder(max(high, delay(close)) - min(low, delay(close)), window)",
        "Wilder's average true range, from high, low and close",
    ),
    _indicator("macd", _MACD, "ema(x, fast) - ema(x, slow)", "the MACD line: the fast `ema` less the slow one"),
    _indicator("macd_signal", (*_MACD, _SIGNAL("9")), "ema(macd(x, fast, slow), signal)", "the `ema` of that line"),
    _indicator(
        "macd_hist",
        (*_MACD, _SIGNAL("9")),
        "macd(x, fast, slow) - macd_signal(x, fast, slow, signal)",
        "the MACD line less its signal line",
    ),
    _indicator(
        "bollinger",
        _BANDS,
        f"0.5 + 0.5 * (x - ts_mean(x, window)) / ({_BAND})",
        "%B, the place of x between its bands: 0 on the lower and 1 on the upper",
    ),
    _indicator("bollinger_upper", _BANDS, f"ts_mean(x, window) + {_BAND}", "the mean plus population deviations"),
    _indicator("bollinger_lower", _BANDS, f"ts_mean(x, window) - {_BAND}", "the mean less population deviations"),
    _indicator("plus_di", (_FORTNIGHT,), f"100 * {_UP} / atr(window)", "Wilder's upward directional indicator"),
    _indicator("minus_di", (_FORTNIGHT,), f"100 * {_DOWN} / atr(window)", "Wilder's downward directional indicator"),
    _indicator(
        "adx",
        (_FORTNIGHT,),
        f"100 * wilder(where({_UP} + {_DOWN}, abs({_UP} - {_DOWN}) / ({_UP} + {_DOWN}), 0), window)",
        "Wilder's average directional index, 0 to 100",
    ),
    _indicator(
        "stoch",
        _STOCH,
        "100 * ts_mean((close - ts_min(low, window)) / (ts_max(high, window) - ts_min(low, window)), smooth)",
        "%K, the close's place from the lowest low (0) to the highest high (100), averaged over `smooth` bars",
    ),
    _indicator("stoch_signal", (*_STOCH, _SIGNAL("3")), "ts_mean(stoch(window, smooth), signal)", "%D, the mean of %K"),
    _indicator(
        "obv",
        (_PRICE, Parameter("volume", default="volume")),
        "cumsum(sign(delta(x)) * volume)",
        "on-balance volume: that of all rising bars so far, less that of the falling ones",
    ),
]

_TABLE = [
    _cell("add", "x y", elementwise.ADD, "`x + y`", commutative=True),
    _cell("subtract", "x y", elementwise.SUBTRACT, "`x - y`"),
    _cell("multiply", "x y", elementwise.MULTIPLY, "`x * y`", commutative=True),
    _cell("divide", "x y", elementwise.DIVIDE, "`x / y`; missing where y is 0"),
    _cell("power", "x y", np.power, "`x ** y`"),
    _cell("less", "x y", elementwise.LESS, "`x < y`"),
    _cell("at_most", "x y", elementwise.AT_MOST, "`x <= y`"),
    _cell("equal", "x y", elementwise.EQUAL, "`x == y`", commutative=True),
    _cell("unequal", "x y", elementwise.UNEQUAL, "`x != y`", commutative=True),
    _cell("both", "x y", elementwise.AND, "`x and y`", commutative=True),
    _cell("either", "x y", elementwise.OR, "`x or y`", commutative=True),
    _cell("where", "condition x y", elementwise.WHERE, "`x if condition else y`; missing where the condition is"),
    _cell("min", "x y", elementwise.MIN, "the smaller of two values", commutative=True),
    _cell("max", "x y", elementwise.MAX, "the larger of two values", commutative=True),
    _cell("clip", "x low high", "min(max(x, low), high)", "x held between two bounds"),
    _cell("abs", "x", elementwise.ABS, "absolute value"),
    _cell("sign", "x", elementwise.SIGN, "-1, 0 or 1"),
    _cell("log", "x", np.log, "natural logarithm; missing unless x is positive"),
    _cell("exp", "x", np.exp, "e to the power x"),
    _cell("sqrt", "x", np.sqrt, "square root"),
    _cell("tanh", "x", np.tanh, "hyperbolic tangent"),
    _cell("signed_power", "x y", "sign(x) * abs(x) ** y", "`abs(x) ** y` with the sign of x"),
    _cell("fillna", "x y", elementwise.FILL, "x, or y where x is missing"),
    _cell("isnan", "x", "fillna(x != x, 1)", "1 where x is missing, else 0"),
    Operator("delay", "time", (_X, _LAG), recursions.delay, "x as it was `lag` bars ago"),
    Operator("delta", "time", (_X, _LAG), "x - delay(x, lag)", "change over `lag` bars"),
    Operator("pct_change", "time", (_X, _LAG), "x / delay(x, lag) - 1", "relative change over `lag` bars"),
    Operator(
        "ffill",
        "time",
        (_X, Parameter("limit", "lag", "10000")),
        recursions.fill_forward,
        "the last known value, if at most `limit` bars old",
        carries=True,
    ),
    _rolling("ts_sum", "x", moments.single, moments.SUM, "sum"),
    _rolling("ts_mean", "x", moments.single, moments.MEAN, "mean"),
    _rolling("ts_var", "x", moments.single, moments.VARIANCE, "sample variance"),
    _rolling("ts_std", "x", moments.single, moments.DEVIATION, "sample deviation"),
    _rolling("ts_zscore", "x", moments.single, moments.ZSCORE, "today's distance from the mean, in sample deviations"),
    _rolling("ts_mad", "x", windows.scan, windows.MEAN_DEVIATION, "mean absolute deviation from the mean"),
    _rolling("ts_skew", "x", windows.scan, windows.SKEW, "sample skewness"),
    _rolling("ts_kurt", "x", windows.scan, windows.KURTOSIS, "sample excess kurtosis"),
    _rolling("ts_product", "x", windows.scan, windows.PRODUCT, "product"),
    _rolling("ts_rank", "x", windows.scan, windows.RANK, "today's percentile in the window, in (0, 1], ties averaged"),
    _rolling("ts_max", "x", windows.extreme, windows.MAX, "largest value"),
    _rolling("ts_min", "x", windows.extreme, windows.MIN, "smallest value"),
    _rolling("ts_argmax", "x", windows.extreme, windows.ARGMAX, "place of the first maximum; 1 is the oldest bar"),
    _rolling("ts_argmin", "x", windows.extreme, windows.ARGMIN, "place of the first minimum; 1 is the oldest bar"),
    Operator(
        "ts_quantile",
        "time",
        (_X, _WINDOW, Parameter("q", "share"), _MIN_PERIODS),
        windows.quantile,
        "quantile, interpolated linearly",
    ),
    Operator("ts_median", "time", (_X, _WINDOW, _MIN_PERIODS), "ts_quantile(x, window, 0.5, min_periods)", "median"),
    _rolling("ts_cov", "x y", moments.paired, moments.COVARIANCE, "sample covariance"),
    _rolling("ts_corr", "x y", moments.paired, moments.CORRELATION, "correlation; missing against a constant"),
    _rolling("ts_beta", "y x", moments.paired, moments.SLOPE, "slope of y regressed on x"),
    _rolling("ts_residual", "y x", moments.paired, moments.RESIDUAL, "today's residual of y regressed on x"),
    _rolling("ts_slope", "x", moments.trend, moments.SLOPE, "slope of the trend line, per bar"),
    _rolling("ts_rsquare", "x", moments.trend, moments.R_SQUARED, "share of variance that the trend line explains"),
    _rolling("ts_detrend", "x", moments.trend, moments.RESIDUAL, "today's distance from the trend line"),
    _rolling("decay_linear", "x", moments.trend, moments.WEIGHTED_MEAN, "mean weighted 1, 2, ..., window up to today"),
    _rolling("ema", "x", recursions.smooth, False, "exponential mean, as pandas' `ewm(span=window)`"),
    _rolling(
        "wilder", "x", recursions.smooth, True, "a plain mean at first, then moving 1 / window towards each value"
    ),
    Operator("cross_above", "time", (_X, _Y), recursions.crossing, "1 where x is above y and last bar was not"),
    Operator("cross_below", "time", (_X, _Y), "cross_above(y, x)", "1 where x is below y and last bar was not"),
    Operator(
        "hold",
        "time",
        (Parameter("entry"), Parameter("exit")),
        recursions.hold,
        "1 from an entry until an exit, else 0; a bar with both changes nothing",
        carries=True,
    ),
    Operator(
        "bars_since",
        "time",
        (Parameter("condition"),),
        recursions.bars_since,
        "bars since the condition last held: 0 while it does, and missing until it first has",
    ),
    Operator("cumsum", "time", (_X,), recursions.accumulate, "sum of all values so far"),
    *_INDICATORS,
    Operator(
        "symbol",
        "symbols",
        (Parameter("name", "symbol"), _PRICE),
        cross_section.of_symbol,
        "x of the symbol with this name, for every symbol",
    ),
    Operator("rank", "symbols", (_X,), ranking.percentiles, "percentile in (0, 1], ties averaged"),
    _across("zscore", cross_section.ZSCORE, "distance from the mean, in sample deviations"),
    _across("demean", cross_section.DEMEAN, "x less its mean"),
    _across("cs_mean", cross_section.MEAN, "the mean, for every symbol"),
    _across("cs_std", cross_section.DEVIATION, "the sample deviation, for every symbol"),
    Operator("cs_median", "symbols", (_X,), cross_section.median, "the median, for every symbol"),
    _across("normalize", cross_section.UNIT_GROSS, "x over the sum of its absolute values"),
    Operator(
        "scale",
        "symbols",
        (_X, Parameter("gross", default="1")),
        "normalize(x) * gross",
        "x scaled so that its absolute values sum to `gross`",
    ),
    Operator(
        "winsorize",
        "symbols",
        (_X, Parameter("share", "share", "0.01", at_most=0.5)),
        cross_section.winsorize,
        "x clipped to its `share` and `1 - share` quantiles",
    ),
    Operator(
        "clip_mad",
        "symbols",
        (_X, Parameter("deviations", default="3")),
        "where(cs_median(abs(x - cs_median(x))) > 0, cs_median(x) + clip(x - cs_median(x), "
        "-1.4826 * abs(deviations) * cs_median(abs(x - cs_median(x))), "
        "1.4826 * abs(deviations) * cs_median(abs(x - cs_median(x)))), x)",
        "x held within `deviations` x 1.4826 median absolute deviations of its median; unchanged where those are 0",
    ),
    Operator("group_rank", "symbols", (_X, _GROUP), groups.percentiles_within, "`rank` among the same `group`"),
    _within("group_zscore", groups.ZSCORE, "`zscore` among the same `group`"),
    _within("group_mean", groups.MEAN, "the mean of the same `group`, for each of its symbols"),
    Operator("residual", "symbols", (_Y, _X), cross_section.residual, "residual of y regressed on x"),
    Operator(
        "neutralize",
        "symbols",
        (_X, _GROUP),
        groups.neutralize,
        "x less the mean of the symbols with the same `group`; for an amount such as size, the residual of x on it; "
        "for several, on all at once",
        takes_more=True,
    ),
]

OPERATORS: Mapping[str, Operator] = MappingProxyType({operator.name: operator for operator in _TABLE})

# Spellings in "101 Formulaic Alphas". Names are matched in any case, which covers the rest.
ALIASES: Mapping[str, str] = MappingProxyType(
    {
        "correlation": "ts_corr",
        "covariance": "ts_cov",
        "group_neutralize": "neutralize",
        "indneutralize": "neutralize",
        "product": "ts_product",
        "signedpower": "signed_power",
        "stddev": "ts_std",
        "sum": "ts_sum",
    }
)
