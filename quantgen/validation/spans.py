"""Calendar spans such as "6m", and the periods that they divide time into."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.errors import InputError

_UNITS = {"y": "years", "m": "months", "w": "weeks", "d": "days"}
_A_MONDAY = pd.Timestamp("1970-01-05")


class Span(NamedTuple):
    """A number of calendar years, months, weeks or days."""

    number: int
    unit: str

    @classmethod
    def parse(cls, text: object, role: str) -> "Span":
        """`role` names the option in the error."""
        found = re.fullmatch(r"([1-9]\d{0,3})\s*(y|mo?|w|d)", text.strip().lower()) if isinstance(text, str) else None
        if found is None:
            raise InputError(f"{role}={text!r} is not a calendar span. Write it as '3y', '6m', '2w' or '30d'.")
        return cls(int(found[1]), _UNITS[found[2][0]])

    @property
    def offset(self) -> pd.DateOffset:
        """What to add to a date or take from it."""
        return pd.DateOffset(**{self.unit: self.number})

    def periods(self, days: pd.DatetimeIndex) -> np.ndarray:
        """The number of the period that each day lies in, counted from a fixed origin."""
        if self.unit in ("years", "months"):
            units = days.year if self.unit == "years" else 12 * days.year + days.month - 1
        else:
            units = (days - _A_MONDAY).days // (7 if self.unit == "weeks" else 1)
        return np.asarray(units) // self.number

    def covers(self, first: pd.Timestamp, days: pd.DatetimeIndex) -> np.ndarray:
        """Whether data from `first` holds this span before each day, but for a weekend or New Year's holidays."""
        while (before := first - pd.Timedelta(days=1)).day_of_week >= 5 or before.day_of_year <= 3:
            first = before
        return np.asarray(days - self.offset >= first)
