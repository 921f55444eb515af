"""Orders as a rule gives them, and as the rows that the ledger works."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.errors import InputError, check_number, suggestion
from quantgen.ledger.kernels import state
from quantgen.ledger.kernels.resting import LEAST_SPLIT as LEAST_SPLIT
from quantgen.ledger.view import AccountView

NO_ORDERS = np.empty((0, len(state.ORDER_COLUMNS)))
_STATUSES = pd.Index(["open", "filled", "expired", "cancelled", "rejected"])
_TYPES = pd.Index(["market", "limit", "stop", "stop limit"])


@dataclass(frozen=True)
class Order:
    """An order that a `Rule` places at a close. docs/guide/orders.md says how each kind fills.

    >>> qg.Order("XOM", 200, limit=87.0, bars=3)

    Without `limit` and `stop` it is a market order, and fills as the strategy's `fill` says. The others rest from the
    next bar on. A purchase never borrows cash, unless the symbol has a margin.

    Args:
        quantity: real shares or contracts, negative to sell. It is rounded down to whole lots.
        weight: in place of a quantity, its value as a share of equity at this close. It is a trade, not a target.
        limit, stop: prices as traded, on the scale of `raw_close`.
        bars: how many of the symbol's own bars it lasts. None lasts until it is cancelled.
        reduce_only: it fills only as far as it closes a position, so that of two exits the second does nothing.
    """

    symbol: str
    quantity: float | None = None
    _: KW_ONLY
    weight: float | None = None
    limit: float | None = None
    stop: float | None = None
    bars: int | None = 1
    reduce_only: bool = False

    def __post_init__(self) -> None:
        if (self.quantity is None) == (self.weight is None):
            raise InputError(f"An order for {self.symbol} takes a quantity or a weight=, and not both.")
        for name in ("quantity", "weight", "limit", "stop"):
            if (value := getattr(self, name)) is not None:
                check_number(f"The {name} of an order for {self.symbol}", value)
        if self.bars is not None:
            check_number(f"The bars of an order for {self.symbol}", self.bars, at_least=1, whole=True)


def order_rows(orders: Iterable[Order], columns: Mapping[str, int], bar: int, account: AccountView) -> np.ndarray:
    """Rows of `Plan.orders` for orders that are placed at this bar's close. One for nothing is left out."""
    rows, equity = [], None
    for order in orders:
        if not isinstance(order, Order):
            raise InputError(f"returned a list with a {type(order).__name__} in it. A list holds qg.Order objects.")
        if (column := columns.get(order.symbol)) is None:
            raise InputError(f"ordered {order.symbol!r}, which the panel lacks.{suggestion(order.symbol, columns)}")
        levels = [np.nan if level is None else level for level in (order.limit, order.stop)]
        if not account.is_margined(column) and (levels[0] <= 0 or levels[1] <= 0):
            raise InputError(f"ordered {order.symbol} at a price that is not above 0.")
        shares = order.quantity
        if order.weight is not None:
            equity = account.equity if equity is None else equity
            if not (value := account.share_value(column)) > 0:
                raise InputError(f"ordered {order.symbol} by weight, and it has no price to size that on.")
            shares = order.weight * equity / value
        if shares:
            life, scale = order.bars or np.inf, account.account.scale[column]
            rows.append((bar, column, shares, *levels, life, order.reduce_only, scale, np.inf))
    return np.array(rows, float).reshape(-1, len(state.ORDER_COLUMNS))


class OrderBook:
    """All the orders of a run. Its `table` has room to spare, in rows that are never placed."""

    def __init__(self) -> None:
        self.table, self.count = NO_ORDERS, 0

    def cancel(self, open_rows: np.ndarray, columns: tuple[int, ...], bar: int) -> None:
        """Withdraw those of these rows that are for one of the `columns`, where -1 stands for all."""
        named = np.isin(self.table[open_rows, state.SYMBOL], columns) | (-1 in columns)
        self.table[open_rows[named], state.CANCELLED] = bar

    def uncancelled(self) -> np.ndarray:
        """The rows that were placed and not withdrawn."""
        placed = self.table[: self.count]
        return placed[np.isinf(placed[:, state.CANCELLED])]

    def enter(self, rows: np.ndarray) -> None:
        """Add new orders."""
        count = self.count
        if (room := count + len(rows)) > len(self.table):
            self.table = np.vstack([self.table[:count], np.full((max(2 * room, 64) - count, rows.shape[1]), np.inf)])
        self.table[count:room], self.count = rows, room


def orders_table(rows: np.ndarray, panel: Panel) -> pd.DataFrame:
    """Rows of orders with the panel's labels: date, symbol, type, shares, limit, stop, bars and reduce_only."""
    limit, stop = rows[:, state.LIMIT], rows[:, state.STOP]
    return pd.DataFrame(
        {
            "date": panel.dates.take(rows[:, state.PLACED].astype(np.intp)),
            "symbol": panel.symbols.take(rows[:, state.SYMBOL].astype(np.intp)),
            "type": _TYPES.take((limit == limit) + 2 * (stop == stop)),
            "shares": rows[:, state.SHARES],
            "limit": limit,
            "stop": stop,
            "bars": rows[:, state.LIFE],
            "reduce_only": rows[:, state.REDUCES] != 0,
        }
    )


def rows_of(table: pd.DataFrame, panel: Panel, bar: int | np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The inverse, for orders that count as placed at this bar, where a share is `scale` units."""
    columns = panel.symbols.get_indexer(table["symbol"])
    numbers = [table[name].to_numpy(float) for name in ("shares", "limit", "stop", "bars", "reduce_only")]
    return np.column_stack(np.broadcast_arrays(bar, columns, *numbers, scale[columns], np.inf))[columns >= 0]


def still_open(resting: np.ndarray, count: int, panel: Panel) -> tuple[pd.DataFrame, np.ndarray]:
    """The first `count` orders that a run took up, as they now stand, and which of them are open."""
    return orders_table(resting[:count], panel), resting[:count, state.STATUS] == state.RESTING


def statuses(resting: np.ndarray) -> pd.Index:
    """What became of each order, in words."""
    return _STATUSES.take(resting[:, state.STATUS].astype(np.intp))
