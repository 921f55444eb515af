"""The ledger, bar by bar."""

import numpy as np

from quantgen.core.jit import kernel
from quantgen.ledger.kernels.closing import close_position, cover_shorts, drop_shorts, halt_at, shorts_are_due
from quantgen.ledger.kernels.events import keep_share_counts, take_deposit, take_events, take_rates
from quantgen.ledger.kernels.fills import (
    any_shortfall,
    book_orders,
    finance,
    follow_scale,
    list_shortfalls,
    pay_delistings,
)
from quantgen.ledger.kernels.margin import call_margin, fit_margin
from quantgen.ledger.kernels.resting import (
    ADDING,
    AT_CLOSE,
    AT_OPEN,
    REDUCING,
    age_orders,
    follow_splits,
    take_up_orders,
    work_orders,
)
from quantgen.ledger.kernels.sizing import (
    DUST,
    fit_orders,
    leave_kept,
    off_target,
    on_target,
    open_orders,
    solve_orders,
    taxes_at,
)
from quantgen.ledger.kernels.state import (
    BY_END_OF_DAY,
    WAITING,
    Account,
    Events,
    Orders,
    Plan,
    Records,
    Tape,
    Terms,
    Watch,
)
from quantgen.ledger.kernels.stops import (
    arm_stops,
    count_bar,
    hold_back_stopped,
    learn_distances,
    stop_at_open,
    stop_groups,
    stop_in_time,
    stop_within_bar,
)
from quantgen.ledger.kernels.trading_rules import bound_orders
from quantgen.ledger.kernels.valuation import mark, paid_for


@kernel(allocates=False)
def advance(
    first_step: int,
    stop_step: int,
    tape: Tape,
    terms: Terms,
    plan: Plan,
    account: Account,
    orders: Orders,
    events: Events | None,
    watch: Watch | None,
    records: Records,
) -> int:
    """Run the steps from `first_step` up to `stop_step`. Returns the bar of ruin, or -1.

    Step 2t takes bar t from the previous close to the moment before its own; step 2t + 1 is its close. A rule that
    needs the holdings runs between two calls. Where `events` or `watch` is None, its part is compiled away.
    """
    for step in range(first_step, stop_step):
        t, closing = step >> 1, step & 1 == 1
        if not closing:
            _start_bar(t, tape, terms, plan, account, orders, events, watch, records)
        elif shorts_are_due(t, tape, terms):
            cover_shorts(t, tape, terms, account, orders, records)
            if watch is not None:
                arm_stops(t, account, watch)
        solvent = closing != terms.at_close or _trade(t, tape, terms, plan, account, orders, events, watch, records)
        if solvent and events is not None:
            _serve(t, AT_CLOSE if closing else AT_OPEN, tape, terms, plan, account, orders, events, watch, records)
        if solvent and not closing:
            if watch is not None:
                stop_within_bar(t, (0, len(account.units)), tape, terms, account, orders, watch, records)
            if events is not None and events.cursor[1]:
                work_orders(t, REDUCING, tape, terms, plan, account, orders, events, watch, records)
            if events is not None and events.has_margin and not events.ranged:
                call_margin(t, tape.close, False, tape, terms, account, orders, events, watch, records)
            if len(tape.delisting_bar):
                pay_delistings(t, tape, account, records)
        elif mark(t, tape.close if solvent else tape.fill, account, records) <= 0.0 or not solvent:
            return t
        elif watch is not None:
            if watch.terms.timed:
                count_bar(t, tape, account, watch)
            if len(watch.terms.groups):
                stop_groups(t, account, watch)
    return -1


@kernel(inline=True, allocates=False)
def _start_bar(
    t: int,
    tape: Tape,
    terms: Terms,
    plan: Plan,
    account: Account,
    orders: Orders,
    events: Events | None,
    watch: Watch | None,
    records: Records,
) -> None:
    """All that happens overnight, and the stops that the open has jumped."""
    if len(terms.interest) or len(terms.borrow):
        finance(t, tape, terms, account, records.journal)
    if terms.no_same_day_sales and tape.nights[t] > 0.0:
        for i in range(len(orders.bought)):
            orders.bought[i] = 0.0
    if events is not None:
        take_up_orders(t - max(terms.lag, 1), plan, events)
        if len(events.rates):
            take_rates(t, account, events, records)
        if len(events.table):
            take_events(2 * t, tape, terms, account, events, watch, records)
        if len(tape.raw_close):
            keep_share_counts(t, tape, account, events)
    if len(tape.raw_close):
        follow_scale(t, tape, account)
    if watch is not None:
        learn_distances(max(t - 1, 0), watch)
        stop_at_open(t, tape, terms, account, orders, watch, records)
    if events is not None:
        follow_splits(account, events)
        if events.has_margin and len(events.open):
            call_margin(t, events.open, False, tape, terms, account, orders, events, watch, records)


@kernel(allocates=False)
def _serve(
    t: int,
    moment: int,
    tape: Tape,
    terms: Terms,
    plan: Plan,
    account: Account,
    orders: Orders,
    events: Events,
    watch: Watch | None,
    records: Records,
) -> None:
    """What follows the rebalance at an open, up to the stops inside the bar; or what follows it at a close."""
    if moment == AT_CLOSE:
        take_up_orders(t - terms.lag, plan, events)
    if events.cursor[1]:
        work_orders(t, moment, tape, terms, plan, account, orders, events, watch, records)
    if moment == AT_OPEN:
        if len(events.table):
            take_events(2 * t + 1, tape, terms, account, events, watch, records)
        if events.cursor[1]:
            work_orders(t, ADDING, tape, terms, plan, account, orders, events, watch, records)
        if events.has_margin and events.ranged:
            call_margin(t, events.open, True, tape, terms, account, orders, events, watch, records)
        return
    for i in range(len(account.units) if len(events.day_ends) else 0):
        if events.day_ends[t, i] and account.units[i] != 0.0:
            halt = halt_at(t, i, tape.halts)
            close_position(t, i, tape.close[t, i], BY_END_OF_DAY, halt, tape, terms, account, orders, records)
    if watch is not None:
        arm_stops(t, account, watch)
    age_orders(t, tape, events)


@kernel(inline=True, allocates=False)
def _trade(
    t: int,
    tape: Tape,
    terms: Terms,
    plan: Plan,
    account: Account,
    orders: Orders,
    events: Events | None,
    watch: Watch | None,
    records: Records,
) -> bool:
    """The moment at which a bar's orders fill. Returns False, without trading, if no equity is left at its prices."""
    row, is_late = plan.row[t - terms.lag] if t >= terms.lag else -1, False
    if events is not None:
        if len(events.deposits) and events.deposits[t] != 0.0:
            take_deposit(t, tape, account, events, records)
        if row < 0 and events.waits:
            row, is_late = _waiting_row(t, tape, events.specs), True
    if watch is not None and watch.terms.timed:
        stop_in_time(t, tape, terms, account, orders, watch, records)
    if row < 0:
        return True
    equity, net, _ = open_orders(t, row, tape, plan, account, orders)
    if equity <= 0.0:
        return False
    if terms.at_close and shorts_are_due(t, tape, terms):
        net -= drop_shorts(account, orders)
    if watch is not None:
        net -= hold_back_stopped(row, terms, plan, account, orders, watch)
    leave_kept(row, plan, account, orders)
    if events is not None:
        net -= _leave_closed(t, row, is_late, equity, tape, terms, orders, events)
        if events.has_margin:
            net -= fit_margin(t, equity, account, orders, events.specs, records)
    if on_target(equity, orders):
        return True
    bound_orders(t, tape, terms, account, orders)
    taxes = taxes_at(t, terms)
    left, spent = solve_orders(equity, taxes, terms, account, orders)
    # Cash may go no lower than the targets imply, so a blocked sale funds no purchase.
    budget = account.cash[0] - min(0.0, left * (1.0 - net)) + DUST * equity
    if terms.lot > 0.0 or spent > budget:
        fit_orders(budget, DUST * equity, taxes, terms, account, orders)
    if any_shortfall(left, orders):
        list_shortfalls(t, left, tape, terms, account, orders, records)
    book_orders(t, equity, terms, account, orders, records)
    if watch is not None:
        arm_stops(t - min(terms.lag, 1), account, watch)
    return True


@kernel(inline=True, allocates=False)
def _waiting_row(t: int, tape: Tape, specs: np.ndarray) -> int:
    """The row of the plan for which a market has opened again, or -1."""
    for i in range(specs.shape[1]):
        if specs[WAITING, i] >= 0.0 and not np.isnan(tape.fill[t, i]):
            return int(specs[WAITING, i])
    return -1


@kernel(allocates=False)
def _leave_closed(
    t: int, row: int, is_late: bool, equity: float, tape: Tape, terms: Terms, orders: Orders, events: Events
) -> float:
    """Note whose market is closed, and in a late rebalance leave all others alone. Nothing opens as its day ends.

    Returns the weight of shares that is dropped.
    """
    specs, dropped = events.specs, 0.0
    for i in range(len(orders.target)):
        is_closed = np.isnan(tape.fill[t, i])
        if terms.at_close and len(events.day_ends) and events.day_ends[t, i]:
            dropped += paid_for(i, orders.target[i], specs)
            orders.target[i] = orders.held[i] = 0.0
        if is_late and (is_closed or specs[WAITING, i] < 0.0):
            orders.target[i] = orders.held[i] = 0.0
        else:
            specs[WAITING, i] = row if is_closed and off_target(orders.target[i], orders.held[i], equity) else -1
    return dropped
