"""A ridge model of next month's returns, refitted each January on the three years before, and traded monthly."""

import quantgen as qg

features = {
    "momentum": "delay(close, 21) / delay(close, 252)",
    "reversal": "-pct_change(close, 21)",
    "volatility": "ts_std(returns, 60)",
    "near_high": "close / ts_max(close, 252)",
}
signal = qg.WalkForward(qg.models.Ridge(features=features, horizon=21), train="3y", retrain="1y")

strategy = qg.Strategy(signal, qg.LongShort(0.2), rebalance="monthly", costs=qg.Costs(bps=5), name="Walk-forward ridge")
