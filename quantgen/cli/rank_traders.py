"""`quantgen rank-traders`."""

import sys
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import pandas as pd
import typer

from quantgen import models, storage
from quantgen.cli.data_options import takes_file_options
from quantgen.errors import InputError, warn
from quantgen.models.model import MANIFEST
from quantgen.traders import Decisions, Evaluation, Split, TradeLog
from quantgen.traders.evaluation import check_testable, hedging_costs
from quantgen.traders.logs import STANDARD
from quantgen.traders.readers import NoTimeError, ReadyTableError, read, read_features
from quantgen.traders.samples import TooFewRowsError, duration

if TYPE_CHECKING:  # it needs torch, which no other command does
    from quantgen.models import RiskRanker

RANKING = "ranking.csv"
# In the order in which they are put in place: whoever waits for the ranking finds the others there.
_FILES = ("issues.csv", "evaluation.csv", "hedging.csv", "hedges.csv", "summary.json", RANKING)
_KIND, _VERSION = "quantgen trader ranking", 1
_SHOWN = 10


def staged(out: Path, tables: dict[str, pd.DataFrame], summary: dict[str, Any]) -> AbstractContextManager[None]:
    """Replace the last run's files. The block runs when those have left, and before the new ones arrive."""
    contents = tables | {"summary.json": storage.versioned_text(_KIND, _VERSION, summary)}
    return storage.replacing_results(out, "ranking", {name: contents.get(name) for name in _FILES})


@takes_file_options
def rank_traders(
    trades: Annotated[str, typer.Argument(help="A trade log: a file, folder or glob with trader, time and profit.")],
    *,
    out: Annotated[Path, typer.Option(help="Folder for ranking.csv, summary.json and the evaluation.")],
    model: Annotated[Path | None, typer.Option(help="A saved model to use. A first run makes it here.")] = None,
    refit: Annotated[bool, typer.Option("--refit", help="Fit a new model, whatever --model holds.")] = False,
    ready: Annotated[bool, typer.Option("--ready", help="The file is a table of features, not a log.")] = False,
    fills: Annotated[bool | None, typer.Option(help="Whether rows are fills. Default: as they look.")] = None,
    horizon: Annotated[str | None, typer.Option(help="Of the outcome: trades, or a time like 7d. Default: 5.")] = None,
    every: Annotated[str | None, typer.Option(help="When to decide: trade (the default), or like 1d.")] = None,
    lookbacks: Annotated[str | None, typer.Option(help="Of the features, in trades. Default: 5,50.")] = None,
    share: Annotated[float | None, typer.Option(help="Of traders to flag. Default: 0.01.")] = None,
    test: Annotated[float | None, typer.Option(help="Share of rows held out of the fit. Default: 0.2.")] = None,
    method: Annotated[str | None, typer.Option(help="edge (the default), or paper for the network alone.")] = None,
    two_step: Annotated[bool, typer.Option("--two-step", help="Feed the network's score to XGBoost.")] = False,
    seed: Annotated[int | None, typer.Option(help="Of every random choice. Default: 0.")] = None,
    active: Annotated[str | None, typer.Option(help="List only traders seen within a time like 30d.")] = None,
    period: Annotated[str | None, typer.Option(help="To rank for, like 1d. Default: the horizon, or 7d.")] = None,
    bps: Annotated[float, typer.Option(help="Cost of hedging, in basis points of a trade's size.")] = 0,
    fee: Annotated[float, typer.Option(help="Cost of hedging, for each hedged decision.")] = 0,
    check: Annotated[bool, typer.Option(help="Refuse a column that gives the outcome away.")] = True,
    data_options: dict[str, Any],
) -> None:
    """Rank traders by how much they are about to win, with the reasons, whom to hedge, and what that would have saved.

    Without a saved model it fits one, and saves it in OUT/model or --model. Exit codes: 0 done, 2 bad input,
    5 another run holds OUT.
    """
    from quantgen import traders

    out, folder = out.expanduser(), (model or out / "model").expanduser()
    if (folder / "model" / MANIFEST).is_file() or folder.resolve() == out.resolve():  # a run's output folder
        folder /= "model"
    windows = None if lookbacks is None else tuple(map(_whole, lookbacks.split(",")))
    recipe = _given(horizon=_whole(horizon), every=every, lookbacks=windows)
    settings = _given(method=method, share=share, seed=seed, two_step=two_step or None)
    with storage.lock(out / ".lock", timeout=0):
        ranker = None if model is None or refit else saved_model(folder, out)
        fitting = ranker is None
        if ranker is None:
            data = read_trades(trades, ready or None, recipe, data_options, fills)
            decisions = data if isinstance(data, traders.Decisions) else traders.features(data, **recipe)
            ranker = models.RiskRanker(**settings)
            check_before_fitting(decisions, _given(active=active, period=period), bps, fee)
            split = split_of(decisions, test, ranker.share)
            ranker = replace(ranker, training=replace(ranker.training, progress=sys.stderr.isatty()))
            ranker = ranker.fit(split, check=check)
        else:
            check_unchanged(ranker, recipe | settings | _given(test=test, ready=ready or None))
            data = read_trades(trades, ranker.recipe is None, {}, data_options, fills)
        ranking = ranker.rank(data, active=active, period=period)
        evaluation, notes = evaluation_of(ranker, split if fitting else data, bps, fee)
        title = data.view().title
        summary = {"source": trades, "read": title, "model": str(folder), "fitted": fitting, "notes": notes}
        summary |= {"caution": ranker.caution}
        summary |= {"trained_until": ranker.trained_until and ranker.trained_until.isoformat()}
        summary |= {"traders": len(ranking), "flagged": int(ranking["flagged"].sum())}
        tables = {RANKING: ranking} | ({"issues.csv": data.issues} if len(data.issues) else {})
        advice = [ranker.verdict]
        if ranker.learned["outlook"] is not None:
            tables["hedges.csv"] = hedges = ranker.hedges(data, bps=bps, fee=fee, period=period)
            advice.append(f"Worth hedging at these costs: {len(hedges):,} of the traders, listed in hedges.csv.")
        if evaluation is not None:
            summary["saved"] = evaluation.summary().loc["RiskRanker", "saved"]
            tables["evaluation.csv"] = evaluation.figures.reset_index()
            tables["hedging.csv"] = evaluation.hedging.reset_index()
        with staged(out, tables, summary):
            if fitting:
                ranker.save(folder)
    flagged = ranking[ranking["flagged"]].head(_SHOWN)
    print(title, f"{'Fitted a model and saved it in' if fitting else 'Used the model in'} {folder}.", "", sep="\n")
    print(*(f"{row.rank}. Trader {row.trader}: {row.drivers}" for row in flagged.itertuples()), "", sep="\n")
    print(evaluation or notes[0], *advice, *filter(None, [ranker.caution]), f"Ranking: {out / RANKING}", sep="\n")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _whole(text: str | None) -> int | str | None:
    return int(text) if text is not None and text.strip().isdecimal() else text


def saved_model(folder: Path, out: Path) -> "RiskRanker | None":
    """The model in this folder. None if the folder is new or empty, and this looks like a first run."""
    if not folder.exists() or (folder.is_dir() and not any(each.name != ".lock" for each in folder.iterdir())):
        # After an earlier run, a missing model is a slip in its name or a disk that is not mounted.
        for place in (out, folder.parent):
            if (place / RANKING).is_file():
                raise InputError(
                    f"There is no model in {folder}, though an earlier run wrote {place / RANKING}. "
                    "Check --model, or add --refit to fit a new model there."
                )
        warn(f"There is no model in {folder}, so a new one is fitted and saved there. If you had one, check --model.")
        return None
    ranker = models.load(folder)
    if not isinstance(ranker, models.RiskRanker):
        raise InputError(f"{folder} holds a {type(ranker).__name__}, not a RiskRanker.")
    return ranker


def check_unchanged(ranker: "RiskRanker", given: dict[str, Any]) -> None:
    """Refuse options that a saved model cannot follow. The command line that fitted it may be run again."""
    fitted = {**vars(ranker), **(ranker.recipe or {}), "ready": ranker.recipe is None}
    for name, value in given.items():
        saved = fitted.get(name, value)
        if set(saved) != set(value) if name == "lookbacks" else saved != value:
            raise InputError(
                f"The saved model has {name.replace('_', '-')} {saved}, not {value}. "
                "Leave that option out, or add --refit."
            )


def read_trades(
    source: str, ready: bool | None, recipe: dict[str, Any], options: dict[str, Any], fills: bool | None
) -> TradeLog | Decisions:
    """A log, or a ready table. Where `ready` is None, the file decides."""

    def as_ready() -> Decisions:
        if recipe.keys() - {"horizon"}:
            raise InputError("--every and --lookbacks shape the features of a log, and a ready table has its own.")
        return read_features(source, horizon=recipe.get("horizon"), **options)

    if ready:
        return as_ready()
    try:
        log = read(source, fills=fills, **options)
    except (NoTimeError, ReadyTableError) as error:
        if ready is None:
            table = as_ready()
            if isinstance(error, ReadyTableError) or table.rows["trader"].is_unique:
                return table
            error.add_note("If it is a ready table of features, add --ready.")
        raise
    if ready is None and log.trades["trader"].is_unique and set(log.trades) - set(STANDARD):
        warn(f"{source} has one row for each trader, so it is taken as a ready table of features.")
        return as_ready()
    return log


def check_before_fitting(decisions: Decisions, spans: dict[str, str], bps: float, fee: float) -> None:
    hedging_costs(decisions.rows, bps, fee)
    for name, span in spans.items():
        duration(span, name)


def split_of(decisions: Decisions, test: float | None, share: float) -> Split:
    """With a test, unless the log is too short to spare one and none was asked for."""
    held_out = 0.2 if test is None else test
    try:
        if held_out > 0:
            check_testable(int(held_out * decisions.rows["outcome"].count()), share)
        return decisions.split(test=held_out)
    except TooFewRowsError:
        if test is not None:
            raise
        return decisions.split(validation=0.25, test=0)


def evaluation_of(ranker: "RiskRanker", data: Any, bps: float, fee: float) -> tuple[Evaluation | None, tuple[str, ...]]:
    try:
        evaluation = ranker.evaluate(data, bps=bps, fee=fee)
    except TooFewRowsError:
        return None, ("Not tested: too few decisions that the model has not seen have a known outcome.",)
    return evaluation, evaluation.notes
