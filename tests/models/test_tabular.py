import dataclasses
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.linear_model import Ridge as SklearnRidge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import ExtraTreeRegressor

import quantgen as qg
from quantgen.errors import DataError, FormulaError, InputError, LookaheadError
from quantgen.models import Ridge, Sklearn, XGBoost
from quantgen.models.domains import label_weights

FEATURES = ["signal", "returns", "ts_std(returns, 10)", "volume / ts_mean(volume, 5)"]
MODELS = {
    "ridge": Ridge(features=FEATURES),
    "trees": XGBoost(features=FEATURES, trees=60, learning_rate=0.1),
    "sklearn": Sklearn(ExtraTreeRegressor(max_depth=4, min_samples_leaf=200), features=FEATURES),
}
LAST_TRAINING_DATE, FIRST_TEST_DATE = "2015-12-31", "2016-01-01"
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


@pytest.fixture(scope="module")
def panel():
    return qg.datasets.simulate(symbols=40, days=520, signal=0.2, seed=1)


@pytest.fixture(scope="module")
def past(panel):
    return panel.until(LAST_TRAINING_DATE)


def later(model, panel):
    return qg.evaluate(model, panel, start=FIRST_TEST_DATE).summary()


@each_model
def test_a_planted_signal_is_recovered(model, panel, past):
    fitted = model.fit(past)
    assert later(fitted, panel)["rank_ic"] > 0.7 * later("signal", panel)["rank_ic"] > 0.08
    assert fitted.importances.index[0] == "signal"
    assert fitted.importances.sum() == pytest.approx(1)
    assert not model.fitted and model.trained_until is None


def test_a_planted_reversal_is_recovered_from_the_default_features():
    rng = np.random.default_rng(0)
    shocks = rng.normal(0, 0.01, (522, 30))
    returns = pd.DataFrame(shocks[2:] - 0.3 * shocks[:-2], pd.bdate_range("2015-01-05", periods=520))
    panel = qg.Panel({"close": 100 * (1 + returns).cumprod()})
    for model in (Ridge(), XGBoost(trees=40, learning_rate=0.1)):
        assert later(model.fit(panel.until(LAST_TRAINING_DATE)), panel)["t_stat"] > 5


@each_model
def test_shuffled_labels_earn_nothing(model, panel):
    # Labels come from opens, which no feature reads.
    moves, daily = panel["open"].pct_change().fillna(0).to_numpy(), []
    for seed in range(10):
        opens = 100 * np.cumprod(1 + np.random.default_rng(seed).permuted(moves, axis=1), axis=0)
        shuffled = panel.assign(open=panel.frame(opens))
        fitted = model.fit(shuffled.until(LAST_TRAINING_DATE))
        daily.extend(qg.alpha.rank_ic(fitted, shuffled, start=FIRST_TEST_DATE).dropna())
    # By chance alone, the rank correlation of n values has variance 1 / (n - 1).
    assert abs(np.mean(daily)) < 3 / np.sqrt(39 * len(daily))


@each_model
def test_the_seed_decides_the_scores(model, panel, past):
    scores = model.fit(past)(panel)
    assert scores.equals(model.fit(past)(panel))
    if hasattr(model, "seed"):
        assert not scores.equals(dataclasses.replace(model, seed=1).fit(past)(panel))


@pytest.mark.parametrize("model", [Ridge(), Ridge(scaling="robust"), XGBoost(trees=10)], ids=repr)
def test_scores_are_the_same_to_the_bit_without_later_bars(model, panel, past):
    fitted = model.fit(past).in_sample()
    scores = fitted(panel)
    for row in (3, 255, 256, 400):
        assert fitted(panel.until(panel.dates[row])).equals(scores.iloc[: row + 1])


def test_default_features_are_their_formulas_across_stretches(panel, past):
    whole = Ridge(features=qg.models.default_features(past), scaling="robust").fit(past)
    default, expected = Ridge(scaling="robust").fit(past), whole(panel)
    assert list(default.coefficients.index) == list(whole.coefficients.index)
    np.testing.assert_allclose(default(panel), expected, atol=1e-6)


def test_ridge_agrees_with_scikit_learn_on_a_table_made_by_pandas(past):
    def ranks(frame):
        ranked = frame.rank(axis=1)
        return ranked.sub(ranked.mean(axis=1), axis=0).div(ranked.std(axis=1, ddof=0), axis=0).stack()

    features = pd.concat([ranks(past["signal"]), ranks(past["returns"]).fillna(0)], axis=1)
    labels = ranks(past["close"].shift(-4) / past["close"].shift(-1) - 1).dropna()
    expected = SklearnRidge(alpha=0.5 * len(labels)).fit(features.loc[labels.index], labels)
    fitted = Ridge(features=["signal", "returns"], horizon=3, fill="next_close", penalty=0.5).fit(past)
    slope, offset = np.polyfit(expected.predict(features.loc[labels.index]), labels, 1)
    np.testing.assert_allclose(fitted.coefficients, slope * expected.coef_, rtol=1e-5)
    np.testing.assert_allclose(fitted.in_sample()(past).stack(), slope * expected.predict(features) + offset, atol=1e-6)


def test_named_validation_dates_are_not_trained_on(past):
    model = Ridge(features=["signal"], penalty=1.0, horizon=5)
    fitted = model.fit(past, validation="2015-10-01", start="2015-02-01")
    cut = model.fit(past.until("2015-10-01"), start="2015-02-01")
    assert fitted.coefficients.equals(cut.coefficients)
    assert (fitted.trained_from, fitted.trained_until) == (pd.Timestamp("2015-02-02"), past.dates[-1])
    expected = qg.evaluate(fitted.in_sample()(past), past, horizon=5, start="2015-10-01").summary()["rank_ic"]
    assert fitted.summary()["validation_rank_ic"] == pytest.approx(expected)


def test_trees_stop_early_on_noise_and_grow_in_full_without_patience(past):
    noise = {"features": FEATURES[1:], "learning_rate": 0.3, "trees": 200}
    assert XGBoost(patience=20, **noise).fit(past).summary()["trees"] < 200
    assert XGBoost(patience=None, **noise).fit(past).summary()["trees"] == 200


def test_the_target_weight_is_chosen_on_validation_dates():
    home, abroad = (qg.datasets.simulate(symbols=n, days=260, signal=0.3, seed=n) for n in (20, 80))
    opposed = {"home": home, "abroad": abroad.assign(signal=-abroad["signal"])}
    for model in MODELS.values():
        pooled, mixed = model.fit(opposed), dataclasses.replace(model, target="home").fit(opposed)
        assert qg.alpha.rank_ic(pooled.in_sample(), home).mean() < 0 < qg.alpha.rank_ic(mixed.in_sample(), home).mean()
        assert mixed.summary()["target_weight"] > 0.5
    told = dataclasses.replace(MODELS["ridge"], target="home", target_weights=[0.1]).fit(opposed)
    assert told.summary()["target_weight"] == 0.1 and qg.alpha.rank_ic(told.in_sample(), home).mean() < 0


def test_a_mix_gives_the_target_its_share_of_the_loss():
    counts = {"a": 10, "b": 30, "c": 60}
    weights = label_weights(counts, "a", 0.7)
    assert [weights[name] * counts[name] for name in counts] == pytest.approx([70, 10, 20])


def test_domains_share_one_validation_date_and_their_common_fields(panel, past):
    closes = qg.Panel({"close": panel["close"].iloc[:150, :10]})
    fitted = Ridge().fit({"bars": past, "closes": closes})
    assert fitted.summary()["fill"] == "next_close"
    assert "KMID" not in fitted.importances and "RSV20" in fitted.importances
    assert fitted.trained_until == past.dates[-1]


def test_new_symbols_gaps_and_the_universe(panel, past):
    fitted = Ridge().fit(past.select(past.symbols[:20])).in_sample()
    close = panel["close"]
    close.iloc[100:200, 25] = close.iloc[:300, 26] = np.nan
    members = close.notna() | True
    members.iloc[400:, 27] = False
    fields = {name: panel[name].where(close.notna()) for name in ("open", "high", "low", "close", "volume")}
    scores = fitted(qg.Panel(fields, universe=members, sectors=panel.sectors.iloc[:30]))
    assert scores.notna().equals(close.notna() & members)


def test_a_feature_that_all_symbols_share_survives_robust_scaling(panel):
    regime = np.sign(np.sin(np.arange(520) / 9))[:, None]
    flipped = panel.assign(signal=panel["signal"] * regime, regime=panel["close"] * 0 + regime)
    model = XGBoost(features=["signal", "regime"], scaling="robust", trees=40, learning_rate=0.3, patience=None)
    assert later(model.fit(flipped.until(LAST_TRAINING_DATE)), flipped)["rank_ic"] > 0.08


def test_a_fitted_feature_passes_on_its_training_dates(panel, past):
    inner = MODELS["ridge"].fit(panel).in_sample()
    assert Ridge(features=[inner, "returns"]).fit(past).trained_until == panel.dates[-1]


def test_a_pipeline_cannot_mix_dates(past):
    centred = FunctionTransformer(lambda x: x - x.mean(axis=0))
    model = Sklearn(make_pipeline(centred, ElasticNet(alpha=0.01)), features=["signal"], scaling="robust")
    assert qg.check_lookahead(model.fit(past).in_sample(), past, cuts=1).ok


def test_a_backtest_checks_the_users_features(past):
    def tomorrow(panel):
        return panel["returns"].shift(-1)

    def table(panel):
        return {"honest": 1e6 * panel["volume"], "leak": 1e-9 * tomorrow(panel)}

    for features in (["returns", tomorrow], tomorrow, table):
        with pytest.raises(LookaheadError, match="tomorrow|table"):
            qg.backtest(qg.Strategy(Ridge(features=features).fit(past), qg.LongShort(0.2)), past)


class Spy(RegressorMixin, BaseEstimator):
    seen = []  # noqa: RUF012

    def fit(self, features, labels):
        self.seen.append(features.copy())
        return self

    def predict(self, features):
        return features[:, 0]


def test_labels_do_not_cross_the_fold():
    days = pd.bdate_range("2024-01-01", periods=10)
    close = pd.DataFrame(100 + np.random.default_rng(0).normal(size=(10, 3)), days)
    panel = qg.Panel({"close": close, "day": close * 0 + np.arange(1, 11)[:, None]})
    Spy.seen.clear()
    fitted = Sklearn(Spy(), features=["day"], scaling="robust", horizon=2, fill="next_close").fit(panel.until(days[7]))
    # The scaler saw days 1 and 2, whose labels end by the one validation date, day 5.
    centre, spread = fitted.learned["scaler"][:, 0]
    assert (centre, spread) == pytest.approx((1.5, 1.4826 * 0.5))
    assert [len(features) for features in Spy.seen] == [2 * 3, 5 * 3]
    assert (fitted.trained_from, fitted.trained_until) == (days[0], days[7])
    assert fitted(panel).iloc[7:].notna().all(axis=None)


def test_a_changed_feature_list_is_refused(past):
    names = ["signal", "returns"]
    fitted = Ridge(features=lambda panel: {name: panel[name] for name in names}).fit(past)
    names[1] = "volume"
    with pytest.raises(DataError, match=r"missing: returns; new: volume.*signal, returns"):
        fitted(past)


def test_a_missing_field_is_named(past):
    closes = qg.Panel({"close": past["close"]})
    with pytest.raises(DataError, match="need the fields high, low, open, sector, volume"):
        Ridge().fit(past.until("2015-03-01"))(closes)
    with pytest.raises(FormulaError, match="no field 'signal'"):
        MODELS["ridge"].fit(closes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: Ridge()(p), "not fitted"),
        (lambda p: Ridge().fit(p["close"]), "Expected a Panel"),
        (lambda p: Ridge().fit({}), "no domains"),
        (lambda p: Ridge(horizon=20).fit(p.until("2015-02-20")), "too little history.*27 labelled dates"),
        (lambda p: Ridge(horizon=300).fit(p), "no labels"),
        (lambda p: Ridge().fit(p.select("SIM0000")), "two or more symbols"),
        (lambda p: Ridge().fit(p, validation="2019-01-01"), "nothing to validate on.*2015-01-05 to 2015-12-29"),
        (lambda p: Ridge().fit(p, validation=2015), "validation 2015 is not a date"),
        (lambda p: Ridge(features=["ts_mean(close, 400)"]).fit(p), "No feature has a value"),
        (lambda p: Ridge(features=[]), "empty"),
        (lambda p: Ridge(features=[3]), "formula or a function"),
        (lambda p: Ridge(features=p["close"]), "computed beforehand"),
        (lambda p: Ridge(target="us").fit(p), "several domains"),
        (lambda p: Ridge(target="usa").fit({"us": p, "cn": p}), "Did you mean 'us'"),
        (lambda p: Ridge(target="a").fit({"a": p.until("2015-03-01"), "b": p}), "both sides"),
        (lambda p: Ridge(horizon=0), "horizon"),
        (lambda p: XGBoost(features=FEATURES, options={"subsample": 7}).fit(p), "subsample"),
        (lambda p: Sklearn(ElasticNet), "takes a regressor"),
        (lambda p: Sklearn(make_pipeline(StandardScaler(), LogisticRegression())), "classifier"),
        (
            lambda p: Sklearn(KNeighborsRegressor(), features="signal", target="a").fit({"a": p, "b": p}),
            "sample_weight",
        ),
    ],
)
def test_bad_input_says_what_is_needed(call, message, past):
    with pytest.raises(InputError, match=message):
        call(past)


def test_the_chart_shows_the_largest_importance_on_top(past):
    assert MODELS["ridge"].fit(past).plot().layout.yaxis.ticktext[-1] == "signal"


def test_naming_a_model_imports_no_heavy_library():
    heavy = "{'torch', 'xgboost', 'sklearn', 'skops', 'skfolio', 'statsmodels', 'plotly'}"
    code = f"import sys, quantgen as qg; qg.WalkForward(qg.models.XGBoost()); print(*{heavy} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip() == b""


def test_wrapped_features_pass_their_training_dates_on(panel, past):
    inner = MODELS["ridge"].fit(panel).in_sample()

    def several(panel, model):
        return {"model": model(panel), "returns": panel["returns"]}

    for features in ([partial(inner)], [inner.__call__], partial(several, model=inner)):
        outer = Ridge(features=features).fit(past)
        assert "in sample" in later(outer.in_sample(), panel)["notes"]
        assert outer(panel).first_valid_index() == inner.trained_until
        assert qg.WalkForward(Ridge(features=features)).trained_until == inner.trained_until


def test_a_feature_with_no_first_training_date_makes_all_earlier_dates_in_sample(panel):
    def chosen(panel):
        return {"signal": panel["signal"], "returns": panel["returns"]}

    chosen.trained_until = LAST_TRAINING_DATE
    model = Ridge(features=chosen).fit(panel, start=FIRST_TEST_DATE).in_sample()
    assert "in sample" in qg.evaluate(model, panel, end=LAST_TRAINING_DATE).summary()["notes"]
    qg.backtest(qg.Strategy(model, qg.LongShort(0.2)), panel)


def test_a_fit_that_cannot_work_says_why(past):
    for model, options, message in [
        (XGBoost(features=FEATURES, options={"objective": "binary:logistic"}), {}, "xgboost refused.*logistic"),
        (Sklearn(ElasticNet(alpha=-1), features=FEATURES), {}, "ElasticNet cannot be fitted.*alpha"),
        (MODELS["ridge"], {"start": "2030"}, "no labels from 2030 on: its last labelled date is 2015-12-29"),
    ]:
        with pytest.raises(InputError, match=message):
            model.fit(past, **options)


def test_a_model_that_learns_nothing_warns(past):
    for model in (Sklearn(ElasticNet(), features=FEATURES), Ridge(features=["close * 0"])):
        with pytest.warns(qg.errors.QuantgenWarning, match="learned nothing"):
            model.fit(past)
