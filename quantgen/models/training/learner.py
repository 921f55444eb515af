"""The LightningModule that trains any task: steps, Fish, validation, early stopping and resuming."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from quantgen.errors import DataError, InputError, QuantgenError
from quantgen.models.training import batches as schedule
from quantgen.models.training.options import Training
from quantgen.models.training.task import Task
from quantgen.storage import atomic_path, check_version

_VERSION = 1


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Write tensors and plain values, nested in dicts, lists and tuples, atomically."""
    tensors: dict[str, Tensor] = {}

    def encode(value: Any) -> Any:
        if isinstance(value, Tensor):
            tensors[name := str(len(tensors))] = value.detach().cpu().contiguous().clone()
            return {"tensor": name}
        if isinstance(value, dict):  # as pairs, since an optimiser's keys are numbers
            return {"pairs": [[key, encode(item)] for key, item in value.items()]}
        return [encode(item) for item in value] if isinstance(value, list | tuple) else value

    outline = json.dumps(encode(state))
    with atomic_path(path) as temporary:
        temporary.write_bytes(save(tensors, {"version": str(_VERSION), "outline": outline}))


def read_checkpoint(path: Path) -> dict[str, Any]:
    """What `write_checkpoint` wrote, with lists for tuples."""

    def decode(value: Any) -> Any:
        if isinstance(value, dict) and "tensor" in value:
            return file.get_tensor(value["tensor"]).clone()
        if isinstance(value, dict):
            return {key: decode(item) for key, item in value["pairs"]}
        return [decode(item) for item in value] if isinstance(value, list) else value

    try:
        with safe_open(path, "pt") as file:
            check_version(path, int(file.metadata()["version"]), _VERSION)
            return decode(json.loads(file.metadata()["outline"]))
    except DataError:
        raise
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DataError(f"Cannot resume from {path}: {error}. Delete it to start this fit again.") from error


@dataclass(frozen=True)
class Batches:
    """One epoch's batches, made as they are needed."""

    task: Task
    steps: list[schedule.Step]

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Any]:
        return (self.task.domains[name][position] for name, position in self.steps)


class Learner(LightningModule):
    """One fit. Each epoch's randomness comes from the seed and its number alone, so a resumed fit ends the same.

    Args:
        weight: the target's share of the loss in a mix, else None.
    """

    def __init__(self, task: Task, options: Training, seed: int, weight: float | None) -> None:
        super().__init__()
        self.task, self.options, self.seed, self.weight = task, options, seed, weight
        self.path: Path | None = None
        torch.manual_seed(seed)
        self.network = task.build()
        self.sizes = {name: len(batches) for name, batches in task.domains.items()}
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Tensor] = {}
        self._latest: list[list[Tensor]] = []
        self._optimizer_state: dict[int, Any] | None = None
        self._round_start: list[Tensor] = []
        self._losses: list[Tensor] = []
        self._mean: list[Tensor] = []
        self._trained: list[Tensor] = []
        self._round_length = schedule.fish_round_length(self.sizes) if options.across == "fish" else 1

    def resume(self, path: Path) -> None:
        """Save to `path` after each epoch, and go on from what it holds now."""
        self.path = path
        if path.exists():
            state = read_checkpoint(path)
            self.network.load_state_dict(state["network"])
            self.history, self.best, self._latest = state["history"], state["best"], state["latest"]
            self._optimizer_state = state["optimizer"]

    @property
    def best_epoch(self) -> int:
        """Position in `history` of the best validation score: the first of equals, and NaN counts as the worst."""
        if not self.task.chooses:
            return len(self.history) - 1
        return int(np.argmax(np.nan_to_num([row["validation_score"] for row in self.history], nan=-np.inf)))

    @property
    def finished(self) -> bool:
        """Whether the epochs or the patience have run out."""
        done = len(self.history)
        return done >= self.options.epochs or (done > 0 and done - 1 - self.best_epoch >= self.options.patience)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        rate = self.options.learning_rate / self._fish_share
        # One kernel for all parameters, which Lightning cannot combine with clipping under mixed precision.
        fused = self.device.type in ("cpu", "cuda") and not self.trainer.precision.endswith("mixed")
        make = self.options.optimizer or partial(torch.optim.Adam, fused=fused)
        optimizer = make(list(self.network.parameters()), lr=rate)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise InputError(f"optimizer(parameters, lr=...) must return an Optimizer, not {type(optimizer).__name__}.")
        if self._optimizer_state is not None:
            optimizer.load_state_dict({**optimizer.state_dict(), "state": self._optimizer_state})
        return optimizer

    def train_dataloader(self) -> Batches:
        rng = np.random.default_rng([self.seed, len(self.history)])
        devices, rank = self.trainer.world_size, self.global_rank
        if self.task.target is not None and self.weight is not None:
            rounds = schedule.mix(self.sizes, rng, self.task.target, self.weight)
        elif self.options.across == "fish":
            rounds = schedule.fish(self.sizes, rng, devices)
        else:
            rounds = schedule.pooled(self.sizes, rng)
        # Every device takes as many whole rounds as the others, or they would wait for each other for ever.
        mine = [rounds[at % len(rounds)] for at in range(rank, math.ceil(len(rounds) / devices) * devices, devices)]
        return Batches(self.task, [step for steps in mine for step in steps])

    def on_train_epoch_start(self) -> None:
        entropy = [self.seed, len(self.history), self.global_rank + 1]
        torch.manual_seed(int(np.random.default_rng(entropy).integers(2**63)))
        self._losses, self._mean, self._trained = [], self._parameters_now(), list(self.network.parameters())
        self.network.train()

    def training_step(self, batch: Any, position: int) -> Tensor:
        if self.options.across == "fish" and position % self._round_length == 0:
            self._round_start = self._parameters_now()
        loss = self.task.loss(self.network, batch)
        self._losses.append(loss.detach())
        return loss

    @torch.no_grad()
    def on_train_batch_end(self, outputs: Any, batch: Any, position: int) -> None:
        rounds, unfinished = divmod(position + 1, self._round_length)
        if unfinished:
            return
        if self.options.across == "fish":
            torch._foreach_lerp_(self._trained, self._round_start, 1 - self._fish_share)
        torch._foreach_lerp_(self._mean, self._trained, 1 / rounds)

    def on_train_epoch_end(self) -> None:
        training_loss = float(self.trainer.strategy.reduce(torch.stack(self._losses).mean()))
        if not math.isfinite(training_loss):
            raise QuantgenError(
                f"The training loss became {training_loss} in epoch {len(self.history) + 1}. "
                "Lower learning_rate, and check that the network gives finite numbers."
            )
        average = self.options.average
        self._latest = [*self._latest, self._mean][-average:] if average else [self._parameters_now()]
        with self._averaged():
            # From one device, so that all stop together.
            found = self.task.validate(self.network.eval()) if self.task.chooses else (math.nan, math.nan)
            loss, score = self.trainer.strategy.broadcast(found)
            self.history.append({"training_loss": training_loss, "validation_loss": loss, "validation_score": score})
            if self.best_epoch == len(self.history) - 1:
                self.best = {name: value.cpu().clone() for name, value in self.network.state_dict().items()}
        self.log_dict(self.history[-1], sync_dist=True)
        if self.path is not None and self.trainer.is_global_zero:
            progress = {"history": self.history, "best": self.best, "latest": self._latest}
            optimizer = self.trainer.optimizers[0].state_dict()["state"]
            write_checkpoint(self.path, {"network": self.network.state_dict(), "optimizer": optimizer, **progress})
        stop = self.trainer.should_stop or self.finished
        self.trainer.should_stop = self.trainer.strategy.reduce_boolean_decision(stop, all=False)

    @property
    def _fish_share(self) -> float:
        """How much of a round's movement is kept: the paper's epsilon / S."""
        return self.options.fish_step / self._round_length if self.options.across == "fish" else 1.0

    def _parameters_now(self) -> list[Tensor]:
        return [parameter.detach().clone() for parameter in self.network.parameters()]

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        """The network with its latest epochs' mean parameters. Buffers, such as memory banks, stay the latest."""
        live = self._parameters_now()
        with torch.no_grad():
            for parameter, *values in zip(self.network.parameters(), *self._latest, strict=True):
                parameter.copy_(torch.stack([value.to(parameter.device) for value in values]).mean(dim=0))
            yield
            for parameter, value in zip(self.network.parameters(), live, strict=True):
                parameter.copy_(value)
