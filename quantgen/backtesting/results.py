"""The result of a backtest."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantgen.backtesting import tables
from quantgen.backtesting.bridge import portfolio_of
from quantgen.backtesting.summaries import key_figures, show_figure
from quantgen.backtesting.runs import Run
from quantgen.backtesting.setups import Setup
from quantgen.data.panel import describe_time
from quantgen.errors import listing
from quantgen.kernels import accounts

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True, repr=False, eq=False)
class BacktestResult:
    """What `qg.backtest` returns. Everything is plain pandas, valued at each bar's close; a ruined run ends early."""

    _setup: Setup
    _run: Run

    @property
    def equity(self) -> pd.Series:
        """Cash plus positions, in currency."""
        return self._series(self._run.equity, "equity")

    @property
    def returns(self) -> pd.Series:
        """Simple returns after costs, from the second bar on. They compound to the total return."""
        return pd.Series(self._run.returns, self._dates[1:], name="returns")

    @property
    def drawdown(self) -> pd.Series:
        """Fall from the highest equity so far, or from the starting capital; negative."""
        equity = self._run.equity
        return self._series(equity / np.maximum(np.maximum.accumulate(equity), self._run.capital) - 1.0, "drawdown")

    @property
    def cash(self) -> pd.Series:
        """Cash, in currency. It includes the proceeds of short sales, and is negative when borrowed."""
        return self._series(self._run.journal[:, accounts.CASH], "cash")

    @property
    def benchmark(self) -> pd.Series:
        """The starting capital, had it followed the benchmark."""
        name, returns = self._setup.benchmark
        return self._series(self._run.capital * np.cumprod(np.r_[1.0, 1.0 + returns[: len(self._dates) - 1]]), name)

    @property
    def exposure(self) -> pd.DataFrame:
        """Long, short (negative), net and gross positions as shares of equity."""
        long, short = (self._run.journal[:, side] / self._solvent_equity for side in (accounts.LONG, accounts.SHORT))
        return pd.DataFrame({"long": long, "short": short, "net": long + short, "gross": long - short}, self._dates)

    @property
    def turnover(self) -> pd.Series:
        """Half the value traded at each bar, over equity."""
        return self._series(self._run.journal[:, accounts.TURNOVER], "turnover")

    @property
    def costs(self) -> pd.DataFrame:
        """Costs paid at each bar, in currency: fees (with tax), slippage (with impact) and financing."""
        columns = {"fees": accounts.FEES, "slippage": accounts.SLIPPAGE, "financing": accounts.FINANCING}
        return pd.DataFrame({name: self._run.journal[:, column] for name, column in columns.items()}, self._dates)

    @cached_property
    def targets(self) -> pd.DataFrame:
        """Target weights, indexed by the date on whose close they were decided."""
        rows = self._run.plan.row[self._run.bars]
        weights = np.nan_to_num(self._run.plan.weights[rows[rows >= 0]], copy=False)
        return pd.DataFrame(weights, self._dates[rows >= 0], self._setup.panel.symbols, copy=False)

    @cached_property
    def positions(self) -> pd.DataFrame:
        """Real shares held, to be priced at `raw_close`. Reinvested dividends add fractions of a share."""
        return self._frame(tables.whole_where_near(self._run.details.shares[self._run.bars], self._run))

    @cached_property
    def weights(self) -> pd.DataFrame:
        """Positions as shares of equity."""
        details, bars = self._run.details, self._run.bars
        return self._frame(details.units[bars] * details.prices[bars] / self._solvent_equity[:, None])

    @cached_property
    def fills(self) -> pd.DataFrame:
        """One row per fill: date, symbol, side, shares, price, value, fee, slippage and reason.

        Shares and value are negative for sales. The price is on the scale of `raw_close` and includes the slippage,
        so cash changes by `-value - fee`.
        """
        return tables.fills_table(self._run, self._setup.panel)

    @cached_property
    def blocked(self) -> pd.DataFrame:
        """One row per order that did not fill in full: date, symbol, side, unfilled shares and value, and reason."""
        return tables.blocked_table(self._run, self._setup.panel)

    @property
    def frozen(self) -> pd.DataFrame:
        """Positions without a price at the last bar, which equity counts at their last one: symbol, date and value."""
        return tables.frozen_table(self._run, self._setup.panel)

    @property
    def ruined(self) -> bool:
        """Whether equity fell to zero or below, which ended the run."""
        return self._run.ruined

    def summary(self) -> pd.Series:
        """The key figures, then in words the dates, fills, costs and caveats behind them. Rates are fractions a year."""
        words = {
            "start": describe_time(self._dates[0]),
            "end": describe_time(self._dates[-1]),
            "fill": self._setup.fill,
            "costs": str(self._setup.costs),
            "benchmark": self._setup.benchmark.name,
            "notes": " ".join(self._notes()),
        }
        return pd.Series(key_figures(self._setup, self._run) | words, dtype=object, name=self._setup.title)

    def plot(self) -> "Figure":
        """Equity against the benchmark, over the drawdown."""
        from quantgen.charts.performance import overview

        return overview(self.equity, self.benchmark, self.drawdown, self._setup.title, self._setup.panel.notes)

    def save(self, folder: str | PathLike[str]) -> Path:
        """Write summary.json, equity.csv, fills.csv, blocked.csv and a self-contained report.html; returns its path."""
        from quantgen.backtesting.reports import write_outputs

        return write_outputs(self, Path(folder))

    def to_vectorbt(self) -> Any:
        """A `vectorbt.Portfolio` of the same fills, with the same equity. Needs the `vectorbt` extra.

        Sizes and prices are adjusted ones. Financing, which vectorbt lacks, is one extra column named "(financing)".
        """
        return portfolio_of(self._run, self._setup.panel)

    def __repr__(self) -> str:
        shown = {name: show_figure(name, value) for name, value in self.summary().drop("notes").items()}
        width = max(map(len, shown))
        lines = [f"{name:<{width}}  {value}" for name, value in shown.items()]
        return "\n".join([self._setup.title, *lines, *(f"Note: {note}" for note in self._notes())])

    def _repr_html_(self) -> str:
        from quantgen.backtesting.reports import summary_html

        return summary_html(self)

    def _problems(self) -> list[str]:
        """Ways in which the run is not the strategy that the user wrote."""
        problems = []
        if refused := self._run.records.counts[accounts.REASON_COUNTS + accounts.NO_SHORTS]:
            problems.append(
                f"The market allows no short sales, so {refused:,} orders were blocked and only the long side traded. "
                "Use a long-only rule, or Market(..., shorts=True)."
            )
        return problems

    def _notes(self) -> list[str]:
        notes = [*self._setup.panel.notes, *self._problems()]
        if self.ruined:
            notes.append(f"Ruined on {describe_time(self._dates[-1])}: equity fell to zero or below.")
        if not self._run.records.counts[accounts.FILL_COUNT]:
            notes.append("Nothing was traded.")
        if len(frozen := tables.frozen_columns(self._run)):
            symbols = listing(self._setup.panel.symbols[frozen])
            notes.append(f"Held without a price at the end, and valued at the last known one: {symbols}.")
        return notes

    @property
    def _dates(self) -> pd.DatetimeIndex:
        return self._setup.panel.dates[self._run.bars]

    @property
    def _solvent_equity(self) -> np.ndarray:
        return np.where(self._run.equity > 0, self._run.equity, np.nan)

    def _series(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values, self._dates, name=name, copy=True)

    def _frame(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, self._dates, self._setup.panel.symbols, copy=True)
