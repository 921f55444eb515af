"""The alphas that a search ends with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.alpha.kernels.ic import spearman
from quantgen.mining.candidates import Alpha, Candidate
from quantgen.models.return_model import ReturnModel


class Member(NamedTuple):
    """An alpha of the pool, the candidate that it was, and its figures in the pool and on the validation dates."""

    alpha: Alpha
    candidate: Candidate
    figures: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Pool:
    """The chosen alphas.

    Attributes:
        correlations: of their ranks, with each other and with the user's, on the search's dates.
        figures: the names of each member's.
        lift: after a search for gain, what its pool added to the base's RankIC on each validation date, before those
            dates chose among its alphas.
    """

    members: list[Member]
    correlations: pd.DataFrame
    figures: tuple[str, ...]
    lift: pd.Series | None = None

    @property
    def alphas(self) -> dict[str, Alpha]:
        """By name, the best first."""
        return {member.alpha.name: member.alpha for member in self.members}


class Accepted(NamedTuple):
    """A run's pool, its fitted base, a name that runs with the same base and data share, and its folder."""

    members: list[Member]
    base: ReturnModel
    base_name: str
    folder: Path


def correlation_table(table: np.ndarray, members: Sequence[Member], known: Sequence[str]) -> pd.DataFrame:
    """A square table of the members and then the user's alphas, with their names."""
    names = [member.alpha.name for member in members]
    names += [f"your {name}" if name in names else name for name in known]
    return pd.DataFrame(table, names, names)


def rank_correlation(ranks: np.ndarray, other: np.ndarray) -> float:
    """The mean over dates, from `doubled_ranks`."""
    return known_mean(spearman(ranks, other))


def known_mean(daily: np.ndarray) -> float:
    """The mean of the finite values, or 0."""
    known = daily[np.isfinite(daily)]
    return float(known.mean()) if len(known) else 0.0
