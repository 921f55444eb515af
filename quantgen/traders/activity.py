"""Who is still trading, and how much, as a log's own pauses tell."""

import numpy as np
import pandas as pd

from quantgen.traders.logs import TradeLog
from quantgen.traders.samples import Decisions
from quantgen.traders.trailing import EXPOSURE

_LEAST_CHANCE = 0.01
_FEWEST_PAUSES = 30


def activity(data: TradeLog | Decisions, period: pd.Timedelta) -> pd.DataFrame:
    """By trader, at the end of the data.

    Returns:
        `last_seen`; the `chance` of trading within the next `period`, and `fresh_chance`, that of one who has only
        just traded; and the `pace`, their trades in the period up to their last, and at least 1.
    """
    events = _events(data)
    codes, times = events["trader"].cat.codes.to_numpy(), events["time"].to_numpy("M8[us]").view(np.int64)
    is_last, reach = np.append(codes[1:] != codes[:-1], True), period // pd.Timedelta(1, "us")
    pauses = np.where(is_last, times.max(), np.roll(times, -1)) - times
    is_open, chances = events["open"].to_numpy(), np.empty((2, is_last.sum()))
    for kind in np.unique(is_open[is_last]):  # an open position has yet to be closed
        alike = (is_open == kind) | ((is_open == kind).sum() < _FEWEST_PAUSES)
        asked = is_open[is_last] == kind
        idle = np.append(pauses[is_last][asked], 0)
        found = _return_chance(pauses[alike], ~is_last[alike], idle, reach)
        chances[0, asked], chances[1, asked] = found[:-1], found[-1]
    owners = np.cumsum(is_last) - is_last
    trades = events["trades"].to_numpy()
    last_trades = pd.Series(np.where(trades > 0, times, times.min())).groupby(owners).max().to_numpy()
    recent = trades * (times > last_trades[owners] - reach)
    columns = {"last_seen": events["time"].to_numpy()[is_last], "chance": chances[0], "fresh_chance": chances[1]}
    names = pd.Index(events["trader"].array[is_last], dtype="str", name="trader")
    return pd.DataFrame(columns | {"pace": np.maximum(np.bincount(owners, recent), 1)}, names)


def _events(data: TradeLog | Decisions) -> pd.DataFrame:
    """By trader and time: the `trades` closed, and whether a position was left `open`."""
    if isinstance(data, Decisions):
        counts = data.features["trades"]
        trades = counts - counts.groupby(data.rows["trader"], observed=True).shift(fill_value=0)
        return data.rows[["trader", "time"]].assign(trades=trades, open=data.features.get(EXPOSURE, 0) > 0)
    closed = data.trades[["trader", "time"]].assign(trades=1)
    if data.exposure is None:
        return closed.assign(open=False)
    both = (
        pd.concat([closed.astype({"trader": "str"}), data.exposure]).groupby(["trader", "time"], as_index=False).sum()
    )
    return both.assign(trader=both["trader"].astype("category"), open=both["exposure"] > 0)


def _return_chance(pauses: np.ndarray, ended: np.ndarray, idle: np.ndarray, reach: int) -> np.ndarray:
    """That a pause which has lasted `idle` ends within `reach`. Kaplan and Meier's, since the last pauses run on."""
    lengths, ends = np.unique(pauses[ended & (pauses > 0)], return_counts=True)
    running = len(pauses) - np.searchsorted(np.sort(pauses), lengths)
    hazards = np.append(0, np.cumsum(-np.log1p(-ends / (running + 0.5))))
    ahead = hazards[np.searchsorted(lengths, idle + reach, "right")] - hazards[np.searchsorted(lengths, idle, "right")]
    return np.maximum(-np.expm1(-ahead), _LEAST_CHANCE)
