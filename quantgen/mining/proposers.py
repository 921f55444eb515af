"""Who writes a search's programs: a language model, chance, or breeding."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from quantgen.llm import Client, ModelError, Reply, Request
from quantgen.mining import prompts
from quantgen.mining.candidates import (
    CROSSOVER,
    FRESH,
    GENETIC,
    IDEA,
    LONGEST_REPLY,
    MUTATION,
    Brief,
    Candidate,
    Feedback,
    Rejection,
    one_line,
    read_reply,
    words,
)
from quantgen.mining.grammar import LINES, START, Rule, Rules, Vocabulary, rules

_TEMPERATURES = (0.7, 0.8, 0.9, 1.0, 1.1, 1.2)
_BOUND_TEMPERATURES = (0.6, 0.7, 0.8, 0.9)  # above these, a small model writes nonsense words
_CHECKER_TEMPERATURE = 0.8
_BOUND_TOKENS, _FREE_TOKENS = 256, 4096  # a model that no grammar binds may reason before it answers
_THINKING_TOKENS = 16_384  # for one that is still reasoning at that limit
_TRIAL_REQUESTS = 8
_MOST_WITHOUT_PROGRAM = 40  # in a row
_ENDINGS = {
    "cut_off": "The reply was cut off.",
    "refused": "The model refused.",
    "too_long": "The prompt and its reply do not fit the model.",
    "failed": "The endpoint kept failing on this request.",
}
_ATTEMPTS = 10
Path: TypeAlias = tuple[int, ...]


class Proposer(ABC):
    """A source of candidates. `stopped` is why it can write no more, once that is so."""

    name: str
    breeds = True
    stopped: ModelError | None = None

    @abstractmethod
    def write(self, briefs: Sequence[Brief], feedback: Feedback, on_written: Callable[[], object]) -> list[Candidate]:
        """A candidate for each brief, or for fewer if it has `stopped`."""

    def judge(self, candidates: Sequence[Candidate]) -> None:  # noqa: B027
        """Give a `rejection` to those whose logic is unsound."""

    def repair(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Rewrite rejected candidates in place, and return those that it rewrote."""
        return []

    def review(self, candidates: Sequence[Candidate]) -> None:  # noqa: B027
        """Learn how a generation fared in its checks, and stop if going on is in vain."""

    def keep(self, parents: Sequence[Candidate]) -> None:  # noqa: B027
        """Learn that only these, of all candidates so far, can still have children."""


class ModelProposer(Proposer):
    """A language model as author, judge and repairer. Its requests depend only on the seed and on earlier results.

    Args:
        symbols: to take out of whatever the model wrote before it is shown that again.
    """

    def __init__(self, client: Client, vocabulary: Vocabulary, horizon: int, seed: int, symbols: Iterable[str]) -> None:
        self.name = client.model.name
        self._client, self._vocabulary, self._seed = client, vocabulary, seed
        self._limit = _BOUND_TOKENS if client.model.follows_grammar else _FREE_TOKENS
        self._may_grow = not (client.model.follows_grammar or client.model.reply_limit)
        self._limit_is_tried, self._without_program = not self._may_grow, 0
        self._opening = prompts.opening(vocabulary, horizon)
        # Others cannot be told from words and windows.
        self._symbols = {each for each in symbols if re.search(r"[A-Z].|.[A-Z]|\d{4}", each)}

    def write(self, briefs: Sequence[Brief], feedback: Feedback, on_written: Callable[[], object]) -> list[Candidate]:
        themes = self._themes([brief for brief in briefs if brief.operation == FRESH])
        temperatures = _BOUND_TEMPERATURES if self._client.model.follows_grammar else _TEMPERATURES
        requests = []
        for brief in briefs:
            rng = self._rng(brief, 0)
            vocabulary = self._vocabulary_for(brief, rng)
            task = self._task(brief, feedback, themes.get((brief.agent.name, brief.guidance), ""), vocabulary)
            chat = [*self._opening, prompts.user(task)]
            requests.append(self._request(chat, self._grammar(vocabulary, brief), rng.choice(temperatures), rng))
        replies = self._ask(requests, lambda _: on_written())
        self._limit_is_tried = True
        return [_filled(Candidate(brief), reply) for brief, reply in zip(briefs, replies, strict=True) if reply]

    def review(self, candidates: Sequence[Candidate]) -> None:
        for candidate in candidates:
            unread = candidate.rejection is not None and candidate.rejection.check in ("reply", "syntax")
            self._without_program = self._without_program + 1 if unread else 0
        if self._without_program >= _MOST_WITHOUT_PROGRAM and not self.stopped and candidates[-1].rejection:
            self.stopped = ModelError(
                f"{self.name} wrote no program that parses in {self._without_program} candidates in a row. Of the"
                f" last: {candidates[-1].rejection.message} Use another model."
            )

    def judge(self, candidates: Sequence[Candidate]) -> None:
        chats = [prompts.judging(self._anonymous(each.rationale), each.program) for each in candidates]
        requests = [self._request(chat, prompts.VERDICT_GRAMMAR, 0.0) for chat in chats]
        for candidate, reply in zip(candidates, self._ask(requests), strict=True):
            # Only a clear no counts: a judge that rambles or fails is no evidence against a program.
            answer = one_line(reply.text.rpartition("</think>")[2][:500]) if reply else ""
            if verdict := re.match(r"\W*no\b\W*(.*)", answer, re.IGNORECASE):
                candidate.rejection = Rejection("logic", verdict[1] or "Its program does not fit its idea.")

    def repair(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        grammar, requests = self._grammar(self._vocabulary), []
        for candidate in candidates:
            chat = [*self._opening, prompts.user(self._anonymous(prompts.repair(candidate)))]
            rng = self._rng(candidate.brief, 2 + candidate.repairs)
            requests.append(self._request(chat, grammar, _CHECKER_TEMPERATURE, rng))
        answered = [(each, reply) for each, reply in zip(candidates, self._ask(requests), strict=True) if reply]
        for candidate, reply in answered:
            candidate.repairs += 1
            _filled(candidate, reply)
        return [candidate for candidate, _ in answered]

    def _task(self, brief: Brief, feedback: Feedback, theme: str, vocabulary: Vocabulary) -> str:
        return prompts.task(brief, feedback, theme, vocabulary)

    def _themes(self, briefs: Sequence[Brief]) -> dict[tuple[str, str], str]:
        """Each agent's theme, reworded once for all of its briefs."""
        firsts = {(brief.agent.name, brief.guidance): brief for brief in reversed(briefs)}
        requests = [
            self._request(
                prompts.rewording(brief.agent, brief.guidance),
                prompts.SENTENCE_GRAMMAR,
                _CHECKER_TEMPERATURE,
                self._rng(brief, 1),
            )
            for brief in firsts.values()
        ]
        texts = [reply.text.rpartition("</think>")[2] if reply and reply.ok else "" for reply in self._ask(requests)]
        return {key: self._anonymous(one_line(text[:400])) for key, text in zip(firsts, texts, strict=True)}

    def _vocabulary_for(self, brief: Brief, rng: np.random.Generator) -> Vocabulary:
        """A child must do without one word of each parent, or a small model would mostly copy."""
        if brief.operation == FRESH:
            return self._vocabulary.within(brief.agent)
        choices = [[word for word in words(parent.program) if word not in LINES] for parent in brief.parents]
        if brief.operation == CROSSOVER:  # what both parents have is worth keeping
            shared = set(choices[0]).intersection(*choices)
            choices = [[word for word in each if word not in shared] or each for each in choices]
        vocabulary = self._vocabulary.without({str(rng.choice(each)) for each in choices if each})
        return vocabulary if rules(vocabulary) else self._vocabulary

    def _grammar(self, vocabulary: Vocabulary, brief: Brief | None = None) -> str:
        lead = brief.guidance if brief and brief.operation == IDEA else ""
        return prompts.alpha_grammar(vocabulary, lead) if self._client.model.follows_grammar else ""

    def _request(
        self, chat: prompts.Chat, grammar: str, temperature: float, rng: np.random.Generator | None = None
    ) -> Request:
        bound = self._client.model.follows_grammar
        return Request(
            chat,
            temperature=temperature,
            seed=0 if rng is None else int(rng.integers(2**31)),
            grammar=grammar if bound else None,
        )

    def _ask(
        self, requests: list[Request], on_reply: Callable[[Reply], object] | None = None
    ) -> Sequence[Reply | None]:
        """None for each reply that did not come before the model stopped.

        A few requests try the limit first. Where it cuts off many replies, it is raised and those are asked again.
        """
        parts = [requests] if self._limit_is_tried else [requests[:_TRIAL_REQUESTS], requests[_TRIAL_REQUESTS:]]
        replies: list[Reply | None] = []
        for part in parts:
            answered = list(self._send(part, on_reply))
            cut = [at for at, reply in enumerate(answered) if reply and reply.ending == "cut_off"]
            if self._may_grow and len(cut) > 1 and 3 * len(cut) > len(part):
                self._limit, self._may_grow = _THINKING_TOKENS, False
                for at, reply in zip(cut, self._send([part[at] for at in cut], None), strict=True):
                    answered[at] = reply
            replies += answered
        return replies

    def _send(self, requests: list[Request], on_reply: Callable[[Reply], object] | None) -> Sequence[Reply | None]:
        if self.stopped is None:
            try:
                limited = [replace(request, max_tokens=self._limit) for request in requests]
                return self._client.ask_all(limited, on_reply=on_reply)
            except ModelError as error:
                self.stopped = error
                return error.replies
        return [None] * len(requests)

    def _rng(self, brief: Brief, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, brief.number, purpose])

    def _anonymous(self, text: str) -> str:
        text = re.sub(r"\w+(?:[.-]\w+)*", lambda word: "a stock" if word[0] in self._symbols else word[0], text)
        return re.sub(r"(?<![\w.])(?:19|20)\d\d(?:[-/]\d\d?){0,2}\b", "some time", text)


class IdeaProposer(ModelProposer):
    """A language model that is told what the base lacks. The gain judges its programs, so every call is for an idea."""

    def __init__(self, client: Client, vocabulary: Vocabulary, horizon: int, seed: int, symbols: Iterable[str]) -> None:
        super().__init__(client, vocabulary, horizon, seed, symbols)
        self._opening = prompts.gain_opening(vocabulary, horizon)

    def _task(self, brief: Brief, feedback: Feedback, theme: str, vocabulary: Vocabulary) -> str:
        return prompts.gain_task(brief, feedback, vocabulary)

    def _themes(self, briefs: Sequence[Brief]) -> dict[tuple[str, str], str]:
        return {}

    def _vocabulary_for(self, brief: Brief, rng: np.random.Generator) -> Vocabulary:
        shown = [brief.guidance, *(parent.program for parent in brief.parents)]
        return self._vocabulary.within(brief.agent, "\n".join(shown))


def _filled(candidate: Candidate, reply: Reply) -> Candidate:
    candidate.parsed, candidate.rejection = False, None
    if len(reply.text) > LONGEST_REPLY:
        candidate.rejection = Rejection("reply", f"The reply has over {LONGEST_REPLY:,} characters.")
    elif not reply.ok:
        candidate.rejection = Rejection("reply", _ENDINGS[reply.ending])
    elif not reply.text.strip():
        candidate.rejection = Rejection("reply", "The reply is empty.")
    title, rationale, candidate.program = read_reply(reply.text[:LONGEST_REPLY])
    candidate.title, candidate.rationale = title or candidate.title, rationale or candidate.rationale
    return candidate


class Tree(NamedTuple):
    """How a rule was expanded."""

    rule: str
    parts: tuple["Tree | str", ...]

    def __str__(self) -> str:
        return "".join(map(str, self.parts))

    def subtrees(self, path: Path = ()) -> Iterator[tuple[Path, "Tree"]]:
        """Itself and everything under it, each with the way there."""
        yield path, self
        for position, part in enumerate(self.parts):
            if isinstance(part, Tree):
                yield from part.subtrees((*path, position))

    def with_subtree(self, path: Path, new: "Tree") -> "Tree":
        """A copy with `new` at the end of `path`."""
        if not path:
            return new
        part = self.parts[path[0]]
        assert isinstance(part, Tree)
        return Tree(self.rule, (*self.parts[: path[0]], part.with_subtree(path[1:], new), *self.parts[path[0] + 1 :]))


def grow(table: Rules, rng: np.random.Generator, rule: str = START) -> Tree:
    """A random expansion, with each of a rule's choices as likely as the next."""
    choice = table[rule][rng.integers(len(table[rule]))]
    return Tree(rule, tuple(grow(table, rng, part) if isinstance(part, Rule) else part for part in choice))


class GrammarProposer(Proposer):
    """RANDOM draws every program afresh. GENETIC also breeds them. Both keep to each agent's words, as a model does."""

    def __init__(self, name: str, vocabulary: Vocabulary, seed: int) -> None:
        self.name, self.breeds = name, name == GENETIC
        self._vocabulary, self._rng = vocabulary, np.random.default_rng([seed, self.breeds])
        self._trees: dict[int, Tree] = {}
        self._written: set[str] = set()

    def write(self, briefs: Sequence[Brief], feedback: Feedback, on_written: Callable[[], object]) -> list[Candidate]:
        candidates = []
        for brief in briefs:
            # Drawing again costs no trial, and a control that wasted its budget on copies would be too easy to beat.
            for _ in range(_ATTEMPTS):
                program = str(tree := self._tree(brief))
                if program not in self._written:
                    break
            self._written.add(program)
            self._trees[brief.number] = tree
            candidates.append(Candidate(brief, self.name, program=program))
            on_written()
        return candidates

    def keep(self, parents: Sequence[Candidate]) -> None:
        self._trees = {parent.brief.number: self._trees[parent.brief.number] for parent in parents}

    def _tree(self, brief: Brief) -> Tree:
        if brief.operation == FRESH:
            return grow(rules(self._vocabulary.within(brief.agent)), self._rng)
        tree, *others = (self._trees[parent.brief.number] for parent in brief.parents)
        if brief.operation != MUTATION:
            tree = self._crossed(tree, others[0])
        return tree if brief.operation == CROSSOVER else self._mutated(tree)

    def _mutated(self, tree: Tree) -> Tree:
        path, old = self._pick(list(tree.subtrees())[1:])
        return tree.with_subtree(path, grow(rules(self._vocabulary), self._rng, old.rule))

    def _crossed(self, tree: Tree, donor: Tree) -> Tree:
        gifts: dict[str, list[Tree]] = {}
        for _, subtree in list(donor.subtrees())[1:]:
            gifts.setdefault(subtree.rule, []).append(subtree)
        path, old = self._pick([(path, each) for path, each in tree.subtrees() if each.rule in gifts])
        return tree.with_subtree(path, gifts[old.rule][self._rng.integers(len(gifts[old.rule]))])

    def _pick(self, places: list[tuple[Path, Tree]]) -> tuple[Path, Tree]:
        return places[self._rng.integers(len(places))]
