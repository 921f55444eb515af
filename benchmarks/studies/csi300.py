"""The members of China's CSI 300 with qlib's split, for the studies that share them."""

import warnings
from pathlib import Path

import pandas as pd

import quantgen as qg
from quantgen.metrics.significance import mean_test

TRAIN, VALIDATION, LAST_SEEN, TEST, END = "2008-01-01", "2015-01-01", "2016-12-31", "2017-01-01", "2020-07-31"
LABEL = {"horizon": 1, "fill": "next_close"}
COSTS = qg.Costs(bps=5, sell_tax_bps=10, min_fee=5)
CAPITAL, INDEX, CAPITALISATION = 1e8, "SH000300", "float_mv"
SEEDS = (0, 1, 2)
REVERSAL = qg.Formula("-ts_mean(returns, 5, min_periods=1)")


def load_panel(folder: Path) -> qg.Panel:
    """`folder` holds bars.parquet, membership_qlib.csv, sectors.csv, index.parquet and float_mv_monthly.parquet."""
    with warnings.catch_warnings(action="ignore", category=qg.QuantgenWarning):
        return qg.load(
            folder / "bars.parquet",
            market="cn",
            universe=folder / "membership_qlib.csv",
            sectors=folder / "sectors.csv",
            references=folder / "index.parquet",
            fundamentals=pd.read_parquet(folder / "float_mv_monthly.parquet").rename(columns={"date": "known"}),
        )


def interval(daily: pd.Series, form: str) -> str:
    """The mean, and half the width of its 95% interval."""
    test = mean_test(daily)
    return f"{test.mean:{form}} ± {test.margin:{form.lstrip('+')}}"
