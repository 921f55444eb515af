"""Daily RankIC against pandas, from a table of scores and the prices."""

from benchmarks.harness import Row, best_time  # isort: skip

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import quantgen as qg
from quantgen.alpha.result import Evaluation


def run() -> Iterator[Row]:
    for symbols in (500, 3_000):
        panel = qg.datasets.simulate(symbols=symbols, days=2_520, signal=0.05)
        scores = panel["signal"]
        ours, theirs = partial(qg.alpha.rank_ic, scores, panel), partial(with_pandas, scores, panel["open"])
        np.testing.assert_allclose(ours(), theirs(), atol=1e-12)
        pandas = best_time(theirs, repeats=3)
        yield Row(f"daily RankIC, {symbols:,} symbols", best_time(ours), "pandas", pandas)
        for work, read in (("to its summary", Evaluation.summary), ("with the decay over five horizons", in_full)):
            seconds = best_time(lambda read=read, inputs=(scores, panel): read(qg.evaluate(*inputs)))
            yield Row(f"`qg.evaluate` {work}, {symbols:,} symbols", seconds, "pandas, RankIC alone", pandas)


def in_full(result: Evaluation) -> object:
    """Every table that it offers. Those not named here are there when `evaluate` returns."""
    return result.summary(), result.decay, result.by_year


def with_pandas(scores: pd.DataFrame, prices: pd.DataFrame) -> pd.Series:
    """Whole-frame operations, which beat `corrwith`. They skip the masking that data with gaps would need."""
    x, y = scores.rank(axis=1), (prices.shift(-2) / prices.shift(-1) - 1).rank(axis=1)
    x, y = x.sub(x.mean(axis=1), axis=0), y.sub(y.mean(axis=1), axis=0)
    return (x * y).sum(axis=1) / np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))
