from functools import partial, wraps

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import quantgen as qg
from quantgen.alpha.labels import resolve_fill
from quantgen.alpha.signals import describe_signal, score_array
from quantgen.errors import InputError
from tests.alpha.samples import panel_of

NAN = np.nan
PANEL = panel_of([[1, 2], [3, 4], [5, 6]])


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        ("close", [[1, 2], [3, 4], [5, 6]]),
        (lambda p: p["close"].iloc[::-1, ::-1], [[1, 2], [3, 4], [5, 6]]),
        (lambda p: np.asfortranarray(p["close"]), [[1, 2], [3, 4], [5, 6]]),
        (lambda p: p["close"].iloc[1:, 1:] > 4, [[NAN, NAN], [NAN, 0], [NAN, 1]]),
        (lambda p: p["close"].astype("Int64").shift(), [[NAN, NAN], [1, 2], [3, 4]]),
        (lambda p: 1 / (p["close"].iloc[:1] - 1), [[np.inf, 1], [NAN, NAN], [NAN, NAN]]),
    ],
)
def test_scores_are_aligned(signal, expected):
    scores = score_array(signal, PANEL)
    assert_array_equal(scores, expected)
    assert (scores.dtype, scores.flags.c_contiguous, scores.flags.writeable) == (np.float64, True, False)


def test_a_decorator_may_supply_arguments():
    def scaled(panel, factor):
        return panel["close"] * factor

    assert_array_equal(score_array(wraps(scaled)(lambda p: scaled(p, 2)), PANEL), 2 * PANEL["close"])


def test_a_series_serves_one_symbol():
    assert_array_equal(score_array(lambda p: p["close"]["S0"].rename("x") > 1, panel_of([1, 2])), [[0], [1]])


def test_the_universe_masks_a_function():
    panel = panel_of(PANEL["close"], options={"universe": PANEL["close"] > 3})
    assert_array_equal(score_array(lambda p: p["close"], panel), [[NAN, NAN], [NAN, 4], [5, 6]])


@pytest.mark.parametrize(
    ("signal", "words"),
    [
        (5, "formula or a function"),
        (lambda: None, "panel alone"),
        (lambda p, window: None, "missing a required argument: 'window'"),
        (lambda p: p["close"].stack(), "unstack"),
        (lambda p: p["close"].resample("ME").last(), "2024-01-31. After resampling"),
        (lambda p: None, "not NoneType"),
        (lambda p: p["close"]["S0"], "not Series"),
        (lambda p: np.ones((2, 3)), r"shape \(2, 3\)"),
        (lambda p: p["close"].T, "indexed by date, and 'S0'"),
        (lambda p: p["close"].rename(columns={"S1": "X"}), "symbols that the panel lacks: X"),
        (lambda p: p["close"][["S0", "S0"]], "symbols twice: S0"),
        (lambda p: p["close"].shift(freq="B"), "not bars of the panel: 2024-01-04"),
        (lambda p: p["close"].iloc[[0, 0]], "date twice: 2024-01-01"),
        (lambda p: p["close"].tz_localize("UTC"), "time zone"),
        (lambda p: p["close"].assign(S0="buy"), "must be numbers"),
        (lambda p: p["close"].assign(S0=pd.Timestamp(2024, 1, 1)), "must be numbers"),
    ],
)
def test_unusable_scores_are_refused(signal, words):
    with pytest.raises(InputError, match=words):
        score_array(signal, PANEL)


def test_names():
    def momentum(panel, window):
        return panel["close"].pct_change(window)

    class Model:
        __call__ = momentum

    signals = [" close ", qg.Formula("-close"), partial(momentum, window=2), lambda p: p, Model()]
    assert [describe_signal(signal) for signal in signals] == ["close", "-close", "momentum", "lambda", "Model"]


def test_fills():
    assert resolve_fill(PANEL, None) == "next_close"
    assert resolve_fill(panel_of([1], open=[1]), None) == "next_open"
    with pytest.raises(InputError, match="field 'open'"):
        resolve_fill(PANEL, "next_open")
    with pytest.raises(InputError, match="Did you mean 'same_close'"):
        resolve_fill(PANEL, "sameclose")
