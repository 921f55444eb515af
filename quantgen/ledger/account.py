"""An account as callers hand it to the ledger, and what the ledger foresees for it. Arrays are by symbol."""

from typing import NamedTuple

import numpy as np

from quantgen.core.jit import readonly
from quantgen.ledger.kernels.state import MARGINED, POINT, Account
from quantgen.ledger.kernels.valuation import value_account, weights_held
from quantgen.ledger.stops import StopLevels


class Opening(NamedTuple):
    """An account as it stands at a close.

    Attributes:
        prices: the last known price of a unit; NaN before the first.
        scale: the units in one real share.
        unsettled: the names whose last order is not done.
        specs: as `Ledger.specs` gives them for this close.
    """

    cash: float
    units: np.ndarray
    prices: np.ndarray
    scale: np.ndarray | float = 1.0
    unsettled: np.ndarray | bool = False
    levels: StopLevels | None = None
    specs: np.ndarray | None = None

    def account(self) -> Account:
        """A copy for the kernels to change."""
        account = Account(
            cash=np.array([self.cash], float),
            equity=np.zeros(1),
            units=self.units.astype(float),
            price=np.where(np.isnan(self.prices), 0.0, self.prices),
            scale=np.full(len(self.units), self.scale, float),
            unsettled=np.full(len(self.units), self.unsettled, bool),
            specs=None if self.specs is None else self.specs.copy(),
        )
        account.equity[0] = value_account(readonly(account.price), account)[1]
        return account

    @property
    def margined(self) -> np.ndarray:
        """Which are futures or perpetuals."""
        return np.zeros(len(self.units), bool) if self.specs is None else self.specs[MARGINED] != 0

    def worth(self, units: np.ndarray, prices: np.ndarray | float) -> np.ndarray:
        """Any units at any prices, in the account's money. The last axis is the symbols."""
        return units * prices if self.specs is None else units * prices * self.specs[POINT]

    def weights(self) -> np.ndarray:
        """The positions as shares of equity, as a rule is given them."""
        return weights_held(readonly(self.prices), self.account())


class Preview(NamedTuple):
    """The next bar's orders, were its prices those of the last close.

    Attributes:
        shares: to buy, or if negative to sell.
        costs: the fees and slippage of them all.
        blocked: the shares that are wanted and not ordered, and `reasons` why; "" where there are none.
        locked, unsettled: the sides that stops keep closed, and the orders left undone, once these have filled.
    """

    shares: np.ndarray
    costs: float
    blocked: np.ndarray
    reasons: np.ndarray
    locked: np.ndarray
    unsettled: np.ndarray
