"""Purged combinatorial cross-validation of a return model."""

import math

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.alpha.evaluation import rank_ic
from quantgen.alpha.formula.engine import check_panel
from quantgen.alpha.labels import bars_before
from quantgen.alpha.lookahead import refuse_inputs_lookahead
from quantgen.alpha.purging import purged_splits
from quantgen.data import Panel
from quantgen.data.panel import describe_time
from quantgen.errors import InputError
from quantgen.metrics.significance import mean_test
from quantgen.models.custom import as_model
from quantgen.models.return_model import ReturnModel


def cross_validate(
    model: ReturnModel,
    panel: Panel,
    *,
    groups: int = 6,
    test_groups: int = 2,
    embargo: float = 0.01,
    check: bool = True,
    executor: parallel.Executor = None,
) -> pd.DataFrame:
    """Fit on each of `qg.alpha.purged_splits`, and score its test dates.

    Most splits train on dates after their test dates, so this shows how steady a method is, not what it could have
    earned. The splits share dates, so their results are not independent.

    Args:
        check: raise `LookaheadError` if a feature that is your own function looks ahead.
        executor: a dask.distributed Client, to fit the splits on its workers. See docs/guide/scaling.md.

    Returns:
        A row for each split: the mean test `rank_ic`, its 95% `margin`, and the test dates' `first`, `last` and number.
    """
    model = as_model(model, "cross_validate")
    check_panel(panel)
    if (seen := model.unfitted().trained_until) is not None and bars_before(panel, seen, inclusive=True):
        raise InputError(f"A feature was itself fitted up to {describe_time(seen)}, so the splits would be in sample.")
    splits = purged_splits(
        panel, groups=groups, test_groups=test_groups, horizon=model.longest_horizon, fill=model.fill, embargo=embargo
    )
    if check:
        refuse_inputs_lookahead(model.unfitted().signals_to_check(panel), panel)

    def tested(
        split: tuple[pd.DatetimeIndex, pd.DatetimeIndex],
    ) -> tuple[float, float, pd.Timestamp, pd.Timestamp, int]:
        train, test = split
        scores, rows = np.full(panel.shape, np.nan), panel.dates.get_indexer(test)
        scores[rows] = model.fit_unchecked(panel, dates=train).masked_scores(panel, rows)
        daily = rank_ic(panel.frame(scores), panel, horizon=model.horizon, fill=model.fill).dropna()
        result = mean_test(daily, horizon=model.horizon)
        return result.mean, result.margin, test[0], test[-1], len(daily)

    with parallel.mapper(tested, executor, at_once=model.fits_at_once(math.prod(panel.shape))) as test_each:
        rows = list(test_each(splits))
    return pd.DataFrame(rows, columns=["rank_ic", "margin", "first", "last", "dates"]).rename_axis("split")
