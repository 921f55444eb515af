"""What results say in words, on simulated markets where the truth is known."""

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.core.verdicts import against_rivals
from tests.backtesting.bars import at_close, closes, once

PANEL = qg.datasets.simulate(symbols=60, days=600, signal=0.15)
FREE = {"costs": qg.Costs()}


@pytest.mark.parametrize(
    ("signal", "words"), [("signal", "is clear of zero"), ("-signal", "clearly below"), ("volume", "cannot be told")]
)
def test_a_verdict_follows_the_truth_and_comes_first(signal, words):
    results = [qg.evaluate(signal, PANEL), qg.backtest(signal, PANEL, **FREE)]
    for result in results:
        assert words in result.verdict and repr(result).startswith(result.verdict)
    assert f"Sharpe ratio is {results[1].summary()['sharpe']:.2f} ±" in results[1].verdict
    assert (results[1].p_value < 0.025) == (signal == "signal")


def test_a_long_only_book_gets_no_credit_for_a_rising_market():
    rising = qg.Panel({"close": PANEL["close"].mul(1.004 ** np.arange(600), axis=0), "volume": PANEL["volume"]})
    result = qg.backtest(qg.Strategy("volume", qg.TopK(20)), rising, **FREE)
    assert result.summary()["sharpe"] > 3 and result.p_value > 0.05
    assert f"lead a year is {result.summary()['excess_return']:.1%} ±" in result.verdict
    geared = qg.backtest(dict.fromkeys(rising.symbols, 2 / 60), rising, **FREE)
    alpha = geared.summary()["alpha"]
    assert abs(alpha) < 0.01 and f"beta of 2.0: allowing for that, its lead is {alpha:.1%}" in geared.verdict


def test_scores_in_sample_are_called_no_evidence():
    def fitted(panel):
        return panel["signal"]

    fitted.trained_until = PANEL.dates[300]
    result = qg.backtest(fitted, PANEL, **FREE)
    assert np.isnan(result.p_value)
    for each in (result, qg.evaluate(fitted, PANEL), qg.evaluate({"fitted": fitted, "other": "volume"}, PANEL)):
        assert "no evidence" in each.verdict and "clear of zero" not in each.verdict


def test_odd_runs_say_what_happened():
    panel = closes(A=[10, 12, 30, 5])
    assert at_close(once(panel, A=-1), panel).verdict == "The account was ruined on 2024-01-10."
    assert at_close(once(panel, A=1), panel).verdict.startswith("It returned -50.0% in all")
    assert "One symbol cannot be ranked" in qg.backtest("signal", PANEL.select(PANEL.symbols[:1])).verdict


def test_several_signals_are_compared_date_by_date():
    result = qg.evaluate({"noise": "volume", "true": "signal", "same": "2 * signal"}, PANEL)
    assert result.best == "true" and result.verdict.endswith("It beat noise; cannot be told from same.")
    means = result.summary()["rank_ic"]
    assert result.lead("true").loc["noise", "lead"] == pytest.approx(means["true"] - means["noise"])


def test_one_stock_is_judged_by_its_timing():
    one = qg.datasets.simulate(symbols=1, days=2000, signal=0.2)
    result = qg.evaluate({"noise": "volume", "true": "signal"}, one)
    assert result.best == "true" and result["true"].verdict.startswith("Its timing is more than luck")
    assert np.isfinite(result.plot().data[0].x).all() and "n/a" not in repr(result)


def test_a_lead_within_its_margin_is_no_win():
    leads = pd.Series({"a": 2, "b": 0.5, "c": -2, "d": 3, "e": np.nan})
    assert against_rivals(leads, 0 * leads + 1) == "beat a and d; lost to c; cannot be told from b"
