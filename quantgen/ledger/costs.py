"""What trading and financing cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np
import pandas as pd

from quantgen.alpha.alignment import as_dates
from quantgen.data import Market, Panel
from quantgen.data.alignment import days_of
from quantgen.data.china_rules import are_funds
from quantgen.data.instruments import derivatives
from quantgen.data.markets import as_market
from quantgen.data.panel import last_days
from quantgen.errors import InputError, check_number, listing
from quantgen.ledger.usual_costs import contract_tariff, usual_tariff

Rate: TypeAlias = float | pd.Series

DAYS_IN_A_RATE_YEAR = 360


def checked_rate(name: str, rate: Rate) -> Rate:
    """A number, or a sorted copy of a Series without its gaps."""
    if isinstance(rate, pd.Series):
        rate = by_date(name, rate)
    else:
        check_number(name, rate)
    if (largest := np.max(np.abs(rate))) > 1:
        raise InputError(f"{name} reaches {largest:g}, which is over 100% a year. Rates are fractions: 0.05 for 5%.")
    return rate


def by_date(name: str, values: pd.Series) -> pd.Series:
    """A copy with dates in order, and without gaps."""
    values = values.set_axis(as_dates(values.index, name)).dropna().sort_index()
    if values.empty or not pd.api.types.is_numeric_dtype(values):
        raise InputError(f"{name} must hold numbers.")
    return values


def rate_into_each_bar(name: str, rate: Rate, panel: Panel, first: int) -> np.ndarray:
    """For each bar, the rate that was in force when the bar before ended. A series must begin by bar `first`."""
    if not isinstance(rate, pd.Series):
        return np.full(len(panel.dates), float(rate))
    days, rate = last_days(panel), rate.set_axis(days_of(pd.DatetimeIndex(rate.index), panel.market, name))
    if rate.index[0] > days[first]:
        raise InputError(
            f"{name} starts on {rate.index[0]:%Y-%m-%d}, after the backtest does on {days[first]:%Y-%m-%d}. "
            "Extend the series, or pass start=."
        )
    known = rate.to_numpy(float)[np.maximum(rate.index.searchsorted(days, "right") - 1, 0)]
    return np.r_[known[0], known[:-1]]


def describe_rate(rate: Rate) -> str:
    """A rate in words."""
    return "a dated rate" if isinstance(rate, pd.Series) else f"{rate:.2%} a year"


BASIS_POINT = 1e-4
MOST_BPS = 3000

_MOST_BY_SYMBOL = {
    "bps": MOST_BPS,
    "per_contract": None,
    "spread_bps": MOST_BPS,
    "spread_points": None,
    "borrow_rate": 10,
}

BySymbol: TypeAlias = float | Mapping[str, float] | pd.Series


@dataclass(frozen=True, kw_only=True)
class Costs:
    """Trading and financing costs. Those not given are 0, so `Costs()` is free. See also `Costs.usual`.

    A basis point (bp) is 0.01% of the value traded. Rates are fractions a year (0.036 is 3.6%), accrued per calendar
    night, actual/360. `bps`, `spread_bps` and `borrow_rate` are a number, or one for every symbol, and
    `per_contract` and `spread_points` one for every future and perpetual, which bear no tax and no borrow. The taxes,
    `cash_rate` and `margin_rate` are a number, or a Series by the date from which each rate holds. There is no tax
    before its first date.

    Args:
        bps: commission on each side, buying or selling.
        per_contract: commission for each contract, in its own currency.
        min_fee: least commission per fill, in the account's currency.
        buy_tax_bps: tax on purchases, those that cover a short included.
        sell_tax_bps: tax on sales, short sales included.
        slippage_bps: how far every fill is from the bar's price, against the trader.
        spread_bps: the whole bid-ask spread, half of which each fill pays.
        spread_points: likewise for contracts, in points of their price.
        impact: coefficient of the square-root law, usually 0.5 to 1. A fill is worse by `impact` x volatility x
            sqrt(value traded / mean value traded per bar), both taken from the 20 bars before it.
        max_volume_share: largest share of a bar's volume that one fill may take. The rest lapses.
        borrow_rate: paid on short positions.
        cash_rate: earned on cash, the proceeds of short sales included.
        margin_rate: paid on borrowed cash. By default, the cash rate.
    """

    bps: BySymbol = 0.0
    per_contract: BySymbol = 0.0
    min_fee: float = 0.0
    buy_tax_bps: float | pd.Series = 0.0
    sell_tax_bps: float | pd.Series = 0.0
    slippage_bps: float = 0.0
    spread_bps: BySymbol = 0.0
    spread_points: BySymbol = 0.0
    impact: float = 0.0
    max_volume_share: float | None = None
    borrow_rate: BySymbol = 0.0
    cash_rate: Rate | None = None
    margin_rate: Rate | None = None

    def __post_init__(self) -> None:
        check_number("slippage_bps", self.slippage_bps, at_least=0, at_most=MOST_BPS)
        for name in ("buy_tax_bps", "sell_tax_bps"):
            object.__setattr__(self, name, _checked_tax(name, getattr(self, name)))
        for name in ("min_fee", "impact"):
            check_number(name, getattr(self, name), at_least=0)
        if self.max_volume_share is not None:
            check_number("max_volume_share", self.max_volume_share, above=0, at_most=1)
        for name, most in _MOST_BY_SYMBOL.items():
            object.__setattr__(self, name, _checked_by_symbol(name, getattr(self, name), most))
        for name in ("cash_rate", "margin_rate"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, checked_rate(name, getattr(self, name)))

    @staticmethod
    def usual(market: Market | Panel | str | None = None) -> "Costs":
        """What a backtest charges when costs are left out: a market's commission, spread, taxes, borrow and margin.

        docs/reference/markets-and-costs.md lists them. Given a panel, they include those of its instruments.
        To change one, use `dataclasses.replace(Costs.usual("uk"), buy_tax_bps=0)`.
        """
        if isinstance(market, Panel):
            return costs_in_force(None, market)
        market = as_market(market)
        return _usual(market.calendar if market else None, taxed=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Costs) and all(map(_same, vars(self).values(), vars(other).values()))

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        spread, borrow, each, points = self.spread_bps, self.borrow_rate, self.per_contract, self.spread_points
        parts = [
            "commissions by symbol" if isinstance(self.bps, Mapping) else self.bps and f"{self.bps:g} bp per side",
            "fees per contract" if isinstance(each, Mapping) else each and f"{each:g} per contract",
            self.min_fee and f"minimum fee {self.min_fee:g}",
            _describe_tax("buy", self.buy_tax_bps),
            _describe_tax("sell", self.sell_tax_bps),
            self.slippage_bps and f"{self.slippage_bps:g} bp slippage",
            "spreads by symbol" if isinstance(spread, Mapping) else spread and f"{spread:g} bp spread",
            "spreads by contract" if isinstance(points, Mapping) else points and f"spread of {points:g} points",
            self.impact and f"square-root impact {self.impact:g}",
            self.max_volume_share and f"fills capped at {100 * self.max_volume_share:g}% of volume",
            "borrow by symbol" if isinstance(borrow, Mapping) else borrow and f"borrow at {describe_rate(borrow)}",
            self.cash_rate is not None and f"cash earns {describe_rate(self.cash_rate)}",
            self.margin_rate is not None and f"margin costs {describe_rate(self.margin_rate)}",
        ]
        return ", ".join(part for part in parts if isinstance(part, str)) or "none"


def costs_in_force(given: Costs | None, panel: Panel) -> Costs:
    """The costs of trading this panel, for a strategy that states these or leaves them out."""
    if given is not None:
        return given
    calendar = panel.market.calendar if panel.market else None
    usual = _usual(calendar, taxed=not (calendar == "XSHG" and are_funds(panel.symbols)))
    if not derivatives(panel).any():
        return usual
    if "usual costs" not in panel.memo:
        panel.memo["usual costs"] = Costs(**contract_tariff(vars(usual), panel.instruments))
    return panel.memo["usual costs"]


@cache
def _usual(calendar: str | None, *, taxed: bool) -> Costs:
    return Costs(**usual_tariff(calendar, taxed=taxed))


def taxes_on(costs: Costs, days: pd.DatetimeIndex) -> np.ndarray:
    """The taxes on purchases and on sales as two columns of fractions, by day, or one row where neither is dated."""
    columns = [
        np.r_[0.0, tax.to_numpy(float)][tax.index.searchsorted(days, "right")] if isinstance(tax, pd.Series) else [tax]
        for tax in (costs.buy_tax_bps, costs.sell_tax_bps)
    ]
    return np.column_stack(np.broadcast_arrays(*columns)) * BASIS_POINT


def by_symbol(costs: Costs, name: str, symbols: pd.Index) -> np.ndarray:
    """One of the costs that may differ by symbol, for each of these."""
    values = getattr(costs, name)
    if not isinstance(values, Mapping):
        return np.full(len(symbols), float(values))
    if missing := [symbol for symbol in symbols if symbol not in values]:
        raise InputError(f"Costs({name}=...) has no value for {listing(missing)}. Give one for every symbol.")
    return np.array([values[symbol] for symbol in symbols], float)


def check_costs(costs: object) -> None:
    """Refuse a bare number, whose unit would be a guess."""
    if costs is not None and not isinstance(costs, Costs):
        raise InputError(f"costs={costs!r} is not a Costs. For 5 basis points a side, pass qg.Costs(bps=5).")


def _checked_tax(name: str, tax: float | pd.Series) -> float | pd.Series:
    if isinstance(tax, pd.Series):
        tax = by_date(name, tax).tz_localize(None)
    for value in (tax.min(), tax.max()) if isinstance(tax, pd.Series) else (tax,):
        check_number(name, value, at_least=0, at_most=MOST_BPS)
    return tax


def _describe_tax(side: str, tax: float | pd.Series) -> str | None:
    if isinstance(tax, pd.Series):
        return f"{side} tax by date ({tax.iloc[-1]:g} bp from {tax.index[-1]:%Y-%m-%d})"
    return f"{tax:g} bp {side} tax" if tax else None


def _checked_by_symbol(name: str, values: BySymbol, most: float | None) -> float | dict[str, float]:
    if not isinstance(values, Mapping | pd.Series):
        check_number(name, values, at_least=0, at_most=most)
        return values
    for symbol, value in values.items():
        check_number(f"{name} of {symbol}", value, at_least=0, at_most=most)
    return {str(symbol): float(value) for symbol, value in values.items()}


def _same(left: object, right: object) -> bool:
    if isinstance(left, pd.Series):
        return left.equals(right)
    return not isinstance(right, pd.Series) and left == right


NO_COSTS = Costs()
