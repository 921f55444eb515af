"""Every trader as they stand at the end of the data: today's list, its reasons, and whom to hedge."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from quantgen.errors import InputError, suggestion
from quantgen.models.risk_ranker.edge import Outlook
from quantgen.models.risk_ranker.explanation import CHANCE, PACE, Drivers, TraderExplanation
from quantgen.models.risk_ranker.inputs import Source, encode
from quantgen.models.risk_ranker.network import score_beside
from quantgen.models.risk_ranker.scoring import Scorer
from quantgen.models.risk_ranker.task import NAME
from quantgen.traders import Decisions, TradeLog
from quantgen.traders.activity import activity
from quantgen.traders.evaluation import ranked
from quantgen.traders.samples import duration, top_count

_MOST_EXPLAINED = 1000
_USUAL_PERIOD = "7d"


@dataclass(frozen=True, eq=False)
class Standings:
    """A fitted ranker's view of the last moment.

    Attributes:
        features: by trader. Where the ranker weighs activity, they include `CHANCE` and `PACE`.
        horizons: how many of the ranker's horizons the coming period holds, or None if the horizon is in trades.
    """

    scorer: Scorer
    features: pd.DataFrame
    seen: pd.Series
    horizons: float | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, scorer: Scorer, data: Any, period: str | None, active: str | None = None) -> "Standings":
        learned = scorer.model.learned
        source, recipe, horizons = Source(learned["recipe"], learned["sized"]), learned["recipe"], None
        table: Decisions | TradeLog = source.decisions(data) if isinstance(data, Decisions) else source.log(data)
        features, seen = source.latest(table)
        if recipe is not None and learned["outlook"] is not None:
            spans = [each for each in (period, recipe["horizon"], recipe["every"]) if isinstance(each, str)]
            reach = duration(period or next((each for each in spans if each != "trade"), _USUAL_PERIOD), "period")
            found = activity(table, reach).loc[features.index]
            seen, features = found["last_seen"], features.assign(**{CHANCE: found["chance"]})
            if isinstance(recipe["horizon"], str):  # the score already allows for those who stop at once
                horizons = reach / duration(recipe["horizon"], "horizon") / found["fresh_chance"].max()
            else:
                features[PACE] = found["pace"]
        elif period is not None:
            raise InputError("period= needs a ranker that was fitted on a log, with method='edge'.")
        if active is not None:
            if seen.isna().all():
                raise InputError("active= needs a time column, and the table has none.")
            recent = seen >= seen.max() - duration(active, "active")
            features, seen = features[recent], seen[recent]
        return cls(scorer, features, seen, horizons, table.notes)

    @cached_property
    def outlook(self) -> Outlook:
        """Over the ranker's horizon, for one who goes on trading."""
        return self.scorer.outlook(self.features, None)

    @cached_property
    def scores(self) -> np.ndarray:
        """Over the coming period."""
        return self.outlook.score * self._scale(self.features)

    @cached_property
    def order(self) -> np.ndarray:
        return ranked(self.scores, pd.util.hash_array(self.features.index.to_numpy(object)))

    def ranking(self) -> pd.DataFrame:
        """See `RiskRanker.rank`."""
        order, chosen = self.order, self.scorer.model.learned["chosen"]
        flagged = max(top_count(self.scorer.model.share, len(order)), 1)
        reasons = self._drivers(order[: max(flagged, _MOST_EXPLAINED)]).lines()
        columns = {"trader": self.features.index[order], "rank": np.arange(1, len(order) + 1)}
        columns |= {"score": self.scores[order], "flagged": columns["rank"] <= flagged}
        chances = self.features[CHANCE].to_numpy() / self.features[CHANCE].max() if CHANCE in self.features else 1.0
        columns["above_threshold"] = (self.outlook.score * chances)[order] >= chosen["thresholds"][NAME]
        columns |= {"last_seen": self.seen.to_numpy()[order], "drivers": reasons + [""] * (len(order) - len(reasons))}
        for rule, name in chosen["rules"].items():
            if name in self.features:
                columns[rule.replace(" ", "_")] = self.features[name].to_numpy()[order]
        return pd.DataFrame(columns)

    def explanation(self, trader: object) -> TraderExplanation:
        """See `RiskRanker.explain`."""
        if (name := str(trader)) not in (names := self.features.index):
            raise InputError(
                f"There is no trader {name!r} with a trade or a position.{suggestion(name, names[:10_000])}"
            )
        row = names.get_loc(name)
        drivers, place = self._drivers(np.array([row])), int(np.flatnonzero(self.order == row)[0])
        seen = [f"Last seen {self.seen[name]:%Y-%m-%d %H:%M}."] if pd.notna(self.seen[name]) else []
        table, typical = drivers.table(0), float(drivers.typical_scores[0])
        return TraderExplanation(
            name, place + 1, typical + table["contribution"].sum(), typical, table, (*seen, *self.notes)
        )

    def hedges(self, bps: float, fee: float) -> pd.DataFrame:
        """See `RiskRanker.hedges`."""
        costs, scale = self.scorer.hedging_costs(self.features, bps, fee), self._scale(self.features)
        money = {"expected_profit": self.outlook.profit * scale, "cost": costs * scale}
        table = pd.DataFrame({"trader": self.features.index, **money, "saving": (self.outlook.profit - costs) * scale})
        return table[table["saving"] > 0].sort_values(["saving", "trader"], ascending=[False, True], ignore_index=True)

    def _scale(self, features: pd.DataFrame) -> np.ndarray | float:
        """From the ranker's horizon to the coming period."""
        if CHANCE not in features:
            return 1.0
        horizons = self.horizons or features[PACE].to_numpy() / self.scorer.model.learned["recipe"]["horizon"]
        return features[CHANCE].to_numpy() * horizons

    def _drivers(self, rows: np.ndarray) -> Drivers:
        scorer, scaling = self.scorer, self.scorer.model.learned["scaling"]
        typical = {name: scale["median"] for name, scale in scaling["numbers"].items()}
        typical |= {name: labels[0] for name, labels in scaling["labels"].items()}
        typical |= {name: self.features[name].median() for name in (CHANCE, PACE) if name in self.features}
        companions = None
        if scorer.uses_network:
            inputs = encode(self.features, None, scaling)
            companions = inputs[np.argsort(inputs.keys)[: scorer.model.group - 1]]

        def score(features: pd.DataFrame) -> np.ndarray:
            if companions is None:
                return scorer.outlook_from(features, None, None).score * self._scale(features)
            inputs = encode(features, None, scaling)
            found = scorer.outlook_from(features, inputs, score_beside(scorer.network, inputs, companions))
            return found.score * self._scale(features)

        return Drivers(self.features.iloc[rows], typical, scorer.model.learned["recipe"] is not None, score)
