"""A max-Sharpe portfolio that is fitted on a source and fine-tuned on a target."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from quantgen import metrics, parallel
from quantgen.alpha import tracing
from quantgen.alpha.alignment import symbol_positions
from quantgen.alpha.in_sample import nothing_left, withheld_dates
from quantgen.alpha.signals import Training
from quantgen.core.display import View
from quantgen.core.hashing import digest_of
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.errors import DataError, InputError, check_number, listing
from quantgen.ledger.plan import Decisions, candidate_scores
from quantgen.models.domains import TooLittleDataError
from quantgen.models.model import Model
from quantgen.models.transfer.inputs import History, Returns, Sources, as_histories, as_history
from quantgen.models.transfer.method import METHODS, Baskets, Pairing, Settings, check_covariance, check_pairing
from quantgen.models.transfer.risk import TransferRisk, choose, measured
from quantgen.portfolio.constraints import TOO_LITTLE_HISTORY, Proposal, RestrainedRule, least_history
from quantgen.portfolio.optimizers import FAILURE

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_IN_SAMPLE = "Nothing is traded on dates that the portfolio was fitted on."
_IN_CASH = "The weight of a name without a score or price stays in cash."
_PENALTIES = (0.0, 0.05, 0.2, 1.0, 5.0, 25.0)


def refitted(
    candidates: np.ndarray,
    panel: Panel,
    bars: np.ndarray,
    sources: Mapping[str, History] | None,
    settings: Settings,
    *,
    k: int | None,
    window: int,
    source_window: int | None,
) -> Decisions:
    """A fresh fit at each bar, on the last `window` returns of the names with the best scores."""
    whole = as_history(panel, "the target")
    assert whole.dates is not None
    stops = whole.dates.searchsorted(panel.dates[bars], "right")

    def decide(row: int) -> tuple[np.ndarray | None, list[str]]:
        past = whole.rows(0, stops[row])
        recent = past.rows(-window, None)
        eligible = np.where(recent.counts >= least_history(window), candidates[row], np.nan)
        chosen = np.flatnonzero(pd.Series(eligible).rank(method="min", ascending=False) <= (k or np.inf))
        if not len(chosen):
            return None, [TOO_LITTLE_HISTORY]
        target = recent.columns(chosen)
        offers = {"source": replace(past.columns(chosen), name="the source")} if sources is None else sources
        try:
            offered = _offered(offers, target, settings, source_window, cautious=sources is not None)
            choice = choose(offered, screen=True)
        except DataError as error:
            return None, [f"{FAILURE}: {error}"]
        weights = np.zeros(len(panel.symbols))
        weights[chosen[choice.baskets.columns[0]]] = choice.weights
        return weights, choice.baskets.notes() + choice.notes

    active = ~np.isnan(candidates).all(axis=1)
    decisions, rows = Decisions(bars, np.zeros(candidates.shape), active), np.flatnonzero(active).tolist()
    for row, (weights, notes) in zip(rows, parallel.map(decide, rows), strict=True):
        active[row], decisions.weights[row] = weights is not None, 0.0 if weights is None else weights
        decisions.fall_back((row, note) for note in notes)
    return decisions


def held(
    candidates: np.ndarray, panel: Panel, bars: np.ndarray, weights: pd.Series, trained_until: pd.Timestamp | None
) -> Decisions:
    """Fitted weights, restored at each bar from the last that they were fitted on."""
    weights = weights[weights > 0]
    targets = np.zeros(candidates.shape)
    targets[:, symbol_positions(weights.index, panel, "The fitted TransferPortfolio")] = weights.to_numpy()
    scored = ~np.isnan(candidates)
    early = withheld_dates(trained_until, panel.dates[bars])
    is_test = len(bars) > 1 and not tracing.is_nested()
    if is_test and trained_until is not None and withheld_dates(trained_until, panel.dates[:-1]).all():
        raise nothing_left("The TransferPortfolio", trained_until, "Unfitted, it refits at each decision.")
    decisions = Decisions(bars, targets * scored, scored.any(axis=1) & ~early)
    short = decisions.active & (decisions.weights != targets).any(axis=1)
    for rows, words in ((early, _IN_SAMPLE), (short, _IN_CASH)):
        decisions.fall_back((row, words) for row in np.flatnonzero(rows).tolist())
    return decisions


def _offered(
    sources: Mapping[str, History], target: History, settings: Settings, window: int | None, *, cautious: bool
) -> dict[str, Baskets]:
    """The sources as they stood at the target's last bar, less those that had not begun."""
    offered, reason = {}, None
    for name, whole in sources.items():
        try:
            source = whole.known_to(target, cautious=cautious).rows(window and -window, None)
            source = source.columns(np.flatnonzero(source.counts))  # a later listing must not change today's pairs
            pairing = settings.pairing
            if isinstance(pairing, Mapping):
                pairs = ((str(ours), str(theirs)) for ours, theirs in pairing.items())
                pairing = {
                    ours: theirs for ours, theirs in pairs if ours in target.symbols and theirs in source.symbols
                }
            offered[name] = Baskets.whole(source, target, replace(settings, pairing=pairing), by_position=False)
        except TooLittleDataError as error:
            reason = error
    if reason is not None and not offered:
        raise reason
    return offered


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TransferPortfolio(Model, RestrainedRule):
    """Long-only weights that maximise the target's Sharpe ratio, less `penalty` x their squared gap to the source's.

    It is also a rule, which takes `target_vol`, `band` and `max_turnover` too. Unfitted, it fits afresh at each
    decision, with the panel as the target. Fitted, it restores its weights at each decision after its training dates.

    Args:
        penalty: in units of yearly Sharpe ratio. With a list, or "auto", the last fifth of the target's bars chooses.
        pairing: which source asset stands for each target asset: "position", "name", a dict from target to source
            symbols, or an optimal assignment on "moments" or on "sector" and then moments. "auto" goes by name if the
            source has all the target's symbols, else by position if the widths are equal, else by moments.
        covariance: "sample", "ledoit_wolf", "oas", or an estimator from scikit-learn or skfolio.
        min_weight, max_weight: bounds on each weight, for the source and the target alike.
        source: for the rule: a Panel, a table of returns or a dict of them, cut off at each decision. By default the
            same names' whole past. It is not saved.
        k: for the rule: hold only the names with the best `k` scores, and any tied for last place.
        window, source_window: for the rule: the latest bars of each side to fit on. By default all of the source's.
    """

    penalty: float | Sequence[float] | str = 0.2
    pairing: Pairing = "auto"
    covariance: Any = "sample"
    min_weight: float = 0.0
    max_weight: float = 1.0
    source: Sources | None = None
    k: int | None = None
    source_window: int | None = None

    # Those that rules inherit would compare only the options that all rules share.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        super().__post_init__()
        check_pairing(self.pairing)
        check_covariance(self.covariance)
        check_number("min_weight", self.min_weight, at_least=0, at_most=1)
        check_number("max_weight", self.max_weight, above=self.min_weight, at_most=1)
        for name, least in (("k", 1), ("source_window", 3)):
            if (value := getattr(self, name)) is not None:
                check_number(name, value, at_least=least, whole=True)
        object.__setattr__(self, "penalty", checked_penalty(self.penalty))
        if any(each.dates is None for each in (self.source_histories or {}).values()):
            raise InputError("source= needs dates, so that each decision sees only its past. Give it a DatetimeIndex.")

    def fit(
        self, source: Sources, target: Returns, *, split: DateLike | None = None, periods_per_year: float | None = None
    ) -> Self:
        """Return a new, fitted portfolio. The arguments are those of `transfer_risk`; of a dict, the safest is used."""
        sources = as_histories(source, "source", periods_per_year)
        training = as_history(target, "the target", periods_per_year).enough().before(split)
        offered = {
            name: Baskets.whole(each.known_to(training), training, self.pairing_settings)
            for name, each in sources.items()
        }
        choice = choose(offered, screen=isinstance(source, Mapping))
        baskets = choice.baskets
        risk = measured(baskets, sources[next(name for name in offered if offered[name] is baskets)])
        weights = np.zeros((len(training.symbols), len(METHODS)))
        weights[baskets.columns[0]] = np.vstack([choice.weights, baskets.portfolios()[0, 1:]]).T
        learned = {"weights": weights, "symbols": tuple(training.symbols), "penalty": choice.penalty}
        learned |= {"source": choice.name, "risk": asdict(risk), "notes": (*risk.notes, *choice.notes)}
        learned |= {"span": training.span, "bars": len(training), "converged": not baskets.unconverged}
        learned |= {"stated_periods": periods_per_year}
        return self.with_learned(learned | {"sharpe": float(baskets.target_moments.sharpe(choice.weights[None])[0])})

    @property
    def weights(self) -> pd.Series:
        """The transferred weights, by target symbol. They sum to 1."""
        return self.portfolios["transfer"]

    @property
    def portfolios(self) -> pd.DataFrame:
        """Those beside the baselines: direct, equal, shrunk (towards equal weights), min_variance and source."""
        symbols = pd.Index(self.learned["symbols"], name="symbol")
        return pd.DataFrame(self.learned["weights"], symbols, pd.Index(METHODS, name="method"), copy=True)

    @property
    def risk(self) -> TransferRisk:
        """The transfer risk of the source that was used."""
        return TransferRisk(**self.learned["risk"])

    @property
    def notes(self) -> tuple[str, ...]:
        """Caveats about the data, and what was done about them."""
        return self.learned["notes"]

    @property
    def trained_until(self) -> pd.Timestamp | None:
        """The target's last training bar. The source's ended no later."""
        return self.learned["span"][1] if self.fitted else None

    def sharpe(self, target: Returns) -> pd.Series:
        """The yearly Sharpe ratio of each of `portfolios`, on those of the target's bars that follow `trained_until`.

        The weights are restored at every bar without costs, and a missing return counts as 0. An array has the target's
        columns in their order, and all of it is scored.
        """
        portfolios, later = self.portfolios, as_history(target, "the test data", self.learned["stated_periods"])
        if isinstance(target, np.ndarray):
            if len(later.symbols) != len(portfolios):
                raise InputError(
                    f"The test data has {len(later.symbols)} columns, and the target had {len(portfolios)}."
                )
            later = replace(later, symbols=portfolios.index)
        portfolios = portfolios[portfolios.any(axis=1)]
        if len(lacking := portfolios.index.difference(later.symbols)):
            raise InputError(f"The test data has no symbol {listing(lacking)}, which the portfolios hold.")
        if later.dates is not None and self.trained_until is not None:
            later = later.rows(int(Training(None, self.trained_until).reaches(later.dates).sum()), None)
        later = later.enough(" after the training dates")
        returns = np.nan_to_num(later.values[:, later.symbols.get_indexer(portfolios.index)]) @ portfolios.to_numpy()
        periods = self.risk.periods_per_year[1] if later.dates is None else later.periods_per_year
        ratios = [metrics.sharpe(each, periods_per_year=periods) for each in returns.T]
        return pd.Series(ratios, portfolios.columns, name="sharpe")

    def summary(self) -> pd.Series:
        """What was fitted and chosen. The training Sharpe ratio is in sample: `sharpe` tests on later dates."""
        state, risk = self.learned, self.risk
        facts = {name: state[name] for name in ("source", "penalty", "bars")}
        facts |= {"trained_from": state["span"][0], "trained_until": self.trained_until, "pairing": risk.pairing}
        facts |= {"quality": risk.quality, "distance": risk.distance, "risk": risk.total}
        facts |= {"training_sharpe": state["sharpe"], "converged": state["converged"], "notes": " ".join(self.notes)}
        return pd.Series(facts, dtype=object, name=repr(self))

    def plot(self) -> "Figure":
        """The transferred weights, between the source's and the direct ones."""
        from quantgen.models.transfer import plots

        return plots.weights(self.portfolios[["source", "transfer", "direct"]], self._title(), self.notes)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted portfolio to the folder `path`, without the data given as `source=`."""
        Model.save(replace(self, source=None).with_learned(self.learned), path)

    def __repr__(self) -> str:
        """It identifies a strategy: so a source shows without its last date, and fitted weights by a checksum."""
        values = {each.name: (getattr(self, each.name), each.default) for each in fields(self) if each.init}
        values["source"] = (
            self.source_histories and {name: _outline(each) for name, each in self.source_histories.items()},
            None,
        )
        changed = (f"{name}={value!r}" for name, (value, default) in values.items() if value != default)
        text = f"TransferPortfolio({', '.join(changed)})"
        if not self.fitted:
            return text
        return f"{text}, fitted (weights {digest_of([*self.weights.index, self.weights.to_numpy()])[:8]})"

    def view(self) -> View:
        if not self.fitted:
            return super().view()
        largest = f"Its largest weight is {self.weights.max():.0%}, in {self.weights.idxmax()}."
        verdict = f"{largest} It is not yet tested: sharpe() does that, on later dates."
        return View(self._title(), self.portfolios.map("{:z.1%}".format), self.notes, verdict, self.plot)

    def _title(self) -> str:
        return f"Weights at penalty {self.learned['penalty']:g}, transfer risk {self.risk.total:.3g}"

    @cached_property
    def pairing_settings(self) -> Settings:
        """Its settings, as a batch of `Baskets` takes them."""
        penalties = _PENALTIES if self.penalty == "auto" else self.penalty
        return Settings(
            self.pairing, self.covariance, tuple(np.atleast_1d(penalties).tolist()), self.min_weight, self.max_weight
        )

    @cached_property
    def source_histories(self) -> dict[str, History] | None:
        """The returns of `source=`, by name."""
        return None if self.source is None else as_histories(self.source, "source")

    def propose(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Proposal:
        candidates = candidate_scores(scores, panel, bars)
        if self.fitted:
            return Proposal(held(candidates, panel, bars, self.weights, self.trained_until), self.max_weight)
        limits: dict[str, Any] = {"k": self.k, "window": self.window, "source_window": self.source_window}
        return Proposal(
            refitted(candidates, panel, bars, self.source_histories, self.pairing_settings, **limits), self.max_weight
        )


def checked_penalty(penalty: Any) -> float | tuple[float, ...] | str:
    """A number, a tuple of them or "auto"."""
    if isinstance(penalty, str) and penalty == "auto":
        return penalty
    penalty = penalty.tolist() if isinstance(penalty, np.ndarray) else penalty
    several = isinstance(penalty, list | tuple) and len(penalty) > 0
    for each in penalty if several else [penalty]:
        check_number('penalty, unless "auto" or a list of choices,', each, at_least=0)
    return tuple(map(float, penalty)) if several else float(penalty)


def _outline(history: History) -> str:
    first = f" from {history.dates[0]:%Y-%m-%d}" if history.dates is not None and len(history) else ""
    return f"{listing(history.symbols, 3)}{first}"
