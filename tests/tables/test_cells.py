import numpy as np
import pandas as pd
import pytest

from quantgen.errors import DataError
from quantgen.tables import File, read_tables
from quantgen.tables.headers import SYMBOL, field_name
from quantgen.tables.issues import Issues
from tests.data.samples import write


def column(*cells, **options):
    (table,) = read_tables(File(pd.DataFrame({"x": cells}), **options), {}, Issues())
    return table


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "1,234"], [1234.5, 1234]),
        (["1.234,5", "1.234"], [1234.5, 1234]),
        (["1\u00a0234,5", "0,125"], [1234.5, 0.125]),
        (["1'234.50", "1,23,456"], [1234.5, 123456]),
        (["$273.36", "-$1.5", "R$ 2", "3.5 €", "USD 4"], [273.36, -1.5, 2, 3.5, 4]),
        (["81.80M", "1.2K", "3B", "1.5万", "2亿", "1.35%"], [81.8e6, 1200, 3e9, 15000, 2e8, 0.0135]),
        (["(12.5)", "12.5-", "\u221212.5", "1.5E+03", "\uff11\uff12"], [-12.5, -12.5, -12.5, 1500, 12]),
        (["n/a", "-", "null", "#N/A", "1.234"], [np.nan] * 4 + [1.234]),
    ],
)
def test_numbers_as_people_write_them(cells, expected):
    table = column(*cells)
    np.testing.assert_array_equal(table.numbers(0), expected)
    assert table.issues.frame().empty


def test_what_is_no_number_is_missing_and_reported():
    table = column("1.5", "about 2", "#DIV/0!", "inf", "1.2.3", "(4")
    np.testing.assert_array_equal(table.numbers(0), [1.5] + [np.nan] * 5)
    assert table.issues.frame()["row"].tolist() == [2, 3, 4, 5, 6]


@pytest.mark.parametrize(("cells", "cause"), [(["1,234", "12"], "ambiguous"), (["1.5", "1,5"], "mixes decimal marks")])
def test_an_unsettled_decimal_mark_is_refused(cells, cause):
    with pytest.raises(DataError, match=f"{cause}.*decimal="):
        column(*cells).numbers(0)


def test_the_decimal_option_settles_it():
    assert [column("1,234", decimal=mark).numbers(0)[0] for mark in ".,"] == [1234, 1.234]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(
            (text, "2024-03-15")
            for text in [
                "2024/3/15",
                "15/03/2024",
                "3/15/2024",
                "15.03.2024",
                "Mar 15, 2024",
                "Friday, March 15th, 2024",
                "15-Mar-24",
                "15MAR2024",
                "15. März 2024",
                "2024年3月15日",
                "20240315",
                "20240315.0",
                "45366",
                "1710460800",
                "1710460800000",
                "1710460800000000",
            ]
        ),
        ("03.04.2024", "2024-04-03"),
        ("202402", "2024-02-29"),
        ("Feb 2024", "2024-02-29"),
        ("2024Q1", "2024-03-31"),
        ("2024", "2024-12-31"),
        ("3/15/2024 4:05 PM", "2024-03-15 16:05"),
        ("20240315 093000", "2024-03-15 09:30"),
        ("202403150930", "2024-03-15 09:30"),
        ("2024-03-15T09:30:00.25", "2024-03-15 09:30:00.25"),
    ],
)
def test_dates_as_people_write_them(text, expected):
    assert column(text).times(0).wall[0] == pd.Timestamp(expected)


@pytest.mark.parametrize("text", ["14:30Z", "09:30-05:00", "20:00 +0530", "09:30 EST", "15:30:00.000 GMT+0100"])
def test_offsets(text):
    assert column(f"2024-01-15 {text}").times(0).local("UTC")[0] == pd.Timestamp("2024-01-15 14:30Z")


def test_day_and_month_are_never_guessed():
    with pytest.raises(DataError, match=r"03/04/2024.*date_format='%d/%m/%Y' or date_format='%m/%d/%Y'"):
        column("03/04/2024", "03/05/2024").times(0)
    with pytest.raises(DataError, match="mixes orders"):
        column("13/04/2024", "04/14/2024").times(0)
    assert column("03/04/2024", "13/04/2024").times(0).wall[0] == pd.Timestamp("2024-04-03")
    assert column("03/04/2024 10:00", date_format="%m/%d/%Y").times(0).wall[0] == pd.Timestamp("2024-03-04 10:00")


def test_two_digit_years_are_told_from_days_by_their_spread():
    assert column("15/01/24", "16/01/24").times(0).wall[0] == pd.Timestamp("2024-01-15")
    assert column("24/01/15", "24/01/16").times(0).wall[0] == pd.Timestamp("2024-01-15")


def test_a_table_without_dates_reads_through_the_same_reader(tmp_path):
    path = write(tmp_path, 'Holdings of 2024-03-04\n\nTicker;Quantity\n000001;1.200,0\nNA;-3\n="007";4\nTotal;1201\n')
    (table,) = read_tables(File(path), {"symbol": SYMBOL, "shares": "quantity"}, Issues())
    roles = table.roles(required=["symbol", "shares"])
    assert list(table.symbols(roles["symbol"])) == ["000001", "NA", "007"]
    assert table.numbers(roles["shares"]).tolist() == [1200, -3, 4]


def test_field_names_suit_formulas():
    names = ["Earnings/Share", "peRatio", "52 week low", "Yield", "Change %"]
    assert list(map(field_name, names)) == ["earnings_share", "pe_ratio", "field_52_week_low", "yield_", "change_pct"]


@pytest.mark.parametrize("gap", [False, True])
@pytest.mark.parametrize(
    "cells",
    [
        pd.Series([1.5, 2.5, 3.5]),
        pd.Series(["B", "A", "B"], dtype="category"),
        pd.Series(pd.date_range("2024-03-09", periods=3, unit="s")),
        pd.Series(pd.date_range("2024-03-09", periods=3, tz="America/New_York", unit="ns")),
        pd.Series(pd.date_range("2024-03-09 00:00+05:30", periods=3)),
    ],
)
def test_a_frame_keeps_its_typed_cells(cells, gap):
    cells = cells.mask(np.array([gap, False, False]))
    (table,) = read_tables(File(cells.to_frame("x")[::-2]), {}, Issues())
    assert table.columns[0].to_pylist() == [cells[2], None if gap else cells[0]]
