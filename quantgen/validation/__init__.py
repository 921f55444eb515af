"""Sweeps, the record of trials, walk-forward, cross-validation and the generalisation matrix."""

from quantgen.validation.cross_market import Generalization, generalization
from quantgen.validation.cross_validation import cross_validate
from quantgen.validation.heat_maps import plot_sweep
from quantgen.validation.study import Study
from quantgen.validation.sweeps import sweep
from quantgen.validation.tuned import Tuned
from quantgen.validation.walk_forward import WalkForward

__all__ = ["Generalization", "Study", "Tuned", "WalkForward", "cross_validate", "generalization", "plot_sweep", "sweep"]
