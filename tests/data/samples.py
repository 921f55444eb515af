"""Small inputs that the data tests share."""

import warnings

import numpy as np
import pandas as pd

from quantgen import QuantgenWarning
from quantgen.data import append, load

DAYS = pd.bdate_range("2024-03-04", periods=18, unit="us")


def closes(start=0, **series):
    """A wide frame on consecutive trading days, the first being DAYS[start]."""
    frame = pd.DataFrame(series, dtype=float)
    return frame.set_axis(DAYS[start : start + len(frame)])


def bars(start=0, symbol="A", **fields):
    """A long frame of one symbol."""
    return closes(start, **fields).rename_axis("date").reset_index().assign(symbol=symbol)


def write(folder, text, name="prices.csv", encoding="utf-8"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def load_faulty(source, **options):
    """Load data whose issues the test is not about, or looks at itself."""
    with warnings.catch_warnings(action="ignore", category=QuantgenWarning):
        return load(source, **options)


def append_faulty(store, source=None, **options):
    with warnings.catch_warnings(action="ignore", category=QuantgenWarning):
        return append(store, source, **options)


def issues_of(panel, kind):
    return panel.issues[panel.issues["kind"] == kind]


def assert_values(actual, expected):
    np.testing.assert_allclose(np.asarray(actual, float).squeeze(), expected, rtol=1e-9, atol=1e-12)


def assert_same_panel(actual, expected):
    assert set(actual.fields) == set(expected.fields)
    for name in expected.fields:
        pd.testing.assert_frame_equal(actual[name], expected[name], check_exact=True, obj=name)
    pd.testing.assert_frame_equal(actual.references, expected.references)
    assert actual.delistings.to_numpy().tolist() == expected.delistings.to_numpy().tolist()
    for part in ("universe", "sectors"):
        ours, theirs = getattr(actual, part), getattr(expected, part)
        assert ours is theirs is None or ours.equals(theirs)
    assert actual.currency == expected.currency
    for part in ("instruments", "rolls", "funding", "fx"):
        pd.testing.assert_frame_equal(getattr(actual, part), getattr(expected, part), check_exact=True, obj=part)
