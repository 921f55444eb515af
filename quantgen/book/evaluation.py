"""Scoring a forecast of the mid-price, beside the simple rules and after the spread."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from quantgen.alpha.in_sample import IN_SAMPLE
from quantgen.alpha.signals import describe_signal
from quantgen.book.estimators import as_estimator, calls_by_book, check_causal
from quantgen.book.horizons import Horizon, Span, as_horizon
from quantgen.book.moves import Quotes, check_book, direction, is_sampled, moment
from quantgen.book.scorecards import Scorecard
from quantgen.book.scores import IMBALANCE, REVERSE, block_mean, correlation, hits, matthews, time_blocks
from quantgen.data.markets import DateLike
from quantgen.errors import DataError, InputError, check_choice, check_number

_HORIZONS = ("1 move", "10 moves", 100, "1s", "10s")
_FORECASTERS = ("forecast", REVERSE, IMBALANCE)
_FIFTHS = 5
_SEVERAL = (list, tuple, range, np.ndarray)


def evaluate(
    forecast: Any,
    book: pd.DataFrame,
    *,
    horizons: Span | Sequence[Span] | None = None,
    kind: str = "signed",
    delay: Span = 0,
    bps: float = 0.0,
    start: DateLike | None = None,
    end: DateLike | None = None,
    check: bool = True,
) -> Scorecard:
    """Score a forecast against the mid-price's later changes, beside two simple rules at the same moments.

    Each forecast is scored once, from the last row at or before its time. No outcome spans a night or a halt.

    Args:
        forecast: a DataFrame with `time`, `forecast` and, for several books, `symbol` and `venue`; a Series indexed by
            time or by the book's rows; or an estimator that makes one: a function of the book, or a fitted model.
        book: rows from `replay` or `read_snapshots`.
        horizons: numbers of events (100), moves of the mid-price ("1 move") or times ("10s"). By default 1 and 10
            moves, 100 events and, if the book has times, 1 and 10 seconds.
        kind: "signed" (positive means up), "probability" (of a rise) or "price" (a fair price, such as the microprice).
        delay: start each horizon this much later, in the same units: the time that it takes to act.
        bps: the fee in basis points, paid on each side of a round trip.
        start, end: score only the forecasts between these, inclusive. An estimator still sees the earlier rows.
        check: run an estimator on three shortened books, and raise `LookaheadError` if its past changes.
    """
    check_book(book)
    check_choice("kind", kind, ("signed", "probability", "price"))
    check_number("bps", bps)
    if book.empty:
        raise DataError("The book has no rows.")
    spans, wait = _horizons(horizons, delay, timed="time" in book)
    first = np.iinfo(np.int64).min if start is None else moment(start, "start", book)
    last = np.iinfo(np.int64).max if end is None else moment(end, "end", book, inclusive=True)
    name, trained_until = "Forecast", getattr(forecast, "trained_until", None)
    if estimator := as_estimator(forecast):
        name = describe_signal(forecast) if callable(forecast) else type(forecast).__name__
        forecast = estimator(book)
        if check:
            check_causal(estimator, book, forecast, kind)
    trained_until = trained_until or getattr(forecast, "attrs", {}).get("trained_until")

    offered, parts = 0, []
    for (symbol, _), quotes, made, values in calls_by_book(forecast, book):
        wanted = (made >= first) & (made <= last)
        offered += int(wanted.sum())
        if wanted.any() and len(quotes.priced):
            parts.append(_outcomes(quotes, made[wanted], values[wanted], kind, spans, wait).assign(symbol=symbol))
    calls = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
    if calls.empty or not any(calls[f"change {span.name}"].notna().any() for span in spans):
        raise DataError(
            f"None of the {offered:,} forecasts can be scored. Each needs quotes on both sides at its time, and a "
            "whole horizon before the session ends. Check its times and their zone, start= and end=, and horizons=."
        )
    scores = pd.concat({span.name: _scores(calls, span.name, bps) for span in spans}, names=["horizon"])
    nearest = calls.dropna(subset=f"change {spans[0].name}")
    strengths = np.ceil(nearest["forecast"].abs().rank(pct=True) * _FIFTHS).astype(int).rename("fifth")
    by_symbol, by_strength = (_breakdown(nearest, by, spans[0].name, bps) for by in (nearest["symbol"], strengths))
    notes = _notes(calls, offered, wait, bps)
    if is_sampled(book) and not (wait.count and wait.unit != "ns"):
        notes.insert(0, "These quotes are from just before each trade, which may have taken them. Compare delay=1.")
    if book.attrs.get("simulated"):
        notes.insert(0, "The market is simulated, so this is no evidence of profit.")
    if trained_until is not None and "time" in book:
        seen = int((calls["time"] <= moment(trained_until, "trained_until", book, inclusive=True)).sum())
        warning = f"{seen:,} of {len(calls):,} forecasts are {IN_SAMPLE}: it was fitted up to {trained_until}."
        notes = [f"{warning} Pass start= for later ones only."] * (seen > 0) + notes
    return Scorecard(name, scores, by_symbol, by_strength, tuple(notes))


def _horizons(given: Span | Sequence[Span] | None, delay: Span, *, timed: bool) -> tuple[list[Horizon], Horizon]:
    values = _HORIZONS if given is None else given if isinstance(given, _SEVERAL) else [given]
    spans = list({(span := as_horizon(value, "The horizon")).name: span for value in values}.values())
    if given is None:
        spans = [span for span in spans if timed or span.unit != "ns"]
    if not spans:
        raise InputError("horizons is empty. Give at least one, such as '1 move' or '10s'.")
    wait = as_horizon(delay, "delay", at_least=0)
    for span in (*spans, wait):
        if span.unit == "ns" and not timed:
            raise DataError(f"The book has no time column, so {span.name} cannot be measured. Count events or moves.")
    return spans, wait


def _outcomes(
    quotes: Quotes, made: np.ndarray, values: np.ndarray, kind: str, spans: list[Horizon], wait: Horizon
) -> pd.DataFrame:
    """A row for each call that has a mid-price: what each forecaster said, and what followed, in basis points."""
    rows = np.searchsorted(quotes.times, made, side="right") - 1
    closes = np.searchsorted(quotes.sessions, quotes.sessions[rows], side="right") - 1
    usable = np.isin(rows, quotes.priced) & (made <= quotes.times[closes])
    rows, made, values = rows[usable], made[usable], values[usable]
    if kind == "probability":
        if (outside := (values < 0) | (values > 1)).any():
            raise DataError(f"A probability lies between 0 and 1, and the forecast holds {values[outside][0]:g}.")
        values = 2 * values - 1
    elif kind == "price":
        if len(rows) and np.median(np.abs(values / quotes.mid[rows] - 1)) > 0.5:
            raise DataError(
                f"With kind='price' a forecast is a fair price. These are around {np.median(values):g}, and the mid "
                f"around {np.median(quotes.mid[rows]):g}. For a change in the price, leave kind='signed'."
            )
        values = 1e4 * direction(quotes.mid[rows], values) * np.abs(values / quotes.mid[rows] - 1)
    reverse = -quotes.last_move[np.searchsorted(quotes.moves, rows, side="right") - 1]
    columns = {"time": made, "day": quotes.days[rows], "forecast": values}
    columns |= {REVERSE: reverse, IMBALANCE: quotes.imbalance[rows]}
    entries, entered = wait.reach(quotes, rows, made)
    before = quotes.mid[entries]
    for span in spans:
        exits, exited = span.reach(quotes, entries, entered)
        after = np.where(exits >= 0, quotes.mid[exits], np.nan)
        columns[f"change {span.name}"] = 1e4 * direction(before, after) * np.abs(after / before - 1)
        columns[f"spread {span.name}"] = 1e4 * (quotes.spread[entries] + quotes.spread[exits]) / 2 / before
        columns[f"overlap {span.name}"] = (np.searchsorted(made, exited) - np.arange(len(made))) / max(len(made), 1)
    return pd.DataFrame(columns)


def _scores(calls: pd.DataFrame, horizon: str, bps: float) -> pd.DataFrame:
    calls = calls.dropna(subset=f"change {horizon}")
    change, spread = calls[f"change {horizon}"].to_numpy(), calls[f"spread {horizon}"].to_numpy()
    overlap = calls[f"overlap {horizon}"].median() * len(calls) if len(calls) else 0
    blocks = time_blocks(calls["time"].to_numpy(), calls["day"].to_numpy(), reach=overlap)[0]
    own_hits, rows = hits(calls["forecast"].to_numpy(), change), {}
    for forecaster in _FORECASTERS:
        said = calls[forecaster].to_numpy()
        right, gross = hits(said, change), np.where(said != 0, np.sign(said) * change, np.nan)
        means = {"accuracy": right, "lead": own_hits - right, "gross_bps": gross}
        means["net_bps"] = gross - spread - 2 * bps
        row: dict[str, float] = {"forecasts": len(calls), "moved": int(np.count_nonzero(change))}
        for name, values in means.items():
            row[name], row[f"{name.removesuffix('_bps')}_margin"] = block_mean(values, blocks)
        rows[forecaster] = row | {"matthews": matthews(said, change), "ic": correlation(said, change)}
    rows["forecast"] |= {"lead": np.nan, "lead_margin": np.nan}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("forecaster")


def _breakdown(calls: pd.DataFrame, by: pd.Series, horizon: str, bps: float) -> pd.DataFrame:
    """The forecast's own scores within each group."""
    groups = {name: _scores(part, horizon, bps).iloc[[0]] for name, part in calls.groupby(by)}
    table = pd.concat(groups, names=[by.name]).droplevel(1) if groups else _scores(calls, horizon, bps).iloc[:0]
    return table.drop(columns=["lead", "lead_margin"])


def _notes(calls: pd.DataFrame, offered: int, wait: Horizon, bps: float) -> list[str]:
    notes = []
    if len(calls) >= 20 and (calls["forecast"] >= 0).all() and calls["forecast"].any():
        notes.append("No forecast is negative. If these are probabilities or prices, say so with kind=.")
    if unpriced := offered - len(calls):
        notes.append(f"{unpriced:,} of {offered:,} forecasts are left out: the book has no session or no mid there.")
    when = f"{wait.name} after each forecast" if wait.count else "with no delay"
    unit = time_blocks(calls["time"].to_numpy(), calls["day"].to_numpy())[1]
    return [
        *notes,
        f"Net profit enters {when}, crosses the spread both ways at the best quotes, and pays {bps:g} bp a side. "
        "It ignores size and queues: qg.book.backtest has both.",
        f"Margins are half of 95% intervals that take {unit} as independent.",
    ]
