"""A panel as the ledger sees it: prices, halts and frictions, each worked out once however many backtests run."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.alpha.formula.engine import members
from quantgen.alpha.kernels import moments, windows
from quantgen.alpha.labels import fill_lag
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.data.delistings import delistings_of
from quantgen.data.instruments import derivatives, exchange_rates, has_instruments, priced, traded_prices
from quantgen.data.on_disk import blocks_of, by_dates, by_symbols
from quantgen.data.price_vetoes import suspects_of
from quantgen.errors import DataError, listing
from quantgen.ledger.costs import BASIS_POINT, DAYS_IN_A_RATE_YEAR, Costs, Rate, by_symbol, rate_into_each_bar, taxes_on
from quantgen.ledger.events import listed
from quantgen.ledger.kernels.halts import mark_idle, mark_limits, rows_without_range
from quantgen.ledger.kernels.state import DELISTED, NO_RATE, NO_VOLUME, OPEN, StopTerms, Tape, Terms
from quantgen.ledger.schedule import decision_mask
from quantgen.ledger.specs import points
from quantgen.ledger.stops import Stops

BLIND_STOPS = "Stops need highs and lows, which the panel lacks"
IMPACT_WINDOW = 20
_ASSUMED_YEARLY_VOLATILITY = 0.3  # until a name has two returns of its own
_MOVE_NOTES = {
    "jump": "Price jumps count as real, since nothing in the data marks them as splits or bad ticks",
    "split": "Splits were inferred from the bars, with the nearest usual ratio",
}
NOTHING = readonly(np.empty((0, 0)))


class ExpectedCosts(NamedTuple):
    """What an order that is decided at a close can be expected to pay, from the bars up to it. Rates are fractions.

    Attributes:
        taxes: bars x (purchases, sales), or one row.
        slippage, borrow: by symbol; the second for one bar. The first has any commission that differs by symbol.
        impact: bars x symbols, per root of the value traded; empty without any.
        most: likewise, the largest value that a fill may have.
    """

    commission: float
    min_fee: float
    taxes: np.ndarray
    slippage: np.ndarray
    borrow: np.ndarray
    impact: np.ndarray
    most: np.ndarray

    def rates(self, bar: int, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For these names: of a purchase, of a sale, and of impact."""
        either, (buy, sell) = self.commission + self.slippage[columns], self.taxes[min(bar, len(self.taxes) - 1)]
        return either + buy, either + sell, self.impact[bar, columns] if len(self.impact) else np.zeros(len(columns))

    def largest(self, bar: int, columns: np.ndarray) -> np.ndarray:
        """The largest value that can be traded in each."""
        return self.most[bar, columns] if len(self.most) else np.full(len(columns), 1e30)


class Venue:
    """Builds the kernels' inputs for the `bars` of one panel."""

    def __init__(self, panel: Panel, bars: slice) -> None:
        self.panel, self.bars = panel, bars
        self._schedules: dict[str, np.ndarray] = {}

    @property
    def ranges(self) -> dict[str, np.ndarray]:
        """The opens, if any; the highs and the lows, or else the closes; and the halts at the open."""
        panel = self.panel
        has_range, first = "high" in panel and "low" in panel, "open" if "open" in panel else "close"
        extremes = {name: ledger_prices(panel, name if has_range else "close") for name in ("high", "low")}
        return extremes | {
            "open": ledger_prices(panel, "open") if "open" in panel else NOTHING,
            "halts": self._halts_at(first),
        }

    def decision_bars(self, rebalance: str) -> np.ndarray:
        """The bars on whose close this schedule decides."""
        if rebalance not in self._schedules:
            decides = decision_mask(self.panel, rebalance)[self.bars]
            self._schedules[rebalance] = np.flatnonzero(decides) + self.bars.start
        return self._schedules[rebalance]

    def next_bar(self, costs: Costs, prices: np.ndarray, closed: np.ndarray) -> Tape:
        """The bar after the last, as far as it can be foreseen: these prices, the same volume, and no time.

        The names that are `closed`, or have no last close though their market was open, do not trade.
        """
        panel, impact = self.panel, NOTHING
        if costs.impact:
            usual, volatility = (known[-1:] for known in self._depth(self._traded()))
            impact = readonly(costs.impact * np.nan_to_num(volatility, nan=self._assumed_volatility) / np.sqrt(usual))
        quotes = readonly(np.where(listed(panel)[-1:], prices, np.nan))
        halts = np.where(closed, NO_VOLUME, OPEN)
        if (rates := exchange_rates(panel)) is not None:
            halts[np.isnan(rates[-1])] = NO_RATE
        return Tape(
            close=quotes,
            fill=quotes,
            raw_close=NOTHING,
            volume=readonly(panel.array("volume")[-1:]) if costs.max_volume_share else NOTHING,
            halts=readonly(halts.astype(np.uint8)[None]),
            impact=impact,
            nights=readonly(np.zeros(1)),
            delisting_bar=np.full(0, -1),
            delisting_return=np.zeros(0),
        )

    def next_terms(self, terms: Terms, costs: Costs) -> Terms:
        """These terms at `next_bar`, which is decided on and filled at once."""
        market, today = self.panel.market, self.panel.days[-1]
        taxes = readonly(taxes_on(costs, pd.DatetimeIndex([market.next_session(today) if market else today])))
        return terms._replace(taxes=taxes, interest=NOTHING, lag=0, at_close=True)

    def tradable(self) -> np.ndarray:
        """Bars x symbols: whether a name is in the universe, has a price, and is neither suspended nor delisted."""
        universe = members(self.panel)
        is_open = self.open_for_trade
        return is_open if universe is None else by_dates(self.panel, lambda rows: is_open[rows] & universe[rows])

    @property
    def open_for_trade(self) -> np.ndarray:
        """The same, whether or not it is in the universe."""
        if "open for trade" not in (memo := self.panel.memo):
            halts, is_priced = self._halts_at("close"), priced(self.panel)

            def is_open(rows: slice) -> np.ndarray:
                return is_priced[rows] & (halts[rows] != NO_VOLUME) & (halts[rows] != DELISTED)

            memo["open for trade"] = readonly(by_dates(self.panel, is_open) if len(halts) else is_priced)
        return memo["open for trade"]

    def halted_fills(self, fill: str) -> np.ndarray:
        """Bars x symbols: whether an order decided at that close would meet a price limit, a halt or a delisting."""
        halts, halted = self._halts_at("open" if fill == "next_open" else "close"), np.zeros(self.panel.shape, bool)
        if len(later := halts[fill_lag(fill) :]):
            halted[: len(later)] = later != OPEN
        return halted

    def expected(self, costs: Costs) -> ExpectedCosts:
        """These costs as a rule may foresee them."""
        panel = self.panel
        if (known := panel.memo.get("expected costs")) and known[0] is costs:
            return known[1]
        terms, impact, most = self.terms("next_close", costs), NOTHING, NOTHING
        if costs.impact or costs.max_volume_share:
            usual, volatility = self._depth(self._traded())
            impact = costs.impact * np.nan_to_num(volatility, nan=self._assumed_volatility) / np.sqrt(usual)
            # A name that has never traded has no depth.
            most = np.nan_to_num(usual * costs.max_volume_share if costs.max_volume_share else usual * 0 + 1e30)
        borrow = by_symbol(costs, "borrow_rate", panel.symbols) * 365 / DAYS_IN_A_RATE_YEAR / panel.periods_per_year
        slippage = terms.slippage + (by_symbol(costs, "bps", panel.symbols) * BASIS_POINT - terms.fee)
        borrow *= ~derivatives(panel)
        found = ExpectedCosts(terms.fee, terms.min_fee, terms.taxes, slippage, borrow, np.nan_to_num(impact), most)
        panel.memo["expected costs"] = costs, found
        return found

    def rate(self, name: str, rate: Rate) -> np.ndarray:
        """The yearly rate in force on the way into each bar."""
        return rate_into_each_bar(name, rate, self.panel, self.bars.start)

    @cached_property
    def data_notes(self) -> list[str]:
        """The panel's caveats, and what became of the large moves among these bars, since one can decide a result."""
        panel, issues = self.panel, self.panel.issues
        notes = list(panel.notes)
        if not len(issues):
            return notes
        within = pd.DatetimeIndex(issues["date"]).normalize().isin(panel.days[self.bars])
        for kind, words in _MOVE_NOTES.items():
            if len(symbols := issues["symbol"][(issues["kind"] == kind) & within]):
                notes.append(
                    f"{words} ({len(symbols):,}): see panel.issues for {listing(symbols.value_counts().index)}."
                )
        if symbols := [panel.symbols[each.column] for each in suspects_of(panel) if each.row > self.bars.start]:
            notes.append(
                f"Likely splits and price spikes of {listing(dict.fromkeys(symbols))} do not change this strategy's "
                "figures, and an equal-weight benchmark leaves those moves out."
            )
        return notes

    @cached_property
    def stop_fallbacks(self) -> list[tuple[int, str]]:
        """The bars at which stops have less to go on than an open, a high and a low."""
        panel = self.panel
        if "high" not in panel or "low" not in panel:
            prices = "opens and closes" if "open" in panel else "closes"
            return [(self.bars.start, f"{BLIND_STOPS}, so they are checked and filled at the {prices}.")]
        if "open" not in panel:
            return [(self.bars.start, "The panel has no opens, so a bar that jumps a stop fills it at the close.")]
        close, high, low = map(panel.array, ("close", "high", "low"))
        blind = by_dates(panel, lambda rows: rows_without_range(close[rows], high[rows], low[rows]))[self.bars]
        words = "A bar has no high or low, so its close stands in for the stops."
        return [(int(bar), words) for bar in np.flatnonzero(blind) + self.bars.start]

    def tape(self, fill: str, costs: Costs) -> Tape:
        """The bars, for orders that fill in this way."""
        panel, field = self.panel, "open" if fill == "next_open" else "close"
        raw_close = NOTHING if panel.array("raw_close") is panel.array("close") else panel.array("raw_close")
        if len(raw_close) and (margined := derivatives(panel)).any():  # a contract is always one unit
            raw_close = NOTHING if margined.all() else readonly(np.where(margined, np.nan, raw_close))
        return Tape(
            close=ledger_prices(panel, "close"),
            fill=ledger_prices(panel, field),
            raw_close=raw_close,
            volume=panel.array("volume") if costs.max_volume_share else NOTHING,
            halts=self._halts_at(field),
            impact=self._impact(costs.impact) if costs.impact else NOTHING,
            nights=self.nights,
            delisting_bar=self.delistings[0],
            delisting_return=self.delistings[1],
        )

    def terms(self, fill: str, costs: Costs) -> Terms:
        """The costs, and the market's rules."""
        for option in ("impact", "max_volume_share"):
            if getattr(costs, option) and "volume" not in self.panel:
                raise DataError(f"Costs({option}=...) needs the field 'volume', which the panel lacks.")
        market, symbols = self.panel.market, self.panel.symbols
        borrow = by_symbol(costs, "borrow_rate", symbols) / DAYS_IN_A_RATE_YEAR * ~derivatives(self.panel)
        allowed, lot, sizes = (
            _allows_short_shares(self.panel),
            float(market.lot_size if market else 0),
            self._order_sizes,
        )
        return Terms(
            fee=0.0 if isinstance(costs.bps, Mapping) else costs.bps * BASIS_POINT,  # else in the specs
            min_fee=float(costs.min_fee),
            taxes=readonly(taxes_on(costs, self.panel.days)),
            slippage=(costs.slippage_bps + 0.5 * by_symbol(costs, "spread_bps", symbols)) * BASIS_POINT,
            has_impact=bool(costs.impact),
            borrow=borrow if costs.borrow_rate else borrow[:0],
            interest=self.interest(costs),
            volume_share=float(costs.max_volume_share or 0),
            lot=float(sizes[:, 1].max()) if len(sizes) else lot,
            order_sizes=sizes,
            no_shorts=not allowed,
            no_overnight_shorts=allowed and market is not None and not market.shorts,
            no_same_day_sales=market is not None and not market.same_day_sales,
            lag=fill_lag(fill),
            at_close=fill != "next_open",
        )

    @cached_property
    def _order_sizes(self) -> np.ndarray:
        panel, market = self.panel, self.panel.market
        if market is None and not has_instruments(panel):
            return NOTHING
        sizes = market.order_sizes(panel.symbols) if market else np.zeros((len(panel.symbols), 2))
        if has_instruments(panel):
            lots = panel.instruments["lot"].to_numpy()[:, None]
            sizes = np.where(np.isnan(lots), sizes, lots)
        return NOTHING if (sizes == (market.lot_size if market else 0)).all() else readonly(sizes.astype(float))

    def interest(self, costs: Costs) -> np.ndarray:
        """What cash earns and what margin costs on the way into each bar, as two columns; empty without rates."""
        if costs.cash_rate is None and costs.margin_rate is None:
            return NOTHING
        earned = self.rate("cash_rate", 0.0 if costs.cash_rate is None else costs.cash_rate)
        paid = earned if costs.margin_rate is None else self.rate("margin_rate", costs.margin_rate)
        return readonly(np.column_stack([earned, paid]) * self.nights[:, None] / DAYS_IN_A_RATE_YEAR)

    def stop_terms(self, stops: Stops) -> StopTerms:
        """The distances, and the prices on which they are watched."""
        if (known := self.panel.memo.get("stop distances")) is None or known[0] != stops:
            known = self.panel.memo["stop distances"] = stops, readonly(stops.distances(self.panel))
        trails, timed, groups = stops.trailing is not None, stops.bars is not None, stops.group_numbers(self.panel)
        return StopTerms(distances=known[1], trails=trails, timed=timed, groups=groups, **self.ranges)

    def _halts_at(self, field: str) -> np.ndarray:
        if (key := f"halts:{field}") not in (memo := self.panel.memo):
            halts = by_symbols(self.panel, lambda part: self._of(part)._find_halts(field))  # noqa: SLF001
            memo[key] = halts if any(halts[rows].any() for rows in blocks_of(self.panel)) else halts[:0]
        return memo[key]

    @property
    def nights(self) -> np.ndarray:
        """Calendar days from the previous bar to each bar."""
        if "nights" not in (memo := self.panel.memo):
            days = self.panel.days.to_numpy()
            memo["nights"] = readonly(np.diff(days, prepend=days[:1]) / np.timedelta64(1, "D"))
        return memo["nights"]

    @cached_property
    def delistings(self) -> tuple[np.ndarray, np.ndarray]:
        """Per symbol, the bar of its delisting (-1 for none) and the return on its last price. Empty without any.

        Where a ticker is delisted again under another company, a further entry for every symbol follows.
        """
        if not len(self.panel.delistings):
            return np.full(0, -1), np.zeros(0)
        found, width = delistings_of(self.panel), len(self.panel.symbols)
        due = found.until > self.bars.start
        columns = pd.Series(found.columns[due])
        places = (columns + width * columns.groupby(columns).cumcount()).to_numpy()
        bars = np.full(width * (places.max(initial=0) // width + 1), -1)
        returns = np.zeros(len(bars))
        bars[places], returns[places] = found.bars[due], found.returns[due]
        return bars, returns

    def _find_halts(self, field: str) -> np.ndarray:
        panel = self.panel
        halts = np.zeros(panel.shape, np.uint8)
        known = {name: panel.array(name) for name in ("close", "is_st") if name in panel}
        limits = panel.market.price_limits(panel.days, panel.symbols, **known) if panel.market else None
        if limits is not None:
            limits = readonly(limits * ~derivatives(panel))
            mark_limits(panel.array(field), panel.array("close"), limits, self.nights, halts)
        if "volume" in panel:
            mark_idle(panel.array("volume"), halts)
        for bar, column, _, until in zip(*delistings_of(panel), strict=True) if len(self.delistings[0]) else ():
            halts[bar + (field == "open") : until, column] = DELISTED
        if (rates := exchange_rates(panel)) is not None:
            halts[np.isnan(rates) & priced(panel)] = NO_RATE
        return halts

    def _of(self, part: Panel) -> "Venue":
        return self if part is self.panel else Venue(part, self.bars)

    def _impact(self, size: float) -> np.ndarray:
        return by_symbols(self.panel, lambda part: size * self._of(part)._unit_impact)  # noqa: SLF001

    @cached_property
    def _unit_impact(self) -> np.ndarray:
        """Volatility over the root of mean traded value, from the bars before each one."""
        impact = self._traded()
        usual, volatility = (known[:-1] for known in self._depth(impact))
        np.copyto(impact[1:], usual, where=~np.isnan(usual))  # a new name is judged on the bar itself
        np.sqrt(impact, out=impact)
        np.copyto(volatility, self._assumed_volatility, where=np.isnan(volatility))
        np.divide(volatility, impact[1:], out=impact[1:])
        impact[0] = self._assumed_volatility / impact[0]
        return impact

    def _depth(self, traded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mean traded value and volatility up to each close. A name that resumes trading has its last known ones."""
        return _last_known(moments.MEAN, traded, 1), _last_known(moments.DEVIATION, self.panel.array("returns"), 2)

    def _traded(self) -> np.ndarray:
        value = self.panel.array("volume") * self.panel.array("raw_close")
        if has_instruments(self.panel):
            value = np.abs(value) * points(self.panel)
        value[value <= 0] = np.nan
        return value

    @property
    def _assumed_volatility(self) -> float:
        return _ASSUMED_YEARLY_VOLATILITY / np.sqrt(self.panel.periods_per_year)


def ledger_prices(panel: Panel, field: str) -> np.ndarray:
    """The "open", "high", "low" or "close" of the ledger's units: a share's adjusted, and a contract's as traded."""
    return traded_prices(panel, field) if has_instruments(panel) else panel.array(field)


def share_scales(panel: Panel, columns: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Bars x these symbols: the ledger's units in one real share, which for a contract is 1. NaN without a price."""
    raw, close = panel.array("raw_close")[:, columns], panel.array("close")[:, columns]
    return np.divide(raw, close, out=close * 0 + 1, where=~derivatives(panel)[columns])


def allows_shorts(panel: Panel) -> bool:
    """Whether a short can be held from one of the panel's bars to the next."""
    return _allows_short_shares(panel) or bool(derivatives(panel).any())


def _allows_short_shares(panel: Panel) -> bool:
    market = panel.market
    return market is None or bool(market.shorts or (market.intraday_shorts and panel.dates.tz is not None))


def _last_known(statistic: int, values: np.ndarray, min_periods: int) -> np.ndarray:
    out, columns = np.empty(values.shape), (0, values.shape[1])
    moments.single(statistic, out, columns, readonly(values), IMPACT_WINDOW, min_periods)
    windows.fill_forward(out, columns, readonly(out), len(out))
    return out
