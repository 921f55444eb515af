"""`qg.models.Search`: a model's settings, chosen on purged forward folds of the dates that it is fitted on."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantgen.alpha.labels import bars_before
from quantgen.alpha.signals import Signal
from quantgen.data import Panel
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, check_number, suggestion
from quantgen.models.codec import settings
from quantgen.models.custom import as_model
from quantgen.models.domains import Domain, TooLittleDataError, all_dates, known_by, last_fifth, split
from quantgen.models.model import brief
from quantgen.models.return_model import SHARED_SETTINGS, ReturnModel

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

MOST_CANDIDATES = 1000


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Search(ReturnModel):
    """Tries every combination of some settings, and fits the best. In a `WalkForward`, each refit searches again.

    >>> model = Search(XGBoost(horizon=5), {"depth": [3, 5, 7], "learning_rate": [0.03, 0.1]}).fit(past)
    >>> model.trials, model.best

    The later half of the dates, less any held out by `validation=` or an ensemble, is cut into `folds` runs. Each
    candidate is fitted on what was known before a run, and scored by its RankIC there. All are judged on one label: the
    search's, which is by default its model's. Fitted, it is a signal.

    Args:
        model: a return model, or a scikit-learn regressor.
        grid: the values to try, by the name of a setting. A dot reaches inside one, as in "training.learning_rate"
            or "estimator.alpha". At most 1,000 combinations.
        folds: each costs a fit of every candidate.
    """

    model: ReturnModel = field(kw_only=False)
    grid: Mapping[str, Sequence[Any]] = field(kw_only=False)
    folds: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("folds", self.folds, at_least=1, whole=True)
        object.__setattr__(self, "model", self.handed_down(as_model(self.model, "Search").unfitted()))
        for name in SHARED_SETTINGS:
            if not self.states(name):
                object.__setattr__(self, name, getattr(self.model, name))
        lists = isinstance(self.grid, Mapping) and self.grid.values()
        if not lists or not all(isinstance(each, list | tuple | range | np.ndarray) and len(each) for each in lists):
            raise InputError(f"grid is a dict of lists, such as {{'depth': [3, 5]}}, not {brief(self.grid)}.")
        if (count := math.prod(map(len, lists))) > MOST_CANDIDATES:
            raise InputError(f"The grid has {count:,} combinations, and the limit is {MOST_CANDIDATES:,}.")
        if "fill" in self.grid:
            raise InputError("fill says how you trade, and all candidates must be judged alike. Set it on the model.")
        plain = {
            name: tuple(each.tolist() if isinstance(each, np.ndarray) else each) for name, each in self.grid.items()
        }
        object.__setattr__(self, "grid", plain)
        self.parts  # noqa: B018 (a bad value is refused now, not after an hour of fitting)

    @cached_property
    def parts(self) -> tuple[ReturnModel, ...]:
        candidates = []
        for values in itertools.product(*self.grid.values()):
            candidates.append(self.model)
            for name, value in zip(self.grid, values, strict=True):
                candidates[-1] = _with_setting(candidates[-1], name, value)
        return tuple(candidates)

    @cached_property
    def best(self) -> ReturnModel:
        """The chosen candidate, fitted."""
        return self.parts[self.learned["choice"]].with_learned(self.learned["best"])

    @property
    def trials(self) -> pd.DataFrame:
        """A row for each candidate, best first: its settings, its mean `rank_ic`, and each fold's by first date."""
        scores = pd.DataFrame(self.learned["scores"], columns=list(map(describe_time, self.learned["starts"])))
        shown = [[each if np.isscalar(each) else brief(each) for each in values] for values in self.grid.values()]
        table = pd.DataFrame(itertools.product(*shown), columns=list(self.grid)).assign(rank_ic=scores.mean(axis=1))
        return table.join(scores).sort_values("rank_ic", ascending=False, kind="stable").rename_axis("candidate")

    def summary(self) -> pd.Series:
        """What it was fitted on, and the chosen settings. The choice flatters `search_rank_ic`: test on later dates."""
        facts = {"trained_from": self.trained_from, "trained_until": self.trained_until, "horizon": self.horizon}
        first = self.trials.astype(object).iloc[0]
        facts |= {"fill": self.learned["fill"], "candidates": len(self.parts), "search_rank_ic": first["rank_ic"]}
        return pd.Series(facts | {f"chosen {name}": first[name] for name in self.grid}, dtype=object, name=repr(self))

    def plot(self) -> "Figure":
        """The best candidates' RankIC, by fold and on average."""
        from quantgen.models import plots

        names = [", ".join(f"{name}={row[name]}" for name in self.grid) for row in self.trials.to_dict("records")]
        return plots.candidates(self.trials.iloc[:, -self.folds :].set_axis(names), f"Search of {self.model!r}")

    @property
    def input_signals(self) -> tuple[Signal, ...]:
        return tuple({id(signal): signal for part in self.parts for signal in part.input_signals}.values())

    def signals_to_check(self, panel: Panel) -> tuple[Signal, ...]:
        parts = [self.best] if self.fitted else self.parts
        return tuple({id(signal): signal for part in parts for signal in part.signals_to_check(panel)}.values())

    def learn(self, domains: list[Domain]) -> Mapping[str, Any]:
        searched = self._searched([replace(domain, rows=domain.train) for domain in domains if len(domain.train)])
        best = self.parts[searched["choice"]]
        return searched | {"best": best.having_learned(best.learn(best.own_labels(domains)), domains).learned}

    def learn_all(self, domains: list[Domain]) -> Mapping[str, Any]:
        best = self.parts[(searched := self._searched(domains))["choice"]]
        return searched | {"best": best.having_learned(best.learn_all(best.own_labels(domains)), domains).learned}

    def _searched(self, domains: list[Domain]) -> dict[str, Any]:
        judges = [domain for domain in domains if self.target in (None, domain.name)] or self.judges(domains)
        dates = all_dates([domain.panel.dates[domain.rows] for domain in judges])
        if len(dates) < 2 * self.folds:
            raise TooLittleDataError(f"{len(dates)} labelled dates are too few for {self.folds} folds. Load more.")
        starts = [run[0] for run in np.array_split(dates[len(dates) // 2 :].astype(object), self.folds)]
        runs = list(zip(starts, [*starts[1:], None], strict=True))
        try:
            scores = np.array([[_tested(part, domains, judges, *run) for run in runs] for part in self.parts])
        except TooLittleDataError as error:
            raise TooLittleDataError(f"A search's first fold is fitted on half of the dates. There: {error}") from error
        return {"scores": scores, "starts": tuple(starts), "choice": int(scores.mean(axis=1).argmax())}

    def retrain(self, domains: list[Domain], learned: Mapping[str, Any]) -> Mapping[str, Any]:
        best = self.parts[learned["choice"]]
        return {**learned, "best": {**learned["best"], **best.retrain(best.own_labels(domains), learned["best"])}}

    def score_rows(self, panel: Panel, rows: np.ndarray) -> np.ndarray:
        return self.best.score_rows(panel, rows)


def _tested(
    candidate: ReturnModel,
    domains: list[Domain],
    judges: list[Domain],
    first: pd.Timestamp,
    following: pd.Timestamp | None,
) -> float:
    earlier = [replace(domain, rows=rows) for domain in domains if len(rows := known_by(domain, first))]
    if not earlier:
        raise TooLittleDataError("No label ends within them. Load more history.")
    targets = [domain for domain in earlier if domain.name == candidate.target]
    own = candidate.own_labels(split(earlier, last_fifth(targets) if targets else None))
    model, daily = candidate.having_learned(candidate.learn_all(own), own), []
    for domain in judges:
        rows = domain.rows[domain.rows >= bars_before(domain.panel, first)]
        if len(rows := rows if following is None else rows[rows < bars_before(domain.panel, following)]):
            daily += list(domain.rank_ic(model.masked_scores(domain.panel, rows), rows))
    return float(np.nan_to_num(daily).mean()) if daily else 0.0


def _with_setting(owner: Any, path: str, value: Any) -> Any:
    name, _, rest = str(path).partition(".")
    if isinstance(owner, Mapping | None):
        return {**(owner or {}), path: value}
    is_ours = hasattr(owner, "__dataclass_fields__")
    known = settings(owner) if is_ours else owner.get_params() if hasattr(owner, "get_params") else {}
    if name not in known:
        raise InputError(f"{brief(owner)} has no setting {name!r}.{suggestion(name, known)}")
    changed = {name: _with_setting(known[name], rest, value) if rest else value}
    if is_ours:
        return replace(owner, **changed)
    from sklearn.base import clone

    return clone(owner).set_params(**changed)
