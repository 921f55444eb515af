"""Many accounts that time one symbol, traded side by side."""

from dataclasses import dataclass

import numpy as np

from quantgen.core.jit import readonly
from quantgen.data.instruments import applied_actions, mixes_markets
from quantgen.ledger.kernels import timing
from quantgen.ledger.kernels.fast_path import is_plain
from quantgen.ledger.kernels.timing import TOTALS as TOTALS
from quantgen.ledger.result import Run
from quantgen.ledger.run import Ledger


@dataclass(frozen=True)
class Timing:
    """One symbol's bars and costs, as `kernels.timing` takes them."""

    bars: np.ndarray
    lag: int
    slippage: float
    financed: bool
    capital: float
    long_only: bool  # where dividends are recorded, a short pays them in cash, which only the ledger does

    @classmethod
    def like(cls, ledger: Ledger, run: Run, decision_bars: np.ndarray) -> "Timing | None":
        """On the terms and bars of this ledger's run. None if they need more than costs in proportion to value."""
        tape, terms, span = run.tape, run.terms, run.bars
        if tape.close.shape[1] > 1 or ledger.stops or (tape.delisting_bar >= 0).any() or not is_plain(tape, terms):
            return None
        if (has_events := len(run.records.flows) > 0) and not _passes_longs_by(ledger):
            return None
        fill, close = tape.fill[span, 0], tape.close[span, 0]
        priced = np.isfinite(close) & (close > 0)
        if not priced[-1] or (priced != (np.isfinite(fill) & (fill > 0))).any():
            return None
        bars = np.zeros((len(close), timing.BORROW + 1))
        # A position keeps its last price through a gap. Nothing can be held before the first.
        bars[:, timing.CLOSE] = np.where(priced, close, 1.0)[np.maximum.accumulate(np.arange(len(close)) * priced)]
        bars[:, timing.FILL] = np.where(priced, fill, bars[:, timing.CLOSE])
        bars[:, timing.SKIP] = np.nan
        bars[decision_bars - span.start, timing.SKIP] = 0.0
        bars[:, timing.BLOCKED] = ~priced | (tape.halts[span, 0] != 0 if len(tape.halts) else False)
        taxes = terms.taxes[np.minimum(np.arange(span.start, span.stop), len(terms.taxes) - 1)]
        bars[:, [timing.BUY_FEE, timing.SELL_FEE]] = terms.fee + taxes
        if len(terms.interest):
            bars[:, [timing.EARNED, timing.PAID]] = terms.interest[span]
        if len(terms.borrow):
            bars[:, timing.BORROW] = terms.borrow[0] * tape.nights[span]
        financed = len(terms.interest) + len(terms.borrow) > 0
        return cls(readonly(bars), terms.lag, float(terms.slippage[0]), financed, run.capital, has_events)

    def trade(self, weights: np.ndarray, returns: np.ndarray, totals: np.ndarray, column: int) -> None:
        """Trade eight columns of weights, and fill eight columns of the `TOTALS`.

        `returns` is `scratch` with two slots a bar. Slot t gets the return into bar t, or NaN during the warm-up.
        """
        terms = self.bars, self.lag, self.slippage, self.financed, self.capital
        timing.trade_symbol(weights, *terms, returns, totals, column)
        timing.read_marks(returns, len(self.bars), self.capital, totals, column)


def _passes_longs_by(ledger: Ledger) -> bool:
    """Whether its only events are dividends that are reinvested, and splits that leave no fraction of a share."""
    panel = ledger.venue.panel
    is_bare = ledger.deposits is None and ledger.specs(0) is None and not mixes_markets(panel)
    return is_bare and ledger.dividends == "reinvest" and not (applied_actions(panel)["split"] % 1).any()
