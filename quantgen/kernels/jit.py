"""How every kernel is compiled."""

import functools
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

_SIBLING_IMPORT = re.compile(rb"^from quantgen\.kernels\.(\w+) import", re.MULTILINE)


def kernel(*, reorder: bool = False, inline: bool = False, allocates: bool = True) -> Callable[[Function], Function]:
    """Compile a serial loop that releases the GIL, divides as numpy does, and is cached on disk.

    Never `parallel=True`: it kills forked children under GNU OpenMP and aborts under threads on workqueue.

    Args:
        reorder: let sums be reordered, so that they vectorise. NaN and inf keep their meaning.
        inline: always inline into callers, for small helpers of a hot loop.
        allocates: False drops reference counting, for loops that make no array and return none.
    """

    def compile_lazily(function: Function) -> Function:
        options: dict[str, Any] = {
            "nogil": True,
            "error_model": "numpy",
            "fastmath": {"reassoc", "nsz"} if reorder else False,
            "forceinline": inline,
            "_nrt": allocates,
            "no_cfunc_wrapper": True,
        }
        # Numba's cache misses edits to callees in other files, so their checksum goes into the cached name.
        function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename)):08x}"
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # no writable cache folder, as in a read-only install without a home
            return cast(Function, numba.njit(**options)(function))

    return compile_lazily


@functools.cache
def _checksum(path: Path) -> int:
    source = path.read_bytes()
    siblings = [_checksum(path.with_name(f"{name.decode()}.py")) for name in _SIBLING_IMPORT.findall(source)]
    return zlib.crc32(source + repr(siblings).encode())


def readonly(array: np.ndarray) -> np.ndarray:
    """Return a read-only, C-ordered view. Inputs all take this one form, so each kernel compiles once."""
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view
