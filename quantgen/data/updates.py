"""Adding to a store."""

import os
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from quantgen import storage
from quantgen.core.display import Result, View
from quantgen.data import store as stores
from quantgen.data.ingest.building import build_panel
from quantgen.data.ingest.currencies import divided_by, last_quotes, unstated_units, with_listed_units
from quantgen.data.ingest.pipeline import Request, read_dataset, with_market
from quantgen.data.ingest.records import TABLES, Dataset, Prices
from quantgen.data.ingest.terms import STOCK, kinds_of
from quantgen.data.markets import NO_MARKET
from quantgen.data.merging import ONE_SIZE, merge_prices
from quantgen.data.panel import Panel
from quantgen.data.references import on_stored_basis, with_details
from quantgen.data.store_bars import StoredBars, microseconds
from quantgen.errors import DataError, InputError, check_options, listing
from quantgen.tables import Source
from quantgen.tables.issues import Issues, warn_once

_KEYS = {
    "sectors": ["symbol", "date"],
    "actions": ["date", "symbol", "kind"],
    "fundamentals": ["symbol", "known", "period"],
    "references": ["name", "date"],
    "instruments": ["symbol"],
    "rolls": ["symbol", "time", "from_contract"],
    "funding": ["symbol", "time"],
    "fx": ["currency", "counter", "time"],
    "contracts": ["symbol", "date", "contract"],
    "applied": ["date", "symbol", "kind"],
}
_REVISED_TYPES = {"date": "datetime64[us]", "symbol": "str", "field": "str", "old": "float64", "new": "float64"}


@dataclass(frozen=True, eq=False, repr=False)
class Appended(Result):
    """What an append did.

    Attributes:
        revision: how many appends have changed the store so far.
        added: how many bars are new.
        revised: stored values that changed: date, symbol, field, old and new.
        rebased: by symbol, the factor that its stored adjusted closes were multiplied by to meet the vendor's.
        issues: as `panel.issues`, for the appended dates and symbols.
    """

    revision: int
    added: int
    revised: pd.DataFrame
    rebased: pd.Series
    issues: pd.DataFrame

    def __repr__(self) -> str:
        lines = [f"Store revision {self.revision}: {self.added:,} new bars, {len(self.revised):,} revised values"]
        if len(self.revised):
            lines.append(f"Revised: {listing(self.revised['symbol'].unique())}")
        if len(self.rebased):
            lines.append(f"Re-based: {listing(f'{symbol} x {factor:.6g}' for symbol, factor in self.rebased.items())}")
        return "\n".join(lines)

    def view(self) -> View:
        return View(repr(self), self.issues.dropna(axis=1, how="all").astype("str").fillna(""), ())


def append(
    store: str | os.PathLike[str], source: "Source | Panel | None" = None, *, as_traded: bool = False, **options: Any
) -> Appended:
    """Add prices, and whatever is attached to them, to a store that `qg.load` opens. The folder is made if need be.

    New values replace stored ones and are reported; a missing value never erases one. Let new bars overlap the stored
    ones by a few days, so that a vendor's re-basing after a split or dividend can be seen and carried back.

    Args:
        store: the store's folder.
        source: anything that `qg.load` reads, or None to add only attached tables.
        as_traded: the closes are those that were traded, and so replace stored ones that differ by a split.
        options: those of `qg.load`. The store keeps the market, and the days that are added to its calendar.
    """
    check_options(options, Request)
    folder = Path(store).expanduser()
    check_folder(folder)
    manifest, issues = stores.read_manifest(folder), Issues()
    request = Request(source, **options)
    if request.jumps != "refuse":
        raise InputError("A store keeps prices as they came. Pass jumps= to qg.load, each time that you open it.")
    # Days are added once the market is known, which may take the stored symbols.
    plain = replace(
        request, market=stores.stored_market(manifest, folder, request.market), holidays=(), trading_days=()
    )
    known = stores.read_with(folder, plain.market, lambda tables, _: tables, ("instruments", "fx"))
    incoming = read_dataset(plain, issues, intraday=manifest["intraday"], known=known)
    if incoming.prices is None and not manifest["bars"]:
        raise InputError(f"The store {folder} has no prices yet, so the first append needs a source.")

    with storage.lock(folder / ".lock"):
        write = partial(_write, folder, incoming, request, as_traded)
        if (report := write(deepcopy(issues), whole=False)) is None:
            report = write(issues, whole=True)
    assert report is not None
    warn_once(report.issues, "the issues of what append() returns")
    return report


def revisions(store: str | os.PathLike[str]) -> pd.DataFrame:
    """Every stored value that an append has replaced: revision, date, symbol, field, old and new.

    A re-basing is one row without a date, whose field is "basis" and whose new value is the factor.
    """
    folder = Path(store).expanduser()
    if not stores.is_store(folder):
        raise DataError(f"{folder} is not a store.")
    log = stores.read_revisions(folder)
    types = {"revision": "int64"} | _REVISED_TYPES
    return pd.DataFrame(columns=list(types)).astype(types) if log is None else log


def check_folder(folder: Path) -> None:
    """Refuse a place that is neither a store nor free for one."""
    if folder.is_file():
        raise InputError(f"{folder} is a file. A store is a folder.")
    # Listed before the manifest is looked for, since another append may be making the store just now.
    if (
        folder.is_dir()
        and any(not path.name.startswith(".") for path in folder.iterdir())
        and not stores.is_store(folder)
    ):
        raise InputError(f"{folder} holds other files and is not a store. Name a new or empty folder.")


def _write(
    folder: Path, incoming: Dataset, request: Request, as_traded: bool, issues: Issues, *, whole: bool
) -> Appended | None:
    """Merge, check and write. None, with nothing written, where the check needs the `whole` store and it fits."""
    stored, bars, is_partial = _read_for(folder, incoming, whole)
    old = with_listed_units(stored, incoming.instruments, issues)
    units = unstated_units(old, incoming)
    old, incoming = divided_by(old, units, issues), divided_by(incoming, unstated_units(incoming, old), issues)
    new, revisions = _merge_tables(old, incoming, bars)
    added, rebased = 0, pd.Series(dtype=float, name="factor")
    factors = rebased
    if incoming.prices is not None:
        kinds = kinds_of(new, incoming.prices.symbols)
        merged = merge_prices(old.prices, incoming.prices, as_traded=as_traded, derivatives=kinds.index[kinds != STOCK])
        added = merged.added + _bars_among(new.contracts) - _bars_among(old.contracts)
        new, factors = replace(new, prices=merged.prices), merged.rebased
        rebased = merged.rebased.div(units, fill_value=1.0).rename("factor") if len(units) else merged.rebased
        new = replace(new, rescaled=True) if merged.restated and old.prices is not merged.prices else new
        revisions.append(merged.revised)
        detail = "append a few stored days again, or a split or dividend since then goes unseen"
        issues.add("no overlap", "appended", detail, symbol=merged.unchecked)
    revised = pd.concat([pd.DataFrame(columns=list(_REVISED_TYPES)), *revisions], ignore_index=True).astype(
        _REVISED_TYPES
    )
    details = [f"{each.field} {each.old:.10g} is now {each.new:.10g}" for each in revised.itertuples()]
    issues.add("revised", "replaced", details, date=revised["date"], symbol=revised["symbol"])
    new = with_market(new, request)
    # Built before anything is written, so that a store always loads.
    checked = replace(new, prices=bars.near(new.prices, incoming.prices)) if is_partial and new.prices else new
    try:
        panel = build_panel(checked, Issues())
    except DataError:  # such as for a share of bad bars that is smaller in the whole
        if is_partial and bars.fit_in_memory():
            return None
        raise
    found = _about(panel.issues, incoming)
    if is_partial and _may_spoil_the_whole(panel, found) and bars.fit_in_memory():
        return None
    del panel
    change = None
    if new.prices is not None and new.prices is not stored.prices:
        touched = incoming.prices if incoming.prices and old.prices is stored.prices else new.prices
        change = bars.change(new.prices, touched.dates, factors)
    revision = stores.write_store(folder, stored, new, change, _log(folder, revised, rebased))
    return Appended(revision, added, revised, rebased, pd.concat([issues.frame(), found], ignore_index=True))


def _may_spoil_the_whole(part: Panel, found: pd.DataFrame) -> bool:
    """Whether all of a store might not load, though this part does. `found` has the issues of the new bars."""
    adds_to_share = ((found["kind"] == "outside range") & found["action"].str.match("close|high")).any()
    has_no_members = part.universe is not None and not part.universe.to_numpy().any()
    return bool(adds_to_share or has_no_members)


def _read_for(folder: Path, incoming: Dataset, whole: bool) -> tuple[Dataset, StoredBars, bool]:
    """The store under the stated market, with the prices that this append bears on; and whether it has more."""
    manifest, name = stores.read_manifest(folder), incoming.market.name if incoming.market else NO_MARKET
    if incoming.market_stated and (record := manifest["market"]) and record["name"] not in (name, NO_MARKET):
        raise DataError(f"The store {folder} is for the market {record['name']}, not {name}.")
    if manifest["bars"] and incoming.prices and manifest["intraday"] != (incoming.prices.dates.tz is not None):
        raise DataError(ONE_SIZE)

    def read(tables: Dataset, bars: StoredBars) -> tuple[Dataset, StoredBars, bool]:
        parts = bars.parts if whole else bars.needed_for(incoming.prices)
        near = replace(tables, prices=bars.read(parts))
        # Rolls are worked out from the first contract on, and a change of unit reaches every bar.
        has_rolls = any(each is not None for data in (tables, incoming) for each in (data.contracts, data.rolls))
        is_rescaled = with_listed_units(near, incoming.instruments, Issues()).prices is not near.prices
        needs_all = has_rolls or is_rescaled or len(unstated_units(near, incoming))
        if parts != bars.parts and (needs_all or _may_need_earlier_factors(near.prices, incoming.prices, bars)):
            return replace(tables, prices=bars.read(bars.parts)), bars, False
        return near, bars, parts != bars.parts

    return stores.read_with(folder, (incoming.market or NO_MARKET) if incoming.market_stated else None, read)


def _may_need_earlier_factors(near: Prices | None, incoming: Prices | None, bars: StoredBars) -> bool:
    """Whether bars may fall in a hole of the adjusted closes. The factor there is the last before it, however far."""
    if near is None or incoming is None or not {"close", "adj_close"} <= near.fields.keys():
        return False
    if microseconds(incoming.dates)[0] < bars.parts[-2:][0].first:
        return True
    columns = near.symbols.isin(incoming.symbols)
    priced, adjusted = (near.fields[name][:, columns] > 0 for name in ("close", "adj_close"))
    return bool((priced & ~adjusted & np.logical_or.accumulate(adjusted[::-1])[::-1]).any())


def _merge_tables(old: Dataset, incoming: Dataset, bars: StoredBars) -> tuple[Dataset, list[pd.DataFrame]]:
    """The stored dataset with the new attached tables, each left as the same object if it does not change."""
    if old.currency and incoming.currency not in (None, old.currency):
        raise DataError(f"The store's account is in {old.currency}. Pass currency={incoming.currency!r} to qg.load.")
    tables: dict[str, Any] = {}
    revised = []
    for name in TABLES:
        stored, new = getattr(old, name), getattr(incoming, name)
        if stored is None or new is None:
            tables[name] = new if stored is None else stored
        elif name == "universe":
            outside = ~stored["date"].between(new["date"].min(), new["date"].max())
            merged = pd.concat([stored[outside], new]).sort_values("date", ignore_index=True)
            before, after = (each.to_json(date_format="iso", double_precision=15) for each in (stored, merged))
            tables[name] = stored if before == after else merged
        else:
            if name == "references":
                new = on_stored_basis(with_details(stored), with_details(new))
            elif name == "rolls":
                stored = _without_moved(stored, new)
            elif name == "contracts":
                new = _in_stored_zone(stored, new)
            elif name == "sectors" and "date" in stored and "date" not in new:  # they are today's
                known = [bars.dates(bars.parts[-1:])] if bars.parts else []
                known += [incoming.prices.dates] if incoming.prices else []
                last = max(dates[-1].tz_localize(None) for dates in known)
                new = new.assign(date=max([last.normalize(), *stored["date"].dropna()]))
            both = pd.concat([stored, new], ignore_index=True)
            groups = both.groupby([key for key in _KEYS[name] if key in both], dropna=False)
            before, after = groups.first(), groups.last()
            nothing_new = len(after) == len(stored) and after.count().equals(both[after.columns][: len(stored)].count())
            tables[name] = stored if nothing_new and before.equals(after) else after.reset_index()[both.columns]
            revised += _revised_cells(name, before, after)
    rescaled = incoming.rescaled if old.prices is None or incoming.rescaled == old.rescaled else None
    settings: dict[str, Any] = {
        "quotes": last_quotes([*old.quotes.items(), *incoming.quotes.items()]),
        "currency": incoming.currency or old.currency,
        "roll_rule": old.roll_rule if incoming.roll_rule is None else incoming.roll_rule,
        "stamped": incoming.stamped or old.stamped,
        "notes": tuple(dict.fromkeys(old.notes + incoming.notes)),
        "rescaled": old.rescaled if incoming.prices is None or old.rescaled else rescaled,
    }
    return replace(old, **tables, **settings), revised


def _without_moved(stored: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """The stored rolls, less each symbol's last where it comes again at another time: it was planned, and has moved."""
    last = stored.sort_values("time", kind="stable").drop_duplicates("symbol", keep="last").reset_index()
    again = last[last["from_contract"] != ""].merge(new, on=["symbol", "from_contract"])
    moved = again["index"][(again["time_x"] != again["time_y"]).groupby(again["index"]).transform("all")]
    return stored.drop(moved) if len(moved) else stored


def _in_stored_zone(stored: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    if ((zone := stored["date"].dt.tz) is None) != (new["date"].dt.tz is None):
        raise DataError(ONE_SIZE)
    return new if zone is None else new.assign(date=new["date"].dt.tz_convert(zone))


def _bars_among(contracts: pd.DataFrame | None) -> int:
    return 0 if contracts is None else len(contracts[["symbol", "date"]].drop_duplicates())


def _revised_cells(table: str, before: pd.DataFrame, after: pd.DataFrame) -> list[pd.DataFrame]:
    names = {"known": "date", "time": "date", "name": "symbol", "currency": "symbol"}
    keys = before.index.to_frame(index=False).rename(columns=names)
    keys["date"] = keys["date"].dt.tz_localize(None) if "date" in keys else pd.NaT
    parts = []
    for column in before.select_dtypes(float).columns.drop(["max_age", "traded"], errors="ignore"):
        field = keys.get("kind", {"references": "reference", "fx": "fx", "funding": "funding"}.get(table, column))
        part = keys[["date", "symbol"]].assign(field=field, old=before[column].to_numpy(), new=after[column].to_numpy())
        parts.append(part[(part["old"] - part["new"]).abs() > 0])
    return parts


def _about(issues: pd.DataFrame, incoming: Dataset) -> pd.DataFrame:
    if incoming.prices is None:
        return issues[:0]
    first = incoming.prices.dates[0].tz_localize(None).normalize()
    return issues[
        (issues["date"] >= first) & (issues["symbol"].isna() | issues["symbol"].isin(incoming.prices.symbols))
    ]


def _log(folder: Path, revised: pd.DataFrame, rebased: pd.Series) -> pd.DataFrame | None:
    if revised.empty and rebased.empty:
        return None
    bases = pd.DataFrame(
        {"date": pd.NaT, "symbol": rebased.index, "field": "basis", "old": 1.0, "new": rebased.to_numpy()}
    )
    entries = pd.concat([revised, bases.astype(_REVISED_TYPES)]).assign(
        revision=stores.read_manifest(folder)["revision"] + 1
    )
    return pd.concat([revisions(folder), entries], ignore_index=True)
