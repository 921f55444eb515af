"""Telling whether data or a user's code has changed, for caches and checkpoints."""

import hashlib
import inspect
import marshal
from collections.abc import Callable, Iterable
from functools import partial
from types import CodeType
from typing import Any, cast

import numpy as np


def digest_of(items: Iterable[str | np.ndarray]) -> str:
    """SHA-256 of a sequence of texts and arrays."""
    digest = hashlib.sha256()
    for item in items:
        content = item.encode() if isinstance(item, str) else np.ascontiguousarray(item).ravel().view(np.uint8).data
        digest.update(len(content).to_bytes(8))
        digest.update(content)
    return digest.hexdigest()


def source_text(function: Callable, *, compiled: bool = False) -> str:
    """Text that changes when a function or class is edited.

    With `compiled` it is of the bytecode, which is the same on a worker that lacks the source file.
    """
    if isinstance(function, partial):
        return f"{source_text(function.func, compiled=compiled)} {function.args!r} {function.keywords!r}"
    if inspect.isfunction(function):
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        plain = [value for value in (*cells, *(function.__defaults__ or ())) if isinstance(value, str | int | float)]
        try:
            return f"{_bytecode(function.__code__) if compiled else inspect.getsource(function)} {plain}"
        except OSError:
            return f"{marshal.dumps(function.__code__.replace(co_filename=''), 2).hex()} {plain}"
    kind = function if isinstance(function, type) else type(function)
    # A class in a notebook has no source file, and its methods do.
    methods = [source_text(each, compiled=compiled) for each in vars(kind).values() if inspect.isfunction(each)]
    text = "" if " at 0x" in repr(function) else repr(function)
    is_network = hasattr(function, "state_dict") and not isinstance(function, type)
    weights = cast(Any, function).state_dict().values() if is_network else ()
    start = digest_of(each.cpu().numpy() for each in weights if hasattr(each, "cpu"))
    return " ".join([kind.__qualname__, text, start, *methods])


def _bytecode(code: object) -> str:
    if isinstance(code, CodeType):
        return f"{code.co_code.hex()} {code.co_names} {[_bytecode(each) for each in code.co_consts]}"
    return repr(sorted(map(repr, code)) if isinstance(code, frozenset) else code)
