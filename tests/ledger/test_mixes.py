"""The ledger against a naive broker, on random mixes of shares, futures, perpetuals and currencies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.ledger.mixes import TERMS, Mix, Scripted


def agree(result, broker):
    count = len(result.equity) - result.ruined  # ruin may strike at an open
    assert count >= len(broker.equity) - 1
    assert_allclose(result.positions[:count], broker.positions[:count], rtol=1e-7, atol=1e-6)
    for name, naive in {"equity": broker.equity, "cash": broker.balances, "growth": broker.growth}.items():
        assert_allclose(getattr(result, name)[:count], naive[:count], rtol=1e-9, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("seed", range(70))
def test_target_weights_agree_with_the_naive_broker(seed):
    mix = Mix(seed)
    weights = mix.weights()
    agree(mix.backtest(weights), mix.broker().run(weights))


@pytest.mark.parametrize("seed", range(70))
def test_orders_agree_with_the_naive_broker(seed):
    mix = Mix(seed)
    orders = mix.orders()
    agree(mix.backtest(Scripted(orders)), mix.broker().run(orders=orders))


@pytest.mark.parametrize("seed", range(30))
def test_equity_is_cash_plus_shares_and_every_table_adds_up(seed):
    mix = Mix(seed)
    result = mix.backtest(mix.weights() if seed % 2 else Scripted(mix.orders()))
    rates = pd.DataFrame({name: mix.fx["EUR"].ffill() ** ("currency" in TERMS[name]) for name in mix.symbols})
    is_share = np.array(["kind" not in TERMS[name] for name in mix.symbols])
    shares = (result.positions * mix.bars["close"].ffill() * rates * is_share).sum(axis=1)
    closes = result.equity.index[: len(result.equity) - result.ruined]
    assert_allclose((result.cash + shares)[closes], result.equity[closes], rtol=1e-11)

    profit = result.equity.iloc[-1] - 2e5 - result.flows["deposits"].sum()
    for by in ("leg", "symbol", "currency"):
        assert result.attribution(by)["profit"].sum() == pytest.approx(profit, abs=1e-5)
    still_open = result.trades.query("exit_reason == 'open'")["symbol"]
    assert set(still_open) == set(result.positions.columns[result.positions.iloc[-1] != 0])
    assert result.summary()[["fill_count", "blocked_orders"]].tolist() == [len(result.fills), len(result.blocked)]


@pytest.mark.parametrize("seed", range(10))
def test_later_bars_change_nothing(seed):
    mix = Mix(seed)
    strategy = mix.weights() if seed % 2 else Scripted(mix.orders())
    whole, early = mix.backtest(strategy).equity, mix.backtest(strategy, end=mix.dates[23]).equity
    assert_allclose(early, whole.iloc[:24], rtol=1e-12)
