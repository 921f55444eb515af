"""Formulas, feature sets, factor evaluation and the look-ahead check."""

from quantgen.alpha.breakdowns import correlations, ic_by_group, ic_by_lag
from quantgen.alpha.evaluation import evaluate, rank_ic
from quantgen.alpha.features import FeatureSet, alpha158, alpha360
from quantgen.alpha.formula.engine import Formula
from quantgen.alpha.lookahead import LookaheadCheck, check_lookahead
from quantgen.alpha.purging import purged_splits
from quantgen.alpha.ready_scores import Scores
from quantgen.alpha.result import Evaluation, Evaluations
from quantgen.alpha.signals import Signal

__all__ = [
    "Evaluation",
    "Evaluations",
    "FeatureSet",
    "Formula",
    "LookaheadCheck",
    "Scores",
    "Signal",
    "alpha158",
    "alpha360",
    "check_lookahead",
    "correlations",
    "evaluate",
    "ic_by_group",
    "ic_by_lag",
    "purged_splits",
    "rank_ic",
]
