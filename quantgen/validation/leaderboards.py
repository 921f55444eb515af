"""Trials side by side, each judged against all that it competed with."""

import math

import numpy as np
import pandas as pd

from quantgen.metrics.selection import deflate, q_values
from quantgen.validation.study_files import Entry
from quantgen.validation.trials import RETURNS, Group

_COLUMNS = {
    "trial": "int64",
    "group": "int64",
    "name": "str",
    **dict.fromkeys(["rank_ic", "rank_icir", "sharpe", "p_value", "q_value", "deflated_sharpe", "pbo"], "float64"),
    "trials": "int64",
    "openings_before": "int64",
    **dict.fromkeys(["measure", "start", "end", "definition", "notes", "error"], "str"),
    "recorded": "datetime64[s, UTC]",
}


def leaderboard(groups: list[tuple[int, Group, list[Entry]]]) -> pd.DataFrame:
    """A row for each trial of these numbered groups, group by group and best first."""
    tables = [_ranked(*group) for group in groups] or [pd.DataFrame(columns=list(_COLUMNS))]
    return pd.concat(tables)[list(_COLUMNS)].astype(_COLUMNS).set_index("trial")


def _ranked(number: int, group: Group, entries: list[Entry]) -> pd.DataFrame:
    trials = [entry.trial for entry in entries]
    means, ratios = np.array(
        [(each.track.mean, each.track.ratio) if each.track else (np.nan,) * 2 for each in trials]
    ).T
    # A failed or in-sample trial adds to the number that were tried, and cannot itself be a finding.
    confidence, pbo = deflate([None if each.in_sample else each.track for each in trials])
    p_values, is_backtest = [each.p_value for each in trials], group.measure == RETURNS
    table = pd.DataFrame(
        {
            "trial": [entry.number for entry in entries],
            "group": number,
            "rank_ic": math.nan if is_backtest else means,
            "rank_icir": math.nan if is_backtest else ratios,
            "sharpe": ratios * math.sqrt(group.periods_per_year) if is_backtest else math.nan,
            "p_value": p_values,
            "q_value": q_values(p_values),
            "deflated_sharpe": confidence,
            "pbo": pbo,
            "trials": len(trials),
            "openings_before": [entry.openings_before for entry in entries],
            "measure": group.measure,
            "start": group.first_date,
            "end": group.last_date,
            **{text: [getattr(each, text) for each in trials] for text in ("name", "definition", "notes", "error")},
            "recorded": pd.to_datetime([entry.recorded for entry in entries], utc=True),
        }
    )
    return table.iloc[np.lexsort((-ratios, np.isnan(confidence)))]
