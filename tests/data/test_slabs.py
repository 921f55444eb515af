"""Steps of loading that work on a few rows at a time, or only at the ends of gaps, beside their plain forms."""

import numpy as np
import pandas as pd
import pytest

from quantgen.data import datasets
from quantgen.data.ingest import records
from quantgen.data.likely_splits import large_moves
from tests.data.samples import assert_same_panel, load_faulty


@pytest.mark.parametrize("shape", [(1, 3), (200, 1), (40, 7), (9, 300)])
def test_moves_and_last_prices_across_gaps(shape, monkeypatch):
    monkeypatch.setattr(records, "_SLAB_CELLS", 50)
    random = np.random.default_rng(0)
    close = np.where(random.random(shape) < 0.4, np.nan, random.uniform(1, 2, shape))
    filled = pd.DataFrame(close).ffill().to_numpy()
    np.testing.assert_array_equal(records.carried_forward(close), filled)

    falls = np.ndenumerate((filled[:-1] / close[1:]).T)
    expected = [(row + 1, column, fall) for (column, row), fall in falls if fall > 1.28 or fall < 1 / 1.28]
    dates, symbols = pd.bdate_range("2024-03-04", periods=shape[0]), pd.RangeIndex(shape[1])
    assert [move[:3] for move in large_moves(records.Prices(dates, symbols, {"close": close}))] == expected


def test_the_size_of_a_slab_changes_nothing(monkeypatch):
    panel = datasets.simulate(symbols=5, days=60)
    table = pd.DataFrame({name: panel[name].stack() for name in ("open", "high", "low", "close")})
    table = table.sample(frac=0.9, random_state=0)
    table *= np.random.default_rng(0).choice([1, 5, 0.2], table.shape, p=[0.96, 0.02, 0.02])
    whole = load_faulty(table)
    assert {"bad tick", "outside range", "gap"} <= set(whole.issues["kind"])

    monkeypatch.setattr(records, "_SLAB_CELLS", 37)
    cut = load_faulty(table)
    assert_same_panel(cut, whole)
    pd.testing.assert_frame_equal(cut.issues, whole.issues)
