"""Trading one name outside a rebalance: for a stop, an order, a roll or a margin call, or because the day ends."""

import numpy as np

from quantgen.core.jit import kernel
from quantgen.core.scalars import int64, is_price, latest_price
from quantgen.ledger.kernels.fills import record_block, record_fill
from quantgen.ledger.kernels.sizing import concession_on, fee_on, in_lots, order_size, taxes_at
from quantgen.ledger.kernels.state import (
    BOUGHT_TODAY,
    BY_END_OF_DAY,
    LIMIT_DOWN,
    LIMIT_UP,
    NO_PRICE,
    NO_VOLUME,
    OPEN,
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
def market_takes(
    t: int, i: int, price: float, buys: bool, halt: int, tape: Tape, terms: Terms, account: Account, orders: Orders
) -> tuple[float, int]:
    """The most value that can be bought or sold, and why no more."""
    most, block = np.inf if buys else sellable(i, orders.bought[i], price, account), BOUGHT_TODAY
    if halt != OPEN and halt != (LIMIT_DOWN if buys else LIMIT_UP):
        return 0.0, halt
    if terms.has_impact and np.isnan(tape.impact[t, i]):
        return 0.0, NO_VOLUME
    if terms.volume_share > 0.0:
        cap = terms.volume_share * tape.volume[t, i] * share_value(i, price, account)
        if not cap >= most:
            return (cap if cap > 0.0 else 0.0), VOLUME_CAP
    return most, block


@kernel(inline=True, allocates=False)
def concession_at(t: int, i: int, order: float, price: float, tape: Tape, terms: Terms, account: Account) -> float:
    """What one order at bar t loses to the spread, slippage and impact."""
    impact = tape.impact[t, i] if terms.has_impact else 0.0
    return concession_on(i, abs(order), price, impact if impact == impact else 0.0, terms, account.specs)


@kernel(allocates=False)
def fill_order(
    t: int, i: int, why: tuple[int, int], deal: tuple[float, ...], terms: Terms, account: Account, records: Records
) -> None:
    """Book a `deal` of signed value, price and concession. `why` is its reason and its link."""
    order, price, concession = deal
    settle(i, price, account, account.specs)
    fee = fee_on(i, order, concession, price, taxes_at(t, terms), terms, account.specs)
    units = units_traded(i, order, exposure(i, price, account), price, account)
    executed = executed_price(i, price, order, concession, account.specs)
    record_fill(t, i, why[0], why[1], (units, executed, fee, concession, order + concession), account, records)
    account.units[i] += units
    sums = paid_for(i, order, account.specs), abs(order), fee, concession, 0
    enter_trades(t, account.equity[0], sums, account, records)


@kernel(allocates=False)
def close_position(
    t: int,
    i: int,
    price: float,
    reason: int,
    halt: int,
    tape: Tape,
    terms: Terms,
    account: Account,
    orders: Orders,
    records: Records,
) -> bool:
    """Close as much of one position as the market takes, and list the rest as blocked. Returns whether none is left."""
    held, one_share = exposure(i, price, account), share_value(i, price, account)
    most, block = market_takes(t, i, price, held < 0.0, halt, tape, terms, account, orders)
    order = -held
    if most < abs(held) * (1.0 - 1e-12):
        order = in_lots(-most if held > 0.0 else most, held, order_size(i, one_share, terms))
    if order != 0.0:
        deal = order, price, concession_at(t, i, order, price, tape, terms, account)
        fill_order(t, i, (reason, -1), deal, terms, account, records)
    if order != -held:
        record_block(t, i, block, -held - order, one_share, records)
    return order == -held


@kernel(inline=True, allocates=False)
def halt_at(t: int, i: int, halts: np.ndarray) -> int:
    return int64(halts[t, i]) if len(halts) else OPEN


@kernel(inline=True, allocates=False)
def shorts_are_due(t: int, tape: Tape, terms: Terms) -> bool:
    """Whether no short of shares may be held past the close of bar t."""
    return terms.no_overnight_shorts and t + 1 < len(tape.nights) and tape.nights[t + 1] > 0.0


@kernel(allocates=False)
def cover_shorts(t: int, tape: Tape, terms: Terms, account: Account, orders: Orders, records: Records) -> None:
    """Buy every short back at the close of bar t."""
    for i in range(len(account.units)):
        if account.units[i] < 0.0 and not is_margined(i, account.specs):
            halt = halt_at(t, i, tape.halts) if is_price(tape.close[t, i]) else NO_PRICE
            price = latest_price(tape.close[t, i], account.price[i])
            close_position(t, i, price, BY_END_OF_DAY, halt, tape, terms, account, orders, records)


@kernel(inline=True, allocates=False)
def drop_shorts(account: Account, orders: Orders) -> float:
    """Set the short targets in shares to 0. Returns the sum that they had."""
    dropped = 0.0
    for i in range(len(orders.target)):
        short = paid_for(i, min(orders.target[i], 0.0), account.specs)
        dropped += short
        orders.target[i] -= short
    return dropped
