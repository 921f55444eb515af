"""From a split to fitted networks, and to the trees of the second step."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from quantgen.errors import require
from quantgen.models.risk_ranker import tasks, trees
from quantgen.models.risk_ranker.inputs import Inputs, encode, fit_scaling
from quantgen.models.risk_ranker.network import Ranker
from quantgen.models.risk_ranker.scoring import score_rows
from quantgen.models.training import Training
from quantgen.models.training.curves import LossCurves
from quantgen.traders.decisions import FEWEST, Split, TooFewRowsError
from quantgen.traders.standing import Standing

if TYPE_CHECKING:
    from quantgen.models.risk_ranker.model import RiskRanker

NAME = "RiskRanker"
_FOLDS = 3


def new_network(model: "RiskRanker", scaling: Any, *, across_traders: bool) -> Ranker:
    """An untrained network for these features."""
    labels = [len(each) for each in scaling["labels"].values()]
    return Ranker(model.size, len(scaling["numbers"]), labels, across_traders)


@dataclass(frozen=True, eq=False)
class Problem:
    """A split as the network reads it. Variants of `model` share its scaling and its pre-trained classifier."""

    model: "RiskRanker"
    split: Split
    cutoff: float
    scaling: dict[str, Any]
    inputs: Inputs

    @classmethod
    def of(cls, model: "RiskRanker", split: Split) -> "Problem":
        table, cutoff = split.decisions, split._cutoff(model.share)
        scaling = fit_scaling(table.features[split.train])
        return cls(model, split, cutoff, scaling, encode(table.features, table.rows["time"], scaling))

    @cached_property
    def train(self) -> tasks.Examples:
        return tasks.Examples.of(self.inputs[self.split.train], self._outcomes[self.split.train])

    @cached_property
    def validation(self) -> tasks.Examples:
        return tasks.Examples.of(self.inputs[self.split.validation], self._outcomes[self.split.validation])

    @cached_property
    def classifier(self) -> Ranker:
        """The stages within a trader and the head, pre-trained on who wins big."""
        start = partial(new_network, self.model, self.scaling, across_traders=False)
        options = replace(self.model.training, epochs=self.model.pretraining)
        return self._train(self.model, start, tasks.cross_entropy(self.cutoff, self.model.share), options, group=1)[0]

    def fit(self, variant: "RiskRanker") -> tuple[Ranker, LossCurves, int]:
        """The whole network under the variant's loss, with the K that the validation rows choose."""
        tops = np.ravel(variant.top).tolist()[: None if variant.loss == "profit" else 1]
        fits, top = {top: self._fit_at(variant, top) for top in tops}, tops[0]
        if len(fits) > 1:
            inputs = self.inputs[self.split.validation]
            scores = {top: self._scores(network, inputs) for top, (network, _) in fits.items()}
            top = best_top({top: Standing.of(each, self.split, variant.share) for top, each in scores.items()})
        return *fits[top], top

    def _fit_at(self, variant: "RiskRanker", top: int) -> tuple[Ranker, LossCurves]:
        pretrained = self.classifier.state_dict() if variant.pretraining else {}

        def start() -> Ranker:
            network = new_network(variant, self.scaling, across_traders=variant.across_traders)
            network.load_state_dict(pretrained, strict=False)
            return network

        loss = tasks.cross_entropy(self.cutoff, variant.share)
        if variant.loss == "profit":
            scale = variant.profit_scale or self.cutoff / 10
            loss = tasks.profit_aware(scale, variant.group, top, variant.pairs == "rest", variant.bounded)
        return self._train(replace(variant, top=(top,)), start, loss, variant.training, group=variant.group)

    def second_step(self, variant: "RiskRanker", network: Ranker, top: int) -> dict[str, Any]:
        """Trees on the features and the score. A training row's score is from a network that never saw its outcome."""
        held_out = np.full(len(self.inputs), np.nan)
        for fold, others in folds(self.split):
            problem = replace(self, split=replace(self.split, train=others))
            fitted, _ = problem._fit_at(variant, top)
            mean, spread = self._level(fitted)
            held_out[fold] = (self._scores(fitted, self.inputs[fold]) - mean) / spread
        mean, spread = self._level(network)
        rows = self.split.train
        train = tasks.Examples.of(trees.with_score(self.inputs[rows], held_out[rows]), self._outcomes[rows])
        scores = (self._scores(network, self.validation.inputs) - mean) / spread
        validation = trees.with_score(self.validation.inputs, scores), self.validation.profits
        booster = trees.classifier((train.inputs, train.profits), validation, self.cutoff, variant.seed)
        return {"trees": bytes(booster.save_raw("ubj")), "mean": mean, "spread": spread}

    @property
    def _outcomes(self) -> np.ndarray:
        return self.split.decisions.rows["outcome"].to_numpy()

    def _scores(self, network: Ranker, inputs: Inputs) -> np.ndarray:
        return score_rows(network, inputs, self.model.group, range(self.model.groupings))

    def _level(self, network: Ranker) -> tuple[float, float]:
        """The mean and spread of validation scores, which put every network on one scale."""
        scores = self._scores(network, self.validation.inputs)
        return float(scores.mean()), float(scores.std()) or 1.0

    def _train(
        self, variant: "RiskRanker", start: Any, loss: tasks.Loss, options: Training, *, group: int
    ) -> tuple[Ranker, LossCurves]:
        require("pytorch_lightning", extra="deep")
        from quantgen.models.training.loop import train  # slow to import, and scoring does without it

        name = f"{replace(variant, training=Training())!r} {group} {self.cutoff}"
        network, curves = train(tasks.Fit(start, loss, self.train, self.validation, group, name), options, variant.seed)
        return cast(Ranker, network), curves


def best_top(standings: dict[int, Standing]) -> int:
    """The K with most profit beyond luck. Failing that the smallest, since exposure can be predicted without skill.

    By profit alone, a K that flags nobody of note would win whenever the large stakes happened to lose.
    """
    proven = {top: each.captured for top, each in standings.items() if each.beyond_luck}
    return max(proven, key=proven.__getitem__) if proven else min(standings)


def folds(split: Split) -> list[tuple[np.ndarray, np.ndarray]]:
    """Runs of training rows in order of time, each with the other training rows whose outcomes it does not share."""
    starts, ends = split.decisions._clock()
    traders = split.decisions.rows["trader"].cat.codes.to_numpy()
    edges = np.sort(starts[split.train])[np.arange(1, _FOLDS) * split.train.sum() // _FOLDS]
    runs, result = np.searchsorted(edges, starts, "right"), []
    for run in np.unique(runs[split.train]):
        fold = split.train & (runs == run)
        reach = pd.Series(np.where(fold, ends, starts[fold].max())).groupby(traders).transform("max").to_numpy()
        others = split.train & ((ends < starts[fold].min()) | (starts > reach))
        if others.sum() < FEWEST["train"] // 2:
            raise TooFewRowsError(
                f"Too few rows for two_step: once overlaps are purged, a fold has {others.sum()} to train on. "
                "Give a longer log, or a shorter horizon."
            )
        result.append((fold, others))
    return result
