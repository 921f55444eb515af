"""What each figure is called for a reader, and its unit. A figure looks the same wherever it is shown."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import pandas as pd

_PERCENT, _SHARE, _WHOLE, _MONEY, _RATIO, _IC = "z,.2%", "z,.1%", "z,.0f", "z,.2f", "z,.2f", "z.4f"
_PLAIN = "z,.4g"

# By format, each name with its label where that is more than the name with spaces. ¤ stands for the currency.
_GLOSSARY = {
    _PERCENT: """total_return; cagr = Return a year (CAGR); volatility = Volatility a year; max_drawdown;
        benchmark_cagr = Benchmark's return a year; benchmark_max_drawdown = Benchmark's max drawdown;
        excess_cagr = CAGR over benchmark; alpha = Alpha a year; risk_free = Risk-free rate a year; mean_return;
        mean_win; mean_loss; volume_share = Share of volume; r_squared = R squared; active_drawdown; return;
        excess_return = Excess return a year; tracking_error = Tracking error a year; risk; forecast_risk;
        money_weighted_return = Money-weighted return a year; spread = Top less bottom quantile; held_weight;
        target = Target weight; signed_return; random_signed_return; returns; drawdown;
        return_margin = Its 95% margin""",
    _SHARE: """gross_exposure; net_exposure; long_exposure; short_exposure; win_rate; peak_margin; hit_rate; coverage;
        turnover; long; short; net; gross; maker_share; fill_rate; random_hit_rate; stack_gain = Stack's gain; weight;
        profit_captured; retained; lent_share = Share lent by sources""",
    _WHOLE: """final_equity = Final equity (¤); costs_paid = Costs paid (¤); interest_earned = Interest earned (¤);
        fill_count = Fills; blocked_orders; frozen_positions; profit = Profit (¤); round_trips; still_open;
        capital = Capital (¤); deposited = Deposited (¤); dividends_received = Dividends received (¤); liquidations;
        funding_paid = Funding paid (¤); exchange_profit = Exchange profit (¤); local = Local profit (¤); trials;
        exchange = Exchange profit (¤); saved = Saved (¤); dates; rank; ic_days = Days scored; alphas""",
    "z,.1f": "mean_bars = Mean bars held; median_bars = Median bars held; mean_days = Mean days held",
    _RATIO: """sharpe = Sharpe ratio; sortino = Sortino ratio; benchmark_sharpe = Benchmark's Sharpe ratio; beta;
        factuality; deduction; consistency; support;
        information_ratio; alpha_t_stat = Alpha's t-statistic; t_stat = t-statistic; profit_factor; exposure;
        ts_t_stat = Timing t-statistic; deflated_sharpe = Deflated Sharpe (confidence); pbo = Overfitting (PBO);
        sharpe_after = Sharpe ratio after; value = Value (¤); fee = Fee (¤); slippage = Slippage (¤); fees = Fees (¤);
        spread_earned = Spread earned (¤); inventory_profit = Inventory profit (¤); fees_paid = Fees paid (¤);
        cost_to_close = Cost to close (¤); value_traded = Value traded (¤); equity = Equity (¤); gap = Gap (¤);
        data_revisions = Data revisions (¤); unfilled = Unfilled (¤); rounding = Rounding (¤);
        borrow = Borrow (¤); deposits = Deposits (¤); dividends = Dividends (¤); funding = Funding (¤); cash = Cash (¤);
        interest = Interest (¤); growth = Growth (¤); sharpe_margin = Its 95% margin; correlation;
        financing = Financing (¤); trailing_stake = Trailing stake (¤); trailing_profit = Trailing profit (¤)""",
    "z,.3f": """coefficient; p_value = p-value; q_value = q-value; ts_p_value = Timing p-value; icir = ICIR;
        rank_icir = RankICIR; f1 = F1; macro_f1 = Macro F1; auc = AUC; ndcg = NDCG; diversity_shift; bias;
        correlation_shift; correlation_p_value = Correlation shift's p-value; diversity_p_value = Diversity's p-value;
        return_p_value = Return's p-value; sharpe_p_value = Sharpe ratio's p-value;
        signed_return_p_value = Signed return's p-value; hit_rate_p_value = Hit rate's p-value""",
    _IC: """ic = IC; rank_ic = RankIC; ts_ic = IC over time; validation_rank_ic = Validation RankIC;
        deflated_rank_ic = Deflated RankIC; ic_live = Live RankIC; ic_backtest = Backtest's RankIC;
        gain; validation_gain; search_gain = Gain in the search; later_gain = Gain since;
        validation_lift = RankIC added on validation dates; lift_margin = Its 95% margin;
        best_rank_ic = Best RankIC; ic_low = Its range, from; ic_high = Its range, to""",
    "z,.7g": """shares; price; entry_price; exit_price; held_shares; order_shares; filled_shares; quantity;
        ordered = Shares ordered; filled = Shares filled; volume = Volume (units); max_position = Max position (units);
        bps = Commission (bp); delay = Delay (bars); horizon = Horizon (bars); bars""",
}
_TERMS = {
    name.strip(): (label.strip() or name.strip().replace("_", " ").capitalize(), form)
    for form, entries in _GLOSSARY.items()
    for name, _, label in (entry.partition("=") for entry in entries.split(";"))
}
# Names that mean something else beside another.
_BESIDE = {
    ("turnover", "validation_gain"): ("Change of ranks", _RATIO),
    ("turnover", "rank_ic"): ("Turnover a bar", _SHARE),
    **{("turnover", other): ("Turnover a year", _SHARE) for other in ("sharpe", "information_ratio")},
    ("max_drawdown", "profit"): ("Max drawdown (¤)", _MONEY),
    ("profit", "spread_earned"): ("Profit (¤)", _MONEY),
    ("backtest", "ordered"): ("Shares in the backtest", "z,.7g"),
    ("backtest", "gap"): ("Backtest's profit (¤)", _MONEY),
    ("live", "gap"): ("Live profit (¤)", _MONEY),
    ("margin", "stack_gain"): ("Its 95% margin", _SHARE),
    **{("margin", other): ("Its 95% margin", _IC) for other in ("rank_ic", "later_gain")},
    **{("gain", other): ("Volatility saved, as forecast", _SHARE) for other in ("distance", "lent_share")},
    ("value", "low"): ("Value", _PLAIN),
}


def label_of(name: Any, beside: Collection[Any] = (), currency: str | None = None) -> str:
    """A figure's name in words, with its unit. `beside` has the other names in its table."""
    return _term(name, beside)[0].replace("¤", currency or "currency")


def show_figure(name: Any, value: Any, beside: Collection[Any] = ()) -> str:
    """One entry of a summary or a table, in the format that its name calls for."""
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d}" if value == value.normalize() else str(value)
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return "n/a"
    if not isinstance(value, Real):
        return str(value)
    if str(name).endswith(("p_value", "q_value")) and 0 <= float(value) < 0.0005:
        return "under 0.001"
    form = _term(name, beside)[1]
    if form.endswith("g") and (isinstance(value, Integral) or abs(float(value)) >= 10 ** int(form[-2]) - 1):
        form = _WHOLE
    return format(float(value), form)


def labelled(table: Any, currency: str | None = None) -> Any:
    """A Series of figures, or a table with a column for each, as text under labels."""
    if isinstance(table, pd.Series):
        names = table.index
        shown = [show_figure(name, value, names) for name, value in table.items()]
        return pd.Series(shown, [label_of(name, names, currency) for name in names], dtype=object, name=table.name)
    names = table.columns
    # A sweep's parameters come before its figures, and may have any names.
    own = names.get_loc("total_return") if {"total_return", "pbo"} <= set(names) else 0
    cells = [
        [str(value) if at < own else show_figure(name, value, names) for value in column]
        for at, (name, column) in enumerate(table.items())
    ]
    index = table.index
    if index.name in _TERMS:
        index = pd.Index([show_figure(index.name, each) for each in index], name=label_of(index.name, (), currency))
    shown = pd.DataFrame(dict(enumerate(cells)), index, dtype=object)
    return shown.set_axis([*names[:own], *(label_of(name, names, currency) for name in names[own:])], axis=1)


def has_figures_in_rows(table: pd.DataFrame) -> bool:
    """Whether more of its first rows than of its columns are named as figures are."""
    rows, columns = (sum(name in _TERMS for name in names[: len(_TERMS)]) for names in table.axes)
    return rows > columns


def _term(name: Any, beside: Collection[Any]) -> tuple[str, str]:
    special = (term for (own, other), term in _BESIDE.items() if own == name and other in beside)
    is_code = isinstance(name, str) and name.isidentifier() and name.islower()
    return (
        next(special, None)
        or _TERMS.get(name)
        or (name.replace("_", " ").capitalize() if is_code else str(name), _PLAIN)
    )
