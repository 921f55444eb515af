"""A quoting strategy on 2 million simulated order events, beside hftbacktest; parent orders; and a live forecast."""

from benchmarks.harness import ROOT, Row, best_time, peer_python  # isort: skip

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import quantgen as qg

EVENTS = 2_000_000
# One lot, since hftbacktest's L3 model fills an order whole or not at all.
LOTS, LIMIT_LOTS, THRESHOLD, MAKER_BPS, LATENCY = 1, 5, 0.4, -0.2, pd.Timedelta("100us")


def run() -> Iterator[Row]:
    events = qg.book.simulate(symbols=1, days=1, events=EVENTS)
    lot = int(events.to_frame()["size"].max())
    rows = qg.book.replay(events, levels=1, every="move").set_index("time")
    forecast = (rows["bid_size_0"] - rows["ask_size_0"]) / (rows["bid_size_0"] + rows["ask_size_0"])

    def ours() -> pd.Series:
        strategy, fees = qg.book.Quoter(LOTS * lot, threshold=THRESHOLD), qg.book.Fees(maker_bps=MAKER_BPS)
        options = {"forecast": forecast, "latency": LATENCY, "fees": fees, "position_limit": LIMIT_LOTS * lot}
        return qg.book.backtest(strategy, events, **options).summary()

    theirs, summary = run_peer(events, forecast, lot), ours()
    # Not exactly: hftbacktest cannot cancel an order that is still on its way. With a latency near 0 they are equal.
    for name in ("orders", "fills", "fees_paid", "profit"):
        np.testing.assert_allclose(summary[name], theirs[name], rtol=0.01, err_msg=name)
    yield Row("quoting backtest, 2 million order events", best_time(ours), "hftbacktest", theirs["seconds"])

    times = pd.date_range(rows.index[0].ceil("min"), rows.index[-1], freq="5min")
    parents = pd.DataFrame({"start": times[:-1], "end": times[1:], "quantity": 10 * lot})
    worked = best_time(lambda: qg.book.execute(parents, events, forecast=forecast).summary())
    yield Row(f"{len(parents)} adaptive parents and their TWAPs on the same events", worked)
    yield Row("one live forecast from a new row of five levels", live_forecast())


def live_forecast() -> float:
    book = qg.book.replay(qg.book.simulate(symbols=1, days=1, events=6_000), levels=5)
    training = qg.models.Training(epochs=1, progress=False)
    model = qg.models.PriceFormation(horizon="60s", size=True, training=training).fit(book[:5_000])
    rows = [book.iloc[[row]].copy() for row in range(5_000, 5_200)]

    def each_in_turn() -> None:
        stream = model.stream()
        for row in rows:
            stream.update(row)

    return best_time(each_in_turn) / len(rows)


def run_peer(events: qg.book.Events, forecast: pd.Series, lot: int) -> dict[str, float]:
    """The seconds that hftbacktest took, and its account."""
    frame = events.to_frame()
    arrays = {name: frame[name].to_numpy() for name in ("price", "size", "order_id")}
    arrays |= {name: frame[name].to_numpy("U7") for name in ("action", "side")}
    arrays |= {"time": frame["time"].array.asi8, "forecast_time": forecast.index.asi8, "forecast": forecast.to_numpy()}
    terms = {"order_size": LOTS * lot, "position_limit": LIMIT_LOTS * lot, "threshold": THRESHOLD}
    with tempfile.TemporaryDirectory() as name:
        np.savez(Path(name) / "market.npz", **arrays, **terms, maker_bps=MAKER_BPS, latency=LATENCY.value)
        script = ROOT / "benchmarks" / "peers" / "execution_hftbacktest.py"
        subprocess.run([peer_python("hftbacktest", "hftbacktest==2.4.*"), script, name], check=True)
        return {key: float(value) for key, value in np.load(Path(name) / "account.npz").items()}
