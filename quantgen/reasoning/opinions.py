"""The analyst's chain of calls: summaries of each kind of evidence, a decision, and if need be a grade for a buy."""

import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import pandas as pd

from quantgen.llm import Model, Reply, Request
from quantgen.reasoning import prompts
from quantgen.reasoning.evidence import Item
from quantgen.reasoning.prompts import KINDS, Answer

Ask: TypeAlias = Callable[[list[Request]], list[Reply]]
_MEMORY = pd.Timedelta(days=92)  # how long news outlives its last mention


@dataclass
class Opinion:
    """One stock at one decision. `items` are numbered from 1 in the prompt; `earlier` news lives on in the summary."""

    row: int
    date: pd.Timestamp
    symbol: str
    name: str
    items: tuple[Item, ...]
    earlier: tuple[Item, ...] = ()
    summaries: dict[str, str] = field(default_factory=dict)
    answer: Answer = Answer(None, fault="no evidence")  # noqa: RUF009, as it is a tuple
    conviction: float = math.nan
    grade: float = math.nan

    @property
    def missing(self) -> list[str]:
        """The kinds of evidence that there is none of."""
        return [kind for kind in KINDS if not self.texts(kind)]

    def texts(self, kind: str) -> list[str]:
        """Its evidence of one kind."""
        return [item.text for item in self.items if item.kind == kind]


class _News(NamedTuple):
    """A stock's running summary, and the documents behind it."""

    summary: str = ""
    items: tuple[Item, ...] = ()


def opinions(briefs: Sequence[Opinion], ask: Ask, model: Model, length: int, passages: int) -> list[Opinion]:
    """Fill in blank opinions. Dates go in order, since each news summary builds on the last; stocks go side by side."""
    running: dict[str, _News] = {}
    found: list[Opinion] = []
    for _, group in itertools.groupby(briefs, lambda brief: brief.row):
        day = [replace(brief, summaries={}) for brief in group]
        _summarise(day, running, ask, model, length, passages)

        informed = [each for each in day if each.items]
        asked = [
            prompts.decision_request(
                model, each.name, [item.text for item in each.items], each.summaries, each.missing, length
            )
            for each in informed
        ]
        for each, reply in zip(informed, ask(asked), strict=True):
            each.answer = prompts.read_answer(reply, len(each.items))
            each.conviction = prompts.read_conviction(reply, each.answer.stance)
        _fill_convictions(informed)

        buys = [each for each in day if each.answer.stance == 1 and math.isnan(each.conviction)]
        asked = [prompts.grade_request(model, each.name, each.answer.reasoning) for each in buys]
        for each, reply in zip(buys, ask(asked), strict=True):
            each.grade = prompts.read_grade(reply)
        found += day
    return found


def _fill_convictions(day: list[Opinion]) -> None:
    """Where only some decisions have one, the others get what is usual for their word, so that all share a scale."""
    known = [(each.answer.stance, each.conviction) for each in day if not math.isnan(each.conviction)]
    for each in day:
        if known and (stance := each.answer.stance) is not None and math.isnan(each.conviction):
            each.conviction = statistics.median([value for own, value in known if own == stance] or [stance / 2])


def _summarise(
    day: list[Opinion], running: dict[str, _News], ask: Ask, model: Model, length: int, passages: int
) -> None:
    now = day[0].date.tz_localize(None)
    before: dict[str, _News] = {}
    wanted, asked = [], []
    for each in day:
        news = running.get(each.symbol, _News())
        alive = tuple(item for item in news.items if now - item.published <= _MEMORY)
        before[each.symbol] = news = _News(news.summary, alive) if alive else _News()
        for kind in (kind for kind in KINDS if each.texts(kind)):
            # Without the name, all stocks share one summary of the economy.
            name, earlier = "" if kind == "macro" else each.name, news.summary if kind == "news" else ""
            wanted.append((each, kind))
            asked.append(prompts.summary_request(model, kind, name, each.texts(kind), earlier, length))
    for (each, kind), reply in zip(wanted, ask(asked), strict=True):
        each.summaries[kind] = prompts.read_summary(reply)

    for each in day:
        news, fresh = before[each.symbol], tuple(item for item in each.items if item.kind == "news")
        summary = each.summaries.get("news") or news.summary
        each.summaries = {kind: text for kind, text in (each.summaries | {"news": summary}).items() if text}
        each.summaries = dict(sorted(each.summaries.items(), key=lambda pair: KINDS.index(pair[0])))
        # The latest of the earlier news fills the places that new news leaves, so that it can still be cited.
        older = [item for item in news.items if item.text not in each.texts("news")]
        cut = max(0, len(older) - (passages - len(fresh)))
        each.earlier, each.items = tuple(older[:cut]), (*older[cut:], *each.items)
        running[each.symbol] = _News(summary, (*older, *fresh))
