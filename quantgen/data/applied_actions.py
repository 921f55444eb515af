"""Which of the recorded splits and dividends a panel's adjusted prices really hold."""

import numpy as np
import pandas as pd

from quantgen.data.actions import ACTION_KINDS
from quantgen.data.ingest.bad_ticks import previous
from quantgen.data.ingest.records import cells
from quantgen.data.on_disk import disk_of, strips_of
from quantgen.data.panel import Panel, last_days, records_of
from quantgen.tables.headers import role_of

_TYPES = {"bar": "int64", "column": "int64", "split": "float64", "dividend": "float64"}
_ROUNDING = 1e-3  # of a vendor's adjusted close, which hides the smallest dividends


def applied_actions(panel: Panel) -> pd.DataFrame:
    """The recorded actions that `close` holds and `raw_close` does not, after each symbol's first price in the panel.

    The columns are bar, column, split (new shares per old, else 1) and dividend (cash per new share, else 0).
    """
    if "applied_actions" not in panel.memo and disk_of(panel) and "raw_close" in panel.arrays:
        found = [(columns.start, applied_actions(strip)) for columns, strip in strips_of(panel)]
        every = pd.concat([each.assign(column=each["column"] + first) for first, each in found])
        panel.memo["applied_actions"] = every.sort_values(["bar", "column"], ignore_index=True)
    if "applied_actions" not in panel.memo:
        parts = (
            [] if panel.array("raw_close") is panel.array("close") else [*_from_records(panel), *_from_fields(panel)]
        )
        held = _held(panel, pd.concat(parts)) if parts else pd.DataFrame(columns=list(_TYPES))
        panel.memo["applied_actions"] = held.astype(_TYPES)
    return panel.memo["applied_actions"].copy(deep=False)


def applied_records(panel: Panel) -> pd.DataFrame | None:
    """Those actions with the columns date, symbol, kind and value, for prices that come to hold them already."""
    held = applied_actions(panel)
    place = {"date": last_days(panel)[held["bar"]].as_unit("us"), "symbol": panel.symbols[held["column"]]}
    parts = [
        pd.DataFrame(place | {"kind": kind, "value": held[kind]})[held[kind] != nothing]
        for kind, nothing in (("split", 1), ("dividend", 0))
    ]
    return pd.concat(parts, ignore_index=True) if len(held) else None


def _from_records(panel: Panel) -> list[pd.DataFrame]:
    tables = [table for table in (records_of(panel).actions, records_of(panel).applied) if table is not None]
    if not tables:
        return []
    records = pd.concat(tables).drop_duplicates(["date", "symbol", "kind"]).query("kind != 'delisting'")
    records = records.sort_values(["date", "kind"], ascending=[True, False], ignore_index=True)
    columns, bars = panel.symbols.get_indexer(records["symbol"]), last_days(panel).searchsorted(records["date"])
    return [_by_bar(panel, bars, columns, (records["kind"] == "split").to_numpy(), records["value"].to_numpy())]


def _from_fields(panel: Panel) -> list[pd.DataFrame]:
    """From a vendor's columns, which have 0 or 1 on the days without an action."""
    names = {role_of(name, ACTION_KINDS): name for name in reversed([*panel.arrays])}
    found = []
    for kind in (kind for kind in ("split", "dividend") if kind in names):
        values = panel.array(names[kind])
        at = cells((values > 0) & ((values != 1) | (kind == "dividend")))
        found.append((*at, np.full(len(at[0]), kind == "split"), values[at]))
    if not found:
        return []
    bars, *rest = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(bars, kind="stable")
    return [_by_bar(panel, bars[order], *(part[order] for part in rest))]


def _by_bar(
    panel: Panel, bars: np.ndarray, columns: np.ndarray, is_split: np.ndarray, values: np.ndarray
) -> pd.DataFrame:
    """Actions in order of time, joined on the first bar with a price."""
    close, bars = panel.array("close"), bars.copy()
    for column in np.unique(columns[columns >= 0]):
        priced = np.append(np.flatnonzero(~np.isnan(close[:, column])), len(close))
        bars[columns == column] = priced[priced.searchsorted(bars[columns == column])]
    rows = pd.DataFrame({"bar": bars, "column": columns, "split": np.where(is_split, values, 1.0)})
    splits = rows.groupby(["bar", "column"])["split"]
    rows["dividend"] = np.where(is_split, 0.0, values) * (splits.cumprod() / splits.transform("prod"))
    rows = rows[(columns >= 0) & (bars < len(close))]
    return rows.groupby(["bar", "column"], as_index=False).agg({"split": "prod", "dividend": "sum"})


def _held(panel: Panel, rows: pd.DataFrame) -> pd.DataFrame:
    """Of these actions, the parts that show as a step in close over raw_close."""
    stated = rows.assign(split=rows["split"].replace(1, np.nan), dividend=rows["dividend"].replace(0, np.nan))
    rows = stated.groupby(["bar", "column"], as_index=False).first().fillna({"split": 1.0, "dividend": 0.0})
    at, raw = (rows["bar"].to_numpy(), rows["column"].to_numpy()), panel.array("raw_close")
    with np.errstate(divide="ignore", invalid="ignore"):
        factor = panel.array("close") / raw
        step = np.log(factor[at] / previous(factor, *at))
        split, paid = np.log(rows["split"].to_numpy()), np.log1p(rows["dividend"].to_numpy() / raw[at])
    with_split, without = (np.fmin(np.abs(left), np.abs(left - paid)) for left in (step - split, step))
    has_split = (with_split < without) & (with_split < 0.5 * np.abs(split))
    miss = np.abs(step - np.where(has_split, split, 0) - paid)
    clear = pd.Series(np.where((paid > 0) & ~np.isnan(miss), miss < 0.5 * paid, np.nan))
    has_dividend = (clear == 1) | ((miss < _ROUNDING) & (clear.groupby(at[1]).transform("mean") > 0.5))
    rows = rows.assign(split=rows["split"].where(has_split, 1.0), dividend=rows["dividend"].where(has_dividend, 0.0))
    return rows[(rows["split"] != 1) | (rows["dividend"] != 0)].reset_index(drop=True)
