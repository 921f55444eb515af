"""The series and their covariates on one grid of times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from quantgen.errors import DataError, InputError, listing, suggestion

# Calendars whose absent rows are gaps, with the steps in their season. Absent days may be holidays, and are not.
_CALENDARS = {"YS": 1, "YE": 1, "QS": 4, "QE": 4, "MS": 12, "ME": 12, "7D": 52}
_SEASONS = {"D": 7, "h": 24}
_SHOWN = 4


@dataclass(frozen=True)
class History:
    """Values, times x series, and covariates of that shape. Those in `known` may have further rows."""

    times: pd.Index
    names: pd.Index
    values: np.ndarray
    lagged: Mapping[str, np.ndarray]
    known: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, values: pd.DataFrame, covariates: Mapping[str, pd.DataFrame], known: Sequence[str]) -> "History":
        """It ends at the last time that has any value."""
        if lacking := [name for name in known if name not in covariates]:
            raise InputError(
                f"known= names {listing(lacking)}, and the covariates are: {listing(covariates, 12) or 'none'}."
                f"{suggestion(lacking[0], covariates)}"
            )
        if (last := values.last_valid_index()) is None:
            raise DataError("The table has no numbers to forecast from.")
        reach = past = values.index[values.index <= last]
        for name in known:
            reach = reach.union(_continuing(past, covariates[name].index))
        grid = _grid(reach)
        times = grid[grid <= last]
        return cls(
            times,
            values.columns.rename("series"),
            np.ascontiguousarray(values.reindex(times)),
            {
                name: frame.ffill().reindex(times, method="ffill").to_numpy()
                for name, frame in covariates.items()
                if name not in known
            },
            {name: covariates[name].reindex(grid).to_numpy() for name in known},
        )

    def __len__(self) -> int:
        return len(self.times)

    def cut(self, start: int, stop: int) -> "History":
        """These rows. Known covariates keep their future."""
        return replace(
            self,
            times=self.times[start:stop],
            values=self.values[start:stop],
            lagged={name: cells[start:stop] for name, cells in self.lagged.items()},
            known={name: cells[start:] for name, cells in self.known.items()},
        )

    def updated(self, values: pd.DataFrame, covariates: Mapping[str, pd.DataFrame]) -> "History":
        """With later rows added, and revised values in place of the old."""
        if len(new := values.columns.difference(self.names, sort=False)):
            raise InputError(f"The forecaster was not fitted on {listing(new)}. Fit it again, or leave them out.")
        if values.index.dtype != self.times.dtype or values.index[-1] < self.times[-1]:
            raise InputError(
                f"The table ends at {values.index[-1]}, and the forecaster was fitted up to {self.times[-1]}. It "
                "forecasts only from then on: evaluate() gives honest forecasts of the past."
            )
        old = {**self.lagged, **self.known}
        if lacking := [name for name in old if name not in covariates]:
            raise InputError(f"The forecaster was fitted with the covariates {listing(lacking)}. Pass them again.")

        def joined(new: pd.DataFrame, cells: np.ndarray) -> pd.DataFrame:
            earlier = pd.DataFrame(cells[: len(self)], self.times, self.names)
            times = self.times.union(new.index[new.index > self.times[-1]])
            new = new.reindex(index=times, columns=self.names)
            return new.where(new.notna(), earlier.reindex(times))

        frames = {name: joined(covariates[name], cells) for name, cells in old.items()}
        return History.of(joined(values, self.values), frames, list(self.known))

    def pick(self, series: Any, preferred: np.ndarray) -> list[Any]:
        """The names that a user asked to see, by default the first few that are `preferred`."""
        if series is None:
            return list(self.names[np.argsort(~preferred, kind="stable")[:_SHOWN]])
        names = list(series) if pd.api.types.is_list_like(series) else [series]
        for name in names or [series]:
            if not names or name not in self.names:
                raise InputError(f"There is no series {name!r}.{suggestion(name, map(str, self.names))}")
        return names

    def season(self) -> int:
        """Steps in the natural cycle of these times; 1 where there is none."""
        return {**_CALENDARS, **_SEASONS}.get(_frequency(self.times) or "", 1)

    def following(self, count: int) -> pd.Index:
        """The likely next times, for a chart. Holidays are not known."""
        last, steps = self.times[-1], np.diff(self.times[-50:])
        if self.times.dtype.kind == "i":
            return pd.Index(last + (steps.min() if len(steps) else 1) * np.arange(1, count + 1))
        usual = pd.TimedeltaIndex(steps).median() if len(steps) else pd.Timedelta(days=1)
        on_weekdays = usual == pd.Timedelta(days=1) and (self.times.day_of_week < 5).all()
        return pd.date_range(last, periods=count + 1, freq="B" if on_weekdays else _frequency(self.times) or usual)[1:]

    def state(self) -> dict[str, Any]:
        """As plain values and arrays, for a saved model."""
        zone = getattr(self.times, "tz", None)
        times = (self.times.tz_convert(None) if zone else self.times).to_numpy()
        return {**vars(self), "times": times, "zone": zone and str(zone), "names": tuple(self.names)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "History":
        times = pd.Index(state["times"])
        times = times.tz_localize("UTC").tz_convert(state["zone"]) if state["zone"] else times
        return cls(times, pd.Index(state["names"], name="series"), state["values"], state["lagged"], state["known"])


def _continuing(past: pd.Index, times: pd.Index) -> pd.Index:
    """Those later times that would be rows of the table. A covariate's Saturday is no step of a table of weekdays."""
    later = times[times > past[-1]]
    if len(past) < 3 or not len(later):
        return later
    if past.dtype.kind == "i":
        return later[(later - past[-1]) % np.gcd.reduce(np.diff(past)) == 0]
    if (frequency := _frequency(past)) in _CALENDARS:
        return later[later.isin(pd.date_range(past[-1], later[-1], freq=frequency, unit="us"))]
    on_weekdays = len(past) > 5 and (past.day_of_week < 5).all() and pd.Timedelta(days=1) in past[1:] - past[:-1]
    return later[later.day_of_week < 5] if on_weekdays else later


def _grid(times: pd.Index) -> pd.Index:
    """The times with those that a regular calendar has between them."""
    if times.dtype.kind == "i" and len(times) > 2:
        step = np.gcd.reduce(np.diff(times))
        is_regular = (times[-1] - times[0]) // step < 2 * len(times) and times[0] < 100_000  # 20240131 is a date
        return pd.Index(np.arange(times[0], times[-1] + 1, step)) if is_regular else times
    if (frequency := _frequency(times)) in _CALENDARS:
        return pd.date_range(times[0], times[-1], freq=frequency, unit="us")
    return times


def _frequency(times: pd.Index) -> str | None:
    if times.dtype.kind != "M" or len(times) < 3:
        return None
    shortest = (times[1:] - times[:-1]).min()
    for frequency in _CALENDARS if shortest > pd.Timedelta(days=6) else _SEASONS:
        if frequency == "h" and shortest != pd.Timedelta(hours=1):
            continue
        grid = pd.date_range(times[0], times[-1], freq=frequency, unit="us")
        if len(grid) <= (2 if frequency in _CALENDARS else 1) * len(times) and times.isin(grid).all():
            # Every second month is a calendar of its own, and no monthly one with gaps.
            return frequency if np.diff(grid.get_indexer(times)).min() == 1 else None
    return None
