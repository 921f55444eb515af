"""Data that needs no download: a real sample, and a seeded simulator."""

import importlib.util
from pathlib import Path

import numpy as np
import pandas as pd

from quantgen.data.ingest.pipeline import load
from quantgen.data.markets import DateLike, Market, to_timestamp
from quantgen.data.panel import Panel
from quantgen.errors import MissingExtraError, check_number

__all__ = ["simulate", "simulate_futures", "sp500"]

_SIMULATED = "Simulated data: no evidence of profit."
_SECTORS = {
    "Consumer Discretionary": "BBY HD",
    "Consumer Staples": "KO PEP PG WMT",
    "Energy": "CVX RRC XOM",
    "Financials": "BAC JPM",
    "Health Care": "JNJ LLY MRK PFE UNH",
    "Industrials": "GE",
    "Information Technology": "AAPL AMD MSFT",
}


def simulate(
    *,
    symbols: int = 50,
    days: int = 756,
    sectors: int = 5,
    signal: float = 0.0,
    start: DateLike = "2015-01-05",
    seed: int = 0,
) -> Panel:
    """Simulated daily OHLCV bars on weekdays, driven by a market factor, sector factors and each stock's own noise.

    Args:
        signal: strength of a planted signal, as its correlation with the stock's own part of the next day's
            open-to-close return. Where it is not 0 the panel has a field "signal", which is persistent enough
            to survive a day's lag. At 0 no stock's return can be predicted from the past.
        seed: the same seed gives the same bars.
    """
    for name, count in {"symbols": symbols, "days": days, "sectors": sectors}.items():
        check_number(name, count, at_least=1, whole=True)
    check_number("signal", signal, at_least=-1, at_most=1)
    rng = np.random.default_rng(seed)
    shape = (days, symbols)
    sector_of = np.arange(symbols) % sectors
    own_volatility = rng.uniform(0.008, 0.022, symbols)

    planted = _persistent_noise(rng, (days + 1, symbols), 0.9)
    own = signal * planted[:-1] + np.sqrt(1 - signal**2) * rng.standard_normal(shape)
    common = rng.normal(0, 0.009, (days, 1)) * rng.uniform(0.6, 1.4, symbols)
    common += rng.normal(0, 0.005, (days, sectors))[:, sector_of]
    # Simple returns with one drift for all, so that volatility does not predict them.
    session = 1.0003 + common + own_volatility * own
    overnight = 1 + 0.3 * own_volatility * rng.standard_normal(shape)

    close = rng.uniform(20, 200, symbols) * np.cumprod(session * overnight, axis=0)
    open_ = close / session
    reach = 1 + 0.5 * own_volatility * np.abs(rng.standard_normal((2, *shape)))
    activity = 0.4 * _persistent_noise(rng, shape, 0.7) + 0.3 * np.abs(own)
    fields = {
        "open": open_,
        "high": np.maximum(open_, close) * reach[0],
        "low": np.minimum(open_, close) / reach[1],
        "close": close,
        "volume": np.ceil(rng.lognormal(13.5, 0.8, symbols) * np.exp(activity)),
    }
    if signal:
        fields["signal"] = planted[1:]

    dates = pd.bdate_range(to_timestamp(start, "start"), periods=days)
    names = [f"SIM{number:04d}" for number in range(symbols)]
    return Panel(
        {name: pd.DataFrame(values, dates, names, copy=False) for name, values in fields.items()},
        sectors=pd.Series([f"Sector {number + 1}" for number in sector_of], names),
        notes=[_SIMULATED],
    )


def simulate_futures(markets: int = 12, days: int = 2520, *, start: DateLike = "2010-01-04", seed: int = 0) -> Panel:
    """Simulated closes of futures that roll each quarter, with planted trend and carry. Every third is in euros."""
    for name, count in {"markets": markets, "days": days}.items():
        check_number(name, count, at_least=2, whole=True)
    rng, shape = np.random.default_rng(seed), (days, markets)
    dates, names = pd.bdate_range(to_timestamp(start, "start"), periods=days), [f"FUT{at:02d}" for at in range(markets)]
    risk = rng.uniform(0.05, 0.35, markets)
    carry, trend = (0.4 * risk * _persistent_noise(rng, shape, 0.995) for _ in range(2))
    moves = (carry + trend) / 252 + risk / 252**0.5 * rng.standard_normal(shape)
    quarters = dates.to_period("Q")
    is_last = np.append(quarters[1:] != quarters[:-1], False)
    gaps = np.where(is_last[:, None], -carry / 4, 0.0)  # the next contract is cheaper by a quarter's carry
    close = 100 * np.exp(np.cumsum(moves + gaps, axis=0) - gaps)
    held, following = (np.repeat((quarters + ahead).strftime("%Y%m"), markets) for ahead in (1, 2))
    rows = pd.DataFrame({"date": dates.repeat(markets), "symbol": np.tile(names, days), "close": close.ravel()})
    rows["contract"], rows["forward_contract"], rows["carry_contract"] = held, following, following
    rows["forward"] = rows["carry"] = (close * np.exp(-carry / 4)).ravel()
    terms = pd.DataFrame({"symbol": names, "multiplier": 500, "margin": (risk / 4).round(2), "fee": 2, "spread": 0.02})
    terms["currency"] = np.where(np.arange(markets) % 3 == 2, "EUR", "USD")
    rates = pd.DataFrame({"EUR": 1.2 * np.exp(np.cumsum(rng.normal(0, 0.005, days)))}, dates)
    return load(rows, instruments=terms, fx=rates, currency="USD", market="24/5").amended(notes=[_SIMULATED])


def _persistent_noise(rng: np.random.Generator, shape: tuple[int, int], memory: float) -> np.ndarray:
    """Unit-variance AR(1) series, one per column."""
    noise = rng.standard_normal(shape)
    for t in range(1, shape[0]):
        noise[t] = memory * noise[t - 1] + np.sqrt(1 - memory**2) * noise[t]
    return noise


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
