"""`quantgen signal`, `quantgen status` and `quantgen reconcile`."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from quantgen import parallel
from quantgen.cli.data_options import takes_data_options
from quantgen.cli.options import Check, Data, Deposits, Horizon, Scheduler, StrategyFile
from quantgen.data import Panel, load
from quantgen.errors import QuantgenError

EXITS_ONLY = 6
Now = Annotated[str | None, typer.Option(help="Stands in for the clock; the market's time unless it has a zone.")]
Daily = Annotated[bool, typer.Option("--daily", help="Make daily bars of intraday ones, as of perpetuals.")]
_NAMES = "Symbols with commas between them, or a table with a symbol column."


@takes_data_options
def signal(
    strategy: StrategyFile,
    *,
    data: Data,
    out: Annotated[Path, typer.Option(help="Folder for each day's orders. One for each strategy and account.")],
    cash: Annotated[
        float | None,
        typer.Option(help="The account's cash, short sales' proceeds included. Default: the holdings' own."),
    ] = None,
    holdings: Annotated[
        str | None, typer.Option(help="A table of symbol and shares. Default: nothing is held.")
    ] = None,
    paper: Annotated[
        bool, typer.Option("--paper", help="Keep a paper account in --out. --cash and --holdings only start it.")
    ] = False,
    deposits: Deposits = None,
    daily: Daily = False,
    asof: Annotated[str | None, typer.Option(help="A past close to replay.")] = None,
    now: Now = None,
    restricted: Annotated[list[str] | None, typer.Option(help=f"Never traded. {_NAMES}")] = None,
    no_borrow: Annotated[list[str] | None, typer.Option(help="No short is opened or increased.")] = None,
    unmanaged: Annotated[list[str] | None, typer.Option(help="Never traded, and left out of equity.")] = None,
    suspended: Annotated[list[str] | None, typer.Option(help="Need no price, and count at their last.")] = None,
    delisted: Annotated[list[str] | None, typer.Option(help="Need no price, and count as nothing.")] = None,
    max_turnover: Annotated[float | None, typer.Option(help="Half the orders' value over equity: 0.3.")] = None,
    max_position: Annotated[float | None, typer.Option(help="A traded position over equity: 0.1.")] = None,
    max_gross: Annotated[
        float | None, typer.Option(help="Long plus short targets over equity. Default: the rule's gross, or 1.")
    ] = None,
    max_jump: Annotated[float | None, typer.Option(help="A move that needs vouching for. Default: 0.3.")] = None,
    min_coverage: Annotated[float | None, typer.Option(help="Of the previous bar's names. Default: 0.8.")] = None,
    grace: Annotated[
        float | None, typer.Option(help="Minutes after a close within which orders are never late. Default: 120.")
    ] = None,
    vouch: Annotated[
        list[str] | None,
        typer.Option(help="What is right though it was refused, as in KO@2024-07-03. It is remembered."),
    ] = None,
    catch_up: Annotated[bool, typer.Option("--catch-up", help="Trade to the last rebalance if it was missed.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Write over the day's orders, and keep the old.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the orders, and write nothing.")] = False,
    check: Check = True,
    scheduler: Scheduler = None,
    data_options: dict[str, Any],
) -> None:
    """Write the next trading day's targets, orders and stop levels, and print the result as one line of JSON.

    Exit codes: 0 done, 2 bad input, 3 the data, the account or the run itself is not up to date, 4 a limit is
    breached, 5 another run holds the lock, 6 a name is in doubt and only other names' exits were written.
    """
    from quantgen import live

    limits = {
        "max_turnover": max_turnover,
        "max_position": max_position,
        "max_gross": max_gross,
        "max_jump": max_jump,
        "grace": grace,
        "min_coverage": min_coverage,
    }
    lists = {
        "restricted": restricted,
        "no_borrow": no_borrow,
        "unmanaged": unmanaged,
        "suspended": suspended,
        "delisted": delisted,
    }
    with _answering() as answer, parallel.connected(scheduler):
        day = live.signal(
            strategy,
            _in_days(load(data, **data_options), daily),
            out=out,
            cash=cash,
            holdings=holdings,
            paper=paper,
            deposits=deposits,
            asof=asof,
            now=now,
            restrictions=live.Restrictions(**{name: given or () for name, given in lists.items()}),
            limits=live.Limits(**{name: given for name, given in limits.items() if given is not None}),
            vouch=vouch or (),
            catch_up=catch_up,
            replace=replace,
            dry_run=dry_run,
            check=check,
        )
        answer.update(day.summary(), exit_code=EXITS_ONLY if len(day.withheld) else 0)
        if dry_run:
            answer["preview"] = json.loads(day.orders.to_json(orient="records", double_precision=15))


def status(
    runs: Annotated[Path, typer.Argument(help="The folder that `quantgen signal` writes to.")],
    *,
    now: Now = None,
    holidays: Annotated[str, typer.Option(help="Closed days that the last run was not told of.")] = "",
) -> None:
    """Tell whether the job has run for the latest close, as one line of JSON.

    Exit codes: 0 it has, 2 its files are damaged, 3 it has not, or it left orders undone.
    """
    from quantgen import live

    with _answering("failing") as answer:
        answer.update(live.status(runs, now=now, holidays=holidays.replace(",", " ").split()), exit_code=0)


@takes_data_options
def reconcile(
    strategy: StrategyFile,
    *,
    data: Data,
    runs: Annotated[Path, typer.Option(help="The folder that `quantgen signal` wrote to.")],
    fills: Annotated[
        str | None,
        typer.Option(help="The broker's table of date, symbol, side, quantity, price and fee; not for paper."),
    ] = None,
    deposits: Deposits = None,
    daily: Daily = False,
    start: Annotated[str | None, typer.Option(help="First trade date.")] = None,
    end: Annotated[str | None, typer.Option(help="Last trade date.")] = None,
    horizon: Horizon = 1,
    check: Check = True,
    scheduler: Scheduler = None,
    out: Annotated[Path | None, typer.Option(help="Folder for summary.json, trades.csv and report.html.")] = None,
    data_options: dict[str, Any],
) -> None:
    """Split the gap between live trading and the backtest into its causes, and compare the live RankIC."""
    from quantgen import live

    with parallel.connected(scheduler):
        panel = _in_days(load(data, **data_options), daily)
        result = live.reconcile(
            strategy,
            panel,
            runs=runs,
            fills=fills,
            deposits=deposits,
            start=start,
            end=end,
            horizon=horizon,
            check=check,
        )
    print(result)
    if len(result.ic) > 1:
        print(result.ic.to_string())
    if out is not None:
        print(f"Report: {result.save(out)}")


def _in_days(panel: Panel, daily: bool) -> Panel:
    """Without a last day whose bars stop before its close, which would pass for a finished one."""
    if not daily or panel.dates.tz is None:
        return panel
    days = panel.resample("1d")
    is_unfinished = panel.market and panel.ends[-1].tz_localize(None) < panel.market.hours(days.dates[-1])[1]
    return days.cut(slice(-1)) if is_unfinished and len(days.dates) > 1 else days


@contextmanager
def _answering(refusal: str = "refused") -> Iterator[dict[str, Any]]:
    """Print what the block fills in, or its refusal. Whatever the user's strategy prints goes to standard error."""
    answer: dict[str, Any] = {}
    try:
        with redirect_stdout(sys.stderr):
            yield answer
    except QuantgenError as error:
        print(json.dumps({"status": refusal, "message": str(error), "exit_code": error.exit_code}))
        raise
    print(json.dumps(answer))
    raise typer.Exit(answer["exit_code"])
