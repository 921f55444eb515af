"""What `transfer_study` returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from quantgen.charts.display import Shown
from quantgen.errors import check_choice
from quantgen.models.transfer.baskets import METHODS
from quantgen.models.transfer.intervals import margin

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_ALL = "(all)"
_RISKS = ("risk", "quality", "distance")
_DIRECT, _SHRUNK = METHODS.index("direct"), METHODS.index("shrunk")


class Outcome(NamedTuple):
    """The draws of one source and target. `sharpe` is 1 + blocks x draws x methods, as the jackknife takes it."""

    partners: np.ndarray
    symbols: np.ndarray
    weights: np.ndarray
    quality: np.ndarray
    distance: np.ndarray
    penalty: np.ndarray
    sharpe: np.ndarray
    blocks: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """The draws of several parts, in order."""
        *by_draw, sharpe, blocks = zip(*parts, strict=True)
        return cls._make([*map(np.concatenate, by_draw), np.concatenate(sharpe, axis=1), blocks[0]])

    @property
    def risk(self) -> np.ndarray:
        return self.quality + self.distance


@dataclass(frozen=True, eq=False, repr=False)
class TransferStudy(Shown):
    """Yearly test Sharpe ratios, before costs, of transfer and its baselines on random baskets.

    Every `margin` is half the width of a 95% interval. It covers the luck of the test dates, which all draws share, and
    of the draws; not that of the training dates or of the universe.
    """

    title: str
    notes: tuple[str, ...]
    _outcomes: Mapping[tuple[str, str], Outcome]

    @property
    def draws(self) -> pd.DataFrame:
        """By source, target and draw: the risk and its parts, the penalty, and each method's test Sharpe ratio."""
        tables = {
            pair: pd.DataFrame(
                {name: getattr(each, name) for name in (*_RISKS, "penalty")}
                | dict(zip(METHODS, each.sharpe[0].T, strict=True))
            )
            for pair, each in self._outcomes.items()
        }
        return pd.concat(tables, names=["from", "to", "draw"])

    @property
    def weights(self) -> pd.DataFrame:
        """By source, target, draw and symbol: its `partner` in the source, and its weight under each method."""
        tables = {}
        for pair, each in self._outcomes.items():
            numbers = np.repeat(np.arange(len(each.symbols)), each.symbols.shape[1])
            index = pd.MultiIndex.from_arrays([numbers, each.symbols.ravel()])
            weights = each.weights.swapaxes(1, 2).reshape(len(index), -1)
            tables[pair] = pd.DataFrame(weights, index, METHODS).assign(partner=each.partners.ravel())
        return pd.concat(tables, names=["from", "to", "draw", "symbol"])

    def summary(self) -> pd.DataFrame:
        """By target and method: the mean `sharpe`, transfer's `advantage` over it, and the share of draws it `hurts`.

        With several sources "transfer" is their mean, which is what a random choice earns, and "safest" takes the one
        with the least risk at each draw. Several targets are also averaged, as "(all)".
        """
        return self._summary.copy()

    def correlations(self) -> pd.DataFrame:
        """By target: how the risk and each part go with transfer's test `sharpe`, and with its `gain` over direct.

        The method predicts negative figures. Draws of infinite risk are left out, and "(all)" is the targets' mean.
        """
        return self._correlations.copy()

    def matrix(self, column: str = "gain") -> pd.DataFrame:
        """Source x target: the mean of a column of `draws` where it is finite, or of the "gain" over direct."""
        draws = self.draws.assign(gain=lambda table: table["transfer"] - table["direct"])
        check_choice("column", column, list(draws.columns))
        means = draws[column].where(np.isfinite).groupby(level=["from", "to"], sort=False).mean()
        sources, targets = (list(dict.fromkeys(pair[side] for pair in self._outcomes)) for side in (0, 1))
        sources = targets if set(sources) == set(targets) else sources
        return means.unstack().reindex(index=sources, columns=targets)

    def plot(self) -> "Figure":
        """Risk against test Sharpe ratio, over source-by-target heat maps of the risk and of the gain over direct."""
        from quantgen.charts import transfer

        return transfer.study(self.draws, self.matrix("risk"), self.matrix(), self.title, self._caveats())

    @cached_property
    def _targets(self) -> dict[str, list[Outcome]]:
        targets: dict[str, list[Outcome]] = {}
        for (_, name), outcome in self._outcomes.items():
            targets.setdefault(name, []).append(outcome)
        return targets

    def _groups(self) -> Iterator[tuple[str, list[str], np.ndarray]]:
        """Each label of a table, the targets that it averages, and the blocks in which they have bars."""
        groups = {name: [name] for name in self._targets}
        for label, names in (groups | ({_ALL: list(groups)} if len(groups) > 1 else {})).items():
            yield label, names, np.unique(np.concatenate([self._targets[name][0].blocks for name in names]))

    @cached_property
    def _summary(self) -> pd.DataFrame:
        methods = [*METHODS, *(["safest"] if len(self._outcomes) > len(self._targets) else [])]
        means, hurts, tables = {}, {}, {}
        for name, outcomes in self._targets.items():
            sharpe = _with_safest(outcomes)[..., : len(methods)]
            means[name] = sharpe.mean(axis=1)
            hurts[name] = (sharpe[0, ..., :1] < sharpe[0] - 1e-6).mean(axis=(0, 1))
        for label, names, blocks in self._groups():
            sharpe, columns = np.mean([means[name] for name in names], axis=0), {}
            for column, prefix, values in (
                ("sharpe", "", sharpe),
                ("advantage", "advantage_", sharpe[..., :1] - sharpe),
            ):
                columns[column] = values[0].mean(axis=0)
                of_draws = values[0].var(axis=0, ddof=1) / values.shape[1]
                columns[f"{prefix}margin"] = margin(values.mean(axis=1), blocks, of_draws)
            tables[label] = pd.DataFrame(columns | {"hurts": np.mean([hurts[name] for name in names], axis=0)}, methods)
        return pd.concat(tables, names=["to", "method"])

    @cached_property
    def _correlations(self) -> pd.DataFrame:
        measured = {name: _correlate(outcomes) for name, outcomes in self._targets.items()}
        index, tables = pd.MultiIndex.from_product([_RISKS, ["sharpe", "gain"]]), {}
        for label, names, blocks in self._groups():
            values = np.mean([measured[name][0] for name in names], axis=0)
            of_draws = sum(1 / max(measured[name][1] - 1, 1) for name in names) / len(names) ** 2
            margins = margin(values, blocks, of_draws)
            columns = {"pearson": values[0, 0], "margin": margins[0]}
            tables[label] = pd.DataFrame(columns | {"spearman": values[0, 1], "spearman_margin": margins[1]}, index)
        return pd.concat(tables, names=["to", "measure", "against"])

    def _caveats(self) -> tuple[str, ...]:
        label = list(self._groups())[-1][0]
        row = self._correlations.loc[(label, "risk", "sharpe")]
        found = [
            f"Within a target, risk and test Sharpe ratio correlate at {row['pearson']:.2f} ± {row['margin']:.2f}."
            if np.isfinite(row["pearson"])
            else "A target has too few distinct baskets of finite risk to correlate it with the test Sharpe ratio."
        ]
        if infinite := sum(int(np.isinf(each.quality).sum()) for each in self._outcomes.values()):
            found.append(f"{infinite:,} draws have infinite risk, and are left out of correlations and plots.")
        return (
            *found,
            "Before costs. Intervals are 95%, and allow for the draws sharing one test period.",
            *self.notes,
        )

    def _shown(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        table = self._summary.loc[list(self._groups())[-1][0]]
        pairs = {"test Sharpe": ("sharpe", "margin"), "transfer's advantage": ("advantage", "advantage_margin")}
        cells = {
            name: table[value].map("{:.2f}".format) + table[error].map(" ± {:.2f}".format)
            for name, (value, error) in pairs.items()
        }
        return self.title, pd.DataFrame(cells), self._caveats()


def _with_safest(outcomes: list[Outcome]) -> np.ndarray:
    """Jackknife rows x sources x draws x methods, and last the transfer from each draw's safest source."""
    sharpe, risks = np.stack([each.sharpe for each in outcomes], axis=1), np.array([each.risk for each in outcomes])
    method = np.where(np.isfinite(risks.min(axis=0)), 0, _SHRUNK)
    safest = sharpe[:, risks.argmin(axis=0), np.arange(risks.shape[1]), method]
    return np.concatenate([sharpe, np.broadcast_to(safest[:, None, :, None], (*sharpe.shape[:3], 1))], axis=3)


def _correlate(outcomes: list[Outcome]) -> tuple[np.ndarray, int]:
    """Jackknife rows x (Pearson, Spearman) x each risk with Sharpe and gain; and the number of independent baskets."""
    from scipy.stats import rankdata

    risks = np.array([np.concatenate([getattr(each, name) for each in outcomes]) for name in _RISKS])
    finite = np.isfinite(risks[0])
    sharpe = np.concatenate([each.sharpe for each in outcomes], axis=1)[:, finite]
    if finite.sum() < 3:
        return np.full((len(sharpe), 2, 2 * len(_RISKS)), np.nan), 0
    risks, results = risks[:, finite], np.stack([sharpe[..., 0], sharpe[..., 0] - sharpe[..., _DIRECT]], axis=1)
    ranks = (rankdata(each.round(6), axis=-1) for each in (risks, results))
    both = [np.einsum("rd,kad->kra", _unit(x), _unit(y)).reshape(len(y), -1) for x, y in ((risks, results), ranks)]
    return np.stack(both, axis=1), min(int(finite.sum()), len(outcomes[0].quality))


def _unit(values: np.ndarray) -> np.ndarray:
    """Centred and of length 1 along the last axis; NaN where they differ only by rounding."""
    centred = values - values.mean(axis=-1, keepdims=True)
    length = np.linalg.norm(centred, axis=-1, keepdims=True)
    return centred / np.where(length > 1e-6, length, np.nan)
