"""Parameters chosen walk-forward."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import quantgen as qg
from tests.live.desk import follow, quietly, simulated

COSTS = qg.Costs(bps=5)


@pytest.fixture(scope="module")
def panel():
    return simulated(symbols=8, days=330)


def ranked(window, k=2):
    return qg.Strategy(f"ts_mean(returns, {window})", qg.TopK(k), rebalance="weekly", costs=COSTS)


def timed(window, k=2):
    stops = qg.Stops(loss=0.002 * k) if k > 2 else None
    return qg.Strategy(f"close > ts_mean(close, {window})", qg.OnChange(0.1 * k), stops=stops, costs=COSTS)


class Leader(qg.Rule):
    def __init__(self, k):
        self.k = k

    def decide(self, bar):
        bar.state["calls"] = bar.state.get("calls", 0) + 1
        return dict.fromkeys(bar.scores.nlargest(self.k).index, 0.2 + 0.01 * (bar.state["calls"] % 3))


def own(window, k=2):
    return qg.Strategy(f"ts_mean(returns, {window})", Leader(k), rebalance="weekly" if k > 2 else "bar", costs=COSTS)


def tuned(make=ranked, **options):
    return qg.Tuned(make, {"window": [3, 10, 20], "k": [2, 4]}, **{"train": "3m", "retrain": "2m"} | options)


@pytest.mark.parametrize("costs", [None, qg.Costs(bps=300)])
def test_each_choice_is_the_best_of_its_window_and_is_what_is_traded(panel, costs):
    result = qg.backtest(tuned(), panel, costs=costs)
    choices = result.choices
    runs = {(window, k): qg.backtest(ranked(window, k), panel, costs=costs) for window in (3, 10, 20) for k in (2, 4)}
    assert result.equity.index[0] >= choices.index[0] == pd.Timestamp("2023-05-01")
    for (date, choice), until in zip(choices.iterrows(), [*choices.index[1:], pd.Timestamp.max], strict=True):
        first = panel.dates[panel.dates >= date - pd.DateOffset(months=3)][1]
        seen = {point: run.returns.reindex(panel.dates, fill_value=0)[first:date] for point, run in runs.items()}
        sharpes = pd.Series({point: each.mean() / each.std() * 252**0.5 for point, each in seen.items()})
        assert (choice["window"], choice["k"]) == sharpes.idxmax()
        assert (choice["score"], choice["trials"]) == (pytest.approx(sharpes.max()), 6)
        wanted = runs[sharpes.idxmax()].targets.loc[lambda table: (table.index >= date) & (table.index < until)]  # noqa: B023
        assert_allclose(result.targets.loc[wanted.index], wanted)
    assert f"{len(choices)} choices among 6 candidates" in " ".join(result.notes)


@pytest.mark.parametrize("make", [ranked, timed, own])
def test_later_bars_change_nothing_and_the_daily_job_trades_it(make, panel, tmp_path):
    strategy = tuned(make)
    result = qg.backtest(strategy, panel)
    assert result.choices[["window", "k"]].value_counts().size > 1
    assert_allclose(qg.backtest(strategy, panel.until("2023-10-10")).equity, result.equity[:"2023-10-10"], rtol=1e-12)
    for date in result.equity.index[:48]:
        day = follow(strategy, result, panel.until(date), tmp_path) if make is ranked else None
        if day is None:
            held = result.positions.loc[date]
            with quietly():  # of orders that the backtest, sizing at the open, had no need of
                day = qg.live.signal(
                    strategy, panel, out=tmp_path, asof=date, cash=result.cash[date], holdings=held[held != 0]
                )
            if date in result.targets.index:
                assert_allclose(day.targets.reindex(panel.symbols, fill_value=0), result.targets.loc[date], atol=1e-12)
    assert any("Since 2023-07-03: window=" in note for note in day.notes)


def test_a_position_has_the_stop_of_the_candidate_that_opened_it(panel):
    result = qg.backtest(tuned(timed), panel)
    stopped = result.trades.query("exit_reason == 'stop loss'")
    decided = panel.dates[panel.dates.get_indexer(stopped["entry_date"]) - 1]
    assert set(result.choices["k"]) == {2, 4}
    assert set(result.choices["k"].reindex(decided, method="ffill")) == {4}


def test_a_study_counts_its_candidates_and_a_report_shows_its_choices(panel, tmp_path):
    study = qg.Study(tmp_path / "study.db")
    result = study.backtest(tuned(), panel)
    assert len(study) == 7
    assert "<h2>Choices</h2>" in result.save(tmp_path / "out").read_text()


def test_a_candidate_that_looks_ahead_or_differs_in_costs_is_refused(panel):
    def peeking(lead):
        return qg.Strategy(lambda panel: panel["returns"].shift(-lead), qg.TopK(2))

    with pytest.raises(qg.LookaheadError):
        qg.backtest(qg.Tuned(peeking, {"lead": [0, 1]}, train="3m", retrain="2m"), panel)
    with pytest.raises(qg.QuantgenError, match="differ in costs"):
        qg.Tuned(lambda bps: qg.Strategy("close", costs=qg.Costs(bps=bps)), {"bps": [1, 2]})
    with pytest.raises(qg.QuantgenError, match="1 to 10,000 points"):
        qg.Tuned(ranked, {"window": np.arange(10**4), "k": np.arange(10**4)})
    with pytest.raises(qg.QuantgenError, match="needs that much history"):
        qg.backtest(tuned(train="5y"), panel)


def test_in_a_blend_it_chooses_under_the_accounts_costs(panel):
    costs = qg.Costs(bps=300)
    alone, blended = (qg.backtest(each, panel, costs=costs) for each in (tuned(), qg.Blend([(tuned(), 1)])))
    assert blended.choices.drop(columns="part").equals(alone.choices)
    assert not alone.choices[["window", "k"]].equals(tuned().choices(panel)[["window", "k"]])


def test_it_learns_from_where_the_exchange_rates_begin(panel):
    rates, terms = pd.DataFrame({"EUR": 1.1}, panel.dates[30:]), {"SIM0000": {"currency": "EUR"}}
    with quietly():
        late = qg.load(panel, instruments=terms, fx=rates, currency="USD")
    assert len(qg.backtest(tuned(), late).fills)
