"""The output folder of `quantgen rank-traders`, a stored format."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from quantgen import storage
from quantgen.errors import DataError

RANKING = "ranking.csv"
# In the order in which they are put in place: whoever waits for the ranking finds the others there.
_FILES = ("issues.csv", "evaluation.csv", "hedging.csv", "summary.json", RANKING)
_KIND, _VERSION = "quantgen trader ranking", 1


@contextmanager
def staged(out: Path, tables: dict[str, pd.DataFrame], summary: dict[str, Any]) -> Iterator[None]:
    """Write every file under a temporary name. Once the block succeeds, rename them all and remove stale ones."""
    with ExitStack() as written:
        for name in reversed(_FILES):
            path = out / name
            if path.is_dir():
                raise DataError(f"Cannot write {path}: it is a folder.")
            if name in tables:
                storage.write_csv(written.enter_context(storage.atomic_path(path)), tables[name])
            elif name == "summary.json":
                storage.write_versioned(written.enter_context(storage.atomic_path(path)), _KIND, _VERSION, summary)
            else:
                written.push(lambda failure, *_, path=path: failure is None and path.unlink(missing_ok=True))
        yield
