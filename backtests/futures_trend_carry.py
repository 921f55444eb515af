"""Trend and carry on futures, each market sized by its own volatility, for an account's volatility of about 15%.

Load prices with instruments=, rolls= and fx=, and start where all the rates do: see docs/guide/instruments.md.
"""

import quantgen as qg

WEIGHTS = """
risk = 16 * sqrt(0.7 * ema(returns ** 2, 36) + 0.3 * ema(returns ** 2, 2500, 36))
fast = (ema(close, 16) - ema(close, 64)) / (abs(close) * risk) * 6.6
slow = (ema(close, 64) - ema(close, 256)) / (abs(close) * risk) * 3.1
trend = (clip(fast, -2, 2) + clip(slow, -2, 2)) / 2
carried = clip(ema(ffill(carry, 60) / risk, 60, 1) * 3, -2, 2)
forecast = 0.6 * trend + 0.4 * fillna(carried, 0)
share = normalize(1 + 0 * ffill(forecast, 10))  # one over the number of markets
0.15 * forecast / risk * min(3 * share, sqrt(share))
"""

strategy = qg.Strategy(WEIGHTS, qg.AsWeights(), rebalance="weekly", name="Futures trend and carry")
