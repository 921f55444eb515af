"""The network's task for the training loop: log-loss on the direction, and squared error on the size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from quantgen.core.hashing import digest_of
from quantgen.errors import InputError, listing
from quantgen.models.price_formation.inputs import runs
from quantgen.models.price_formation.settings import Settings
from quantgen.models.price_formation.steps import Steps
from quantgen.models.training.task import Task

_WINDOW = 64  # moves that gradients flow back through, where the history is not limited
_MOVES_PER_BATCH, _FEWEST_BATCHES = 1024, 30
_LARGEST_MOVE = 8  # usual moves; a jump past that is no lesson


@dataclass(frozen=True)
class Windows(Sequence):
    """Batches of windows. `batches` holds each one's first and last-plus-one steps; a short one is padded."""

    steps: Steps
    batches: list[np.ndarray]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, position: Any) -> Any:
        first, stop = self.batches[position].T[..., None]
        rows = first + np.arange((stop - first).max())
        inside, rows = rows < stop, np.minimum(rows, stop - 1)
        changes = np.where(inside, self.steps.changes[rows], np.nan)
        return tuple(map(torch.from_numpy, (self.steps.inputs[rows], changes, self.steps.units[rows])))


class NextMove(Task):
    """The epoch is chosen on the share of the validation steps' losses that it removes. A domain is a symbol."""

    divisible = True

    def __init__(self, build: Callable[[], nn.Module], train: Steps, validation: Steps, model: Settings) -> None:
        self.target, self.target_weights = model.target, model.target_weights
        by_symbol = model.target is not None or model.training.across == "fish"
        self._build, self._train, self._settings = build, train, repr((model.history, by_symbol))
        self._usual_move = float(np.sqrt(np.nanmean(np.square(train.changes))))
        length = model.history or _WINDOW
        windows = np.array(
            [
                (at, min(at + length, run.stop))
                for run in runs(train.starts)
                for at in range(run.start, run.stop, length)
            ]
        )
        # A stretch in which the mid stands still says nothing of its direction, and much of its size.
        teaches = ~np.isnan(train.changes) if model.size else train.labels != 0
        windows = windows[np.logical_or.reduceat(teaches, windows[:, 0])]
        windows = np.random.default_rng(model.seed).permutation(windows)
        # Scarce data gets smaller batches, or a stock's own model would stop before it had learned.
        size = max(1, min(_MOVES_PER_BATCH // length, len(windows) // _FEWEST_BATCHES))
        names = train.symbols[windows[:, 0]] if by_symbol else np.full(len(windows), "all")
        groups = {str(name): windows[names == name] for name in np.unique(names)}
        self.domains = {
            name: Windows(train, np.array_split(group, max(1, len(group) // size))) for name, group in groups.items()
        }
        if by_symbol and len(groups) < 2:
            option = "across='fish'" if model.target is None else f"target={model.target!r}"
            raise InputError(f"{option} needs several symbols to train on.")
        if model.target is not None:
            validation = validation.take(validation.symbols == model.target)
            if model.target not in groups or not validation.labels.any():
                raise InputError(
                    f"target={model.target!r} needs moves to train and to validate on. There are {listing(groups)}."
                )
        self._validation = validation

    def build(self) -> nn.Module:
        return self._build()

    def loss(self, network: nn.Module, batch: Any) -> Tensor:
        inputs, changes, units = batch
        return torch.stack(self._losses(network(inputs)[0], changes, units)).sum()

    def validate(self, network: Any) -> tuple[float, float]:
        steps = self._validation
        outputs = torch.from_numpy(network.outputs(steps.inputs, steps.starts)[0])
        known = torch.from_numpy(steps.changes), torch.from_numpy(steps.units)
        losses, blind = (np.array(self._losses(each, *known)) for each in (outputs, 0 * outputs))
        return float(losses.sum()), float((1 - losses / blind).mean())

    def _losses(self, outputs: Tensor, changes: Tensor, units: Tensor) -> list[Tensor]:
        known, changes = changes.isfinite(), changes.nan_to_num()
        labels = changes.sign()
        losses = [_mean(nn.functional.softplus(-labels * outputs[..., 0]), labels != 0)]
        if outputs.shape[-1] > 1:
            misses = outputs[..., 1] * units / self._usual_move
            misses = misses - (changes / self._usual_move).clamp(-_LARGEST_MOVE, _LARGEST_MOVE)
            losses.append(_mean(misses.square(), known))
        return losses

    def fingerprint(self) -> str:
        arrays = [(each.inputs, each.changes, each.starts, each.books) for each in (self._train, self._validation)]
        return digest_of([self._settings, *arrays[0], *arrays[1]])


def _mean(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).sum() / counted.sum().clamp(min=1)


def log_losses(odds: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Minus the log of the probability given to what happened; NaN without a label or a forecast."""
    with np.errstate(invalid="ignore"):
        return np.where(labels != 0, np.logaddexp(0, -labels * odds), np.nan)
