"""A day and a time of day in separate columns, however each is written."""

import pandas as pd
import pytest

import quantgen as qg
from quantgen.errors import DataError

ZONE = "America/New_York"
TIMES = pd.Series(pd.to_datetime(["2024-06-03 09:30:00", "2024-06-03 15:59:01", "2024-06-04 00:31:02"]))
PASSED = TIMES - TIMES.dt.normalize()
DAYS = {"text": TIMES.dt.strftime("%Y-%m-%d"), "number": [20240603, 20240603, 20240604], "typed": TIMES.dt.date}
CLOCKS = {
    "text": TIMES.dt.strftime("%H:%M:%S"),
    "typed": TIMES.dt.time,
    "number": [93000, 155901, 3102],
    "number as floats": [93000.0, 155901.0, 3102.0],
    "nanoseconds": PASSED.dt.as_unit("ns").astype("int64"),
    "since 1970": TIMES.dt.tz_localize(ZONE).dt.as_unit("ms").astype("int64"),
    **{unit: PASSED.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")},
}


def events(**times):
    table = pd.DataFrame(times).assign(side="bid", price=9.0, size=[1, 2, 3])
    return qg.book.replay(qg.data.File(table, timezone=ZONE))["time"]


def snapshots(**times):
    table = pd.DataFrame(times).assign(bid_price_1=9.0, bid_size_1=1, ask_price_1=10.0, ask_size_1=1)
    return qg.book.read_snapshots(qg.data.File(table, timezone=ZONE))["time"]


@pytest.mark.parametrize("read", [events, snapshots])
@pytest.mark.parametrize("clock", CLOCKS)
def test_every_spelling_gives_the_same_times(read, clock):
    for day in DAYS.values():
        assert read(date=day, time=CLOCKS[clock]).tolist() == TIMES.dt.tz_localize(ZONE).tolist()


def test_events_may_count_seconds_after_midnight():
    found = events(date=DAYS["number"], time=PASSED.dt.total_seconds() + 0.25)
    assert found.tolist() == (TIMES + pd.Timedelta("250ms")).dt.tz_localize(ZONE).tolist()


@pytest.mark.parametrize("read", [events, snapshots])
def test_awkward_days_and_clocks(read):
    def last(**times):
        return str(read(**times).iloc[-1].tz_localize(None))

    for day in ("06/03/2024", 202406, "2024-07-01"):
        assert last(date=[day] * 3, time=CLOCKS["since 1970"]) == "2024-06-04 00:31:02"
    day, changing = ["2024-06-03"] * 3, pd.DatetimeIndex(["2024-03-10"] * 3, tz=ZONE)
    assert last(date=day, time=[80000.0, 81500.0, 83000.0]) == "2024-06-03 08:30:00"
    assert last(date=day, time=pd.to_timedelta([22, 23, 25], "h")) == "2024-06-04 01:00:00"
    assert last(date=day, time=["09:30:00.123456789"] * 3) == "2024-06-03 09:30:00.123456789"
    for clock in (["18:00:00"] * 3, pd.to_timedelta([18] * 3, "h"), [180000, 180000, 180000]):
        assert last(date=changing, time=clock) == "2024-03-10 18:00:00"
    for unknown in (34_200_000_000, 93_000_000_000_000):
        with pytest.raises(DataError, match="whose unit cannot be told"):
            read(date=day, time=[unknown] * 3)


@pytest.mark.parametrize("first", [1, 1800])
def test_a_duration_is_never_taken_for_a_count_in_another_unit(first):
    passed = pd.to_timedelta([first, first + 1, first + 2], "s").as_unit("s")
    assert events(time=passed).tolist() == (pd.Timestamp(0, tz="UTC") + passed).tolist()


@pytest.mark.parametrize("read", [events, snapshots])
def test_times_of_day_without_a_day_are_refused(read):
    with pytest.raises(DataError, match="such as 09:30:00, and no column has the day"):
        read(time=CLOCKS["text"])
