"""What the ledger's kernels pass around.

Holdings are kept in *units* priced at the adjusted close, so that splits and dividends need no bookkeeping. A real
share is `scale` units. A future or a perpetual is kept in contracts at its traded price. Orders are signed values in
the account's currency, before costs. An array that does not apply is empty.

An account of plain shares has None for its `specs` and its `Events`, and all that reads those is compiled away.
"""

from typing import NamedTuple

import numpy as np

# What a plan asks of one name. KEEP leaves it untraded if it is held on its target's side. SETTLE does so too, unless
# it is `Account.unsettled`.
REBALANCE, KEEP, SETTLE = range(3)

# Why an order was not filled in full. The first six are also values of `Tape.halts`.
OPEN, NO_VOLUME, LIMIT_UP, LIMIT_DOWN, DELISTED, NO_RATE, NO_PRICE, NO_SHORTS, VOLUME_CAP, NO_CASH = range(10)
UNDER_A_LOT, NO_MARGIN, BOUGHT_TODAY = range(10, 13)

# Why a fill happened.
BY_REBALANCE, BY_DELISTING, BY_STOP_LOSS, BY_TRAILING_STOP, BY_TAKE_PROFIT, BY_END_OF_DAY, BY_TIME_STOP = range(7)
BY_ROLL, BY_LIQUIDATION, BY_SPLIT, BY_MARKET_ORDER, BY_LIMIT_ORDER, BY_STOP_ORDER, BY_STOP_LIMIT_ORDER = range(7, 14)

# Columns of `Records.journal`. SHORT is negative; INTEREST is positive when earned.
CASH, LONG, SHORT, TURNOVER, FEES, SLIPPAGE, BORROW, INTEREST = range(8)
JOURNAL_COLUMNS = ("cash", "long", "short", "turnover", "fees", "slippage", "borrow", "interest")

# Columns of `Records.flows`. NOTIONAL is the part of LONG and SHORT that was not paid for. GROWN is what a deposit
# adds to equity, as a fraction. The others are in currency, and all but MARGIN_USED are positive when received.
NOTIONAL, MARGIN_USED, FUNDING, DIVIDENDS, EXCHANGE, DEPOSITS, GROWN, CALLS = range(8)
FLOW_COLUMNS = ("notional", "margin", "funding", "dividends", "exchange", "deposits", "grown", "calls")

# Entries of `Records.counts`. From REASON_COUNTS on there is one per reason for a block.
FILL_COUNT, BLOCKED_COUNT, REASON_COUNTS = range(3)
COUNTS_WIDTH = REASON_COUNTS + BOUGHT_TODAY + 1

FILL_COLUMNS = ("bar", "column", "reason", "units", "price", "scale", "fee", "slippage", "value")
# With specs, a fill also has the units held before it, its position's INCOME, and the number of its order or roll leg.
FURTHER_FILL_COLUMNS = ("before", "income", "link")
BLOCKED_COLUMNS = ("bar", "column", "reason", "value", "share_value")

# Rows of `Account.specs`, whose columns are the symbols. MARGINED is 1 for what costs no cash. FEE is a fraction of
# value, PER_CONTRACT is in the symbol's currency, and HALF_SPREAD in points. PAYS is 1 where dividends are recorded.
MARGINED, MULTIPLIER, FEE, PER_CONTRACT, HALF_SPREAD, MARGIN, MAINTENANCE, PAYS = range(8)
# These change during a run. RATE is the exchange rate, and POINT the money that one unit makes on a move of 1. INCOME
# is what a position has settled or received since its last fill. WAITING is the row of the plan that a closed market
# kept from it, or -1. ENTERED is the last bar inside which a limit order added to it, and ADDED_AT the price at
# which any order last did so in this bar, or NaN.
RATE, POINT, INCOME, EXCHANGE_GAIN, WAITING, ENTERED, ADDED_AT = range(8, 15)
SPEC_ROWS = ADDED_AT + 1

# Kinds of the rows of `Events.table`, which go on with a column and three numbers. An ACTION has a split and a dividend
# on a new share; a ROLL two prices and its number; a PAYMENT a funding rate and a price.
ACTION, ROLL, PAYMENT = range(3)

# Columns of `Plan.orders`, in real shares and prices. PLACED and CANCELLED are bars of decisions, or infinite.
PLACED, SYMBOL, SHARES, LIMIT, STOP, LIFE, REDUCES, SCALE, CANCELLED = range(9)
ORDER_COLUMNS = ("placed", "column", "shares", "limit", "stop", "life", "reduces", "scale", "cancelled")
# A row of `Events.resting` starts as a copy of its order, and is worn down. TRIED is one past the last bar that met
# its price. LIVE is not about that order: read downwards, it lists the rows that are still open.
TRIED, STATUS, LIVE = range(8, 11)
RESTING, FILLED, EXPIRED, WITHDRAWN, REJECTED = range(5)

# Rows of the stops' distances.
LOSS, TRAILING, PROFIT, BARS = range(4)


class Tape(NamedTuple):
    """The market, as bars x symbols unless stated."""

    close: np.ndarray
    fill: np.ndarray  # the adjusted price at which orders fill
    raw_close: np.ndarray
    volume: np.ndarray
    halts: np.ndarray
    impact: np.ndarray  # price concession per square root of traded value
    nights: np.ndarray  # per bar: calendar days since the previous one
    delisting_bar: np.ndarray  # per symbol; -1 for none
    delisting_return: np.ndarray  # per symbol


class Terms(NamedTuple):
    """Costs and trading rules, as fractions of value unless stated. One that does not apply is 0, False or empty."""

    fee: float
    min_fee: float  # currency per fill
    taxes: np.ndarray  # per bar: on purchases and on sales. The last row holds for all later bars
    slippage: np.ndarray  # per symbol
    has_impact: bool
    borrow: np.ndarray  # per symbol and night
    interest: np.ndarray  # per bar: on cash and on margin, since the previous bar
    volume_share: float
    lot: float  # shares
    order_sizes: np.ndarray  # per symbol: the least order and the step above it, in shares; empty where both are a lot
    no_shorts: bool
    no_overnight_shorts: bool  # they are covered at the close of a day's last bar
    no_same_day_sales: bool
    lag: int  # bars from a decision to its fill
    at_close: bool


class Plan(NamedTuple):
    """Target weights. `row[t]` is the row of the tables decided at bar t's close, or -1 for none."""

    weights: np.ndarray
    modes: np.ndarray
    fresh_bar: np.ndarray  # of each name's latest fresh signal, which lets it back in after an earlier stop
    row: np.ndarray
    orders: np.ndarray  # in the order of their decisions


class Account(NamedTuple):
    """The state that carries from bar to bar, per symbol."""

    cash: np.ndarray  # one entry
    equity: np.ndarray  # one entry: at the last close
    units: np.ndarray
    price: np.ndarray  # the last known adjusted price; 0 before the first
    scale: np.ndarray
    unsettled: np.ndarray  # whether the market blocked some of the last order, or cash paid for under half of it
    specs: np.ndarray | None


class Events(NamedTuple):
    """What happens to an account besides its rebalances and stops. Prices are bars x symbols."""

    specs: np.ndarray  # the account's
    table: np.ndarray
    first: np.ndarray  # its rows from first[2t] are due before bar t's open, and those from first[2t + 1] after it
    rates: np.ndarray  # of exchange
    deposits: np.ndarray  # per bar
    day_ends: np.ndarray  # where a position is closed at the close
    open: np.ndarray
    high: np.ndarray
    low: np.ndarray
    halts: np.ndarray  # at the open
    resting: np.ndarray
    cursor: np.ndarray  # the orders taken up so far, and how many of them are open
    cash_dividends: bool
    borrows: bool
    has_margin: bool
    ranged: bool  # whether highs and lows are more than the closes
    waits: bool  # whether a rebalance reaches a closed market at its next bar


class Orders(NamedTuple):
    """Working space of one rebalance, per symbol. Only `bought` outlasts it, until the next day."""

    target: np.ndarray
    held: np.ndarray
    low: np.ndarray  # the largest sale allowed, negative
    high: np.ndarray
    impact: np.ndarray
    allowed: np.ndarray  # the order after bounds, before lots and cash
    value: np.ndarray
    bought: np.ndarray  # units that cannot be sold yet


class StopTerms(NamedTuple):
    """Stop distances, and the bars on which they are watched."""

    distances: np.ndarray  # bars (or 1) x kinds x symbols; 0 for none, and NaN where not known yet
    trails: bool
    timed: bool
    groups: np.ndarray  # per symbol: the number of those that stop together, or -1
    open: np.ndarray
    high: np.ndarray
    low: np.ndarray
    halts: np.ndarray


class Watch(NamedTuple):
    """The terms of the stops, and the fields of `StopLevels`."""

    terms: StopTerms
    side: np.ndarray
    entry: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    unfinished: np.ndarray  # the reason of that stop
    locked: np.ndarray
    stopped_bar: np.ndarray
    distances: np.ndarray
    age: np.ndarray
    peak: np.ndarray
    sums: np.ndarray  # working space, by group


class Records(NamedTuple):
    """What a run writes. Only `journal` and `counts` are always there."""

    journal: np.ndarray
    flows: np.ndarray
    counts: np.ndarray
    fills: np.ndarray
    blocked: np.ndarray
    values: np.ndarray  # of the positions at each close
    prices: np.ndarray
    shares: np.ndarray
