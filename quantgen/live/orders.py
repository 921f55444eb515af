"""From targets to orders: the ledger's preview of the next bar, as a table with ids."""

import base64
import hashlib
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from quantgen import storage
from quantgen.data import Panel
from quantgen.ledger.orders import NO_ORDERS, orders_table, rows_of
from quantgen.ledger.plan import Decisions
from quantgen.ledger.run import Ledger
from quantgen.ledger.stops import StopLevels
from quantgen.live.account import Book
from quantgen.live.day_folder import order_keys
from quantgen.live.rolls import Contracts
from quantgen.live.targets import cap_unborrowable, holding

_SIDES = ("sell", "short", "cover", "buy")  # what brings in cash comes first


@dataclass(frozen=True, eq=False)
class Trades:
    """The day's trading. Arrays are by symbol.

    Attributes:
        shares: to buy, or if negative to sell.
        costs: fees and slippage, as the strategy's `Costs` foresee them.
        blocked: what is wanted and not ordered: symbol, shares and reason.
        locked, unsettled: the ledger's state once the orders have filled.
        resting: the rows of a rule's orders that are open on the trade date.
        own: the part of `shares` that comes from the market orders among those.
    """

    targets: np.ndarray
    shares: np.ndarray
    costs: float
    blocked: pd.DataFrame
    locked: np.ndarray
    unsettled: np.ndarray
    resting: np.ndarray = field(default_factory=NO_ORDERS.copy)
    own: np.ndarray | float = 0.0

    @classmethod
    def none(cls, book: Book, locked: np.ndarray, unsettled: np.ndarray) -> "Trades":
        """A day on which the holdings are the targets."""
        blocked = pd.DataFrame({"symbol": pd.array([], "str"), "shares": [], "reason": pd.array([], "str")})
        return cls(book.weights, np.zeros(len(locked)), 0.0, blocked, locked, unsettled)


def size_orders(
    plan: Decisions, ledger: Ledger, book: Book, levels: StopLevels | None, unsettled: np.ndarray
) -> Trades:
    """Round to lots, and shrink purchases to what the account can pay for, exactly as a backtest does."""
    unborrowed, closed = cap_unborrowable(plan, book), book.closed != ""
    account = book.account._replace(unsettled=unsettled, levels=levels)
    orders = ledger.preview(plan, account, closed)
    short, cut = np.flatnonzero(orders.reasons != ""), np.flatnonzero(unborrowed)
    unborrowed_shares = unborrowed[cut] * book.equity / book.worth(np.ones(len(closed)))[cut]
    blocked = pd.DataFrame(
        {
            "symbol": ledger.venue.panel.symbols[np.r_[short, cut]],
            "shares": np.r_[orders.blocked[short], unborrowed_shares],
            "reason": pd.array(
                [*np.where(closed, book.closed, orders.reasons)[short], *["no borrow"] * len(cut)], "str"
            ),
        }
    )
    return Trades(
        targets=plan.weights[0],
        shares=orders.shares,
        costs=orders.costs,
        blocked=blocked,
        locked=orders.locked,
        unsettled=orders.unsettled,
    )


def with_orders(trades: Trades, rows: np.ndarray, ledger: Ledger, book: Book) -> Trades:
    """The trades with a rule's own orders. Its market orders are cut to what the account can bear, as in a backtest."""
    if not len(rows):
        return trades
    table = orders_table(rows, ledger.venue.panel)
    columns = ledger.venue.panel.symbols.get_indexer(table["symbol"])
    table["reduce_only"] |= book.no_borrow[columns] & (table["shares"] < 0)
    rows, at_market = rows_of(table, ledger.venue.panel, 0, np.ones(len(book.shares))), table[table["type"] == "market"]
    after = replace(book, shares=book.shares + trades.shares, cash=book.cash - _outlay(book, trades))
    decision = holding(after, np.zeros(len(book.shares), bool))
    decision.active[0] = False
    decision.orders.enter(rows_of(at_market, ledger.venue.panel, 0, np.ones(len(book.shares))))
    own = size_orders(decision, ledger, after, None, trades.unsettled)
    shares, blocked = trades.shares + own.shares, pd.concat([trades.blocked, own.blocked], ignore_index=True)
    targets = np.where(own.shares != 0, np.nan_to_num(book.worth(book.shares + shares)) / book.equity, trades.targets)
    return replace(
        trades,
        targets=targets,
        shares=shares,
        costs=trades.costs + own.costs,
        blocked=blocked,
        resting=rows,
        own=own.shares,
    )


def _outlay(book: Book, trades: Trades) -> float:
    return float(np.nansum(book.worth(trades.shares) * ~book.account.margined) + trades.costs)


def conditional_orders(
    resting: np.ndarray, ledger: Ledger, book: Book, ordered: np.ndarray, barred: np.ndarray
) -> pd.DataFrame:
    """The limit and stop orders to send for the trade date, in whole lots and with what each finds `held`.

    One that only reduces is for no more than there is once the market orders have filled. The names that
    are `barred` get none.
    """
    panel, terms = ledger.venue.panel, ledger.terms
    table = orders_table(resting, panel).loc[lambda table: table["type"] != "market"]
    if table.empty:
        return table.assign(held=0.0)
    columns, shares = panel.symbols.get_indexer(table["symbol"]), table["shares"].to_numpy()
    held, sides = (book.shares + ordered)[columns], np.sign(shares)
    no_shorts = (terms.no_shorts & ~book.account.margined)[columns] & (sides < 0)
    closable = np.maximum(-sides * held, 0.0)
    sizes = np.where(table["reduce_only"] | no_shorts, np.minimum(np.abs(shares), closable), np.abs(shares))
    steps = terms.order_sizes[columns, 1] if len(terms.order_sizes) else np.full(len(columns), terms.lot)
    whole = np.where(sizes >= closable, closable, 0.0)  # a position closes whole
    sizes = whole + np.where(
        steps > 0, np.floor((sizes - whole) / np.where(steps > 0, steps, 1) + 1e-9) * steps, sizes - whole
    )
    return table.assign(shares=sides * sizes, held=held)[(sizes > 0) & ~barred[columns]]


def closing_orders(symbols: pd.Index, after: np.ndarray, conditional: pd.DataFrame) -> pd.DataFrame:
    """Orders at the close for the most that can be held by then, on either side."""
    parts = []
    for side in (1, -1):
        adding = conditional[(conditional["shares"] * side > 0) & ~conditional["reduce_only"]]
        most = after + adding.groupby("symbol")["shares"].sum().reindex(symbols, fill_value=0.0).to_numpy()
        parts.append(pd.DataFrame({"symbol": symbols, "held": most, "shares": -most})[most * side > 0])
    return pd.concat(parts).assign(type="market on close", reduce_only=True)


def order_table(
    panel: Panel, book: Book, shares: np.ndarray, contracts: Contracts | None, conditional: pd.DataFrame | None
) -> pd.DataFrame:
    """One row for each order, with a flip split in two, and without ids.

    Only futures have the column contract, and only with `conditional` orders those that say how they fill.
    """
    legs = pd.DataFrame({"symbol": panel.symbols, "held": book.shares, "shares": shares, "price": book.prices})
    if contracts is not None:
        legs = contracts.legs(legs)
    if conditional is not None:
        known = legs.drop_duplicates("symbol", keep="last").set_index("symbol").drop(columns=["held", "shares"])
        own = conditional[["symbol", "held", "shares", "type", "limit", "stop", "reduce_only"]].join(known, on="symbol")
        legs = pd.concat(
            [legs.assign(type="market", limit=np.nan, stop=np.nan, reduce_only=False), own], ignore_index=True
        )
    legs = legs[legs["shares"] != 0].sort_values("symbol", kind="stable")
    held, shares = legs.pop("held").to_numpy(), legs.pop("shares").to_numpy()
    closing = np.clip(shares, -np.maximum(held, 0), -np.minimum(held, 0))
    opening = np.round(shares - closing, 10)
    quantities = np.array([-closing, -opening, closing, opening])
    sides, places = np.nonzero(quantities > 0)
    table = legs.iloc[places].reset_index(drop=True)
    table.insert(1, "side", pd.array(np.array(_SIDES)[sides], "str"))
    table.insert(2, "quantity", as_counts(quantities[sides, places]))
    return (
        table
        if conditional is None
        else table.sort_values(
            "type",
            key=lambda kinds: (kinds != "market") * 1 + (kinds == "market on close"),
            kind="stable",
            ignore_index=True,
        )
    )


def with_ids(
    orders: pd.DataFrame, trade_date: pd.Timestamp, title: str, issued: dict[tuple[str, ...], str]
) -> pd.DataFrame:
    """An id depends on the strategy, date, symbol, side, contract and type, and one that was `issued` stands.

    It does not depend on the quantity, so whoever keeps the ids that were sent can tell an order that comes again.
    """
    keys = order_keys(storage.csv_bytes(orders))
    ids = [
        issued.get(key) or _order_id(title, trade_date, symbol, "|".join(filter(None, _unusual(key))))
        for symbol, key in zip(orders["symbol"], keys, strict=True)
    ]
    orders = orders.copy()
    orders.insert(4, "id", pd.array(ids, "str"))
    return orders


def _unusual(key: tuple[str, ...]) -> tuple[str, ...]:
    _, side, contract, kind, number = key
    return side, contract, kind * (kind != "market"), number * (number != "0")


def as_counts(shares: np.ndarray) -> np.ndarray:
    """Integers unless there are fractions, since some brokers refuse "100.0"."""
    return shares.astype(np.int64) if (shares == np.rint(shares)).all() else shares


def _order_id(title: str, trade_date: pd.Timestamp, symbol: str, side: str) -> str:
    """Twenty letters and digits, which is all that some brokers take."""
    digest = hashlib.sha256(f"{title}|{symbol}|{side}".encode()).digest()
    return f"qg{trade_date:%Y%m%d}{base64.b32encode(digest).decode()[:10].lower()}"
