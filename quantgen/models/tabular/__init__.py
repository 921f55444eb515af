"""Return models that read one row of features for each date and symbol."""

from quantgen.models.tabular.adapter import Sklearn
from quantgen.models.tabular.linear import Ridge
from quantgen.models.tabular.trees import XGBoost

__all__ = ["Ridge", "Sklearn", "XGBoost"]
