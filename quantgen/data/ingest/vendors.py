"""What some vendors mean by a long table beyond the names of its columns."""

from dataclasses import replace

import numpy as np
import pandas as pd

from quantgen.data.ingest.column_names import PRICES
from quantgen.data.ingest.records import Bars
from quantgen.data.ingest.vendor_returns import VENDOR_RETURN, stated_returns
from quantgen.errors import DataError
from quantgen.tables import Table
from quantgen.tables.headers import key

# The series of India's NSE that a company's ordinary shares move between.
_SHARE_SERIES = ("EQ", "BE", "BZ", "SM", "ST", "SZ")


def interpret(bars: Bars, table: Table, columns: dict[str, int]) -> Bars:
    """Bars whose symbols and fields mean what they do everywhere else. `columns` says where each field came from."""
    keys = {key(name): column for column, name in enumerate(table.names)}
    spelled = {field: key(table.names[column]) for field, column in columns.items()}
    if "permno" in keys:
        _check_tickers(bars.symbols, table, keys["permno"])
    for column in (keys[name] for name in ("series", "sctysrs") if name in keys):
        bars = replace(bars, symbols=_with_series(bars.symbols, table.symbols(column)))
    fields = dict(bars.fields)
    if "close" not in fields and "raw_close" not in fields and "adj_close" in fields:
        for name in (name for name in (*PRICES, "volume") if name not in fields and name != "close"):
            fields |= {name: fields.pop(f"adj_{name}")} if f"adj_{name}" in fields else {}
    if "close" in fields:
        _from_crsp(fields, spelled, table)
        _drop_suspended(fields, table)
        stated = stated_returns(
            fields["close"], keys, {spelled[name]: fields[name] for name in spelled if name in fields}
        )
        fields |= {} if stated is None else {VENDOR_RETURN: stated}
        if "$factor" in table.names and "factor" in fields and "raw_close" not in fields:
            undo_factor(fields)
    if spelled.get("raw_close") == "closeunadj" and {"close", "volume"} <= fields.keys():
        raw = np.where(fields["raw_close"] > 0, fields["raw_close"], np.nan)
        fields["volume"] = fields["volume"] * np.nan_to_num(fields["close"] / raw, nan=1.0)  # Sharadar splits it too
    real = next((name for name in ("real_volume", "vol") if name in fields), None)
    if real and ("real_volume" in fields or "tickvol" in keys) and "volume" in fields and (fields[real] > 0).any():
        fields["tick_volume"], fields["volume"] = fields["volume"], fields.pop(real)  # MetaTrader 5 counts ticks first
    return replace(bars, fields=fields)


def in_shares_and_yuan(bars: Bars, table: Table, columns: dict[str, int], *, volume_stated: bool) -> Bars:
    """Tushare and Eastmoney count mainland volume in lots of 100, and Tushare the value traded in thousands.

    The value over volume times price tells a table that its user has already converted.
    """
    keys, fields = {key(name) for name in table.names}, dict(bars.fields)
    tushare, eastmoney = {"tscode", "tradedate"} <= keys, {"成交量", "成交额", "振幅", "换手率"} <= keys
    if not (tushare or eastmoney) or not {"close", "volume"} <= fields.keys() & columns.keys():
        return bars
    traded = fields["volume"] * fields["close"]
    ratios = (fields.get("amount", traded * np.nan) / np.where(traded > 0, traded, np.nan))[traded > 0]
    ratio = np.nanmedian(ratios) if np.isfinite(ratios).any() else np.nan

    def near(*usual: float) -> bool:
        return any(0.8 < ratio / each < 1.25 for each in usual)

    mainland = len(bars.symbols.categories) and bars.symbols.categories.str.fullmatch(r"\d{6}\.(SH|SZ|BJ)").all()
    units = {}
    if tushare and mainland:
        in_lots = key(table.names[columns["volume"]]) == "vol" and not near(1, 0.001)
        units = {"volume": 100 if in_lots or near(0.1, 100) else 1, "amount": 1 if near(1, 100) else 1000}
    elif eastmoney and ratio > 20:
        units = {"volume": 100}
    for name, unit in units.items():
        if name in fields and unit != 1 and not (name == "volume" and volume_stated):
            fields[name] = fields[name] * unit
            table.issues.add("unit", f"multiplied by {unit:,}", table.names[columns[name]], file=table.file)
    return replace(bars, fields=fields)


def undo_factor(fields: dict[str, np.ndarray]) -> None:
    """Give back traded closes and volumes: qlib multiplies prices by `factor`, and divides volumes by it."""
    factor = fields.pop("factor")
    factor = np.where(factor > 0, factor, 1.0)
    fields["raw_close"] = fields["close"] / factor
    if "volume" in fields:
        fields["volume"] = fields["volume"] * factor


def _check_tickers(symbols: pd.Categorical, table: Table, column: int) -> None:
    pairs = pd.DataFrame({"symbol": symbols, "id": table.symbols(column)}).drop_duplicates()
    for pair in pairs[pairs["symbol"].duplicated() | pairs["id"].duplicated()].itertuples():
        name = table.names[column]
        raise DataError(
            f"{table.file}: tickers change hands or names, as {pair.symbol} ({name} {pair.id}) does, which would join "
            f"or cut histories. Pass columns={{{name!r}: 'symbol'}}, or columns={{{name!r}: None}} to keep the tickers."
        )


def _with_series(symbols: pd.Categorical, series: pd.Categorical) -> pd.Categorical:
    """Bonds and block deals share their issuer's symbol, and become SBIN-N5 and SBIN-BL."""
    other = ~series.isin(_SHARE_SERIES) & ~series.isna()
    if "EQ" not in series.categories or not other.any():
        return symbols
    names = pd.Series(symbols).astype("str")
    return pd.Categorical(names.mask(other, names + "-" + pd.Series(series).astype("str")))


def _from_crsp(fields: dict[str, np.ndarray], spelled: dict[str, str], table: Table) -> None:
    """CRSP marks a quote by a minus sign, and it and Compustat give a divisor for splits."""
    if spelled["close"] == "prc":
        quoted = fields["close"] < 0
        detail = "a negative PRC is the middle of bid and ask"
        table.issues.add("no trade", "took the quote", detail, file=table.file, row=table.rows[quoted])
        fields |= {name: np.abs(fields[name]) for name in PRICES if name in fields}
    divisor = next((name for name in ("cfacpr", "ajexdi") if name in fields), None)
    if divisor and not fields.keys() & {"adj_close", "adj_factor"}:
        adjusted = fields["close"] / np.where(fields[divisor] > 0, fields[divisor], np.nan)
        if divisor == "ajexdi" and "trfd" in fields and (fields["trfd"] > 0).all():
            adjusted *= fields.pop("trfd")
        elif "ret" not in fields:
            table.issues.add("no dividends", "noted", f"{divisor} adjusts for splits only", file=table.file)
        fields["adj_close"] = adjusted
        del fields[divisor]  # it foretells later splits


def _drop_suspended(fields: dict[str, np.ndarray], table: Table) -> None:
    """baostock repeats the last price on days when nothing could be traded."""
    if "tradestatus" in fields and (halted := fields["tradestatus"] == 0).any():
        table.issues.add("suspended", "set to missing", file=table.file, row=table.rows[halted])
        fields |= {name: np.where(halted, np.nan, fields[name]) for name in PRICES if name in fields}
