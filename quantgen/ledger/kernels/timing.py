"""The fast path for eight accounts at once, each of which times the same symbol. Sweeps on one asset run here.

It keeps totals in place of a journal, and gives up on an account that the fast path would hand to the ledger.
"""

import numpy as np

from quantgen.alpha.kernels.simd import (
    absolute,
    any_of,
    get,
    greatest,
    known,
    least,
    load_raw,
    put,
    splat,
    store,
    where,
)
from quantgen.core.jit import kernel
from quantgen.ledger.kernels.sizing import DUST

# Columns of the bars. SKIP is NaN where the schedule makes no decision, and else 0. BORROW is the night's rate.
FILL, CLOSE, SKIP, BLOCKED, BUY_FEE, SELL_FEE, EARNED, PAID, BORROW = range(9)
TOTALS = ("first", "sound", "turnover", "costs", "interest", "fills", "equity", "drawdown", "gross", "net")
_FIRST, _EQUITY = TOTALS.index("first"), TOTALS.index("equity")


@kernel(allocates=False)
def trade_symbol(
    weights: np.ndarray,
    bars: np.ndarray,
    lag: int,
    slippage: float,
    financed: bool,
    capital: float,
    marks: np.ndarray,
    totals: np.ndarray,
    column: int,
) -> None:
    """Trade `weights`, bars x 8. Writes equity and the position's value at each close, and `TOTALS` up to "fills".

    "first" is the bar of the first decision, and "sound" is 0 for an account that was given up.
    """
    first = splat(np.inf)
    for t in range(len(bars)):
        first = least(where(known(load_raw(weights, t, 0) + bars[t, SKIP]), t, np.inf), first)
        if not any_of(first > t):
            break
    cash, sound = splat(capital), splat(1.0)
    units = value = turnover = costs = interest = fills = splat(0.0)
    for t in range(len(bars)):
        if financed:
            bears = (first < t) & (absolute(cash) > 1e-10 * greatest(value, 0.0))
            earned = where(bears, cash * where(cash > 0.0, bars[t, EARNED], bars[t, PAID]), 0.0)
            borrow = least(value, 0.0) * -bars[t, BORROW]
            cash, interest, costs = cash + (earned - borrow), interest + earned, costs + borrow
        decided = np.uint64(max(t - lag, 0))
        target, held = load_raw(weights, decided, 0), units * bars[t, FILL]
        equity = cash + held
        excess = absolute(target * equity - held) - where(target == 0.0, 0.0, DUST * equity)
        if any_of(excess > 0.0) and t >= lag and bars[decided, SKIP] == 0.0:
            buys = target * equity > held
            fee_rate = where(buys, bars[t, BUY_FEE], -bars[t, SELL_FEE])
            slips = where(buys, slippage, -slippage)
            rate = slips + fee_rate * (1.0 + slips)
            left = (equity + rate * held) / (1.0 + rate * target)  # what remains after the order's own costs
            order = where(excess > 0.0, target * left - held, 0.0)
            order = where(absolute(order) > where(target == 0.0, 0.0, DUST * equity), order, 0.0)
            concession = order * slips
            paid = (order + concession) * fee_rate + concession
            units = where(order + held == 0.0, 0.0, units + order / bars[t, FILL])
            cash, costs = cash - (order + paid), costs + paid
            turnover += 0.5 * absolute(order) / equity
            fills += where(order == 0.0, 0.0, 1.0)
            fits = where(least(least(left, equity), rate * target + 0.5) > 0.0, 1.0 - bars[t, BLOCKED], 0.0)
            sound *= where(excess > 0.0, fits, 1.0)
        value = units * bars[t, CLOSE]
        put(marks, 2 * t, cash + value)
        put(marks, 2 * t + 1, value)
    for row, total in enumerate((first, sound, turnover, costs, interest, fills)):
        store(totals, row, column, total)


@kernel(allocates=False)
def read_marks(marks: np.ndarray, count: int, capital: float, totals: np.ndarray, column: int) -> None:
    """As `read_journal`. Slot t of `marks` becomes the return into bar t, which is NaN up to the first decision's."""
    first, equity = load_raw(totals, _FIRST, column), splat(capital)
    before = peak = equity
    per_before = per_peak = 1.0 / equity  # dividing is slow, so each equity is divided by once
    drawdown = gross = net = splat(0.0)
    for t in range(count):
        equity = get(marks, 2 * t)
        per_equity = 1.0 / equity
        share, started = get(marks, 2 * t + 1) * per_equity, first < t
        put(marks, t, where(started, (equity - before) * per_before, np.nan))
        before, per_before = where(started, equity, capital), where(started, per_equity, 1.0 / capital)
        gross, net = gross + absolute(share), net + share
        drawdown = least((equity - peak) * per_peak, drawdown)
        peak, per_peak = greatest(equity, peak), least(per_equity, per_peak)
    for row, total in enumerate((equity, drawdown, gross, net)):
        store(totals, _EQUITY + row, column, total)
