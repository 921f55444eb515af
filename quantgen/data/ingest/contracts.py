"""Bars that name their contract. They stay one row each, since dates x all contracts would be mostly empty."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd

from quantgen.data.ingest.records import Bars
from quantgen.data.panel import describe_time
from quantgen.errors import DataError
from quantgen.tables import Table
from quantgen.tables.dates import readings
from quantgen.tables.headers import role_of
from quantgen.tables.issues import Issues

KEYS = ["symbol", "date", "contract"]
LABELS = {
    "contract": "pricecontract contractmonth contractcode contractname deliverymonth kontrakt 合约 合约代码",
    "carry_contract": "",
    "forward_contract": "",
    "expiry": "expirydate expiration expirationdate lasttradedate lasttradingday maturity 到期日",
}
_MONTH_CODES = "FGHJKMNQUVXZ"
_MONTH_NAMES = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"
_SPELLINGS = (
    r"(?P<year>(?:19|20)\d\d)[-/. ]?(?P<month>[01]\d)(?:[-/.]?[0-3]\d)?(?: 00:00:00)?",  # 202006, 2020-06-19
    rf"(?P<month>{_MONTH_NAMES.replace(' ', '|')})[A-Z]*\W?(?P<year>\d\d|\d{{4}})",  # Jun 20
    rf"(?P<month>[{_MONTH_CODES}]) ?(?P<year>\d\d?|\d{{4}})",  # CLM20, ESM0
    rf"(?P<year>(?:19|20)\d\d)(?P<month>[{_MONTH_CODES}])",  # CL-2020M
    r"(?<=[A-Z])(?P<year>\d\d?)(?P<month>[01]\d)",  # RB2006, SR006
)


def label_columns(table: Table) -> dict[str, int]:
    """The columns that name a bar's contract, its neighbours and its expiry. None without the first of these."""
    if not any(role_of(name, LABELS) == "contract" for name in table.names):
        return {}
    return replace(table, vocabulary=LABELS).roles()


def read_labels(table: Table, columns: Mapping[str, int]) -> dict[str, np.ndarray]:
    """Those columns' cells: text, and days for the expiry."""
    labels = {name: contract_names(table, at) for name, at in columns.items() if name != "expiry"}
    if "expiry" in columns and table.kind(columns["expiry"]) != "empty":
        times = table.times(columns["expiry"])
        labels["expiry"] = pd.DatetimeIndex(times.wall).normalize().to_numpy()[times.codes]
    return labels


def contract_names(table: Table, column: int) -> pd.api.extensions.ExtensionArray:
    """A column of contracts as text. 202406 may have been saved as a number: 202406.0 or 202,406."""
    cells = table.symbols(column)
    names = [re.sub(r"^(\d{3})[,. ']?(\d{3})(?:[.,]0+)?$|^(\d+)\.0$", r"\1\2\3", name) for name in cells.categories]
    return pd.array(names, "str").take(cells.codes, allow_fill=True)


def set_apart(
    parts: list[Bars], stamps: list[pd.DatetimeIndex], on_duplicate: str, issues: Issues
) -> tuple[list[Bars], pd.DataFrame | None]:
    """The bars without a contract, which still list every date and symbol; and the rows of those that have one."""
    plain, tables = [], []
    for part, dates in zip(parts, stamps, strict=True):
        named = part.has_contract
        if named.any():
            own = part.take(named)
            if not own.fields.keys() & {"close", "raw_close"}:
                raise DataError(f"{part.file} names contracts, but has no close as they were traded.")
            place = {
                "symbol": own.symbols.categories.astype("str").array.take(own.symbols.codes),
                "date": dates[own.times.codes],
            }
            tables.append(pd.DataFrame(place | own.labels | own.fields))
        plain.append(part.take(~named) if named.any() else part)
    if not tables:
        return parts, None
    rows = pd.concat(tables, ignore_index=True).drop(columns=["adj_close", "adj_factor"], errors="ignore")
    rows = rows.astype({name: "str" for name in LABELS if name in rows and name != "expiry"})
    return plain, _without_duplicates(rows, on_duplicate, issues).sort_values(KEYS, ignore_index=True)


def delivery_years(labels: pd.Series, dates: pd.Series) -> np.ndarray:
    """The month that each label spells, in years; NaN if none. A short year is the one that fits its bar's date."""
    codes, names = pd.factorize(labels)
    years, cycles, months = np.array([*map(_spelled_month, names.tolist()), (np.nan,) * 3]).T
    if not (cycles < 10_000).any():
        return (years + months / 12)[codes]
    years, cycles, months = years[codes], cycles[codes], months[codes]
    earliest = dates.dt.year.to_numpy() - 1  # a contract may be quoted a little past its month
    return np.where(cycles < 10_000, earliest + (years - earliest) % cycles, years) + months / 12


@lru_cache(4096)
def _spelled_month(label: str) -> tuple[float, float, float]:
    """The year as it is written, after how many years that spelling comes again, and the month from 0."""
    text = re.sub(r"(\.[A-Z]+| COMDTY| INDEX)$", "", label.upper())
    for pattern in _SPELLINGS:
        if found := re.search(f"{pattern}$", text):
            year, name = found["year"], found["month"]
            names = _MONTH_CODES if len(name) == 1 else _MONTH_NAMES.split()
            if 0 <= (month := int(name) - 1 if name.isdecimal() else names.index(name)) < 12:
                return int(year), 10 ** len(year), month
    days = set(readings(label).values())
    return next(((day.year, 10_000, day.month - 1) for day in days if len(days) == 1), (np.nan,) * 3)


def _without_duplicates(rows: pd.DataFrame, rule: str, issues: Issues) -> pd.DataFrame:
    if not rows.duplicated(KEYS).any():
        return rows
    same = rows.duplicated()
    conflict = rows[~same].duplicated(KEYS, keep="last" if rule == "last" else "first")
    losers = rows[~same][conflict]
    for row in losers.itertuples() if rule == "error" else ():
        raise DataError(
            f"{row.symbol} has conflicting bars of {row.contract} on {describe_time(row.date)}. Conflicts in all: "
            f"{len(losers):,}. Pass on_duplicate='first' or 'last'."
        )
    for kind, action, part in (
        ("duplicate", "dropped", rows[same]),
        ("conflicting duplicate", f"kept the {rule}", losers),
    ):
        issues.add(kind, action, part["contract"], date=pd.DatetimeIndex(part["date"]), symbol=part["symbol"])
    return rows[~same][~conflict]
