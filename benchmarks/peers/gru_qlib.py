"""An epoch of pyqlib's GRU on FOLDER/windows.npz. Writes its time, and its scores beforehand, to FOLDER/qlib.npz."""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from qlib.contrib.model.pytorch_gru import GRU

folder = Path(sys.argv[1])
given = dict(np.load(folder / "windows.npz"))
windows, labels = given.pop("windows"), pd.DataFrame(given.pop("labels"))
features, times = pd.DataFrame(windows.transpose(0, 2, 1).reshape(len(windows), -1)), []
for batch in (800, 300):  # its benchmark's, and ours
    model = GRU(batch_size=batch, GPU=-1)
    model.gru_model.load_state_dict({name: torch.from_numpy(value) for name, value in given.items()})
    scores = model.gru_model(torch.from_numpy(features.to_numpy()[:300])).detach().numpy()
    for _ in range(2):
        start = time.perf_counter()
        model.train_epoch(features, labels)
        times.append(time.perf_counter() - start)
np.savez(folder / "qlib.npz", seconds=min(times), scores=scores)
