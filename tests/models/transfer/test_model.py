"""Transfer portfolios and their risk, through the public interface. The data is simulated unless it is `sp500`."""

import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.linear_model import Ridge

import quantgen as qg
from quantgen.errors import DataError, InputError
from quantgen.models import TransferPortfolio, transfer_risk
from tests.models.transfer.samples import SOURCE, TARGET, as_panel, fit, returns
from tests.naive import transfer as naive


def test_risk_and_weights_follow_the_formulas():
    far, near = naive.moments(SOURCE), naive.moments(TARGET)
    anchor, risk, model = naive.best_weights(*far), transfer_risk(SOURCE, TARGET), fit()
    assert risk.quality == pytest.approx(1 / naive.objective(anchor, *far), abs=1e-7)
    assert risk.distance == pytest.approx(naive.wasserstein(far, near), abs=1e-9)
    assert risk.total == risk.quality + risk.distance == model.risk.total
    assert transfer_risk(SOURCE, TARGET, squared=True).distance == pytest.approx(risk.distance**2)
    assert transfer_risk(SOURCE.to_numpy(), TARGET.to_numpy()).total == pytest.approx(risk.total)
    assert transfer_risk(SOURCE, TARGET, periods_per_year=63).quality == pytest.approx(2 * risk.quality)
    expected = {"transfer": naive.best_weights(*near, anchor, 0.2), "source": anchor}
    expected |= {"shrunk": naive.best_weights(*near, 1 / 6, 0.2), "equal": np.full(6, 1 / 6)}
    for method, weights in expected.items():
        assert_allclose(model.portfolios[method], weights, atol=2e-4)


@pytest.mark.parametrize(("low", "high"), [(0.0, 1.0), (0.02, 0.2)])
def test_direct_and_minimum_variance_portfolios_equal_skfolio(low, high):
    from skfolio.optimization import MeanRisk, ObjectiveFunction

    sample = qg.datasets.sp500()["returns"]
    for year in ("1992", "1995", "2009", "2017", "2021"):
        target = sample.loc[year]
        ours, moments = fit(sample, target, min_weight=low, max_weight=high).portfolios, naive.moments(target)
        # At its default tolerances skfolio stops up to 2e-5 short of the peak, as it does in 1992.
        exact = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12}
        bounds = {"min_weights": low, "max_weights": high, "solver_params": exact}
        theirs = MeanRisk(objective_function=ObjectiveFunction.MAXIMIZE_RATIO, **bounds).fit(target).weights_
        assert naive.objective(ours["direct"], *moments) == pytest.approx(naive.objective(theirs, *moments), abs=1e-5)
        assert_allclose(ours["min_variance"], MeanRisk(**bounds).fit(target).weights_, atol=2e-3)
        assert low <= ours.min().min() <= ours.max().max() <= high


@pytest.mark.parametrize("seed", range(5))
def test_a_growing_penalty_moves_from_the_direct_weights_to_the_sources(seed):
    target = returns(60, seed=10 + seed)
    models = [fit(target=target, penalty=penalty) for penalty in (0, 0.05, 0.2, 1, 5, 100, 1e8)]
    gaps = [np.linalg.norm(each.weights - each.portfolios["source"]) for each in models]
    assert_allclose(models[0].weights, models[0].portfolios["direct"])
    assert gaps[0] > 0.05 > 1e-6 > gaps[-1]
    assert np.diff(gaps).max() <= 1e-9
    assert np.diff([each.summary()["training_sharpe"] for each in models]).max() <= 1e-9
    assert all(each.weights.min() >= 0 and each.weights.sum() == pytest.approx(1) for each in models)


def test_the_distance_is_a_metric():
    a, b, c = (returns(seed=seed) for seed in (3, 4, 5))
    same = fit(a, a)
    assert same.risk.distance < 1e-12
    assert_allclose(same.weights, same.portfolios["source"], atol=1e-7)
    assert transfer_risk(a, b).distance == pytest.approx(transfer_risk(b, a).distance)
    for x, y, z in itertools.permutations((a, b, c)):
        assert transfer_risk(x, z).distance <= transfer_risk(x, y).distance + transfer_risk(y, z).distance
    signs = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]]) * np.sqrt(3 / 4)  # uncorrelated, with unit variance
    risk = transfer_risk(signs * [0.2, 0.1] + [0.1, 0.05], signs * [0.1, 0.3] + [0.1, 0.25], periods_per_year=1)
    assert (risk.quality, risk.distance) == pytest.approx((2**0.5, 0.3))


def test_permuting_both_sides_permutes_the_weights():
    order = [3, 0, 5, 1, 4, 2]
    model, permuted = fit(), fit(SOURCE.iloc[:, order], TARGET.iloc[:, order])
    assert_allclose(permuted.weights, model.weights.iloc[order], atol=1e-7)
    assert permuted.risk.total == pytest.approx(model.risk.total)
    assert transfer_risk(SOURCE.iloc[:, order], TARGET).distance != pytest.approx(model.risk.distance)


def test_test_returns_change_nothing_that_is_fitted():
    def fitted(noise):
        def spoiled(table):
            return pd.concat([table.loc[:"2019-06"], table.loc["2019-07":] * noise])

        sources = {"a": spoiled(SOURCE), "b": spoiled(returns(1500, seed=2, prefix="S"))}
        return TransferPortfolio(penalty="auto", pairing="moments").fit(sources, spoiled(TARGET), split="2019-07-01")

    one, other = fitted(1), fitted(-3)
    assert_frame_equal(one.portfolios, other.portfolios, check_exact=True)
    assert_series_equal(one.summary(), other.summary())
    assert one.trained_until == pd.Timestamp("2019-06-28")
    assert "after 2019-06-28 are cut off" in one.summary()["notes"]
    expected = qg.metrics.sharpe(TARGET.loc["2019-07":] @ one.weights, periods_per_year=252)
    assert one.sharpe(TARGET.iloc[:, ::-1])["transfer"] == pytest.approx(expected)


def test_a_source_without_a_positive_mean_is_never_selected():
    falling = SOURCE - 0.01
    ranked = transfer_risk({"falling": falling, "far": SOURCE * 5}, TARGET)
    assert (list(ranked.total.index), ranked.quality["falling"]) == (["far", "falling"], np.inf)
    assert "risk is infinite" in repr(ranked)
    assert fit({"falling": falling, "far": SOURCE * 5}).summary()["source"] == "far"
    useless = np.random.default_rng(0).normal(-0.01, 0.01, (1500, 40))
    assert transfer_risk({"falling": useless}, TARGET).best is None
    alone = fit({"falling": falling})
    assert_allclose(alone.weights, alone.portfolios["shrunk"])
    assert fit(falling).portfolios["source"].argmax() == (falling.mean() / falling.std()).argmax()
    assert "No target asset has a positive mean" in fit(target=TARGET - 0.01).summary()["notes"]


@pytest.mark.parametrize("pairing", ["auto", "name", "moments", "sector", "dict"])
def test_each_pairing_finds_shuffled_twins(pairing):
    twins = dict(zip(TARGET, TARGET if pairing in ("auto", "name") else SOURCE, strict=True))
    source = TARGET.rename(columns=twins).join(returns(seed=7, assets=3, prefix="X")).iloc[:, ::-1]
    sectors = {name: name[-1] if name[0] != "X" else "other" for name in [*source, *TARGET]}
    source = source * 3 if pairing in ("sector", "dict") else source  # so that moments alone would go wrong
    sides = [as_panel(each, sectors=sectors) for each in (source, TARGET)]
    assert transfer_risk(*sides, pairing=twins if pairing == "dict" else pairing).partners == twins


def test_unequal_widths_are_paired_by_the_best_assignment():
    source, target = returns(500, 5, seed=8, prefix="S"), TARGET.iloc[:, :3]
    points = {name: (252 * x.mean(), 252**0.5 * x.std()) for table in (source, target) for name, x in table.items()}

    def cost(partners):
        return sum(np.sum(np.subtract(points[a], points[b]) ** 2) for a, b in zip(target, partners, strict=True))

    assert tuple(transfer_risk(source, target).partners.values()) == min(itertools.permutations(source, 3), key=cost)
    narrow = fit(source.iloc[:, :2])
    assert narrow.portfolios.sum().to_numpy() == pytest.approx(1)
    assert "2 for 6" in narrow.summary()["notes"]


def test_validation_bars_choose_the_penalty():
    choices, target = [0.0, 0.5, 20.0], returns(100, seed=21)
    for source in (SOURCE, SOURCE.iloc[:, ::-1], -SOURCE + 0.002):
        scores = [fit(source, target[:80], penalty=each).sharpe(target)["transfer"] for each in choices]
        chosen = fit(source, target, penalty=choices)
        assert chosen.summary()["penalty"] == choices[np.argmax(scores)]
        assert_allclose(chosen.weights, fit(source, target, penalty=choices[np.argmax(scores)]).weights)


def test_shrunk_covariances_come_from_scikit_learn_or_skfolio():
    from skfolio.moments import LedoitWolf
    from sklearn.covariance import ledoit_wolf

    short = TARGET[-30:]
    expected = naive.best_weights(252 * short.mean().to_numpy(), 252 * ledoit_wolf(short)[0])
    for covariance in ("ledoit_wolf", LedoitWolf()):
        assert_allclose(fit(target=short, covariance=covariance).portfolios["direct"], expected, atol=2e-4)


def test_gaps_late_listings_and_dead_or_constant_assets():
    target = TARGET.assign(T3=0.001)
    target.iloc[:100, 0] = target.iloc[:240, 1] = target.iloc[200:, 2] = target.iloc[50:55] = np.nan
    model = fit(SOURCE.drop(SOURCE.index[::7]).assign(S4=np.nan), target)
    assert (model.portfolios.loc[["T1", "T2", "T3"]] == 0).all().all()
    assert model.weights.sum() == pytest.approx(1)
    assert (model.risk.partners["T0"], model.risk.partners["T5"]) == ("S0", "S5")
    for words in ("left out: T1, T2, T3.", "left out: S4.", "left out: T0.", "paired by moments: T4."):
        assert words in model.summary()["notes"]
    late = target["T0"].dropna()
    assert transfer_risk(target[["T0"]], late).distance < 1e-12


def test_singular_covariances_and_more_assets_than_days():
    twice = fit(SOURCE.assign(S6=SOURCE["S0"]), TARGET.assign(T6=TARGET["T0"]))
    assert twice.risk.quality == pytest.approx(fit().risk.quality)
    direct = twice.portfolios["direct"]
    assert direct["T0"] + direct["T6"] == pytest.approx(fit().portfolios["direct"]["T0"], abs=1e-6)
    wide = fit(returns(5, 40, seed=1, prefix="S"), returns(5, 40))
    assert wide.summary()["converged"]
    assert wide.summary()["training_sharpe"] < 100  # the sample covariance shows a riskless portfolio
    assert "shrunk (OAS): 5 bars for 40 assets" in wide.summary()["notes"]


def test_a_bad_tick_is_named_and_leaves_the_other_assets_alone():
    junk = SOURCE["S0"] - 0.01
    junk.iloc[100] = 6e6
    risk = transfer_risk(SOURCE.assign(S6=junk), TARGET.assign(T6=TARGET["T0"]))
    assert risk.quality <= fit().risk.quality + 1e-9
    assert "may be bad prices: S6" in repr(risk)


def bars(start, count, step, zone):
    return returns(count, seed=4).set_axis(pd.date_range(start, periods=count, freq=step, tz=zone))


@pytest.mark.parametrize(
    ("source", "target", "last"),
    [
        (as_panel(SOURCE, market="us"), as_panel(TARGET[:-5], market="us"), "2019-12-24"),
        (as_panel(SOURCE, market="us"), as_panel(TARGET[:-5], market="jp"), "2019-12-23"),
        # 09:59 in Tokyo on the 20th is the evening of the 19th in New York.
        (as_panel(SOURCE, market="us"), bars("2019-12-20 09:00", 60, "min", "Asia/Tokyo"), "2019-12-18"),
        (bars("2019-12-23", 99, "h", "UTC"), as_panel(TARGET[:-5], market="jp"), "2019-12-23 14:00:00+00:00"),
        (bars("2019-12-23", 99, "h", "UTC"), bars("2019-12-24", 13, "h", "Asia/Tokyo"), "2019-12-24 03:00:00+00:00"),
        (bars("2019-12-23", 99, "h", "UTC"), bars("2019-12-24", 13, "5min", "UTC"), "2019-12-24 00:00:00+00:00"),
    ],
    ids=["one market", "two markets", "daily to intraday", "intraday to daily", "two zones", "longer bars"],
)
def test_source_bars_that_may_end_after_the_target_are_cut(source, target, last):
    assert f"after {last} are cut off" in transfer_risk(source, target).summary()["notes"]


def test_each_frequency_is_annualised_by_its_own_dates():
    monthly = ((1 + SOURCE).resample("ME").prod() - 1).to_period("M")
    assert transfer_risk(monthly, TARGET.set_axis(TARGET.index.astype(str))[::-1]).periods_per_year == (12, 252)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (100 * (1 + SOURCE).cumprod(), "S0 in the source looks like prices"),
        (1 + SOURCE, "looks like prices"),
        (0.001 * (1 + SOURCE).cumprod(), "looks like prices"),
        (SOURCE.assign(S2=0.1 * (1 + SOURCE["S2"]).cumprod()), "S2 in the source looks like prices"),
        (100 * SOURCE, "0.01 is 1%"),
        (SOURCE.assign(S1=np.inf), "S1 has a return of inf in the source, at 2014-04-02"),
        (SOURCE.reset_index(), "Dates belong in the index"),
        (SOURCE.stack(), "several levels"),
        (pd.concat([SOURCE, SOURCE[-1:]]), "2019-12-31 appears twice"),
        (SOURCE.iloc[:, [0, 0]], "appear twice"),
        (SOURCE.rename(columns={"S0": 1, "S1": "1"}), "appear twice in the source: 1"),
        (returns(100, end="2021-01-01"), "too few bars of returns in the source by the target's last training bar"),
        (SOURCE[:0], "No asset"),
        (SOURCE * 0, "No asset"),
        ("prices.csv", "qg.load reads files"),
        ({}, "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_named(source, message):
    with pytest.raises(InputError, match=message):
        transfer_risk(source, TARGET)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": -1}, "at least 0"),
        ({"penalty": []}, "list of choices"),
        ({"pairing": "moment"}, "Did you mean 'moments'"),
        ({"pairing": "sector"}, "needs the sectors"),
        ({"pairing": "name"}, "No symbol"),
        ({"pairing": {"T0": "nope"}}, "nope, which the source lacks"),
        ({"covariance": "shrunk"}, "ledoit_wolf"),
        ({"covariance": Ridge()}, "cannot be fitted"),
        ({"penalty": np.array(-1.0)}, "at least 0"),
        ({"max_weight": 0.1}, "6 assets cannot sum to 1"),
        ({"pairing": "position", "source": SOURCE.iloc[:, :4]}, "equal widths"),
        ({"penalty": "auto", "target": TARGET[-15:]}, "Give one number"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        fit(**options)


@pytest.mark.parametrize("every", ["W-MON", "MS", "QS"])
def test_a_source_bar_that_is_stamped_with_its_start_brings_no_test_returns(every):
    def coarse(table):
        return (1 + table).resample(every, label="left", closed="left").prod() - 1

    spoiled = SOURCE.mul(np.where(SOURCE.index >= "2019-07-03", -3, 1), axis=0)
    one, other = (transfer_risk(coarse(each), TARGET, split="2019-07-03") for each in (SOURCE, spoiled))
    assert one.total == other.total
    assert not transfer_risk(coarse(SOURCE), coarse(SOURCE)[-12:]).notes  # bars of one size end together


def test_dates_written_as_whole_numbers_are_dates():
    source, target = (each.set_axis(each.index.strftime("%Y%m%d").astype(int)) for each in (SOURCE, TARGET[:100]))
    assert transfer_risk(source, target).total == transfer_risk(SOURCE, TARGET[:100]).total


def test_plain_arrays_give_what_tables_do():
    source, target = SOURCE.to_numpy(), TARGET.to_numpy()
    expected = transfer_risk(SOURCE, TARGET).total
    for sides in ((source, TARGET), (SOURCE, target), (source.astype(np.float32), np.asfortranarray(target))):
        assert transfer_risk(*sides).total == pytest.approx(expected)
    narrow = transfer_risk(SOURCE.iloc[:, :4], TARGET).total
    assert dict(transfer_risk({1: source, 2: source[:, :4]}, target).total) == pytest.approx({1: expected, 2: narrow})
    assert transfer_risk(source[:, 0], target[:, 0]).total == pytest.approx(transfer_risk(SOURCE.S0, TARGET.T0).total)
    scores = fit(target=TARGET[:200]).sharpe(TARGET)
    for model in (fit(target=TARGET[:200]), fit(SOURCE[: TARGET.index[199]].to_numpy(), target[:200])):
        assert_allclose(model.sharpe(target[200:]), scores, atol=1e-6)
        with pytest.raises(InputError, match="7 columns, and the target had 6"):
            model.sharpe(target[200:, [0, *range(6)]])
    assert "252 for the source and 12 for the target" in repr(transfer_risk(source, TARGET.resample("ME").sum()))
    with pytest.raises(InputError, match=r"array of shape \(1, 1500, 6\)"):
        transfer_risk(source[None], target)


def test_scores_use_the_periods_that_the_fit_was_given():
    model = TransferPortfolio().fit(SOURCE, TARGET[:200], periods_per_year=63)
    expected = qg.metrics.sharpe(TARGET[200:] @ model.weights, periods_per_year=63)
    assert model.sharpe(TARGET)["transfer"] == pytest.approx(expected)


def test_a_riskless_portfolio_is_named():
    assert not fit().notes
    for last in (1e-4 - TARGET["T4"], 1e-4 + 1e-4 * TARGET["T5"]):  # a hedge, and cash
        assert "target's portfolio is almost riskless" in fit(target=TARGET.assign(T5=last)).notes[0]
        assert "of the source is almost riskless" in transfer_risk(TARGET.assign(T5=last), TARGET).notes[0]


def test_shared_symbols_that_are_paired_with_others_are_named():
    source = TARGET[["T1", "T0", "T2", "T3", "T4", "T5"]].rename(columns={"T5": "X"})
    assert "pairing='name': T0, T1." in transfer_risk(source, TARGET).notes[0]


@pytest.mark.parametrize(("source", "shown"), [(SOURCE, "DataFrame of"), ({"far": SOURCE}, "['far']")])
def test_an_unfitted_portfolio_shows_its_settings_and_not_its_data(source, shown):
    page = TransferPortfolio(penalty=7, source=source)._repr_html_()
    assert "Not fitted" in page and ">7.0</td>" in page and f">{shown}" in page and "S0" not in page


def test_saving_and_showing(tmp_path):
    target = TARGET.rename(columns={"T0": "<b>T0"})
    model = TransferPortfolio(penalty=[0, 1], pairing={"T1": "S0"}, source=SOURCE).fit(SOURCE - 0.01, target)
    model.save(tmp_path)
    loaded = qg.models.load(tmp_path)
    assert_frame_equal(loaded.portfolios, model.portfolios, check_exact=True)
    assert_series_equal(loaded.summary(), model.summary(), check_names=False)
    assert "<b>T0" not in loaded._repr_html_() + loaded.risk._repr_html_() + str(loaded.plot().to_dict())
    assert transfer_risk({"a": SOURCE, "b": SOURCE - 0.01}, TARGET).plot().layout.yaxis.ticktext == ("a", "b")
    assert TransferPortfolio(penalty=1) != TransferPortfolio(penalty=2)
    with pytest.raises(DataError, match="after the training dates"):
        model.sharpe(target)


def test_it_loads_no_torch_and_no_dask():
    code = "import sys, quantgen as qg; qg.models.TransferPortfolio; assert not {'torch', 'dask'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
