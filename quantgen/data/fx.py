"""Exchange rates: reading them whichever way round they are quoted, and the rate that each bar knows."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen.data.bar_ends import DAY, BarEnds
from quantgen.data.ingest.currencies import major, quote_of
from quantgen.data.ingest.stamps import DAYS, dated_rates, in_zone, stamps_of, without_repeats, zone_of
from quantgen.errors import DataError, listing
from quantgen.tables import File, Table, read_tables
from quantgen.tables.headers import DATE, TIME
from quantgen.tables.issues import Issues

_NAMES = {
    "date": DATE,
    "time": TIME,
    "currency": "currencycode ccy crncy curr pair currencypair symbol ticker code wahrung waehrung devise 币种 货币",
    "rate": "fxrate exchangerate fx close adjclose price value mid kurs 汇率",
    "base": "basecurrency baseccy from fromcurrency",
    "quote": "quotecurrency quoteccy to tocurrency target targetcurrency counter",
}
_CODE = "USD[TC]|(?!CCY|FCY|LCU|CUR)[A-Z]{3}"
_PAIR = re.compile(rf"({_CODE})(?:\W*|_|[\W_]TO[\W_])({_CODE})(?:=X| CURNCY)?")
_PER = re.compile(r"([A-Z]*?)[\W_]*PER[\W_]*([A-Z]+)")
_ALWAYS = pd.Timestamp("1800-01-01")
# One of the first has never been worth 3 of the second.
_SMALL, _LARGE = "JPY KRW HKD CNY CNH INR SEK NOK DKK TWD HUF CZK IDR CLP THB", "USD USDT EUR GBP CHF CAD AUD"
_STALE = pd.Timedelta(days=7)


def read_fx(file: File, issues: Issues) -> pd.DataFrame:
    """Rates with the columns time, clock, currency, counter, base and rate, which is in `counter` for one `currency`.

    `counter` is "" where the source does not say, and so the account's. `base` is the one that a header such as
    usd_per_unit measures all the others in.
    """
    source = file.source
    if isinstance(source, Mapping):  # a number is a peg
        pegs = {name: pd.Series([rate], [_ALWAYS]) for name, rate in source.items() if isinstance(rate, Real)}
        file = replace(file, source={**source, **pegs})
    parts = []
    for table in read_tables(file, _NAMES, issues):
        rows, header = dated_rates(_with_pairs(table), "currency", days=True)
        pairs = {name: _pair(name, header, table.file) for name in rows["name"].unique()}
        named = pd.DataFrame(list(pairs.values()), list(pairs), ["currency", "counter", "base"], dtype="str")
        parts.append(rows.join(named, on="name").drop(columns="name"))
    rates = pd.concat(parts, ignore_index=True)
    for row in rates[rates["rate"] <= 0].itertuples():
        raise DataError(f"The exchange rate of {row.currency} on {row.time:%Y-%m-%d} is {row.rate:g}. Mend or drop it.")
    return without_repeats(rates, rates[["currency", "time", "counter"]], "exchange rates")


def fx_records(rates: pd.DataFrame, moments: pd.DatetimeIndex, account: str) -> pd.DataFrame:
    """Records that give the bars with these last moments their rates again."""
    named = {"counter": account, "base": account}
    parts = [pd.DataFrame(stamps_of(moments) | named | {"currency": c, "rate": rates[c].to_numpy()}) for c in rates]
    return pd.concat(parts, ignore_index=True).dropna()


def counted_in(records: pd.DataFrame, account: str) -> pd.DataFrame:
    """The records with this currency as the counter wherever they name none."""
    return records.assign(counter=records["counter"].replace("", account))


def account_currency(records: pd.DataFrame, held: Collection[str], issues: Issues) -> str:
    """The only currency that these rates can be for, where the symbols are in the currencies `held`."""
    pairs = records[["currency", "counter", "base"]].drop_duplicates()
    stated = [{base} if base else {one, other} for one, other, base in pairs.itertuples(index=False) if other]
    ones = (records["rate"] == 1).groupby(records["currency"]).all()
    unquoted = set(held) - set(ones.index) or set(ones.index[ones])
    possible = set.intersection(*stated) if stated else unquoted
    if len(possible) != 1:
        raise DataError(
            f"The exchange rates do not say which currency is the account's: {listing(sorted(possible or held))}"
            f"{' or ' * bool(possible or held)}another. Pass it, as in currency='USD'."
        )
    (account,) = possible
    if not stated and account not in ("USD", *ones.index):
        detail = f"fx= has no rates for {account}; pass currency= to be sure"
        issues.add("account currency", f"taken as {account}", detail)
    return account


def rates_at(records: pd.DataFrame, ends: BarEnds, account: str, held: Collection[str], issues: Issues) -> pd.DataFrame:
    """Bars x currencies: the account's currency for one unit, as last known. The currencies `held` must be there."""
    own = records[(records["currency"] == account) & (records["counter"] == "") & (records["rate"] != 1)]
    for row in own.itertuples():
        raise DataError(
            f"fx= gives {row.rate:g} for {account}, the account's own currency, so its rates are in another. Name its "
            f"columns as pairs, such as {account}USD, or pass that other one as currency=."
        )
    records = counted_in(records, account)
    small = records["currency"].isin(_SMALL.split()) & records["counter"].isin(_LARGE.split())
    for row in records[small & (records["rate"] > 3)].itertuples():
        raise DataError(
            f"fx= says that 1 {row.currency} is {row.rate:g} {row.counter}, which is the wrong way round. Name that "
            f"series {row.counter}{row.currency}, or give its inverse."
        )
    turned = records.assign(currency=records["counter"], counter=records["currency"], rate=1 / records["rate"])
    both = pd.concat([turned, records], ignore_index=True)  # so that a rate as it was given wins a tie
    quoted = dict(iter(both.groupby(["currency", "counter"])))
    direct = set(records[["currency", "counter"]].drop_duplicates().itertuples(index=False, name=None))
    rates = {}
    for currency in sorted(set(both["currency"].unique()) - {account}):
        through = [other for one, other in quoted if one == currency and (account, other) in quoted]
        if (currency, account) in quoted:
            rates[currency], last = _last_known(quoted[currency, account], ends)
            if (currency, account) not in direct:
                issues.add("unit", "inverted", f"{currency} per {account} to {account} per {currency}")
        elif through:
            (above, last), (below, other) = (
                _last_known(quoted[each, through[0]], ends) for each in (currency, account)
            )
            rates[currency], last = above / below, min(last, other)
        else:
            continue
        if currency in held and _ALWAYS + 2 * DAY < last < ends.dates[-1].tz_localize(None) - _STALE:
            issues.add("rates end early", "carried forward", currency, date=pd.DatetimeIndex([last]))
    if lacking := sorted(set(held) - {account, *rates}):
        raise DataError(
            f"fx= has no rates between {listing(lacking)} and {account}, the account's currency. "
            f"It has: {listing(sorted(set(both['currency'])), 12)}."
        )
    return pd.DataFrame(rates, pd.DatetimeIndex(ends.dates, freq=None, name="date"))


def _last_known(rows: pd.DataFrame, ends: BarEnds) -> tuple[np.ndarray, pd.Timestamp]:
    """One pair's rate at each bar, and the day of its last one."""
    if ends.dates.tz is None:
        known, now = in_zone(rows, zone_of(ends)).tz_localize(None), ends.last_moments.normalize() + DAY
    else:  # a day's rate is known once that day is over
        known = in_zone(rows.assign(time=rows["time"].where(rows["clock"] != DAYS, rows["time"] + DAY)), zone_of(ends))
        now = ends.earliest
    order = known.argsort(kind="stable")
    # A rate stamped with a bar's end may be the close of the bar that starts then.
    at_end = ends.dates.tz is not None and (ends.stamped == "end" or not ends.size)
    places = known[order].searchsorted(now, "right" if at_end else "left")
    return np.append(np.nan, rows["rate"].to_numpy()[order])[places], rows["time"].max().normalize()


def _with_pairs(table: Table) -> Table:
    """Join two columns of currencies, such as base and quote, into one of pairs."""
    roles = table.roles()
    sides = [
        roles[role] for role in ("base", "currency", "quote") if role in roles and table.kind(roles[role]) == "word"
    ]
    if len(sides) != 2:
        return table
    one, other = (pd.Series(table.symbols(column)).astype("str") for column in sides)
    rest = [column for column in range(len(table.names)) if column not in sides]
    columns = [
        *(table.columns[column] for column in rest),
        pa.array((one + "/" + other).to_numpy(object), from_pandas=True),
    ]
    return replace(table, names=[*(table.names[column] for column in rest), "currency"], columns=columns)


def _pair(name: str, header: str, file: str) -> tuple[str, str, str]:
    """The currency, its counter and the base that a series' name and the header over its rates spell."""
    text = quote_of(name) or ""
    if major(text)[1] != 1:
        raise DataError(f"{file}: give the rates of {major(text)[0]}, not of {name}. Minor units follow from them.")
    for spelled in (text, re.sub(r"^(?:RATE)?[\W_]*(?:IN|TO)[\W_]+(\w+)", r"\1 PER UNIT", header.upper())):
        per, pair = _PER.fullmatch(spelled), _PAIR.fullmatch(spelled)
        above, below = (part if re.fullmatch(_CODE, part) else "" for part in (per.groups() if per else ("", "")))
        if above and below:
            return below, above, ""
        if pair and (spelled is text or text in pair.groups()):
            return pair[1], pair[2], ""
        if (above or below) and re.fullmatch(_CODE, text):
            return (text, above, above) if above else (below, text, below)
    if not re.fullmatch("[A-Z]{3,5}", text):
        raise DataError(
            f"{file}: {name!r} is neither a currency, such as EUR, nor a pair, such as EURUSD. Rename it with columns=."
        )
    return text, "", ""
