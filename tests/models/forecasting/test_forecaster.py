"""What the forecaster learns, on simulated series."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from statsmodels.tsa.arima.model import ARIMA

import quantgen as qg
from quantgen.errors import DataError, InputError
from quantgen.models import Forecaster
from quantgen.models.forecasting import forecasters
from tests.models.forecasting.samples import arma, mixed

TABLE = mixed().set_axis(pd.bdate_range("2020-01-01", periods=60, tz="Asia/Tokyo"))


@pytest.fixture(scope="module")
def fitted():
    return Forecaster(horizon=5, quantiles=[0.05, 0.5, 0.95]).fit(TABLE.iloc[:50])


@pytest.fixture(scope="module")
def evaluated():
    return Forecaster(horizon=3).evaluate(mixed(260, 6), split=160)


def test_a_row_for_each_series_and_step_and_a_column_for_each_quantile(fitted):
    forecasts = fitted.predict()
    assert list(forecasts.index) == [(name, step) for name in TABLE for step in range(1, 6)]
    assert forecasts.index.names == ["series", "step"] and list(forecasts) == [0.05, 0.5, 0.95]
    assert (np.diff(forecasts) > 0).all()
    assert_allclose(fitted.weights.sum(axis=1), 1)
    assert_allclose(fitted.predict(model="last value")[0.5], TABLE.iloc[49].repeat(5))
    parts = sum(fitted.predict(model=name).stack() * weight for name, weight in fitted.weights.items())
    assert_allclose(np.sort(parts.to_numpy().reshape(-1, 3)), forecasts)
    assert fitted.trained_until == TABLE.index[49] and fitted.fallbacks.empty


def test_a_heavy_penalty_gives_every_series_step_and_quantile_the_same_weights():
    weights = Forecaster(horizon=2, penalties=1e6).fit(TABLE).weights
    assert np.ptp(weights.to_numpy(), axis=0).max() < 1e-5
    assert np.ptp(Forecaster(horizon=2, penalties=1e-4).fit(TABLE).weights.to_numpy(), axis=0).max() > 0.1


def test_intervals_cover_for_every_step_and_kind_of_series(evaluated):
    assert evaluated.summary()["coverage"].between(0.85, 0.95).all()
    assert evaluated.summary(by="step").xs("stack", level="model")["coverage"].between(0.87, 0.93).all()
    by_series = evaluated.summary(by="series").xs("stack", level="model")["coverage"]
    assert by_series.groupby(lambda name: name[:-1]).mean().between(0.85, 0.95).all()
    assert_allclose(evaluated.calibration().loc["stack"], [0.05, 0.5, 0.95], atol=0.03)
    assert evaluated.summary().loc[["mean", "last value"], "stack_gain"].min() > 0


def test_intervals_cover_on_short_series():
    summary = Forecaster(horizon=2).evaluate(mixed(30, 25, seed=10), split=24).summary()
    assert 0.85 < summary.loc["stack", "coverage"] < 0.95


def test_the_scores_are_those_of_the_forecasts(evaluated):
    rows, levels = evaluated.forecasts.dropna(), np.array([0.05, 0.5, 0.95])
    errors = rows[["actual"]].to_numpy() - rows[levels].to_numpy()
    losses = np.where(errors > 0, levels * errors, (levels - 1) * errors).mean(axis=1)
    table = mixed(260, 6)
    units = table.diff().abs().expanding().mean().stack()[rows.index.droplevel("step")].to_numpy()
    assert rows.loc[(170, "ar2", 3), "actual"] == table.loc[173, "ar2"]
    assert_allclose(
        evaluated.summary().loc["stack", ["pinball", "raw_pinball", "scaled_error", "coverage"]],
        [
            (losses / units).mean(),
            losses.mean(),
            (np.abs(errors[:, 1]) / units).mean(),
            rows["actual"].between(rows[0.05], rows[0.95]).mean(),
        ],
    )
    summary = evaluated.summary()
    assert_allclose(summary["stack_gain"][1:], 1 - summary["pinball"].iloc[0] / summary["pinball"][1:], atol=1e-12)


def test_later_data_changes_no_earlier_forecast():
    table, driver = mixed(64), mixed(64, seed=7)
    table.iloc[[5, 30, 44], 1] = np.nan
    forecaster, options = Forecaster(horizon=3, clusters=2, season=4, window=44), {"split": 40, "retrain": 8}
    whole = forecaster.evaluate(table, covariates={"x": driver}, **options).forecasts.drop(columns="actual")
    other, changed = table.iloc[:55].copy(), driver.iloc[:55].copy()
    other.iloc[52:], changed.iloc[52:] = -50 * other.iloc[52:], 1e3
    other.loc[52:, "listed later"] = 1.0
    part = forecaster.evaluate(other, covariates={"x": changed}, **options).forecasts.drop(columns="actual")
    part = part.drop("listed later", level="series")
    assert_allclose(part.loc[:51], whole.loc[:51], rtol=1e-9)
    assert not np.allclose(part.loc[52], whole.loc[52])
    alone = forecaster.fit(table.iloc[:48], covariates={"x": driver})
    assert_allclose(alone.predict(), whole.loc[47], rtol=1e-12)
    assert_allclose(alone.predict(table.iloc[48:51], covariates={"x": driver}), whole.loc[50], rtol=1e-12)


def test_only_a_known_covariate_is_read_ahead():
    table, drivers = pd.DataFrame(0.1 * arma(200, 4)), pd.DataFrame(arma(202, 4, seed=1))
    table += drivers.iloc[:200]
    known = Forecaster(horizon=2, known="x").fit(table, covariates={"x": drivers})
    assert np.abs(known.predict()[0.5].to_numpy() - drivers.iloc[200:].T.stack().to_numpy()).mean() < 0.3
    assert known.importances.index[0] == "x" and known.importances.sum() == pytest.approx(1)
    unknown = Forecaster(horizon=2).fit(table, covariates={"x": drivers})
    assert_frame_equal(unknown.predict(), Forecaster(horizon=2).fit(table, covariates={"x": drivers[:200]}).predict())
    assert "x (lagged)" in unknown.importances
    with pytest.raises(DataError, match="'x' is said to be known, but has values for 1 of the 2 steps after 200"):
        known.predict(drivers[:201], covariates={"x": drivers})


def test_a_trend_and_a_season_are_carried_on():
    steps = np.arange(108)
    truth = pd.DataFrame(
        {"trend": 10 + 2.0 * steps, "season": 50 + 10 * np.sin(steps * np.pi / 6) + 8 * (steps % 12 == 11)}
    )
    table = (truth + 0.3 * arma(108, 2)).set_axis(pd.period_range("2010-01", periods=108, freq="M"))
    forecasts = Forecaster(horizon=12).fit(table.iloc[:96].drop(table.index[40])).predict()
    assert_allclose(forecasts[0.5], truth.iloc[96:].T.stack(), atol=2)


def test_intervals_widen_in_turbulence_and_after_missing_values():
    table = pd.DataFrame(arma(200, 3)).cumsum()
    table[1] = (table[1].diff() * np.where(table.index < 180, 1, 5)).cumsum()
    table.iloc[-8:, 2] = np.nan
    widths = Forecaster().fit(table).predict().pipe(lambda bands: bands[0.95] - bands[0.05]).to_numpy()
    assert widths[1:].min() > 2 * widths[0]


def test_clusters_tell_kinds_of_series_apart():
    table = mixed(60, 4).filter(regex="walk|noise")
    assert Forecaster(clusters=2).fit(table).groups.tolist() == [0] * 4 + [1] * 4


def test_arima_finds_the_order_and_the_estimates_of_statsmodels():
    series = arma(600, 1, ar=[0.8], ma=[0.5])[:, 0]
    d, mean, ar, second, ma = forecasters.fit_arima(series)
    assert (d, mean, second) == (0, pytest.approx(series.mean()), 0)
    assert_allclose([ar, ma], ARIMA(series - mean, order=(1, 0, 1), trend="n").fit().params[:2], atol=0.005)


def test_an_arima_that_does_not_converge_gives_the_last_value_and_is_listed(monkeypatch):
    monkeypatch.setattr(forecasters, "_MOST_ITERATIONS", 1)
    model = Forecaster(horizon=2).fit(pd.DataFrame({"hard": arma(200, 1, ar=[0.85], ma=[0.6])[:, 0]}))
    assert model.fallbacks.to_dict("index") == {"hard": {"model": "arima", "reason": "did not converge"}}
    assert_frame_equal(model.predict(model="arima"), model.predict(model="last value"))


def test_bad_series_get_their_last_value_and_change_no_other(fitted):
    rows = np.arange(50.0)
    bad = {
        "short": np.where(rows < 45, np.nan, rows),
        "single": np.where(rows < 49, np.nan, 4.0),
        "constant": 7.0,
        "gappy": np.where(rows % 2, np.nan, rows),
        "mostly zero": np.where(rows % 7 == 3, 9.0, 0.0),
        "no values": np.nan,
    }
    with pytest.warns(qg.QuantgenWarning, match=r"6 series get their last value: short \(short\)"):
        model = Forecaster(horizon=5).fit(TABLE.iloc[:50].assign(**bad))
    assert model.fallbacks["reason"].to_dict() == {name: name for name in bad} | {"single": "short"}
    forecasts = model.predict()
    assert_allclose(forecasts[0.5].loc[list(bad)], np.repeat([49, 4, 7, 48, 0, np.nan], 5), atol=1e-12)
    assert forecasts.drop("no values", level="series").notna().all(axis=None)
    assert (forecasts.loc["constant"] == 7).all(axis=None) and (forecasts.loc["mostly zero"] >= 0).all(axis=None)
    assert (forecasts.loc["short", 0.95] > 49).all()
    assert_allclose(forecasts.loc[list(TABLE)], fitted.predict(), rtol=1e-6)
    assert len(model.plot(["no values", "single"]).data) == 8


@pytest.mark.parametrize("rows", [1, 2, 12, 13, 16])
def test_a_table_of_any_length_gets_forecasts(rows, recwarn):
    table = mixed(16).assign(line=np.arange(16.0), huge=1e200 * mixed(16)["walk0"], flip=[1, 2] * 8).iloc[:rows]
    forecasts = Forecaster(horizon=20, quantiles=[0.9, 0.1]).fit(table).predict()
    assert list(forecasts) == [0.1, 0.9] and np.isfinite(forecasts).all(axis=None)
    assert [type(each.message) for each in recwarn] == [qg.QuantgenWarning] * (rows < 12)


def test_threads_change_nothing(fitted, monkeypatch):
    monkeypatch.setenv("QUANTGEN_THREADS", "2")
    assert_allclose(Forecaster(horizon=5).fit(TABLE.iloc[:50]).predict(), fitted.predict(), rtol=1e-6)


def test_a_saved_model_forecasts_alike(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    loaded = qg.models.load(tmp_path / "model")
    assert_frame_equal(loaded.predict(), fitted.predict())
    assert_frame_equal(loaded.predict(TABLE), fitted.predict(TABLE.iloc[50:]))
    with pytest.raises(InputError, match="fitted up to 2020-03-10"):
        loaded.predict(TABLE.iloc[:40])


def test_charts_and_pages_show_names_as_text(evaluated):
    model = Forecaster(horizon=2).fit(TABLE.rename(columns={"ar0": "<b>x</b>"}))
    figure = model.plot("<b>x</b>")
    assert figure.layout.annotations[0].text == "&lt;b&gt;x&lt;/b&gt;"
    assert_allclose(figure.data[2].y[1:], model.predict().loc["<b>x</b>", 0.95])
    low, *_, actual = evaluated.plot("ar1", step=2).data
    assert low.x[0] == 161 and low.y[0] == evaluated.forecasts.loc[(159, "ar1", 2), 0.05] and actual.x[-1] == 259
    assert "Held out pinball" in model._repr_html_() and "Coverage should be 90%" in evaluated._repr_html_()
