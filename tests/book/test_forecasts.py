import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantgen.errors import QuantgenError, QuantgenWarning
from tests.naive.forecasts import align_forecast

START = pd.Timestamp("2024-01-02 15:00", tz="UTC")


def stamped(seconds, **columns):
    return pd.DataFrame({"time": START + pd.to_timedelta(list(seconds), unit="s"), **columns})


def test_only_the_last_row_of_a_timestamp_gets_that_timestamps_forecast():
    forecast = stamped([1, 2, 2, 4], forecast=[1.0, 2.0, 3.0, np.nan])
    aligned = align_forecast(forecast, stamped([0, 1, 2, 2, 2, 3, 4]))
    np.testing.assert_array_equal(aligned, [np.nan, 1, 1, 1, 3, 3, np.nan])


@given(
    st.lists(st.tuples(st.integers(0, 6), st.sampled_from("AB")), min_size=1, max_size=12),
    st.lists(st.tuples(st.integers(0, 6), st.sampled_from("AB")), max_size=8),
)
def test_a_row_gets_the_latest_forecast_that_no_later_row_could_have_shaped(rows, made):
    made = [(-1, "A"), (-1, "B"), *made]
    expected = []
    for at, (time, symbol) in enumerate(rows):
        later = [other for other, name in rows[at + 1 :] if name == symbol]
        usable = [
            (when, value)
            for value, (when, name) in enumerate(made)
            if name == symbol and when <= time and all(when < other for other in later)
        ]
        expected.append(max(usable)[1])
    book, forecast = (stamped([time for time, _ in each], symbol=[name for _, name in each]) for each in (rows, made))
    assert align_forecast(forecast.assign(forecast=range(len(made))), book).tolist() == expected


def test_a_series_in_another_zone_and_unit_serves_every_venue():
    series = pd.Series([-1, 1], stamped([0, 2])["time"].dt.tz_convert("Asia/Tokyo").dt.as_unit("s").rename(None))
    book = stamped([1, 1, 2, 2], symbol="A", venue=[39, 41, 39, 41])
    assert align_forecast(series, book).tolist() == [-1, -1, 1, 1]
    by_venue = stamped([0], symbol="A", venue="41", forecast=1.0).set_index(["time", "symbol"])
    np.testing.assert_array_equal(align_forecast(by_venue, book), [np.nan, 1, np.nan, 1])


@pytest.mark.parametrize(
    ("forecast", "message"),
    [
        ([1, 2], "not list"),
        (pd.Series([1.0, 2.0]), "column called time"),
        (stamped([0], symbol="A", score=1.0), "column called forecast"),
        (stamped([0], symbol="A", forecast="up"), "signed number"),
        (stamped([0, 1], symbol="A", forecast=[0, np.inf]), "Row 1 .* infinite"),
        (stamped([0, np.nan], symbol="A", forecast=1), "Row 1 .* no time"),
        (stamped([0], forecast=1), "needs a symbol column"),
        (stamped([0], symbol="Z", forecast=1), "is for Z, and the book holds A, B"),
        (pd.DataFrame({"time": ["2024-01-02"], "forecast": 1}), "pd.to_datetime"),
        (pd.DataFrame({"time": [pd.Timestamp("2024-01-02")], "forecast": 1}), "Give both a zone"),
    ],
)
def test_a_forecast_that_cannot_be_placed_is_refused(forecast, message):
    with pytest.raises(QuantgenError, match=message):
        align_forecast(forecast, stamped([0, 1], symbol=["A", "B"]))


def test_a_forecast_that_starts_after_the_book_is_pointed_out():
    with pytest.warns(QuantgenWarning, match="after the book ends"):
        assert np.isnan(align_forecast(stamped([9], forecast=1), stamped([0, 1]))).all()
