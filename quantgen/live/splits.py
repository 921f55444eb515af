"""Splits: those since an earlier run, those of the trade date, and share counts that miss one."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.ingest.quality import nearest_split
from quantgen.data.ingest.records import carried_forward
from quantgen.data.instruments import derivatives
from quantgen.data.panel import records_of
from quantgen.errors import InputError
from quantgen.ledger.market import share_scales
from quantgen.ledger.orders import LEAST_SPLIT
from quantgen.live.account import Book, last_known, share_scale
from quantgen.live.day_folder import SavedDay
from quantgen.live.statements import Holdings
from quantgen.live.vouching import Doubt

_PREDATES = "predate a split of"
_LONGEST_BREAK = 12  # days between sessions; a file that is newer still belongs to a replay


def is_split(ratios: np.ndarray) -> np.ndarray:
    """Whether these numbers of new shares per old one are too far from 1 for a dividend."""
    return (ratios > LEAST_SPLIT) | (ratios < 1 / LEAST_SPLIT)


def restated(ratios: np.ndarray) -> np.ndarray:
    """From prices as they were over the data's for the same day: the split that the vendor has since applied, or 1."""
    ratios = np.nan_to_num(ratios, nan=1.0)
    return np.nan_to_num(nearest_split(ratios), nan=1.0) ** np.sign(ratios - 1)


def restated_since(day: SavedDay, panel: Panel) -> np.ndarray:
    """The splits by which the vendor has rescaled the closes that an earlier run saw."""
    then, now = day.column("valued_at", panel, np.nan), last_known(panel, "raw_close", day.bar_in(panel))
    return restated(np.divide(then, now, out=np.ones(len(now)), where=~derivatives(panel)))


def recorded_splits(panel: Panel, after: pd.Timestamp, until: pd.Timestamp) -> np.ndarray:
    """New shares for an old one, by the records of the days after one date and up to another."""
    return _recorded(panel, "split", after, until, np.multiply)


def _recorded(panel: Panel, kind: str, after: pd.Timestamp, until: pd.Timestamp, join: np.ufunc) -> np.ndarray:
    totals = np.full(len(panel.symbols) + 1, float(join.identity))  # the last takes symbols outside the panel
    if (actions := records_of(panel).actions) is not None:
        chosen = actions[(actions["kind"] == kind) & (actions["date"] > after) & (actions["date"] <= until)]
        join.at(totals, panel.symbols.get_indexer(chosen["symbol"]), chosen["value"].to_numpy(float))
    return totals[:-1]


def splits_since(day: SavedDay, panel: Panel) -> np.ndarray:
    """What one share of an earlier run has become, whether the data shows the split or was rescaled for it."""
    shown = share_scale(panel, day.bar_in(panel)) / share_scale(panel)
    small = recorded_splits(panel, day.asof, panel.dates[-1])
    small = np.where(~is_split(small) & (np.abs(shown - small) < np.abs(shown - 1)), small, 1.0)
    return restated_since(day, panel) * np.where(is_split(shown), shown, small)


def coming_actions(
    whole: Panel, panel: Panel, trade_date: pd.Timestamp, previous: SavedDay | None
) -> tuple[np.ndarray, np.ndarray]:
    """By symbol, the splits of the trade date that the last close lacks, and its dividends on a new share.

    `whole` is the panel before it was cut at that close.
    """
    close, today = panel.dates[-1], len(panel.dates) - 1
    splits = recorded_splits(panel, close, trade_date)
    dividends = _recorded(panel, "dividend", close, trade_date, np.add)
    if (splits != 1).any():  # a vendor may have rescaled that close already
        if len(whole.dates) > today + 1:
            shown = share_scale(whole, today) / share_scale(whole)
            is_later = ~np.isnan(whole.array("close")[today + 1 :]).all(axis=0)
            splits = np.where(is_later & (shown == 1), 1.0, splits)
        if previous is not None:
            splits = np.where(restated_since(previous, panel) != 1, 1.0, splits)
    return splits, dividends


def before_splits(book: Book, splits: np.ndarray, previous: SavedDay | None, panel: Panel) -> Book:
    """In the shares of the close, though the broker has booked the trade date's splits overnight."""
    if (splits == 1).all():
        return book
    early = book.stated["date"].to_numpy() > panel.dates[-1].to_numpy()
    if previous is not None:
        counts = _expected(previous, panel) * splits_since(previous, panel)
        early = np.abs(counts * splits - book.shares).min(axis=0) < np.abs(counts - book.shares).min(axis=0)
    return replace(book, shares=book.shares / np.where(early, splits, 1.0))


def doubt_booked(panel: Panel, holdings: Holdings, book: Book, splits: np.ndarray) -> Iterator[Doubt]:
    """A first run cannot tell whether an export of the next morning has that day's splits."""
    if holdings.written is not None and 0 < (holdings.written.normalize() - panel.dates[-1]).days <= _LONGEST_BREAK:
        for name in panel.symbols[(splits != 1) & (book.shares != 0) & book.stated["date"].isna().to_numpy()]:
            cause = (
                f"{name} splits on the trade date, and {holdings.source} may or may not show that. If it does, give it "
                "a column `date` with the trade date."
            )
            yield Doubt(name, f"{panel.dates[-1]:%Y-%m-%d}", cause, InputError)


def _expected(day: SavedDay, panel: Panel) -> np.ndarray:
    """An earlier run's shares, without its orders and with them."""
    before = day.column("shares", panel)
    return np.array([before, before + day.column("ordered", panel)])


def doubt_unsplit(panel: Panel, holdings: Holdings, book: Book, previous: SavedDay | None) -> Iterator[Doubt]:
    """Holdings that predate a split: by their stated date, their file's, or their match with the last run's."""
    held, today = np.flatnonzero(book.shares), panel.dates[-1]
    stated = book.stated["date"].to_numpy()[held]
    newest = np.where(np.isnat(stated), np.datetime64(holdings.written or "NaT", "us"), stated)
    scale = carried_forward(share_scales(panel, held))
    steps = scale[:-1] / scale[1:]
    found = {
        held[at]: (panel.dates[row + 1], f"{steps[row, at]:.3g}-for-1 on {panel.dates[row + 1]:%Y-%m-%d}")
        for row, at in np.argwhere(is_split(steps) & (panel.dates.to_numpy()[1:, None] > newest))
    }
    undated = held[~(stated >= today.to_numpy())]
    if previous is not None:
        ratios, counts = splits_since(previous, panel), _expected(previous, panel)
        for column in undated[is_split(ratios[undated])]:
            unsplit, split = (np.abs(counts[:, column] * by - book.shares[column]).min() for by in (1, ratios[column]))
            if unsplit < split:
                found.setdefault(column, (today, f"{ratios[column]:.3g}-for-1 since {previous.asof:%Y-%m-%d}"))
        unchanged = panel.symbols[undated[counts[0, undated] == book.shares[undated]]]
        for earlier in previous.withheld:
            if _PREDATES in earlier["cause"] and earlier["subject"] in unchanged:
                yield Doubt(**earlier, error=InputError)  # type: ignore[arg-type]
    elif len(steps):
        for column in np.intersect1d(held[is_split(steps[-1])], undated):
            found.setdefault(column, (today, "today, as far as a first run can tell"))
    for column, (date, words) in found.items():
        name = panel.symbols[column]
        cause = f"The shares in {holdings.source} {_PREDATES} {name} ({words}). Export the holdings again."
        yield Doubt(name, f"{date:%Y-%m-%d}", cause, InputError)
