"""The Alpha158 and Alpha360 feature sets that qlib defined, under its names and in its order."""

from quantgen.alpha import engine
from quantgen.alpha.features import FeatureSet, FormulaFeatures, WindowFeatures
from quantgen.alpha.formula import check_panel
from quantgen.alpha.parser import parse
from quantgen.data import Panel
from quantgen.errors import DataError, listing
from quantgen.kernels.jit import readonly

_RANGE = "(high - low + 1e-12)"
_CANDLE = {
    "KMID": "(close - open) / open",
    "KLEN": "(high - low) / open",
    "KMID2": f"(close - open) / {_RANGE}",
    "KUP": "(high - max(open, close)) / open",
    "KUP2": f"(high - max(open, close)) / {_RANGE}",
    "KLOW": "(min(open, close) - low) / open",
    "KLOW2": f"(min(open, close) - low) / {_RANGE}",
    "KSFT": "(2 * close - high - low) / open",
    "KSFT2": f"(2 * close - high - low) / {_RANGE}",
    **{f"{field.upper()}0": f"{field} / close" for field in ("open", "high", "low", "vwap")},
}
_WINDOWS = (5, 10, 20, 30, 60)


def alpha158(panel: Panel) -> FeatureSet:
    """158 price and volume features: the candle's shape, and 29 statistics over 5, 10, 20, 30 and 60 bars.

    As in qlib, a window needs only one value, so features outlast a gap. Without a `vwap` field the typical price
    stands in, with a warning. They take 632 bytes per bar and symbol.
    """
    _check_bars(panel, "Alpha158")
    return FormulaFeatures(alpha158_formulas(), panel)


def alpha158_formulas() -> dict[str, str]:
    """The text of each Alpha158 feature, by name."""
    by_window = {window: _rolling_formulas(window) for window in _WINDOWS}
    return _CANDLE | {f"{name}{window}": by_window[window][name] for name in by_window[5] for window in _WINDOWS}


def alpha360(panel: Panel) -> FeatureSet:
    """The last 60 closes, opens, highs, lows and VWAPs over today's close, and 60 volumes over today's volume.

    They run from CLOSE59, the oldest, to VOLUME0, so a block reshapes to dates x symbols x 6 x 60. Nothing is stored.
    Without a `vwap` field the typical price stands in, with a warning.
    """
    _check_bars(panel, "Alpha360")
    prices = engine.read_fields(parse(["close", "open", "high", "low", "vwap"]), panel)
    series = {name: (values, panel.array("close")) for name, values in prices.items()}
    volume = panel.array("volume")
    return WindowFeatures(series | {"volume": (volume, readonly(volume + 1e-12))}, 60, panel)


def _rolling_formulas(days: int) -> dict[str, str]:
    window = f"{days}, min_periods=1"
    top, bottom = f"ts_max(high, {window})", f"ts_min(low, {window})"
    peak, trough = f"ts_argmax(high, {window})", f"ts_argmin(low, {window})"
    up_days, down_days = (f"ts_mean(close {sign} delay(close), {window})" for sign in "><")
    flow = "abs(pct_change(close)) * volume"

    def moves(prefix: str, field: str) -> dict[str, str]:
        rises, falls = (f"ts_sum(max({sign}delta({field}), 0), {window})" for sign in ("", "-"))
        total = f"({rises} + {falls} + 1e-12)"
        shares = {"SUMP": rises, "SUMN": falls, "SUMD": f"({rises} - {falls})"}
        return {prefix + name: f"{part} / {total}" for name, part in shares.items()}

    return {
        "ROC": f"delay(close, {days}) / close",
        "MA": f"ts_mean(close, {window}) / close",
        "STD": f"ts_std(close, {window}) / close",
        "BETA": f"ts_slope(close, {window}) / close",
        "RSQR": f"ts_rsquare(close, {window})",
        "RESI": f"ts_detrend(close, {window}) / close",
        "MAX": f"{top} / close",
        "MIN": f"{bottom} / close",
        "QTLU": f"ts_quantile(close, {days}, 0.8, min_periods=1) / close",
        "QTLD": f"ts_quantile(close, {days}, 0.2, min_periods=1) / close",
        "RANK": f"ts_rank(close, {window})",
        "RSV": f"(close - {bottom}) / ({top} - {bottom} + 1e-12)",
        "IMAX": f"{peak} / {days}",
        "IMIN": f"{trough} / {days}",
        "IMXD": f"({peak} - {trough}) / {days}",
        "CORR": f"ts_corr(close, log(volume + 1), {window})",
        "CORD": f"ts_corr(close / delay(close), log(volume / delay(volume) + 1), {window})",
        "CNTP": up_days,
        "CNTN": down_days,
        "CNTD": f"{up_days} - {down_days}",
        **moves("", "close"),
        "VMA": f"ts_mean(volume, {window}) / (volume + 1e-12)",
        "VSTD": f"ts_std(volume, {window}) / (volume + 1e-12)",
        "WVMA": f"ts_std({flow}, {window}) / (ts_mean({flow}, {window}) + 1e-12)",
        **moves("V", "volume"),
    }


def _check_bars(panel: Panel, name: str) -> None:
    check_panel(panel)
    if lacking := [field for field in ("open", "high", "low", "volume") if field not in panel]:
        raise DataError(f"{name} needs whole bars, and the panel lacks the fields: {listing(lacking)}.")
