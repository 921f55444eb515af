"""The record of a fit."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_COLUMNS = ["training_loss", "validation_loss", "validation_score"]


@dataclass(frozen=True, eq=False, repr=False)
class LossCurves(Result):
    """How a network's fit went. The best validation score was picked from several, so it flatters the model.

    Attributes:
        epochs: by epoch from 1, `training_loss`, `validation_loss` and `validation_score`. The score is the mean daily
            RankIC for a model of returns, the share of a coin's log-loss removed for `PriceFormation`, the yearly
            Sharpe ratio for `TransferNetwork`, and minus the loss for `RiskRanker`.
        best_epoch: the one whose weights were kept.
        target_weight: the target's share of the loss that a mix chose, else None.
        target_scores: the best validation score at each share that a mix tried.
    """

    epochs: pd.DataFrame
    best_epoch: int
    target_weight: float | None
    target_scores: pd.Series

    def summary(self) -> pd.Series:
        """The best epoch's figures, and how many epochs ran."""
        chosen = {} if self.target_weight is None else {"target_weight": self.target_weight}
        counts = {"best_epoch": self.best_epoch, "epochs": len(self.epochs)}
        return pd.Series({**self.epochs.loc[self.best_epoch], **counts, **chosen}, dtype=object)

    def plot(self) -> "Figure":
        """The losses and the validation score by epoch, with the kept epoch marked."""
        from quantgen.models import plots

        return plots.loss_curves(self.epochs, self.best_epoch, self._title())

    def view(self) -> View:
        is_last = self.best_epoch == len(self.epochs)
        verdict = "The last epoch was the best, so more might help." if is_last else "It had stopped improving."
        return View(self._title(), labelled(self.summary()), (), verdict, self.plot)

    def _title(self) -> str:
        chosen = "" if self.target_weight is None else f", at target weight {self.target_weight:g}"
        return f"Kept epoch {self.best_epoch} of {len(self.epochs)}{chosen}"


def stored_curves(curves: LossCurves) -> dict[str, Any]:
    """The curves as values that a model can save."""
    return {
        "epochs": curves.epochs[_COLUMNS].to_numpy(),
        "best_epoch": curves.best_epoch,
        "target_weight": curves.target_weight,
        "target_scores": curves.target_scores.to_dict(),
    }


def restored_curves(stored: dict[str, Any]) -> LossCurves:
    """What `stored_curves` was given."""
    epochs = pd.DataFrame(stored["epochs"], pd.RangeIndex(1, len(stored["epochs"]) + 1, name="epoch"), _COLUMNS)
    scores = pd.Series(stored["target_scores"], dtype=float, name="validation_score").rename_axis("target_weight")
    return LossCurves(epochs, stored["best_epoch"], stored["target_weight"], scores)
