"""The ledger for as long as costs are in proportion to value and nothing stands in an order's way.

It keeps the same books as `loop.advance`, to which it leaves the rest of a run at the first step that needs more. It
is several times quicker to run and to compile.
"""

import numpy as np

from quantgen.core.jit import kernel
from quantgen.core.scalars import is_price
from quantgen.ledger.kernels.fills import finance, follow_scale, interest_due, record_orders, units_after
from quantgen.ledger.kernels.sizing import DUST, Taxes, off_target, on_target, open_orders, taxes_at
from quantgen.ledger.kernels.state import CASH, LONG, SHORT, Account, Orders, Plan, Records, Tape, Terms
from quantgen.ledger.kernels.valuation import enter_trades, exposure, mark

# What it applies, or hands over for at the right bar. Any other input that is set sends the whole run to the ledger.
_KNOWN = {
    Tape: {"close", "fill", "raw_close", "halts", "nights", "delisting_bar", "delisting_return"},
    Terms: {"fee", "taxes", "slippage", "borrow", "interest", "lag", "at_close"},
    Plan: {"weights", "row"},
    Account: {"cash", "equity", "units", "price", "scale", "unsettled"},
}
_UNKNOWN = {kind: [name for name in kind._fields if name not in known] for kind, known in _KNOWN.items()}  # type: ignore[attr-defined]


def is_plain(*inputs: Tape | Terms | Plan | Account) -> bool:
    """Whether nothing is set in these that the fast path does not know."""
    values = (getattr(given, name) for given in inputs for name in _UNKNOWN[type(given)])
    return not any(value.size if isinstance(value, np.ndarray) else value for value in values)


def advance_plainly(
    bars: slice, tape: Tape, terms: Terms, plan: Plan, account: Account, orders: Orders, records: Records
) -> int:
    """Run as many of these bars as it can, for an account without stops. Returns the first step that is left."""
    if not is_plain(tape, terms, plan, account):
        return 2 * bars.start
    stop = bars.stop
    if len(tape.halts) and (halted := tape.halts[bars].any(axis=1)).any():
        stop = bars.start + int(halted.argmax())
    if len(tape.delisting_bar):
        stop = int(tape.delisting_bar.min(initial=stop, where=tape.delisting_bar >= bars.start))
    rates, lone = np.empty((2, len(account.units))), len(account.units) == 1 or None  # None compiles its part away
    return _advance(bars.start, stop, tape, terms, plan, account, orders, records, rates, lone)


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
    lone: bool | None,
) -> int:
    buying, selling = rates[0], rates[1]  # the whole cost of an order over its signed value
    t, taxes, financed = first, (np.nan, np.nan), len(terms.interest) + len(terms.borrow) > 0
    while t < stop:
        if financed:
            finance(t, tape, terms, account, records.journal)
        if len(tape.raw_close):
            follow_scale(t, tape, account)
        row = plan.row[t - terms.lag] if t >= terms.lag else -1
        if row >= 0:
            equity, _, unpriced = open_orders(t, row, tape, plan, account, orders)
            if unpriced or equity <= 0.0:
                return 2 * t + terms.at_close
            if not on_target(equity, orders):
                buy_tax, sell_tax = taxes_at(t, terms)
                if buy_tax != taxes[0] or sell_tax != taxes[1]:
                    taxes = buy_tax, sell_tax
                    for i in range(len(buying)):
                        buying[i] = terms.slippage[i] + (terms.fee + buy_tax) * (1.0 + terms.slippage[i])
                        selling[i] = -terms.slippage[i] - (terms.fee + sell_tax) * (1.0 - terms.slippage[i])
                left = _left_after_costs(equity, orders.target, orders.held, buying, selling)
                if not left > 0.0:
                    return 2 * t + terms.at_close
                if len(records.fills):
                    for i in range(len(buying)):
                        orders.value[i] = _order(orders.target[i], orders.held[i], left, equity)
                    record_orders(t, terms, account, orders, records)
                traded = _trade(left, equity, taxes, terms, account, orders)
                enter_trades(t, equity, traded, account, records)
        if mark(t, tape.close, account, records) <= 0.0:
            return 2 * t + 1
        t += 1
        if lone is not None and not len(records.values):
            t = _sit_still(t, stop, tape, terms, plan, account, records.journal)
    return 2 * stop


@kernel(allocates=False)
def _sit_still(
    first: int, stop: int, tape: Tape, terms: Terms, plan: Plan, account: Account, journal: np.ndarray
) -> int:
    """Mark one symbol at each bar until there may be more to do, and return that bar. Timing rules seldom trade."""
    cash, lag = account.cash[0], terms.lag
    if len(terms.borrow) and account.units[0] < 0.0:
        return first
    for t in range(first, stop):
        if interest_due(t, terms.interest, journal) != 0.0:
            return t
        fill, close, row = tape.fill[t, 0], tape.close[t, 0], plan.row[t - lag] if t >= lag else -1
        held, value = exposure(0, fill, account), exposure(0, close, account)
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
    left: float, equity: float, taxes: Taxes, terms: Terms, account: Account, orders: Orders
) -> tuple[float, float, float, float, int]:
    """Change the holdings. Returns what `enter_trades` takes."""
    spent = traded = fees = concessions = 0.0
    count, to_buy, to_sell = 0, terms.fee + taxes[0], -terms.fee - taxes[1]
    for i in range(len(orders.held)):
        order = _order(orders.target[i], orders.held[i], left, equity)
        account.units[i] = units_after(i, order, orders.held[i], account)
        concession = abs(order) * terms.slippage[i]
        spent += order
        traded += abs(order)
        fees += (order + concession) * (to_buy if order > 0.0 else to_sell)
        concessions += concession
        count += order != 0.0
    return spent, traded, fees, concessions, count
