import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import quantgen as qg
from quantgen.errors import InputError
from quantgen.metrics.significance import mean_test
from tests.alpha.samples import panel_of
from tests.naive.information import cosine_t

PLANTED = qg.datasets.simulate(symbols=60, days=600, signal=0.1)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1, 0], [2, 3, 0, 1]])
def test_ties_are_averaged_in_any_column_order(order):
    close, factor = np.array([[100] * 4, [101, 102, 103, 104]]), np.array([[0, 0, 0, 1]] * 2)
    result = qg.evaluate("x", panel_of(close[:, order], x=factor[:, order]), fill="same_close", quantiles=2)
    assert result.summary()["rank_ic"] == pytest.approx(0.7746, abs=5e-5)
    assert result.summary()["spread"] == pytest.approx(0.01)


def test_a_constant_factor_has_no_ic():
    summary = qg.evaluate("0.1", PLANTED).summary()
    assert summary[["ic", "rank_ic", "t_stat", "spread", "turnover", "ts_ic"]].isna().all()


def test_overlap_does_not_inflate_t():
    ics = [0.10, 0.10, 0.10, -0.02, -0.02, -0.02]
    test = mean_test(ics, horizon=3)
    assert stats.ttest_1samp(ics, 0).statistic == pytest.approx(1.4907, abs=5e-5)
    assert test.t_stat == pytest.approx(cosine_t(ics, 2))
    assert test.t_stat < 1.2649  # Newey-West
    assert test.p_value == pytest.approx(2 * stats.t.sf(test.t_stat, 2))


@pytest.mark.parametrize(("count", "horizon", "degrees"), [(1000, 1, 40), (1000, 20, 16), (77, 60, 2)])
def test_the_cosine_estimator(count, horizon, degrees):
    values = np.random.default_rng(0).normal(0.1, 1, count)
    test = mean_test(np.append(values, np.nan), horizon=horizon)
    assert (test.degrees, test.t_stat) == (degrees, pytest.approx(cosine_t(values, degrees)))
    assert test.margin == pytest.approx(stats.t.ppf(0.975, degrees) * test.standard_error)


@pytest.mark.parametrize("horizon", [1, 5, 20, 60])
def test_false_alarms_on_overlapping_noise(horizon):
    walks = np.random.default_rng(horizon).standard_normal((3000, 1000 + horizon)).cumsum(axis=1)
    alarms = [mean_test(walk[horizon:] - walk[:-horizon], horizon=horizon).p_value < 0.05 for walk in walks]
    assert 0.035 < np.mean(alarms) < 0.07


def test_a_low_price_does_not_seem_to_time_a_random_walk():
    walks = 100 * np.cumprod(1 + np.random.default_rng(0).normal(0.0003, 0.01, (150, 500, 5)), axis=1)
    summaries = pd.DataFrame([qg.evaluate("-close", panel_of(walk), horizon=5).summary() for walk in walks])
    assert summaries["ts_ic"].mean() > 0.1  # the bias that the test must not be fooled by
    assert (summaries["ts_p_value"] < 0.05).mean() < 0.09


def test_a_planted_signal_is_found():
    result = qg.evaluate("signal", PLANTED, horizon=5)
    summary = result.summary()
    assert summary["t_stat"] > 8
    assert summary["ts_t_stat"] > 5
    assert result.quantile_returns.mean().is_monotonic_increasing
    assert list(result.decay.index) == [1, 2, 5, 10, 20]
    assert result.decay.loc[2, "rank_ic"] == qg.evaluate("signal", PLANTED, horizon=2).summary()["rank_ic"]
    assert list(result.by_year.index) == [2015, 2016, 2017]
    assert result.by_year["dates"].sum() == summary["dates"] == 594
    for shown in (summary["notes"], repr(result), result._repr_html_(), result.plot().to_json()):
        assert "Simulated" in shown


def test_one_symbol_is_scored_over_time():
    panel = PLANTED.select("SIM0000")
    result = qg.evaluate("signal", panel, fill="same_close")
    expected = panel["signal"]["SIM0000"].corr(panel["returns"]["SIM0000"].shift(-1))
    assert result.summary()["ts_ic"] == pytest.approx(expected)
    assert "ts_ic" in result.summary()["notes"]
    assert "Timing" in result.plot().to_json()


def test_real_bars_agree_with_pandas(real_data):
    bars = pd.read_parquet(real_data / "bars" / "cn-ashare-300" / "bars.parquet")
    close = bars.pivot(index="date", columns="symbol", values="close").iloc[500:800]
    panel = qg.Panel({"close": close.set_axis(pd.DatetimeIndex(close.index))})
    scores, labels = -panel["close"].pct_change(5), panel["close"].shift(-4) / panel["close"].shift(-1) - 1
    result = qg.evaluate(scores, panel, horizon=3)
    assert_allclose(result.daily["ic"], scores.corrwith(labels, axis=1), atol=1e-12)
    assert_allclose(result.daily["rank_ic"], scores.corrwith(labels, axis=1, method="spearman"), atol=1e-12)
    assert_allclose(result.daily["coverage"], scores.count(axis=1) / panel["close"].count(axis=1))
    pd.testing.assert_series_equal(qg.alpha.rank_ic(scores, panel, horizon=3), result.daily["rank_ic"])


def test_a_span_sees_earlier_bars_and_no_later_ones():
    span = {"start": "2016-01-04", "horizon": 5}
    result = qg.evaluate("ts_mean(returns, 100)", PLANTED, end="2016-06-30", **span)
    assert result.daily["coverage"].eq(1).all()
    assert result.summary().equals(qg.evaluate("ts_mean(returns, 100)", PLANTED.until("2016-06-30"), **span).summary())


def test_many_signals(monkeypatch):
    signals = ["signal", lambda p: p["returns"], lambda p: -p["returns"], qg.Formula("volume")]
    monkeypatch.setenv("QUANTGEN_THREADS", "3")
    results = qg.evaluate(signals, PLANTED)
    table = results.summary()
    assert list(table.index) == ["signal", "lambda", "lambda (2)", "volume"]
    assert table.loc["lambda", "rank_ic"] == -table.loc["lambda (2)", "rank_ic"]
    assert results["signal"].summary().equals(qg.evaluate("signal", PLANTED).summary())
    monkeypatch.setenv("QUANTGEN_THREADS", "1")
    assert table.equals(qg.evaluate(signals, PLANTED).summary())


def test_names_stay_text():
    results = qg.evaluate({"<img src=x>": "signal", "other": "close"}, PLANTED)
    for result in (results, results["<img src=x>"]):
        assert "&lt;img" in result._repr_html_()
        assert "<img" not in result._repr_html_() + str(result.plot().to_dict())


def test_no_scores_is_said():
    assert "no scores" in qg.evaluate("ts_mean(close, 999)", PLANTED).summary()["notes"]


@pytest.mark.parametrize(
    ("signal", "options", "words"),
    [
        ("close", {"horizon": 0}, "horizon"),
        ("close", {"horizon": 2.5}, "horizon"),
        ("close", {"horizon": 599}, "needs 601 bars"),
        ("close", {"quantiles": 1}, "quantiles"),
        ("close", {"start": "2030"}, "No bars"),
        ([], {}, "no signals"),
        (3, {}, "formula or a function"),
    ],
)
def test_bad_options(signal, options, words):
    with pytest.raises(InputError, match=words):
        qg.evaluate(signal, PLANTED, **options)


def test_an_unknown_signal_among_many_is_named():
    results = qg.evaluate({"reversal": "-returns", "trend": "returns"}, qg.datasets.simulate(days=30))
    assert "revers" not in results
    with pytest.raises(qg.QuantgenError, match="Did you mean 'reversal'"):
        results["revers"]


def test_a_decay_that_is_read_later_is_that_of_the_call():
    values = PLANTED.array("signal").copy()
    scores = PLANTED.frame(values)
    alone, among = qg.evaluate(scores, PLANTED, horizon=3), qg.evaluate({"a": scores}, PLANTED, horizon=3)["a"]
    values *= -1
    alone.daily.iloc[:] = 0.0
    pd.testing.assert_frame_equal(alone.decay, among.decay, check_exact=True)
    assert list(alone.decay.index) == [1, 2, 3, 5, 10, 20]
    assert alone.decay.loc[1, "rank_ic"] > 0


def test_a_result_lets_go_of_the_panel():
    panel = PLANTED.cut(slice(100))
    alone, sent, among = (qg.evaluate(signal, panel) for signal in ("signal", "signal", ["signal"]))
    decay, copied, held = alone.decay, pickle.dumps(sent), weakref.ref(panel)
    del panel
    gc.collect()
    assert held() is None
    assert len(copied) < PLANTED.array("close")[:100].nbytes
    pd.testing.assert_frame_equal(pickle.loads(copied).decay, decay)  # noqa: S301
    pd.testing.assert_frame_equal(among["signal"].decay, decay)
