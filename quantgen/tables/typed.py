"""Tables that come with types: DataFrames, Parquet, Feather and workbooks."""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen import parallel
from quantgen.errors import DataError
from quantgen.tables.layout import Grid, text_columns
from quantgen.tables.table import Table, symbol_text


def from_frame(frame: pd.DataFrame | pd.Series, blank: Table) -> Table:
    """A DataFrame's index and columns as a table. An index that only counts rows is left out."""
    if isinstance(frame, pd.Series):
        stacked = frame.index.nlevels > 1
        frame = frame.to_frame("close" if frame.name is None or stacked else frame.name)
    index = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    index = [level for level in index if not _counts_rows(level) and not _repeats_column(level, frame)]
    levels = [
        [_label(level.name) if depth == 0 else "" for level in index]
        + [_label(label) for label in frame.columns.get_level_values(depth)]
        for depth in range(frame.columns.nlevels)
    ]
    columns = [_as_array(cells) for cells in (*index, *(column for _, column in frame.items()))]
    rows = np.arange(1, len(frame) + 1)
    return replace(blank, names=levels[0], levels=levels if len(levels) > 1 else [], columns=columns, rows=rows)


def from_records(source: object) -> pd.DataFrame | None:
    """A dict of columns, or a list of dicts, that has dates or symbols. Anything else gives None."""
    first = source[0] if isinstance(source, list) and source else source
    if not isinstance(first, Mapping) or not any(str(name).lower() in ("date", "symbol", "ticker") for name in first):
        return None
    try:
        return pd.DataFrame(source)
    except (ValueError, TypeError):
        return None


def from_arrow_file(data: bytes, blank: Table) -> Table:
    """The table in the bytes of a Parquet or Feather file."""
    try:
        table = read_parquet(pa.BufferReader(data)) if data.startswith(b"PAR1") else pa.ipc.open_file(data).read_all()
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{blank.file} is damaged or cut short: {error}") from error
    described = table.schema.pandas_metadata or {}
    unnamed = any(name.startswith("__index_level_") for name in table.column_names)
    periods = any(column["numpy_type"].startswith("period") for column in described.get("columns", ()))
    if len(described.get("column_indexes", ())) > 1 or unnamed or periods:
        return from_frame(table.to_pandas(), blank)
    names, columns, rows = table.column_names, table.columns, np.arange(1, table.num_rows + 1)
    del table  # so that each column's pieces are freed once they are joined
    for position, cells in enumerate(columns):
        columns[position] = _flat(cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks())
    return replace(blank, names=names, columns=columns, rows=rows)


def read_parquet(source: Any) -> pa.Table:
    """One Parquet file, with its text left dictionary-encoded."""
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(source)
    text = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
    with pq.ParquetFile(source, metadata=metadata, read_dictionary=text) as opened:
        return opened.read(use_threads=parallel.thread_count() > 1)


def _counts_rows(level: pd.Index) -> bool:
    return (
        level.name is None
        and level.dtype.kind in "iu"
        and (level.empty or -1e7 < level.min() < 1700 or abs(level).max() < 1e7)
    )


def _repeats_column(level: pd.Index, frame: pd.DataFrame) -> bool:
    return level.name is not None and level.name in frame.columns.get_level_values(0)


def _label(label: object) -> str:
    return re.sub(r"^Unnamed: \d+(_level_\d+)?$", "", symbol_text(label))


def _as_array(cells: pd.Series | pd.Index) -> pa.Array:
    if isinstance(cells.dtype, pd.PeriodDtype):
        periods = pd.PeriodIndex(cells)
        starts, ends = periods.start_time, periods.end_time
        cells = starts.where(ends - starts < pd.Timedelta(hours=23), ends.normalize())
    try:
        # Arrow would give every object in a column the zone of the first.
        mixed = cells.dtype == object and pd.api.types.infer_dtype(cells) == "datetime"
        array = None if mixed else _converted(cells)
    except (pa.ArrowException, OverflowError, TypeError):
        array = None
    if array is None:
        array = pa.array([None if pd.isna(cell) is True else str(cell) for cell in cells], pa.string())
    return _flat(array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array)


def _converted(cells: pd.Series | pd.Index) -> pa.Array:
    """Arrow looks for missing cells more slowly than pandas does, so it is asked to only where there are some."""
    values = cells.array
    if isinstance(values, pd.Categorical) and values.categories.dtype == "str" and not cells.hasnans:
        return pa.DictionaryArray.from_arrays(
            values.codes, pa.array(values.categories.tolist(), pa.string()), safe=False
        )
    if isinstance(values, pd.arrays.DatetimeArray) and not cells.hasnans:
        return pa.array(values.view("int64")).view(pa.timestamp(values.unit, values.tz))
    return pa.array(cells, from_pandas=cells.dtype != float or cells.hasnans)


def _flat(cells: pa.Array) -> pa.Array:
    """Cells of a type that a table can read: numbers, times or text."""
    if pa.types.is_dictionary(cells.type) and cells.type.value_type not in (pa.string(), pa.large_string()):
        cells = cells.dictionary_decode()
    if pa.types.is_nested(cells.type) or isinstance(cells.type, pa.BaseExtensionType) or "binary" in str(cells.type):
        texts = [cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in cells.to_pylist()]
        return pa.array([None if text is None else str(text) for text in texts], pa.string())
    return cells


def read_grids(data: bytes, file: str) -> Iterator[Grid]:
    """The sheets of an xlsx, xls or ods workbook that hold anything. Formulas give their saved values."""
    import python_calamine

    try:
        workbook = python_calamine.load_workbook(io.BytesIO(data))
        sheets = {name: workbook.get_sheet_by_name(name).to_python(False) for name in workbook.sheet_names}
    except python_calamine.CalamineError as error:
        raise DataError(f"{file} cannot be read as a workbook: {error}.") from error
    for name, rows in sheets.items():
        if rows:
            columns = text_columns([[_text(cell) for cell in row] for row in rows])
            yield Grid(columns, np.full(len(rows), len(columns)), title=name)


def _text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell).strip()
    text = str(int(cell)) if cell.is_integer() else repr(cell)
    # A stored 1.234 is not in doubt as the text is, and a further zero says so.
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text
