"""A skfolio optimiser as a rule.

Left to itself, skfolio drops a constraint that mentions a group which none of its assets is in.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.instruments import account_returns
from quantgen.errors import InputError, check_number, listing
from quantgen.ledger.plan import Decisions, candidate_scores
from quantgen.ledger.view import AccountView
from quantgen.portfolio.constraints import TOO_LITTLE_HISTORY, Proposal, RestrainedRule

_BY_SYMBOL = ("min_weights", "max_weights", "max_turnover", "threshold_long", "threshold_short")
FAILURE = "The optimiser failed, so the holdings are kept"
_LEAST_COVERAGE = 0.9


class Constraints:
    """Those of an optimiser and of the optimisers within it.

    Raises:
        InputError: one names a symbol or group that the panel lacks, or cannot be read.
    """

    def __init__(self, optimizer: Any, panel: Panel) -> None:
        self._symbols = panel.symbols
        self._rows: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._groups: dict[str, np.ndarray] = {}
        self._floors: list[Mapping[str, float]] = []
        for path, options in _optimizers(optimizer):
            for name in _BY_SYMBOL:
                limits = options.get(name)
                if isinstance(limits, Mapping) and (unknown := [key for key in limits if key not in panel.symbols]):
                    raise InputError(
                        f"The optimiser's {name} names {listing(unknown)}, which the panel's symbols lack. "
                        "A limit on a sector goes in linear_constraints."
                    )
            if isinstance(options.get("min_weights"), Mapping):
                self._floors.append(options["min_weights"])
            if any(options.get(name) is not None for name in ("linear_constraints", "group_cardinalities")):
                self._groups[path] = _groups(options.get("groups"), panel)
            if options.get("linear_constraints") is not None or options.get("left_inequality") is not None:
                self._rows[path] = _inequalities(options, self._groups.get(path), panel)
            for group in options.get("group_cardinalities") or ():
                if group not in self._groups[path]:
                    raise InputError(f"group_cardinalities names {group!r}. {_known(self._groups[path])}")

    def apply(self, optimizer: Any, names: pd.Index) -> None:
        """Set them on a copy of the optimiser that is about to be fitted on these names. The others weigh 0."""
        for floors in self._floors:
            if lacking := [name for name, least in floors.items() if least > 0 and name not in names]:
                raise ValueError(f"min_weights asks for {listing(lacking)}, which the rule did not choose")
        columns, changes = self._symbols.get_indexer(names), dict[str, Any]()
        for path, (left, right) in self._rows.items():
            changes |= {f"{path}left_inequality": left[:, columns], f"{path}right_inequality": right}
            changes[f"{path}linear_constraints"] = None
        for path, groups in self._groups.items():
            changes[f"{path}groups"] = groups = groups[:, columns]
            if most := optimizer.get_params().get(f"{path}group_cardinalities"):
                changes[f"{path}group_cardinalities"] = {name: most[name] for name in most if name in groups} or None
        if changes:
            optimizer.set_params(**changes)


def _optimizers(optimizer: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Its own options and those of each estimator within it, with the prefix that `set_params` wants."""
    yield "", optimizer.get_params(deep=False)
    for name, value in optimizer.get_params(deep=True).items():
        if hasattr(value, "get_params") and not isinstance(value, type):
            yield f"{name}__", value.get_params(deep=False)


def _groups(own: Any, panel: Panel) -> np.ndarray:
    """Levels x symbols: the user's groups, then the symbols and the sectors, each label on one level alone."""
    if isinstance(own, Mapping):
        paths = {str(name): [each] if isinstance(each, str) else list(each) for name, each in own.items()}
        table = pd.DataFrame(list(paths.values()), list(paths)).reindex(panel.symbols)
    else:
        table = pd.DataFrame(index=panel.symbols) if own is None else pd.DataFrame(_by_column("groups", own, panel).T)
    levels: list[np.ndarray] = []
    for labels in [*(table[level] for level in table), panel.symbols.to_series(), panel.sectors]:
        if labels is not None:
            is_new = labels.notna() & ~labels.astype(str).isin([label for level in levels for label in level])
            levels.append(np.where(is_new, labels.astype(str), f"(none {len(levels)})").astype(str))
    return np.array(levels)


def _inequalities(options: Mapping[str, Any], groups: np.ndarray | None, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """`left` and `right`, for left @ weights <= right over all the panel's symbols."""
    from skfolio.exceptions import EquationToMatrixError, GroupNotFoundError
    from skfolio.utils.equations import equations_to_matrix

    left, right = [], []
    if options.get("left_inequality") is not None:
        left.append(_by_column("left_inequality", options["left_inequality"], panel).astype(float))
        right.append(np.asarray(options.get("right_inequality"), float))
    if groups is not None and (equations := options.get("linear_constraints")) is not None:
        try:
            equal, level, under, most = equations_to_matrix(groups, equations, raise_if_group_missing=True)
        except (EquationToMatrixError, GroupNotFoundError, ValueError) as error:
            raise InputError(
                f"The optimiser's linear_constraints cannot be applied. {error}. {_known(groups)}"
            ) from error
        left += [np.reshape(rows, (-1, len(panel.symbols))) for rows in (under, equal, -equal)]
        right += [most, level, -level]
    return np.concatenate(left), np.concatenate(right)


def _by_column(name: str, value: Any, panel: Panel) -> np.ndarray:
    table = np.asarray(value)
    if table.ndim != 2 or table.shape[1] != len(panel.symbols):
        raise InputError(
            f"The optimiser's {name} needs a column for each of the panel's {len(panel.symbols):,} symbols, in order, "
            f"since the names that it is given change from date to date. It has the shape {table.shape}."
        )
    return table


def _known(groups: np.ndarray) -> str:
    shared = [label for level in groups for label in np.unique(level).tolist() if not label.startswith("(none ")]
    shared.sort(key=lambda label: -np.count_nonzero(groups == label))
    return (
        f"A constraint may name a symbol, a sector loaded with sectors=, or one of its groups=: {listing(shared, 15)}."
    )


@dataclass(frozen=True, repr=False)
class Optimized(RestrainedRule):
    """Weights from a skfolio optimiser, fitted afresh at each decision to the last `window` returns.

    The scores choose the names: all that have one, or the best `k` (with any tied for last place). A name also needs
    returns on 90% of the window, and its missing ones count as 0. Where the optimiser fails, the holdings are kept
    and the date is listed in `result.fallbacks`. It takes `target_vol`, `band` and `max_turnover` too.

    Args:
        optimizer: such as `skfolio.optimization.HierarchicalRiskParity()`. It is cloned, never changed, and given the
            holdings as `previous_weights` if it needs them. Its constraints may name the panel's sectors and symbols,
            and one that cannot be applied is an error.
    """

    optimizer: Any
    k: int | None = field(default=None, kw_only=True)
    window: int = field(default=252, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.optimizer, type) or not hasattr(self.optimizer, "get_params"):
            raise InputError(f"{self.optimizer!r} is not an optimiser. Pass one such as skfolio's MeanRisk().")
        if self.k is not None:
            check_number("k", self.k, at_least=1, whole=True)

    def propose(self, scores: np.ndarray, panel: Panel, bars: np.ndarray) -> Proposal:
        candidates, returns = candidate_scores(scores, panel, bars), panel.frame(account_returns(panel))
        active = ~np.isnan(candidates).all(axis=1)
        constraints = Constraints(self.optimizer[-1] if hasattr(self.optimizer, "steps") else self.optimizer, panel)

        def step(row: int, account: AccountView) -> np.ndarray | None:
            holdings = account.weights
            history = returns.iloc[max(bars[row] + 1 - self.window, 1) : bars[row] + 1]
            eligible = np.where(history.count() >= _LEAST_COVERAGE * self.window, candidates[row], np.nan)
            chosen = np.flatnonzero(pd.Series(eligible).rank(method="min", ascending=False) <= (self.k or np.inf))
            if not len(chosen):
                decisions.fall_back([(row, TOO_LITTLE_HISTORY)])
                return None
            targets = np.zeros(len(holdings))
            try:
                targets[chosen] = self._fit(history.iloc[:, chosen].fillna(0.0), holdings[chosen], constraints)
            except Exception as error:  # solvers fail in many ways, and one bad date should not end the run
                cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
                decisions.fall_back([(row, f"{FAILURE}: {cause}")])
                return None
            return targets

        decisions = Decisions(bars, np.empty((0, 0)), active, step=step)
        return Proposal(decisions)

    def _fit(self, returns: pd.DataFrame, holdings: np.ndarray, constraints: Constraints) -> np.ndarray:
        from sklearn.base import clone

        optimizer, names = clone(self.optimizer), returns.columns
        if hasattr(optimizer, "steps"):  # a pipeline may drop names on the way to its optimiser
            if len(optimizer) > 1:
                returns = optimizer[:-1].set_output(transform="pandas").fit_transform(returns)
            optimizer = optimizer[-1]
        if getattr(optimizer, "needs_previous_weights", False):
            optimizer.set_params(previous_weights=dict(zip(names, holdings, strict=True)))
        constraints.apply(optimizer, returns.columns)
        optimizer.fit(returns)
        weights = np.asarray(optimizer.weights_, float)
        if weights.shape != returns.columns.shape or not np.isfinite(weights).all():
            raise ValueError(getattr(optimizer, "error_", None) or "it gave no single, finite weight for each name")
        weights = pd.Series(weights, returns.columns).reindex(names, fill_value=0.0).to_numpy()
        return np.where(np.abs(weights) > 1e-6, weights, 0.0)  # solvers leave dust, which would be traded
