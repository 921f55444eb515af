"""Several contracts a day: their order, the rule that picks the one to hold, and the carry between neighbours."""

import re
from itertools import pairwise
from numbers import Integral

import numpy as np
import pandas as pd

from quantgen.data.ingest.contracts import delivery_years
from quantgen.errors import DataError, InputError, listing
from quantgen.tables.headers import key, role_of
from quantgen.tables.issues import Issues

Rule = str | int
_MEASURES = {"open_interest": "oi openint prevdayopeninterest 持仓量", "volume": ""}
_PATIENCE = 5  # days without a price, after which a contract of unknown expiry is taken to have ended


def roll_rule(value: object) -> Rule | None:
    """The rule that the option rolls= names; None where it is a table."""
    if isinstance(value, str):
        return next((name for name in _MEASURES if key(name) == key(value) and value[0] not in "./"), None)
    if not isinstance(value, Integral | float):
        return None
    if isinstance(value, bool) or not 0 <= float(value) <= 3660 or value != int(value):
        raise InputError(f"rolls={value!r} is not a number of days before expiry, such as 5.")
    return int(value)


def in_order(rows: pd.DataFrame, issues: Issues) -> pd.DataFrame:
    """One symbol's rows by date and then by delivery, with `rank` among its contracts and `delivery` in years."""
    first = rows.groupby("contract")[[name for name in ("date", "expiry") if name in rows]].first()
    expiry = first.get("expiry", pd.Series(pd.NaT, first.index, "datetime64[us]"))
    years = (expiry - pd.Timestamp(0)) / pd.Timedelta(days=365.25)
    spelled = pd.Series(delivery_years(first.index.to_series(), first["date"]), first.index)
    roots = first.index.to_series().str.extract(r"^(\D*)", expand=False).str.upper()
    for _, rivals in roots[roots.groupby(spelled).transform("nunique") > 1].groupby(spelled):
        raise DataError(
            f"{rows['symbol'].iloc[0]} has {listing(rivals.index)} for one month, which look like contracts of "
            "different futures. Add a column symbol that tells them apart."
        )
    years = spelled if years.isna().any() else years
    if years.isna().any():
        detail = f"{years.index[years.isna()][0]} spells no month; add a column expiry"
        issues.add("contract order", "by first bar, then name", detail, symbol=rows["symbol"].iloc[0])
        names = [re.sub(r"\d+", lambda digits: digits[0].zfill(12), name) for name in first.index]
        order = first.assign(name=names).sort_values(["date", "name"]).index
    else:
        order = years.sort_values(kind="stable").index
    contracts = rows["contract"]
    rows = rows.assign(rank=order.get_indexer(contracts), delivery=years.reindex(contracts).to_numpy())
    return rows.assign(expiry=expiry.reindex(contracts).to_numpy()).sort_values(["date", "rank"], ignore_index=True)


def with_carry(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows with `carry` as the yearly roll yield, and the neighbour's price that gives it as `carry_price`.

    The neighbour is `carry_contract`. Among rows `in_order` it is the date's next contract, or else the one before.
    """
    price = years = pd.Series(np.nan, rows.index)
    named = np.zeros(len(rows), bool)
    if "rank" in rows:
        by_date = rows.groupby("date")[["close", "delivery"]]
        later = by_date.shift(-1)
        other = later.where(later["close"].notna(), by_date.shift(1), axis=0)
        price, years, named = other["close"], other["delivery"] - rows["delivery"], other["close"].notna().to_numpy()
    if "carry_contract" in rows and "carry" in rows:
        stated = rows["carry_contract"].notna().to_numpy()
        apart = delivery_years(rows["carry_contract"], rows["date"]) - delivery_years(rows["contract"], rows["date"])
        price, years, named = price.mask(stated, rows["carry"]), years.mask(stated, apart), named | stated
    if not named.any():
        return rows
    carry = (rows["close"] - price) / (rows["close"].abs() * years).replace(0, np.nan)
    own = rows.reindex(columns=["carry", "carry_price"])
    return rows.assign(carry=own["carry"].mask(named, carry), carry_price=own["carry_price"].mask(named, price))


def follow_rule(rows: pd.DataFrame, rule: Rule | None, issues: Issues) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The held ones of rows `in_order`, and their rolls. Each is decided and priced at a close, from bars up to it."""
    symbol, local = rows["symbol"].iloc[0], rows["date"].dt.tz_localize(None).dt.normalize()
    sizes, notice = _sizes(rows, rule, local), rule if isinstance(rule, int) else 0
    days, left = pd.factorize(local)[0].tolist(), (rows["expiry"] - local).dt.days.to_numpy(float).tolist()
    ranks, starts = rows["rank"].tolist(), np.flatnonzero(~rows["date"].duplicated()).tolist()
    expiry, today = rows["expiry"].to_numpy(), local.to_numpy()
    kept, moves, last = [], [], -1  # `last` is the latest row of the held contract
    for start, stop in pairwise([*starts, len(rows)]):
        bar = range(start, stop)
        if last < 0:
            last = max([row for row in bar if not left[row] <= notice] or bar, key=sizes.__getitem__)
        own = next((row for row in bar if ranks[row] == ranks[last]), None)
        later = [row for row in bar if ranks[row] > ranks[last] and not left[row] <= notice]
        best = max(later, key=sizes.__getitem__, default=None)  # of equals, the nearest
        if own is not None:
            kept.append(last := own)
            due = left[own] <= notice or (best is not None and sizes[best] > sizes[own] >= 0)
        else:
            due = expiry[last] < today[start] or days[start] - days[last] >= _PATIENCE
        if due and best is not None:
            moves.append((last, best))
            last = best
    old, new = (rows.iloc[side].reset_index(drop=True) for side in np.array(moves, int).reshape(-1, 2).T)
    late = old["date"] != new["date"]
    details = [f"{contract} stopped trading while it was held" for contract in old["contract"][late]]
    issues.add("late roll", "left at its last close", details, date=pd.DatetimeIndex(new["date"][late]), symbol=symbol)
    sides = {"from_contract": old["contract"], "to_contract": new["contract"]}
    prices = {"from_price": old["close"], "to_price": new["close"]}
    return rows.iloc[kept], pd.DataFrame({"symbol": new["symbol"], "time": new["date"], **sides, **prices})


def _sizes(rows: pd.DataFrame, rule: Rule | None, days: pd.Series) -> list[float]:
    """What the rule compares, for each row; -1 where it is unknown."""
    symbol = rows["symbol"].iloc[0]
    if isinstance(rule, int):
        for contract in rows["contract"][rows["expiry"].isna()]:
            raise DataError(f"rolls={rule} counts days before expiry, and {contract} of {symbol} has no column expiry.")
        return [-1.0] * len(rows)
    found = {role: name for name in rows if (role := role_of(name, _MEASURES)) and (rows[name] > 0).any()}
    measure = next((name for name in _MEASURES if name in found and rule in (None, name)), None)
    if measure is None:
        day = rows["date"][rows["date"].duplicated()].iloc[0]
        raise DataError(
            f"{symbol} has several contracts on {day:%Y-%m-%d}, and no {rule or 'open_interest or volume'} to choose "
            "by. Pass rolls= a table of rolls, or a number of days before a column expiry."
        )
    sizes = rows[found[measure]]
    if rows["date"].dt.tz is not None:  # one bar's is noise, so the day before decides
        daily = sizes.groupby([rows["rank"], days]).agg("sum" if measure == "volume" else "last")
        sizes = daily.groupby(level=0).shift().reindex(pd.MultiIndex.from_arrays([rows["rank"], days]))
    return sizes.fillna(-1.0).tolist()
