"""The way to ask a model: through its record, and within its caps."""

import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from quantgen import storage
from quantgen.errors import InputError, check_number
from quantgen.llm.endpoint import OPENAI_KEY, Endpoint
from quantgen.llm.interface import (
    MOST_UNUSABLE,
    BudgetError,
    FunctionModel,
    Model,
    ModelError,
    Reply,
    Request,
    is_unusable,
)
from quantgen.llm.local import LocalModel
from quantgen.llm.record import Record, Replay, fingerprint

LOCAL = "local"
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_EARLIER_DEFAULT = "Qwen/Qwen3-1.7B"  # a record that it began goes on with it
_OPENAI_URL = "https://api.openai.com/v1"
_ENDPOINT = re.compile(r"(?P<model>.*?)@?(?P<url>[a-z]+://[^#]*)(#(?P<key_variable>.*))?", re.I | re.S)
_SETTINGS = {"timeout": "QUANTGEN_LLM_TIMEOUT", "concurrency": "QUANTGEN_LLM_CONCURRENCY"}
ModelLike = str | os.PathLike[str] | Model | Callable[[Request], str | Reply] | None

# Room for what a chat template adds: its marks around each message, and a system prompt of its own.
_TEMPLATE_TOKENS = 100
_TOKENS_PER_MESSAGE = 10
_THINKS = (
    'A model that reasons needs less thinking or a higher limit: give the server options such as {"reasoning_effort":'
    ' "low"} or {"max_tokens": 32000}, with --llm-options, Endpoint(options=) or QUANTGEN_LLM_OPTIONS.'
)
_ADVICE = {
    "cut_off": f"were cut off before an answer was complete. {_THINKS}",
    "complete": f"were empty. {_THINKS}",
    "too_long": "did not fit the model as it is served. Serve it with a longer context (OLLAMA_CONTEXT_LENGTH, vLLM's"
    " --max-model-len, llama.cpp's --ctx-size), or use another model.",
    "refused": "were refused. Use another model.",
    "failed": "failed. Check the server's log.",
}


def named_model(name: str, options: str | None = None) -> Model:
    """The model that `name` stands for; `Client` lists the forms. `options` are an endpoint's own, as JSON."""
    if match := _ENDPOINT.fullmatch(name):
        return Endpoint(match["model"], match["url"], key_variable=match["key_variable"], **_settings(options))
    if name.startswith("openai:"):
        return _openai(name.removeprefix("openai:"), options)
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or (name and Path(name).expanduser().is_dir()):
        if options:
            raise InputError(f"Options are for a server, and {name} would run in this process. Leave them out.")
        return LocalModel(name)
    if re.fullmatch(r"\w[\w.:-]*", name) and os.environ.get("OPENAI_BASE_URL"):
        return _openai(name, options)
    raise InputError(
        f"{name!r} is not a folder, or the name of a model. Use OWNER/MODEL for a local Hugging Face model,"
        " openai:MODEL, MODEL@URL for another endpoint, or replay."
    )


def _openai(model: str, options: str | None) -> Endpoint:
    """The pair of variables that OpenAI's own client reads. A server of the user's own may need no key."""
    url = os.environ.get("OPENAI_BASE_URL")
    keyless = url and not os.environ.get(OPENAI_KEY)
    return Endpoint(model, url or _OPENAI_URL, key_variable=None if keyless else OPENAI_KEY, **_settings(options))


def _settings(options: str | None) -> dict[str, Any]:
    settings = {}
    if text := options or os.environ.get("QUANTGEN_LLM_OPTIONS"):
        try:
            settings["options"] = json.loads(text)
        except ValueError as error:
            source = "--llm-options" if options else "QUANTGEN_LLM_OPTIONS"
            raise InputError(f'{source} must be JSON, as in \'{{"reasoning_effort": "low"}}\' ({error}).') from None
    for option, variable in _SETTINGS.items():
        if value := os.environ.get(variable):
            if not value.isdecimal() or int(value) < 1:
                raise InputError(f"{variable} must be a whole number of at least 1, not {value!r}.")
            settings[option] = int(value)
    return settings


@dataclass(frozen=True)
class Usage:
    """The distinct requests that a client has answered, and their tokens. `replayed` of them came from its record."""

    calls: int = 0
    replayed: int = 0
    prompt_tokens: int = 0
    reply_tokens: int = 0

    @property
    def tokens(self) -> int:
        """Tokens of prompts and replies together."""
        return self.prompt_tokens + self.reply_tokens


class Client:
    """A language model with a record and a budget.

    `llm` is a `Model`, a function from a `Request` to text, or a name:

        None                              the name in QUANTGEN_LLM, else the default local model
        "local"                           the default local model
        "owner/model", or a folder        a local Hugging Face model, or a LoRA adapter for one
        "openai:MODEL"                    OpenAI, or OPENAI_BASE_URL, with the key in OPENAI_API_KEY
        "MODEL@http://host:8000/v1"       any OpenAI-compatible endpoint, without a key
        "MODEL@https://host/v1#VARIABLE"  the same, with the key in that environment variable
        "replay"                          only what `record` holds

    Nothing is loaded or called until a request is missing from the record.

    `record` is a file of JSON lines. Each reply is written to it as it arrives, and an equal request to the same model
    is answered from it, so a seeded run resumes or replays by being run again.

    `max_calls` and `max_tokens` (prompts and replies) cap the whole run: replayed calls count, though they are never
    refused. A request that could pass a cap is not made, and raises `BudgetError`.

    Twenty unusable replies in a row raise `ModelError`. They, and any that was too long for the server, are asked for
    again by the next run, since a setting may have changed.
    """

    def __init__(
        self,
        llm: ModelLike = None,
        *,
        record: str | os.PathLike[str] | None = None,
        max_calls: int | None = None,
        max_tokens: int | None = None,
    ) -> None:
        for name, cap in (("max_calls", max_calls), ("max_tokens", max_tokens)):
            if cap is not None:
                check_number(name, cap, at_least=0, whole=True)
        self.max_calls, self.max_tokens = max_calls, max_tokens
        self._record = Record(None if record is None else storage.as_path(record, "record"))
        self.model = _as_model(llm, self._record)
        self.usage = Usage()
        self._answered: dict[bytes, Reply] = {}
        self._unusable: list[bytes] = []
        self._unrecorded: list[tuple[Request, Reply]] = []
        self._works = False

    def ask(self, request: Request | str) -> Reply:
        """Answer one request. `ask_all` is much faster for several."""
        return self.ask_all([request])[0]

    def ask_all(
        self, requests: Iterable[Request | str], *, on_reply: Callable[[Reply], object] | None = None
    ) -> list[Reply]:
        """Answer the requests side by side, and return the replies in their order.

        `on_reply` is called once for each distinct request as its reply becomes known, for a progress bar.
        A `ModelError` carries the replies that arrived before it, which are recorded too.
        """
        if isinstance(requests, str | Request):
            raise InputError("ask_all takes a list of requests. Use ask for one.")
        asked = [request if isinstance(request, Request) else Request(request) for request in requests]
        keys = [fingerprint(self.model.name, request.identity) for request in asked]
        try:
            self._answer(dict(zip(keys, asked, strict=True)), on_reply or (lambda reply: None))
        except ModelError as error:
            if len(self._unusable) >= MOST_UNUSABLE:
                for key in self._unusable:
                    del self._answered[key]
                    self._record.replies.pop(key, None)
                self._unusable = []
            error.replies = [self._answered.get(key) for key in keys]
            raise
        return [self._answered[key] for key in keys]

    def recorded(self, request: Request) -> Reply | None:
        """The reply that the record holds for this request, if any. Nothing is called or counted."""
        return self._record.replies.get(fingerprint(self.model.name, request.identity))

    def __repr__(self) -> str:
        return f"Client({self.model.name!r}: {self.usage.calls:,} calls, {self.usage.tokens:,} tokens)"

    def _answer(self, requests: dict[bytes, Request], on_reply: Callable[[Reply], object]) -> None:
        for key in requests:
            if reply := self._answered.get(key) or self._record.replies.get(key):
                self._works |= reply.ok
                on_reply(self._count(key, reply, replayed=True))
        while waiting := [key for key in requests if key not in self._answered]:
            batch = waiting[: self._affordable([requests[key] for key in waiting])]
            self._call([(key, requests[key]) for key in batch], on_reply)
            if any(key not in self._answered for key in batch):
                raise ModelError(f"{self.model.name} must yield one reply for each request, and left some out.")

    def _call(self, batch: list[tuple[bytes, Request]], on_reply: Callable[[Reply], object]) -> None:
        def keep(position: int, reply: Reply) -> Reply:
            key, request = batch[position]
            self._works |= reply.ending != "too_long"
            # Until some request has fitted, "too long" tells of the server and not of a prompt.
            self._unrecorded.append((request, reply))
            while self._works and self._unrecorded:
                self._record.add(self.model, *self._unrecorded.pop(0))
            if is_unusable(reply, request.max_tokens):
                self._unusable.append(key)
            else:
                self._unusable = []
            return self._count(key, reply, replayed=False)

        if not isinstance(self.model, Replay):
            self._record.prepare()
        with closing(self.model.generate([request for _, request in batch])) as arrivals:
            try:
                for arrival in arrivals:
                    on_reply(keep(*arrival))
                    if len(self._unusable) >= MOST_UNUSABLE:
                        raise self._in_vain()
            except KeyboardInterrupt as interrupt:
                # Wherever Ctrl-C landed, the model may hand over replies that are paid for before it passes it on.
                for arrival in itertools.chain([arrivals.throw(interrupt)], arrivals):
                    keep(*arrival)
                raise

    def _in_vain(self) -> ModelError:
        """The error for the latest replies, which were all unusable."""
        ending, count = Counter(self._answered[key].ending for key in self._unusable).most_common(1)[0]
        return ModelError(
            f"{self.model.name} gave {len(self._unusable)} unusable replies in a row: {count} {_ADVICE[ending]}"
        )

    def _count(self, key: bytes, reply: Reply, *, replayed: bool) -> Reply:
        if key not in self._answered:
            self._answered[key] = reply
            self.usage = replace(
                self.usage,
                calls=self.usage.calls + 1,
                replayed=self.usage.replayed + replayed,
                prompt_tokens=self.usage.prompt_tokens + reply.prompt_tokens,
                reply_tokens=self.usage.reply_tokens + reply.reply_tokens,
            )
        return reply

    def _affordable(self, requests: list[Request]) -> int:
        """How many of the first requests fit within the caps even at their longest."""
        if self.max_calls is not None:
            if self.usage.calls >= self.max_calls:
                raise BudgetError(f"The cap of {self.max_calls:,} calls is reached. Raise it to go on.")
            requests = requests[: self.max_calls - self.usage.calls]
        if self.max_tokens is None:
            return len(requests)
        left = self.max_tokens - self.usage.tokens
        if self.model.reply_limit:
            requests = [replace(request, max_tokens=self.model.reply_limit) for request in requests]
        if _most_tokens(requests[0]) > left:
            raise BudgetError(
                f"The cap of {self.max_tokens:,} tokens is reached: {self.usage.tokens:,} are used, and the next call"
                f" could take {_most_tokens(requests[0]):,}. Raise it to go on."
            )
        for count, request in enumerate(requests):
            left -= _most_tokens(request)
            if left < 0:
                return count
        return len(requests)


def _most_tokens(request: Request) -> int:
    """A bound that needs no tokenizer, since a token holds at least one byte."""
    prompt = len(request.text.encode()) + (len(str(request.schema)) if request.schema else 0)
    return prompt + _TEMPLATE_TOKENS + _TOKENS_PER_MESSAGE * len(request.messages) + request.max_tokens


def _as_model(model: ModelLike, record: Record) -> Model:
    model = os.environ.get("QUANTGEN_LLM") or LOCAL if model is None else model
    if model == LOCAL:
        model = _EARLIER_DEFAULT if record.last_model and record.last_model[0] == _EARLIER_DEFAULT else DEFAULT_MODEL
    if isinstance(model, Model):
        return model
    if model == "replay":
        return Replay(record)
    if isinstance(model, str | os.PathLike):
        return named_model(os.fspath(model))
    if callable(model):
        return FunctionModel(model)
    raise InputError(f"A language model is a name, a folder, a function or a Model, not {type(model).__name__}.")
