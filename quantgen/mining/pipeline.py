"""`mine`: a whole run, from a panel to a pool of alphas."""

import os
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from quantgen import parallel, storage
from quantgen.alpha.formula.engine import check_panel
from quantgen.alpha.labels import bars_before
from quantgen.data import Panel
from quantgen.data.markets import DateLike, to_timestamp
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, check_choice, check_number, warn
from quantgen.ledger.costs import MOST_BPS
from quantgen.llm import BudgetError, Client, ModelError
from quantgen.llm.client import ModelLike
from quantgen.mining.base import Base, as_base, as_combiner, with_features
from quantgen.mining.candidates import GENETIC, RANDOM
from quantgen.mining.gain_search import GENERATIONS, LARGEST_GENERATION
from quantgen.mining.holdout import holdout_rows
from quantgen.mining.library import Library
from quantgen.mining.result import MiningResult
from quantgen.mining.run_folder import GAIN, PAPER, Folder
from quantgen.mining.search import Search
from quantgen.mining.settings import CAPACITY, Setup
from quantgen.mining.stages import Stages, by_name
from quantgen.mining.tables import trials_table
from quantgen.models.tabular.model import TabularModel
from quantgen.validation import Study
from quantgen.validation.study import Candidates
from quantgen.validation.trials import Group

_TRIALS, _POOL_SIZES = {GAIN: 10_000, PAPER: 500}, {GAIN: CAPACITY, PAPER: 20}
_GENERATIONS, _LARGEST_GENERATION = {GAIN: GENERATIONS, PAPER: 12}, {GAIN: LARGEST_GENERATION, PAPER: 96}
_SMALLEST_GENERATION = 8
_MOST_TRIALS, _LARGEST_POOL = 500_000, 200
_CHECKPOINT_GROWTH = 1.5  # so that writing trials.csv again and again takes no longer than the search


def mine(
    panel: Panel,
    *,
    holdout: DateLike,
    out: str | PathLike[str],
    base: Any = None,
    llm: ModelLike = None,
    trials: int | None = None,
    plateaus: int = 3,
    horizon: int = 1,
    fill: str | None = None,
    cost_bps: float = 10.0,
    validation: DateLike | None = None,
    known: Candidates = (),
    library: Library | str | PathLike[str] | None = None,
    fitness: str | None = None,
    pool_size: int | None = None,
    combiner: str | TabularModel | None = None,
    seed: int = 0,
    max_calls: int | None = None,
    max_tokens: int | None = None,
    progress: bool = True,
    executor: parallel.Executor = None,
) -> MiningResult:
    """Search for alphas that add to a model of yours, and join them to it. docs/studies/mining.md has the method.

    >>> result = mine(panel, holdout="2020-01-01", out="runs/first", base=qg.alpha.alpha158)
    >>> result.alphas, result.signal
    >>> result.report()  # opens the holdout, beside the base and the controls

    Call it again with the same `out` to resume, or to go on to more `trials`: no recorded call is made twice.

    Args:
        holdout: the first date that only `result.report()` may read.
        out: the folder for the record of calls, the study, trials.csv, alphas.csv and the combined model.
        base: what you already have: an unfitted model, or features or signals to put under Ridge. By default
            `qg.models.default_features`.
        llm: who proposes: "genetic", "random", or a language model as `qg.llm.Client` takes it, such as "local". By
            default the model in QUANTGEN_LLM or in the folder's record, and else "genetic".
        trials: the most candidates, rejected ones included; up to 500,000. By default 10,000, or the paper's 500.
        plateaus: when the search stops improving it starts afresh; after so many times it ends. 0 never ends.
        horizon, fill: the return to predict, as in `evaluate`.
        cost_bps: the cost of a trade, on each side. The more it is, the more a fast alpha must add.
        validation: the first date that the search does not see. From it to the holdout, dates only test the alphas
            for the pool and fit the signal. By default the last fifth of the dates before the holdout.
        known: more signals or tables of scores that the pool must differ from. They are not part of the signal.
        library: a `Library` or its folder. Its alphas from before the holdout join the base, and the pool is added.
        fitness: "gain" for what a candidate adds, or "paper" for CogAlpha's search, whose five measures score each
            alone. By default that of the run in `out`, and else "gain".
        pool_size: the most alphas to keep; up to 200. By default 60, or the paper's 20.
        combiner: "ridge", "xgboost", or a tabular model with settings of your own, to fit the signal. By default the
            base's own kind.
        max_calls, max_tokens: caps on the model's use. At a cap the run warns, and ends with what it has.
        executor: a dask.distributed Client, to measure the candidates on its workers. See docs/guide/scaling.md.

    Raises:
        ModelError: the model cannot answer. What was found until then is in `out`.
    """
    check_panel(panel)
    parallel.check_executor(executor)
    folder = Folder(path := storage.as_path(out, "out"))
    fitness = folder.stored.get("fitness", GAIN) if fitness is None else fitness
    check_choice("fitness", fitness, _TRIALS)
    trials = _TRIALS[fitness] if trials is None else trials
    pool_size = _POOL_SIZES[fitness] if pool_size is None else pool_size
    for name, count, most in [("trials", trials, _MOST_TRIALS), ("pool_size", pool_size, _LARGEST_POOL)]:
        check_number(name, count, at_least=1, at_most=most, whole=True)
    for name, count in {"plateaus": plateaus, "seed": seed}.items():
        check_number(name, count, at_least=0, whole=True)
    check_number("cost_bps", cost_bps, at_least=0, at_most=MOST_BPS)
    if fitness == PAPER and not (base is None and library is None):
        raise InputError(f'fitness="paper" scores each alpha alone, so it takes no base or library. {_paper(folder)}')
    first_sealed = to_timestamp(holdout, "holdout")
    stages = Stages.of(panel, first_sealed, validation, horizon, fill)
    if bars_before(panel, first_sealed) < len(panel.dates):  # a holdout that has yet to begin is tested later
        holdout_rows(panel, first_sealed, horizon)
    model, settings = as_combiner(combiner or "ridge", stages), _settings(stages, first_sealed, fitness, seed)
    shelf, own_base = library if library is None or isinstance(library, Library) else Library(library), None
    if fitness == GAIN:
        # A run goes on from the alphas that it began with, and not from its own.
        held = {} if shelf is None else shelf.usable(stages.sealed, folder.stored.get("library"))
        start = as_base(base, stages)
        if isinstance(combiner, str):
            model = replace(model, labels=start.labels, scaling=getattr(start, "scaling", model.scaling))
        own_base = Base(with_features(start, held), model if combiner else None, stages)
        settings |= {"cost_bps": float(cost_bps), "library": list(held), "base": own_base.digest}
        if shelf is not None and not own_base.model.storable:
            raise InputError(f"A library keeps each run's base, and {own_base.model!r} cannot be saved. Leave one out.")
    folder.hold(settings)
    size = min(max(-(-int(trials) // _GENERATIONS[fitness]), _SMALLEST_GENERATION), _LARGEST_GENERATION[fitness])
    folder.generation_size = folder.generation_size or size

    with storage.lock(path / ".lock", timeout=1):
        source = _source(llm, path / "calls.jsonl", max_calls, max_tokens)
        study, own = Study(path / "study.db", holdout=first_sealed), by_name(known)
        study.refuse_fitted([*own.values(), *(own_base.model.input_signals if own_base else ())], panel)
        scores = {name: stages.search_scores(signal, name, panel) for name, signal in own.items()}
        counts = int(pool_size), folder.generation_size, int(seed)
        setup = Setup(stages, own_base, scores, model, float(cost_bps), *counts, path, progress)
        search = setup.search(source, study)

        def keep(growth: float = _CHECKPOINT_GROWTH) -> None:
            if len(search.candidates) > growth * folder.candidates:  # a replay must not shorten what was written
                folder.write_trials(trials_table(search))

        try:
            setup.advance(search, int(trials), executor, plateaus, keep)
        finally:
            keep(1)
        stopped = search.proposer.stopped or _no_reply(search)
        is_failure = stopped is not None and not isinstance(stopped, BudgetError)
        if stopped and len(search.candidates) < max(folder.candidates, 1):
            stopped.add_note(_kept(folder))
            raise stopped
        usage = source.usage if isinstance(source, Client) else None
        pool, signal = setup.finish(search)
        result = MiningResult.of(search, setup, pool, signal, study, panel, usage, _ending(search, trials))
        folder.write_trials(result.trials)
        folder.write_pool(pool, result.alphas, signal)
    if stopped and is_failure:
        stopped.add_note(_kept(folder))
        raise stopped
    if stopped:
        warn(result.ending)
    elif shelf is not None:
        shelf.add(result)
    return result


def _paper(folder: Folder) -> str:
    return f"{folder.path} holds such a run: use another folder." if folder.stored else "Leave one out."


def _source(llm: ModelLike, record: Path, max_calls: int | None, max_tokens: int | None) -> Client | str:
    if llm is None and not (os.environ.get("QUANTGEN_LLM") or record.exists()):
        return GENETIC
    if isinstance(llm, str) and llm in (GENETIC, RANDOM):
        return llm
    return Client(llm, record=record, max_calls=max_calls, max_tokens=max_tokens)


def _no_reply(search: Search) -> ModelError | None:
    """The error for a run that was too short for the client to see that the model cannot answer."""
    faults = [
        each.rejection.message for each in search.candidates if each.rejection and each.rejection.check == "reply"
    ]
    if len(faults) < max(len(search.candidates), 2):
        return None
    return ModelError(f"None of the {len(faults)} replies of {search.proposer.name} could be used. {faults[-1]}")


def _settings(stages: Stages, holdout: pd.Timestamp, fitness: str, seed: int) -> dict[str, object]:
    target = stages.validation
    return {
        "fitness": fitness,
        "holdout": describe_time(holdout),
        "validation": describe_time(target.dates[0]),
        "horizon": target.horizon,
        "fill": target.fill,
        "seed": int(seed),
        "data": Group.of(stages.scorer.panel, slice(None), "").data,
    }


def _ending(search: Search, trials: int) -> str:
    count = len(search.candidates)
    stop = f"Stopped after {count:,} of {trials:,} candidates."
    if search.proposer.stopped:
        return f"{stop} {search.proposer.stopped}"
    if count < trials:
        return f"{stop} It had stopped improving (plateaus={search.plateaus})."
    return ""


def _kept(folder: Folder) -> str:
    found = f"{folder.candidates:,} candidates are kept in {folder.path}. " if folder.candidates else ""
    return f"{found}Run it again to resume: no call that was answered is made twice."
