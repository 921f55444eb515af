"""What the verifier is asked, and what it finds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from quantgen.charts.display import Shown

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

SCORES = ["factuality", "deduction", "consistency", "score"]


class Case(NamedTuple):
    """Documents of one line each, reasoning and a stance. `relevant` are the documents about the stock in question."""

    evidence: tuple[str, ...]
    reasoning: str
    stance: int
    relevant: tuple[str, ...]


class Finding(NamedTuple):
    """One statement of fact: its support from 0 to 1, the closest evidence, and its numbers that the evidence lacks."""

    claim: str
    support: float
    evidence: str
    unsupported_numbers: str


@dataclass(frozen=True, repr=False)
class Verdict(Shown):
    """Three scores from 0 to 1. They are NaN where a language model as the judge gave no usable reply.

    Attributes:
        factuality: whether the evidence supports the reasoning.
        deduction: whether the decision follows from the reasoning.
        consistency: whether the decision agrees with the evidence.
    """

    factuality: float
    deduction: float
    consistency: float
    _findings: tuple[Finding, ...] = ()

    @property
    def score(self) -> float:
        """The mean of the three. It forgives: invented reasons for a sound decision can score 2/3."""
        return (self.factuality + self.deduction + self.consistency) / 3

    @property
    def claims(self) -> pd.DataFrame:
        """Each statement of fact: `claim`, `support`, the closest `evidence`, and its `unsupported_numbers`."""
        return pd.DataFrame(list(self._findings), columns=list(Finding._fields))

    @property
    def notes(self) -> tuple[str, ...]:
        """Why there are no claims, where there are none."""
        if math.isnan(self.score):
            return ("The judge gave no usable reply.",)
        return () if self._findings else ("The reasoning states no fact, so its factuality is 0.",)

    def summary(self) -> pd.Series:
        """The three scores and their mean."""
        return pd.Series({name: getattr(self, name) for name in SCORES})

    def plot(self) -> "Figure":
        """The scores beside the support for each claim."""
        from quantgen.charts import reasoning

        return reasoning.verdict(
            self.summary(), self.claims.set_index("claim")["support"], "Checked reasoning", self.notes
        )

    def _shown(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        title = ", ".join(f"{name} {getattr(self, name):.2f}" for name in SCORES)
        return title, self.claims.round(2) if self._findings else self.summary().to_frame(""), self.notes
