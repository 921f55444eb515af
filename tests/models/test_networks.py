"""MTMD and a user's own network, through the public interface. The data is simulated."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from pytorch_lightning import Callback

import quantgen as qg
from quantgen.errors import DataError, InputError, QuantgenWarning
from quantgen.models import MTMD, Network, Training
from quantgen.models.neural.task import correlation_loss

PANEL = qg.datasets.simulate(symbols=30, days=220, signal=0.5, seed=3)
PAST, LATER = PANEL.until(PANEL.dates[99]), PANEL.dates[100]
SHORT = PANEL.until(PANEL.dates[29])
QUICK = Training(epochs=1, learning_rate=0.02, progress=False)
SMALL = MTMD(variant="mtmd", lookback=3, width=8, slots=6, training=QUICK)
PLANTED = replace(SMALL, features=["signal", "returns"], training=replace(QUICK, epochs=2))


class Linear(torch.nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.layer = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(inputs, 1))

    def forward(self, windows):
        return self.layer(windows[:, -1])


def own(features=("signal",), **options):
    return Network(Linear, features=features, lookback=2, training=replace(QUICK, **options))


def later_rank_ic(model, panel=PANEL):
    return qg.evaluate(model, panel, start=LATER).summary()


def rebuilt(panel, fields=None, **attached):
    return qg.Panel({name: panel[name] for name in fields or panel.fields}, **attached)


@pytest.fixture(scope="module")
def fitted():
    return SMALL.fit(SHORT).in_sample()


@pytest.mark.parametrize("form", ["revised", "released"])
@pytest.mark.parametrize("variant", ["mtmd", "frozen", "hist", "gru"])
def test_a_planted_signal_is_recovered(variant, form):
    found = later_rank_ic(replace(PLANTED, variant=variant, form=form).fit(PAST, validation=PAST.dates[80]))
    assert found["rank_ic"] > 0.8 * later_rank_ic("signal")["rank_ic"] > 0.2


def test_shuffled_labels_earn_nothing():
    rng = np.random.default_rng(0)
    unrelated = PANEL.assign(signal=PANEL.frame(rng.permuted(PANEL.array("signal"), axis=1)))
    # Without past returns among the inputs, since they betray the persistent signal too.
    model = replace(PLANTED, features=["signal"]).fit(unrelated.until(PAST.dates[-1]))
    assert abs(later_rank_ic(model, unrelated)["t_stat"]) < 2.5


def test_the_same_seed_gives_the_same_scores(fitted):
    assert_frame_equal(SMALL.fit(SHORT).in_sample()(SHORT), fitted(SHORT), check_exact=True)
    assert not replace(SMALL, seed=1).fit(SHORT).in_sample()(SHORT).equals(fitted(SHORT))
    assert not SMALL.fitted


@pytest.mark.parametrize("form", ["revised", "released"])
def test_memory_is_learned_saved_and_untouched_by_prediction(form, tmp_path):
    def banks(model):
        return torch.stack([value for name, value in model.network.state_dict().items() if name.endswith("bank")])

    fitted = replace(SMALL, form=form).fit(SHORT).in_sample()
    frozen = [replace(SMALL, form=form, variant="frozen").fit(panel) for panel in (SHORT, PAST)]
    assert torch.equal(start := banks(frozen[0]), banks(frozen[1]))
    learned, scores = banks(fitted), fitted(PAST)
    assert ((learned - start).abs().amax(dim=(1, 2)) > 0.05).all()
    assert torch.equal(banks(fitted), learned)

    fitted.save(tmp_path)
    loaded = qg.models.load(tmp_path)
    assert torch.equal(banks(loaded), learned)
    assert_frame_equal(loaded(PAST), scores, check_exact=True)
    assert_frame_equal(loaded.curves.epochs, fitted.curves.epochs)
    assert (repr(loaded), loaded.trained_until) == (repr(fitted), SHORT.dates[-1])


def test_later_data_changes_no_earlier_score(fitted):
    other, kept = qg.datasets.simulate(symbols=30, days=220, signal=0.5, seed=4), PANEL.dates < PANEL.dates[40]
    changed = {name: PANEL.frame(np.where(kept[:, None], PANEL[name], other[name])) for name in other.fields}
    scores = fitted(qg.Panel(changed, sectors=PANEL.sectors).until(LATER))
    assert_frame_equal(scores.iloc[:40], fitted(PANEL.until(PANEL.dates[39])), check_exact=True)
    assert not scores.iloc[40].equals(fitted(PAST).iloc[40])


def test_permuting_symbols_permutes_scores(fitted):
    order = list(np.random.default_rng(0).permutation(SHORT.symbols))
    assert_frame_equal(fitted(SHORT.select(order)), fitted(SHORT)[order], atol=1e-5)


def test_training_never_reads_a_validation_price():
    def moved(panel):
        opens = panel["open"].copy()
        opens.iloc[21:] *= np.random.default_rng(0).uniform(0.9, 1.1, opens.iloc[21:].shape)
        return panel.assign(open=opens)

    models = [own().fit(panel, validation=SHORT.dates[20]) for panel in (SHORT, moved(SHORT))]
    assert_frame_equal(*(model.in_sample()(SHORT) for model in models), check_exact=True)
    assert models[0].curves.summary()["validation_loss"] != models[1].curves.summary()["validation_loss"]


def test_the_validation_score_is_the_kept_models_rank_ic():
    model = replace(SMALL, training=replace(QUICK, epochs=3)).fit(SHORT, validation=SHORT.dates[20])
    expected = qg.alpha.rank_ic(model.in_sample(), SHORT, start=SHORT.dates[20]).mean()
    assert model.curves.summary()["validation_score"] == pytest.approx(expected)
    assert [len(line.y) for line in model.curves.plot().data] == [3, 3, 3]


def test_new_late_suspended_and_unclassified_symbols_get_scores(fitted):
    wider = qg.datasets.simulate(symbols=40, days=30, seed=5)
    priced = np.ones(wider.shape, bool)
    priced[:25, 35], priced[10:14, 2], priced[17] = False, False, False
    fields = {name: wider[name].where(priced) for name in ("open", "high", "low", "close", "volume")}
    scores = fitted(qg.Panel(fields, sectors=wider.sectors.iloc[:20])).to_numpy()
    assert np.isnan(scores[:2]).all()
    assert (np.isfinite(scores) == priced)[2:].all()


def test_symbols_outside_the_universe_have_no_score_and_no_influence(fitted):
    universe = SHORT["close"].notna()
    universe.iloc[:, 20:] = False
    scores = fitted(rebuilt(SHORT, sectors=SHORT.sectors, universe=universe))
    assert scores.iloc[:, 20:].isna().all(axis=None)
    assert_frame_equal(scores.iloc[:, :20], fitted(SHORT.select(SHORT.symbols[:20])))


def test_closes_alone_will_do(fitted):
    closes = rebuilt(SHORT, ["close"])
    with pytest.warns(QuantgenWarning, match="hidden ones only"):
        model = SMALL.fit(closes)
    assert model.feature_names == ("return", "market", "halted")
    assert model.in_sample()(closes).iloc[2:].notna().all(axis=None)
    with pytest.raises(DataError, match="need the fields high, low, open, volume"):
        fitted(closes)
    with pytest.raises(DataError, match="need the fields sector"):
        fitted(rebuilt(SHORT))
    with pytest.warns(QuantgenWarning, match="sectors="):
        PLANTED.fit(SHORT)(rebuilt(PAST))


def test_the_papers_inputs_are_scaled_on_training_dates(tmp_path):
    panel = SHORT.assign(vwap=(SHORT["high"] + SHORT["low"]) / 2)
    model = replace(SMALL, features=qg.alpha.alpha360, layers=2).fit(panel, validation=panel.dates[20])
    opens = qg.alpha.alpha360(panel)["OPEN1"]
    known = opens.iloc[2:19].to_numpy()
    centre = np.median(known)
    expected = ((opens.iloc[25] - centre) / (1.4826 * np.median(np.abs(known - centre)))).clip(-3, 3)
    np.testing.assert_allclose(model.fitted_feed(panel)(25)[1][0][:, -2, 1], expected, atol=1e-4)
    model.save(tmp_path)
    assert_frame_equal(qg.models.load(tmp_path).in_sample()(panel), model.in_sample()(panel), check_exact=True)


def test_robust_scaling_keeps_what_all_symbols_share_and_ignores_validation_dates():
    day = SHORT.frame(np.arange(30.0)[:, None] * np.ones(30))
    model = replace(own(["signal", "day"]), scaling="robust").fit(SHORT.assign(day=day), validation=SHORT.dates[21])
    days = model.fitted_feed(SHORT.assign(day=day))(15)[1][0][:, -1, 1]
    np.testing.assert_allclose(days, (15 - 10) / (1.4826 * 5), rtol=1e-5)  # it trains on days 1 to 19


def test_a_network_walks_forward_and_trades():
    signal = qg.WalkForward(PLANTED, train="2m", retrain="6m")
    assert qg.evaluate(signal, PANEL, start="2015-07-01").summary()["rank_ic"] > 0.2
    assert qg.backtest(qg.Strategy(own().fit(PAST), qg.LongShort(0.2)), PANEL, start=LATER).summary()["sharpe"] > 3


def test_an_explanation_adds_up_to_the_scores(fitted):
    date = SHORT.dates[20]
    shown, scores = fitted.explain(SHORT, date), fitted(SHORT).loc[date].sort_values(ascending=False)
    assert shown.summary().index.tolist() == scores.index.tolist()
    np.testing.assert_allclose(shown.summary()["score"], scores, atol=1e-6)
    assert shown.concepts.columns.tolist() == sorted(set(SHORT.sectors))
    for attention in (shown.concepts, shown.hidden_concepts, shown.slots["market"]):
        np.testing.assert_allclose(attention.sum(axis=1), 1, atol=1e-6)
    assert len(shown.plot("SIM0004").data) == 4
    assert len(replace(SMALL, form="released").fit(SHORT).explain(SHORT).plot().data) == 5
    assert "Simulated" in repr(shown) and "Simulated" in shown._repr_html_()
    assert len(replace(SMALL, variant="hist").fit(SHORT).explain(SHORT).plot().data) == 3
    with pytest.raises(InputError, match="Did you mean 'SIM0004'"):
        shown.plot("sim0004")
    with pytest.raises(InputError, match="no scores on 2015-01-05"):
        fitted.explain(SHORT, SHORT.dates[0])


def test_a_dated_table_of_concepts_is_used_and_saved(tmp_path):
    fitted = replace(SMALL, factors=False).fit(SHORT).in_sample()
    table = SHORT.sectors.rename("concept").reset_index().assign(date="2015-01-01")
    assert_frame_equal(fitted.with_concepts(table)(rebuilt(SHORT)), fitted(SHORT))
    merged = pd.concat([table, table.assign(date="2015-02-02", concept="All")])
    model = fitted.with_concepts(merged)
    assert_frame_equal(model(SHORT).loc[:"2015-02-01"], fitted(SHORT).loc[:"2015-02-01"])
    assert model.explain(SHORT).concepts.columns.tolist() == ["All"]
    model.save(tmp_path)
    assert_frame_equal(qg.models.load(tmp_path)(SHORT), model(SHORT), check_exact=True)


def test_an_own_module_is_saved_by_name_and_handed_back(tmp_path):
    model = own(checkpoint=tmp_path / "unfinished", trainer={"callbacks": [Callback()]}).fit(PAST)
    assert later_rank_ic(model)["rank_ic"] == pytest.approx(later_rank_ic("signal")["rank_ic"])
    model.save(tmp_path / "model")
    with pytest.raises(InputError, match="your own 'Linear'"):
        qg.models.load(tmp_path / "model")
    loaded = qg.models.load(tmp_path / "model", code=[Linear])
    assert_frame_equal(loaded.in_sample()(PAST), model.in_sample()(PAST), check_exact=True)
    assert loaded.training.checkpoint is None
    with pytest.raises(DataError, match="weights do not fit GRU"):
        qg.models.load(tmp_path / "model", code={"Linear": lambda inputs: torch.nn.GRU(inputs, 2)})(PAST)
    [weights] = (tmp_path / "model").glob("*.bin")
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(DataError, match="model is damaged"):
        qg.models.load(tmp_path / "model", code=[Linear])


def test_a_ready_module_is_copied_and_not_changed():
    ready = Linear(1)
    before = ready.layer[1].weight.clone()
    model = replace(own(), module=ready).fit(SHORT)
    assert torch.equal(ready.layer[1].weight, before)
    assert not torch.equal(model.network.layer[1].weight, before)


def test_a_resumed_fit_carries_its_memory_on(tmp_path):
    def fit(**options):
        return replace(SMALL, training=replace(QUICK, **options)).fit(SHORT, validation=SHORT.dates[23])

    fit(checkpoint=tmp_path)
    resumed, whole = fit(checkpoint=tmp_path, epochs=2), fit(epochs=2)
    assert len(list(tmp_path.iterdir())) == 1
    assert_frame_equal(resumed.curves.epochs, whole.curves.epochs, check_exact=True)
    assert_frame_equal(resumed.in_sample()(SHORT), whole.in_sample()(SHORT), check_exact=True)


def test_a_checkpoint_is_not_resumed_after_a_short_trial_or_an_edit(tmp_path):
    class Scorer(torch.nn.Module):
        def __init__(self, inputs):
            super().__init__()
            self.linear = torch.nn.Linear(inputs, 1)

        def forward(self, windows):
            return self.linear(windows[:, -1]).squeeze(-1)

    def edited(self, windows):
        return self.linear(windows[:, 0]).squeeze(-1)

    def checkpoints_after(**trainer):
        training = replace(QUICK, checkpoint=tmp_path, trainer=trainer)
        qg.models.Network(Scorer, lookback=2, training=training).fit(SHORT, validation=SHORT.dates[23])
        return len(list(tmp_path.iterdir()))

    assert [checkpoints_after(limit_train_batches=2), checkpoints_after(), checkpoints_after(devices=1)] == [1, 2, 2]
    Scorer.forward = edited
    assert checkpoints_after() == 3


def test_a_network_has_a_summary_and_a_plot():
    model = own().fit(SHORT)
    assert model.summary()[["trained_until", "best_epoch"]].tolist() == [model.trained_until, model.curves.best_epoch]
    assert model.plot().to_json() == model.curves.plot().to_json()


def test_a_checkpoint_is_not_resumed_on_other_data(tmp_path):
    for panel in (SHORT, SHORT, SHORT.assign(signal=-SHORT["signal"])):
        own(checkpoint=tmp_path).fit(panel, validation=SHORT.dates[23])
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("across", ["pooled", "fish"])
def test_domains_of_other_widths_and_dates_train_one_model(across):
    other = qg.datasets.simulate(symbols=12, days=60, signal=0.5, start="2015-02-02", seed=8)
    model = replace(PLANTED, training=replace(QUICK, across=across)).fit({"a": PAST, "b": other})
    assert later_rank_ic(model)["rank_ic"] > 0.2


def test_a_mix_turns_down_a_domain_where_the_signal_is_reversed():
    reversed_ = qg.datasets.simulate(symbols=30, days=100, signal=-0.9, seed=8)
    domains = {"home": PAST, "away": reversed_}
    model = replace(own(learning_rate=0.1), target="home", target_weights=[0.5, 0.9]).fit(domains)
    assert model.curves.target_weight == 0.9
    assert model.curves.target_scores[0.5] < 0 < later_rank_ic(model)["rank_ic"]
    with pytest.raises(InputError, match="Did you mean 'home'"):
        replace(own(), target="hme").fit(domains)


def test_fish_takes_one_panels_years_as_domains():
    panel = qg.datasets.simulate(symbols=30, days=100, signal=0.5, start="2014-11-03")
    assert later_rank_ic(own(across="fish").fit(panel))["rank_ic"] > 0.2
    with pytest.raises(InputError, match="two or more years"):
        own(across="fish").fit(SHORT)


def test_mixed_precision_needs_only_a_trainer_option():
    model = replace(SMALL, training=replace(QUICK, trainer={"precision": "bf16-mixed"})).fit(SHORT)
    assert model.in_sample()(SHORT).iloc[2:].notna().all(axis=None)


def test_the_default_inputs_keep_the_shape_of_the_bars(fitted):
    moves = np.log1p(SHORT["returns"])
    excess = moves.sub(moves.mean(axis=1), axis=0)
    spread = 1.4826 * np.median(excess.iloc[2:21].abs())  # the training dates
    windows = fitted.fitted_feed(SHORT)(25)[1][0]
    np.testing.assert_allclose(windows[:, :, 0], np.arcsinh(excess.iloc[23:26].T / spread), atol=1e-5)


def test_factors_are_read_at_the_last_bar_and_checked_for_look_ahead():
    model = replace(PLANTED, features=["volume"], factors=["signal"]).fit(PAST)
    assert later_rank_ic(model)["rank_ic"] > 0.2
    with pytest.raises(qg.errors.LookaheadError):
        replace(SMALL, factors=[lambda panel: panel["returns"].shift(-2)]).fit(PAST)


def test_memory_learns_a_signal_whose_sign_follows_the_market():
    sign = np.random.default_rng(0).choice([-1.0, 1.0], (len(PANEL.dates), 1)) * np.ones(30)
    panel = PANEL.assign(turned=PANEL["signal"] * sign, regime=PANEL.frame(sign))
    model = replace(PLANTED, features=["volume"], factors=["turned", "cs_mean(regime)"]).fit(
        panel.until(PAST.dates[-1])
    )
    assert later_rank_ic(model, panel)["rank_ic"] > 0.2
    usage = model.slot_usage(panel, start=LATER)
    assert usage.sum().tolist() == pytest.approx([1, 1])
    recalled = [model.explain(panel, panel.dates[100:][sign[100:, 0] == side][0]).slots.iloc[0] for side in (1, -1)]
    assert (recalled[0] - recalled[1]).abs().sum() > 0.3


def test_an_own_input_that_all_stocks_share_reaches_the_memory():
    model = replace(SMALL, features=["signal", "cs_mean(returns)"]).fit(SHORT)
    market = SHORT["returns"].mean(axis=1)
    expected = np.arcsinh(market.iloc[25] / (1.4826 * market.iloc[2:21].abs().median()))
    np.testing.assert_allclose(model.fitted_feed(SHORT)(25)[1][0][:, -1, 1], expected, rtol=1e-5)
    assert (model.slot_usage(SHORT)["most"] > 0).sum() > 1


@pytest.mark.parametrize("loss", [torch.nn.MSELoss(), torch.nn.functional.mse_loss])
def test_torchs_own_losses_work(loss):
    assert_frame_equal(replace(own(), loss=loss).fit(PAST)(PANEL), own().fit(PAST)(PANEL), atol=1e-5)


def test_the_parts_shares_are_those_of_the_explanation(fitted):
    parts = fitted.explain(SHORT).parts.drop(columns="bias")
    expected = parts.apply(parts.sum(axis=1).cov) / parts.sum(axis=1).var()
    np.testing.assert_allclose(fitted.part_shares(SHORT, start=SHORT.dates[-1]), expected, atol=1e-6)


def test_without_held_out_dates_it_goes_on_to_learn_from_all():
    late = PANEL["signal"].where(PANEL.frame((PANEL.dates >= PAST.dates[80])[:, None] & np.ones(30, bool)), 0.0)
    panel, model = PANEL.assign(late=late), own(["late", "volume"], learning_rate=0.2, average=0)
    past = panel.until(PAST.dates[-1])
    held_out, whole = model.fit(past, validation=PAST.dates[78]), model.fit(past)
    start = held_out.network.layer[1].weight[0, 0]  # it never saw that input move
    assert whole.network.layer[1].weight[0, 0] > start + 0.25


def test_the_correlation_loss_is_one_less_the_weighted_correlation():
    scores, labels, weights = np.random.default_rng(0).random((3, 20))
    cov = np.cov(scores, labels, aweights=weights)
    expected = weights.mean() * (1 - cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1]))
    assert correlation_loss(*map(torch.tensor, (scores, labels, weights))).item() == pytest.approx(expected)


def test_an_own_loss_and_optimiser_are_used_saved_by_name_and_resumed(tmp_path):
    def contrary(scores, labels, weights):
        return (weights * (scores + labels) ** 2).mean()

    def fit(epochs, **options):
        model = replace(own(optimizer=partial(torch.optim.SGD, momentum=0.5), epochs=epochs, **options), loss=contrary)
        return model.fit(PAST, validation=PAST.dates[80])

    model = fit(2)
    assert later_rank_ic(model)["rank_ic"] < -0.2
    fit(1, checkpoint=tmp_path / "fits")
    assert_frame_equal(fit(2, checkpoint=tmp_path / "fits").curves.epochs, model.curves.epochs, check_exact=True)
    model.save(tmp_path / "model")
    loaded = qg.models.load(tmp_path / "model", code=[Linear, contrary, torch.optim.SGD])
    assert_frame_equal(loaded(PANEL), model(PANEL), check_exact=True)
    still = own(optimizer=lambda parameters, lr: torch.optim.SGD(parameters, 0.0), epochs=2).fit(SHORT)
    assert still.curves.epochs["validation_loss"].nunique() == 1


def test_a_changed_feature_list_is_refused():
    names = ["signal", "returns"]
    model = own(lambda panel: {name: panel[name] for name in names}).fit(SHORT)
    names[1] = "volume"
    with pytest.raises(DataError, match="missing: returns; new: volume"):
        model(SHORT)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: replace(SMALL, lookback=28).fit(SHORT), "too little history.*lookback=28"),
        (lambda _: SMALL.fit(SHORT.select("SIM0000")), "no labels"),
        (lambda _: own(["ts_mean(close, 99)"]).fit(SHORT), "are missing, or the same"),
        (lambda _: own(["earnings"]).fit(SHORT), "earnings"),
        (lambda model: model(SHORT.until(SHORT.dates[1])), "reads the last 3 bars, and the panel has 2"),
        (lambda _: SMALL(SHORT), "not fitted"),
        (lambda _: SMALL.explain(SHORT), "not fitted"),
        (lambda _: MTMD(variant="hsit"), "Did you mean 'hist'"),
        (lambda _: MTMD(form="released", factors=True), "reads no factors"),
        (lambda _: MTMD(loss="corelation"), "Did you mean 'correlation'"),
        (lambda _: MTMD(loss=torch.nn.MSELoss), r"write MSELoss\(\)"),
        (lambda _: MTMD(loss=lambda scores: 0), "scores and labels"),
        (lambda _: MTMD(loss=torch.nn.L1Loss(), labels=qg.models.Labels(weights="volume")), "must take them"),
        (lambda _: Training(optimizer=lambda parameters: None), "lr=rate"),
        (lambda _: Training(optimizer=partial(torch.optim.SGD, lr=1)), "learning_rate="),
        (lambda _: PLANTED.fit(SHORT).slot_usage(SHORT), "no memory"),
        (lambda _: replace(own(), loss=lambda s, y, w: (s - y) ** 2).fit(SHORT), r"one number.*shape \(30,\)"),
        (lambda _: Training(optimizer="adamw"), "such as torch.optim.AdamW"),
        (lambda _: own(optimizer=lambda parameters, lr: None).fit(SHORT), "must return an Optimizer"),
        (lambda _: MTMD(width=0), "width"),
        (lambda _: MTMD(target="cn", training=Training(across="fish")), "Choose one"),
        (lambda _: MTMD(target=SHORT), "name of a domain"),
        (lambda _: MTMD(target_weights=[]), "target_weights"),
        (lambda _: MTMD(target_weights=[0]), "target_weights"),
        (lambda _: MTMD(training={"epochs": 2}), "Training"),
        (lambda _: MTMD(features=qg.alpha.alpha360, lookback=61), "at most 60"),
        (lambda _: Network("Linear"), "nn.Module"),
        (lambda _: replace(own(), module=lambda inputs: torch.nn.Linear(inputs, 1)).fit(SHORT), r"shape \(30, 2, 1\)"),
        (lambda _: replace(own(), module=torch.nn.LazyLinear).fit(SHORT), "lazy layers"),
        (lambda _: replace(own(), module=torch.nn.Identity).fit(SHORT), "no parameters"),
    ],
)
def test_bad_input_says_what_is_needed(fitted, call, message):
    with pytest.raises(InputError, match=message):
        call(fitted)


def test_a_missing_extra_gives_the_install_command():
    script = (
        "import sys, quantgen; assert 'torch' not in sys.modules; sys.modules['torch'] = None; quantgen.models.MTMD"
    )
    errors = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert errors.splitlines()[-1].endswith('pip install ".[deep]"')
