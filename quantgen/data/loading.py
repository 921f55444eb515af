"""`qg.load`: from the user's tables to a Panel."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from quantgen.data.markets import Market, as_market
from quantgen.data.panel import Panel
from quantgen.errors import DataError, check_choice, check_number, listing

Source = str | os.PathLike[str] | pd.DataFrame | pd.Series


def load(
    source: Source,
    *,
    market: Market | str | None = None,
    sectors: Source | Mapping[str, str] | None = None,
    volume_unit: float = 1,
    on_duplicate: str = "error",
) -> Panel:
    """Read long or wide prices from a DataFrame, a Parquet or CSV file, or a folder with a bars.parquet."""
    check_number("volume_unit", volume_unit, above=0)
    check_choice("on_duplicate", on_duplicate, ("error", "first", "last"))
    market = as_market(market)
    if isinstance(source, str | os.PathLike) and Path(source).is_dir():
        if sectors is None and (Path(source) / "sectors.csv").exists():
            sectors = Path(source) / "sectors.csv"
        source = Path(source) / "bars.parquet"
    table = _read(source)
    fields = _long(table, on_duplicate) if "symbol" in table else _wide(table)
    fields = {name: frame if name == "volume" else frame.where(frame != 0) for name, frame in fields.items()}
    if "adj_close" in fields:
        raw = fields["raw_close"] = fields["close"]
        factor = fields.pop("adj_close") / raw
        fields |= {name: fields[name] * factor for name in ("open", "high", "low", "close") if name in fields}
    if "volume" in fields:
        fields["volume"] *= volume_unit
    dates = pd.DatetimeIndex(fields["close"].index)
    if dates.tz is None and (dates != dates.normalize()).any():
        fields = {name: frame.tz_localize(market.timezone if market else "UTC") for name, frame in fields.items()}
    if isinstance(sectors, str | os.PathLike | pd.DataFrame):
        sectors = _read(sectors).set_index("symbol")["sector"]
    return Panel(fields, market=market, sectors=sectors, rescaled=True)


def _read(source: Source) -> pd.DataFrame:
    if isinstance(source, pd.Series):
        return source.to_frame(source.name or "asset")
    if isinstance(source, pd.DataFrame):
        return source
    path = Path(source)
    if not path.is_file():
        raise DataError(f"There is no file {path}.")
    return pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, converters={"symbol": str})


def _long(table: pd.DataFrame, on_duplicate: str) -> dict[str, pd.DataFrame]:
    table = table.assign(date=pd.to_datetime(table["date"])).drop_duplicates()
    repeated = table.duplicated(["date", "symbol"], keep="last" if on_duplicate == "last" else "first")
    if repeated.any() and on_duplicate == "error":
        raise DataError(f"Bars conflict for {listing(table['symbol'][repeated])}. Pass on_duplicate='first' or 'last'.")
    cells = table[~repeated].set_index(["date", "symbol"]).select_dtypes(np.number)
    return {name: cells[name].unstack() for name in cells}


def _wide(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    table = table.set_index("date") if "date" in table else table
    return {"close": table.set_axis(pd.to_datetime(table.index)).sort_index()}
