"""The simulator fitted to a feed, and parents on a book that reacts."""

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.book.kernels.simulation import ADDS, CANCELS, TRADES
from quantgen.book.simulation import queue_rates
from quantgen.errors import QuantgenError

# The kernels take long to compile, so one worker does it.
pytestmark = pytest.mark.xdist_group("calibration")


@pytest.fixture(scope="module")
def source():
    return qg.book.simulate(symbols=1, days=1, events=300_000, pressure=0)


@pytest.fixture(scope="module")
def fitted(source):
    return qg.book.calibrate(source)


def parents(quantity, count=60):
    starts = pd.date_range("2024-01-09", periods=count, freq="2min")
    sides = np.resize([1, -1], count)
    return pd.DataFrame({"start": starts, "end": starts + pd.Timedelta("1min"), "quantity": quantity * sides})


def test_it_recovers_the_law_that_made_the_events(source, fitted):
    found, true = fitted.market.dynamics.rates[:2, 1:4], queue_rates()[:2, 1:4]
    unit = found[0, :, ADDS].mean()  # the simulated day is stretched to fill the session
    np.testing.assert_allclose(found[0, :, [ADDS, CANCELS, TRADES]] / unit, true[0].T, rtol=0.12)
    # While the spread is two ticks, nothing shows whether the second queue has already become the nearest.
    np.testing.assert_allclose(found[1, 1:, :TRADES] / unit, true[1, 1:, :TRADES], rtol=0.25)
    assert fitted.lot == source.to_frame()["size"].max()
    assert fitted.market.dynamics.move == pytest.approx(0.7, abs=0.05)
    np.testing.assert_allclose(fitted.summary()["simulated"], fitted.summary()["real"], rtol=0.2)
    assert fitted.verdict.startswith("Every simulated figure")
    assert len(fitted.plot().data) == 6


def test_its_events_are_seeded_faultless_and_labelled(fitted):
    events = fitted.simulate("10min", start="2025-03-03 10:00", seed=4)
    rows = qg.book.replay(events, levels=1, strict=True)
    assert rows.attrs["simulated"]
    assert rows["time"].dt.strftime("%F %H:%M").iloc[[0, -1]].tolist() == ["2025-03-03 10:00", "2025-03-03 10:09"]
    again, other = (fitted.simulate("10min", start="2025-03-03 10:00", seed=seed).to_frame() for seed in (4, 5))
    assert again.equals(events.to_frame())
    assert not other.equals(again)


@pytest.mark.parametrize("algorithm", [qg.book.TWAP(), qg.book.Passive(), qg.book.Adaptive()], ids=repr)
def test_a_book_that_reacts_fills_exactly_and_moves_away_from_a_large_parent(fitted, algorithm):
    small, large = (qg.book.execute(parents(size), fitted, algorithm) for size in (7, int(100 * fitted.lot) + 7))
    for done in (small, large):
        assert done.parents["filled"].tolist() == done.parents["quantity"].tolist()
    timing = small.summary()[["timing_bps", "timing_margin"]], large.summary()[["timing_bps", "timing_margin"]]
    assert timing[1]["timing_bps"] - timing[0]["timing_bps"] > timing[0]["timing_margin"] + timing[1]["timing_margin"]
    assert large.costs.slippage_bps == pytest.approx(large.summary()[["spread_bps", "timing_bps"]].sum(), abs=1e-3)
    assert "Simulated book" in repr(large)
    assert "simulated" in large.plot().layout.title.text


def test_what_it_cannot_fit_or_run_is_explained(source, fitted):
    calls = {
        "one book": lambda: qg.book.calibrate(qg.book.simulate(days=1, events=500)),
        "Snapshots do not show": lambda: qg.book.calibrate(qg.book.replay(source, levels=1)),
        "0 trades": lambda: qg.book.calibrate(source, start="2030-01-01"),
        "Simulate a shorter time": lambda: fitted.simulate("9000h"),
        "takes no forecast": lambda: qg.book.execute(parents(1), fitted, forecast=pd.Series(dtype=float)),
    }
    for message, call in calls.items():
        with pytest.raises(QuantgenError, match=message):
            call()


@pytest.mark.filterwarnings("ignore:The feed has issues")
def test_real_futures_are_matched_and_a_stock_with_a_wide_spread_is_refused(real_data):
    table = qg.book.calibrate(real_data / "books/databento-cme").summary()
    np.testing.assert_allclose(table["simulated"][:4], table["real"][:4], rtol=0.25)
    with pytest.raises(QuantgenError, match=r"spread is usually \d\d ticks"):
        qg.book.calibrate(real_data / "books/lobster/AAPL_2012-06-21_34200000_37800000_message_50.csv.gz")
