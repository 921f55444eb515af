"""The currency that a table states: pence become pounds.

A quote is the unit that a source gave a symbol's prices in, such as GBX. Prices are kept in its major currency, GBP.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from quantgen.data.ingest.records import Bars, Dataset, Prices
from quantgen.errors import DataError, InputError
from quantgen.tables import Table
from quantgen.tables.headers import key
from quantgen.tables.issues import Issues

_HEADERS = (
    "currency currencycode quotecurrency pricecurrency tradingcurrency ccy crncy curr curcdd wahrung waehrung moneda "
    "moeda devise 币种 货币 通貨"
)
# The major currency, and how many make one of it.
_MINOR = {"GBX": ("GBP", 100), "ZAC": ("ZAR", 100), "ILA": ("ILS", 100), "KWF": ("KWD", 1000), "USX": ("USD", 100)}
# Only the letter case tells these from the major currency.
_CASED = {"GBp": "GBX", "USd": "USX", "ZAr": "ZAC", "ILs": "ILA", "KWd": "KWF"}
_ALIASES = {"PENCE": "GBX", "ZAX": "ZAC", "£": "GBP", "€": "EUR", "EURO": "EUR", "$": "USD", "US$": "USD", "RMB": "CNY"}
_NO_CURRENCY = ("", "-", "NA", "N/A", "NAN", "NONE", "NULL")
_PER_SHARE = re.compile(
    r"(?:adj_|raw_|pre_?|prev_?|previous_)?(?:open|high|low|close|vwap|bid|ask|mid|dividends?|capital_gains)"
)
# Two readings of one price that are this far apart differ by their unit.
_UNIT_STEP = 20


def quote_of(text: object) -> str | None:
    """The code of a currency or its minor unit, however it is spelled: GBp, GBx and pence are GBX."""
    text = text.strip() if isinstance(text, str) else ""
    return None if text.upper() in _NO_CURRENCY else _CASED.get(text) or _ALIASES.get(text.upper(), text.upper())


def major(quote: str) -> tuple[str, int]:
    """The currency that a quote is a unit of, and how many of those make one: GBX gives GBP and 100."""
    return _MINOR.get(quote, (quote, 1))


def account_code(currency: object) -> str:
    """The code of the currency that the option currency= names."""
    code = quote_of(currency) or ""
    if not re.fullmatch("[A-Z]{3,5}", code) or code in _MINOR:
        raise InputError(f"currency={currency!r} is not the code of a major currency, such as 'USD' or 'GBP'.")
    return code


def currency_column(table: Table) -> int | None:
    """The column of a table that names currencies."""
    columns = (column for column, name in enumerate(table.names) if key(name) in _HEADERS.split())
    return next((column for column in columns if table.kind(column) == "word"), None)


def read_quotes(table: Table) -> pd.Series | None:
    """Each row's quote, where the table has a column for it."""
    column = currency_column(table)
    return None if column is None else pd.Series(table.symbols(column)).map(quote_of).astype("category")


def in_major_units(bars: Bars, quotes: pd.Series, issues: Issues) -> Bars:
    """Bars in the major currency, with their symbols' quotes. `quotes` has one for each record."""
    rows = pd.DataFrame({"symbol": bars.symbols, "quote": quotes.array})
    if quotes.isna().any():
        rows["quote"] = rows.groupby("symbol")["quote"].ffill()
        rows["quote"] = rows.groupby("symbol")["quote"].bfill()
    pairs = rows.dropna().drop_duplicates(keep="last")
    if (pairs["symbol"].astype("str") == pairs["quote"].astype("str")).all():  # coins, and not what they cost
        return bars
    codes = rows["quote"].cat
    units = np.array([*(major(quote)[1] for quote in codes.categories), 1.0])[codes.codes]
    if "close" in bars.fields and pairs["symbol"].duplicated().any():
        _check_labels(bars, units)
    units[bars.has_contract] = 1.0  # a contract keeps its quoted price
    for quote in _MINOR.keys() & set(rows["quote"][units != 1].unique()):
        currency, count = major(quote)
        issues.add("unit", f"divided by {count:,}", f"{quote} to {currency}", file=bars.file)
    fields = _divided(bars.fields, units) if (units != 1).any() else bars.fields
    return replace(bars, fields=fields, quotes=tuple(pairs.itertuples(index=False, name=None)))


def last_quotes(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each symbol's last quote, from pairs of the two. A symbol that changes its currency is refused."""
    quotes: dict[str, str] = {}
    for symbol, quote in pairs:
        if (before := major(quotes.get(symbol, quote))[0]) != (now := major(quote)[0]):
            raise DataError(
                f"The prices are in several currencies: {symbol} in {before}, {symbol} in {now}. Convert them to one."
            )
        quotes[symbol] = quote
    return quotes


def with_listed_units(dataset: Dataset, instruments: pd.DataFrame | None, issues: Issues) -> Dataset:
    """The dataset in the major currency where only the table of instruments says that its prices are in a minor one."""
    if instruments is None or dataset.prices is None:
        return dataset
    listed = instruments.set_index("symbol")["currency"]
    minor = listed[listed.isin(_MINOR) & listed.index.isin(dataset.prices.symbols.difference(list(dataset.quotes)))]
    units = pd.Series([major(quote)[1] for quote in minor], minor.index, float)
    dataset = divided_by(dataset, units, issues, "the instruments give a unit that is 1/{:g} of it")
    return replace(dataset, quotes={**dataset.quotes, **minor})


def as_quoted(fields: dict[str, np.ndarray], chosen: pd.Series, quotes: Mapping[str, str]) -> dict[str, np.ndarray]:
    """The fields with the prices of the `chosen` symbols back in the unit that they were quoted in."""
    units = np.where(chosen, [major(quotes.get(symbol, ""))[1] for symbol in chosen.index], 1)
    names = filter(_PER_SHARE.fullmatch, fields if (units != 1).any() else ())
    return fields | {name: np.where(units == 1, fields[name], np.round(fields[name] * units, 10)) for name in names}


def dividends_in_major_units(actions: pd.DataFrame, quotes: Mapping[str, str]) -> pd.DataFrame:
    """Records without their column `quote`. A dividend that states none is in the unit that its prices came in."""
    priced = actions["symbol"].map(quotes).astype(object)
    paid = actions["quote"].astype(object).fillna(priced)
    values = actions["value"].to_numpy(float, copy=True)
    for at in np.flatnonzero((actions["kind"] == "dividend") & priced.notna()):
        (currency, count), (wanted, _) = major(paid.iloc[at]), major(priced.iloc[at])
        if currency != wanted:
            raise DataError(
                f"The dividend of {actions['symbol'].iloc[at]} on {actions['date'].iloc[at]:%Y-%m-%d} is in "
                f"{currency}, and its prices are in {wanted}. Give it in {wanted}."
            )
        values[at] /= count
    return actions.drop(columns="quote").assign(value=values)


def unstated_units(dataset: Dataset, other: Dataset) -> pd.Series:
    """How many make a pound or the like, for the symbols whose closes are in its minor unit and do not say so.

    That shows beside `other`, which states their currency: a store may have been filled before that was known.
    """
    units: dict[str, float] = {}
    if dataset.prices and other.prices and "returns" not in dataset.prices.fields | other.prices.fields:
        for symbol in dataset.prices.symbols.intersection(other.prices.symbols):
            if symbol in dataset.quotes or symbol not in other.quotes:
                continue
            currency, count = major(other.quotes[symbol])
            if count == 1 and currency != "USD":  # no share is quoted in cents, and some split 50-for-1
                count = dict(_MINOR.values()).get(currency, 1)
            if count > 1 and _ratio(_closes(dataset.prices, symbol), _closes(other.prices, symbol)) > _UNIT_STEP:
                units[symbol] = count
    return pd.Series(units, dtype=float)


def divided_by(
    dataset: Dataset,
    units: pd.Series,
    issues: Issues,
    why: str = "closes that stated no currency were {:g} times those that do",
) -> Dataset:
    """The dataset with the prices and dividends of some symbols divided by their units."""
    prices, actions = dataset.prices, dataset.actions
    if prices is None or units.empty:
        return dataset
    issues.add("unit", "put in the major currency", [why.format(count) for count in units], symbol=units.index)
    if actions is not None:
        divisors = actions["symbol"].map(units).fillna(1.0).where(actions["kind"] == "dividend", 1.0)
        actions = actions.assign(value=actions["value"] / divisors)
    fields = _divided(prices.fields, units.reindex(prices.symbols, fill_value=1.0).to_numpy())
    return replace(dataset, prices=replace(prices, fields=fields), actions=actions)


def _check_labels(bars: Bars, units: np.ndarray) -> None:
    """Refuse a symbol that changes from pence to pounds in name only, which would make a hundredfold step."""
    levels = pd.Series(bars.fields["close"]).groupby([np.asarray(bars.symbols), units > 1]).median().unstack()
    levels = levels.reindex(columns=[False, True])
    for symbol in levels.index[levels[True] / levels[False] < _UNIT_STEP]:
        raise DataError(
            f"{bars.file}: {symbol} is said to be in a currency on some rows and in its minor unit on others, as with "
            "GBP and GBp, and yet its closes are alike. Give all its rows the right one."
        )


def _closes(prices: Prices, symbol: str) -> pd.Series:
    values = prices.fields.get("raw_close", prices.fields["close"])[:, prices.symbols.get_loc(symbol)]
    return pd.Series(values, prices.dates.tz_localize(None))[values > 0]


def _ratio(closes: pd.Series, others: pd.Series) -> float:
    """How many times the others these closes are, on the last dates that they share or else where they meet."""
    if closes.empty or others.empty:
        return 1.0
    if len(shared := closes.index.intersection(others.index)[-5:]):
        return float((closes[shared] / others[shared]).median())
    if closes.index[-1] < others.index[-1]:
        return float(closes.iloc[-1] / others[others.index > closes.index[-1]].iloc[0])
    return float(closes[closes.index > others.index[-1]].iloc[0] / others.iloc[-1])


def _divided(fields: Mapping[str, np.ndarray], units: np.ndarray) -> dict[str, np.ndarray]:
    divided = {name: values / units if _PER_SHARE.fullmatch(name) else values for name, values in fields.items()}
    if {"amount", "volume", "close"} <= fields.keys():
        # Some vendors give the value traded in pounds beside prices in pence.
        in_minor = fields["amount"] > np.sqrt(units) * fields["volume"] * divided["close"]
        divided["amount"] = np.where(in_minor, fields["amount"] / units, fields["amount"])
    return divided
