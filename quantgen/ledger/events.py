"""What a panel has in store for an account besides prices: splits, dividends, rolls, funding and closed markets."""

import numpy as np
import pandas as pd

from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.data.instruments import applied_actions, derivatives, funding_bars, mixes_markets, priced
from quantgen.data.on_disk import blocks_of, by_dates, by_symbols
from quantgen.ledger.kernels.state import ACTION, PAYMENT, ROLL

DIVIDENDS = ("reinvest", "cash")
_LONGEST_CLOSURE = np.timedelta64(10, "D")  # as for the Chinese New Year


def timetable(panel: Panel, *, actions: bool) -> tuple[np.ndarray, np.ndarray]:
    """`Events.table` and `Events.first`, with splits and dividends only if `actions`."""
    if (key := f"timetable:{actions}") not in panel.memo:
        rolls, taken = panel.rolls, applied_actions(panel)[: None if actions else 0]
        columns = panel.symbols.get_indexer(rolls["symbol"])
        parts: list[tuple] = [
            (2 * taken["bar"], ACTION, taken["column"], taken["split"], taken["dividend"], 0),
            (2 * roll_bars(panel), ROLL, columns, rolls["from_price"], rolls["to_price"], np.arange(len(rolls))),
            _payments(panel),
        ]
        rows = np.vstack([np.column_stack(np.broadcast_arrays(*part)).astype(float) for part in parts])
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        first = np.searchsorted(rows[:, 0], np.arange(2 * len(panel.dates) + 1))
        panel.memo[key] = readonly(rows[:, 1:]), first
    return panel.memo[key]


def roll_bars(panel: Panel) -> np.ndarray:
    """For each of `panel.rolls`, the first bar in the new contract."""
    return panel.dates.searchsorted(panel.rolls["date"]) if len(panel.rolls) else np.empty(0, np.intp)


def funding_per_unit(panel: Panel) -> np.ndarray:
    """Before and after each bar's open, bars x symbols: what a long position of 1 receives, in points of its price."""
    moments, _, columns, rates, prices, _ = _payments(panel)
    received = np.zeros((2, *panel.shape))
    bars, phases = np.divmod(np.asarray(moments, int), 2)
    np.subtract.at(received, (phases, bars, np.asarray(columns, int)), rates * np.abs(prices))
    return received


def _payments(panel: Panel) -> tuple[np.ndarray | int, ...]:
    """Funding, at the last close before it. One on the stroke of a close is due before the next bar's open."""
    funding = panel.funding
    if funding.empty:
        return (np.empty(0),) * 6
    bars, columns = funding_bars(panel), panel.symbols.get_indexer(funding["symbol"])
    times = pd.DatetimeIndex(funding["time"]).tz_convert("UTC").round("s")  # exchanges stamp some milliseconds off
    closes = panel.ends if panel.dates.tz else panel.ends + pd.Timedelta(days=1)
    times = times if closes.tz else times.tz_convert(funding["time"].dt.tz).tz_localize(None)
    within = bars > 0
    bars, columns, times = bars[within], columns[within], times[within]
    prices = np.nan_to_num(panel["raw_close"].ffill().to_numpy()[bars - 1, columns])
    return 2 * bars + (times > closes[bars - 1]), PAYMENT, columns, funding["rate"].to_numpy()[within], prices, 0


def day_ends(panel: Panel) -> np.ndarray:
    """Bars x symbols: where a name has a price and its session is over. No halt of its own is foreseen.

    A session ends with the day's last bar in which the market trades; the panel's last day only once it is as late as
    the others. Among several markets, a name's also ends at the latest time that it had a bar in its five days before.
    """
    has_bar, days = priced(panel), panel.days
    if panel.dates.tz is None:
        return has_bar
    clock = pd.Series((panel.ends.tz_localize(None) - days) / pd.Timedelta(hours=1))
    counts = pd.Series(by_dates(panel, lambda rows: has_bar[rows].sum(axis=1)))
    if "volume" in panel:
        trades = by_dates(panel, lambda rows: (has_bar[rows] & (panel.array("volume")[rows] != 0)).sum(axis=1))
        counts = pd.Series(trades) if trades.any() else counts
    is_busy = counts >= counts.groupby(days).transform("median") / 2
    closes = (
        clock.where(is_busy)
        .groupby(days)
        .transform("max")
        .mask(days == days[-1], clock[is_busy & (days < days[-1])].max())
    )
    is_over = (clock >= closes).to_numpy()[:, None]
    if mixes_markets(panel):
        latest = pd.DataFrame(np.where(has_bar, clock.to_numpy()[:, None], np.nan)).groupby(days).max()
        is_over = is_over | (clock.to_numpy()[:, None] >= latest.rolling(5, 1).max().shift().loc[days].to_numpy())
    return readonly(by_dates(panel, lambda rows: has_bar[rows] & is_over[rows]))


def closed_markets(panel: Panel) -> np.ndarray | None:
    """Bars x symbols: where a name lacks a bar only since its market is shut, or nothing traded for some minutes.

    None where that never happens, as in one market's daily bars, in which a missing bar is a suspension.
    """
    if "closed markets" not in panel.memo:
        closed, is_mixed = None, mixes_markets(panel)
        if (is_mixed or panel.dates.tz is not None) and not all(priced(panel)[rows].all() for rows in blocks_of(panel)):
            has_bar, latest, days = priced(panel), last_bars(panel), panel.days.to_numpy()
            since = days.searchsorted(days - (_LONGEST_CLOSURE if is_mixed else np.timedelta64(0, "D")))[:, None]
            closed = readonly(by_dates(panel, lambda rows: ~has_bar[rows] & (latest[rows] >= since[rows])))
        panel.memo["closed markets"] = closed
    return panel.memo["closed markets"]


def last_bars(panel: Panel) -> np.ndarray:
    """Bars x symbols: the latest bar at which each name had a price, or -1."""
    if "last bars" not in panel.memo:
        rows = np.arange(len(panel.dates), dtype=np.int32)[:, None]
        panel.memo["last bars"] = by_symbols(
            panel, lambda part: np.maximum.accumulate(np.where(priced(part), rows, np.int32(-1)))
        )
    return panel.memo["last bars"]


def listed(panel: Panel) -> np.ndarray:
    """Bars x symbols: whether a name has a price, or only a holiday keeps it from having one."""
    if "listed" not in panel.memo:
        has_bar, closed = priced(panel), closed_markets(panel)
        found = has_bar if closed is None else by_dates(panel, lambda rows: has_bar[rows] | closed[rows])
        panel.memo["listed"] = readonly(found)
    return panel.memo["listed"]


def over_holidays(scores: np.ndarray, panel: Panel) -> np.ndarray:
    """Scores in which a name keeps its last one while its market is shut, so that a holiday sells nothing."""
    if (closed := closed_markets(panel)) is None:
        return scores

    def carried(block: slice) -> np.ndarray:
        own = scores[block].copy()
        rows, columns = np.divmod(np.flatnonzero(closed[block] & np.isnan(own)), own.shape[1])
        own[rows, columns] = scores[last_bars(panel)[block][rows, columns], columns]
        return own

    return by_dates(panel, carried)


def pays_dividends(panel: Panel) -> np.ndarray:
    """By symbol, whether any dividend is recorded."""
    taken = applied_actions(panel)
    return np.isin(np.arange(len(panel.symbols)), taken["column"][taken["dividend"] != 0]) & ~derivatives(panel)
