"""Units into money: what a position and a share are worth, and what a trade does to cash.

No other kernel multiplies units by a price. Orders are in money already.
"""

import numpy as np

from quantgen.core.jit import kernel
from quantgen.core.scalars import is_price, latest_price
from quantgen.ledger.kernels.state import (
    BORROW,
    CASH,
    FEES,
    FILL_COUNT,
    GROWN,
    INCOME,
    INTEREST,
    LONG,
    MARGIN,
    MARGIN_USED,
    MARGINED,
    NOTIONAL,
    POINT,
    SHORT,
    SLIPPAGE,
    TURNOVER,
    Account,
    Records,
)

# Orders are values, so a contract at a price of 0 must still have one.
LEAST_PRICE = 1e-12


@kernel(inline=True, allocates=False)
def is_margined(i: int, specs: np.ndarray | None) -> bool:
    """Whether it costs no cash, and settles its profit as it goes."""
    if specs is None:
        return False
    return specs[MARGINED, i] != 0.0


@kernel(inline=True, allocates=False)
def is_quote(i: int, price: float, specs: np.ndarray | None) -> bool:
    """Whether this is a price. A contract's may be zero or negative."""
    if specs is None:
        return is_price(price)
    return is_price(price) | ((specs[MARGINED, i] != 0.0) & (price == price))


@kernel(inline=True, allocates=False)
def paid_for(i: int, value: float, specs: np.ndarray | None) -> float:
    """The part of a value that changes hands in cash: all of it, or for a contract none."""
    if specs is None:
        return value
    return 0.0 if specs[MARGINED, i] != 0.0 else value


@kernel(inline=True, allocates=False)
def unit_value(i: int, price: float, specs: np.ndarray | None) -> float:
    """The size of one unit in money, which is never negative."""
    if specs is None:
        return price
    return max(abs(price), LEAST_PRICE * specs[MARGINED, i]) * specs[POINT, i]


@kernel(inline=True, allocates=False)
def exposure(i: int, price: float, account: Account) -> float:
    """The signed value of a position at this adjusted price."""
    return account.units[i] * unit_value(i, price, account.specs)


@kernel(inline=True, allocates=False)
def share_value(i: int, price: float, account: Account) -> float:
    """The value of one real share or contract."""
    return unit_value(i, price, account.specs) * account.scale[i]


@kernel(inline=True, allocates=False)
def worth(i: int, price: float, account: Account, specs: np.ndarray | None) -> float:
    """What a position adds to equity at this price: a share's value, or what a contract has yet to settle."""
    if specs is None:
        return account.units[i] * price
    return account.units[i] * (price - account.price[i] * specs[MARGINED, i]) * specs[POINT, i]


@kernel(inline=True, allocates=False)
def units_traded(i: int, order: float, held: float, price: float, account: Account) -> float:
    """The units that an order buys. One for all of `held` leaves exactly none, and whole contracts stay whole."""
    units, bought = account.units[i], order / unit_value(i, price, account.specs)
    if is_margined(i, account.specs) and abs(bought - np.rint(bought)) < 1e-12 * abs(bought):
        bought = np.rint(bought)
    return -units if order == -held else bought


@kernel(inline=True, allocates=False)
def executed_price(i: int, price: float, order: float, concession: float, specs: np.ndarray | None) -> float:
    """The price with the concession, which is against the trader also below zero."""
    if specs is None:
        return price * (1.0 + concession / order)
    return price + unit_value(i, price, specs) / specs[POINT, i] * concession / order


@kernel(inline=True, allocates=False)
def sellable(i: int, bought: float, price: float, account: Account) -> float:
    """The most value that may be sold of a position, of which `bought` units date from today."""
    older = account.units[i] - bought
    if bought == 0.0 or is_margined(i, account.specs):
        return np.inf
    return older * unit_value(i, price, account.specs) if older > 1e-9 * bought else 0.0


@kernel(inline=True, allocates=False)
def receive(i: int, amount: float, account: Account, specs: np.ndarray) -> None:
    """Book cash that a position brings in while it is held."""
    account.cash[0] += amount
    specs[INCOME, i] += amount


@kernel(inline=True, allocates=False)
def settle(i: int, price: float, account: Account, specs: np.ndarray | None) -> None:
    """Pay a contract's profit up to this price. The rate is the bar's throughout, so the parts add up to one sum."""
    if specs is None:
        return
    if specs[MARGINED, i] != 0.0 and price == price:
        receive(i, worth(i, price, account, specs), account, specs)
        account.price[i] = price


@kernel(inline=True, allocates=False)
def settle_all(t: int, quotes: np.ndarray, account: Account, specs: np.ndarray | None) -> None:
    if specs is None:
        return
    for i in range(len(account.units)):
        settle(i, quotes[t, i], account, specs)


@kernel(inline=True, allocates=False)
def enter_trades(
    t: int, equity: float, sums: tuple[float, float, float, float, int], account: Account, records: Records
) -> None:
    """Pay for trades: their net purchases, value traded, fees, price concessions and fills not yet counted."""
    spent, traded, fees, concessions, count = sums
    account.cash[0] -= spent + fees + concessions
    records.journal[t, TURNOVER] += 0.5 * traded / equity
    records.journal[t, FEES] += fees
    records.journal[t, SLIPPAGE] += concessions
    if not len(records.fills):
        records.counts[FILL_COUNT] += count


@kernel(inline=True, reorder=True, allocates=False)
def mark(t: int, quotes: np.ndarray, account: Account, records: Records) -> float:
    """Write bar t's line of the journal. A missing price leaves a position at its last one. Returns equity."""
    settle_all(t, quotes, account, account.specs)
    long = short = 0.0
    for i in range(len(account.units)):
        account.price[i] = price = latest_price(quotes[t, i], account.price[i])
        value = exposure(i, price, account)
        long += max(value, 0.0)
        short += min(value, 0.0)
    records.journal[t, CASH], records.journal[t, LONG], records.journal[t, SHORT] = account.cash[0], long, short
    if len(records.values):
        _record_positions(t, account, records.values, records.prices, records.shares)
    account.equity[0] = account.cash[0] + long + short - _mark_margin(t, account, account.specs, records.flows)
    return account.equity[0]


@kernel(inline=True, allocates=False)
def _mark_margin(t: int, account: Account, specs: np.ndarray | None, flows: np.ndarray) -> float:
    if specs is None:
        return 0.0
    notional = margin = 0.0
    for i in range(len(account.units)):
        value = exposure(i, account.price[i], account)
        notional += value * specs[MARGINED, i]
        margin += abs(value) * specs[MARGIN, i]
    flows[t, NOTIONAL], flows[t, MARGIN_USED] = notional, margin
    return notional


@kernel(allocates=False)
def _record_positions(t: int, account: Account, values: np.ndarray, prices: np.ndarray, shares: np.ndarray) -> None:
    for i in range(len(account.units)):
        values[t, i], prices[t, i] = exposure(i, account.price[i], account), account.price[i]
        shares[t, i] = account.units[i] / account.scale[i]


def value_account(close: np.ndarray, account: Account) -> tuple[np.ndarray, float]:
    """Each position's value, and equity, at one bar's closing prices."""
    values = np.empty(len(close))
    return values, _value(close, account, values)


def weights_held(close: np.ndarray, account: Account) -> np.ndarray:
    """Holdings as shares of equity at one bar's closing prices."""
    values, equity = value_account(close, account)
    return values / equity if equity > 0.0 else np.zeros(len(values))


@kernel(allocates=False)
def _value(close: np.ndarray, account: Account, values: np.ndarray) -> float:
    equity = account.cash[0]
    for i in range(len(close)):
        price = close[i] if is_quote(i, close[i], account.specs) else account.price[i]
        values[i] = exposure(i, price, account)
        equity += worth(i, price, account, account.specs)
    return equity


@kernel(allocates=False)
def read_journal(
    journal: np.ndarray, flows: np.ndarray, capital: float, curve: np.ndarray, growth: np.ndarray, returns: np.ndarray
) -> tuple[float, float, float, float, float, float]:
    """Write equity at each close, its `growth` without deposits, and the return into each close after the first.

    The first return is on capital. Returns the summed turnover, costs and interest, the mean gross and net exposure,
    and the deepest drawdown.
    """
    turnover = costs = interest = gross = net = 0.0
    peak, worst, before, stakes = capital, 1.0, capital, 1.0
    for t in range(len(journal)):
        long, short = journal[t, LONG], journal[t, SHORT]
        level = equity = journal[t, CASH] + long + short
        if len(flows):
            equity -= flows[t, NOTIONAL]
            stakes *= 1.0 + flows[t, GROWN]
            level = equity / stakes
        curve[t], growth[t] = equity, level
        if t:
            returns[t - 1], before = level / before - 1.0, level
        turnover += journal[t, TURNOVER]
        costs += journal[t, FEES] + journal[t, SLIPPAGE] + journal[t, BORROW]
        interest += journal[t, INTEREST]
        if equity > 0.0:
            gross += (long - short) / equity
            net += (long + short) / equity
        peak = max(peak, level)
        if level < worst * peak:
            worst = level / peak
    return turnover, costs, interest, gross / len(journal), net / len(journal), worst - 1.0
