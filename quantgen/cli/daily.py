"""`quantgen signal` and `quantgen reconcile`."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from quantgen.cli.data_options import takes_data_options
from quantgen.cli.options import Check, Data, Horizon, StrategyFile
from quantgen.data import load
from quantgen.errors import QuantgenError

_NAMES = "Symbols with commas between them, or a table with a symbol column."


@takes_data_options
def signal(
    strategy: StrategyFile,
    *,
    data: Data,
    cash: Annotated[float, typer.Option(help="The account's cash, the proceeds of short sales included.")],
    out: Annotated[Path, typer.Option(help="Folder for each day's orders. One for each strategy and account.")],
    holdings: Annotated[
        str | None, typer.Option(help="A table of symbol and shares. Default: nothing is held.")
    ] = None,
    asof: Annotated[str | None, typer.Option(help="A past close to replay.")] = None,
    now: Annotated[
        str | None, typer.Option(help="Stands in for the clock; the market's time unless it has a zone.")
    ] = None,
    restricted: Annotated[list[str] | None, typer.Option(help=f"Never traded. {_NAMES}")] = None,
    no_borrow: Annotated[list[str] | None, typer.Option(help="No short is opened or increased.")] = None,
    unmanaged: Annotated[list[str] | None, typer.Option(help="Never traded, and left out of equity.")] = None,
    suspended: Annotated[list[str] | None, typer.Option(help="Need no price, and count at their last.")] = None,
    delisted: Annotated[list[str] | None, typer.Option(help="Need no price, and count as nothing.")] = None,
    max_turnover: Annotated[float | None, typer.Option(help="Half the orders' value over equity: 0.3.")] = None,
    max_position: Annotated[float | None, typer.Option(help="A traded position over equity: 0.1.")] = None,
    max_jump: Annotated[float | None, typer.Option(help="The last move of a held or ordered name: 0.25.")] = None,
    min_coverage: Annotated[float | None, typer.Option(help="Of the previous bar's names. Default: 0.8.")] = None,
    catch_up: Annotated[bool, typer.Option("--catch-up", help="Trade to the last rebalance if it was missed.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Write over the day's orders, and keep the old.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the orders, and write nothing.")] = False,
    check: Check = True,
    data_options: dict[str, Any],
) -> None:
    """Write the next trading day's targets, orders and stop levels, and print the result as one line of JSON.

    Exit codes: 0 done, 2 bad input, 3 stale or partial data or a held name without a price, 4 a limit is breached,
    5 another run holds the lock.
    """
    from quantgen import live

    limits = {
        "max_turnover": max_turnover,
        "max_position": max_position,
        "max_jump": max_jump,
        "min_coverage": min_coverage,
    }
    lists = {
        "restricted": restricted,
        "no_borrow": no_borrow,
        "unmanaged": unmanaged,
        "suspended": suspended,
        "delisted": delisted,
    }
    with _answering() as answer:
        day = live.signal(
            strategy,
            load(data, **data_options),
            out=out,
            cash=cash,
            holdings=holdings,
            asof=asof,
            now=now,
            restrictions=live.Restrictions(**{name: given or () for name, given in lists.items()}),
            limits=live.Limits(**{name: given for name, given in limits.items() if given is not None}),
            catch_up=catch_up,
            replace=replace,
            dry_run=dry_run,
            check=check,
        )
        answer.update(day.summary())
        if dry_run:
            answer["preview"] = day.orders.to_dict("records")


@takes_data_options
def reconcile(
    strategy: StrategyFile,
    *,
    data: Data,
    runs: Annotated[Path, typer.Option(help="The folder that `quantgen signal` wrote to.")],
    fills: Annotated[str, typer.Option(help="The broker's table of date, symbol, side, quantity, price and fee.")],
    start: Annotated[str | None, typer.Option(help="First trade date.")] = None,
    end: Annotated[str | None, typer.Option(help="Last trade date.")] = None,
    horizon: Horizon = 1,
    out: Annotated[Path | None, typer.Option(help="Folder for summary.json, trades.csv and report.html.")] = None,
    data_options: dict[str, Any],
) -> None:
    """Split the gap between live trading and the backtest into its causes, and compare the live RankIC."""
    from quantgen import live

    panel = load(data, **data_options)
    result = live.reconcile(strategy, panel, runs=runs, fills=fills, start=start, end=end, horizon=horizon)
    print(result)
    if len(result.ic) > 1:
        print(result.ic.to_string())
    if out is not None:
        print(f"Report: {result.save(out)}")


@contextmanager
def _answering() -> Iterator[dict[str, Any]]:
    """Print what the block fills in, or its refusal. Whatever the user's strategy prints goes to standard error."""
    answer: dict[str, Any] = {}
    try:
        with redirect_stdout(sys.stderr):
            yield answer
    except QuantgenError as error:
        print(json.dumps({"status": "refused", "message": str(error), "exit_code": error.exit_code}))
        raise
    print(json.dumps(answer | {"exit_code": 0}))
