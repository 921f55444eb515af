"""One reply as it is written: token by token, from its own seed, within its grammar."""

import functools
import json
import re
from typing import Any, NamedTuple, cast

import llguidance.hf
import numpy as np
from llguidance import LLMatcher

from quantgen.errors import InputError
from quantgen.llm.interface import ModelError, Reply, Request, word_begun, word_probabilities

# Left free, a small model can spend its whole reply on the white space between two values.
_JSON_LAYOUT: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_WEIGHED_TOKENS = 50


class Vocabulary:
    """A model's tokenizer, the tokens that end its turn, and the grammars compiled for it."""

    def __init__(self, tokenizer: Any, size: int, stops: list[int]) -> None:
        self.tokenizer, self.size, self.stops = tokenizer, size, stops
        marks = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        self._marks = re.compile("|".join(map(re.escape, marks)) or "(?!)")
        self._compiled = functools.lru_cache(maxsize=32)(self._compile)

    def prompt(self, request: Request) -> list[int]:
        """The tokens of a conversation, up to where the model's turn begins."""
        # Text that spells a control token must not be able to end its message and open another.
        chat = [
            message | {"content": self._marks.sub(lambda mark: f"{mark[0][0]} {mark[0][1:]}", message["content"])}
            for message in request.chat
        ]
        text = self.tokenizer.apply_chat_template(
            chat, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def matcher(self, request: Request) -> LLMatcher | None:
        """A parser at the start of the request's grammar or schema, if it has one."""
        if request.schema is not None:
            grammar = LLMatcher.grammar_from_json_schema(json.dumps(request.schema), defaults=_JSON_LAYOUT)
        elif request.grammar is not None:
            grammar = LLMatcher.grammar_from_lark(request.grammar)
        else:
            return None
        return self._compiled(grammar).deep_copy()

    @functools.cached_property
    def _trie(self) -> llguidance.LLTokenizer:
        size = max(self.size, len(self.tokenizer))
        return llguidance.hf.from_tokenizer(self.tokenizer, n_vocab=size, eos_token=self.stops)

    def _compile(self, grammar: str) -> LLMatcher:
        matcher = LLMatcher(self._trie, grammar, log_level=0)
        if matcher.is_error():
            raise InputError(f"The grammar or schema does not compile: {matcher.get_error().strip()[:1000]}")
        return matcher


class Choice(NamedTuple):
    """A token drawn after `position` tokens of a reply. `allowed` has a bit for each token, if any is barred."""

    position: int
    token: int
    allowed: np.ndarray | None


class Draft:
    """A reply under way. `unread` holds the tokens that the network has yet to see; `ending` is set once it is over.

    With `remember`, `choices` holds what training needs to work out the reply's probability again.
    """

    def __init__(
        self, request: Request, prompt: list[int], vocabulary: Vocabulary, context: int, *, remember: bool = False
    ) -> None:
        self.choices: list[Choice] = []
        self._remember = remember
        self.prompt = prompt
        self.unread = list(prompt)
        self.limit = min(request.max_tokens, context - len(prompt))
        self.ending: str | None = None
        self._vocabulary = vocabulary
        self._temperature = request.temperature
        self._words, self._probabilities = request.weigh, cast("dict[str, float] | None", None)
        self._matcher = vocabulary.matcher(request)
        # The prompt is part of the seed, or different prompts under one seed would lean to the same tokens.
        self._random = np.random.default_rng([request.seed, *prompt])
        self.tokens: list[int] = []
        if self.limit < 1:
            self.ending = "too_long"
        else:
            self._write([])

    def choose(self, logits: np.ndarray) -> None:
        """Add a token drawn from the logits that follow everything read so far, and those that the grammar forces."""
        self.unread = []
        allowed = flags = None
        if self._matcher is not None:
            flags = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(logits)]
            allowed = np.flatnonzero(flags)
            logits = logits[allowed]
            if self._matcher.is_error():
                self.ending = "cut_off"
                return
        plain = logits
        if self._temperature > 0:
            # The Gumbel trick. Unlike a search of cumulative sums, it is rarely swayed by a batch's rounding.
            waits = self._random.standard_exponential(len(logits), dtype=np.float32)
            logits = logits - self._temperature * np.log(waits + np.finfo(np.float32).tiny)
        best = int(logits.argmax())
        if np.isnan(logits[best]):
            raise ModelError("The model's logits are NaN. Its weights are damaged, or overflow on this device.")
        token = best if allowed is None else int(allowed[best])
        if self._words and word_begun(self._vocabulary.tokenizer.decode([token]), self._words):
            self._weigh(plain, allowed)
        if self._remember:
            self.choices.append(Choice(len(self.tokens), token, None if flags is None else np.packbits(flags)))
        if token in self._vocabulary.stops:
            self.ending = "complete"
        else:
            self._write([token])

    def reply(self) -> Reply:
        """The finished reply."""
        text = self._vocabulary.tokenizer.decode(
            self.tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        read = 0 if self.limit < 1 else len(self.prompt)
        return Reply(text, self.ending or "cut_off", read, len(self.tokens), self._probabilities)

    def _weigh(self, logits: np.ndarray, allowed: np.ndarray | None) -> None:
        likeliest = np.argsort(-logits)[:_WEIGHED_TOKENS]
        tokens = (likeliest if allowed is None else allowed[likeliest]).tolist()
        texts = [self._vocabulary.tokenizer.decode([token]) for token in tokens]
        self._probabilities = word_probabilities(zip(texts, logits[likeliest].tolist(), strict=True), self._words)

    def _write(self, tokens: list[int]) -> None:
        matcher = self._matcher
        if matcher is not None:
            matcher.consume_tokens(tokens)
            forced = matcher.compute_ff_tokens()[: self.limit - len(self.tokens) - len(tokens)]
            matcher.consume_tokens(forced)
            tokens = tokens + forced
        self.tokens += tokens
        self.unread += tokens
        if matcher is not None and matcher.is_stopped():
            # A parser fails only where a reply outgrows llguidance's limits.
            self.ending = "cut_off" if matcher.is_error() else "complete"
        elif len(self.tokens) >= self.limit:
            self.ending = "cut_off"
