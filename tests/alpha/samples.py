"""Small panels, and awkward arrays for property tests."""

import numpy as np
import pandas as pd
from hypothesis import strategies as st

import quantgen as qg


def panel_of(close=None, *, options=None, **fields):
    """A panel on consecutive weekdays, with symbols S0, S1, ... A flat list is one symbol."""
    arrays = {
        name: np.array(values, float) for name, values in ({"close": close} | fields).items() if values is not None
    }
    arrays = {name: values.reshape(len(values), -1) for name, values in arrays.items()}
    bars, symbols = next(iter(arrays.values())).shape
    arrays.setdefault("close", np.ones((bars, symbols)))
    dates, names = pd.bdate_range("2024-01-01", periods=bars), [f"S{i}" for i in range(symbols)]
    return qg.Panel({name: pd.DataFrame(values, dates, names) for name, values in arrays.items()}, **(options or {}))


def compute(text, **fields):
    return qg.Formula(text)(panel_of(**fields)).to_numpy()


@st.composite
def awkward_pairs(draw, offsets=(0.0, 0.0, 1e9)):
    """Two arrays with ties, gaps, infinities, outliers or a large offset, in widths around that of a vector."""
    shape = draw(st.integers(1, 18)), draw(st.sampled_from([1, 2, 7, 8, 9, 17]))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    arrays = []
    for _ in range(2):
        values = rng.integers(-2, 3, shape) * 1.0 if draw(st.booleans()) else rng.standard_normal(shape)
        values += draw(st.sampled_from(offsets))
        odd = rng.random(shape) < draw(st.sampled_from([0.0, 0.1, 0.5]))
        arrays.append(np.where(odd, rng.choice([np.nan, np.nan, np.inf, -np.inf, 3e12, -0.0], shape), values))
    return arrays
