"""Each instrument's multiplier, margin and costs, as the kernels take them."""

import numpy as np

from quantgen.data import Panel
from quantgen.data.instruments import derivatives, exchange_rates
from quantgen.ledger.costs import BASIS_POINT, Costs, by_symbol
from quantgen.ledger.events import pays_dividends
from quantgen.ledger.kernels import state

PERPETUAL_MAINTENANCE = 0.005  # about the least that the large exchanges ask


def specs_of(panel: Panel, costs: Costs, bar: int, *, margin: bool = True) -> np.ndarray:
    """`Account.specs` for an account that stands at this bar's close."""
    specs, margined, symbols = _stated(panel).copy(), derivatives(panel), panel.symbols
    specs[state.FEE] = by_symbol(costs, "bps", symbols) * BASIS_POINT
    specs[state.PER_CONTRACT, margined] = by_symbol(costs, "per_contract", symbols[margined])
    specs[state.HALF_SPREAD, margined] = 0.5 * by_symbol(costs, "spread_points", symbols[margined])
    if not margin:
        specs[[state.MARGIN, state.MAINTENANCE]] = 0.0
    if (rates := exchange_rates(panel)) is not None:
        specs[state.RATE] = np.nan_to_num(rates[bar], nan=1.0)  # nothing is traded before its first rate
    specs[state.POINT] = specs[state.MULTIPLIER] * specs[state.RATE]
    return specs


def points(panel: Panel) -> np.ndarray:
    """The account's money that one unit makes on a move of 1: bars x symbols, or one row."""
    rates, multipliers = exchange_rates(panel), _stated(panel)[[state.MULTIPLIER]]
    return multipliers if rates is None else multipliers * rates


def _stated(panel: Panel) -> np.ndarray:
    if "specs" not in panel.memo:
        table, specs = panel.instruments, np.zeros((state.SPEC_ROWS, len(panel.symbols)))
        maintenance = table["maintenance"].fillna(table["margin"]).to_numpy()
        unstated = np.where(table["kind"] == "perpetual", PERPETUAL_MAINTENANCE, 0.0)
        specs[state.MAINTENANCE] = maintenance = np.where(np.isnan(maintenance), unstated, maintenance)
        specs[state.MARGIN] = np.fmax(table["margin"].to_numpy(), maintenance)
        specs[state.MARGINED], specs[state.MULTIPLIER] = derivatives(panel), table["multiplier"]
        specs[state.PAYS], specs[state.RATE], specs[[state.WAITING, state.ENTERED]] = pays_dividends(panel), 1.0, -1.0
        panel.memo["specs"] = specs
    return panel.memo["specs"]
