"""From paths, globs, folders, archives and DataFrames to tables."""

import glob
import io
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, cast
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen import storage
from quantgen.errors import DataError, InputError, listing, suggestion
from quantgen.tables import delimited, streaming, typed
from quantgen.tables.headers import Vocabulary, key
from quantgen.tables.issues import Issues
from quantgen.tables.layout import Grid, find_tables
from quantgen.tables.table import File, Table, overridden
from quantgen.tables.unpack import Contents, Location, is_compressed, members

_EXTENSIONS = re.compile(
    r"(\.(csv|tsv|tab|txt|dat|prn|parquet|pq|feather|arrow|xls[xmb]?|ods|zip|gz|bz2|xz|zstd?))+$", re.I
)
_FEED_NAME = re.compile(r"(?!\.|readme|symbology\.).*\.(csv|tsv|dbn|parquet|feather|zip|gz|bz2|xz|zst|7z)$", re.I)
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_ARCHIVE_DEPTH = 4

Cut = Callable[[Grid, Table], Iterator[Table]]


def read_tables(
    file: File, vocabulary: Vocabulary, issues: Issues, *, may_be_empty: bool = False, cut: Cut = find_tables
) -> Iterator[Table]:
    """Yield every table of a source that has rows, with `columns=` and `table=` applied.

    `vocabulary` holds the names that the caller looks for, which help to tell a header from a title. `cut` finds the
    tables among the cells of a text file or a sheet.
    """
    seen: dict[str, str] = {}
    sources = list(_expand(file, file.source, None))
    for position, (options, source, name) in enumerate(sources):
        blank = Table("the DataFrame", name or "", [], [], np.empty(0, int), options, vocabulary, issues)
        if isinstance(source, Path):
            blank = replace(blank, file=str(source), name=name or stem(source))
            tables = _read_file(source, blank, cut, named=name is not None, alone=len(sources) == 1)
        else:
            tables = [typed.from_frame(source, replace(blank, file=f"the DataFrame {name!r}") if name else blank)]
        tables = [table for table in tables if len(table.rows)]
        if not tables and len(sources) > 1:
            issues.add("empty file", "skipped", file=str(source) if isinstance(source, Path) else name)
        tables = _chosen(tables, options.table)
        seen |= {key(label): label for table in tables for row in (table.names, *table.levels) for label in row}
        if tables and position == len(sources) - 1:
            _check_renamed(file, seen)
        yield from (_renamed(_with_partitions(table, source)) for table in tables)
    if not seen and not may_be_empty:
        raise DataError(f"{describe(file.source)} has no rows of data.")


def _check_renamed(file: File, seen: dict[str, str]) -> None:
    for old in file.columns if isinstance(file.columns, Mapping) else ():
        if key(str(old)) not in seen:
            raise InputError(
                f"columns= names {old!r}, which is in no header.{suggestion(old, seen.values())} The names are: "
                f"{listing(map(repr, seen.values()), 12)}. The file's name comes first, as in {{'Kurs': 'close'}}."
            )


def stem(path: PurePath) -> str:
    """A file's name without its extensions: 600519.SH for 600519.SH.csv.gz."""
    return _EXTENSIONS.sub("", path.name)


def describe(source: Any) -> str:
    """A source's name in a message."""
    if isinstance(source, File):
        return describe(source.source)
    return str(source) if isinstance(source, str | os.PathLike) else f"The {type(source).__name__}"


def files_in(folder: Path) -> list[Path]:
    """The files under a folder that may be tables."""
    paths = sorted(path for path in folder.rglob("*") if _may_be_table(path.relative_to(folder)) and path.is_file())
    if not paths:
        raise DataError(f"The folder {folder} has no CSV, Parquet or Excel files.")
    return paths


def _may_be_table(path: PurePath) -> bool:
    hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts)
    return not hidden and bool(_EXTENSIONS.search(path.name)) and stem(path).lower() not in ("readme", "license")


def _expand(options: File, source: Any, name: str | None) -> Iterator[tuple[File, Any, str | None]]:
    if isinstance(source, File):
        yield from _expand(overridden(options, source), source.source, name)
    elif isinstance(source, pd.DataFrame | pd.Series):
        yield options, source, name
    elif (frame := typed.from_records(source)) is not None:
        yield options, frame, name
    elif isinstance(source, Mapping):
        for label, part in source.items():
            yield from _expand(options, part, str(label))
    elif isinstance(source, list | tuple):
        for part in source:
            yield from _expand(options, part, name)
    elif isinstance(source, str | os.PathLike) and str(source):
        yield from ((options, path, name) for path in paths_of(source))
    else:
        raise InputError(f"Cannot read {source!r:.60}. Give a path, a glob, a folder or a DataFrame.")


def paths_of(source: str | os.PathLike[str]) -> list[Path]:
    if "://" in str(source):
        raise DataError(f"{source} is an address, and only local files are read. Download it first.")
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return storage.note_inputs(files_in(path) if path.is_dir() else [path])
    matches = [Path(found) for found in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207
    if not matches:
        raise DataError(f"No file matches {str(source)[:250]}.{_near_miss(path) if len(str(path)) < 250 else ''}")
    files = (file for found in matches for file in (files_in(found) if found.is_dir() else [found]))
    return storage.note_inputs(list(dict.fromkeys(files)))


def _near_miss(path: Path) -> str:
    """Where the search for a path ended, and what there is most like the part that was not found."""
    whole = path.absolute()
    folder = next((each for each in whole.parents if each.is_dir()), whole.parent)
    missing, *rest = whole.relative_to(folder).parts
    names = sorted(each.name for each in folder.glob("*") if not each.name.startswith("."))
    above = folder.parent / missing
    if not path.is_absolute() and folder == Path.cwd() and above.exists():  # a notebook runs in its own folder
        hint = f" Did you mean {Path('..', path).as_posix()!r}?"
    elif near := suggestion(missing, names):
        hint = near if not rest else f"{near[:-1]} for {missing!r}?"
    else:
        hint = f" It holds {listing(names)}." if names else " It is empty."
    return f" Looked in {folder}.{hint}"


def locations(source: str | os.PathLike[str]) -> list[Location]:
    """The order-book files that a path, glob, folder or zip archive stands for, in the order of their names."""
    folder = Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        paths = sorted(path for path in folder.rglob("*") if _FEED_NAME.match(path.name) and path.is_file())
    else:
        paths = paths_of(source)
    found = [member for path in paths for member in _feeds_in(path)]
    if not found:
        raise DataError(f"{source} has no CSV, DBN or Parquet files.")
    return found


def neighbours(location: Location) -> list[Location]:
    """All that is in a file's folder, or in its archive's."""
    return list(cast(Location, location.parent).iterdir())


def _feeds_in(path: Path) -> list[Location]:
    if path.suffix.lower() == ".7z":
        raise DataError(f"{path} is a 7-Zip archive. Unpack it first, as with `7z x`.")
    if path.suffix.lower() != ".zip":
        return [path]
    return [member for member in members(path, str(path)) if _FEED_NAME.match(member.name)]


def _read_file(path: Path, blank: Table, cut: Cut, *, named: bool, alone: bool) -> list[Table]:
    try:
        with path.open("rb") as stream:
            if cut is find_tables and (table := streaming.read_regular(stream, path.stat().st_size, blank)):
                return [table]
        data = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error
    return list(_unpack(data, blank, cut, named)) if alone or data.strip() else []


def _unpack(data: bytes, blank: Table, cut: Cut, named: bool, depth: int = 0) -> Iterator[Table]:
    """The tables in a file, whose kind is told from its first bytes, since extensions often lie."""
    if depth > _ARCHIVE_DEPTH:
        raise DataError(f"{blank.file} has archives within archives more than {_ARCHIVE_DEPTH} deep. Unpack it.")
    packed = {member.at: member for member in members(data, blank.file)} if data.startswith(_ZIP) else {}
    if is_compressed(data):
        yield from _unpack(Contents(data, blank.file).whole(), blank, cut, named, depth + 1)
    elif data.startswith(_ZIP) and packed.keys().isdisjoint(["[Content_Types].xml", "content.xml"]):  # no workbook
        wanted = [path for path in packed if _may_be_table(PurePath(path)) and not path.endswith("/")]
        for path in wanted:
            inner = replace(blank, file=f"{blank.file}/{path}", name=blank.name if named else stem(PurePath(path)))
            content = Contents(packed[path], inner.file).whole()
            if content.strip() or len(wanted) == 1:
                yield from _unpack(content, inner, cut, named, depth + 1)
            else:
                blank.issues.add("empty file", "skipped", file=inner.file)
    elif data.startswith((b"PAR1", b"ARROW1")):
        yield typed.from_arrow_file(data, blank)
    elif data.startswith((_ZIP, _OLD_EXCEL)):
        for grid in typed.read_grids(data, blank.file):
            yield from cut(grid, blank)
    elif depth and cut is find_tables and (table := streaming.read_regular(io.BytesIO(data), len(data), blank)):
        yield table
    else:
        yield from cut(delimited.read_grid(data, blank), blank)


def _chosen(tables: list[Table], choice: str | int | None) -> list[Table]:
    if choice is None or not tables:
        return tables
    if isinstance(choice, int):
        picked = [table for position, table in enumerate(tables) if position == choice]
    else:
        words = [key(word) for word in str(choice).split()]
        exact = [table for table in tables if key(table.title) == key(str(choice))]
        picked = exact or [table for table in tables if all(word in key(table.title) for word in words)]
    if len(picked) != 1:
        raise DataError(f"table={choice!r} matches {len(picked)} of the tables in {tables[0].file}: {menu(tables)}.")
    return picked


def menu(tables: list[Table]) -> str:
    """The tables of a file, listed for the user to choose from."""
    return listing((f"{position} {table.title!r}" for position, table in enumerate(tables)), 20)


def _with_partitions(table: Table, source: Any) -> Table:
    """Add the columns that a partitioned dataset keeps in its folders' names, as in symbol=AAPL/part-0.parquet."""
    for folder in source.parts[:-1] if isinstance(source, Path) else ():
        name, _, value = folder.partition("=")
        if value and name not in table.names and key(name) not in ("year", "month", "day") and not table.levels:
            cells = pa.repeat(unquote(value), len(table.rows))
            table = replace(table, names=[*table.names, name], columns=[*table.columns, cells])
    return table


def _renamed(table: Table) -> Table:
    given = table.options.columns
    if given is None:
        return table
    if isinstance(given, Mapping):
        new = {key(str(old)): name for old, name in given.items()}
        names = [new.get(key(name), name) for name in table.names]
        levels = [[new.get(key(name)) or name for name in level] for level in table.levels]
    elif len(given) == len(table.names):
        names, levels = list(given), []
    else:
        raise InputError(f"columns= lists {len(given)} names, but {table.file} has {len(table.names)} columns.")
    kept = [column for column, name in enumerate(names) if name is not None]
    return replace(
        table,
        names=[str(names[column]) for column in kept],
        columns=[table.columns[column] for column in kept],
        levels=[[level[column] for column in kept] for level in levels],
    )
