"""Showing our errors at the user's own line, without the library's frames. QUANTGEN_TRACEBACK=1 shows them all."""

import linecache
import os
import sys
import sysconfig
from collections.abc import Callable
from traceback import walk_tb
from types import FrameType, TracebackType

Hook = Callable[[type[BaseException], BaseException, TracebackType | None], object]


def users_frames(error: BaseException) -> list[tuple[FrameType, int]]:
    """Those that called the library, and those of the user's functions that it called back, with their lines."""
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    frames, beneath = [], False
    for frame, line in walk_tb(error.__traceback__):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        beneath |= package == "quantgen"
        if package not in ("quantgen", "IPython") and not (beneath and frame.f_code.co_filename.startswith(installed)):
            frames.append((frame, line))
    return frames


def cell_lines(error: BaseException) -> list[str]:
    """What IPython shows of an error: the user's lines, and the message."""
    lines = []
    cause = _users_cause(error)
    for frame, line in [*users_frames(error), *(users_frames(cause) if cause else [])]:
        file = frame.f_code.co_filename
        cell = (shell := sys.modules["IPython"].get_ipython()) and shell.compile.format_code_name(file)
        lines += [f"{' '.join(cell) if cell else file}, line {line}", f"    {linecache.getline(file, line).strip()}"]
    return [*lines, f"\x1b[31m{type(error).__name__}\x1b[39m: {error}", *getattr(error, "__notes__", ())]


def are_shortened() -> bool:
    return os.environ.get("QUANTGEN_TRACEBACK", "0") in ("", "0")


def shortening(hook: Hook, ours: type[BaseException]) -> Hook:
    """An exception hook that hands errors of this type to `hook` with the user's frames only, and others untouched."""

    def shorten(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> object:
        if isinstance(error, ours) and are_shortened():
            error.__cause__ = _users_cause(error)
            traceback = _trimmed(error)
            if error.__cause__:
                _trimmed(error.__cause__)
        return hook(kind, error, traceback)

    return shorten


def _users_cause(error: BaseException) -> BaseException | None:
    """The error behind this one, where that arose in the user's code."""
    cause = error.__cause__
    return cause if cause and users_frames(cause) else None


def _trimmed(error: BaseException) -> TracebackType | None:
    kept, links, link = {frame for frame, _ in users_frames(error)}, [], error.__traceback__
    while link:
        links += [link] if link.tb_frame in kept else []
        link = link.tb_next
    for each in reversed(links):
        link = TracebackType(link, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return error.with_traceback(link).__traceback__
