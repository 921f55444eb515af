"""Why a trader has their score: what each measure adds to a typical trader's, in plain words."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantgen.core.display import Result, View
from quantgen.traders.trailing import EXPOSURE, measure_of

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

CHANCE, PACE = "chance of trading in the coming period", "trades in their last period"
_MOST = 3
_WORDS = {
    "trades": "trades so far",
    "stake": "stake",
    "profit": "profit a trade",
    "volatility": "swing of profit",
    "sharpe": "profit over its swing",
    "win_rate": "share of trades won",
    "profit_rate": "profit as a share of stake",
    "hours_between": "hours between trades",
    "hours_held": "hours a trade is held",
    "short_share": "share of trades that are short",
    EXPOSURE: "open positions",
}
_SHARES = ("win_rate", "profit_rate", "short_share", CHANCE)


@dataclass(frozen=True, eq=False, repr=False)
class TraderExplanation(Result):
    """One trader's score as a typical trader's plus what each measure contributes. It describes the model, not causes.

    Attributes:
        contributions: by measure, largest first: its `value` and the `typical` one as text, and its signed
            `contribution`, in the units of the score.
    """

    trader: str
    rank: int
    score: float
    typical_score: float
    contributions: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        """In words: the score, and what raises and lowers it most."""
        text = f"The score is {_amount(self.score)}, and a typical trader's is {_amount(self.typical_score)}."
        for verb, sign in (("raised", 1), ("lowered", -1)):
            rows = self.contributions[sign * self.contributions["contribution"] > 0].head(1)
            text += "".join(f" It is {verb} most by {_reason(*row[:3])}." for row in rows.itertuples())
        return text

    def summary(self) -> pd.DataFrame:
        """The `contributions`."""
        return self.contributions.copy()

    def plot(self) -> "Figure":
        """A bar for each contribution."""
        from quantgen.traders import plots

        return plots.contributions(self.contributions, self._title(), self.notes)

    def view(self) -> View:
        table = self.contributions.assign(contribution=self.contributions["contribution"].map(_signed))
        return View(self._title(), table.rename_axis(None), self.notes, self.verdict, self.plot)

    def _title(self) -> str:
        return f"Trader {self.trader}, ranked {self.rank:,}"


@dataclass(frozen=True, eq=False)
class Drivers:
    """The contributions to some rows' scores.

    A measure's look-backs change together, since each alone would be covered by the others. Measures interact, so each
    gets the mean of its steps on the way from typical to actual values, in one order and in the reverse.

    Attributes:
        typical: the value of each column that plays a part.
        trailing: whether the names are those of `qg.traders.features`.
    """

    features: pd.DataFrame
    typical: Mapping[str, Any]
    trailing: bool
    score: Callable[[pd.DataFrame], np.ndarray]

    @cached_property
    def families(self) -> list[list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.typical:
            found.setdefault(measure_of(name) if self.trailing else name, []).append(name)
        return list(found.values())

    @cached_property
    def typical_scores(self) -> np.ndarray:
        return self._with_typical(self.families)

    @cached_property
    def contributions(self) -> np.ndarray:
        """Rows x families. They sum to the score less the typical one."""
        actual, steps = self._with_typical([]), []
        for order in (self.families, self.families[::-1]):
            between = [self._with_typical(order[done:]) for done in range(1, len(order))]
            steps.append(np.diff([self.typical_scores, *between, actual], axis=0))
        return (steps[0] + steps[1][::-1]).T / 2

    def table(self, row: int) -> pd.DataFrame:
        """`TraderExplanation.contributions`, without those of 0."""
        sizes = np.abs(self.contributions[row])
        chosen = [each for each in np.argsort(-sizes, kind="stable") if sizes[each] > 1e-9 * sizes.max()]
        cells = [(*self._described(row, each), self.contributions[row, each]) for each in chosen]
        return pd.DataFrame(cells, columns=["measure", "value", "typical", "contribution"]).set_index("measure")

    def lines(self) -> list[str]:
        """For each row, the measures that raise its score most."""
        return [
            "; ".join(_reason(*self._described(row, each)) for each in np.argsort(-adds)[:_MOST] if adds[each] > 0)
            or "nothing stands out"
            for row, adds in enumerate(self.contributions)
        ]

    def _with_typical(self, families: list[list[str]]) -> np.ndarray:
        return self.score(self.features.assign(**{name: self.typical[name] for names in families for name in names}))

    @cached_property
    def _values(self) -> dict[str, np.ndarray]:
        return {name: self.features[name].to_numpy() for name in self.typical}

    def _described(self, row: int, family: int) -> tuple[str, str, str]:
        """The words, value and typical one of a family's longest look-back, or of a shorter that stands out more."""
        *others, name = self.families[family]
        for other in others[::-1]:
            gaps = [abs(self._values[each][row] - self.typical[each]) for each in (other, name)]
            name = other if gaps[0] > 3 * gaps[1] else name
        is_share = (measure_of(name) if self.trailing else name) in _SHARES
        value, typical = (_shown(each, is_share) for each in (self._values[name][row], self.typical[name]))
        return _in_words(name) if self.trailing else name, value, typical


def _in_words(name: str) -> str:
    measure = measure_of(name)
    stem = measure.removesuffix("_given").removesuffix("_other")
    words = _WORDS.get(measure) or (stem.replace("_", " ") + " as the log gives it" * (stem != measure))
    if measure == name:
        return words
    lookback = name.removeprefix(f"{measure}_")
    return f"{words} on the last trade" if lookback == "1" else f"{words} over the last {lookback} trades"


def _reason(words: str, value: str, typical: str) -> str:
    return f"{words}: {value} (typical {typical})"


def _shown(value: Any, is_share: bool) -> str:
    if isinstance(value, str) or pd.isna(value):
        return value if isinstance(value, str) else "missing"
    return f"{_amount(100 * value)}%" if is_share else _amount(value)


def _amount(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:z.3g}"


def _signed(value: float) -> str:
    return "+" * (value > 0) + _amount(value)
