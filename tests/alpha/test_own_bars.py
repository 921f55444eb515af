"""Operators along time give a symbol what they give it alone, without the rows on which it has no close."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import quantgen as qg
from quantgen.alpha.features import FormulaFeatures
from quantgen.alpha.formula.operators import OPERATORS
from quantgen.models.tabular.inputs import DefaultInputs, OwnInputs, checked_features
from quantgen.portfolio.factor_history import FactorHistory
from tests.alpha.kernels.test_operators import example
from tests.alpha.samples import compute, panel_of

NAN = np.nan
ALONG_TIME = [each for each in OPERATORS.values() if each.axis == "time"]
CHAINS = [
    "ts_mean(isnan(close), 4) + ts_sum(1, 3, min_periods=1)",
    "ts_corr(close / delay(close), fillna(delay(x, 2), y), 5) * ts_rank(ts_max(close, 3), 4)",
    "a = ts_max(close, 3); ts_mean(ffill(a, 2) + a, 2) - hold(a > 1, close < 0) * a",
    "ts_argmin(close, 9, 1) + ts_argmax(y, 30, 2) + delay(close, 0)",
]


def ragged(gaps, *, blank=False):
    """Closes of either sign, with listings and delistings. Unless `blank`, other fields go on without a close."""
    rng, rows = np.random.default_rng(0), np.arange(70)[:, None]
    absent = (rows < rng.integers(-15, 15, 19)) | (rows > rng.integers(50, 90, 19))
    absent |= rng.random(absent.shape) < gaps * (np.arange(19) % 3)
    absent[:, 7] = True
    values = np.where(rng.random((6, 70, 19)) < 0.02, NAN, rng.normal(1, 1, (6, 70, 19)).round(1))
    values[:, absent] = NAN if blank else values[:, absent]
    values[0] = np.where(absent, NAN, np.nan_to_num(values[0]))
    return panel_of(**dict(zip(["close", "x", "y", "high", "low", "volume"], values, strict=True)))


def each_alone(function, panel):
    """`function` of each symbol's own rows, in a panel without any gap."""
    found = np.full(panel.shape, NAN)
    for column, symbol in enumerate(panel.symbols):
        if (own := panel["close"][symbol].notna().to_numpy()).any():
            alone = qg.Panel({name: panel[name].loc[own, [symbol]] for name in panel.arrays})
            found[own, column] = np.asarray(function(alone))[:, 0]
    return found


@pytest.mark.parametrize("text", [*map(example, ALONG_TIME), *CHAINS])
@pytest.mark.parametrize("blank", [False, True])
@pytest.mark.parametrize("gaps", [0, 0.1])
def test_a_symbol_gets_what_it_gets_alone(text, blank, gaps):
    panel, formula = ragged(gaps, blank=blank), qg.Formula(text)
    scores, expected = formula(panel), each_alone(formula, panel)
    assert np.isfinite(expected).any()
    if text.startswith(("ffill", "hold")):
        scores = scores.where(panel["close"].notna())
    assert_allclose(scores, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", [name for name, each in OPERATORS.items() if each.axis != "time"])
@pytest.mark.parametrize("first", ["close", "delay(close)"])
def test_any_other_operator_passes_to_and_from_a_window(name, first):
    panel = ragged(0.1)
    panel = panel.assign(y=panel["y"].round())
    call = example(OPERATORS[name]).replace("(x", "(z").replace(" x", " z")
    inner = qg.Formula(call)(panel.assign(z=qg.Formula(first)(panel)))
    assert_array_equal(qg.Formula(f"z = {first}; {call}")(panel), inner)
    expected = each_alone(lambda alone: alone["inner"].rolling(3, min_periods=1).sum(), panel.assign(inner=inner))
    assert_allclose(qg.Formula(f"z = {first}; ts_sum({call}, 3, 1)")(panel), expected, atol=1e-9)


def test_ffill_and_hold_carry_over_a_gap():
    close, x = [NAN, 1, NAN, NAN, NAN, 2, 3, 4, NAN], [9, 5, 9, 9, 9, NAN, NAN, NAN, 9]
    assert_array_equal(compute("ffill(x, 2)", close=close, x=x)[:, 0], [NAN, 5, 5, 5, NAN, 5, 5, NAN, NAN])
    assert_array_equal(compute("hold(x == 5, x == 9 or close == 4)", close=close, x=x)[:, 0], [NAN, *[1] * 6, 0, 0])
    assert_array_equal(compute("delay(ffill(close))", close=close)[:, 0], [*[NAN] * 5, 1, 2, 3, NAN])


def test_real_holidays_of_two_markets(real_data):
    def closes(name, symbol):
        rows = pd.read_parquet(real_data / "bars" / name / "bars.parquet").query("symbol == @symbol")
        return rows.set_index(pd.to_datetime(rows["date"]))["close"].rename(symbol).dropna()

    ko = closes("us-stocknet-88", "KO")
    panel = qg.Panel({"close": pd.concat([ko, closes("de-dax-30", "SAP.DE")], axis=1, sort=True)}, market="none")
    assert_allclose(qg.Formula("ts_mean(close, 60)")(panel)["KO"].dropna(), ko.rolling(60).mean().dropna())


def suspended(market, days=90):
    bars = qg.datasets.simulate(symbols=10, days=days)
    absent = np.random.default_rng(0).random(bars.shape) < 0.05
    absent[:8, 1] = absent[days // 3 : -days // 4, 2] = absent[days // 5 :, 3] = True
    fields = {name: bars[name].mask(absent) for name in ("open", "high", "low", "close", "volume")}
    return qg.Panel(fields | {"vwap": fields["open"]}, market=market)


@pytest.mark.parametrize(
    ("make", "name", "by_calendar"),
    [
        (qg.alpha.alpha158, "MA10", lambda panel: panel["close"].rolling(10, min_periods=1).mean() / panel["close"]),
        (qg.alpha.alpha360, "VOLUME7", lambda panel: panel["volume"].shift(7) / panel["volume"]),
    ],
)
def test_named_sets_count_the_calendar_only_on_one_markets_days(make, name, by_calendar):
    daily = suspended("us")
    assert_allclose(make(daily)[name], by_calendar(daily), rtol=1e-6)
    times = pd.date_range("2024-01-02 09:30", periods=90, freq="min", tz="America/New_York")
    intraday = qg.Panel({field: daily[field].set_axis(times) for field in daily.arrays}, market="us")
    for panel in (suspended("none"), intraday):
        features = make(panel)
        assert_allclose(features[name], each_alone(by_calendar, panel), rtol=1e-6)
        assert_array_equal(features.block()[..., list(features).index(name)], features[name])


@pytest.mark.parametrize("market", ["us", "none"])
def test_default_features_are_the_same_by_stretches_and_among_a_users_own(market):
    panel = suspended(market, days=1100)
    formulas = qg.models.default_features(panel)
    whole = FormulaFeatures(formulas, panel).block().transpose(0, 2, 1)
    for inputs in (DefaultInputs(formulas, panel), OwnInputs(checked_features(formulas), panel)):
        found = np.concatenate([*inputs.map(lambda _, values: values, np.arange(1100))])
        assert_allclose(found, whole, rtol=1e-5, atol=1e-9)


def test_a_suspended_name_keeps_its_exposures():
    close = np.arange(1.0, 41) + np.zeros((30, 1))
    close[20:, -1] = NAN
    styles = FactorHistory(panel_of(close), {"level": "ts_mean(close, 5)"}, None, 0, 10).styles
    assert styles[25, 0, -1] > styles[25, 0, -2] > 1
