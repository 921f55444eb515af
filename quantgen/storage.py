"""The one way to write files: under a temporary name, then renamed. Also locks, and versions of stored formats."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from quantgen.errors import DataError, InputError, QuantgenError

_FORMULA_START = r"^(?=\s*[=+\-@]|[\t\r])"


def as_path(path: object, role: str) -> Path:
    """A user's path, with ~ expanded. `role` names it in the error."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{role} must be a path, not {path!r}.")
    return Path(path).expanduser()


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
        _sync_folder(path.parent)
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


def write_versioned(path: Path, kind: str, version: int, content: dict[str, Any]) -> None:
    """Write JSON atomically, marked with the kind and version of its format."""
    write_text(path, json.dumps({"kind": kind, "version": version, **content}, indent=2) + "\n")


def read_versioned(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read what `write_versioned` wrote, refusing another kind or a version later than `version`."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise DataError(f"{path} is damaged: {error}.") from error
    if not isinstance(content, dict) or content.get("kind") != kind or not isinstance(content.get("version"), int):
        raise DataError(f"{path} does not describe a {kind}.")
    if content["version"] > version:
        raise DataError(
            f"{path} has format version {content['version']}, and this quantgen reads up to {version}. Upgrade it."
        )
    return content


@contextmanager
def lock(path: Path, *, timeout: float = 600) -> Iterator[None]:
    """Exclude other processes and threads, waiting up to `timeout` seconds. The system frees it if its holder dies."""
    import filelock

    held = filelock.FileLock(path, timeout=timeout)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        held.acquire()
    except filelock.Timeout as error:
        raise QuantgenError(f"Another process has held {path} for {timeout:g} s. Try again when it ends.") from error
    except OSError as error:
        raise QuantgenError(f"Cannot lock {path}: {error.strerror or error}.") from error
    try:
        yield
    finally:
        held.release()


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, on the systems that let a folder be opened."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _as_text(cells: pd.Series) -> pd.Series:
    return cells.astype("str").str.replace(_FORMULA_START, "'", regex=True)
