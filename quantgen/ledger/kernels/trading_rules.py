"""What the market lets an order do: halts, price limits, caps on volume, bans on shorts, and T+1."""

import numpy as np

from quantgen.core.jit import kernel
from quantgen.core.scalars import choose
from quantgen.ledger.kernels.state import LIMIT_DOWN, LIMIT_UP, OPEN, Account, Orders, Tape, Terms
from quantgen.ledger.kernels.valuation import is_margined, is_quote, sellable, share_value


@kernel(inline=True, allocates=False)
def bound_orders(t: int, tape: Tape, terms: Terms, account: Account, orders: Orders) -> None:
    """Bound each name's order by what the market would take at bar t."""
    count = len(account.units)
    for i in range(count):
        # A weight cannot size a contract at a price of 0, which can only be closed.
        sized = (tape.fill[t, i] != 0.0) | (orders.target[i] == 0.0)
        orders.high[i] = bound = np.inf if is_quote(i, tape.fill[t, i], account.specs) & sized else 0.0
        orders.low[i] = -bound
    if len(tape.halts):
        for i in range(count):
            halt = tape.halts[t, i]
            orders.high[i] = choose((halt == OPEN) | (halt == LIMIT_DOWN), orders.high[i], 0.0)
            orders.low[i] = choose((halt == OPEN) | (halt == LIMIT_UP), orders.low[i], 0.0)
    if terms.volume_share > 0.0:
        for i in range(count):
            cap = terms.volume_share * tape.volume[t, i] * share_value(i, account.price[i], account)
            cap = cap if cap > 0.0 else 0.0
            orders.high[i] = min(orders.high[i], cap)
            orders.low[i] = max(orders.low[i], -cap)
    if terms.no_shorts:
        for i in range(count):
            orders.low[i] = orders.low[i] if is_margined(i, account.specs) else max(orders.low[i], -orders.held[i])
    if terms.no_same_day_sales:
        for i in range(count):
            orders.low[i] = max(orders.low[i], -sellable(i, orders.bought[i], account.price[i], account))
    if terms.has_impact:
        for i in range(count):
            known = tape.impact[t, i] == tape.impact[t, i]  # a name without any volume so far has no depth to trade
            orders.impact[i] = tape.impact[t, i] if known else 0.0
            orders.high[i], orders.low[i] = choose(known, orders.high[i], 0.0), choose(known, orders.low[i], 0.0)
