"""What is asked of a language model, what comes back, and what a model must do."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from typing import Any

from quantgen.errors import InputError, QuantgenError, check_call, check_choice, check_number

ROLES = ("system", "user", "assistant")
ENDINGS = ("complete", "cut_off", "refused", "too_long", "failed")
LONGEST_REPLY = 200_000  # characters
MOST_UNUSABLE = 20  # replies in a row, which show that a setting is at fault and not a prompt
_ROOMY_LIMIT = 1000  # tokens
_CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Request:
    """One conversation for a model to continue.

    `messages` is a list of `{"role": "system" | "user" | "assistant", "content": text}`, or just the user's text, which
    becomes such a list. Put what many requests share first: a local model computes a shared beginning once.
    `max_tokens` limits the reply. `temperature` 0 takes the likeliest token. Equal requests get the same reply, so
    give each sample of one prompt its own `seed`.
    `grammar` (llguidance's Lark dialect) or `schema` (JSON Schema) binds the reply of a model that `follows_grammar`.
    Other models may write anything, so describe the format in the prompt too, and always parse the reply.
    `weigh` lists words that the reply ends by choosing among, for its `probabilities`. That changes no text, so
    requests that differ in nothing else are one call.
    """

    messages: str | Sequence[Mapping[str, str]]
    _: KW_ONLY
    max_tokens: int = 512
    temperature: float = 1.0
    seed: int = 0
    grammar: str | None = None
    schema: Mapping[str, Any] | None = None
    weigh: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_number("max_tokens", self.max_tokens, at_least=1, whole=True)
        check_number("temperature", self.temperature, at_least=0)
        check_number("seed", self.seed, at_least=0, whole=True)
        if self.grammar is not None and not isinstance(self.grammar, str):
            raise InputError(f"grammar must be the text of a Lark grammar, not {self.grammar!r}.")
        if self.grammar is not None and self.schema is not None:
            raise InputError("A request takes a grammar or a schema, not both.")
        if not (isinstance(self.weigh, list | tuple) and all(isinstance(word, str) and word for word in self.weigh)):
            raise InputError(f'weigh must be a list of words, such as ["yes", "no"], not {self.weigh!r}.')
        # Plain copies, so that equal requests are recorded alike whatever types they were given in.
        object.__setattr__(self, "messages", _checked_messages(self.messages))
        object.__setattr__(self, "schema", _checked_schema(self.schema))
        object.__setattr__(self, "max_tokens", int(self.max_tokens))
        object.__setattr__(self, "temperature", float(self.temperature))
        object.__setattr__(self, "seed", int(self.seed))
        object.__setattr__(self, "weigh", tuple(self.weigh))

    @property
    def identity(self) -> dict[str, Any]:
        """All that shapes the reply's text, as a record has it."""
        return {name: value for name, value in asdict(self).items() if name != "weigh"}

    @property
    def chat(self) -> list[dict[str, str]]:
        """A copy of the messages, typed as they are kept."""
        return _checked_messages(self.messages)

    @property
    def text(self) -> str:
        """The contents of all messages, with a blank line between them."""
        return "\n\n".join(message["content"] for message in self.chat)


@dataclass(frozen=True)
class Reply:
    """A model's text, and how it ended. Even a complete reply may be empty, or prose.

    `ending` is "complete"; "cut_off" before the model had finished; "refused" by the model or its host's filter;
    "too_long" when the prompt, or the reply after it, does not fit the model as it is served; or "failed" when a
    working endpoint kept failing on this one request.

    `probabilities` are those of the request's `weigh` words where the reply last began one of them, and sum to 1.
    They are None if it began none, or the model does not tell them.
    """

    text: str
    ending: str = "complete"
    prompt_tokens: int = 0
    reply_tokens: int = 0
    probabilities: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InputError(f"A reply's text must be a string, not {type(self.text).__name__}.")
        check_choice("ending", self.ending, ENDINGS)
        for name in ("prompt_tokens", "reply_tokens"):
            check_number(name, getattr(self, name), at_least=0, whole=True)
            object.__setattr__(self, name, int(getattr(self, name)))
        if self.probabilities is not None:
            if not isinstance(self.probabilities, Mapping):
                raise InputError(f"probabilities must be a dict by word, not {type(self.probabilities).__name__}.")
            for share in self.probabilities.values():
                check_number("Each of probabilities", share, at_least=0, at_most=1)
            object.__setattr__(self, "probabilities", {str(k): float(v) for k, v in self.probabilities.items()})
        if len(self.text) > LONGEST_REPLY:
            object.__setattr__(self, "ending", "cut_off")
        object.__setattr__(self, "text", _encodable(self.text[:LONGEST_REPLY]))

    @property
    def ok(self) -> bool:
        """Whether the model finished what it had to say."""
        return self.ending == "complete"


class ModelError(QuantgenError):
    """A model that cannot answer: a dead endpoint, a wrong key, missing weights, a reply that was never recorded.

    From `Client.ask_all`, `replies` holds what did arrive, in the order of the requests, and None for the rest.
    """

    replies: Sequence[Reply | None] = ()


class BudgetError(ModelError):
    """A request that could pass the cap on calls or tokens, and so was not made."""


Arrivals = Generator[tuple[int, Reply], None, None]


class Model(ABC):
    """A source of replies. `name` identifies it in a record. `follows_grammar` says whether grammars bind it.

    `reply_limit` is a limit in tokens that the user has put in place of each request's `max_tokens`.
    """

    name: str
    follows_grammar: bool = False
    reply_limit: int | None = None

    @abstractmethod
    def generate(self, requests: Sequence[Request]) -> Arrivals:
        """Yield `(position in requests, reply)` as soon as each reply is ready, in any order."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class FunctionModel(Model):
    """A function from a `Request` to text or a `Reply`, as a model: your own client, or a script in a test.

    Where it returns text, tokens are estimated at four characters each.
    """

    def __init__(
        self, function: Callable[[Request], str | Reply], *, name: str | None = None, follows_grammar: bool = False
    ) -> None:
        check_call(function, "A function used as a model is called as function(request)", None)
        self._function = function
        self.name = name or f"function:{getattr(function, '__qualname__', type(function).__qualname__)}"
        self.follows_grammar = follows_grammar

    def generate(self, requests: Sequence[Request]) -> Arrivals:
        for position, request in enumerate(requests):
            try:
                answer = self._function(request)
            except QuantgenError:
                raise
            except Exception as error:
                raise ModelError(f"{self.name} raised {type(error).__name__}: {error}") from error
            if answer is None or isinstance(answer, str):
                answer = with_estimated_tokens(Reply(answer or ""), request)
            if not isinstance(answer, Reply):
                raise ModelError(f"{self.name} must return text or a Reply, not {type(answer).__name__}.")
            yield position, answer


def word_begun(token: str, words: Sequence[str]) -> str | None:
    """The one of `words` that starts with this token, in any case, if only one does."""
    begun = [word for word in words if word.lower().startswith(token.strip().lower())]
    return begun[0] if len(begun) == 1 and token.strip() else None


def word_probabilities(tokens: Iterable[tuple[str, float]], words: Sequence[str]) -> dict[str, float] | None:
    """From the tokens that could come at one place, with their logits. None if they begin none of the words."""
    begun = [(word, logit) for token, logit in tokens if (word := word_begun(token, words)) and math.isfinite(logit)]
    if not begun:
        return None
    top = max(logit for _, logit in begun)
    weights = {word: sum(math.exp(logit - top) for own, logit in begun if own == word) for word in words}
    return {word: weight / sum(weights.values()) for word, weight in weights.items()}


def has_no_answer(reply: Reply) -> bool:
    """Whether a reply is empty, or nothing but thinking."""
    after = reply.text.rpartition("</think>")[2].strip()
    return not after or after.startswith("<think>")


def is_unusable(reply: Reply, max_tokens: int) -> bool:
    """Whether a call was in vain. Text that ends at a short limit was not: the caller chose that limit."""
    return has_no_answer(reply) or not (reply.ok or (reply.ending == "cut_off" and max_tokens < _ROOMY_LIMIT))


def with_estimated_tokens(reply: Reply, request: Request) -> Reply:
    """Fill in the counts that a model did not give, so that a cap on tokens still binds."""
    return replace(
        reply,
        prompt_tokens=reply.prompt_tokens or -(-len(request.text) // _CHARACTERS_PER_TOKEN),
        reply_tokens=reply.reply_tokens or -(-len(reply.text) // _CHARACTERS_PER_TOKEN),
    )


def _checked_messages(messages: object) -> list[dict[str, str]]:
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if not isinstance(messages, Sequence) or not messages:
        raise InputError(f"messages must be text, or a list of at least one message, not {messages!r}.")
    for message in messages:
        if not isinstance(message, Mapping) or not isinstance(message.get("content"), str):
            raise InputError(f'A message must look like {{"role": "user", "content": "text"}}, not {message!r}.')
        check_choice("role", message.get("role"), ROLES)
    return [{"role": message["role"], "content": _encodable(message["content"])} for message in messages]


def _checked_schema(schema: object) -> dict[str, Any] | None:
    if schema is None:
        return None
    if not isinstance(schema, Mapping):
        raise InputError(f"schema must be a JSON Schema as a dictionary, not {schema!r}.")
    try:
        return json.loads(json.dumps(dict(schema)))
    except (TypeError, ValueError) as error:
        raise InputError(f"schema must hold only what JSON can: {error}.") from error


def _encodable(text: str) -> str:
    """JSON can carry half of a surrogate pair, which no file or tokenizer accepts."""
    return text.encode("utf-8", "replace").decode("utf-8")
