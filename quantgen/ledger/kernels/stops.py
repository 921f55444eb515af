"""Stop orders inside the ledger, on adjusted prices, so that a split or a dividend triggers none."""

import numpy as np

from quantgen.core.jit import kernel
from quantgen.core.scalars import choose
from quantgen.ledger.kernels.closing import close_position, halt_at
from quantgen.ledger.kernels.state import (
    BARS,
    BY_STOP_LOSS,
    BY_TAKE_PROFIT,
    BY_TIME_STOP,
    BY_TRAILING_STOP,
    ENTERED,
    LOSS,
    PROFIT,
    TRAILING,
    Account,
    Orders,
    Plan,
    Records,
    Tape,
    Terms,
    Watch,
)
from quantgen.ledger.kernels.valuation import exposure, is_quote, paid_for

# A price that equals a level on paper must reach it, whichever way the level was rounded.
TOUCH = 1e-12
_GROSS, _GAIN, _PEAK = range(PROFIT + 1, PROFIT + 4)
GROUP_SUMS = _PEAK + 1


@kernel(inline=True, allocates=False)
def moved(price: float, fraction: float) -> float:
    """A price that is higher by this fraction of its size, also below zero."""
    return price * (1.0 + fraction * np.copysign(1.0, price))


@kernel(inline=True, allocates=False)
def _loss_level(entry: float, side: float, distance: float) -> float:
    return moved(entry, -side * distance) if distance > 0.0 else -side * np.inf


@kernel(inline=True, allocates=False)
def is_grouped(i: int, watch: Watch) -> bool:
    return len(watch.terms.groups) > 0 and watch.terms.groups[i] >= 0


@kernel(inline=True, allocates=False)
def _tighten(i: int, watch: Watch) -> None:
    """Bring a position's levels in to those that its entry and its distances give."""
    side, entry, distances = watch.side[i], watch.entry[i], watch.distances
    if side != 0.0 and not is_grouped(i, watch):
        fixed, trailing = (
            _loss_level(entry, side, distances[LOSS, i]),
            _loss_level(watch.peak[i], side, distances[TRAILING, i]),
        )
        favourable = _loss_level(entry, -side, distances[PROFIT, i])
        watch.lower[i] = max(watch.lower[i], max(fixed, trailing) if side > 0.0 else favourable)
        watch.upper[i] = min(watch.upper[i], favourable if side > 0.0 else min(fixed, trailing))


@kernel(inline=True, allocates=False)
def _side(i: int, account: Account) -> float:
    return np.float64(account.units[i] > 0.0) - np.float64(account.units[i] < 0.0)


@kernel(inline=True, allocates=False)
def arm_stop(known: int, i: int, price: float, account: Account, watch: Watch) -> None:
    """Set the levels of a new position from its fill, before costs, and from the distances `known` at that bar."""
    side = _side(i, account)
    if side != watch.side[i]:
        watch.side[i], watch.entry[i], watch.unfinished[i], watch.age[i] = side, price, 0, 0
        watch.peak[i] = 0.0 if is_grouped(i, watch) else price
        watch.lower[i], watch.upper[i] = -np.inf, np.inf
        for kind in range(BARS + 1):
            watch.distances[kind, i] = watch.terms.distances[
                min(max(known, 0), len(watch.terms.distances) - 1), kind, i
            ]
        _tighten(i, watch)


@kernel(allocates=False)
def arm_stops(known: int, account: Account, watch: Watch) -> None:
    """Likewise after a rebalance. Resizing a position does not move its levels."""
    for i in range(len(account.units)):
        if _side(i, account) != watch.side[i]:
            arm_stop(known, i, account.price[i], account, watch)


@kernel(inline=True, reorder=True, allocates=False)
def hold_back_stopped(row: int, terms: Terms, plan: Plan, account: Account, orders: Orders, watch: Watch) -> float:
    """Keep a stopped name out until its target leaves that side, or a fresh signal comes. Returns the weight held back.

    A signal at the close of the stop's own bar is fresh, unless it would also fill there.
    """
    held_back = 0.0
    for i in range(len(orders.target)):
        fresh = len(plan.fresh_bar) > 0 and plan.fresh_bar[row, i] + min(terms.lag, 1) > watch.stopped_bar[i]
        stays_out = (orders.target[i] * watch.locked[i] > 0.0) & ~(fresh & (orders.held[i] == 0.0))
        held_back += paid_for(i, orders.target[i], account.specs) if stays_out else 0.0
        watch.locked[i] = choose(stays_out, watch.locked[i], 0.0)
        orders.target[i] = choose(stays_out, 0.0, orders.target[i])
        orders.held[i] = choose(stays_out, 0.0, orders.held[i])
    return held_back


@kernel(allocates=False)
def stop_at_open(
    t: int, tape: Tape, terms: Terms, account: Account, orders: Orders, watch: Watch, records: Records
) -> None:
    """A gap through a level fills at the open, as does what is left of an earlier stop."""
    opens = watch.terms.open
    for i in range(len(account.units) if len(opens) else 0):
        price = opens[t, i]
        below, above = moved(price, -TOUCH) <= watch.lower[i], moved(price, TOUCH) >= watch.upper[i]
        if (below | above | (watch.unfinished[i] != 0)) and is_quote(i, price, account.specs):
            reason = _trigger(i, below == (watch.side[i] > 0.0), watch)
            _stop(t, i, price, reason, tape, terms, account, orders, watch, records)


@kernel(inline=True, allocates=False)
def bar_range(
    t: int, i: int, tape: Tape, lows: np.ndarray, highs: np.ndarray, specs: np.ndarray | None
) -> tuple[float, float, float]:
    """The low, the high and the close. The first two are stretched to hold the close, which stands in for either."""
    close = tape.close[t, i] if is_quote(i, tape.close[t, i], specs) else np.nan
    low, high = lows[t, i], highs[t, i]
    low, high = (low if is_quote(i, low, specs) else close), (high if is_quote(i, high, specs) else close)
    return (close if close < low else low), (close if close > high else high), close


@kernel(inline=True, allocates=False)
def sure_range(
    t: int, i: int, prices: tuple[float, float, float], side: float, specs: np.ndarray | None
) -> tuple[float, float, float]:
    """A bar's range for a position. If a limit order made it inside the bar, the best price may have come before."""
    if specs is None:
        return prices
    low, high, close = prices
    return prices if specs[ENTERED, i] != t else (low, close, close) if side > 0.0 else (close, high, close)


@kernel(allocates=False)
def stop_within_bar(
    t: int,
    columns: tuple[int, int],
    tape: Tape,
    terms: Terms,
    account: Account,
    orders: Orders,
    watch: Watch,
    records: Records,
) -> None:
    """A level inside the bar's range fills there, the loss first. Then the trailing levels follow the bar."""
    stops, specs = watch.terms, account.specs
    first = max(columns[0], 0)  # so that no index is tested for being negative
    for i in range(first, columns[1]):
        low, high, close = sure_range(t, i, bar_range(t, i, tape, stops.low, stops.high, specs), watch.side[i], specs)
        lowest, highest = moved(low, -TOUCH), moved(high, TOUCH)
        below, above = lowest <= watch.lower[i], highest >= watch.upper[i]
        if below | above | (watch.unfinished[i] != 0):
            is_loss = below if watch.side[i] > 0.0 else above
            level = watch.lower[i] if is_loss == (watch.side[i] > 0.0) else watch.upper[i]
            # Without an open, a bar that jumped the level has only its close to trade at.
            price = level if watch.unfinished[i] == 0 and lowest <= level <= highest else close
            if price == price and (watch.unfinished[i] == 0 or watch.stopped_bar[i] < t):
                _stop(t, i, price, _trigger(i, is_loss, watch), tape, terms, account, orders, watch, records)
    if (
        stops.trails and len(stops.distances) == 1 and not len(stops.groups)
    ):  # the usual case, in a loop that vectorises
        distance = stops.distances[0, TRAILING, 0]
        for i in range(first, columns[1]):
            low, high, _ = sure_range(t, i, bar_range(t, i, tape, stops.low, stops.high, specs), watch.side[i], specs)
            raised, lowered = moved(high, -distance), moved(low, distance)
            watch.lower[i] = choose((watch.side[i] > 0.0) & (raised > watch.lower[i]), raised, watch.lower[i])
            watch.upper[i] = choose((watch.side[i] < 0.0) & (lowered < watch.upper[i]), lowered, watch.upper[i])
    elif stops.trails:
        for i in range(first, columns[1]):
            low, high, _ = sure_range(t, i, bar_range(t, i, tape, stops.low, stops.high, specs), watch.side[i], specs)
            best = high if watch.side[i] > 0.0 else low
            if watch.side[i] * (best - watch.peak[i]) > 0.0 and not is_grouped(i, watch):
                watch.peak[i] = best
                _tighten(i, watch)


@kernel(allocates=False)
def stop_in_time(
    t: int, tape: Tape, terms: Terms, account: Account, orders: Orders, watch: Watch, records: Records
) -> None:
    """Close what has been held for its number of bars, at the price at which orders fill."""
    for i in range(len(account.units)):
        is_due = watch.age[i] >= watch.distances[BARS, i] > 0.0 and watch.unfinished[i] == 0
        if is_due and watch.side[i] != 0.0 and is_quote(i, tape.fill[t, i], account.specs):
            _stop(t, i, tape.fill[t, i], BY_TIME_STOP, tape, terms, account, orders, watch, records)


@kernel(inline=True, allocates=False)
def learn_distances(t: int, watch: Watch) -> None:
    """A position that opened before its formula had a value takes the first one that there is."""
    for i in range(len(watch.side) if len(watch.terms.distances) > 1 else 0):
        for kind in range(BARS + 1):
            if np.isnan(watch.distances[kind, i]):
                watch.distances[kind, i] = watch.terms.distances[t, kind, i]
                _tighten(i, watch)


@kernel(allocates=False)
def count_bar(t: int, tape: Tape, account: Account, watch: Watch) -> None:
    """Age each position whose market was open."""
    for i in range(len(account.units)):
        watch.age[i] += is_quote(i, tape.close[t, i], account.specs)


@kernel(allocates=False)
def stop_groups(t: int, account: Account, watch: Watch) -> None:
    """Give notice to every leg of a group whose joint return is at a level at this close, for the next bar."""
    groups, sums = watch.terms.groups, watch.sums
    for group in range(len(sums)):
        for column in range(GROUP_SUMS):
            sums[group, column] = np.inf if column == _PEAK else 0.0
    for i in range(len(groups)):
        if groups[i] >= 0 and account.units[i] != 0.0:
            size, own = abs(exposure(i, watch.entry[i], account)), sums[groups[i]]
            own[_GROSS] += size
            own[_GAIN] += size * watch.side[i] * (account.price[i] - watch.entry[i]) / abs(watch.entry[i])
            own[_PEAK] = min(own[_PEAK], watch.peak[i])
            for kind in range(PROFIT + 1):
                own[kind] += size * watch.distances[kind, i]
    for i in range(len(groups)):
        if groups[i] >= 0 and account.units[i] != 0.0:
            own, reason = sums[groups[i]], 0
            gain, slack = own[_GAIN], TOUCH * own[_GROSS]
            watch.peak[i] = max(own[_PEAK], gain / own[_GROSS])
            if 0.0 < own[LOSS] <= slack - gain:
                reason = BY_STOP_LOSS
            elif 0.0 < own[TRAILING] <= watch.peak[i] * own[_GROSS] - gain + slack:
                reason = BY_TRAILING_STOP
            elif 0.0 < own[PROFIT] <= gain + slack:
                reason = BY_TAKE_PROFIT
            if reason != 0 and watch.unfinished[i] == 0:
                watch.unfinished[i], watch.locked[i], watch.stopped_bar[i] = reason, watch.side[i], t


@kernel(inline=True, allocates=False)
def _trigger(i: int, is_loss: bool, watch: Watch) -> int:
    side = watch.side[i]
    level = watch.lower[i] if side > 0.0 else watch.upper[i]
    fixed = abs(level - _loss_level(watch.entry[i], side, watch.distances[LOSS, i])) <= TOUCH * abs(level)
    return BY_TAKE_PROFIT if not is_loss else BY_STOP_LOSS if fixed else BY_TRAILING_STOP


@kernel(inline=True, allocates=False)
def _stop(
    t: int,
    i: int,
    price: float,
    reason: int,
    tape: Tape,
    terms: Terms,
    account: Account,
    orders: Orders,
    watch: Watch,
    records: Records,
) -> None:
    """Close as much of one position as the market takes. The rest is tried again at every later bar."""
    if account.units[i] != 0.0:  # else delisted since the levels were set
        if watch.unfinished[i] == 0:
            watch.unfinished[i], watch.locked[i] = reason, watch.side[i]
        watch.stopped_bar[i] = t
        halt = halt_at(t, i, tape.halts if reason == BY_TIME_STOP else watch.terms.halts)
        close_position(t, i, price, watch.unfinished[i], halt, tape, terms, account, orders, records)
    arm_stop(t, i, price, account, watch)
