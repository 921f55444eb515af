"""What runs on a cluster's workers, and how values travel there and back."""

import ctypes
import hashlib
import importlib
import io
import os
import pickle
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from distributed import Client, WorkerPlugin, get_worker
from numpy.lib.array_utils import byte_bounds
from threadpoolctl import ThreadpoolController

from quantgen._version import __version__
from quantgen.errors import QuantgenError
from quantgen.parallel.threads import cluster_task

_BYTES_WORTH_SHARING = 4096
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_REGISTERING = threading.Lock()
_CACHED_FUNCTION: Any = type(lru_cache(abs))


class WorkerTraceback(Exception):
    """The cause of an error that was raised on a worker: its traceback there, as text."""


def pack(value: object, inline: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    """Functions from a notebook or a strategy file go by value. Arrays stay read-only, and keep their layout.

    Args:
        inline: whether to include an array's bytes. Those that are left out must be given to `unpack`, in order.
    """
    buffer = io.BytesIO()
    _Packer(buffer, inline).dump(value)
    return buffer.getvalue()


def unpack(packed: bytes, buffers: Iterable[bytes] = ()) -> Any:
    """What `pack` was given, in this process or in another of the same cluster."""
    return pickle.loads(packed, buffers=buffers)  # noqa: S301


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, inline: Callable[[pickle.PickleBuffer], bool] | None) -> None:
        super().__init__(file, protocol=5, buffer_callback=inline)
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


class Raised(NamedTuple):
    """A warning, as `warnings.warn_explicit` takes it."""

    message: str
    category: type[Warning]
    filename: str
    lineno: int


class Reply(NamedTuple):
    """What became of one item."""

    outcome: Any
    error: BaseException | None
    warnings: list[Raised]


class Cargo(WorkerPlugin):
    """The bytes of large read-only arrays, by digest, which stay on the workers from one parcel to the next."""

    def __init__(self, name: str, held: Collection[str] | None) -> None:
        self.name, self._held = name, held
        self.buffers: dict[str, bytes] = {}

    def take(self, buffer: pickle.PickleBuffer) -> str | None:
        """The digest of a buffer that it holds. Unless it was sent before, it takes each that is worth holding."""
        raw = buffer.raw()
        if not raw.readonly or raw.nbytes < _BYTES_WORTH_SHARING:
            return None
        digest = hashlib.sha256(raw).hexdigest()
        if self._held is None:
            self.buffers[digest] = bytes(raw)
        return digest if self._held is None or digest in self._held else None


class Parcel(WorkerPlugin):
    """A function with all that it refers to, and the caller's settings that decide how its sums round.

    It is a plugin, and not scattered data, because the scheduler keeps a plugin: it hands one to each worker once, to
    those that join later too, and no worker's death or lack of memory loses it.
    """

    def __init__(self, function: Callable[[Any], Any], cargo: Cargo | None = None) -> None:
        self._in_cargo: list[tuple[str, str]] = []

        def inline(buffer: pickle.PickleBuffer) -> bool:
            if cargo is None or (digest := cargo.take(buffer)) is None:
                return True
            self._in_cargo.append((cargo.name, digest))
            return False

        self._packed, self._version = pack(function, inline), __version__
        self._blas_threads = {name: pool.num_threads for name, pool in _blas_libraries().items()}
        self._torch_threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else None

    def setup(self, worker: object) -> None:
        self._opening = threading.Lock()

    def open(self, plugins: dict[str, Any]) -> Callable[[Any], Any]:
        """The function. The first task unpacks it, since imports would stall the worker's event loop."""
        with self._opening:
            if self._version != __version__:
                raise QuantgenError(
                    f"A worker has quantgen {__version__}, and this process has {self._version}. Install the same one."
                )
            if self._packed:
                buffers = [_plugin(plugins, name).buffers[digest] for name, digest in self._in_cargo]
                self._function, self._packed = _received(self._packed, buffers), b""
                self._pools = _blas_libraries()
        return self._function

    @contextmanager
    def blas_as_the_callers(self) -> Iterator[None]:
        """A block in which each BLAS has the caller's number of threads, in the whole process."""
        with ExitStack() as stack:
            for name in self._pools.keys() & self._blas_threads.keys():
                stack.callback(self._pools[name].set_num_threads, self._pools[name].num_threads)
                self._pools[name].set_num_threads(self._blas_threads[name])
            yield

    @contextmanager
    def torch_as_the_callers(self) -> Iterator[None]:
        """The same for torch, whose number belongs to a thread."""
        with ExitStack() as stack:
            torch = sys.modules.get("torch")
            if torch and self._torch_threads and self._torch_threads != (own := torch.get_num_threads()):
                stack.callback(torch.set_num_threads, own)
                torch.set_num_threads(self._torch_threads)
            yield


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """A block in which glibc keeps freed memory for the next array, as it does in an ordinary process.

    Dask starts workers with a setting under which each array of 128 kB or more is new pages, which can double the time.
    """
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if sys.platform != "linux" or not trim.isdecimal() or not (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        yield
        return
    mallopt(_M_MMAP_THRESHOLD, 2**25), mallopt(_M_TRIM_THRESHOLD, 2**28)
    try:
        yield
    finally:
        mallopt(_M_MMAP_THRESHOLD, 2**17), mallopt(_M_TRIM_THRESHOLD, int(trim))


class _Process:
    """Settings of the whole process, which a worker's threads share: the first task sets them and the last restores."""

    def __init__(self) -> None:
        self._lock, self._settings = threading.Lock(), ExitStack()
        self._raised: dict[int, list[Raised]] = {}

    @contextmanager
    def task(self, parcel: Parcel) -> Iterator[list[Raised]]:
        """A block whose thread's warnings go into the list."""
        with self._lock:
            if not self._raised:
                self._settings.enter_context(parcel.blas_as_the_callers())
                self._settings.enter_context(_reusing_memory())
                self._settings.enter_context(warnings.catch_warnings())
                warnings.simplefilter("always", append=True)  # the caller's filters decide
                self._show, warnings.showwarning = warnings.showwarning, self._collect
            raised = self._raised[threading.get_ident()] = []
        try:
            yield raised
        finally:
            with self._lock:
                del self._raised[threading.get_ident()]
                if not self._raised:
                    self._settings.close()

    def _collect(
        self, message: Any, category: Any, filename: str, lineno: int, file: Any = None, line: Any = None
    ) -> None:
        if (raised := self._raised.get(threading.get_ident())) is None:
            self._show(message, category, filename, lineno, file, line)
        elif (warning := Raised(str(message), category, filename, lineno)) not in raised[-1:]:
            raised.append(warning)


_PROCESS = _Process()


def run_batch(name: str, items: list[bytes]) -> tuple[list[bytes], float]:
    """Packed replies up to the first error, and the seconds that they took."""
    plugins, replies = get_worker().plugins, []
    try:
        parcel = _plugin(plugins, name)
        function = parcel.open(plugins)
    except QuantgenError as error:
        return [pack(Reply(None, error, []))], 0.0
    started = time.perf_counter()
    with cluster_task(), _PROCESS.task(parcel) as raised, parcel.torch_as_the_callers():
        for item in items:
            try:
                _plugin(plugins, name)  # Dask cannot stop a task that has begun, so it stops itself
                replies.append(pack(Reply(function(_received(item)), None, raised)))
            except (Exception, SystemExit) as error:
                replies.append(pack(Reply(None, error, raised)))
                break
            raised.clear()
    return replies, time.perf_counter() - started


def _plugin(plugins: dict[str, Any], name: str) -> Any:
    if (plugin := plugins.get(name)) is None:
        raise QuantgenError("The work was withdrawn from the cluster before it was done.")
    return plugin


def _received(packed: bytes, buffers: Iterable[bytes] = ()) -> Any:
    try:
        return unpack(packed, buffers)
    except Exception as error:
        raise QuantgenError(
            f"A worker cannot load the work that it was sent ({type(error).__name__}: {error}). It needs the same "
            "packages as this process. Send a module of your own with client.upload_file(path)."
        ) from error


def _blas_libraries() -> dict[str, Any]:
    importlib.import_module("scipy.linalg")  # it has a BLAS of its own, which must be loaded to be found
    pools = ThreadpoolController().select(user_api="blas").lib_controllers
    return {Path(pool.filepath).name: pool for pool in pools}
