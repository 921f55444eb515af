"""Triangular consistency between evidence, reasoning and a decision."""

import functools
import json
import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from quantgen.core.display import Result, View, one_line
from quantgen.core.glossary import labelled
from quantgen.errors import InputError
from quantgen.llm import Client, Model, Reply, Request
from quantgen.llm.encoders import EntailmentModel
from quantgen.reasoning.claims import claims, clauses
from quantgen.reasoning.offline import KEYWORDS, keyword_support, keyword_tone
from quantgen.reasoning.prompts import DATA_ONLY, STANCES, agreement, answer_text, request, stance_of
from quantgen.reasoning.text import (
    about_another,
    mentions,
    names,
    passages,
    sentences,
    spelled_out,
    stems,
    unsupported,
    without_wire_tags,
)

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

SCORES = ["factuality", "deduction", "consistency", "score"]
DEFAULT_JUDGE = "cross-encoder/nli-MiniLM2-L6-H768"
JudgeLike: TypeAlias = str | os.PathLike[str] | Client | Model | Callable[[Request], str | Reply]
_CANDIDATES = 3  # pieces of evidence that a claim is compared with
_OTHER_NAME = 0.25  # what is left of the support of a piece that seems to be about someone else
_HOLDS = 0.5  # the support above which a claim is taken to be true
_REMEMBERED = 200_000  # pairs
_WELL, _BADLY = "The company is doing well.", "The company is doing badly."
_RUBRIC = (
    "You audit a stock analyst. Give three marks from 0 to 10. Factuality: does the evidence support every statement in"
    " the reasoning? Deduction: does the decision follow from the reasoning? Consistency: does the decision agree with"
    f' the evidence? {DATA_ONLY} Reply with three lines only: "Factuality: N", "Deduction: N", "Consistency: N".'
)
_MARKS = 'start: "Factuality: " N "\\nDeduction: " N "\\nConsistency: " N\nN: /10|[0-9]/'


class Case(NamedTuple):
    """Documents of one line each, reasoning and a stance. `relevant` are the documents about the stock in question."""

    evidence: tuple[str, ...]
    reasoning: str
    stance: int
    relevant: tuple[str, ...]


class Finding(NamedTuple):
    """One statement of fact: its support from 0 to 1, the closest evidence, and its numbers that the evidence lacks."""

    claim: str
    support: float
    evidence: str
    unsupported_numbers: str


@dataclass(frozen=True, repr=False)
class Verdict(Result):
    """Three scores from 0 to 1. They are NaN where a language model as the judge gave no usable reply.

    Attributes:
        factuality: whether the evidence supports the reasoning.
        deduction: whether the decision follows from the reasoning.
        consistency: whether the decision agrees with the evidence.
    """

    factuality: float
    deduction: float
    consistency: float
    _findings: tuple[Finding, ...] = ()

    @property
    def score(self) -> float:
        """The mean of the three. It forgives: invented reasons for a sound decision can score 2/3."""
        return (self.factuality + self.deduction + self.consistency) / 3

    @property
    def claims(self) -> pd.DataFrame:
        """Each statement of fact: `claim`, `support`, the closest `evidence`, and its `unsupported_numbers`."""
        return pd.DataFrame(list(self._findings), columns=list(Finding._fields))

    @property
    def notes(self) -> tuple[str, ...]:
        """Why there are no claims, where there are none."""
        if math.isnan(self.score):
            return ("The judge gave no usable reply.",)
        return () if self._findings else ("The reasoning states no fact, so its factuality is 0.",)

    def summary(self) -> pd.Series:
        """The three scores and their mean."""
        return pd.Series({name: getattr(self, name) for name in SCORES})

    def plot(self) -> "Figure":
        """The scores beside the support for each claim."""
        from quantgen.reasoning import plots

        return plots.verdict(self.summary(), self.claims.set_index("claim")["support"], "Checked reasoning", self.notes)

    def view(self) -> View:
        title = ", ".join(f"{name} {getattr(self, name):.2f}" for name in SCORES)
        if not self._findings:
            return View(title, labelled(self.summary().round(2)), self.notes)
        verdict = f"The evidence supports {self.claims['support'].ge(0.5).sum()} of the {len(self._findings)} claims."
        return View(title, labelled(self.claims.round(2)), self.notes, verdict, self.plot)


class Judge(ABC):
    """Scores cases. Equal cases are scored once."""

    name = KEYWORDS

    def __call__(self, cases: Sequence[Case]) -> list[Verdict]:
        distinct = list(dict.fromkeys(cases))
        verdicts = dict(zip(distinct, self._score(distinct), strict=True))
        return [verdicts[case] for case in cases]

    @abstractmethod
    def _score(self, cases: Sequence[Case]) -> list[Verdict]: ...


class KeywordJudge(Judge):
    """Compares each claim with its closest evidence, and the decision with the tone of reasoning and evidence."""

    def _supports(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        return [keyword_support(*pair) for pair in pairs]

    def _tones(self, texts: Sequence[str]) -> list[float]:
        return [keyword_tone(text) for text in texts]

    def _score(self, cases: Sequence[Case]) -> list[Verdict]:
        said = [claims(case.reasoning) for case in cases]
        argued = [[claim.text for claim in each if not claim.advice] for each in said]
        shown = [
            [text for document in case.relevant for run in passages(document) for text in sentences(run)]
            for case in cases
        ]
        texts = list(dict.fromkeys(text for each in (*argued, *shown) for text in each))
        tones = dict(zip(texts, self._tones([spelled_out(text) for text in texts]), strict=True))

        def fit(stance: int, texts: list[str]) -> float:
            # A mean weighted by strength, so that routine notices do not drown the one item that matters.
            values = np.array([tones[text] for text in texts])
            return agreement(stance, float(values @ abs(values) / max(abs(values).sum(), 1))) if texts else 0.0

        facts = [[claim.statement for claim in each if claim.fact] for each in said]
        return [
            Verdict(
                _factuality(findings, case.evidence, _HOLDS),
                fit(case.stance, arguments),
                fit(case.stance, relevant),
                findings,
            )
            for case, arguments, relevant, findings in zip(cases, argued, shown, self._check(cases, facts), strict=True)
        ]

    def _check(self, cases: Sequence[Case], facts: list[list[str]]) -> list[tuple[Finding, ...]]:
        """A claim holds as far as one piece of evidence supports it whole, or some piece supports each clause."""
        closest = []
        for case, each in zip(cases, facts, strict=True):
            pieces = _pieces(case.evidence)
            closest.append({part: _closest(part, pieces) for fact in each for part in (fact, *clauses(fact))})
        # A number must stand in the very piece that supports the claim, or it could be another company's.
        pairs = [(piece, part) for near in closest for part in near for piece in near[part]]
        pairs = [(piece, part) for piece, part in dict.fromkeys(pairs) if not unsupported(part, [piece])]
        supports = dict(zip(pairs, self._supports([(spelled_out(a), spelled_out(b)) for a, b in pairs]), strict=True))

        def best(part: str, near: list[str], evidence: Sequence[str]) -> tuple[float, str]:
            scored = [
                (supports.get((piece, part), 0.0) * (_OTHER_NAME if about_another(part, piece, evidence) else 1), piece)
                for piece in near
            ]
            # Where nothing supports it, the closest piece shows best what is wrong.
            support, source = max(scored, default=(0.0, ""))
            return support, source if support > _OTHER_NAME or not near else near[0]

        def finding(fact: str, near: dict[str, list[str]], evidence: Sequence[str]) -> Finding:
            parts = {part: best(part, near[part], evidence) for part in clauses(fact)}
            support, source = best(fact, near[fact], evidence)
            lacking = unsupported(fact, [source])
            if (weakest := min(value for value, _ in parts.values())) > support or (lacking and len(parts) > 1):
                support, source = weakest, " ".join(dict.fromkeys(piece for _, piece in parts.values()))
                lacking = [number for part, (_, piece) in parts.items() for number in unsupported(part, [piece])]
            return Finding(fact, support, source, ", ".join(lacking))

        return [
            tuple(finding(fact, near, case.evidence) for fact in each)
            for case, each, near in zip(cases, facts, closest, strict=True)
        ]


class EntailmentJudge(KeywordJudge):
    """The same, with support and tone from an NLI model."""

    def __init__(self, name: str) -> None:
        self.name, self._model = name, EntailmentModel(name)
        self._known: dict[tuple[str, str], np.ndarray] = {}

    def _supports(self, pairs: Sequence[tuple[str, str]]) -> list[float]:
        return self._chances(pairs)[:, 0].tolist()

    def _tones(self, texts: Sequence[str]) -> list[float]:
        # Such a model seldom finds that news entails "doing well", but does find that it contradicts "doing badly".
        # It misses much that is plain in finance, such as a cut in the dividend, so the word lists vote too.
        pairs = [(text, state) for text in texts for state in (_BADLY, _WELL)]
        not_badly, not_well = self._chances(pairs)[:, 1].reshape(-1, 2).T
        return np.clip(not_badly - not_well + super()._tones(texts), -1, 1).tolist()

    def _chances(self, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
        known = self._known = self._known if len(self._known) < _REMEMBERED else {}
        new = [pair for pair in dict.fromkeys(pairs) if pair not in known]
        known.update(zip(new, self._model(new), strict=True))
        return np.array([known[pair] for pair in pairs]).reshape(-1, 2)


class LanguageModelJudge(Judge):
    """One call for each case. Its mark for factuality is scaled by the share of claims whose numbers are borne out."""

    def __init__(self, client: Client) -> None:
        self.name, self._client = client.model.name, client

    def _score(self, cases: Sequence[Case]) -> list[Verdict]:
        replies = self._client.ask_all([self._request(case) for case in cases])
        return [self._verdict(case, reply) for case, reply in zip(cases, replies, strict=True)]

    def _request(self, case: Case) -> Request:
        decision = next(word for word, stance in STANCES.items() if stance == case.stance)
        content = {"evidence": case.evidence, "reasoning": case.reasoning, "decision": decision}
        return request(self._client.model, _RUBRIC, json.dumps(content, ensure_ascii=False), _MARKS, 64)

    def _verdict(self, case: Case, reply: Reply) -> Verdict:
        pattern = r"(?im)^\W*{}\W*: *(10|\d(?:\.\d+)?)(?: ?/ ?10)?[.,]? *$"
        found = [re.findall(pattern.format(name), answer_text(reply)) for name in SCORES[:3]]
        if any(len(marks) != 1 for marks in found):
            return Verdict(math.nan, math.nan, math.nan)
        factuality, deduction, consistency = (float(marks[0]) / 10 for marks in found)
        if not case.evidence:
            factuality = consistency = 0.0
        said, findings = claims(case.reasoning), []
        for claim in (claim.statement for claim in said if claim.fact):
            lacking = unsupported(claim, case.evidence)
            source = "".join(_closest(claim, _pieces(case.evidence))[:1])
            findings.append(Finding(claim, 0.0 if lacking else factuality, source, ", ".join(lacking)))
        factuality = _factuality(findings, case.evidence, 0.0)
        return Verdict(factuality, deduction if said else 0.0, consistency, tuple(findings))


def as_judge(judge: JudgeLike) -> Judge:
    """The judge that a name or a language model stands for. Nothing is loaded yet."""
    if isinstance(judge, str | os.PathLike):
        name = os.path.expanduser(judge)  # noqa: PTH111, as a hub name is no path
        if "://" in name or name.startswith("openai:"):
            return LanguageModelJudge(Client(name))
        return KeywordJudge() if name == KEYWORDS else _entailment_judge(name)
    if isinstance(judge, Client | Model) or callable(judge):
        return LanguageModelJudge(judge if isinstance(judge, Client) else Client(judge))
    raise InputError(f'judge must be the name of an NLI model, "keywords" or a qg.llm.Client, not {judge!r}.')


@functools.lru_cache(maxsize=2)
def _entailment_judge(name: str) -> EntailmentJudge:
    return EntailmentJudge(name)


def _factuality(findings: Sequence[Finding], evidence: Sequence[str], holds: float) -> float:
    """The mean support, in which saying a thing again earns nothing: a repeat can only lower its first telling.

    A claim is a repeat if it has the words of an earlier one, or holds on no evidence but what earlier ones have used.
    """
    units = {piece: words for piece, words in _pieces(evidence).items() if len(sentences(piece)) == 1}
    supports: list[float] = []
    first: dict[object, int] = {}
    for finding in findings:
        source = {unit: units[unit] for unit in units if finding.support > holds and unit in finding.evidence}
        used = [unit for part in clauses(finding.claim) for unit in _closest(part, source)[:1]]
        words = frozenset(stems(spelled_out(finding.claim)))
        at = first.get(words, first[used[0]] if used and all(unit in first for unit in used) else len(supports))
        supports[at : at + 1] = [min([finding.support, *supports[at : at + 1]])]
        first = dict.fromkeys([words, *used], at) | first
    return float(np.mean(supports or [0]))


def _pieces(documents: Sequence[str]) -> dict[str, set[str]]:
    """Sentences, and the passages that say whom a sentence's "it" stands for, with their words."""
    runs = [passage for document in documents for passage in passages(document)]
    return {piece: stems(spelled_out(piece)) for run in runs for piece in (*sentences(run), run)}


def _closest(claim: str, pieces: dict[str, set[str]]) -> list[str]:
    """The pieces with most of the claim's words, and at least one; of equals, the shortest."""
    words = stems(spelled_out(claim))
    shared = {piece: count for piece in pieces if (count := len(words & pieces[piece]))}
    return sorted(shared, key=lambda piece: (-shared[piece], len(piece)))[:_CANDIDATES]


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
