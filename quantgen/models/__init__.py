"""Models that are fitted on data, saved and loaded. docs/models.md describes what they share."""

import importlib
from typing import TYPE_CHECKING, Any

from quantgen.models.saving import CLASSES, load

if TYPE_CHECKING:
    from quantgen.models.mtmd import MTMD
    from quantgen.models.neural import Network
    from quantgen.models.tabular import Ridge, Sklearn, XGBoost
    from quantgen.models.training import Training

__all__ = ["MTMD", "Network", "Ridge", "Sklearn", "Training", "XGBoost", "load"]


def __getattr__(name: str) -> Any:
    """Import a model when it is first named, since some load torch."""
    if name not in CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(CLASSES[name]), name)


def __dir__() -> list[str]:
    return __all__
