"""Without `executor=`: what runs side by side on threads, what takes turns, and that the bits are the same."""

import threading

import pandas as pd
import pytest

import quantgen as qg
from quantgen.models import Ridge, XGBoost
from quantgen.models.return_model import ReturnModel
from quantgen.models.transfer import experiments
from quantgen.validation.cross_market import Cells

PANEL = qg.datasets.simulate(symbols=20, days=400, signal=0.2)
SPLIT, FEATURES = "2016-01-01", ["signal", "returns"]
HALVES = {"a": PANEL.select(PANEL.symbols[:10]), "b": PANEL.select(PANEL.symbols[10:])}
CALLS = {
    "folds": lambda model: qg.WalkForward(model, train="6m", retrain="3m")(PANEL),
    "splits": lambda model: qg.validation.cross_validate(model, PANEL, groups=3),
    "cells": lambda model: qg.generalization(model, HALVES, split=SPLIT).summary(),
}


@pytest.fixture
def places(monkeypatch):
    """Watches a function. Returns a set that holds True once this thread has run it, and False once another has."""
    monkeypatch.setenv("QUANTGEN_THREADS", "3")

    def watch(owner, name):
        seen, function, here = set(), getattr(owner, name), threading.get_ident()

        def watched(*arguments, **options):
            seen.add(threading.get_ident() == here)
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, watched)
        return seen

    return watch


def assert_same_on_one_thread(call, result, monkeypatch):
    monkeypatch.setenv("QUANTGEN_THREADS", "1")
    pd.testing.assert_frame_equal(result, call(), check_exact=True)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_ridge_on_formulas_is_fitted_and_scored_side_by_side(call, places, monkeypatch):
    fits, scorings, model = (
        places(ReturnModel, "fit_unchecked"),
        places(ReturnModel, "masked_scores"),
        Ridge(features=FEATURES),
    )
    result = call(model)
    assert fits == scorings == {False}
    assert_same_on_one_thread(lambda: call(model), result, monkeypatch)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_users_feature_takes_turns(call, places):
    fits, scorings = places(ReturnModel, "fit_unchecked"), places(ReturnModel, "masked_scores")
    call(Ridge(features=["signal", lambda panel: panel["returns"]]))
    assert fits == scorings == {True}


def test_trees_take_turns_and_their_shifts_do_not(places):
    fits, shifts = places(ReturnModel, "fit_unchecked"), places(Cells, "shift")
    CALLS["cells"](XGBoost(features=FEATURES, trees=2))
    assert (fits, shifts) == ({True}, {False})


def test_large_fits_take_turns_to_spare_memory():
    assert [Ridge().fits_at_once(2520 * symbols) for symbols in (20, 300, 5000)] == [4, 2, 1]
    assert Ridge(features=qg.alpha.alpha360).fits_at_once(2520 * 500) == 1


def test_transfer_draws_run_side_by_side(places, monkeypatch):
    def call():
        return qg.models.transfer_study(HALVES, split=SPLIT, assets=4, draws=10).draws

    outcomes = places(experiments, "_outcome")
    result = call()
    assert outcomes == {False}
    assert_same_on_one_thread(call, result, monkeypatch)
