"""Alphas that add to what you have, found by search or with a language model. See docs/guide/mining.md."""

from quantgen.mining.candidates import Alpha
from quantgen.mining.decay import Decay
from quantgen.mining.holdout import MiningReport
from quantgen.mining.library import Library
from quantgen.mining.pipeline import mine
from quantgen.mining.result import MiningResult

__all__ = ["Alpha", "Decay", "Library", "MiningReport", "MiningResult", "mine"]
