"""From fills to closed trades and open exposure, by matching them at average cost."""

from itertools import permutations

import numpy as np
import pandas as pd

from quantgen.core.jit import readonly
from quantgen.errors import DataError
from quantgen.tables import Table
from quantgen.tables.headers import key, role_of
from quantgen.tables.issues import Issues
from quantgen.traders import kernels, logs

_PRICES = """price fillprice execprice executionprice executedprice tradeprice dealprice px lastpx avgprice averageprice
    avgpx kurs preis 成交价 成交价格 成交均价"""
_LEGS = "positionside posside"
_MULTIPLIERS = "multiplier contractsize pointvalue"
_IN_MONEY = ("notional", "value", "usd", "stake", "einsatz", "成交额")
# What a table of fills adds to its rows until they are matched.
PARTS = ["fill price", "fill units", "fill leg"]


def price_column(table: Table) -> int | None:
    """The column that has the price of a fill."""
    return _column(table, _PRICES)


def fill_columns(table: Table, size: int) -> dict[str, np.ndarray]:
    """`PARTS` and the `size` in money. Units are times any multiplier, and a leg is 1 or -1 in a hedged account."""
    price = price_column(table)
    assert price is not None
    prices, stated = table.numbers(price), np.abs(table.numbers(size))
    units = stated / np.abs(prices) if any(word in key(table.names[size]) for word in _IN_MONEY) else stated
    amounts = [at for at, name in enumerate(table.names) if role_of(name, logs.NAMES) == "size"]
    for money, count in permutations([np.abs(table.numbers(at)) for at in amounts if table.kind(at) != "word"], 2):
        if np.isclose(money, count * np.abs(prices), rtol=0.01).mean() > 0.9:
            units = count  # a header alone does not tell them apart: Binance's quantity is money, and its qty is not
    if (multiplier := _column(table, _MULTIPLIERS)) is not None:
        units = units * np.nan_to_num(table.numbers(multiplier), nan=1.0)
    legs = np.zeros(len(prices))
    if (leg := _column(table, _LEGS)) is not None:
        labels = table.symbols(leg)
        legs = np.array([*(logs.SIDES.get(key(label), 0.0) for label in labels.categories), 0.0])[labels.codes]
    return dict(zip(PARTS, (prices, units, legs), strict=True)) | {"size": units * np.abs(prices)}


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


def _column(table: Table, keys: str) -> int | None:
    names = [key(name) for name in table.names]
    return next((names.index(each) for each in keys.split() if each in names), None)
