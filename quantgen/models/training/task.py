"""What a model hands to the training loop."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed, nn

_HELD = threading.RLock()


class Task(ABC):
    """A network, its batches and its loss. The loop never looks inside a batch: it only moves tensors to the device.

    Attributes:
        domains: the training batches of each domain. A sequence may make its batches when they are asked for.
        target: the domain to weight a mix towards, if any. `validate` then scores it alone.
        target_weights: its shares of the loss to try.
        divisible: whether several processes may share the batches. Each works on a copy of the task, of which nothing
            comes back, so `loss` must keep no records in it.
        chooses: False trains for all the epochs and keeps the last, without calling `validate`.
    """

    domains: Mapping[str, Sequence[Any]]
    target: str | None = None
    target_weights: Sequence[float] = ()
    divisible: bool = False
    chooses: bool = True

    @abstractmethod
    def build(self) -> nn.Module:
        """A new network. The loop has seeded torch."""

    @abstractmethod
    def loss(self, network: nn.Module, batch: Any) -> Tensor:
        """The number to minimise on one training batch."""

    @abstractmethod
    def validate(self, network: nn.Module) -> tuple[float, float]:
        """The loss on the validation data, and the score that picks the epoch: higher is better."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Text that changes with the model's settings and data, so that no other fit resumes from this one."""


class SharedState(nn.Module):
    """A module whose buffers learn without gradients. Every process of a fit must change them by the same `total`."""

    shared = False

    def total(self, change: Tensor) -> Tensor:
        """`change`, summed in place over the processes of the fit. Each must call this at every step."""
        if self.shared:
            distributed.all_reduce(change)
        return change


@contextmanager
def own_random_state() -> Iterator[None]:
    """Have the random state to oneself, so that fits on threads run one at a time, and leave it as it was."""
    with _HELD, torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):
        strict, lenient = (
            torch.are_deterministic_algorithms_enabled(),
            torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        try:
            yield
        finally:
            if torch.are_deterministic_algorithms_enabled() != strict:  # Trainer(deterministic=True) sets it for good
                torch.use_deterministic_algorithms(strict, warn_only=lenient)
