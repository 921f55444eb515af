"""Splits that the data shows and no record explains. The evidence is the bar's gap, range and volume, never a ratio."""

import re
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from quantgen.data.bar_ends import usual_spacing
from quantgen.data.ingest.bad_ticks import SPIKE
from quantgen.data.ingest.column_names import PRICES
from quantgen.data.ingest.quality import JUMP
from quantgen.data.ingest.records import Prices, cells_where
from quantgen.tables.issues import Issues

WINDOW = 20  # bars that say what is usual, and the longest suspension that a bar is compared across
LARGEST_RISE = 50.0  # that a market makes in a day
_LEAST_MOVE = 1.28  # a 4-for-3 split on a good day; smaller ones are lost among ordinary gaps
JUMP_RULES = ("refuse", "adjust", "accept")
LIKELY_SPLIT, PRICE_SPIKE = "likely split", "price spike"
_RATIOS = np.array([4 / 3, 1.5, 5 / 3, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100])
_CLOSE_FIT, _LOOSE_FIT = 0.035, 0.08
_SPIKE_BARS = 5


class Move(NamedTuple):
    """A large move into a bar. NaN where the data does not say."""

    row: int
    column: int
    fall: float  # the last close over this one
    gap: float = np.nan  # the last close over the open, which for a split is its ratio
    span: float = np.nan  # log of the high over the low
    usual_span: float = np.nan
    volume: float = np.nan  # over the usual volume

    @property
    def is_calm(self) -> bool:
        """Whether the move came before the open, and the bar then kept to a range that is small beside it."""
        size = np.log(self.gap) * np.sign(self.fall - 1)
        widest = np.fmin(np.fmax(0.3 * size, 1.5 * self.usual_span), size / 2)
        return bool(size > np.log(_LEAST_MOVE) and self.span <= widest)

    def undoes(self, earlier: "Move") -> bool:
        """Whether it takes the same symbol back to about where it was before that move."""
        return self.column == earlier.column and abs(np.log(self.fall * earlier.fall)) < np.log(JUMP)

    def __str__(self) -> str:
        return f"{1 / self.fall - 1:+.0%}"


def large_moves(prices: Prices) -> list[Move]:
    """By symbol, then by date. Intraday, only a day's first bar has a gap, and is set beside earlier days' firsts."""
    fields, days = prices.fields, prices.dates.tz_localize(None).normalize()
    rows, columns, falls = _large_falls(fields["close"])
    moves = [Move(*move) for move in zip(rows.tolist(), columns.tolist(), falls.tolist(), strict=True)]

    opens, high, low, close = (
        fields[name][rows, columns] if name in fields else falls * np.nan for name in ("open", "high", "low", "close")
    )
    gaps, ranged = np.where(np.isnan(opens), falls, falls * close / opens), ~(np.isnan(opens) & np.isnan(high + low))
    # Without a range only the volume tells, and over a week or a month it tells nothing.
    by_volume = "volume" in fields and usual_spacing(days.unique()) <= 4
    telling = np.abs(np.log(gaps)) > np.log(np.where(ranged, _LEAST_MOVE, 1.9 if by_volume else np.inf))
    blank, day_numbers = np.full(len(days), np.nan), np.cumsum(~days.duplicated())
    for column, group in groupby(np.flatnonzero(telling), key=columns.__getitem__):
        opens, high, low, close, volume = (
            fields[name][:, column] if name in fields else blank for name in ("open", "high", "low", "close", "volume")
        )
        priced, trades = np.flatnonzero(~np.isnan(close)), np.flatnonzero(volume > 0)
        firsts = priced[np.diff(day_numbers[priced], prepend=0) > 0]
        spans = np.log(np.fmax(np.fmax(high, opens), close) / np.fmin(np.fmin(low, opens), close))
        spans[np.isnan(opens) & np.isnan(high + low)] = np.nan
        for at in group:
            row, place = rows[at], np.searchsorted(firsts, rows[at])
            earlier, traded = firsts[max(place - WINDOW, 0) : place], trades[: np.searchsorted(trades, row)]
            pause = day_numbers[row] - day_numbers[(traded if len(traded) else earlier)[-1]]
            if row in firsts[place : place + 1] and pause <= WINDOW:
                evidence = gaps[at], spans[row], _usual(spans[earlier]), volume[row] / _usual(volume[earlier])
                moves[at] = Move(*moves[at][:3], *evidence)
    return moves


def _large_falls(close: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Row, column and the last close over this one, by symbol. A move across a gap is found from the gap's two ends."""
    rows, columns = cells_where(lambda a, b: _is_large(a / b) | (np.isnan(a) != np.isnan(b)), close[:-1], close[1:])
    order = np.argsort(columns, kind="stable")
    rows, columns = rows[order] + 1, columns[order]
    before = close[rows - 1, columns]
    resumed = np.flatnonzero(np.isnan(before[1:]) & (columns[1:] == columns[:-1])) + 1
    before[resumed] = before[resumed - 1]
    falls = before / close[rows, columns]
    large = _is_large(falls)
    return rows[large], columns[large], falls[large]


def _is_large(falls: np.ndarray) -> np.ndarray:
    return (falls > _LEAST_MOVE) | (falls < 1 / _LEAST_MOVE)


def places(moves: list[Move]) -> tuple[np.ndarray, np.ndarray]:
    """Their rows and columns."""
    return np.array([move.row for move in moves], int), np.array([move.column for move in moves], int)


def _usual(values: np.ndarray) -> float:
    positive = values[values > 0]
    return float(np.median(positive)) if len(positive) else np.nan


def scaled_forward(
    fields: Mapping[str, np.ndarray], rows: np.ndarray, columns: np.ndarray, steps: np.ndarray
) -> dict[str, np.ndarray]:
    """The fields with each step multiplied into its symbol's prices from its bar on. `raw_close` stays as traded."""
    if not len(rows):
        return dict(fields)
    used, among = np.unique(columns, return_inverse=True)
    factor = np.ones((len(fields["close"]), len(used)))
    np.multiply.at(factor, (rows, among), steps)
    np.cumprod(factor, axis=0, out=factor)
    scaled = {**fields, "raw_close": fields.get("raw_close", fields["close"])}
    for name in (name for name in PRICES if name in fields):
        scaled[name] = fields[name].copy()
        scaled[name][:, used] *= factor
    return scaled


def adjusted_bars(given: Prices) -> np.ndarray:
    """The bars for which the source has an adjusted close: one that it calls so, or that is not its traded close."""
    fields = given.fields
    if "adj_close" in fields:
        return ~np.isnan(fields["adj_close"])
    if "raw_close" not in fields:
        return np.zeros(fields["close"].shape, bool)
    return np.logical_or.accumulate(np.abs(fields["raw_close"] - fields["close"]) > 0, axis=0)


def settle_jumps(prices: Prices, adjusted: np.ndarray, rule: str, issues: Issues) -> Prices:
    """Report the large moves, and under the rule "adjust" apply the likely splits among them.

    `adjusted` is true for the bars whose return a vendor gives, which are not searched for splits.
    """
    moves = large_moves(prices)
    ratios: dict[Move, float] = {}
    spikes: list[Move] = []
    if rule != "accept":
        for move in (move for move in moves if not adjusted[move.row, move.column]):
            if not np.isnan(ratio := split_ratio(move)) and not _shows_adjustment(prices, move.row, move.column):
                ratios[move] = ratio
        spikes = [move for move in _spikes(moves) if move not in ratios]
    limit = JUMP if usual_spacing(prices.dates.tz_localize(None).normalize().unique()) <= 10 else 1.9
    explained = {*ratios, *spikes}
    jumps = [move for move in moves if not (1 / limit <= move.fall <= limit or move in explained)]

    kind, action = ("split", "applied") if rule == "adjust" else (LIKELY_SPLIT, "kept")
    details = [f"{move}, like a {_spelled(ratio)} split" for move, ratio in ratios.items()]
    issues.add(kind, action, details, **prices.place(*places(list(ratios))))
    issues.add(PRICE_SPIKE, "kept", [f"{move}, there and back" for move in spikes], **prices.place(*places(spikes)))
    issues.add("jump", "accepted" if rule == "accept" else "kept", [*map(str, jumps)], **prices.place(*places(jumps)))
    if rule != "adjust":
        return prices
    return replace(prices, fields=scaled_forward(prices.fields, *places(list(ratios)), np.array([*ratios.values()])))


def ratio_in(detail: str) -> float:
    """New shares per old, from the detail of an issue; NaN where it names no split."""
    found = re.search(r"(\S+)-for-(\S+) split", detail)
    return float(found[1]) / float(found[2]) if found else np.nan


def _spelled(ratio: float) -> str:
    size = Fraction(max(ratio, 1 / ratio)).limit_denominator(3)
    return "{}-for-{}".format(*(size if ratio > 1 else 1 / size).as_integer_ratio())


def split_ratio(move: Move) -> float:
    """New shares per old where the bar looks like a split, else NaN.

    News moves a price over a wide range and on many times the usual value traded. A split leaves both as they were.
    """
    if np.isnan(move.gap) or not (np.isnan(move.span) or move.is_calm):
        return np.nan
    size = abs(np.log(move.gap))
    usual = _RATIOS[np.abs(np.log(_RATIOS) - abs(np.log(move.gap * move.fall)) / 2).argmin()]
    misfit = abs(size - np.log(usual))
    ratio = usual if misfit < 0.15 else np.round(np.exp(size))
    ratio = ratio if move.fall > 1 else 1 / ratio
    value = move.volume / ratio  # traded, over the usual
    if not move.span > 0:  # without a range, only a volume that moved with the count of shares tells
        seen = usual >= 2 and misfit < _CLOSE_FIT and (0.7 <= value <= 2 if ratio > 1 else 0.5 <= value <= 1.4)
    elif np.isnan(value):
        seen = (usual >= 2 and misfit < _LOOSE_FIT) or (ratio == 1.5 and misfit < _CLOSE_FIT)
    elif ratio < 1:  # a bid doubles a price too, but never on less volume
        seen = usual >= 2 and misfit < 2 * _LOOSE_FIT and move.volume < (0.9 if usual < 4 else 2)
    elif misfit < _CLOSE_FIT:  # cheaper shares draw a crowd on their first day
        seen = value <= (15 if ratio >= 5 else 4) or move.volume <= 7
    else:
        seen = value <= (5 if ratio >= 5 else 2.5) and (ratio >= 2 or (ratio >= 1.5 and misfit < _LOOSE_FIT))
    return float(ratio) if seen else np.nan


def _shows_adjustment(prices: Prices, row: int, column: int) -> bool:
    """Whether a record was applied at this bar, or the closes before it are a vendor's adjusted ones.

    Those come in single precision and lie between the ticks, decimal or binary, at which shares trade.
    """
    close = prices.fields["close"][: row + 1, column]
    priced = np.flatnonzero(~np.isnan(close))[-WINDOW - 1 :]
    scale = prices.fields.get("raw_close", prices.fields["close"])[priced, column] / close[priced]
    earlier = close[priced[:-1]]
    on_tick = (np.abs(np.round(earlier, 4) / earlier - 1) < 1e-7) | (earlier * 256 % 1 == 0)
    single = (earlier.astype(np.float32) == earlier).all()
    return bool(abs(scale[-1] / scale[-2] - 1) > 0.05 or (single and on_tick.mean() < 0.5))


def _spikes(moves: list[Move]) -> list[Move]:
    """Both moves of a price that goes to a multiple or a fraction of itself, and back: soon, or from very far."""
    wild = [move for move in moves if not 1 / SPIKE <= move.fall <= SPIKE]
    pairs = [(out, back) for out, back in pairwise(wild) if back.undoes(out)]
    sudden = [(out, back) for out, back in pairs if back.row - out.row <= _SPIKE_BARS or out.fall > LARGEST_RISE]
    return list(dict.fromkeys(move for pair in sudden for move in pair))
