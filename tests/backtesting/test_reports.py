import csv
import json
import re
from html.parser import HTMLParser

import pandas as pd
import pytest

import quantgen as qg
from tests.backtesting.bars import at_close, closes, once

HOSTILE = '</script><img src=x onerror="alert(1)">'


class Page(HTMLParser):
    """The tags, the visible text and the charts of a report."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.charts, self.inside = [], "", [], None
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.inside = (tag, dict(attrs))
        self.tags.append(self.inside)

    def handle_endtag(self, tag):
        self.inside = None

    def handle_data(self, data):
        if self.inside == ("script", {"type": "application/json"}):
            self.charts.append(json.loads(data))
        elif not self.inside or self.inside[0] not in ("script", "style"):
            self.text += data


def test_the_files_hold_the_result(tmp_path):
    panel = qg.datasets.simulate(symbols=20, days=300)
    result = qg.backtest(qg.Strategy("-returns", rebalance="weekly", costs=qg.Costs(bps=5)), panel)
    page = Page(result.save(tmp_path, factors=panel["returns"].mean(axis=1)).read_text(encoding="utf-8"))

    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary == {"format_version": 1, "name": "-returns", **result.summary()}
    assert pd.read_csv(tmp_path / "equity.csv")["equity"].tolist() == pytest.approx(result.equity.tolist())
    assert pd.read_csv(tmp_path / "fills.csv")["shares"].tolist() == pytest.approx(result.fills["shares"].tolist())

    assert len(page.charts) == 6
    for words in ("Equity against", "Drawdown", "Monthly", "Rolling", "Exposure", "Turnover per", "Net exposure by"):
        assert words in page.text
    assert result.verdict in page.text and "Alpha's t-statistic" in page.text and "alpha_t_stat" not in page.text
    for words in (
        "Simulated data",
        "5 bp per side",
        "filled at the next open",
        "Profit by sector",
        "Factor regression",
    ):
        assert words in page.text
    for words in ("Break-even", "Sensitivity to delay", "Capacity", f"{summary['sharpe']:.2f}"):
        assert words in page.text
    assert [attrs for _, attrs in page.tags if "src" in attrs or attrs.get("href", "data:,") != "data:,"] == []


def test_monthly_returns_compound_to_the_years(tmp_path):
    dates = pd.to_datetime(["2023-11-30", "2023-12-29", "2024-01-31", "2024-02-29"])
    panel = qg.Panel({"close": pd.DataFrame({"A": [100, 110, 121, 60.5]}, dates)})
    page = at_close(once(panel, A=1), panel).save(tmp_path).read_text(encoding="utf-8")
    rows = [re.findall(r">([^<]+%)<", row) for row in re.findall(r"<tr><th>202\d</th>.*", page)]
    assert rows == [["10.0%", "0.0%", "10.0%"], ["-45.0%", "10.0%", "-50.0%"]]


def test_users_text_stays_text(tmp_path):
    close = qg.datasets.simulate(symbols=4, days=40)["close"].set_axis([HOSTILE, "=1+1", "@SUM(A1)", "-2"], axis=1)
    panel = qg.Panel({"close": close}, sectors=dict.fromkeys(close, HOSTILE), notes=[HOSTILE])
    result = qg.backtest(qg.Strategy("returns", qg.TopK(2), name=HOSTILE), panel, benchmark=HOSTILE)
    report = Page(result.save(tmp_path).read_text(encoding="utf-8"))
    for page in (report, Page(result._repr_html_())):
        assert HOSTILE in page.text
        assert "img" not in {tag for tag, _ in page.tags}
    assert "<img" not in json.dumps([report.charts, json.loads(result.plot().to_json())])
    for name in ("fills.csv", "trades.csv"):
        with (tmp_path / name).open(newline="") as file:
            assert {row["symbol"] for row in csv.DictReader(file)} == {HOSTILE, "'=1+1", "'@SUM(A1)", "'-2"}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("prices", "weight", "note"),
    [([10], 1, ""), ([10, 10, 10], 0, "Nothing was traded"), ([10, 12, 30, 5], -1, "Ruined on 2024-01-10")],
)
def test_odd_runs_still_get_a_report_and_strict_json(tmp_path, prices, weight, note):
    panel = closes(A=prices)
    result = at_close(once(panel, A=weight), panel)
    assert note in Page(result.save(tmp_path).read_text(encoding="utf-8")).text
    assert not re.search("NaN|Infinity", (tmp_path / "summary.json").read_text())
    assert note in repr(result)


def test_a_long_intraday_chart_keeps_its_extremes():
    times = pd.date_range("2024", periods=30_000, freq="min", tz="UTC")
    panel = qg.Panel({"close": pd.DataFrame({"A": 10.0}, times)})
    panel = panel.assign(close=panel["close"].mask(pd.DataFrame({"A": times == times[12_345]}, times), 4.0))
    line = at_close(once(panel, A=1), panel).plot().data[1]
    assert len(line.y) < 11_000
    assert min(line.y) == 400
