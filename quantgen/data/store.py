"""The store's format: a folder of Parquet files, and a manifest that names the current ones.

Files are never changed once written. A writer adds new ones and then replaces the manifest, so a reader, or a crash,
meets either the old store or the new one.
"""

import json
import re
import uuid
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa

from quantgen import storage
from quantgen.data.ingest.records import TABLES, Dataset
from quantgen.data.markets import NO_MARKET, Market, as_market
from quantgen.data.store_bars import Change, Part, StoredBars
from quantgen.errors import DataError

MANIFEST = "quantgen-store.json"
_KIND, _VERSION = "quantgen store", 4
_OWN_FILE = re.compile(r"[a-z]+-[0-9a-f]{32}\.parquet|\..+\.[0-9a-f]{32}\.tmp")
_RULES = ("periods_per_year", "lot_size", "price_limit", "shorts", "intraday_shorts", "same_day_sales")
_READ_ATTEMPTS = 20
_Read = TypeVar("_Read")
# What the manifests of earlier versions lack.
_LATER_SETTINGS: dict[str, Any] = {"quotes": {}, "stamped": None, "currency": None, "roll_rule": None}


def is_store(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def read_manifest(folder: Path) -> dict[str, Any]:
    """The manifest, or that of an empty store where there is none yet."""
    if not is_store(folder):
        settings = {"market": None, "intraday": False, "notes": [], "rescaled": None, **_LATER_SETTINGS}
        return {"revision": 0, "files": {}, "bars": [], "fields": [], **settings}
    manifest = _LATER_SETTINGS | storage.read_versioned(folder / MANIFEST, _KIND, _VERSION)
    files: Any = manifest.get("files")
    complete = {"revision", "market", "intraday", "notes", "rescaled"} <= manifest.keys() and isinstance(files, dict)
    if complete and manifest["version"] < 4:  # all bars were in one file
        manifest |= {"bars": [[manifest["files"].pop("bars"), 0, 0]] if "bars" in files else [], "fields": []}
    parts = manifest.get("bars")
    complete &= "fields" in manifest and isinstance(parts, list) and all(map(Part.is_valid, parts))
    if not complete or not all(_OWN_FILE.fullmatch(str(name)) for name in _file_names(manifest)):
        raise DataError(f"{folder / MANIFEST} is damaged. Restore the store from a backup.")
    return manifest


def _file_names(manifest: dict[str, Any]) -> list[str]:
    return [*manifest["files"].values(), *(part[0] for part in manifest["bars"])]


def read_store(folder: Path, market: Market | str | None = None) -> Dataset:
    """All that the store holds now. `market` stands in for its own."""
    return read_with(folder, market, lambda tables, bars: replace(tables, prices=bars.read(bars.parts)))


def read_with(
    folder: Path,
    market: Market | str | None,
    read: Callable[[Dataset, StoredBars], _Read],
    tables: Container[str] = TABLES,
) -> _Read:
    """What `read` makes of one revision: a dataset of these tables, and the bars. Needs no lock or right to write."""
    for _ in range(_READ_ATTEMPTS):
        manifest = read_manifest(folder)
        files, stated = manifest["files"], stored_market(manifest, folder, market)
        settings: dict[str, Any] = {"notes": tuple(manifest["notes"])} | {
            name: manifest[name] for name in ("rescaled", *_LATER_SETTINGS)
        }
        try:
            settings |= {name: _read_table(folder / files[name]) for name in TABLES if name in files and name in tables}
            symbols = _read_table(folder / files["symbols"]).set_index("symbol") if "symbols" in files else None
            bars = StoredBars(folder, [Part(*part) for part in manifest["bars"]], manifest["fields"], symbols)
            return read(Dataset(None, as_market(stated), market_stated=stated is not None, **settings), bars)
        except (OSError, pa.ArrowException) as error:
            if read_manifest(folder) == manifest:  # else an append cleared the old files away meanwhile
                raise DataError(f"The store {folder} is damaged: {error}. Restore it from a backup.") from error
    raise DataError(f"The store {folder} changed {_READ_ATTEMPTS} times while it was being read. Try again.")


def read_revisions(folder: Path) -> pd.DataFrame | None:
    """The log of revised values, if there is one."""
    name = read_manifest(folder)["files"].get("revisions")
    return None if name is None else _read_table(folder / name)


def write_store(folder: Path, old: Dataset, new: Dataset, bars: Change | None, revisions: pd.DataFrame | None) -> int:
    """Write `bars` and the tables of `new` that are not `old`'s, and return the revision. Hold the lock for this."""
    manifest = read_manifest(folder)
    tables = {
        name: pa.Table.from_pandas(getattr(new, name), preserve_index=False)
        for name in TABLES
        if getattr(new, name) is not getattr(old, name)
    }
    if bars is not None:
        tables["symbols"] = pa.Table.from_pandas(bars.symbols.reset_index(), preserve_index=False)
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
        files = manifest["files"] | {name: _write_table(folder, name, table) for name, table in tables.items()}
        parts, fields = manifest["bars"], manifest["fields"]
        if bars is not None:
            written = [Part(_write_table(folder, "bars", table), first, last) for table, first, last in bars.tables]
            parts, fields = sorted([*bars.kept, *written], key=lambda part: part.first), bars.fields
        manifest = settings | {"files": files, "bars": parts, "fields": fields, "revision": manifest["revision"] + 1}
        storage.write_versioned(folder / MANIFEST, _KIND, _VERSION, manifest)
    current = set(_file_names(manifest))
    for path in folder.iterdir():
        if path.name not in current and _OWN_FILE.fullmatch(path.name):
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


def _write_table(folder: Path, kind: str, table: pa.Table) -> str:
    import pyarrow.parquet as pq

    name = f"{kind}-{uuid.uuid4().hex}.parquet"
    with storage.atomic_path(folder / name) as temporary:
        pq.write_table(table, temporary, use_dictionary=["date", "symbol"])
    return name
