"""A user's table of weights, lined up with a panel. What does not line up is refused, never dropped."""

import numpy as np
import pandas as pd

from quantgen.alpha.alignment import bar_positions, symbol_positions
from quantgen.backtesting.decisions import Decisions, given_weights
from quantgen.data import Panel
from quantgen.errors import InputError
from quantgen.kernels.jit import readonly
from quantgen.kernels.selection import copy_in_tiles


def frame_decisions(weights: pd.DataFrame | pd.Series, panel: Panel, span: slice) -> Decisions:
    """Decisions from target weights by date and symbol, at the bars within `span`."""
    if weights.size and weights.iloc[:1].to_numpy().dtype == bool:
        raise InputError(
            "The table of weights holds True and False. For entries and exits use qg.Strategy.from_signals; "
            "for weights of 1 and 0, multiply it by 1.0."
        )
    bars, values = placed(weights, panel, "The table of weights", np.float64, np.nan)
    decisions = given_weights(values, panel, bars)
    decisions.active &= (bars >= span.start) & (bars < span.stop)
    return decisions


def placed(
    table: pd.DataFrame | pd.Series, panel: Panel, source: str, dtype: type, absent: float
) -> tuple[np.ndarray, np.ndarray]:
    """The bars that a table names, in order, and a C-ordered copy of its rows with the panel's columns."""
    if isinstance(table, pd.Series):
        if len(panel.symbols) > 1:
            raise InputError(f"{source} is one Series for {len(panel.symbols)} symbols. Give a DataFrame by symbol.")
        table = table.to_frame(panel.symbols[0])
    if table.empty:
        raise InputError(f"{source} is empty.")
    bars = bar_positions(table.index, panel, source, "Move each to the bar on whose close it is decided.")
    columns = symbol_positions(table.columns, panel, source)
    try:
        values = table.to_numpy(dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{source} holds a value that is not a number: {error}") from error
    if (np.diff(bars) < 0).any():
        order = np.argsort(bars)
        bars, values = bars[order], values[order]
    if not np.array_equal(columns, np.arange(len(panel.symbols))):
        aligned: np.ndarray = np.full((len(bars), len(panel.symbols)), absent, dtype)
        aligned[:, columns] = values
        return bars, aligned
    if values.flags.f_contiguous and not values.flags.c_contiguous:  # as pandas usually stores a table
        return bars, copy_in_tiles(readonly(values.T))
    return bars, np.array(values, order="C")
