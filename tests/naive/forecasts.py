"""A forecast lined up with a book's rows, a value for each row."""

import numpy as np

from quantgen.book.forecasts import forecasts_by_book


def align_forecast(forecast, rows):
    """The forecast that may be acted on just after each row; NaN before the first.

    A forecast may have been made from any row that bears its timestamp, so among one book's rows with that timestamp
    only the last gets it. Of several forecasts with one timestamp, the last counts.

    Args:
        rows: `time`, and `symbol` and `venue` if there are any, in the order in which they arrived.
    """
    aligned = np.full(len(rows), np.nan)
    for positions, times, made, values in forecasts_by_book(forecast, rows):
        # A row whose time runs backwards must not gain a forecast, nor let an earlier row keep one too soon.
        floor = np.minimum.accumulate(times[::-1])[::-1]
        is_last = np.append(floor[1:] > floor[:-1], True)
        known = np.searchsorted(made, floor + is_last)
        aligned[positions] = np.append(np.nan, values)[known]
    return aligned
