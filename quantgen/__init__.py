"""quantgen: from a trading idea to evidence that it generalises."""

from quantgen.data import Market, Panel, datasets
from quantgen.errors import QuantgenError, QuantgenWarning

__version__ = "0.1.0"

__all__ = ["Market", "Panel", "QuantgenError", "QuantgenWarning", "datasets"]
