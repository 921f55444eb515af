"""Indicators against their textbook definitions."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import quantgen as qg
from quantgen.errors import FormulaError
from tests.alpha.samples import compute
from tests.naive import operators as naive


def test_indicators_by_definition():
    bars = qg.datasets.simulate(symbols=1, days=70)
    fields = {name: bars.array(name)[:, 0].round(1) for name in ("high", "low", "close", "volume")}  # with ties
    for text, expected in naive.indicators(**fields).items():
        assert np.isfinite(expected[-30:]).all(), text
        assert_allclose(compute(text, **fields)[:, 0], expected, rtol=1e-9, atol=1e-9, err_msg=text)


def test_a_price_that_stands_still_has_no_trend_and_no_place_in_its_range():
    still = dict.fromkeys(("high", "low", "close"), [5] * 40)
    assert compute("adx()", **still)[-1, 0] == 0
    assert np.isnan(compute("fillna(stoch(), bollinger())", **still)).all()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("macd(12, 26)", "as in macd(close, 12, 26)"),
        ("bollinger(20, 2)", "as in bollinger(close, 20, 2)"),
        ("macd(close, 12, 26, 9)", "Its signal line is macd_signal("),
        ("stoch(14, 3, 3)", "Its signal line is stoch_signal("),
        ("BBANDS(close)", "Did you mean 'bollinger'"),
        ("barssince(close > 1)", "Did you mean 'bars_since'"),
    ],
)
def test_a_call_from_elsewhere_is_explained(text, words):
    with pytest.raises(FormulaError, match=re.escape(words)):
        qg.Formula(text)
