"""Recorded fills and blocked orders as tables."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen.data import Panel
from quantgen.ledger.kernels.tables import spell

_LONG = 100_000  # rows. A shorter table is not worth compiling for


def labelled(codes: np.ndarray, panel: Panel, reasons: Mapping[int, str], **amounts: np.ndarray) -> pd.DataFrame:
    """Date, symbol, side, the `amounts` without a copy, and reason. `codes` has rows of bar, column and reason."""
    bars, columns, causes = codes
    words = pd.Index([reasons.get(code, "") for code in range(max(reasons) + 1)])
    dates = pd.DatetimeIndex(panel.dates.asi8[bars], dtype=panel.dates.dtype, copy=False)
    sides = _taken(pd.Index(["sell", "buy"]), (amounts["value"] > 0).view(np.int8))
    labels = {"date": dates, "symbol": _taken(panel.symbols, columns), "side": sides}
    return pd.DataFrame(labels | amounts | {"reason": _taken(words, causes)}, copy=False)


def _taken(words: pd.Index, codes: np.ndarray) -> pd.Index | pd.api.extensions.ExtensionArray:
    """`words.take(codes)`, at several times the speed of Arrow's."""
    if len(codes) < _LONG:
        return words.take(codes)
    if codes.min() == codes.max():  # then one chunk can stand for all
        chunk, firsts = pa.repeat(pa.scalar(words[codes[0]], pa.large_string()), _LONG), range(0, len(codes), _LONG)
        return pd.array(pa.chunked_array([chunk[: len(codes) - first] for first in firsts]), words.dtype)
    encoded = [word.encode() for word in words]
    lengths = np.array(list(map(len, encoded)))
    width = -(-lengths.max() // 8) * 8
    letters = np.array(encoded, f"S{width}").view(np.uint64).reshape(len(words), -1)
    # Pages past the end of the text are never touched, and so take no memory.
    offsets, text = np.empty(len(codes) + 1, np.int64), np.empty(lengths.max() * len(codes) + width, np.uint8)
    at_any_byte = np.ndarray(len(text) - 7, np.uint64, text, strides=1)
    spell(letters, lengths, codes, offsets, at_any_byte)
    buffers = pa.py_buffer(offsets), pa.py_buffer(text[: offsets[-1]])
    return pd.array(pa.LargeStringArray.from_buffers(len(codes), *buffers), words.dtype)
