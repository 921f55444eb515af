"""Scoring a forecast of the mid-price, beside the simple rules and after the spread."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantgen.alpha import tracing
from quantgen.alpha.in_sample import IN_SAMPLE
from quantgen.alpha.signals import describe_signal
from quantgen.book.forecasts import checked_forecast, forecast_values, forecasts_by_book, held_times
from quantgen.book.microstructure import (
    Horizon,
    Quotes,
    Span,
    as_horizon,
    check_book,
    direction,
    is_sampled,
    moment,
    quotes_by_book,
)
from quantgen.core.display import Result, View
from quantgen.core.verdicts import against_rivals, against_zero, estimate
from quantgen.data.markets import DateLike
from quantgen.errors import DataError, InputError, LookaheadError, check_call, check_choice, check_number
from quantgen.metrics.intervals import block_mean, with_margins

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

REVERSE, IMBALANCE = "reverse the last move", "follow the imbalance"

_FEWEST_DAYS, _STRETCHES = 10, 20

Calls = tuple[tuple[str, str], Quotes, np.ndarray, np.ndarray]
"""A book's symbol and venue, its rows, and its forecasts' rising times and values."""

_CUTS = (0.1, 0.25, 0.5)
# Rounding, as a share of the largest forecast. A price gets single precision's and no more, as a tick is small too.
_ROUNDING, _PRICE_ROUNDING = 1e-5, 2.5e-7

_HORIZONS = ("1 move", "10 moves", 100, "1s", "10s")
_FORECASTERS = ("forecast", REVERSE, IMBALANCE)
_FIFTHS = 5
_SEVERAL = (list, tuple, range, np.ndarray)


def hits(calls: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """1 for the right sign and 0 for the wrong one. A call of 0 counts half, as a coin would; no move gives NaN."""
    return np.where(outcomes != 0, (1 + np.sign(calls) * np.sign(outcomes)) / 2, np.nan)


def matthews(calls: np.ndarray, outcomes: np.ndarray) -> float:
    """The correlation of the calls' signs with the moves' signs, which always calling one way cannot raise."""
    moved = outcomes != 0
    return correlation(np.sign(calls[moved]), np.sign(outcomes[moved]))


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's, or NaN if either never varies."""
    return float(np.corrcoef(first, second)[0, 1]) if len(first) and np.ptp(first) and np.ptp(second) else np.nan


def time_blocks(times: np.ndarray, days: np.ndarray, *, reach: float = 0) -> tuple[np.ndarray, str]:
    """Numbers for stretches that may be taken as independent, and their name: days, or parts of a shorter period.

    Args:
        reach: how many of the later calls a call's outcome overlaps. A part holds several times as many.
    """
    dates, blocks = np.unique(days, return_inverse=True)
    if len(dates) >= _FEWEST_DAYS:
        return blocks, "days"
    count = int(np.clip(len(times) / (5 * max(reach, 1)), 1, _STRETCHES))
    return np.searchsorted(np.sort(times), times) * count // max(len(times), 1), "stretches of time"


@dataclass(frozen=True, eq=False, repr=False)
class Scorecard(Result):
    """How a forecast did against the mid-price's later changes. docs/reference/figures.md defines each figure.

    Attributes:
        scores: by horizon and forecaster (the forecast, then the two rules): the number of `forecasts`, and of those
            after which the mid had `moved`; `accuracy` on the latter; the forecast's `lead` in accuracy over a rule;
            `gross_bps` and `net_bps` per round trip; a 95% margin for each of those four; `matthews`; and `ic`.
        by_symbol: the forecast's figures for each symbol, at the first horizon.
        by_strength: the same for each fifth of the forecasts by absolute size, weakest first.
    """

    name: str
    scores: pd.DataFrame
    by_symbol: pd.DataFrame
    by_strength: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        """In words: at the first horizon, whether it beat the rules; and whether a round trip paid at any."""
        own = self.scores.xs("forecast", level=1)
        first, rules = own.iloc[0], self.scores.loc[own.index[0]].drop("forecast")
        if own["net_bps"].isna().all() or pd.isna(first["accuracy"]):
            return "There are too few moves to judge the forecast."
        best, rivals = own.loc[own["net_bps"].idxmax()], against_rivals(rules["lead"], rules["lead_margin"])
        accuracy = estimate(first["accuracy"], first["accuracy_margin"], ".1%")
        net = against_zero(best["net_bps"], best["net_margin"], ".2f")
        return (
            f"Over {first.name} it called {accuracy} of moves{f', and {rivals}' if rivals else ''}. After the spread, "
            f"its best round trip ({best.name}) nets, in basis points, {net}."
        )

    def summary(self) -> pd.DataFrame:
        """A row for each horizon: the forecast's figures, then the two rules' accuracy."""
        own, reverse, imbalance = (self.scores.xs(name, level=1) for name in ("forecast", REVERSE, IMBALANCE))
        rules = {"reverse_accuracy": reverse["accuracy"], "imbalance_accuracy": imbalance["accuracy"]}
        return own.drop(columns=["lead", "lead_margin"]).assign(**rules)

    def plot(self) -> "Figure":
        """Accuracy beside the rules, and profit before and after costs, by horizon and by the forecast's strength."""
        from quantgen.book import plots

        return plots.scorecard(self.scores, self.by_strength, self.name, self.notes)

    def view(self) -> View:
        scores = self.scores
        cells = {
            "forecasts": scores["forecasts"].map("{:,}".format),
            "accuracy, %": with_margins(100 * scores["accuracy"], 100 * scores["accuracy_margin"], ".1f"),
            "forecast's lead": with_margins(100 * scores["lead"], 100 * scores["lead_margin"], "+.1f"),
            "gross, bp": with_margins(scores["gross_bps"], scores["gross_margin"], "+.2f"),
            "net, bp": with_margins(scores["net_bps"], scores["net_margin"], "+.2f"),
        }
        return View(self.name, pd.DataFrame(cells).rename_axis([None, None]), self.notes, self.verdict, self.plot)


def as_estimator(forecast: Any) -> Callable[[pd.DataFrame], object] | None:
    """The function from a book to its forecast, or None if this is a forecast already."""
    if isinstance(forecast, pd.DataFrame | pd.Series):
        return None
    estimator = getattr(forecast, "predict", forecast)
    if not callable(estimator):
        return None
    check_call(estimator, "An estimator is called with the book alone", None)
    return estimator


def calls_by_book(forecast: object, book: pd.DataFrame) -> Iterator[Calls]:
    """Each book's calls. NaN is no call, and of several with one timestamp the last counts."""
    by_row = _by_row(forecast, book)
    stamped = None if by_row is not None else forecasts_by_book(forecast, book)
    for key, quotes in quotes_by_book(book):
        if by_row is not None:
            given = ~np.isnan(by_row[quotes.rows])
            made, values = quotes.times[given], by_row[quotes.rows[given]]
        elif stamped is not None:
            _, stamps, made, values = next(stamped)
            made = held_times(made, stamps, quotes.times)
        keep = np.append(np.diff(made) > 0, True)[: len(made)] & ~np.isnan(values)
        yield key, quotes, made[keep], values[keep]


def check_causal(estimator: Callable[[pd.DataFrame], object], book: pd.DataFrame, forecast: object, kind: str) -> None:
    """Refuse an estimator whose calls change when later rows are cut off."""
    whole, clock, moves = {}, np.empty(len(book), np.int64), []
    for key, quotes, made, values in calls_by_book(forecast, book):
        whole[key], clock[quotes.rows] = (made, values), quotes.times
        moves.append(quotes.times[quotes.moves[quotes.last_move != 0]])
    # Cut just before a move. Most rows are like the next, so a peek at that one would not show anywhere else.
    times = np.concatenate(moves)
    times = times[times > clock.min()]
    for cut in np.quantile(times, _CUTS, method="lower") if len(times) else ():
        early = book[clock < cut]
        with tracing.nested():  # a fitted model may have no forecasts yet
            again = estimator(early)
        for key, quotes, made, values in calls_by_book(again, early):
            all_made, all_values = whole[key]
            due = all_made <= quotes.times[-1]
            now = pd.Series(values, made).reindex(all_made[due]).to_numpy()
            rounding = (_PRICE_ROUNDING if kind == "price" else _ROUNDING) * np.abs(all_values).max(initial=0)
            if (changed := ~np.isclose(now, all_values[due], rtol=0, atol=rounding)).any():
                at = changed.argmax()
                row = quotes.rows[max(np.searchsorted(quotes.times, all_made[at], side="right") - 1, 0)]
                raise LookaheadError(
                    f"The estimator looks ahead: its forecast at row {early.index[row]} is {all_values[at]:.8g}, and "
                    f"{now[at]:.8g} once the rows after {early.index[-1]} are cut off. Use only earlier rows, with no "
                    "statistic of the whole book, or pass check=False."
                )


def _by_row(forecast: object, book: pd.DataFrame) -> np.ndarray | None:
    """A value for each row, if the forecast follows the book's rows instead of bearing times."""
    if isinstance(forecast, np.ndarray):
        if forecast.shape != (len(book),):
            raise InputError(
                f"An array of forecasts needs one for each of {len(book)} rows, not shape {forecast.shape}."
            )
        return forecast_values(pd.Series(forecast))
    if isinstance(forecast, pd.DataFrame) and "time" not in forecast and "forecast" in forecast:
        column = forecast["forecast"]
    elif isinstance(forecast, pd.Series):
        column = forecast
    else:
        checked_forecast(forecast)
        return None
    if column.index.equals(book.index):
        return forecast_values(column)
    if isinstance(column.index, pd.DatetimeIndex | pd.MultiIndex):
        return None
    if not (book.index.is_unique and column.index.is_unique and column.index.isin(book.index).all()):
        raise DataError("A forecast without times must be indexed by the book's own row labels, each at most once.")
    return forecast_values(column.reindex(book.index))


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
