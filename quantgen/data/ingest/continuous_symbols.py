"""Bars of a symbol that stands for one contract after another, as Databento's ES.c.0 does."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen.data.ingest.column_names import CONTINUOUS_SYMBOL, PARENT_SYMBOL, PRICES
from quantgen.data.ingest.records import Prices, carried_forward, cells
from quantgen.tables import Table
from quantgen.tables.headers import key
from quantgen.tables.issues import Issues

CONTRACT_ID = "contract_id"


def with_contracts(table: Table) -> Table:
    """Keep the id behind a continuous symbol as a field, and give each contract of a parent a symbol of its own."""
    keys = [key(name) for name in table.names]
    if not {"instrumentid", "symbol"} <= set(keys):
        return table
    at_id, at_symbol = keys.index("instrumentid"), keys.index("symbol")
    symbols = pd.Series(table.symbols(at_symbol))
    continuous, parent = (
        symbols.str.fullmatch(pattern, na=False).to_numpy() for pattern in (CONTINUOUS_SYMBOL, PARENT_SYMBOL)
    )
    names, columns = list(table.names), list(table.columns)
    if parent.any():
        apart = symbols.astype("str") + " (" + pd.Series(table.symbols(at_id)).astype("str") + ")"
        columns[at_symbol] = pa.array(apart.where(parent, symbols.astype("str")).to_numpy(object), from_pandas=True)
    if continuous.any():
        names[at_id], columns[at_id] = CONTRACT_ID, pa.array(np.where(continuous, table.numbers(at_id), np.nan))
    return replace(table, names=names, columns=columns)


def without_roll_gaps(prices: Prices, issues: Issues) -> Prices:
    """Scale each new contract to open where the old one closed. Without opens, its first bar earns nothing."""
    if CONTRACT_ID not in prices.fields or "raw_close" in prices.fields:
        return prices
    fields = dict(prices.fields)
    close = fields["close"]
    contracts = np.where(np.isnan(close), np.nan, fields.pop(CONTRACT_ID))
    rows, columns = cells(np.abs(contracts[1:] - carried_forward(contracts)[:-1]) > 0)
    if not len(rows):
        return replace(prices, fields=fields)
    before, at = carried_forward(close)[rows, columns], (rows + 1, columns)
    first = fields.get("open", close)[at]
    steps = np.ones(close.shape)
    steps[at] = before / np.where(np.isnan(first), close[at], first)
    details = [f"the new contract starts {1 / step - 1:+.2%} from the old" for step in steps[at]]
    issues.add("roll", "gap taken out", details, **prices.place(*at))
    factor = np.cumprod(steps, axis=0)
    fields |= {name: fields[name] * factor for name in PRICES if name in fields}
    return replace(prices, fields=fields | {"raw_close": close})


def rolls_between_ids(
    bars: pd.DataFrame, fields: dict[str, np.ndarray], issues: Issues
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A future's bars with their ids as contracts, and rolls from each old close to the new open, or else its close.

    `fields` are the symbol's own columns, and the index of `bars` their rows.
    """
    ids = pd.Series(fields[CONTRACT_ID][bars.index], bars.index).ffill()
    opens = pd.Series(fields.get("open", fields["close"])[bars.index], bars.index).fillna(bars["close"])
    bars = bars.assign(contract=ids.astype("int64").astype("str"))
    old, changes = bars.shift(), ids.diff().abs() > 0
    sides = {"from_contract": old["contract"], "to_contract": bars["contract"]}
    prices = {"from_price": old["close"], "to_price": opens}
    rolls = pd.DataFrame({"symbol": bars["symbol"], "time": old["date"], **sides, **prices})[changes]
    place = {"date": pd.DatetimeIndex(bars["date"][changes]), "symbol": rolls["symbol"]}
    issues.add("roll", "priced from the old close to the new open", **place)
    return bars, rolls
