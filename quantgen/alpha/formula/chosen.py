"""Formulas that a search chose, whose text says on which dates."""

import re

from quantgen.alpha.formula.engine import Formula
from quantgen.data.markets import to_timestamp

CHOSEN = "Chosen on data up to "


class ChosenFormula(Formula):
    """One whose results are in sample up to `trained_until`."""

    __slots__ = ("trained_until",)

    def __init__(self, text: str, date: str) -> None:
        super().__init__(text)
        self.trained_until = to_timestamp(date, f"The date after {CHOSEN!r}")


def read_formula(text: str) -> Formula:
    """A formula from a file, with the `trained_until` that a mined alpha leaves in its text, if it has one."""
    dates = re.findall(rf"^# {CHOSEN}(.+)\.$", text, re.MULTILINE)
    return ChosenFormula(text, dates[-1]) if dates else Formula(text)  # the last, as a rationale may say anything
