"""Sectors and reference series."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from quantgen.data.assembly import assemble
from quantgen.data.dataset import Prices
from quantgen.data.gathering import gather_bars
from quantgen.data.issues import Issues
from quantgen.data.markets import Market
from quantgen.data.tables import File, Table, read_tables
from quantgen.data.tables.headers import SYMBOL
from quantgen.data.timeline import place_stamps
from quantgen.errors import DataError, listing

_SECTOR_NAMES = {
    "symbol": SYMBOL,
    "sector": "gicssector sektor branche 行业 所属行业 板块 業種 industry group category",
}
_REFERENCE_LIFE = pd.Timedelta(days=40)


def read_sectors(file: File, issues: Issues) -> pd.DataFrame:
    """The columns symbol and sector, from a table, a Series or a dict."""
    if isinstance(file.source, Mapping | pd.Series):
        pairs = pd.Series(file.source)
        file = replace(file, source=pd.DataFrame({"symbol": pairs.index, "sector": pairs.to_numpy()}))
    pairs = pd.concat([_sector_pairs(table) for table in read_tables(file, _SECTOR_NAMES, issues)])
    pairs = pairs.dropna().drop_duplicates().astype("str")
    for symbol in pairs["symbol"][pairs["symbol"].duplicated()]:
        sectors = listing(pairs["sector"][pairs["symbol"] == symbol])
        raise DataError(f"{symbol} is in more than one sector: {sectors}. Give each symbol one.")
    return pairs.sort_values("symbol", ignore_index=True)


def sectors_of(pairs: pd.DataFrame, symbols: pd.Index, issues: Issues) -> pd.Series:
    """Sector by symbol, missing where unknown."""
    sectors = pairs.set_index("symbol")["sector"].reindex(symbols)
    if sectors.isna().all():
        detail = f"they are for {listing(pairs['symbol'], 3)}, and the prices for {listing(symbols, 3)}"
        issues.add("sectors match no symbol", "left missing", detail)
    else:
        issues.add("no sector", "left missing", symbol=symbols[sectors.isna()])
    return sectors


def read_references(file: File, market: Market | None, on_duplicate: str, issues: Issues) -> pd.DataFrame:
    """The columns date, name and value, from any table that could be prices: its closes, adjusted if it has those."""
    sources = file.source.items() if isinstance(file.source, Mapping) else [(None, file.source)]
    parts = []
    for name, source in sources:
        bars = gather_bars(replace(file, source=source), issues)
        prices = assemble(bars, place_stamps(bars, market, file.timezone, issues), on_duplicate, issues)
        names = [name] if name is not None and len(prices.symbols) == 1 else prices.symbols
        values = prices.fields.get("adj_close", prices.fields["close"])
        parts.append(reference_records(pd.DataFrame(values, prices.dates, names)))
    return pd.concat(parts, ignore_index=True).sort_values(["name", "date"], ignore_index=True)


def reference_records(series: pd.DataFrame) -> pd.DataFrame:
    """The form that `read_references` returns, from dates x names. `timed` marks intraday values, which are in UTC."""
    dates = pd.DatetimeIndex(series.index).as_unit("us")
    table = series.set_axis(dates.tz_convert(None) if dates.tz else dates).rename_axis(index="date", columns="name")
    records = table.stack().dropna().rename("value").reset_index()
    return records.astype({"name": "str"}).assign(timed=dates.tz is not None)


def references_at(records: pd.DataFrame, prices: Prices, issues: Issues) -> pd.DataFrame:
    """Each series' last known value at each bar, for up to 40 days. A daily value is not known during its own day."""
    local = prices.dates.tz_localize(None)
    intraday = prices.dates.tz is not None
    aligned = {}
    for name, series in records.groupby("name"):
        known, bars = pd.DatetimeIndex(series["date"]), local
        if series["timed"].any() and intraday:
            bars = prices.dates.tz_convert(None)
        elif series["timed"].any():
            raise DataError(f"The reference {name} is intraday and the prices are daily. Resample it to days first.")
        elif intraday:
            known += pd.Timedelta(days=1)
        latest = known.searchsorted(bars, "right") - 1
        age = bars - known[latest]
        aligned[name] = np.where((latest >= 0) & (age <= _REFERENCE_LIFE), series["value"].to_numpy()[latest], np.nan)
        usual = pd.Series(known).diff().median() if len(known) > 1 else pd.Timedelta(0)
        if age[-1] > max(pd.Timedelta(days=7), 1.5 * usual):
            issues.add("reference ends early", "carried for 40 days", date=known[latest[-1:]], symbol=name)
    return pd.DataFrame(aligned, prices.dates)


def _sector_pairs(table: Table) -> pd.DataFrame:
    roles = table.roles()
    if len(table.names) == 2 and len(roles) == 1:
        roles = {role: 1 - next(iter(roles.values())) for role in _SECTOR_NAMES} | roles
    elif "symbol" not in roles and not table.names[0]:
        roles["symbol"] = 0
    for role in _SECTOR_NAMES.keys() - roles.keys():
        raise table.lacks(role)
    return pd.DataFrame({role: np.asarray(table.symbols(roles[role]), object) for role in _SECTOR_NAMES})
