"""How a day's volume is spread over its hours."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.errors import InputError

DAY = 86_400 * 10**9


class Profile(NamedTuple):
    """The share of a usual day's volume that has traded by each time of day, in nanoseconds from midnight."""

    clock: np.ndarray
    share: np.ndarray

    @classmethod
    def of(cls, local: np.ndarray, volume: np.ndarray, step: int) -> "Profile":
        """From volumes that each took `step` from a local time on, with every day counting the same."""
        shares = pd.Series(volume) / pd.Series(volume).groupby(local // DAY).transform("sum")
        usual = shares.fillna(0).groupby(local % DAY).sum()
        clock, ends = usual.index.to_numpy(), usual.cumsum().to_numpy() / usual.sum()
        edges = np.column_stack([clock, np.minimum(clock + step, np.append(clock[1:], DAY))]).ravel()
        return cls(edges, np.column_stack([np.append(0, ends[:-1]), ends]).ravel())

    @classmethod
    def given(cls, volumes: pd.Series, timezone: object) -> "Profile":
        """From the user's volumes by time of day, or by times, which are put into the book's zone."""
        try:
            index, volume = volumes.index, volumes.to_numpy(float)
            times = index
            if not isinstance(index, pd.DatetimeIndex):
                clocks = index.astype(str).where(index.astype(str).str.contains(":"), "no time of day")
                times = pd.to_datetime("2000-01-01 " + clocks, format="mixed")
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"profile must be a Series of volumes by times such as '09:30': {error}") from None
        if not (len(volume) > 1 and volume.min() >= 0 and 0 < volume.sum() < np.inf) or times.hasnans:
            raise InputError("profile must have two or more times, and volumes that are 0 or more, and not all 0.")
        local = (times.tz_convert(timezone) if times.tz and timezone else times).tz_localize(None).as_unit("ns").asi8
        return cls.of(local, volume, int(np.diff(np.unique(local % DAY)).min(initial=DAY)))

    def between(self, local: np.ndarray) -> np.ndarray:
        """The days' worth of volume between each local time and the next."""
        return np.diff(local // DAY - local[0] // DAY + np.interp(local % DAY, self.clock, self.share))
