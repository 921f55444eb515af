"""The store's format: a folder of Parquet files, and a manifest that names the current ones.

Files are never changed once written. A writer adds new ones and then replaces the manifest, so a reader, or a crash,
meets either the old store or the new one.
"""

import json
import re
import uuid
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen import storage
from quantgen.data.ingest.records import TABLES, Dataset, Prices, cells
from quantgen.data.markets import NO_MARKET, Market, as_market
from quantgen.data.memory import check_fits
from quantgen.errors import DataError
from quantgen.tables.dates import distinct
from quantgen.tables.typed import read_parquet

MANIFEST = "quantgen-store.json"
_KIND, _VERSION = "quantgen store", 3
_OWN_FILE = re.compile(r"[a-z]+-[0-9a-f]{32}\.parquet|\..+\.[0-9a-f]{32}\.tmp")
_RULES = ("periods_per_year", "lot_size", "price_limit", "shorts", "intraday_shorts", "same_day_sales")
_READ_ATTEMPTS = 20
# What the manifests of earlier versions lack.
_LATER_SETTINGS: dict[str, Any] = {"quotes": {}, "stamped": None, "currency": None, "roll_rule": None}


def is_store(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest, or that of an empty store where there is none yet."""
    if not is_store(folder):
        settings = {"market": None, "intraday": False, "notes": [], "rescaled": None, **_LATER_SETTINGS}
        return {"revision": 0, "files": {}, **settings}
    manifest = _LATER_SETTINGS | storage.read_versioned(folder / MANIFEST, _KIND, _VERSION)
    files = manifest.get("files")
    complete = {"revision", "market", "intraday", "notes", "rescaled"} <= manifest.keys() and isinstance(files, dict)
    if not complete or not all(_OWN_FILE.fullmatch(str(name)) for name in manifest["files"].values()):
        raise DataError(f"{folder / MANIFEST} is damaged. Restore the store from a backup.")
    return manifest


def read_store(folder: Path, market: Market | str | None = None, parts: Container[str] = ("bars", *TABLES)) -> Dataset:
    """What the store holds now of these parts. `market` stands in for its own. Needs no lock and no right to write."""
    for _ in range(_READ_ATTEMPTS):
        manifest = read_manifest(folder)
        try:
            files = {name: folder / file for name, file in manifest["files"].items() if name in parts}
            tables: dict[str, Any] = {name: _read_table(files[name]) for name in TABLES if name in files}
            prices = _read_prices(files["bars"]) if "bars" in files else None
        except (OSError, pa.ArrowException) as error:
            if read_manifest(folder) == manifest:
                raise DataError(f"The store {folder} is damaged: {error}. Restore it from a backup.") from error
            continue  # an append cleared the old files away meanwhile
        stated = stored_market(manifest, folder, market)
        settings: dict[str, Any] = {"notes": tuple(manifest["notes"])} | {
            name: manifest[name] for name in ("rescaled", *_LATER_SETTINGS)
        }
        return Dataset(prices, as_market(stated), market_stated=stated is not None, **settings, **tables)
    raise DataError(f"The store {folder} changed {_READ_ATTEMPTS} times while it was being read. Try again.")


def read_revisions(folder: Path) -> pd.DataFrame | None:
    """The log of revised values, if there is one."""
    name = read_manifest(folder)["files"].get("revisions")
    return None if name is None else _read_table(folder / name)


def write_store(folder: Path, old: Dataset, new: Dataset, revisions: pd.DataFrame | None) -> int:
    """Write the parts of `new` that are not those of `old`, and return the store's revision. Hold the lock for this."""
    import pyarrow.parquet as pq

    manifest = read_manifest(folder)
    tables = {
        name: pa.Table.from_pandas(getattr(new, name), preserve_index=False)
        for name in TABLES
        if getattr(new, name) is not getattr(old, name)
    }
    if new.prices is not None and new.prices is not old.prices:
        tables["bars"] = _long_table(new.prices)
    if revisions is not None:
        tables["revisions"] = pa.Table.from_pandas(revisions, preserve_index=False)
    settings = {
        "market": _market_record(new.market) if new.market_stated else None,
        "intraday": new.prices is not None and new.prices.dates.tz is not None,
        "notes": list(new.notes),
        "rescaled": new.rescaled,
        "stamped": new.stamped,
        "quotes": dict(new.quotes),
        "currency": new.currency,
        "roll_rule": new.roll_rule,
    }
    if tables or any(manifest[name] != value for name, value in settings.items()):
        if not is_store(folder):  # so that what a crash leaves behind is never taken for a folder of prices
            storage.write_versioned(folder / MANIFEST, _KIND, _VERSION, manifest)
        files = manifest["files"] | {name: f"{name}-{uuid.uuid4().hex}.parquet" for name in tables}
        for name, table in tables.items():
            with storage.atomic_path(folder / files[name]) as temporary:
                pq.write_table(table, temporary, use_dictionary=["date", "symbol"])
        manifest = settings | {"files": files, "revision": manifest["revision"] + 1}
        storage.write_versioned(folder / MANIFEST, _KIND, _VERSION, manifest)
    for path in folder.iterdir():
        if _OWN_FILE.fullmatch(path.name) and path.name not in manifest["files"].values():
            with suppress(OSError):  # Windows keeps a file that is being read; the next append clears it
                path.unlink()
    return manifest["revision"]


def stored_market(manifest: dict[str, Any], folder: Path, given: Market | str | None = None) -> Market | str | None:
    """The market that a manifest records, or "none". One that is `given` stands in for it, and keeps its added days."""
    record, market = manifest["market"], as_market(given)
    if record is None:
        # Intraday times were placed without a market, and one that the symbols name would read later ones otherwise.
        return given or (NO_MARKET if manifest["intraday"] else None)
    added = {name: record[name] for name in ("holidays", "trading_days") if record.get(name)}
    if market is not None and record["name"] == market.name and added:
        days = market.amended(**added).amended(holidays=market.holidays, trading_days=market.trading_days)
        return market.amended(holidays=days.holidays, trading_days=days.trading_days)
    if given is not None or record["name"] == NO_MARKET:
        return given or NO_MARKET
    if isinstance(record.get("price_limit"), str):
        raise DataError(
            f"The market of {folder} has its price limits from your function {record['price_limit']}, which a store "
            "cannot hold. Pass that Market as market=."
        )
    return Market(**record)


def _market_record(market: Market | None) -> dict[str, Any]:
    """A market's name, and only what differs from the market of that name."""
    if market is None:
        return {"name": NO_MARKET}
    preset = Market(market.name)
    rules = {name: getattr(market, name) for name in _RULES if getattr(market, name) != getattr(preset, name)}
    if callable(rules.get("price_limit")):
        rules["price_limit"] = getattr(rules["price_limit"], "__qualname__", "price_limit")
    return {
        "name": market.name,
        "holidays": [day.isoformat() for day in market.holidays],
        **({"trading_days": [day.isoformat() for day in market.trading_days]} if market.trading_days else {}),
        **json.loads(json.dumps(rules, default=float)),
    }


def _read_table(path: Path) -> pd.DataFrame:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as opened:
        return opened.read().to_pandas()


def _long_table(prices: Prices) -> pa.Table:
    present = np.any([~np.isnan(values) for values in prices.fields.values()], axis=0)
    # An empty row keeps a date or a symbol that has no values at all.
    present[~present.any(axis=1), 0] = True
    present[0, ~present.any(axis=0)] = True
    rows, columns = cells(present)
    symbols = pa.DictionaryArray.from_arrays(columns.astype(np.int32), pa.array(list(prices.symbols), pa.string()))
    values = [pa.array(field[present]) for field in prices.fields.values()]
    return pa.table([pa.array(prices.dates[rows]), symbols, *values], ["date", "symbol", *prices.fields])


def _read_prices(path: Path) -> Prices:
    table = read_parquet(path)
    (date_codes, stamps), (symbol_codes, names) = (distinct(table.column(at).combine_chunks()) for at in (0, 1))
    rows, dates = pd.factorize(pd.DatetimeIndex(stamps.to_pandas()), sort=True)
    columns, symbols = pd.factorize(pd.Index(names.to_pylist(), dtype="str"), sort=True)
    check_fits(len(dates), len(symbols), table.num_columns - 2)
    positions = (rows * len(symbols))[date_codes] + columns[symbol_codes]
    fields = {}
    for name, values in zip(table.column_names[2:], table.columns[2:], strict=True):
        fields[name] = np.full((len(dates), len(symbols)), np.nan)
        fields[name].ravel()[positions] = values.to_numpy()
    return Prices(dates.rename("date"), symbols, fields, lambda rows, columns: {"file": str(path.parent)})
