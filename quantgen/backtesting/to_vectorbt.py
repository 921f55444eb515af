"""A finished run as a vectorbt Portfolio."""

from typing import Any

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.instruments import has_instruments
from quantgen.errors import InputError, require
from quantgen.ledger.result import Run

_FINANCING_COLUMN = "(financing)"
_NEXT_TO_NOTHING = 1e-15  # vectorbt refuses a price of 0, which a total loss has


def portfolio_of(run: Run, panel: Panel) -> Any:
    """Built from order records rather than simulated again, since vectorbt's simulator cannot borrow cash."""
    if has_instruments(panel) or run.booked("deposits").any():
        raise InputError("vectorbt has no contracts, margin, second currency or deposits, so it cannot hold this run.")
    vectorbt = require("vectorbt", extra="vectorbt")
    enums = vectorbt.portfolio.enums
    prices = run.details.prices[run.bars]
    close = pd.DataFrame(np.where(prices > 0, prices, np.nan), panel.dates[run.bars], panel.symbols)
    fills, paid_out = _with_dividends(run, prices)
    orders = np.zeros(len(fills["bar"]), enums.order_dt)
    orders["idx"], orders["col"] = fills["bar"] - run.bars.start, fills["column"]
    orders["size"], orders["price"], orders["fees"] = np.abs(fills["units"]), fills["price"], fills["fee"]
    orders["side"] = np.where(fills["units"] > 0, enums.OrderSide.Buy, enums.OrderSide.Sell)

    financing = run.booked("borrow") - run.booked("interest") - paid_out
    if financing.any():  # one unit, had for nothing, whose price is the financing so far
        close[_FINANCING_COLUMN] = -financing.cumsum()
        unit = np.zeros(1, enums.order_dt)
        unit["col"], unit["size"], unit["side"] = len(panel.symbols), 1.0, enums.OrderSide.Buy
        orders = np.concatenate([unit, orders])
    orders["price"] = np.maximum(orders["price"], _NEXT_TO_NOTHING)
    orders["id"] = np.arange(len(orders))

    # vectorbt annualises over 365 days unless told otherwise, so a bar is declared to be that share of such a year.
    bar = pd.Timedelta(days=365) / panel.periods_per_year
    wrapper = vectorbt.ArrayWrapper.from_obj(close, freq=bar, group_by=True)
    call_order = np.tile(np.arange(close.shape[1]), (len(close), 1))
    return vectorbt.Portfolio(wrapper, close, orders, np.empty(0, enums.log_dt), run.capital, True, call_order)


def _with_dividends(run: Run, prices: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The fills, with a sale at the close for the units that a dividend in cash takes; and the cash left over."""
    fills, paid = run.fills, run.booked("dividends")
    if not paid.any():
        return fills, paid
    changes = np.diff(run.values / np.where(prices > 0, prices, 1.0), axis=0, prepend=0.0)
    np.subtract.at(changes, ((fills["bar"] - run.bars.start).astype(int), fills["column"].astype(int)), fills["units"])
    changes[np.abs(changes * prices) < 1e-12 * run.capital] = 0.0
    rows, columns = changes.nonzero()
    sales = {"bar": rows + run.bars.start, "column": columns, "units": changes[rows, columns]}
    sales |= {"price": prices[rows, columns], "fee": 0.0 * rows}
    order = np.argsort(np.append(fills["bar"], sales["bar"]), kind="stable")
    return {name: np.append(fills[name], sales[name])[order] for name in sales}, paid + (changes * prices).sum(axis=1)
