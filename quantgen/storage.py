"""The one way to write files: under a temporary name, then renamed. Also locks, and versions of stored formats."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from quantgen.csv_text import csv_blocks
from quantgen.errors import DataError, InputError, QuantgenError


class LockedError(QuantgenError):
    """Another process holds a lock."""

    exit_code = 5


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


@contextmanager
def atomic_folder(path: Path, *, old_to: Path | None = None) -> Iterator[Path]:
    """Yield an empty folder that becomes `path`, whole, once the block succeeds. Hold a lock on the parent for this.

    A folder that is already at `path` is moved to `old_to`, and without that is an error.
    """
    # A level down, so that a pattern such as */orders.csv never finds what a crash left behind.
    workshop = path.with_name(".partial")
    temporary = workshop / uuid.uuid4().hex
    try:
        temporary.mkdir(parents=True)
        yield temporary
        if old_to is not None:
            old_to.parent.mkdir(exist_ok=True)
            path.rename(old_to)
        try:
            temporary.rename(path)
        except OSError:
            if old_to is not None:
                old_to.rename(path)
            raise
        _sync_folder(path.parent)
    except OSError as error:
        raise QuantgenError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(workshop, ignore_errors=True)


def move_folder(path: Path, to: Path) -> None:
    """Rename a folder in one step."""
    try:
        to.parent.mkdir(exist_ok=True)
        path.rename(to)
    except OSError as error:
        raise QuantgenError(f"Cannot move {path} to {to}: {error.strerror or error}.") from error
    _sync_folder(path.parent)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write the columns of `table` atomically. Text that a spreadsheet would run gets a leading apostrophe."""
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        file.writelines(csv_blocks(table))


def csv_bytes(table: pd.DataFrame) -> bytes:
    """What `write_csv` would write."""
    return b"".join(csv_blocks(table))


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
    check_version(path, content["version"], version)
    return content


def check_version(path: Path, found: int, version: int) -> None:
    """Refuse a file whose format is later than `version`."""
    if found > version:
        raise DataError(f"{path} has format version {found}, and this quantgen reads up to {version}. Upgrade it.")


@contextmanager
def lock(path: Path, *, timeout: float = 600) -> Iterator[None]:
    """Exclude other processes and threads, waiting up to `timeout` seconds. The system frees it if its holder dies."""
    import filelock

    held = filelock.FileLock(path, timeout=timeout)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        held.acquire()
    except filelock.Timeout as error:
        waited = f"for {timeout:g} s" if timeout else "since before this one began"
        raise LockedError(f"Another process has held {path} {waited}. Try again when it ends.") from error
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
