"""Cut delimited text into cells, and read them as numbers or as distinct texts, many bytes at a time.

`text` is whole lines and then `SPAN` bytes of zeros, which may be read. Cells are counted along the rows, and cell c
lies between the bytes `marks[c]` and `marks[c + 1]`. Indices are made unsigned, so that numba need not wrap them.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from quantgen.core.jit import kernel
from quantgen.core.scalars import int64
from quantgen.tables.kernels.instructions import SPAN, count_bits, lowest_bit, matches, multiply_add, word_at

_u = cast(Callable[[Any], Any], np.uint64)

_NEWLINE, _RETURN, _QUOTE, _MINUS, _POINT = b'\n\r"-.'
_ONE = _u(1)
_ZEROS, _OVER_NINE, _TOP_BITS = (_u(0x0101010101010101 * byte) for byte in (ord("0"), 0x76, 0x80))
_SCRAMBLE = _u(0x9E3779B97F4A7C15)
_FIRST_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)
_MOST_DIGITS = 18  # that fit a signed integer
_WHOLE_TENS = 10 ** np.arange(_MOST_DIGITS + 1, dtype=np.int64)
_SCALES = np.array([1, *(10**power for power in range(23))], float)  # by the bytes from the point on; all are exact


@kernel(allocates=False)
def find_marks(text: np.ndarray, separator: int, width: int, marks: np.ndarray) -> int:
    """Note the separators and line ends outside quotes. Return the number of rows, or 0 unless each has `width` cells.

    `marks` is as long as `text`.
    """
    marks[0] = -1
    count, rows, quoted = 1, 0, _u(0)
    for start in range(0, len(text) - SPAN, SPAN):
        quotes = matches(text, start, _QUOTE)
        inside = quoted
        while quotes:  # each turns over its own bit and those above
            inside ^= quotes | -quotes
            quotes &= quotes - _ONE
        quoted = -(inside >> 63)
        ends = matches(text, start, _NEWLINE) & ~inside
        found = (matches(text, start, separator) & ~inside) | ends
        rows += count_bits(ends)
        stop = count + count_bits(found)
        while found:  # by eights, since the end of a loop of uneven length is guessed wrong
            for _ in range(8):
                marks[_u(count)] = start + lowest_bit(found)
                found &= found - _ONE
                count += 1
        count = stop
    if quoted or count != rows * width + 1:
        return 0
    for row in range(1, rows + 1):
        if text[_u(marks[_u(row * width)])] != _NEWLINE:
            return 0
    return rows


@kernel(inline=True, allocates=False)
def _bounds(text: np.ndarray, marks: np.ndarray, cell: int) -> tuple[int, int]:
    """Where a cell starts and stops, without the quotes around it and the first half of a CRLF."""
    start, stop = marks[_u(cell)] + 1, marks[_u(cell + 1)] + 0
    if stop > start and text[_u(stop - 1)] <= _QUOTE:
        if text[_u(stop - 1)] == _RETURN and text[_u(stop)] == _NEWLINE:
            stop -= 1
        if stop > start + 1 and text[_u(start)] == _QUOTE and text[_u(stop - 1)] == _QUOTE:
            return start + 1, stop - 1
    return start, stop


@kernel(inline=True, allocates=False)
def _piece(text: np.ndarray, start: int, size: int) -> tuple[int, int]:
    """What one to eight bytes spell without their point, or -1; and how many lie from the point on, or 0."""
    word = (word_at(text, start) ^ _ZEROS) << (64 - 8 * size)  # zeros come in at the front
    other, tail = ((word + _OVER_NINE) | word) & _TOP_BITS, 0
    if other:
        tail = 8 - (lowest_bit(other) >> 3)
        if other & (other - _ONE) or text[_u(start + size - tail)] != _POINT:
            return -1, 0
        word = ((word & ((other >> 7) - _ONE)) << 8) | (word & -(other << 1))  # the digits before it move up
    # Each product joins neighbours: into pairs, fours, and one number.
    word = (word * _u(10 << 8 | 1) >> 8) & _u(0x00FF00FF00FF00FF)
    word = (word * _u(100 << 16 | 1) >> 16) & _u(0x0000FFFF0000FFFF)
    return int64(word * _u(10_000 << 32 | 1) >> 32), tail


@kernel(inline=True, allocates=False)
def _quotient(digits: int, scale: float) -> float:
    """`digits / scale` as the nearest float, or NaN where two are too near to tell."""
    rounded = float(digits)
    value = rounded / scale
    if digits <= 1 << 53:  # both are exact, so only the division rounds
        return value
    rest = (multiply_add(-value, scale, rounded) + (digits - int(rounded))) / scale
    return value + rest if value + rest * (1 - 1e-14) == value + rest * (1 + 1e-14) else np.nan


@kernel(inline=True, allocates=False)
def _number(text: np.ndarray, start: int, stop: int) -> float:
    """The value of digits with at most a minus and a point, else NaN."""
    if 1 < stop - start <= 8:  # most are done in one piece
        digits, tail = _piece(text, start, stop - start)
        if digits >= 0:
            return digits / _SCALES[_u(tail)]
    return _long_number(text, start, stop)


@kernel(inline=True, allocates=False)
def _long_number(text: np.ndarray, start: int, stop: int) -> float:
    negative = text[_u(start)] == _MINUS
    start += negative
    digits, tail = 0, 0
    for at in range(start, stop, 8):
        size = min(stop - at, 8)
        more, own = _piece(text, at, size)
        if own:
            if tail:
                return np.nan
            tail, size = own + stop - at - size, size - 1
        if more < 0 or digits >= _WHOLE_TENS[_u(_MOST_DIGITS - size)]:
            return np.nan
        digits = digits * _WHOLE_TENS[_u(size)] + more
    if stop - start <= (tail > 0) or tail >= len(_SCALES):
        return np.nan
    value = _quotient(digits, _SCALES[_u(tail)])
    return -value if negative else value


@kernel(allocates=False)
def read_numbers(text: np.ndarray, marks: np.ndarray, width: int, columns: np.ndarray, out: np.ndarray) -> int:
    """Fill `out`, of `columns` x rows, with the plain numbers. Others are NaN; return how many of them hold text."""
    others = 0
    for place in range(len(columns)):
        column = columns[place]
        for row in range(out.shape[1]):
            start, stop = _bounds(text, marks, row * width + column)
            value = _number(text, start, stop)
            out[place, row] = value
            if value != value:
                others += stop > start
    return others


@kernel(inline=True, allocates=False)
def _word(text: np.ndarray, start: int, size: int) -> Any:
    """Up to eight of `size` bytes."""
    return word_at(text, start) & _FIRST_BYTES[_u(min(max(size, 0), 8))]


@kernel(allocates=False)
def find_texts(
    text: np.ndarray, marks: np.ndarray, cells: np.ndarray, slots: np.ndarray, codes: np.ndarray, known: np.ndarray
) -> int:
    """Give each of `cells` the code of its text, and return the number of distinct texts.

    Row c of `known` gets the start, the size and the first two words of text c. `slots` is a hash table full of -1,
    whose length is a power of two above the number of cells.
    """
    count, shift, last = 0, 64 - lowest_bit(_u(len(slots))), _u(len(slots) - 1)
    for place in range(len(cells)):
        start, stop = _bounds(text, marks, cells[place])
        size = stop - start
        first, second = _word(text, start, size), _word(text, start + 8, size - 8)
        key = (first ^ (second * _SCRAMBLE)) * _SCRAMBLE
        for at in range(16, size, 8):
            key = ((key >> 32) ^ key ^ _word(text, start + at, size - at)) * _SCRAMBLE
        slot = key >> shift
        while slots[slot] >= 0:
            code = _u(slots[slot])
            same = (known[code, 1] == _u(size)) & (known[code, 2] == first) & (known[code, 3] == second)
            at = 16
            while same and at < size:
                same = _word(text, start + at, size - at) == _word(text, int64(known[code, 0]) + at, size - at)
                at += 8
            if same:
                break
            slot = (slot + _ONE) & last
        else:
            known[count, 0], known[count, 1], known[count, 2], known[count, 3] = start, size, first, second
            slots[slot] = count
            count += 1
        codes[place] = slots[slot]
    return count
