"""The account, lined up with a panel at its last close."""

import re
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import pandas as pd

from quantgen.data import Market, Panel
from quantgen.errors import InputError, listing, suggestion
from quantgen.kernels.accounts import Account
from quantgen.kernels.jit import readonly
from quantgen.kernels.ledger import weights_held
from quantgen.live.folders import SavedDay
from quantgen.live.notes import Notes
from quantgen.live.restrictions import Restrictions
from quantgen.live.safeguards import DECLARE, StaleDataError
from quantgen.live.statements import Holdings


@dataclass(frozen=True, eq=False)
class Book:
    """What the strategy manages. Arrays have one entry for each of the panel's symbols.

    Attributes:
        stated: the holdings' table on the panel's symbols.
        prices: the last known price of a real share; NaN before the first.
        closed: why a name cannot be traded, or "".
        shunned: names that the rule is not to pick.
    """

    cash: float
    shares: np.ndarray
    stated: pd.DataFrame
    prices: np.ndarray
    closed: np.ndarray
    shunned: np.ndarray
    no_borrow: np.ndarray

    @cached_property
    def equity(self) -> float:
        return float(self.cash + np.nansum(self.shares * self.prices))

    @cached_property
    def weights(self) -> np.ndarray:
        """Holdings as shares of equity, as the ledger gives them to a rule."""
        return weights_held(readonly(self.prices), self.account(np.zeros(len(self.shares), bool)))

    def account(self, unsettled: np.ndarray) -> Account:
        """The ledger's view, in which a unit is one real share."""
        prices = np.nan_to_num(self.prices)
        return Account(np.array([self.cash]), self.shares.copy(), prices, np.ones(len(prices)), unsettled)


def closures(panel: Panel, restrictions: Restrictions) -> np.ndarray:
    """Why each name cannot be traded, or ""."""
    closed = np.full(len(panel.symbols), "", object)
    reasons = {
        "restricted": restrictions.restricted,
        "suspended": restrictions.suspended,
        "delisted": [*restrictions.delisted, *panel.delistings["symbol"]],
        "unmanaged": restrictions.unmanaged,
    }
    for reason, names in reasons.items():
        if names:
            closed[panel.symbols.isin(names)] = reason
    return closed


def open_book(panel: Panel, holdings: Holdings, cash: float, restrictions: Restrictions, notes: Notes) -> Book:
    """Value the holdings, refusing any that has no price and no declared reason for that."""
    symbols, table = panel.symbols, holdings.table
    outside = table.index.isin([*restrictions.unmanaged, *restrictions.delisted, *panel.delistings["symbol"]])
    if outside.any():
        notes.append(f"Unmanaged or delisted, and so left out of equity: {listing(table.index[outside], 20)}.")
    for option in fields(restrictions):
        names = getattr(restrictions, option.name)
        if unknown := [name for name in names if name not in symbols and name not in table.index]:
            declared = f"Declared {option.name.replace('_', '-')}"
            _refuse_misspelled(declared, unknown, symbols.difference(list(names)))
            words = f"{declared}, but neither held nor in the data: {listing(unknown)}."
            notes.append(words + suggestion(unknown[0], symbols))
    table, prices, closed = table[~outside], last_known(panel, "raw_close"), closures(panel, restrictions)
    if len(unknown := table.index.difference(symbols[~np.isnan(prices)])):
        hint = "" if unknown[0] in symbols else suggestion(unknown[0], symbols)
        raise StaleDataError(
            f"Held, but without any price in the data: {listing(unknown)}.{hint} Load the prices, or declare a name "
            "with --unmanaged or --delisted."
        )
    stated = table.reindex(symbols)
    shares = np.nan_to_num(stated["shares"].to_numpy())
    unpriced = (shares != 0) & np.isnan(panel.array("close")[-1])
    if (lacking := unpriced & (closed != "suspended")).any():
        raise StaleDataError(
            f"Held, but without a price on {panel.dates[-1]:%Y-%m-%d}: {listing(symbols[lacking], 20)}. {DECLARE}"
        )
    if unpriced.any():
        notes.append(f"Suspended, and valued at the last known price: {listing(symbols[unpriced], 20)}.")
    if (resumed := (closed == "suspended") & ~np.isnan(panel.array("close")[-1])).any():
        notes.append(f"Declared suspended, and so not traded, though priced today: {listing(symbols[resumed], 20)}.")
    shunned = symbols.isin([*restrictions.restricted, *restrictions.unmanaged, *restrictions.delisted]) & (shares == 0)
    book = Book(float(cash), shares, stated, prices, closed, shunned, symbols.isin(restrictions.no_borrow))
    if not book.equity > 0:
        raise InputError(
            f"Cash of {cash:,.2f} and the holdings add up to {book.equity:,.2f}, so there is nothing to invest. Cash "
            "includes the proceeds of short sales."
        )
    return book


def _refuse_misspelled(declared: str, unknown: list[str], others: pd.Index) -> None:
    """A list may name stocks outside the data, but one that plainly means a name within it must not let that trade."""
    spelled = dict(zip(others.str.upper(), others, strict=True))
    for name in unknown:
        if meant := [spelled[word] for word in (name.upper(), *re.split(r"[\s;]+", name.upper())) if word in spelled]:
            raise InputError(
                f"{declared}: {name!r}, which is not in the data. Did you mean {meant[0]!r}? Spell symbols as the data "
                "does, with commas between them."
            )


def refuse_outdated(holdings: Holdings, book: Book, previous: SavedDay | None, panel: Panel, market: Market) -> None:
    """Refuse holdings that show none of the last orders and date from before them, as those would be ordered again."""
    if previous is None:
        return
    ordered, due = previous.column("ordered", panel) != 0, previous.trade_date
    if not ordered.any() or (book.shares != previous.column("shares", panel))[ordered].any():
        return
    dated = holdings.table["date"].max()
    if pd.isna(dated):
        dated = holdings.written
        # A file's age says nothing about a day that only `now` has reached.
        if dated is None or market.last_session(pd.Timestamp.now("UTC")) < due:
            return
        if dated.normalize() == due and market.last_session(dated) < due:
            dated = due - pd.Timedelta(days=1)
    if dated < due:
        raise StaleDataError(
            f"The shares in {holdings.source} are from before the close of {due:%Y-%m-%d}, and show none of the orders "
            f"of {previous.folder}, which would be sent twice. Export the holdings again. If none of those orders "
            f"filled, save the file anew, with {panel.dates[-1]:%Y-%m-%d} in any column `date`."
        )


def last_known(panel: Panel, field: str, bar: int = -1) -> np.ndarray:
    """Each symbol's latest value at this bar."""
    values = panel.array(field)[: bar + 1 or None]
    latest, gaps = values[-1].copy(), np.isnan(values[-1])
    if gaps.any():
        earlier = values[::-1, gaps]
        latest[gaps] = earlier[np.isnan(earlier).argmin(axis=0), np.arange(earlier.shape[1])]
    return latest


def share_scale(panel: Panel, bar: int = -1) -> np.ndarray:
    """How many units, priced at the adjusted close, one real share is at this bar."""
    return last_known(panel, "raw_close", bar) / last_known(panel, "close", bar)
