"""MTMD: a GRU, a graph of concepts and memory banks."""

from quantgen.models.mtmd.model import MTMD

__all__ = ["MTMD"]
