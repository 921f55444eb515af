import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import ElasticNet

import quantgen as qg
from quantgen.errors import DataError, InputError, LookaheadError
from quantgen.models import Ridge, Sklearn
from quantgen.models.return_model import ReturnModel

MODEL = Ridge(features=["signal", "returns"], horizon=5)


@pytest.fixture(scope="module")
def panel():
    return qg.datasets.simulate(symbols=20, days=800, signal=0.2)


@pytest.fixture
def fits(monkeypatch):
    """The last date of each panel that a model is fitted on."""
    dates, fit = [], ReturnModel.fit

    def counted(model, data, **options):
        dates.append(data.dates[-1])
        return fit(model, data, **options)

    monkeypatch.setattr(ReturnModel, "fit", counted)
    return dates


def walk(model=MODEL, **options):
    return qg.WalkForward(model, **{"train": "1y", "retrain": "6m"} | options)


def test_each_period_is_scored_by_a_fit_on_what_was_known(panel):
    signal = walk()
    scores, folds = signal(panel), signal.folds(panel)
    assert list(folds.index.strftime("%F")) == ["2016-01-01", "2016-07-01", "2017-01-02", "2017-07-03", "2018-01-01"]
    assert scores.loc[:"2015"].isna().all(axis=None) and scores.loc["2016":].notna().all(axis=None)
    expected = MODEL.fit(panel.until("2016-07-01"), start="2015-07-01")(panel)
    assert scores.loc["2016-07":"2016-12"].equals(expected.loc["2016-07":"2016-12"])
    assert (folds["trained_until"] == folds.index).all()
    assert signal.trained_until is None and signal.latest(panel) is folds["model"].iloc[-1]
    assert qg.evaluate(signal, panel).summary()["t_stat"] > 5


def test_an_expanding_window_keeps_its_start(panel):
    assert (walk(expanding=True).folds(panel)["trained_from"] == panel.dates[0]).all()


def test_labels_do_not_cross_a_refit():
    days = pd.bdate_range(end="2024-02-05", periods=10)  # the eighth is February's first
    panel = qg.Panel({"close": pd.DataFrame(100 + np.random.default_rng(0).normal(size=(10, 3)), days)})
    model = Ridge(features=["close"], horizon=2, fill="next_close")
    signal = qg.WalkForward(model, train="7d", retrain="1m", expanding=True)
    assert signal(panel).notna().all(axis=1).tolist() == [False] * 7 + [True] * 3
    assert signal.latest(panel).summary()["examples"] == 5 * 3


@pytest.mark.parametrize("retrain", ["1y", "5m", "9w", "100d"])
def test_scores_do_not_depend_on_where_the_data_starts_or_ends(panel, retrain):
    whole = walk(retrain=retrain)(panel)
    part = walk(retrain=retrain)(panel.since("2015-04-16").until("2017-10-11")).dropna()
    assert len(part) > 100 and part.equals(whole.loc[part.index])


def test_the_full_check_finds_no_leak(panel):
    assert qg.check_lookahead(walk(Ridge(), train="6m"), panel.until("2016-02-01"), cuts=2).ok


def test_a_backtest_fits_each_fold_once_and_still_checks_functions(panel, fits):
    def momentum(panel):
        return panel["close"].pct_change(5)

    def whole_sample(panel):
        return panel["close"] / panel["close"].mean()

    signal = walk(Ridge(features=["signal", momentum]))
    for _ in range(2):
        qg.backtest(qg.Strategy(signal, qg.LongShort(0.2)), panel)
    assert len(fits) == 5
    with pytest.raises(LookaheadError, match="whole_sample"):
        qg.backtest(qg.Strategy(walk(Ridge(features=[whole_sample])), qg.LongShort(0.2)), panel)


def test_the_cache_is_keyed_on_settings_and_training_data(panel, fits, tmp_path):
    def refits(data, model=MODEL):
        fits.clear()
        walk(model, cache=tmp_path)(data)
        return sorted(pd.DatetimeIndex(fits).strftime("%Y-%m"))  # threads fit them in any order

    assert len(refits(panel.until("2017-12-20"))) == 4
    assert refits(panel) == ["2018-01"]
    assert walk(cache=tmp_path)(panel).equals(walk()(panel))
    revised = panel["signal"]
    revised.loc["2017-03-01", "SIM0003"] += 1
    assert refits(panel.assign(signal=revised)) == ["2017-07", "2018-01"]
    stored = [name for name in panel.fields if name not in ("returns", "raw_close")]
    listing = {name: panel[name].assign(NEW=panel[name].iloc[-5:, 0]) for name in stored}
    assert refits(qg.Panel(listing, sectors=panel.sectors)) == []
    assert len(refits(panel, Ridge(features=["signal", "returns"], horizon=4))) == 5


def test_the_cache_notices_changed_functions_and_estimators(panel, fits, tmp_path):
    short, window = panel.until("2016-02-01"), [5]

    def momentum(panel):
        return panel["close"].pct_change(window[0])

    for window[0], alpha, total in [(5, 1e-4, 1), (5, 1e-4, 1), (6, 1e-4, 2), (6, 2e-4, 3)]:
        walk(Sklearn(ElasticNet(alpha), features=[momentum]), cache=tmp_path)(short)
        assert len(fits) == total


def test_a_damaged_fold_is_fitted_again(panel, tmp_path):
    scores = walk(cache=tmp_path)(panel)
    next(tmp_path.glob("*/*.npy")).write_bytes(b"")
    with pytest.warns(qg.QuantgenWarning, match="fitted again"):
        assert walk(cache=tmp_path)(panel).equals(scores)
    assert walk(cache=tmp_path)(panel).equals(scores)


def test_a_period_after_a_long_gap_has_no_scores(panel):
    kept = (panel.dates < "2015-12") | (panel.dates >= "2017-02")
    gappy = qg.Panel({name: panel[name][kept] for name in ("close", "signal")})
    with pytest.warns(qg.QuantgenWarning, match="2017-02-01 had too little data"):
        assert walk()(gappy).first_valid_index() == pd.Timestamp("2017-07-03")


def test_a_feature_fitted_beforehand_is_passed_on(panel):
    inner = MODEL.fit(panel.until("2016-06-30"))
    assert walk(Ridge(features=[inner])).trained_until == inner.trained_until
    assert walk(inner).trained_until is None


def test_bad_input_says_what_is_needed(panel):
    with pytest.raises(DataError, match="train='5y' needs that much history.*2015-01-05 to 2018-01-26"):
        walk(train="5y")(panel)
    with pytest.raises(DataError, match="None of the .* refits had enough data"):
        walk(train="1w")(panel)
    for options, message in [
        ({"train": 252}, "calendar span"),
        ({"retrain": "0m"}, "calendar span"),
        ({"cache": True}, "folder"),
        ({"model": Ridge}, r"write Ridge\(\)"),
        ({"model": "rank(close)"}, "takes a model"),
    ]:
        with pytest.raises(InputError, match=message):
            walk(**options)


def test_the_example_strategy_runs():
    strategy = runpy.run_path(Path(__file__).parents[2] / "backtests" / "walk_forward.py")["strategy"]
    assert len(qg.backtest(strategy, qg.datasets.sp500().since("2016")).fills) > 100


def test_a_walk_forward_can_be_a_feature_of_another(panel):
    inner = qg.WalkForward(MODEL, train="18m")
    with pytest.warns(qg.errors.QuantgenWarning, match="too little data"):
        scores = qg.WalkForward(Ridge(features=[inner]), train="1y")(panel)
    assert scores.first_valid_index() > inner(panel).first_valid_index()
    assert scores.iloc[-1].notna().all()


def test_dropping_bars_before_a_folds_warm_up_changes_no_score(panel):
    signal = qg.WalkForward(Ridge(), train="1y")
    pd.testing.assert_frame_equal(signal(panel.since("2016-01-04")).loc["2018":], signal(panel).loc["2018":], atol=1e-4)
