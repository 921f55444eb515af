"""Trailing features of 5 million simulated trades against pandas, and how ranking grows with the number of traders."""

import tempfile
import time
from collections.abc import Iterator

from benchmarks.bench_models import peak_megabytes
from benchmarks.harness import Row, best_time

# isort: split
import numpy as np
import pandas as pd

import quantgen as qg

LOOKBACKS, HORIZON = (5, 50), 5
FEW, MANY = 10_000, 100_000


def run() -> Iterator[Row]:
    yield from features()
    yield from scoring()


def with_pandas(trades: pd.DataFrame) -> pd.DataFrame:
    """The same features and outcome, from trades that are sorted by trader and time."""
    hour, by_trader = pd.Timedelta(hours=1), trades.groupby("trader")
    averaged = {
        "profit": trades["profit"],
        "win_rate": (trades["profit"] > 0).astype(float),
        "stake": trades["size"],
        "hours_between": by_trader["time"].diff() / hour,
        "hours_held": (trades["time"] - trades["open_time"]) / hour,
        "short_share": (1 - trades["side"]) / 2,
    }
    groups = pd.DataFrame(averaged).groupby(trades["trader"])
    columns = {"trades": by_trader.cumcount() + 1, "stake_1": trades["size"]}
    for lookback in LOOKBACKS:
        found = groups.rolling(lookback, min_periods=1).mean().set_axis(trades.index)
        found["volatility"] = groups["profit"].rolling(lookback, min_periods=2).std().to_numpy()
        found["sharpe"] = found["profit"] / found["volatility"].where(found["volatility"] > 0)
        found["profit_rate"] = found["profit"] / found["stake"]
        columns |= dict(found.add_suffix(f"_{lookback}").items())
    running = by_trader["profit"].cumsum()
    return pd.DataFrame(columns | {"outcome": running.groupby(trades["trader"]).shift(-HORIZON) - running}, copy=False)


def features() -> Iterator[Row]:
    log = qg.traders.simulate(traders=31_000)
    ours = best_time(lambda: qg.traders.features(log, horizon=HORIZON, lookbacks=LOOKBACKS), repeats=3)
    start = time.perf_counter()  # once: it compiles nothing, and takes long
    theirs = with_pandas(log.trades)
    seconds = time.perf_counter() - start
    table = qg.traders.features(log, horizon=HORIZON, lookbacks=LOOKBACKS)
    decides = ~log.trades.duplicated(["trader", "time"], keep="last")
    for name, values in theirs.items():
        found = table.rows[name] if name == "outcome" else table.features[name]
        np.testing.assert_allclose(found, values[decides], rtol=1e-3, atol=1e-4, err_msg=str(name))
    work = f"{table.features.shape[1]} trailing features and the outcome, {len(log) / 1e6:.1f} million trades"
    yield Row(work, ours, "pandas groupby-rolling", seconds)


def scoring() -> Iterator[Row]:
    training = qg.models.Training(epochs=1, progress=False)
    model = qg.models.RiskRanker(pretraining=1, training=training).fit(qg.traders.simulate(traders=300, weeks=4))
    logs = {count: qg.traders.simulate(traders=int(1.01 * count), weeks=2) for count in (FEW, MANY)}
    few, many = (best_time(lambda log=log: model.rank(log), repeats=2) for log in logs.values())
    counts = [log.summary()["traders"] for log in logs.values()]
    linear = few * counts[1] / counts[0]
    yield Row(
        f"rank {counts[1]:,} traders, with drivers for {counts[1] // 100:,}",
        many,
        f"{counts[0]:,} traders, scaled linearly",
        linear,
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model")
        logs[MANY].trades.to_parquet(path := f"{folder}/trades.parquet")
        peak = peak_megabytes(f"import quantgen as qg; qg.models.load({folder!r} + '/model').rank({path!r})")
    work = f"read {len(logs[MANY]) / 1e6:.1f} million trades and rank {counts[1]:,} traders, peak memory"
    yield Row(work, peak, unit="MB")
