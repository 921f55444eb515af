"""The account as a rule sees it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.ledger.costs import Costs
from quantgen.ledger.kernels.shares import count_shares
from quantgen.ledger.kernels.state import MARGINED, Account
from quantgen.ledger.kernels.valuation import value_account, weights_held
from quantgen.ledger.stops import StopLevels


@dataclass(slots=True)
class AccountView:
    """The account at the close of `bar`. Arrays are by symbol, and each is worked out anew when it is read.

    Attributes:
        close: bars x symbols, the prices of the account's units.
        lag: bars from a decision to its fill.
        whole: whether shares are traded in whole numbers.
        fills: the table of those since the last decision, with a panel's labels.
        costs: what its orders will be charged.
        resting: gives the numbers of the orders that are open, and their rows as they now stand.
        closed: the names that may not be traded for reasons outside the data, if any.
        no_borrow: likewise, those in which no short may be opened or added to.
    """

    account: Account
    levels: StopLevels | None
    close: np.ndarray
    bar: int
    lag: int
    whole: bool
    fills: Callable[[Panel], pd.DataFrame]
    costs: Costs
    resting: Callable[[], tuple[np.ndarray, np.ndarray]]
    closed: np.ndarray | None = None
    no_borrow: np.ndarray | None = None

    @property
    def weights(self) -> np.ndarray:
        """Holdings as shares of equity."""
        return weights_held(self.close[self.bar], self.account)

    @property
    def shares(self) -> np.ndarray:
        """Holdings in real shares."""
        units = self.account.units
        count_shares(units, self.account.scale, self.whole, shares := np.empty(len(units)))
        return shares

    @property
    def cash(self) -> float:
        return float(self.account.cash[0])

    @property
    def equity(self) -> float:
        return value_account(self.close[self.bar], self.account)[1]

    def share_value(self, column: int) -> float:
        """What one real share or contract is worth, in the account's currency."""
        account = self.account
        return float(value_account(self.close[self.bar], account._replace(units=account.scale))[0][column])

    def is_margined(self, column: int) -> bool:
        """Whether it is a future or a perpetual."""
        return self.account.specs is not None and bool(self.account.specs[MARGINED, column])


def whole_where_near(shares: np.ndarray) -> np.ndarray:
    """Remove the rounding error that whole shares pick up on their way through values and units."""
    whole = np.rint(shares)
    return np.where(np.abs(shares - whole) < 1e-6, whole, shares)
