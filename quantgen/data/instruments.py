"""What a panel's symbols are, and the prices, contracts and exchange rates at which they really trade."""

import functools
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from quantgen.core.jit import readonly
from quantgen.core.scalars import gap_returns
from quantgen.data.applied_actions import applied_actions as applied_actions
from quantgen.data.ingest.futures import stretch_rows, stretch_values
from quantgen.data.ingest.terms import FUTURE, STOCK
from quantgen.data.on_disk import by_dates, disk_of
from quantgen.data.panel import Panel, own_payments, records_of, terms_of
from quantgen.data.panel import mixes_markets as mixes_markets

_Value = TypeVar("_Value")
_DIGITS = 12  # that a quoted price has at most


def _memoised(work_out: Callable[..., _Value]) -> Callable[..., _Value]:
    @functools.wraps(work_out)
    def remembered(panel: Panel, *names: str) -> _Value:
        if (key := ":".join((work_out.__name__, *names))) not in panel.memo:
            panel.memo[key] = work_out(panel, *names)
        return panel.memo[key]

    return remembered


@_memoised
def has_instruments(panel: Panel) -> bool:
    """Whether any symbol is a derivative, has a stated margin or lot, or is not in the account's currency."""
    if (table := terms_of(panel).instruments) is None:
        return False
    stated = table[["margin", "maintenance", "lot"]].notna().any(axis=None)
    return bool(stated or derivatives(panel).any() or _foreign(panel).any())


@_memoised
def derivatives(panel: Panel) -> np.ndarray:
    """By symbol, whether it is a future or a perpetual."""
    table = terms_of(panel).instruments
    return readonly(np.zeros(panel.shape[1], bool) if table is None else (table["kind"] != STOCK).to_numpy())


@_memoised
def priced(panel: Panel) -> np.ndarray:
    """Bars x symbols: whether there is a price. That is a positive close, or for a future any finite one."""
    close, table = panel.array("close"), terms_of(panel).instruments
    if table is None or disk_of(panel):
        return readonly(by_dates(panel, lambda rows: close[rows] > 0))
    return readonly((close > 0) | (np.isfinite(close) & (table["kind"] == FUTURE).to_numpy()))


@_memoised
def traded_prices(panel: Panel, field: str, /) -> np.ndarray:
    """The open, high, low or close, bars x symbols: derivatives' as traded in the held contract, stocks' adjusted."""
    values, close, raw = (panel.array(name) for name in (field, "close", "raw_close"))
    if raw is close or not derivatives(panel).any():
        return values
    if field == "close":
        return readonly(np.where(derivatives(panel), raw, close))
    scale = stretch_values(records_of(panel).contracts, "scale", panel.dates, panel.symbols)
    traded = raw + (values - close) / scale
    # Back on its tick, so that an order at the bar's very low or high is seen to be touched.
    size = np.fmax(np.fmax(np.abs(raw), np.abs(traded)), 1e-9)
    shift = 10.0 ** (_DIGITS - np.ceil(np.log10(size)))
    on_tick = np.round(traded * shift) / shift
    traded = np.where(np.abs(on_tick - traded) <= 1e-14 * np.fmax(size, np.abs(close / scale)), on_tick, traded)
    traded = np.where(values == close, raw, traded)
    return readonly(np.where(derivatives(panel) & ((raw != close) | (scale != 1)), traded, values))


@_memoised
def exchange_rates(panel: Panel) -> np.ndarray | None:
    """Bars x symbols: the account's currency for one unit of each symbol's own. None if all are in the account's.

    A rate is carried forward over gaps, and is NaN before its currency's first.
    """
    if terms_of(panel).fx is None or not (foreign := _foreign(panel)).any():
        return None
    rates = np.ones(panel.shape)
    rates[:, foreign] = panel.fx[panel.instruments["currency"][foreign]].to_numpy()
    return readonly(rates)


@_memoised
def account_returns(panel: Panel) -> np.ndarray:
    """Bars x symbols: `returns` in the account's currency. Only a contract's profit is exchanged, and not its value."""
    returns, rates = panel.array("returns"), exchange_rates(panel)
    if rates is None:
        return returns
    moves = np.nan_to_num(gap_returns(np.where(priced(panel), rates, np.nan))) * ~derivatives(panel)
    return readonly(returns + moves * (1 + returns))


def held_contracts(panel: Panel, bars: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The label of the contract that each of these cells is priced in, or "". A bar without a price has the last's."""
    if (contracts := records_of(panel).contracts) is None:
        return np.full(np.broadcast(bars, columns).shape, "", object)
    if "held_contracts" not in panel.memo:
        labels = np.array([*contracts["contract"], ""], object)
        panel.memo["held_contracts"] = labels, stretch_rows(contracts, panel.dates, panel.symbols)
    labels, rows = panel.memo["held_contracts"]
    return labels[rows[bars, columns]]


def funding_bars(panel: Panel) -> np.ndarray:
    """For each row of `panel.funding`, the bar within which it is paid."""
    return own_payments(panel)[1]


def _foreign(panel: Panel) -> np.ndarray:
    currencies = panel.instruments["currency"]
    return (currencies.notna() & (currencies != panel.currency)).to_numpy()
