"""The tables of a run: its trials, its pool and its generations."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from quantgen.mining.candidates import ELITE, OUTRUN, QUALIFIED, REJECTED, Candidate, one_line, signed_program
from quantgen.mining.fitness import MEASURES
from quantgen.mining.pool import Pool
from quantgen.mining.search import Search

_DEFLATED = ["deflated_rank_ic", "deflated_sharpe"]
_ORIGIN = ["sign", "generation", "operation", "parents", "agent"]


def trials_table(search: Search) -> pd.DataFrame:
    """A row for each candidate, by name."""
    table = pd.DataFrame([_row(candidate, search.GAINS) for candidate in search.candidates]).set_index("name")
    deflated = search.deflated().loc[table["trial"], _DEFLATED].set_axis(table.index)
    for offset, name in enumerate(_DEFLATED, 1):
        table.insert(table.columns.get_loc(MEASURES[-1]) + offset, name, deflated[name])
    return table


def alphas_table(pool: Pool, trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each alpha of the pool, by name."""
    table = trials.loc[list(pool.alphas), ["formula", "rationale", "tier", *MEASURES, *_DEFLATED, *_ORIGIN]]
    for name in pool.figures:
        table.insert(
            table.columns.get_loc("sign"), name, np.array([each.figures[name] for each in pool.members], float)
        )
    return table


def generations_table(search: Search) -> pd.DataFrame:
    """A row for each generation: what became of its candidates, and the strength of those that were scored."""
    rows = {}
    for candidates, parents, figures in search.generations:
        tiers = [each.tier for each in candidates]
        strengths = pd.Series([each.measured.rank_icir for each in candidates if each.fitness], dtype=float)
        rows[candidates[0].brief.generation] = {
            "candidates": len(candidates),
            "rejected": tiers.count(REJECTED),
            **({"outrun": tiers.count(OUTRUN)} if search.GAINS else {}),
            "qualified": tiers.count(QUALIFIED) + tiers.count(ELITE),
            "elite": tiers.count(ELITE),
            "parents": len(parents),
            "median_rank_icir": strengths.median(),
            "best_rank_icir": strengths.max(),
            **figures,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("generation")


def _row(candidate: Candidate, gains: Sequence[str]) -> dict[str, object]:
    brief, (check, message) = candidate.brief, candidate.rejection or ("", "")
    return {
        "name": candidate.name,
        "formula": signed_program(candidate),
        "rationale": candidate.rationale,
        "tier": candidate.tier,
        **{name: getattr(candidate.fitness, name, np.nan) for name in MEASURES},
        **{name: getattr(candidate.gain, name, np.nan) for name in gains},
        "sign": getattr(candidate.fitness, "sign", np.nan),
        "rejection": check,
        "reason": one_line(message),
        "repairs": candidate.repairs,
        "generation": brief.generation,
        "operation": brief.operation,
        "parents": " ".join(parent.name for parent in brief.parents),
        "agent": brief.agent.name,
        "level": brief.agent.level,
        "guidance": brief.guidance,
        "trial": candidate.trial,
    }
