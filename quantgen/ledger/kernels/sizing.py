"""From target weights to orders that the market allows and the account can pay for."""

import numpy as np

from quantgen.core.jit import kernel
from quantgen.core.scalars import choose, is_price, latest_price
from quantgen.ledger.kernels.state import (
    FEE,
    HALF_SPREAD,
    KEEP,
    MARGINED,
    PER_CONTRACT,
    POINT,
    RATE,
    SETTLE,
    Account,
    Orders,
    Plan,
    Tape,
    Terms,
)
from quantgen.ledger.kernels.valuation import exposure, is_margined, paid_for, settle_all, share_value, unit_value

# An order below this share of equity is rounding error, and would only attract a minimum fee.
DUST = 1e-12

Taxes = tuple[float, float]  # on purchases and on sales


@kernel(inline=True, allocates=False)
def taxes_at(t: int, terms: Terms) -> Taxes:
    """The taxes in force at bar t."""
    row = min(t, len(terms.taxes) - 1)
    return terms.taxes[row, 0], terms.taxes[row, 1]


@kernel(inline=True, allocates=False)
def concession_on(i: int, size: float, price: float, impact: float, terms: Terms, specs: np.ndarray | None) -> float:
    """What spread, slippage and impact take from an order of this size, in currency."""
    slippage = terms.slippage[i]
    concession = size * (min(slippage + impact * np.sqrt(size), 1.0) if terms.has_impact else slippage)
    if specs is None:
        return concession
    if specs[MARGINED, i] != 0.0:
        concession += size / unit_value(i, price, specs) * specs[HALF_SPREAD, i] * specs[POINT, i]
    return concession


@kernel(inline=True, allocates=False)
def fee_on(
    i: int, order: float, concession: float, price: float, taxes: Taxes, terms: Terms, specs: np.ndarray | None
) -> float:
    """Commission and tax on the value as executed. Contracts bear no tax."""
    executed, tax = abs(order + concession), taxes[1] if order < 0.0 else taxes[0]
    if specs is None:
        return max(executed * terms.fee, terms.min_fee) + executed * tax if order != 0.0 else 0.0
    fee = executed * specs[FEE, i]
    if specs[MARGINED, i] != 0.0:
        fee, tax = fee + abs(order) / unit_value(i, price, specs) * specs[PER_CONTRACT, i] * specs[RATE, i], 0.0
    return max(fee, terms.min_fee) + executed * tax if order != 0.0 else 0.0


@kernel(inline=True, allocates=False)
def charges(i: int, order: float, impact: float, taxes: Taxes, terms: Terms, account: Account) -> tuple[float, float]:
    """Fee and price concession of one order at the account's current price."""
    concession = concession_on(i, abs(order), account.price[i], impact, terms, account.specs)
    return fee_on(i, order, concession, account.price[i], taxes, terms, account.specs), concession


@kernel(inline=True, reorder=True, allocates=False)
def open_orders(
    t: int, row: int, tape: Tape, plan: Plan, account: Account, orders: Orders
) -> tuple[float, float, bool]:
    """Value the holdings at bar t's fill prices.

    Returns equity, the sum of the targets that cost cash, and whether a share that is held or wanted has no price.
    """
    settle_all(t, tape.fill, account, account.specs)
    held, net, unpriced = 0.0, 0.0, 0
    for i in range(len(account.units)):
        quote, units, weight = tape.fill[t, i], account.units[i], plan.weights[row, i]
        account.price[i] = price = latest_price(quote, account.price[i])
        orders.held[i] = value = exposure(i, price, account)
        orders.target[i] = weight = weight if weight == weight else 0.0
        held += paid_for(i, value, account.specs)
        net += paid_for(i, weight, account.specs)
        unpriced += (not is_price(quote)) & (abs(weight) + abs(units) > 0.0)
    return account.cash[0] + held, net, unpriced > 0


@kernel(inline=True, allocates=False)
def leave_kept(row: int, plan: Plan, account: Account, orders: Orders) -> None:
    """A name to be left untraded counts as neither held nor wanted, so it needs no order."""
    if len(plan.modes):
        for i in range(len(orders.held)):
            target, held = orders.target[i], orders.held[i]
            mode = plan.modes[row, i]
            kept = ((mode == KEEP) | ((mode == SETTLE) & ~account.unsettled[i])) & (target * held > 0.0)
            account.unsettled[i] = False
            orders.target[i], orders.held[i] = choose(kept, 0.0, target), choose(kept, 0.0, held)


@kernel(inline=True, allocates=False)
def off_target(target: float, held: float, equity: float) -> bool:
    """Whether a name needs an order. A target of NaN or 0 allows no dust."""
    return abs(target * equity - held) > DUST * equity if abs(target) > 0.0 else held != 0.0


@kernel(inline=True, allocates=False)
def on_target(equity: float, orders: Orders) -> bool:
    """Whether there is nothing to trade, as on most bars of a timing strategy."""
    for i in range(len(orders.held)):  # noqa: SIM110
        if off_target(orders.target[i], orders.held[i], equity):
            return False
    return True


@kernel(inline=True, reorder=True, allocates=False)
def solve_orders(equity: float, taxes: Taxes, terms: Terms, account: Account, orders: Orders) -> tuple[float, float]:
    """Size the orders on the equity that is left after their own costs. Returns that equity, and the cash needed.

    Newton's method on `left + cost(left) = equity`, kept inside a bracket because a minimum fee makes the cost jump.
    """
    dust = DUST * equity
    left, below, above, spent = equity, 0.0, equity, 0.0
    for _ in range(60):
        cost = slope = spent = 0.0
        for i in range(len(orders.value)):
            target = orders.target[i]
            wanted = target * left - orders.held[i]
            order = min(max(wanted, orders.low[i]), orders.high[i])
            order = order if (abs(order) > dust) | (target == 0.0) else 0.0
            orders.value[i] = order
            fee, concession = charges(i, order, orders.impact[i], taxes, terms, account)
            cost += fee + concession
            spent += paid_for(i, order, account.specs)
            worse = terms.slippage[i] + (1.5 * orders.impact[i] * np.sqrt(abs(order)) if terms.has_impact else 0.0)
            buying, selling = (terms.fee + taxes[0]) * (1.0 + worse), (terms.fee + taxes[1]) * (1.0 - worse)
            marginal = worse + buying if order > 0.0 else -worse - selling
            slope += target * marginal if order == wanted else 0.0
        spent += cost
        excess = left + cost - equity
        if abs(excess) <= 0.1 * dust or above - below <= 0.1 * dust:
            break
        below, above = (below, left) if excess > 0.0 else (left, above)
        left -= excess / (1.0 + slope)
        if not below < left < above:
            left = 0.5 * (below + above)
    return left, spent


@kernel(inline=True, allocates=False)
def order_size(i: int, one_share: float, terms: Terms) -> tuple[float, float]:
    """The values of a name's least order, and of each step above it."""
    if len(terms.order_sizes):
        return terms.order_sizes[i, 0] * one_share, terms.order_sizes[i, 1] * one_share
    return terms.lot * one_share, terms.lot * one_share


@kernel(inline=True, allocates=False)
def in_lots(order: float, held: float, sizes: tuple[float, float]) -> float:
    """Round towards no trade. A position closes whole, odd lot included, and its other side opens in lots."""
    least, step = sizes
    closes = (held + order) * held <= 0.0
    part = held + order if closes else order
    size = np.floor(abs(part) / step + 1e-9) * step
    size = size if size > least - 0.5 * step else 0.0
    rounded = (-size if part < 0.0 else size) - (held if closes else 0.0)
    return order if (step == 0.0) | (order == 0.0) else rounded


@kernel(reorder=True, allocates=False)
def _scale_buys(share: float, taxes: Taxes, terms: Terms, account: Account, orders: Orders) -> float:
    """Set the orders to all sales and this share of each purchase, in lots. Returns the cash needed."""
    spent = 0.0
    for i in range(len(orders.value)):
        order = orders.allowed[i] * (share if (orders.allowed[i] > 0.0) & ~is_margined(i, account.specs) else 1.0)
        order = in_lots(order, orders.held[i], order_size(i, share_value(i, account.price[i], account), terms))
        fee, concession = charges(i, order, orders.impact[i], taxes, terms, account)
        orders.value[i] = order
        spent += paid_for(i, order, account.specs) + fee + concession
    return spent


@kernel(allocates=False)
def fit_orders(budget: float, dust: float, taxes: Taxes, terms: Terms, account: Account, orders: Orders) -> None:
    """Round to lots, and shrink purchases pro rata until the cash needed is within `budget`. `dust` buys nothing."""
    for i in range(len(orders.value)):
        orders.allowed[i] = orders.value[i]
    most = _scale_buys(1.0, taxes, terms, account, orders)
    if most <= budget:
        return
    least = _scale_buys(0.0, taxes, terms, account, orders)
    if least >= budget - 2.0 * dust:
        return
    affordable, too_much, in_steps, in_fractions = 0.0, 1.0, False, False
    for i in range(len(orders.value)):
        if orders.allowed[i] > 0.0 and not is_margined(i, account.specs):
            has_lots = order_size(i, 1.0, terms)[1] > 0.0
            in_steps, in_fractions = in_steps | has_lots, in_fractions | (not has_lots)
    for trial in range(56 if in_fractions else 24):  # lots make the cost a staircase, with no finer answer to find
        # Otherwise it is nearly a straight line, which a few secants settle.
        part = 0.5 if in_steps or trial >= 8 else (budget - 0.005 * dust - least) / (most - least)
        share = affordable + part * (too_much - affordable)
        needed = _scale_buys(share, taxes, terms, account, orders)
        if needed > budget:
            too_much, most = share, needed
        elif needed >= budget - 0.01 * dust:
            return
        else:
            affordable, least = share, needed
    _scale_buys(affordable, taxes, terms, account, orders)
