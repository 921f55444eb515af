"""A rule's state in the daily job: whatever befalls a day, the targets are those of a backtest that began with it."""

import json
import shutil

import pandas as pd
import pytest
from pytest import approx

import quantgen as qg
from quantgen.errors import DataError, InputError
from tests.formats.catalogue import SAMPLES, spring
from tests.live.desk import contents, decide, filled, follow, quietly
from tests.portfolio.test_own_rules import PANEL, A, B, Calls, OnSelf, Ramp, in_closure

DATES = PANEL.dates[60:]


def run(strategy, day, out, **options):
    """The job on one of `DATES`, for an account in which no order fills."""
    with quietly():
        return decide(strategy, PANEL.until(DATES[day]), out, **{"cash": 1e6, "holdings": {}, "check": True} | options)


def brake(bar):
    """It reads all of the account."""
    bar.state["peak"] = max(bar.state.get("peak", 0.0), bar.equity)
    bar.state["bought"] = bar.state.get("bought", 0.0) + bar.fills.query("side == 'buy'")["shares"].sum()
    size = (0.2 if bar.equity < bar.state["peak"] else 0.3) + 1e-7 * (bar.state["bought"] + bar.shares.sum())
    return dict.fromkeys(bar.history["returns"].tail(3).sum()[bar.tradable].nlargest(2).index, size)


@pytest.mark.parametrize(
    "strategy",
    [
        qg.Strategy(Ramp(step=0.05)),
        qg.Strategy(Ramp(), rebalance="weekly"),
        qg.Strategy(Calls(brake)),
        qg.Strategy(Calls(brake), rebalance="weekly"),
        qg.Strategy({A: 0.6, B: 0.4}),
        qg.Blend([(qg.Strategy(Ramp()), 0.5), (qg.Strategy(Ramp(B, 0.1), rebalance="weekly"), 0.5)]),
    ],
    ids=["ramp", "weekly ramp", "brake", "weekly brake", "60/40", "blend"],
)
def test_the_jobs_targets_are_the_backtests(strategy, tmp_path):
    days = PANEL.since("2023-04-03").dates[:12]
    result = qg.backtest(strategy, PANEL, start=days[0])
    with quietly():  # an order for one share may be none at the next open
        for date in days:
            follow(strategy, result, PANEL.until(date), tmp_path)


def test_a_rerun_starts_from_the_day_before(tmp_path):
    assert [run(Ramp(), day, tmp_path).targets[A] for day in range(3)] == approx([0.01, 0.02, 0.03])
    before = contents(tmp_path)
    assert run(Ramp(), 3, tmp_path, dry_run=True).targets[A] == approx(0.04)
    assert [run(Ramp(), day, tmp_path).status for day in (2, 1)] == ["unchanged"] * 2
    assert contents(tmp_path) == before
    assert run(Ramp(step=0.03), 2, tmp_path, replace=True).targets[A] == approx(0.09)
    assert run(Ramp(step=0.02), 3, tmp_path).targets[A] == approx(0.08)


def test_asking_again_without_a_name_counts_as_one_decision(tmp_path):
    def short(bar):
        bar.state["days"] = bar.state.get("days", 0) + 1
        return {A if bar.tradable[A] else B: -0.01 * bar.state["days"]}

    restrictions = qg.live.Restrictions(no_borrow=[A])
    days = [run(Calls(short), day, tmp_path, restrictions=restrictions) for day in range(2)]
    assert [day.targets.to_dict() for day in days] == [{B: -0.01}, {B: -0.02}]


def test_missed_decisions_are_replayed(tmp_path):
    run(Ramp(), 0, tmp_path)
    assert [run(Ramp(), day, tmp_path).targets[A] for day in (3, 4)] == approx([0.04, 0.05])


def test_a_purchase_that_was_missed_is_made_though_the_rule_now_holds(tmp_path):
    def second_day(bar):
        bar.state["days"] = bar.state.get("days", 0) + 1
        return {A: 0.5} if bar.state["days"] == 2 else None

    run(Calls(second_day), 0, tmp_path)
    held = qg.backtest(Calls(second_day), PANEL, start=DATES[0]).weights.loc[DATES[3], A]
    assert run(Calls(second_day), 3, tmp_path).targets[A] == approx(held)


def test_catching_up(tmp_path):
    weekly = qg.Strategy(Ramp(), rebalance="weekly")
    mondays = DATES.get_indexer(["2023-04-03", "2023-04-17", "2023-04-24"])
    assert run(weekly, mondays[0], tmp_path).targets[A] == 0.01
    assert run(weekly, mondays[1] + 1, tmp_path).orders.empty
    assert run(weekly, mondays[1] + 2, tmp_path, catch_up=True).targets[A] == approx(0.03)
    assert run(weekly, mondays[2], tmp_path).targets[A] == approx(0.04)


def test_a_withheld_day_keeps_nothing_of_a_bad_price(tmp_path):
    def peak(bar):
        bar.state["days"] = bar.state.get("days", 0) + 1
        bar.state["peak"] = max(bar.state.get("peak", 0), bar.history["close"][A].iloc[-1])
        return {A: 0.01 * bar.state["days"], B: 0.1 * (bar.state["days"] == 1)}

    account = filled(run(Calls(peak), 0, tmp_path))
    close = PANEL["close"]
    close.loc[DATES[1], A] *= 7.7
    with quietly():
        day = decide(Calls(peak), PANEL.assign(close=close).until(DATES[1]), tmp_path, **account)
    assert (day.withheld["subject"].tolist(), day.orders["symbol"].tolist()) == ([A], [B])
    day = run(Calls(peak), 2, tmp_path, **filled(day, account["holdings"]))
    state = json.loads((day.folder / "state.json").read_text())[0]["state"]
    assert (day.targets[A], state) == (approx(0.03), {"days": 3, "peak": PANEL["close"].loc[DATES[:3], A].max()})


@pytest.mark.parametrize("blended", [False, True])
def test_reconciling_starts_from_that_days_state(blended, tmp_path):
    strategy = qg.Strategy(Ramp(step=0.05), costs=qg.Costs())
    strategy = qg.Blend([(strategy, 0.5)]) if blended else strategy
    result = qg.backtest(strategy, PANEL, start=DATES[0])
    for date in DATES[:6]:
        follow(strategy, result, PANEL.until(date), tmp_path)
    fills = result.fills.query("@DATES[3] <= date <= @DATES[6]")[["date", "symbol", "shares", "price", "fee"]]
    gap = qg.live.reconcile(strategy, PANEL, runs=tmp_path, fills=fills, start=DATES[3])
    pd.testing.assert_series_equal(gap.equity["backtest"], gap.equity["live"], check_names=False)


def test_a_folder_of_version_1_is_carried_on_with_an_empty_state(tmp_path):
    out = shutil.copytree(SAMPLES / "trading-day" / "1" / "runs", tmp_path / "runs")
    old = contents(out)
    with quietly():
        days = [decide(Ramp(), spring().until("2023-04-27"), out, 1e5, holdings={}, vouch="holdings@2023-04-27")]
        days.append(decide(Ramp(), spring().until("2023-04-28"), out, **filled(days[0])))
    assert [day.targets[A] for day in days] == [0.01, 0.02]
    assert "Ramp starts with an empty state, since the run for 2023-04-27 left it none." in days[0].notes
    assert json.loads((days[0].folder / "manifest.json").read_text())["version"] == 3
    assert old.items() <= contents(out).items()


def test_a_damaged_state_is_refused(tmp_path):
    (run(Ramp(), 0, tmp_path).folder / "state.json").write_text("[]")
    with pytest.raises(DataError, match="state.json does not match its checksum"):
        run(Ramp(), 1, tmp_path)


def test_a_fallback_is_noted(tmp_path):
    assert "Halved: risk" in run(Calls(lambda bar: bar.fall_back("Halved: risk") or {A: 0.5}), 0, tmp_path).notes


@pytest.mark.parametrize("make", [OnSelf, in_closure])
def test_one_decision_is_enough_to_refuse_other_state(make, tmp_path):
    with pytest.raises(InputError, match="keeps state"):
        run(qg.Strategy("close", make()), 0, tmp_path)
    assert not contents(tmp_path)


def test_a_blend_is_refused_once_the_data_lacks_the_start_of_its_rules_state(tmp_path):
    blend = qg.Blend([(qg.Strategy(Ramp()), 0.5), (qg.Strategy(Ramp(B)), 0.5)])
    run(blend, 0, tmp_path)
    with quietly(), pytest.raises(DataError, match="the data now starts later"):
        decide(blend, PANEL.since(DATES[1]).until(DATES[3]), tmp_path, holdings={})
