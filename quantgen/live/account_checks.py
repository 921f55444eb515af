"""Whether the holdings and the cash can have come from the last run's account."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from quantgen.data import Market, Panel
from quantgen.data.ingest.records import carried_forward
from quantgen.live.account import Book
from quantgen.live.clock import local_time
from quantgen.live.day_folder import RESTING, SavedDay
from quantgen.live.splits import splits_since
from quantgen.live.statements import Holdings
from quantgen.live.vouching import CASH, HOLDINGS, Doubt

_UNEXPLAINED = 0.02  # of equity: dividends, interest and charges that the data does not show
_YEARLY_INCOME = 0.1  # of the positions, which counts after a long pause
_CHARGES, _UNSEEN_RANGE = 0.01, 0.05  # of a trade's value; the second where there are no highs and lows
_UNLIKELY_TO_LAPSE, _LARGE_TURNOVER = 3, 0.05  # fewer orders, or ones of a lot or two, often all go unfilled
_MOST_PREMIUM = 1.5  # of a delisted name's last price


def doubt_holdings(
    holdings: Holdings | None, book: Book, previous: SavedDay | None, panel: Panel, market: Market
) -> Iterator[Doubt]:
    """Holdings that were left out, or that date from before the last orders: those would be sent again."""
    if previous is None:
        return
    before, ordered, due = previous.column("shares", panel), previous.column("ordered", panel), previous.trade_date
    if holdings is None:
        cause = (
            f"No holdings were given, though {previous.folder} held or ordered positions, which would be bought again. "
            "Give --holdings; a table with only a header says that nothing is held."
        )
        is_doubtful = (before + ordered).any()
    else:
        cause = (
            f"The shares in {holdings.source} are from before the close of {due:%Y-%m-%d}, and lack orders up to those "
            f"of {previous.folder}, which would be sent twice. Export the holdings again."
        )
        may_have_traded = (ordered != 0) | (_resting(previous, panel) != 0)
        is_unfilled = (may_have_traded & (book.shares == before)).any() and predates(holdings, due, market)
        # Older than the last run's close, they can only be the holdings that it was given.
        differs = ((book.shares != before) & (book.shares != before + ordered) & (book.closed == "")).any()
        is_doubtful = is_unfilled or (differs and predates(holdings, previous.asof, market))
        could_fill = ~np.isnan(panel.array("close")[panel.dates == due][:, ordered != 0])
        is_large = previous.manifest["turnover"] >= _LARGE_TURNOVER
        is_undated = holdings.written is None and holdings.table["date"].isna().all()
        if (
            is_undated
            and could_fill.sum() >= _UNLIKELY_TO_LAPSE
            and is_large
            and previous.is_unfilled(book.shares, panel)
        ):
            cause = f"The holdings have no date, and show none of the orders of {previous.folder}. Are they today's?"
            is_doubtful = True
    if is_doubtful:
        yield Doubt(HOLDINGS, f"{panel.dates[-1]:%Y-%m-%d}", cause, stops_all=True)


def _resting(day: SavedDay, panel: Panel) -> np.ndarray:
    """The shares in a run's own orders, by symbol and whatever their side."""
    if (orders := day.table(RESTING)) is None:
        return np.zeros(len(panel.symbols))
    return orders["shares"].abs().groupby(orders["symbol"]).sum().reindex(panel.symbols, fill_value=0.0).to_numpy()


def predates(holdings: Holdings, day: pd.Timestamp, market: Market) -> bool:
    """Whether the holdings' date, or else their file's, is known to be before this day's close."""
    if not pd.isna(dated := holdings.table["date"].max()):
        return bool(dated < day)
    closed = market.hours(day)[1]
    # A file's age says nothing about a day that only `now` has reached.
    return holdings.written is not None and holdings.written < closed <= local_time(market, None)


def doubt_cash(
    holdings: Holdings, book: Book, previous: SavedDay | None, panel: Panel, unsure: np.ndarray
) -> Iterator[Doubt]:
    """Cash that neither the statement nor the trades since the last run explain. `unsure` names may have split."""
    date = f"{panel.dates[-1]:%Y-%m-%d}"
    if previous is None:
        if holdings.cash is not None and book.cash - holdings.cash > _UNEXPLAINED * abs(book.equity):
            cause = f"Cash of {book.cash:,.2f} is more than the {holdings.cash:,.2f} in {holdings.source}."
            yield Doubt(CASH, date, cause, stops_all=True)
        return
    least, most = previous.manifest["cash"] + _cash_flows(book, previous, panel, unsure)
    invested = np.nansum(np.abs(book.worth(book.shares)))
    slack = _UNEXPLAINED * abs(book.equity if previous.withheld else previous.manifest["equity"])  # not a bad price's
    slack += _YEARLY_INCOME * invested * (panel.dates[-1] - previous.asof).days / 365
    if not least - slack <= book.cash <= most + slack:
        expected = f"{least:,.0f}" + f" to {most:,.0f}" * (round(least) != round(most))
        cause = (
            f"Cash of {book.cash:,.2f} does not fit the holdings: {previous.folder} had "
            f"{previous.manifest['cash']:,.2f}, and the changes in shares since would leave {expected}. Unless money "
            "was paid in or out, the cash is old or the holdings are wrong."
        )
        yield Doubt(CASH, date, cause, stops_all=True)


def _cash_flows(book: Book, previous: SavedDay, panel: Panel, unsure: np.ndarray) -> np.ndarray:
    """The least and the most cash that the changes in shares can have brought in, at any price since the last run."""
    bar, splits = previous.bar_in(panel), splits_since(previous, panel)
    fields = [name for name in ("open", "high", "low") if name in panel]
    quotes = np.vstack([panel.array("close")[bar:], *(panel.array(name)[bar + 1 :] for name in fields)])
    # Earlier prices on the scale of today's share, or of today's contract.
    continuous = carried_forward(panel.array("close"))[-1]
    to_today = np.divide(book.prices, continuous, out=continuous * 0 + 1, where=continuous != 0)
    quotes = np.vstack([quotes * to_today, book.prices])
    margin = _CHARGES if "low" in fields else _UNSEEN_RANGE
    prices = np.nan_to_num([np.fmin.reduce(quotes) * (1 - margin), np.fmax.reduce(quotes) * (1 + margin)])
    gone = np.isin(book.closed, ["delisted", "unmanaged"])
    prices[1, gone] *= _MOST_PREMIUM
    declared = previous.manifest["restrictions"]
    prices[0, gone | panel.symbols.isin([*declared["unmanaged"], *declared["delisted"]])] = 0.0

    bought, ordered = (
        book.shares - previous.column("shares", panel) * splits,
        previous.column("ordered", panel) * splits,
    )
    # A split explains only the shares that were not ordered.
    paid = np.where(unsure, np.clip(bought, np.minimum(ordered, 0), np.maximum(ordered, 0)), bought)
    amounts = book.worth(-paid, prices), book.worth(paid - bought, prices) * [[0], [1]]
    flows = sum(np.sort(each, axis=0).sum(axis=1) for each in amounts)
    # What was ordered and is not held may have been bought, and sold again by a stop.
    can_close = previous.manifest["files"]["stops.csv"]["rows"] or previous.manifest.get("flat_by_close")
    undone = np.abs(ordered - bought) * (ordered != 0) * bool(can_close) + _resting(previous, panel)
    round_trips = book.worth(undone, np.abs(prices[1] - prices[0])).sum()
    if (margined := book.account.margined).any():  # a contract is never paid for, and only its change in value counts
        then = carried_forward(panel.array("close"))[bar] * np.nan_to_num(to_today, nan=1.0)
        values = book.worth(book.shares, book.prices) - book.worth(book.shares - bought, then)
        flows += np.nansum(values[margined])
    dropped = previous.snapshot[~previous.snapshot.index.isin(panel.symbols)]
    values = _MOST_PREMIUM * np.nan_to_num((dropped["shares"] * dropped["valued_at"]).to_numpy())
    return flows + np.array([values[values < 0].sum() - round_trips, values[values > 0].sum() + round_trips])
