"""The exchange that a symbol names, as vendors spell it, and so the market of data that was given none."""

import functools
import re
from collections.abc import Iterable

from quantgen.data.markets import Market
from quantgen.errors import DataError, listing

# Each market's currency and suffixes. Other single letters are left out, since they are share classes too: BRK.B.
_SUFFIXES = {
    "us": "USD US",
    "uk": "GBP L LSE LON UK",
    "de": "EUR DE XETRA",
    "jp": "JPY JP",
    "in": "INR NS BO NSE BSE",
    "br": "BRL SA",
    "XHKG": "HKD HK",
    "XTSE": "CAD TO",
    "XASX": "AUD AX",
    "XNZE": "NZD NZ",
    "XKRX": "KRW KS KQ",
    "XTAI": "TWD TW TWO",
    "XSES": "SGD SI",
    "XSWX": "CHF SW",
    "XSTO": "SEK ST",
    "XOSL": "NOK OL",
    "XCSE": "DKK CO",
    "XJSE": "ZAR JO",
    "XTAE": "ILS TA",
    "XMEX": "MXN MX",
    "XPAR": "EUR PA",
    "XAMS": "EUR AS",
    "XBRU": "EUR BR",
    "XLIS": "EUR LS",
    "XMIL": "EUR MI",
    "XMAD": "EUR MC",
    "XHEL": "EUR HE",
    "XWBO": "EUR VI",
    "XDUB": "EUR IR",
}
CURRENCIES = {"cn": "CNY"} | {market: words.split()[0] for market, words in _SUFFIXES.items()}
_BY_SUFFIX = {suffix: market for market, words in _SUFFIXES.items() for suffix in words.split()[1:]}
_MAINLAND = "SH|SS|SZ|BJ|XSHG|XSHE|SSE|SZSE|SHSE|SHG|SHE"
_PATTERNS = {
    "cn": re.compile(rf"\d{{6}}\.(?:{_MAINLAND})|(?:{_MAINLAND})[.:]?\d{{6}}"),
    "jp": re.compile(r"\d[\dA-Z]\d[\dA-Z]\.T"),
    "in": re.compile(r"[NB]SE:.+"),
}
# An index is not dealt in lots and has no price limit, wherever it is computed.
_INDEX = re.compile(r"[\^.].+|(?:SH|SS|XSHG)\D*000\d{3}|000\d{3}\.(?:SH|SS|XSHG)|\D*[38]99\d{3}(?:\.\D+)?")
# What vendors leave bare is a listing in the US, or the user's own name for something.
_BARE = re.compile(r"[A-Z]{1,5}(?:[.-][A-Z])?")
_STRAYS = 0.1


def exchange_of(symbol: str) -> str | None:
    """The market that a symbol plainly names, as 600519.SH, SH600519 and SAP.DE do."""
    symbol = symbol.upper()
    if _INDEX.fullmatch(symbol):
        return None
    stem, _, suffix = symbol.rpartition(".")
    named = next((market for market, pattern in _PATTERNS.items() if pattern.fullmatch(symbol)), None)
    return named or (_BY_SUFFIX.get(suffix) if stem else None)


@functools.lru_cache(maxsize=8)  # each cut of a panel asks again
def exchanges_of(symbols: tuple[str, ...], home: str | None = None) -> tuple[str | None, ...]:
    """Each symbol's market: the one that it names, else `home`, else the US for a bare ticker beside named ones."""
    named = [exchange_of(symbol) for symbol in symbols]
    bare = "us" if any(named) else None
    return tuple(
        market or home or (bare if _BARE.fullmatch(symbol) else None)
        for symbol, market in zip(symbols, named, strict=True)
    )


def market_of(symbols: Iterable[str], *, currency_known: bool = False) -> Market | None:
    """The one market that these symbols name, if they do. Symbols that are priced in several currencies are refused.

    That is unless the data itself says what they are in: `currency_known`.
    """
    groups: dict[str | None, list[str]] = {}
    for symbol in symbols:
        groups.setdefault(exchange_of(symbol), []).append(symbol)
    others = [symbol for symbol in groups.pop(None, ()) if not _INDEX.fullmatch(symbol.upper())]
    named = sum(map(len, groups.values()))
    if named <= _STRAYS * (named + len(others)):
        return None
    bare = [symbol for symbol in others if _BARE.fullmatch(symbol)]
    if len(bare) > _STRAYS * (named + len(others)):
        groups.setdefault("us", []).extend(bare)
    if len(groups) == 1:
        return Market(str(*groups)) if named > len(others) or "us" in groups else None
    if not currency_known and len({CURRENCIES[str(market)] for market in groups}) > 1:
        found = listing(f"{names[0]} ({market}, {CURRENCIES[str(market)]})" for market, names in groups.items())
        raise DataError(
            f"The symbols look to be of several markets, whose currencies cannot be added: {found}. Pass their rates "
            "as fx=. If the prices are in one currency, or only returns matter, pass market= or market='none'."
        )
    return None
