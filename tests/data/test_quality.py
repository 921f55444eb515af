import numpy as np
import pandas as pd
import pytest

from quantgen import QuantgenWarning
from quantgen.data import datasets, load
from quantgen.errors import DataError
from tests.data.samples import DAYS, assert_values, bars, closes, issues_of, load_faulty, write


def with_second(price):
    return pd.DataFrame({"date": DAYS[[0, 1, 1, 2, 3]], "symbol": "A", "close": [10, 11, price, 10, 10]})


def test_an_exact_duplicate_is_dropped_and_reported():
    with pytest.warns(QuantgenWarning, match=r"1 issue: duplicate \(1\)") as caught:
        panel = load(with_second(11))
    assert len(caught) == 1
    assert_values(panel["close"], [10, 11, 10, 10])
    assert panel.issues[["symbol", "date", "row", "action"]].to_numpy().tolist() == [["A", DAYS[1], 3, "dropped"]]


def test_conflicting_duplicates_need_a_rule():
    with pytest.raises(DataError, match="A has conflicting bars on 2024-03-05.*11 .*11.5 .*on_duplicate="):
        load(with_second(11.5))
    kept = [load_faulty(with_second(11.5), on_duplicate=rule)["close"].iloc[1, 0] for rule in ("first", "last")]
    assert kept == [11, 11.5]


def test_faults_are_reported_with_file_row_symbol_and_action(tmp_path):
    rows = [
        "04,A,11,9,10",
        "05,A,9,11,10.1",
        "06,A,11,9,0",
        "07,A,5.2,4,5",
        "09,A,5.2,4,5.3",
        "xx,A,6,4,5",
        "11,,6,4,5",
    ]
    path = write(tmp_path, "Prices\n\ndate,symbol,high,low,close\n" + "".join(f"2024-03-{row}\n" for row in rows))
    panel = load_faulty(path, market="us")
    found = panel.issues.set_index("kind")
    expected = {"high below low": 5, "zero or negative price": 6, "gap": 6, "likely split": 7, "outside range": 8}
    for kind, row in expected.items():
        assert found.loc[kind, ["file", "row", "symbol"]].tolist() == [str(path), row, "A"]
    assert found.loc[["unreadable date", "no symbol"], "row"].tolist() == [9, 10]
    assert found.loc[["off calendar", "missing day"], "date"].dt.day.tolist() == [9, 8]
    assert_values(panel["close"], [10, 10.1, np.nan, 5, 5.3])
    assert_values(panel["high"], [11, np.nan, 11, 5.2, 5.2])


def test_stale_runs_and_a_partial_last_day():
    moving = [1, 1.1, 1, 1.1, 1, 1.1, np.nan]
    panel = load_faulty(closes(A=[1.1, 1, 1, 1, 1, 1, 1.1], B=moving, C=moving))
    assert panel.issues[["kind", "date"]].to_numpy().tolist() == [["partial last day", DAYS[6]], ["stale run", DAYS[1]]]


def test_a_universe_that_nobody_leaves_is_noted():
    close = datasets.simulate(symbols=20, days=800)["close"]
    assert "Survivors only" in load_faulty(close).notes[0]
    close.iloc[400:, :2] = np.nan
    assert load(close).notes == ()


def test_volume_units():
    table = bars(symbol="600000.SH", close=[10, 10.1], volume=[12.34, 56.78])
    assert len(issues_of(load_faulty(table), "volume in lots")) == 1
    assert_values(load(table, volume_unit=100)["volume"], [1234, 5678])


@pytest.mark.parametrize(
    ("stamp", "market"),
    [
        ("2024-03-03T23:00Z", "XASX"),
        ("2024-03-04T00:00Z", "us"),
        ("2024-03-04T21:00Z", "us"),
        ("2024-03-04 00:00+05:30", None),
        ("2024-03-04 16:00", "us"),
    ],
)
def test_daily_bars_take_the_exchanges_date(tmp_path, stamp, market):
    assert list(load(write(tmp_path, f"date,close\n{stamp},10\n"), market=market).dates) == [pd.Timestamp("2024-03-04")]


def test_utc_stamps_on_sundays_need_a_market():
    with pytest.raises(DataError, match="Sundays.*market="):
        load(pd.Series([1, 1.1], pd.to_datetime(["2024-03-03T23:00Z", "2024-03-04T23:00Z"])))


def test_intraday_times_are_the_markets_unless_told(tmp_path):
    path = write(tmp_path, "<DATE>,<TIME>,<CLOSE>\n20240304,93000,10\n20240304,93500,11\n")
    assert load(path, market="us").dates[0] == pd.Timestamp("2024-03-04 14:30Z")
    assert load(path, market="us", timezone="UTC").dates[0] == pd.Timestamp("2024-03-04 09:30Z")
    with pytest.warns(QuantgenWarning, match="time zone"):
        load(path)
    with pytest.raises(DataError, match="clocks change.*timezone="):
        load(write(tmp_path, "time,close\n2024-03-10 02:30,1\n2024-03-10 02:35,1\n"), market="us")
