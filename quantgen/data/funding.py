"""The funding payments of perpetuals, and the bars in which they fall."""

import re

import numpy as np
import pandas as pd

from quantgen.data.bar_ends import DAY, BarEnds
from quantgen.data.ingest.stamps import dated_rates, in_zone, without_repeats, zone_of
from quantgen.errors import DataError, listing
from quantgen.tables import File, read_tables
from quantgen.tables.headers import DATE, SYMBOL, TIME
from quantgen.tables.issues import Issues

FUNDING_TYPES = {"time": "datetime64[us, UTC]", "symbol": "str", "rate": "float64"}
_NAMES = {
    "date": f"fundingtime fundingratetimestamp fundingtimestamp calctime settletime {DATE}",
    "time": TIME,
    "symbol": f"{SYMBOL} instid market contract contracts coin",
    "rate": "realizedrate fundingrate lastfundingrate funding fundingratepct ratepct value close",
}
_LARGEST_RATE = 0.1  # exchanges cap a payment at a few percent


def read_funding(file: File, issues: Issues) -> pd.DataFrame:
    """Payments with the columns time, clock, symbol and rate: a fraction of the position's value, paid by longs."""
    parts = [dated_rates(table, "symbol", days=False)[0] for table in read_tables(file, _NAMES, issues)]
    rows = pd.concat(parts, ignore_index=True).rename(columns={"name": "symbol"})
    names = {name: re.sub(r"[-_]funding.*", "", name, flags=re.IGNORECASE) for name in rows["symbol"].unique()}
    rows["symbol"] = rows["symbol"].map(names).astype("str")  # Binance's files are BTCUSDT-fundingRate-2024-01
    for row in rows[rows["rate"].abs() > _LARGEST_RATE].itertuples():
        raise DataError(
            f"The funding rate of {row.symbol} at {row.time} is {row.rate:g}, or {row.rate:.0%} of the position in one "
            "payment. Give fractions, such as 0.0001, or write 0.01%."
        )
    return without_repeats(rows, rows[["symbol"]].assign(time=rows["time"].dt.round("s")), "funding rates")


def payments_within(records: pd.DataFrame, ends: BarEnds, symbols: pd.Index, issues: Issues) -> pd.DataFrame:
    """The columns time, symbol and rate of the payments that fall within these bars, in order of time."""
    known = records["symbol"].isin(symbols)
    if len(records) and not known.any():
        raise DataError(
            f"No symbol with funding has prices: the funding is for {listing(records['symbol'].unique(), 3)}, and the "
            f"prices for {listing(symbols, 3)}."
        )
    issues.add("unknown symbol", "ignored", "has funding but no prices", symbol=records["symbol"][~known].unique())
    rows = records[known].assign(time=in_zone(records[known], zone_of(ends)))[list(FUNDING_TYPES)]
    due = _due(rows, ends)
    start = ends.earliest[0] - ends.sizes[0] + (DAY if ends.dates.tz is None else pd.Timedelta(0))
    # Two downloads may stamp one payment some milliseconds apart.
    again = rows[["symbol"]].assign(second=rows["time"].dt.tz_convert(None).dt.round("s")).duplicated(keep="last")
    rows = rows[(due >= start) & (due <= ends.last_moments[-1]) & ~again]
    return rows.sort_values(["time", "symbol"], ignore_index=True)


def payment_bars(payments: pd.DataFrame, ends: BarEnds) -> np.ndarray:
    """The bar within which each payment falls. One at the very end of a bar falls in the next."""
    return ends.last_moments.searchsorted(_due(payments, ends))


def funding_field(payments: pd.DataFrame, ends: BarEnds, symbols: pd.Index) -> np.ndarray:
    """Bars x symbols: the sum of the rates paid within each bar."""
    sums = np.zeros((len(ends.dates), len(symbols)))
    np.add.at(sums, (payment_bars(payments, ends), symbols.get_indexer(payments["symbol"])), payments["rate"])
    return sums


def _due(payments: pd.DataFrame, ends: BarEnds) -> pd.DatetimeIndex:
    """Each payment's time, or its day for daily bars. A clock that runs a little early is put forward to the second."""
    times = pd.DatetimeIndex(payments["time"])
    utc = times.tz_convert("UTC")
    due = utc.where(utc > utc.round("s"), utc.round("s")).tz_convert(times.tz)
    return due if ends.dates.tz else due.tz_localize(None).normalize()
