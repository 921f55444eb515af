"""The table of instruments: reading it, and settling each symbol's terms and the account's currency."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.data.bar_ends import BarEnds
from quantgen.data.exchanges import CURRENCIES, exchanges_of
from quantgen.data.fx import account_currency, rates_at, read_fx
from quantgen.data.ingest.currencies import currency_column, major, quote_of
from quantgen.data.ingest.records import Dataset
from quantgen.errors import DataError, listing
from quantgen.tables import File, Source, Table, read_tables
from quantgen.tables.headers import SYMBOL, key, role_of
from quantgen.tables.issues import Issues
from quantgen.tables.typed import from_records

STOCK, FUTURE, PERPETUAL = "stock", "future", "perpetual"
_NUMBERS = {
    "multiplier": "pointsize pointvalue contractmultiplier bigpointvalue valueperpoint contractsize mult 合约乘数",
    "margin": "initialmargin marginrate marginratio initialmarginrate marginpct initialmarginpct 保证金比例",
    "maintenance": "maintenancemargin maintmargin maintenancemarginrate maintenancepct maintenancemarginpct mmr",
    "fee": "commissionpercontract feepercontract commission fees perblock 手续费",
    "spread": "bidaskspread",
    "half_spread": "spreadcost",
    "lot": "lotsize stepsize sizestep qtystep quantitystep",
}
_NAMES = _NUMBERS | {
    "symbol": f"{SYMBOL} root market",
    "kind": "instrumenttype sectype securitytype contracttype type",
    "asset_class": "",
    "other_fee": "commissionfraction commissionpertrade percentage pertrade takerfee",
}
_KINDS = {
    STOCK: "stocks stk share shares equity equities commonstock cs adr etf etn fund reit index spot cash crypto bond",
    FUTURE: "futures fut 期货",
    PERPETUAL: "perpetuals perp perps perpetualfuture perpetualfutures perpetualswap linearperpetual swap 永续",
}
_TERMS = ["kind", "multiplier", "currency", "margin", "maintenance", "fee", "spread", "lot"]
_TYPES = dict.fromkeys(_TERMS, "float64") | dict.fromkeys(("symbol", "kind", "currency", "asset_class"), "str")


class Terms(NamedTuple):
    """What a panel knows of its symbols beyond their prices. None where there is nothing to say."""

    instruments: pd.DataFrame | None = None
    currency: str | None = None
    fx: pd.DataFrame | None = None  # on the panel's bars

    @property
    def span_calendars(self) -> bool:
        """Whether there is a future, a second kind or a second currency, and so holidays that not all symbols keep."""
        table = self.instruments
        return table is not None and bool(
            (table["kind"] == FUTURE).any() or table[["kind", "currency"]].nunique().max() > 1
        )


def read_instruments(file: File, issues: Issues) -> pd.DataFrame:
    """A row for each symbol, with its terms as stated, or else missing. `currency` may be a minor unit."""
    source = file.source
    if isinstance(source, Mapping) and from_records(source) is None:
        if not all(isinstance(each, Mapping | pd.Series) for each in source.values()):
            source = pd.Series(source)
        else:
            by_term = all(role_of(str(name), _NAMES) and str(name).islower() for name in source)
            source = pd.DataFrame(source) if by_term else pd.DataFrame([*map(dict, source.values())], list(source))
            source = source.rename_axis("symbol")
    if isinstance(source, pd.Series):
        source = source.rename_axis("symbol").to_frame(source.name or "multiplier")
    tables = read_tables(replace(file, source=source), _NAMES, issues)
    rows = pd.concat(map(_stated, tables), ignore_index=True).reindex(columns=list(_TYPES)).astype(_TYPES)
    grouped = rows.groupby("symbol")
    for (symbol, term), _ in grouped.nunique().stack().loc[lambda counts: counts > 1].items():
        values = listing(grouped.get_group(symbol)[term].dropna().unique())
        raise DataError(f"The instruments give {symbol} more than one {term}: {values}. Keep one row for it.")
    return grouped.first().reset_index().astype(_TYPES)


def stock_terms(symbols: pd.Index, currency: str | None) -> pd.DataFrame:
    """The terms of symbols of which nothing is stated."""
    plain = pd.DataFrame({"kind": STOCK, "multiplier": 1.0, "currency": currency}, symbols)
    return plain.reindex(columns=_TERMS).astype({name: _TYPES[name] for name in _TERMS})


def kinds_of(dataset: Dataset, symbols: pd.Index) -> pd.Series:
    """Each symbol's kind: as stated, else what its contracts, rolls, funding or multiplier show."""
    stated = _by_symbol(dataset, symbols)
    contracts, rolls, funding = (
        symbols.isin(() if table is None else table["symbol"].unique())
        for table in (dataset.contracts, dataset.rolls, dataset.funding)
    )
    sized = stated["multiplier"].fillna(1.0) != 1
    shown = np.select([rolls, funding, contracts | sized], [FUTURE, PERPETUAL, FUTURE], STOCK)
    kinds = stated["kind"].fillna(pd.Series(shown, symbols))
    for what, wrong in {
        "rolls": rolls & (kinds != FUTURE),
        "funding": funding & (kinds != PERPETUAL),
        "contracts": contracts & (kinds == STOCK),
        "a multiplier": sized & (kinds == STOCK),
    }.items():
        for symbol in symbols[wrong]:
            raise DataError(f"{symbol} is a {kinds[symbol]}, and yet has {what}. Give its kind in instruments=.")
    return kinds


def settle_terms(dataset: Dataset, symbols: pd.Index, ends: BarEnds, issues: Issues) -> Terms:
    """The terms of these symbols, the account's currency, and the rates between them."""
    if not dataset.has_terms:
        return Terms(currency=_only_currency({symbol: major(quote)[0] for symbol, quote in dataset.quotes.items()}))
    terms, kinds = _by_symbol(dataset, symbols), kinds_of(dataset, symbols)
    if dataset.instruments is not None and not symbols.isin(dataset.instruments["symbol"]).any():
        detail = f"they are for {listing(dataset.instruments['symbol'], 3)}, and the prices for {listing(symbols, 3)}"
        issues.add("instruments match no symbol", "ignored", detail)
    unsized = (kinds == FUTURE) & terms["multiplier"].isna()
    issues.add("no multiplier", "taken as 1", "give its point size in instruments=", symbol=symbols[unsized])
    for symbol in symbols[terms["maintenance"] > terms["margin"]]:
        raise DataError(f"The maintenance margin of {symbol} is above its initial margin. Are the two swapped?")

    quotes = terms["currency"].dropna().to_dict()
    for symbol, quote in dataset.quotes.items():
        stated = quotes.setdefault(symbol, quote)
        if major(stated)[0] != major(quote)[0] or (stated != quote and kinds.get(symbol, STOCK) != STOCK):
            raise DataError(f"The prices of {symbol} are in {quote}, and the instruments say {stated}. Mend one.")
    units = np.array([major(quotes.get(symbol, ""))[1] for symbol in symbols])
    currencies = {symbol: major(quote)[0] for symbol, quote in quotes.items()}
    if dataset.currency or dataset.fx is not None or terms["currency"].notna().any():
        currencies = _by_exchange(dataset, symbols, kinds) | currencies
    account, fx = _account(dataset, currencies, ends, issues)
    if fx is not None:
        unstated = symbols.difference(list(currencies))
        issues.add("no currency", f"taken as {account}", "give it in instruments=", symbol=unstated)
    terms = terms.assign(
        kind=kinds,
        # A stock's prices were put in the major currency, and a derivative's stay as they are quoted.
        multiplier=terms["multiplier"].fillna(1.0) / np.where(kinds == STOCK, 1, units),
        spread=terms["spread"] / np.where(kinds == STOCK, units, 1),
        currency=pd.array([currencies.get(symbol, account) for symbol in symbols], "str"),
        lot=terms["lot"].fillna(kinds.map({FUTURE: 1.0, PERPETUAL: 0.0})),
    )
    return Terms(terms[_TERMS].rename_axis("symbol"), account, fx)


def stated_terms(
    instruments: "Source | None",
    fx: "Source | None",
    currency: str | None,
    symbols: pd.Index,
    ends: BarEnds,
    issues: Issues,
) -> Terms:
    """As `settle_terms`, for prices that are taken as they are."""
    table = (
        None
        if instruments is None
        else read_instruments(instruments if isinstance(instruments, File) else File(instruments), issues)
    )
    rates = None if fx is None else read_fx(fx if isinstance(fx, File) else File(fx), issues)
    dataset = Dataset(market=ends.market, instruments=table, fx=rates, currency=currency)
    for symbol, quote in _by_symbol(dataset, symbols)["currency"][kinds_of(dataset, symbols) == STOCK].dropna().items():
        if major(quote)[1] != 1:
            raise DataError(f"{symbol} is in {quote}. Give its prices in {major(quote)[0]}, or let qg.load do that.")
    return settle_terms(dataset, symbols, ends, issues)


def asset_classes(dataset: Dataset, symbols: pd.Index) -> pd.Series | None:
    """The symbols' asset classes, if the instruments give any."""
    classes = None if dataset.instruments is None else _by_symbol(dataset, symbols)["asset_class"]
    return None if classes is None or classes.isna().all() else classes


def _by_symbol(dataset: Dataset, symbols: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame() if dataset.instruments is None else dataset.instruments
    return table.reindex(columns=list(_TYPES)).astype(_TYPES).set_index("symbol").reindex(symbols)


def _by_exchange(dataset: Dataset, symbols: pd.Index, kinds: pd.Series) -> dict[str, str]:
    """The currencies that the stocks' names show, or else their market."""
    home = dataset.market.name if dataset.market else None
    named = zip(symbols, exchanges_of(tuple(symbols), home), kinds, strict=True)
    return {symbol: CURRENCIES[place] for symbol, place, kind in named if kind == STOCK and place in CURRENCIES}


def _account(
    dataset: Dataset, currencies: Mapping[str, str], ends: BarEnds, issues: Issues
) -> tuple[str | None, pd.DataFrame | None]:
    held = set(currencies.values())
    if dataset.fx is not None:
        account = dataset.currency or account_currency(dataset.fx, held, issues)
        return account, rates_at(dataset.fx, ends, account, held, issues)
    only = _only_currency(currencies)
    if dataset.currency and only not in (None, dataset.currency):
        raise DataError(
            f"{next(iter(currencies))} is in {only}, and the account in {dataset.currency}. Pass the rates of {only} "
            "as fx=, or give each symbol's currency in instruments=."
        )
    return dataset.currency or only, None


def _only_currency(currencies: Mapping[str, str]) -> str | None:
    examples: dict[str, str] = {}
    for symbol, currency in currencies.items():
        examples.setdefault(currency, symbol)
    if len(examples) > 1:
        found = listing(f"{symbol} in {currency}" for currency, symbol in examples.items())
        raise DataError(
            f"The prices are in several currencies, which cannot be added: {found}. Pass their rates as fx=, and the "
            "account's as currency=. If only returns matter, leave the column out: columns={'currency': None}."
        )
    return next(iter(examples), None)


def _stated(table: Table) -> pd.DataFrame:
    roles = table.roles()
    if "symbol" not in roles and (table.names[0] or not any(table.names)):
        raise table.lacks("symbol")
    table = table.named(at_symbol := roles.get("symbol", 0))
    rows = pd.DataFrame({"symbol": np.asarray(table.symbols(at_symbol), object)})
    if (column := currency_column(table)) is not None:
        rows["currency"] = [quote_of(text) for text in table.symbols(column)]
    if "asset_class" in roles:
        rows["asset_class"] = np.asarray(table.symbols(roles["asset_class"]), object)
    if "kind" in roles:
        labels = table.symbols(roles["kind"])
        if unknown := [label for label in labels.categories if role_of(label, _KINDS) is None]:
            raise DataError(
                f"{table.file}: the kinds {listing(unknown)} are not among {', '.join(_KINDS)}. Mend them, or leave "
                "the column out with columns=."
            )
        rows["kind"] = [role_of(label, _KINDS) if isinstance(label, str) else None for label in labels]
    for term in (term for term in _NUMBERS if term in roles):
        rows[term] = _checked(table, roles[term], term, rows["symbol"])
    if "half_spread" in rows:
        rows["spread"] = rows.get("spread", 2 * rows["half_spread"]).fillna(2 * rows["half_spread"])
    for column, name in enumerate(table.names):
        if role_of(name, _NAMES) == "other_fee" and table.kind(column) == "number" and table.numbers(column).any():
            table.issues.add("unread column", "left out", f"{name}: give such fees in qg.Costs", file=table.file)
    return rows


def _checked(table: Table, column: int, term: str, symbols: pd.Series) -> np.ndarray:
    """A column of terms. One that is unreadable or impossible is an error, since a default would be traded on."""
    is_share, trial = term in ("margin", "maintenance"), replace(table, issues=Issues())
    values = trial.numbers(column, percent=is_share and key(table.names[column]).endswith("pct"))
    wrong = np.isin(table.rows, trial.issues.frame()["row"]) | (values < 0) | (values > (1 if is_share else np.inf))
    for at in np.flatnonzero(wrong | ((values == 0) & (term in ("multiplier", "margin")))):
        advice = "a share of the contract's value, such as 0.1 or 10%" if is_share else "a positive number"
        raise DataError(
            f"{table.file}, row {table.rows[at]}: {table.cell(column, at)[:40]!r} cannot be the "
            f"{table.names[column]} of {symbols.iloc[at]}. Give {advice}."
        )
    return values
