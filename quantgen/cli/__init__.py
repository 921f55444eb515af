"""The command line."""

from quantgen.cli.application import main

__all__ = ["main"]
