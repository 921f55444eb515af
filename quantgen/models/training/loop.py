"""Fitting a task's network with Lightning, quietly and one at a time."""

import hashlib
import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.strategies import Strategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException
from torch import nn

from quantgen.core.hashing import source_text
from quantgen.core.progress import progress_bar
from quantgen.errors import InputError
from quantgen.models.training.curves import LossCurves
from quantgen.models.training.learner import Learner
from quantgen.models.training.options import Training
from quantgen.models.training.processes import fit_in_processes
from quantgen.models.training.task import Task, own_random_state

_TRAINER = {
    "accelerator": "cpu",
    "logger": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "enable_checkpointing": False,
    "gradient_clip_val": 3.0,
    "gradient_clip_algorithm": "value",
    "reload_dataloaders_every_n_epochs": 1,
    "use_distributed_sampler": False,
}
# Starts of the names of Trainer options that say where a fit runs or what it shows, and not what it learns.
_INCIDENTAL = ("accelerator", "devices", "strategy", "num_nodes", "log", "enable_", "profiler", "default_root_dir")


def train(task: Task, options: Training, seed: int) -> tuple[nn.Module, LossCurves]:
    """The network of the best validation epoch, on the CPU and in evaluation mode, and how it got there."""
    with own_random_state(), quiet():
        learners = _fit_all(task, options, seed)
    scores = pd.Series([each.history[each.best_epoch]["validation_score"] for each in learners])
    chosen = learners[int(scores.fillna(-float("inf")).argmax())]
    network = chosen.network.cpu().eval()
    network.load_state_dict(chosen.best)
    tried = {each.weight: score for each, score in zip(learners, scores, strict=True) if each.weight is not None}
    epochs = pd.DataFrame(chosen.history, pd.RangeIndex(1, len(chosen.history) + 1, name="epoch"))
    return network, LossCurves(epochs, chosen.best_epoch + 1, chosen.weight, pd.Series(tried, dtype=float))


def fit_here(learner: Learner, strategy: Strategy | str = "auto") -> None:
    """Train the learner's remaining epochs in this process."""
    options = learner.options
    trainer = _trainer(options, options.epochs - len(learner.history), strategy)
    try:
        trainer.fit(learner)
    except SIGTERMException:  # its exit code is 0, which a scheduler would take for success
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as error:  # Lightning's answer to Ctrl-C, which would end a script without its cleanup
        if isinstance(error.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
    if not learner.history:
        raise InputError(f"With trainer={dict(options.trainer)} no epoch was trained.")


def _fit_all(task: Task, options: Training, seed: int) -> list[Learner]:
    """A finished learner for each of the target's weights, or a single one."""
    devices = _trainer(options, options.epochs, "auto").num_devices if options.trainer else 1
    if devices > 1 and not task.divisible:
        raise InputError(
            f"{type(task).__name__} cannot share its batches among {devices} devices. Set the trainer's devices to 1."
        )
    learners = []
    for weight in (None,) if task.target is None else task.target_weights:
        learners.append(learner := Learner(task, options, seed, weight))
        if options.checkpoint is not None:
            learner.resume(Path(options.checkpoint) / f"{_identity(learner, devices)}.safetensors")
        if devices == 1 and not learner.finished:
            fit_here(learner)
    if devices > 1 and (unfinished := [learner for learner in learners if not learner.finished]):
        fit_in_processes(unfinished, devices)
    return learners


def _trainer(options: Training, epochs: int, strategy: Strategy | str) -> Trainer:
    settings: dict[str, Any] = {**_TRAINER, **options.trainer, "strategy": strategy}
    given = settings.pop("callbacks", None) or []
    callbacks = [*(given if isinstance(given, list | tuple) else [given]), *([_Progress()] if options.progress else [])]
    try:
        return Trainer(max_epochs=epochs, callbacks=callbacks, **settings)
    except (TypeError, ValueError, MisconfigurationException) as error:
        raise InputError(f"Lightning refuses trainer={dict(options.trainer)}: {error}") from error


def _identity(learner: Learner, devices: int) -> str:
    """A name for one fit, so that many can share a folder. It may resume with more epochs, or on other hardware.

    The number of devices counts, since it is the number of batches in a step.
    """
    given = sorted(learner.options.trainer.items())
    trainer = {
        name: value
        for name, value in given
        if isinstance(value, str | int | float) and not name.startswith(_INCIDENTAL)
    }
    free: dict[str, Any] = {"epochs": 1, "patience": 1, "progress": False, "trainer": trainer}
    options = astuple(replace(learner.options, checkpoint=None, optimizer=None, **free))
    start = {name: tensor.cpu().contiguous().clone() for name, tensor in learner.network.state_dict().items()}
    layers = dict.fromkeys(type(module) for module in learner.network.modules())
    code = [source_text(layer) for layer in layers if not layer.__module__.startswith("torch.")]
    code += [source_text(optimizer)] if (optimizer := learner.options.optimizer) else []
    mix = learner.task.target, learner.weight
    text = repr((code, learner.task.fingerprint(), options, learner.seed, mix, devices, str(learner.network)))
    return hashlib.sha256(text.encode() + safetensors.torch.save(start)).hexdigest()[:24]


@contextmanager
def quiet() -> Iterator[None]:
    """Hide Lightning's announcements, and its advice about loaders and loggers that the user cannot reach."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"(pytorch_lightning|lightning_fabric)\b")
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


class _Progress(Callback):
    """One bar for the whole fit, in epochs."""

    bar: Any = None

    def on_train_start(self, trainer: Trainer, learner: Any) -> None:
        stage = "Training" if learner.task.chooses else "Training on all dates"
        self.bar = progress_bar(
            desc=stage if learner.weight is None else f"{stage}, target weight {learner.weight:g}",
            total=learner.options.epochs,
            initial=len(learner.history),
            bar_format="{l_bar}{bar}| epoch {n:.1f} of at most {total} [{elapsed}<{remaining}{postfix}]",
            show=trainer.is_global_zero,
        )

    def on_train_batch_start(self, trainer: Trainer, learner: Any, batch: Any, position: int) -> None:
        if position == 0 and learner.history and learner.task.chooses:
            self.bar.set_postfix_str(f"validation score {learner.history[-1]['validation_score']:.4f}", refresh=False)
        self.bar.update(len(learner.history) + position / trainer.num_training_batches - self.bar.n)

    def on_train_end(self, *_: Any) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
