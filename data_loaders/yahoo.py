"""Append Yahoo's daily bars to a store: python data_loaders/yahoo.py STORE AAPL MSFT --market us"""

import time
import warnings
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from quantgen.cli.options import Pause, Store, StoreMarket
from quantgen.cli.scripts import run_script
from quantgen.data import Market, Panel, append, load
from quantgen.data.calendars import session_closes
from quantgen.data.markets import as_market, to_timestamp
from quantgen.data.store import read_manifest
from quantgen.errors import DataError, InputError, QuantgenWarning, require

ATTEMPTS = 3
OVERLAP = 5  # stored bars that are fetched again, to show whether Yahoo has re-based its history
SETTLING = pd.Timedelta(hours=1)
FIELDS = ["Open", "High", "Low", "Close", "Adj Close", "Volume"]


def update(
    store: Store,
    symbols: Annotated[list[str] | None, typer.Argument(help="Yahoo's tickers. Default: those in the store.")] = None,
    *,
    market: StoreMarket = None,
    start: Annotated[str, typer.Option(help="First date, for symbols that are not stored yet.")] = "2000-01-01",
    pause: Pause = 30,
) -> None:
    """Download what the store lacks. If some symbols fail, the others are stored and the exit code is 1."""
    yfinance = require("yfinance", extra="feeds")
    yfinance.config.debug.hide_exceptions = False  # or a failure looks like a symbol without prices
    first = to_timestamp(start, "--start")
    stored = stored_panel(store)
    exchange = as_market(market) or (stored.market if stored else None)
    wanted = list(dict.fromkeys([symbol.upper() for symbol in symbols or ()] or (stored.symbols if stored else ())))
    if not wanted:
        raise InputError(f"The store {store} is empty, so name the symbols to download.")

    frames, failures = {}, {}
    for position, symbol in enumerate(wanted):
        held = stored["close"][symbol].dropna().index if stored and symbol in stored.symbols else ()
        try:
            bars = history(symbol, held[-OVERLAP:][0] if len(held) else first, pause)
            frames[symbol] = finished(bars, exchange, pd.Timestamp.now("UTC"))
        except yfinance.exceptions.YFRateLimitError:
            failures |= dict.fromkeys(wanted[position:], "Yahoo is limiting the rate; run this again later")
            break
        except Exception as error:  # yfinance passes on whatever its transport and parser raise
            failures[symbol] = str(error)
    for symbol, reason in failures.items():
        typer.echo(f"{symbol}: {reason}", err=True)
    if not frames:
        raise DataError("Yahoo gave no prices, so nothing was stored.")
    print(append(store, frames, market=exchange, on_duplicate="last"))
    if failures:
        raise typer.Exit(1)


def stored_panel(store: Path) -> Panel | None:
    """The store's prices so far. Their issues were reported when they were appended."""
    with warnings.catch_warnings(action="ignore", category=QuantgenWarning):
        return load(store) if "bars" in read_manifest(store)["files"] else None


def history(symbol: str, start: pd.Timestamp, pause: float) -> pd.DataFrame:
    """One symbol's bars from `start` on, with both of Yahoo's closes."""
    yfinance = require("yfinance", extra="feeds")
    for attempt in range(1, ATTEMPTS + 1):
        try:
            bars = yfinance.Ticker(symbol).history(start=f"{start:%Y-%m-%d}", auto_adjust=False, actions=False)
            break
        except yfinance.exceptions.YFRateLimitError:
            if attempt == ATTEMPTS:
                raise
            time.sleep(pause * attempt)
    if bars.empty:
        raise DataError("the reply is empty")
    return bars[FIELDS]


def finished(bars: pd.DataFrame, market: Market | None, now: pd.Timestamp) -> pd.DataFrame:
    """Without today's bar, which Yahoo serves while it is still changing, until an hour after the market's close."""
    days = bars.index.tz_localize(None).normalize()
    local = now.tz_convert(bars.index.tz).tz_localize(None)
    today = local.normalize()
    same_clock = market is not None and now.tz_convert(market.timezone).tz_localize(None) == local
    close = session_closes(market.calendar, today, today).get(today) if market and same_clock else None
    done = days <= today if close is not None and local >= close + SETTLING else days < today
    if not done.any():
        raise DataError("its only bar is not finished")
    return bars.set_axis(days)[done]


if __name__ == "__main__":
    run_script(update)
