"""Panels, markets, readers and sample data."""

from quantgen.data import datasets
from quantgen.data.loading import load
from quantgen.data.markets import Market
from quantgen.data.panel import Panel

__all__ = ["Market", "Panel", "datasets", "load"]
