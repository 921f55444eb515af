"""What the job refuses outright: a strategy that it cannot trade, a partial bar, and orders beyond the limits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from quantgen.alpha.formula.engine import check_panel
from quantgen.alpha.labels import resolve_fill
from quantgen.backtesting import Blend, Strategy
from quantgen.backtesting.strategy import parts_and_shares
from quantgen.data import Market, Panel
from quantgen.errors import InputError, check_number, listing
from quantgen.live.day_folder import Notes
from quantgen.live.vouching import Doubt, LimitError, StaleDataError
from quantgen.portfolio.rule import is_compiled

_BAR_FIELDS = ("open", "high", "low", "volume", "vwap", "amount")
_ROUNDING, _DRIFT = 0.001, 0.1  # by which weights may exceed their gross; the second where some are left untraded
DECLARE = "If a name is really suspended or delisted, declare it with --suspended or --delisted."


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on what the job writes. All but `grace` are fractions: 0.1 is 10%.

    Args:
        max_turnover: half the value of the day's orders, over equity.
        max_position: the size of any traded position once its order has filled, over equity.
        max_gross: the sum of the target weights' sizes. By default the rule's own `gross`, or else 1.
        max_jump: a bar's move, up or down, beyond which a held or wanted name needs vouching. None checks no move.
        min_coverage: the least share of the previous bar's names that must have a price in the last one.
        grace: minutes after a close within which orders are never late, for markets that open again at once.
    """

    max_turnover: float | None = None
    max_position: float | None = None
    max_gross: float | None = None
    max_jump: float | None = 0.3
    min_coverage: float = 0.8
    grace: float = 120

    def __post_init__(self) -> None:
        for name in ("max_turnover", "max_position", "max_gross", "max_jump"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name), above=0)
        check_number("min_coverage", self.min_coverage, at_least=0, at_most=1)
        check_number("grace", self.grace, at_least=0, at_most=1440)


def check_tradable(strategy: object, panel: Panel) -> tuple[Market, str]:
    """The market and the fill of a strategy that can be traded once a day."""
    if not isinstance(strategy, Strategy | Blend):
        raise InputError(f"Give a qg.Strategy, a qg.Blend or the file that defines one, not {type(strategy).__name__}.")
    check_panel(panel)
    if panel.dates.tz is not None:
        raise InputError(
            "The bars are intraday, and the job decides once a day. Give daily bars: panel.resample('1d'), or --daily."
        )
    if strategy.fill == "same_close":
        raise InputError(
            "The strategy fills at same_close, the very close that it decides on, which no order written afterwards "
            "can get. Backtest it with fill='next_open' or 'next_close', and trade that."
        )
    if panel.market is None:
        raise InputError("The job needs a calendar to tell which bar is due. Load the data with market= or --market.")
    fill = resolve_fill(panel, strategy.fill)
    if strategy.stops and strategy.stops.end_of_day and fill != "next_open":
        raise InputError("A strategy that fills at the close and is flat by the close never holds anything.")
    return panel.market, fill


def check_coverage(
    panel: Panel, excused: np.ndarray, least: float, last_run: pd.Timestamp | None, notes: Notes
) -> list[Doubt]:
    """Refuse a last bar that has too few of the previous one's names, apart from those `excused`.

    Where it lacks just one, only that name is in doubt.
    """
    close = panel.array("close")
    earlier = np.flatnonzero(~np.isnan(close[:-1]).all(axis=1))
    if not len(earlier):
        return []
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
        words += f" That is a partial bar, under {100 * least:g}%: load the rest. {DECLARE}"
        if len(missing) > 1:
            raise StaleDataError(words)
        return [Doubt(missing[0], f"{panel.dates[-1]:%Y-%m-%d}", words)]
    if len(missing):
        notes.append(words)
    return []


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


def check_limits(limits: Limits, symbols: pd.Index, held: np.ndarray, traded: np.ndarray) -> None:
    """Refuse too much turnover, or too large a position. `held` and `traded` are shares of equity."""
    turnover, after, breaches = 0.5 * np.abs(traded).sum(), (held + traded) * (traded != 0), []
    if limits.max_turnover and turnover > limits.max_turnover + 1e-12:
        breaches.append(f"Turnover of {turnover:.1%} is over the limit of {100 * limits.max_turnover:g}%.")
    if limits.max_position and (count := np.count_nonzero(np.abs(after) > limits.max_position + 1e-12)):
        names = listing(f"{symbols[column]} {after[column]:+.1%}" for column in np.argsort(-np.abs(after))[:count])
        breaches.append(f"Positions over the limit of {100 * limits.max_position:g}% of equity: {names}.")
    if breaches:
        raise LimitError(f"{' '.join(breaches)} Check the data and the holdings; if they are right, raise the limit.")


def check_leverage(
    limits: Limits, strategy: Strategy | Blend, targets: np.ndarray, held: np.ndarray, traded: np.ndarray
) -> None:
    """Refuse orders that add to a book larger than was asked for. Arrays are shares of equity."""
    parts = parts_and_shares(strategy)
    grosses = [getattr(part.rule, "gross", None) for part, _ in parts]
    if limits.max_gross is None and None not in grosses and all(is_compiled(part.rule) for part, _ in parts):
        return  # these rules keep to their own
    most = limits.max_gross or sum(share * (own or 1) for own, (_, share) in zip(grosses, parts, strict=True))
    drifts = isinstance(strategy, Blend) or ((held != 0) & (targets == held)).any()
    gross, adds = np.abs(targets).sum(), (traded * (held + traded) > 0).any()
    if adds and gross > most * (1 + (_DRIFT if drifts else _ROUNDING)):
        raise LimitError(
            f"The targets add up to {gross:.3g} times equity, long plus short, where {most:g} was asked for. Scale "
            f"the weights or, if that leverage is meant, pass --max-gross {np.ceil(100 * gross) / 100:g}."
        )
