"""The ledger for as long as costs are in proportion to value and nothing stands in an order's way.

It keeps the same books as `ledger.advance`, to which it leaves the rest of a run at the first step that needs more. It
is several times quicker to run and to compile.
"""

import numpy as np

from quantgen.kernels.accounts import CASH, LONG, SHORT, Account, Orders, Plan, Records, Tape, Terms
from quantgen.kernels.booking import enter_trades, follow_scale, mark, record_orders, units_after
from quantgen.kernels.jit import kernel
from quantgen.kernels.prices import is_price
from quantgen.kernels.sizing import DUST, off_target, on_target, open_orders


def advance_plainly(
    bars: slice, tape: Tape, terms: Terms, plan: Plan, account: Account, orders: Orders, records: Records
) -> int:
    """Run as many of these bars as it can, for an account without stops. Returns the first step that is left."""
    limited = terms.lot or terms.volume_share or not terms.shorts or len(plan.modes)
    if limited or terms.min_fee or terms.has_impact or len(terms.borrow) or len(terms.interest):
        return 2 * bars.start
    stop = bars.stop
    if len(tape.halts) and (halted := tape.halts[bars].any(axis=1)).any():
        stop = bars.start + int(halted.argmax())
    if len(tape.delisting_bar):
        stop = int(tape.delisting_bar.min(initial=stop, where=tape.delisting_bar >= bars.start))
    return _advance(bars.start, stop, tape, terms, plan, account, orders, records, np.empty((2, len(account.units))))


@kernel(allocates=False)
def _advance(
    first: int,
    stop: int,
    tape: Tape,
    terms: Terms,
    plan: Plan,
    account: Account,
    orders: Orders,
    records: Records,
    rates: np.ndarray,
) -> int:
    buying, selling = rates[0], rates[1]  # the whole cost of an order over its signed value
    for i in range(len(buying)):
        buying[i] = terms.slippage[i] + terms.fee * (1.0 + terms.slippage[i])
        selling[i] = -terms.slippage[i] - (terms.fee + terms.sell_tax) * (1.0 - terms.slippage[i])
    t = first
    while t < stop:
        if len(tape.raw_close):
            follow_scale(t, tape, account)
        row = plan.row[t - terms.lag] if t >= terms.lag else -1
        if row >= 0:
            equity, _, unpriced = open_orders(t, row, tape, plan, account, orders)
            if unpriced or equity <= 0.0:
                return 2 * t + terms.at_close
            if not on_target(equity, orders):
                left = _left_after_costs(equity, orders.target, orders.held, buying, selling)
                if not left > 0.0:
                    return 2 * t + terms.at_close
                if len(records.fills):
                    for i in range(len(buying)):
                        orders.value[i] = _order(orders.target[i], orders.held[i], left, equity)
                    record_orders(t, terms, account, orders, records)
                traded = _trade(left, equity, terms, account, orders)
                enter_trades(t, equity, traded, account, records)
        if mark(t, tape.close, account, records) <= 0.0:
            return 2 * t + 1
        t += 1
        if len(buying) == 1 and not len(records.units):
            t = _sit_still(t, stop, terms.lag, tape, plan, account, records.journal)
    return 2 * stop


@kernel(allocates=False)
def _sit_still(first: int, stop: int, lag: int, tape: Tape, plan: Plan, account: Account, journal: np.ndarray) -> int:
    """Mark one symbol at each bar until there may be more to do, and return that bar. Timing rules seldom trade."""
    cash, units = account.cash[0], account.units[0]
    for t in range(first, stop):
        fill, close, row = tape.fill[t, 0], tape.close[t, 0], plan.row[t - lag] if t >= lag else -1
        held, value = units * fill, units * close
        if not (is_price(fill) & is_price(close) & (cash + held > 0.0) & (cash + value > 0.0)):
            return t
        if row >= 0 and off_target(plan.weights[row, 0], held, cash + held):
            return t
        if len(tape.raw_close):
            follow_scale(t, tape, account)
        account.price[0] = close
        journal[t, CASH], journal[t, LONG], journal[t, SHORT] = cash, max(value, 0.0), min(value, 0.0)
    return stop


@kernel(inline=True, reorder=True, allocates=False)
def _left_after_costs(
    equity: float, target: np.ndarray, held: np.ndarray, buying: np.ndarray, selling: np.ndarray
) -> float:
    """Newton's method on `left + cost(left) = equity`, as in `solve_orders`. NaN if it does not settle."""
    left = equity
    for _ in range(12):
        cost = slope = 0.0
        for i in range(len(target)):
            order, to_buy, to_sell = target[i] * left - held[i], buying[i], selling[i]
            rate = to_buy if order > 0.0 else to_sell
            cost += rate * order
            slope += rate * target[i]
        excess = left + cost - equity
        if abs(excess) <= 0.1 * DUST * equity:
            return left
        left -= excess / (1.0 + slope)
    return np.nan


@kernel(inline=True, allocates=False)
def _order(target: float, held: float, left: float, equity: float) -> float:
    order = target * left - held
    return order if (abs(order) > DUST * equity) | (target == 0.0) else 0.0


@kernel(inline=True, reorder=True, allocates=False)
def _trade(
    left: float, equity: float, terms: Terms, account: Account, orders: Orders
) -> tuple[float, float, float, float, int]:
    """Change the holdings. Returns what `enter_trades` takes."""
    spent = traded = fees = concessions = 0.0
    count = 0
    for i in range(len(orders.held)):
        order = _order(orders.target[i], orders.held[i], left, equity)
        account.units[i] = units_after(order, account.units[i], orders.held[i], account.price[i])
        concession = abs(order) * terms.slippage[i]
        spent += order
        traded += abs(order)
        fees += (order + concession) * (terms.fee if order > 0.0 else -terms.fee - terms.sell_tax)
        concessions += concession
        count += order != 0.0
    return spent, traded, fees, concessions, count
