"""What a backtest charges when costs are left out."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import quantgen as qg
from quantgen.errors import InputError
from quantgen.ledger.kernels import fast_path, state
from quantgen.ledger.run import Ledger
from tests.backtesting.bars import at_close, once, table


def round_trip(market, start, symbol="A"):
    """The fees of a purchase and of its sale a day later, in basis points."""
    panel = qg.Panel({"close": table(start, **{symbol: [10, 10]})}, market=market)
    fills = at_close(table(start, **{symbol: [0.5, 0]}), panel, capital=1e7, costs=None).fills
    return (1e4 * fills["fee"] / fills["value"].abs()).tolist()


@pytest.mark.parametrize(
    ("market", "start", "buying", "selling"),
    [
        (None, "2024-01-08", 2, 2),
        ("us", "2024-01-08", 2, 2),
        ("XASX", "2024-01-08", 5, 5),
        ("uk", "2024-01-08", 55, 5),
        ("XLON", "2024-01-08", 55, 5),
        ("cn", "2007-05-29", 12.5, 32.5),
        ("cn", "2008-09-18", 12.5, 12.5),
        ("cn", "2008-09-19", 2.5, 12.5),
        ("cn", "2023-08-24", 2.5, 12.5),
        ("cn", "2023-08-25", 2.5, 7.5),
        ("in", "2004-09-30", 3, 10.5),
        ("in", "2012-06-29", 15.5, 13),
        ("in", "2020-07-01", 14.5, 13),
    ],
)
def test_each_side_pays_the_commission_and_the_tax_of_its_own_day(market, start, buying, selling):
    assert_allclose(round_trip(market, start), [buying, selling])


def test_chinas_funds_pay_no_stamp_duty():
    assert_allclose(round_trip("cn", "2024-01-08", "510300.SH"), [2.5, 2.5])


def test_a_daily_reversal_pays_only_while_trading_is_free():
    panel = qg.datasets.sp500()
    assert qg.backtest("-returns", panel, costs=qg.Costs()).summary()["cagr"] == pytest.approx(0.12, abs=0.002)
    assert qg.backtest("-returns", panel).summary()["cagr"] == pytest.approx(-0.078, abs=0.002)


def test_every_way_in_charges_the_same():
    panel = qg.Panel({"close": qg.datasets.simulate(symbols=5, days=30)["close"]}, market=qg.Market("uk", lot_size=0))
    strategy, usual = qg.Strategy("close"), qg.Costs.usual("uk")
    stated = qg.backtest(strategy, panel, costs=usual)
    assert (stated.costs.sum() > 0).all()
    for given in ("close", strategy, stated.targets, qg.Blend([(strategy, 1)])):
        result = qg.backtest(given, panel)
        assert result.summary()["costs"] == str(usual)
        assert_allclose(result.equity, stated.equity)
    swept = qg.sweep(lambda n: strategy, panel, {"n": [1]})
    assert swept["final_equity"].item() == stated.equity.iloc[-1]
    assert stated.cost_sensitivity([5])["costs_paid"].item() == stated.summary()["costs_paid"]
    assert qg.backtest(replace(strategy, costs=qg.Costs()), panel).summary()["costs_paid"] == 0


def test_shorts_pay_borrow_and_leverage_pays_interest():
    panel = qg.Panel({"close": table(A=[10, 10], B=[10, 10])})
    result = at_close(once(panel, A=3, B=-1), panel, costs=None)
    assert result.costs["borrow"].sum() == pytest.approx(-10 * result.positions["B"].iloc[0] * 0.005 / 360)
    assert result.interest.sum() == pytest.approx(result.cash.iloc[0] * 0.05 / 360)
    assert result.interest.sum() < 0


def test_a_fully_invested_account_pays_no_interest():
    panel = qg.Panel({"close": qg.datasets.simulate(symbols=7, days=40)["close"]})
    assert not qg.backtest(qg.Strategy("returns", qg.TopK(3)), panel).interest.any()


@pytest.mark.parametrize("market", [None, "us", "uk", "de", "br", "crypto"])
def test_the_usual_costs_need_only_closes_and_never_the_full_ledger(market, monkeypatch):
    monkeypatch.setattr("quantgen.ledger.books.advance", None)
    close = qg.datasets.simulate(symbols=5, days=30)["close"]
    panel = qg.Panel({"close": close}, market=market and qg.Market(market, lot_size=0))
    assert (qg.backtest("returns", panel).costs.sum() > 0).all()


@pytest.mark.parametrize(
    ("part", "term"),
    [
        (kind.__name__.lower(), term)
        for kind in (state.Tape, state.Terms, state.Plan)
        for term in sorted({*kind._fields} - fast_path._KNOWN[kind])
    ],
)
def test_any_term_that_the_fast_path_does_not_know_goes_to_the_full_ledger(part, term, monkeypatch):
    panel = qg.Panel({"close": table(A=[10, 11])})
    result, steps = at_close(once(panel, A=1), panel), []
    ledger = Ledger(result.setup.venue, "same_close", qg.Costs())
    given = {"tape": ledger.tape, "terms": ledger.terms, "plan": result.run.plan}
    value = np.ones((1, 2)) if isinstance(getattr(given[part], term), np.ndarray) else 1
    given[part] = given[part]._replace(**{term: value})
    vars(ledger).update(tape=given["tape"], terms=given["terms"])
    monkeypatch.setattr("quantgen.ledger.books.advance", lambda first, *_: steps.append(first) or -1)
    ledger.run(given["plan"], 1000.0)
    assert steps == [0]


def test_a_dated_tax_is_checked_described_and_compared():
    tax = pd.Series({"2020-01-01": 10, "2019-01-01": 20})
    assert str(qg.Costs(buy_tax_bps=tax, sell_tax_bps=3)) == "buy tax by date (10 bp from 2020-01-01), 3 bp sell tax"
    assert qg.Costs(buy_tax_bps=tax) == qg.Costs(buy_tax_bps=tax[::-1]) != qg.Costs(buy_tax_bps=2 * tax)
    with pytest.raises(InputError, match="buy_tax_bps"):
        qg.Costs(buy_tax_bps=-tax)
    with pytest.raises(InputError, match="sell_tax_bps"):
        qg.Costs(sell_tax_bps=pd.Series({"AAPL": 1}))
