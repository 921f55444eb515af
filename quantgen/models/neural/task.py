"""The task that every network of returns is trained on: a date's windows in, its ranked returns out."""

import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from quantgen.core.hashing import source_text
from quantgen.errors import InputError, check_call, check_choice
from quantgen.models.domains import Domain
from quantgen.models.training.task import Task

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From one date's scores, labels and weights, for the stocks that have a label, to the number to minimise."""


def squared_error(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The weighted mean squared error."""
    return (weights * (scores - labels).square()).mean()


def correlation_loss(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """1 less the weighted correlation, times the mean weight. Unlike squared error, it spends nothing on scale."""
    pair = torch.stack([scores.to(labels.dtype), labels])
    shares = weights / weights.sum()
    pair = pair - pair @ shares[:, None]
    moments = (pair * shares) @ pair.T
    return weights.mean() * (1 - moments[0, 1] * (moments[0, 0] * moments[1, 1] + 1e-8).rsqrt())


LOSSES = {"correlation": correlation_loss, "mse": squared_error}


def weighing(loss: str | Callable) -> Loss:
    """A loss by its name, or the user's. One that needs only scores and labels, as torch's do, gets no weights."""
    if not callable(loss):
        check_choice("loss", loss, list(LOSSES))
        return LOSSES[loss]
    if isinstance(loss, type):
        raise InputError(f"loss takes an instance, not its class: write {loss.__name__}().")
    function = getattr(loss, "forward", loss)
    parameters = list(inspect.signature(function).parameters.values())
    if len(parameters) > 2 and (parameters[2].default is parameters[2].empty or parameters[2].name == "weights"):
        check_call(function, "loss is called with scores, labels and weights", 0, 0, 0)
        return loss
    check_call(function, "loss is called with scores and labels, and weights if it takes them", 0, 0)
    return partial(_unweighted, loss)


def _unweighted(loss: Callable, scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return loss(scores, labels)


class Feed(Protocol):
    """One panel as a network's arguments."""

    def __call__(self, row: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """The positions of the symbols to score on that date, and the arguments for them."""


@dataclass(frozen=True)
class Days(Sequence):
    """A batch for each of `rows`: the network's arguments, labels and weights.

    A stock without a label stays in the batch. Leaving it out would tell the others that it is about to be suspended.
    """

    feed: Feed
    domain: Domain
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, position: Any) -> Any:
        row = self.rows[position]
        columns, arguments = self.feed(row)
        labels, weights = self.domain.labels[row, columns], self.domain.unit_weights[row, columns]
        return tuple(map(torch.from_numpy, arguments)), torch.from_numpy(labels), torch.from_numpy(weights)


class Ranking(Task):
    """A loss on each date's ranks, with the epoch chosen on mean daily RankIC.

    Args:
        judges: the domains whose validation dates choose. Without any, the last epoch is kept.
        settings: text that tells this model from others on the same data.
    """

    divisible = True

    def __init__(
        self,
        build: Callable[[], nn.Module],
        domains: Sequence[Domain],
        feeds: Mapping[str, Feed],
        judges: Sequence[Domain],
        loss: str | Callable,
        settings: str,
    ) -> None:
        self._build, self._feeds, self._judges, self._settings = build, feeds, judges, settings
        self._loss, self.chooses = weighing(loss), bool(judges)
        self._loss_text = source_text(loss) if callable(loss) else loss
        self.domains = {each.name: Days(feeds[each.name], each, each.train) for each in domains if len(each.train)}

    def build(self) -> nn.Module:
        return self._build()

    def loss(self, network: nn.Module, batch: Any) -> Tensor:
        arguments, labels, weights = batch
        return self._of_known(forward(network, arguments), labels, weights)

    @torch.no_grad()
    def validate(self, network: nn.Module) -> tuple[float, float]:
        losses, rank_ics = [], []
        for domain in (each for each in self._judges if len(each.validation)):
            rows = domain.validation
            scores = predict(network, self._feeds[domain.name], rows, len(domain.panel.symbols))
            days = zip(scores.astype(np.float32), domain.labels[rows], domain.unit_weights[rows], strict=True)
            losses += [float(self._of_known(*map(torch.from_numpy, day))) for day in days]
            rank_ics.append(domain.rank_ic(scores, rows))
        # Equal scores have no RankIC, and no skill.
        return float(np.mean(losses)), float(np.nan_to_num(np.concatenate(rank_ics)).mean())

    def _of_known(self, scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        known = labels.isfinite().nonzero()[:, 0]
        loss = self._loss(*(each.index_select(0, known) for each in (scores, labels, weights)))
        if not isinstance(loss, Tensor) or loss.ndim:
            found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise InputError(f"The loss must return one number as a tensor, not {found}.")
        return loss

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self._settings, self._loss_text, list(self.domains))).encode())
        validation = [Days(self._feeds[each.name], each, each.validation) for each in self._judges]
        for days in [*self.domains.values(), *validation]:
            for arguments, *targets in days:
                digest.update(b"".join(tensor.numpy().tobytes() for tensor in (*arguments, *targets)))
            digest.update(b"end of days")
        return digest.hexdigest()


@torch.no_grad()
def predict(network: nn.Module, feed: Feed, rows: np.ndarray, symbols: int) -> np.ndarray:
    """Scores of `rows` x symbols. Each date is computed alone, so its scores never depend on the other rows."""
    scores, like = np.full((len(rows), symbols), np.nan), next(network.parameters())
    for position, row in enumerate(rows):
        columns, arguments = feed(row)
        if len(columns):
            tensors = [torch.from_numpy(argument).to(like) for argument in arguments]
            scores[position, columns] = forward(network, tensors).double().cpu().numpy()
    return scores


def forward(network: nn.Module, arguments: Sequence[Tensor]) -> Tensor:
    """One score for each stock. Any other shape would broadcast against the labels, and train on nonsense."""
    scores, stocks = network(*arguments), len(arguments[0])
    if not isinstance(scores, Tensor) or scores.shape not in ((stocks,), (stocks, 1)):
        returned = f"shape {tuple(scores.shape)}" if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
        raise InputError(
            f"{type(network).__name__} returned {returned} for windows of shape {tuple(arguments[0].shape)} "
            f"(stocks, bars, inputs). It must return one score for each stock: ({stocks},) or ({stocks}, 1)."
        )
    return scores.reshape(stocks)
