"""The returns that a score is meant to predict."""

import numpy as np

from quantgen.data import Panel
from quantgen.errors import DataError, check_choice, check_number
from quantgen.kernels.jit import readonly
from quantgen.kernels.labels import forward_returns

FILLS = ("next_open", "next_close", "same_close")


def resolve_fill(panel: Panel, fill: str | None) -> str:
    """Check `fill`, or choose the default: "next_open", or "next_close" where the panel has no opens."""
    if fill is None:
        return "next_open" if "open" in panel else "next_close"
    check_choice("fill", fill, FILLS)
    if fill == "next_open" and "open" not in panel:
        raise DataError("fill='next_open' needs the field 'open', which the panel lacks. Use fill='next_close'.")
    return fill


def fill_lag(fill: str) -> int:
    """Bars from a decision to its fill."""
    return 0 if fill == "same_close" else 1


def label_array(panel: Panel, *, horizon: int = 1, fill: str | None = None) -> np.ndarray:
    """label(t) = P(t + lag + horizon) / P(t + lag) - 1, where P is the fill's price; read-only, dates x symbols.

    NaN where either price is missing or not positive. Row t is not known until bar t + lag + horizon.
    """
    check_number("horizon", horizon, at_least=1, whole=True)
    fill = resolve_fill(panel, fill)
    prices = panel.array("open" if fill == "next_open" else "close")
    labels = np.empty(panel.shape)
    forward_returns(labels, prices, fill_lag(fill), min(int(horizon), len(prices)))
    return readonly(labels)
