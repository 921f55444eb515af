"""Labels, weights and the default features. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import quantgen as qg
from quantgen.errors import DataError, InputError
from quantgen.models import Labels, Network, Ridge, Sklearn, Training, XGBoost, default_features
from quantgen.models.tabular.inputs import DefaultInputs
from tests.models.test_networks import Linear

PANEL = qg.datasets.simulate(symbols=24, days=160, signal=0.5, sectors=3, seed=2)


def ranks(table):
    found = table.rank(axis=1)
    return found.sub(found.mean(axis=1), axis=0).div(found.std(axis=1, ddof=0), axis=0)


def returns(horizon):
    return PANEL["close"].shift(-1 - horizon) / PANEL["close"].shift(-1) - 1


def labels_of(panel=PANEL, fill="next_close", **options):
    return panel.frame(Labels(**options).arrays(panel, fill, 1)[0])


def test_several_horizons_give_the_rank_of_their_mean_rank():
    expected = (returns(1).rank(axis=1) + returns(5).rank(axis=1)).iloc[:-6]
    found = labels_of(horizons=[5]).iloc[:-6]
    assert (np.diff(np.take_along_axis(expected.to_numpy(), np.argsort(found.to_numpy()), axis=1)) >= 0).all()
    np.testing.assert_allclose(found.std(axis=1, ddof=0), 1, atol=0.01)


def test_the_longest_horizon_purges_the_training_dates():
    def fit(panel):
        return Ridge(features=["signal", "returns"], labels=Labels(horizons=10), penalty=1).fit(panel, validation=first)

    first, opens = PANEL.dates[100], PANEL["open"].copy()
    opens.iloc[101:] *= np.random.default_rng(0).uniform(0.9, 1.1, opens.iloc[101:].shape)
    model = fit(PANEL)
    assert model.coefficients.equals(fit(PANEL.assign(open=opens)).coefficients)
    assert (model.summary()["examples"], model.trained_until) == (90 * 24, PANEL.dates[-1])


def test_neutralised_labels_rank_the_residuals():
    row, design = 50, pd.get_dummies(PANEL.sectors).assign(size=np.log(PANEL["volume"].iloc[50]))
    plain = ranks(returns(1)).iloc[row]
    residuals = plain - LinearRegression().fit(design, plain).predict(design)
    assert labels_of(neutralize=["sector", "log(volume)"]).iloc[row].rank().equals(residuals.rank())


def test_a_model_does_not_learn_what_is_neutralised():
    def strength(**options):
        return abs(Ridge(features=["signal"], labels=Labels(**options)).fit(PANEL).coefficients.item())

    assert strength(neutralize="rank(signal)") < 0.2 * strength()


@pytest.mark.parametrize(("fill", "row"), [("next_close", 4), ("next_open", 4), ("same_close", 5)])
def test_a_fill_at_a_price_limit_has_no_label(fill, row):
    dates, symbols = pd.bdate_range("2019-03-04", periods=10), ["SH600000", "SH600001", "SH600002", "SH600003"]
    moves = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, (10, 4)), dates, symbols)
    moves.iloc[5, :2] = 0.1, -0.1
    close = 10 * (1 + moves).cumprod()
    panel = qg.Panel({"open": close, "close": close}, market="cn")
    dropped = labels_of(panel, fill).isna() & labels_of(panel, fill, tradable=False).notna()
    assert np.argwhere(dropped).tolist() == [[row, 0], [row, 1]]


@pytest.mark.parametrize(
    "make",
    [
        Ridge,
        lambda **options: XGBoost(trees=20, **options),
        lambda **options: Sklearn(LinearRegression(), **options),
        lambda **options: Network(Linear, lookback=1, training=Training(epochs=1, learning_rate=0.05), **options),
    ],
)
def test_weights_decide_between_dates_that_disagree(make):
    sign = PANEL.frame(np.where(np.arange(160) % 3, 1.0, -1.0)[:, None] * np.ones(24))
    panel = PANEL.assign(turned=PANEL["signal"] * sign, rare=(sign < 0) * 500.0 + 10)

    def lean(**options):
        scores = make(features=["turned"], labels=Labels(**options)).fit(panel).in_sample()(panel)
        return scores.corrwith(panel["turned"], axis=1).mean()

    assert lean() > 0.5 and lean(weights="rare") < -0.5


def test_only_the_ratios_of_weights_matter():
    first, second = (
        XGBoost(features=["signal"], trees=5, labels=Labels(weights=text)) for text in ("volume", "volume * 1024")
    )
    assert_frame_equal(first.fit(PANEL).in_sample()(PANEL), second.fit(PANEL).in_sample()(PANEL))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Labels(horizons=[0]), "horizons"),
        (lambda: Labels(weights=PANEL["volume"]), "panel.assign"),
        (lambda: Labels(neutralize="sector +"), "Formula error"),
        (lambda: Labels(tradable="no"), "True or False"),
        (lambda: Ridge(labels={"horizons": [5]}), "Labels"),
        (lambda: labels_of(weights="returns"), "None may be negative"),
        (lambda: Ridge(labels=Labels(weights="0")).fit(PANEL), "no labels"),
        (lambda: Sklearn(KNeighborsRegressor(), labels=Labels(weights="volume")).fit(PANEL), "sample_weight"),
    ],
)
def test_bad_labels_say_what_is_needed(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_the_default_features_follow_the_fields():
    whole, closes = default_features(PANEL.assign(float_mv=PANEL["close"])), qg.Panel({"close": PANEL["close"]})
    assert list(whole)[:158] == list(qg.alpha.alpha158(PANEL.assign(vwap=PANEL["close"])))
    assert {"TURNOVER20", "SIZE", "INSECTOR5", "NIGHT20", "MOMENTUM240", "MARKET1"} <= whole.keys()
    assert whole.keys() - default_features(PANEL).keys() == {
        "SIZE",
        "TURNOVER1",
        "TURNOVER5",
        "TURNOVER20",
        "TURNOVER60",
    }
    assert default_features({"whole": PANEL, "closes": closes}) == default_features(closes)
    read = {field for text in default_features(closes).values() for field in qg.Formula(text).fields}
    assert read == {"close", "raw_close", "returns"}


def test_default_features_in_stretches_equal_their_formulas_on_the_whole_panel():
    panel = qg.datasets.simulate(symbols=8, days=600, sectors=2)
    formulas, rows = default_features(panel), np.array([255, 256, 512, 599])
    found = np.concatenate([*DefaultInputs(formulas, panel).map(lambda _, values: values, rows)])
    expected = np.stack([qg.Formula(text)(panel).to_numpy()[rows] for text in formulas.values()], axis=1)
    assert np.isfinite(expected[2:]).any(axis=(0, 2)).all()
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-9)


@pytest.mark.filterwarnings("ignore:The panel has no vwap")
def test_a_model_on_alpha158_needs_the_fields_that_alpha158_does():
    whole = Ridge(features=lambda panel: qg.alpha.alpha158(panel)).fit(PANEL, check=False)
    with pytest.warns(qg.QuantgenWarning, match="typical price"):
        streamed = Ridge(features=qg.alpha.alpha158).fit(PANEL)
    assert_frame_equal(streamed(PANEL), whole(PANEL))
    with pytest.raises(DataError, match="Alpha158 needs whole bars"):
        streamed(qg.Panel({"close": PANEL["close"]}))


def test_a_formula_that_all_symbols_share_is_not_ranked_away():
    sign = PANEL.frame(np.random.default_rng(0).choice([-1.0, 1.0], (160, 1)) * np.ones(24))
    panel = PANEL.assign(turned=PANEL["signal"] * sign, regime=sign)
    model = XGBoost(features=["turned", "cs_mean(regime)"], trees=40, learning_rate=0.3).fit(
        panel.until(panel.dates[99])
    )
    assert qg.evaluate(model, panel).summary()["rank_ic"] > 0.25


def test_back_adjusted_levels_never_reach_a_default_model():
    """A symbol that will split has a low adjusted price."""
    closes = qg.datasets.sp500().since("2019").until("2019-06-30")
    closes = closes.assign(close=closes["close"])  # without the first bar's return, as below
    assert closes.rescaled and "PRICE" not in default_features(closes)
    traded = Ridge().fit(qg.Panel({"close": closes["close"]}))
    split = closes.assign(close=closes["close"] * np.where(np.arange(closes.shape[1]) % 3, 1, 1 / 16))
    assert "PRICE" in traded.importances
    for model in (Ridge().fit(closes), traded):
        assert_frame_equal(model.in_sample()(split), model.in_sample()(closes))
