"""Ensembles, searches, and objects of the user's own. The data is simulated."""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pytorch_lightning import Callback
from sklearn.linear_model import ElasticNet

import quantgen as qg
from quantgen.errors import InputError, LookaheadError, QuantgenWarning
from quantgen.models import Ensemble, Labels, Ridge, Search, Sklearn, XGBoost, load
from tests.models.test_networks import own

PANEL = qg.datasets.simulate(symbols=30, days=300, signal=0.4, seed=6)
NOISE = np.random.default_rng(0).standard_normal((3, *PANEL.shape))
SPREAD = PANEL.array("signal").std()
PANEL = PANEL.assign(
    **{name: PANEL["signal"] + 1.5 * SPREAD * NOISE[at] for at, name in enumerate("ab")}, noise=PANEL.frame(NOISE[2])
)
TRADED = qg.Panel({name: PANEL[name] for name in PANEL.fields}, market="us")
PAST, FIRST, LATER = PANEL.until(PANEL.dates[199]), PANEL.dates[120], PANEL.dates[200]
LINEAR = Ridge(features=["a", "returns"])


class Direction:
    """Learns the sign of one field."""

    def __init__(self, field="signal"):
        self.field, self.seen = field, None

    def fit(self, panel):
        self.seen = panel.dates[[0, -1]]
        self.sign = np.sign(panel[self.field].corrwith(panel["returns"].shift(-2), axis=1).mean())

    def predict(self, panel):
        return self.sign * panel[self.field]


class Peeking(Direction):
    def predict(self, panel):
        return panel["returns"].shift(-2)


def later(signal):
    return qg.evaluate(signal, PANEL, start=LATER).summary()["rank_ic"]


def shaken(first):
    """The panel with other opens, and so other labels, from that row on."""
    opens = PAST["open"].copy()
    opens.iloc[first:] *= np.random.default_rng(0).uniform(0.95, 1.05, opens.iloc[first:].shape)
    return PAST.assign(open=opens)


def test_it_beats_its_members_and_gives_the_useless_no_weight():
    model = Ensemble({"model": LINEAR, "formula": "b", "noise": "noise", "wrong": "-signal"}).fit(
        PAST, validation=FIRST
    )
    assert model.weights.sum() == pytest.approx(1) and model.weights["wrong"] == 0 and model.weights["noise"] < 0.15
    assert later(model) > max(map(later, model.models.values())) + 0.02
    expected = qg.alpha.rank_ic(model.in_sample(), PAST, start=FIRST).mean()
    assert model.summary()["validation_rank_ic"] == pytest.approx(expected)
    assert model.table.loc["formula", "validation_rank_ic"] == pytest.approx(
        qg.alpha.rank_ic("b", PAST, start=FIRST).mean()
    )
    assert len(model.plot().data) == 2 and "weight of formula" in model._repr_html_()


def test_its_score_is_the_weighted_mean_of_standardised_scores():
    def standardised(table):
        return table.sub(table.mean(axis=1), axis=0).div(table.std(axis=1, ddof=0), axis=0)

    panel = PANEL.assign(b=PANEL["b"].mask(PANEL["noise"] > 1))
    model = Ensemble([LINEAR, "b"]).fit(PAST)
    parts = standardised(model.models[repr(LINEAR)](panel)), standardised(panel["b"].rank(axis=1)).fillna(0)
    expected = model.weights.iloc[0] * parts[0] + model.weights.iloc[1] * parts[1]
    assert_frame_equal(model(panel), expected, atol=1e-6)


def test_weights_come_from_the_validation_dates_alone():
    early = PANEL.frame((PANEL.dates < FIRST)[:, None] & np.ones(30, bool))
    panel = PANEL.assign(
        faded=PANEL["signal"].where(early, -PANEL["signal"]), late=PANEL["b"].where(~early, -PANEL["b"])
    )
    assert Ensemble(["faded", "late"]).fit(panel.until(PAST.dates[-1]), validation=FIRST).weights.tolist() == [0, 1]


def test_members_train_on_validation_dates_only_if_none_were_held_out():
    def member(panel, **options):
        return Ensemble({"it": replace(LINEAR, penalty=1)}).fit(panel, **options).models["it"].coefficients

    assert member(PAST, validation=FIRST).equals(member(shaken(121), validation=FIRST))
    assert member(PAST).equals(replace(LINEAR, penalty=1).fit(PAST).coefficients)


def test_members_take_the_ensembles_label_unless_they_have_their_own():
    def horizons(*members, **options):
        model = Ensemble(members, **options).fit(PAST)
        return model.horizon, [each.horizon for each in model.models.values()], model.longest_horizon

    assert horizons(LINEAR, horizon=3) == (3, [3], 3)
    assert horizons(replace(LINEAR, horizon=3)) == (3, [3], 3)
    assert horizons(LINEAR, replace(LINEAR, horizon=8), horizon=2) == (2, [2, 8], 8)
    assert horizons(replace(LINEAR, horizon=1), LINEAR, horizon=4) == (4, [1, 4], 4)
    assert horizons(replace(LINEAR, horizon=3), horizon=1) == (1, [3], 3)


@pytest.mark.parametrize("flattered", [False, True])
def test_a_fitted_member_is_weighed_only_on_dates_that_it_has_not_seen(flattered):
    def fitted(until):
        model = XGBoost(features=["noise"], trees=30, learning_rate=1, patience=None).fit(PANEL.until(until))
        return model.in_sample() if flattered else model

    assert Ensemble({"memoriser": fitted(PANEL.dates[160]), "b": "b"}).fit(PAST, validation=FIRST).weights["b"] > 0.75
    with pytest.raises(InputError, match="fitted up to"):
        Ensemble([fitted(PAST.dates[-1]), "b"]).fit(PAST)


def test_members_without_skill_are_weighted_equally_with_a_warning():
    with pytest.warns(QuantgenWarning, match="weighted equally"):
        assert Ensemble(["-signal", "-a"]).fit(PAST).weights.tolist() == [0.5, 0.5]


def test_it_is_saved_and_loaded_whole(tmp_path):
    def mine(panel):
        return panel["b"]

    network = own(["a"], checkpoint=tmp_path / "fits", trainer={"callbacks": [Callback()]})
    ready = LINEAR.fit(PANEL.until(PANEL.dates[50]))
    members = [network, mine, ready, Search(LINEAR, {"penalty": [1, 2]}), Ensemble(["a", "b"])]
    model = Ensemble(members, labels=Labels(horizons=[2])).fit(PAST)
    model.save(tmp_path / "model")
    assert str(tmp_path) not in (tmp_path / "model" / "model.json").read_text()
    loaded = load(tmp_path / "model", code=[mine, network.module])
    assert_frame_equal(loaded(PANEL), model(PANEL), check_exact=True)
    assert_frame_equal(loaded.table, model.table)
    assert loaded(PANEL).loc[: PAST.dates[-2]].isna().all(axis=None)


def test_later_data_changes_no_score():
    model = Ensemble([Ridge(), "b"]).fit(PAST)
    assert_frame_equal(model(PANEL).iloc[:230], model(PANEL.until(PANEL.dates[229])), check_exact=True)


def test_the_default_members_follow_the_data_and_the_extras(monkeypatch):
    few = qg.Panel({"close": PANEL["close"].iloc[:40, :6]})
    with monkeypatch.context() as patch:
        assert list(Ensemble(horizon=5).fit(few).weights.index) == ["Ridge", "XGBoost"]
        patch.setattr("quantgen.models.ensemble._LEAST_NETWORK_DATES", 10)
        model = Ensemble(fill="next_close", seed=3).fit(few, validation=few.dates[30])
        assert {
            name: (each.fill, each.longest_horizon, getattr(each, "seed", 3)) for name, each in model.models.items()
        } == {
            name: ("next_close", 5 if name == "XGBoost" else 1, 3)
            for name in ("Ridge", "XGBoost", "GRU", "GRU on bars")
        }
        patch.setitem(sys.modules, "pytorch_lightning", None)
        assert list(Ensemble().fit(few).weights.index) == ["Ridge", "XGBoost"]


@pytest.mark.parametrize(
    "model",
    [Ensemble([LINEAR, "b"]), Search(LINEAR, {"penalty": [1, 9]}), Direction(), Ensemble([Direction("a"), "b"])],
)
def test_it_walks_forward_and_the_daily_job_trades_the_same_scores(model, tmp_path):
    signal = qg.WalkForward(model, train="6m", retrain="3m")
    assert later(signal) > 0.1
    strategy = qg.Strategy(signal, qg.TopK(3))
    for _ in range(2):
        day = qg.live.signal(strategy, TRADED, out=tmp_path, cash=1e5, asof=PANEL.dates[-1])
        assert set(day.orders["symbol"]) == set(signal(PANEL).iloc[-1].nlargest(3).index)


def test_a_saved_ensemble_is_one_model_to_the_daily_job(tmp_path):
    Ensemble([LINEAR, "b"]).fit(PAST).save(tmp_path / "model")
    model = load(tmp_path / "model")
    day = qg.live.signal(qg.Strategy(model, qg.TopK(3)), TRADED, out=tmp_path / "runs", cash=1e5, asof=PANEL.dates[-1])
    assert [each["model"] for each in pd.read_json(day.folder / "manifest.json", typ="series")["models"]] == [
        repr(model)
    ]


def test_a_search_finds_the_better_setting_and_fits_it_on_all_dates():
    model = Search(Ridge(horizon=2), {"features": [["noise"], ["signal"], ["a"]], "penalty": [1]}).fit(PAST)
    assert model.trials.index.tolist() == [1, 2, 0] and model.horizon == 2
    assert_frame_equal(model(PANEL), Ridge(horizon=2, features=["signal"], penalty=1).fit(PAST)(PANEL))
    assert len(model.plot().data) == 4 and model.summary()["chosen penalty"] == 1


def test_each_fold_of_a_search_is_a_fit_on_the_bars_before_it():
    model = replace(LINEAR, horizon=5, penalty=1)
    trials = Search(model, {"penalty": [1]}, folds=2).fit(PAST).trials
    first, second = map(pd.Timestamp, trials.columns[-2:])
    daily = qg.alpha.rank_ic(model.fit(PAST.until(first)), PAST, horizon=5, start=first)
    assert trials.iloc[0, -2] == pytest.approx(daily[daily.index < second].mean())


def test_a_search_never_reads_held_out_dates():
    search = Search(LINEAR, {"features": [["a"], ["b"]]})
    assert_frame_equal(*(search.fit(panel, validation=FIRST).trials for panel in (PAST, shaken(121))))


def test_a_search_folds_the_dates_of_a_target_that_starts_late():
    domains = {"old": PAST, "new": PAST.since(PAST.dates[130])}
    assert Search(replace(LINEAR, target="new"), {"penalty": [1]}).fit(domains).trials["rank_ic"].item() > 0.1


def test_a_search_reaches_inside_a_setting():
    model = Search(Sklearn(ElasticNet(), features=["a", "b"]), {"estimator.alpha": np.array([0.001, 0.1])}).fit(PAST)
    assert model.best.estimator.alpha == model.trials["estimator.alpha"].iloc[0]
    assert [each.training.epochs for each in Search(own(), {"training.epochs": [2, 3]}).parts] == [2, 3]
    assert Search(XGBoost(), {"options.max_bin": [8]}).parts[0].options == {"max_bin": 8}


def test_an_own_object_is_copied_and_sees_only_its_window():
    given = Direction()
    folds = qg.WalkForward(given, train="3m", retrain="3m").folds(PANEL)
    assert given.seen is None and len(folds) == 4
    for refit, model in folds["model"].items():
        first, last = model.learned["signal"].__self__.seen
        assert last == refit and first == PANEL.dates[PANEL.dates >= refit - pd.DateOffset(months=3)][0]


def test_a_regressor_is_wrapped():
    assert isinstance(qg.WalkForward(ElasticNet()).model, Sklearn)


@pytest.mark.parametrize(
    "call",
    [
        lambda: later(qg.WalkForward(Peeking(), train="6m")),
        lambda: qg.backtest(qg.Strategy(qg.WalkForward(Peeking(), train="6m"), qg.TopK(3)), PANEL),
        lambda: Ensemble([Peeking(), "a"]).fit(PAST),
        lambda: Ensemble([lambda panel: panel["returns"].shift(-2), "a"]).fit(PAST),
        lambda: Search(LINEAR, {"features": [["a"], [lambda panel: panel["returns"].shift(-2)]]}).fit(PAST),
    ],
)
def test_look_ahead_in_any_part_is_refused(call):
    with pytest.raises(LookaheadError):
        call()


class Tabular:
    def fit(self, features, labels):
        return self


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Ensemble([]), "empty"),
        (lambda _: Ensemble(LINEAR), "list or dict"),
        (lambda _: Ensemble([Ridge]), r"write Ridge\(\)"),
        (lambda _: Ensemble([PANEL["a"]]), "qg.Scores"),
        (lambda _: Ensemble([Ridge(fill="next_open")], fill="next_close"), "one fill"),
        (lambda _: Ensemble(["a", "ts_mean(a, 999)"]).fit(PAST), "no scores on the validation dates"),
        (lambda _: Search(LINEAR, {"penalti": [1]}), "Did you mean 'penalty'"),
        (lambda _: Search(LINEAR, {"penalty": [1, -1]}), "penalty"),
        (lambda _: Search(LINEAR, {"penalty": 1}), "dict of lists"),
        (lambda _: Search(LINEAR, {"fill": ["same_close"]}), "judged alike"),
        (lambda _: Search(XGBoost(), {"seed": range(10**9)}), "limit is 1,000"),
        (lambda _: qg.WalkForward(Tabular()), "BaseEstimator"),
        (lambda folder: qg.WalkForward(Direction(), cache=folder), "cannot be saved"),
        (lambda folder: Ensemble([Direction()]).fit(PAST).save(folder), "cannot be saved"),
        (lambda _: qg.validation.cross_validate(Direction(), PANEL), "consecutive dates"),
    ],
)
def test_bad_input_says_what_is_needed(call, message, tmp_path):
    with pytest.raises(InputError, match=message):
        call(tmp_path)
