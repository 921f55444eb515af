"""The compiled reader of regular lines, beside Python's own csv and float."""

import csv
import io
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantgen.tables.blocks import PADDING, read_with_kernels


def read(text, numeric, separator=","):
    return read_with_kernels(text.encode(errors="surrogateescape") + PADDING, np.array(numeric), separator)


def assert_read_to_the_bit(cells):
    (numbers,) = read("".join(f"A,{cell}\n" for cell in cells), [False, True]).numbers
    np.testing.assert_array_equal(numbers.view(np.int64), np.array([float(cell) for cell in cells]).view(np.int64))


def test_digits_of_every_length_with_the_point_anywhere():
    random, cells = np.random.default_rng(0), []
    for size in range(1, 28):
        for digits in (
            "9" * size,
            "0" * (size - 1) + "1",
            *map("".join, random.choice(list("0123456789"), (30, size))),
        ):
            cells += [digits, *(f"{digits[:point]}.{digits[point:]}" for point in range(size + 1))]
    assert_read_to_the_bit([*cells, *(f"-{cell}" for cell in cells), "-0", "0", "1e-05", "+2.5", " 3\t", "-inf"])


def test_numbers_at_and_beside_the_middle_of_two_floats():
    values = np.exp(np.random.default_rng(0).uniform(-8, 42, 5000)).tolist()
    middles = [(Decimal(value) + Decimal(np.nextafter(value, np.inf))) / 2 for value in values]
    cells = [f"{Decimal(f'{middle:.{digits}e}'):f}" for middle in middles for digits in (15, 16, 17)]
    assert_read_to_the_bit([*cells, *map(repr, values), "9007199254740993", "4503599627370496.5", "4503599627370497.5"])


def test_words_for_a_missing_number():
    cells = ["", '""', "NA", '"NA"', "null", ".", "-", "nan", "NaN"]
    assert np.isnan(read("".join(f"A,{cell}\r\n" for cell in cells), [False, True]).numbers).all()


_NAMES = st.text("Aé ,;\n\0", max_size=40) | st.text("AB", max_size=2).map(lambda end: "2024-03-04 09:30:00" + end)


@given(
    st.lists(st.tuples(_NAMES, st.floats(allow_nan=False), st.integers(), _NAMES), min_size=1, max_size=60),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL]),
)
def test_whatever_csv_writes_is_read_back(rows, separator, end, quoting):
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting).writerows(rows)
    block = read(text.getvalue(), [False, True, True, False], separator)
    first, second, third, fourth = zip(*rows, strict=True)
    np.testing.assert_array_equal(block.numbers, np.array([second, third], float))
    for texts, expected in zip(block.texts, (first, fourth), strict=True):
        assert texts.values.to_pylist() == list(dict.fromkeys(expected))
        assert texts.values.take(texts.codes).to_pylist() == list(expected)


def test_a_quote_at_every_place_of_a_span():
    for size in range(130):
        block = read(f'{"A" * size},"B,C",1.5\n', [False, False, True])
        assert block.texts[1].values.to_pylist() == ["B,C"]


@pytest.mark.parametrize(
    "lines",
    [
        *(f"A,{cell}" for cell in ("1.2.3", "1.2345678.9", "1-2", "--1", "-.", "1/2", "1:2", "12345678x", "1 2", "½")),
        *("A", "", "A,1,2\nB", "A\n1,B,2", '"A,1', '"A""B",1', ' "A",1', "A\rB,1", "A\r,1", "\udcff,1"),
    ],
)
def test_anything_else_is_left_to_the_general_reader(lines):
    with pytest.raises(ValueError):
        read(f"A,1.5\n{lines}\nA,2.5\n", [False, True])
