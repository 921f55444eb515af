"""A portfolio for a short history, which borrows from other ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from quantgen import metrics
from quantgen.alpha.signals import Training
from quantgen.core.display import View
from quantgen.core.hashing import digest_of
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.errors import InputError, check_choice, check_number, listing
from quantgen.ledger.plan import candidate_scores
from quantgen.models.domains import TooLittleDataError
from quantgen.models.model import Model
from quantgen.models.transfer.inputs import (
    History,
    Returns,
    Sources,
    as_histories,
    as_history,
    dated_sources,
    outline,
)
from quantgen.models.transfer.lent import OBJECTIVES, Lent
from quantgen.models.transfer.method import METHODS, Baskets, Settings
from quantgen.models.transfer.moments import check_covariance
from quantgen.models.transfer.pairing import Pairing, check_pairing
from quantgen.models.transfer.risk import TransferRisk, choose, forecast_gain, measured, timing_notes
from quantgen.models.transfer.rule import held, refitted
from quantgen.portfolio.constraints import Proposal, RestrainedRule, least_history

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_PENALTY, _PENALTIES = 0.2, (0.0, 0.05, 0.2, 1.0, 5.0, 25.0)
_LEAST_RETURNS = 5  # of a name that borrows the rest


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TransferPortfolio(Model, RestrainedRule):
    """Long-only weights for a target with a short history, on a covariance that sources lend to.

    A source may have finer bars, the same names' longer past, peers, or another market. Each gets the weight that best
    foretold the target's later bars from its earlier ones, and none if it did not help.

    It is also a rule, which takes `target_vol`, `band` and `max_turnover` too. Unfitted, it fits afresh at each
    decision, with the panel as the target. Fitted, it restores its weights at each decision after its training dates.

    Args:
        objective: "min_variance", the default; "sharpe", on the target's means, shrunk hard; or "paper": the target's
            Sharpe ratio less `penalty` x the squared gap to one source's best weights, after arXiv 2307.13546. The next
            three options belong to that, and giving one chooses it.
        penalty: in units of yearly Sharpe ratio, and 0.2 if left out. With a list, or "auto", the last fifth of the
            target's bars chooses.
        pairing: which source asset stands for each target asset: "position", "name", a dict from target to source
            symbols, or an optimal assignment on "moments" or on "sector" and then moments. "auto" goes by name if the
            source has all the target's symbols, else by position if the widths are equal, else by moments.
        covariance: "sample", "ledoit_wolf", "oas", or an estimator from scikit-learn or skfolio.
        min_weight, max_weight: bounds on each weight, for the source and the target alike.
        source: for the rule: a Panel, a table of returns or a dict of them, cut off at each decision. By default the
            panel's whole past. It is not saved.
        k: for the rule: hold only the names with the best `k` scores, and any tied for last place.
        window, source_window: for the rule: the latest bars of each side to fit on. By default all of the source's.
    """

    objective: str | None = None
    penalty: float | Sequence[float] | str | None = None
    pairing: Pairing | None = None
    covariance: Any = None
    min_weight: float = 0.0
    max_weight: float = 1.0
    source: Sources | None = None
    k: int | None = None
    source_window: int | None = None

    # Those that rules inherit would compare only the options that all rules share.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.objective is not None:
            check_choice("objective", self.objective, (*OBJECTIVES, "paper"))
        if self.objective in OBJECTIVES and self._papers_options:
            raise InputError(f"{self._papers_options[0]}= belongs to objective='paper', not {self.objective!r}.")
        if self.pairing is not None:
            check_pairing(self.pairing)
        if self.covariance is not None:
            check_covariance(self.covariance)
        if self.penalty is not None:
            object.__setattr__(self, "penalty", checked_penalty(self.penalty))
        check_number("min_weight", self.min_weight, at_least=0, at_most=1)
        check_number("max_weight", self.max_weight, above=self.min_weight, at_most=1)
        for name, least in (("k", 1), ("source_window", 3)):
            if (value := getattr(self, name)) is not None:
                check_number(name, value, at_least=least, whole=True)
        _ = self.source_histories

    @property
    def follows_paper(self) -> bool:
        """Whether it pulls towards a source's weights, and does not mix covariances."""
        return self.objective == "paper" or bool(self._papers_options)

    def fit(
        self, source: Sources, target: Returns, *, split: DateLike | None = None, periods_per_year: float | None = None
    ) -> Self:
        """Return a new, fitted portfolio. The arguments are those of `transfer_risk`.

        A dict of sources is mixed. The paper's objective takes the one with the least `total` risk.
        """
        sources = as_histories(source, "source", periods_per_year)
        training = as_history(target, "the target", periods_per_year).enough().before(split)

        def paired(each: History) -> Baskets:
            return Baskets.whole(each.known_to(training), training, self.pairing_settings)

        learned = {"symbols": tuple(training.symbols), "span": training.span, "bars": len(training)}
        learned |= {"stated_periods": periods_per_year}
        if self.follows_paper:
            offered = {name: paired(each) for name, each in sources.items()}
            return self.with_learned(learned | _pulled(offered, sources, screen=isinstance(source, Mapping)))
        return self.with_learned(learned | _mixed(self._lent(sources, training), _each_possible(paired, sources)))

    @property
    def weights(self) -> pd.Series:
        """The transferred weights, by target symbol. They sum to 1."""
        return self.portfolios["transfer"]

    @property
    def portfolios(self) -> pd.DataFrame:
        """Those beside the baselines: direct, from the target alone, and equal.

        The paper's objective adds shrunk (towards equal weights), min_variance and source.
        """
        weights, symbols = self.learned["weights"], pd.Index(self.learned["symbols"], name="symbol")
        return pd.DataFrame(weights, symbols, pd.Index(METHODS[: weights.shape[1]], name="method"), copy=True)

    @property
    def source_weights(self) -> pd.Series:
        """Each source's share of the covariance, which is 0 where it did not help. The rest is the target's own."""
        if self.follows_paper:
            raise InputError("The paper's objective uses one source, which summary() names, and mixes no covariances.")
        return pd.Series(self.learned["shares"], name="weight").rename_axis("source")

    @property
    def risk(self) -> TransferRisk:
        """The transfer risk of the source that was used most."""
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
        returns, periods = self._tested(target)
        return returns.apply(metrics.sharpe, periods_per_year=periods).rename("sharpe")

    def volatility(self, target: Returns) -> pd.Series:
        """The yearly volatility of each of `portfolios`, on the same bars as `sharpe`."""
        returns, periods = self._tested(target)
        return (returns.std() * np.sqrt(periods)).rename("volatility")

    def _tested(self, target: Returns) -> tuple[pd.DataFrame, float]:
        """Bars x portfolios, and the bars in a year."""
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
        return pd.DataFrame(returns, columns=portfolios.columns), periods

    def summary(self) -> pd.Series:
        """What was fitted and chosen, all of it in sample: `volatility` and `sharpe` test on later dates."""
        state, risk = self.learned, self.risk
        facts = {name: state[name] for name in ("source", "penalty", "bars") if name in state}
        facts |= {"trained_from": state["span"][0], "trained_until": self.trained_until}
        if self.follows_paper:
            facts |= {"pairing": risk.pairing, "quality": risk.quality, "distance": risk.distance, "risk": risk.total}
            facts |= {"training_sharpe": state["sharpe"], "converged": state["converged"]}
        else:
            facts |= {"lent_share": self.source_weights.sum(), "volatility": state["volatility"], "gain": state["gain"]}
        return pd.Series(facts | {"notes": " ".join(self.notes)}, dtype=object, name=repr(self))

    def plot(self) -> "Figure":
        """The transferred weights beside the direct ones, and under the paper's objective the source's."""
        from quantgen.models.transfer import plots

        return plots.weights(self.portfolios.filter(["source", "transfer", "direct"]), self._title(), self.notes)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted portfolio to the folder `path`, without the data given as `source=`."""
        Model.save(replace(self, source=None).with_learned(self.learned), path)

    def __repr__(self) -> str:
        """It identifies a strategy: so a source shows without its last date, and fitted weights by a checksum."""
        values = {each.name: (getattr(self, each.name), each.default) for each in fields(self) if each.init}
        values["source"] = self.source_histories and outline(self.source_histories), None
        changed = (f"{name}={value!r}" for name, (value, default) in values.items() if value != default)
        text = f"TransferPortfolio({', '.join(changed)})"
        if not self.fitted:
            return text
        return f"{text}, fitted (weights {digest_of([*self.weights.index, self.weights.to_numpy()])[:8]})"

    def view(self) -> View:
        if not self.fitted:
            return super().view()
        largest = f"Its largest weight is {self.weights.max():.0%}, in {self.weights.idxmax()}."
        verdict = f"{largest} It is not yet tested: volatility() and sharpe() do that, on later dates."
        table = self.portfolios.sort_values(["transfer", "direct"], ascending=False)
        return View(self._title(), table.map("{:z.1%}".format), self.notes, verdict, self.plot)

    def _title(self) -> str:
        if self.follows_paper:
            return f"Weights at penalty {self.learned['penalty']:g}, transfer risk {self.risk.total:.3g}"
        shares = [
            f"{share:.0%} from {name}" for name, share in self.source_weights.nlargest(3).items() if share > 0.005
        ]
        return f"Weights on a covariance with {', '.join(shares)}" if shares else "Weights from the target alone"

    @property
    def _papers_options(self) -> list[str]:
        return [name for name in ("penalty", "pairing", "covariance") if getattr(self, name) is not None]

    @cached_property
    def pairing_settings(self) -> Settings:
        """Its settings, as a batch of `Baskets` takes them."""
        penalty = _PENALTY if self.penalty is None else _PENALTIES if self.penalty == "auto" else self.penalty
        covariance, pairing = "sample" if self.covariance is None else self.covariance, self.pairing
        penalties, bounds = tuple(np.atleast_1d(penalty).tolist()), (self.min_weight, self.max_weight)
        return Settings("auto" if pairing is None else pairing, covariance, penalties, *bounds)

    def _lent(self, sources: Mapping[str, History], target: History) -> Lent:
        return Lent(sources, target, self.objective or OBJECTIVES[0], self.min_weight, self.max_weight)

    @cached_property
    def source_histories(self) -> dict[str, History] | None:
        """The returns of `source=`, by name."""
        return dated_sources(self.source)

    def propose(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Proposal:
        candidates = candidate_scores(scores, panel, bars)
        if self.fitted:
            return Proposal(held(candidates, panel, bars, self.weights, self.trained_until), self.max_weight)
        least = least_history(self.window) if self.follows_paper else min(_LEAST_RETURNS, self.window)
        decisions = refitted(candidates, panel, bars, self._decision, k=self.k, window=self.window, least=least)
        return Proposal(decisions, self.max_weight)

    def _decision(self, past: History, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[str]]:
        target, given = past.rows(-self.window, None).columns(chosen), self.source_histories
        own = {"source": replace(past.columns(chosen) if self.follows_paper else past, name="the source")}
        known = _known(given or own, target, self.source_window, cautious=given is not None)
        if not self.follows_paper:
            fit = self._lent(known, target)
            return fit.columns, fit.transfer, fit.notes()
        choice = choose(_offered(known, target, self.pairing_settings), screen=True)
        return choice.baskets.columns[0], choice.weights, choice.baskets.notes() + choice.notes


def _pulled(offered: Mapping[str, Baskets], sources: Mapping[str, History], *, screen: bool) -> dict[str, Any]:
    """What the paper's objective learns."""
    choice = choose(offered, screen=screen)
    baskets = choice.baskets
    risk = measured(baskets, sources[next(name for name in offered if offered[name] is baskets)])
    weights = np.zeros((len(baskets.target.symbols), len(METHODS)))
    weights[baskets.columns[0]] = np.vstack([choice.weights, baskets.portfolios()[0, 1:]]).T
    learned = {"weights": weights, "penalty": choice.penalty, "source": choice.name, "risk": asdict(risk)}
    learned |= {"notes": (*risk.notes, *choice.notes), "converged": not baskets.unconverged}
    return learned | {"sharpe": float(baskets.target_moments.sharpe(choice.weights[None])[0])}


def _mixed(fit: Lent, offered: Mapping[str, Baskets]) -> dict[str, Any]:
    """What the other objectives learn."""
    shares = {name: fit.mix.share(name) for name in fit.sources}
    most = max(offered, key=shares.__getitem__)
    weights = np.zeros((len(fit.whole.symbols), 3))
    weights[fit.columns] = np.column_stack([fit.transfer, fit.direct, np.full(len(fit.columns), 1 / len(fit.columns))])
    notes = [note for each in (*fit.sources.values(), fit.whole) for note in each.notes] + fit.notes()
    notes += [note for name, each in offered.items() for note in timing_notes(each, fit.sources[name])]
    notes += [] if fit.mix.names else ["No source helped to foretell the target's bars, so none is used."]
    risk = replace(measured(offered[most], fit.sources[most]), gain=forecast_gain(fit.sources[most], fit.whole))
    learned = {"weights": weights, "shares": shares, "source": most if shares[most] else None, "gain": fit.gain}
    learned |= {"risk": asdict(risk), "notes": tuple(dict.fromkeys(notes))}
    return learned | {"volatility": fit.volatility(fit.transfer)}


def _known(
    sources: Mapping[str, History], target: History, window: int | None, *, cautious: bool
) -> dict[str, History]:
    """The sources as they stood at the target's last bar, less those that had not begun."""

    def cut(whole: History) -> History:
        source = whole.known_to(target, cautious=cautious).rows(window and -window, None)
        return source.columns(np.flatnonzero(source.counts))  # a later listing must not change today's pairs

    return _each_possible(cut, sources)


def _offered(sources: Mapping[str, History], target: History, settings: Settings) -> dict[str, Baskets]:
    def paired(source: History) -> Baskets:
        pairing = settings.pairing
        if isinstance(pairing, Mapping):
            pairs = ((str(ours), str(theirs)) for ours, theirs in pairing.items())
            pairing = {ours: theirs for ours, theirs in pairs if ours in target.symbols and theirs in source.symbols}
        return Baskets.whole(source, target, replace(settings, pairing=pairing), by_position=False)

    return _each_possible(paired, sources)


def _each_possible(work: Callable[[History], Any], sources: Mapping[str, History]) -> dict[str, Any]:
    """By source, for those that have enough data. It is an error if none has."""
    results, reason = {}, None
    for name, source in sources.items():
        try:
            results[name] = work(source)
        except TooLittleDataError as error:
            reason = error
    if reason is not None and not results:
        raise reason
    return results


def checked_penalty(penalty: Any) -> float | tuple[float, ...] | str:
    """A number, a tuple of them or "auto"."""
    if isinstance(penalty, str) and penalty == "auto":
        return penalty
    penalty = penalty.tolist() if isinstance(penalty, np.ndarray) else penalty
    several = isinstance(penalty, list | tuple) and len(penalty) > 0
    for each in penalty if several else [penalty]:
        check_number('penalty, unless "auto" or a list of choices,', each, at_least=0)
    return tuple(map(float, penalty)) if several else float(penalty)
