"""The result of a backtest."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantgen import storage
from quantgen.backtesting import assumptions, attribution, diagnostics
from quantgen.backtesting.assumptions import Setup
from quantgen.backtesting.attribution import Factors, factor_regression
from quantgen.backtesting.risk_attribution import factor_attribution
from quantgen.backtesting.summary import is_relative, key_figures
from quantgen.backtesting.to_vectorbt import portfolio_of
from quantgen.backtesting.verdict import headline, p_value_of, scope, verdict_of
from quantgen.core.display import Result, View, page_path
from quantgen.data.markets import DateLike
from quantgen.data.on_disk import by_rows, disk_of
from quantgen.data.panel import describe_time
from quantgen.ledger.result import Run
from quantgen.portfolio.risk import RiskModel

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True, repr=False, eq=False)
class BacktestResult(Result):
    """What `qg.backtest` returns. Everything is plain pandas, valued at each bar's close; a ruined run ends early.

    Attributes:
        setup, run: what was backtested, and the ledger's record of it, which sweeps and studies read.
    """

    setup: Setup
    run: Run

    @property
    def equity(self) -> pd.Series:
        """Cash plus shares, in currency. Futures and perpetuals have settled their profit into the cash."""
        return self._series(self.run.equity, "equity")

    @property
    def growth(self) -> pd.Series:
        """The starting capital compounded at `returns`: equity, had there been no deposits or withdrawals."""
        return self._series(self.run.growth, "growth")

    @property
    def returns(self) -> pd.Series:
        """Simple, time-weighted returns after costs, from the second bar on. They compound to the total return."""
        return pd.Series(self.run.returns, self._dates[1:], name="returns")

    @property
    def drawdown(self) -> pd.Series:
        """Fall from the highest equity so far, or from the starting capital; negative."""
        equity = self.run.growth
        return self._series(equity / np.maximum(np.maximum.accumulate(equity), self.run.capital) - 1.0, "drawdown")

    @property
    def cash(self) -> pd.Series:
        """Cash, in currency. It includes the proceeds of short sales, and is negative when borrowed."""
        return self._series(self.run.booked("cash"), "cash")

    @property
    def benchmark(self) -> pd.Series:
        """The starting capital and any deposits, had they followed the benchmark."""
        growth = self.benchmark_growth
        return growth * (1 + np.cumsum(self.run.booked("deposits") / growth.to_numpy()))

    @property
    def benchmark_growth(self) -> pd.Series:
        """Likewise for the starting capital alone."""
        name, returns, *_ = self.setup.benchmark
        return self._series(self.run.capital * np.cumprod(np.r_[1.0, 1.0 + returns[: len(self._dates) - 1]]), name)

    @property
    def active_drawdown(self) -> pd.Series:
        """Fall of equity over the benchmark from that ratio's highest so far; negative."""
        lead = self.run.growth / self.benchmark_growth.to_numpy()
        return self._series(lead / np.maximum(np.maximum.accumulate(lead), 1.0) - 1.0, "active_drawdown")

    @property
    def exposure(self) -> pd.DataFrame:
        """Long, short (negative), net and gross positions as shares of equity."""
        long, short = (self.run.booked(side) / self.run.solvent_equity for side in ("long", "short"))
        sides = {"long": long, "short": short, "net": long + short, "gross": long - short}
        return pd.DataFrame(sides, self._dates.view())

    @property
    def turnover(self) -> pd.Series:
        """Half the value traded at each bar, over equity."""
        return self._series(self.run.booked("turnover"), "turnover")

    @property
    def costs(self) -> pd.DataFrame:
        """Costs paid at each bar, in currency: fees (with tax), slippage (with spread and impact) and borrow."""
        paid = {name: self.run.booked(name) for name in ("fees", "slippage", "borrow")}
        return pd.DataFrame(paid, self._dates.view())

    @property
    def interest(self) -> pd.Series:
        """Interest at each bar, in currency: positive on cash, and negative on margin."""
        return self._series(self.run.booked("interest"), "interest")

    @property
    def flows(self) -> pd.DataFrame:
        """At each bar, in currency and positive when received: deposits, dividends in cash, and funding."""
        received = {name: self.run.booked(name) for name in ("deposits", "dividends", "funding")}
        return pd.DataFrame(received, self._dates.view())

    @property
    def margin(self) -> pd.Series:
        """The margin that the positions need at each close, in currency."""
        return self._series(self.run.booked("margin"), "margin")

    @property
    def choices(self) -> pd.DataFrame:
        """What a `Tuned` strategy chose at each date. Empty for any other."""
        strategy = self.setup.strategy
        return strategy.choices(self.setup.panel) if strategy else pd.DataFrame()

    @cached_property
    def orders(self) -> pd.DataFrame:
        """One row per `qg.Order`, by the date of its decision: its terms, the shares `filled`, and its `status`."""
        return self.run.orders_table()

    @cached_property
    def targets(self) -> pd.DataFrame:
        """Target weights, indexed by the date on whose close they were decided."""
        rows = self.run.plan.row[self.run.bars]
        decided, planned = rows[rows >= 0], self.run.plan.weights
        weights = by_rows(self.setup.panel, len(decided), lambda at: np.nan_to_num(planned[decided[at]], copy=False))
        return pd.DataFrame(weights, self._dates[rows >= 0], self.setup.panel.symbols.view(), copy=False)

    @cached_property
    def positions(self) -> pd.DataFrame:
        """Real shares or contracts held, to be priced at `raw_close`. Reinvested dividends add fractions of a share."""
        return self._frame(self.run.shares(self.run.bars))

    @cached_property
    def weights(self) -> pd.DataFrame:
        """Positions as shares of equity."""
        return self._frame(self.run.weights)

    @cached_property
    def fills(self) -> pd.DataFrame:
        """One row per fill: date, symbol, side, shares, price, value, fee, slippage and reason.

        Shares and value are negative for sales. The price is on the scale of `raw_close` and includes the slippage,
        so cash changes by `-value - fee`; for a future or a perpetual, whose `contract` is named, by `-slippage - fee`.
        Prices are in the symbol's currency, and amounts in the account's.
        """
        return self.run.fills_table()

    @cached_property
    def blocked(self) -> pd.DataFrame:
        """One row per order that did not fill in full: date, symbol, side, unfilled shares and value, and reason."""
        return self.run.blocked_table()

    @cached_property
    def trades(self) -> pd.DataFrame:
        """One row per round trip, from flat to flat: symbol, side, entry and exit, bars held, profit and exit reason.

        Prices are means over the trip's fills. Profit is after fees and slippage, with dividends in cash, funding and
        rolls, and `return` is profit over all that was put in. A trip that is still open is valued at the last price.
        """
        return attribution.trades_table(self.run, self.setup.panel)

    @property
    def fallbacks(self) -> pd.DataFrame:
        """Each date on which a rule or stop could not do as asked, and what it did instead."""
        listed = sorted(self.setup.fallbacks)
        dates = self.setup.panel.dates[[bar for bar, _ in listed]]
        return pd.DataFrame({"date": dates, "fallback": pd.array([words for _, words in listed], "str")})

    @property
    def sector_exposure(self) -> pd.DataFrame:
        """Net position of each sector as a share of equity."""
        return attribution.sector_exposure(self.weights, self.setup.panel)

    @property
    def frozen(self) -> pd.DataFrame:
        """Positions without a price at the last bar, which equity counts at their last one: symbol, date and value."""
        return self.run.frozen_table()

    @property
    def ruined(self) -> bool:
        """Whether equity fell to zero or below, which ended the run."""
        return self.run.ruined

    @property
    def notes(self) -> tuple[str, ...]:
        """What to bear in mind about these figures, as every summary and report repeats."""
        return tuple(assumptions.notes(self.setup, self.run))

    @property
    def verdict(self) -> str:
        """In words: what it returned, and whether its lead on the benchmark, or else its Sharpe ratio, is luck."""
        return verdict_of(self.setup, self.run, self.summary(), self.notes)

    @property
    def p_value(self) -> float:
        """The chance of so high a mean return by luck: over the benchmark for a long-only book, and else over cash.

        It is one-sided, and for this run alone. NaN after ruin, and for a signal that was fitted on these dates.
        """
        return p_value_of(self.setup, self.run, self.notes)

    def summary(self) -> pd.Series:
        """The key figures, then the dates, fills, costs and caveats behind them. Rates are fractions a year."""
        words = {
            "start": describe_time(self._dates[0]),
            "end": describe_time(self._dates[-1]),
            "fill": self.setup.fill,
            "costs": str(self.setup.costs),
            "benchmark": self.setup.benchmark.name,
            "notes": " ".join(self.notes),
        }
        entries = key_figures(self.setup, self.run) | words
        values = np.array(list(entries.values()), object)
        return pd.Series(values, _labels(*entries).view(), dtype=object, name=self.setup.title, copy=False)

    def trade_summary(self) -> pd.Series:
        """Count, win rate, mean returns and holding time of the closed round trips."""
        return attribution.trade_figures(self.trades)

    def attribution(self, by: str | RiskModel = "sector") -> pd.DataFrame:
        """Profit after costs, in currency, and mean exposure, by "sector", "leg" or "symbol"; or by a risk model.

        By "currency", the profit is also split into its `local` part and what the `exchange` rate did to shares held.
        Interest has a row of its own, and the profits add up to the final equity less the capital and deposits.

        With a `RiskModel`, rows are by kind and factor, from the holdings at each close. `return` adds up to the mean
        return a year, `risk` to its deviation, and `forecast_risk` to the model's. A long-only or index-tracking book
        is taken less its benchmark, so the first two are the summary's `excess_return` and `tracking_error`.
        docs/reference/figures.md lists the rows.
        """
        if isinstance(by, RiskModel):
            return factor_attribution(self.setup, self.run, by)
        return attribution.attribution_table(self.run, self.setup.panel, self.trades, by)

    def regress(self, factors: Factors) -> pd.DataFrame:
        """Regress excess returns on factor returns (0.01 is 1%): coefficient, Newey-West t-statistic and p-value.

        The row "alpha" is a yearly rate, and `.attrs` has `r_squared` and `periods`. Returns are compounded to the
        factors' days, weeks or months. A column named RF is taken as the risk-free return, not as a factor.
        """
        return factor_regression(self.setup, self.run, factors)

    def cost_sensitivity(self, bps: Iterable[float] = (0, 5, 10, 20, 50)) -> pd.DataFrame:
        """The same targets at each of these commissions per side, with the other costs as they were."""
        return diagnostics.by_cost(self.setup, self.run, bps)

    def delay_sensitivity(self, bars: Iterable[int] = (0, 1, 2, 5)) -> pd.DataFrame:
        """The same targets, filled this many bars later."""
        return diagnostics.by_delay(self.setup, self.run, bars)

    def break_even_bps(self, *, over_benchmark: bool = False) -> float:
        """The commission per side that leaves no more than the risk-free return, or the benchmark's.

        Other costs stay as they are. NaN if it falls short even without commission, and infinite above 3,000 bp.
        """
        return diagnostics.break_even_bps(self.setup, self.run, over_benchmark)

    def capacity(self, multiples: Iterable[float] = (0.1, 1, 10, 100, 1000)) -> pd.DataFrame:
        """The same targets at these multiples of the capital, under square-root impact (1 unless the costs have it).

        A `MeanVariance`, or a rule that places orders, decides anew at each size; a fixed quantity does not grow.
        `volume_share` is the share of a bar's volume that 95% of this run's fills would stay under at that size.
        """
        return diagnostics.by_capital(self.setup, self.run, multiples)

    def explain(self, date: DateLike, symbol: str) -> pd.Series:
        """Trace what was decided about one name at one close: score, rank, holding, target, order, fill and outcome."""
        return diagnostics.explain(self.setup, self.run, self.fills, self.blocked, date, symbol)

    def plot(self) -> "Figure":
        """Equity against the benchmark, over the drawdown."""
        from quantgen.backtesting.plots import overview

        return overview(self.equity, self.benchmark, self.drawdown, self.setup.title, self.notes)

    def save(self, path: str | PathLike[str], *, factors: Factors | None = None) -> Path:
        """Write a self-contained report.html, summary.json, CSVs, and all its tables for `qg.load_backtest`.

        With `factors`, the report has their regression. Returns the path of the report.
        """
        from quantgen.backtesting import report, saved

        folder, analyses = storage.as_path(path, "The folder"), report.analyses_of(self)
        saved.write_folder(self, folder, report.report_html(self, analyses, factors), analyses)
        return page_path(folder / "report.html")

    def to_vectorbt(self) -> Any:
        """A `vectorbt.Portfolio` of the same fills, with the same equity. Needs the `vectorbt` extra.

        Sizes and prices are adjusted ones. Financing, which vectorbt lacks, is one extra column named "(financing)".
        """
        return portfolio_of(self.run, self.setup.panel)

    def view(self) -> View:
        summary = self.summary()
        figures = headline(summary, self.setup.panel.currency, relative=is_relative(self.setup, self.run))
        return View(f"{self.setup.title}\n{scope(summary)}", figures, self.notes, self.verdict, self.plot)

    def problems(self) -> list[str]:
        """What went wrong in the run, as `qg.backtest` warns of it."""
        return assumptions.problems(self.setup, self.run)

    @cached_property
    def _dates(self) -> pd.DatetimeIndex:
        """Hand out only views of it: an index can be renamed in place."""
        return self.setup.panel.dates[self.run.bars]

    def _series(self, values: np.ndarray, name: str) -> pd.Series:
        return pd.Series(values.copy(), self._dates.view(), name=name, copy=False)

    def _frame(self, values: np.ndarray) -> pd.DataFrame:
        panel = self.setup.panel
        own = values if disk_of(panel) else values.copy()  # pandas' own copy would also turn it, at five times the cost
        return pd.DataFrame(own, self._dates.view(), panel.symbols.view(), copy=False)


@cache
def _labels(*names: str) -> pd.Index:
    """Making an index of text, and its first look-up, take longer than the figures do."""
    return pd.Index(names)
