"""Panels, markets, readers, the store and sample data."""

from quantgen.data import datasets
from quantgen.data.appending import Appended, append, revisions
from quantgen.data.loading import load
from quantgen.data.markets import Market
from quantgen.data.panel import Panel
from quantgen.data.tables import File

__all__ = ["Appended", "File", "Market", "Panel", "append", "datasets", "load", "revisions"]
