"""Arrays in temporary files, for work that is larger than memory. The system removes a file once nothing uses it."""

import errno
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from quantgen.errors import QuantgenError


class Scratch:
    """A folder for such files, and how many `cells` of a table are worked on at a time."""

    def __init__(self, folder: Path, cells: int) -> None:
        self.folder, self.cells = folder, cells
        self._maps: list[weakref.ref[mmap.mmap]] = []

    def blocks(self, first: int, stop: int, width: int) -> Iterator[slice]:
        """Runs of consecutive rows. What one has brought into memory is let go before the next."""
        size = max(self.cells // width, 1)
        for start in range(first, stop, size):
            yield slice(start, min(start + size, stop))
            self.release()

    def strips(self, count: int, width: int) -> list[slice]:
        """Runs of consecutive columns. None is a single one of several, which some kernels round differently."""
        starts = range(0, max(width - 1, 1), max(self.cells // count, 2))
        return [slice(*ends) for ends in pairwise([*starts, width])]

    def release(self) -> None:
        """Let go of the pages that have been read or written. They come back from the files when next used."""
        for each in self._maps if hasattr(mmap, "MADV_DONTNEED") else ():
            if (pages := each()) is not None:
                pages.madvise(mmap.MADV_DONTNEED)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
        """A writable array."""
        if not (size := int(np.prod(shape)) * np.dtype(dtype).itemsize):
            return np.zeros(shape, dtype)
        with self.writing(), self.file() as file:
            file.truncate(size)
            if hasattr(os, "posix_fallocate"):  # else a full disk would kill the process at some later write
                os.posix_fallocate(file.fileno(), 0, size)
            return self._mapped(file, dtype).reshape(shape)

    def stacked(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """One array of all their rows."""
        with self.writing(), self.file() as file:
            for block in blocks:
                file.write(np.ascontiguousarray(block).data)
            file.flush()
            return self._mapped(file, block.dtype).reshape(-1, *block.shape[1:])

    def file(self) -> IO[bytes]:
        """A new, empty file."""
        with self.writing():
            return tempfile.TemporaryFile(dir=self.folder, prefix=".")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Say which folder is at fault when the system refuses."""
        try:
            yield
        except OSError as error:
            too_many = "Each result that you keep holds some: keep fewer, or raise ulimit -n."
            advice = too_many if error.errno == errno.EMFILE else "Give another scratch=."
            raise QuantgenError(
                f"Cannot write working files in {self.folder}: {error.strerror or error}. {advice}"
            ) from error

    def _mapped(self, file: IO[bytes], dtype: DTypeLike) -> np.ndarray:
        pages = mmap.mmap(file.fileno(), 0)
        self._maps = [*(each for each in self._maps if each() is not None), weakref.ref(pages)]
        return np.frombuffer(pages, dtype)


class Tiles:
    """A table in a file, one strip of columns after another, so that a strip or a run of rows is quick to reach."""

    def __init__(self, scratch: Scratch, count: int, strips: list[slice], dtype: DTypeLike = np.float64) -> None:
        self._scratch, self._count, self._strips, self._dtype = scratch, count, strips, np.dtype(dtype)
        self._file, self._lock = scratch.file(), threading.Lock()
        weakref.finalize(self, self._file.close)

    def strip(self, columns: slice, rows: slice = slice(None)) -> np.ndarray:
        """One of the strips, or some rows of it."""
        first, stop, _ = rows.indices(self._count)
        values = np.empty((stop - first, columns.stop - columns.start), self._dtype)
        with self._lock, self._scratch.writing():  # which seeking may finish
            self._seek(columns, first)
            self._file.readinto(values.data)  # type: ignore[attr-defined]
        return values

    def rows(self, rows: slice) -> np.ndarray:
        """Consecutive rows."""
        return np.hstack([self.strip(columns, rows) for columns in self._strips])

    def put_strip(self, columns: slice, values: np.ndarray, first: int = 0) -> None:
        """Write a strip, or its rows from `first` on."""
        with self._lock, self._scratch.writing():
            self._seek(columns, first)
            self._file.write(np.ascontiguousarray(values, self._dtype).data)

    def put_rows(self, rows: slice, values: np.ndarray) -> None:
        """Write consecutive rows."""
        for columns in self._strips:
            self.put_strip(columns, values[:, columns], rows.start)

    def joined(self) -> np.ndarray:
        """The whole table as an ordinary C-ordered array, in another file."""
        return self._scratch.stacked(map(self.rows, self._scratch.blocks(0, self._count, self._strips[-1].stop)))

    def _seek(self, columns: slice, row: int) -> None:
        self._file.seek((columns.start * self._count + row * (columns.stop - columns.start)) * self._dtype.itemsize)
