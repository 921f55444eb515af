"""Entries in the books: fills, the orders that did not fill, interest and delistings."""

import numpy as np

from quantgen.core.jit import kernel
from quantgen.core.scalars import choose, int64, is_price, latest_price
from quantgen.ledger.kernels.sizing import charges, order_size, taxes_at
from quantgen.ledger.kernels.state import (
    BLOCKED_COUNT,
    BORROW,
    BOUGHT_TODAY,
    BY_DELISTING,
    BY_REBALANCE,
    CASH,
    DELISTED,
    FILL_COUNT,
    INCOME,
    INTEREST,
    LIMIT_DOWN,
    LIMIT_UP,
    LONG,
    NO_CASH,
    NO_PRICE,
    NO_SHORTS,
    NO_VOLUME,
    OPEN,
    REASON_COUNTS,
    UNDER_A_LOT,
    VOLUME_CAP,
    Account,
    Orders,
    Records,
    Tape,
    Terms,
)
from quantgen.ledger.kernels.valuation import (
    enter_trades,
    executed_price,
    exposure,
    is_margined,
    paid_for,
    sellable,
    settle,
    share_value,
    units_traded,
)


@kernel(inline=True, allocates=False)
def record_fill(
    t: int, i: int, reason: int, link: int, deal: tuple[float, ...], account: Account, records: Records
) -> None:
    """Count a fill and, in a detailed run, write it down. Call it before the holding changes.

    `deal` is its units, adjusted price, fee, slippage and value. The price and the value include the slippage.
    """
    if records.counts[FILL_COUNT] < len(records.fills):
        entry = records.fills[records.counts[FILL_COUNT]]
        entry[0], entry[1], entry[2], entry[5] = t, i, reason, account.scale[i]
        entry[3], entry[4], entry[6], entry[7], entry[8] = deal
        _record_further(i, link, entry, account, account.specs)
    records.counts[FILL_COUNT] += 1


@kernel(inline=True, allocates=False)
def _record_further(i: int, link: int, entry: np.ndarray, account: Account, specs: np.ndarray | None) -> None:
    if specs is None:
        return
    entry[9], entry[10], entry[11] = account.units[i], specs[INCOME, i], link
    specs[INCOME, i] = 0.0


@kernel(inline=True, allocates=False)
def record_block(t: int, i: int, reason: int, missing: float, one_share: float, records: Records) -> None:
    """Count the unfilled value of an order and, in a detailed run, write it down."""
    if records.counts[BLOCKED_COUNT] < len(records.blocked):
        entry = records.blocked[records.counts[BLOCKED_COUNT]]
        entry[0], entry[1], entry[2], entry[3] = t, i, reason, missing
        entry[4] = one_share if one_share > 0.0 else np.nan
    records.counts[BLOCKED_COUNT] += 1
    records.counts[REASON_COUNTS + reason] += 1


@kernel(allocates=False)
def record_orders(t: int, terms: Terms, account: Account, orders: Orders, records: Records) -> None:
    """Write down the fills of a detailed run, before the holdings change."""
    taxes, columns, count = taxes_at(t, terms), orders.allowed, 0
    for side in range(-1, 2, 2):  # sales go first. They are listed without a branch, which would be a coin toss
        for i in range(len(columns)):
            if count < len(columns):
                columns[count] = i
                count += orders.value[i] * side > 0.0
    for k in range(count):
        i = int64(columns[k])
        order = orders.value[i]
        fee, concession = charges(i, order, orders.impact[i], taxes, terms, account)
        units = units_traded(i, order, orders.held[i], account.price[i], account)
        price = executed_price(i, account.price[i], order, concession, account.specs)
        record_fill(t, i, BY_REBALANCE, -1, (units, price, fee, concession, order + concession), account, records)


@kernel(inline=True, allocates=False)
def units_after(i: int, order: float, held: float, account: Account) -> float:
    """The holding once an order has filled."""
    traded = units_traded(i, order, held, account.price[i], account)
    return account.units[i] + choose(order == 0.0, 0.0, traded)


@kernel(inline=True, reorder=True, allocates=False)
def book_orders(t: int, equity: float, terms: Terms, account: Account, orders: Orders, records: Records) -> None:
    """Fill every order at the account's current prices."""
    if len(records.fills):
        record_orders(t, terms, account, orders, records)
    spent = traded = fees = concessions = 0.0
    count, taxes = 0, taxes_at(t, terms)
    for i in range(len(orders.value)):
        order = orders.value[i]
        fee, concession = charges(i, order, orders.impact[i], taxes, terms, account)
        account.units[i] = units_after(i, order, orders.held[i], account)
        spent += paid_for(i, order, account.specs)
        traded += abs(order)
        fees += fee
        concessions += concession
        count += order != 0.0
    enter_trades(t, equity, (spent, traded, fees, concessions, count), account, records)
    if terms.no_same_day_sales:
        for i in range(len(orders.value)):
            is_purchase = (orders.value[i] > 0.0) & (account.units[i] > 0.0)
            units = units_traded(i, orders.value[i], orders.held[i], account.price[i], account)
            orders.bought[i] += min(units, account.units[i]) if is_purchase else 0.0


@kernel(inline=True, allocates=False)
def interest_due(t: int, rates: np.ndarray, journal: np.ndarray) -> float:
    """On the cash at the previous close. The rounding error that a fully invested account has for cash bears none."""
    if t == 0 or len(rates) == 0:
        return 0.0
    balance = journal[t - 1, CASH]  # 0 before the first bar
    rate = rates[t, 0 if balance > 0.0 else 1]
    return balance * rate if abs(balance) > 1e-10 * journal[t - 1, LONG] else 0.0


@kernel(inline=True, reorder=True, allocates=False)
def finance(t: int, tape: Tape, terms: Terms, account: Account, journal: np.ndarray) -> None:
    """Book the interest and borrow fees of the nights before bar t, unless that has been done."""
    if journal[t, INTEREST] != 0.0 or journal[t, BORROW] != 0.0:
        return
    cost = 0.0
    for i in range(len(terms.borrow) if tape.nights[t] > 0.0 else 0):
        cost -= min(exposure(i, account.price[i], account), 0.0) * terms.borrow[i]
    journal[t, INTEREST], journal[t, BORROW] = interest_due(t, terms.interest, journal) + 0.0, cost * tape.nights[t]
    account.cash[0] += journal[t, INTEREST] - journal[t, BORROW]


@kernel(allocates=False)
def pay_delistings(t: int, tape: Tape, account: Account, records: Records) -> None:
    """Turn the names delisted at bar t into cash, free of costs."""
    for entry in range(len(tape.delisting_bar)):
        i = entry % len(account.units) if tape.delisting_bar[entry] == t else -1
        if i >= 0 and account.units[i] != 0.0:
            last = latest_price(tape.close[t, i], account.price[i])
            payout = last * (1.0 + tape.delisting_return[entry])
            value = -exposure(i, payout, account)
            settle(i, payout, account, account.specs)
            record_fill(t, i, BY_DELISTING, -1, (-account.units[i], payout, 0.0, 0.0, value), account, records)
            enter_trades(t, 1.0, (paid_for(i, value, account.specs), 0.0, 0.0, 0.0, 0), account, records)
            account.units[i] = 0.0


@kernel(inline=True, allocates=False)
def _why_bounded(t: int, i: int, wanted: float, tape: Tape, terms: Terms, account: Account, orders: Orders) -> int:
    halt = tape.halts[t, i] if len(tape.halts) else OPEN
    if halt == DELISTED:
        return DELISTED
    if terms.no_shorts and wanted < 0.0 and orders.low[i] == -orders.held[i] and not is_margined(i, account.specs):
        return NO_SHORTS
    if not is_price(abs(tape.fill[t, i]) if is_margined(i, account.specs) else tape.fill[t, i]):
        return NO_PRICE
    if terms.has_impact and np.isnan(tape.impact[t, i]):
        return NO_VOLUME
    other_side = (halt == LIMIT_UP and wanted < 0.0) or (halt == LIMIT_DOWN and wanted > 0.0)
    if halt != OPEN and not other_side:
        return halt
    too_new = wanted < 0.0 and orders.low[i] == -sellable(i, orders.bought[i], account.price[i], account)
    return BOUGHT_TODAY if too_new else VOLUME_CAP


@kernel(allocates=False)
def list_shortfalls(
    t: int, left: float, tape: Tape, terms: Terms, account: Account, orders: Orders, records: Records
) -> None:
    """List the orders that fell short of their targets. Rounding counts only where it leaves no position at all."""
    noticeable = 1e-9 * left
    for i in range(len(orders.value)):
        wanted = orders.target[i] * left - orders.held[i]
        missing = wanted - orders.value[i]
        if not abs(missing) > noticeable:
            continue
        one_share = share_value(i, account.price[i], account)
        least, step = order_size(i, one_share, terms)
        if not orders.low[i] - noticeable <= wanted <= orders.high[i] + noticeable:
            reason = _why_bounded(t, i, wanted, tape, terms, account, orders)
            account.unsettled[i] = True
        elif abs(missing) >= (least if orders.value[i] == 0.0 or orders.value[i] == -orders.held[i] else step):
            reason = NO_CASH
            account.unsettled[i] = missing > 0.5 * orders.target[i] * left > 0.0
        elif orders.held[i] + orders.value[i] == 0.0:
            reason = UNDER_A_LOT
        else:
            continue
        record_block(t, i, reason, missing, one_share, records)


@kernel(inline=True, allocates=False)
def any_shortfall(left: float, orders: Orders) -> bool:
    """A quick look at whether `list_shortfalls` has anything to find."""
    count = 0
    for i in range(len(orders.value)):
        count += abs(orders.target[i] * left - orders.held[i] - orders.value[i]) > 1e-9 * left
    return count > 0


@kernel(allocates=False)
def follow_scale(t: int, tape: Tape, account: Account) -> None:
    """Take up the splits and dividends of bar t."""
    for i in range(len(account.units)):
        account.scale[i] = latest_price(tape.raw_close[t, i] / tape.close[t, i], account.scale[i])
