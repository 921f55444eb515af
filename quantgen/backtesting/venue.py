"""A panel as the ledger sees it: prices, halts and frictions, each worked out once however many backtests run."""

from functools import cached_property

import numpy as np
import pandas as pd

from quantgen.alpha.labels import fill_lag
from quantgen.backtesting.costs import BASIS_POINT, Costs, borrow_by_symbol, slippage_by_symbol
from quantgen.backtesting.schedule import decision_mask
from quantgen.data import Panel
from quantgen.errors import DataError
from quantgen.kernels.accounts import DELISTED, Tape, Terms
from quantgen.kernels.halts import mark_idle, mark_limits
from quantgen.kernels.jit import readonly

IMPACT_WINDOW = 20
_ASSUMED_YEARLY_VOLATILITY = 0.3  # until a name has two returns of its own
_NOTHING = readonly(np.empty((0, 0)))


class Venue:
    """Builds the kernels' inputs for one panel."""

    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        self._halts: dict[str, np.ndarray] = {}
        self._schedules: dict[str, np.ndarray] = {}

    def schedule(self, rebalance: str) -> np.ndarray:
        """True at each bar on whose close this schedule decides."""
        if rebalance not in self._schedules:
            self._schedules[rebalance] = readonly(decision_mask(self.panel, rebalance))
        return self._schedules[rebalance]

    def tape(self, fill: str, costs: Costs) -> Tape:
        """The market for orders that fill in this way."""
        panel = self.panel
        for option in ("impact", "max_volume_share"):
            if getattr(costs, option) and "volume" not in panel:
                raise DataError(f"Costs({option}=...) needs the field 'volume', which the panel lacks.")
        field = "open" if fill == "next_open" else "close"
        if field not in self._halts:
            self._halts[field] = readonly(self._find_halts(field))
        close, raw_close = panel.array("close"), panel.array("raw_close")
        return Tape(
            close,
            panel.array(field),
            _NOTHING if raw_close is close else raw_close,
            panel.array("volume") if costs.max_volume_share else _NOTHING,
            self._halts[field],
            readonly(costs.impact * self._unit_impact) if costs.impact else _NOTHING,
            self.nights,
            *self.delistings,
        )

    def terms(self, fill: str, costs: Costs) -> Terms:
        """These costs, and the market's rules."""
        market, symbols = self.panel.market, self.panel.symbols
        return Terms(
            fee=costs.bps * BASIS_POINT,
            min_fee=float(costs.min_fee),
            sell_tax=costs.sell_tax_bps * BASIS_POINT,
            slippage=slippage_by_symbol(costs, symbols),
            has_impact=costs.impact > 0,
            borrow=borrow_by_symbol(costs, symbols),
            volume_share=float(costs.max_volume_share or 0),
            lot=float(market.lot_size if market else 0),
            shorts=market is None or bool(market.shorts),
            lag=fill_lag(fill),
            at_close=fill != "next_open",
        )

    @cached_property
    def nights(self) -> np.ndarray:
        """Calendar days from the previous bar to each bar."""
        days = self.panel.days.to_numpy()
        return readonly(np.diff(days, prepend=days[:1]) / np.timedelta64(1, "D"))

    @cached_property
    def delistings(self) -> tuple[np.ndarray, np.ndarray]:
        """Per symbol, the bar of its delisting (-1 for none) and the return on its last price. Empty without any."""
        panel, records = self.panel, self.panel.delistings
        width = len(panel.symbols) if len(records) else 0
        bars, returns = np.full(width, -1), np.zeros(width)
        if width:
            records = records[records["symbol"].isin(panel.symbols)].sort_values("date").drop_duplicates("symbol")
            columns, days = panel.symbols.get_indexer(records["symbol"]), pd.DatetimeIndex(records["date"]).normalize()
            # The last bar of that day, or the first after it where the day has none.
            bars[columns] = np.maximum(panel.days.searchsorted(days), panel.days.searchsorted(days, "right") - 1)
            returns[columns] = records["return"].astype(float).fillna(0.0)
        return bars, returns

    def _find_halts(self, field: str) -> np.ndarray:
        panel = self.panel
        halts = np.zeros(panel.shape, np.uint8)
        limits = panel.market.price_limits(panel.days, panel.symbols) if panel.market else None
        if limits is not None:
            mark_limits(panel.array(field), panel.array("close"), readonly(limits), self.nights, halts)
        if "volume" in panel:
            mark_idle(panel.array("volume"), halts)
        bars = self.delistings[0]
        for column in np.flatnonzero(bars >= 0):
            halts[bars[column] + (field == "open") :, column] = DELISTED
        return halts if halts.any() else halts[:0]

    @cached_property
    def _unit_impact(self) -> np.ndarray:
        """Volatility over the root of mean traded value, from the bars before each one."""
        panel = self.panel
        traded = (panel["volume"] * panel["raw_close"]).where(lambda value: value > 0)
        # A name that resumes trading is judged on its last known figures, and a new one on the bar itself.
        usual = traded.rolling(IMPACT_WINDOW, min_periods=1).mean().ffill().shift().fillna(traded)
        volatility = panel["returns"].rolling(IMPACT_WINDOW, min_periods=2).std().ffill().shift()
        volatility = volatility.fillna(_ASSUMED_YEARLY_VOLATILITY / np.sqrt(panel.periods_per_year))
        return np.ascontiguousarray((volatility / np.sqrt(usual)).to_numpy())
