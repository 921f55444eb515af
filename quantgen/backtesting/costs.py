"""What trading costs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from quantgen.errors import check_number

BASIS_POINT = 1e-4
DAYS_IN_A_RATE_YEAR = 360


@dataclass(frozen=True, kw_only=True)
class Costs:
    """Trading costs. There are none unless given. A basis point (bp) is 0.01% of the value traded.

    Args:
        bps: commission on each side, buying or selling.
        min_fee: least commission per fill, in currency.
        sell_tax_bps: tax on sales, short sales included.
        slippage_bps: how far every fill is from the bar's price, against the trader.
        impact: coefficient of the square-root law, usually 0.5 to 1. A fill is worse by `impact` x volatility x
            sqrt(value traded / mean value traded per bar), both taken from the 20 bars before it.
        borrow_rate: yearly rate on short positions (0.036 is 3.6%), charged per calendar night, actual/360.
        max_volume_share: largest share of a bar's volume that one fill may take. The rest lapses.
    """

    bps: float = 0.0
    min_fee: float = 0.0
    sell_tax_bps: float = 0.0
    slippage_bps: float = 0.0
    impact: float = 0.0
    borrow_rate: float = 0.0
    max_volume_share: float | None = None

    def __post_init__(self) -> None:
        for name in ("bps", "sell_tax_bps", "slippage_bps"):
            check_number(name, getattr(self, name), at_least=0, at_most=3000)
        for name in ("min_fee", "impact", "borrow_rate"):
            check_number(name, getattr(self, name), at_least=0)
        if self.max_volume_share is not None:
            check_number("max_volume_share", self.max_volume_share, above=0, at_most=1)

    def __str__(self) -> str:
        parts = [
            self.bps and f"{self.bps:g} bp per side",
            self.min_fee and f"minimum fee {self.min_fee:g}",
            self.sell_tax_bps and f"{self.sell_tax_bps:g} bp sell tax",
            self.slippage_bps and f"{self.slippage_bps:g} bp slippage",
            self.impact and f"square-root impact {self.impact:g}",
            self.borrow_rate and f"borrow at {self.borrow_rate:.2%} a year",
            self.max_volume_share and f"fills capped at {100 * self.max_volume_share:g}% of volume",
        ]
        return ", ".join(part for part in parts if isinstance(part, str)) or "none"


def slippage_by_symbol(costs: Costs, symbols: pd.Index) -> np.ndarray:
    """The price concession of every fill, before impact, as a fraction."""
    return np.full(len(symbols), costs.slippage_bps * BASIS_POINT)


def borrow_by_symbol(costs: Costs, symbols: pd.Index) -> np.ndarray:
    """The cost of one night short, as a fraction of the position; empty where borrowing is free."""
    return np.full(len(symbols) if costs.borrow_rate else 0, costs.borrow_rate / DAYS_IN_A_RATE_YEAR)
