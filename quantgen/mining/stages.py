"""A run's spans of dates: those that the search sees, those that test its pool, and none of the holdout."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from quantgen.alpha.evaluation import Target, is_one_signal
from quantgen.alpha.labels import bars_before, label_reach, resolve_fill
from quantgen.alpha.lookahead import checked_scores
from quantgen.alpha.signals import aligned_scores, named_signals
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.data.panel import describe_time
from quantgen.data.price_vetoes import refuse_suspects
from quantgen.errors import DataError, check_number
from quantgen.mining.fitness import Scorer
from quantgen.models.domains import VALIDATION_SHARE

_FEWEST_SYMBOLS, FEWEST_SEARCH_DATES, _FEWEST_VALIDATION_DATES = 3, 40, 10


@dataclass(frozen=True, eq=False)
class Stages:
    """All that mining may read. Neither panel holds a bar of the holdout, or a symbol that first trades in it.

    Attributes:
        sealed: every bar before the holdout.
        scorer: of the bars before the validation dates, which are all that the search sees.
        validation: the labels of the validation dates.
    """

    sealed: Panel
    scorer: Scorer
    validation: Target

    @classmethod
    def of(
        cls, panel: Panel, holdout: DateLike, validation: DateLike | None, horizon: int, fill: str | None
    ) -> "Stages":
        """By default the validation dates are the last fifth of those before the holdout."""
        check_number("horizon", horizon, at_least=1, whole=True)
        fill, bars = resolve_fill(panel, fill), bars_before(panel, holdout)
        searched = bars - round(VALIDATION_SHARE * bars) if validation is None else bars_before(panel, validation)
        reach = label_reach(horizon, fill)
        needs = FEWEST_SEARCH_DATES + reach, _FEWEST_VALIDATION_DATES + reach
        if searched < needs[0] or bars - searched < needs[1]:
            raise DataError(
                f"The panel starts on {describe_time(panel.dates[0])} and has {bars:,} bars before the holdout, "
                f"{min(searched, bars):,} to search on and {max(bars - searched, 0):,} to validate on. Mining needs "
                f"at least {needs[0]} and {needs[1]}. Load more history, or move the holdout or the validation date."
            )
        sealed, search = _first_bars(panel, bars), _first_bars(panel, searched)
        refuse_suspects(sealed, "which formulas are chosen")
        scorer = Scorer(search, horizon, fill)
        if not np.isfinite(scorer.target.rank_ics(scorer.target.labels)).any():
            raise DataError("No date before the holdout has returns that differ between members, so nothing can rank.")
        return cls(sealed, scorer, Target(sealed, horizon, fill, sealed.dates[searched], None))

    def search_scores(self, signal: Any, name: str, panel: Panel) -> np.ndarray:
        """A user's signal, or table of scores for `panel`, on the search's dates and symbols."""
        search = self.scorer.panel
        if isinstance(signal, pd.DataFrame):
            signal = panel.frame(aligned_scores(signal, panel, name)).loc[search.dates, search.symbols]
            return aligned_scores(signal, search, name)
        return checked_scores(signal, search, remedy="")


def by_name(signals: Any) -> dict[str, Any]:
    """One signal or table of scores, or a list or dict of them."""
    if isinstance(signals, Mapping):
        return {str(name): signal for name, signal in signals.items()}
    return named_signals([signals] if is_one_signal(signals) else signals)


def _first_bars(panel: Panel, bars: int) -> Panel:
    """A copy, since a slice would keep the later bars within reach."""
    traded = panel.symbols[np.isfinite(panel.array("close")[:bars]).any(axis=0)]
    if len(traded) < _FEWEST_SYMBOLS:
        raise DataError(
            f"Mining ranks symbols against each other, so it needs at least {_FEWEST_SYMBOLS}, and "
            f"{len(traded)} had a price by {describe_time(panel.dates[bars - 1])}. Load more symbols."
        )
    return panel.until(panel.dates[bars - 1]).select(traded)
