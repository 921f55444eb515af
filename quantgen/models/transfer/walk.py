"""Minimum-variance books on a transferred covariance, walked forward beside those from the target alone."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantgen.core.display import Result, View
from quantgen.core.verdicts import against_rivals, estimate
from quantgen.data.markets import DateLike
from quantgen.errors import InputError, check_number
from quantgen.metrics.intervals import jackknife_margin
from quantgen.models.domains import TooLittleDataError
from quantgen.models.transfer import moments
from quantgen.models.transfer.experiments import BLOCKS
from quantgen.models.transfer.inputs import FEWEST_BARS, History, Returns, Sources, as_history, dated_sources
from quantgen.models.transfer.lent import Lent

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

BOOKS = ("transfer", "direct", "ledoit_wolf", "oas", "inverse_variance", "equal")
_FEWEST_DECISIONS = 4


@dataclass(frozen=True, eq=False, repr=False)
class CovarianceStudy(Result):
    """Yearly volatilities on the bars after each decision, before costs. A `margin` is half of a 95% interval.

    Attributes:
        decisions: by date and draw: each book's yearly variance until the next decision; the `bars` of that; the
            `gain` that was forecast; and the share of the covariance that was `lent`.
    """

    decisions: pd.DataFrame
    title: str
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        """In words: which of the target-only books transfer beat."""
        table = self.summary()
        rivals = table.iloc[1:]
        best = rivals["volatility"].idxmin()
        saved = estimate(rivals["saved"][best], rivals["margin"][best], ".1%")
        outcome = against_rivals(rivals["saved"], rivals["margin"])
        return f"Transfer saved {saved} of the volatility of the best target-only book, {best}. It {outcome}."

    def summary(self) -> pd.DataFrame:
        """By book: its `volatility`, and the share of that which transfer `saved`, with a `margin` over dates."""
        volatility = np.sqrt(self._sums[list(BOOKS)].div(self._sums["bars"], axis=0))
        saved = 1 - volatility.rdiv(volatility["transfer"], axis=0)
        margin = jackknife_margin(saved.to_numpy()[1:])
        return pd.DataFrame({"volatility": volatility.iloc[0], "saved": saved.iloc[0], "margin": margin})

    def gains(self) -> pd.DataFrame:
        """By fifth of the gain that was forecast: its mean, and the share of direct's volatility that was saved."""
        table = self.decisions
        means = table.groupby(np.ceil(5 * table["gain"].rank(pct=True)).astype(int).rename("fifth")).mean()
        return pd.DataFrame({"forecast": means["gain"], "realised": 1 - np.sqrt(means["transfer"] / means["direct"])})

    def plot(self) -> "Figure":
        """The saving on each rival, and the forecast gain against the realised one."""
        from quantgen.models.transfer import plots

        return plots.covariance_study(self.summary(), self.gains(), self.title, self.notes)

    @cached_property
    def _sums(self) -> pd.DataFrame:
        """Of bars and of squared returns: over all dates, and then without each block of them."""
        table, (dates, known) = self.decisions, pd.factorize(self.decisions.index.get_level_values("date"))
        blocks = dates * min(BLOCKS, len(known)) // len(known)
        sums = table[list(BOOKS)].mul(table["bars"], axis=0).assign(bars=table["bars"]).groupby(blocks).sum()
        return pd.concat([sums.sum().to_frame().T, sums.sum() - sums])

    def view(self) -> View:
        table = self.summary()
        saved = [estimate(value, margin, ".1%") for value, margin in table[["saved", "margin"]].to_numpy()[1:]]
        cells = pd.DataFrame({"volatility": table["volatility"].map("{:.1%}".format), "transfer saved": ["", *saved]})
        return View(self.title, cells, self.notes, self.verdict, self.plot)


def covariance_study(
    source: Sources | None,
    target: Returns,
    *,
    window: int = 21,
    every: int = 5,
    start: DateLike | None = None,
    source_window: int | None = None,
    assets: int | None = None,
    draws: int = 1,
    seed: int = 0,
) -> CovarianceStudy:
    """Refit long-only minimum-variance books through time, with the sources and without, and measure their volatility.

    The rivals know the target alone: `direct` is this method without a source, and the others are the usual estimators.
    Weights are restored at every bar, and a missing return counts as 0.

    Args:
        source: a Panel, a table of returns or a dict of them, cut off at each decision. None is the target's own past.
        target: a Panel or a table of returns.
        window: the target's bars behind each fit. A name needs returns on half of them.
        every: bars between decisions.
        start: the first date to test on.
        source_window: the latest bars of each source to use. By default all.
        assets: hold a random basket of so many at each decision, in place of all.
        draws: such baskets at each decision.
    """
    numbers = {"window": (window, FEWEST_BARS + 2), "every": (every, 1), "draws": (draws, 1), "seed": (seed, 0)}
    for name, (value, least) in (numbers | {"assets": (assets, 2), "source_window": (source_window, 3)}).items():
        if value is not None or name in numbers:
            check_number(name, value, at_least=least, whole=True)
    whole = as_history(target, "the target")
    if (dates := whole.dates) is None:
        raise InputError("A study needs dated returns. Give the target a DatetimeIndex.")
    sources = dated_sources(source) or {"source": replace(whole, name="the source")}

    def decide(job: tuple[int, int]) -> dict[str, float] | None:
        recent = whole.rows(job[0] - window, job[0])
        pool = np.flatnonzero(recent.varying & recent.trading & (2 * recent.counts >= window))
        if len(pool) < 2:
            return None
        chosen = np.sort(np.random.default_rng([seed, *job]).permutation(pool)[:assets])
        later = np.nan_to_num(whole.values[job[0] : job[0] + every, chosen])
        fit = Lent(_latest(sources, recent, source_window), recent.columns(chosen))
        variances = ((later @ _books(fit).T) ** 2).mean(axis=0) * whole.periods_per_year
        found = {"bars": len(later), "gain": fit.gain, "lent": 1 - fit.mix.weights[0]}
        return dict(zip(BOOKS, variances, strict=True)) | found

    stops = range(max(window, 0 if start is None else whole.bars_before(start)), len(whole), every)
    jobs = [(stop, draw) for stop in stops for draw in range(draws if assets else 1)]
    rows = {(dates[job[0] - 1], job[1]): row for job, row in zip(jobs, map(decide, jobs), strict=True) if row}
    if (count := len({date for date, _ in rows})) < _FEWEST_DECISIONS:
        raise TooLittleDataError(
            f"There are too few decisions on two assets or more ({count} of {_FEWEST_DECISIONS}). "
            "Give a longer target, or a shorter window= or every=."
        )
    table = pd.DataFrame.from_dict(rows, "index").rename_axis(["date", "draw"])
    notes = [note for each in (*sources.values(), whole) for note in each.notes]
    used = f"A source was used at {(table['lent'] > 0).mean():.0%} of decisions. Before costs; intervals are 95%."
    title = f"Minimum variance on {window} bars, at {count:,} dates from {table.index[0][0]:%Y-%m-%d}"
    return CovarianceStudy(table, title, (used, *dict.fromkeys(notes)))


def _latest(sources: Mapping[str, History], target: History, bars: int | None) -> dict[str, History]:
    found = {}
    for name, source in sources.items():
        with suppress(TooLittleDataError):  # it has not begun
            found[name] = source.known_to(target, cautious=True).rows(bars and -bars, None)
    return found


def _books(fit: Lent) -> np.ndarray:
    """`BOOKS` x assets."""
    everything = np.arange(len(fit.columns))[None]
    usual = [moments.estimate(fit.target, everything, name).covariance[0] for name in ("ledoit_wolf", "oas")]
    ones, equal = np.ones((2, everything.size)), np.full((2, everything.size), 1 / everything.size)
    shrunk, _ = moments.best_weights(moments.Moments(ones, np.array(usual)), equal, 0.0, [equal], 0.0, 1.0)
    inverse = moments.marginals(fit.target)[1] ** -2.0
    return np.vstack([fit.transfer, fit.direct, shrunk, inverse / inverse.sum(), equal[0]])
