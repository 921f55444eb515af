"""What every model of returns shares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from quantgen.alpha.formula.engine import check_panel
from quantgen.alpha.in_sample import trainings
from quantgen.alpha.labels import FILLS, comparable, label_reach
from quantgen.alpha.lookahead import refuse_inputs_lookahead
from quantgen.alpha.signals import Training
from quantgen.data import Panel
from quantgen.data.markets import DateLike, to_timestamp
from quantgen.errors import InputError, check_choice, check_number
from quantgen.models.domains import (
    TARGET_WEIGHTS,
    Domain,
    TooLittleDataError,
    as_domains,
    checked_target_weights,
    common_fill,
    labelled_domains,
    split,
    target_domain,
    trained_span,
)
from quantgen.models.in_sample import PanelModel
from quantgen.models.labels import Labels, scorable

SHARED_SETTINGS = ("horizon", "fill", "labels", "target", "target_weights")


class _Unstated(int):
    """The default horizon. Unlike a 1 that the user wrote, it gives way to that of an ensemble or a member."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ReturnModel(PanelModel, ABC):
    """A model that ranks symbols by their coming return. Once fitted it is a signal.

    It learns each date's ranks of P(t + lag + horizon) / P(t + lag) - 1, so its scores order symbols and are not
    returns. A subclass is a dataclass with the same options that defines `learn` and `score_rows`, and
    `input_signals` if it reads signals of the user's.

    Args:
        horizon: bars that the return spans.
        fill: where it starts: "next_open" (the default), "next_close" (the default without opens) or "same_close".
        labels: more horizons, what to neutralise, and weights. By default it leaves out fills at a price limit.
        target: among several domains, the one to do well on. By default they are pooled.
        target_weights: the target's shares of the loss to try, with a fit for each. Its validation dates choose one.
    """

    horizon: int = _Unstated(1)
    fill: str | None = None
    labels: Labels = field(default=Labels())
    target: str | None = None
    target_weights: Sequence[float] = TARGET_WEIGHTS

    def __post_init__(self) -> None:
        check_number("horizon", self.horizon, at_least=1, whole=True)
        if self.fill is not None:
            check_choice("fill", self.fill, FILLS)
        if not isinstance(self.labels, Labels):
            raise InputError(f"labels must be a qg.models.Labels(...), not {type(self.labels).__name__}.")
        object.__setattr__(self, "target_weights", checked_target_weights(self.target, self.target_weights))

    def fit(
        self,
        data: Panel | Mapping[str, Panel],
        *,
        validation: DateLike | None = None,
        start: DateLike | None = None,
        check: bool = True,
    ) -> Self:
        """Return a new, fitted model. It reads all of `data`, so cut off the test dates first with `panel.until`.

        Args:
            data: a panel, or a dict of them to learn from several domains (markets, sectors, groups of stocks).
            validation: the first of the dates that are held out for early stopping and other choices. By default the
                last fifth. Training labels that would end after it are dropped.
            start: the first date to learn from. Features still see the bars before it.
            check: raise `LookaheadError` if a feature that is your own function looks ahead.
        """
        for role, date in {"validation": validation, "start": start}.items():
            if date is not None:
                to_timestamp(date, role)
        for panel in as_domains(data).values() if check else ():
            refuse_inputs_lookahead(self.signals_to_check(panel), panel)
            for feature in self.input_signals:
                if isinstance(feature, PanelModel) and (error := feature.unscored(panel, slice(-1))):
                    raise InputError(f"Among the features: {error}")
        return self.fit_unchecked(data, validation, start)

    def __call__(self, panel: Panel) -> pd.DataFrame:
        """Scores, dates x symbols; higher is better. NaN where a symbol has no close or is outside the universe.

        The symbols that it learned from have none before `trained_until`: see `in_sample`.
        """
        check_panel(panel)
        rows, offered = self.offered_cells(panel)
        scores = np.full(panel.shape, np.nan)
        if len(rows):
            scores[rows] = np.where(offered, self.masked_scores(panel, rows), np.nan)
        return panel.frame(scores)

    @property
    def trained_from(self) -> pd.Timestamp | None:
        """The first date that it, or a fitted signal among its inputs, learned from. None if that is not known."""
        spans = self.trainings()
        firsts = [span.first for span in spans if span.first is not None]
        return min(comparable(firsts), default=None) if len(firsts) == len(spans) else None

    @property
    def trained_until(self) -> pd.Timestamp | None:
        """The last bar that any label used, validation included. Its scores start there."""
        return max(comparable([span.last for span in self.trainings()]), default=None)

    @property
    def longest_horizon(self) -> int:
        """The most bars that a label spans, its parts' included."""
        return max([self.horizon, *self.labels.horizons, *(part.longest_horizon for part in self.parts)])

    @property
    def parts(self) -> tuple["ReturnModel", ...]:
        """The user's models that it fits."""
        return ()

    @property
    def storable(self) -> bool:
        return all(part.storable for part in self.parts)

    def states(self, setting: str) -> bool:
        """Whether one of the `SHARED_SETTINGS` was given."""
        if setting == "horizon":
            return not isinstance(self.horizon, _Unstated)
        return bool(getattr(self, setting) != ReturnModel.__dataclass_fields__[setting].default)

    def handed_down(self, part: "ReturnModel") -> "ReturnModel":
        """The part with this model's horizon, fill, labels and target, but for those that it states itself."""
        return replace(part, **{name: getattr(self, name) for name in SHARED_SETTINGS if not part.states(name)})

    def judges(self, domains: list[Domain]) -> list[Domain]:
        """The domains whose validation dates choose: the target, or else all."""
        return domains if self.target is None else [target_domain(domains, self.target)]

    @abstractmethod
    def learn(self, domains: list[Domain]) -> Mapping[str, Any]:
        """Train on each domain's `train` rows, choose on its `validation` rows, and return what `learned` will hold."""

    def retrain(self, domains: list[Domain], learned: Mapping[str, Any]) -> Mapping[str, Any]:
        """Go on from what `learn` chose to train on all `rows`. It is called where the user held out no dates."""
        return learned

    def learn_all(self, domains: list[Domain]) -> Mapping[str, Any]:
        """Both steps, for a model that can share work between them."""
        return self.retrain(domains, self.learn(domains))

    @abstractmethod
    def score_rows(self, panel: Panel, rows: np.ndarray) -> np.ndarray:
        """Scores of `rows` x symbols. Rows are increasing positions, and each uses no later bar."""

    def fits_at_once(self, cells: int) -> int:
        """How many fits or scorings, each on so many dates x symbols, may run side by side on threads.

        By default one: trees and networks use the threads themselves, and a user's code may not be safe on them.
        """
        return 1

    def fit_unchecked(
        self,
        data: Panel | Mapping[str, Panel],
        validation: DateLike | None = None,
        start: DateLike | None = None,
        dates: pd.DatetimeIndex | None = None,
    ) -> Self:
        """`fit` for a caller that has checked the inputs for look-ahead. With `dates`, it learns from those alone."""
        domains = split(self.labelled(data, start, dates), validation)
        return self.having_learned(self.learn_all(domains) if validation is None else self.learn(domains), domains)

    def labelled(
        self, data: Panel | Mapping[str, Panel], start: DateLike | None = None, dates: pd.DatetimeIndex | None = None
    ) -> list[Domain]:
        """The data with this model's labels, yet to be split."""
        panels = as_domains(data)
        fill = common_fill(panels, self.fill)
        labeller, reach = partial(self.labels.arrays, horizon=self.horizon), label_reach(self.longest_horizon, fill)
        return labelled_domains(panels, labeller, fill, reach, start, dates)

    def out_of_fold(self, panel: Panel, folds: int) -> tuple[np.ndarray, Self]:
        """Scores, dates x symbols, from fits that did not learn from their dates; and the fit on all dates.

        The dates are cut into so many runs. Here each is scored by a fit on those before it, so the first is NaN.
        """
        scores = np.full(panel.shape, np.nan)
        for rows in np.array_split(self.labelled(panel)[0].rows, folds)[1:]:
            scores[rows] = self.fit_unchecked(panel.until(panel.dates[rows[0]])).masked_scores(panel, rows)
        return scores, self.fit_unchecked(panel)

    def having_learned(self, learned: Mapping[str, Any], domains: Sequence[Domain]) -> Self:
        """The fitted model, which knows the dates and symbols that it learned from."""
        first, last = trained_span(domains)
        symbols = {symbol for each in domains for symbol in each.panel.symbols[scorable(each.panel).any(axis=0)]}
        facts = {
            "fill": domains[0].fill,
            "trained_from": first,
            "trained_until": last,
            "symbols": tuple(sorted(symbols)),
        }
        return self.with_learned({**learned, **facts})

    def own_labels(self, domains: Sequence[Domain]) -> list[Domain]:
        """Another model's domains, with the labels of this one."""
        labeller = partial(self.labels.arrays, horizon=self.horizon)
        own = [each for domain in domains if len((each := domain.relabelled(labeller)).rows)]
        if not (any(len(each.train) for each in own) and any(len(each.validation) for each in own)):
            raise TooLittleDataError(f"{self!r} has no labels on the training dates, or none on the validation dates.")
        return own

    def masked_scores(self, panel: Panel, rows: np.ndarray) -> np.ndarray:
        """`score_rows`, NaN where a symbol cannot be scored. Nothing is withheld, so the caller picks later rows."""
        self.check_fitted()
        return np.where(scorable(panel)[rows], self.score_rows(panel, rows), np.nan).astype(np.float64, copy=False)

    def trainings(self) -> list[Training]:
        own = [Training(self.learned["trained_from"], self.learned["trained_until"])] if self.fitted else []
        spans = own + [span for signal in self.input_signals for span in trainings(signal)]
        return [span._replace(withheld=True) for span in spans] if self.withholds else spans
