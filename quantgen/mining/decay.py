"""What `Library.decay` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.core.verdicts import counted

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Decay(Result):
    """What a library's alphas have added since they were found.

    Attributes:
        alphas: by name, its `gain` and `validation_gain` when it was `found`; its `later_gain` with a 95% `margin` over
            so many `dates`; and the share of the first that this has `retained`.
        daily: each one's gain on each later date.
    """

    alphas: pd.DataFrame
    daily: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        """In words: how many still add, and how much of their gain is left."""
        tested = self.alphas.dropna(subset="margin")
        if tested.empty:
            return "No alpha could be tested on dates after it was found."
        adding, harming = (int((sign * tested["later_gain"] > tested["margin"]).sum()) for sign in (1, -1))
        retained = tested["later_gain"].sum() / tested["gain"].sum()
        return (
            f"Of {counted(len(tested), 'alpha')} with later dates, {adding:,} clearly still add and {harming:,} "
            f"clearly harm. Together they retain {retained:z.0%} of their gain."
        )

    def summary(self) -> pd.DataFrame:
        """Each alpha's mean gain by year."""
        return self.daily.groupby(self.daily.index.year.rename("year")).mean().T

    def plot(self) -> "Figure":
        """Their mean gain summed over the later dates, and each one's gain before and since."""
        from quantgen.mining import plots

        return plots.decay(self.daily, self.alphas, (self.verdict, *self.notes))

    def view(self) -> View:
        return View("Alphas since they were found", labelled(self.alphas), self.notes, self.verdict, self.plot)
