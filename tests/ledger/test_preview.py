"""What the ledger foresees for an account, against what a run then does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import quantgen as qg
from quantgen.ledger.account import Opening
from quantgen.ledger.market import Venue
from quantgen.ledger.plan import Decisions
from quantgen.ledger.run import Ledger
from quantgen.ledger.stops import StopLevels
from tests.backtesting.bars import FREE, NAN, closes, table
from tests.naive import ledger as naive


def ledger_of(panel, costs=FREE, stops=None, fill="next_close"):
    return Ledger(Venue(panel, panel.rows()), fill, costs, stops)


def decision(*weights, **more):
    return Decisions(np.zeros(1, np.int64), np.array([weights], float), np.ones(1, bool), **more)


@pytest.mark.parametrize("seed", range(20))
def test_a_preview_is_what_the_naive_ledger_trades_if_prices_stand_still(seed):
    rng = np.random.default_rng(seed)
    close = table(**{name: np.repeat(rng.uniform(5, 80, 2), [2, 2]) for name in "ABCD"})
    weights = pd.DataFrame(rng.normal(0.15, 0.3, (2, 4)), close.index[[0, 2]], close.columns)
    lot, costs = [0, 10][seed % 2], {"bps": 20, "min_fee": 3, "slippage_bps": 15}
    bars = {"close": close, "raw_close": close, "volume": close * 1e6}
    oracle = naive.Ledger(bars, 1e5, "next_close", lot_size=lot, **costs)
    equity, held = map(np.asarray, oracle.run(weights.reindex(close.index)))

    prices = close.to_numpy()[2]
    ledger = ledger_of(qg.Panel({"close": close[:3]}, market=qg.Market("us", lot_size=lot)), qg.Costs(**costs))
    opening = Opening(equity[2] - held[2] @ prices, held[2], prices)
    orders = ledger.preview(decision(*weights.iloc[1]), opening, np.zeros(4, bool))
    assert_allclose(orders.shares, held[3] - held[2], atol=1e-6)
    assert orders.costs == approx(equity[2] - equity[3])


def test_a_preview_lists_what_it_cannot_order_and_leaves_the_account_as_it_was():
    opening = Opening(1000.0, np.zeros(3), np.array([10.0, 20.0, 50.0]), unsettled=np.zeros(3, bool))
    ledger = ledger_of(closes(A=[10, 10], B=[20, 20], C=[50, NAN]))
    orders = ledger.preview(decision(0.5, 0.3, 0.2), opening, np.array([False, True, False]))
    assert orders.shares == approx([50, 0, 0])
    assert orders.blocked == approx([0, 15, 4])
    assert orders.reasons.tolist() == ["", "suspended: no volume", "suspended: no price"]
    assert orders.unsettled.tolist() == [False, True, True]
    assert not opening.units.any() and not opening.unsettled.any()


def test_a_preview_keeps_a_stopped_name_out_until_a_signal_on_or_after_the_stop_s_bar():
    levels = StopLevels.unset(3)._replace(locked=np.ones(3), stopped_bar=np.ones(3, np.int64))
    opening = Opening(900.0, np.array([0.0, 0.0, 10.0]), np.full(3, 10.0), levels=levels)
    ledger = ledger_of(closes(A=[10, 10], B=[10, 10], C=[10, 10]), stops=qg.Stops(loss=0.1))
    wanted = decision(0.3, 0.3, 0.3, fresh_bar=np.array([[0, 1, 0]], np.int32))
    orders = ledger.preview(wanted, opening, np.zeros(3, bool))
    assert orders.shares == approx([0, 30, -10])
    assert orders.locked.tolist() == [1, 0, 1]


def test_stop_levels_follow_each_position_from_its_entry_and_outlive_any_loss():
    panel = closes(A=[100, 120, 110, 130], B=[10, 10, 500, 400], C=[7, 7, 7, 7])
    ledger = ledger_of(panel, stops=qg.Stops(trailing=0.1, profit=0.5))
    sides = np.array([1.0, -1.0, 0.0])
    levels, reached = ledger.stop_levels(sides, np.array([0, 1, 4]), np.array([100, 10, NAN]), sides, 0 * sides)
    assert levels.lower == approx([117, 5, -np.inf])
    assert levels.upper == approx([150, 11, np.inf])
    assert reached.tolist() == [-1, 2, -1]
