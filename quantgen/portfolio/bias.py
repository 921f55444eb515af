"""The bias test of a risk model: returns over their forecast deviation should have a deviation of 1."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantgen.alpha.formula.engine import members
from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.core.verdicts import in_words
from quantgen.data import Panel
from quantgen.data.panel import describe_time
from quantgen.errors import DataError

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# From a bar and some columns to loadings (factors x names) and specific variances, for the next bar's returns.
Forecaster = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]

_DRAWS, _HELD_SHARE = 20, 0.2
_KINDS = {"random long": _DRAWS, "random active": _DRAWS, "optimised active": _DRAWS, "minimum variance": 1}
_WINDOW = 63


@dataclass(frozen=True, eq=False, repr=False)
class BiasTest(Result):
    """How a risk model's forecasts held. A bias of 1.2 means that risk was 20% more than forecast.

    The books: a random fifth of the members, in equal weights; the same less all members; the dollar-neutral book that
    is best for random forecasts; and the fully invested one of least variance. The last two may be short.

    Attributes:
        scores: dates x (kind, draw): the return into each date, over the deviation that was forecast for it.
    """

    name: str
    scores: pd.DataFrame
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        """In words: the kinds of book whose risk was clearly more, or less, than forecast."""
        table = self.summary()
        excess = table["bias"] - 1
        sides = {"understated": excess > table["margin"], "overstated": excess < -table["margin"]}
        found = [
            f"{word} the risk of {in_words(table.index[which])} books" for word, which in sides.items() if which.any()
        ]
        span = f"risk was {table['bias'].min():.2f} to {table['bias'].max():.2f} times the forecast"
        return f"The model {', and '.join(found) or 'held, within its margin, for every kind of book'}: {span}."

    def summary(self) -> pd.DataFrame:
        """By kind of book: the mean `bias`, its `lowest` and `highest` draw, and one draw's 95% `margin`."""
        squares = self.scores**2
        biases = np.sqrt(squares.mean())
        margins = 1.96 * squares.std() / np.sqrt(squares.count()) / (2 * biases)
        table = biases.groupby(level=0, sort=False).agg(bias="mean", lowest="min", highest="max")
        return table.assign(margin=margins.groupby(level=0).mean(), bars=len(self.scores))

    def plot(self) -> "Figure":
        """Each kind's bias over a trailing window."""
        from quantgen.portfolio.plots import rolling_bias

        window = max(min(_WINDOW, len(self.scores) // 4), 1)
        squares = (self.scores**2).T.groupby(level=0, sort=False).mean().T
        return rolling_bias(np.sqrt(squares.rolling(window).mean()), window, self._title(), self.notes)

    def view(self) -> View:
        return View(self._title(), labelled(self.summary().round(3)), self.notes, self.verdict, self.plot)

    def _title(self) -> str:
        return f"Bias of {self.name}, {' to '.join(map(describe_time, self.scores.index[[0, -1]]))}"


def standardised_returns(forecast: Forecaster, panel: Panel, rows: slice, seed: int) -> pd.DataFrame:
    """`BiasTest.scores` for the books made at these bars. A name without a next price returns 0, as in the ledger."""
    close, universe = panel.array("close"), members(panel)
    alphas = np.random.default_rng(seed).standard_normal((len(panel.symbols), _DRAWS))
    found = {}
    for row in range(rows.start, rows.stop):
        columns = np.flatnonzero((close[row] > 0) & (True if universe is None else universe[row]))
        returns = close[row + 1, columns] / close[row, columns] - 1
        if len(columns) < 2 or np.isnan(returns).mean() > 0.5:
            continue
        loadings, specific = forecast(row, columns)
        draws = alphas[columns]
        picked = draws >= np.quantile(draws, 1 - _HELD_SHARE, axis=0)
        long = picked / picked.sum(axis=0)
        wishes = np.column_stack([draws * np.sqrt(specific)[:, None], np.ones(len(columns))]) / specific[:, None]
        # Woodbury's identity gives the inverse's products without the covariance itself.
        weighted = loadings / specific
        best = wishes - weighted.T @ np.linalg.solve(np.eye(len(loadings)) + weighted @ loadings.T, loadings @ wishes)
        safest = best[:, -1:] / best[:, -1].sum()
        books = np.hstack([long, long - 1 / len(columns), best[:, :-1] - safest * best[:, :-1].sum(axis=0), safest])
        variances = ((loadings @ books) ** 2).sum(axis=0) + specific @ books**2
        found[row + 1] = np.nan_to_num(returns) @ books / np.sqrt(variances)
    if not found:
        raise DataError("The bias test needs two or more members with a price on consecutive bars.")
    kinds = [(kind, draw) for kind, count in _KINDS.items() for draw in range(count)]
    return pd.DataFrame(
        found.values(), panel.dates[list(found)], pd.MultiIndex.from_tuples(kinds, names=["book", "draw"])
    )
