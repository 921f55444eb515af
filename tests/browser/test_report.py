"""The saved report, in Chromium."""

import pandas as pd
import pytest

import quantgen as qg
from quantgen.backtesting import inspection
from tests.backtesting.bars import at_close, closes, once
from tests.backtesting.test_reports import HOSTILE

pytestmark = pytest.mark.xdist_group("browser")
RANGES = "timed.map(chart => chart._fullLayout.xaxis.range.map(end => end.slice(0, 10)).join(' '))"


@pytest.fixture(scope="module")
def result():
    strategy = qg.Strategy("pct_change(close, 120)", qg.TopK(5), rebalance="monthly", costs=qg.Costs(bps=5))
    return qg.backtest(strategy, qg.datasets.sp500().since("2005"))


@pytest.fixture(scope="module")
def address(result, tmp_path_factory):
    return result.save(tmp_path_factory.mktemp("report")).as_uri()


def drawn(page):
    page.wait_for_selector("body.drawn")
    return page


def shared_range(page):
    page.wait_for_function(f"new Set({RANGES}).size == 1")
    return page.evaluate(RANGES)[0].split()


def column(page, table, number):
    return page.locator(f"#{table} tbody tr > :nth-child({number})").all_inner_texts()


def test_zoom_moves_every_chart_refits_the_axis_and_resets(opened, address, result):
    with opened(address) as page:
        whole = shared_range(drawn(page))
        plot = page.locator(".chart .nsewdrag").first
        plot.scroll_into_view_if_needed()
        box = plot.bounding_box()
        middle = box["y"] + box["height"] / 2
        page.mouse.move(box["x"] + 0.2 * box["width"], middle)
        assert page.locator(".hoverlayer .legendtitletext").first.text_content() in set(result.equity.index.astype(str))
        page.mouse.down()
        page.mouse.move(box["x"] + 0.3 * box["width"], middle, steps=4)
        page.mouse.up()
        page.wait_for_function("range != null")
        first, last = shared_range(page)
        assert "2008" < first < last < "2011" and page.evaluate("timed.length") == 8
        assert [page.input_value("#from"), page.input_value("#to")] == [first, last]
        assert all(first <= date <= last for date in column(page, "fills", 1))

        low, high = (
            10**end for end in page.evaluate("timed.find(c => c.layout.yaxis.type == 'log').layout.yaxis.range")
        )
        seen = pd.concat([result.equity[first:last], result.benchmark[first:last]])
        assert 0.9 * seen.min() < low < seen.min() and seen.max() < high < 1.1 * seen.max()

        page.click("[data-days='365']")
        assert shared_range(page) == ["2021-12-28", "2022-12-28"]
        page.click("#reset")
        assert shared_range(page) == whole


def test_tables_sort_and_filter_and_a_symbol_shows_its_fills(opened, address, result):
    with opened(address) as page:
        drawn(page).click("#trades th button:text('Profit')")
        assert column(page, "trades", 7) == [f"{each:,.2f}" for each in result.trades["profit"].nlargest(15)]
        page.click("#trades th button:text('Profit')")
        page.click("#trades .next")
        assert column(page, "trades", 7)[0] == f"{result.trades['profit'].nsmallest(16).iloc[-1]:,.2f}"

        held = result.weights.iloc[-1].nlargest(5)
        assert column(page, "holdings", 2) == list(held.index)
        assert column(page, "holdings", 5) == [f"{each:.2%}" for each in held]

        page.fill("#fills input", "ko")
        assert set(column(page, "fills", 2)) == {"KO"}
        page.click("#fills tbody button >> nth=0")
        bought = page.evaluate("document.querySelector('#symbol .chart').data[1].y")
        assert sorted(bought) == pytest.approx(sorted(result.fills.query("symbol == 'KO' and side == 'buy'")["price"]))


def test_on_a_phone_nothing_overprints_and_a_swipe_scrolls(opened, address):
    with opened(address, 390, has_touch=True, is_mobile=True) as page:
        assert drawn(page).evaluate("document.documentElement.scrollWidth") == 390
        cells = "[...document.querySelectorAll('#months td')]"
        assert page.evaluate(f"{cells}.every(cell => cell.scrollWidth <= cell.clientWidth)")
        assert page.evaluate(f"{cells}.some(cell => cell.textContent.startsWith('-1'))")

        whole, plot = shared_range(page), page.locator(".chart .nsewdrag").first
        plot.scroll_into_view_if_needed()
        box, before, touch = plot.bounding_box(), page.evaluate("scrollY"), page.context.new_cdp_session(page)
        for step, kind in enumerate(["touchStart", *["touchMove"] * 8]):
            point = {"x": box["x"] + 100 + 4 * step, "y": box["y"] + 220 - 20 * step}
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        page.wait_for_function(f"scrollY > {before} + 50")
        assert shared_range(page) == whole
        page.evaluate("document.querySelector(\"[data-days='365']\").click()")
        assert shared_range(page) == ["2021-12-28", "2022-12-28"]


def test_without_scripts_it_says_why_and_still_draws_the_equity(opened, address):
    with opened(address, java_script_enabled=False) as page:
        assert page.is_visible("text=Trust HTML") and page.is_visible("svg polyline >> nth=1")
        assert page.is_visible("#months") and not page.is_visible("#range")


def test_a_million_fills_sort_and_leave_the_page_small(opened, tmp_path):
    panel = qg.Panel({"close": qg.datasets.simulate(symbols=1000, days=1010)["close"]})
    result = qg.backtest(dict.fromkeys(panel.symbols, 0.001), panel, costs=qg.Costs(), capital=1e9)
    assert len(result.fills) > 1_000_000
    with opened(result.save(tmp_path).as_uri()) as page:
        drawn(page).click("#fills th button:text('Value')")
        assert f"of {len(result.fills):,} on" in page.inner_text("#fills span")
        assert column(page, "fills", 5)[0] == f"{result.fills['value'].max():,.2f}"
        assert page.evaluate("document.querySelectorAll('*').length") < 10_000


def test_what_does_not_fit_is_said_and_names_stay_text(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(inspection, "MOST_ROWS", 10), monkeypatch.setattr(inspection, "MOST_PRICES", 80)
    close = qg.datasets.simulate(symbols=3, days=40)["close"].add_suffix(HOSTILE)
    result = qg.backtest(qg.Strategy("returns", qg.TopK(2), name=HOSTILE), qg.Panel({"close": close}))
    with opened(result.save(tmp_path).as_uri()) as page:
        assert f"largest 10 of {len(result.fills)}" in drawn(page).inner_text("#fills")
        assert "2 most traded of 3" in page.inner_text("#symbol")
        assert HOSTILE in column(page, "trades", 2)[0] and not page.locator("img").count()


def test_an_idle_run_and_a_comparison_draw(opened, result, tmp_path):
    panel = closes(A=[10])
    with opened(at_close(once(panel, A=0), panel).save(tmp_path / "idle").as_uri()) as page:
        assert drawn(page).inner_text("#fills span").startswith("None")
    other = qg.backtest({"KO": 1}, result.setup.panel)
    with opened(qg.compare([result, other]).save(tmp_path / "both").as_uri(), 390) as page:
        assert drawn(page).locator(".scatterlayer .trace").count() == 6
        assert page.evaluate("document.documentElement.scrollWidth") == 390
