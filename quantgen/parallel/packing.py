"""Values as bytes, on their way to a worker and back. Nothing that is packed is ever stored."""

import io
import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np
from distributed import Client
from numpy.lib.array_utils import byte_bounds

from quantgen.errors import QuantgenError

_BYTES_WORTH_SHARING = 4096
_REGISTERING = threading.Lock()
_CACHED_FUNCTION: Any = type(lru_cache(abs))


class WorkerTraceback(Exception):
    """The cause of an error that was raised on a worker: its traceback there, as text."""


def pack(value: object) -> bytes:
    """Functions from a notebook or a strategy file go by value. Arrays stay read-only, and keep their layout."""
    buffer = io.BytesIO()
    _Packer(buffer).dump(value)
    return buffer.getvalue()


def unpack(packed: bytes) -> Any:
    """What `pack` was given, in this process or in another of the same cluster."""
    return pickle.loads(packed)  # noqa: S301


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self._wholes: list[tuple[int, int, np.ndarray]] = []

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            return self._array(value)
        if isinstance(value, Client):  # such as that of a walk-forward within a sweep, which then runs inline
            return type(None), ()
        if isinstance(value, BaseException):
            return _arrived, (_packed_error(value), "".join(traceback.format_exception(value)))
        if type(value) is _CACHED_FUNCTION and not _is_importable(value):
            return _with_cache, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, FunctionType | type) and _is_running_file(module := sys.modules.get(value.__module__)):
            with _REGISTERING:
                cloudpickle.register_pickle_by_value(module)
                try:
                    return super().reducer_override(value)
                finally:
                    cloudpickle.unregister_pickle_by_value(module)
        return super().reducer_override(value)

    def _array(self, array: np.ndarray) -> Any:
        if not array.flags.writeable and array.nbytes >= _BYTES_WORTH_SHARING:
            # A panel's frames and its cuts are views of its fields, and need not travel again.
            low, high = byte_bounds(array)
            for first, stop, whole in self._wholes:
                if first <= low and high <= stop:
                    return np.ndarray, (array.shape, array.dtype, whole, array.ctypes.data - first, array.strides)
            if array.flags.c_contiguous:
                self._wholes.append((low, high, array))
        if array.flags.forc:
            return NotImplemented
        # Pickle would turn columns into rows, and a sum rounds by the order of its terms in memory.
        dense = array.copy(order="K")
        dense.setflags(write=array.flags.writeable)
        return dense.__reduce_ex__(5)


def _is_running_file(module: object) -> bool:
    """While a strategy file runs it looks like a module, though no worker could import it."""
    names = getattr(module, "__dict__", {})
    return "__file__" in names and names.get("__spec__") is None


def _is_importable(function: Any) -> bool:
    module = sys.modules.get(function.__module__)
    is_library = module is not None and function.__module__ != "__main__" and not _is_running_file(module)
    return is_library and "<" not in function.__qualname__


def _with_cache(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**options)(function)


def _packed_error(error: BaseException) -> bytes:
    """The error itself if it survives the trip, else its words."""
    for candidate in (error, _WithoutInit(error)):
        with suppress(Exception):
            packed = cloudpickle.dumps(candidate)
            if str(unpack(packed)) == str(error):
                return packed
    return cloudpickle.dumps(QuantgenError(f"{type(error).__name__}: {error}"))


class _WithoutInit:
    """Unpickles as an error whose constructor does not take its own `args`."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_error, (type(self._error), self._error.args), vars(self._error)


def _new_error(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    return kind.__new__(kind, *arguments)


def _arrived(packed: bytes, remote_traceback: str) -> BaseException:
    error = unpack(packed)
    error.__cause__ = WorkerTraceback(f"\n{remote_traceback}")
    return error
