"""The styles that a risk model has by default."""

from quantgen.data import Panel
from quantgen.data.index_weights import INDEX_WEIGHT

LONGEST_WINDOW = 252
CAPITALISATIONS = (
    "market_cap",
    "marketcap",
    "mktcap",
    "total_mv",
    "market_value",
    "float_mv",
    "circ_mv",
    "float_cap",
    "cap",
)
"""Fields that give a company's size, the best first."""


def year_of(panel: Panel) -> int:
    """The bars in a long window: a year's, but from 24 to 252."""
    return round(min(max(panel.periods_per_year, 24), LONGEST_WINDOW))


def default_styles(panel: Panel) -> dict[str, str]:
    """Formulas by name, for the fields that the panel has. Those that explain most come first."""
    year = year_of(panel)
    quarter, month = max(year // 4, 12), year // 12

    def over(window: int) -> str:
        return f"{window}, min_periods={max(min(window, quarter) // 3, 2)}"

    size = next((f"field({name!r})" for name in (*CAPITALISATIONS, INDEX_WEIGHT) if name in panel), None)
    if "volume" in panel:
        size = size or f"ts_mean(volume * raw_close, {over(year)})"
    styles = {
        "beta": f"ts_beta(returns, cs_mean(returns), {over(year)})",
        "size": size and f"log(ffill({size}, {year}))",
        "momentum": f"delay(ts_mean(log(1 + returns), {over(year - month)}), {month})",
        "volatility": f"log(ts_std(returns, {over(quarter)}))",
        "liquidity": "volume" in panel and f"log(ts_mean(volume * raw_close, {over(month)}) / ffill({size}, {year}))",
        "reversal": f"-ts_mean(returns, {over(month)})",
    }
    return {name: formula for name, formula in styles.items() if isinstance(formula, str)}
