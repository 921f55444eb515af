"""Grids of 1,000 points on one asset, beside vectorbt: its side to the Sharpe ratios, and ours to the whole table."""

from collections.abc import Callable, Iterator

from benchmarks.harness import Row, best_time, vectorbt_engines

# isort: split
import numpy as np
import pandas as pd
import vectorbt as vbt

import quantgen as qg

FAST, SLOW = range(2, 27), range(30, 230, 5)
WINDOWS, WIDTHS = range(10, 210, 5), np.linspace(0.1, 2.5, 25).round(1).tolist()
Signals = tuple[pd.DataFrame, pd.DataFrame]


def run() -> Iterator[Row]:
    panel = qg.Panel({"close": qg.datasets.simulate(symbols=1, days=5000)["close"]})
    close = panel["close"].iloc[:, 0].copy()

    def crossings() -> Signals:
        fast = vbt.MA.run(close, np.repeat(FAST, len(SLOW)), short_name="fast")
        slow = vbt.MA.run(close, np.tile(SLOW, len(FAST)), short_name="slow")
        return fast.ma_above(slow), fast.ma_below(slow)

    def bands() -> Signals:
        made = vbt.BBANDS.run(close, np.tile(WINDOWS, len(WIDTHS)), alpha=np.repeat(WIDTHS, len(WINDOWS)))
        return made.close_below(made.lower), made.close_above(made.middle)

    formula = "ts_mean(close, {fast}) > ts_mean(close, {slow})"
    yield _beside("1,000 moving-average pairs", panel, formula, {"fast": FAST, "slow": SLOW}, crossings)
    formula = "hold(close < bollinger_lower(close, {window}, {width}), close > ts_mean(close, {window}))"
    yield _beside("1,000 Bollinger entries and exits", panel, formula, {"width": WIDTHS, "window": WINDOWS}, bands)


def _beside(work: str, panel: qg.Panel, formula: str, grid: dict, signals: Callable[[], Signals]) -> Row:
    close = panel["close"].iloc[:, 0].copy()

    def make(**point: float) -> qg.Strategy:
        return qg.Strategy(formula.format(**point), qg.AsWeights())

    def ours() -> pd.DataFrame:
        return qg.sweep(make, panel, grid, costs=qg.Costs(bps=10), fill="same_close", progress=False)

    def theirs(engine: str) -> np.ndarray:
        portfolio = vbt.Portfolio.from_signals(close, *signals(), fees=0.001, freq="1D", engine=engine)
        return portfolio.sharpe_ratio(year_freq="252 days").to_numpy()

    times = {engine: best_time(lambda engine=engine: theirs(engine), 3) for engine in vectorbt_engines()}
    engine, table = min(times, key=times.__getitem__), ours()
    # vectorbt counts each point's warm-up as bars in cash, which dilutes its ratio by the root of their share.
    dilution = np.sqrt(1 - panel.dates.get_indexer(pd.to_datetime(table["start"])) / len(close))
    np.testing.assert_allclose(table["sharpe"] * dilution, theirs(engine), atol=1e-3)
    return Row(f"{work}, 5,000 bars", best_time(ours, 9), f"vectorbt ({engine})", times[engine])
