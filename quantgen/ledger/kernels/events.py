"""What befalls positions between trades: exchange rates, splits, dividends, rolls, funding and deposits."""

import numpy as np

from quantgen.core.jit import kernel
from quantgen.core.scalars import int64, latest_price
from quantgen.ledger.kernels.closing import concession_at, fill_order
from quantgen.ledger.kernels.fills import record_fill
from quantgen.ledger.kernels.sizing import order_size
from quantgen.ledger.kernels.state import (
    ACTION,
    BY_ROLL,
    BY_SPLIT,
    DEPOSITS,
    DIVIDENDS,
    EXCHANGE,
    EXCHANGE_GAIN,
    FUNDING,
    GROWN,
    LIMIT,
    LIVE,
    MULTIPLIER,
    PAYMENT,
    PAYS,
    POINT,
    RATE,
    STOP,
    SYMBOL,
    Account,
    Events,
    Records,
    Tape,
    Terms,
    Watch,
)
from quantgen.ledger.kernels.stops import is_grouped
from quantgen.ledger.kernels.valuation import exposure, is_quote, paid_for, receive, settle, unit_value, worth

# A vendor's adjusted closes are rounded, so their ratio to the traded ones wanders by this much with no action.
_VENDOR_NOISE = 0.002


@kernel(allocates=False)
def take_rates(t: int, account: Account, events: Events, records: Records) -> None:
    """Take up bar t's exchange rates, and note what they do to the shares that are held."""
    specs = events.specs
    for i in range(len(account.units)):
        rate = latest_price(events.rates[t, i], specs[RATE, i])
        gain = paid_for(i, exposure(i, account.price[i], account), specs) * (rate / specs[RATE, i] - 1.0)
        specs[EXCHANGE_GAIN, i] += gain
        records.flows[t, EXCHANGE] += gain
        specs[RATE, i], specs[POINT, i] = rate, rate * specs[MULTIPLIER, i]


@kernel(allocates=False)
def take_events(
    moment: int, tape: Tape, terms: Terms, account: Account, events: Events, watch: Watch | None, records: Records
) -> None:
    """Those of bar `moment // 2`: before its open at an even moment, and else after it."""
    t = moment >> 1
    for row in range(events.first[moment], events.first[moment + 1]):
        event = events.table[row]
        i = int64(event[1])
        if event[0] == PAYMENT:
            amount = -exposure(i, event[3], account) * event[2]
            receive(i, amount, account, events.specs)
            records.flows[t, FUNDING] += amount
        elif event[0] == ACTION:
            _take_action(t, i, event[2], event[3], tape, terms, account, events, records)
        else:
            _roll(t, i, event, tape, terms, account, records)
            _move_levels(i, event[2], event[3], events, watch)


@kernel(inline=True, allocates=False)
def _takes_cash(i: int, account: Account, events: Events) -> bool:
    return events.specs[PAYS, i] != 0.0 and (events.cash_dividends or account.units[i] < 0.0)


@kernel(allocates=False)
def keep_share_counts(t: int, tape: Tape, account: Account, events: Events) -> None:
    """Where dividends are paid in cash, nothing but a split changes the number of shares."""
    for i in range(len(account.units)):
        step = tape.raw_close[t, i] / tape.close[t, i] / account.scale[i]
        if abs(step - 1.0) < _VENDOR_NOISE and _takes_cash(i, account, events):
            account.units[i] *= step


@kernel(inline=True, allocates=False)
def _is_whole(shares: float) -> bool:
    """But for a vendor's rounding, as in a split of 3.000003."""
    return abs(shares - np.rint(shares)) < 0.005


@kernel(inline=True, allocates=False)
def _take_action(
    t: int,
    i: int,
    split: float,
    dividend: float,
    tape: Tape,
    terms: Terms,
    account: Account,
    events: Events,
    records: Records,
) -> None:
    """Sell the fraction that a split leaves of whole shares at the last close, and pay a dividend that goes in cash."""
    before, price = account.units[i] / account.scale[i], account.price[i]
    shares = before * split
    account.scale[i] /= split
    # Where any fraction is traded, only a holding that is exactly whole stays so.
    near = 0.005 if order_size(i, 1.0, terms)[1] >= 1.0 else 1e-9
    if split != 1.0 and abs(before - np.rint(before)) < near and not _is_whole(shares):
        shares = np.trunc(shares)
        units = shares * account.scale[i] - account.units[i]
        value = units * unit_value(i, price, events.specs)
        record_fill(t, i, BY_SPLIT, -1, (units, price, 0.0, 0.0, value), account, records)
        account.units[i] += units
        account.cash[0] -= value
    account.scale[i] = latest_price(tape.raw_close[t, i] / tape.close[t, i], account.scale[i])
    if _takes_cash(i, account, events):
        amount = shares * dividend * events.specs[POINT, i]
        receive(i, amount, account, events.specs)
        records.flows[t, DIVIDENDS] += amount
        account.units[i] = shares * account.scale[i]


@kernel(inline=True, allocates=False)
def _roll(t: int, i: int, event: np.ndarray, tape: Tape, terms: Terms, account: Account, records: Records) -> None:
    """Close the old contract and open as many of the new one, each at its own price and with its own costs."""
    contracts = account.units[i]
    for leg in range(2):
        price = event[2 + leg]
        order = (contracts if leg else -contracts) * unit_value(i, price, account.specs)
        settle(i, price, account, account.specs)
        if order != 0.0:
            deal = order, price, concession_at(t, i, order, price, tape, terms, account)
            fill_order(t, i, (BY_ROLL, 2 * int64(event[4]) + leg), deal, terms, account, records)
    account.units[i] = contracts


@kernel(inline=True, allocates=False)
def _move_levels(i: int, old: float, new: float, events: Events, watch: Watch | None) -> None:
    """Stops and resting orders go over to the new contract as the continuous series does."""
    ratio, shift = (new / old, 0.0) if old > 0.0 and new > 0.0 else (1.0, new - old)
    for place in range(events.cursor[1]):
        order = events.resting[int64(events.resting[place, LIVE])]
        if order[SYMBOL] == i:
            order[LIMIT], order[STOP] = order[LIMIT] * ratio + shift, order[STOP] * ratio + shift
    if watch is not None:
        watch.entry[i] = watch.entry[i] * ratio + shift
        watch.peak[i] = watch.peak[i] if is_grouped(i, watch) else watch.peak[i] * ratio + shift
        watch.lower[i], watch.upper[i] = watch.lower[i] * ratio + shift, watch.upper[i] * ratio + shift


@kernel(allocates=False)
def take_deposit(t: int, tape: Tape, account: Account, events: Events, records: Records) -> None:
    """Money comes and goes just before a bar's orders fill. Equity at those prices keeps it out of the returns."""
    equity = account.cash[0]
    for i in range(len(account.units)):
        price = tape.fill[t, i] if is_quote(i, tape.fill[t, i], events.specs) else account.price[i]
        equity += worth(i, price, account, events.specs)
    if equity > 0.0:
        account.cash[0] += events.deposits[t]
        for i in range(len(account.units)):  # so that a rule which trades only on changes resizes too
            account.unsettled[i] = True
        records.flows[t, DEPOSITS], records.flows[t, GROWN] = events.deposits[t], events.deposits[t] / equity
