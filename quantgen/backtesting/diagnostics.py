"""What a result depends on, and why one name was traded."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from quantgen.backtesting.assumptions import Setup
from quantgen.backtesting.summary import key_figures
from quantgen.data.markets import DateLike
from quantgen.data.panel import describe_time
from quantgen.errors import DataError, InputError, check_number, suggestion
from quantgen.ledger.costs import BASIS_POINT, MOST_BPS, Costs
from quantgen.ledger.plan import REBALANCE
from quantgen.ledger.result import Run

ASSUMED_IMPACT = 1.0
_SHOWN = ["sharpe", "information_ratio", "cagr", "max_drawdown", "gross_exposure", "costs_paid"]
_STOPS = ("stop loss", "trailing stop", "take profit", "time stop")


def by_cost(setup: Setup, run: Run, levels: Iterable[float]) -> pd.DataFrame:
    return _table(setup, "bps", {bps: _again(setup, run, replace(setup.costs, bps=bps)) for bps in _listed(levels)})


def by_delay(setup: Setup, run: Run, delays: Iterable[int]) -> pd.DataFrame:
    runs = {}
    for delay in _listed(delays):
        check_number("A delay", delay, at_least=0, whole=True)
        runs[delay] = _again(setup, run, setup.costs, delay=int(delay))
    return _table(setup, "delay", runs)


def by_capital(setup: Setup, run: Run, multiples: Iterable[float]) -> pd.DataFrame:
    if "volume" not in setup.panel:
        raise DataError("Capacity needs the field 'volume', which the panel lacks.")
    costs, runs = replace(setup.costs, impact=setup.costs.impact or ASSUMED_IMPACT), {}
    for multiple in _listed(multiples):
        check_number("A multiple of the capital", multiple, above=0)
        capital = float(run.capital * multiple)
        plan = setup.decide(costs, capital) if setup.decide else run.plan
        runs[capital] = replace(setup.ledger, costs=costs).run(plan, capital, first=setup.bars.start)
    table = _table(setup, "capital", runs)
    if setup.decide:
        return table.assign(volume_share=[_volume_share(setup, each) for each in runs.values()])
    return table.assign(volume_share=_volume_share(setup, run) * table.index / run.capital)


def break_even_bps(setup: Setup, run: Run, over_benchmark: bool) -> float:
    periods = len(setup.benchmark.returns)
    rival = setup.benchmark.returns if over_benchmark else np.full(periods, setup.riskless_returns(periods))
    hurdle = float(np.prod(1 + rival))
    low, high, bps = 0.0, float(MOST_BPS), 0.0
    for _ in range(40):
        trial = _again(setup, run, replace(setup.costs, bps=bps))
        growth, traded = trial.growth[-1] / trial.capital, 2 * trial.booked("turnover").sum()
        margin = math.log(growth / hurdle) if growth > 0 else -math.inf
        if bps == 0 and (margin <= 0 or traded == 0):
            return math.nan
        low, high = (bps, high) if margin > 0 else (low, bps)
        # Log growth falls almost in a straight line, at the rate of the value traded.
        step = margin / (traded * BASIS_POINT)
        if abs(step) < 1e-4 or high - low < 1e-4:
            break
        bps = bps + step if low < bps + step < high else (low + high) / 2
    return math.inf if low > MOST_BPS - 1e-3 else bps


def _listed(values: Iterable[Any] | float) -> Iterable[Any]:
    return values if isinstance(values, Iterable) else [values]


def _again(setup: Setup, run: Run, costs: Costs, *, delay: int = 0) -> Run:
    ledger = replace(setup.ledger, costs=costs, delay=delay)
    return ledger.run(run.plan, run.capital, first=setup.bars.start)


def _table(setup: Setup, name: str, runs: dict[float, Run] | dict[int, Run]) -> pd.DataFrame:
    rows = [key_figures(setup, run) for run in runs.values()]
    return pd.DataFrame(rows, pd.Index(list(runs), name=name), _SHOWN)


def _volume_share(setup: Setup, run: Run) -> float:
    """The share of a bar's volume that 95% of the fills stay under."""
    fills = run.fills
    volume = setup.panel.array("volume")[fills["bar"].astype(np.intp), fills["column"].astype(np.intp)]
    traded = volume > 0
    return (
        float(np.quantile(np.abs(fills["units"] / fills["scale"])[traded] / volume[traded], 0.95))
        if traded.any()
        else math.nan
    )


def explain(
    setup: Setup, run: Run, fills: pd.DataFrame, blocked: pd.DataFrame, date: DateLike, symbol: str
) -> pd.Series:
    panel = setup.panel
    if symbol not in panel.symbols:
        raise InputError(f"The panel has no symbol {symbol!r}.{suggestion(symbol, panel.symbols)}")
    bar, column = _bar_of(setup, run, date), panel.symbols.get_loc(symbol)
    row, fill_bar = run.plan.row[bar], bar + run.terms.lag
    fill_date = panel.dates[fill_bar] if row >= 0 and fill_bar < run.bars.stop else pd.NaT
    fills, blocked = (
        fills[fills["symbol"] == symbol],
        blocked[(blocked["symbol"] == symbol) & (blocked["date"] == fill_date)],
    )
    fill = fills[(fills["date"] == fill_date) & (fills["reason"] == "rebalance")]

    scores = np.full(len(panel.symbols), np.nan) if setup.scores is None else setup.scores[bar]
    shares = run.shares(bar)[column] - (0 if run.terms.lag else fill["shares"].sum())
    value = run.details.values[bar, column]
    value -= 0 if run.terms.lag else (fill["value"] - fill["slippage"]).sum()
    trace: dict[str, Any] = {
        "date": panel.dates[bar],
        "score": scores[column],
        "rank": pd.Series(scores).rank(ascending=False, method="min")[column],
        "scored_names": int(np.count_nonzero(scores == scores)),
        "held_shares": float(shares),
        "held_weight": value / run.solvent_equity[bar - run.bars.start],
        "target": np.nan_to_num(run.plan.weights[row, column]) if row >= 0 else np.nan,
        "fill_date": fill_date,
        "order_shares": fill["shares"].sum() + blocked["shares"].sum(skipna=False),
        "filled_shares": fill["shares"].sum(),
        "price": fill["price"].mean(),
        "fee": fill["fee"].sum(),
        "slippage": fill["slippage"].sum(),
        "blocked": ", ".join(blocked["reason"]),
        "fallbacks": " ".join(words for at, words in setup.fallbacks if at == bar),
    }
    kept = row >= 0 and len(run.plan.modes) > 0 and run.plan.modes[row, column] != REBALANCE
    earlier = fills[fills["date"] <= (panel.dates[bar] if fill_date is pd.NaT else fill_date)]
    last = earlier.iloc[-1] if len(earlier) else None
    outcome = _outcome(trace, kept, last)
    later = fills[(fills["date"] > fill_date) & (fills["reason"] == "rebalance")][:1]
    if (
        trace["blocked"]
        and len(later)
        and not (run.plan.row[bar + 1 : panel.dates.get_loc(later["date"].iloc[0]) + 1 - run.terms.lag] >= 0).any()
    ):
        outcome += f" It filled on {describe_time(later['date'].iloc[0])}, when its market opened."
    if len(run.plan.orders):
        orders = run.orders_table().loc[lambda table: (table["symbol"] == symbol) & (table["date"] == panel.dates[bar])]
        placed = (f"A {each.type} order for {each.shares:,.6g}: {each.status}." for each in orders.itertuples())
        outcome = " ".join(placed) or outcome
    for exit_ in fills[(fills["date"] == panel.dates[bar]) & (fills["reason"] != "rebalance")].itertuples():
        outcome += f" Before this close, a {exit_.reason} traded {exit_.shares:,.6g} shares at {exit_.price:,.6g}."
    return pd.Series(trace | {"outcome": outcome}, name=symbol, dtype=object)


def _outcome(trace: dict[str, Any], kept: bool, last_fill: pd.Series | None) -> str:
    filled, target = trace["filled_shares"], trace["target"]
    if np.isnan(target):
        return "No decision at this close: it is off the schedule, or the rule held."
    if trace["fill_date"] is pd.NaT:
        return "The backtest ends before this decision could fill."
    if filled:
        short = f" The rest was blocked: {trace['blocked']}." if trace["blocked"] else ""
        return f"{'Bought' if filled > 0 else 'Sold'} {abs(filled):,.6g} shares at {trace['price']:,.6g}.{short}"
    if trace["blocked"]:
        return f"Not filled: {trace['blocked']}."
    if last_fill is not None and last_fill["reason"] in _STOPS and last_fill["shares"] * target < 0:
        return f"Out since a {last_fill['reason']} on {describe_time(last_fill['date'])}, until a fresh signal."
    if target == 0:
        return "Not wanted, and not held."
    return "Left untraded by the rule." if kept else "Already on target, to within a lot."


def _bar_of(setup: Setup, run: Run, date: DateLike) -> int:
    rows, dates = setup.panel.rows(date, date), setup.panel.dates
    if rows.stop - rows.start > 1:
        raise InputError(f"{date} covers several bars. Name one, such as '{describe_time(dates[rows.start])}'.")
    if not run.bars.start <= rows.start < run.bars.stop:
        span = f"{describe_time(dates[run.bars.start])} to {describe_time(dates[run.bars.stop - 1])}"
        raise InputError(f"{date} is outside the backtest, which runs from {span}.")
    return rows.start
