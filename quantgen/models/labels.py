"""What a return model is asked to predict, and how much each example counts."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from quantgen.alpha.formula import engine
from quantgen.alpha.formula.engine import Formula
from quantgen.alpha.kernels.cross_section import doubled_ranks
from quantgen.alpha.labels import label_array
from quantgen.alpha.signals import score_array
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.errors import DataError, InputError, check_number
from quantgen.ledger.market import Venue


@dataclass(frozen=True, kw_only=True, repr=False)
class Labels:
    """How a model's returns become its labels. They are always ranked among each date's symbols.

    >>> Ridge(horizon=1, labels=Labels(horizons=[5], neutralize=["sector", "log(market_cap)"]))

    Attributes:
        horizons: more horizons, in bars. The label is then the mean rank of their returns and the model's own. Training
            dates are purged by the longest.
        neutralize: formulas to regress out of each date's ranks, as the operator of that name does. A symbol that
            lacks one has no label.
        weights: a formula for each example's weight in the loss, such as "sqrt(market_cap)" or a field of your own.
            Only ratios matter. An example whose weight is missing or 0 has no label.
        tradable: leave out each example whose fill is in a halt, or at a price limit of the panel's market. Such
            returns are easy to predict and cannot be earned.
    """

    horizons: Sequence[int] = ()
    neutralize: Sequence[str] | str = ()
    weights: str | None = None
    tradable: bool = True

    def __post_init__(self) -> None:
        for name in ("horizons", "neutralize"):
            given = getattr(self, name)
            object.__setattr__(self, name, tuple(given) if isinstance(given, list | tuple | range) else (given,))
        for horizon in self.horizons:
            check_number("Each of horizons", horizon, at_least=1, whole=True)
        for text in (*self.neutralize, *([] if self.weights is None else [self.weights])):
            if not isinstance(text, str | Formula):
                raise InputError(
                    f"Labels takes formulas as text, not a {type(text).__name__}. Attach a table as a field with "
                    "panel.assign(name=table), and give its name."
                )
            Formula(str(text))
        if not isinstance(self.tradable, bool):
            raise InputError(f"tradable must be True or False, not {self.tradable!r}.")

    def __repr__(self) -> str:
        changed = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return f"Labels({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"

    def arrays(self, panel: Panel, fill: str, horizon: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The labels as `centred_ranks`, dates x symbols, and their weights if it has any."""
        wanted = scorable(panel) & fillable(panel, fill) if self.tradable else scorable(panel)
        weights = None if self.weights is None else score_array(self.weights, panel)
        if weights is not None:
            if (weights[wanted] < 0).any():
                raise DataError(
                    f"The weights {self.weights!r} go down to {np.nanmin(weights):g}. None may be negative."
                )
            wanted &= weights > 0
        labels, *others = (
            centred_ranks(np.where(wanted, label_array(panel, horizon=each, fill=fill), np.nan))
            for each in dict.fromkeys([horizon, *self.horizons])
        )
        if others:
            # A symbol that stops trading in between keeps its shorter returns, or the labels would be survivors'.
            labels = centred_ranks(labels + np.nan_to_num(others).sum(axis=0))
        if self.neutralize:
            formula = f"neutralize(model_label, {', '.join(map(str, self.neutralize))})"
            residuals = score_array(formula, panel.assign(model_label=panel.frame(labels)))
            labels = centred_ranks(residuals.round(9))  # what is explained entirely ties
        labels[~(np.abs(labels) > 0).any(axis=1)] = np.nan  # one name alone, or all tied: nothing to rank
        return readonly(labels), weights


def scorable(panel: Panel) -> np.ndarray:
    """True where a symbol has a close and is in the universe: the cells that a model scores."""
    return np.isfinite(engine.masked(panel.array("close"), engine.members(panel)))


def fillable(panel: Panel, fill: str) -> np.ndarray:
    """False where the ledger would refuse to buy, or to sell, on a decision at that bar. It reads the fill's bar."""
    return ~Venue(panel, slice(0, len(panel.dates))).halted_fills(fill)


def centred_ranks(values: np.ndarray) -> np.ndarray:
    """Ranks along the last axis as float32 with mean 0 and, without ties, variance 1. NaN where not finite."""
    ranks = doubled_ranks(np.ascontiguousarray(values.reshape(-1, values.shape[-1]), np.float64))
    count = np.count_nonzero(ranks, axis=1, keepdims=True).astype(np.float32)
    centred = (ranks.astype(np.float32) - (count + 1)) * np.sqrt(3 / np.maximum(count * count - 1, 1))
    centred[ranks == 0] = np.nan
    return centred.reshape(values.shape)


def z_scores(values: np.ndarray) -> np.ndarray:
    """Each row less its mean, over its deviation. NaN where not finite, and 0 where a row's values are all equal."""
    known = np.ma.masked_invalid(values)
    varied = np.ma.filled(known.max(axis=1) > known.min(axis=1), False)  # else rounding alone would be scaled up
    deviations = (known - known.mean(axis=1, keepdims=True)) / known.std(axis=1, keepdims=True)
    return np.where(np.isfinite(values), varied[:, None] * deviations.filled(0), np.nan)
