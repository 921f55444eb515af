"""`open_store`: some or all of a store as a Panel, in memory or on disk."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from quantgen import storage
from quantgen.core.scratch import Scratch, Tiles
from quantgen.data import store as stores
from quantgen.data.actions import ACTION_KINDS
from quantgen.data.adjustment import Rescaling
from quantgen.data.bar_ends import bar_ends
from quantgen.data.exchanges import market_of
from quantgen.data.fundamentals import computed_fields
from quantgen.data.fx import counted_in
from quantgen.data.index_weights import INDEX_WEIGHT
from quantgen.data.ingest import quality
from quantgen.data.ingest.building import build_panel, panel_and_rescaling
from quantgen.data.ingest.continuous_symbols import CONTRACT_ID
from quantgen.data.ingest.records import TABLES, Dataset, Prices
from quantgen.data.ingest.terms import STOCK, asset_classes, kinds_of, settle_terms
from quantgen.data.ingest.vendor_returns import VENDOR_RETURN
from quantgen.data.likely_splits import JUMP_RULES
from quantgen.data.markets import NO_MARKET, DateLike, Market
from quantgen.data.memory import fits_with_room
from quantgen.data.on_disk import Disk, DiskPanel, gathered, kept_on
from quantgen.data.panel import Computed, Panel, Records, records_of
from quantgen.data.references import references_at
from quantgen.data.sectors import sectors_of
from quantgen.data.store_bars import StoredBars, microseconds
from quantgen.data.universe import members
from quantgen.errors import DataError, InputError, check_choice, check_number, listing, suggestion
from quantgen.tables.headers import role_of
from quantgen.tables.issues import Issues, warn_once

_BEHIND_CLOSES = ("close", "adj_close", "returns", VENDOR_RETURN, CONTRACT_ID)
_OTHERS = "\0"  # a symbol that stands for those outside a strip
_RUNS = ["gap", "stale run", "zero volume"]


def open_store(
    store: str | os.PathLike[str],
    *,
    start: DateLike | None = None,
    end: DateLike | None = None,
    symbols: Iterable[str] | str | None = None,
    fields: Iterable[str] | str | None = None,
    market: Market | str | None = None,
    jumps: str = "refuse",
    on_disk: bool | None = None,
    block: int = 500_000,
    scratch: str | os.PathLike[str] | None = None,
) -> Panel:
    """Load some or all of a store, even one that is larger than memory. See docs/guide/large-stores.md.

    The panel is the one that `qg.load` would make of a store with just these bars, so prices are adjusted forward
    from `start`. Later appends do not change it.

    Args:
        start, end: the first and last date, inclusive. The files of other dates are not read.
        symbols, fields: by default all. The closes always come, with any splits and dividends.
        market, jumps: as for `qg.load`.
        on_disk: keep the fields in working files, so that formulas and backtests go through them in blocks, with the
            same results. By default if loading would take more than half of the free memory.
        block: the cells (bars x symbols) of one such block.
        scratch: the folder for those files. By default the store's, or the system's if that is read-only.
    """
    folder = storage.as_path(store, "The store")
    if not stores.is_store(folder):
        raise DataError(f"{folder} is not a store. qg.data.append makes one.")
    check_choice("jumps", jumps, JUMP_RULES)
    check_number("block", block, at_least=1, whole=True)
    usual = folder if os.access(folder, os.W_OK) else Path(tempfile.gettempdir())
    space = Scratch(usual if scratch is None else storage.as_path(scratch, "scratch="), int(block))

    def read(tables: Dataset, bars: StoredBars) -> Panel:
        if not bars.parts:
            raise DataError(f"The store {folder} has no prices.")
        all_symbols, all_fields = bars.names()
        has_rolls = tables.contracts is not None or tables.rolls is not None  # worked out from the first contract on
        wanted = _Wanted(
            bars.dates(bars.parts) if has_rolls else _dates(bars, start, end),
            all_symbols if symbols is None else _named("symbol", symbols, all_symbols).sort_values(),
            all_fields if fields is None else _fields(fields, all_fields),
        )
        tables, issues = _for_symbols(tables, all_symbols, wanted.symbols), Issues()
        is_large = not fits_with_room(*map(len, wanted))
        if on_disk or (on_disk is None and is_large and not _has_contracts(tables, wanted.symbols)):
            return _on_disk(tables, bars, wanted, jumps, space)
        panel = build_panel(replace(tables, prices=bars.read_some(*wanted)), issues, jumps)
        return panel.cut(panel.rows(start, end)) if has_rolls and (start or end) else panel

    panel = stores.read_with(folder, market, read)
    warn_once(panel.issues, "panel.issues")
    return panel


class _Wanted(NamedTuple):
    dates: pd.DatetimeIndex
    symbols: pd.Index
    fields: list[str]


def _dates(bars: StoredBars, start: DateLike | None, end: DateLike | None) -> pd.DatetimeIndex:
    def clock(dates: pd.DatetimeIndex) -> Panel:
        return Panel({"close": pd.DataFrame(1.0, dates, ["close"])}, market=NO_MARKET)

    limits = clock(bars.dates(bars.parts[:1]).union(bars.dates(bars.parts[-1:])))
    bounds = [limits.dates[0] if start is None else limits.bound(start, "start")]
    bounds += [limits.dates[-1] if end is None else limits.bound(end, "end")]
    parts = bars.between(*(microseconds(pd.DatetimeIndex([each]))[0] for each in bounds))
    dates = bars.dates(parts).union(limits.dates[[0, -1]]) if parts else limits.dates
    return dates[clock(dates).rows(start, end)]


def _named(kind: str, given: Iterable[str] | str, known: Iterable[str]) -> pd.Index:
    names = pd.Index(list(dict.fromkeys([given] if isinstance(given, str) else given)), dtype="str")
    if len(unknown := names[~names.isin(known)]):
        raise InputError(f"The store has no {kind} {listing(unknown)}.{suggestion(unknown[0], known)}")
    if names.empty:
        raise InputError(f"{kind}s= needs at least one {kind}.")
    return names


def _fields(given: Iterable[str] | str, stored: list[str]) -> list[str]:
    names = _named("field", given, [*stored, "close", "raw_close", "returns"])
    return [name for name in stored if name in names or name in _BEHIND_CLOSES or role_of(name, ACTION_KINDS)]


def _for_symbols(tables: Dataset, stored: pd.Index, symbols: pd.Index) -> Dataset:
    """The tables without the records of the symbols that are left out, in the market of them all."""
    if not tables.market_stated:
        tables = replace(tables, market=market_of(stored, currency_known=tables.states_currency))
    if tables.fx is not None and tables.currency:
        tables = replace(tables, fx=counted_in(tables.fx, tables.currency))
    others, changes = stored.difference(symbols), dict[str, Any]()
    for name in TABLES if len(others) else ():
        if (table := getattr(tables, name)) is not None and "symbol" in table:
            table = table[~table["symbol"].isin(others)].reset_index(drop=True)
            changes[name] = table if len(table) or name == "actions" else None
    if len(others) and (lists := tables.universe) is not None:
        wanted = set(symbols)
        kept = [[name in wanted for name in names] for names in lists["symbols"]]
        changes["universe"] = lists.assign(**{name: _among(lists[name], kept) for name in lists.columns.drop("date")})
    return replace(tables, quotes={name: unit for name, unit in tables.quotes.items() if name not in others}, **changes)


def _among(lists: pd.Series, kept: list[list[bool]]) -> list[Any]:
    return [list(compress(each, flags)) if np.ndim(each) else each for each, flags in zip(lists, kept, strict=True)]


def _has_contracts(tables: Dataset, symbols: pd.Index) -> bool:
    stated = any(each is not None for each in (tables.contracts, tables.rolls, tables.funding, tables.fx))
    return stated or (tables.has_terms and bool((kinds_of(tables, symbols) != STOCK).any()))


def _on_disk(tables: Dataset, bars: StoredBars, wanted: _Wanted, jumps: str, scratch: Scratch) -> Panel:
    """As `build_panel`, which repairs and adjusts each strip of symbols here."""
    symbols, market, issues = wanted.symbols, tables.market, Issues()
    if _has_contracts(tables, symbols):
        raise DataError(
            "Futures, perpetuals and exchange rates cannot be kept on disk. Leave on_disk= out, and load fewer "
            "symbols or dates."
        )
    strips, found = scratch.strips(len(wanted.dates), len(symbols)), list[_Findings]()

    def built() -> Iterator[dict[str, np.ndarray]]:
        # A note spares each strip its own verdict on survivors.
        plain = Dataset(None, market, actions=tables.actions, notes=("",), stamped=tables.stamped)
        for prices in _raw_strips(bars, wanted, strips, scratch):
            panel, signs = panel_and_rescaling(replace(plain, prices=prices, rescaled=tables.rescaled), Issues(), jumps)
            found.append(_Findings.of(panel, signs, found[0].dates if found else panel.dates))
            yield {name: values[:, :-1] for name, values in panel.arrays.items()}

    fields, dates = gathered(scratch, strips, built()), found[0].dates
    ends, nothing = bar_ends(dates, market, tables.stamped), Prices(dates, symbols, {})
    terms, notes = settle_terms(tables, symbols, ends, issues), tables.notes
    spans = Prices(dates[[0, -1]], symbols, {"close": np.hstack([each.traded for each in found])})
    if not notes and "returns" not in wanted.fields and quality.only_survivors(spans, issues):
        notes = (quality.SURVIVORS_NOTE,)
    computed, universe = dict[str, Computed](), None
    if tables.universe is not None:
        universe = _members(tables.universe, nothing, ends.last_moments.tz_localize(None), issues, scratch, strips)
        computed |= {INDEX_WEIGHT: _no_index_weights} if "weights" in tables.universe else {}
    if tables.fundamentals is not None:
        taken = {*fields, *computed, "open", "high", "low", "volume", "vwap", "raw_close", "returns"}
        computed |= computed_fields(tables.fundamentals, nothing, market, taken, issues)
    disk, listings = (
        Disk(scratch, strips, fields, universe),
        [each.listings for each in found if each.listings is not None],
    )
    whole = DiskPanel(
        dates,
        symbols,
        disk,
        asset_classes(tables, symbols) if tables.sectors is None else sectors_of(tables.sectors, symbols, issues),
        market=market or NO_MARKET,
        stamped=tables.stamped,
        references=None if tables.references is None else references_at(tables.references, ends, issues),
        delistings=pd.concat([each.delistings for each in found]).sort_values(["date", "symbol"], ignore_index=True),
        issues=_merged([*(each.issues for each in found), issues.frame()], symbols),
        notes=notes,
        rescaled=_is_rescaled([each.signs for each in found if each.signs], dates) or bool(tables.rescaled),
    )
    whole.computed = computed
    records = Records(
        actions=tables.actions,
        listings=pd.concat(listings) if listings else None,
        series=tables.references,
        classes=tables.sectors if tables.sectors is not None and tables.sectors.shape[1] > 2 else None,
        applied=tables.applied,
    )
    return kept_on(whole.amended(records=records, ends=ends, terms=terms), disk)


def _raw_strips(bars: StoredBars, wanted: _Wanted, strips: list[slice], scratch: Scratch) -> Iterator[Prices]:
    """The stored values of each strip, with a last column that trades whenever any symbol does.

    That is all that the repairs of one symbol take from the others: which rows are empty, and whether volume is given.
    """
    dates, symbols, names = wanted
    tiles = {name: Tiles(scratch, len(dates), strips) for name in names}
    others = {name: np.full((len(dates), 1), np.nan) for name in names}
    times = microseconds(dates)
    starts = np.unique([0, *times.searchsorted([part.first for part in bars.between(times[0], times[-1])])])
    for rows in map(slice, starts, [*starts[1:], len(dates)]):
        for name, values in bars.read_some(dates[rows], symbols, names).fields.items():
            tiles[name].put_rows(rows, values)
            if name in ("close", "volume"):
                others[name][rows][(values > 0).any(axis=1)] = 1.0
            elif name == "returns":
                others[name][rows][~np.isnan(values).all(axis=1)] = 0.0
    others |= {"adj_close": others["close"]} if "adj_close" in others else {}
    for columns in strips:
        fields = {name: np.hstack([tiles[name].strip(columns), others[name]]) for name in names}
        own = symbols[columns].append(pd.Index([_OTHERS]))
        yield Prices(dates, own, fields, lambda rows, columns: {"file": str(bars.folder)})


class _Findings(NamedTuple):
    """What one strip's panel has besides its fields. `traded` is NaN unless a symbol has a price: ever, and lately."""

    dates: pd.DatetimeIndex
    issues: pd.DataFrame
    delistings: pd.DataFrame
    listings: pd.DataFrame | None
    signs: Rescaling | None
    traded: np.ndarray

    @classmethod
    def of(cls, panel: Panel, signs: Rescaling | None, dates: pd.DatetimeIndex) -> "_Findings":
        if not panel.dates.equals(dates):
            day = panel.dates.symmetric_difference(dates)[0]
            raise DataError(f"The bars at {day} cannot be kept on disk: all their closes are faulty. Correct one.")
        close, issues = panel.array("close")[:, :-1], panel.issues
        lately = close[dates.searchsorted(dates[-1] - pd.Timedelta(days=31)) :]
        issues = issues[(issues["symbol"] != _OTHERS) & (issues["kind"] != "partial last day")]
        # Minute bars have millions of these.
        is_run = issues["kind"].isin(_RUNS) & issues["symbol"].notna()
        more = issues.groupby(["kind", "symbol"], dropna=False)["kind"].transform("size") - 1
        shown = ~(is_run & issues.duplicated(["kind", "symbol"]))
        issues, more = issues[shown], more[shown].where(is_run, 0)
        issues["detail"] = issues["detail"].mask(more > 0, issues["detail"] + ", and " + more.astype("str") + " more")
        traded = np.array([np.fmax.reduce(close), np.fmax.reduce(lately)])
        return cls(dates, issues, panel.delistings, records_of(panel).listings, signs, traded)


def _is_rescaled(strips: list[Rescaling], dates: pd.DatetimeIndex) -> bool:
    """One verdict on all the symbols, without the one that stands for others."""
    if not strips:
        return False
    *by_symbol, unexplained = zip(*strips, strict=True)
    bare, unproven, splits = (np.concatenate([each[:-1] for each in part]) for part in by_symbol)
    return Rescaling(bare, unproven, splits, any(unexplained)).is_likely(dates)


def _merged(issues: list[pd.DataFrame], symbols: pd.Index) -> pd.DataFrame:
    found = pd.concat(issues).drop_duplicates()
    return found[~((found["kind"] == "unknown symbol") & found["symbol"].isin(symbols))].reset_index(drop=True)


def _members(
    universe: pd.DataFrame, prices: Prices, moments: pd.DatetimeIndex, issues: Issues, scratch: Scratch, strips: list
) -> Tiles:
    latest = pd.DatetimeIndex(universe["date"]).searchsorted(moments, "right")
    _, firsts, places = np.unique(latest, return_index=True, return_inverse=True)
    flags, tiles = members(universe, prices, moments[firsts], issues), Tiles(scratch, len(moments), strips, bool)
    for columns in strips:
        tiles.put_strip(columns, flags[:, columns][places])
    return tiles


def _no_index_weights(*_: object) -> NoReturn:
    raise DataError(f"{INDEX_WEIGHT} cannot be worked out on disk. Load fewer dates or fields, with on_disk=False.")
