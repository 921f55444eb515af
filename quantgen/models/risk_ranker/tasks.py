"""The two fits that the training loop runs: a classifier, then the ranker."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from quantgen.models.fingerprints import digest_of
from quantgen.models.risk_ranker.inputs import Inputs, form_groups, visibility
from quantgen.models.risk_ranker.losses import pairwise_loss
from quantgen.models.training.task import Task

_BATCH_ROWS = 250
_FEWEST_STEPS, _MOST_STEPS, _MOST_VALIDATION_STEPS = 20, 200, 120
_GROUPINGS, _VALIDATION_SHUFFLES = 4, 5

Loss = Callable[[Tensor, Tensor], Tensor]
"""From the scores and the profits of some rows."""


@dataclass(frozen=True)
class Examples:
    """Rows and their outcomes, in an order that does not depend on the source's."""

    inputs: Inputs
    profits: np.ndarray

    @classmethod
    def of(cls, inputs: Inputs, profits: np.ndarray) -> "Examples":
        order = np.lexsort((profits, inputs.keys, inputs.times))
        return cls(inputs[order], profits[order])

    def batch(self, groups: np.ndarray) -> tuple[Tensor, ...]:
        """The network's arguments for these groups, then the profits."""
        groups = groups[:, : (groups >= 0).sum(axis=1).max()]
        rows, inputs = groups[groups >= 0], self.inputs
        arrays = inputs.numbers[rows], inputs.codes[rows], groups >= 0, visibility(groups, inputs.times)
        return tuple(map(torch.from_numpy, (*arrays, self.profits[rows])))


class Draws(Sequence[tuple[Tensor, ...]]):
    """Batches of groups drawn at random, about as many as would show each row once. The loop seeds torch."""

    def __init__(self, examples: Examples, size: int) -> None:
        self.examples = examples
        self.groups = np.concatenate([form_groups(examples.inputs, size, each) for each in range(_GROUPINGS)])
        rows = len(examples.profits)
        self.each = math.ceil(min(_BATCH_ROWS, rows / 2) * len(self.groups) / (_GROUPINGS * rows))
        self.steps = min(max(rows // _BATCH_ROWS, _FEWEST_STEPS), _MOST_STEPS)

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, position: Any) -> Any:
        if position >= self.steps:
            raise IndexError(position)
        return self.examples.batch(self.groups[torch.randint(len(self.groups), (self.each,)).numpy()])


class Fit(Task):
    """One network under one loss. The epoch with the least validation loss is kept.

    Args:
        start: makes the network to start from.
        group: how many rows see each other.
    """

    divisible = True

    def __init__(
        self, start: Callable[[], nn.Module], loss: Loss, train: Examples, validation: Examples, group: int, name: str
    ) -> None:
        self._start, self._loss, self._train, self._validation, self._name = start, loss, train, validation, name
        self.domains = {"traders": Draws(train, group)}
        groups = form_groups(validation.inputs, group, 0)
        steps = math.ceil(len(validation.profits) / _BATCH_ROWS)
        parts = np.array_split(groups, min(steps, len(groups)))
        self._held_out = parts[:: math.ceil(len(parts) / _MOST_VALIDATION_STEPS)]

    def build(self) -> nn.Module:
        return copy.deepcopy(self._start())

    def loss(self, network: nn.Module, batch: Any) -> Tensor:
        order = torch.randperm(len(batch[-1]))
        return self._loss(network(*batch[:-1])[order], batch[-1][order])

    @torch.no_grad()
    def validate(self, network: nn.Module) -> tuple[float, float]:
        scores, profits = map(torch.cat, zip(*self._scored(network), strict=True))
        rng = np.random.default_rng(0)
        orders = (rng.permutation(len(scores)) for _ in range(_VALIDATION_SHUFFLES))
        loss = float(np.mean([float(self._loss(scores[order], profits[order])) for order in orders]))
        return loss, -loss

    def fingerprint(self) -> str:
        parts = [(*vars(each.inputs).values(), each.profits) for each in (self._train, self._validation)]
        return digest_of([self._name, *parts[0], *parts[1]])

    def _scored(self, network: nn.Module) -> Iterator[tuple[Tensor, Tensor]]:
        device = next(network.parameters()).device
        for groups in self._held_out:
            *arguments, profits = self._validation.batch(groups)
            yield network(*(each.to(device) for each in arguments)).float().cpu(), profits


def cross_entropy(cutoff: float, share: float) -> Loss:
    """Of whether a row wins big. A score of 0 stands for the prior."""
    prior = math.log(share / (1 - share))
    return lambda scores, profits: functional.binary_cross_entropy_with_logits(
        scores + prior, (profits >= cutoff).to(scores.dtype)
    )


def profit_aware(scale: float, length: int, top: int, against_rest: bool, bounded: bool) -> Loss:
    """The pairwise loss over lists of `length` rows.

    The rows come shuffled, so a list cuts across groups. Compared only within its own group, a score could shift with
    its companions at no cost, and could not be pooled with the other groups'.
    """

    def loss(scores: Tensor, profits: Tensor) -> Tensor:
        lists = max(len(scores) // length, 1)
        padding = (0, -len(scores) % lists)
        scores = functional.pad(scores.tanh() if bounded else scores, padding).view(lists, -1)
        profits = functional.pad(profits / scale, padding, value=math.nan).view(lists, -1)
        return pairwise_loss(scores, profits, top, against_rest=against_rest).to(scores.dtype)

    return loss
