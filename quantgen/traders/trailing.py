"""From trades to decisions: what each trader had done by then, and what followed."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from quantgen.core.jit import readonly
from quantgen.errors import InputError, check_number
from quantgen.tables import Source
from quantgen.traders import kernels
from quantgen.traders.logs import STANDARD, TradeLog
from quantgen.traders.readers import read
from quantgen.traders.samples import Decisions, duration

_OF_PROFIT = ("profit", "volatility", "sharpe", "win_rate")
MEASURES = (*_OF_PROFIT, "stake", "profit_rate", "hours_between", "hours_held", "short_share", "trades")
EXPOSURE = "open_exposure"
_HOUR = np.timedelta64(1, "h")
_MONDAY = np.datetime64("1970-01-05", "us")
_TICK = np.timedelta64(1, "us")


def features(
    log: "TradeLog | Source", *, horizon: int | str = 5, every: str = "trade", lookbacks: Sequence[int] = (5, 50)
) -> Decisions:
    """Trailing features of each trader at each decision, from the trades closed before it, and the outcome after it.

    Args:
        log: from `read` or `simulate`, or anything that `read` takes.
        horizon: the outcome is the profit of the trader's next so many trades, or of a time such as "7d".
        every: "trade" decides just after each trade. A time such as "1d" or "1w" decides at the end of each such
            period, on the traders who traded in it. Weeks start on Monday.
        lookbacks: in trades. A shorter history is used as it is. docs/reference/model-inputs.md lists the features.
    """
    log = log if isinstance(log, TradeLog) else read(log)
    recipe = _recipe(horizon, every, lookbacks)
    trades, starts = log.trades, readonly(log.first_rows)
    times, profits = trades["time"].to_numpy("M8[us]"), readonly(trades["profit"].to_numpy(float))
    moments = times
    if every != "trade":
        period = duration(every, "every").asm8
        moments = times - (times - _MONDAY) % period + period
    decides = np.append(moments[1:] != moments[:-1], True)
    decides[starts[1:] - 1] = True
    chosen = slice(None) if decides.all() else np.flatnonzero(decides)

    if isinstance(horizon, str):
        # A trade at the very end of a period belongs to the next.
        ends, count = moments + (duration(horizon, "horizon").asm8 - (every != "trade") * _TICK), 0
    else:
        ends, count = np.full(len(times), "NaT", "M8[us]"), int(horizon)
    outcome = np.empty(len(times))
    kernels.outcomes(profits, readonly(times.view(np.int64)), starts, count, ends.view(np.int64), outcome)
    if not count:
        unknown = ends > times.max()
        outcome[unknown], ends[unknown] = np.nan, np.datetime64("NaT")

    traders = trades["trader"].array
    rows = {"trader": traders[chosen], "time": moments[chosen], "outcome": outcome[chosen], "outcome_end": ends[chosen]}
    codes = readonly(traders.codes.astype(np.int32, copy=False))
    for name in filter(trades.__contains__, ("profit", "size")):
        rows[f"next_{name}"] = sums = np.empty(len(rows["time"]))
        kernels.until_next_decision(readonly(trades[name].to_numpy(float)), codes, readonly(decides), sums)
    columns = {name: values[chosen] for name, values in _trailing(log, recipe["lookbacks"])}
    if log.exposure is not None:
        columns[EXPOSURE] = _exposure(log.exposure, rows["trader"], moments[chosen] - (every != "trade") * _TICK)
    frames = pd.DataFrame(rows, copy=False), pd.DataFrame(columns, copy=False)
    return Decisions(*frames, log.issues, recipe, log.skilled is not None)


def latest(log: TradeLog, lookbacks: Sequence[int]) -> pd.DataFrame:
    """The features of each trader after their last trade, by trader. One who has only opened has an exposure alone."""
    last = log.first_rows[1:] - 1
    traders = pd.Index(log.trades["trader"].array[last], dtype="str", name="trader")
    found = pd.DataFrame({name: values[last] for name, values in _trailing(log, lookbacks)}, traders)
    if log.exposure is None:
        return found
    held = log.exposure.groupby("trader")["exposure"].last()
    found = found.reindex(traders.union(held.index[held > 0]))
    return found.assign(trades=found["trades"].fillna(0), **{EXPOSURE: held.astype(np.float32)})


def measure_of(feature: str) -> str:
    """A trailing feature's name without its look-back: "stake" for "stake_50"."""
    measure, _, lookback = feature.rpartition("_")
    return measure if lookback.isdecimal() else feature


def _recipe(horizon: int | str, every: str, lookbacks: Sequence[int]) -> dict[str, Any]:
    if not isinstance(horizon, str):
        check_number("horizon", horizon, at_least=1, at_most=1e9, whole=True)
    if not isinstance(lookbacks, list | tuple) or not lookbacks:
        raise InputError(f"lookbacks must be numbers of trades, such as (5, 50), not {lookbacks!r}.")
    for lookback in lookbacks:
        check_number("Each of lookbacks", lookback, at_least=2, at_most=1e6, whole=True)
    return {"horizon": horizon, "every": every, "lookbacks": tuple(sorted(set(map(int, lookbacks))))}


def _trailing(log: TradeLog, lookbacks: Sequence[int]) -> Iterator[tuple[str, Any]]:
    """Each feature after every trade. They come one at a time, so that only the rows in use are kept."""
    trades, starts, count = log.trades, readonly(log.first_rows), len(log)
    times, profits = trades["time"].to_numpy("M8[us]"), readonly(trades["profit"].to_numpy(float))

    def mean(values: np.ndarray, lookback: int) -> np.ndarray:
        out = np.empty(count, np.float32)
        kernels.trailing_mean(readonly(values), starts, lookback, out)
        return out

    stakes = trades["size"].to_numpy(float) if "size" in trades else np.abs(profits)
    averaged = {"hours_between": _hours(times, np.roll(times, 1))}
    averaged["hours_between"][starts[:-1]] = np.nan
    if "open_time" in trades:
        averaged["hours_held"] = _hours(times, trades["open_time"].to_numpy("M8[us]"))
    if "side" in trades:
        averaged["short_share"] = (1 - trades["side"].to_numpy(float)) / 2
    yield "trades", (np.arange(1, count + 1) - np.repeat(starts[:-1], np.diff(starts))).astype(np.float32)
    yield "stake_1", stakes.astype(np.float32)
    for lookback in lookbacks:
        of_profit, stake = np.empty((len(_OF_PROFIT), count), np.float32), mean(stakes, lookback)
        kernels.trailing_profit(profits, starts, lookback, of_profit)
        yield from ((f"{name}_{lookback}", values) for name, values in zip(_OF_PROFIT, of_profit, strict=True))
        yield f"stake_{lookback}", stake
        rate = np.full(count, np.nan, np.float32)
        yield f"profit_rate_{lookback}", np.divide(of_profit[0], stake, out=rate, where=stake > 0)
        yield from ((f"{name}_{lookback}", mean(values, lookback)) for name, values in averaged.items())
    for name in trades.columns.difference([name for name in STANDARD if name != "instrument"]):
        own = f"{name}_given" if name in (*MEASURES, EXPOSURE) or measure_of(name) != name else name
        if isinstance(trades[name].dtype, pd.CategoricalDtype):
            yield f"{own}_1", trades[name].array
        else:
            yield f"{own}_1", trades[name].to_numpy(np.float32)
            yield f"{own}_{lookbacks[-1]}", mean(trades[name].to_numpy(float), lookbacks[-1])


def _exposure(exposure: pd.DataFrame, traders: pd.Categorical, moments: np.ndarray) -> np.ndarray:
    """Each trader's, after their fills up to and including a moment."""
    asked = pd.DataFrame({"trader": pd.Series(traders).astype("str"), "time": moments}).sort_values("time")
    found = pd.merge_asof(asked, exposure.sort_values("time"), on="time", by="trader")["exposure"]
    return found.set_axis(asked.index).sort_index().to_numpy(np.float32)


def _hours(later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    return (later - earlier) / _HOUR
