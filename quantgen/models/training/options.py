"""The options of the training loop."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from quantgen.errors import InputError, check_call, check_choice, check_number
from quantgen.models.model import brief

# Trainer options that the loop sets itself, and what to use instead.
_RESERVED = {
    "max_epochs": "epochs=",
    "enable_checkpointing": "checkpoint=",
    "reload_dataloaders_every_n_epochs": "across=",
    "use_distributed_sampler": "across=",
}
# These differ only in how Lightning would start the processes, which the loop does itself.
_STRATEGIES = ("auto", "ddp", "ddp_spawn", "ddp_fork", "ddp_notebook")


@dataclass(frozen=True, kw_only=True, repr=False)
class Training:
    """How a network is fitted. docs/guide/training.md has the details.

    Attributes:
        epochs: the most passes over the training data.
        patience: stop after this many epochs without a better validation score. The best epoch is kept.
        learning_rate: the optimiser's. Fish's inner steps are scaled so that this stays the effective rate.
        optimizer: by default Adam. Any function that is called as `optimizer(parameters, lr=rate)`, such as
            `functools.partial(torch.optim.AdamW, weight_decay=0.1)`. It is saved by name.
        average: validate and keep the mean of the weights over every step of this many latest epochs. 0 takes the
            last step's weights, which on noisy data depend much on the last few batches.
        across: how domains are combined: "pooled" or "fish". To favour one of them, give the model a `target`.
        fish_step: for "fish", how far the weights move towards the mean of a round's inner steps (the paper's epsilon).
        checkpoint: a folder to save to after each epoch. The same fit, started again, resumes from it.
        progress: show a progress bar once a fit has taken a second.
        trainer: options for Lightning's `Trainer`, such as `{"accelerator": "gpu"}`, or `{"devices": 2}` for DDP.
    """

    epochs: int = 20
    patience: int = 3
    learning_rate: float = 2e-3
    optimizer: Callable[..., Any] | None = None
    average: int = 1
    across: str = "pooled"
    fish_step: float = 1.0
    checkpoint: str | Path | None = None
    progress: bool = True
    trainer: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name in ("epochs", "patience"):
            check_number(name, getattr(self, name), at_least=1, whole=True)
        check_number("average", self.average, at_least=0, whole=True)
        check_number("learning_rate", self.learning_rate, above=0)
        check_number("fish_step", self.fish_step, above=0, at_most=1)
        check_choice("across", self.across, ("pooled", "fish"))
        if self.optimizer is not None:
            if not callable(self.optimizer) or "lr" in getattr(self.optimizer, "keywords", {}):
                raise InputError("optimizer is a class such as torch.optim.AdamW, and its rate is learning_rate=.")
            check_call(self.optimizer, "An optimizer is called as optimizer(parameters, lr=rate)", [], lr=1.0)
        if not isinstance(self.trainer, Mapping):
            raise InputError(f"trainer must be a dict of Trainer options, not {type(self.trainer).__name__}.")
        for name in _RESERVED.keys() & self.trainer.keys():
            raise InputError(f"The training loop sets the Trainer's {name} itself. Use Training's {_RESERVED[name]}.")
        if self.trainer.get("strategy", "auto") not in _STRATEGIES or self.trainer.get("num_nodes", 1) != 1:
            raise InputError(
                f"trainer={dict(self.trainer)} is not supported. Several devices of one machine train by DDP: give "
                "devices=, and leave out strategy= and num_nodes=."
            )
        object.__setattr__(self, "trainer", dict(self.trainer))

    def portable(self) -> "Training":
        """What a saved model keeps: not the checkpoint folder, callbacks or loggers."""
        plain = {name: value for name, value in self.trainer.items() if isinstance(value, str | int | float)}
        return replace(self, checkpoint=None, trainer=plain)

    def __repr__(self) -> str:
        usual = vars(Training())
        changed = (
            f"{name}={brief(value) if callable(value) else repr(value)}"
            for name, value in vars(self).items()
            if value != usual[name]
        )
        return f"Training({', '.join(changed)})"


def check_training(training: object, target: str | None = None) -> None:
    """Refuse anything but a `Training` that suits a model with this `target`."""
    if not isinstance(training, Training):
        raise InputError(f"training must be a qg.models.Training(...), not {type(training).__name__}.")
    if target is not None and training.across == "fish":
        raise InputError(f"target={target!r} favours one domain, and across='fish' treats all alike. Choose one.")
