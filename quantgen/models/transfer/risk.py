"""Transfer risk: how safe a source looks, before any transfer is fitted."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.data.markets import DateLike
from quantgen.data.panel import describe_time
from quantgen.models.transfer.inputs import History, Returns, Sources, as_histories, as_history
from quantgen.models.transfer.lent import Lent
from quantgen.models.transfer.method import Baskets, Settings
from quantgen.models.transfer.moments import RISKLESS, check_covariance
from quantgen.models.transfer.pairing import Pairing, check_pairing

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_TITLE = "What a source should save, and the paper's risk"
_PARTS = ["gain", "quality", "distance", "total"]


@dataclass(frozen=True, eq=False, repr=False)
class TransferRisk(Result):
    """What one source promises for one target: a `gain`, and the paper's risk, of which less is safer.

    Attributes:
        gain: the share of the target-only minimum-variance book's volatility that the source is forecast to save. It
            is 0 where the source did not help on the target's own bars, and NaN in a fit with the paper's objective.
        quality: one over the source's best Sharpe ratio; infinite where none is positive.
        distance: the 2-Wasserstein distance between Gaussians with the source's and the target's moments.
        pairing: how the assets were paired.
        partners: the source symbol that stands for each target symbol.
        periods_per_year: what the source's and the target's moments were multiplied by.
    """

    quality: float
    distance: float
    pairing: str
    partners: Mapping[str, str]
    periods_per_year: tuple[float, float]
    notes: tuple[str, ...]
    gain: float = math.nan

    @property
    def total(self) -> float:
        """Quality plus distance."""
        return self.quality + self.distance

    def summary(self) -> pd.Series:
        """The four figures, and what they rest on."""
        periods = dict(zip(("source_periods_per_year", "target_periods_per_year"), self.periods_per_year, strict=True))
        figures = {name: getattr(self, name) for name in _PARTS}
        return pd.Series({**figures, "pairing": self.pairing, **periods, "notes": " ".join(self.notes)}, dtype=object)

    def plot(self) -> "Figure":
        """The gain, and the two parts of the risk as one bar."""
        return RankedSources({"source": self}).plot()

    def view(self) -> View:
        larger = "the source's own quality" if self.quality > self.distance else "its distance from the target"
        saving = "" if math.isnan(self.gain) else f"It should save {self.gain:z.0%} of volatility. "
        verdict = f"{saving}The paper's risk is {self.total:.3g}, mostly from {larger}."
        return View(f"{_TITLE} (paired by {self.pairing})", labelled(_table({"source": self})), self.notes, verdict)


@dataclass(frozen=True, eq=False, repr=False)
class RankedSources(Result):
    """Several sources for one target, most `gain` first. `quality`, `distance` and `total` come safest first."""

    risks: Mapping[str, TransferRisk]

    @property
    def gain(self) -> pd.Series:
        return self.summary()["gain"]

    @property
    def quality(self) -> pd.Series:
        return self._safest_first["quality"]

    @property
    def distance(self) -> pd.Series:
        return self._safest_first["distance"]

    @property
    def total(self) -> pd.Series:
        return self._safest_first["total"]

    @property
    def best(self) -> str | None:
        """The first source, or None if none has a gain or a finite risk."""
        table = self.summary()
        return next(iter(table.index[(table["gain"] > 0) | np.isfinite(table["total"])]), None)

    @property
    def notes(self) -> tuple[str, ...]:
        """Those of every source, each once."""
        return tuple(dict.fromkeys(note for risk in self.risks.values() for note in risk.notes))

    def summary(self) -> pd.DataFrame:
        """A row for each source."""
        pairings = [risk.pairing for risk in self.risks.values()]
        return _table(self.risks).assign(pairing=pairings).sort_values(["gain", "total"], ascending=[False, True])

    @property
    def _safest_first(self) -> pd.DataFrame:
        return _table(self.risks).sort_values("total", kind="stable")

    def plot(self) -> "Figure":
        """For each source: its gain, and its risk in two parts."""
        from quantgen.models.transfer import plots

        return plots.risks(self.summary(), _TITLE, self.notes)

    def view(self) -> View:
        most = self.gain.max()
        found = f"{self.best} should save most, {most:.0%} of volatility, before any test."
        verdict = found if most > 0 else "No source helped to foretell the target's bars."
        return View(_TITLE, labelled(self.summary()), self.notes, verdict, self.plot)


def transfer_risk(
    source: Sources,
    target: Returns,
    *,
    split: DateLike | None = None,
    pairing: Pairing = "auto",
    covariance: Any = "sample",
    squared: bool = False,
    periods_per_year: float | None = None,
) -> TransferRisk | RankedSources:
    """The volatility that a source should save, and the paper's measure of its risk, from training dates only.

    Args:
        source: a Panel, or a DataFrame or array of simple returns (dates x symbols), or a dict of them to rank. Bars
            that end after the target's last training bar are cut off, if both sides have dates.
        target: the same. All of it counts as training data, unless `split` is given.
        split: the first test date.
        pairing, covariance: for the paper's risk, as in `TransferPortfolio`.
        squared: use the square of the distance.
        periods_per_year: for both sides. By default each side's comes from its dates, or is 252 without any.
    """
    check_pairing(pairing)
    check_covariance(covariance)
    sources = as_histories(source, "source", periods_per_year)
    training = as_history(target, "the target", periods_per_year).enough().before(split)

    def measure(history: History) -> TransferRisk:
        baskets = Baskets.whole(history.known_to(training), training, Settings(pairing, covariance))
        return replace(measured(baskets, history, squared=squared), gain=forecast_gain(history, training))

    risks = dict(zip(sources, parallel.map(measure, sources.values()), strict=True))
    return RankedSources(risks) if isinstance(source, Mapping) else risks["source"]


def measured(baskets: Baskets, uncut: History, *, squared: bool = False) -> TransferRisk:
    """The risk of a single basket, whose source was cut from `uncut`."""
    source, target, pairing = baskets.source, baskets.target, baskets.settings.pairing
    notes = [*source.notes, *target.notes, *baskets.notes(), *timing_notes(baskets, uncut)]
    return TransferRisk(
        float(baskets.quality[0]),
        float(baskets.distance[0]) ** (2 if squared else 1),
        pairing if isinstance(pairing, str) else "your dict",
        dict(zip(target.symbols[baskets.columns[0]], source.symbols[baskets.partners[0]], strict=True)),
        (source.periods_per_year, target.periods_per_year),
        tuple(dict.fromkeys(notes)),
    )


def timing_notes(baskets: Baskets, uncut: History) -> list[str]:
    """What was cut off the source, or could not be checked."""
    source, target, notes = baskets.source, baskets.target, []
    if source.dates is not None and len(source) < len(uncut):
        notes.append(
            f"Bars of {source.name} after {describe_time(source.dates[-1])} are cut off: "
            f"{len(uncut) - len(source):,} may reach into the target's test period."
        )
    if (source.dates is None) != (target.dates is None):
        notes.append("Only one side has dates, so the source could not be checked for bars from the test period.")
        if source.periods_per_year != target.periods_per_year:
            notes.append(
                f"Bars a year are taken as {source.periods_per_year:g} for {source.name} and "
                f"{target.periods_per_year:g} for {target.name}. If they are of one size, give periods_per_year=."
            )
    return notes


def forecast_gain(source: History, target: History) -> float:
    """See `TransferRisk.gain`."""
    return Lent({"source": source}, target).gain


def _table(risks: Mapping[str, TransferRisk]) -> pd.DataFrame:
    rows = [[getattr(risk, part) for part in _PARTS] for risk in risks.values()]
    return pd.DataFrame(rows, pd.Index(list(risks), name="source", tupleize_cols=False), _PARTS)


class Choice(NamedTuple):
    """`name` is None where every candidate was passed over. Weights are for the columns of `baskets`."""

    name: str | None
    baskets: Baskets
    weights: np.ndarray
    penalty: float
    notes: list[str]


def choose(candidates: Mapping[str, Baskets], *, screen: bool) -> Choice:
    """Fit the transfer from the candidate with the least risk. To `screen` is to pass over those of infinite risk."""
    name = next(iter(candidates))
    if len(candidates) > 1:
        name = min(candidates, key=lambda each: candidates[each].quality[0] + candidates[each].distance[0])
    baskets, notes = candidates[name], []
    found = not screen or np.isfinite(baskets.quality[0])
    weights, penalties = baskets.transfer if found else baskets.shrunk
    if not found:
        notes.append("No source has a finite risk, so the pull is towards equal weights.")
    if (baskets.target_moments.mean <= 0).all():
        notes.append("No target asset has a positive mean, and the best of negative Sharpe ratios is concentrated.")
    if baskets.target_moments.riskless(weights)[0]:
        notes.append(f"The target's portfolio {RISKLESS}")
    if baskets.unconverged:
        notes.append("The optimiser ran out of steps, so the weights are the best that it had found.")
    return Choice(name if found else None, baskets, weights[0], float(penalties[0]), notes)
