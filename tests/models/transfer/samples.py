"""Simulated returns for the tests of transfer."""

import numpy as np
import pandas as pd

import quantgen as qg
from quantgen.models import TransferPortfolio


def returns(days=250, assets=6, *, seed=0, drift=0.0006, prefix="T", end="2019-12-31"):
    rng = np.random.default_rng(seed)
    values = rng.normal(0, 0.006, (days, 1)) + rng.normal(drift, rng.uniform(0.006, 0.02, assets), (days, assets))
    return pd.DataFrame(values, pd.bdate_range(end=end, periods=days), [f"{prefix}{i}" for i in range(assets)])


def as_panel(table, **options):
    return qg.Panel({"close": 100 * (1 + table).cumprod()}, **options)


SOURCE, TARGET = returns(1500, seed=1, prefix="S"), returns()


def fit(source=SOURCE, target=TARGET, **options):
    return TransferPortfolio(objective="paper", **options).fit(source, target)
