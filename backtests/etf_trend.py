"""Trend following with stops, for five ETFs such as SPY, EFA, TLT, GLD and DBC, with opens, highs and lows.

    quantgen backtest backtests/etf_trend.py --data ETFS --market us --out out/trend

The same trades in vectorbt, with `fill="same_close"` here:

    fast, slow = vbt.MA.run(close, 20), vbt.MA.run(close, 100)
    vbt.Portfolio.from_signals(
        close, fast.ma_crossed_above(slow), fast.ma_crossed_below(slow),
        open=open, high=high, low=low, sl_stop=0.08, sl_trail=True, tp_stop=0.25, fees=0.0005,
    )
"""

import quantgen as qg

signal = qg.Formula("""
fast = ts_mean(close, 20)
slow = ts_mean(close, 100)
hold(cross_above(fast, slow), cross_below(fast, slow))
""")

strategy = qg.Strategy(
    signal,
    qg.OnChange(),  # an equal share of equity for each fund
    stops=qg.Stops(trailing=0.08, profit=0.25),
    costs=qg.Costs(bps=5),
    name="ETF trend with stops",
)
