"""The words of a verdict. A margin is half a 95% interval, and a difference within it is no finding."""

import math

import pandas as pd

from quantgen.errors import listing


def side_of(mean: float, margin: float) -> int:
    """1 or -1 where the interval lies wholly above or below zero, and else 0."""
    return int(mean > margin) - int(mean < -margin)


def estimate(mean: float, margin: float, form: str) -> str:
    """Text such as "0.41 ± 0.52"."""
    return f"{mean:z{form}}" + (f" ± {margin:{form}}" if math.isfinite(margin) else "")


def against_zero(mean: float, margin: float, form: str) -> str:
    """Text such as "0.41 ± 0.52, which cannot be told from zero"."""
    words = ["cannot be told from zero", "is clear of zero", "is clearly below zero"][side_of(mean, margin)]
    return f"{estimate(mean, margin, form)}, which {words if math.isfinite(margin) else 'has too little data to judge'}"


def against_rivals(leads: pd.Series, margins: pd.Series) -> str:
    """Text such as "beat a; cannot be told from b and c", from the lead over each rival. "" without any."""
    sides = pd.Series(map(side_of, leads, margins), leads.index)[leads.notna()]
    outcomes = {"beat": 1, "lost to": -1, "cannot be told from": 0}
    groups = {words: sides.index[sides == side] for words, side in outcomes.items()}
    return "; ".join(f"{words} {in_words(names)}" for words, names in groups.items() if len(names))


def in_words(names: pd.Index) -> str:
    """Text such as "a, b and c"."""
    return listing(names) if not 1 < len(names) <= 5 else f"{listing(names[:-1])} and {names[-1]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
