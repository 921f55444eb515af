import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.errors import DataError, InputError, QuantgenWarning
from quantgen.tables import streaming
from quantgen.traders.checks import refuse_leaks
from tests.data.samples import write


def test_ids_stay_text_and_rows_are_sorted(tmp_path):
    rows = ["7,2024-01-03,1", "007,2024-01-02,2", "NA,2024-01-02,3", "7,2024-01-01,4", "1e3,2024-01-01,5"]
    log = qg.traders.read(write(tmp_path, "\n".join(["Account ID,Date,PnL", *rows])))
    assert log.trades["trader"].tolist() == ["007", "1e3", "7", "7", "NA"]
    assert log.trades["profit"].tolist() == [2, 5, 4, 1, 3]
    assert log.columns == {"trader": "Account ID", "time": "Date", "profit": "PnL"}


def test_ids_stay_text_in_a_file_long_enough_to_be_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "BLOCK", 4096)
    rows = [f"00{row % 7},{1_700_000_000 + row},{row}.25,EURUSD" for row in range(500)]
    log = qg.traders.read(write(tmp_path, "\n".join(["login,close_time,profit,symbol", *rows])))
    assert list(log.trades["trader"].cat.categories) == [f"00{each}" for each in range(7)]


def test_the_order_of_the_rows_never_matters_even_within_an_instant():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 4, 200), "D")
    frame = pd.DataFrame({"trader": rng.choice(list("abc"), 200), "date": days, "profit": rng.normal(size=200)})
    first, second = (qg.traders.read(each).trades for each in (frame, frame.sample(frac=1, random_state=1)))
    pd.testing.assert_frame_equal(first, second)
    assert abs(first["profit"].corr(first.groupby(["trader", "time"]).cumcount())) < 0.2  # not sorted by profit


def test_a_metatrader_statement(tmp_path):
    text = """Login;Ticket;Open Time;Type;Size;Item;Close Time;Profit
        55;1;2024.01.02 09:00:00;balance;;;2024.01.02 09:00:00;5000,00
        55;2;2024.01.02 10:00:00;sell;0,50;eurusd;2024.01.02 12:30:00;-1.012,50
        55;3;2024.01.02 11:00:00;buy;1,25;xauusd;2024.01.02 11:30:00;20,25"""
    with pytest.warns(QuantgenWarning, match=r"deposit or withdrawal \(1\)"):
        trades = qg.traders.read(write(tmp_path, text)).trades
    assert trades[["profit", "size", "side"]].to_numpy().tolist() == [[20.25, 1.25, 1], [-1012.5, 0.5, -1]]
    assert (trades["time"] - trades["open_time"]).dt.total_seconds().tolist() == [1800, 9000]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Date,Time", "2024-01-02,14:30"),
        ("timestamp", "1704205800000"),
        ("executed_at", "2024-01-02T09:30:00-05:00"),
        ("when", "2024-01-02 14:30"),
        ("date,timestamp", "2024-01-02,2024-01-02 14:30"),
        ("Date,Time,Close Time", "2024-01-01,08:00,2024-01-02 14:30"),
        ("Open Date,Open Time,Close Date,Close Time", "2024-01-01,08:00,2024-01-02,14:30"),
    ],
)
def test_the_time_is_that_of_the_close(tmp_path, header, cells):
    log = qg.traders.read(write(tmp_path, f"client,{header},P&L\na,{cells},1\nb,{cells},2\n"))
    assert log.trades["time"].tolist() == [pd.Timestamp("2024-01-02 14:30")] * 2


def test_net_profit_is_preferred_unless_the_user_names_another(tmp_path):
    path = write(tmp_path, "user,time,Profit,net_pnl,Ergebnis\na,2024-01-02,1,2,3\n")
    assert qg.traders.read(path).trades["profit"][0] == 2
    assert qg.traders.read(path, columns={"Ergebnis": "profit"}).trades["profit"][0] == 3


def test_what_cannot_be_used_is_reported_by_row(tmp_path):
    rows = ["a,2024-01-01,1,", ",2024-01-02,1,5", "a,2024-01-03,,5", "a,2024-01-04,2,-5", "a,2024-01-04,2,-5"]
    with pytest.warns(QuantgenWarning, match="3 issues"):
        log = qg.traders.read(write(tmp_path, "\n".join(["trader,time,profit,size", *rows])))
    assert log.issues[["kind", "row"]].to_numpy().tolist() == [
        ["no trader", 3],
        ["no profit", 4],
        ["repeated trade", 6],
    ]
    np.testing.assert_equal(log.trades["size"].tolist(), [np.nan, 5, 5])


def test_several_files_make_one_log(tmp_path):
    write(tmp_path, "trader,time,profit,desk\nb,2024-01-02,1,7\n", "one.csv")
    write(tmp_path, "account,date,pnl,desk\na,2024-01-03,2,north\n", "two.csv")
    trades = qg.traders.read(tmp_path).trades
    assert trades[["trader", "desk"]].to_numpy().tolist() == [["a", "north"], ["b", "7"]]


@pytest.mark.parametrize("role", ["trader", "time", "profit"])
def test_a_missing_column_is_named(role):
    frame = pd.DataFrame({"trader": ["a"], "time": ["2024-01-02"], "profit": [1.0], "x": [2.0]})
    with pytest.raises(DataError, match=f"no {role} column.*columns="):
        qg.traders.read(frame.drop(columns=role))


def test_an_unknown_option_is_named():
    with pytest.raises(InputError, match="colums"):
        qg.traders.read("trades.csv", colums={})


def ready(rows=1000):
    rng = np.random.default_rng(0)
    times = pd.date_range("2020-01-01", periods=rows)
    frame = pd.DataFrame({"date": times, "age": rng.normal(size=rows), "region": rng.choice(list("ns"), rows)})
    return frame.assign(profit=frame["age"] + rng.standard_t(3, rows))


def test_a_ready_table_is_purged_by_its_horizon():
    table = qg.traders.read_features(ready(), horizon="10d")
    assert list(table.features) == ["age", "region"]
    assert table.split().summary()["rows"].tolist() == [490, 190, 300]


def test_a_ready_table_without_times_keeps_each_trader_in_one_part():
    table = qg.traders.read_features(ready().drop(columns="date").assign(trader=np.arange(1000) // 5))
    with pytest.warns(QuantgenWarning, match="split at random"):
        split = table.split()
    assert split.summary()["traders"].sum() == 200


LEAKS = {
    "margin": lambda profit: -np.exp(profit / 10),
    "jackpot": lambda profit: (profit > profit.quantile(0.98)) * 1.0,
    "tier": lambda profit: pd.qcut(profit, 10, list("abcdefghij")).astype(str),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_feature_that_gives_the_outcome_away_is_named(name):
    frame = ready().assign(note=[f"n{row // 2}" for row in range(1000)])
    honest = qg.traders.read_features(frame).split()
    refuse_leaks(honest, honest.cutoff(0.02))  # raises nothing
    split = qg.traders.read_features(frame.assign(**{name: LEAKS[name](frame["profit"])})).split()
    with pytest.raises(qg.LookaheadError, match=rf"determined by '{name}' \([^)]*\)\. "):
        refuse_leaks(split, split.cutoff(0.01))


@pytest.mark.parametrize(
    "labels",
    [["USDT"], ["USDT"] * 199 + ["BNB"], ["USDT"] * 99 + [None], list("ab")],
    ids=["constant", "nearly", "with gaps", "two"],
)
def test_a_label_that_says_nothing_is_no_leak(labels):
    split = qg.traders.read_features(ready().assign(asset=np.resize(np.array(labels, object), 1000))).split()
    assert refuse_leaks(split, split.cutoff(0.02)) is None


@pytest.mark.filterwarnings("ignore:The data has")
@pytest.mark.parametrize(
    ("name", "trades", "traders", "profit"),
    [
        ("bustabit", 50_000, 4147, "net_pnl"),
        ("binance-copy-trading", 7129, 145, "realizedProfit"),
        ("hyperliquid-daily", 2340, 32, "daily_pnl"),
    ],
)
def test_real_logs_read_without_options(real_data, name, trades, traders, profit):
    path = real_data / "traders" / f"{name}.csv.gz"
    summary = qg.traders.read(path).summary()
    assert summary[["trades", "traders"]].tolist() == [trades, traders]
    assert summary["profit"] == pytest.approx(pd.read_csv(path)[profit].sum())


@pytest.mark.parametrize("read", [qg.traders.read, qg.traders.read_features])
def test_a_misspelt_option_is_refused_with_the_nearest(read):
    with pytest.raises(InputError, match="no option colums=.*Did you mean 'columns'"):
        read(ready(), colums={})
