"""What the ledger recorded of a run, as arrays and as tables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.data.instruments import derivatives, held_contracts
from quantgen.data.on_disk import blocks_of, by_rows
from quantgen.data.panel import describe_time
from quantgen.errors import DataError, InputError
from quantgen.ledger.events import last_bars, listed
from quantgen.ledger.kernels import state
from quantgen.ledger.kernels.state import Account, Plan, Records, Tape, Terms
from quantgen.ledger.kernels.tables import split_fills
from quantgen.ledger.kernels.valuation import read_journal, value_account
from quantgen.ledger.orders import orders_table, statuses
from quantgen.ledger.stops import StopLevels
from quantgen.ledger.tables import labelled
from quantgen.ledger.view import whole_where_near

SHORTS_REFUSED = "shorts not allowed"
RATE_MISSING = "no exchange rate"
BLOCK_REASONS = {
    state.NO_VOLUME: "suspended: no volume",
    state.LIMIT_UP: "limit up",
    state.LIMIT_DOWN: "limit down",
    state.DELISTED: "delisted",
    state.NO_RATE: RATE_MISSING,
    state.NO_PRICE: "suspended: no price",
    state.NO_SHORTS: SHORTS_REFUSED,
    state.VOLUME_CAP: "volume cap",
    state.NO_CASH: "not enough cash",
    state.UNDER_A_LOT: "under one lot",
    state.NO_MARGIN: "not enough margin",
    state.BOUGHT_TODAY: "bought today",
}
FILL_REASONS = {
    state.BY_REBALANCE: "rebalance",
    state.BY_DELISTING: "delisting",
    state.BY_STOP_LOSS: "stop loss",
    state.BY_TRAILING_STOP: "trailing stop",
    state.BY_TAKE_PROFIT: "take profit",
    state.BY_END_OF_DAY: "end of day",
    state.BY_TIME_STOP: "time stop",
    state.BY_ROLL: "roll",
    state.BY_LIQUIDATION: "liquidation",
    state.BY_SPLIT: "cash in lieu",
    state.BY_MARKET_ORDER: "market order",
    state.BY_LIMIT_ORDER: "limit order",
    state.BY_STOP_ORDER: "stop order",
    state.BY_STOP_LIMIT_ORDER: "stop limit order",
}


@dataclass(frozen=True, kw_only=True)
class Run:
    """One pass of the ledger over `bars`, which end early in ruin, and the state that it left.

    It keeps one line per bar. Fills and positions cost more to write than to compute, so they are made on demand:
    `repeat` runs the same plan again.
    """

    panel: Panel
    tape: Tape
    terms: Terms
    capital: float
    bars: slice
    plan: Plan
    ruined: bool
    account: Account
    levels: StopLevels | None
    resting: np.ndarray  # a row for each order that was taken up
    records: Records
    repeat: Callable[[], Records]

    @property
    def journal(self) -> np.ndarray:
        """One line per bar."""
        return self.records.journal[self.bars]

    def booked(self, name: str) -> np.ndarray:
        """One column of the journal, such as cash, long, fees or interest, or of the flows, such as funding."""
        if name in state.JOURNAL_COLUMNS:
            return self.journal[:, state.JOURNAL_COLUMNS.index(name)]
        flows, column = self.records.flows, state.FLOW_COLUMNS.index(name)
        return flows[self.bars, column] if len(flows) else np.zeros(self.bars.stop - self.bars.start)

    @property
    def totals(self) -> tuple[float, ...]:
        """Summed turnover, costs and interest, mean gross and net exposure, and the deepest drawdown."""
        return self._curves[3]

    @property
    def equity(self) -> np.ndarray:
        """Cash plus positions at each close."""
        return self._curves[0]

    @property
    def growth(self) -> np.ndarray:
        """What the capital alone would have come to, without deposits and withdrawals."""
        return self._curves[1]

    @property
    def solvent_equity(self) -> np.ndarray:
        """Equity to divide by: NaN at the bar of ruin."""
        return np.where(self.equity > 0, self.equity, np.nan)

    @property
    def returns(self) -> np.ndarray:
        """Returns from close to close. No time passes before the first close, so its costs count in the next bar."""
        return self._curves[2]

    @cached_property
    def _curves(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[float, ...]]:
        journal, flows = self.journal, self.records.flows[self.bars]
        equity, returns = np.empty(len(journal)), np.empty(len(journal) - 1)
        growth = np.empty(len(journal)) if len(flows) else equity
        return equity, growth, returns, read_journal(journal, flows, self.capital, equity, growth, returns)

    @property
    def fill_count(self) -> int:
        return int(self.records.counts[state.FILL_COUNT])

    @property
    def blocked_counts(self) -> dict[str, int]:
        """How many orders were blocked, by reason."""
        counts = self.records.counts[state.REASON_COUNTS :].tolist()
        return {words: counts[code] for code, words in BLOCK_REASONS.items() if counts[code]}

    @cached_property
    def frozen_columns(self) -> np.ndarray:
        """The columns of names that are held without a price at the last bar."""
        unpriced = (self.account.units != 0) & ~(self.tape.close[self.bars.stop - 1] > 0)
        return (unpriced & ~listed(self.panel)[self.bars.stop - 1] if unpriced.any() else unpriced).nonzero()[0]

    @cached_property
    def details(self) -> Records:
        """The records with every fill, blocked order and position."""
        return self.repeat()

    @property
    def values(self) -> np.ndarray:
        """Positions in currency, bars x symbols."""
        return self.details.values[self.bars]

    @property
    def weights(self) -> np.ndarray:
        """Positions as shares of equity, bars x symbols."""
        values, equity = self.values, self.solvent_equity[:, None]
        return by_rows(self.panel, len(values), lambda rows: values[rows] / equity[rows])

    def shares(self, bars: int | slice) -> np.ndarray:
        """Positions in real shares at these of the panel's bars."""
        shares = self.details.shares[bars]
        if self.terms.lot < 1:
            return shares
        return by_rows(self.panel, len(shares), lambda rows: whole_where_near(shares[rows]))

    @property
    def borrow_paid(self) -> np.ndarray:
        """The borrow fees of each symbol."""
        if not len(self.terms.borrow):
            return np.zeros(len(self.account.units))
        paid, nights, values = np.zeros(len(self.account.units)), self.tape.nights[self.bars][1:], self.values[:-1]
        for rows in blocks_of(self.panel):
            paid -= nights[rows] @ np.minimum(values[rows], 0) * self.terms.borrow
        return paid

    @property
    def fills(self) -> dict[str, np.ndarray]:
        """The columns of the ledger's own fills, in adjusted units and prices."""
        return _fill_columns(self.details.fills)

    @property
    def income(self) -> np.ndarray:
        """By symbol, what its positions have settled, and received as dividends and funding."""
        return self._spec(state.INCOME)

    @property
    def exchange_gains(self) -> np.ndarray:
        """By symbol, what exchange rates did to the value of the shares that were held."""
        return self._spec(state.EXCHANGE_GAIN)

    @property
    def needs_margin(self) -> bool:
        """Whether any symbol has one."""
        return bool(self._spec(state.MARGIN).any())

    def _spec(self, row: int) -> np.ndarray:
        return np.zeros(len(self.account.units)) if self.account.specs is None else self.account.specs[row]

    def filled_by(self, reason: str) -> np.ndarray:
        """Which of the fills have this reason."""
        return self.fills["reason"] == list(FILL_REASONS.values()).index(reason)

    def refuse_impossible(self) -> None:
        """Raise for a trade without an exchange rate, or a withdrawal of more than there is."""
        if not len(self.records.flows):
            return
        panel = self.panel
        if RATE_MISSING in self.blocked_counts:
            blocked = self.blocked_table().loc[lambda table: table["reason"] == RATE_MISSING]
            (first, symbol), last = blocked.iloc[0][["date", "symbol"]], blocked["date"].max()
            raise DataError(
                f"{symbol} is to be traded on {describe_time(first)}, before fx has a rate for "
                f"{panel.instruments.loc[symbol, 'currency']}. Give earlier rates, or a start= after "
                f"{describe_time(last)}."
            )
        if (grown := self.booked("grown")[-1]) <= -1:
            amount, date = -self.booked("deposits")[-1], describe_time(panel.dates[self.bars.stop - 1])
            raise InputError(
                f"The money runs out on {date}: {amount:,.2f} is to be withdrawn, and the account has "
                f"{-amount / grown:,.2f}. Withdraw less, or give an earlier end=."
            )

    def fills_table(self) -> pd.DataFrame:
        return fills_table(self.details.fills, self.terms, self.panel)

    def blocked_table(self) -> pd.DataFrame:
        codes, (value, share_value) = self.details.blocked.T[:3].astype(np.int32), self.details.blocked.T[3:]
        return labelled(codes, self.panel, BLOCK_REASONS, shares=value / share_value, value=value.copy())

    def orders_table(self) -> pd.DataFrame:
        placed = self.plan.orders[np.isfinite(self.plan.orders[:, state.PLACED])]
        resting, filled = np.zeros((len(placed), state.LIVE)), np.zeros(len(placed))
        resting[: len(self.resting)] = self.resting[:, : state.LIVE]
        if len(placed):
            fills = self.fills
            own = fills["reason"] >= state.BY_MARKET_ORDER
            np.add.at(filled, fills["link"][own].astype(np.intp), (fills["units"] / fills["scale"])[own])
        return orders_table(placed, self.panel).assign(filled=whole_where_near(filled), status=statuses(resting))

    def frozen_table(self) -> pd.DataFrame:
        columns, stop = self.frozen_columns, self.bars.stop
        values = value_account(readonly(self.account.price), self.account)[0][columns] if len(columns) else np.empty(0)
        return pd.DataFrame(
            {
                "symbol": self.panel.symbols[columns],
                "last_priced": self.panel.dates[last_bars(self.panel)[stop - 1, columns]],
                "value": values,
            }
        )


def fills_table(entries: np.ndarray, terms: Terms, panel: Panel) -> pd.DataFrame:
    """Recorded fills in real shares and prices, with the panel's labels."""
    codes, numbers = np.empty((3, len(entries)), np.int32), np.empty((5, len(entries)))
    split_fills(entries, codes, numbers)
    if terms.lot >= 1:
        numbers[0] = whole_where_near(numbers[0])
    amounts = dict(zip(("shares", "price", "value", "fee", "slippage"), numbers, strict=True))
    table = labelled(codes, panel, FILL_REASONS, **amounts)
    if derivatives(panel).any():
        fills = _fill_columns(entries)
        contracts = held_contracts(panel, fills["bar"].astype(np.intp), fills["column"].astype(np.intp))
        if (rolled := fills["reason"] == state.BY_ROLL).any():
            legs = panel.rolls[["from_contract", "to_contract"]].to_numpy(object).ravel()
            contracts[rolled] = legs[fills["link"][rolled].astype(np.intp)]
        table["contract"] = pd.array(contracts, "str")
    return table


def _fill_columns(entries: np.ndarray) -> dict[str, np.ndarray]:
    names = (*state.FILL_COLUMNS, *state.FURTHER_FILL_COLUMNS)
    return dict(zip(names, entries.T, strict=False))  # only an account with specs has the further ones
