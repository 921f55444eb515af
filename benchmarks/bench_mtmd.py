"""A GRU's epoch against pyqlib's, what MTMD's concepts add, and a fit's peak memory. Simulated data."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.bench_models import peak_megabytes
from benchmarks.harness import ROOT, Row, peer_python

# isort: split
import numpy as np
import torch
from pytorch_lightning import Callback

import quantgen as qg

STOCKS, DAYS = 300, 24


class Stopwatch(Callback):
    def __init__(self) -> None:
        self.times = []

    def on_train_epoch_start(self, *_: object) -> None:
        self.start = time.perf_counter()

    def on_train_epoch_end(self, *_: object) -> None:  # before the validation
        self.times.append(time.perf_counter() - self.start)


def run() -> Iterator[Row]:
    yield beside_qlib()
    panel = qg.datasets.simulate(symbols=500, days=103, sectors=70)
    # In turns, so that a slow spell of the machine falls on both.
    turns = [[_epoch(qg.models.MTMD(variant=each), panel)[0] for each in ("hist", "gru")] for _ in range(2)]
    mtmd, gru = np.min(turns, axis=0)
    yield Row("MTMD epoch, 500 symbols x 80 days", mtmd, "without concepts", gru)
    model = "qg.models.MTMD(training=qg.models.Training(epochs=1, progress=False))"
    panel = "qg.datasets.simulate(symbols=500, days=2520), validation='2023'"
    yield Row(
        "fit MTMD, 500 symbols, peak memory", peak_megabytes(f"import quantgen as qg; {model}.fit({panel})"), unit="MB"
    )


def beside_qlib() -> Row:
    panel = qg.datasets.simulate(symbols=STOCKS, days=63 + DAYS)
    panel = panel.assign(vwap=(panel["high"] + panel["low"]) / 2)
    size = {"lookback": 60, "width": 64, "layers": 2}
    ours, model = _epoch(
        qg.models.MTMD(form="released", variant="gru", features=qg.alpha.alpha360, loss="mse", **size), panel
    )
    feed, labels = model.fitted_feed(panel), model.labels.arrays(panel, "next_open", 1)[0][59 : 59 + DAYS]
    weights = model.network.state_dict().items()
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            Path(folder, "windows.npz"),
            windows=np.concatenate([feed(row)[1][0] for row in range(59, 59 + DAYS)]),
            labels=labels.ravel(),
            **{name.replace("encoder.gru", "rnn").replace("output", "fc_out"): value for name, value in weights},
        )
        python = peer_python("qlib-torch", "pyqlib==0.9.7", f"torch=={torch.__version__.split('+')[0]}")
        subprocess.run([python, ROOT / "benchmarks" / "peers" / "gru_qlib.py", folder], check=True, capture_output=True)
        theirs = dict(np.load(Path(folder, "qlib.npz")))
    np.testing.assert_allclose(model.in_sample()(panel).iloc[59], theirs["scores"], atol=1e-5)
    return Row(f"an epoch of qlib's GRU, {STOCKS} symbols x {DAYS} days", ours, "pyqlib", float(theirs["seconds"]))


def _epoch(model: "qg.models.MTMD", panel: qg.Panel) -> tuple[float, "qg.models.MTMD"]:
    """The least seconds for an epoch on all dates with a window but the last four, through the public interface."""
    watch = Stopwatch()
    training = qg.models.Training(epochs=4, patience=4, progress=False, trainer={"callbacks": [watch]})
    fitted = replace(model, training=training).fit(panel, validation=panel.dates[-3])
    return min(watch.times), fitted
