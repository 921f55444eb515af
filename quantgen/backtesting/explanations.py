"""One decision about one name, traced from its score to its fill."""

from typing import Any

import numpy as np
import pandas as pd

from quantgen.backtesting import tables
from quantgen.backtesting.runs import Run
from quantgen.backtesting.setups import Setup
from quantgen.data.markets import DateLike
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, suggestion
from quantgen.kernels.accounts import REBALANCE

_STOPS = ("stop loss", "trailing stop", "take profit")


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
    shares = tables.whole_where_near(run.details.shares[bar, column], run) - (
        0 if run.terms.lag else fill["shares"].sum()
    )
    value = run.details.units[bar, column] * run.details.prices[bar, column]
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
