"""Low volatility, written as a plain function: weight each name by the inverse of its trailing variance."""

import pandas as pd

import quantgen as qg


def calmness(panel: qg.Panel) -> pd.DataFrame:
    variance = panel["returns"].rolling(126, min_periods=100).var()
    return 1 / variance.where(variance > 0)


strategy = qg.Strategy(calmness, qg.Proportional(), rebalance="monthly", costs=qg.Costs(bps=5), name="Low volatility")
