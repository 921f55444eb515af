"""When the job refuses: data that is not ready, and orders beyond the user's limits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from quantgen.alpha.formula import check_panel
from quantgen.alpha.labels import resolve_fill
from quantgen.backtesting import Blend, Strategy
from quantgen.data import Market, Panel
from quantgen.data.calendars import known_sessions
from quantgen.data.markets import DateLike, to_timestamp
from quantgen.data.quality import JUMP
from quantgen.errors import InputError, QuantgenError, check_number, listing
from quantgen.live.notes import Notes

_BAR_FIELDS = ("open", "high", "low", "volume", "vwap", "amount")
DECLARE = "If a name is really suspended or delisted, declare it with --suspended or --delisted."


class StaleDataError(QuantgenError):
    """The bar to decide on is missing, unfinished or partial, a held name has no price, or the holdings are old."""

    exit_code = 3


class LimitError(QuantgenError):
    """One of the stated `Limits` is breached."""

    exit_code = 4


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds beyond which the job writes nothing. All are fractions: 0.1 is 10%.

    Args:
        max_turnover: half the value of the day's orders, over equity.
        max_position: the size of any traded position once its order has filled, over equity.
        max_jump: the last bar's move, up or down, in any name that is held or ordered.
        min_coverage: the least share of the previous bar's names that must have a price in the last one.
    """

    max_turnover: float | None = None
    max_position: float | None = None
    max_jump: float | None = None
    min_coverage: float = 0.8

    def __post_init__(self) -> None:
        for name in ("max_turnover", "max_position", "max_jump"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), above=0)
        check_number("min_coverage", self.min_coverage, at_least=0, at_most=1)


def check_tradable(strategy: object, panel: Panel) -> tuple[Market, str]:
    """The market and the fill of a strategy that can be traded once a day."""
    if not isinstance(strategy, Strategy | Blend):
        raise InputError(f"Give a qg.Strategy, a qg.Blend or the file that defines one, not {type(strategy).__name__}.")
    check_panel(panel)
    if panel.dates.tz is not None:
        raise InputError(
            "The bars are intraday, and the job decides once a day. Give daily bars: panel.resample('1d')."
        )
    if strategy.fill == "same_close":
        raise InputError(
            "The strategy fills at same_close, the very close that it decides on, which no order written afterwards "
            "can get. Backtest it with fill='next_open' or 'next_close', and trade that."
        )
    if panel.market is None:
        raise InputError("The job needs a calendar to tell which bar is due. Load the data with market= or --market.")
    return panel.market, resolve_fill(panel, strategy.fill)


def due_close(panel: Panel, market: Market, asof: DateLike | None, now: DateLike | None, notes: Notes) -> pd.Timestamp:
    """The day on whose close to decide: `asof`, or else the latest that has closed. The panel has its bar."""
    clock = pd.Timestamp.now("UTC") if now is None else to_timestamp(now, "now")
    if asof is None:
        day = market.last_session(clock)
    else:
        day = to_timestamp(asof, "asof").tz_localize(None).normalize()
        if day not in panel.dates and not len(market.sessions(day, day)):
            raise InputError(
                f"{market.calendar} was closed on {day:%Y-%m-%d}, so there is no close to replay. The one before is "
                f"{market.last_session(day):%Y-%m-%d}."
            )
        _check_finished(day, market, clock, now is None, notes)
    priced = ~np.isnan(panel.array("close")).all(axis=1) & (panel.dates <= day)
    if not priced.any() or (last := panel.dates[priced][-1]) < day:
        has = f"its last before that is of {last:%Y-%m-%d}" if priced.any() else "has none before it"
        raise StaleDataError(
            f"The data is stale: it lacks the bar of {day:%Y-%m-%d}, and {has}. Load that day and run again. If "
            f"{market.calendar} was closed, say so with --holidays {day:%Y-%m-%d}."
        )
    if asof is None and panel.dates[-1] > day:
        notes.append(f"Bars after {day:%Y-%m-%d} are not of a finished trading day, and were ignored.")
    return day


def _check_finished(day: pd.Timestamp, market: Market, clock: pd.Timestamp, is_real: bool, notes: Notes) -> None:
    today = market._day(clock)
    if day > today and is_real:
        notes.warn(f"{day:%Y-%m-%d} lies in the future by this machine's clock. Check the clock and the data's dates.")
    elif day > today or (day == today and market.last_session(clock) < day):
        raise StaleDataError(f"{day:%Y-%m-%d} has not closed yet, so its bar is unfinished. Run again after the close.")


def note_calendar(panel: Panel, market: Market, trade_date: pd.Timestamp, notes: Notes) -> None:
    """Say where the trade date is a guess, and where the data skips a recent trading day."""
    sessions, _, last = known_sessions(market.calendar, trade_date - pd.Timedelta(days=14), trade_date)
    if trade_date > last:
        notes.append(
            f"The installed {market.calendar} calendar ends on {last:%Y-%m-%d}, so {trade_date:%Y-%m-%d} is only the "
            "next weekday that is no stated holiday. Give --holidays, or upgrade exchange-calendars."
        )
    skipped = sessions.difference(panel.dates).difference(pd.DatetimeIndex(market.holidays))
    if len(skipped := skipped[(skipped > panel.dates[0]) & (skipped < trade_date)]):
        notes.warn(f"The data has no bars for {listing(skipped.strftime('%Y-%m-%d'))}, when the market was open.")


def check_coverage(
    panel: Panel, excused: np.ndarray, least: float, last_run: pd.Timestamp | None, notes: Notes
) -> None:
    """Refuse a last bar that has too few of the previous one's names, apart from those `excused`."""
    close = panel.array("close")
    earlier = np.flatnonzero(~np.isnan(close[:-1]).all(axis=1))
    if not len(earlier):
        return
    # A bar that was refused yesterday must not become the measure of today's.
    since = earlier[-1] if last_run is None else min(earlier[-1], panel.dates.searchsorted(last_run))
    priced = ~np.isnan(close[since:]) & ~excused
    counts = priced[:-1].sum(axis=1)
    fullest = len(counts) - 1 - counts[::-1].argmax()
    missing = panel.symbols[priced[fullest] & ~priced[-1]]
    present = counts[fullest] - len(missing)
    words = (
        f"The bar of {panel.dates[-1]:%Y-%m-%d} has {present:,} of the {counts[fullest]:,} names "
        f"of {panel.dates[since + fullest]:%Y-%m-%d}, and lacks {listing(missing)}."
    )
    if present < least * counts[fullest] - 1e-9:
        raise StaleDataError(f"{words} That is a partial bar, under {100 * least:g}%: load the rest. {DECLARE}")
    if len(missing):
        notes.append(words)
    both = priced[-1] & priced[-2]
    if both.sum() >= 10 and (close[-1] == close[-2])[both].all():
        notes.warn("Every close equals the previous bar's. Check that the vendor did not just repeat it.")


def check_scores(panel: Panel, scores: list[np.ndarray], least: float) -> None:
    """Refuse a last bar that has its closes but lacks another field, if a signal loses its scores along with that."""
    priced = ~np.isnan(panel.array("close")[-2:]).any(axis=0)

    def is_partial(values: np.ndarray) -> bool:
        known = (~np.isnan(values[-2:]) & priced).sum(axis=1)
        return bool(known[-1] < least * known[0] - 1e-9)

    if any(map(is_partial, scores)) and (
        lacking := [name for name in _BAR_FIELDS if name in panel.fields and is_partial(panel.array(name))]
    ):
        raise StaleDataError(
            f"The bar of {panel.dates[-1]:%Y-%m-%d} has its {listing(lacking)} for under {100 * least:g}% of the "
            "previous bar's names, which leaves the others without a score. That is a partial bar: load the rest."
        )


def check_limits(
    limits: Limits, panel: Panel, held: np.ndarray, traded: np.ndarray, watched: np.ndarray, notes: Notes
) -> None:
    """Refuse what breaches the limits. `held` and `traded` are shares of equity, and `watched` the names that count."""

    def named(values: np.ndarray, bound: float) -> str:
        worst = np.argsort(-np.abs(values))[: np.count_nonzero(np.abs(values) > bound + 1e-12)]
        return listing(f"{panel.symbols[column]} {values[column]:+.1%}" for column in worst)

    moves = np.nan_to_num(panel.array("returns")[-1]) * (watched & ((held != 0) | (traded != 0)))
    turnover, breaches = 0.5 * np.abs(traded).sum(), []
    if limits.max_jump and (names := named(moves, limits.max_jump)):
        breaches.append(f"Price jumps over the limit of {100 * limits.max_jump:g}%: {names}.")
    if limits.max_turnover and turnover > limits.max_turnover + 1e-12:
        breaches.append(f"Turnover of {turnover:.1%} is over the limit of {100 * limits.max_turnover:g}%.")
    if limits.max_position and (names := named((held + traded) * (traded != 0), limits.max_position)):
        breaches.append(f"Positions over the limit of {100 * limits.max_position:g}% of equity: {names}.")
    if breaches:
        raise LimitError(f"{' '.join(breaches)} Check the data and the holdings; if they are right, raise the limit.")
    if names := named(moves * ((1 + moves > JUMP) | (1 + moves < 1 / JUMP)), 0):
        notes.warn(
            f"These moves may be bad ticks or splits that the data lacks: {names}. --max-jump refuses such days."
        )
