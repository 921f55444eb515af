"""What `generalization` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantgen.charts.display import Shown
from quantgen.metrics.shift import Shift
from quantgen.metrics.significance import mean_test
from quantgen.models.base import ReturnModel

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_NO_SHIFT = Shift(np.nan, np.nan, np.nan, np.nan)


@dataclass(frozen=True, eq=False, repr=False)
class Generalization(Shown):
    """How a model trained on each domain did on the later dates of every domain. Matrices are trained on x tested on.

    Attributes:
        models: the fitted models, by the domain that each was trained on.
        daily: each test date's RankIC, by (trained on, tested on).
        baseline_name: the simple rule that `baseline` scores.
    """

    title: str
    horizon: int
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    models: Mapping[str, ReturnModel]
    daily: Mapping[tuple[str, str], pd.Series]
    baseline_name: str
    notes: tuple[str, ...]
    _baselines: Mapping[str, pd.Series]
    _advantages: Mapping[tuple[str, str], pd.Series]
    _shifts: Mapping[tuple[str, str], Shift]

    @property
    def rank_ic(self) -> pd.DataFrame:
        """The mean daily RankIC."""
        return self._matrix("rank_ic")

    @property
    def margin(self) -> pd.DataFrame:
        """Half the width of its 95% interval. It covers the luck of the test dates, not that of the fit."""
        return self._matrix("margin")

    @property
    def diversity_shift(self) -> pd.DataFrame:
        """From 0 to 1: how much of the test dates' conditions the training dates never saw, and the reverse."""
        return self._matrix("diversity_shift")

    @property
    def correlation_shift(self) -> pd.DataFrame:
        """From 0 to 1: how differently the same conditions paid."""
        return self._matrix("correlation_shift")

    @property
    def baseline(self) -> pd.DataFrame:
        """The baseline's `rank_ic` and `margin` on each domain's test dates."""
        tests = [mean_test(self._baselines.get(name, []), horizon=self.horizon) for name in self.targets]
        rows = [(test.mean, test.margin) for test in tests]
        return pd.DataFrame(rows, pd.Index(self.targets, name="tested_on"), ["rank_ic", "margin"])

    def summary(self) -> pd.DataFrame:
        """A row for each pair. `advantage` is the RankIC less the baseline's, where both have scores."""
        return self._summary.assign(notes=" ".join(self.notes))

    def plot(self) -> "Figure":
        """A heat map of the matrix above the baseline. Bold figures' intervals exclude zero."""
        from quantgen.charts import models

        return models.transfer_map(*self._with_baseline(), self.title, self._caveats())

    @cached_property
    def _summary(self) -> pd.DataFrame:
        pairs = pd.MultiIndex.from_product([self.sources, self.targets], names=["trained_on", "tested_on"])
        return pd.DataFrame([self._row(pair) for pair in pairs], pairs)

    def _row(self, pair: tuple[str, str]) -> dict[str, float]:
        daily, shift = self.daily.get(pair, []), self._shifts.get(pair, _NO_SHIFT)
        test, baseline, advantage = (
            mean_test(values, horizon=self.horizon)
            for values in (daily, self._baselines.get(pair[1], []), self._advantages.get(pair, []))
        )
        return {
            "rank_ic": test.mean,
            "margin": test.margin,
            "t_stat": test.t_stat,
            "p_value": test.p_value,
            "baseline": baseline.mean,
            "advantage": advantage.mean,
            "advantage_margin": advantage.margin,
            "diversity_shift": shift.diversity,
            "diversity_p_value": shift.diversity_p_value,
            "correlation_shift": shift.correlation,
            "correlation_p_value": shift.correlation_p_value,
            "dates": int(np.isfinite(daily).sum()),
        }

    def _matrix(self, column: str) -> pd.DataFrame:
        values = self._summary[column].to_numpy(copy=True).reshape(len(self.sources), len(self.targets))
        return pd.DataFrame(values, pd.Index(self.sources, name="trained_on"), pd.Index(self.targets, name="tested_on"))

    def _with_baseline(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        means, margins = (
            pd.concat([self._matrix(column), self.baseline[column].rename("(baseline)").to_frame().T])
            for column in ("rank_ic", "margin")
        )
        return means.rename_axis("trained_on"), margins.rename_axis("trained_on")

    def _shown(self) -> tuple[str, pd.DataFrame, Sequence[str]]:
        means, margins = self._with_baseline()
        table = (means.map("{:.3f}".format) + margins.map(" ± {:.3f}".format)).where(means.notna(), "-")
        return self.title, table, self._caveats()

    def _caveats(self) -> tuple[str, ...]:
        intervals = "Intervals are 95%, for each cell alone: one useless cell in 20 excludes zero by luck."
        return (f"The baseline is {self.baseline_name}. {intervals}", *self.notes)
