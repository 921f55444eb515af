"""Sweeps over the parameters of a strategy."""

from quantgen.validation.sweeps import sweep

__all__ = ["sweep"]
