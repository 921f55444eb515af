"""One block of regular lines as columns of numbers and of coded texts. Irregular lines raise a ValueError."""

import itertools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quantgen.tables.kernels import cells as kernels
from quantgen.tables.kernels.instructions import SPAN
from quantgen.tables.numbers import MISSING

PADDING = bytes(SPAN)
_NO_NUMBER = [*MISSING, "NA", "N/A", "NULL"]
_TEXT = pa.dictionary(pa.int32(), pa.string())


class Texts(NamedTuple):
    """A column of text: each row's position among the distinct values, and those values."""

    codes: np.ndarray
    values: pa.Array


class Block(NamedTuple):
    """The numeric columns and the others, each in their order."""

    numbers: list[np.ndarray]
    texts: list[Texts]


def read_with_arrow(lines: bytes, numeric: np.ndarray, separator: str) -> Block:
    """Read whole lines, followed by `PADDING`. `numeric` says for each column whether it holds numbers."""
    import pyarrow.csv

    if b'"' in lines and lines.count(b'"') % 2:
        raise ValueError("a quote that spans blocks")
    types = {str(column): pa.float64() if plain else _TEXT for column, plain in enumerate(numeric)}
    parsed = pyarrow.csv.read_csv(
        pa.BufferReader(memoryview(lines)[: -len(PADDING)]),
        pyarrow.csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(lines)),
        pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(column_types=types, null_values=_NO_NUMBER),
    )
    texts = [cells.combine_chunks() for cells in itertools.compress(parsed.columns, ~numeric)]
    if any(pc.any(pc.match_substring(cells.dictionary, '"')).as_py() for cells in texts):
        raise ValueError("a quote after a space, which is not taken for one")
    numbers = [cells.to_numpy() for cells in itertools.compress(parsed.columns, numeric)]
    return Block(numbers, [Texts(cells.indices.to_numpy(), cells.dictionary) for cells in texts])


def read_with_kernels(lines: bytes, numeric: np.ndarray, separator: str) -> Block:
    """As `read_with_arrow`, and several times as fast once they are compiled and loaded."""
    if len(lines) >= 1 << 30:
        raise ValueError("a line without an end")
    text = np.frombuffer(lines, np.uint8)
    marks, width, columns = np.empty(len(text), np.int32), len(numeric), np.flatnonzero(numeric)
    rows = kernels.find_marks(text, ord(separator), width, marks)
    if not rows:
        raise ValueError("rows of different widths")
    numbers = np.empty((len(columns), rows))
    if kernels.read_numbers(text, marks, width, columns, numbers):
        # Exponents, spaces and words for a missing value are left to Arrow.
        places, at = np.divmod(np.flatnonzero(np.isnan(numbers)), rows)
        codes, values = _texts(text, marks, at * width + columns[places])
        values = pc.if_else(pc.is_in(values, pa.array(_NO_NUMBER)), None, pc.ascii_trim(values, " \t"))
        numbers[places, at] = values.cast(pa.float64()).to_numpy(zero_copy_only=False)[codes]
    texts = [_texts(text, marks, np.arange(column, rows * width, width)) for column in np.flatnonzero(~numeric)]
    return Block(list(numbers), texts)


def _texts(text: np.ndarray, marks: np.ndarray, cells: np.ndarray) -> Texts:
    slots = np.full(2 << len(cells).bit_length(), -1, np.int32)
    codes, known = np.empty(len(cells), np.int32), np.empty((len(cells), 4), np.uint64)
    count = kernels.find_texts(text, marks, cells, slots, codes, known)
    starts, sizes = known[:count, :2].T.astype(np.int32)
    offsets = np.cumsum(np.insert(sizes, 0, 0), dtype=np.int32)
    joined = text.take(np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])).tobytes()
    # A quote that is doubled, or comes after a space, may have cut the line otherwise. So may a lone CR.
    if b'"' in joined or b"\r" in joined:
        raise ValueError("a cell that is not plain text")
    values = pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(joined))
    if not joined.isascii():
        values.validate(full=True)
    return Texts(codes, values)
