"""Formulas, feature sets, factor evaluation and the look-ahead check."""

from quantgen.alpha.formula import Formula
from quantgen.alpha.lookahead import LookaheadCheck, check_lookahead
from quantgen.alpha.signals import Signal

__all__ = ["Formula", "LookaheadCheck", "Signal", "check_lookahead"]
