"""A study's trials, ranked within their groups and corrected for how many there are."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from quantgen.core.glossary import labelled, show_figure
from quantgen.core.verdicts import counted
from quantgen.metrics.overfitting import deflate, q_values
from quantgen.validation.study_database import Entry
from quantgen.validation.trials import RETURNS, Group

_COLUMNS = {
    "trial": "int64",
    "group": "int64",
    "name": "str",
    **dict.fromkeys(
        ["rank_ic", "rank_icir", "sharpe", "information_ratio", "p_value", "q_value", "deflated_sharpe", "pbo"],
        "float64",
    ),
    "trials": "int64",
    "openings_before": "int64",
    **dict.fromkeys(["measure", "start", "end", "definition", "notes", "error"], "str"),
    "recorded": "datetime64[s, UTC]",
    "parameters": "object",
    "tags": "object",
    "code": "str",
}
_SHOWN_PER_GROUP = 5
_ALARM = 0.05
_SAME_BLOCKS = 0.98  # of the longest span. PBO compares trials block by block, so their dates must nearly agree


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
    tracks = [None if each.in_sample else each.track for each in trials]
    confidence, pbo = deflate(tracks)
    spans = {end: pd.Timestamp(end) - pd.Timestamp(group.first_date) for end in {entry.last_date for entry in entries}}
    if min(spans.values()) < (least := _SAME_BLOCKS * max(spans.values())):
        pbo = deflate([track for track, entry in zip(tracks, entries, strict=True) if spans[entry.last_date] >= least])[
            1
        ]
    p_values, is_backtest = [each.p_value for each in trials], group.measure == RETURNS
    sharpes, yearly = np.array([each.sharpe for each in trials], float), math.sqrt(group.periods_per_year)
    given = ("name", "definition", "notes", "error", "parameters", "tags", "code")
    table = pd.DataFrame(
        {
            "trial": [entry.number for entry in entries],
            "group": number,
            "rank_ic": math.nan if is_backtest else means,
            "rank_icir": math.nan if is_backtest else ratios,
            "sharpe": np.where(np.isnan(sharpes), ratios, sharpes) * yearly if is_backtest else math.nan,
            "information_ratio": np.where(np.isnan(sharpes), math.nan, ratios) * yearly,
            "p_value": p_values,
            "q_value": q_values(p_values),
            "deflated_sharpe": confidence,
            "pbo": pbo,
            "trials": len(trials),
            "openings_before": [entry.openings_before for entry in entries],
            "measure": group.measure,
            "start": group.first_date,
            "end": [entry.last_date for entry in entries],
            **{name: [getattr(each, name) for each in trials] for name in given},
            "recorded": pd.to_datetime([entry.recorded for entry in entries], utc=True),
        }
    )
    return table.iloc[np.lexsort((-ratios, np.isnan(confidence)))]


def verdict_of(board: pd.DataFrame) -> str:
    """In words: whether any trial is left once the number of tries is allowed for."""
    if board.empty:
        return "Nothing has been tried yet."
    found, tried = board[board["q_value"] <= _ALARM], counted(len(board), "trial")
    if found.empty:
        return f"Of {tried}, none can be told from luck once the number of tries is allowed for."
    best = found.sort_values("deflated_sharpe", ascending=False, kind="stable").iloc[0]
    bar = "passes" if best["deflated_sharpe"] >= 1 - _ALARM else "misses"
    return (
        f"Of {tried}, {len(found):,} can be told from luck once the number of tries is allowed for. The best, "
        f"{best['name']}, {bar} the stricter bar of 0.95 with a deflated confidence of {best['deflated_sharpe']:.2f}."
    )


def shown_groups(board: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each group's heading, and its best trials as text."""
    for number, table in board.groupby("group"):
        best, failed = table.iloc[0], table["error"].ne("").sum()
        title = (
            f"Group {number}: {best['measure']}, {best['start']} to {table['end'].max()}. "
            f"{counted(len(table), 'trial')}, {failed:,} failed, {table['q_value'].le(_ALARM).sum():,} with q up to "
            f"{_ALARM}. PBO {show_figure('pbo', best['pbo'])}."
        )
        figure = "sharpe" if best["measure"] == RETURNS else "rank_ic"
        relative = ["information_ratio"] if table["information_ratio"].notna().any() else []
        ends = ["end"] if table["end"].nunique() > 1 else []
        shown = table[["name", *ends, figure, *relative, "q_value", "deflated_sharpe"]].head(_SHOWN_PER_GROUP)
        yield f"{title} {best['notes']}".rstrip(), labelled(shown)
