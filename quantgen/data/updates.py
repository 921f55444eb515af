"""Adding to a store, and telling a vendor's re-basing from a revision of history."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from quantgen import storage
from quantgen.core.display import Result, View
from quantgen.data import store as stores
from quantgen.data.adjustment import one_scale
from quantgen.data.ingest.building import build_panel
from quantgen.data.ingest.column_names import BAR_FIELDS, PRICES
from quantgen.data.ingest.currencies import divided_by, last_quotes, unstated_units, with_listed_units
from quantgen.data.ingest.pipeline import Request, read_dataset, with_market
from quantgen.data.ingest.quality import nearest_split
from quantgen.data.ingest.records import TABLES, Dataset, Prices, carried_forward, cells
from quantgen.data.ingest.terms import STOCK, kinds_of
from quantgen.data.markets import NO_MARKET
from quantgen.data.memory import check_fits
from quantgen.data.panel import Panel
from quantgen.data.references import on_stored_basis, with_details
from quantgen.errors import DataError, InputError, check_options, listing
from quantgen.tables import Source
from quantgen.tables.issues import Issues, warn_once

_NOISE = 1e-6
# Vendors work their adjusted closes out afresh for each request, in single precision.
_ADJUSTED_NOISE = 1e-5
_ONE_SIZE = "A store holds daily bars or intraday ones, not both. Append these to another store."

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


@dataclass(frozen=True, eq=False)
class Merged:
    """The outcome of a merge.

    Attributes:
        prices: the stored prices themselves if nothing changed.
        added: how many bars are new.
        revised: the columns date, symbol, field, old and new.
        rebased: by symbol, the factor that its stored adjusted closes were multiplied by.
        unchecked: symbols with adjusted closes whose new bars overlap no stored one.
        restated: whether the vendor has rescaled the closes themselves, which so are not prices as traded.
    """

    prices: Prices
    added: int
    revised: pd.DataFrame
    rebased: pd.Series
    unchecked: pd.Index
    restated: bool


def merge_prices(
    stored: Prices | None, incoming: Prices, *, as_traded: bool = False, derivatives: Sequence[str] = ()
) -> Merged:
    """New values replace stored ones, and a missing value never erases one.

    With `as_traded`, a new close that differs from the stored one corrects it, and is never the vendor's rescaling.
    Neither is one of `derivatives`, which may also be zero or below.
    """
    incoming = _on_traded_scale(replace(incoming, fields=one_scale(incoming.fields)))
    base = stored or Prices(incoming.dates[:0], incoming.symbols[:0], {})
    if (base.dates.tz is None) != (incoming.dates.tz is None):
        raise DataError(_ONE_SIZE)
    main = "returns" if "returns" in incoming.fields else "close"
    if stored and ("returns" in stored.fields) != (main == "returns"):
        raise DataError("A store holds prices or returns, not both. Append these to another store.")
    if base.dates.tz is not None:
        incoming = replace(incoming, dates=incoming.dates.tz_convert(base.dates.tz))
    dates, symbols = base.dates.union(incoming.dates), base.symbols.union(incoming.symbols).sort_values()
    names = [
        name
        for name in dict.fromkeys((*BAR_FIELDS, *base.fields, *incoming.fields))
        if name in base.fields | incoming.fields
    ]
    check_fits(len(dates), len(symbols), 2 * len(names))
    whole = {name: _spread(base, name, dates, symbols) for name in names}
    block = np.ix_(dates.get_indexer(incoming.dates), symbols.get_indexer(incoming.symbols))
    new = {name: values.copy() for name, values in incoming.fields.items()}
    is_stock = ~incoming.symbols.isin(derivatives)
    for name in new.keys() & {*PRICES, "adj_close"}:
        new[name][(new[name] <= 0) & (whole[name][block] > 0) & is_stock] = np.nan
    added = np.count_nonzero(np.isnan(whole[main][block]) & ~np.isnan(new[main]))

    rebased, unchecked = pd.Series(dtype=float, name="factor"), incoming.symbols[:0]
    settled, restated = np.zeros(new[main].shape, bool), False
    if main == "close" and stored:
        vendor_adjusts = "adj_close" in new
        factors, settled, overlaps = _rebase(whole, new, block, is_stock)
        if as_traded:
            settled &= np.isclose(new["close"], whole["close"][block], rtol=_NOISE, atol=0)
        # A bar that the vendor has only rescaled stays as it was first stored, when it knew of no later action.
        kept = settled & ~np.isclose(new["close"], whole["close"][block], rtol=_NOISE, atol=0)
        for name in new.keys() & {*BAR_FIELDS, "dividends"}:
            new[name][kept] = np.nan
        restated = bool(kept.any())
        rebased = pd.Series(factors, incoming.symbols, name="factor")[factors != 1]
        has_history = (whole["close"][:, block[1][0]] > 0).any(axis=0)
        unchecked = incoming.symbols[
            has_history & ~overlaps & (new["close"] > 0).any(axis=0) & vendor_adjusts & is_stock
        ]

    changed, revisions = len(rebased) > 0, []
    for name, values in new.items():
        old = whole[name][block]
        same = np.isclose(values, old, rtol=_ADJUSTED_NOISE if name == "adj_close" else _NOISE, atol=0)
        write = ~np.isnan(values) & ~same
        rows, columns = cells(write & ~np.isnan(old) & ~(settled & (name in (*BAR_FIELDS, "dividends"))))
        place = {"date": incoming.dates[rows].tz_localize(None), "symbol": incoming.symbols[columns], "field": name}
        revisions.append(pd.DataFrame(place | {"old": old[rows, columns], "new": values[rows, columns]}))
        whole[name][block] = np.where(write, values, old)
        changed |= bool(write.any())
    changed |= (len(dates), len(symbols)) != (len(base.dates), len(base.symbols))
    revised = pd.concat(revisions).sort_values(["date", "symbol"], kind="stable", ignore_index=True)
    prices = Prices(dates, symbols, whole) if changed else base
    return Merged(prices, int(added), revised, rebased, unchecked, restated)


def _on_traded_scale(prices: Prices) -> Prices:
    if "raw_close" not in prices.fields:
        return prices
    fields = dict(prices.fields)
    close, raw = fields["close"], fields.pop("raw_close")
    raw = np.where(raw > 0, raw, close)
    with np.errstate(divide="ignore", invalid="ignore"):
        fields |= {
            name: np.where(raw == close, fields[name], fields[name] / close * raw) for name in PRICES if name in fields
        }
    return replace(prices, fields={"adj_close": close, **fields})


def _spread(prices: Prices, name: str, dates: pd.DatetimeIndex, symbols: pd.Index) -> np.ndarray:
    values = np.full((len(dates), len(symbols)), np.nan)
    if name in prices.fields:
        values[np.ix_(dates.get_indexer(prices.dates), symbols.get_indexer(prices.symbols))] = prices.fields[name]
    return values


def _rebase(
    whole: dict[str, np.ndarray], new: dict[str, np.ndarray], block: tuple[np.ndarray, ...], is_stock: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bring stored and new adjusted closes to one basis, in place: that of whichever reaches later.

    Returns each new symbol's factor on its stored history, the bars that differ only by it, and which symbols overlap.
    """
    rows, count = block[0][:, 0], block[1].shape[1]
    factors, settled = np.ones(count), np.zeros((len(rows), count), bool)
    shared = (whole["close"][block] > 0) & (new["close"] > 0)
    for at, column in enumerate(block[1][0]):
        close, overlap = whole["close"][:, column], np.flatnonzero(shared[:, at])
        stored_series = whole["adj_close"][:, column] if "adj_close" in whole else np.full(len(close), np.nan)
        stored_has, new_has = (stored_series > 0).any(), "adj_close" in new and (new["adj_close"][:, at] > 0).any()
        if not (is_stock[at] and (close > 0).any()):
            continue
        with np.errstate(divide="ignore", invalid="ignore"):
            steps = carried_forward(
                np.where((stored_series > 0) & (close > 0), stored_series / close, np.nan)[:, None]
            )[:, 0]
        steps = np.nan_to_num(steps, nan=1.0)
        old_adjusted = np.where(stored_series > 0, stored_series, close * steps)
        raw_agrees = np.isclose(new["close"][overlap, at], close[rows[overlap]], rtol=_NOISE, atol=0)
        if new_has:
            new_adjusted = new["adj_close"][:, at].copy()
        else:  # a close is on the stored bar's own scale or on the latest, whichever explains it better
            own, latest = new["close"][:, at] * steps[rows], new["close"][:, at] * steps[-1]
            is_own = ~(np.abs(latest - old_adjusted[rows]) < np.abs(own - old_adjusted[rows]))
            new_adjusted = np.where(is_own & raw_agrees[-1:].all(), own, latest)
        factor, agrees = _common_ratio(old_adjusted[rows[overlap]], new_adjusted[overlap], raw_agrees)
        if factor != 1 or stored_has or new_has:
            whole.setdefault("adj_close", np.full(whole["close"].shape, np.nan))
            new.setdefault("adj_close", np.full(new["close"].shape, np.nan))
            is_older = factor != 1 and rows[new["close"][:, at] > 0][-1] < np.flatnonzero(close > 0)[-1]
            whole["adj_close"][:, column] = old_adjusted * (1 if is_older else factor)
            new["adj_close"][:, at] = new_adjusted / (factor if is_older else 1)
            if is_older:
                for values in new.values():
                    values[overlap[agrees], at] = np.nan
            elif factor != 1:
                factors[at], settled[overlap[agrees], at] = factor, True
            elif not raw_agrees.all():  # bars from before an earlier re-basing come again
                moved = overlap[~raw_agrees]
                ratios = new["close"][moved, at] / close[rows[moved]]
                same = np.abs(new_adjusted - old_adjusted[rows]) <= _tolerance(old_adjusted[rows], new_adjusted, 1.0)
                rescaled = ~np.isnan(nearest_split(ratios)) if new_has else steps[rows[moved]] != steps[-1]
                settled[moved, at] = same[moved] & rescaled
    return factors, settled, shared.any(axis=0)


def _common_ratio(old: np.ndarray, new: np.ndarray, raw_agrees: np.ndarray) -> tuple[float, np.ndarray]:
    """The one factor between two adjusted series where their overlap begins (else 1), and the bars that it explains."""
    ratios = new / old
    usable = ratios[ratios > 0]
    nothing = 1.0, np.zeros(len(ratios), bool)
    if not len(usable):
        return nothing
    if len(usable) == 1:
        # One bar shows a new basis only if its traded close is unchanged, or it has moved as by a split.
        plain = raw_agrees.all() or not np.isnan(nearest_split(usable)[0])
        return (float(usable[0]), ratios > 0) if plain and abs(usable[0] - 1) > _ADJUSTED_NOISE else nothing
    guess = np.median(usable[:3]) if len(usable) > 2 else usable[0]
    agrees = np.abs(new - guess * old) <= _tolerance(old, new, guess)
    factor = float(np.median(ratios[agrees])) if agrees.any() else 1.0
    unmoved = np.abs(usable[:3] - 1) <= _ADJUSTED_NOISE
    if agrees[ratios > 0][:3].sum() < 2 or abs(factor - 1) <= _ADJUSTED_NOISE or 2 * unmoved.sum() >= len(unmoved):
        return nothing
    return factor, agrees


def _tolerance(old: np.ndarray, new: np.ndarray, factor: float) -> np.ndarray:
    return _ADJUSTED_NOISE * new + _rounding(new) + factor * _rounding(old)


def _rounding(values: np.ndarray) -> float:
    """The most that rounding to their number of decimals, at least two, can have moved these values."""
    values = values[~np.isnan(values)]
    return next(
        (0.5 * 10.0**-digits for digits in (2, 3, 4) if np.allclose(values, values.round(digits), 0, 1e-9)), 0.0
    )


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
    known = stores.read_store(folder, plain.market, parts=("instruments", "fx"))
    incoming = read_dataset(plain, issues, intraday=manifest["intraday"], known=known)
    if incoming.prices is None and "bars" not in manifest["files"]:
        raise InputError(f"The store {folder} has no prices yet, so the first append needs a source.")

    with storage.lock(folder / ".lock"):
        stored = _read_for(folder, incoming)
        old = with_listed_units(stored, incoming.instruments, issues)
        units = unstated_units(old, incoming)
        old, incoming = divided_by(old, units, issues), divided_by(incoming, unstated_units(incoming, old), issues)
        new, revisions = _merge_tables(old, incoming)
        added, rebased = 0, pd.Series(dtype=float, name="factor")
        if incoming.prices is not None:
            kinds = kinds_of(new, incoming.prices.symbols)
            merged = merge_prices(
                old.prices, incoming.prices, as_traded=as_traded, derivatives=kinds.index[kinds != STOCK]
            )
            added = merged.added + _bars_among(new.contracts) - _bars_among(old.contracts)
            new = replace(new, prices=merged.prices)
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
        found = _about(build_panel(new, Issues()).issues, incoming)
        revision = stores.write_store(folder, stored, new, _log(folder, revised, rebased))
    report = Appended(revision, added, revised, rebased, pd.concat([issues.frame(), found], ignore_index=True))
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


def _read_for(folder: Path, incoming: Dataset) -> Dataset:
    """What the store holds, under the market that was stated for the incoming data."""
    if not incoming.market_stated:
        return stores.read_store(folder)
    record, name = stores.read_manifest(folder)["market"], incoming.market.name if incoming.market else NO_MARKET
    if record and record["name"] not in (name, NO_MARKET):
        raise DataError(f"The store {folder} is for the market {record['name']}, not {name}.")
    return stores.read_store(folder, incoming.market or NO_MARKET)


def _merge_tables(old: Dataset, incoming: Dataset) -> tuple[Dataset, list[pd.DataFrame]]:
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
                last = max(each.prices.dates[-1].tz_localize(None) for each in (old, incoming) if each.prices)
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
        raise DataError(_ONE_SIZE)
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
