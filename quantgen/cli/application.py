"""The `quantgen` command: its subcommands, and errors as one message with an exit code."""

import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from quantgen.cli.backtesting import backtest
from quantgen.errors import QuantgenError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(backtest)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"quantgen {version('quantgen')}")
        raise typer.Exit


@app.callback()
def _options(
    show_version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Quantitative research, from an idea to evidence that it generalises."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
        try:
            app(arguments, prog_name="quantgen")
        except QuantgenError as error:
            print(f"error: {error}", *getattr(error, "__notes__", ()), file=sys.stderr)
            sys.exit(error.exit_code)
