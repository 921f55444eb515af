import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.alpha.lookahead import refuse_lookahead
from quantgen.alpha.signals import score_array
from quantgen.errors import LookaheadError
from tests.alpha.samples import panel_of


def with_gaps(symbols):
    close = qg.datasets.simulate(symbols=symbols, days=700)["close"].copy()
    close.iloc[411:413, -1] = np.nan
    return qg.Panel({"close": close})


def quick(signal, panel):
    refuse_lookahead(signal, panel, score_array(signal, panel))


def needs_a_year(close):
    return close.rolling(20).mean() / close if len(close) > 252 else 1 / 0


LEAKS = {
    "tomorrow": lambda c: c.shift(-1) / c,
    "up tomorrow": lambda c: c.shift(-1) > c,
    "rare jump tomorrow": lambda c: c.shift(-1) / c > 1.045,
    "no rare fall tomorrow": lambda c: ~(c.shift(-1) / c < 0.96),
    "exits that foresee": lambda c: (c > c.shift(50)) & ~(c.shift(-1) / c < 0.97),
    "bfill of a gap": lambda c: c.bfill(),
    "interpolation": lambda c: c.interpolate().pct_change(),
    "bfill of the warm-up": lambda c: c.rolling(30, min_periods=20).mean().bfill(limit=1),
    "centred": lambda c: c.rolling(3, center=True, min_periods=1).mean(),
    "whole-sample z-score": lambda c: (c - c.mean()) / c.std(),
    "whole-sample threshold": lambda c: c > c.quantile(0.99),
    "this month's close": lambda c: c.groupby(c.index.to_period("M")).transform("last") / c,
    "a later date's price": lambda c: c / c.loc[c.index[0] + pd.Timedelta(weeks=20)],
    "a scale from the first year": lambda c: c.pct_change() / c.pct_change().take(range(250)).std(),
    "bfill of the whole warm-up": lambda c: c.pct_change(20).bfill(),
    "in float32": lambda c: (c.pct_change() + 0.01 * c.pct_change().shift(-1).fillna(0)).astype("float32"),
    "in tiny units": lambda c: 1e-14 * c.shift(-1).fillna(c),
}
HONEST = {
    "return": lambda c: c.pct_change(),
    "moments": lambda c: c.rolling(30).skew() + c.rolling(30).kurt() + c.rolling(9).std(),
    "correlation": lambda c: c.rolling(20).corr(c.shift()),
    "expanding": lambda c: (c - c.expanding().mean()) / c.ewm(span=9).std(),
    "crossover": lambda c: c.rolling(5).mean() > c.rolling(200).mean(),
    "drops its warm-up": lambda c: c.pct_change(100).dropna(),
    "raises without history": needs_a_year,
    "blank without history": lambda c: c > c.shift(99) if len(c) > 99 else c * np.nan,
    "blank until it has plenty": lambda c: c.pct_change(20) if len(c) > 99 else c * np.nan,
    "equal weights": lambda c: c.notna().div(c.count(axis=1), axis=0),
    "constant": lambda c: pd.DataFrame(1.0, c.index, c.columns),
    "float32": lambda c: c.astype("float32").pct_change(),
    "weekly": lambda c: c.resample("W-FRI").last().pct_change(),
}


@pytest.mark.parametrize("symbols", [1, 15])
@pytest.mark.parametrize("name", LEAKS)
def test_leaks_are_caught(name, symbols):
    panel, signal = with_gaps(symbols), lambda p: LEAKS[name](p["close"])
    assert not qg.check_lookahead(signal, panel).ok
    with pytest.raises(LookaheadError, match=r"looks ahead: its score for SIM\d+ on 20"):
        quick(signal, panel)


@pytest.mark.parametrize("symbols", [1, 15])
@pytest.mark.parametrize("name", HONEST)
def test_honest_signals_pass(name, symbols):
    panel, signal = with_gaps(symbols), lambda p: HONEST[name](p["close"])
    result = qg.check_lookahead(signal, panel)
    assert result.ok, result
    assert result.cuts
    quick(signal, panel)


def test_a_rare_filter_on_tomorrow_is_caught():
    panel = with_gaps(15)
    worst = panel["returns"].min(axis=None)
    with pytest.raises(LookaheadError, match="is nan on the whole panel"):
        quick(lambda p: p["close"].mask(p["returns"].shift(-1) <= worst), panel)


def test_float32_rounding_is_not_a_leak():
    def model(p):
        scores = p["returns"].astype("float32")
        return scores * np.float32(1 + 5e-7) if len(scores) < 700 else scores

    assert qg.check_lookahead(model, with_gaps(15)).ok


def test_picking_month_ends_is_explained():
    result = qg.check_lookahead(lambda p: p["close"].groupby(p.dates.to_period("M")).tail(1), with_gaps(2))
    assert not result.ok
    assert "month_end" in result.message


def test_no_scores_are_not_a_pass():
    assert not qg.check_lookahead(lambda p: p["close"].shift(-9), panel_of([10, 12, 11, 15])).ok


def test_four_bars_are_enough():
    panel = panel_of([10, 12, 11, 15])
    for leak in (lambda p: p["close"] / p["close"].mean(), lambda p: p["returns"].shift(-1)):
        result = qg.check_lookahead(leak, panel)
        assert (result.ok, result.date, result.symbol) == (False, panel.dates[0], "S0")
        with pytest.raises(LookaheadError, match="S0 on 2024-01-01"):
            quick(leak, panel)
    assert qg.check_lookahead(lambda p: p["returns"], panel).ok
    assert qg.check_lookahead("returns", panel).summary()["ok"]


def test_the_first_difference_is_named():
    panel = with_gaps(15)
    result = qg.check_lookahead(lambda p: p["close"].bfill(), panel)
    assert (result.date, result.symbol) == (panel.dates[411], "SIM0014")


def test_scores_computed_beforehand_are_not_passed():
    panel = with_gaps(15)
    ready = panel["returns"].shift(-1)
    assert not qg.check_lookahead(lambda p: ready, panel).ok
    with pytest.raises(LookaheadError, match="come from elsewhere"):
        quick(lambda p: ready, panel)
    for trimmed in (lambda p: ready.reindex_like(p["close"]), lambda p: ready.loc[: p.dates[-1]]):
        assert not qg.check_lookahead(trimmed, panel).ok
        with pytest.raises(LookaheadError, match="could not be checked"):
            quick(trimmed, panel)
    with pytest.raises(LookaheadError):
        quick(lambda p: ready * p["close"].notna().all(), panel)


def test_a_function_that_runs_only_on_the_whole_panel_is_not_passed():
    panel = with_gaps(2)
    result = qg.check_lookahead(lambda p: p["close"] / p["close"].iloc[699], panel)
    assert not result.ok
    assert "IndexError" in result.message


def test_randomness_is_named_as_the_cause():
    rng = np.random.default_rng(0)
    assert "seed it" in qg.check_lookahead(lambda p: rng.random(p.shape), with_gaps(2)).message


def test_levels_of_rescaled_prices_get_a_warning():
    close, raw = [[50, 70], [50, 70], [50, 70]], [[100, 70], [100, 70], [50, 70]]
    vendor = panel_of(close, raw_close=raw, options={"rescaled": True})
    for cheaper in ("-rank(close)", lambda p: p["close"] < 60):
        with pytest.warns(qg.QuantgenWarning, match="prices of S0 are multiplied"):
            assert qg.check_lookahead(cheaper, vendor).depends_on_price_level
    for panel in (vendor, panel_of(close, options={"rescaled": True})):
        with pytest.warns(qg.QuantgenWarning):
            qg.check_lookahead("-raw_close", panel)
    for signal, panel in [("delta(log(close))", vendor), ("-close", panel_of(close))]:
        assert not qg.check_lookahead(signal, panel).depends_on_price_level


def test_intraday_bars():
    hours = pd.date_range("2024-03-04 10:00", periods=400, freq="h", tz="Asia/Tokyo")
    panel = qg.Panel({"close": qg.datasets.simulate(symbols=3, days=400)["close"].set_axis(hours)})
    assert qg.check_lookahead(lambda p: p["close"] / p["close"].groupby(p.days).transform("first"), panel).ok
    with pytest.raises(LookaheadError, match="2024-03-04 10:00"):
        quick(lambda p: p["close"] / p["close"].groupby(p.days).transform("last"), panel)


def test_the_finding_shows_as_text_and_in_a_notebook():
    def peek(panel):
        return panel["close"].shift(-1)

    close = panel_of([1, 2, 4, 8])["close"].set_axis(["<b>"], axis=1)
    check = qg.check_lookahead(peek, qg.Panel({"close": close}))
    assert repr(check).startswith(f"{check.message}\nLook-ahead check: failed")
    assert f"<b>{check.date:%Y-%m-%d}</b></td>" in check._repr_html_()
    assert "its score for &lt;b&gt; on" in check._repr_html_()
