"""The default ranker: exposure times a proven edge. All logs are simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.errors import InputError
from quantgen.models import RiskRanker, Training
from quantgen.models.risk_ranker.scoring import Scorer

QUICK = RiskRanker(pretraining=0, training=Training(epochs=1, learning_rate=6e-3, progress=False))
WEEKLY = {"horizon": "1w", "every": "1w"}


@pytest.fixture(scope="module")
def log():
    return qg.traders.simulate(traders=800, weeks=14, edge=0.7)


@pytest.fixture(scope="module")
def split(log):
    return qg.traders.features(log, **WEEKLY).split()


@pytest.fixture(scope="module")
def model(split):
    return QUICK.fit(split)


def fair_bets(seed):
    """Each player keeps to their own odds, so some lose nearly always and others win nearly always."""
    rng, trades = np.random.default_rng(seed), qg.traders.simulate(traders=200, weeks=4, seed=seed).trades
    odds = np.exp(rng.uniform(0.05, 3.5, 200))[trades["trader"].cat.codes]
    profits = trades["size"] * np.where(rng.random(len(trades)) < 1 / odds, odds - 1, -1)
    return qg.traders.read(trades[["trader", "time", "size"]].assign(profit=profits))


@pytest.mark.parametrize("seed", range(3))
def test_in_a_game_of_chance_it_ranks_by_exposure_and_hedges_nobody(seed):
    bets = fair_bets(seed)
    split = qg.traders.features(bets).split()
    model = QUICK.fit(split)
    assert "no skill beyond luck" in model.verdict and model.caution is None
    assert model.score(bets).corr(split.decisions.features["stake_5"], "spearman") > 0.7
    result = model.evaluate(split, bps=1)
    assert result.summary()["auc"].idxmax() == "RiskRanker"
    assert model.hedges(bets, bps=1).empty and "Nobody was expected" in result.verdict


def test_planted_skill_is_ranked_first_and_hedging_it_pays(model, log, split):
    assert "traders' records" in model.verdict
    skilled = log.skilled.groupby(log.trades["trader"].astype(str)).last()
    assert skilled[model.rank(log)["trader"].head(10)].mean() >= 0.7 > 0.1 > skilled.mean()
    result = model.evaluate(split, bps=2)
    assert result.advice["low"] > 0 > result.hedging.loc[("RiskRanker", 1.0), "saved"]
    hedges = [model.hedges(log, **costs) for costs in ({}, {"bps": 10}, {"bps": 10, "fee": 20})]
    assert set(hedges[0]["trader"]) > set(hedges[1]["trader"]) > set(hedges[2]["trader"])
    assert (hedges[2]["saving"] > 0).all() and hedges[2]["saving"].is_monotonic_decreasing
    np.testing.assert_allclose(hedges[2]["saving"], hedges[2]["expected_profit"] - hedges[2]["cost"])


def test_scores_and_expected_profits_are_money(model, split):
    table = split.decisions
    known = split.test & table.rows["outcome"].notna()
    outlook, outcomes = (
        Scorer(model).outlook(table.features[known], table.rows["time"][known]),
        table.rows["outcome"][known],
    )
    best = outlook.profit > np.quantile(outlook.profit, 0.95)
    assert outlook.profit[best].sum() == pytest.approx(outcomes[best].sum(), rel=0.4)
    assert (outlook.score >= outlook.profit).all()
    assert 0.5 < outlook.score.sum() / outcomes.clip(0).sum() < 2


def test_the_network_finds_an_edge_that_no_record_shows(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"stake": rng.lognormal(size=2500), "desk": rng.choice(list("abcdefghij"), 2500)})
    frame["profit"] = frame["stake"] * (rng.standard_t(4, 2500) + 1.5 * (frame["desk"] == "c") - 0.1)
    table = qg.traders.read_features(frame.assign(time=pd.date_range("2020", periods=2500, freq="h")))
    model = replace(QUICK, training=replace(QUICK.training, epochs=3)).fit(table)
    assert "skill in the network" in model.verdict
    ranking = model.rank(table)
    assert (frame["desk"][ranking["trader"].head(25).astype(int) - 1] == "c").mean() > 0.9
    assert "desk: c (typical" in ranking["drivers"][0]
    model.save(tmp_path)
    pd.testing.assert_frame_equal(qg.models.load(tmp_path).rank(table), ranking)


@pytest.mark.parametrize("recipe", [WEEKLY, {}], ids=["by week", "by trade"])
def test_a_dormant_trader_falls_down_the_list(recipe):
    log = qg.traders.simulate(traders=200, weeks=10)
    model = QUICK.fit(qg.traders.features(log, **recipe))
    first = model.rank(log)["trader"][0]
    times = log.trades["time"].mask(log.trades["trader"] == first, log.trades["time"] - pd.Timedelta("30D"))
    idle = replace(log, trades=log.trades.assign(time=times))
    before, after = (model.explain(each, first) for each in (log, idle))
    assert after.score < 0.1 * before.score and after.rank > 20
    assert "lowered most by chance of trading" in after.verdict
    assert model.rank(log, period="2w")["score"].sum() > 1.5 * model.rank(log)["score"].sum()


def test_any_trader_is_explained_in_words_that_add_up(model, log):
    ranking = model.rank(log)
    for row in ranking.iloc[[0, 400, -1]].itertuples():
        found = model.explain(log, row.trader)
        assert (found.rank, found.score) == (row.rank, pytest.approx(row.score, rel=1e-4))
        assert not found.contributions.index.str.contains("_").any()
    assert found.contributions["contribution"].iloc[0] < 0 and len(found.plot().data[0].x) > 3
    assert "over the last 50 trades" in ranking["drivers"][0] and "Simulated" in repr(found)


def test_a_large_open_position_leads_the_list_whether_or_not_its_holder_has_closed_a_trade():
    rng, count = np.random.default_rng(0), 3000
    fills = pd.DataFrame({"trader": rng.integers(0, 40, count), "qty": rng.choice([-1, 1], count)})
    fills = fills.assign(price=100 + rng.normal(size=count), time=pd.date_range("2024", periods=count, freq="10min"))
    model = QUICK.fit(qg.traders.read(fills, fills=True))
    for name in (99, 7):
        log = qg.traders.read(pd.concat([fills, fills.tail(1).assign(trader=name, qty=10_000)]), fills=True)
        first = model.rank(log).iloc[0]
        assert first["trader"] == str(name) and first["drivers"].startswith("open positions")


def test_a_model_of_closed_trades_ranks_a_log_with_open_positions(model, log):
    last = log.trades.tail(1)
    held = pd.DataFrame({"trader": last["trader"].astype("str"), "time": log.trades["time"].max(), "exposure": 1e12})
    assert model.rank(replace(log, exposure=held))["trader"][0] == held["trader"].item()


def test_misuse_is_explained(model, log):
    with pytest.raises(InputError, match="no trader 'T0O1'"):
        model.explain(log, "T0O1")
    with pytest.raises(InputError, match="period='soon'"):
        model.rank(log, period="soon")
    with pytest.raises(InputError, match="forecasts no profit"):
        model.with_learned({**model.learned, "outlook": None}).hedges(log)
