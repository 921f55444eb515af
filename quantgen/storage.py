"""The one way to write files: under a temporary name, then renamed."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd

from quantgen.errors import QuantgenError

_FORMULA_START = r"^(?=\s*[=+\-@]|[\t\r])"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` once the block succeeds, so a reader never sees half a file."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    except OSError as error:
        raise QuantgenError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write the columns of `table` atomically. Text that a spreadsheet would run gets a leading apostrophe."""
    safe = table.copy(deep=False)
    for name in table.select_dtypes(include=["object", "string", "category"]):
        safe[name] = _as_text(table[name])
    safe.columns = _as_text(table.columns.to_series())
    with atomic_path(path) as temporary:
        safe.to_csv(temporary, index=False, encoding="utf-8", lineterminator="\n")


def _as_text(cells: pd.Series) -> pd.Series:
    return cells.astype("str").str.replace(_FORMULA_START, "'", regex=True)
