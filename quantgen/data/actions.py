"""Split, dividend and delisting records, and the adjustment of prices for them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen.data.adjustment import Rescaling, splits_shown, vendor_adjusted
from quantgen.data.ingest.column_names import PRICES
from quantgen.data.ingest.currencies import dividends_in_major_units, read_quotes
from quantgen.data.ingest.records import Prices
from quantgen.data.ingest.timestamps import trading_days
from quantgen.errors import DataError, listing
from quantgen.tables import File, Table, read_tables
from quantgen.tables.headers import DATE, SYMBOL, key, role_of
from quantgen.tables.issues import Issues

ACTION_KINDS = {
    "split": "splits stocksplit stocksplits splitratio splitfactor splitcoefficient reversesplit aktiensplit 拆股",
    "dividend": "dividends div divcash divamt cashdividend dividendamount dividende 分红 派息",
    "delisting": "delistingreturn delistreturn dlret delist delisted 退市",
}
_NAMES = ACTION_KINDS | {
    "date": f"exdate exdividenddate effectivedate executiondate delistingdate 除权除息日 {DATE}",
    "symbol": SYMBOL,
    "kind": "action type event actiontype art 类型",
    "value": "wert",
    "ratio": "factor",
    "amount": "cashamount betrag",
    "return": "",
    "new_shares": "splitto numerator tofactor",
    "old_shares": "splitfrom denominator fromfactor",
}
_VALUE_ROLES = {"ratio": "split", "amount": "dividend", "return": "delisting"}
_RATIO = re.compile(r"([\d.]+) ?(?::|/|-?for-?) ?([\d.]+)", re.IGNORECASE)
# Below this, a day's ordinary move could pass for the split or hide it.
_CLEAR_SPLIT = np.log(1.2)


def read_actions(file: File, zone: str | None, issues: Issues, quotes: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Records with the columns date, symbol, kind and value.

    A split's value is new shares per old share, a dividend's is cash per share on the ex-date, and a delisting's is
    the return on the last price. `quotes` are the units that the symbols' prices came in, where they stated any.
    """
    parts = [part for table in read_tables(file, _NAMES, issues, may_be_empty=True) for part in _records(table, zone)]
    blank = pd.DataFrame({"date": [], "symbol": [], "kind": [], "value": [], "quote": []})
    records = pd.concat(parts or [blank], ignore_index=True).astype(
        {"date": "datetime64[us]", "symbol": "str", "kind": "str"}
    )
    records = dividends_in_major_units(records, quotes or {})
    repeated = records.duplicated()
    issues.add(
        "duplicate",
        "dropped",
        records["kind"][repeated],
        date=records["date"][repeated],
        symbol=records["symbol"][repeated],
    )
    records = records[~repeated]
    for clash in records[records.duplicated(["date", "symbol", "kind"]) & (records["kind"] != "dividend")].itertuples():
        raise DataError(f"{clash.symbol} has two different {clash.kind} records on {clash.date:%Y-%m-%d}. Keep one.")
    return records.groupby(["date", "symbol", "kind"], as_index=False)["value"].sum()


def adjust(
    prices: Prices, actions: pd.DataFrame | None, days: pd.DatetimeIndex, issues: Issues
) -> tuple[Prices, Rescaling]:
    """Prices adjusted forward from the first bar: by the vendor's own series, and then by the records.

    `days` are those on which the bars end.
    """
    names_traded = "raw_close" in prices.fields
    prices, by_vendor = vendor_adjusted(prices, issues)
    fields = dict(prices.fields)
    traded = fields.get("raw_close", fields["close"])
    adjusted, priced = np.asarray(by_vendor.any(axis=0)), ~np.isnan(traded).all(axis=0)
    unproven, found_adjusted = adjusted & (not names_traded), True
    splits = splits_shown(prices) if unproven.any() else np.zeros(len(adjusted), np.intp)
    if actions is not None and (actions.empty or (actions["kind"] != "delisting").any()):
        factor, found_adjusted = _forward_factor(prices, actions, days, by_vendor, issues)
        fields |= {name: fields[name] * factor for name in PRICES if name in fields}
    if fields["close"] is not traded:
        fields["raw_close"] = traded
    return replace(prices, fields=fields), Rescaling(priced & ~adjusted, unproven, splits, bool(found_adjusted))


def delistings(prices: Prices, actions: pd.DataFrame | None, end: pd.Timestamp) -> pd.DataFrame | None:
    """The delistings of these symbols that were known by `end`."""
    if actions is None:
        return None
    known = actions["date"] <= end
    records = actions[(actions["kind"] == "delisting") & known & actions["symbol"].isin(prices.symbols)]
    return records.rename(columns={"value": "return"})[["date", "symbol", "return"]].reset_index(drop=True)


def _forward_factor(
    prices: Prices, actions: pd.DataFrame, days: pd.DatetimeIndex, by_vendor: np.ndarray, issues: Issues
) -> tuple[np.ndarray, bool]:
    """Shares that one first share has become, with dividends reinvested; and whether any split was already applied."""
    close = prices.fields["close"]
    steps = np.ones(close.shape)
    found_adjusted = False
    unknown = actions["symbol"][~actions["symbol"].isin(prices.symbols)].unique()
    issues.add("unknown symbol", "ignored", "has actions but no prices", symbol=unknown)
    events = actions[(actions["kind"] != "delisting") & actions["symbol"].isin(prices.symbols)]
    for symbol, records in events.sort_values(["date", "kind"], ascending=[True, False]).groupby("symbol"):
        column = prices.symbols.get_loc(symbol)
        priced = np.flatnonzero(~np.isnan(close[:, column]))
        # An action takes effect on the first bar that has a price, and not at all on the symbol's very first.
        places = days[priced].searchsorted(records["date"])
        kinds, values = records["kind"].to_numpy(), records["value"].to_numpy()
        was_applied = False
        for place in np.unique(places[(places > 0) & (places < len(priced))]):
            row, before = priced[place], priced[place - 1]
            split, cash = 1.0, 0.0
            for kind, value in zip(kinds[places == place], values[places == place], strict=True):
                split, cash = (split * value, cash) if kind == "split" else (split, cash + split * value)
            fall = np.log(close[before, column] / close[row, column])
            if abs(np.log(split)) >= _CLEAR_SPLIT:
                was_applied = abs(fall) < abs(fall - np.log(split))
            vendor = by_vendor[row, column]
            note = None
            if split != 1 and (was_applied or (vendor and abs(np.log(split)) < _CLEAR_SPLIT)):
                note = "already adjusted", "not applied", f"the closes show no {split:g}-for-1 split"
                if abs(np.log(split)) >= _CLEAR_SPLIT and abs(fall + np.log(split)) < abs(fall):
                    detail = f"the closes show {1 / split:g}-for-1, not {split:g}-for-1; give new shares per old share"
                    note = "split the wrong way round", "not applied", detail
                split, cash, found_adjusted = 1.0, cash / split, True
            if cash and vendor:
                note, cash = ("already adjusted", "not applied", "the adjusted close includes dividends"), 0.0
            if cash > 0.25 * close[before, column]:
                note = "large dividend", "applied", f"{cash:g} on a price of {close[before, column]:g}; check its unit"
            if note:
                issues.add(*note, **prices.place(np.array([row]), np.array([column])))
            steps[row, column] = split + cash / close[row, column]
    return np.cumprod(steps, axis=0, out=steps), found_adjusted


def _records(table: Table, zone: str | None) -> Iterator[pd.DataFrame]:
    table = _as_long(table.with_date())
    roles = table.roles(required=["date"])
    table, times = (table.named(roles["symbol"]) if "symbol" in roles else table).dated(roles["date"])
    if "symbol" not in roles and not table.name:
        raise table.lacks("symbol")
    base = pd.DataFrame(
        {
            "date": trading_days(times, zone, table.options.timezone, table.file, table.issues)[times.codes],
            "symbol": np.asarray(table.symbols(roles["symbol"])) if "symbol" in roles else table.name,
            "quote": None if (quotes := read_quotes(table)) is None else quotes.to_numpy(object),
        }
    )
    columns = {_VALUE_ROLES.get(role, role): roles[role] for role in (*_VALUE_ROLES, *ACTION_KINDS) if role in roles}
    if "kind" in roles:
        labels = table.symbols(roles["kind"]).astype(object)
        kinds = np.array([role_of(str(label), ACTION_KINDS) for label in labels], object)
        if unknown := sorted({str(label) for label, kind in zip(labels, kinds, strict=True) if kind is None}):
            raise DataError(f"{table.file}: the actions {listing(unknown)} are not among {', '.join(ACTION_KINDS)}.")
        fallback = next((roles[role] for role in ("value", *_VALUE_ROLES) if role in roles), None)
        selections = {kind: (columns.get(kind, fallback), kinds == kind) for kind in dict.fromkeys(kinds)}
    elif columns or key(table.names[roles["date"]]) == "delistingdate":
        everything = np.ones(len(base), bool)
        selections = {kind: (column, everything) for kind, column in columns.items()} or {
            "delisting": (None, everything)
        }
    else:
        raise DataError(
            f"{table.file} needs a column named split, dividend or delisting_return, or the columns action and value. "
            f"It has: {listing(map(repr, table.names), 12)}. Rename them with columns=."
        )
    for kind, (column, chosen) in selections.items():
        part = table.take(chosen)
        values = np.full(len(part.rows), np.nan) if column is None else _values(part, column, kind)
        if kind == "delisting" and ("kind" in roles or len(selections) == 1):
            values = np.nan_to_num(values)  # paid out at the last price
        impossible = values < (-1 if kind == "delisting" else 0)
        if (bad := impossible | (np.isnan(values) & ("kind" in roles))).any():
            raise DataError(
                f"{table.file}, row {part.rows[bad.argmax()]}: {values[bad][0]:g} cannot be the value of a {kind}. "
                "Give new shares per old share, cash per share, or a delisting's return as a fraction such as -0.3."
            )
        # Vendors fill the days without an action with 0, or with 1 for a split.
        happened = ~np.isnan(values) & ((values != 0) | (kind == "delisting")) & ((values != 1) | (kind != "split"))
        yield base[chosen].assign(kind=kind, value=values)[happened]


def _as_long(table: Table) -> Table:
    """Make one column of a split's two counts of shares, and records of dates x symbols that are named for a kind."""
    roles = table.roles()
    if "new_shares" in roles and "old_shares" in roles and "split" not in roles:
        new, old = table.numbers(roles["new_shares"]), table.numbers(roles["old_shares"])
        ratios = pa.array(np.where(old == 0, -1, new / np.where(old == 0, 1, old)))
        return replace(table, names=[*table.names, "split"], columns=[*table.columns, ratios])
    kind = role_of(table.name, ACTION_KINDS)
    symbols = [column for column in range(len(table.names)) if column != roles.get("date")]
    if kind is None or set(roles) != {"date"} or not symbols:
        return table
    columns = [
        pa.concat_arrays([table.columns[roles["date"]]] * len(symbols)),
        pa.array(np.repeat([table.names[column] for column in symbols], len(table.rows))),
        pa.array(np.concatenate([_values(table, column, kind) for column in symbols])),
    ]
    long = replace(table, names=["date", "symbol", kind], columns=columns, rows=np.tile(table.rows, len(symbols)))
    return long.take(~np.isnan(columns[-1].to_numpy()))


def _values(table: Table, column: int, kind: str) -> np.ndarray:
    if kind != "split" or not len(table.rows):
        return table.numbers(column)
    ratios = [_RATIO.fullmatch(table.cell(column, position)) for position in range(len(table.rows))]
    plain = np.array([ratio is None for ratio in ratios])
    values = np.empty(len(ratios))
    values[plain] = table.take(plain).numbers(column)
    try:
        values[~plain] = [float(ratio[1]) / float(ratio[2]) for ratio in ratios if ratio]
    except (ValueError, ZeroDivisionError) as error:
        raise DataError(f"{table.file}: a split in {table.names[column]!r} is not a ratio such as 3:1.") from error
    return values
