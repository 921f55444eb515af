"""Append Yahoo's daily bars to a store: python data_loaders/yahoo.py STORE AAPL MSFT --market us"""

import json
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Annotated

import numpy as np
import pandas as pd
import typer

from quantgen import storage
from quantgen.cli.data_options import days_of
from quantgen.cli.options import HOLIDAYS, TRADING_DAYS, Pause, Store, StoreMarket
from quantgen.cli.scripts import run_script
from quantgen.data import Market, append
from quantgen.data.exchanges import market_of
from quantgen.data.ingest.currencies import major, quote_of
from quantgen.data.markets import to_timestamp
from quantgen.data.store import read_store
from quantgen.data.updates import check_folder
from quantgen.errors import DataError, InputError, require

ATTEMPTS = 3
OVERLAP = 5  # stored bars that are fetched again, to show whether Yahoo has re-based its history
SETTLING = pd.Timedelta(hours=1)
PRICES = ["Open", "High", "Low", "Close"]
CLEAR_SPLIT = np.log(1.4)  # below this, a day's move could pass for a split that Yahoo has not applied


@dataclass
class Progress:
    """How far a run got before Yahoo stopped answering. It is kept in the store's folder until a run finishes."""

    day: str = ""
    done: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


def update(
    store: Store,
    symbols: Annotated[list[str] | None, typer.Argument(help="Yahoo's tickers. Default: those in the store.")] = None,
    *,
    market: StoreMarket = None,
    holidays: Annotated[str, typer.Option(help=HOLIDAYS)] = "",
    trading_days: Annotated[str, typer.Option(help=TRADING_DAYS)] = "",
    start: Annotated[str, typer.Option(help="First date, for symbols that are not stored yet.")] = "2000-01-01",
    pause: Pause = 30,
) -> None:
    """Download what the store lacks. If some symbols fail, the others are stored and the exit code is 1."""
    first, now = to_timestamp(start, "--start"), pd.Timestamp.now("UTC")
    check_folder(store)
    stored, record = read_store(store, market), store / ".yahoo-progress.json"
    closes = pd.DataFrame()
    if stored.prices:
        if stored.prices.dates.tz is not None or "close" not in stored.prices.fields:
            raise DataError(f"The store {store} holds intraday bars or returns. Keep Yahoo's daily bars in another.")
        closes = pd.DataFrame(stored.prices.fields["close"], stored.prices.dates, stored.prices.symbols)
    earlier = Progress(**json.loads(record.read_bytes())) if record.exists() else Progress()
    wanted = list(dict.fromkeys([symbol.upper() for symbol in symbols or ()] or [*closes, *earlier.missing]))
    if not wanted:
        raise InputError(f"The store {store} is empty, so name the symbols to download.")
    stated = stored.states_currency
    exchange = stored.market if stored.market_stated else market_of({*closes, *wanted}, currency_known=stated)
    days = {"holidays": days_of(holidays), "trading_days": days_of(trading_days)}
    if exchange is None and any(days.values()):
        raise InputError("--holidays and --trading-days add to a market's calendar, so they need --market.")
    exchange = exchange and exchange.amended(**days)

    day = f"{exchange.last_session(now - SETTLING) if exchange else now:%Y-%m-%d}"
    done = earlier.done if earlier.day == day and not set(wanted).isdisjoint(earlier.missing) else []
    queue = sorted((symbol for symbol in wanted if symbol not in done), key=lambda each: each not in earlier.missing)
    held = {symbol: closes[symbol].dropna() if symbol in closes else pd.Series(dtype=float) for symbol in queue}
    # A symbol without a recorded currency was not stored by this code, and its closes may be adjusted for splits.
    starts = {
        symbol: held[symbol].index[-OVERLAP if symbol in stored.quotes else 0 :][0] if len(held[symbol]) else first
        for symbol in queue
    }
    replies, failures, missing = download(starts, pause)

    currencies = Counter(major(quote)[0] for _, quote in replies.values())
    commonest = max(currencies, key=currencies.__getitem__, default="")
    currency = major(next(iter(stored.quotes.values()), commonest))[0]
    recent, whole = {}, {}
    for symbol, (reply, quote) in replies.items():
        try:
            if major(quote)[0] != currency:
                raise DataError(f"it is priced in {major(quote)[0]} and the store in {currency}; use another store")
            # Pence were stored as they came until their currency was recorded.
            known = held[symbol] * (major(quote)[1] if symbol in stored.quotes else 1)
            bars = finished(as_traded(reply, known), exchange, now).assign(currency=quote)
        except DataError as error:
            failures[symbol] = str(error)
            continue
        if symbol not in stored.quotes and (bars["Close"] / known - 1).abs().gt(0.005).any() and has_split(reply):
            whole[symbol] = bars
        else:
            recent[symbol] = bars[bars.index >= known.index[-OVERLAP:][0]] if len(known) else bars
    for symbol, reason in failures.items():
        typer.echo(f"{symbol}: {reason}", err=True)
    for frames in filter(None, (whole, recent)):
        print(append(store, frames, as_traded=frames is whole, market=market, on_duplicate="last", **days))
    if missing := [*missing, *(symbol for symbol in earlier.missing if symbol not in wanted)]:
        storage.write_text(record, json.dumps(asdict(Progress(day, [*done, *whole, *recent], missing))))
    else:
        record.unlink(missing_ok=True)
    if not whole and not recent:
        raise DataError("Yahoo gave no prices, so nothing was stored.")
    if failures:
        raise typer.Exit(1)


def download(
    starts: dict[str, pd.Timestamp], pause: float
) -> tuple[dict[str, tuple[pd.DataFrame, str]], dict[str, str], list[str]]:
    """By symbol, the replies and the reasons for none; and the symbols that Yahoo did not get to answer for."""
    yfinance = require("yfinance", extra="feeds")
    yfinance.config.debug.hide_exceptions = False  # or a failure looks like a symbol without prices
    yfinance.config.network.retries = ATTEMPTS - 1
    replies, failures, missing = {}, {}, []
    silences, stopped = 0, ""
    for symbol, start in starts.items():
        if stopped:
            failures[symbol] = stopped
            missing.append(symbol)
            continue
        try:
            replies[symbol], silences = history(symbol, start, pause), 0
        except yfinance.exceptions.YFRateLimitError:
            failures[symbol] = stopped = "Yahoo is limiting the rate; run this again later"
            missing.append(symbol)
        except OSError as error:
            failures[symbol], silences = str(error), silences + 1
            missing.append(symbol)
            stopped = "Yahoo is not answering; run this again later" if silences == ATTEMPTS else ""
        except Exception as error:  # yfinance passes on whatever its parser raises
            failures[symbol] = str(error)
    return replies, failures, missing


def history(symbol: str, start: pd.Timestamp, pause: float) -> tuple[pd.DataFrame, str]:
    """One symbol's bars and splits from `start` on, with both of Yahoo's closes, and the unit that they are in."""
    yfinance = require("yfinance", extra="feeds")
    for attempt in range(1, ATTEMPTS + 1):
        try:
            ticker = yfinance.Ticker(symbol)
            bars = ticker.history(start=f"{start:%Y-%m-%d}", auto_adjust=False, actions=True)
            break
        except OSError as error:  # its transports' errors are OSErrors
            if getattr(getattr(error, "response", None), "status_code", None) in (400, 404):
                raise DataError(f"Yahoo does not know it: {error}") from error
            raise
        except yfinance.exceptions.YFRateLimitError:  # the one failure that yfinance does not wait out
            if attempt == ATTEMPTS:
                raise
            time.sleep(pause * attempt)
    if bars.empty or bars["Close"].isna().all():
        raise DataError("the reply is empty")
    quote = quote_of(ticker.history_metadata.get("currency"))
    if quote is None:
        raise DataError("the reply states no currency")
    return bars, quote


def has_split(reply: pd.DataFrame) -> bool:
    return bool((reply["Stock Splits"] > 0).any())


def as_traded(reply: pd.DataFrame, known: pd.Series) -> pd.DataFrame:
    """Prices and volumes as they were traded: Yahoo restates them all for later splits. `known` are stored closes."""
    bars = reply[[*PRICES, "Adj Close", "Volume"]].astype(float)
    closes = reply["Close"][reply["Close"] > 0]
    for day, ratio in reply["Stock Splits"][reply["Stock Splits"] > 0].items():
        before, after = closes[closes.index < day], closes[closes.index >= day]
        if before.empty:
            continue
        # Yahoo can list a split before it applies it. Until the first trade after it, only the stored close tells.
        if len(after):
            step = np.log(before.iloc[-1] / after.iloc[0])
        else:
            step = np.log(before.iloc[-1] * ratio / known.get(before.index[-1].tz_localize(None), np.nan))
        earlier = bars.index < day
        if abs(np.log(ratio)) > CLEAR_SPLIT and abs(step - np.log(ratio)) < abs(step):
            bars.loc[earlier, "Adj Close"] /= ratio
        else:
            bars.loc[earlier, PRICES] *= ratio
            bars.loc[earlier, "Volume"] /= ratio
    # An event on a day without trades comes as a row without prices.
    return bars.assign(Volume=bars["Volume"].round()).dropna(subset=PRICES, how="all")


def finished(bars: pd.DataFrame, market: Market | None, now: pd.Timestamp) -> pd.DataFrame:
    """Without today's bar, which Yahoo serves while it is still changing, until an hour after the market's close."""
    days = bars.index.tz_localize(None).normalize()
    local = now.tz_convert(bars.index.tz).tz_localize(None)
    today = pd.DatetimeIndex([local.normalize()])
    done = days < today[0]
    if market is not None and now.tz_convert(market.timezone).tz_localize(None) == local:
        # A session that the calendar denies may keep any hours. Past the calendar, the bar shows that there was one.
        usual = market.is_open(today)[0] or not market.is_known(today)[0]
        done |= (days == today[0]) & (usual and local >= market.hours(today[0])[1] + SETTLING)
    if not done.any():
        raise DataError("its only bar is not finished")
    return bars.set_axis(days)[done]


if __name__ == "__main__":
    run_script(update)
