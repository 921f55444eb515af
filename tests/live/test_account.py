"""The account must follow from the last run's."""

import os

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.live import Restrictions, StaleDataError
from tests.live.desk import answer, bars, decide, filled, fixed, listed, panel_of, signal_line, simulated

PANEL, HALVES = panel_of(), fixed(D=0.5, E=0.5)


@pytest.fixture
def yesterday(tmp_path):
    return decide(HALVES, PANEL, tmp_path, 100_000, asof="2024-07-02")


def test_yesterdays_cash_beside_todays_holdings_is_not_spent_again(yesterday, tmp_path):
    account = filled(yesterday)
    with pytest.raises(StaleDataError, match="Cash of 100,000.00 does not fit.*--vouch cash@2024-07-03$"):
        decide(HALVES, PANEL, tmp_path, 100_000, holdings=account["holdings"])
    assert decide(HALVES, PANEL, tmp_path, dry_run=True, **account).orders.empty
    deposit = decide(HALVES, PANEL, tmp_path, 100_000, holdings=account["holdings"], vouch="cash@2024-07-03")
    assert listed(deposit) == [("D", "buy", 1250), ("E", "buy", 1000)]


@pytest.mark.parametrize("holdings", [{"D": 1250}, {"D": 1250, "E": -1000}, {"D": 12_500, "E": 1000}])
def test_holdings_that_the_cash_cannot_have_bought(holdings, yesterday, tmp_path):
    with pytest.raises(StaleDataError, match="does not fit the holdings"):
        decide(HALVES, PANEL, tmp_path, filled(yesterday)["cash"], holdings=holdings)


def test_leaving_out_the_holdings_buys_nothing_again(yesterday, tmp_path):
    with pytest.raises(StaleDataError, match="No holdings were given.*--vouch holdings@2024-07-03$"):
        decide(HALVES, PANEL, tmp_path, 100_000)


@pytest.mark.parametrize(("declared", "cash"), [("delisted", 0), ("delisted", 60_000), ("unmanaged", 0)])
def test_a_name_may_leave_with_or_without_its_cash(declared, cash, tmp_path):
    decide(HALVES, PANEL, tmp_path, 0, holdings={"D": 1250, "E": 1000}, asof="2024-07-02", catch_up=False)
    options = {"holdings": {"D": 1250}, "restrictions": Restrictions(**{declared: "E"})}
    assert decide(HALVES, PANEL, tmp_path, cash, **options).manifest["equity"] == 50_000 + cash


def test_the_cash_comes_from_the_statement(tmp_path):
    line = signal_line(tmp_path)
    del line[line.index("--cash") : line.index("--cash") + 2]
    assert "--cash" in answer(*line, "--asof", "2024-07-03")["message"]
    (tmp_path / "held.csv").write_text("Symbol,Quantity,Market Value\nA,100,1000\nCash & Cash Investments,--,2500\n")
    line += ["--holdings", tmp_path / "held.csv", "--asof", "2024-07-03", "--dry-run"]
    assert answer(*line)["equity"] == 3500
    assert answer(*line, "--cash", 1000)["equity"] == 2000
    assert "more than the 2,500.00" in answer(*line, "--cash", 9000)["message"]


def test_unsplit_holdings_stay_in_doubt_while_the_other_exits_go(tmp_path):
    table = bars(A=[90, 93, 31, 32], B=[10, 10.1, 10.2, 10])
    panel = panel_of(table, actions=pd.DataFrame({"date": ["2024-07-02"], "symbol": "A", "split": 3}))
    decide(fixed("yearly", A=1), panel, tmp_path, 0, holdings={"A": 100, "B": 10}, asof="2024-07-01")
    with pytest.warns(qg.QuantgenWarning, match="predate a split of A"):
        day = decide(fixed(A=1), panel, tmp_path, 0, holdings={"A": 100, "B": 10}, asof="2024-07-02")
    assert listed(day) == [("B", "sell", 10)]
    with pytest.raises(qg.QuantgenError, match="predate a split of A"):
        decide(fixed(A=1), panel, tmp_path, 102, holdings={"A": 100})
    assert listed(decide(fixed(A=1), panel, tmp_path, 102, holdings={"A": 300})) == [("A", "buy", 3)]


def test_a_stop_is_not_sold_twice_from_an_export_that_is_older(tmp_path):
    path = tmp_path / "held.csv"
    path.write_text("symbol,shares,entry_date\nA,10,2024-07-01\n")
    os.utime(path, (0, pd.Timestamp("2024-07-02 18:00", tz="America/New_York").timestamp()))
    strategy, panel = fixed("yearly", stops=qg.Stops(loss=0.05), A=1), panel_of(bars(A=[100, 99, 90]))
    with pytest.raises(StaleDataError, match="may have closed the position"):
        decide(strategy, panel, tmp_path / "out", holdings=path)


def with_pauses(count, missing_today):
    """Twelve names, of which so many have missed one earlier bar each, and so many lack the last two."""
    closes = simulated(days=40)["close"].copy()
    for column in range(count):
        closes.iloc[2 * column + 2, column] = np.nan
    closes.iloc[-2:, :missing_today] = np.nan
    return panel_of(closes)


def test_a_suspension_needs_no_declaration_where_they_are_common(tmp_path):
    options = {"holdings": {"SIM0000": 10}, "dry_run": True, "limits": qg.live.Limits(min_coverage=0.5)}
    strategy, panel = fixed(SIM0011=0.5), with_pauses(12, 1)
    declared = decide(strategy, panel, tmp_path, restrictions=Restrictions(suspended="SIM0000"), **options)
    assert listed(decide(strategy, panel, tmp_path, **options)) == listed(declared) != []
    with pytest.raises(StaleDataError, match="without a price"):
        decide(strategy, with_pauses(12, 4), tmp_path, asof=panel.dates[-2], **options)


def test_elsewhere_one_vouch_lasts_for_the_whole_suspension(tmp_path):
    panel = with_pauses(3, 1)
    vouch, options = f"SIM0000@{panel.dates[-2]:%Y-%m-%d}", {"holdings": {"SIM0000": 10}, "dry_run": True}
    for date in panel.dates[-2:]:
        with pytest.raises(StaleDataError, match=f"--vouch {vouch}$"):
            decide(fixed(SIM0011=0.5), panel, tmp_path, asof=date, **options)
        assert len(decide(fixed(SIM0011=0.5), panel, tmp_path, asof=date, vouch=vouch, **options).orders) == 1


def test_where_suspensions_are_common_a_name_keeps_its_score_through_one(tmp_path):
    strategy = qg.Strategy("0 * ts_mean(close, 35) + 0.08", qg.AsWeights())
    day = decide(strategy, with_pauses(11, 0), tmp_path, holdings={"SIM0002": 10})
    assert [side for name, side, _ in listed(day) if name == "SIM0002"] == ["buy"]
    with pytest.raises(StaleDataError, match="SIM0002 has no price"):
        decide(strategy, with_pauses(3, 0), tmp_path / "rare", holdings={"SIM0002": 10})
