"""The one training loop: `loop.train` fits any `task.Task`. Its options load no torch."""

from quantgen.models.training.options import Training

__all__ = ["Training"]
