"""From a dataset to its Panel: repairs, adjustment, and whatever is attached."""

from dataclasses import replace

import numpy as np
import pandas as pd

from quantgen.data.actions import adjust, delistings
from quantgen.data.adjustment import Rescaling
from quantgen.data.bar_ends import BarEnds, bar_ends
from quantgen.data.delistings import reused_tickers, start_afresh, without_joins
from quantgen.data.fundamentals import computed_fields
from quantgen.data.funding import funding_field, payments_within
from quantgen.data.index_weights import INDEX_WEIGHT, index_weights
from quantgen.data.ingest import bad_ticks, futures, quality
from quantgen.data.ingest.continuous_symbols import without_roll_gaps
from quantgen.data.ingest.leaps import without_leaps
from quantgen.data.ingest.records import Dataset, Prices
from quantgen.data.ingest.terms import FUTURE, PERPETUAL, STOCK, Terms, asset_classes, kinds_of, settle_terms
from quantgen.data.ingest.vendor_returns import follow_vendor
from quantgen.data.likely_splits import adjusted_bars, settle_jumps
from quantgen.data.markets import NO_MARKET
from quantgen.data.panel import Panel, Records, adopt
from quantgen.data.references import references_at
from quantgen.data.sectors import sectors_of
from quantgen.data.universe import members
from quantgen.errors import DataError
from quantgen.tables.issues import Issues


def build_panel(dataset: Dataset, issues: Issues, jumps: str = "refuse") -> Panel:
    """The panel of a dataset, with `issues` and all that is found on the way. `jumps` is the option of `qg.load`."""
    return panel_and_rescaling(dataset, issues, jumps)[0]


def panel_and_rescaling(dataset: Dataset, issues: Issues, jumps: str) -> tuple[Panel, Rescaling | None]:
    """The same, with the signs behind its `rescaled` unless the dataset settles that."""
    if dataset.prices is None:
        raise DataError("There are no prices: the source is None, or a store that nothing was appended to.")
    market = dataset.market
    traded, kinds, held = _as_traded(dataset, dataset.prices, issues)
    stocks = traded if kinds is None else traded.only((kinds == STOCK).to_numpy())
    given = without_roll_gaps(bad_ticks.without_contradictions(stocks, issues), issues)
    ends = bar_ends(traded.dates, market, dataset.stamped)
    moments = ends.last_moments.tz_localize(None)
    if ends.size > pd.Timedelta(days=5) and ends.stamped != "end" and not dataset.stamped:
        detail = "pass stamped='start' or stamped='end' to say which day of its period a bar's date is"
        issues.add("layout", f"took dates as each bar's {ends.stamped or 'end'}", detail)
    terms = settle_terms(dataset, traded.symbols, ends, issues)
    stocks, signs = adjust(given, dataset.actions, moments.normalize(), issues)
    leavers, listings = delistings(stocks, dataset.actions, moments[-1]), None
    if "returns" not in stocks.fields:
        stocks, stated = follow_vendor(stocks, market, issues)
        stocks, listings = _settle_moves(stocks, stated | adjusted_bars(given), leavers, jumps, issues)
    prices = stocks if kinds is None else futures.with_continuous(stocks, traded, kinds, held)
    quality.check_bars(prices, market, issues, own_holidays=terms.span_calendars)
    notes = dataset.notes
    if not notes and quality.only_survivors(stocks, issues):
        notes = (quality.SURVIVORS_NOTE,)
    is_settled = dataset.rescaled is not None or "returns" in prices.fields
    rescaled = bool(dataset.rescaled) if is_settled else signs.is_likely(given.dates)
    _check_coverage(dataset, prices, terms, issues)
    prices, payments = _with_funding(dataset, prices, ends, issues)

    def frame(values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values, prices.dates, prices.symbols, copy=False)

    if dataset.universe is not None and "weights" in dataset.universe:
        prices = replace(
            prices, fields=prices.fields | {INDEX_WEIGHT: index_weights(dataset.universe, prices, moments)}
        )
    computed = {}
    if dataset.fundamentals is not None:
        taken = {*prices.fields, "open", "high", "low", "volume", "vwap", "raw_close", "returns"}
        computed = computed_fields(dataset.fundamentals, prices, market, taken, issues)
    sectors = None if dataset.sectors is None else sectors_of(dataset.sectors, prices.symbols, issues)
    panel = Panel(
        {"close": frame(prices.fields["close"])},
        market=market or NO_MARKET,
        stamped=dataset.stamped,
        sectors=asset_classes(dataset, prices.symbols) if sectors is None else sectors,
        universe=None if dataset.universe is None else frame(members(dataset.universe, prices, moments, issues)),
        references=None if dataset.references is None else references_at(dataset.references, ends, issues),
        delistings=leavers,
        issues=issues.frame(),
        notes=notes,
        rescaled=rescaled,
    )
    records = Records(
        actions=dataset.actions,
        listings=listings,
        series=dataset.references,
        classes=dataset.sectors if dataset.sectors is not None and dataset.sectors.shape[1] > 2 else None,
        rolls=held.rolls,
        contracts=held.contracts,
        funding=payments,
        applied=dataset.applied,
    )
    panel, fields = panel.amended(records=records, ends=ends, terms=terms), prices.fields
    if (returns := futures.traded_returns(prices, held)) is not None:
        fields = fields | {"returns": returns}
    return without_joins(adopt(panel, fields, computed)), None if is_settled else signs


def _as_traded(dataset: Dataset, prices: Prices, issues: Issues) -> tuple[Prices, pd.Series | None, futures.Held]:
    """The possible prices on open days; the symbols' kinds, unless all are stocks; and what the futures hold."""
    prices = _compounded(prices) if "returns" in prices.fields else prices
    futures.check_rolls(dataset, prices.symbols)
    kinds, signed, held = None, None, futures.Held()
    if dataset.has_terms and ((found := kinds_of(dataset, prices.symbols)) != STOCK).any():
        kinds, signed = found, (found == FUTURE).to_numpy()
        prices, held = futures.with_held_contracts(dataset, prices, kinds, issues)
        prices = futures.without_placeholders(prices, signed, issues)
    return quality.check_calendar(quality.repair(prices, issues, signed), dataset.market, issues), kinds, held


def _with_funding(
    dataset: Dataset, prices: Prices, ends: BarEnds, issues: Issues
) -> tuple[Prices, pd.DataFrame | None]:
    if dataset.funding is None:
        return prices, None
    payments = payments_within(dataset.funding, ends, prices.symbols, issues)
    fields = {"file_funding" if name == "funding" else name: values for name, values in prices.fields.items()}
    return replace(prices, fields=fields | {"funding": funding_field(payments, ends, prices.symbols)}), payments


def _check_coverage(dataset: Dataset, prices: Prices, terms: Terms, issues: Issues) -> None:
    """Report the symbols that lack their funding or their first exchange rates, or have actions that cannot apply."""
    if (table := terms.instruments) is None:
        return
    funded = table.index.isin(() if dataset.funding is None else dataset.funding["symbol"].unique())
    unfunded = table.index[(table["kind"] == PERPETUAL) & ~funded]
    issues.add("no funding", "none is paid", "pass its payments as funding=", symbol=unfunded)
    if dataset.actions is not None:
        acting = table.index.isin(dataset.actions["symbol"][dataset.actions["kind"] != "delisting"].unique())
        issues.add("action of a derivative", "ignored", symbol=table.index[acting & (table["kind"] != STOCK)])
    if terms.fx is not None:
        rates = terms.fx.assign(**{str(terms.currency): 1.0})[table["currency"]].to_numpy()
        counts = np.count_nonzero(np.isnan(rates) & ~np.isnan(prices.fields["close"]), axis=0)
        early = table.assign(count=counts)[counts > 0]
        details = [
            f"{count:,} bars before the first rate of {name}" for name, count in early[["currency", "count"]].to_numpy()
        ]
        issues.add("no exchange rate", "left missing", details, symbol=early.index)


def _settle_moves(
    prices: Prices, adjusted: np.ndarray, leavers: pd.DataFrame | None, jumps: str, issues: Issues
) -> tuple[Prices, pd.DataFrame | None]:
    """Adjusted prices without the moves that are no returns, and the bars at which a symbol starts afresh."""
    prices, first_trades = bad_ticks.without_untraded(prices, issues)
    prices, traded = start_afresh(prices, *first_trades)
    prices, reused = start_afresh(prices, *reused_tickers(prices, leavers, issues))
    listings = pd.concat([traded, reused])
    if jumps != "accept":
        prices, held = without_leaps(prices, adjusted, issues)
        prices, leapt = start_afresh(prices, *held)
        listings = pd.concat([listings, leapt])
    return settle_jumps(prices, adjusted, jumps, issues), listings.drop_duplicates() if len(listings) else None


def _compounded(prices: Prices) -> Prices:
    """Add the closes that returns give, from 1 before each symbol's first."""
    returns = prices.fields["returns"]
    close = np.where(np.isnan(returns), np.nan, np.nancumprod(1 + returns, axis=0))
    if np.isinf(close).any() or np.nanmedian(np.abs(returns)) > 0.5:
        raise DataError(
            "These returns are too large to be fractions. Pass returns='percent', or choose another table=."
        )
    return replace(prices, fields={**prices.fields, "close": close})
