"""What a result is compared with."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.alpha.alignment import as_dates
from quantgen.core.jit import readonly
from quantgen.core.scalars import gap_returns
from quantgen.data import Panel
from quantgen.data.alignment import compounded_between, days_of, paired_closes
from quantgen.data.bar_ends import DAY, BarEnds, bar_ends, usual_spacing
from quantgen.data.delistings import delistings_of, new_listings
from quantgen.data.index_weights import benchmark_weights
from quantgen.data.ingest.panels import series_of
from quantgen.data.ingest.records import carried_forward
from quantgen.data.instruments import derivatives, exchange_rates
from quantgen.data.on_disk import blocks_of, by_symbols, disk_of
from quantgen.data.panel import describe_time, last_days, records_of
from quantgen.data.price_vetoes import suspects_of
from quantgen.data.references import own_ends, reference_records, with_details
from quantgen.errors import InputError, suggestion
from quantgen.ledger.market import Venue
from quantgen.ledger.plan import membership
from quantgen.metrics.kernels import equal_weight_returns

_WORTHLESS = 1e-300  # still a price, so that a total loss counts
_NOT_PRICES = "The benchmark {!r} must hold positive prices. From returns: (1 + returns).cumprod()."


class Benchmark(NamedTuple):
    """A name, and the returns from each bar of the backtest to the next.

    Attributes:
        shared: the panel's bars at whose close the benchmark has a price of that same moment; None for all.
        in_step: false where its returns belong to the period before or after, so that there is no beta.
        field: the one that weights it, if any.
    """

    name: str
    returns: np.ndarray
    shared: np.ndarray | None = None
    in_step: bool = True
    field: str | None = None

    def closes_within(self, bars: slice) -> np.ndarray | None:
        """The shared bars among these, counted from the first; None where all are shared."""
        if self.shared is None:
            return None
        return self.shared[(self.shared >= bars.start) & (self.shared < bars.stop)] - bars.start

    def is_dense(self, bars: slice) -> bool:
        """Whether it has a price at nearly all these bars, so that returns can be compared bar by bar."""
        return (closes := self.closes_within(bars)) is None or len(closes) >= 0.9 * (bars.stop - bars.start)

    def describe(self, bars: slice) -> str:
        """The benchmark in words, with what its figures over these bars rest on."""
        closes, words = self.closes_within(bars), f"{self.name}, without costs"
        if not self.in_step:
            cause = "it moves a bar before or after the panel, so check its dates and zone"
            return f"{words}. No beta or alpha, nor tracking error: {cause}."
        if closes is not None:
            return f"{words}. Its figures, beta and alpha use the {len(closes):,} closes that it shares with the panel."
        return words


def find_benchmark(benchmark: str | pd.Series | None, venue: Venue) -> Benchmark:
    """Equal weights by default; else a symbol, reference or field of the panel, or a Series of prices."""
    panel, bars = venue.panel, venue.bars
    if benchmark is None:
        return Benchmark("equal weights", readonly(_equal_weights(panel)[bars][1:]))
    if isinstance(benchmark, str) and benchmark in panel and benchmark not in (*panel.references, *panel.symbols):
        return weighted_benchmark(benchmark, venue)
    name, prices, own = _prices(benchmark, panel)
    if not (prices > 0).all():
        raise InputError(_NOT_PRICES.format(name))
    ends = bar_ends(panel.dates, panel.market, panel.stamped)
    days, own_days = last_days(panel)[bars], own.earliest.tz_localize(None).normalize()
    # A few days may be missing at either end, as with another exchange's holidays.
    slack = pd.Timedelta(days=4) + max(own.size, DAY)
    if own_days[0] > days[0] + slack or own_days[-1] < days[-1] - slack:
        raise InputError(
            f"The benchmark {name!r} has prices from {describe_time(own_days[0])} to {describe_time(own_days[-1])}, "
            f"and the backtest runs from {describe_time(days[0])} to {describe_time(days[-1])}. "
            "Narrow it with start= and end=."
        )
    places, together = paired_closes(own, ends)
    levels = prices[np.maximum(places.searchsorted(np.arange(len(panel.dates)), "right") - 1, 0)]
    returns, shared = levels[1:] / levels[:-1] - 1.0, np.unique(places[together & _fresh(prices)])
    return Benchmark(
        name,
        readonly(returns[bars.start : bars.stop - 1]),
        None if np.isin(np.arange(bars.start, bars.stop), shared).all() else shared,
        not _out_of_step(*(compounded_between(each, shared) for each in (returns, _equal_weights(panel)[1:]))),
    )


def _equal_weights(panel: Panel) -> np.ndarray:
    """Each bar's mean return."""
    if "equal weights" not in panel.memo:
        panel.memo["equal weights"] = readonly(
            _in_blocks(panel) if disk_of(panel) else equal_weight_returns(*_counted(panel))
        )
    return panel.memo["equal weights"]


def _in_blocks(panel: Panel) -> np.ndarray:
    """Each block comes after a row of the last known prices, with the members of the bar before."""
    close, members = panel.array("close"), membership(panel)
    if len(panel.delistings) or records_of(panel).listings is not None or suspects_of(panel):
        close = by_symbols(panel, lambda strip: _counted(strip)[0])
        members = by_symbols(
            panel, lambda strip: flags if len(flags := _counted(strip)[1]) else np.ones(strip.shape, bool)
        )
    last, found = np.full((1, panel.shape[1]), np.nan), []
    for rows in blocks_of(panel):
        prices = np.vstack([last, close[rows]])
        flags = members[np.arange(rows.start - 1, rows.stop).clip(0)] if len(members) else members
        found.append(equal_weight_returns(readonly(prices), readonly(flags))[1:])
        last = carried_forward(prices)[-1:]
    return np.concatenate(found)


def weighted_benchmark(field: str | None, venue: Venue) -> Benchmark:
    """The total return of `benchmark_weights`, from each close to the next."""
    panel, bars = venue.panel, venue.bars
    weights, (close, members) = benchmark_weights(panel, field)[bars][:-1], _counted(panel)
    returns = np.nan_to_num(gap_returns(close)[bars][1:]) * (members[bars][:-1] if len(members) else True)
    total = np.where(weights.any(axis=1) | (field is None), (weights * returns).sum(axis=1), np.nan)
    return Benchmark(describe_weights(field), readonly(total), field=field)


def describe_weights(field: str | None) -> str:
    """The name of a weighted benchmark."""
    return "equal weights in all members" if field is None else f"weights by {field}"


def check_weights(benchmark: Benchmark, panel: Panel, bars: slice) -> None:
    """Refuse a field that weights nothing at one of the closes of a run."""
    if benchmark.field and (lacking := np.flatnonzero(np.isnan(benchmark.returns))).size:
        raise InputError(
            f"No member has a value of {benchmark.field} on {len(lacking):,} of the backtest's bars, the last on "
            f"{describe_time(panel.dates[bars.start + lacking[-1]])}, so there is no benchmark. Pass start= or end=."
        )


def _counted(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Closes and members, in which a delisting counts once, and a move that may not be a return is left out."""
    close, members = _in_account_currency(panel), membership(panel)
    if len(panel.delistings):
        close = close.copy()
        for bar, column, change, until in zip(*delistings_of(panel), strict=True):
            known = close[: bar + 1, column][close[: bar + 1, column] > 0]
            close[bar:until, column] = np.nan
            close[bar : bar + 1, column] = max(known[-1] * (1.0 + change), _WORTHLESS) if len(known) else np.nan
    unclear = [*zip(*new_listings(panel), strict=True), *(suspect[:2] for suspect in suspects_of(panel))]
    if unclear:
        members = members.copy() if len(members) else np.ones(panel.shape, bool)
        for row, column in unclear:
            members[row - 1, column] &= row == 0
    return readonly(close), readonly(members)


def _in_account_currency(panel: Panel) -> np.ndarray:
    """Closes whose returns are the account's. Only a contract's profit is exchanged, and not its value."""
    rates, close = exchange_rates(panel), panel.array("close")
    return close if rates is None else np.where(derivatives(panel), close, close * rates)


def _fresh(prices: np.ndarray) -> np.ndarray:
    """Which prices are of their own bar. Where most repeat the one before, a coarser series was filled forward."""
    changed = np.append(False, prices[1:] != prices[:-1])
    return changed if 5 <= changed.sum() < len(prices) / 2 else np.ones(len(prices), bool)


def _out_of_step(benchmark: np.ndarray, market: np.ndarray) -> bool:
    """Whether the benchmark moves with the market's period before or after, more than with the same one."""
    if len(market) < 5:
        return False
    with np.errstate(invalid="ignore", divide="ignore"):
        same, early, late = (
            np.corrcoef(pair)[0, 1]
            for pair in ((benchmark, market), (benchmark[:-1], market[1:]), (benchmark[1:], market[:-1]))
        )
    return bool(max(early, late) > max(abs(same) + 0.1, min(4 / np.sqrt(len(market)), 0.999)))


def _prices(benchmark: object, panel: Panel) -> tuple[str, np.ndarray, BarEnds]:
    """A benchmark's name, its prices, and when their bars end."""
    if isinstance(benchmark, str):
        name, records = benchmark, series_of(panel)
        if records is None or name not in panel.references:
            if name not in panel.symbols:
                hint = suggestion(name, [*map(str, panel.references), *panel.symbols, *panel.fields])
                raise InputError(
                    f"The benchmark {name!r} is neither a symbol nor a reference of the panel, nor a field.{hint}"
                )
            records = reference_records(panel.frame(_in_account_currency(panel))[[name]], panel.stamped)
        series = with_details(records[records["name"] == name])
    elif isinstance(benchmark, pd.Series):
        name = "benchmark" if benchmark.name is None else str(benchmark.name)
        series = _records(name, benchmark.set_axis(as_dates(benchmark.index, "The benchmark")).dropna(), panel)
    else:
        raise InputError(f"A benchmark is a symbol or a Series of prices, not a {type(benchmark).__name__}.")
    if series.empty:
        raise InputError(f"The benchmark {name!r} has no prices.")
    return name, series["value"].to_numpy(), own_ends(series, bar_ends(panel.dates, panel.market, panel.stamped))


def _records(name: str, prices: pd.Series, panel: Panel) -> pd.DataFrame:
    if not pd.api.types.is_numeric_dtype(prices) or np.isinf(prices).any():
        raise InputError(_NOT_PRICES.format(name))
    prices = prices.sort_index()
    dates, zone, stamped = pd.DatetimeIndex(prices.index), panel.dates.tz, None
    if dates.isin(panel.dates).all() and (len(dates) > len(panel.dates) / 2):
        stamped = panel.stamped
    elif usual_spacing(dates.tz_localize(None)) > 0.8:
        dates = days_of(dates, panel.market, "The benchmark")
    elif zone is None and panel.market is None:  # nothing says when a day closes, but its last price
        dates = dates.tz_localize(None).normalize()
    elif dates.tz is None:
        dates = dates.tz_localize(panel.market.timezone if panel.market else zone, ambiguous="NaT", nonexistent="NaT")
    return reference_records(prices.set_axis(dates).groupby(level=0).last().to_frame(name), stamped)
