"""Twelve-month momentum, skipping the latest month: hold the five strongest names, and review them monthly."""

import quantgen as qg

strategy = qg.Strategy(
    qg.Formula("delay(close, 21) / delay(close, 252) - 1"),
    qg.TopK(5),
    rebalance="monthly",
    costs=qg.Costs(bps=5, slippage_bps=5),
    name="Twelve-month momentum",
)
