"""What the model reads at each step: a move of the mid-price, or a row.

Every input comes from the rows since the previous step, so a stream need keep no others. Each either changes sign when
the book is mirrored (bids for asks, up for down) or stays the same, which lets the network be symmetric by design.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from quantgen.book.kernels.replay import add_flow
from quantgen.book.kernels.state import ASK, BID
from quantgen.book.microstructure import Quotes, check_book, direction
from quantgen.book.snapshots import TRADE_COLUMNS, levels_in
from quantgen.core.jit import readonly
from quantgen.errors import DataError, listing

Columns = dict[str, np.ndarray]

_MICROSECOND = 1e3
_LIMIT = 6.0
_PRIOR_MOVES = 50  # the pooled scale counts as this many of a stock's own moves


@dataclass(frozen=True)
class Layout:
    """Which inputs there are: so many levels, and whether times and trades are read. And whether each row is a step."""

    levels: int
    times: bool
    trades: bool
    each_row: bool = False

    @classmethod
    def of(cls, book: pd.DataFrame, levels: int | None, *, each_row: bool) -> Self:
        """All that a book offers, or its first `levels`."""
        check_book(book)
        trades = all(name in book for name in TRADE_COLUMNS) and bool(book["trade_price"].notna().any())
        layout = cls(levels or levels_in(book), "time" in book, trades, each_row)
        layout.check(book)
        return layout

    def check(self, book: pd.DataFrame) -> None:
        """Refuse a book that lacks some input."""
        check_book(book)
        if (found := levels_in(book)) < self.levels:
            raise DataError(f"The model reads {self.levels} levels, and the book has {found}. Fit with levels={found}.")
        wanted = ["time"] * self.times + [*TRADE_COLUMNS] * self.trades
        if lacking := [name for name in wanted if name not in book]:
            raise DataError(
                f"The model was fitted on a book with {listing(lacking)}, which this one lacks. "
                "Drop those columns from the training book, and fit again."
            )

    def steps(self, quotes: Quotes) -> tuple[np.ndarray, np.ndarray]:
        """The rows at which the model forecasts, and which of them begin a session."""
        rows = quotes.priced if self.each_row else quotes.moves
        return rows, np.diff(quotes.sessions[rows], prepend=-1) != 0

    def inputs(self, quotes: Quotes) -> tuple[Columns, Columns]:
        """A value for each step, by name: those that a mirror negates, then those that it keeps."""
        with np.errstate(divide="ignore", invalid="ignore"):
            window = _Window(quotes, *self.steps(quotes))
            parts = [window.touch(), *(window.level(level) for level in range(self.levels))]
            parts += [window.clock()] if self.times else []
            parts += [window.trades()] if self.trades else []
        signed, unsigned = (
            {name: each for part in side for name, each in part.items()} for side in zip(*parts, strict=True)
        )
        return signed, unsigned

    def matrix(self, quotes: Quotes, wanted: slice | np.ndarray, own: np.ndarray) -> np.ndarray:
        """The same as wanted steps x inputs. NaN where an input has no value, such as the price of a missing level.

        Nothing says what a mirror does to the user's `own` inputs, so each comes once as either kind.
        """
        signed, unsigned = (np.array(list(part.values()), np.float32).T[wanted] for part in self.inputs(quotes))
        values = np.hstack([signed, own, unsigned, own], dtype=np.float32)
        return np.where(np.isfinite(values), values, np.nan)


class _Window:
    """The rows after the previous step, up to each step. At the start of a session that is one row."""

    def __init__(self, quotes: Quotes, steps: np.ndarray, starts: np.ndarray) -> None:
        self.quotes, self.now = quotes, steps
        self.before = np.where(starts, steps, np.roll(steps, 1))
        self.half = quotes.spread[self.now] / 2
        self.depth = (quotes.bid_size[self.now, 0] + quotes.ask_size[self.now, 0]) / 2
        self.previous = np.full(len(quotes), -1)
        self.previous[quotes.priced[1:]] = quotes.priced[:-1]

    def touch(self) -> tuple[Columns, Columns]:
        quotes, now, before = self.quotes, self.now, self.before
        last_move = direction(quotes.mid[before], quotes.mid[now])
        signed = {"last_move": last_move, "move_size": -self._offset(quotes.mid[before])}
        return signed, {
            "spread": np.log(self.half),
            "relative_spread": np.log(self.half / quotes.mid[now]),
            "spread_change": np.log(quotes.spread[now] / quotes.spread[before]),
            "depth": np.log(self.depth),
            "events": np.log1p(now - before),
        }

    def level(self, level: int) -> tuple[Columns, Columns]:
        quotes, now = self.quotes, self.now
        bid, ask = quotes.bid_size[now, level], quotes.ask_size[now, level]
        flow = np.zeros(len(quotes))
        for side, prices, sizes in ((BID, quotes.bid_price, quotes.bid_size), (ASK, quotes.ask_price, quotes.ask_size)):
            add_flow(readonly(prices[:, level]), readonly(sizes[:, level]), self.previous, side, flow)
        signed = {
            f"imbalance_{level}": (bid - ask) / (bid + ask),
            f"flow_{level}": np.arcsinh(self._total(flow) / self.depth),
        }
        if level == 0:
            return signed, {}
        below = self._offset(quotes.bid_price[now, level])
        above = self._offset(quotes.ask_price[now, level])
        unsigned = {f"depth_{level}": np.log1p((bid + ask) / self.depth), f"width_{level}": above - below}
        return signed | {f"skew_{level}": above + below}, unsigned

    def clock(self) -> tuple[Columns, Columns]:
        times, now = self.quotes.times, self.now
        waits = {"since_move": self.before, "since_event": np.maximum(now - 1, self.before)}
        return {}, {
            name: np.where(rows < now, np.log1p((times[now] - times[rows]) / _MICROSECOND), np.nan)
            for name, rows in waits.items()
        }

    def trades(self) -> tuple[Columns, Columns]:
        quotes, now = self.quotes, self.now
        rows = np.arange(len(quotes))
        # Where the feed gives no side, a price above the mid marks a buyer.
        mid = quotes.mid[quotes.priced[np.searchsorted(quotes.priced, rows, side="right") - 1]]
        guessed = np.nan_to_num(direction(mid, quotes.trade_price)) * quotes.trade_size
        signed = np.where(quotes.signed_size != 0, quotes.signed_size, guessed)
        latest = np.maximum.accumulate(np.where(quotes.trade_size > 0, rows, -1))[now]
        traded = (latest > self.before) | (latest == now)
        price, size, last = (
            np.where(traded, each[latest], np.nan) for each in (quotes.trade_price, quotes.trade_size, signed)
        )
        queue = np.where(last > 0, quotes.ask_size[now, 0], quotes.bid_size[now, 0])
        at_quote = np.abs(price - quotes.mid[now]) > self.half * (1 - 1e-6)
        return {
            "trade_offset": self._offset(price),
            "trade_side": np.sign(last),
            "trade_flow": np.arcsinh(last / self.depth),
            "queue_taken": np.clip(last / queue, -1, 1) * at_quote,
            "earlier_trades": np.arcsinh((self._total(signed) - np.where(latest > self.before, last, 0)) / self.depth),
        }, {"traded": traded.astype(float), "trade_size": np.log(size)}

    def _offset(self, prices: np.ndarray) -> np.ndarray:
        """Distance above the mid in half spreads, with the tails drawn in."""
        return np.arcsinh((prices - self.quotes.mid[self.now]) / self.half)

    def _total(self, values: np.ndarray) -> np.ndarray:
        sums = np.add.reduceat(values[: self.now[-1] + 1], np.append(0, self.now[:-1] + 1))
        return np.where(self.before < self.now, sums, 0.0)


def pooled_scale(inputs: np.ndarray, signed: int) -> np.ndarray:
    """Centres and deviations, as two rows. The first `signed` inputs keep 0 as their centre, and so their symmetry."""
    known = np.ma.masked_invalid(inputs.astype(float))
    centres = known.mean(axis=0).filled(0.0)
    centres[:signed] = 0
    deviations = np.sqrt(((known - centres) ** 2).mean(axis=0).filled(0.0))
    # An input that never varied has taught the network nothing, so it stays at 0 wherever it does vary.
    return np.stack([centres, np.where(deviations > 1e-5, deviations, np.inf)])


def scaled(inputs: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Standardised and clipped, with 0 for what is missing."""
    return np.clip(np.nan_to_num((inputs - scale[0]) / scale[1]), -_LIMIT, _LIMIT).astype(np.float32)


@dataclass
class OwnScale:
    """One book's running mean and deviation. They use no later move, and need no training data for the stock."""

    signed: int
    count: int = _PRIOR_MOVES
    total: np.ndarray | float = 0.0
    squares: np.ndarray | float = float(_PRIOR_MOVES)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Rescale the next of the book's `scaled` inputs."""
        counts = self.count + np.arange(1, len(inputs) + 1)[:, None]
        totals = self.total + np.cumsum(inputs, axis=0, dtype=float)
        squares = self.squares + np.cumsum(np.square(inputs, dtype=float), axis=0)
        self.count, self.total, self.squares = int(counts[-1, 0]), totals[-1].copy(), squares[-1].copy()
        centres = totals / counts
        centres[:, : self.signed] = 0
        return scaled(inputs, np.stack([centres, np.sqrt(squares / counts - centres**2)]))


def runs(starts: np.ndarray) -> list[slice]:
    """The stretches that begin at the first row and at each True."""
    edges = np.unique([0, *np.flatnonzero(starts), len(starts)]).tolist()
    return list(map(slice, edges[:-1], edges[1:]))
