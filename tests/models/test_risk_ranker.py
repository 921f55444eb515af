from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.errors import DataError, InputError, QuantgenWarning
from quantgen.models import RiskRanker, Training
from quantgen.models.risk_ranker import task
from quantgen.models.risk_ranker.inputs import encode
from quantgen.models.risk_ranker.network import score_rows

# Most fits here are too short to beat the simple rules.
pytestmark = pytest.mark.filterwarnings("ignore:The ranker does not beat")
DAILY = {"horizon": "3d", "every": "1d"}
QUICK = RiskRanker(
    method="paper", top=20, pretraining=1, training=Training(epochs=1, learning_rate=6e-3, progress=False)
)


@pytest.fixture(scope="module")
def log():
    return qg.traders.simulate(traders=300, weeks=4, edge=1.0)


@pytest.fixture(scope="module")
def split(log):
    return qg.traders.features(log, **DAILY).split()


@pytest.fixture(scope="module")
def model(split):
    return replace(QUICK, training=replace(QUICK.training, epochs=4)).fit(split)


def ready(rows=1500, seed=0):
    """Only `edge` and the desk "vip" matter."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["edge", "noise", "age"])
    frame["desk"] = rng.choice(["retail", "pro", "vip"], rows, p=[0.6, 0.3, 0.1])
    frame["profit"] = 10 * frame["edge"] + 20 * (frame["desk"] == "vip") + 8 * rng.standard_t(3, rows)
    return frame.assign(age=frame["age"].mask(frame["age"] > 1), time=pd.date_range("2020", periods=rows, freq="h"))


def test_the_ranking_lists_every_trader_once_with_reasons(model, log):
    ranking = model.rank(log)
    assert ranking.columns[0] == "trader" and sorted(ranking["trader"]) == sorted(log.trades["trader"].unique())
    assert ranking["score"].is_monotonic_decreasing and ranking["flagged"].sum() == len(ranking) // 100
    assert ranking["drivers"].str.contains("typical|nothing stands out").all() and "typical" in ranking["drivers"][0]
    recent = model.rank(log, active="2d")
    assert (
        0 < len(recent) == (ranking["last_seen"] >= log.trades["time"].max() - pd.Timedelta("2D")).sum() < len(ranking)
    )


@pytest.mark.parametrize(("every", "method"), [("trade", "paper"), ("1d", "paper"), ("1d", "edge")])
def test_later_trades_change_no_earlier_score(log, every, method):
    recipe, unfitted = {"horizon": 3, "every": every}, replace(QUICK, method=method)
    model, cut = unfitted.fit(qg.traders.features(log.until("2024-01-10"), **recipe)), pd.Timestamp("2024-01-16 12:00")
    later = log.trades["time"] > cut
    changed = replace(log, trades=log.trades.assign(**log.trades[["profit", "size"]].mask(later, 1e6, axis=0)))
    tables = [qg.traders.features(each, **recipe) for each in (log, changed, log.until(cut))]
    whole, *others = (model.score(table)[table.rows["time"] <= cut].to_numpy() for table in tables)
    for other in others:
        np.testing.assert_allclose(other, whole, atol=1e-5)  # float32 sums, in batches of other shapes
    assert not np.allclose(model.score(tables[0]), model.score(tables[1]), atol=1e-3)


@pytest.mark.parametrize("method", ["paper", "edge"])
def test_row_order_changes_neither_the_fit_nor_any_score(method):
    frame = ready().assign(time=lambda frame: frame["time"].dt.floor("10D"), stake=lambda frame: np.exp(frame["noise"]))
    unfitted = replace(QUICK, method=method)
    frames = frame, frame.sample(frac=1, random_state=0)
    tables = [qg.traders.read_features(each) for each in frames]
    first, second = (
        unfitted.fit(table).score(table).set_axis(each.index) for table, each in zip(tables, frames, strict=True)
    )
    pd.testing.assert_series_equal(first, second.sort_index(), check_exact=True)


def test_scores_are_stable_across_groupings(model, split):
    table = split.decisions
    inputs = encode(table.features, table.rows["time"], model.learned["scaling"])
    first, second = (pd.Series(score_rows(model.network, inputs, 100, range(start, start + 4))) for start in (0, 4))
    assert not first.equals(second)
    assert (first - second).std() < 0.05 * first.std()
    count = len(first) // 100
    assert len(first.nlargest(count).index.intersection(second.nlargest(count).index)) >= 0.9 * count


@pytest.mark.parametrize("method", ["paper", "edge"])
def test_test_rows_have_no_part_in_the_fit(split, method):
    table = split.decisions
    rows = table.rows.assign(outcome=table.rows["outcome"].mask(split.test, -table.rows["outcome"]))
    features = table.features.assign(stake_5=table.features["stake_5"].mask(split.test, 1e9))
    first, second = (
        replace(QUICK, method=method).fit(each.split())
        for each in (table, replace(table, rows=rows, features=features))
    )
    pd.testing.assert_series_equal(first.summary(), second.summary())
    pd.testing.assert_series_equal(first.score(table), second.score(table), check_exact=True)
    assert first.trained_until < table.rows["time"][split.test].min()


def test_it_finds_skill_that_stake_and_cross_entropy_miss():
    table = qg.traders.features(qg.traders.simulate(traders=1000, weeks=16, edge=0.6), horizon="1w", every="1w")
    result = RiskRanker(training=Training(epochs=4, learning_rate=6e-3, progress=False)).compare(table.split())
    captured = result.summary()["profit_captured"]
    assert captured[["RiskRanker", "paper"]].min() > max(captured["trailing stake"], captured["cross-entropy"], 0.2)
    assert {"no network", "no pre-training"} < set(captured.index)
    assert {"no cross-trader attention", "pre-trained classifier", "XGBoost", "LambdaMART"} < set(captured.index)


def test_drivers_name_the_features_that_matter():
    model = replace(QUICK, training=replace(QUICK.training, epochs=4)).fit(qg.traders.read_features(ready()))
    today = ready(500, seed=1).drop(columns=["profit", "time"])
    today.loc[0] = [3.0, 2.5, 0.0, "retail"]
    today.loc[1] = [2.0, 0.0, np.nan, "vip"]
    today.loc[2, "desk"] = "unseen"
    ranking = replace(model, share=0.2).with_learned(model.learned).rank(qg.traders.read_features(today))
    reasons = ranking.set_index("trader")["drivers"]
    assert reasons["1"].startswith("edge: 3 (typical ") and "desk: vip (typical retail)" in reasons["2"]
    assert np.isfinite(ranking["score"]).all()
    with pytest.raises(DataError, match="fitted with 'edge', which this data does not give"):
        model.rank(qg.traders.read_features(today.drop(columns="edge")))


def test_the_second_step_learns_from_scores_that_never_saw_their_row(monkeypatch, tmp_path):
    split, fitted_on, scored = qg.traders.read_features(ready()).split(), {}, []
    fit, score = task.Problem.fit_at, task.Problem._scores

    def fit_at(problem, *arguments):
        result = fit(problem, *arguments)
        fitted_on[result[0]] = set(problem.train.inputs.keys)
        return result

    def scores(problem, network, inputs):
        assert fitted_on[network].isdisjoint(inputs.keys)
        scored.extend(inputs.keys)
        return score(problem, network, inputs)

    monkeypatch.setattr(task.Problem, "fit_at", fit_at)
    monkeypatch.setattr(task.Problem, "_scores", scores)
    model = replace(QUICK, two_step=True, share=0.05).fit(split)
    assert len(set(scored)) == (split.train | split.validation).sum()
    assert model.evaluate(split).summary().loc["RiskRanker", "auc"] > 0.8
    model.save(tmp_path)
    pd.testing.assert_frame_equal(qg.models.load(tmp_path).rank(split.decisions), model.rank(split.decisions))


def test_a_saved_model_ranks_the_same_and_is_tested_only_on_later_rows(model, log, split, tmp_path):
    model.save(tmp_path)
    loaded = qg.models.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.rank(log), model.rank(log))
    later = split.decisions.rows["time"] > model.trained_until
    assert f"Tested on {split.decisions.rows['outcome'][later].count():,} decisions" in repr(loaded.evaluate(log))
    with pytest.raises(DataError, match="Too few rows to test on: 0"):
        loaded.evaluate(log.until(model.trained_until))


def test_the_papers_settings_train():
    paper = replace(QUICK, size="paper", top=6, pairs="top", bounded=True, profit_scale=1, pretraining=0, share=0.05)
    table = qg.traders.read_features(ready(200))
    assert paper.fit(table).score(table).between(-1, 1, "neither").all()


def test_a_leak_is_named_when_fitting():
    with pytest.raises(qg.LookaheadError, match="determined by 'margin'"):
        QUICK.fit(qg.traders.read_features(ready(300).assign(margin=lambda frame: frame["profit"] / 3)))


def test_a_model_that_does_not_beat_a_simple_rule_says_so_and_lists_the_rule(tmp_path):
    stakes = np.random.default_rng(0).lognormal(size=1500)
    frame = ready().assign(stake=stakes, profit=np.where(stakes > 2, stakes, 0))  # nothing can beat the stake
    table = qg.traders.read_features(frame)
    with pytest.warns(QuantgenWarning) as warned:
        QUICK.fit(table, check=False).save(tmp_path)
    model = qg.models.load(tmp_path)
    assert "stand against stake (" in model.caution and model.caution in [str(each.message) for each in warned]
    ranking = model.rank(table)
    np.testing.assert_array_equal(ranking["stake"], stakes[ranking["trader"].astype(int) - 1])


def test_misuse_is_explained(model, log):
    with pytest.raises(InputError, match="not fitted"):
        RiskRanker().rank(log)
    with pytest.raises(InputError, match="Give it the same kind"):
        model.score(qg.traders.features(log, horizon=2))
    for options in (
        {"method": "stake"},
        {"top": []},
        {"loss": "bce"},
        {"share": 0},
        {"group": 1},
        {"training": Training(across="fish")},
    ):
        with pytest.raises(InputError, match=next(iter(options))):
            RiskRanker(**options)
