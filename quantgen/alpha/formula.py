"""A signal written as text."""

import numpy as np
import pandas as pd

from quantgen.alpha import engine
from quantgen.alpha.parser import parse
from quantgen.alpha.program import normal_form
from quantgen.data import Panel
from quantgen.errors import InputError


class Formula:
    """A signal in the formula language, which cannot look ahead. docs/formulas.md lists the operators.

    >>> reversal = Formula("-rank(ts_mean(returns, 5))")
    >>> scores = reversal(panel)  # dates x symbols; higher is better

    The text is parsed at once and never executed. Scores are finite or NaN, and NaN outside the panel's universe.

    Raises:
        FormulaError: the text does not parse or is over a limit, or, when called, names a field that the panel lacks.
    """

    __slots__ = ("_program", "_text")

    def __init__(self, text: str) -> None:
        self._program = parse([text])
        self._text = text

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields and references that it reads."""
        return self._program.fields

    @property
    def normal_form(self) -> str:
        """Equivalent text, shared by formulas that differ only in names, layout, aliases or the order of operands."""
        return normal_form(self._program)

    def __call__(self, panel: Panel) -> pd.DataFrame:
        """Scores, dates x symbols."""
        check_panel(panel)
        return panel.frame(formula_scores(self, panel))

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Formula({self._text!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


def formula_scores(formula: Formula, panel: Panel) -> np.ndarray:
    """The formula's scores in a new array."""
    program, universe = formula._program, engine.members(panel)
    _, scores = next(engine.run(program, engine.read_fields(program, panel), panel.shape, universe))
    if universe is not None:
        np.copyto(scores, np.nan, where=~universe)
    return scores


def check_panel(panel: object) -> None:
    """Refuse anything but a Panel."""
    if not isinstance(panel, Panel):
        raise InputError(f"Expected a Panel, not {type(panel).__name__}. qg.load makes one from files or a DataFrame.")
