"""The folder of a mining run."""

from pathlib import Path
from typing import Any

import pandas as pd

from quantgen import storage
from quantgen.errors import DataError, InputError
from quantgen.mining.candidates import HEADING
from quantgen.mining.pool import Pool
from quantgen.models.model import MANIFEST, Model

_KIND, _VERSION = "quantgen mining run", 2
_CHANGES = {"data": "other prices", "base": "another base", "library": "other alphas from its library"}
GAIN, PAPER = "gain", "paper"
RESULTS = "search"
REPORT_TABLES = {"methods": "report.csv", "alphas": "holdout.csv"}


class Folder:
    """The files of one run.

    Attributes:
        stored: the settings of the run that it holds, if it holds one.
    """

    def __init__(self, path: Path) -> None:
        if path.is_file():
            raise InputError(f"A mining run is kept in a folder, and {path} is a file.")
        self.path, self.manifest = path, path / "run.json"
        stored = storage.read_versioned(self.manifest, _KIND, _VERSION) if self.manifest.exists() else {}
        if not stored and not (path / "study.db").exists():
            for name in ("trials.csv", "alphas.csv", *REPORT_TABLES.values(), f"model/{MANIFEST}"):
                if (path / name).exists():
                    raise InputError(f"{path / name} is not from mining, which would replace it. Use another folder.")
        if stored and not all(isinstance(stored.get(name), int) for name in ("generation_size", "candidates")):
            raise DataError(f"{self.manifest} is damaged. Delete it: the recorded calls are kept in another file.")
        self.stored: dict[str, Any] = stored and {"fitness": PAPER} | stored  # version 1 had no other
        self.generation_size: int | None = stored.get("generation_size")
        self.candidates: int = stored.get("candidates", 0)
        self._settings: dict[str, Any] = {}

    def hold(self, settings: dict[str, Any]) -> None:
        """Take the settings that the recorded calls depend on, so that a rerun must share them."""
        for name, value in settings.items() if self.stored else ():
            if self.stored.get(name) != value:
                change = _CHANGES.get(name, f"{name} {self.stored.get(name)}, and this one has {value}")
                raise InputError(
                    f"{self.path} holds a run with {change}. Repeat that run to resume it, or use another folder."
                )
        self._settings = settings

    def write_trials(self, trials: pd.DataFrame) -> None:
        """Replace trials.csv."""
        storage.write_results(self.path, RESULTS, {"trials.csv": trials.reset_index()})
        self.candidates = len(trials)
        progress = {"generation_size": self.generation_size, "candidates": self.candidates}
        storage.write_versioned(self.manifest, _KIND, _VERSION, self._settings | progress)

    def write_pool(self, pool: Pool, table: pd.DataFrame, signal: Model | None) -> None:
        """Replace alphas.csv, the alphas' texts and the model, and remove what described an earlier pool."""
        stale = [
            f"alphas/{path.name}"
            for path in (self.path / "alphas").glob("*.txt")
            if path.read_bytes().startswith(f"{HEADING}{path.stem}\n".encode())
        ]
        texts = {f"alphas/{name}.txt": f"{alpha}\n" for name, alpha in pool.alphas.items()}
        files = dict.fromkeys([*stale, *REPORT_TABLES.values()]) | texts | {"alphas.csv": table.reset_index()}
        with storage.replacing_results(self.path, RESULTS, files):
            if signal is None or not signal.storable:
                (self.path / "model" / MANIFEST).unlink(missing_ok=True)
            else:
                signal.save(self.path / "model")
