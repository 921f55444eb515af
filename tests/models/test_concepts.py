import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.errors import DataError
from quantgen.models.mtmd.concepts import Concepts, read_concepts, size_field

DATES, SYMBOLS = pd.bdate_range("2024-01-01", periods=4), ["000001", "NA", "C"]
CLOSE = pd.DataFrame([[1.0, 2.0, 5.0]] * 4, DATES, SYMBOLS)
VOLUME = pd.DataFrame([[10, 5, 1], [30, 55, 1], [10, 5, 1], [900, 5, 1]], DATES, SYMBOLS)
PANEL = qg.Panel({"close": CLOSE, "volume": VOLUME}, sectors={"000001": "Banks", "NA": "Banks"})


def shares(panel, row, table=None, columns=(0, 1, 2)):
    values, names = Concepts(panel, table, size_field([panel])).shares(row, np.array(columns))
    return {name: pytest.approx(column.tolist()) for name, column in zip(names, values.T, strict=True)}


def test_members_are_weighed_by_capitalisation_else_trailing_traded_value_else_equally():
    assert shares(PANEL.assign(cap=CLOSE * [4, 0.5, 1]), 1) == {"Banks": [0.8, 0.2, 0]}
    assert shares(PANEL, 1) == {"Banks": [0.25, 0.75, 0]}
    assert shares(qg.Panel({"close": CLOSE}, sectors=PANEL.sectors), 1) == {"Banks": [0.5, 0.5, 0]}


def test_a_member_without_a_size_counts_as_the_median_and_an_absent_one_not_at_all():
    assert shares(PANEL.assign(cap=CLOSE * [np.nan, 0.5, 1]), 0) == {"Banks": [0.75, 0.25, 0]}
    assert shares(PANEL, 0, columns=[1, 2]) == {"Banks": [1, 0]}
    assert shares(PANEL, 0, columns=[2]) == {}


def test_spells_hold_from_their_first_day_to_their_last(tmp_path):
    rows = ["000001,AI,2024-01-02,2024-01-03", "NA,AI,2024-01-04,", "NA,Gold,2024-01-04,", "OTHER,Oil,2020-01-01,"]
    (tmp_path / "themes.csv").write_text("\n".join(["ticker,theme,start,end", *rows]))
    table = read_concepts(tmp_path / "themes.csv")
    first, second = {"AI": [1, 0, 0]}, {"AI": [0, 1, 0], "Gold": [0, 1, 0]}
    assert [shares(PANEL, row, table) for row in range(4)] == [{}, first, first, second]


def test_a_snapshot_lasts_until_the_next():
    table = read_concepts(pd.DataFrame({"date": DATES[[1, 1, 3]], "symbol": ["C", "C", "NA"], "concept": list("xxy")}))
    first, second = {"x": [0, 0, 1]}, {"y": [0, 1, 0]}
    assert [shares(PANEL, row, table) for row in range(4)] == [{}, first, first, second]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"concept": ["x"]}, "looks ahead"),
        ({"date": ["2024-01-01"]}, "no concept column"),
        ({"concept": ["x"], "start": ["2024-02-01"], "end": ["2024-01-01"]}, "ends before it starts"),
        ({"concept": ["x"], "start": [None], "end": ["2024-01-01"]}, "has no date"),
    ],
)
def test_a_table_that_cannot_be_placed_in_time_is_refused(columns, message):
    with pytest.raises(DataError, match=message):
        read_concepts(pd.DataFrame({"symbol": ["C"], **columns}))
