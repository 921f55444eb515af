"""What a search asks for, what it gets back, and what becomes of it."""

import ast
import json
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from quantgen.alpha import Formula
from quantgen.alpha.formula.chosen import CHOSEN
from quantgen.data.panel import describe_time
from quantgen.mining.agents import LEVELS, Agent
from quantgen.mining.fitness import Fitness

FRESH, MUTATION, CROSSOVER, BOTH = "fresh", "mutation", "crossover", "both"
IDEA, REVISION, TUNING, COMBINATION = "idea", "revision", "tuning", "combination"
RANDOM, GENETIC = "random", "genetic"
REJECTED, OUTRUN, SCORED, QUALIFIED, ELITE = "rejected", "outrun", "scored", "qualified", "elite"
LONGEST_REPLY = 20_000
_LONGEST_RATIONALE, _LONGEST_TITLE = 400, 40
_LABEL = re.compile(r"[ \t*#>-]*(idea|rationale|name|formula|program)[ *]*:[ *]*(.*)", re.IGNORECASE)
# Python that the language lacks counts too, so that the parser refuses it and it is not passed over as talk.
_CODE = re.compile(r"\s*(\w+\s*=(?!=)|[-(]*[\w.]+\(|(import|from|def|class|for|while|if|with|try|return)\b)")
_SYNONYMS = {"idea": "rationale", "formula": "program"}
HEADING = "# Mined alpha "


class Brief(NamedTuple):
    """The order for one candidate. `number` counts from 1, and a child keeps the agent of its first parent.

    `guidance` is how the paper's search rewords the theme, and else the field or formula to build on.
    """

    number: int
    generation: int
    operation: str
    agent: Agent
    guidance: str = ""
    parents: tuple["Candidate", ...] = ()


class Rejection(NamedTuple):
    """The check that a candidate failed, and why."""

    check: str
    message: str


class Gain(NamedTuple):
    """What `sign` times a program adds to the base and the pool.

    Attributes:
        gain: the correlation of the label with the part of its ranks that those leave unexplained.
        turnover: one less the correlation of its ranks from one horizon to the next.
        fitness: the gain, discounted for that turnover, less two standard errors across periods.
    """

    gain: float
    turnover: float
    fitness: float
    sign: int


@dataclass(eq=False, slots=True)
class Candidate:
    """One trial. `program` is as it was written, and once it parses, as the parser would write it."""

    brief: Brief
    title: str = ""
    rationale: str = ""
    program: str = ""
    parsed: bool = False
    repairs: int = 0
    rejection: Rejection | None = None
    fitness: Fitness | None = None
    gain: Gain | None = None
    tier: str = REJECTED
    trial: int = 0

    @property
    def name(self) -> str:
        """Unique within a search."""
        return f"{self.title or self.brief.agent.name}_{self.brief.number}"

    @property
    def measured(self) -> Fitness:
        """The fitness of a candidate that is known to have passed the checks."""
        assert self.fitness is not None
        return self.fitness

    @property
    def strength(self) -> float:
        """What orders candidates that passed the checks: the fitness of their gain, or else their RankICIR."""
        return self.gain.fitness if self.gain else self.measured.rank_icir


class Feedback(NamedTuple):
    """What a model learns from: earlier candidates, and formulas that the base covers or errs on, by so much."""

    effective: tuple[Candidate, ...] = ()
    failures: tuple[Candidate, ...] = ()
    covered: tuple[str, ...] = ()
    errors: tuple[tuple[str, float], ...] = ()


class Parts(NamedTuple):
    """What a reply holds. Any part may be empty."""

    title: str
    rationale: str
    program: str


def read_reply(text: str) -> Parts:
    """Take the parts from labelled lines, with or without a code fence, from JSON, or from a bare program."""
    text = text.rpartition("</think>")[2].replace("\r\n", "\n")
    before, *fenced = text.split("```")
    block = re.sub(r"\A\w*\n", "", fenced[0]) if fenced else None
    found = _from_json(text if block is None else block)
    if found is None:
        found = _from_lines(text) if block is None else _from_lines("\n".join([before, *fenced[1:]]))
        if block is not None:
            found |= _from_lines(block)
    title = re.sub(r"[^a-z0-9]+", "_", found.get("name", "").lower())[:_LONGEST_TITLE].strip("_")
    return Parts(title, one_line(found.get("rationale", ""))[:_LONGEST_RATIONALE], found.get("program", "").strip())


def one_line(text: str) -> str:
    """Printable text with single spaces."""
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())


def standard(program: str, sign: int = 1) -> str:
    """`sign` times a program that parses, without comments, and with a last line that starts `alpha = `.

    That start also keeps a spreadsheet from reading a leading minus as a formula of its own.
    """
    *lines, last = ast.parse(textwrap.dedent(program).strip()).body
    assert isinstance(last, ast.Assign | ast.Expr)
    value = last.value if sign > 0 else _negated(last.value)
    return "\n".join([*map(ast.unparse, lines), f"alpha = {ast.unparse(value)}"])


def words(program: str) -> list[str]:
    """The names and numbers in a program, once each."""
    return list(dict.fromkeys(re.findall(r"[\w.]+", program)))


def _negated(value: ast.expr) -> ast.expr:
    match value:
        case ast.UnaryOp(op=ast.USub()):
            return value.operand
        case ast.BinOp(left=ast.UnaryOp(op=ast.USub()) as left, op=ast.Mult() | ast.Div()):
            return ast.BinOp(left.operand, value.op, value.right)
    return ast.UnaryOp(ast.USub(), value)


def _from_json(text: str) -> dict[str, str] | None:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(content, dict):
        return None
    texts = {key.lower(): value for key, value in content.items() if isinstance(value, str)}
    return {_SYNONYMS.get(key, key): value for key, value in texts.items()}


def _from_lines(text: str) -> dict[str, str]:
    found: dict[str, str] = {}
    lines: list[str] = []
    for line in text.split("\n"):
        label = _LABEL.fullmatch(line)
        if label is None:
            lines.append(line)
        elif (key := _SYNONYMS.get(label[1].lower(), label[1].lower())) == "program":
            lines.append(label[2].strip("` "))
        else:
            found.setdefault(key, label[2])
    # What comes before the first line of code, and after the last one's paragraph, is talk.
    if code := [row for row, line in enumerate(lines) if _CODE.match(line)]:
        ends = [row for row, line in enumerate(lines) if row > code[-1] and not line.strip()]
        lines = lines[code[0] : min(ends, default=len(lines))]
    return found | {"program": textwrap.dedent("\n".join(lines))}


class Alpha(Formula):
    """A formula from a search, signed so that higher is better. `str(alpha)` is text that `qg.Formula` loads.

    Attributes:
        name: unique within its search.
        rationale: its author's reason for it. Nothing has checked that this is why it works.
        lineage: the names of its ancestors, nearest first.
        program: its lines without the comments.
        trained_until: the last date that had a part in choosing it. Results up to it are in sample.
    """

    __slots__ = ("lineage", "name", "program", "rationale", "trained_until")

    def __init__(self, candidate: Candidate, trained_until: pd.Timestamp) -> None:
        self.name, self.rationale, self.trained_until = candidate.name, candidate.rationale, trained_until
        self.program, self.lineage = signed_program(candidate), tuple(each.name for each in ancestors(candidate))
        brief = candidate.brief
        parents = " and ".join(parent.name for parent in brief.parents)
        remarks = [
            *textwrap.wrap(self.rationale, 100),
            *(
                ["The data favours the opposite of what was written, so the sign is turned."]
                * (candidate.measured.sign < 0)
            ),
            f"Theme: {brief.agent.name} ({LEVELS[brief.agent.level - 1]}).",
            f"Generation {brief.generation}: {brief.operation}{parents and ' of '}{parents}.",
            f"{CHOSEN}{describe_time(trained_until)}.",
        ]
        super().__init__("\n".join([f"{HEADING}{self.name}", *(f"# {line}" for line in remarks), self.program]))

    def __repr__(self) -> str:
        return str(self)


def signed_program(candidate: Candidate) -> str:
    """The program with the sign that its fitness was measured with; "" if it does not parse."""
    if not candidate.parsed:
        return ""
    return standard(candidate.program, -1) if candidate.fitness and candidate.fitness.sign < 0 else candidate.program


def ancestors(candidate: Candidate) -> list[Candidate]:
    """Its parents, their parents, and so on, once each."""
    found, seen = [candidate], {candidate}
    for ancestor in found:  # grows as it is read
        found += [parent for parent in dict.fromkeys(ancestor.brief.parents) if parent not in seen]
        seen.update(ancestor.brief.parents)
    return found[1:]


def strongest_first(candidates: Iterable[Candidate]) -> list[Candidate]:
    """By `strength`, and the older first on a tie."""
    return sorted(candidates, key=lambda each: (-each.strength, each.brief.number))
