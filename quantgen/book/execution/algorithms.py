"""The execution algorithms."""

from dataclasses import dataclass, field, fields

import pandas as pd

from quantgen.book.execution.profiles import Profile
from quantgen.errors import check_number

MOST_SLICES = 10_000


@dataclass(frozen=True, kw_only=True, repr=False)
class Algorithm:
    """How a parent order is cut into children."""

    slices: int | None = None

    def __post_init__(self) -> None:
        if self.slices is not None:
            check_number("slices", self.slices, at_least=1, at_most=MOST_SLICES, whole=True)

    def __repr__(self) -> str:
        given = (each for each in fields(self) if each.repr and getattr(self, each.name) != each.default)
        return f"{type(self).__name__}({', '.join(f'{each.name}={getattr(self, each.name)!r}' for each in given)})"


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
            Profile.given(self.profile, None)


@dataclass(frozen=True, kw_only=True, repr=False)
class Passive(Algorithm):
    """Rest a slice at the best price of its own side and follow that price. Cross only to stay inside the band.

    Args:
        slices: as for `TWAP`, whose schedule it keeps.
        band: how far it may be ahead of that schedule or behind, as a share of the parent. It may always be a slice
            behind. The band narrows towards the end, where what is left crosses.
    """

    band: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("band", self.band, at_least=0, at_most=1)


@dataclass(frozen=True, kw_only=True, repr=False)
class Adaptive(Passive):
    """Inside `Passive`'s band, cross when that is cheaper than waiting should be, and else join the queue or wait.

    Crossing costs the spread and the fee, less the move that the forecast expects against it. Waiting is the cheaper
    the more time is left, and the shorter the queue. It does not join while the price is expected to come its way.
    Without a forecast it uses the imbalance of the best queues. docs/reference/order-fills.md has the rule.
    """
