"""Bars that would make orders wrong: bad ticks, splits that the data lacks, and repeated or missing sessions."""

import warnings
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.alpha.formula.engine import Formula
from quantgen.alpha.signals import BuiltinSignal, Signal
from quantgen.backtesting.engine import scores_of
from quantgen.data import Market, Panel
from quantgen.data.ingest.quality import nearest_split
from quantgen.data.ingest.records import carried_forward, cells
from quantgen.data.instruments import mixes_markets
from quantgen.data.panel import adopt
from quantgen.errors import listing
from quantgen.ledger.events import listed
from quantgen.ledger.market import ledger_prices, share_scales
from quantgen.live.account import pauses_as_usual
from quantgen.live.limits import Limits
from quantgen.live.splits import is_split, recorded_splits
from quantgen.live.vouching import BAR, Doubt, LimitError, StaleDataError

_RECENT = 5  # bars in which a repeated or missing session shows a broken feed, whatever reads them
_BY_CHANCE = 1e-4
_CHANGE_OF_UNIT = 50  # as from pence to pounds; hardly any split is as large
_LIMIT_ROUNDING = 0.02
_CONTRADICTIONS = ("outside range", "high below low", "zero or negative price", "bad tick")
_LEAPS = ("likely split", "price spike", "new level")
_LOAD = "Load the bar, unless it was suspended."
_MEND = "Mend the data, or give a split in --actions."


class Suspect(NamedTuple):
    """A doubt about a price. `bar` is the last whose return it can spoil, and `column` is -1 for every name."""

    bar: int
    column: int
    doubt: Doubt


@dataclass(frozen=True, eq=False)
class Reader:
    """A signal, and the scores that it gave at the bar that is traded."""

    signal: Signal
    bar: int
    scores: np.ndarray

    def reads(self, bar: int, panel: Panel, names: np.ndarray) -> bool:
        """Whether these names' scores need this bar or an earlier one: whether they change when those are cut off."""
        if bar >= self.bar:
            return True
        if (reach := _price_reach(self.signal)) is not None:
            return bool(panel.dates[bar] >= panel.dates[self.bar] - reach)
        without = self.last_scores(panel.cut(slice(bar + 1, self.bar + 1)))[names]
        scores = self.scores[names]
        usual = np.abs(np.nan_to_num(scores, posinf=0, neginf=0)).mean()
        return not np.allclose(without, scores, rtol=1e-4, atol=1e-4 * usual, equal_nan=True)

    def last_scores(self, panel: Panel) -> np.ndarray:
        """What it makes of other data."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return scores_of(self.signal, panel, check=False)[-1]
        except Exception:  # a function or a model may fail in any way for want of history
            return np.full(len(panel.symbols), np.nan)


def suspects(panel: Panel, market: Market, names: np.ndarray, limits: Limits) -> list[Suspect]:
    """All that is doubtful in the whole history of these names, and of the sessions."""
    columns, max_jump = np.flatnonzero(names), limits.max_jump
    found = [*_repeated_sessions(panel), *_missing_sessions(panel, market)]
    found += _partial_sessions(panel, market, limits.min_coverage)
    repeated = {suspect.bar - 1 for suspect in found}
    found += (each for each in _repeated_bars(panel, columns) if each.bar - 1 not in repeated)
    jumps = [] if max_jump is None else [*_jumps(panel, market, columns, max_jump), *_rescalings(panel, columns)]
    places = {each[:2] for each in jumps}
    found += [*jumps, *(each for each in _reported(panel, names) if each[:2] not in places)]
    return found


def in_use(
    found: list[Suspect], panel: Panel, since: np.ndarray, readers: list[Reader], names: np.ndarray
) -> list[Doubt]:
    """The doubts about bars that count: each name's from its bar in `since` on, and those that the scores read."""
    recent = min(len(panel.dates) - _RECENT, since[names].min(initial=len(panel.dates)))
    counts = [each.bar >= (recent if each.column < 0 else since[each.column]) for each in found]
    earlier = sorted({each.bar for each, counted in zip(found, counts, strict=True) if not counted})

    def is_read(bar: int) -> bool:
        return bool(names.any()) and any(reader.reads(bar, panel, names) for reader in readers)

    first = len(panel.dates) + 1
    if earlier and is_read(earlier[-1]):  # usually not, which takes one short computation to see
        first = earlier[bisect_left(earlier, True, hi=len(earlier) - 1, key=is_read)]
    return [each.doubt for each, counted in zip(found, counts, strict=True) if counted or each.bar >= first]


def struck_out(panel: Panel) -> np.ndarray:
    """The few names whose last bar came, and was found faulty. That puts them in doubt, and makes no partial bar."""
    issues = panel.issues
    faulty = issues["kind"].isin(_CONTRADICTIONS) & (issues["date"] == panel.dates[-1])
    names = panel.symbols.isin(issues["symbol"][faulty])
    return names & (names.sum() <= max(1, len(names) // 5))


def doubt_holes(panel: Panel, reader: Reader, held: np.ndarray) -> Iterator[Doubt]:
    """Missing bars that the scores reach over, or are lost to: of `held` names, and of symbols that a formula names."""
    close = panel.array("close")
    priced = ~np.isnan(close[: reader.bar + 1])
    named = panel.symbols.isin(reader.signal.parsed.symbols if isinstance(reader.signal, Formula) else [])
    # A held name without today's price, and a session without any, have checks of their own.
    names = (held & ~np.isnan(close[-1])) | named
    holes = ~priced & np.logical_or.accumulate(priced) & priced.any(axis=1, keepdims=True) & names
    if not holes.any() or _price_reach(reader.signal) is not None or mixes_markets(panel) or pauses_as_usual(priced):
        return
    unscored = np.isnan(reader.scores) & ~named
    if (lost := holes.any(axis=0) & unscored).any():
        arrays = {name: carried_forward(values) for name, values in panel.arrays.items() if name != "returns"}
        mended = reader.last_scores(adopt(panel, arrays, panel.computed).cut(slice(reader.bar + 1)))
        for column in np.flatnonzero(lost & ~np.isnan(mended)):
            words = f"has no price, so it has no score now and would be sold. {_LOAD}"
            yield _suspect(panel, np.flatnonzero(holes[:, column])[-1], int(column), words).doubt
    holes[:-1] &= ~holes[1:]  # a gap goes by its last bar
    for column in np.flatnonzero(holes.any(axis=0) & ~unscored):
        spoiled = named[column] | (np.arange(len(named)) == column)
        for bar in np.flatnonzero(holes[:, column])[::-1]:
            if not reader.reads(bar, panel, spoiled):
                break
            doubt = _suspect(panel, bar, int(column), f"has no price, and the signal reads over the gap. {_LOAD}").doubt
            yield replace(doubt, stops_all=bool(named[column]))


def _suspect(panel: Panel, bar: int, column: int, words: str, *, spoils: int = 0, is_limit: bool = False) -> Suspect:
    symbol, date = panel.symbols[column], f"{panel.dates[bar]:%Y-%m-%d}"
    doubt = Doubt(symbol, date, f"On {date}, {symbol} {words}", LimitError if is_limit else StaleDataError)
    return Suspect(int(bar) + spoils, int(column), doubt)


def _jumps(panel: Panel, market: Market, columns: np.ndarray, most: float) -> Iterator[Suspect]:
    moves, close = panel.array("returns")[:, columns], panel.array("close")[:, columns]
    bounds = np.full(moves.shape, float(most))
    if (limits := market.price_limits(panel.days, panel.symbols[columns])) is not None:
        # Twenty bars on end rule out a new listing or a resumption, which have no limit.
        steady = pd.DataFrame(close).rolling(20).count().to_numpy() == 20
        bounds = np.where(steady & (limits > 0), np.minimum(bounds, limits + _LIMIT_ROUNDING), bounds)
    jumped = np.abs(moves) > bounds + 1e-12
    for bar, at in zip(*cells(jumped), strict=True):
        move, split = moves[bar, at], nearest_split(1 + moves[bar, at : at + 1])[0]
        like = "" if np.isnan(split) else f", like a {f'{split:g}-for-1' if move < 0 else f'1-for-{split:g}'} split"
        limit = f"--max-jump {most:g}" if bounds[bar, at] == most else "the exchange's limit"
        yield _suspect(panel, bar, columns[at], f"{move:+.1%} is over {limit}{like}. {_MEND}", is_limit=True)
    before = close / (1 + np.nan_to_num(moves))
    for field in (field for field in ("open", "high", "low") if field in panel):
        values = panel.array(field)[:, columns]
        beyond = values / np.clip(values, np.minimum(before, close), np.maximum(before, close)) - 1
        for bar, at in zip(*cells((np.abs(beyond) > most) & ~jumped), strict=True):
            words = f"has its {field} {beyond[bar, at]:+.1%} from the nearer close, over --max-jump {most:g}."
            yield _suspect(panel, bar, columns[at], words, is_limit=True)


def _rescalings(panel: Panel, columns: np.ndarray) -> Iterator[Suspect]:
    """Orders are sized on the traded close, and where that alone is wrong the returns show nothing."""
    raw, close = panel.array("raw_close"), panel.array("close")
    if raw is close:
        return
    scale = carried_forward(share_scales(panel, columns))
    steps = scale[:-1] / scale[1:]
    for before, at in zip(*cells(is_split(steps)), strict=True):
        bar, column, step = before + 1, columns[at], steps[before, at]
        has_range = "low" in panel and not np.isnan(panel.array("low")[bar, column])
        if has_range and 1 / _CHANGE_OF_UNIT < step < _CHANGE_OF_UNIT:
            continue
        if recorded_splits(panel, panel.dates[max(before - 5, 0)], panel.dates[bar])[column] == 1:
            words = f"has a traded close {1 / step - 1:+.1%} from what its adjusted close implies. {_MEND}"
            yield _suspect(panel, bar, column, words, is_limit=True)


def _reported(panel: Panel, names: np.ndarray) -> Iterator[Suspect]:
    """What the loader found in single bars."""
    issues = panel.issues
    is_auction = (issues["kind"] == "outside range") & (issues["action"] == "kept")
    issues = issues[issues["kind"].isin([*_CONTRADICTIONS, *_LEAPS]) & ~is_auction]
    bars, columns = panel.dates.get_indexer(issues["date"]), panel.symbols.get_indexer(issues["symbol"])
    for bar, column, kind, detail in zip(bars, columns, issues["kind"], issues["detail"], strict=True):
        if bar >= 0 and column >= 0 and names[column]:
            if kind in _CONTRADICTIONS:
                yield _suspect(panel, bar, column, f"has a bar that cannot be right ({kind}: {detail}).", spoils=1)
            else:
                yield _suspect(panel, bar, column, f"has a {kind} ({detail}). {_MEND}", is_limit=True)


def _repeated_bars(panel: Panel, columns: np.ndarray) -> Iterator[Suspect]:
    if all(field in panel for field in ("high", "low", "volume")):
        high, low, close, volume = (panel.array(field)[:, columns] for field in ("high", "low", "close", "volume"))
        same = np.logical_and.reduce([each[1:] == each[:-1] for each in (high, low, close, volume)])
        same &= (high[1:] > low[1:]) & (volume[1:] > 0) & (volume[1:] != volume[:-1]).any(axis=0)  # it is a real volume
        for before, at in zip(*cells(same), strict=True):
            yield _suspect(panel, before + 1, columns[at], "repeats the bar before, volume included.", spoils=1)


def _repeated_sessions(panel: Panel) -> Iterator[Suspect]:
    """Bars on which far more closes stand still than the other bars make likely."""
    close = panel.array("raw_close")
    priced = ~np.isnan(close[1:] + close[:-1])
    if "volume" in panel:  # a suspended name stands still of right, unless nearly all stop at once
        traded, trading = (priced & (volume != 0) for volume in (panel.array("volume")[:-1], panel.array("volume")[1:]))
        priced = np.where((4 * trading.sum(axis=1) > traded.sum(axis=1))[:, None], trading, priced)
    counts, still = priced.sum(axis=1), (priced & (close[1:] == close[:-1])).sum(axis=1)
    for before in np.flatnonzero((2 * still > counts) & (still > 1)):
        count, share = counts[before], still[before] / counts[before]
        usual = (still.sum() - still[before] + 1) / (counts.sum() - count + 2)
        # Chernoff's bound on the chance of so many, were the names independent.
        chance = ((usual / share) ** share * ((1 - usual) / max(1 - share, 1e-9)) ** (1 - share)) ** count
        if share > usual and chance < _BY_CHANCE:
            date = f"{panel.dates[before + 1]:%Y-%m-%d}"
            cause = f"On {date}, {still[before]:,} of {count:,} closes repeat the bar before. Load that day again."
            yield Suspect(int(before) + 2, -1, Doubt(BAR, date, cause, stops_all=True))


def _missing_sessions(panel: Panel, market: Market) -> Iterator[Suspect]:
    if market.calendar == "24/5" and mixes_markets(panel):  # it knows none of the holidays that they all share
        return
    days = panel.dates[~np.isnan(panel.array("close")).all(axis=1)]
    absent = pd.date_range(days[0], days[-1], unit=days.unit).difference(days)
    missing = absent[market.is_open(absent) & market.is_known(absent)]
    following = panel.dates.searchsorted(days[days.searchsorted(missing)])
    for bar, dates in missing.strftime("%Y-%m-%d").groupby(following).items():
        cause = f"The data has no bars for {listing(dates)}, when the market was open. Load them, or give --holidays."
        yield from (Suspect(int(bar), -1, Doubt(BAR, date, cause, stops_all=True)) for date in dates)


def _partial_sessions(panel: Panel, market: Market, least: float) -> Iterator[Suspect]:
    """Bars after which too many names come back at once. They have no scores, so the others would be picked."""
    priced = listed(panel)
    back = (np.logical_or.accumulate(priced) & ~priced)[:-1] & priced[1:]
    counts, totals = back.sum(axis=1), priced[1:].sum(axis=1)
    partial = (
        (counts > np.maximum(2, (1 - least) * totals)) & priced[:-1].any(axis=1) & market.is_open(panel.dates[:-1])
    )
    if partial.sum() <= max(2, len(partial) // 20):  # or it is how this data is
        for bar in np.flatnonzero(partial):
            date = f"{panel.dates[bar]:%Y-%m-%d}"
            cause = f"The bar of {date} lacks {counts[bar]:,} of the next one's {totals[bar]:,} names. Load the rest."
            yield Suspect(int(bar) + 1, -1, Doubt(BAR, date, cause, stops_all=True))


def doubt_entries(panel: Panel, prices: np.ndarray, names: np.ndarray, max_jump: float | None) -> Iterator[Doubt]:
    """Entries that are far from every close, as one in another unit is. Their stops would be met at once."""
    for column in np.flatnonzero(names):
        close = ledger_prices(panel, "close")[:, column]
        off = prices[column] / np.clip(prices[column], np.nanmin(close), np.nanmax(close)) - 1
        if max_jump and abs(off) > max_jump:
            words = f"has an entry price {off:+.0%} from its nearest close in the data. Mend the holdings."
            yield _suspect(panel, len(close) - 1, int(column), words, is_limit=True).doubt


def _price_reach(signal: object) -> pd.DateOffset | None:
    return signal.price_reach if isinstance(signal, BuiltinSignal) else None
