"""Sweeps, the record of trials, walk-forward, cross-validation and the generalisation matrix."""

from quantgen.validation.combinatorial import cross_validate
from quantgen.validation.matrices import Generalization
from quantgen.validation.studies import Study
from quantgen.validation.sweeps import sweep
from quantgen.validation.transfers import generalization
from quantgen.validation.walking import WalkForward

__all__ = ["Generalization", "Study", "WalkForward", "cross_validate", "generalization", "sweep"]
