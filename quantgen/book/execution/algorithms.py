"""The execution algorithms, and the schedules that they keep."""

import math
from dataclasses import dataclass, field, fields
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd

from quantgen.book.kernels.algorithms import KNOT, POLICY
from quantgen.errors import InputError, check_number

_MINUTE, _DAY = 60 * 10**9, 86_400 * 10**9
_FEWEST_SLICES, _MOST_SLICES = 10, 10_000


class Profile(NamedTuple):
    """The share of a usual day's volume that has traded by each time of day, in nanoseconds from midnight."""

    clock: np.ndarray
    share: np.ndarray

    @classmethod
    def of(cls, local: np.ndarray, volume: np.ndarray, step: int) -> "Profile":
        """From volumes that each took `step` from a local time on, with every day counting the same."""
        shares = pd.Series(volume) / pd.Series(volume).groupby(local // _DAY).transform("sum")
        usual = shares.fillna(0).groupby(local % _DAY).sum()
        clock, ends = usual.index.to_numpy(), usual.cumsum().to_numpy() / usual.sum()
        edges = np.column_stack([clock, np.minimum(clock + step, np.append(clock[1:], _DAY))]).ravel()
        return cls(edges, np.column_stack([np.append(0, ends[:-1]), ends]).ravel())

    def between(self, local: np.ndarray) -> np.ndarray:
        """The days' worth of volume between each local time and the next."""
        return np.diff(local // _DAY - local[0] // _DAY + np.interp(local % _DAY, self.clock, self.share))


@dataclass(frozen=True, kw_only=True, repr=False)
class Algorithm:
    """How a parent order is cut into children."""

    slices: int | None = None
    rests: ClassVar[bool] = False
    adapts: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.slices is not None:
            check_number("slices", self.slices, at_least=1, at_most=_MOST_SLICES, whole=True)

    def __repr__(self) -> str:
        given = (each for each in fields(self) if each.repr and getattr(self, each.name) != each.default)
        return f"{type(self).__name__}({', '.join(f'{each.name}={getattr(self, each.name)!r}' for each in given)})"

    def slice_count(self, lots: int, duration: int) -> int:
        """How many slices a parent of so many lots and nanoseconds has."""
        usual = min(max(round(duration / _MINUTE), _FEWEST_SLICES), _MOST_SLICES)
        return max(min(int(self.slices or usual), lots), 1)

    def knots(self, times: np.ndarray, weights: np.ndarray, quantity: int, lot: int) -> np.ndarray:
        """A knot for each slice's time and weight, and one for the deadline, which is the last of the times."""
        due = lot * np.rint(np.cumsum(weights) / weights.sum() * (quantity // lot)).astype(np.int64)
        due[-1] = quantity
        knots, (behind, ahead) = np.zeros(len(times), KNOT), self._leeway(due, lot)
        knots["time"] = times
        knots["floor"] = np.append(np.maximum.accumulate(np.maximum(due - behind, 0)), quantity)
        knots["ceiling"] = np.append(np.minimum(due + ahead, quantity), quantity)
        return knots

    def policy(self) -> np.ndarray:
        """Its settings for the kernel."""
        policy = np.zeros(1, POLICY)
        policy["rests"], policy["adapts"] = self.rests, self.adapts
        return policy

    def _leeway(self, due: np.ndarray, lot: int) -> tuple[np.ndarray | int, int]:
        return 0, 0


@dataclass(frozen=True, kw_only=True, repr=False)
class TWAP(Algorithm):
    """Equal market orders at equal steps of trading time, the first at the start.

    Args:
        slices: how many. By default one a minute, and at least ten. Never more than the parent has lots.
    """


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class VWAP(Algorithm):
    """Market orders at equal steps of trading time, each in proportion to the volume that is usual at that time of day.

    Args:
        slices: as for `TWAP`.
        profile: volumes, indexed by the start of their intervals: times of day such as "09:30", or the times of past
            bars. By default the book's own trades on the 20 days before, and without any, equal slices.
    """

    profile: pd.Series | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.profile is not None:
            self.given_profile(None)

    def given_profile(self, timezone: object) -> Profile | None:
        """The user's, with any times that have a zone put into the book's."""
        if self.profile is None:
            return None
        try:
            index, volume = self.profile.index, self.profile.to_numpy(float)
            times = index
            if not isinstance(index, pd.DatetimeIndex):
                clocks = index.astype(str).where(index.astype(str).str.contains(":"), "no time of day")
                times = pd.to_datetime("2000-01-01 " + clocks, format="mixed")
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"profile must be a Series of volumes by times such as '09:30': {error}") from None
        if not (len(volume) > 1 and volume.min() >= 0 and 0 < volume.sum() < np.inf) or times.hasnans:
            raise InputError("profile must have two or more times, and volumes that are 0 or more, and not all 0.")
        local = (times.tz_convert(timezone) if times.tz and timezone else times).tz_localize(None).as_unit("ns").asi8
        return Profile.of(local, volume, int(np.diff(np.unique(local % _DAY)).min(initial=_DAY)))


@dataclass(frozen=True, kw_only=True, repr=False)
class Passive(Algorithm):
    """Rest a slice at the best price of its own side and follow that price. Cross only to stay inside the band.

    Args:
        slices: as for `TWAP`, whose schedule it keeps.
        band: how far it may be ahead of that schedule or behind, as a share of the parent. It may always be a slice
            behind. The band narrows towards the end, where what is left crosses.
    """

    band: float = 0.2
    rests: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("band", self.band, at_least=0, at_most=1)

    def _leeway(self, due: np.ndarray, lot: int) -> tuple[np.ndarray, int]:
        width, slices = lot * math.floor(self.band * due[-1] / lot + 1e-9), np.diff(due, prepend=0)
        to_come = due[-1] - due + slices
        return np.maximum(np.minimum(width, lot * (to_come // (2 * lot))), slices), width


@dataclass(frozen=True, kw_only=True, repr=False)
class Adaptive(Passive):
    """Inside `Passive`'s band, cross when that is cheaper than waiting should be, and else join the queue or wait.

    Crossing costs the spread and the fee, less the move that the forecast expects against it. Waiting is the cheaper
    the more time is left, and the shorter the queue. It does not join while the price is expected to come its way.
    Without a forecast it uses the imbalance of the best queues. docs/reference/order-fills.md has the rule.
    """

    adapts: ClassVar[bool] = True
