"""What `qg.book.evaluate` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from quantgen.book.scores import IMBALANCE, REVERSE, with_margins
from quantgen.charts.display import Shown

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Scorecard(Shown):
    """How a forecast did against the mid-price's later changes. docs/price-formation.md defines each figure.

    Attributes:
        scores: by horizon and forecaster (the forecast, then the two rules): the number of `forecasts`, and of those
            after which the mid had `moved`; `accuracy` on the latter; the forecast's `lead` in accuracy over a rule;
            `gross_bps` and `net_bps` per round trip; a 95% margin for each of those four; `matthews`; and `ic`.
        by_symbol: the forecast's figures for each symbol, at the first horizon.
        by_strength: the same for each fifth of the forecasts by absolute size, weakest first.
    """

    name: str
    scores: pd.DataFrame
    by_symbol: pd.DataFrame
    by_strength: pd.DataFrame
    notes: tuple[str, ...]

    def summary(self) -> pd.DataFrame:
        """A row for each horizon: the forecast's figures, then the two rules' accuracy."""
        own, reverse, imbalance = (self.scores.xs(name, level=1) for name in ("forecast", REVERSE, IMBALANCE))
        rules = {"reverse_accuracy": reverse["accuracy"], "imbalance_accuracy": imbalance["accuracy"]}
        return own.drop(columns=["lead", "lead_margin"]).assign(**rules)

    def plot(self) -> "Figure":
        """Accuracy beside the rules, and profit before and after costs, by horizon and by the forecast's strength."""
        from quantgen.charts import forecasts

        return forecasts.scorecard(self.scores, self.by_strength, self.name, self.notes)

    def _shown(self) -> tuple[str, pd.DataFrame, tuple[str, ...]]:
        scores = self.scores
        cells = {
            "forecasts": scores["forecasts"].map("{:,}".format),
            "accuracy, %": with_margins(100 * scores["accuracy"], 100 * scores["accuracy_margin"], ".1f"),
            "forecast's lead": with_margins(100 * scores["lead"], 100 * scores["lead_margin"], "+.1f"),
            "gross, bp": with_margins(scores["gross_bps"], scores["gross_margin"], "+.2f"),
            "net, bp": with_margins(scores["net_bps"], scores["net_margin"], "+.2f"),
        }
        return self.name, pd.DataFrame(cells).rename_axis([None, None]), self.notes
