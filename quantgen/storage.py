"""The one way to write files: under a temporary name, then renamed. Also locks, versions and CSV text."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from quantgen.errors import DataError, InputError, QuantgenError

_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_ROWS_AT_ONCE = 100_000
_LEAST_PLAIN, _MOST_PLAIN = 1e-4, 1e10  # between these, Arrow and Python both write numbers without an exponent
_SUMMARY = "summary.json"
_ONCE_UNRECORDED = ("backtest", "inspection", "ranking", "reconciliation", "search")
Files: TypeAlias = Mapping[str, str | bytes | pd.DataFrame | None]
_inputs: ContextVar[list[Path]] = ContextVar("inputs")


def csv_blocks(table: pd.DataFrame) -> Iterator[bytes]:
    """The header and then the rows, in UTF-8. Text that a spreadsheet would run gets a leading apostrophe."""
    yield (",".join(_text(str(name)) for name in table.columns) + "\n").encode()
    # Numbers are spelled a block at a time. The others are spelled once for each distinct value.
    columns = [cells.to_numpy() if cells.dtype == np.float64 else _spelled(cells) for _, cells in table.items()]
    for first in range(0, len(table) if columns else 0, _ROWS_AT_ONCE):
        block = [column[first : first + _ROWS_AT_ONCE] for column in columns]
        cells = [_numbers(part) if isinstance(part, np.ndarray) else part.cast(pa.string()) for part in block]
        lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
        lines = pc.if_else(pc.equal(lines, ""), '""', lines)  # a blank line would be skipped
        yield pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_buffer().to_pybytes() + b"\n"


def _numbers(values: np.ndarray) -> pa.Array:
    size = np.abs(values)
    words = pa.array(values, from_pandas=True).cast(pa.string())
    words = pc.if_else(values == np.rint(values), pc.binary_join_element_wise(words, ".0", ""), words)
    if (unusual := (size >= _MOST_PLAIN) | (size < _LEAST_PLAIN) & (size > 0)).any():
        words = pc.replace_with_mask(words, unusual, pa.array(map(repr, values[unusual].tolist()), pa.string()))
    return words


def _spelled(cells: pd.Series) -> pa.DictionaryArray:
    is_text = cells.dtype.kind in "OU"
    codes, values = pd.factorize(cells.astype("str") if is_text else cells)
    if is_text:
        words = pa.array(map(_text, values.tolist()), pa.string())
    elif isinstance(values.dtype, pd.DatetimeTZDtype) and not (values.microsecond.any() or values.nanosecond.any()):
        words = _zoned_seconds(values)
    elif cells.dtype == np.float32:  # an index would spell it with the digits of a float64
        words = pa.array(values.to_numpy().astype(str), pa.string())
    else:
        words = pa.array(values.astype("str").to_numpy(), pa.string())
    return pa.DictionaryArray.from_arrays(codes, words, mask=codes < 0)


def _zoned_seconds(times: pd.DatetimeIndex) -> pa.Array:
    """pandas would spell these one by one. Here it spells only each distinct offset."""
    wall = times.tz_localize(None)
    _, examples, codes = np.unique((wall - times.tz_convert(None)).asi8, return_index=True, return_inverse=True)
    offsets = pa.array([str(time)[len("2000-01-01 00:00:00") :] for time in times[examples]], pa.string())
    return pc.binary_join_element_wise(
        pa.array(wall.as_unit("s").to_numpy()).cast(pa.string()), offsets.take(codes), ""
    )


def _text(cell: str) -> str:
    safe = f"'{cell}" if _FORMULA_START.match(cell) else cell
    return '"' + safe.replace('"', '""') + '"' if _NEEDS_QUOTES.search(safe) else safe


def unescaped(cells: pd.Series) -> pd.Series:
    """Text from one of our CSVs, without the apostrophes that kept a spreadsheet from running it."""
    return cells.str.replace(f"^'({_FORMULA_START.pattern})", r"\1", regex=True)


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


@contextmanager
def sparing_inputs() -> Iterator[None]:
    """Within this block, a command's, no result replaces a file that was given to `note_inputs`."""
    token = _inputs.set([])
    try:
        yield
    finally:
        _inputs.reset(token)


def note_inputs(paths: list[Path]) -> list[Path]:
    """Record that these files are being read, and return them."""
    _inputs.get([]).extend(paths)
    return paths


def write_results(folder: Path, kind: str, files: Files) -> None:
    """Replace the files of an earlier `kind` of run in a folder that may hold others too. See `replacing_results`."""
    with replacing_results(folder, kind, files):
        pass


@contextmanager
def replacing_results(folder: Path, kind: str, files: Files) -> Iterator[None]:
    """Replace a run's files, so that the folder never holds files of two runs, and nothing else in it is lost.

    `files` has each one's text, bytes or table, or None where this run has none. They are written aside. Then the old
    ones leave, the block runs, and the new ones arrive in the order given: whoever finds the last finds them all. A
    failure puts the old ones back. A file that no such run wrote, or that was edited since, is refused.
    """
    own = folder / ".quantgen"
    record, workshop = own / f"{kind}.sha256", own / "partial"
    with lock(own / ".lock"), ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, workshop, ignore_errors=True)
        try:
            staged = {name: workshop / f"{name}.new" for name, content in files.items() if content is not None}
            for name, path in staged.items():
                content = files[name]
                if isinstance(content, bytes):
                    with atomic_path(path) as temporary:
                        temporary.write_bytes(content)
                else:
                    write_csv(path, content) if isinstance(content, pd.DataFrame) else write_text(path, str(content))
            new, recorded = {(name, _digest(path)) for name, path in staged.items()}, _read_record(record)
            old = _replaceable(folder, kind, files, staged, new, recorded)
            others = {entry for entry in recorded if entry[0] not in files}
            _write_record(record, others | new | set(old.items()))  # wherever a crash stops this, the next run goes on
            with ExitStack() as undo:
                for number, name in enumerate(reversed(old)):
                    _move(folder / name, workshop / f"{number}.old", undo)
                _sync_folder(folder)
                yield
                for name, path in staged.items():
                    _move(path, folder / name, undo)
                undo.pop_all()
            _sync_folder(folder)
            _write_record(record, others | new)
        except OSError as error:
            raise QuantgenError(f"Cannot write to {folder}: {error.strerror or error}.") from error


def _replaceable(
    folder: Path,
    kind: str,
    names: Iterable[str],
    staged: dict[str, Path],
    new: set[tuple[str, str]],
    recorded: set[tuple[str, str]],
) -> dict[str, str]:
    """The checksums of the files that are to go. One that is in the way and must stay is an error."""
    if blocked := [name for name in staged if (folder / name).is_dir()]:
        raise DataError(f"Cannot write {folder / blocked[0]}: it is a folder.")
    present = {name: _digest(folder / name) for name in names if (folder / name).is_file()}
    changing = [name for name, digest in present.items() if (name, digest) not in new]
    # Earlier releases kept no record. Their files are known by starting as the new ones do, beside their summary.
    unlisted = [name for name in present if name not in dict(recorded) and kind in _ONCE_UNRECORDED]
    alike = [name for name in unlisted if name in staged and _start(folder / name) == _start(staged[name])]
    earlier = (
        {*alike, *(set(unlisted) - set(staged))} if alike and (_SUMMARY in alike or _SUMMARY not in staged) else ()
    )
    inputs = [path for path in _inputs.get([]) if path.exists()]
    for name in changing:
        is_ours = (name, present[name]) in recorded or name in earlier
        if not is_ours and name not in staged:
            del present[name]
        elif any(map((folder / name).samefile, inputs)):
            raise InputError(f"{folder / name} is an input of this command, and would be lost. Give another --out.")
        elif not is_ours:
            raise InputError(
                f"{folder / name} is not as an earlier {kind} wrote it, and would be lost. Save to another folder, or "
                "move that file away."
            )
    return present


def _start(path: Path) -> list[bytes]:
    """A table's header, or the first key of a JSON document."""
    with path.open("rb") as file:
        lines = file.read(1 << 16).splitlines()
    return lines[: 2 if lines[:1] == [b"{"] else 1]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_record(path: Path) -> set[tuple[str, str]]:
    lines = path.read_text(encoding="utf-8", errors="replace").splitlines() if path.exists() else []
    return {(name, digest) for digest, _, name in (line.partition("  ") for line in lines)}


def _write_record(path: Path, entries: set[tuple[str, str]]) -> None:
    """In the format of sha256sum."""
    write_text(path, "".join(f"{digest}  {name}\n" for name, digest in sorted(entries)))


def _move(path: Path, to: Path, undo: ExitStack) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    undo.callback(lambda: os.path.lexists(path) or to.replace(path))  # first, since an interrupt may come at any time
    path.replace(to)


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
    write_text(path, versioned_text(kind, version, content))


def versioned_text(kind: str, version: int, content: dict[str, Any]) -> str:
    """What `write_versioned` would write."""
    return json.dumps({"kind": kind, "version": version, **content}, indent=2) + "\n"


def refuse_other_kind(path: Path, kind: str) -> None:
    """Before `path` is replaced: refuse another program's JSON there. A damaged file may go."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return
    if not isinstance(content, dict) or content.get("kind") != kind:
        raise InputError(f"{path} does not describe a {kind}, and would be lost. Save to another folder.")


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
