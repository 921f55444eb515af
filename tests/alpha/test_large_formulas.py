import tracemalloc

import numpy as np
import pytest

import quantgen as qg
from quantgen.alpha.formula import engine, live_values
from quantgen.errors import FormulaError

COUNT = 60
NAMES = [f"a{k}" for k in range(COUNT)]


def formula(line, last):
    return qg.Formula("\n".join([*(f"{name} = {line.format(k + 2)}" for k, name in enumerate(NAMES)), last]))


# Each line is read again after the sum of all, so no order of steps frees any.
TWICE = f"total = {'+'.join(NAMES)}\n" + "\n".join(f"total = total * 0.5 - {name}" for name in NAMES)


@pytest.fixture(scope="module")
def panel():
    close = qg.datasets.simulate(symbols=75, days=200)["close"]
    draws = np.random.default_rng(0).random(close.shape)
    return qg.Panel({"close": close.mask(draws < 0.01)}, universe=close.where(draws < 0.9).notna())


@pytest.fixture
def cramped(panel, monkeypatch):
    """Shrinks the memory to 20 of the panel's fields."""

    def shrink():
        room = 20 * panel.array("close").nbytes
        monkeypatch.setenv("QUANTGEN_THREADS", "1")
        monkeypatch.setattr(live_values, "available_bytes", lambda: room)
        for module in (engine, live_values):
            monkeypatch.setattr(module, "ROOMY_BYTES", room // 2)
        return room

    return shrink


@pytest.mark.parametrize(
    "large", [formula("ts_mean(close, {})", TWICE), formula("rank(ts_mean(close, {}))", "+".join(NAMES))]
)
def test_many_live_values_give_the_same_scores_in_little_memory(panel, cramped, large):
    expected, room = large(panel), cramped()
    assert live_values.most_live(large.parsed) >= COUNT
    tracemalloc.start()
    try:
        scores, peak = large(panel), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(scores, expected)
    assert peak < room


def test_formulas_that_are_scored_together_take_no_more(panel, cramped):
    formulas = {k: formula(f"ts_mean(close, {{}}) * {k}", TWICE) for k in (2, 3)}
    expected = {k: each(panel) for k, each in formulas.items()}
    cramped()
    for k, scores in engine.shared_scores(formulas, panel):
        np.testing.assert_array_equal(scores, expected.pop(k))
    assert not expected


def test_one_that_needs_all_symbols_and_all_its_values_at_once_is_refused(panel, cramped):
    cramped()
    with pytest.raises(FormulaError, match=r"keeps 6\d values of 200 dates x 75 symbols at once"):
        formula("rank(ts_mean(close, {}))", TWICE)(panel)
