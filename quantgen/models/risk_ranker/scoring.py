"""Scores, expected profits and costs from a fitted ranker."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantgen.errors import InputError
from quantgen.models.risk_ranker import trees
from quantgen.models.risk_ranker.edge import Outlook, outlook
from quantgen.models.risk_ranker.exposure import Habits
from quantgen.models.risk_ranker.inputs import Inputs, encode
from quantgen.models.risk_ranker.network import Ranker, score_rows
from quantgen.models.risk_ranker.settings import Settings
from quantgen.models.risk_ranker.task import new_network
from quantgen.models.training.portable import restored_network
from quantgen.traders import Decisions, evaluation

if TYPE_CHECKING:
    from xgboost import Booster


@dataclass(frozen=True, eq=False)
class Scorer:
    """A fitted model with its network and trees restored."""

    model: Settings

    @property
    def uses_network(self) -> bool:
        """Whether the network has a part in the scores."""
        return self.model.learned["outlook"] is None or bool(self.model.learned["outlook"]["network"])

    def outlook(self, features: pd.DataFrame, times: pd.Series | None) -> Outlook:
        """Each row's score and expected profit. Without `times`, all rows are of one moment."""
        inputs = encode(features, times, self.model.learned["scaling"])
        scores = (
            score_rows(self.network, inputs, self.model.group, range(self.model.groupings))
            if self.uses_network
            else None
        )
        return self.outlook_from(features, inputs, scores)

    def outlook_of(self, table: Decisions, wanted: np.ndarray) -> Outlook:
        """The same from the day of the first wanted row on, which is as far back as its group can reach."""
        days = table.rows["time"].to_numpy("M8[D]").view(np.int64)
        rows, found = days >= days[wanted].min(), np.full((2, len(table)), np.nan)
        found[:, rows] = self.outlook(table.features[rows], table.rows["time"][rows])
        return Outlook(*found)

    def outlook_from(self, features: pd.DataFrame, inputs: Inputs | None, scores: np.ndarray | None) -> Outlook:
        """The same from the network's inputs and its own scores, which it can do without unless it `uses_network`."""
        model, second = self.model.learned["outlook"], self.model.learned["second_step"]
        if inputs is None or scores is None:
            return outlook(self._habits(features), model, 0.0)
        if second is not None:
            scores = trees.predict(
                self._booster, trees.with_score(inputs, (scores - second["mean"]) / second["spread"])
            )
        elif self.model.bounded:
            scores = np.tanh(scores)
        if model is None:
            return Outlook(scores, np.full(len(scores), np.nan))
        return outlook(self._habits(features), model, (scores - model["level"][0]) / model["level"][1])

    def hedging_costs(self, features: pd.DataFrame, bps: float, fee: float) -> np.ndarray:
        """What hedging each row's trader over the horizon is expected to cost."""
        if self.model.learned["outlook"] is None:
            raise InputError(
                "A network alone forecasts no profit to set against a cost. Fit with method='edge' and stakes."
            )
        habits, recipe = self._habits(features), self.model.learned["recipe"] or {"horizon": 1, "every": "trade"}
        trades, apart = (habits.trades_in(recipe[name]) for name in ("horizon", "every"))
        sizes = pd.DataFrame(
            {"next_size": habits.stake * trades} if self.model.learned["sized"] else {}, features.index
        )
        return evaluation.hedging_costs(sizes, bps, 0) + evaluation.hedging_costs(sizes, 0, fee) * trades / apart.clip(
            1
        )

    def _habits(self, features: pd.DataFrame) -> Habits:
        return Habits(
            features,
            self.model.learned["recipe"],
            self.model.learned["outlook"]["stake"],
            self.model.learned["outlook"]["usual_stake"],
        )

    @cached_property
    def _booster(self) -> "Booster":
        return trees.restored(self.model.learned["second_step"]["trees"])

    @cached_property
    def network(self) -> Ranker:
        """The fitted network, on the CPU and in evaluation mode."""
        build = partial(
            new_network, self.model, self.model.learned["scaling"], across_traders=self.model.across_traders
        )
        return restored_network(build, self.model.learned["weights"])
