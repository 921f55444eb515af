"""The features that a model of returns reads when it is given none. docs/reference/model-inputs.md lists them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

from quantgen.alpha.features import alpha158_formulas
from quantgen.alpha.formula.parser import parse
from quantgen.data import Panel, classifications
from quantgen.errors import DataError, listing
from quantgen.models.domains import as_domains
from quantgen.portfolio.styles import CAPITALISATIONS

_OPTIONAL = frozenset(["open", "high", "low", "vwap", "volume", "sector", *CAPITALISATIONS])
_NIGHT, _DAY, _LATE = "(open / delay(close) - 1)", "(close / open - 1)", "(close / vwap - 1)"
_MARKET, _EXCESS, _TRADED = "cs_mean(returns)", "demean(returns)", "(raw_close * volume)"
_BUSY = "log(volume / ts_mean(volume, 20, min_periods=10))"


def default_features(data: Panel | Mapping[str, Panel]) -> dict[str, str]:
    """The default features' formulas by name, as far as the fields of every panel allow.

    >>> Ridge(features=default_features(panel) | {"mine": "-ts_mean(returns, 3)"})
    """
    panels = as_domains(data).values()
    formulas = dict(_default_features(common_fields(panels)))
    if any(panel.rescaled for panel in panels):
        del formulas["PRICE"]
    return formulas


def is_default(name: str, text: str, panel: Panel) -> bool:
    """Whether `default_features` gives this formula by this name, for this panel or one with fewer prices."""
    fields = common_fields([panel])
    return any(_default_features(fields - lacking).get(name) == text for lacking in (set(), {"vwap"}, {"high", "low"}))


def known_in(formulas: Mapping[str, str], panel: Panel) -> Mapping[str, str]:
    """Default formulas without the price's level, where it was adjusted for later splits and so foretells them."""
    return {**formulas, "PRICE": "close / 0"} if panel.rescaled and "PRICE" in formulas else formulas


def alpha158_features(panel: Panel) -> dict[str, str]:
    """Those of them that are Alpha158's."""
    return allowed(alpha158_formulas(), common_fields([panel]))


def common_fields(panels: Iterable[Panel]) -> frozenset[str]:
    """Of the fields that default inputs can do without, those that all the panels have."""
    return _OPTIONAL.intersection(*([*panel.fields, *classifications(panel)] for panel in panels))


def allowed(formulas: Mapping[str, str], fields: Collection[str]) -> dict[str, str]:
    """The formulas that these fields can give. The typical price stands in for VWAP, and closes for extremes."""
    kept = {}
    for name, text in formulas.items():
        if "vwap" not in fields:
            text = text.replace("vwap", "((high + low + close) / 3)")
        if not {"high", "low"} <= set(fields):
            text = re.sub(r"(ts_(arg)?m(ax|in)\()(high|low),", r"\1close,", text)
        if _OPTIONAL.intersection(parse([text]).fields) <= set(fields):
            kept[name] = text
    return kept


def check_fields(read: Sequence[str], panel: Panel) -> None:
    """Refuse a panel without the fields that a model's default inputs were fitted on."""
    if lacking := sorted(_OPTIONAL.intersection(read) - common_fields([panel])):
        raise DataError(
            f"The model was fitted on features that need the fields {listing(lacking)}, which this panel lacks. "
            "Load them, or fit on a panel that has only this one's fields."
        )


@cache
def _default_features(fields: frozenset[str]) -> dict[str, str]:
    size = next((name for name in CAPITALISATIONS if name in fields), CAPITALISATIONS[0])
    return allowed(alpha158_formulas() | _sessions() | _liquidity(size) | _trends() | _risks() | _context(), fields)


def _sessions() -> dict[str, str]:
    """When in the day the price moved."""
    parts = {"NIGHT": _NIGHT, "DAY": _DAY, "LATE": _LATE}
    shapes = {
        "RANGE": "high / low",
        "UPWICK": "high / max(open, close)",
        "LOWWICK": "min(open, close) / low",
        "VWAPPOS": "(2 * vwap - high - low) / close",
    }
    return {
        **_means(parts, 1, 5, 20, 60, 240),
        **_means({"EARLY": "vwap / open"}, 1, 5, 20, 60),
        **_means(shapes, 5, 20, 60),
        **_means({"GAPSIZE": f"abs(demean({_NIGHT}))"}, 5, 20),
        "RELRANGE": f"(high / low - 1) / (ts_mean(high / low, {_over(20)}) - 1)",
        "NIGHTDAY": f"ts_corr({_NIGHT}, {_DAY}, {_over(60)})",
    }


def _liquidity(size: str) -> dict[str, str]:
    def volume(bars: int) -> str:
        return f"ts_mean(volume, {_over(bars)})"

    return {
        "SIZE": size,
        "PRICE": "raw_close",
        **_means({"TURNOVER": f"{_TRADED} / {size}"}, 1, 5, 20, 60),
        **_means({"TRADED": _TRADED, "ILLIQUID": f"abs(returns) / {_TRADED}"}, 5, 20, 60),
        **{f"BUSY{bars}": f"{volume(bars)} / {volume(240)}" for bars in (1, 5, 20)},
        **{f"FLOW{bars}": f"ts_mean({_EXCESS} * volume, {_over(bars)}) / {volume(bars)}" for bars in (5, 20)},
        **{f"GAIN{bars}": f"close * {volume(bars)} / ts_mean(close * volume, {_over(bars)})" for bars in (20, 240)},
        "UNEVEN": f"ts_std(volume, {_over(20)}) / {volume(20)}",
        "HIGHVOLUME": f"ts_corr(rank(high / delay(close)), rank(volume), {_over(10)})",
        "RANGEVOLUME": f"ts_corr(high / low, volume, {_over(20)})",
        "GAPVOLUME": f"ts_corr(abs({_NIGHT}), delay(volume), {_over(20)})",
        "HALTED": "ts_mean(isnan(close), 20, min_periods=1)",
    }


def _trends() -> dict[str, str]:
    return {
        **{f"LAG{lag}": f"delay(returns, {lag})" for lag in (1, 2, 3, 4)},
        **{f"MOMENTUM{bars}": f"delay(ts_mean(returns, {_over(bars - 20)}), 20)" for bars in (120, 240)},
        **_means({"RANKED": "rank(returns)"}, 20, 240),
        "YEARHIGH": "close / ts_max(close, 240, min_periods=60)",
        "YEARLOW": "close / ts_min(close, 240, min_periods=60)",
        **{f"ECHO{lag}": f"ts_corr({_EXCESS}, delay({_EXCESS}, {lag}), {_over(240)}) * {_EXCESS}" for lag in (1, 2)},
        "WEEKLY": " + ".join(f"fillna(delay(rank(returns), {lag}), 0.5)" for lag in range(3, 60, 5)),
    }


def _risks() -> dict[str, str]:
    found = {
        "BEST": f"ts_max(returns, {_over(20)})",
        "WORST": f"ts_min(returns, {_over(20)})",
        "SURPRISE": f"ts_residual(returns, {_MARKET}, {_over(60)}) / ts_std({_EXCESS}, {_over(60)})",
    }
    for bars in (20, 60, 240):
        total, shared = f"ts_std(returns, {_over(bars)})", f"ts_corr(returns, {_MARKET}, {_over(bars)})"
        found |= {f"VOL{bars}": total, f"OWNVOL{bars}": f"{total} * sqrt(1 - {shared} ** 2)", f"SYNC{bars}": shared}
    for bars in (60, 240):
        found[f"MBETA{bars}"] = f"ts_beta(returns, {_MARKET}, {_over(bars)})"
        found[f"SKEW{bars}"] = f"ts_skew(returns, {_over(bars)})"
    return found


def _context() -> dict[str, str]:
    """The sector, and the market. The market's are the same for all symbols, and say which other features to trust."""
    today = {"NIGHT": _NIGHT, "LATE": _LATE, "BUSY": _BUSY}
    return {
        **_means({"SECTOR": "group_mean(returns)", "INSECTOR": "neutralize(returns)", "MARKET": _MARKET}, 1, 5, 20, 60),
        **{f"SECTOR{name}": f"group_mean({text})" for name, text in today.items()},
        **{f"INSECTOR{name}": f"neutralize({today[name]})" for name in ("LATE", "BUSY")},
        **{f"MARKET{name}": f"cs_mean({text})" for name, text in today.items()},
        "MARKETVOL": f"ts_std({_MARKET}, {_over(20)})",
        "DISPERSION": "cs_std(returns)",
    }


def _means(series: Mapping[str, str], *windows: int) -> dict[str, str]:
    return {
        f"{name}{bars}": text if bars == 1 else f"ts_mean({text}, {_over(bars)})"
        for name, text in series.items()
        for bars in windows
    }


def _over(bars: int) -> str:
    return f"{bars}, min_periods={max(bars // 2, 1)}"
