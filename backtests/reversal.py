"""Weekly reversal: buy last week's losers and short its winners, with each move measured against its usual size."""

import quantgen as qg

signal = qg.Formula("""
move = ts_mean(returns, 5)
usual = ts_std(returns, 60)
-rank(move / usual)
""")

strategy = qg.Strategy(
    signal,
    qg.LongShort(0.2),
    rebalance="weekly",
    costs=qg.Costs(bps=2, slippage_bps=3, borrow_rate=0.005),
    name="Weekly reversal",
)
