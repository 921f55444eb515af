"""A max-Sharpe portfolio that is fitted on a source and fine-tuned on a target."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from quantgen import metrics
from quantgen.alpha.in_sample import Training
from quantgen.backtesting.decisions import candidate_scores
from quantgen.backtesting.restraint import Proposal, RestrainedRule
from quantgen.charts.display import table_html
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.errors import InputError, check_number, listing
from quantgen.models.fingerprints import digest_of
from quantgen.models.saving import Model
from quantgen.models.transfer import rule
from quantgen.models.transfer.baskets import METHODS, Baskets, Settings
from quantgen.models.transfer.choosing import choose
from quantgen.models.transfer.histories import History, Returns, Sources, as_histories, as_history
from quantgen.models.transfer.moments import check_covariance
from quantgen.models.transfer.pairing import Pairing, check_pairing
from quantgen.models.transfer.risk import TransferRisk, measured

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_PENALTIES = (0.0, 0.05, 0.2, 1.0, 5.0, 25.0)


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
        if any(each.dates is None for each in (self._sources or {}).values()):
            raise InputError("source= needs dates, so that each decision sees only its past. Give it a DatetimeIndex.")

    def fit(
        self, source: Sources, target: Returns, *, split: DateLike | None = None, periods_per_year: float | None = None
    ) -> Self:
        """Return a new, fitted portfolio. The arguments are those of `transfer_risk`; of a dict, the safest is used."""
        sources = as_histories(source, "source", periods_per_year)
        training = as_history(target, "the target", periods_per_year).enough().before(split)
        offered = {
            name: Baskets.whole(each.known_to(training), training, self._settings) for name, each in sources.items()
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
        return self._with_learned(learned | {"sharpe": float(baskets.target_moments.sharpe(choice.weights[None])[0])})

    @property
    def weights(self) -> pd.Series:
        """The transferred weights, by target symbol. They sum to 1."""
        return self.portfolios["transfer"]

    @property
    def portfolios(self) -> pd.DataFrame:
        """Those beside the baselines: direct, equal, shrunk (towards equal weights), min_variance and source."""
        symbols = pd.Index(self._state["symbols"], name="symbol")
        return pd.DataFrame(self._state["weights"], symbols, pd.Index(METHODS, name="method"), copy=True)

    @property
    def risk(self) -> TransferRisk:
        """The transfer risk of the source that was used."""
        return TransferRisk(**self._state["risk"])

    @property
    def notes(self) -> tuple[str, ...]:
        """Caveats about the data, and what was done about them."""
        return self._state["notes"]

    @property
    def trained_until(self) -> pd.Timestamp | None:
        """The target's last training bar. The source's ended no later."""
        return self._state["span"][1] if self.fitted else None

    def sharpe(self, target: Returns) -> pd.Series:
        """The yearly Sharpe ratio of each of `portfolios`, on those of the target's bars that follow `trained_until`.

        The weights are restored at every bar without costs, and a missing return counts as 0. An array has the target's
        columns in their order, and all of it is scored.
        """
        portfolios, later = self.portfolios, as_history(target, "the test data", self._state["stated_periods"])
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
        state, risk = self._state, self.risk
        facts = {name: state[name] for name in ("source", "penalty", "bars")}
        facts |= {"trained_from": state["span"][0], "trained_until": self.trained_until, "pairing": risk.pairing}
        facts |= {"quality": risk.quality, "distance": risk.distance, "risk": risk.total}
        facts |= {"training_sharpe": state["sharpe"], "converged": state["converged"], "notes": " ".join(self.notes)}
        return pd.Series(facts, dtype=object, name=repr(self))

    def plot(self) -> "Figure":
        """The transferred weights, between the source's and the direct ones."""
        from quantgen.charts import transfer

        return transfer.weights(self.portfolios[["source", "transfer", "direct"]], self._title(), self.notes)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted portfolio to the folder `path`, without the data given as `source=`."""
        Model.save(replace(self, source=None)._with_learned(self._state), path)

    def __repr__(self) -> str:
        """It identifies a strategy: so a source shows without its last date, and fitted weights by a checksum."""
        values = {each.name: (getattr(self, each.name), each.default) for each in fields(self) if each.init}
        values["source"] = (self._sources and {name: _outline(each) for name, each in self._sources.items()}, None)
        changed = (f"{name}={value!r}" for name, (value, default) in values.items() if value != default)
        text = f"TransferPortfolio({', '.join(changed)})"
        if not self.fitted:
            return text
        return f"{text}, fitted (weights {digest_of([*self.weights.index, self.weights.to_numpy()])[:8]})"

    def _repr_html_(self) -> str | None:
        if not self.fitted:
            return super()._repr_html_()
        return table_html(self._title(), self.portfolios.round(4), self.notes)

    def _title(self) -> str:
        return f"Weights at penalty {self._state['penalty']:g}, transfer risk {self.risk.total:.3g}"

    @cached_property
    def _settings(self) -> Settings:
        penalties = _PENALTIES if self.penalty == "auto" else self.penalty
        return Settings(
            self.pairing, self.covariance, tuple(np.atleast_1d(penalties).tolist()), self.min_weight, self.max_weight
        )

    @cached_property
    def _sources(self) -> dict[str, History] | None:
        return None if self.source is None else as_histories(self.source, "source")

    def _propose(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Proposal:
        candidates = candidate_scores(scores, panel, bars)
        if self.fitted:
            return Proposal(rule.held(candidates, panel, bars, self.weights, self.trained_until), self.max_weight)
        limits: dict[str, Any] = {"k": self.k, "window": self.window, "source_window": self.source_window}
        return Proposal(
            rule.refitted(candidates, panel, bars, self._sources, self._settings, **limits), self.max_weight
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
