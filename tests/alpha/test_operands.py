"""Other symbols, and the clock."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import quantgen as qg
from quantgen.alpha.features import FormulaFeatures
from quantgen.errors import FormulaError
from quantgen.models.tabular.inputs import shared_features
from tests.alpha.samples import panel_of

CLOSE = np.random.default_rng(0).lognormal(size=(50, 20))
CLOSE[[0, 1, 9, 12, 13, *range(20, 32), *range(40, 50)], 17] = CLOSE[[5, 15], 2] = np.nan
PANEL = panel_of(CLOSE)


def for_all(series):
    """On each date, the last entry of the past ten days."""
    recent = [series[date - pd.Timedelta(days=10) : date] for date in PANEL.dates]
    return np.array([[each.iloc[-1] if len(each) else np.nan] * 20 for each in recent])


def test_a_symbol_counts_its_own_bars_and_is_carried_for_ten_days():
    own = PANEL["close"]["S17"].dropna()
    assert_array_equal(qg.Formula('close / symbol("S17")')(PANEL), CLOSE / for_all(own))
    expected = for_all(own.pct_change().rolling(4).mean())
    assert_allclose(qg.Formula('symbol("S17", ts_mean(returns, 4))')(PANEL), expected)
    assert_array_equal(qg.Formula('symbol("S17", 3)')(PANEL), for_all(own * 0 + 3))


def test_a_symbol_is_read_outside_the_universe_and_across_strips(monkeypatch):
    universe = PANEL["close"].notna().assign(S17=False)
    formula = qg.Formula('symbol("S17", delta(close))')
    assert formula(panel_of(CLOSE, options={"universe": universe})).equals(formula(PANEL).where(universe))
    monkeypatch.setattr("quantgen.alpha.features._CELLS_PER_STRIP", 1)
    assert FormulaFeatures({"x": str(formula)}, PANEL)["x"].equals(formula(PANEL).astype(np.float32))


def test_the_normal_form_keeps_the_name():
    formula = qg.Formula('symbol(x=ts_mean(close, 3), name="S17") / symbol("S2") + symbol("S17", symbol("S2"))')
    again = qg.Formula(formula.normal_form)
    assert (again.normal_form, again(PANEL).equals(formula(PANEL))) == (formula.normal_form, True)
    assert qg.Formula('symbol("A")').normal_form == qg.Formula("symbol('A', close)").normal_form
    assert qg.Formula('symbol("A")').normal_form != qg.Formula('symbol("B")').normal_form


def test_what_all_symbols_share_is_not_ranked():
    features = {"a": 'symbol("S2", returns)', "b": 'close / symbol("S2")', "c": "day_of_week == 0"}
    assert shared_features(features, [PANEL]) == ("a", "c")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('1 + symbol("s17")', "column 12: The panel has no symbol 's17'. Did you mean 'S17'"),
        ('symbol("VIX")', r"field\('VIX'\)"),
        ("symbol(S17)", "in quotes"),
        ("symbol()", "in quotes"),
        ("close / S17", r"symbol\('S17'\)"),
        ("time_of_day", "needs intraday bars"),
    ],
)
def test_what_cannot_be_read_is_explained(text, words):
    with pytest.raises(FormulaError, match=words):
        qg.Formula(text)(panel_of(CLOSE, options={"references": pd.DataFrame({"VIX": 1.0}, PANEL.dates)}))


def clock(text, first, step, **options):
    times = pd.date_range(first, periods=4, freq=step, tz="America/New_York")
    return qg.Formula(text)(qg.Panel({"close": pd.DataFrame({"A": 1.0}, times)}, **options))["A"].tolist()


def test_the_clock_is_local_and_at_the_end_of_the_bar():
    assert clock("time_of_day", "2024-07-01 09:30", "30min", stamped="start") == [10, 10.5, 11, 11.5]
    assert clock("time_of_day", "2024-01-02 09:30", "30min", stamped="end") == [9.5, 10, 10.5, 11]
    assert clock("time_of_day == 9 + 40 / 60", "2024-07-01 09:30", "5min", stamped="start") == [0, 1, 0, 0]
    assert clock("time_of_day", "2024-07-07 22:00", "h", stamped="start") == [23, 24, 1, 2]
    assert clock("day_of_week", "2024-07-07 23:00", "h", stamped="end") == [6, 6, 0, 0]
    assert clock("time_of_day", "2024-03-10 00:00", "h", stamped="start") == [1, 3, 4, 5]  # summer time begins


def test_days_of_daily_bars_and_a_field_of_the_same_name():
    assert qg.Formula("day_of_week")(PANEL)["S0"].iloc[:6].tolist() == [0, 1, 2, 3, 4, 0]
    assert qg.Formula("time_of_day")(PANEL.assign(time_of_day=PANEL["close"])).equals(PANEL["close"])
