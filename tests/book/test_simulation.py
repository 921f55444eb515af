import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.book import simulate
from quantgen.book.kernels.simulation import TICKS_PER_UNIT, Dynamics
from quantgen.book.kernels.state import ADD, DELETE, EXECUTE
from quantgen.book.simulation import queue_rates, simulate_day


@pytest.fixture(scope="module")
def events():
    return simulate(symbols=3, days=2, events=20_000, start="2024-03-08")


@pytest.fixture(scope="module")
def held_still():
    """A long day on which the reference price stays between 5,000 and 5,001."""
    dynamics = Dynamics(queue_rates(), move=0.0, pressure=0.0, reversal=0.0)
    return simulate_day(dynamics, 5_000, 400_000, np.random.default_rng(1))[0]


def moves(events):
    """After each move of the mid: the imbalance, that move's sign, and the next one's."""
    rows = qg.book.replay(events, levels=1, every="move")
    steps = (rows["bid_price_0"] + rows["ask_price_0"]).groupby([rows["symbol"], rows["time"].dt.date]).diff()
    imbalance = (rows["bid_size_0"] - rows["ask_size_0"]) / (rows["bid_size_0"] + rows["ask_size_0"])
    table = pd.DataFrame({"symbol": rows["symbol"], "imbalance": imbalance, "last": np.sign(steps)})
    return table.assign(next=table.groupby("symbol")["last"].shift(-1)).dropna()


def test_it_replays_without_a_fault_within_the_session_and_says_that_it_is_simulated(events):
    rows = qg.book.replay(events, levels=10, strict=True)
    assert rows.groupby(["symbol", rows["time"].dt.date]).size().tolist() == [20_000] * 6
    assert rows["time"].is_monotonic_increasing
    assert set(rows["time"].dt.day) == {8, 11}  # the clocks changed on the Sunday between
    assert rows["time"].dt.strftime("%H:%M").agg(["min", "max"]).tolist() == ["09:30", "15:59"]
    assert (rows["ask_price_0"] > rows["bid_price_0"])[rows["complete"]].all()
    assert rows["bid_price_7"].notna().mean() > 0.99
    assert rows.attrs["simulated"]
    assert "simulated" in repr(events)


def test_a_seed_fixes_each_stocks_days_however_many_are_asked_for(events):
    first = simulate(symbols=1, days=1, events=20_000, start="2024-03-08").to_frame()
    pd.testing.assert_frame_equal(first, events.select("SIM0000").to_frame()[:20_000])
    other = simulate(symbols=1, days=1, events=20_000, start="2024-03-08", seed=1).to_frame()
    assert not other["price"].equals(first["price"])


def test_stocks_differ_in_scale_and_share_their_law(events):
    frame = events.to_frame().query("action == 'add'").groupby("symbol")
    assert frame["size"].min().nunique() > 1
    assert frame["price"].mean().round().nunique() == 3
    follows = moves(events).groupby("symbol").apply(lambda rows: rows["imbalance"].corr(rows["next"]))
    assert follows.min() > 0.2
    assert follows.max() - follows.min() < 0.1


def test_pressure_makes_the_distant_past_informative():
    def memory(pressure):
        table = moves(simulate(symbols=1, days=1, events=200_000, pressure=pressure))
        return table["last"].rolling(20).sum().shift(20).corr(table["next"])

    assert abs(memory(0.0)) < 0.02 < 0.05 < memory(0.8)


@pytest.mark.parametrize(("price", "distance"), [(5_000, 0), (5_001, 0), (4_999, 1), (5_002, 1)])
def test_queues_recover_their_rates_and_their_stationary_law(held_still, price, distance):
    here = held_still.price == price
    kind, time = held_still.kind[here], held_still.time[here] / TICKS_PER_UNIT
    length = np.cumsum(np.where(kind == ADD, 1, -1))[:-1]
    rates = queue_rates()[distance]
    spent = np.bincount(length, np.diff(time), len(rates))
    ended = (kind[1:, None] == [ADD, DELETE, EXECUTE]) & (time[1:, None] > 0)
    counts = np.column_stack([np.bincount(length, column, len(rates)) for column in ended.T])
    expected = rates * spent[:, None]
    assert (expected > 500).sum() >= 10
    assert (np.abs(counts - expected) <= 4 * np.sqrt(expected) + (expected > 0)).all()

    law = np.cumprod([1, *(rates[n, 0] / (rates[n + 1, 1] + rates[n + 1, 2]) for n in range(len(rates) - 1))])
    np.testing.assert_allclose(spent / spent.sum(), law / law.sum(), atol=0.015)


def test_a_price_near_zero_stays_positive():
    dynamics = Dynamics(queue_rates(), move=1.0, pressure=1.0, reversal=0.01)
    tape, _ = simulate_day(dynamics, 12, 50_000, np.random.default_rng(0))
    assert tape.price[1:].min() == 1


@pytest.mark.parametrize(
    "options",
    [{"symbols": 0}, {"days": 1.5}, {"events": 10}, {"pressure": 2}, {"start": 2024}, {"start": "2300"}, {"seed": -1}],
    ids=str,
)
def test_bad_options_are_refused(options):
    with pytest.raises(qg.QuantgenError, match=f"{next(iter(options))}|2200"):
        simulate(**options)
