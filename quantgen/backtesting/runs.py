"""Driving the ledger kernel."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from quantgen.backtesting.decisions import Decisions
from quantgen.kernels import accounts
from quantgen.kernels.accounts import Account, Orders, Plan, Records, Tape, Terms
from quantgen.kernels.ledger import advance, weights_held


@dataclass(frozen=True)
class Run:
    """One pass of the ledger over `bars`, which end early in ruin.

    It keeps one line per bar. Fills and positions cost more to write than to compute, so they are made on demand, by
    running the same decisions again.
    """

    tape: Tape
    terms: Terms
    plan: Plan
    capital: float
    bars: slice
    ruined: bool
    account: Account
    records: Records

    @property
    def journal(self) -> np.ndarray:
        """One line per bar, in the columns that `kernels.accounts` names."""
        return self.records.journal[self.bars]

    @cached_property
    def equity(self) -> np.ndarray:
        """Cash plus positions at each close."""
        journal = self.journal
        return journal[:, accounts.CASH] + journal[:, accounts.LONG] + journal[:, accounts.SHORT]

    @cached_property
    def returns(self) -> np.ndarray:
        """Returns from close to close. No time passes before the first close, so its costs count in the next bar."""
        returns = self.equity[1:] / self.equity[:-1] - 1.0
        returns[:1] = self.equity[1:2] / self.capital - 1.0
        return returns

    @cached_property
    def details(self) -> Records:
        """The records with every fill, blocked order and position."""
        records = _records(self.tape, self.records.counts)
        state = _opening_state(self.tape, self.capital)
        advance(2 * self.bars.start, 2 * self.bars.stop, self.tape, self.terms, self.plan, *state, records)
        assert np.array_equal(records.counts, self.records.counts), "the ledger did not repeat itself"
        return records


def run_ledger(tape: Tape, terms: Terms, decisions: Decisions, capital: float, bars: slice) -> Run:
    """Trade the decisions over these bars."""
    plan, records = decisions.plan(len(tape.close)), _records(tape, None)
    account, orders = _opening_state(tape, capital)
    step, ruin = 2 * bars.start, -1
    for row in np.flatnonzero(decisions.active).tolist() if decisions.step else ():
        bar = int(decisions.bars[row])
        pause = 2 * bar + 1 + terms.lag  # a same-close decision comes before the close's own step
        ruin, step = advance(step, pause, tape, terms, plan, account, orders, records), pause
        if ruin >= 0:
            break
        decisions.take_step(row, weights_held(tape.close[bar], account))
        plan.row[bar] = row if decisions.active[row] else -1
    if ruin < 0:
        ruin = advance(step, 2 * bars.stop, tape, terms, plan, account, orders, records)
    completed = slice(bars.start, ruin + 1) if ruin >= 0 else bars
    return Run(tape, terms, plan, capital, completed, ruin >= 0, account, records)


def _opening_state(tape: Tape, capital: float) -> tuple[Account, Orders]:
    width = tape.close.shape[1]
    account = Account(np.array([capital], float), np.zeros(width), np.zeros(width), np.ones(width))
    return account, Orders(*np.zeros((len(Orders._fields), width)))


def _records(tape: Tape, counts: np.ndarray | None) -> Records:
    """Room for a summary run or, given that run's counts, for a detailed one."""
    fills, blocked = (0, 0) if counts is None else (counts[accounts.FILL_COUNT], counts[accounts.BLOCKED_COUNT])
    dense = (0, 0) if counts is None else tape.close.shape
    return Records(
        np.zeros((len(tape.close), accounts.JOURNAL_WIDTH)),
        np.zeros(accounts.COUNTS_WIDTH, np.int64),
        np.empty((fills, len(accounts.FILL_COLUMNS))),
        np.empty((blocked, len(accounts.BLOCKED_COLUMNS))),
        np.zeros(dense),
        np.zeros(dense),
        np.zeros(dense),
    )
