"""The options of `qg.load`, for every command that reads prices."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any

import typer

from quantgen.cli.options import HOLIDAYS, MARKET, TABLE, TRADING_DAYS
from quantgen.errors import InputError
from quantgen.tables.table import File

_OPTIONS: dict[str, tuple[type, str]] = {
    "market": (str, MARKET),
    "holidays": (str, HOLIDAYS),
    "trading_days": (str, TRADING_DAYS),
    "sectors": (str, "A table of symbol and sector."),
    "universe": (str, "A table of dated index members."),
    "actions": (str, "A table of splits, dividends and delistings."),
    "fundamentals": (str, "A table of reported figures."),
    "references": (str, "Series that are read but never traded."),
    "instruments": (str, "A table of each symbol's kind, multiplier, currency, margin and fee."),
    "rolls": (str, "A table of futures' rolls; or open_interest, volume, or the days before expiry."),
    "funding": (str, "A table of perpetuals' funding payments."),
    "fx": (str, "A table of exchange rates."),
    "currency": (str, "The account's currency, such as USD."),
    "report_lag": (float, "Days from a period's end until its figures are known."),
    "max_age": (float, "Days after which a reported figure expires. Default: 400."),
    "volume_unit": (float, "Shares in one unit of volume, such as 100."),
    "on_duplicate": (str, "For bars that conflict: error, first or last."),
    "jumps": (str, "For likely splits without a record: refuse (results that they change), adjust or accept."),
    "returns": (str, "percent or fraction, where the table holds returns."),
    "layout": (str, "long or wide."),
    "columns": (str, "New names, as in Kurs=close,Notes= (left out), or every column's name in order."),
    "date_format": (str, "Such as %d/%m/%Y."),
    "decimal": (str, "The decimal mark: . or ,"),
    "separator": (str, "The character between cells, or tab."),
    "encoding": (str, "Such as cp932."),
    "table": (str, TABLE),
    "timezone": (str, "The zone of times that state none."),
    "stamped": (str, "start or end: which of a bar's two its stamp is."),
}


def takes_data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a typer command the options of `qg.load` in place of its keyword parameter `data_options`.

    That parameter receives those given, ready for `load(path, **data_options)`. An option that the command declares
    itself is left to it.
    """
    signature = inspect.signature(command)
    own = [parameter for name, parameter in signature.parameters.items() if name != "data_options"]
    added = {
        name: inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, typer.Option(help=text)],
        )
        for name, (kind, text) in _OPTIONS.items()
        if name not in signature.parameters
    }

    @functools.wraps(command)
    def with_options(*arguments: Any, **keywords: Any) -> None:
        given = {name: value for name in added if (value := keywords.pop(name, None)) is not None}
        try:
            command(*arguments, **keywords, data_options={name: _parsed(name, given[name]) for name in given})
        except InputError as error:
            if flags := [f"--{name.replace('_', '-')}" for name in _OPTIONS if re.search(rf"\b{name}=", str(error))]:
                error.add_note(f"On the command line: {', '.join(flags)}.")
            raise

    parameters = [*own, *added.values()]
    vars(with_options)["__signature__"] = signature.replace(parameters=parameters)
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options


def takes_file_options(command: Callable[..., None]) -> Callable[..., None]:
    """As `takes_data_options`, with only the options that any table has."""
    wanted = {*inspect.signature(command).parameters, *(option.name for option in fields(File))}
    signature = inspect.signature(command := takes_data_options(command))
    kept = [parameter for name, parameter in signature.parameters.items() if name in wanted]
    vars(command)["__signature__"] = signature.replace(parameters=kept)
    return command


def days_of(text: str) -> list[str]:
    """The days in a flag such as --holidays."""
    return text.replace(",", " ").split()


def _parsed(name: str, value: Any) -> Any:
    if name == "columns":
        parts = [part.rpartition("=") for part in value.split(",")]
        if any(sign for _, sign, _ in parts) != all(sign for _, sign, _ in parts):
            raise InputError(f"--columns {value!r} is neither like Kurs=close,Notes= nor like date,open,close.")
        names = [new.strip() or None for _, _, new in parts]
        return dict(zip([old.strip() for old, _, _ in parts], names, strict=True)) if parts[0][1] else names
    if name in ("holidays", "trading_days"):
        return days_of(value)
    if name in ("table", "rolls") and re.fullmatch("[0-9]{1,3}", value):
        return int(value)
    return "\t" if name == "separator" and value in ("tab", r"\t") else value
