import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose, assert_array_equal

import quantgen as qg
from quantgen.alpha.features import FormulaFeatures, alpha158_formulas
from quantgen.errors import DataError
from tests.alpha.samples import awkward_pairs, panel_of

BARS = qg.datasets.simulate(symbols=21, days=130)
GAPS = np.random.default_rng(0).random(BARS.shape) < 0.02
FIELDS = {name: BARS[name].mask(GAPS) for name in ("open", "high", "low", "close", "volume")}
PANEL = qg.Panel(FIELDS | {"vwap": (FIELDS["open"] + FIELDS["close"]) / 2})


def by_definition(o, h, low, c, v):
    """A feature of each family on the last of 11 bars, for a window of 10."""
    time, w, moves, flows = np.arange(10), c[1:], np.diff(c), np.diff(v)
    slope, intercept = np.polyfit(time, w, 1)
    top, bottom, flow = h[1:].max(), low[1:].min(), np.abs(c[1:] / c[:-1] - 1) * v[1:]
    upper, lower = h[-1] - max(o[-1], c[-1]), min(o[-1], c[-1]) - low[-1]
    candle = {"KMID": c[-1] - o[-1], "KUP": upper, "KLOW": lower, "KSFT": 2 * c[-1] - h[-1] - low[-1]}
    prices = {"ROC": c[0], "MA": w.mean(), "STD": w.std(ddof=1), "BETA": slope, "RESI": c[-1] - intercept - 9 * slope}
    prices |= {"MAX": top, "MIN": bottom, "QTLU": np.quantile(w, 0.8), "QTLD": np.quantile(w, 0.2)}
    rolling = {name: value / c[-1] for name, value in prices.items()} | {
        "RSQR": np.corrcoef(time, w)[0, 1] ** 2,
        "RANK": np.mean(w <= c[-1]),
        "RSV": (c[-1] - bottom) / (top - bottom),
        "IMAX": (h[1:].argmax() + 1) / 10,
        "IMIN": (low[1:].argmin() + 1) / 10,
        "IMXD": (h[1:].argmax() - low[1:].argmin()) / 10,
        "CORR": np.corrcoef(w, np.log1p(v[1:]))[0, 1],
        "CORD": np.corrcoef(c[1:] / c[:-1], np.log1p(v[1:] / v[:-1]))[0, 1],
        "CNTP": np.mean(moves > 0),
        "CNTN": np.mean(moves < 0),
        "CNTD": np.sign(moves).mean(),
        "VMA": v[1:].mean() / v[-1],
        "VSTD": v[1:].std(ddof=1) / v[-1],
        "WVMA": flow.std(ddof=1) / flow.mean(),
    }
    for prefix, changes in {"": moves, "V": flows}.items():
        parts = {"SUMP": changes[changes > 0], "SUMN": -changes[changes < 0], "SUMD": changes}
        rolling |= {prefix + name: part.sum() / np.abs(changes).sum() for name, part in parts.items()}
    return {
        **{name: value / o[-1] for name, value in candle.items()},
        **{f"{name}2": value / (h[-1] - low[-1]) for name, value in candle.items()},
        "KLEN": (h[-1] - low[-1]) / o[-1],
        **{f"{name}0": x[-1] / c[-1] for name, x in {"OPEN": o, "HIGH": h, "LOW": low, "VWAP": (o + c) / 2}.items()},
        **{f"{name}10": value for name, value in rolling.items()},
    }


def test_alpha158_by_definition():
    features = qg.alpha.alpha158(PANEL)
    assert len(features) == 158
    for symbol in PANEL.symbols[~GAPS[-11:].any(axis=0)][:4]:
        expected = by_definition(*(frame[symbol].to_numpy()[-11:] for frame in FIELDS.values()))
        assert len(expected) == 13 + 29
        assert {name: features[name][symbol].iloc[-1] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_strips_and_threads_change_nothing(monkeypatch):
    monkeypatch.setattr("quantgen.alpha.features._CELLS_PER_STRIP", 1)
    monkeypatch.setenv("QUANTGEN_THREADS", "3")
    shared = {"a": "rank(close)", "b": "rank(close) + 1", "c": "rank(close)", "d": "close"}
    for formulas in (alpha158_formulas(), shared):
        features = FormulaFeatures(formulas, PANEL)
        for name, text in formulas.items():
            assert features[name].equals(qg.Formula(text)(PANEL).astype(np.float32)), name


@settings(max_examples=10)
@given(awkward_pairs())
def test_alpha360_by_definition(arrays):
    close, volume = arrays
    fields = {"close": close, "open": close + 1, "high": close + 2, "low": close - 1, "vwap": close + 0.5}
    panel = panel_of(**fields, volume=volume, options={"market": "us"})
    features = qg.alpha.alpha360(panel)
    assert (len(features), list(features)[::359]) == (360, ["CLOSE59", "VOLUME0"])
    for field in [*fields, "volume"]:
        divisor = panel["volume"] + 1e-12 if field == "volume" else panel["close"]
        for lag in (0, 3, 59):
            expected = panel[field].shift(lag) / divisor
            expected = expected.where(np.isfinite(expected) & np.isfinite(divisor))
            assert_allclose(features[f"{field.upper()}{lag}"], expected, rtol=1e-7)


@pytest.mark.parametrize("make", [qg.alpha.alpha158, qg.alpha.alpha360])
def test_blocks_hold_the_named_features_and_no_future(make):
    features = make(PANEL)
    whole = np.stack(list(features.values()), axis=-1)
    for rows in (slice(50, 70), np.array([99, 3]), slice(0, 0)):
        block = features.block(rows)
        assert (block.dtype, block.flags.c_contiguous) == (np.float32, True)
        assert_array_equal(block, whole[rows])
    assert_array_equal(make(PANEL.until(PANEL.dates[76])).block(), whole[:77])


@pytest.mark.parametrize("make", [qg.alpha.alpha158, qg.alpha.alpha360])
def test_what_is_missing_is_said(make):
    with pytest.warns(qg.QuantgenWarning, match="typical price"):
        features = make(BARS)
    assert "typical price" in repr(features)
    assert_allclose(features["VWAP0"], (BARS["high"] + BARS["low"] + BARS["close"]) / 3 / BARS["close"], rtol=1e-7)
    assert features.get("vwap0") is None
    with pytest.raises(qg.QuantgenError, match="Did you mean 'VWAP0'"):
        features["vwap0"]
    with pytest.raises(DataError, match="open, high, low, volume"):
        make(panel_of([1, 2]))


def test_what_float32_cannot_hold_is_missing():
    assert_array_equal(FormulaFeatures({"x": "close"}, panel_of([1e39, 1]))["x"], [[np.nan], [1]])


def test_a_feature_set_can_be_evaluated():
    results = qg.evaluate(qg.alpha.alpha158(PANEL), PANEL)
    assert len(results) == 158
    assert results["RANK5"].daily.equals(qg.evaluate(qg.alpha.alpha158(PANEL)["RANK5"], PANEL).daily)
    assert "30 furthest" in results.plot().to_json()


@pytest.mark.parametrize("make", [qg.alpha.alpha158, qg.alpha.alpha360])
def test_a_block_takes_positions(make):
    with pytest.warns(qg.QuantgenWarning, match="typical price"):
        features = make(qg.datasets.simulate(symbols=2, days=10))
    for rows in (5, slice("2016", "2017"), "2016", np.array([10])):
        with pytest.raises(qg.QuantgenError, match="panel.rows"):
            features.block(rows)
