"""What holds a rule back: caps, neutrality, a volatility target, a no-trade band and a turnover cap."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from quantgen.alpha.lookahead import checked_scores
from quantgen.alpha.signals import Signal, score_array
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.data.instruments import account_returns
from quantgen.data.panel import describe_time
from quantgen.data.sectors import group_codes
from quantgen.errors import DataError, InputError, LookaheadError, check_number, listing
from quantgen.ledger.plan import Decisions, rows_at
from quantgen.ledger.view import AccountView
from quantgen.portfolio.kernels.weights import balance_betas, balance_groups, count_known, trailing_volatility
from quantgen.portfolio.rule import Rule

NO_SECTOR = "(no sector)"
TOO_LITTLE_HISTORY = "Too little history to measure risk, so nothing is traded."
YOUNG_NAMES = "Names with too little history to measure risk are not held."
NO_FORECAST = "Names without a volatility forecast count at their trailing volatility."
# Beyond this, repairing what the band did would distort the traded names more than trading the others costs.
_LARGEST_REPAIR = 0.25


@dataclass(frozen=True)
class Neutrality:
    """What must net to zero: the weights of each group, or the weights times `betas`. Both have a row per decision."""

    groups: np.ndarray
    names: pd.Index
    betas: np.ndarray | None = None

    @classmethod
    def of(cls, kind: str, panel: Panel, bars: np.ndarray, window: int) -> "Neutrality":
        """`kind` is "dollar", "sector" or "beta"."""
        if kind == "sector":
            if panel.sectors is None:
                raise DataError("neutral='sector' needs sectors. Pass them as qg.load(..., sectors=).")
            codes, labels = sector_codes(panel)
            return cls(rows_at(codes, bars), labels)
        beta = f"ts_beta(returns, cs_mean(returns), {window}, min_periods={least_history(window)})"
        betas = rows_at(score_array(beta, panel), bars) if kind == "beta" else None
        return cls(np.broadcast_to(np.intp(0), (len(bars), len(panel.symbols))), pd.Index(["all"]), betas)

    def spans(self) -> list[slice]:
        """The runs of rows in which no name changes its group."""
        rows = self.groups[: 1 if self.groups.strides[0] == 0 else None]
        changes = np.flatnonzero((rows[1:] != rows[:-1]).any(axis=1)) + 1
        return [slice(*ends) for ends in pairwise([0, *changes, len(self.groups)]) if len(self.groups)]

    def cells(self) -> Iterator[tuple[slice, np.ndarray, str]]:
        """The rows, columns and name of each group in each span."""
        for rows in self.spans():
            for group in np.unique(self.groups[rows.start]):
                yield rows, np.flatnonzero(self.groups[rows.start] == group), self.names[group]

    def loadings(self, row: int) -> np.ndarray:
        """What a unit of each name adds to its group's net."""
        return np.ones(self.groups.shape[1]) if self.betas is None else np.nan_to_num(self.betas[row])

    def nets(self, weights: np.ndarray, row: int) -> np.ndarray:
        """Each group's net."""
        return np.bincount(self.groups[row], weights * self.loadings(row), len(self.names))

    def impose(self, weights: np.ndarray, cap: float, gross: float) -> list[tuple[int, str]]:
        """Make each row neutral, in place and within the cap. Returns the fallbacks taken, by row."""
        if self.betas is None:
            for rows in self.spans():
                order = np.argsort(groups := self.groups[rows.start], kind="stable")
                starts = np.searchsorted(groups[order], np.arange(len(self.names) + 1))
                balance_groups(weights[rows], order, starts, cap, gross)
            return []
        pending = weights.any(axis=1) & ~balance_betas(weights, readonly(self.betas), cap, gross)
        rest = weights[pending]
        balance_groups(rest, np.arange(weights.shape[1]), np.array([0, weights.shape[1]]), cap, gross)
        weights[pending] = rest
        failed = np.flatnonzero(pending).tolist()
        return [(row, "The legs' betas could not cancel, so the book is only dollar-neutral.") for row in failed]

    def lone_sectors(self, scores: np.ndarray) -> list[tuple[int, str]]:
        """The rows at which a sector has only one scored name."""
        if len(self.names) < 2:
            return []
        lone = np.zeros((len(scores), len(self.names)), bool)
        for rows, columns, name in self.cells():
            lone[rows, self.names.get_loc(name)] = (~np.isnan(scores[rows, columns])).sum(axis=1) == 1
        words = "A sector with one scored name cannot be neutral, so it is left out"
        return [
            (row, f"{words}: {listing(self.names[lone[row]])}.") for row in np.flatnonzero(lone.any(axis=1)).tolist()
        ]


def sector_codes(panel: Panel) -> tuple[np.ndarray, pd.Index]:
    """Dates x symbols of places among the sorted sectors, and those, with one label for all that have none."""
    if panel.sectors is None:
        return np.broadcast_to(np.intp(0), panel.shape), pd.Index([NO_SECTOR], name="sector")
    codes, labels = group_codes(panel)
    codes = codes[:1] if codes.strides[0] == 0 else codes
    places, labels = pd.factorize(pd.Index([*labels, *[NO_SECTOR] * bool((codes < 0).any())]), sort=True)
    return np.broadcast_to(places[codes], panel.shape), labels.rename("sector")


def least_history(window: int) -> int:
    """Returns that a risk estimate needs, out of its window."""
    return max((window + 1) // 2, 2)


@dataclass(frozen=True)
class Proposal:
    """A rule's own decisions, and the limits that they respect."""

    decisions: Decisions
    cap: float = np.inf
    neutrality: Neutrality | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class RestrainedRule(Rule, ABC):
    """A rule with the options below, applied in this order. See docs/guide/portfolios.md.

    Args:
        target_vol: scale the book down until its volatility over the last `window` bars is at most this, a year.
        vol_forecast: a formula or a function from the Panel to each name's expected yearly volatility, such as
            `qg.models.Forecaster().volatility()`. `target_vol` then uses it, with the trailing correlations.
        band: leave a position untraded while it is within this weight of its target. Entries and exits always trade.
        max_turnover: make only the first orders where half the sum of the weight changes would be more than this.
            An account's first build-up is not capped.
        window: bars behind every estimate of risk. A name needs returns on half of them.
    """

    target_vol: float | None = None
    vol_forecast: Signal | None = None
    band: float | None = None
    max_turnover: float | None = None
    window: int = 126

    def __post_init__(self) -> None:
        for name in ("target_vol", "band", "max_turnover"):
            if (value := getattr(self, name)) is not None:
                check_number(name, value, above=0, at_most=None if name == "max_turnover" else 1)
        check_number("window", self.window, at_least=3, whole=True)
        if self.vol_forecast is not None:
            if not (isinstance(self.vol_forecast, str) or callable(self.vol_forecast)):
                raise InputError(
                    "vol_forecast= is a formula or a function of the panel, such as "
                    f"qg.models.Forecaster().volatility(), not a {type(self.vol_forecast).__name__}."
                )
            if self.target_vol is None:
                raise InputError("vol_forecast= serves a volatility target. Give target_vol= too.")

    @abstractmethod
    def propose(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Proposal:
        """The decisions before these options."""

    def decisions(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Decisions:
        proposal = self.propose(scores, panel, bars)
        own = proposal.decisions
        mature = None if self.target_vol is None else self._has_history(panel, bars)
        ratios = self._forecast_over_trailing(panel, bars)
        if own.step is None and mature is not None:
            own.weights = self._within_volatility(own.weights, mature, ratios, panel, np.arange(len(bars)), own)
        if own.step is None and self.band is None and self.max_turnover is None:
            return own

        def step(row: int, account: AccountView) -> np.ndarray | None:
            targets = np.nan_to_num(own.weights[row]) if own.step is None else own.step(row, account)
            if targets is not None and own.step is not None and mature is not None:
                targets = self._within_volatility(targets[None], mature, ratios, panel, np.array([row]), own)[0]
            if targets is None:
                return None
            # The ledger will hold these back, so they use none of the turnover.
            barred, wanted, holdings = targets * decisions.barred(row, account) > 0, targets, account.weights
            if self.band is not None:
                targets = _outside_band(wanted, holdings, self.band, proposal, row)
            if self.max_turnover is not None and decisions.has_held:
                targets = np.where(barred, holdings, targets)
                targets = _within_turnover(targets, holdings, scores[bars[row]], self.max_turnover, proposal, row)
            return np.where(barred, wanted, targets)

        decisions = replace(Decisions.stepwise(bars, own.active, len(panel.symbols), step), fallbacks=own.fallbacks)
        return decisions

    def _has_history(self, panel: Panel, bars: np.ndarray) -> np.ndarray:
        first = max(int(bars[0]) - self.window, 0) if len(bars) else 0
        returns, bars = account_returns(panel)[first : bars.max(initial=0) + 1], bars - first
        count_known(seen := np.empty(returns.shape, np.int32), returns)
        before = np.where((bars >= self.window)[:, None], seen[np.maximum(bars - self.window, 0)], 0)
        return seen[bars] - before >= least_history(self.window)

    def _forecast_over_trailing(self, panel: Panel, bars: np.ndarray) -> np.ndarray | None:
        """Bars x names. Weights times this have, on past returns, the forecast volatilities and past correlations."""
        if self.vol_forecast is None or not len(bars):
            return None
        forecasts = _forecasts(self.vol_forecast, panel, int(bars[0]))[bars]
        if (wrong := (forecasts < 0) | np.isinf(forecasts)).any():
            row, column = np.argwhere(wrong)[0]
            raise InputError(
                f"vol_forecast gives {forecasts[row, column]:g} for {panel.symbols[column]} on "
                f"{describe_time(panel.dates[bars[row]])}. A volatility is finite and not negative; NaN means unknown."
            )
        returns = np.nan_to_num(account_returns(panel))  # as in `trailing_volatility`
        returns[0] = np.nan
        trailing = pd.DataFrame(returns).rolling(self.window, min_periods=2).std().to_numpy()[bars]
        return forecasts / np.where(trailing > 1e-9, trailing * np.sqrt(panel.periods_per_year), np.nan)

    def _within_volatility(
        self,
        weights: np.ndarray,
        mature: np.ndarray,
        ratios: np.ndarray | None,
        panel: Panel,
        rows: np.ndarray,
        own: Decisions,
    ) -> np.ndarray:
        wanted = np.nan_to_num(weights)
        weights = wanted * mature[rows]
        own.fall_back((row, YOUNG_NAMES) for row in rows[(weights != wanted).any(axis=1)])
        exposures = weights
        if ratios is not None:
            own.fall_back((row, NO_FORECAST) for row in rows[(np.isnan(ratios[rows]) & (weights != 0)).any(axis=1)])
            exposures = weights * np.nan_to_num(ratios[rows], nan=1.0)
        spread = trailing_volatility(readonly(exposures), account_returns(panel), own.bars[rows], self.window)
        yearly = spread * np.sqrt(panel.periods_per_year)
        return weights / np.maximum(yearly / self.target_vol, 1.0)[:, None]


@runtime_checkable
class VolatilityModel(Protocol):
    """A forecast that reads no later bar, and can skip the fits that a late start does not need."""

    def volatilities_since(self, panel: Panel, since: int) -> np.ndarray:
        """Yearly volatilities, dates x symbols, complete from bar `since` on."""


def _forecasts(forecast: Signal, panel: Panel, since: int) -> np.ndarray:
    """Volatilities that are complete from bar `since` on."""
    if isinstance(forecast, VolatilityModel):
        return forecast.volatilities_since(panel, since)
    try:
        return checked_scores(forecast, panel, remedy="")  # a rule is not told of check=False
    except LookaheadError as error:
        raise LookaheadError(f"In vol_forecast: {error}") from None


def _outside_band(targets: np.ndarray, holdings: np.ndarray, band: float, proposal: Proposal, row: int) -> np.ndarray:
    # A fill at the close leaves weights right on the cap or the band's edge, where rounding error must not decide.
    within = (np.abs(targets - holdings) <= band + 1e-12) & (np.abs(holdings) <= proposal.cap + 1e-12)
    kept = within & (targets * holdings > 0)
    banded = np.where(kept, holdings, targets)
    if (neutrality := proposal.neutrality) is not None:
        groups, loadings, excess = neutrality.groups[row], neutrality.loadings(row), neutrality.nets(banded, row)
    else:  # drift alone must not start borrowing
        groups, loadings = np.zeros(len(targets), np.intp), np.ones(len(targets))
        excess = np.array([max(banded.sum() - max(targets.sum(), 1.0), 0.0)])
    # The excess comes out of the traded names that add to it. Shrinking them cannot break a cap.
    heavy = ~kept & (banded * loadings * excess[groups] > 0)
    available = np.bincount(groups, np.where(heavy, np.abs(banded * loadings), 0.0), len(excess))
    excess = np.where(np.abs(excess) > 1e-12, np.abs(excess), 0.0)
    repairable = excess <= _LARGEST_REPAIR * available
    shrink = np.where(heavy, (excess / np.maximum(available, 1e-300))[groups], 0.0)
    return np.where(repairable[groups], banded * (1.0 - np.minimum(shrink, 1.0)), targets)


def _within_turnover(
    targets: np.ndarray, holdings: np.ndarray, scores: np.ndarray, most: float, proposal: Proposal, row: int
) -> np.ndarray:
    # A name at its target is left untraded, whichever way its weight was rounded.
    targets = np.where(np.abs(targets - holdings) <= 1e-9 * np.abs(targets), holdings, targets)
    turnover = 0.5 * np.abs(targets - holdings).sum()
    if turnover <= most:
        return targets
    partial = _first_orders(targets, holdings, scores, 2 * most, proposal.neutrality, row)
    broken = {
        "the position cap": np.abs(partial).max() > proposal.cap + 1e-12,
        "neutrality": proposal.neutrality is not None and np.abs(proposal.neutrality.nets(partial, row)).max() > 1e-9,
    }
    proposal.decisions.fall_back(
        (row, f"The turnover cap came first, so drift still breaks {limit}.") for limit in broken if broken[limit]
    )
    return partial


def _first_orders(
    targets: np.ndarray,
    holdings: np.ndarray,
    scores: np.ndarray,
    budget: float,
    neutrality: Neutrality | None,
    row: int,
) -> np.ndarray:
    """The weights after trading `budget`, spent on whole orders: a share of every order would never end a position.

    Within each group, cuts and additions on each side all get the same share, which keeps the legs in balance. Exits
    come first, smallest first, and then the largest orders. Among equal ones, the best names are bought first and
    the worst sold first.
    """
    retained = np.clip(targets, np.minimum(holdings, 0), np.maximum(holdings, 0))
    orders = np.r_[retained - holdings, targets - retained]  # each name's cut, then its addition
    count = len(targets)
    groups, loadings = (
        (neutrality.groups[row], neutrality.loadings(row)) if neutrality else (np.zeros(count, np.intp), np.ones(count))
    )
    effects = orders * np.tile(np.where(loadings == 0, 1e-9, loadings), 2)
    queues = 4 * np.tile(groups, 2) + 2 * (effects > 0) + np.repeat([0, 1], count)
    is_exit = np.r_[retained == 0, np.zeros(count, bool)]
    rough = np.abs(orders).astype(np.float32)  # or rounding error would choose among equal orders
    lateness = np.tile(np.where(targets > holdings, -scores, scores), 2)
    order = np.lexsort((lateness, np.where(is_exit, rough, -rough), ~is_exit, queues))
    order = order[orders[order] != 0]

    sizes, queues = np.abs(effects[order]), queues[order]
    totals = np.bincount(queues, sizes)
    ahead = np.cumsum(sizes) - sizes - (np.cumsum(totals) - totals)[queues]
    low, high, filled = 0.0, 1.0, np.zeros(len(orders))
    for _ in range(50):
        share = 0.5 * (low + high)
        parts = np.clip((share * totals[queues] - ahead) / sizes, 0, 1)
        if parts @ np.abs(orders[order]) <= budget:
            low, filled[order] = share, np.where(parts > 1e-9, parts, 0.0)
        else:
            high = share
    weights = holdings + filled[:count] * orders[:count] + filled[count:] * orders[count:]
    return np.where(np.abs(weights) > 1e-12, weights, 0.0)  # dust would be a position, with a stop level of its own
