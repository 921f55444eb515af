"""Models that are fitted on data, saved and loaded. docs/guide/models.md describes what they share."""

import importlib
from typing import TYPE_CHECKING, Any

from quantgen.models.codec import CLASSES
from quantgen.models.model import load

if TYPE_CHECKING:
    from quantgen.models.ensemble import Ensemble
    from quantgen.models.feature_library import default_features
    from quantgen.models.forecasting import Forecaster
    from quantgen.models.labels import Labels
    from quantgen.models.mtmd import MTMD
    from quantgen.models.neural import Network
    from quantgen.models.price_formation import PriceFormation
    from quantgen.models.risk_ranker import RiskRanker
    from quantgen.models.search import Search
    from quantgen.models.tabular import Ridge, Sklearn, XGBoost
    from quantgen.models.training import Training
    from quantgen.models.transfer import (
        TransferCovariance,
        TransferPortfolio,
        covariance_study,
        transfer_risk,
        transfer_study,
    )
    from quantgen.models.transfer_network import TransferNetwork

__all__ = [
    "MTMD",
    "Ensemble",
    "Forecaster",
    "Labels",
    "Network",
    "PriceFormation",
    "Ridge",
    "RiskRanker",
    "Search",
    "Sklearn",
    "Training",
    "TransferCovariance",
    "TransferNetwork",
    "TransferPortfolio",
    "XGBoost",
    "covariance_study",
    "default_features",
    "load",
    "transfer_risk",
    "transfer_study",
]

_OF_TRANSFER = ("TransferCovariance", "covariance_study", "transfer_risk", "transfer_study")
_MODULES = CLASSES | dict.fromkeys(_OF_TRANSFER, "quantgen.models.transfer")
_MODULES["default_features"] = "quantgen.models.feature_library"


def __getattr__(name: str) -> Any:
    """Import a model when it is first named, since some load torch."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
