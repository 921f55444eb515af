"""`RiskRanker`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from quantgen import traders
from quantgen.core.display import View
from quantgen.errors import warn
from quantgen.models.risk_ranker import comparison
from quantgen.models.risk_ranker.explanation import TraderExplanation
from quantgen.models.risk_ranker.fitting import fit_problem
from quantgen.models.risk_ranker.inputs import Source, encode
from quantgen.models.risk_ranker.network import Ranker
from quantgen.models.risk_ranker.scoring import Scorer
from quantgen.models.risk_ranker.settings import Settings
from quantgen.models.risk_ranker.standings import Standings
from quantgen.models.risk_ranker.task import NAME, Problem
from quantgen.traders import Decisions, Evaluation, Split, TradeLog, evaluation
from quantgen.traders.checks import refuse_leaks


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RiskRanker(Settings):
    """Ranks traders by how much they are about to win.

    It forecasts each trader's exposure from their stakes, and multiplies that by an edge: their shrunk record, and on
    top of it a network's (PA-RiskRanker: Li and Ma, arXiv 2509.16616). Each counts only if forward folds prove it, so
    with no skill to find the ranking is by exposure. The options from `loss` on are the network's.

    >>> model = RiskRanker().fit(qg.traders.features(log, horizon="7d", every="1d"))
    >>> model.rank(log)

    Args:
        method: "edge", or "paper" for the network alone, which also serves a ready table without stakes.
        share: of decisions that count as big wins, and of traders that are flagged.
        loss: "profit", the profit-aware pairwise loss, or plain "cross_entropy".
        top: the loss's K: how many of a list's most profitable rows are to be ranked higher. A small K favours
            large stakes, a large one steady winners. Of several, "edge" takes the first. "paper" keeps the smallest
            unless another's validation profit is beyond luck.
        pairs: they are compared with the "rest" of the list, or as in the paper only with the others at the "top".
        profit_scale: the amount of money that the loss counts as 1. By default a tenth of the least big win.
        bounded: pass scores through tanh, as the paper does.
        across_traders: let the traders of a group attend to each other.
        group: the size of those groups, and of the loss's lists.
        groupings: a score is the mean over this many random groupings.
        two_step: feed the score to XGBoost, which learns from out-of-fold scores. The network then works alone.
        size: of the network: "small", or the "paper"'s.
        pretraining: the most epochs as a classifier, before ranking.
    """

    def fit(self, data: Split | Decisions | TradeLog, *, check: bool = True) -> Self:
        """A new, fitted model. It never reads a split's test rows.

        Decisions are split into training and validation rows by time. A log gets the default features first.
        A network that works alone warns if it does not beat the simple rules on the validation rows. With `check`, a
        column of yours that gives the outcome away raises `LookaheadError`.
        """
        if not isinstance(data, Split):
            data = (data if isinstance(data, Decisions) else traders.features(data)).split(validation=0.25, test=0)
        problem = Problem.of(self, data)
        if check:
            refuse_leaks(data, problem.cutoff)
        model = fit_problem(self, problem)
        if model.caution:
            warn(model.caution)
        return model

    def score(self, data: Decisions | TradeLog) -> pd.Series:
        """A score for each decision, on the index of its rows; higher is riskier. No later row plays a part in it."""
        table = self._source.decisions(data)
        return pd.Series(self._scorer.outlook(table.features, table.rows["time"]).score, table.rows.index, name=NAME)

    def rank(self, data: Decisions | TradeLog, *, active: str | None = None, period: str | None = None) -> pd.DataFrame:
        """Every trader as they stand at the end of the data, by what they are expected to win in the coming period.

        One who has long been idle is unlikely to trade in it. A network that works alone does not allow for that.

        Args:
            active: keep only those seen within this time of the end, such as "30d".
            period: by default the horizon or else the time between decisions, or "7d" if both are in trades.

        Returns:
            `trader`, `rank`, `score`, `flagged` (the top share, and at least one), `above_threshold` (by the score
            that validation chose, whatever the share), `last_seen`, `drivers` for the flagged and the first 1,000, and
            what the simple rules go by, such as `trailing_stake`.
        """
        return Standings.of(self._scorer, data, period, active).ranking()

    def explain(self, data: Decisions | TradeLog, trader: object, *, period: str | None = None) -> TraderExplanation:
        """One trader's place in `rank`, with what each measure adds to their score or takes from it."""
        return Standings.of(self._scorer, data, period).explanation(trader)

    def hedges(
        self, data: Decisions | TradeLog, *, bps: float = 0, fee: float = 0, period: str | None = None
    ) -> pd.DataFrame:
        """Whom to hedge: each `trader` whose `expected_profit` in the coming period is more than the `cost` of that.

        Losses count, so without proven skill there is often nobody. The largest `saving` comes first. `bps` and `fee`
        are as in `evaluate`, whose `advice` is what this rule would have saved.
        """
        return Standings.of(self._scorer, data, period).hedges(bps, fee)

    def evaluate(self, data: Split | Decisions | TradeLog, *, bps: float = 0, fee: float = 0) -> Evaluation:
        """How it did beside the simple rules, on a split's test rows or on every decision after `trained_until`.

        `bps` and `fee` are the costs of hedging, as in `qg.traders.evaluate`.
        """
        table = self._source.decisions(data.decisions if isinstance(data, Split) else data)
        test = data.test if isinstance(data, Split) else np.ones(len(table), bool)
        if self.trained_until is not None and table.timed:
            test = test & (table.rows["time"] > self.trained_until).to_numpy()
        elif not isinstance(data, Split):
            test = ~np.isin(encode(table.features, None, self.learned["scaling"]).keys, self.learned["seen"])
        evaluation.check_testable(int(table.rows["outcome"][test].count()), self.share)
        found = self._scorer.outlook_of(table, test)
        advised = self.learned["outlook"] and found.profit > self._scorer.hedging_costs(table.features, bps, fee)
        chosen = self.learned["chosen"]
        return evaluation.measure({NAME: found.score}, table, test, chosen, bps=bps, fee=fee, advised=advised)

    def compare(self, split: Split, *, bps: float = 0, fee: float = 0, check: bool = True) -> Evaluation:
        """Fit these settings, their ablations, an XGBoost classifier and LambdaMART, and test each once.

        "no network" is the ranker without it, and "paper" the network alone. The other ablations are of that: under
        cross-entropy, without attention across traders, without pre-training and only pre-trained. With `two_step`,
        it is shown with and without its second step. `check` is as in `fit`.
        """
        return comparison.compare(self, split, bps, fee, check)

    @property
    def recipe(self) -> dict[str, Any] | None:
        """The options of `qg.traders.features` that it was fitted with. None if that was on a ready table."""
        return self.learned["recipe"] and dict(self.learned["recipe"])

    @property
    def trained_until(self) -> pd.Timestamp | None:
        """The time of the last trade or decision that had a part in fitting. None if the table had no times."""
        return self.learned["trained_until"]

    @property
    def caution(self) -> str | None:
        """The warning that `fit` gave if a network alone did not beat the simple rules on its validation rows."""
        return self.learned["caution"]

    @property
    def verdict(self) -> str:
        """In words: what it ranks by."""
        if (model := self.learned["outlook"]) is None:
            return "The network ranks alone."
        parts = {"traders' records": model["edge"][1:].any(), "the network": model["network"]}
        proven = " and ".join(name for name, used in parts.items() if used)
        found = f"Forward folds found skill in {proven}, so it ranks by exposure times edge."
        common = " Traders as a whole won, so each is expected to." * bool(model["edge"][0] > 0)
        return found if proven else f"Forward folds found no skill beyond luck, so it ranks by exposure.{common}"

    def summary(self) -> pd.Series:
        """What it was fitted on, what counts as a big win, the t-statistics of skill, and the network's best epoch."""
        chosen, scaling = self.learned["chosen"], self.learned["scaling"]
        facts = {
            "trained_until": self.trained_until,
            **(self.recipe or {}),
            "features": sum(map(len, scaling.values())),
        }
        facts |= {"big_win": chosen["cutoff"], "threshold": chosen["thresholds"][NAME]}
        facts |= {name: value for name, value in (self.learned["outlook"] or {}).items() if name.endswith("_t")}
        facts |= {"top": self.learned["top"]} if self.loss == "profit" else {}
        return pd.Series(
            facts | self.curves.summary().drop("validation_score").to_dict(), dtype=object, name=repr(self)
        )

    def view(self) -> View:
        view = super().view()
        return view._replace(verdict=f"{self.verdict} It is not yet tested.") if self.fitted else view

    @property
    def _source(self) -> Source:
        return Source(self.recipe, self.learned["sized"])

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self)

    @property
    def network(self) -> Ranker:
        """The fitted network, on the CPU and in evaluation mode."""
        return self._scorer.network
