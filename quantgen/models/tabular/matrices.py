"""Examples as xgboost's matrices."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from xgboost import DataIter, DMatrix, ExtMemQuantileDMatrix, QuantileDMatrix

from quantgen.models.tabular.examples import Examples, HeldTable
from quantgen.models.tabular.inputs import sampled

_ROWS_PER_PAGE = 2**18


def matrices(train: Examples, weights: np.ndarray, watched: Sequence[Examples], **sizes: Any) -> list[DMatrix]:
    """One to train on, and one to predict for each of `watched`. `sizes` are xgboost's `max_bin` and `nthread`.

    Where the examples are in a file, so are the matrices, since xgboost needs two bytes for each feature of each.
    """
    if isinstance(train.table, HeldTable):
        matrix = QuantileDMatrix(train.features, train.labels, weight=weights, **sizes)
        return [matrix, *(DMatrix(each.features, nthread=sizes["nthread"]) for each in watched)]
    # A sample places the edges of the bins as well as xgboost's sketch of every row would, in a fraction of the time.
    sample = sampled(len(train))
    edges = QuantileDMatrix(train[sample].features, weight=weights[sample], **sizes)
    paged = [_paged(examples, edges, sizes) for examples in (train, *watched)]
    paged[0].set_info(label=train.labels, weight=weights)
    return paged


def _paged(examples: Examples, edges: DMatrix, sizes: dict[str, Any]) -> DMatrix:
    folder = Path(tempfile.mkdtemp(prefix="quantgen-"))
    try:
        matrix = ExtMemQuantileDMatrix(_Pages(examples, folder), ref=edges, **sizes)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    weakref.finalize(matrix, shutil.rmtree, folder, ignore_errors=True)
    return matrix


class _Pages(DataIter):
    def __init__(self, examples: Examples, folder: Path) -> None:
        super().__init__(cache_prefix=str(folder / "bins"), on_host=False)
        self._examples, self._first = examples, 0

    def reset(self) -> None:
        self._first = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        if self._first >= len(self._examples):
            return False
        input_data(data=self._examples[self._first : self._first + _ROWS_PER_PAGE].features)
        self._first += _ROWS_PER_PAGE
        return True
