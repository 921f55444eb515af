"""From fills to closed trades and open exposure, by matching them at average cost."""

import numpy as np
import pandas as pd

from quantgen.core.jit import readonly
from quantgen.errors import DataError
from quantgen.tables.issues import Issues
from quantgen.traders import kernels
from quantgen.traders.fills import PARTS


def matched(rows: pd.DataFrame, issues: Issues) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The closed trades among rows that are indexed by file and row, and `TradeLog.exposure`.

    Rows without `PARTS` are closed trades already. A stated profit is kept, and tells a closing fill by not being 0.
    """
    is_fill = rows[PARTS[0]].notna().to_numpy()
    fills = rows[is_fill]
    traders = fills["trader"].cat.codes.to_numpy(np.int64)
    books = fills.groupby(
        [*fills.columns.intersection(["trader", "instrument"]), PARTS[2]], observed=True, dropna=False
    )
    prices, units, legs = fills[PARTS].to_numpy().T
    times, sides = fills["time"].to_numpy("M8[us]").view(np.int64), fills["side"].to_numpy()
    stated, books = fills["profit"].to_numpy(), books.ngroup().to_numpy(np.int64)
    # Within an instant, those that are known to open come first. The rest of the order never depends on the source's.
    closes = np.where(legs == 0, np.nan_to_num(stated) != 0, sides != legs)
    order = np.lexsort((stated, units, prices, -sides, closes, times, traders))
    found = np.empty((5, len(order)))
    terms = np.array([times, sides * units, prices, legs, stated], float)[:, order]
    kernels.match_fills(readonly(traders[order]), readonly(books[order]), readonly(terms), found)
    closed, profits, opened, exposure, unknown = found
    fills = fills.iloc[order]

    places = fills.index[unknown > 0]
    where = {"file": places.get_level_values(0), "row": places.get_level_values(1)}
    issues.add("closes a position from before the log", "that part is left out", **where)
    open_times = np.where(np.isnan(opened), np.datetime64("NaT"), np.nan_to_num(opened).round().astype("M8[us]"))
    trades = fills.assign(
        profit=profits, size=closed * np.abs(prices[order]), side=-fills["side"], open_time=open_times
    )
    trades = pd.concat([rows[~is_fill], trades[closed > 0]]).drop(columns=PARTS)
    if trades.empty:
        raise DataError(f"None of the {len(fills):,} fills closes a position, so no trader has a profit yet.")
    held = pd.DataFrame({"trader": fills["trader"].astype("str"), "time": fills["time"], "exposure": exposure})
    held = held.drop_duplicates(["trader", "time"], keep="last").sort_values(["trader", "time"])
    return trades, held.reset_index(drop=True)
