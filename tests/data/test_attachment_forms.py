"""Actions, members and figures in the shapes that people give them."""

import numpy as np
import pandas as pd
import pytest
from pandas import DataFrame

from quantgen.errors import DataError
from tests.data.samples import DAYS, append_faulty, assert_values, closes, issues_of, load_faulty

PRICES = closes(A=[90, 93, 31, 32], B=[70, 70, 70, 70])
D1, D2, D3 = DAYS[:3]
SPRING = DataFrame({"A": 10.0}, pd.bdate_range("2024-04-01", "2024-08-30"))
KNOWN, ENDS = ["2024-04-20", "2024-07-20", "2024-08-10"], ["2024-03-31", "2024-06-30", "2024-03-31"]
EPS = [1.0, 1.4, 0.7]


@pytest.mark.parametrize(
    "actions",
    [
        {"splits": closes(A=[1, 1, 3, 1], B=[1, np.nan, 1, 1])},
        {"A": pd.Series([3.0], [D3], name="Stock Splits")},
        [{"date": "2024-03-06", "symbol": "A", "split": 3}],
        {"date": [D3], "symbol": ["A"], "split": [3]},
        DataFrame({"execution_date": [D3], "ticker": "A", "split_from": 1, "split_to": 3}),
    ],
)
def test_a_split(actions):
    assert_values(load_faulty(PRICES, actions=actions)["close"]["A"], [90, 93, 93, 96])


def test_a_split_the_wrong_way_round_is_not_called_adjusted():
    panel = load_faulty(PRICES, actions=DataFrame({"date": [D3], "symbol": "A", "split": "1:3"}))
    assert len(issues_of(panel, "split the wrong way round")) == 1
    assert issues_of(panel, "already adjusted").empty


@pytest.mark.parametrize(
    "universe",
    [
        {"2024-03-04": ["A"], "2024-03-06": {"B"}},
        pd.Series([["A"], ["B"]], [D1, D3]),
        DataFrame({"date": [D1, D3], "symbols": [["A", "X"], ["B", "X"]]}),
        DataFrame({"date": [D1, D3], "added": [None, "B"], "removed": [None, "A"]}),
        DataFrame({"symbol": ["A", "B"], "start": [D1, D3], "exit_date": [D2, None]}),
        DataFrame({"symbol": ["A", "B"], "date": [D1, D3], "end": [D2, None]}),
        DataFrame({"date": [D1, D1, D3, D3], "symbol": ["A", "B"] * 2, "in_sp500": [1, 0, 0, 1]}),
        DataFrame({"date": [D1, D1, D3, D3], "symbol": ["A", "B"] * 2, "weight": [0.5, 0, 0, 0.5]}),
        (closes(A=[1, 1, 0, 0], B=[0, 0, 1, 1]) > 0).stack(),
    ],
)
def test_b_replaces_a(universe):
    assert load_faulty(PRICES, universe=universe).universe.to_numpy().T.tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]]


def test_a_plain_list_of_members_is_reported_as_undated():
    panel = load_faulty(PRICES, universe=["B"])
    assert panel.universe.sum().tolist() == [0, 4]
    assert len(issues_of(panel, "undated universe")) == 1


def test_an_end_of_membership_under_an_unknown_name_is_not_ignored():
    with pytest.raises(DataError, match="no end column"):
        load_faulty(PRICES, universe=DataFrame({"symbol": ["A"], "start": [D1], "dropped_on": [D2]}))


@pytest.mark.parametrize(
    "columns",
    [
        {"published": KNOWN, "period": ["Q1", "Q2", "Q1"], "eps": EPS},
        {"published": KNOWN, "year": 2024, "quarter": [1, 2, 1], "eps": EPS},
        {"filed": KNOWN, "fiscal_year": 2025, "fiscal_period": ["Q1", "Q2", "Q1"], "eps": EPS},
        {"fillingDate": KNOWN, "date": ENDS, "period": ["Q1", "Q2", "Q1"], "eps": EPS},
        {"published": KNOWN, "report_date": ENDS, "eps": EPS},
        {"report_date": KNOWN, "period_end": ENDS, "eps": EPS},
        {"published": KNOWN, "books_closed": ENDS, "eps": EPS},
        {"published": KNOWN, "period_end": ENDS, "field": "eps", "value": EPS},
    ],
)
def test_a_restatement_changes_only_its_own_period(columns, tmp_path):
    append_faulty(tmp_path, SPRING, fundamentals=DataFrame({"symbol": "A", **columns}))
    assert_values(load_faulty(tmp_path)["eps"]["A"][["2024-04-10", "2024-05-01", "2024-08-15"]], [np.nan, 1, 1.4])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"date": ["2024-03-30", "2024-06-29"], "made_public": KNOWN[:2]}, "'made_public' is later"),
        ({"date": ["2024-01-31", "2024-04-30"]}, "ends of quarters"),
        ({"date": ENDS[:2], "period": ["Q1", "Q2"]}, "ends of quarters"),
        ({"published": KNOWN[:2], "period": ["spring", "summer"]}, "cannot read the period"),
    ],
)
def test_dates_that_may_look_ahead_are_refused(columns, message):
    with pytest.raises(DataError, match=message):
        load_faulty(SPRING, fundamentals=DataFrame({"symbol": "A", "eps": EPS[:2], **columns}))
