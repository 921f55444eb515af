"""A ranker beside its own parts, the paper's method with and without each of its parts, and boosted trees."""

from dataclasses import replace

import numpy as np

from quantgen.errors import InputError
from quantgen.models.risk_ranker import trees
from quantgen.models.risk_ranker.fitting import builds_on_stake, fit_problem
from quantgen.models.risk_ranker.network import score_rows
from quantgen.models.risk_ranker.scoring import Scorer
from quantgen.models.risk_ranker.settings import Settings
from quantgen.models.risk_ranker.task import NAME, Problem
from quantgen.traders import Evaluation, Split, evaluation
from quantgen.traders.checks import refuse_leaks


def compare(ranker: Settings, split: Split, bps: float, fee: float, check: bool) -> Evaluation:
    """See `RiskRanker.compare`."""
    if not isinstance(split, Split):
        raise InputError(f"compare takes the result of decisions.split(), not a {type(split).__name__}.")
    table, rows = split.decisions, split.decisions.rows[split.test]
    evaluation.check_testable(int(rows["outcome"].count()), ranker.share)
    evaluation.hedging_costs(rows, bps, fee)
    paper = replace(ranker, method="paper", two_step=False)
    problem, models = Problem.of(paper, split), {}
    if check:
        refuse_leaks(split, problem.cutoff)
    alone = fit_problem(paper, problem)
    if builds_on_stake(ranker, table):
        models[NAME] = own = fit_problem(ranker, problem)
        models["no network"] = own.with_learned({**own.learned, "outlook": {**own.learned["outlook"], "network": 0.0}})
    models["paper" if models else NAME] = alone
    if ranker.two_step:
        second = problem.second_step(ranker, Scorer(alone).network, alone.learned["top"])
        models["two-step"] = ranker.with_learned({**alone.learned, "second_step": second})
    models["cross-entropy"] = fit_problem(replace(paper, loss="cross_entropy"), problem)
    models["no cross-trader attention"] = fit_problem(replace(paper, across_traders=False), problem)
    if ranker.pretraining:
        models["no pre-training"] = fit_problem(replace(paper, pretraining=0), problem)
    scores: dict[str, np.ndarray] = {
        name: Scorer(model).outlook_of(table, split.validation | split.test).score for name, model in models.items()
    }
    if ranker.pretraining:
        scores["pre-trained classifier"] = score_rows(problem.classifier, problem.inputs, ranker.group, range(1))
    parts = [(each.inputs, each.profits) for each in (problem.train, problem.validation)]
    boosters = {
        "XGBoost": trees.classifier(parts[0], parts[1], problem.cutoff, ranker.seed),
        "LambdaMART": trees.lambdamart(parts[0], parts[1], problem.cutoff, ranker.group, ranker.seed),
    }
    scores |= {name: trees.predict(booster, problem.inputs) for name, booster in boosters.items()}
    chosen = evaluation.calibrate(scores, split, ranker.share)
    return evaluation.measure(scores, table, split.test, chosen, bps=bps, fee=fee)
