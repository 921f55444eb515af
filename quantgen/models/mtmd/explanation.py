"""What one date's scores of an MTMD drew on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from quantgen.core.display import Result, View
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, suggestion

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Result):
    """One date's scores, opened up. Every table has a row for each scored symbol, best score first.

    Attention says where the network looked, not that the score would change without it.

    Attributes:
        parts: the `predefined`, `hidden` and `individual` forecasts and the constant `bias`, which sum to the score.
        concepts: attention over the predefined concepts: its own, or in the released form all.
        hidden_concepts: attention over the hidden concepts, each named after the stock that it formed around.
        slots: attention over memory slots, by `bank` and `slot`. It has no columns without memory.
    """

    date: pd.Timestamp
    parts: pd.DataFrame
    concepts: pd.DataFrame
    hidden_concepts: pd.DataFrame
    slots: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        """In words: the part that does most to tell the symbols apart."""
        scores = self.parts.sum(axis=1)
        if not scores.var() > 0:
            return "The scores do not differ from symbol to symbol."
        shares = self.parts.apply(scores.cov) / scores.var()
        return f"The {shares.idxmax()} part makes {shares.max():.0%} of the differences between the scores."

    def summary(self) -> pd.DataFrame:
        """Each symbol's score, the parts that add up to it, and the concepts and slots that it attended to most."""
        table = self.parts.copy()
        table.insert(0, "score", self.parts.sum(axis=1))
        for name, attention in self._attention().items():
            table[name], table[f"{name}_weight"] = attention.idxmax(axis=1), attention.max(axis=1)
        return table

    def plot(self, symbol: str | None = None) -> "Figure":
        """One symbol's score by part, and its heaviest concepts and slots. By default the best-scored symbol."""
        from quantgen.models import plots

        symbol = self.parts.index[0] if symbol is None else symbol
        if symbol not in self.parts.index:
            hint = suggestion(symbol, self.parts.index)
            raise InputError(f"{symbol!r} has no score on {describe_time(self.date)}.{hint}")
        weights = {name.replace("_", " "): table.loc[symbol] for name, table in self._attention().items()}
        title = f"What {symbol}'s score of {self.parts.loc[symbol].sum():.3f} on {describe_time(self.date)} drew on"
        return plots.attention(self.parts.loc[symbol], weights, title, self.notes)

    def view(self) -> View:
        table = self.summary().head(10).round(4).rename(columns=lambda name: name.replace("_", " ").capitalize())
        return View(f"{self._title()}, best first", table, self.notes, self.verdict, self.plot)

    def _title(self) -> str:
        return f"Scores of {len(self.parts):,} symbols on {describe_time(self.date)}"

    def _attention(self) -> dict[str, pd.DataFrame]:
        banks = {f"{bank}_slot": self.slots[bank] for bank in self.slots.columns.unique("bank")}
        tables = {"concept": self.concepts, "hidden_concept": self.hidden_concepts, **banks}
        return {name: table for name, table in tables.items() if not table.empty}
