"""`quantgen mine`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from quantgen import parallel, storage
from quantgen.alpha import Formula
from quantgen.alpha.formula.chosen import read_formula
from quantgen.cli.data_options import takes_data_options
from quantgen.cli.options import SCHEDULER
from quantgen.data import load
from quantgen.errors import DataError, FormulaError, InputError

_LLM_HELP = "Who proposes: genetic (the default), local, OWNER/MODEL, openai:MODEL, MODEL@URL or replay."
_BASE_HELP = "What you have: alpha158, or formulas as for --known. Default: the default features."
_OPTIONS_HELP = """The server's own options, as JSON: '{"reasoning_effort": "low"}'."""
_SCHEDULER_HELP = f"{SCHEDULER} Its workers measure the candidates."
_ALPHA158, _INTERRUPTED = "alpha158", 130


@takes_data_options
def mine(
    *,
    data: Annotated[str, typer.Option(help="Prices: a file, folder or glob.")],
    holdout: Annotated[str, typer.Option(help="The first date that only the final report may read.")],
    out: Annotated[Path, typer.Option(help="Folder for trials.csv, alphas.csv, report.csv, the model and the record.")],
    base: Annotated[list[str] | None, typer.Option(help=_BASE_HELP)] = None,
    llm: Annotated[str | None, typer.Option(help=_LLM_HELP)] = None,
    llm_options: Annotated[str | None, typer.Option(help=_OPTIONS_HELP)] = None,
    trials: Annotated[int | None, typer.Option(help="The most candidates, rejected ones too. Default: 10,000.")] = None,
    plateaus: Annotated[int, typer.Option(help="End after so many stalls. 0 never ends.")] = 3,
    seed: Annotated[int, typer.Option(help="Of every random choice.")] = 0,
    horizon: Annotated[int, typer.Option(help="Bars that the predicted return spans.")] = 1,
    fill: Annotated[str | None, typer.Option(help="Where it starts: next_open, next_close or same_close.")] = None,
    cost_bps: Annotated[float, typer.Option(help="The cost of a trade, on each side.")] = 10.0,
    validation: Annotated[str | None, typer.Option(help="The first date that the search does not see.")] = None,
    known: Annotated[
        list[str] | None, typer.Option(help="An alpha to differ from: a formula, a file with one, or a folder of .txt.")
    ] = None,
    library: Annotated[
        Path | None, typer.Option(help="A folder of alphas that join the base, and gain the pool.")
    ] = None,
    fitness: Annotated[str | None, typer.Option(help="gain (the default), or paper to score each alone.")] = None,
    pool_size: Annotated[int | None, typer.Option(help="The most alphas to keep. Default: 60.")] = None,
    combiner: Annotated[str | None, typer.Option(help="ridge (the default) or xgboost.")] = None,
    max_calls: Annotated[int | None, typer.Option(help="A cap on calls to the model.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="A cap on tokens, read and written.")] = None,
    report: Annotated[bool, typer.Option(help="End by opening the holdout, beside the controls.")] = True,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help=_SCHEDULER_HELP)] = None,
    data_options: dict[str, Any],
) -> None:
    """Mine alphas that add to what you have, and test them once on the holdout.

    Run the same command again to resume: no call that was answered is made twice.
    """
    from quantgen import mining
    from quantgen.llm.client import named_model
    from quantgen.models.feature_library import alpha158_features

    name = llm or os.environ.get("QUANTGEN_LLM", "")
    if llm_options and name in ("", "local", "replay", "genetic", "random"):
        raise InputError("--llm-options are for a server. Name one with --llm MODEL@URL or openai:MODEL.")
    model = named_model(name, llm_options) if llm_options else llm
    with parallel.connected(scheduler):
        panel, own = load(data, **data_options), _formulas(known or [], "--known")
        features = _formulas([each for each in base or [] if each.lower() != _ALPHA158], "--base")
        if _ALPHA158 in map(str.lower, base or []):
            features = {**{name: Formula(text) for name, text in alpha158_features(panel).items()}, **features}
        if report:
            try:
                panel.rows(holdout)
            except InputError as error:
                raise InputError(
                    f"--holdout {holdout}: {error} Choose a date within the data, or add --no-report."
                ) from error
        try:
            result = mining.mine(
                panel,
                holdout=holdout,
                out=out,
                base=features or None,
                llm=model,
                trials=trials,
                plateaus=plateaus,
                horizon=horizon,
                fill=fill,
                validation=validation,
                cost_bps=cost_bps,
                known=own,
                library=library,
                fitness=fitness,
                pool_size=pool_size,
                combiner=combiner,
                seed=seed,
                max_calls=max_calls,
                max_tokens=max_tokens,
                executor=parallel.connected_client(),
            )
            print(result, flush=True)
            if report and result.search.proposer.stopped:
                print("\nThe holdout stays sealed, since a cap cut the search short. Raise the cap, or lower --trials.")
            elif report and not result.pool:
                print(
                    "\nThe holdout stays sealed, since there is nothing to test. Raise --trials, or try another --llm."
                )
            elif report:
                print(f"\n{result.report(executor=parallel.connected_client())}")
        except KeyboardInterrupt:
            print(f"\nInterrupted. Run the same command to resume from {out}.", file=sys.stderr)
            raise typer.Exit(_INTERRUPTED) from None
    print(f"Files: {out}")


def _formulas(given: list[str], option: str) -> dict[str, Formula]:
    formulas: dict[str, Formula] = {}
    for text in given:
        # os.path, unlike pathlib, takes a formula that is too long for a file's name.
        paths = sorted(Path(text).glob("*.txt")) if os.path.isdir(text) else [Path(text)] * os.path.isfile(text)  # noqa: PTH112, PTH113
        storage.note_inputs(paths)
        try:
            found = {str(path): read_formula(path.read_text(encoding="utf-8-sig")) for path in paths}
            formulas |= found or {text: Formula(text)}
        except (OSError, UnicodeError, FormulaError) as error:
            raise DataError(
                f"{option} {text} is not a formula, a file with one, or a folder of those. {error}"
            ) from error
    return formulas
