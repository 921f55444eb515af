"""Errors and warnings. Each names the file, row, symbol or value at fault, and says what to do."""

import difflib
import importlib
import inspect
import math
import sys
import warnings
from collections.abc import Callable, Collection, Iterable
from numbers import Integral, Real
from types import FrameType, ModuleType

from quantgen import _tracebacks

__all__ = [
    "DataError",
    "FormulaError",
    "InputError",
    "LookaheadError",
    "MissingExtraError",
    "QuantgenError",
    "QuantgenWarning",
]

_NOT_THE_USERS = ("quantgen", "tqdm")  # work that a progress bar drives runs beneath the bar's frames


class QuantgenError(Exception):
    """Base of every error that quantgen raises. The command line exits with `exit_code`."""

    exit_code = 2

    @property
    def _render_traceback_(self) -> Callable[[], list[str]]:
        """IPython shows these lines in place of a traceback, if the error has this attribute."""
        if not _tracebacks.are_shortened():
            raise AttributeError("_render_traceback_")
        return lambda: _tracebacks.cell_lines(self)


sys.excepthook = _tracebacks.shortening(sys.excepthook, QuantgenError)


class InputError(QuantgenError, ValueError):
    """An argument that cannot be used as given."""


class DataError(InputError):
    """Data that is missing, malformed or ambiguous."""


class FormulaError(InputError):
    """A formula that does not parse or is over a limit."""


class UnknownNameError(InputError, KeyError):
    """A name that a mapping lacks."""

    __str__ = InputError.__str__  # KeyError would show the message in quotes


class LookaheadError(QuantgenError):
    """A signal whose past changes when its future is cut off."""


class MissingExtraError(QuantgenError, ImportError):
    """An optional dependency that is not installed."""


class QuantgenWarning(UserWarning):
    """The work went on under an assumption that the user should know about."""


def warn(message: str) -> None:
    """Issue a `QuantgenWarning` that points at the user's line, however deep in the library it arises."""
    frame: FrameType | None = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USERS:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, QuantgenWarning, stacklevel=level)


def require(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{module} could not be imported ({error}). In the quantgen checkout, run: pip install ".[{extra}]"'
        ) from error


def suggestion(name: object, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the nearest known name, or "" where none is near."""
    spellings = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Return the first few items for a message, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse an option that is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} is not one of {', '.join(choices)}.{suggestion(value, choices)}")


def check_call(function: Callable[..., object], usage: str, /, *arguments: object, **keywords: object) -> None:
    """Refuse a user's function that cannot take these arguments. `usage` says how it is called."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*arguments, **keywords)
    except TypeError as error:
        raise InputError(f"{usage}, and this one cannot be: {error}.") from error
    except ValueError:  # a built-in without a signature
        return


def check_options(options: Iterable[str], taker: Callable[..., object]) -> None:
    """Refuse an option that is to be passed on to `taker`, and is none of its keywords."""
    known = [name for name, each in inspect.signature(taker).parameters.items() if each.kind == each.KEYWORD_ONLY]
    for name in options:
        if name not in known:
            raise InputError(
                f"There is no option {name}= here.{suggestion(name, known)} There are: {', '.join(known)}."
            )


def check_number(
    name: str,
    value: object,
    *,
    above: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
    whole: bool = False,
) -> None:
    """Refuse an option that is not a finite number within the given bounds."""
    if isinstance(value, Integral if whole else Real) and not isinstance(value, bool):
        try:
            number = float(value)
        except OverflowError:
            number = math.inf
        if (
            math.isfinite(number)
            and (above is None or number > above)
            and (at_least is None or number >= at_least)
            and (at_most is None or number <= at_most)
        ):
            return
    bounds = {"above": above, "at least": at_least, "at most": at_most}
    wanted = " and".join(f" {words} {bound:g}" for words, bound in bounds.items() if bound is not None)
    raise InputError(f"{name} must be a {'whole' if whole else 'finite'} number{wanted}, not {value!r}.")
