"""The one progress bar. It is text everywhere, since a widget is an error once its notebook is reloaded."""

import io
import sys
from collections.abc import Callable, Iterable
from typing import Any

from tqdm import tqdm

from quantgen.core.display import in_notebook

_LOG_SECONDS = 60.0


def progress_bar(items: Iterable[Any] | None = None, *, show: bool = True, delay: float = 1.0, **options: Any) -> tqdm:
    """A bar that appears after `delay` seconds and leaves nothing behind; in a log, a plain line each minute."""
    options |= {"disable": not show, "leave": False, "miniters": 0}
    if in_notebook():
        return _CellBar(items, file=io.StringIO(), position=0, ncols=90, delay=delay, mininterval=0.5, **options)
    if sys.stderr.isatty():
        return tqdm(items, delay=delay, **options)
    return _LogBar(items, file=io.StringIO(), position=0, delay=_LOG_SECONDS, mininterval=_LOG_SECONDS, **options)


class _CellBar(tqdm):
    @staticmethod
    def status_printer(file: object) -> Callable[[str], None]:
        from IPython.display import DisplayHandle

        handle, drawn = DisplayHandle(), False

        def draw(line: str) -> None:
            nonlocal drawn
            (handle.update if drawn else handle.display)({"text/plain": line}, raw=True)
            drawn = True

        return draw


class _LogBar(tqdm):
    @staticmethod
    def status_printer(file: object) -> Callable[[str], None]:
        return lambda line: print(line, file=sys.stderr, flush=True) if line else None
