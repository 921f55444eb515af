"""What a vouch, a refusal or a withheld run leaves for the runs after it."""

import os

import pandas as pd
import pytest

import quantgen as qg
from quantgen.live import LimitError, Limits, Restrictions, StaleDataError
from tests.live.desk import bars, decide, filled, fixed, listed, panel_of, quietly

FREE = qg.Costs()


def export(path, text, time):
    path.write_text(f"symbol,shares\n{text}")
    os.utime(path, (0, pd.Timestamp(time, tz="America/New_York").timestamp()))
    return path


def test_a_vouch_for_a_price_is_none_for_the_cash(tmp_path):
    panel = panel_of(bars(A=[20, 20.1, 10, 10.1]))
    account = filled(decide(fixed(A=1), panel, tmp_path, asof="2024-07-02", vouch="A@2024-07-02"))
    with pytest.raises(StaleDataError, match="does not fit the holdings"):
        decide(fixed(A=1), panel, tmp_path, 10_000, holdings=account["holdings"])
    assert decide(fixed(A=1), panel, tmp_path, **account).orders.empty


def test_a_false_equity_does_not_excuse_the_next_days_cash(tmp_path):
    table = bars(A=[10, 10.1, 70, 10], B=[20, 20.1, 20.2, 20])
    with quietly():
        day = decide(fixed(A=1), panel_of(table[:-2]), tmp_path, 0, holdings={"A": 1000, "B": 100})
    assert listed(day) == [("B", "sell", 100)]
    with pytest.raises(StaleDataError, match="does not fit the holdings"):
        decide(fixed(A=1), panel_of(table.replace(70, 10.2)), tmp_path, 3000, holdings={"A": 1000})


def test_an_export_from_before_an_earlier_runs_orders_buys_nothing_again(tmp_path):
    strategy, panel, out = fixed(D=0.5, E=0.5), panel_of(), tmp_path / "out"
    old = export(tmp_path / "old.csv", "", "2024-07-01 18:00")
    account = filled(decide(strategy, panel, out, holdings=old, asof="2024-07-01"))
    assert decide(strategy, panel, out, asof="2024-07-02", **account).orders.empty
    with pytest.raises(StaleDataError, match="--vouch holdings@2024-07-03$"):
        decide(strategy, panel, out, holdings=old)


def test_an_export_from_between_two_fills(tmp_path):
    strategy, panel, out = fixed(D=0.5, E=0.5), panel_of(), tmp_path / "out"
    decide(strategy, panel, out, asof="2024-07-02")
    with pytest.raises(StaleDataError, match="--vouch holdings@2024-07-03$"):
        decide(strategy, panel, out, 5000, holdings=export(tmp_path / "a.csv", "D,125", "2024-07-03 09:31"))
    complete = export(tmp_path / "b.csv", "D,125\nE,100", "2024-07-03 10:00")
    assert decide(strategy, panel, out, 0, holdings=complete, dry_run=True).orders.empty
    final = export(tmp_path / "c.csv", "D,125", "2024-07-03 18:00")
    assert listed(decide(strategy, panel, out, 5000, holdings=final)) == [("E", "buy", 100)]


def test_a_stopped_name_stays_out_after_a_day_in_doubt(tmp_path):
    table = bars(A=[100, 100, 90, 0.9, 91], B=[50, 50.1, 50.2, 45, 45.1], C=[10, 10.1, 10.2, 10.3, 10.4])
    strategy = fixed("monthly", stops=qg.Stops(loss=0.05), A=0.5, B=0.5)
    held = pd.DataFrame({"symbol": ["A", "B"], "shares": 10, "entry_date": "2024-06-28"})
    with quietly():
        decide(strategy, panel_of(table), tmp_path, 0, holdings=held, asof="2024-07-01")
        day = decide(
            fixed(stops=strategy.stops, A=0.5),
            panel_of(table),
            tmp_path,
            900,
            holdings={"B": 15},
            asof="2024-07-02",
            vouch="cash@2024-07-02",
        )
    assert day.withheld["subject"].tolist() == ["A"]
    assert pd.read_parquet(day.folder / "snapshot.parquet")["stopped"]["A"] == 1


@pytest.mark.parametrize("other", [{}, {"A": 1}], ids=["refused", "withheld"])
def test_a_missing_row_does_not_sell_the_name_on_a_later_day(other, tmp_path):
    table = bars("2024-07-22", days=30)
    panel = panel_of(table[(table["symbol"] != "E") | (table["date"] != "2024-07-18")])
    strategy = qg.Strategy("ts_mean(close, 5)", qg.TopK(1), rebalance="bar" if other else "weekly", costs=FREE)
    with quietly():
        decide(strategy, panel, tmp_path, 0, holdings={"E": 100} | other, asof="2024-07-19")
    with pytest.raises(StaleDataError, match="On 2024-07-18, E has no price"):
        decide(strategy, panel, tmp_path, 0, holdings={"E": 100})


def test_a_gap_that_a_run_took_as_a_suspension_needs_no_vouch(tmp_path):
    table = bars("2024-07-19", days=30)
    panel = panel_of(table[(table["symbol"] != "E") | (table["date"] != "2024-07-18")])
    strategy, account = qg.Strategy("ts_mean(close, 5)", qg.TopK(1), costs=FREE), {"cash": 0, "holdings": {"E": 100}}
    decide(strategy, panel, tmp_path, asof="2024-07-18", restrictions=Restrictions(suspended="E"), **account)
    assert listed(decide(strategy, panel, tmp_path, **account)) == []


def test_a_doubt_lifts_no_limit(tmp_path):
    panel, limits = panel_of(bars(A=[10, 10.1, 0.1], B=[20, 20.1, 20.2])), Limits(max_turnover=0.1)
    with pytest.raises(LimitError, match="Turnover of 50.0%"):
        decide(fixed(A=1), panel, tmp_path, 0, holdings={"B": 100}, limits=limits)
