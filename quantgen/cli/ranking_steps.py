"""What `quantgen rank-traders` settles for its user: which model, which kind of table, and what to test on."""

from pathlib import Path
from typing import Any

from quantgen import models
from quantgen.cli.ranking_files import RANKING
from quantgen.errors import InputError, warn
from quantgen.models import RiskRanker
from quantgen.traders import Decisions, Evaluation, Split, TradeLog
from quantgen.traders.decisions import TooFewRowsError, duration
from quantgen.traders.evaluation import check_testable, hedging_costs
from quantgen.traders.logs import STANDARD
from quantgen.traders.reading import NoTimeError, ReadyTableError, read, read_features


def saved_model(folder: Path, out: Path) -> RiskRanker | None:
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


def check_unchanged(ranker: RiskRanker, given: dict[str, Any]) -> None:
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
    source: str, ready: bool | None, recipe: dict[str, Any], options: dict[str, Any]
) -> TradeLog | Decisions:
    """A log, or a ready table. Where `ready` is None, the file decides."""

    def as_ready() -> Decisions:
        if recipe.keys() - {"horizon"}:
            raise InputError("--every and --lookbacks shape the features of a log, and a ready table has its own.")
        return read_features(source, horizon=recipe.get("horizon"), **options)

    if ready:
        return as_ready()
    try:
        log = read(source, **options)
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


def check_before_fitting(decisions: Decisions, active: str | None, bps: float, fee: float) -> None:
    hedging_costs(decisions.rows, bps, fee)
    if active is not None:
        duration(active, "active")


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


def evaluation_of(ranker: RiskRanker, data: Any, bps: float, fee: float) -> tuple[Evaluation | None, tuple[str, ...]]:
    try:
        evaluation = ranker.evaluate(data, bps=bps, fee=fee)
    except TooFewRowsError:
        return None, ("Not tested: too few decisions that the model has not seen have a known outcome.",)
    return evaluation, evaluation.notes
