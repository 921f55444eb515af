"""The options that every way to run a backtest shares."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import pandas as pd

from quantgen.data.markets import DateLike
from quantgen.errors import check_choice, check_number
from quantgen.ledger.costs import Costs, Rate, check_costs, checked_rate
from quantgen.ledger.deposits import checked_deposits
from quantgen.ledger.events import DIVIDENDS
from quantgen.ledger.schedule import check_schedule
from quantgen.ledger.stops import Stops, check_stops


@dataclass(frozen=True, kw_only=True, eq=False)
class RunOptions:
    """As `backtest` documents them. Public functions repeat the names for their help, and pass them on with `among`."""

    capital: float = 1e6
    costs: Costs | None = None
    fill: str | None = None
    rebalance: str | None = None
    stops: Stops | None = None
    start: DateLike | None = None
    end: DateLike | None = None
    benchmark: str | pd.Series | None = None
    risk_free: Rate | None = None
    deposits: pd.Series | None = None
    dividends: str = "reinvest"

    def __post_init__(self) -> None:
        check_number("capital", self.capital, above=0)
        check_choice("dividends", self.dividends, DIVIDENDS)
        if self.deposits is not None:
            object.__setattr__(self, "deposits", checked_deposits(self.deposits))
        check_stops(self.stops)
        check_costs(self.costs)
        if self.rebalance is not None:
            check_schedule(self.rebalance)
        if self.risk_free is not None:
            object.__setattr__(self, "risk_free", checked_rate("risk_free", self.risk_free))

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "RunOptions":
        """From the `locals()` of a function that takes every one of them."""
        return cls(**{option.name: arguments[option.name] for option in fields(cls)})
