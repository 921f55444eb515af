"""Panels, markets, readers, the store and sample data."""

from quantgen.data import datasets
from quantgen.data.ingest.pipeline import load
from quantgen.data.markets import Market
from quantgen.data.opening import open_store
from quantgen.data.panel import Panel
from quantgen.data.sectors import classifications, groups
from quantgen.data.updates import Appended, append, revisions
from quantgen.tables import File

__all__ = [
    "Appended",
    "File",
    "Market",
    "Panel",
    "append",
    "classifications",
    "datasets",
    "groups",
    "load",
    "open_store",
    "revisions",
]
