"""A table as CSV text: what `DataFrame.to_csv` writes, many times faster, and safe to open in a spreadsheet."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_ROWS_AT_ONCE = 100_000
_LEAST_PLAIN, _MOST_PLAIN = 1e-4, 1e10  # between these, Arrow and Python both write numbers without an exponent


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
