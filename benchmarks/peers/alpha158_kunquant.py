"""KunQuant's Alpha158 on FOLDER/bars.npz, on one thread. Writes the time and SAMPLE symbols to FOLDER/features.npz.

It runs in float32, built for this processor, on its own blocked layout. Compiling and rearranging are not timed.
Its default options beat its "fast stat" ones here, and the better of two vector widths counts.
"""

import sys
import time
from pathlib import Path

import numpy as np
from KunQuant.Driver import KunCompilerConfig
from KunQuant.jit import cfake
from KunQuant.Op import Builder, Input, Output
from KunQuant.predefined.Alpha158 import AllData
from KunQuant.runner import KunRunner
from KunQuant.Stage import Function

folder, sample = Path(sys.argv[1]), int(sys.argv[2])
bars = dict(np.load(folder / "bars.npz"))
days = len(bars.pop("dates"))


def measure(lanes: int) -> tuple[float, dict[str, np.ndarray]]:
    builder = Builder()
    with builder:
        inputs = {field: Input(field) for field in bars}
        data = AllData(amount=inputs["vwap"], **inputs)
        prices = [(field.upper(), inputs[field]) for field in ("open", "high", "low", "vwap")]
        features, names = data.build({"kbar": {}, "price": {"windows": [0], "feature": prices}, "rolling": {}})
        for feature, name in zip(features, names, strict=True):
            Output(feature, name)
    config = KunCompilerConfig(blocking_len=lanes)
    compiler = cfake.CppCompilerConfig(machine=cfake.NativeCPUFlags())
    library = cfake.compileit([("alpha158", Function(builder.ops), config)], f"alpha158_{lanes}", compiler)
    module, executor = library.getModule("alpha158"), KunRunner.createSingleThreadExecutor()

    padded = {field: np.pad(x, [(0, 0), (0, -x.shape[1] % lanes)], "edge") for field, x in bars.items()}
    blocked = {field: x.reshape(days, -1, lanes).swapaxes(0, 1).astype("f4", order="C") for field, x in padded.items()}
    times = []
    for _ in range(3):
        start = time.perf_counter()
        outputs = KunRunner.runGraph(executor, module, blocked, 0, days)
        times.append(time.perf_counter() - start)
        kept = {name: outputs[name].swapaxes(0, 1).reshape(days, -1)[:, :sample].copy() for name in names}
        del outputs
    return min(times), kept


has = np._core._multiarray_umath.__cpu_features__
widths = [8, 16] if has.get("AVX512F") else [8] if has.get("AVX2") else [4]
seconds, values = min(map(measure, widths), key=lambda outcome: outcome[0])
np.savez(folder / "features.npz", seconds=seconds, **values)
