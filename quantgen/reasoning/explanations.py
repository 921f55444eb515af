"""One decision of an analyst, with its evidence, reasons and scores."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from quantgen.data.panel import describe_time
from quantgen.errors import InputError
from quantgen.reasoning.pages import Sections, html_page, text_page
from quantgen.reasoning.verdicts import Verdict

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """One decision.

    Attributes:
        evidence: by `number`, its `kind`, when it was `published`, its `text`, and whether it was `cited`.
        summaries: by kind of evidence.
        verdict: the verifier's, or None for an abstention or without a judge.
    """

    symbol: str
    date: pd.Timestamp
    decision: str
    reasoning: str
    evidence: pd.DataFrame
    summaries: pd.Series
    verdict: Verdict | None
    notes: tuple[str, ...]

    def summary(self) -> pd.Series:
        """The decision, its reasons and its scores."""
        scores = {} if self.verdict is None else self.verdict.summary()
        return pd.Series({"decision": self.decision, "reasoning": self.reasoning, **scores}, dtype=object)

    def plot(self) -> "Figure":
        """The verifier's scores beside the support for each claim."""
        from quantgen.charts import reasoning

        if self.verdict is None:
            raise InputError(f"There are no scores to plot for {self._title()}, as it was not verified.")
        supports = self.verdict.claims.set_index("claim")["support"]
        return reasoning.verdict(self.verdict.summary(), supports, self._title(), self.notes)

    def __repr__(self) -> str:
        return text_page(self._title(), self._sections(), self.notes)

    def _repr_html_(self) -> str:
        return html_page(self._title(), self._sections(), self.notes)

    def _title(self) -> str:
        return f"{self.symbol} on {describe_time(self.date)}: {self.decision}"

    def _sections(self) -> Sections:
        cited = self.evidence["cited"].map({True: "cited", False: ""})
        sections = {
            "Evidence": self.evidence.assign(cited=cited).reset_index(),
            "Summaries": self.summaries.reset_index(),
            "Reasons": pd.DataFrame({"reason": self.reasoning.splitlines()}),
        }
        if self.verdict is not None:
            sections |= {"Scores": self.verdict.summary().round(2).rename_axis("check").reset_index(name="score")}
            sections |= {"Claims": self.verdict.claims.round(2)}
        return sections
