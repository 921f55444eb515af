"""From parents to a plan for the kernel: their slices, laid on the times at which a book trades."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from quantgen.book.events import common_step
from quantgen.book.execution.algorithms import MOST_SLICES, VWAP, Adaptive, Algorithm, Passive
from quantgen.book.execution.profiles import DAY, Profile
from quantgen.book.execution.run import Terms
from quantgen.book.execution.sources import Source, session_ends
from quantgen.book.kernels import state as types
from quantgen.book.kernels.algorithms import KNOT, PARENT, POLICY, RECENT, Plan
from quantgen.book.kernels.state import NIGHT, Stream
from quantgen.errors import DataError

_MINUTE, _FEWEST_SLICES = 60 * 10**9, 10
_VOLUME_STEP, _PROFILE_DAYS = 5 * _MINUTE, 20


@dataclass(frozen=True, eq=False)
class Hours:
    """When a book trades, in nanoseconds.

    Attributes:
        opens, closes: of its sessions.
        nights: when each of its days ends.
        rows: its rows' times, if an order waits for the next.
        volumes: what it traded in each five minutes of local time.
    """

    opens: np.ndarray
    closes: np.ndarray
    nights: np.ndarray
    rows: np.ndarray | None
    volumes: pd.Series

    @classmethod
    def of(cls, source: Source, terms: Terms) -> "Hours":
        """Those of a replayed book."""
        rows, times = source.rows, source.rows.time
        ends, nights = session_ends(times), times[session_ends(times, NIGHT)]
        if isinstance(rows, Stream):
            sizes = rows.size * ((rows.kind == types.EXECUTE) | (rows.kind == types.TRADE))
        else:
            sizes = rows.trades[:, 1]
        volumes = pd.Series(sizes[sizes > 0]).groupby(local(times[sizes > 0], terms) // _VOLUME_STEP).sum()
        return cls(times[np.append(0, ends[:-1] + 1)], times[ends], nights, times if terms.waits else None, volumes)

    @cached_property
    def _passed(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.closes - self.opens))

    def clock(self, times: np.ndarray) -> np.ndarray:
        """The trading time that has passed by each time."""
        session = np.maximum(np.searchsorted(self.opens, times, side="right") - 1, 0)
        return self._passed[session] + np.clip(times, self.opens[session], self.closes[session]) - self.opens[session]

    def time(self, clock: np.ndarray, *, closing: bool = False) -> np.ndarray:
        """When so much trading time has passed. Between two sessions that is the open, or else the close."""
        session = np.searchsorted(self._passed[1:-1], clock, side="left" if closing else "right")
        return self.opens[session] + clock - self._passed[session]

    def deadline(self, end: int, latency: int) -> int:
        """The last moment to send an order that is to meet the book by `end`."""
        if self.rows is not None:
            end = int(self.rows[np.searchsorted(self.rows, end, side="right") - 1])
        return end - latency - 1

    def profile(self, day: int) -> Profile | None:
        """The usual volume on the days before a local day, if there are any."""
        starts = self.volumes.index.to_numpy(np.int64) * _VOLUME_STEP
        earlier = np.isin(starts // DAY, np.unique(starts[starts < day * DAY] // DAY)[-_PROFILE_DAYS:])
        return (
            Profile.of(starts[earlier], self.volumes.to_numpy(float)[earlier], _VOLUME_STEP) if earlier.any() else None
        )


def local(times: np.ndarray, terms: Terms) -> np.ndarray:
    """Times as the nanoseconds that the book's clock shows."""
    return terms.times(times).tz_localize(None).asi8


def plan_of(
    parents: pd.DataFrame, algorithm: Algorithm, source: Source, hours: Hours, terms: Terms
) -> tuple[Plan, int]:
    """The plan for one book's parents, which are in order of start; and for how many VWAP has no volumes."""
    starts, ends = (hours.clock(parents[name].to_numpy()) for name in ("start", "end"))
    if (idle := ends <= starts).any():
        parent = parents.iloc[idle.argmax()]
        start, end, first, last = terms.times([parent["start"], parent["end"], hours.opens[0], hours.closes[-1]])
        raise DataError(
            f"{parent['place']}: the book has no trading between {start} and {end}. Its rows run from {first} to "
            f"{last}. Check the times, and their zone."
        )
    signed, lots = (_in_units(parents, name, source) for name in ("quantity", "lot"))
    lots = lots if lots.all() else np.where(lots > 0, lots, _smallest_lot(source))
    records, knots, profiles, even = np.zeros(len(parents), PARENT), [], {}, 0
    volumes = algorithm.profile if isinstance(algorithm, VWAP) else None
    given = None if volumes is None else Profile.given(volumes, terms.timezone)
    for row, (first, last, quantity, lot) in enumerate(zip(starts, ends, np.abs(signed), lots, strict=True)):
        slices = algorithm.slices or np.clip(round((last - first) / _MINUTE), _FEWEST_SLICES, MOST_SLICES)
        count = max(min(int(slices), quantity // lot), 1)
        steps = first + (np.arange(count) * ((last - first) / count)).astype(np.int64)
        times, weights = np.append(hours.time(steps), hours.time(last, closing=True)), np.ones(count)
        if isinstance(algorithm, VWAP):
            clock = local(times, terms)
            if (day := clock[0] // DAY) not in profiles:
                profiles[day] = given or hours.profile(day)
            usual = profile.between(clock) if (profile := profiles[day]) else 0 * weights
            weights, even = (usual, even) if usual.any() else (weights, even + 1)
        records[row]["start"], records[row]["stop"] = times[0], hours.nights[np.searchsorted(hours.nights, times[-1])]
        records[row]["child"] = lot * max(-(-(quantity // lot) // count), 1)
        deadline = max(hours.deadline(times[-1], terms.latency), times[0])
        knots.append(_knots(algorithm, np.minimum(times, deadline), weights, quantity, lot))
    counts = np.array(list(map(len, knots)))
    records["side"], records["quantity"], records["lot"] = np.sign(signed), np.abs(signed), lots
    records["knot"] = records["forced"] = np.cumsum(counts) - counts
    records["last"], records["aimed"], records["arrival"] = np.cumsum(counts) - 1, -1, np.nan
    policy = np.zeros(1, POLICY)
    policy["rests"], policy["adapts"] = isinstance(algorithm, Passive), isinstance(algorithm, Adaptive)
    return Plan(records, np.concatenate(knots), policy, np.zeros(1, RECENT)), even


def _knots(algorithm: Algorithm, times: np.ndarray, weights: np.ndarray, quantity: int, lot: int) -> np.ndarray:
    """A knot for each slice's time and weight, and one for the deadline, which is the last of the times."""
    due = lot * np.rint(np.cumsum(weights) / weights.sum() * (quantity // lot)).astype(np.int64)
    due[-1], behind, ahead = quantity, np.zeros_like(due), 0
    if isinstance(algorithm, Passive):
        slices, ahead = np.diff(due, prepend=0), lot * int(algorithm.band * quantity / lot + 1e-9)
        half_the_rest = lot * ((quantity - due + slices) // (2 * lot))
        behind = np.maximum(np.minimum(ahead, half_the_rest), slices)
    knots = np.zeros(len(times), KNOT)
    knots["time"] = times
    knots["floor"] = np.append(np.maximum.accumulate(np.maximum(due - behind, 0)), quantity)
    knots["ceiling"] = np.append(np.minimum(due + ahead, quantity), quantity)
    return knots


def _in_units(parents: pd.DataFrame, name: str, source: Source) -> np.ndarray:
    units = parents[name].fillna(0).to_numpy() * source.size_scale
    if (wrong := ~np.isclose(units, np.rint(units), rtol=1e-12, atol=0) | (np.abs(units) > types.LARGEST)).any():
        parent, unit = parents.iloc[wrong.argmax()], 1 / source.size_scale
        raise DataError(
            f"{parent['place']}: the {name} {parent[name]:g} must be a multiple of {unit:g}, the book's unit of size, "
            f"and at most {types.LARGEST * unit:g}."
        )
    return np.rint(units).astype(np.int64)


def _smallest_lot(source: Source) -> int:
    """One share, or the part of one that the book's sizes come in."""
    return int(np.gcd(common_step(source.rows.size), round(source.size_scale))) if source.size_scale > 1 else 1
