"""The fills, trades, holdings and prices that a report carries, as packed columns that a browser sorts quickly."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from quantgen.data.on_disk import by_dates, by_rows

MOST_ROWS, MOST_PRICES, MOST_HOLDINGS, MOST_SNAPSHOTS = 1_500_000, 2_000_000, 300_000, 400
_TYPES = {"bar": "<i4", "word": "<i4", "money": "<f8", "number": "<f4", "percent": "<f4"}


def inspection(result: Any) -> dict[str, Any]:
    """What report.js reads. Each part has `left_out`, which says in words what did not fit."""
    from quantgen.core.plotting import times

    dates, currency = result.equity.index, f" ({result.setup.panel.currency or 'currency'})"
    fills, trades = _largest(result.fills, "value"), _largest(result.trades, "profit")
    fill_columns = {
        "Date": ("bar", dates.get_indexer(fills["date"])),
        "Symbol": ("word", fills["symbol"]),
        "Shares": ("number", fills["shares"]),
        "Price": ("number", fills["price"]),
        f"Value{currency}": ("money", fills["value"]),
        "Reason": ("word", fills["reason"]),
    }
    trade_columns = {
        "Entered": ("bar", dates.get_indexer(trades["entry_date"])),
        "Symbol": ("word", trades["symbol"]),
        "Side": ("word", trades["side"]),
        "Left": ("bar", dates.get_indexer(trades["exit_date"])),
        "Entry price": ("number", trades["entry_price"]),
        "Exit price": ("number", trades["exit_price"]),
        f"Profit{currency}": ("money", trades["profit"]),
        "Return": ("percent", trades["return"]),
        "Reason": ("word", trades["exit_reason"]),
    }
    return {
        "times": _packed(times(dates), "<f8"),
        "intraday": dates.tz is not None,
        "fills": _table(fill_columns, _left_out(fills, result.fills, "fills")),
        "trades": _table(trade_columns, _left_out(trades, result.trades, "trades")),
        "holdings": _holdings(result, currency),
        "prices": _prices(result),
    }


def _largest(table: pd.DataFrame, by: str) -> pd.DataFrame:
    if len(table) <= MOST_ROWS:
        return table
    return table.iloc[np.sort(np.argpartition(-table[by].abs().to_numpy(), MOST_ROWS)[:MOST_ROWS])]


def _left_out(shown: pd.DataFrame, whole: pd.DataFrame, name: str) -> str:
    return f"These are the largest {len(shown):,} of {len(whole):,}: {name}.csv has all." * (len(shown) < len(whole))


def _holdings(result: Any, currency: str) -> dict[str, Any]:
    """At every close of a short run, and else at evenly spread ones that include the last."""
    run, symbols = result.run, result.setup.panel.symbols
    count = len(run.values)
    widest = max(int(by_rows(run.panel, count, lambda rows: np.count_nonzero(run.values[rows], axis=1)).max()), 1)
    step = -(-count // max(min(MOST_SNAPSHOTS, MOST_HOLDINGS // widest), 1))
    bars = np.arange(count - 1, -1, -step)[::-1]
    values, shares = run.values[bars], result.positions.to_numpy()[bars]
    rows, columns = np.nonzero(shares)
    held = {
        "Date": ("bar", bars[rows]),
        "Symbol": ("word", symbols[columns]),
        "Shares": ("number", shares[rows, columns]),
        f"Value{currency}": ("money", values[rows, columns]),
        "Weight": ("percent", values[rows, columns] / run.solvent_equity[bars[rows]]),
    }
    return _table(held, f"They are kept once in {step:,} bars." * (step > 1)) | {"bars": bars.tolist()}


def _prices(result: Any) -> dict[str, Any]:
    """The adjusted closes of the most traded symbols, and what turns a fill's price to their scale."""
    panel, bars = result.setup.panel, result.run.bars
    traded = result.fills["value"].abs().groupby(result.fills["symbol"]).sum().sort_values(ascending=False)
    shown = traded.index[: max(MOST_PRICES // len(result.equity), 1)]
    columns, series = panel.symbols.get_indexer(shown), []
    fields = panel.array("close"), panel.array("raw_close")
    close, raw = by_dates(panel, lambda rows: np.stack([each[rows, columns] for each in fields], 2))[bars].T
    for symbol, adjusted, real in zip(shown, close, raw, strict=True):
        is_adjusted = not np.array_equal(adjusted, real, equal_nan=True)
        series.append([symbol, _packed(adjusted, "<f4"), _packed(real, "<f4") if is_adjusted else None])
    words = f"The report has the prices of the {len(shown):,} most traded of {len(traded):,} symbols."
    return {"series": series, "left_out": words * (len(shown) < len(traded))}


def _table(columns: Mapping[str, tuple[str, Any]], left_out: str) -> dict[str, Any]:
    packed = []
    for label, (kind, values) in columns.items():
        # Sorted, so that the order of the codes is that of the words.
        values, words = pd.factorize(values, sort=True) if kind == "word" else (values, [])
        packed.append({"label": label, "kind": kind, "values": _packed(values, _TYPES[kind]), "words": list(words)})
    return {"columns": packed, "left_out": left_out}


def _packed(values: Any, kind: str) -> str:
    with np.errstate(over="ignore"):
        return base64.b64encode(np.ascontiguousarray(values, kind).data).decode()
