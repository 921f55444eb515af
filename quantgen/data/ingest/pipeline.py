"""`qg.load`: from whatever the user has to a dataset, and from that to a Panel."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from quantgen.data.actions import read_actions
from quantgen.data.exchanges import market_of
from quantgen.data.fundamentals import read_fundamentals
from quantgen.data.funding import read_funding
from quantgen.data.fx import counted_in, read_fx
from quantgen.data.ingest.assembly import assemble
from quantgen.data.ingest.building import build_panel
from quantgen.data.ingest.contracts import set_apart
from quantgen.data.ingest.currencies import account_code, last_quotes, with_listed_units
from quantgen.data.ingest.panels import dataset_of
from quantgen.data.ingest.partial_bars import merge_latest_day
from quantgen.data.ingest.prices import gather_bars
from quantgen.data.ingest.qlib import indices_as_references, is_qlib_folder, read_qlib
from quantgen.data.ingest.records import ATTACHMENTS, Dataset
from quantgen.data.ingest.references import read_references
from quantgen.data.ingest.roll_rules import roll_rule
from quantgen.data.ingest.rolls import read_rolls
from quantgen.data.ingest.terms import read_instruments
from quantgen.data.ingest.timestamps import place_stamps
from quantgen.data.likely_splits import JUMP_RULES
from quantgen.data.markets import DateLike, Market, as_market, stated_days
from quantgen.data.panel import Panel
from quantgen.data.price_vetoes import refuse_hidden_suspects
from quantgen.data.sectors import read_sectors
from quantgen.data.store import is_store, read_store
from quantgen.data.universe import read_universe
from quantgen.errors import DataError, InputError, check_choice, check_number
from quantgen.tables import File, Source
from quantgen.tables.issues import Issues, warn_once
from quantgen.tables.sources import files_in, stem
from quantgen.tables.table import overridden

MAX_AGE = 400


@dataclass(frozen=True, eq=False)
class Request(File):
    """A source and the options of `qg.load`, checked."""

    _: KW_ONLY
    market: Market | str | None = None
    holidays: Iterable[DateLike] = ()
    trading_days: Iterable[DateLike] = ()
    sectors: Any = None
    universe: Any = None
    actions: Any = None
    fundamentals: Any = None
    references: Any = None
    instruments: Any = None
    rolls: Any = None
    funding: Any = None
    fx: Any = None
    currency: str | None = None
    report_lag: float | None = None
    max_age: float = MAX_AGE
    volume_unit: float | None = None
    on_duplicate: str = "error"
    jumps: str = "refuse"
    returns: str | None = None
    layout: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("on_duplicate", self.on_duplicate, ("error", "first", "last"))
        check_choice("jumps", self.jumps, JUMP_RULES)
        check_number("max_age", self.max_age, above=0)
        if self.report_lag is not None:
            check_number("report_lag", self.report_lag, at_least=0, at_most=3660)
        if self.volume_unit is not None:
            check_number("volume_unit", self.volume_unit, above=0)
        if self.returns is not None:
            check_choice("returns", self.returns, ("percent", "fraction"))
        if self.layout is not None:
            check_choice("layout", self.layout, ("long", "wide"))


def read_dataset(request: Request, issues: Issues, *, intraday: bool = False, known: Dataset | None = None) -> Dataset:
    """Read everything that a request names.

    `intraday` says that the bars are, however few. `known` has the quotes, instruments and rates of the store that
    this is for.
    """
    known = known or Dataset()
    file = File(**{option.name: getattr(request, option.name) for option in fields(File)})
    if isinstance(file.source, File):
        file = overridden(file, file.source)
    attached = {name: getattr(request, name) for name in ATTACHMENTS}
    folder, indices = _folder(file.source), None
    if folder and not is_store(folder) and not is_qlib_folder(folder):
        file, beside = _apart_from_attached(file, folder)
        attached = {name: beside.get(name) if source is None else source for name, source in attached.items()}
    terms = _read_terms(attached, request.currency, issues)
    stated = Dataset(market=as_market(request.market), market_stated=request.market is not None, **terms)
    if isinstance(file.source, Panel) or (folder and is_store(folder)):
        if request.volume_unit not in (None, 1):
            raise InputError("volume_unit= is for files: a panel or store already counts shares.")
        if isinstance(file.source, Panel) and request.jumps != "accept":
            refuse_hidden_suspects(file.source)
        dataset = read_store(folder, request.market) if folder else dataset_of(file.source)
        if stated.market_stated and not folder:
            dataset = replace(dataset, market=stated.market)
        if dataset.fx is not None and dataset.currency:  # they stay the rates of that account, whichever is named now
            dataset = replace(dataset, fx=counted_in(dataset.fx, dataset.currency))
        dataset = replace(dataset, **terms)
    elif file.source is None:
        dataset = stated
    else:
        dataset = _read_prices(file, request, stated, issues, intraday, known.states_currency)
        if folder and is_qlib_folder(folder):
            dataset = indices_as_references(dataset, issues)
            indices = dataset.references
    for instruments in (dataset.instruments, known.instruments):
        dataset = with_listed_units(dataset, instruments, issues)
    dataset = with_market(dataset, request, currency_known=known.states_currency)
    market, priced = dataset.market, dataset.prices.symbols if dataset.prices else ()
    units = {symbol: quote for symbol, quote in known.quotes.items() if symbol not in priced} | {**dataset.quotes}

    readers: dict[str, Callable[[File], pd.DataFrame]] = {
        "sectors": lambda file: read_sectors(file, issues),
        "universe": lambda file: read_universe(file, issues),
        "actions": lambda file: read_actions(file, market.timezone if market else None, issues, units),
        "fundamentals": lambda file: read_fundamentals(
            file, market, lag=request.report_lag, max_age=request.max_age, issues=issues
        ),
        "references": lambda file: read_references(file, market, request.on_duplicate, issues),
    }
    tables: dict[str, Any] = {
        name: _read_attached(name, attached[name], read) for name, read in readers.items() if attached[name] is not None
    }
    if indices is not None and (own := tables.get("references")) is not None:
        tables["references"] = pd.concat([indices[~indices["name"].isin(own["name"])], own], ignore_index=True)
    return replace(dataset, stamped=file.stamped or dataset.stamped, **tables)


def with_market(dataset: Dataset, request: Request, *, currency_known: bool = False) -> Dataset:
    """The dataset in the market that its symbols name, unless one was stated, and with the days that a request adds."""
    market = dataset.market
    if not dataset.market_stated and dataset.prices is not None:
        market = market_of(dataset.prices.symbols, currency_known=currency_known or dataset.states_currency)
    days: dict[str, Any] = stated_days(request.holidays, request.trading_days)
    if not any(days.values()):
        return replace(dataset, market=market)
    if market is None:
        raise InputError("Holidays and trading days are added to a market's calendar, so they need market=.")
    return replace(dataset, market=market.amended(**days), market_stated=True)


def _folder(source: Any) -> Path | None:
    path = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else ""  # noqa: PTH111
    return Path(path) if os.path.isdir(path) else None  # noqa: PTH112 (these two never raise, unlike Path's)


def _apart_from_attached(file: File, folder: Path) -> tuple[File, dict[str, list[Path]]]:
    """A folder's files of prices, and those that are named for an attached table. FX in capitals is a ticker."""
    paths, beside = files_in(folder), {}
    for name in ATTACHMENTS:
        if named := [path for path in paths if stem(path).lower() == name and stem(path) != "FX"]:
            beside[name] = named
    prices = [path for path in paths if not any(path in named for named in beside.values())]
    return (replace(file, source=prices), beside) if prices else (file, {})


def _read_terms(attached: Mapping[str, Any], currency: str | None, issues: Issues) -> dict[str, Any]:
    """The parts of a dataset that say what its symbols are, as far as they are given."""
    terms: dict[str, Any] = {} if currency is None else {"currency": account_code(currency)}
    if (rule := roll_rule(attached["rolls"])) is not None:
        terms |= {"roll_rule": rule, "rolls": None}
    readers = {"instruments": read_instruments, "rolls": read_rolls, "funding": read_funding, "fx": read_fx}
    for name, read in readers.items():
        if attached[name] is not None and name not in terms:
            terms[name] = _read_attached(name, attached[name], partial(read, issues=issues))
    return terms


def _read_prices(
    file: File, request: Request, stated: Dataset, issues: Issues, intraday: bool, currency_known: bool
) -> Dataset:
    folder = _folder(file.source)
    if folder and is_qlib_folder(folder):
        bars = [read_qlib(folder, file.table, request.volume_unit)]
    else:
        bars = gather_bars(
            file, issues, layout=request.layout, returns=request.returns, volume_unit=request.volume_unit
        )
    quotes = last_quotes(pair for part in bars for pair in part.quotes)
    symbols = dict.fromkeys(symbol for part in bars for symbol in part.symbols.categories)
    currency_known |= bool(quotes) or stated.states_currency
    market = stated.market if stated.market_stated else market_of(symbols, currency_known=currency_known)
    stamps = place_stamps(bars, market, file.timezone, issues, intraday=intraday)
    bars, contracts = set_apart(bars, stamps, request.on_duplicate, issues)
    prices = assemble(bars, stamps, request.on_duplicate, issues)
    prices = merge_latest_day(prices, issues) if contracts is None else prices
    # Intraday times were placed by this market, so a store must keep it.
    is_stated = stated.market_stated or prices.dates.tz is not None
    return replace(stated, prices=prices, market=market, market_stated=is_stated, quotes=quotes, contracts=contracts)


def _read_attached(name: str, source: Any, read: Callable[[File], pd.DataFrame]) -> pd.DataFrame:
    try:
        return read(source if isinstance(source, File) else File(source))
    except DataError as error:
        if not any(f"{option.name}=" in str(error) for option in fields(File)):
            raise
        raise DataError(f"{error} For this table, options go in {name}=qg.data.File(source, ...).") from error


def load(
    source: "Source | Panel",
    *,
    market: Market | str | None = None,
    holidays: Iterable[DateLike] = (),
    trading_days: Iterable[DateLike] = (),
    sectors: "Source | None" = None,
    universe: "Source | None" = None,
    actions: "Source | None" = None,
    fundamentals: "Source | None" = None,
    references: "Source | None" = None,
    instruments: "Source | None" = None,
    rolls: "Source | int | None" = None,
    funding: "Source | None" = None,
    fx: "Source | None" = None,
    currency: str | None = None,
    report_lag: float | None = None,
    max_age: float = MAX_AGE,
    volume_unit: float | None = None,
    on_duplicate: str = "error",
    jumps: str = "refuse",
    returns: str | None = None,
    layout: str | None = None,
    columns: Mapping[str, str | None] | Sequence[str | None] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    table: str | int | None = None,
    timezone: str | None = None,
    stamped: str | None = None,
) -> Panel:
    """Read prices, and what is attached to them, into a Panel.

    What the data cannot settle is an error that names the option that does. Everything dropped, repaired or suspicious
    is in `panel.issues`, and one warning counts it.

    Args:
        source: a file (CSV and the like, Parquet, Excel, or an archive of them), glob, folder, qlib folder, store,
            DataFrame, Series or Panel; or a list of files or frames, or a dict of them by symbol or by field.
        market: calendar and trading rules: a `Market`, its name, or "none". By default a store's own, or the one that
            the symbols name, as 600519.SH and SAP.DE do.
        holidays, trading_days: closed and open days to add to that market's calendar.
        sectors: the columns symbol and sector, or a dict. It may have a date, and more classifications.
        universe: dated members: date and symbol; symbol, start and end; or flags of dates x symbols. Weights become
            the field index_weight.
        actions: date, symbol and any of split (new shares per old), dividend (cash per share) and delisting_return.
            Prices are adjusted forward from the first bar.
        fundamentals: symbol, when the report became known or its period ended, and a column for each figure. A figure
            x becomes the fields x, x_previous and x_age (calendar days), and with periods x_ttm and x_yoy.
        references: series that signals may read and that are never traded, laid out like prices.
        instruments: symbol and any of kind (stock, future or perpetual), multiplier (currency per 1.0 of price),
            currency, margin and maintenance (shares of a contract's value), fee (per contract), spread and lot.
        rolls: symbol, time (the last in the old contract), from_contract, to_contract, from_price and to_price. Or,
            for several contracts a day, "open_interest", "volume" or the calendar days before expiry at which to roll.
        funding: time, symbol and rate: the fraction of a perpetual's value that longs pay then.
        fx: dates x currencies, or date, currency and rate: the account's currency for one unit. Or pairs, as EURUSD.
        currency: the account's currency. By default the only one that the symbols and `fx` allow.
        report_lag: calendar days from a period's end until its figures count as known, where the file does not say.
        max_age: calendar days after which a reported figure expires.
        volume_unit: shares in one unit of volume, such as 100 for lots. By default what the header says, else 1.
        on_duplicate: for bars that conflict: "error", or keep the "first" or "last".
        jumps: for a likely split that no record explains: "refuse" the results that it would change, "adjust" the
            prices for it, or "accept" every move as real.
        returns: "percent" or "fraction", where the table holds returns. Closes then compound from 1.
        layout: "long" (columns are fields) or "wide" (columns are symbols).
        stamped: "start" or "end": which of a bar's two its stamp is, where `panel.ends` shows a wrong guess.
        columns, date_format, decimal, separator, encoding, table, timezone: override the reader's guesses about
            `source`, as `qg.data.File` describes. An attached table takes its own through `File`.
    """
    request = Request(**locals())
    issues = Issues()
    panel = build_panel(read_dataset(request, issues), issues, jumps)
    warn_once(panel.issues, "panel.issues, or run `quantgen inspect`")
    return panel
