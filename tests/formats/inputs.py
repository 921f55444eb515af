"""The simulated data behind the samples. It is stored, so that no change to a simulator can alter what they expect."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import quantgen as qg

FOLDER = Path(__file__).parent / "samples" / "simulated-inputs"
NOTE = "Simulated data."


def table(name):
    return pd.read_parquet(FOLDER / f"{name}.parquet")


@cache
def panel():
    """12 symbols in two sectors, on the 250 New York sessions of 2023."""
    wide = table("prices").pivot(index="date", columns="symbol")
    sectors = pd.Series(np.resize(["Even", "Odd"], 12), wide["close"].columns)
    fields = {name: wide[name].astype(float) for name in wide.columns.unique(0)}
    return qg.Panel(fields, market="us", sectors=sectors, notes=[NOTE])


def spring():
    return panel().until("2023-04-28")


def decisions(rows=None):
    return qg.traders.read_features(table("traders").iloc[:rows])
