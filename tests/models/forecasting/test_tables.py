"""The forms that a table may take, and bad input."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import quantgen as qg
from quantgen.errors import InputError
from quantgen.models import Forecaster
from quantgen.models.forecasting.history import History
from quantgen.models.forecasting.inputs import Layout, wide_frames
from tests.models.forecasting.samples import mixed

WIDE = mixed(20).set_axis(pd.Index(range(2001, 2021), name="year"))
LONG = WIDE.rename_axis(columns="country").stack().rename("tonnes").reset_index()
MONTHS = pd.date_range("2020-01-31", periods=20, freq="ME")


def read(table, covariates=None, known=(), **layout):
    return History.of(*wide_frames(table, covariates, Layout(**layout)), known)


FORMS = {
    "years": WIDE,
    "counted": WIDE.reset_index(drop=True),
    "array": WIDE.to_numpy(),
    "newest first": WIDE.iloc[::-1],
    "column of years": WIDE.reset_index(),
    "years as text": WIDE.rename(index=str),
    "dates": WIDE.set_axis(MONTHS),
    "fortnights": WIDE.set_axis(pd.date_range("2020-01-03", periods=20, freq="14D")),
    "half years": WIDE.set_axis(pd.date_range("2020-01-01", periods=20, freq="6MS")),
    "every fifth year": WIDE.set_axis(range(1925, 2025, 5)),
    "dates as text": WIDE.set_axis(MONTHS.strftime("%d/%m/%Y")),
    "date objects": WIDE.set_axis(MONTHS.date),
    "column of dates": WIDE.assign(when=MONTHS.astype(str)).reset_index(drop=True),
    "dates in a column too": WIDE.set_axis(MONTHS).assign(date=MONTHS),
    "quarters as text": WIDE.set_axis(pd.period_range("2001Q1", periods=20, freq="Q").astype(str)),
    "nullable": WIDE.astype("Float64"),
    "two header rows": pd.concat({"US": WIDE}, axis=1),
    "tickers like headers": WIDE.reset_index(drop=True).set_axis(["T", "DAY", "ID", "Y"], axis=1),
    "long": LONG,
    "long by year": LONG.set_index("year"),
    "stacked": LONG.set_index(["country", "year"])["tonnes"],
    "stacked without names": WIDE.set_axis(MONTHS).stack(),
    "long with numbered ids": LONG.assign(country=LONG.index % 4).set_axis(["ds", "unique_id", "y"], axis=1),
    "long with more columns": LONG.rename(columns={"tonnes": "value"}).assign(unit="t", gdp=1.0),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_values(form):
    assert_allclose(read(FORMS[form]).values, WIDE)


@pytest.mark.parametrize("form", ["years", "dates", "counted", "long by year"])
def test_files_are_read(form, tmp_path):
    FORMS[form].to_csv(tmp_path / "flows.csv", sep=";", decimal=",")
    assert_allclose(read(tmp_path / "flows.csv").values, WIDE)


def test_a_long_table_may_have_several_keys_and_the_future_of_a_covariate():
    table = pd.concat([LONG.assign(flow="in"), LONG.assign(flow="out")]).assign(tariff=lambda rows: rows["year"] - 2000)
    table.loc[table["year"] > 2018, "tonnes"] = np.nan
    history = read(table.assign(gdp=table["year"]), known=["tariff"], value="tonnes")
    assert history.names[0] == "walk0 / in" and history.values.shape == (18, 8)
    assert history.known["tariff"][-1, 0] == 20 and history.lagged["gdp"][-1, 0] == 2018


def test_covariates_may_be_shared_constant_or_on_other_times():
    given = {"oil": pd.Series([1.0, 2.0], [2000, 2019]), "distance": pd.Series({"ar0": 5.0})}
    lagged = read(WIDE, given).lagged
    assert lagged["oil"][:, 3].tolist() == [1] * 18 + [2] * 2
    assert_allclose(lagged["distance"][7], [np.nan, 5, np.nan, np.nan])


@pytest.mark.parametrize("ids", [[101, 102, 103, 104], [0, 1, 2, 3]])
def test_a_constant_of_numbered_series_is_not_read_by_time(ids):
    table = pd.DataFrame(WIDE.to_numpy(), columns=ids)
    assert (read(table, {"distance": pd.Series([5.0, 6, 7, 8], ids)}).lagged["distance"] == [5, 6, 7, 8]).all()
    assert read(table, {"oil": pd.Series(range(20))}).lagged["oil"][:, 2].tolist() == list(range(20))


@pytest.mark.parametrize("form", ["periods", "text", "long"])
def test_a_quarters_figure_is_not_read_before_the_quarter_is_over(form):
    gdp = pd.Series(np.arange(20.0), pd.period_range("2019Q4", periods=20, freq="Q"))
    long = pd.DataFrame({"quarter": gdp.index, "id": "walk0", "value": gdp.to_numpy()})
    given = {"gdp": {"periods": gdp, "text": gdp.rename(index=str), "long": long}[form]}
    assert read(WIDE.set_axis(MONTHS), given).lagged["gdp"][:6, 0].tolist() == [0, 0, 1, 1, 1, 2]
    assert read(WIDE.set_axis(gdp.index), given).lagged["gdp"][:, 0].tolist() == gdp.tolist()


@pytest.mark.parametrize("frequency", ["B", "W-FRI", "ME"])
def test_a_known_covariate_on_a_finer_calendar_is_read_at_the_tables_own_steps(frequency):
    days, times = pd.date_range("2024-01-01", periods=800), pd.date_range("2024-01-01", periods=23, freq=frequency)
    given = pd.Series(np.arange(800.0), days)
    known = read(WIDE.set_axis(times[:20]), {"x": given}, ["x"]).known["x"]
    assert known[:23, 0].tolist() == given[times].tolist()


def test_an_absent_year_or_month_is_a_gap_and_a_holiday_is_not():
    for times in (WIDE.index, MONTHS):
        assert np.isnan(read(WIDE.set_axis(times).drop(times[5])).values[5]).all()
    days = pd.bdate_range("2024-07-01", periods=21).delete(3)
    assert len(read(WIDE.set_axis(days))) == 20
    assert list(read(WIDE.set_axis(days)).following(5).day) == [30, 31, 1, 2, 5]


def test_cells_that_are_no_number_are_missing():
    table = WIDE.astype(object).assign(notes="see above")
    table.iloc[3, 1], table.iloc[4, 1] = "n/a", np.inf
    with pytest.warns(qg.QuantgenWarning, match="22 cells that are no finite number"):
        assert np.isnan(read(table).values).sum(axis=0).tolist() == [0, 2, 0, 0, 20]


MISTAKES = {
    "horizon must be": lambda: Forecaster(horizon=0),
    "between 0 and 1": lambda: Forecaster(quantiles=[5, 95]),
    "Did you mean 'series'": lambda: Forecaster(penalties={"serie": 1}),
    "along series must be": lambda: Forecaster(penalties=-1),
    "not fitted": lambda: Forecaster().predict(),
    "is empty": lambda: read(WIDE.iloc[:0]),
    "no numbers": lambda: read(WIDE * np.nan),
    "take one field": lambda: read(qg.Panel({"close": WIDE.set_axis(MONTHS).abs()})),
    "transpose it": lambda: read(WIDE.T),
    "time 2001 twice.": lambda: read(pd.concat([WIDE, WIDE])),
    "time 2001 twice for walk0": lambda: read(pd.concat([LONG, LONG])),
    "columns twice: walk0": lambda: read(WIDE.iloc[:, [0, 0]]),
    "value=: tonnes, gdp": lambda: read(LONG.assign(gdp=1)),
    "times with time=": lambda: read(LONG.rename(columns={"year": "season"})),
    "Did you mean 'tonnes'": lambda: read(LONG, value="tones"),
    "name one column": lambda: read(LONG, value=["tonnes"]),
    "a column of their own": lambda: read(LONG, value="country", series="country"),
    "known= names gdp": lambda: read(WIDE, known=["gdp"]),
    "has times such as 2020-01-31": lambda: read(WIDE, {"x": WIDE.set_axis(MONTHS)}),
    "none of the table's series": lambda: read(WIDE, {"x": WIDE.add_prefix("_")}),
    "needs 12 rows before the split": lambda: Forecaster().evaluate(WIDE, split=2005),
    "whole numbers such as 2020": lambda: Forecaster().evaluate(WIDE, split="2015-01-01"),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words):
    with pytest.raises(InputError, match=words):
        MISTAKES[words]()


def test_real_trade_flows_need_no_options(real_data):
    history = read(real_data / "trade-flows" / "us-beef-and-cattle.csv.gz")
    assert history.values.shape == (33, 442) and history.times[0] == 1989
    assert history.values[0, history.names.get_loc("beef_veal / export / Japan")] == pytest.approx(821120.938)
    assert set(history.lagged) == {"gdp_usd", "us_gdp_usd", "population", "us_population"}
