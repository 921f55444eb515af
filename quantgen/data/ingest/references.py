"""Reading the series of `references=`, such as an index."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from quantgen.data.adjustment import vendor_adjusted
from quantgen.data.bar_ends import closing_instants, stated_closes
from quantgen.data.ingest.assembly import assemble
from quantgen.data.ingest.partial_bars import merge_latest_day
from quantgen.data.ingest.prices import gather_bars
from quantgen.data.ingest.timestamps import place_stamps
from quantgen.data.markets import Market
from quantgen.data.panel import Panel
from quantgen.data.references import EITHER, reference_records
from quantgen.tables import File
from quantgen.tables.issues import Issues
from quantgen.tables.table import overridden


def read_references(file: File, market: Market | None, on_duplicate: str, issues: Issues) -> pd.DataFrame:
    """Records of any table that could be prices, or of a Panel: its closes, adjusted forward if it has those."""
    sources = file.source.items() if isinstance(file.source, Mapping) else [(None, file.source)]
    parts = []
    for name, source in sources:
        own = overridden(file, source) if isinstance(source, File) else replace(file, source=source)
        records = _panel_series(own) if isinstance(own.source, Panel) else _series(own, market, on_duplicate, issues)
        parts.append(records.assign(name=str(name)) if name is not None and records["name"].nunique() == 1 else records)
    return pd.concat(parts, ignore_index=True).sort_values(["name", "date"], ignore_index=True)


def _panel_series(file: File) -> pd.DataFrame:
    panel: Panel = file.source
    closed = None
    if panel.market is not None and panel.dates.tz is None:
        closed = closing_instants(panel.ends, panel.market) - (panel.ends - panel.dates)
    return reference_records(panel["close"], file.stamped or panel.stamped or EITHER, closed)


def _series(file: File, market: Market | None, on_duplicate: str, issues: Issues) -> pd.DataFrame:
    bars = gather_bars(file, issues)
    stamps = place_stamps(bars, market, file.timezone, issues)
    with np.errstate(divide="ignore", invalid="ignore"):  # unlike a price, a series may be zero
        prices, _ = vendor_adjusted(merge_latest_day(assemble(bars, stamps, on_duplicate, issues), issues), issues)
    dates, stamped, closed = prices.dates, file.stamped, None
    if dates.tz is None:
        stamped = stamped or (EITHER if "open" in prices.fields else None)
        if market is not None:
            stated = [
                pd.Series(stated_closes(part.times, market.timezone, file.timezone), days)
                for part, days in zip(bars, stamps, strict=True)
            ]
            closed = pd.DatetimeIndex(pd.concat(stated).groupby(level=0).max().reindex(dates))
    series = pd.DataFrame(prices.fields["close"], dates, prices.symbols)
    return reference_records(series, stamped, closed, prices.fields.get("raw_close"))
