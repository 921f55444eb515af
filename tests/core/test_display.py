import subprocess
import sys

import pandas as pd
import pytest

import quantgen as qg
from quantgen.core.display import Result, View

TEXT = "<img src=x> costs $5 or $6 {{ 1 + 1 }}"
TABLE = pd.DataFrame({TEXT: [TEXT]}, pd.Index([TEXT], name=TEXT))
LONG = pd.DataFrame({"cell": [f"row {number}." for number in range(100)]})


class Given(Result):
    def __init__(self, body):
        self.body = body

    def view(self):
        return View(TEXT, self.body, [TEXT], TEXT)


@pytest.mark.parametrize(("body", "places"), [(TABLE, 7), (TABLE[TEXT], 5), ({TEXT: TABLE}, 8), (TABLE[:0], 3)])
def test_text_stays_text_in_every_kind_of_body(body, places):
    page = Given(body)._repr_html_()
    assert page.count(TEXT.replace("<", "&lt;").replace(">", "&gt;")) == repr(Given(body)).count(TEXT) == places
    assert "<img" not in page
    assert page.startswith('<div class="quantgen tex2jax_ignore mathjax_ignore">')


def test_one_table_is_cut_and_tables_under_headings_are_whole():
    for show in (repr, Result._repr_html_):
        assert "row 50." not in show(Given(LONG)) and "row 99." in show(Given(LONG))
        assert "row 50." in show(Given({"All": LONG}))


def test_jinja_is_loaded_only_for_a_page():
    program = "import sys, quantgen as qg; qg.backtest, qg.evaluate, qg.load; sys.exit('jinja2' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_figure_has_one_label_and_one_unit_wherever_it_is_shown():
    result = qg.backtest("returns", qg.datasets.simulate(symbols=20, days=400), costs=qg.Costs(bps=5))
    cagr = f"{result.summary()['cagr']:.2%}"
    side_by_side = pd.DataFrame({"mine": result.summary()})
    for shown in (result, qg.show(result.summary()), qg.show(result.cost_sensitivity()), qg.show(side_by_side)):
        assert "Return a year (CAGR)" in repr(shown) and cagr in repr(shown) and "dtype" not in repr(shown)
    fills = repr(qg.show(result.fills, currency="EUR"))
    assert "Value (EUR)" in fills and "Shares" in fills and f"of {len(result.fills):,} rows" in fills


def test_a_drawdown_in_money_is_not_shown_as_a_percentage():
    assert repr(qg.show(pd.Series({"profit": 3.0, "max_drawdown": -12.5}))).endswith("(currency)  -12.50")


def test_a_saved_page_is_a_path_that_shows_as_a_link(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / 'a "b" <c>'
    path = qg.backtest("returns", qg.datasets.simulate(symbols=6, days=20)).save(folder)
    assert path == folder / "report.html" and path.is_file()
    assert 'href="a%20%22b%22%20%3Cc%3E/report.html"' in path._repr_html_() and "<c>" not in path._repr_html_()


def test_a_sweeps_parameters_and_a_series_by_date_are_not_taken_for_figures():
    panel = qg.datasets.simulate(symbols=6, days=200)
    table = qg.sweep(lambda risk, rank: "returns", panel, {"risk": [5], "rank": [0.8]})
    assert qg.show(table).view().body.iloc[0, :2].to_dict() == {"risk": "5", "rank": "0.8"}
    lines = repr(qg.show(qg.backtest("returns", panel).drawdown)).splitlines()
    assert len(lines) < 45 and lines[-2].endswith("%")
