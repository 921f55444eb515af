"""What a ranker learns: an edge with the network on top, or the network alone."""

from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from quantgen.models.risk_ranker.edge import fit_outlook, on_rows
from quantgen.models.risk_ranker.exposure import Fold, Habits
from quantgen.models.risk_ranker.network import score_rows
from quantgen.models.risk_ranker.scoring import Scorer
from quantgen.models.risk_ranker.settings import Settings
from quantgen.models.risk_ranker.task import NAME, Problem
from quantgen.models.training.curves import stored_curves
from quantgen.models.training.portable import stored_weights
from quantgen.traders import Decisions, checks, evaluation

Fitted = TypeVar("Fitted", bound=Settings)


def builds_on_stake(model: Settings, table: Decisions) -> bool:
    """Whether a fit on these decisions would forecast exposure and edge, and not leave all to the network."""
    return model.method == "edge" and not model.two_step and bool(evaluation.stake_features(table))


def fit_problem(model: Fitted, problem: Problem) -> Fitted:
    """`RiskRanker.fit` on prepared inputs, which several variants can share. It neither checks for leaks nor warns."""
    split, table = problem.split, problem.split.decisions
    used, on_stake = split.train | split.validation, builds_on_stake(model, table)
    learned = {
        "recipe": table.recipe,
        "sized": "next_size" in table.rows,
        "trained_until": table.rows.loc[used, ["time", "outcome_end"]].max().max() if table.timed else None,
        # Without times, only these tell the rows that it has seen from those that can test it.
        "seen": np.unique(problem.inputs.keys[used & (not table.timed)]),
        "scaling": problem.scaling,
    } | (_fit_edge(model, problem) if on_stake else _fit_alone(model, problem))
    scores = np.full(len(table), np.nan)
    rows = table.features[split.validation], table.rows["time"][split.validation]
    scores[split.validation] = Scorer(model.with_learned(learned)).outlook(*rows).score
    chosen = evaluation.calibrate({NAME: scores}, split, model.share)
    caution = None if on_stake else checks.caution(scores[split.validation], split, model.share, chosen["rules"])
    return model.with_learned(learned | {"chosen": chosen, "caution": caution})


def _fit_alone(model: Settings, problem: Problem) -> dict[str, Any]:
    network, curves, top = problem.fit(model)
    second = problem.second_step(model, network, top) if model.two_step else None
    stored = {"weights": stored_weights(network), "curves": stored_curves(curves)}
    return stored | {"top": top, "second_step": second, "outlook": None}


def _fit_edge(model: Settings, problem: Problem) -> dict[str, Any]:
    split, table, top = problem.split, problem.split.decisions, int(np.ravel(model.top)[0])
    stake = evaluation.stake_features(table)[0] if table.recipe is None else f"stake_{table.recipe['lookbacks'][0]}"
    stakes = table.features[stake][split.train].abs()
    usual = float(np.nan_to_num(stakes[stakes > 0].median(), nan=1.0))
    order = np.lexsort((table.rows["outcome"], problem.inputs.keys, problem.inputs.times))
    folds = [(order[early[order]], order[late[order]]) for early, late in split.forward_folds()]
    kept: dict[str, Any] = {}

    def learn(fold: Fold, left: np.ndarray) -> np.ndarray:
        part = on_rows(split, fold, left)
        residual = replace(problem, split=part, cutoff=max(np.quantile(left[fold[0]], 1 - model.share), 1e-3))
        network, curves = residual.fit_at(model, top)
        scores = score_rows(network, problem.inputs[fold[1]], model.group, range(model.groupings))
        scores = np.tanh(scores) if model.bounded else scores
        level = float(scores.mean()), float(scores.std()) or 1.0
        if fold is folds[-1]:
            kept.update(weights=stored_weights(network), curves=stored_curves(curves), level=level)
        return (scores - level[0]) / level[1]

    found = fit_outlook(Habits(table.features, table.recipe, stake, usual), split, folds, problem.cutoff, learn)
    found |= {"stake": stake, "usual_stake": usual, "level": kept.pop("level")}
    return kept | {"top": top, "second_step": None, "outlook": found}
