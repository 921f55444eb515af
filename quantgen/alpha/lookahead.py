"""The look-ahead check: cut off the future, recompute, and see whether the past changed."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np
import pandas as pd

from quantgen.alpha import probes, tracing
from quantgen.alpha.formula.engine import Formula, check_panel
from quantgen.alpha.signals import READY_MADE, BuiltinSignal, Signal, aligned_scores, describe_signal, score_array
from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.data import Panel
from quantgen.data.panel import describe_time, fields_in_use
from quantgen.errors import LookaheadError, check_number, warn

_CUT_EVERYWHERE_UP_TO = 12  # bars
_OPT_OUT = "To run it regardless, pass check=False."


@dataclass(frozen=True, repr=False)
class LookaheadCheck(Result):
    """What `check_lookahead` found.

    Attributes:
        ok: no leak was found, and the check was able to look for one.
        message: the finding, in words.
        date, symbol: the first score that differed, or None.
        cuts: the last dates of the shortened panels that the signal ran on.
        depends_on_price_level: scores change with the scale of a symbol's prices, which a vendor may have changed.
    """

    ok: bool
    message: str
    date: pd.Timestamp | None = None
    symbol: str | None = None
    cuts: tuple[pd.Timestamp, ...] = ()
    depends_on_price_level: bool = False

    def __bool__(self) -> bool:
        return self.ok

    def summary(self) -> pd.Series:
        """The finding as a Series."""
        return pd.Series({**vars(self), "cuts": len(self.cuts)})

    def view(self) -> View:
        date = None if self.date is None else describe_time(self.date)
        found = {**self.summary().drop("message"), "date": date}
        table = pd.Series({name: value for name, value in found.items() if value is not None}, dtype=object)
        return View(
            f"Look-ahead check: {'passed' if self.ok else 'failed'}", labelled(table.drop("ok")), (), self.message
        )


def check_lookahead(signal: Signal, panel: Panel, *, cuts: int = 20) -> LookaheadCheck:
    """Test whether a signal's score for a date depends on later bars.

    The signal is run again on the panel cut off at about `cuts` evenly spread dates, and at those most likely to
    show a leak: where scores start, jump, vanish or are rare, and where gaps in the data end. Passing is evidence,
    not proof.

    It also warns if scores depend on price levels that a vendor may have adjusted for later splits and dividends.
    """
    check_number("cuts", cuts, at_least=1, whole=True)
    function = Formula(signal) if isinstance(signal, str) else signal
    scores = score_array(function, panel)
    if not isinstance(function, Formula) and np.isnan(scores).all():
        return LookaheadCheck(False, f"{describe_signal(function)} could not be checked: it gives no scores.")
    result = _check(function, panel, scores, spread=cuts, each_kind=3)
    if panel.rescaled and (symbol := _level_dependent_symbol(function, panel, scores)) is not None:
        caution = (
            f"The scores of {describe_signal(function)} change when the prices of {symbol} are multiplied by a "
            "constant. Adjusted price levels depend on later splits and dividends: use ratios."
        )
        warn(caution)
        return replace(result, message=f"{result.message}\n{caution}", depends_on_price_level=True)
    return result


def checked_scores(
    signal: Signal, panel: Panel, *, check: bool = True, rows: slice | None = None, remedy: str = _OPT_OUT
) -> np.ndarray:
    """`score_array` for whatever scores, fits or trades a user's signal. `rows` are the bars of a test.

    Raises:
        LookaheadError: with `check`, as in `refuse_lookahead`.
        InputError: a fitted model or ready-made scores leave nothing to test, or without `rows` nothing at all.
    """
    if isinstance(signal, str | Formula) or tracing.is_nested():
        return score_array(signal, panel)
    if check and _is_ours(signal):  # before it spends its time on fits
        refuse_inputs_lookahead(signal.signals_to_check(panel), panel, remedy)
    with tracing.traced() as sources:
        scores = score_array(signal, panel)
    # No return follows a test's last bar.
    needed = slice(None) if rows is None else slice(rows.start, max(rows.stop - 1, rows.start + 1))
    if sources and np.isnan(scores[needed]).all():
        for source in sources:
            if error := source.unscored(panel, needed):
                raise error
    if check and not _is_ours(signal):
        refuse_lookahead(signal, panel, scores, remedy)
    return scores


def refuse_lookahead(signal: Signal, panel: Panel, scores: np.ndarray, remedy: str = _OPT_OUT) -> None:
    """The quick check, given `score_array(signal, panel)`. A panel remembers the scores that have passed on it.

    Raises:
        LookaheadError: naming the first date and symbol that differ, or why it cannot be checked. `remedy` ends it.
    """
    if isinstance(signal, str | Formula):
        return
    if _is_ours(signal):
        refuse_inputs_lookahead(signal.signals_to_check(panel), panel, remedy)
        return
    # Not the function itself: a sweep makes a new one at each point, and one function may read a global that changes.
    code = hash(getattr(signal, "__code__", None) or describe_signal(signal))
    key = f"checked:{code}:{hashlib.sha256(np.ascontiguousarray(scores).data).hexdigest()}"
    if key not in panel.memo:
        with tracing.traced(apart=True):
            result = _check(signal, panel, scores, spread=2, each_kind=1)
        if not result.ok:
            raise LookaheadError(f"{result.message} {remedy}".rstrip())
        panel.memo[key] = True


def refuse_inputs_lookahead(inputs: Iterable[Signal], panel: Panel, remedy: str = _OPT_OUT) -> None:
    """The same check of each signal that a model reads. Within a signal, that signal's own check covers them."""
    check_panel(panel)
    for signal in () if tracing.is_nested() else inputs:
        if _is_ours(signal):
            refuse_inputs_lookahead(signal.signals_to_check(panel), panel, remedy)
        elif not isinstance(signal, str | Formula):
            refuse_lookahead(signal, panel, score_array(signal, panel), remedy)


def _is_ours(signal: object) -> TypeGuard[BuiltinSignal]:
    return type(signal).__module__.startswith("quantgen.") and isinstance(signal, BuiltinSignal)


def _check(signal: Callable, panel: Panel, scores: np.ndarray, *, spread: int, each_kind: int) -> LookaheadCheck:
    name = describe_signal(signal)
    scored = np.flatnonzero(~np.isnan(scores).all(axis=1))
    tolerance = _tolerance(scores)
    cuts: list[pd.Timestamp] = []
    failure = "there is no bar to cut off"
    for row in _cut_rows(panel, scores, spread, each_kind):
        cut = panel.dates[row]
        past = panel.until(cut)
        try:
            returned = probes.quietly(signal, past)
            later = None
            if isinstance(returned, pd.DataFrame | pd.Series) and isinstance(returned.index, pd.DatetimeIndex):
                later, returned = returned[returned.index > cut], returned[returned.index <= cut]
            again = aligned_scores(returned, past, name)
        except Exception as error:  # most often a function that needs more history
            failure = f"it raised {error!r} on the bars up to {describe_time(cut)}"
            if (altered := _with_other_future(signal, panel, scores, row)) is not None:
                how = f"are altered (without them it raised {error!r})"
                if (leak := _leak(signal, panel, scores, altered, tolerance, how)) is not None:
                    return replace(leak, cuts=tuple(cuts))
                cuts.append(cut)
            continue
        if later is not None and len(scored) and scored[-1] > row and _foretells(later, panel, scores, scored[-1]):
            message = (
                f"{name} still returns scores up to {describe_time(panel.dates[scored[-1]])} when its panel ends on "
                f"{describe_time(cut)}, so they come from elsewhere and may use the future. Compute them from the "
                f"panel that it is given. {READY_MADE}"
            )
            first = scored[scored > row][0]
            symbol = panel.symbols[np.argmax(~np.isnan(scores[first]))]
            return LookaheadCheck(False, message, panel.dates[first], symbol, (*cuts, cut))
        if np.isnan(again).all():  # it needs either later values, which is a leak, or merely more rows
            altered = _with_other_future(signal, panel, scores, row)
            unmoved = altered is not None and not _differences(scores[: row + 1], altered, tolerance).any()
            if not unmoved and not np.nan_to_num(scores[: row + 1]).any():
                failure = "it has no scores until the last bar"
                continue
            if unmoved:
                cuts.append(cut)
                continue
        cuts.append(cut)
        if (leak := _leak(signal, panel, scores, again, tolerance, "are cut off")) is not None:
            return replace(leak, cuts=tuple(cuts))

    # A score on the last bar alone has no future to read.
    if not isinstance(signal, Formula) and len(scored) and scored[0] < len(scores) - 1:
        if probes.is_lookup(signal, panel, scores):
            message = (
                f"{name} could not be checked for look-ahead: its scores do not respond to the panel's values, so they "
                f"were computed beforehand. Compute them from the panel that it is given. {READY_MADE}"
            )
            return LookaheadCheck(False, message, cuts=tuple(cuts))
        if not cuts:
            return LookaheadCheck(False, f"{name} could not be checked for look-ahead: {failure}.")
    return LookaheadCheck(True, f"No look-ahead found in {name} at {len(cuts)} cut-off dates.", cuts=tuple(cuts))


def _leak(
    signal: Callable, panel: Panel, scores: np.ndarray, again: np.ndarray, tolerance: float, how: str
) -> LookaheadCheck | None:
    """The first difference between `scores` and `again`, which holds their first rows as computed a second time."""
    differs = _differences(scores[: len(again)], again, tolerance)
    if not differs.any():
        return None
    t, i = np.unravel_index(np.argmax(differs), differs.shape)
    finding = (
        f"its score for {panel.symbols[i]} on {describe_time(panel.dates[t])} is {scores[t, i]:.9g} on the whole "
        f"panel, and {again[t, i]:.9g} when the bars after {describe_time(panel.dates[len(again) - 1])} {how}."
    )
    if t == len(again) - 1 and np.isnan(scores[t]).all():
        finding += ' If it picks the last bar of each month, score every bar and use rebalance="month_end".'
    repeatable = not _differences(scores, score_array(signal, panel), tolerance).any()
    verdict = "looks ahead" if repeatable else "gives other scores on every call (seed it), and may look ahead"
    return LookaheadCheck(False, f"{describe_signal(signal)} {verdict}: {finding}", panel.dates[t], panel.symbols[i])


def _with_other_future(signal: Callable, panel: Panel, scores: np.ndarray, row: int) -> np.ndarray | None:
    return None if np.isnan(scores[: row + 1]).all() else probes.with_other_future(signal, panel, row)


def _cut_rows(panel: Panel, scores: np.ndarray, spread: int, each_kind: int) -> list[int]:
    """Rows to end the panel on. A short leak shows only in the last rows, and only if something happens there."""
    last = len(scores) - 2
    if len(scores) <= max(_CUT_EVERYWHERE_UP_TO, spread):
        return list(range(last + 1))
    active = np.where(np.isnan(scores), 0.0, scores)
    rises, falls = np.zeros((2, len(scores)), int)
    rises[1:], falls[1:] = (active[1:] > active[:-1]).sum(axis=1), (active[1:] < active[:-1]).sum(axis=1)
    gap_ends = np.zeros(len(scores), int)
    for values in [*map(panel.array, fields_in_use(panel)), panel.references.to_numpy()]:
        missing = np.isnan(values)
        resumes = missing[:-1] & ~missing[1:]
        if not resumes.any():
            continue
        if values.shape == scores.shape:
            resumes &= ~np.isnan(scores[:-1])
        gap_ends[1:-1] += resumes[1:].sum(axis=1)

    blank = np.isnan(scores)
    holes = np.zeros(len(scores), int)  # a score that vanishes though its price is there: a filter on tomorrow?
    holes[1:] = (blank[1:] & ~blank[:-1] & ~np.isnan(panel.array("close")[1:])).sum(axis=1)

    first = int(np.argmax(active.any(axis=1)))
    rows = {first, *np.linspace(first, last, spread + 1)[1:].astype(int).tolist()}
    for promise in (rises, falls, holes, gap_ends, active.max(axis=1), -active.min(axis=1)):
        best = np.argsort(-promise[: last + 1], kind="stable")[:each_kind]
        rows.update(best[promise[best] > 0].tolist())
    return sorted(row for row in rows if row <= last)


def _tolerance(scores: np.ndarray) -> float:
    """A millionth of the scores' usual spread, or more for float32: above rounding, and below any leak that matters."""
    sample = scores.ravel()[:: scores.size // 20_000 | 1]
    sample = sample[np.isfinite(sample)]
    if not len(sample):
        return 0.0
    spread = float(np.median(np.abs(sample - np.median(sample))))
    # A float32 matrix product rounds differently with the number of rows. Whole numbers are not rounded.
    with np.errstate(over="ignore"):
        single = (sample == sample.astype(np.float32)).all() and (sample % 1).any()
    return 1e-4 * spread + 1e-6 * float(np.median(np.abs(sample))) if single else 1e-6 * spread


def _differences(a: np.ndarray, b: np.ndarray, tolerance: float) -> np.ndarray:
    differs = a != b
    differs[differs] = ~np.isclose(a[differs], b[differs], rtol=1e-9, atol=tolerance, equal_nan=True)
    return differs


def _foretells(later: pd.DataFrame | pd.Series, panel: Panel, scores: np.ndarray, row: int) -> bool:
    """Whether scores dated after a cut are the ones that the whole panel gives, unlike a mere label for month-end."""
    if panel.dates[row] not in later.index or len(later) < min(2, len(scores) - 1):
        return False
    foretold = aligned_scores(later.loc[[panel.dates[row]]], panel, "the signal")
    return np.array_equal(foretold[row], scores[row], equal_nan=True) and bool(
        np.nan_to_num(later.to_numpy(float)).any()
    )


def adjusted_prices(panel: Panel) -> list[str]:
    """The fields whose level a later split or dividend may have changed. A real `raw_close` is not among them."""
    is_traded_price = not np.array_equal(panel.array("raw_close"), panel.array("close"), equal_nan=True)
    return [name for name in (*probes.PRICES, *([] if is_traded_price else ["raw_close"])) if name in panel]


def _level_dependent_symbol(signal: Callable, panel: Panel, scores: np.ndarray) -> str | None:
    column = int(np.argmax((~np.isnan(scores) & ~np.isnan(panel.array("close"))).sum(axis=0)))
    for factor in (2.0**8, 2.0**-8):  # powers of two leave every ratio the same to the bit
        again = probes.with_rescaled_prices(signal, panel, column, factor)
        if again is not None and _differences(scores, again, _tolerance(scores)).any():
            return panel.symbols[column]
    return None
