"""The covariance of the next returns as it was known on each date, and `RiskModel`, which has it from factors."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from typing import Protocol

import numpy as np
import pandas as pd

from quantgen.alpha import Formula
from quantgen.alpha.alignment import symbol_positions
from quantgen.alpha.formula.engine import check_panel, members
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.data.panel import describe_time, whole_of
from quantgen.data.sectors import classifications
from quantgen.errors import DataError, InputError, check_number
from quantgen.portfolio.bias import BiasTest, standardised_returns
from quantgen.portfolio.factor_history import LEAST_NAMES, FactorHistory, Forecast
from quantgen.portfolio.rule import Weights, aligned_weights
from quantgen.portfolio.styles import default_styles, year_of


class Forecasts(Protocol):
    """What a forecaster of risk has learned of one panel. `FactorHistory` describes the attributes."""

    members: np.ndarray
    styles: np.ndarray
    first: int

    def forecast(self, row: int, columns: np.ndarray) -> Forecast:
        """For these names, at this bar's close, from `first` on."""


class Risk(ABC):
    """A forecaster of the next returns' covariance, which `MeanVariance` can optimise on."""

    sectors: str | None = "sector"

    @abstractmethod
    def history(self, panel: Panel) -> Forecasts:
        """All that it learns of a panel."""

    def formulas(self, panel: Panel) -> dict[str, str]:
        """The styles that it uses on this panel."""
        return {}

    def covariance(
        self, panel: Panel, date: DateLike | None = None, symbols: Iterable[str] | None = None
    ) -> pd.DataFrame:
        """Symbols x symbols, a year. By default for the members and all that had a price in the year before."""
        forecast, names = self._forecast(panel, date, symbols)
        loadings = forecast.loadings
        return pd.DataFrame(panel.periods_per_year * (loadings.T @ loadings + np.diag(forecast.specific)), names, names)

    def volatility(self, weights: Weights, panel: Panel, date: DateLike | None = None) -> float:
        """A book's, a year. For its tracking error, give its weights less the benchmark's."""
        book = aligned_weights(weights, panel, "The book")
        if book is None or not book.any():
            return 0.0
        forecast, _ = self._forecast(panel, date, panel.symbols[book != 0])
        return float(np.sqrt(panel.periods_per_year * forecast.times(book[book != 0]) @ book[book != 0]))

    def bias(
        self, panel: Panel, *, start: DateLike | None = None, end: DateLike | None = None, seed: int = 0
    ) -> BiasTest:
        """Set each close's forecasts beside the next bar's returns, for random books and for those it optimises."""
        history, rows = self.history(panel), panel.rows(start, end)
        self._check_known(history, panel, rows.stop - 2)
        rows = slice(max(rows.start, history.first), rows.stop - 1)

        def forecast(row: int, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            made = history.forecast(row, columns)
            return made.loadings, made.specific

        return BiasTest(repr(self), standardised_returns(forecast, panel, rows, seed), panel.notes)

    def _forecast(
        self, panel: Panel, date: DateLike | None, symbols: Iterable[str] | None = None
    ) -> tuple[Forecast, pd.Index]:
        history, row = self.history(panel), panel.rows(end=date).stop - 1
        self._check_known(history, panel, row)
        if symbols is None:
            is_priced = (panel.array("close")[max(row - year_of(panel), 0) : row + 1] > 0).any(axis=0)
            universe = members(panel)
            columns = np.flatnonzero(is_priced if universe is None else is_priced | universe[row])
        else:
            columns = symbol_positions(pd.Index([symbols] if isinstance(symbols, str) else symbols), panel, "symbols=")
        return history.forecast(row, columns), panel.symbols[columns]

    def _check_known(self, history: Forecasts, panel: Panel, row: int) -> None:
        if row < history.first:
            ready = history.first < len(panel.dates)
            first = f"Its first forecast is on {describe_time(panel.dates[history.first])}." if ready else "Load more."
            raise DataError(f"The risk model has too little history by {describe_time(panel.dates[row])}. {first}")


@dataclass(frozen=True, repr=False)
class RiskModel(Risk):
    """Risk from the market, styles, sectors and statistical factors, as far as the panel allows, and each name's own.

    >>> risk = qg.RiskModel({"value": "book / raw_close"})
    >>> risk.covariance(panel, "2019-06-28")

    It holds settings only. Every figure for a date uses the bars up to that close, and a date left out is the last.
    Under 30 names have statistical factors alone. See docs/guide/risk.md.

    Args:
        styles: formulas by name, besides beta, size, momentum, volatility, liquidity and reversal. One of those names
            replaces that style, and None leaves it out.
        sectors: the classification to use where the panel has it, or None for none.
        statistical: the most principal components of what the other factors leave.
        half_life: of volatilities, in bars; by default two months'. Correlations have three times as long.
    """

    styles: Mapping[str, str | Formula | None] | None = None
    _: KW_ONLY
    sectors: str | None = "sector"
    statistical: int = 10
    half_life: float | None = None

    def __post_init__(self) -> None:
        if self.styles is not None:
            if not isinstance(self.styles, Mapping):
                raise InputError("styles= is a dict of formulas by name, such as {'value': 'book / raw_close'}.")
            for name, style in self.styles.items():
                if not isinstance(style, str | Formula | None):
                    raise InputError(f"The style {name!r} must be a formula, which cannot look ahead, or None.")
            texts = {str(name): style and str(Formula(str(style))) for name, style in self.styles.items()}
            object.__setattr__(self, "styles", texts)
        check_number("statistical", self.statistical, at_least=0, at_most=100, whole=True)
        if self.half_life is not None:
            check_number("half_life", self.half_life, at_least=4, at_most=2000)

    def __repr__(self) -> str:
        changed = [each.name for each in fields(self) if getattr(self, each.name) != each.default]
        return f"RiskModel({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"

    def __hash__(self) -> int:
        return hash(repr(self))

    def formulas(self, panel: Panel) -> dict[str, str]:
        """The styles that it uses on this panel."""
        check_panel(panel)
        return {name: str(text) for name, text in {**default_styles(panel), **(self.styles or {})}.items() if text}

    def exposures(self, panel: Panel, date: DateLike | None = None) -> pd.DataFrame:
        """Symbols x factors: 1 for the market and a name's sector, and z-scores among the members for styles.

        A statistical factor has a deviation of 1 a bar, so its exposures are in units of return.
        """
        forecast, names = self._forecast(panel, date)
        return pd.DataFrame(forecast.exposures.T, names, self._names(panel)[forecast.factors])

    def factor_covariance(self, panel: Panel, date: DateLike | None = None) -> pd.DataFrame:
        """Factors x factors, a year."""
        forecast, _ = self._forecast(panel, date)
        names = self._names(panel)[forecast.factors]
        return pd.DataFrame(panel.periods_per_year * forecast.covariance, names, names)

    def specific_volatility(self, panel: Panel, date: DateLike | None = None) -> pd.Series:
        """By symbol, a year: the risk that no factor explains."""
        forecast, names = self._forecast(panel, date)
        return pd.Series(np.sqrt(panel.periods_per_year * forecast.specific), names, name="specific_volatility")

    def factor_returns(self, panel: Panel) -> pd.DataFrame:
        """Dates x factors: each bar's return per unit of the exposure at the close before. NaN while out of use.

        Statistical factors are found anew each month, so one of their columns is no single thing through time.
        """
        history = self.history(panel)
        rows = [history.factor_returns(row) for row in range(len(panel.dates))]
        return pd.DataFrame(rows, panel.dates, self._names(panel)).dropna(axis=1, how="all")

    def history(self, panel: Panel) -> FactorHistory:
        """All that it learns of a panel. It is worked out once, and a rule's `bar.history` shares its panel's."""
        check_panel(panel)
        panel = whole_of(panel)
        if (key := f"risk: {self!r}") not in panel.memo:
            if any((self.styles or {}).values()) and len(panel.symbols) < LEAST_NAMES:
                raise DataError(f"Styles need {LEAST_NAMES} names to regress on, and there are {len(panel.symbols)}.")
            half_life = self.half_life or max(year_of(panel) / 6, 12)
            sectors = self.classification(panel)
            panel.memo[key] = FactorHistory(panel, self.formulas(panel), sectors, self.statistical, half_life)
        return panel.memo[key]

    def classification(self, panel: Panel) -> str | None:
        """The name of the classification that it uses on this panel, if any."""
        return None if self.sectors == "sector" and not classifications(panel) else self.sectors

    def _names(self, panel: Panel) -> pd.Index:
        return self.history(panel).factors.get_level_values("factor")
