"""A user's own table of snapshots."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import quantgen as qg
from quantgen.errors import DataError, QuantgenWarning
from tests.book.walks import walk

TIMES = pd.date_range("2024-01-15 09:30:03", periods=8, freq="3s")
LEVELS = np.array([[10.0, 300, 10.01, 200, 9.99, 500, 10.02, 700]]) + np.arange(8)[:, None] * [0, 100, 0, 0, 0, 0, 0, 0]
VOLUMES = np.array([0, 400, 0, 100, 300, 200, 100, 500.0])
FIELDS = [("bid", "price"), ("bid", "size"), ("ask", "price"), ("ask", "size")]


def table(name=lambda side, field, level: f"{side}_{field}_{level}", **columns):
    levels = pd.DataFrame(LEVELS, columns=[name(*each, level) for level in (1, 2) for each in FIELDS])
    columns = {"time": TIMES, "symbol": "000001", "last": 10.0, "volume": VOLUMES} | columns
    return pd.concat([pd.DataFrame({name: each for name, each in columns.items() if each is not None}), levels], axis=1)


CLEAN = qg.book.read_snapshots(table())


def test_it_has_the_columns_of_a_replay():
    assert list(CLEAN.columns) == list(
        qg.book.replay(qg.book.simulate(symbols=1, days=1, events=500), levels=2).columns
    )
    np.testing.assert_array_equal(CLEAN.loc[:, "bid_price_0":"ask_size_1"], LEVELS)
    assert CLEAN["time"].tolist() == TIMES.tz_localize("UTC").tolist()
    assert CLEAN["trade_size"].tolist() == VOLUMES.tolist()
    assert CLEAN["trade_price"].isna().tolist() == (VOLUMES == 0).tolist()
    assert set(CLEAN["symbol"]) == {"000001"}


@pytest.mark.parametrize(
    "name",
    [
        lambda side, field, level: f"{side}_{field}_{level - 1}",
        lambda side, field, level: f"{side.title()}{'Price' if field == 'price' else 'Volume'}{level}",
        lambda side, field, level: f"{side}s[{level - 1}].{'price' if field == 'price' else 'amount'}",
        lambda side, field, level: f"{side[0]}{'p' if field == 'price' else 'v'}{level}",
        lambda side, field, level: f"{side}{level}" if field == "price" else f"{side[0]}size{level}",
        lambda side, field, level: f"L{level}-{side.upper()} {field.upper()}",
        lambda side, field, level: f"{'买卖'[side == 'ask']}{'一二'[level - 1]}{'价量'[field == 'size']}",
    ],
)
def test_levels_go_by_many_names(name):
    assert_frame_equal(qg.book.read_snapshots(table(name)), CLEAN)


@pytest.mark.parametrize(
    "columns",
    [
        {"time": TIMES.strftime("%H:%M:%S"), "Date": "15.01.2024"},
        {"time": TIMES.strftime("%H%M%S").astype(int), "TradingDay": 20240115},
        {"time": 1000 * TIMES.strftime("%H%M%S").astype(int), "date": "2024-01-15"},
        {"time": None, "seconds": 34_203 + 3 * np.arange(8), "date": "2024-01-15"},
        {"time": TIMES.as_unit("ms").asi8},
        {"time": TIMES.strftime("%Y%m%d%H%M%S").astype(int)},
        {"time": 1000 * TIMES.strftime("%Y%m%d%H%M%S").astype(int)},
        {"time": None, "quote_time": TIMES.strftime("%H:%M:%S"), "date": "2024-01-15"},
        {"time": ((34_203 + 3 * np.arange(8)) / 86_400).round(7), "date": "2024-01-15"},
        {"time": TIMES - pd.Timedelta("1s"), "UpdateMillisec": 1000},
        {"symbol": None, "SecurityID": "000001"},
        {"volume": VOLUMES.cumsum() + 9_000},
        {"volume": None, "amount": 10 * VOLUMES},
    ],
    ids=lambda columns: " ".join(columns),
)
def test_times_and_trades_as_people_save_them(columns, tmp_path):
    text = table(**columns).to_csv(sep=";", decimal=",", index=False)
    (tmp_path / "book.csv").write_text(f"Level 2 export\n\n{text}\n")
    assert_frame_equal(qg.book.read_snapshots(tmp_path / "book.csv"), CLEAN)


def test_newest_first_a_file_for_each_symbol_a_zone_and_other_columns(tmp_path):
    for name in ("AAA", "BBB"):
        table(symbol=None, mood=np.arange(8))[::-1].to_csv(tmp_path / f"{name}.csv", index=False)
    book = qg.book.read_snapshots(qg.data.File(tmp_path, timezone="Asia/Shanghai"), symbols="BBB", levels=1)
    assert book["time"].tolist() == TIMES.tz_localize("Asia/Shanghai").tolist()
    assert (book["mood"].tolist(), set(book["symbol"])) == (list(range(8)), {"BBB"})
    assert "bid_price_1" not in book


def test_a_replay_that_was_saved_reads_back_the_same(tmp_path):
    rows = qg.book.replay(qg.book.simulate(symbols=2, days=1, events=500), levels=2)
    rows.to_parquet(tmp_path / "rows.parquet")
    assert_frame_equal(qg.book.read_snapshots(tmp_path / "rows.parquet"), rows)


def test_faults_are_counted_or_refused_by_row():
    faulty = table(time=[*TIMES[:7].astype(str), "never"])
    faulty.loc[1, "bid_size_2"], faulty.loc[3, "bid_price_1"] = -5, 11
    faulty.loc[6, "ask_price_2"] = 10.0
    faulty.loc[5, ["ask_price_2", "ask_size_2"]] = 0
    with pytest.warns(QuantgenWarning, match="first in row 4"):
        book = qg.book.read_snapshots(faulty)
    assert book.attrs["issues"] == {"unreadable row": 1, "unusable row": 2, "crossed book": 1}
    assert np.flatnonzero(book[["bid_price_1", "ask_price_1"]].isna().any(axis=1)).tolist() == [1, 5, 6]
    with pytest.raises(DataError, match="row 2: unusable row"):
        qg.book.read_snapshots(faulty, strict=True)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (table().drop(columns="ask_size_2"), "no column is the ask size of level 2"),
        (table(BidQty1=5), "'BidQty1', 'bid_size_1' could each be"),
        (table(time=34_203 + np.arange(8)), "no column has the day"),
        (table(time=34_275 + np.arange(8), date="2024-01-15"), "34275, which is no sure time of day"),
        (table(time=34_203 + np.arange(8), date="2024-01-15"), "34203, which is no sure time of day"),
        (table(time=None, date="2024-01-15"), "no known time of day"),
        (table(time=TIMES[:4].repeat(2), symbol=None, papier=[*"AB"] * 4), "'papier' tells them apart"),
        (table(time=TIMES + pd.to_timedelta([12] * 4 + [0] * 4, "h")), "row 5: the time falls from the evening"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_ambiguous_is_named(given, message):
    with pytest.raises(DataError, match=message):
        qg.book.read_snapshots(given)


def test_nothing_is_measured_across_a_lunch_break():
    book = walk(symbols=1, days=1, rows=200)
    book.loc[100:, "time"] += pd.Timedelta("1h")
    assert qg.book.features(book)["ofi"][100] == 0
    scores = qg.book.evaluate(qg.book.features(book)["imbalance"], book, horizons=10).summary()
    assert scores["forecasts"].item() == 180


def test_real_chinese_books_give_the_sources_own_labels(real_data):
    book = qg.book.read_snapshots(real_data / "cn-book-l5/book.parquet", symbols=["S0", "S3"], strict=True)
    assert book["time"].iloc[0] == pd.Timestamp("1970-01-01 09:40:03", tz="UTC")
    rows = book[book["bid_price_0"] < book["ask_price_0"]]
    changes = qg.models.PriceFormation(horizon=10, levels=1).dataset(book).steps.changes
    moves = changes / 1e4 * (rows["bid_price_0"] + rows["ask_price_0"]) / 2 / rows["prev_close"]
    known = moves.notna() & ((moves.abs() - 5e-4).abs() > 1e-7)
    assert known.mean() == pytest.approx(1 - 10 / 1_999, abs=1e-3)
    assert (1 + np.sign(moves) * (moves.abs() > 5e-4) == rows["label_10"])[known].mean() > 0.9999
