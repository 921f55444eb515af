"""`qg.models.Ensemble`: models and signals as one score, and the members that it has by default."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from quantgen.alpha import tracing
from quantgen.alpha.formula.engine import Formula
from quantgen.alpha.in_sample import trainings
from quantgen.alpha.signals import READY_MADE, Signal, named_signals, score_array
from quantgen.data import Panel
from quantgen.errors import InputError, check_number, warn
from quantgen.models.custom import Custom, as_model
from quantgen.models.domains import Domain, TooLittleDataError
from quantgen.models.labels import centred_ranks, scorable, z_scores
from quantgen.models.model import Model
from quantgen.models.return_model import ReturnModel

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_RESAMPLES, _BLOCK = 200, 20
_PENALTY = 0.1  # on the gaps between weights, against scores of variance 1
_LEAST_NETWORK_DATES = 250
_SLOW_HORIZON = 5  # the default trees learn it too, which steadies the scores
_MOST_DEVIATIONS = 4


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Ensemble(ReturnModel):
    """A weighted mean of its members' standardised scores. Without members, it is the model that we recommend.

    >>> model = Ensemble(horizon=1, fill="next_close").fit(panel.until("2016-12-31"))
    >>> model = Ensemble([Ridge(), XGBoost(), "-ts_mean(returns, 5)", fitted_model], horizon=5).fit(past)

    Members train on the training dates, and the validation dates alone set the weights, which are never negative and
    sum to 1. Without `validation=`, the members then go on to learn from all dates. Models count by each date's
    z-scores and other signals by their ranks, and a missing score is neutral. Fitted, it is a signal.

    Args:
        members: a list, or a dict by name. Unfitted models and other objects with `fit` are fitted; each takes the
            ensemble's `horizon`, `fill`, `labels` and `target` unless it has its own. Formulas, functions and
            fitted models stay as they are. By default Ridge, XGBoost and, with the `deep` extra and 250 dates to train
            on, two GRUs.
        seed: of the default members.
    """

    members: Sequence[Any] | Mapping[str, Any] | None = field(default=None, kw_only=False)
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("seed", self.seed, at_least=0, whole=True)
        if self.members is None:
            return
        if isinstance(self.members, str | pd.DataFrame) or not isinstance(self.members, Iterable):
            raise InputError(f"members is a list or dict of models and signals, not a {type(self.members).__name__}.")
        given = self.members if isinstance(self.members, Mapping) else named_signals(self.members)
        if not given:
            raise InputError("members is empty. Leave it out for the default ones.")
        object.__setattr__(self, "members", {str(name): _as_member(each) for name, each in given.items()})
        if self.fill is None and len(fills := {each.fill for each in self.parts} - {None}) == 1:
            object.__setattr__(self, "fill", fills.pop())
        if any(each.fill not in (None, self.fill) for each in self.parts):
            raise InputError("The members and the ensemble must share one fill. Set it on the ensemble alone.")
        if not self.states("horizon") and len(horizons := {each.horizon for each in self.parts}) == 1:
            object.__setattr__(self, "horizon", horizons.pop())
        ready = {name: self.handed_down(each) if _is_unfitted(each) else each for name, each in self._given.items()}
        object.__setattr__(self, "members", ready)

    @property
    def parts(self) -> tuple[ReturnModel, ...]:
        return tuple(each for each in self._given.values() if _is_unfitted(each))

    @property
    def longest_horizon(self) -> int:
        return max(super().longest_horizon, 0 if self._given else _SLOW_HORIZON)

    @property
    def weights(self) -> pd.Series:
        """Each member's weight."""
        return pd.Series(self.learned["weights"], pd.Index(list(self.models), name="member"), name="weight")

    @cached_property
    def models(self) -> dict[str, Any]:
        """The members by name, each fitted and a signal of its own."""
        members, learned = self.learned["defaults"] or self._given, self.learned["members"]
        return {name: each.with_learned(learned[name]) if name in learned else each for name, each in members.items()}

    @property
    def table(self) -> pd.DataFrame:
        """Each member's `weight`, its `validation_rank_ic`, and its scores' mean `correlation` with the others'."""
        return self.weights.to_frame().assign(**self.learned["figures"])

    def summary(self) -> pd.Series:
        """What it was fitted on, and the weights. They flatter `validation_rank_ic`: test on later dates."""
        facts = {"trained_from": self.trained_from, "trained_until": self.trained_until, "horizon": self.horizon}
        facts |= {name: self.learned[name] for name in ("fill", "validation_rank_ic")}
        return pd.Series(facts | self.weights.add_prefix("weight of ").to_dict(), dtype=object, name=repr(self))

    def plot(self) -> "Figure":
        """Each member's weight, beside its validation RankIC and the whole's."""
        from quantgen.models import plots

        return plots.members(self.table, self.learned["validation_rank_ic"])

    @property
    def input_signals(self) -> tuple[Signal, ...]:
        groups = (each.input_signals if _is_unfitted(each) else [each] for each in self._given.values())
        return tuple(signal for group in groups for signal in group)

    def signals_to_check(self, panel: Panel) -> tuple[Signal, ...]:
        members = self.models if self.fitted else self._given
        groups = (
            members[name].signals_to_check(panel) if _is_unfitted(each) else [each]
            for name, each in self._given.items()
        )
        return tuple(signal for group in groups for signal in group)

    def learn(self, domains: list[Domain]) -> Mapping[str, Any]:
        defaults = None if self._given else self._defaults(domains)
        members = defaults or self._given
        fixed = {name: each for name, each in members.items() if not _is_unfitted(each)}
        judges = [_unseen(domain, fixed) for domain in self.judges(domains) if len(domain.validation)]
        fitted = {
            name: each.having_learned(each.learn(each.own_labels(domains)), domains)
            for name, each in members.items()
            if name not in fixed
        }
        members = {**members, **fitted}
        scores = [
            np.stack(
                [
                    _standardised(each, judge.panel, judge.validation, own=name in fitted)
                    for name, each in members.items()
                ]
            )
            for judge in judges
        ]
        for name, *each in zip(members, *scores, strict=True):
            if all(np.isnan(values).all() for values in each):
                raise TooLittleDataError(f"The member {name} has no scores on the validation dates.")
        products = np.concatenate([_products(*pair) for pair in zip(scores, judges, strict=True)])
        weights = bagged_weights(products)

        def rank_ic(shares: np.ndarray) -> float:
            daily = [
                judge.rank_ic(_mixed(each, shares), judge.validation)
                for each, judge in zip(scores, judges, strict=True)
            ]
            return float(np.nan_to_num(np.concatenate(daily)).mean())

        together = products.mean(axis=0)[:-1, :-1]
        figures = {
            "validation_rank_ic": np.array([rank_ic(alone) for alone in np.eye(len(members))]),
            "correlation": (together.sum(axis=1) - together.diagonal()) / (len(members) - 1 or np.nan),
        }
        learned = {name: each.learned for name, each in fitted.items()}
        state = {"defaults": defaults, "members": learned, "weights": weights, "figures": figures}
        return state | {"validation_rank_ic": rank_ic(weights)}

    def retrain(self, domains: list[Domain], learned: Mapping[str, Any]) -> Mapping[str, Any]:
        members, states = learned["defaults"] or self._given, {}
        for name, state in learned["members"].items():
            states[name] = {**state, **members[name].retrain(members[name].own_labels(domains), state)}
        return {**learned, "members": states}

    def score_rows(self, panel: Panel, rows: np.ndarray) -> np.ndarray:
        weights = self.weights[self.weights > 0]
        scores = np.stack(
            [
                _standardised(self.models[name], panel, rows, own=name in self.learned["members"])
                for name in weights.index
            ]
        )
        return _mixed(scores, weights.to_numpy())

    @property
    def _given(self) -> Mapping[str, Any]:
        return cast("Mapping[str, Any]", self.members or {})

    def _defaults(self, domains: list[Domain]) -> dict[str, ReturnModel]:
        from quantgen.models.tabular import Ridge, XGBoost

        members: dict[str, ReturnModel] = {"Ridge": Ridge(), "XGBoost": XGBoost(seed=self.seed)}
        extra = all(map(find_spec, ["torch", "pytorch_lightning", "safetensors"]))
        if extra and sum(len(domain.train) for domain in domains) >= _LEAST_NETWORK_DATES:
            from quantgen.models.mtmd import MTMD

            members["GRU"] = MTMD(variant="gru", seed=self.seed)
            members["GRU on bars"] = MTMD(variant="gru", factors=False, seed=self.seed)
        members = {name: self.handed_down(each) for name, each in members.items()}
        if self.horizon < _SLOW_HORIZON and not self.labels.horizons:
            members["XGBoost"] = replace(members["XGBoost"], labels=replace(self.labels, horizons=[_SLOW_HORIZON]))
        return members


def bagged_weights(products: np.ndarray) -> np.ndarray:
    """Non-negative least squares of the label on the members, averaged over resamples of blocks of dates.

    Members are alike and two years are noisy, so one solution would stake all on a lucky member.

    Args:
        products: dates x (members + 1) x (members + 1), the mean products of their scores and, last, the label's.
    """
    from scipy.optimize import nnls

    count, rng = products.shape[1] - 1, np.random.default_rng(0)
    blocks = np.add.reduceat(products, np.arange(0, len(products), min(_BLOCK, max(len(products) // 10, 1))))
    penalty, total = _PENALTY * (np.eye(count) - 1 / count) + 1e-9 * np.eye(count), np.zeros(count)
    for _ in range(_RESAMPLES):
        sample = blocks[rng.integers(len(blocks), size=len(blocks))].sum(axis=0) / len(products)
        root = np.linalg.cholesky(sample[:-1, :-1] + penalty)
        total += nnls(root.T, np.linalg.solve(root, sample[:-1, -1]))[0]
    if not total.any():
        warn("No member of the ensemble had any skill on the validation dates, so they are weighted equally.")
    return total / total.sum() if total.any() else np.full(count, 1 / count)


def _as_member(given: Any) -> Any:
    if isinstance(given, str):
        return Formula(given)
    if isinstance(given, Model) and given.fitted and callable(given):
        return given
    if hasattr(given, "fit"):
        return as_model(given, "Ensemble")
    if not callable(given):
        raise InputError(f"A member is a model, a formula or a function, not a {type(given).__name__}. {READY_MADE}")
    return given


def _is_unfitted(member: object) -> bool:
    return isinstance(member, ReturnModel) and not member.fitted


def _unseen(domain: Domain, fixed: Mapping[str, Any]) -> Domain:
    """The domain without the dates that a ready member was fitted on, where it would earn too much weight."""
    for name, member in fixed.items():
        for span in trainings(member):
            domain = domain.keeping(~span.reaches(domain.panel.dates))
            if not len(domain.validation):
                raise InputError(
                    f"The member {name} was fitted up to {span.last:%Y-%m-%d}, which leaves no validation date to "
                    "weigh it on. Pass it unfitted, or fit the ensemble on later dates too."
                )
    return domain


def _standardised(member: Any, panel: Panel, rows: np.ndarray, *, own: bool) -> np.ndarray:
    """One that the ensemble fitted withholds nothing, since the ensemble does that for it."""
    if own:
        with tracing.traced("models", apart=True):
            scores = member.masked_scores(panel, rows)
    else:
        scores = np.where(scorable(panel), score_array(member, panel), np.nan)[rows]
    if isinstance(member, Custom) or not isinstance(member, ReturnModel):
        return centred_ranks(scores)
    return z_scores(scores).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)


def _mixed(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = sum(
        weight * np.nan_to_num(each, nan=0.0).astype(np.float64) for weight, each in zip(weights, scores, strict=True)
    )
    return np.where(np.isnan(scores[weights > 0]).all(axis=0), np.nan, total)


def _products(scores: np.ndarray, domain: Domain) -> np.ndarray:
    labels = domain.labels[domain.validation]
    shares = np.where(np.isnan(labels), 0.0, domain.unit_weights[domain.validation])
    values = np.nan_to_num(np.concatenate([scores, labels[None]])).astype(np.float64).swapaxes(0, 1)
    return (values * shares[:, None]) @ values.swapaxes(1, 2) / np.isfinite(labels).sum(axis=1)[:, None, None]
