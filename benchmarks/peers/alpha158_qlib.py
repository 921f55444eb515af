"""pyqlib's Alpha158 on FOLDER/bars.npz, in one process. Writes the time and SAMPLE symbols to FOLDER/features.npz."""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import qlib
from qlib.contrib.data.loader import Alpha158DL
from qlib.data import D

folder, sample = Path(sys.argv[1]), int(sys.argv[2])
bars = dict(np.load(folder / "bars.npz"))
dates = bars.pop("dates").astype(str)
symbols = [f"S{number:05d}" for number in range(bars["close"].shape[1])]

store = folder / "store"
for part in ("calendars", "instruments"):
    (store / part).mkdir(parents=True)
(store / "calendars" / "day.txt").write_text("\n".join(dates))
listings = []
for column, symbol in enumerate(symbols):
    first, last = np.flatnonzero(~np.isnan(bars["close"][:, column]))[[0, -1]]
    listings.append(f"{symbol}\t{dates[first]}\t{dates[last]}")
    (store / "features" / symbol.lower()).mkdir(parents=True)
    for field, values in bars.items():
        series = np.append(first, values[first : last + 1, column]).astype("<f4")
        series.tofile(store / "features" / symbol.lower() / f"{field}.day.bin")
(store / "instruments" / "all.txt").write_text("\n".join(listings))

qlib.init(provider_uri=str(store), kernels=1, logging_level="ERROR")
expressions, names = Alpha158DL.get_feature_config()
start = time.perf_counter()
table = D.features(D.instruments("all"), expressions, dates[0], dates[-1])
seconds = time.perf_counter() - start

cells = pd.MultiIndex.from_product([symbols[:sample], pd.to_datetime(dates)])
features = table.reindex(cells).to_numpy().reshape(sample, len(dates), -1).T
np.savez(folder / "features.npz", seconds=seconds, **dict(zip(names, features, strict=True)))
