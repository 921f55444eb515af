"""Torch's random state, which is global."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_HELD = threading.RLock()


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
