"""Margin: what a rebalance may open, and the call that closes everything."""

import numpy as np

from quantgen.core.jit import kernel
from quantgen.ledger.kernels.closing import close_position, halt_at
from quantgen.ledger.kernels.fills import record_block
from quantgen.ledger.kernels.state import (
    BY_LIQUIDATION,
    CALLS,
    MAINTENANCE,
    MARGIN,
    NO_MARGIN,
    Account,
    Events,
    Orders,
    Records,
    Tape,
    Terms,
    Watch,
)
from quantgen.ledger.kernels.stops import arm_stop, bar_range
from quantgen.ledger.kernels.valuation import exposure, is_quote, paid_for, share_value, worth


@kernel(allocates=False)
def fit_margin(t: int, equity: float, account: Account, orders: Orders, specs: np.ndarray, records: Records) -> float:
    """Shrink the targets that need margin until equity covers it. Returns the weight of shares that is dropped."""
    wanted = kept = dropped = 0.0
    for i in range(len(account.units)):
        wanted += specs[MARGIN, i] * abs(orders.target[i]) * equity
        kept += specs[MARGIN, i] * (abs(exposure(i, account.price[i], account)) - abs(orders.held[i]))
    if wanted > 0.0 and wanted + kept > equity * (1.0 + 1e-12):
        for i in range(len(account.units)):
            cut = orders.target[i] * (1.0 - max(equity - kept, 0.0) / wanted) if specs[MARGIN, i] > 0.0 else 0.0
            if cut != 0.0:
                orders.target[i] -= cut
                dropped += paid_for(i, cut, specs)
                record_block(t, i, NO_MARGIN, cut * equity, share_value(i, account.price[i], account), records)
    return dropped


@kernel(allocates=False)
def free_margin(account: Account, specs: np.ndarray) -> float:
    """Equity less the margin of what is held, at the last known prices."""
    free = account.cash[0]
    for i in range(len(account.units)):
        price = account.price[i]
        free += worth(i, price, account, specs) - specs[MARGIN, i] * abs(exposure(i, price, account))
    return free


@kernel(inline=True, allocates=False)
def _path(
    t: int, i: int, quotes: np.ndarray, ranged: bool, tape: Tape, account: Account, events: Events, watch: Watch | None
) -> tuple[float, float]:
    """A position's price at the start, and the worst that it meets before its stop."""
    start = quotes[t, i] if len(quotes) and is_quote(i, quotes[t, i], events.specs) else account.price[i]
    if not ranged:
        return start, start
    low, high, _ = bar_range(t, i, tape, events.low, events.high, events.specs)
    if watch is not None:
        low, high = max(low, watch.lower[i]), min(high, watch.upper[i])
    worst = low if account.units[i] > 0.0 else high
    return start, worst if (worst - start) * account.units[i] < 0.0 else start


@kernel(allocates=False)
def call_margin(
    t: int,
    quotes: np.ndarray,
    ranged: bool,
    tape: Tape,
    terms: Terms,
    account: Account,
    orders: Orders,
    events: Events,
    watch: Watch | None,
    records: Records,
) -> None:
    """Close all that needs margin if equity is below maintenance: at `quotes`, or if `ranged` on the way from them.

    A bar does not say when each name was at its worst, so all are taken to get there together.
    """
    specs, needed = events.specs, 0.0
    first = last = account.cash[0]
    for i in range(len(account.units)):
        if account.units[i] != 0.0:
            start, worst = _path(t, i, quotes, ranged, tape, account, events, watch)
            needed += specs[MAINTENANCE, i]
            first += worth(i, start, account, specs) - specs[MAINTENANCE, i] * abs(exposure(i, start, account))
            last += worth(i, worst, account, specs) - specs[MAINTENANCE, i] * abs(exposure(i, worst, account))
    if needed == 0.0 or min(first, last) >= -1e-9 * abs(account.equity[0]):
        return
    way = first / (first - last) if first > 0.0 else 0.0
    for i in range(len(account.units)):
        if account.units[i] != 0.0 and specs[MAINTENANCE, i] > 0.0 and not np.isnan(tape.close[t, i]):
            start, worst = _path(t, i, quotes, ranged, tape, account, events, watch)
            price, halt = start + way * (worst - start), halt_at(t, i, tape.halts)
            close_position(t, i, price, BY_LIQUIDATION, halt, tape, terms, account, orders, records)
            records.flows[t, CALLS] = 1.0
            if watch is not None:
                arm_stop(t, i, price, account, watch)
