"""Figures as people read them."""

_FORMATS = {
    "{:,.2%}": """total_return cagr volatility max_drawdown benchmark_cagr benchmark_max_drawdown excess_cagr alpha
        risk_free mean_return mean_win mean_loss volume_share r_squared""",
    "{:.1%}": "gross_exposure net_exposure long_exposure short_exposure win_rate",
    "{:,.0f}": """final_equity costs_paid interest_earned fill_count blocked_orders frozen_positions profit round_trips
        still_open capital""",
    "{:,.1f}": "mean_bars median_bars mean_days",
    "{:,.3f}": "coefficient p_value",
}
_FORMAT_OF = {name: pattern for pattern, names in _FORMATS.items() for name in names.split()}


def show_figure(name: str, value: object) -> str:
    """One entry of a summary or a table, in the format that its name calls for."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "n/a" if value != value else _FORMAT_OF.get(name, "{:,.2f}").replace(":", ":z").format(value)
