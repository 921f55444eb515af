"""Run one function as a program of its own, as the scripts in data_loaders/ do."""

import sys
import warnings
from collections.abc import Callable

import typer

from quantgen.errors import QuantgenError


def run_script(command: Callable[..., None]) -> None:
    """Parse the arguments for `command` and call it. Warnings and our errors are one line each."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(command)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app()
    except QuantgenError as error:
        typer.echo(" ".join([f"error: {error}", *getattr(error, "__notes__", ())]), err=True)
        sys.exit(error.exit_code)
