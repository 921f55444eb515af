"""The fast path: a long UTF-8 text file that goes on as it starts, read block by block straight into numbers.

Anything irregular gives None, and the general path then reads the file to the same result.
"""

import codecs
import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quantgen import parallel
from quantgen.errors import DataError
from quantgen.tables import delimited
from quantgen.tables.blocks import PADDING, Block, read_with_arrow, read_with_kernels
from quantgen.tables.headers import LABELS, role_of
from quantgen.tables.issues import Issues
from quantgen.tables.layout import find_tables
from quantgen.tables.numbers import has_decimal_point, plain_numbers
from quantgen.tables.table import Table

BLOCK = 1 << 21
WORTH_KERNELS = 1 << 26  # a shorter file gains less time than starting numba takes


def read_regular(stream: BinaryIO, size: int, blank: Table) -> Table | None:
    """The one table in a stream of `size` bytes, or None where the general path is needed."""
    options = blank.options
    if size < BLOCK or options.columns is not None or options.encoding or options.decimal == ",":
        return None
    head = stream.read(BLOCK // 8)
    head = head[: head.rfind(b"\n") + 1]
    try:
        head.decode()
        trial = replace(blank, issues=Issues())
        grid = delimited.read_grid(head, trial)
        tables = list(find_tables(grid, trial))
    except (UnicodeError, DataError):
        return None
    if b"\0" in head or len(tables) != 1 or len(tables[0].rows) < 2 or len(tables[0].columns) != len(grid.columns):
        return None
    table, lines = tables[0], head.splitlines(keepends=True)
    numeric = np.array(_plain_columns(table))
    if len(lines) != len(grid.widths) or not any(map(has_decimal_point, table.columns)) or all(numeric):
        return None
    stream.seek(sum(map(len, lines[: table.rows[0] - 1])))
    try:
        reader = read_with_kernels if size >= WORTH_KERNELS else read_with_arrow
        read = functools.partial(reader, numeric=numeric, separator=grid.separator)
        columns = _joined(parallel.imap(read, _blocks(stream)), numeric, len(lines) * size // len(head))
    except ValueError:
        return None
    next(find_tables(grid, blank))  # reports the titles
    rows = np.arange(table.rows[0], table.rows[0] + len(columns[0]), dtype=np.int32)
    return replace(table, columns=columns, rows=rows, issues=blank.issues)


def _plain_columns(table: Table) -> list[bool]:
    """Which columns surely hold numbers: whole ones may be tickers or dates, unless their name says otherwise."""
    roles = [role_of(name, table.vocabulary) for name in table.names]
    return [
        role not in LABELS and (role is not None or has_decimal_point(cells)) and plain_numbers(cells) is not None
        for role, cells in zip(roles, table.columns, strict=True)
    ]


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Whole lines and their padding, without the empty lines that end the file."""
    lines, rest = stream.read(BLOCK).removeprefix(codecs.BOM_UTF8), stream.readline()
    while (following := stream.read(BLOCK)) and not following.isspace():
        yield b"".join([lines, rest, PADDING])
        lines, rest = following, stream.readline()
    if stream.read(1):
        raise ValueError("a long stretch of empty lines")
    yield (lines + rest).rstrip(b"\r\n") + b"\n" + PADDING


def _joined(blocks: Iterator[Block], numeric: np.ndarray, expected: int) -> list[pa.Array]:
    """Whole columns. Rows go straight to their place, since fresh memory costs as much as parsing does."""
    order = np.argsort(~numeric, kind="stable")
    wholes = [np.empty(2 * expected, np.float64 if numeric[column] else np.int32) for column in order]
    values: list[list[pa.Array]] = []
    ends = [0]
    for block in blocks:
        start, stop = ends[-1], ends[-1] + len(block.texts[0].codes)
        for place, part in enumerate([*block.numbers, *(texts.codes for texts in block.texts)]):
            if stop > len(wholes[place]):
                wholes[place] = np.resize(wholes[place][:start], 2 * stop)
            wholes[place][start:stop] = part
        values.append([texts.values for texts in block.texts])
        ends.append(stop)
    count = np.count_nonzero(numeric)
    numbers = [pa.array(whole[: ends[-1]]) for whole in wholes[:count]]
    texts = [_recoded(codes, ends, own) for codes, *own in zip(wholes[count:], *values, strict=True)]
    if pc.index(texts[0].dictionary, "").as_py() >= 0:  # as empty rows and totals leave it
        raise ValueError("rows that are not data")
    return [(numbers if plain else texts).pop(0) for plain in numeric]


def _recoded(codes: np.ndarray, ends: list[int], values: list[pa.Array]) -> pa.Array:
    """A column of text from blocks that each have their own values. The codes are changed in place."""
    merged = pc.dictionary_encode(pa.chunked_array(values))
    for (start, stop), own in zip(itertools.pairwise(ends), merged.chunks, strict=True):
        codes[start:stop] = own.indices.to_numpy().take(codes[start:stop])
    return pa.DictionaryArray.from_arrays(codes[: ends[-1]], merged.chunks[-1].dictionary, safe=False)
