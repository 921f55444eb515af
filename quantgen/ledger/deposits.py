"""Money that is paid into an account, or taken out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.ingest.timestamps import trading_days
from quantgen.data.panel import last_days
from quantgen.errors import DataError, InputError
from quantgen.ledger.costs import by_date
from quantgen.tables import File, read_tables
from quantgen.tables.headers import DATE
from quantgen.tables.issues import Issues

_NAMES = {"date": DATE, "amount": "deposit deposits value cash cashflow flow betrag einzahlung"}


def checked_deposits(deposits: Any) -> pd.Series:
    """Amounts by date, in order, from a Series, a dict, or a table of date and amount."""
    if isinstance(deposits, int | float):
        raise InputError(f"deposits= is a Series of amounts by date, negative to withdraw, and not {deposits!r}.")
    amounts = pd.Series(deposits) if isinstance(deposits, pd.Series | Mapping) else _read(deposits)
    amounts = by_date("deposits", amounts).astype(float)
    if np.isinf(amounts).any():
        raise InputError("deposits holds an infinite amount.")
    return amounts


def _read(source: Any) -> pd.Series:
    parts = []
    for table in read_tables(source if isinstance(source, File) else File(source), _NAMES, Issues()):
        roles = (rows := table.with_date()).roles(required=_NAMES)
        rows, times = rows.dated(roles["date"])
        if np.isnan(amounts := rows.numbers(roles["amount"])).any():
            raise DataError(f"{rows.file}, row {rows.rows[np.isnan(amounts).argmax()]}: a deposit needs an amount.")
        parts.append(pd.Series(amounts, trading_days(times, None, None, rows.file, rows.issues)[times.codes]))
    return pd.concat(parts)


def deposits_by_bar(deposits: pd.Series, panel: Panel, bars: slice) -> np.ndarray:
    """Each amount at the first bar on or after its date. Those dated outside these bars are left out."""
    dates = pd.DatetimeIndex(deposits.index)
    dates = (dates.tz_convert(panel.dates.tz) if dates.tz and panel.dates.tz else dates).tz_localize(None)
    own, dates = (panel.dates.tz_localize(None), dates) if panel.dates.tz else (last_days(panel), dates.normalize())
    # The first bar also takes what came over the weekend or holiday before it.
    since = own[bars.start - 1] if bars.start else own[0].normalize() - pd.Timedelta(days=4)
    places = own.searchsorted(dates)
    within = (dates > since) & (places < bars.stop)
    return np.bincount(places[within], deposits.to_numpy()[within], len(own)).astype(float)
