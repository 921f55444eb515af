"""Market, limit, stop and stop-limit orders, filled from the bar. What a bar leaves open goes against the trader."""

import numpy as np

from quantgen.core.jit import kernel
from quantgen.core.scalars import int64
from quantgen.ledger.kernels.closing import concession_at, fill_order, halt_at, market_takes
from quantgen.ledger.kernels.fills import record_block
from quantgen.ledger.kernels.margin import free_margin
from quantgen.ledger.kernels.sizing import DUST, fee_on, in_lots, order_size, taxes_at
from quantgen.ledger.kernels.state import (
    ADDED_AT,
    BY_LIMIT_ORDER,
    BY_MARKET_ORDER,
    BY_STOP_LIMIT_ORDER,
    BY_STOP_ORDER,
    CANCELLED,
    ENTERED,
    EXPIRED,
    FILLED,
    LIFE,
    LIMIT,
    LIVE,
    MARGIN,
    NO_CASH,
    NO_MARGIN,
    NO_SHORTS,
    PLACED,
    REDUCES,
    REJECTED,
    RESTING,
    SCALE,
    SHARES,
    STATUS,
    STOP,
    SYMBOL,
    TRIED,
    UNDER_A_LOT,
    WITHDRAWN,
    Account,
    Events,
    Orders,
    Plan,
    Records,
    Tape,
    Terms,
    Watch,
)
from quantgen.ledger.kernels.stops import TOUCH, arm_stop, bar_range, moved, stop_within_bar, sure_range
from quantgen.ledger.kernels.valuation import exposure, is_margined, is_quote, share_value, unit_value

# When orders are tried. Inside a bar, those that add to a position go before the stops, and the others after them.
AT_OPEN, ADDING, REDUCING, AT_CLOSE = range(4)
# A smaller step between raw and adjusted prices may as well be a cash dividend. This lets 6-for-5 count.
LEAST_SPLIT = 1.19


@kernel(allocates=False)
def take_up_orders(latest: int, plan: Plan, events: Events) -> None:
    """Take up what was placed, and drop what was cancelled, by the decisions up to bar `latest`."""
    resting, cursor = events.resting, events.cursor
    while cursor[0] < len(plan.orders) and plan.orders[cursor[0], PLACED] <= latest:
        for column in range(CANCELLED):
            resting[cursor[0], column] = plan.orders[cursor[0], column]
        resting[cursor[1], LIVE] = cursor[0]
        cursor[0] += 1
        cursor[1] += 1
    for place in range(cursor[1]):
        row = int64(resting[place, LIVE])
        events.specs[ADDED_AT, int64(resting[row, SYMBOL])] = np.nan
        if plan.orders[row, CANCELLED] <= latest and resting[row, STATUS] == RESTING:
            resting[row, STATUS] = WITHDRAWN


@kernel(allocates=False)
def follow_splits(account: Account, events: Events) -> None:
    """Restate open orders in the new shares, as brokers do. Ratios are in 120ths, which sheds a same-day dividend."""
    for place in range(events.cursor[1]):
        order = events.resting[int64(events.resting[place, LIVE])]
        scale = account.scale[int64(order[SYMBOL])]
        step = max(order[SCALE] / scale, scale / order[SCALE])
        if step > LEAST_SPLIT:
            ratio = (np.rint(120.0 * step) / 120.0) ** (1.0 if order[SCALE] > scale else -1.0)
            order[SHARES], order[LIMIT], order[STOP] = order[SHARES] * ratio, order[LIMIT] / ratio, order[STOP] / ratio
        order[SCALE] = scale


@kernel(allocates=False)
def age_orders(t: int, tape: Tape, events: Events) -> None:
    """Count bar t against each order whose market was open, and strike those that are over off the list."""
    resting, count = events.resting, 0
    for place in range(events.cursor[1]):
        row = resting[place, LIVE]
        order = resting[int64(row)]
        i, is_market = int64(order[SYMBOL]), np.isnan(order[LIMIT]) and np.isnan(order[STOP])
        if (
            order[STATUS] == RESTING
            and (order[PLACED] < t or is_market)
            and is_quote(i, tape.close[t, i], events.specs)
        ):
            order[LIFE] -= 1.0
            order[STATUS] = RESTING if order[LIFE] > 0.0 else EXPIRED
        if order[STATUS] == RESTING:
            resting[count, LIVE] = row
            count += 1
    events.cursor[1] = count


@kernel(inline=True, allocates=False)
def _reaches(price: float, level: float, side: float) -> bool:
    """Whether a price is at or beyond a level, upwards for a side of 1."""
    return side * moved(price, side * TOUCH) >= side * level


@kernel(inline=True, allocates=False)
def _price_within(order: np.ndarray, scale: float, prices: tuple[float, float, float]) -> float:
    """Where an order fills inside a bar, or NaN. A stop that is met is spent."""
    (low, high, close), side = prices, np.sign(order[SHARES])
    best, worst = (low, high) if side > 0.0 else (high, low)
    limit, stop = order[LIMIT] / scale, order[STOP] / scale
    if stop == stop:
        if not _reaches(worst, stop, side):
            return np.nan
        order[STOP] = np.nan
        price = stop if _reaches(best, stop, -side) else close  # a bar without an open may have jumped it
        if not side * price > side * limit:
            return price
        best = close  # any better price may have come before the stop was met
    if not _reaches(best, limit, -side):
        return np.nan
    return min(limit, high) if side > 0.0 else max(limit, low)


@kernel(inline=True, allocates=False)
def _price_at_open(order: np.ndarray, scale: float, price: float) -> float:
    """The open, if it is through the order's levels, or NaN."""
    side = np.sign(order[SHARES])
    if order[STOP] == order[STOP] and not _reaches(price, order[STOP] / scale, side):
        return np.nan
    order[STOP] = np.nan
    return price if np.isnan(order[LIMIT]) or _reaches(price, order[LIMIT] / scale, -side) else np.nan


@kernel(inline=True, allocates=False)
def _price(t: int, moment: int, order: np.ndarray, tape: Tape, terms: Terms, account: Account, events: Events) -> float:
    i, specs = int64(order[SYMBOL]), events.specs
    if np.isnan(order[LIMIT]) and np.isnan(order[STOP]):
        is_due = moment == (AT_CLOSE if terms.at_close else AT_OPEN) and is_quote(i, tape.fill[t, i], specs)
        return tape.fill[t, i] if is_due else np.nan
    if moment == AT_OPEN and len(events.open) and is_quote(i, events.open[t, i], specs):
        return _price_at_open(order, account.scale[i], events.open[t, i])
    reduces = order[SHARES] * account.units[i] < 0.0
    if moment == (REDUCING if reduces else ADDING):
        # An exit that the entry's own price is already through fills there.
        if reduces and np.isfinite(specs[ADDED_AT, i] + _price_at_open(order, account.scale[i], specs[ADDED_AT, i])):
            return specs[ADDED_AT, i]
        prices = sure_range(t, i, bar_range(t, i, tape, events.low, events.high, specs), account.units[i], specs)
        return _price_within(order, account.scale[i], prices)
    return np.nan


@kernel(allocates=False)
def work_orders(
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
    """Try each open order. At one price sales go first; inside a bar, stops go before limits."""
    is_inside = AT_OPEN < moment < AT_CLOSE
    for turn in range(2):
        for place in range(events.cursor[1]):
            row = int64(events.resting[place, LIVE])
            order, placed = events.resting[row], plan.orders[row]
            i, is_first = int64(order[SYMBOL]), placed[STOP] == placed[STOP] if is_inside else order[SHARES] < 0.0
            if order[STATUS] != RESTING or is_first != (turn == 0) or order[TRIED] == t + 1:
                continue
            if order[REDUCES] != 0.0 and order[SHARES] * account.units[i] >= 0.0:
                continue
            price, before = _price(t, moment, order, tape, terms, account, events), account.units[i]
            if price != price:
                continue
            order[TRIED] = t + 1  # once a bar, or a cap on volume would count twice
            halt = halt_at(t, i, tape.halts if moment == AT_CLOSE else events.halts)
            _execute(t, row, price, halt, tape, terms, plan, account, orders, events, records)
            if moment < REDUCING and (account.units[i] - before) * account.units[i] > 0.0:
                events.specs[ADDED_AT, i] = price
            if moment == ADDING and account.units[i] != before and placed[LIMIT] == placed[LIMIT]:
                events.specs[ENTERED, i] = t
            if watch is not None and account.units[i] * before <= 0.0 and account.units[i] != before:
                watch.locked[i] = 0.0  # an order is a fresh signal
                arm_stop(t - min(terms.lag, 1) if moment == AT_CLOSE else t - 1, i, price, account, watch)
                if moment == REDUCING and account.units[i] != 0.0:  # it went over to the other side
                    events.specs[ENTERED, i] = t
                    stop_within_bar(t, (i, i + 1), tape, terms, account, orders, watch, records)


@kernel(inline=True, allocates=False)
def _concession(
    t: int, value: float, price: float, order: np.ndarray, tape: Tape, terms: Terms, account: Account
) -> float:
    """No fill is worse than its limit."""
    i = int64(order[SYMBOL])
    concession = concession_at(t, i, value, price, tape, terms, account)
    room = np.sign(value) * (order[LIMIT] / account.scale[i] - price)
    most = abs(value) / unit_value(i, price, account.specs) * unit_value(i, 1.0, account.specs) * max(room, 0.0)
    return concession if np.isnan(order[LIMIT]) else min(concession, most)


@kernel(inline=True, allocates=False)
def _affordable(
    t: int, value: float, price: float, order: np.ndarray, tape: Tape, terms: Terms, account: Account
) -> float:
    """The most of a purchase that cash pays for, costs included."""
    i, low, high = int64(order[SYMBOL]), 0.0, value
    for trial in range(60):
        size = 0.5 * (low + high) if trial else value
        concession = _concession(t, size, price, order, tape, terms, account)
        outlay = size + concession + fee_on(i, size, concession, price, taxes_at(t, terms), terms, account.specs)
        low, high = (size, high) if outlay <= account.cash[0] + DUST * account.equity[0] else (low, size)
        if low == value:
            break
    return low if low > 2.0 * DUST * account.equity[0] else 0.0


@kernel(allocates=False)
def _execute(
    t: int,
    row: int,
    price: float,
    halt: int,
    tape: Tape,
    terms: Terms,
    plan: Plan,
    account: Account,
    orders: Orders,
    events: Events,
    records: Records,
) -> None:
    """Fill what the market takes and the account can bear. What the market refuses rests on; the rest is rejected."""
    order, specs = events.resting[row], events.specs
    i, side = int64(order[SYMBOL]), np.sign(order[SHARES])
    held, one_share = exposure(i, price, account), share_value(i, price, account)
    closing, wanted = max(-side * held, 0.0), abs(order[SHARES]) * one_share
    if abs(wanted - closing) < 1e-9 * closing or (order[REDUCES] != 0.0 and wanted > closing):
        wanted = closing
    bearable, refusal = np.inf, UNDER_A_LOT
    if specs[MARGIN, i] > 0.0:
        bearable, refusal = closing + max(free_margin(account, specs) / specs[MARGIN, i] + closing, 0.0), NO_MARGIN
    elif side > 0.0 and not (events.borrows or is_margined(i, specs)):
        bearable, refusal = max(_affordable(t, wanted, price, order, tape, terms, account), closing), NO_CASH
    if side < 0.0 and terms.no_shorts and not is_margined(i, specs):
        bearable, refusal = closing, NO_SHORTS
    most, block = market_takes(t, i, price, side > 0.0, halt, tape, terms, account, orders)
    value = in_lots(side * min(wanted, bearable, most), held, order_size(i, one_share, terms))
    if value != 0.0:
        has_limit, has_stop = np.isfinite(plan.orders[row, LIMIT]), np.isfinite(plan.orders[row, STOP])
        limited, plain = (BY_STOP_LIMIT_ORDER, BY_STOP_ORDER) if has_stop else (BY_LIMIT_ORDER, BY_MARKET_ORDER)
        deal, before = (value, price, _concession(t, value, price, order, tape, terms, account)), account.units[i]
        fill_order(t, i, (limited if has_limit else plain, row), deal, terms, account, records)
        if terms.no_same_day_sales:
            orders.bought[i] += max(account.units[i] - max(before, 0.0), 0.0)
    order[SHARES] -= value / one_share
    missing = side * wanted - value
    if abs(missing) <= 1e-9 * wanted:
        order[STATUS] = FILLED
    elif most < min(wanted, bearable):
        record_block(t, i, block, missing, one_share, records)
    elif bearable < wanted or value == 0.0:
        record_block(t, i, refusal if bearable < wanted else UNDER_A_LOT, missing, one_share, records)
        order[STATUS] = REJECTED
    else:  # rounded to lots
        order[STATUS] = FILLED
