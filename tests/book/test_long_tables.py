"""Tables of events that are long enough for the quick ways of reading a column."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import quantgen as qg
from quantgen.book.feeds.columns import numbered, scale_for

COUNT = 40_000
WORDS = ["", "a", "a\0", "é", "execute", "executed", "executes", "order_created", "order_deleted", "x" * 15, "y" * 8]


def table(count=COUNT):
    rng = np.random.default_rng(0)
    order = np.arange(count) // 2
    return pd.DataFrame(
        {
            "time": pd.Timestamp("2024-03-08 23:59:59.99").as_unit("ns") + pd.to_timedelta(np.arange(count) * 1_001),
            "action": np.tile(["add", "delete"], count // 2),
            "order_id": order,
            "side": np.where(order % 3, "buy", "sell"),
            "price": np.where(order % 3, 99.0, 101.0) + order % 50 / 100,
            "size": rng.integers(1, 9, count),
        }
    )


@pytest.mark.parametrize(
    "values",
    [WORDS, [*WORDS, "z" * 16], [*WORDS, None], [""], list(map(str, range(30_000))), [0, -1, 2**62], [0.5, -2.0]],
    ids=["short", "long", "null", "empty", "many", "integers", "floats"],
)
def test_values_are_numbered_in_order_of_appearance(values):
    picks = np.random.default_rng(0).integers(len(values), size=COUNT)
    for last in (0, 1, -1):  # near its end, a word's eight bytes would run past the data
        cells = pa.array([values[pick] for pick in picks] + [values[last % len(values)]])[3:]
        codes, found = numbered(cells)
        assert found.to_pylist() == list(dict.fromkeys(cells.to_pylist()))
        assert found.take(codes).equals(cells)


def test_one_fine_value_sets_the_scale():
    sizes = np.tile([0.0, 1.0, np.nan, 2.5], COUNT)
    sizes[-7] = 0.00001
    assert scale_for([sizes], spare=0) == 1e5


def test_a_long_table_reads_as_its_short_parts_do():
    frame = table().assign(symbol=np.repeat(["B", " B", "A", "C"], COUNT // 4), venue=np.arange(COUNT) // 2 % 2)
    whole, parts = qg.book.read(frame), qg.book.read([frame[:25_000], frame[25_000:]])
    assert [(each.symbol, each.venue) for each in whole.instruments] == [(a, b) for a in "BAC" for b in "01"]
    pd.testing.assert_frame_equal(whole.to_frame(), parts.to_frame())


@pytest.mark.parametrize("count", [10, COUNT])
def test_events_do_not_change_with_the_table(count):
    frame = table(count).assign(time=np.arange(count), side=1)
    arrays = {name: column.to_numpy(copy=True) for name, column in frame.items()}
    events = qg.book.read(pd.DataFrame(arrays, copy=False))
    before = events.to_frame().copy()
    for array in arrays.values():
        array[:] = array[-1]
    pd.testing.assert_frame_equal(events.to_frame(), before)


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_times_keep_their_nanoseconds_however_they_are_written(zone):
    frame = table(20_000)
    wanted, text = frame["time"].dt.tz_localize(zone or "UTC"), frame["time"].astype("str")
    for source in (frame, frame.assign(time=text), frame.assign(date=text.str[:10], time=text.str[11:])):
        assert_array_equal(qg.book.read(qg.data.File(source, timezone=zone)).stream.time, wanted.astype("int64"))


def test_a_time_that_the_clocks_skip_is_refused():
    frame = table(2).assign(date="2024-03-10", time=["01:59:59.5", "02:00:00.5"])
    with pytest.raises(qg.QuantgenError, match="skipped or repeated"):
        qg.book.read(qg.data.File(frame, timezone="America/New_York"))
