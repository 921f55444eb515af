"""Explained stock selection whose reasoning is checked against its evidence (MarketSenseAI and Trade-R1)."""

from quantgen.reasoning.analyses import Analysis
from quantgen.reasoning.analyst import Analyst
from quantgen.reasoning.evidence import Evidence
from quantgen.reasoning.lessons import assess, examples
from quantgen.reasoning.portfolios import vote_weights
from quantgen.reasoning.rewards import dynamic_effect_reward, fixed_effect_reward, market_reward, reward_function
from quantgen.reasoning.simulation import simulate
from quantgen.reasoning.tuning import train
from quantgen.reasoning.verdicts import Verdict
from quantgen.reasoning.verification import verify

__all__ = [
    "Analysis",
    "Analyst",
    "Evidence",
    "Verdict",
    "assess",
    "dynamic_effect_reward",
    "examples",
    "fixed_effect_reward",
    "market_reward",
    "reward_function",
    "simulate",
    "train",
    "verify",
    "vote_weights",
]
