"""Sample data that needs no download."""

import importlib.util
from pathlib import Path

import pandas as pd

from quantgen.data.markets import Market
from quantgen.data.panel import Panel
from quantgen.data.simulation import simulate
from quantgen.errors import MissingExtraError

__all__ = ["simulate", "sp500"]

_SECTORS = {
    "Consumer Discretionary": "BBY HD",
    "Consumer Staples": "KO PEP PG WMT",
    "Energy": "CVX RRC XOM",
    "Financials": "BAC JPM",
    "Health Care": "JNJ LLY MRK PFE UNH",
    "Industrials": "GE",
    "Information Technology": "AAPL AMD MSFT",
}


def sp500() -> Panel:
    """Real adjusted daily closes of the 20 S&P 500 stocks that skfolio ships, 1990-2022, with sectors.

    The index itself, without dividends, is the reference "SP500". Shares trade in fractions, because back-adjusted
    prices say nothing about real share counts.
    """
    return Panel(
        {"close": _skfolio_table("sp500_dataset")},
        market=Market("us", lot_size=0),
        sectors={symbol: sector for sector, symbols in _SECTORS.items() for symbol in symbols.split()},
        references=_skfolio_table("sp500_index"),
        notes=["Survivors only: these 20 stocks were picked with hindsight, which flatters long positions."],
        rescaled=True,
    )


def _skfolio_table(name: str) -> pd.DataFrame:
    # Read in place, since importing skfolio takes longer than a whole backtest.
    spec = importlib.util.find_spec("skfolio")
    if spec is None or spec.origin is None:
        raise MissingExtraError("The sample prices come with skfolio. Run: pip install skfolio")
    path = Path(spec.origin).parent / "datasets" / "data" / f"{name}.csv.gz"
    return pd.read_csv(path, index_col=0, parse_dates=True)
