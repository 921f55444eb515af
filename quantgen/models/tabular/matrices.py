"""Examples as xgboost's matrices."""

import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from xgboost import DataIter, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix

from quantgen.models.tabular.examples import Examples, FileTable, HeldTable
from quantgen.models.tabular.inputs import sampled

_ROWS_PER_PAGE = 2**18
_PAGED = weakref.WeakKeyDictionary[FileTable, DMatrix]()


def training_matrix(train: Examples, weights: np.ndarray, **sizes: Any) -> DMatrix:
    """The matrix to train on. `sizes` are xgboost's `max_bin` and `nthread`.

    Where the features are in a file, so is the matrix, which takes two bytes for each. Binning them takes as long as
    dozens of trees, so one matrix of the whole table serves every fit, and the rows that are not `train` weigh 0.
    """
    if isinstance(table := train.table, HeldTable):
        return QuantileDMatrix(train.features, train.labels, weight=weights, **sizes)
    if table not in _PAGED:
        # A sample places the edges of the bins as well as xgboost's sketch of all rows, in a fraction of the time.
        sample = sampled(len(train))
        _PAGED[table] = _paged(table, QuantileDMatrix(train[sample].features, weight=weights[sample], **sizes), sizes)
    all_labels, all_weights = np.zeros((2, table.rows), np.float32)
    all_labels[train.positions], all_weights[train.positions] = train.labels, weights
    _PAGED[table].set_info(label=all_labels, weight=all_weights)
    return _PAGED[table]


def watched_rows(examples: Examples, nthread: int) -> tuple[DMatrix, slice | np.ndarray]:
    """A matrix to predict, and which of its rows are these examples. It is asked for after the `training_matrix`."""
    if isinstance(examples.table, HeldTable):
        return DMatrix(examples.features, nthread=nthread), slice(None)
    return _PAGED[examples.table], examples.positions


def _paged(table: FileTable, edges: DMatrix, sizes: dict[str, Any]) -> DMatrix:
    folder = Path(tempfile.mkdtemp(prefix="quantgen-"))
    try:
        matrix = ExtMemQuantileDMatrix(_Pages(table, folder), ref=edges, **sizes)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(matrix, shutil.rmtree, folder, ignore_errors=True)
    return matrix


class _Pages(DataIter):
    def __init__(self, table: FileTable, folder: Path) -> None:
        super().__init__(cache_prefix=str(folder / "bins"), on_host=False)
        self._table, self._first = weakref.proxy(table), 0  # or the matrix would keep its own key alive

    def reset(self) -> None:
        self._first = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if not len(rows := np.arange(self._first, min(self._first + _ROWS_PER_PAGE, self._table.rows))):
            return False
        input_data(data=self._table.read(rows))
        self._first += len(rows)
        return True
