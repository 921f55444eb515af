"""Triangular consistency between evidence, reasoning and a decision."""

from collections.abc import Iterable, Mapping

import pandas as pd

from quantgen.errors import InputError
from quantgen.reasoning.judges import DEFAULT_JUDGE, JudgeLike, as_judge
from quantgen.reasoning.names import mentions, names
from quantgen.reasoning.stances import stance_of
from quantgen.reasoning.verdicts import Case, Verdict
from quantgen.reasoning.wording import one_line, without_wire_tags


def verify(
    evidence: str | Iterable[str],
    reasoning: str | Iterable[str],
    decision: str | int,
    *,
    judge: JudgeLike = DEFAULT_JUDGE,
) -> Verdict:
    """Check that reasoning follows from its evidence, and a decision from both.

    Args:
        evidence: a list of headlines or documents, or a text with one on each line. Without any, factuality and
            consistency are 0.
        reasoning: prose, or a list of reasons. Each number in it must be in the evidence, or be rounded from one.
        decision: "buy", "hold" or "sell", a sentence that says which, or 1, 0 or -1.
        judge: the name or folder of an NLI model, which is downloaded at first use (330 MB for the default); a
            `qg.llm.Client`; or "keywords" for word lists, which are cruder and need no download.
    """
    case = case_of(evidence, reasoning, decision)
    return as_judge(judge)([case])[0]


def case_of(evidence: str | Iterable[str], reasoning: str | Iterable[str], decision: str | int) -> Case:
    """What a judge is given for the arguments of `verify`. A model judges many at once faster than one by one."""
    documents, argument = documents_of(evidence), "\n".join(_texts(reasoning, "reasoning"))
    return Case(documents, argument, stance_of(decision), _about(documents, str(decision), argument))


def documents_of(evidence: str | Iterable[str]) -> tuple[str, ...]:
    """Distinct documents of one line each."""
    texts = evidence.splitlines() if isinstance(evidence, str) else _texts(evidence, "evidence")
    return tuple(filter(None, dict.fromkeys(without_wire_tags(one_line(text)) for text in texts)))


def _texts(given: object, role: str) -> list[str]:
    if isinstance(given, str):
        return [given]
    if isinstance(given, pd.DataFrame | Mapping | bytes) or not isinstance(given, Iterable):
        raise InputError(f"{role} must be text or a list of texts, such as one column, not {type(given).__name__}.")
    texts = list(given)
    for position, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"Item {position} of {role} is {text!r}, which is not text.")
    return texts


def _about(documents: tuple[str, ...], decision: str, reasoning: str) -> tuple[str, ...]:
    """The documents that have the first name in the decision, else in the reasoning, that any has. Else all of them."""
    for name in names(f"{decision} {reasoning}", documents):
        if found := tuple(text for text in documents if mentions(text, name)):
            return found
    return documents
