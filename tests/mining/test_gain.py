"""What a candidate adds: the kernels and the regression against oracles, and what the pool does with each kind."""

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.alpha.formula.engine import program_scores
from quantgen.alpha.formula.program import merged
from quantgen.alpha.kernels.cross_section import doubled_ranks
from quantgen.mining.bandit import Bandit
from quantgen.mining.cells import packed
from quantgen.mining.kernels import rank_change, span_products
from quantgen.mining.regression import Regression, partials
from tests.mining.scripts import HOLDOUT, Script, market, mine_gain
from tests.naive import gains as naive


@pytest.fixture(scope="module")
def panel():
    """Beside `signal`, which predicts, there are fields of noise that change on every bar or hardly ever."""
    panel, rng = market(signal=0.15), np.random.default_rng(1)
    fast, slow = rng.normal(size=panel.shape), rng.normal(size=panel.shape).cumsum(axis=0)
    return panel.assign(fast=panel.frame(fast), slow=panel.frame(slow))


def offered(panel, out, programs, **options):
    return mine_gain(panel, out, llm=Script(programs), trials=len(programs), **options)


def with_gaps(seed):
    rng = np.random.default_rng(seed)
    return np.where(rng.random((30, 17)) < 0.2, np.nan, rng.normal(size=(30, 17)).cumsum(axis=0).round())


@pytest.mark.parametrize("seed", range(3))
def test_ranks_on_cells_and_turnover_match_the_oracle_with_gaps_and_ties(seed):
    scores, wanted = with_gaps(seed), np.isfinite(with_gaps(seed + 9))
    expected = 126 * naive.centred(scores).fillna(0).to_numpy()[wanted]
    assert packed(doubled_ranks(scores), wanted) == pytest.approx(expected, abs=0.501)
    assert rank_change(doubled_ranks(scores), seed + 1) == pytest.approx(naive.turnover(scores, seed + 1), rel=1e-5)


def test_sums_of_products_are_exact_past_what_an_int32_holds():
    large = np.full(300_000, -126, np.int8)
    assert span_products(large, large, np.array([0, 0, 7, 300_000])).tolist() == [0, 7 * 126**2, 299_993 * 126**2]


@pytest.mark.parametrize("seed", range(3))
def test_partial_gains_match_the_oracle_as_signals_come_and_go(seed):
    rng, bounds = np.random.default_rng(seed), np.array([0, 100, 250, 400])
    label, *signals = (
        (15 * rng.normal(size=(6, 4)) @ rng.normal(size=(4, 400)) + rng.normal(0, 20, (6, 400)))
        .clip(-126, 126)
        .astype(np.int8)
    )
    regression = Regression(label, signals, bounds)
    regression.remove(1)
    del signals[1]
    found = partials(regression.products)
    for position in range(4):
        gain, by_period, own = naive.partial(label, signals, position, bounds)
        assert [found.gain[position], *found.by_period[:, position], found.own[position]] == pytest.approx(
            [gain, *by_period, own], abs=1e-4
        )
    residual = regression.residual(slice(None)).astype(float)
    assert all(abs(residual @ each) < 0.01 * np.linalg.norm(residual) * np.linalg.norm(each) for each in signals)


def test_merged_programs_share_steps_and_score_as_they_do_alone():
    panel = market()
    members = panel.frame(np.random.default_rng(0).random(panel.shape) < 0.8)
    panel = qg.Panel({name: panel[name] for name in ("close", "volume")}, universe=members)
    texts = ["ts_mean(returns, 5)", "delay(ts_mean(returns, 5), 2)", "rank(ts_mean(returns, 5) * volume)", "returns"]
    formulas = [qg.Formula(text) for text in texts]
    program = merged(each.parsed for each in formulas)
    assert [step.operator for step in program.steps].count("ts_mean") == 1
    found = {step: scores.copy() for step, scores in program_scores(program, panel)}
    for formula, step in zip(formulas, program.results, strict=True):
        np.testing.assert_array_equal(found[step], formula(panel))


@pytest.mark.parametrize(
    "base",
    [
        ["signal"],
        {"mine": lambda panel: panel["signal"]},
        qg.models.XGBoost(features=["signal"], trees=30, depth=2, learning_rate=0.2),
    ],
    ids=["formula", "function", "model"],
)
def test_what_the_base_has_adds_nothing_however_well_it_predicts(panel, tmp_path, base):
    lacking = offered(panel, tmp_path / "lacking", ["signal"])
    having = offered(panel, tmp_path / "having", ["signal"], base=base)
    assert lacking.alphas["gain"].iloc[0] == pytest.approx(lacking.alphas["rank_ic"].iloc[0], rel=0.1)
    assert abs(having.trials["rank_ic"].iloc[0]) > 0.1
    assert having.alphas.empty
    pd.testing.assert_frame_equal(having.signal(panel), having.base(panel))
    assert "base alone" in having.verdict


def test_known_alphas_are_regressed_out_and_stay_out_of_the_signal(panel, tmp_path):
    result = offered(panel, tmp_path, ["signal + 0.5 * fast"], known=["signal"])
    assert result.trials["rank_ic"].abs().iloc[0] > 0.1
    assert result.alphas.empty
    assert "signal" not in result.signal.features


def test_a_member_leaves_once_a_better_one_makes_it_redundant(panel, tmp_path):
    result = offered(panel, tmp_path, ["signal + fast", "signal"])
    assert result.trials["tier"].tolist() == ["elite", "elite"]
    assert result.alphas["formula"].tolist() == ["alpha = signal"]


def test_a_gain_counts_only_where_a_trade_could_fill(tmp_path):
    panel = market(seed=3)
    later = panel["open"].shift(-2) / panel["open"].shift(-1) - 1
    idle = np.random.default_rng(0).random(panel.shape) < 0.3
    seer = later.where(idle, panel["returns"].shift(3)).fillna(0)  # right only where the next bar has no trade
    free = panel.assign(seer=seer)
    halted = free.assign(
        volume=free["volume"].mask(pd.DataFrame(idle, panel.dates, panel.symbols).shift(1, fill_value=False), 0)
    )
    assert offered(free, tmp_path / "free", ["seer"]).trials["gain"].iloc[0] > 0.2
    assert offered(halted, tmp_path / "halted", ["seer"]).trials["gain"].iloc[0] < 0.03


def test_a_gain_at_the_price_limit_does_not_count(tmp_path):
    rng, dates = np.random.default_rng(0), qg.data.markets.as_market("cn").sessions("2015-01-01", "2016-08-31")
    moves, locked = rng.normal(0, 0.01, (len(dates), 40)), rng.random((len(dates), 40)) < 0.05
    moves[1:][locked[:-1]], moves[2:][locked[:-2] & ~locked[1:-1]] = 0.1, 0.05
    close = pd.DataFrame(20 * np.cumprod(1 + moves, axis=0), dates, [f"SH6000{number:02}" for number in range(40)])
    panel = qg.Panel({"close": close, "locked": close * 0 + locked + rng.normal(0, 0.01, close.shape)}, market="cn")
    trial = offered(panel, tmp_path, ["locked"]).trials.iloc[0]
    assert abs(trial["rank_ic"]) > 0.1
    assert trial["gain"] < 0.03


def test_a_fast_alpha_is_charged_for_its_turnover_and_a_slow_one_hardly(panel, tmp_path):
    programs = ["fast", "slow"]
    free, dear = (offered(panel, tmp_path / str(bps), programs, cost_bps=bps).trials for bps in (0, 50))
    assert free["gain"].tolist() == dear["gain"].tolist()
    assert free["turnover"].tolist() == pytest.approx([1, 0], abs=0.03)
    fast, slow = (free["fitness"] - dear["fitness"]) / free["gain"]
    assert fast > 0.5 > 0.1 > slow


def test_a_fast_alpha_that_cannot_pay_for_its_trades_stays_out(panel, tmp_path):
    later = (panel["open"].shift(-2) / panel["open"].shift(-1) - 1).fillna(0)
    panel = panel.assign(quick=panel["fast"] + 0.07 * later / later.std(axis=None))
    assert [len(offered(panel, tmp_path / str(bps), ["quick"], cost_bps=bps).pool) for bps in (5, 200)] == [1, 0]


def test_a_gain_from_one_period_alone_is_not_kept(tmp_path):
    panel = market(seed=4)
    later = (panel["open"].shift(-2) / panel["open"].shift(-1) - 1).fillna(0)
    noise = panel.frame(np.random.default_rng(0).normal(0, later.std(axis=None), panel.shape))
    early = np.arange(len(panel.dates))[:, None] < 28
    panel = panel.assign(once=noise + 20 * later * early, always=noise.shift(1).fillna(0) + 0.11 * later)
    result = offered(panel, tmp_path, ["once", "always"])
    once, always = result.trials["gain"]
    assert once > always > 0.05
    assert result.alphas["formula"].tolist() == ["alpha = always"]


def test_the_validation_dates_drop_an_alpha_that_turns_and_say_so(panel, tmp_path):
    turned = panel.assign(turned=panel["signal"].mul(np.where(panel.dates < "2015-12-01", 1, -1), axis=0))
    result = offered(turned, tmp_path, ["turned"], validation="2015-12-01")
    assert (result.trials["tier"].tolist(), len(result.alphas)) == (["elite"], 0)
    assert result.summary()["validation_lift"] < -result.summary()["lift_margin"]


def test_an_alpha_is_signed_by_what_it_adds_and_not_by_what_it_predicts(panel, tmp_path):
    result = offered(panel, tmp_path, ["fast + 0.2 * signal"], base=["signal + fast"])
    assert result.trials["sign"].tolist() == [-1]
    assert result.trials["rank_ic"].iloc[0] < 0 < result.alphas["gain"].iloc[0]
    assert result.signal.coefficients[result.alphas.index[0]] > 0


class Learner:
    def fit(self, panel):
        return "fast"


@pytest.mark.parametrize(
    "base",
    [qg.models.Ensemble([qg.models.Ridge(features=["fast", "slow"]), "returns"]), Learner()],
    ids=["ensemble", "own"],
)
@pytest.mark.filterwarnings("ignore:No member of the ensemble")
def test_a_base_without_features_is_joined_by_weights(panel, tmp_path, base):
    result = offered(panel, tmp_path, ["signal"], base=base)
    assert result.signal.weights["pool"] > 0.6
    assert result.signal.trained_until == pd.Timestamp("2016-02-29")
    with_pool, alone = (qg.alpha.rank_ic(each, panel, start=HOLDOUT).mean() for each in (result.signal, result.base))
    assert with_pool > alone + 0.08
    assert (tmp_path / "model").exists() is result.signal.storable


def test_a_walk_forward_is_one_signal_under_ridge(panel, tmp_path):
    base = qg.WalkForward(qg.models.Ridge(features=["signal"]), train="3m", retrain="3m")
    result = offered(panel, tmp_path, ["signal + 0.5 * fast"], base=base)
    assert (type(result.signal), list(result.signal.features)) == (qg.models.Ridge, ["base"])
    pd.testing.assert_frame_equal(qg.models.load(tmp_path / "model", code=[base])(panel), result.signal(panel))


def test_a_named_combiner_keeps_the_labels_of_the_base(panel, tmp_path):
    base = qg.models.XGBoost(features=["returns"], trees=5, labels=qg.models.Labels(neutralize="sector"))
    signal = offered(panel, tmp_path, ["signal"], base=base, combiner="ridge").signal
    assert (type(signal), signal.labels) == (qg.models.Ridge, base.labels)


def test_a_base_that_differs_only_deep_inside_is_another(panel, tmp_path):
    pairs = [[qg.models.Ensemble({"a": qg.models.Ridge(features=[name])}) for name in ("signal", "slow")]]
    pairs += [[{"x": lambda panel: panel["signal"]}]]
    pairs[1] += [{"x": lambda panel: panel["slow"]}]
    for number, (first, second) in enumerate(pairs):
        offered(panel, tmp_path / str(number), ["fast"], base=first)
        with pytest.raises(qg.QuantgenError, match="another base"):
            offered(panel, tmp_path / str(number), ["fast"], base=second)


def test_a_fitted_base_counts_from_where_its_scores_start_or_is_refused(panel, tmp_path):
    model = qg.models.Ridge(features=["signal"])
    result = offered(panel, tmp_path / "early", ["signal + 0.5 * fast"], base=model.fit(panel.until("2015-04-30")))
    assert result.alphas.empty
    with pytest.raises(qg.QuantgenError, match="Pass it unfitted"):
        offered(panel, tmp_path / "late", ["signal"], base=model.fit(panel.until("2016-02-01")))


def test_out_of_fold_scores_do_not_know_their_own_labels():
    panel = market(seed=2, symbols=12)
    model = qg.models.XGBoost(
        features=["returns", "volume", "high / low", "delay(returns)"],
        trees=60,
        depth=8,
        learning_rate=1,
        patience=None,
        options={"lambda": 0, "min_child_weight": 0},
    )
    scores, fitted = model.out_of_fold(panel, 4)
    assert qg.alpha.rank_ic(fitted.in_sample(), panel).mean() > 0.12
    assert abs(qg.alpha.rank_ic(panel.frame(scores), panel).mean()) < 0.04
    pd.testing.assert_frame_equal(fitted.in_sample()(panel), model.fit(panel).in_sample()(panel))


def test_the_bandit_spends_on_what_pays_and_moves_on_when_that_is_used_up():
    bandit, shares = Bandit("abc", np.random.default_rng(0)), []
    for paying in ["a"] * 6 + ["c"] * 30:
        drawn = bandit.draw(30)
        bandit.learn((arm, arm == paying and row % 4 == 0) for row, arm in enumerate(drawn))
        shares.append({arm: drawn.count(arm) / 30 for arm in "abc"})
    assert min(shares[0].values()) > 0.15
    assert shares[5]["a"] > 0.8 < shares[-1]["c"]
