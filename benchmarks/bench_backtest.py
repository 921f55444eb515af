"""A daily rebalance with fees, from target weights to equity and Sharpe, beside vectorbt: time, and memory added."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import ROOT, Row, best_time, vectorbt_engines

# isort: split
import numpy as np
import pandas as pd

import quantgen as qg

DAYS, FEE = 2520, 0.001


def jobs(symbols: int, days: int = DAYS, tables: bool = False) -> dict[str, Callable[[], tuple]]:
    """The same work for each side, on simulated closes and fresh random weights every day."""
    close = qg.datasets.simulate(symbols=symbols, days=days)["close"].copy()
    weights = pd.DataFrame(np.random.default_rng(0).random(close.shape), close.index, close.columns)
    weights = weights.div(weights.sum(axis=1), axis=0)
    panel = qg.Panel({"close": close})

    def ours() -> tuple:
        result = qg.backtest(weights, panel, costs=qg.Costs(bps=1e4 * FEE), fill="same_close")
        return result.equity, result.summary()["sharpe"], tables and (result.fills, result.positions)

    def theirs(engine: str) -> tuple:
        import vectorbt as vbt

        portfolio = vbt.Portfolio.from_orders(
            close,
            weights,
            size_type="targetpercent",
            fees=FEE,
            init_cash=1e6,
            group_by=True,
            cash_sharing=True,
            call_seq="auto",
            freq="1D",
            engine=engine,
        )
        sharpe = portfolio.sharpe_ratio(year_freq="252 days")
        return portfolio.value(), sharpe, tables and (portfolio.orders.records_readable, portfolio.assets())

    return {"quantgen": ours} | {engine: lambda engine=engine: theirs(engine) for engine in vectorbt_engines()}


def run() -> Iterator[Row]:
    for symbols, tables in ((500, False), (500, True), (3000, False)):
        sides = jobs(symbols, tables=tables)
        ours = sides.pop("quantgen")
        times = {engine: best_time(job, repeats=3 if symbols == 500 else 1) for engine, job in sides.items()}
        engine = min(times, key=times.__getitem__)
        # vectorbt sizes before fees and leaves the last buys short of cash, so the curves are close, not equal.
        both = ours(), sides[engine]()
        np.testing.assert_allclose(*(equity for equity, _, _ in both), rtol=0.02)
        if tables:
            np.testing.assert_allclose(*([table.shape[0] for table in made] for _, _, made in both), rtol=0.01)
        del both
        work = f"daily rebalance, {symbols:,} symbols" + ", with fills and positions as tables" * tables
        yield Row(work, best_time(ours, repeats=9), f"vectorbt ({engine})", times[engine])
        if sys.platform == "linux" and not tables:
            least = min(_memory_in_a_new_process(symbols, engine) for engine in sides)
            yield Row(
                "the memory that call adds", _memory_in_a_new_process(symbols, "quantgen"), "vectorbt", least, "MB"
            )


def _memory_in_a_new_process(symbols: int, side: str) -> float:
    command = [sys.executable, "-m", __name__, str(symbols), side]
    return float(subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout)


def _memory_added(symbols: int, side: str) -> float:
    """Peak resident MB during the call, less what was resident before it."""
    import ctypes

    def megabytes(entry: str) -> float:
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(entry)) / 1024

    jobs(5, 50)[side]()  # imports and compiled code are not the call's
    job = jobs(symbols)[side]
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    job()
    return megabytes("VmHWM") - before


if __name__ == "__main__":
    print(_memory_added(int(sys.argv[1]), sys.argv[2]))
