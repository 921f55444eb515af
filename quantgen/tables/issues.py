"""The record of what was dropped, repaired or found suspicious while loading."""

from typing import Any

import numpy as np
import pandas as pd

from quantgen.errors import warn

ISSUE_TYPES = {
    "kind": "str",
    "file": "str",
    "row": "Int64",
    "date": "datetime64[us]",
    "symbol": "str",
    "action": "str",
    "detail": "str",
}
# These say how a file was read and cost no data, so alone they raise no warning.
ROUTINE = (
    "title or footer",
    "text column",
    "side table",
    "encoding",
    "layout",
    "unit",
    "no sector",
    "latest day",
    "roll",
    "stated return",
    "index",
)


class Issues:
    """Collects issues, one row each."""

    def __init__(self) -> None:
        self._parts: list[dict[str, Any]] = []

    def add(self, kind: str, action: str, detail: Any = None, **place: Any) -> None:
        """Record one issue, or one for each element where `detail`, `file`, `row`, `date` or `symbol` is an array."""
        cells = {"kind": kind, "action": action, "detail": detail, **place}
        if getattr(cells.get("date"), "tz", None) is not None:
            cells["date"] = cells["date"].tz_localize(None)
        count = next((len(value) for value in cells.values() if _is_array(value)), 1)
        if count:
            self._parts.append({name: _repeated(cells.get(name), count, name == "date") for name in ISSUE_TYPES})

    def frame(self) -> pd.DataFrame:
        """The issues, in the order found. Times are local and naive."""
        return pd.DataFrame(
            {
                name: pd.array(np.concatenate([part[name] for part in self._parts] or [[]]), dtype=dtype)
                for name, dtype in ISSUE_TYPES.items()
            }
        )


def warn_once(issues: pd.DataFrame, where: str) -> None:
    """Count the issues in one warning, unless all are routine. `where` tells the user where to read them."""
    if not issues["kind"].isin(ROUTINE).all():
        counts = ", ".join(f"{kind} ({count:,})" for kind, count in issues["kind"].value_counts().items())
        warn(f"The data has {len(issues):,} issue{'s' * (len(issues) > 1)}: {counts}. See {where}.")


def _is_array(value: Any) -> bool:
    return isinstance(value, list) or np.ndim(value) > 0  # which would first make an array of a list


def _repeated(value: Any, count: int, is_date: bool) -> np.ndarray:
    dtype = ISSUE_TYPES["date"] if is_date else object
    return pd.Index(value).to_numpy(dtype) if _is_array(value) else np.array([value], dtype).repeat(count)
