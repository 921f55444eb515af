"""A model behind an OpenAI-compatible server: many calls at once, each tried again while its failure may pass."""

import itertools
import json
import os
import queue
import re
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from quantgen.errors import InputError, check_number, require
from quantgen.llm.completions import (
    explanation,
    is_rate_limit,
    parse_completion,
    rejected_prompt,
    wants_shorter_reply,
)
from quantgen.llm.interface import Arrivals, Model, ModelError, Reply, Request, with_estimated_tokens

OPENAI_KEY = "OPENAI_API_KEY"
_LARGEST_BODY = 2**23  # bytes
_LONGEST_CAUSE = 400  # characters
_CONNECT_TIMEOUT = 10
# Shorter keys are the placeholders that local servers take, such as "ollama", and may be words of a reply.
_SHORTEST_SECRET = 8
# Servers differ in which of these they take. One that is named in a complaint is left out from then on.
_OPTIONAL = ("max_tokens", "temperature", "seed", "response_format")
_RIVAL_TOKENS = 5  # told for each token of a reply. More would swell a long one past the largest body
_LOWEST_LIMIT = 128  # tokens of a reply
_MALFORMED = 520  # the status that stands for an answer which is no chat completion
_RATE_LIMIT_WAIT = 15_000  # ms, so that the default retries outlast a limit that is counted by the minute


class Fault(Exception):
    """A failure that outlasted the retries. `status` is None if the server said nothing."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status


@dataclass
class Lessons:
    """What a server's complaints have taught: options that it lacks, and reply limits for prompts of some lengths."""

    unsupported: set[str] = field(default_factory=set)
    limits: list[tuple[int, int]] = field(default_factory=list)


class Connection:
    """An `openai` client for one model at one URL, which threads can share."""

    def __init__(
        self,
        model: str,
        url: str,
        key_variable: str | None,
        timeout: float,
        retries: int,
        extra: Mapping[str, Any],
        lessons: Lessons,
    ) -> None:
        self.stopping = threading.Event()
        self._openai = openai = require("openai", extra="llm")
        self._model, self._url, self._key_variable, self._timeout = model, url, key_variable, timeout
        self._too_slow = f"no answer within the time-out of {timeout:g} s"
        self._key = _read_key(key_variable)
        self._extra, self._unsupported, self._limits = extra, lessons.unsupported, lessons.limits
        withheld = [] if self._key else ["Authorization"]
        if key_variable != OPENAI_KEY:
            # The client adds these from the environment, where they were put for another host.
            custom = [
                line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
            ]
            withheld += ["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)]
        self._headers = {
            name: openai.Omit() for name in withheld if not (self._key and name.lower() == "authorization")
        }
        if self._key:
            self._headers["Authorization"] = f"Bearer {self._key}"
        on_this_machine = urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
        http = openai.DefaultHttpxClient(follow_redirects=False, trust_env=not on_this_machine)
        http.send = partial(self._attempt, http.send)
        self._client = openai.OpenAI(
            base_url=url,
            api_key=self._key or "none",  # given None, it would look for OpenAI's key
            timeout=openai.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT)),
            max_retries=retries,
            http_client=http,
        )

    def ask(self, request: Request) -> Reply:
        """Raises `Fault` where a later run may succeed, and `ModelError` where none will."""
        size = len(request.text)
        limit = min([request.max_tokens, *(limit for shorter, limit in tuple(self._limits) if shorter <= size)])
        reply = self._ask(request, limit)
        return with_estimated_tokens(reply, request) if reply.text or reply.ending in ("complete", "cut_off") else reply

    def _ask(self, request: Request, limit: int, *, lowered: bool = False) -> Reply:
        options = self._options(request, limit)
        status, headers, body = self._post(options)
        if status == 200:
            reply = parse_completion(body, request.text, limit, request.weigh)
            if reply is None:  # only one too large to be read whole gets this far
                return Reply("", "cut_off", 0, limit)
            if lowered:
                self._limits.append((len(request.text), limit))
            no_room = reply.ending == "cut_off" and limit < request.max_tokens
            return replace(reply, text=self._redacted(reply.text), ending="too_long" if no_room else reply.ending)
        said = self._redacted(explanation(body))[:_LONGEST_CAUSE]
        if limit > _LOWEST_LIMIT and wants_shorter_reply(status, said, limit):
            return self._ask(request, max(limit // 2, _LOWEST_LIMIT), lowered=True)
        if rejection := rejected_prompt(status, body):
            return rejection
        if status in (400, 422) and (unsupported := _complained_of(options, said)):
            self._unsupported.add(unsupported)
            return self._ask(request, limit, lowered=lowered)
        if status in (400, 403, 422, 501) and "logprobs" in options:  # hosts refuse these in many ways
            self._unsupported.add("logprobs")
            return self._ask(request, limit, lowered=lowered)
        if status == _MALFORMED:
            raise Fault(f"its answer was not a chat completion: {said}", status)
        if (status in (408, 409, 413, 429) or status >= 500) and b"insufficient_quota" not in body:
            wait = f" (Retry-After: {headers['retry-after']})" if "retry-after" in headers else ""
            raise Fault(f"it answered {status}: {said}{self._redacted(wait)[:60]}", status)
        raise ModelError(self._advice(status, said))

    def close(self) -> None:
        """Close the sockets."""
        self.stopping.set()
        self._client.close()

    def _options(self, request: Request, limit: int) -> dict[str, Any]:
        options: dict[str, Any] = {"temperature": request.temperature, "seed": request.seed % 2**31}
        if request.schema is not None:
            schema = {"name": "reply", "schema": request.schema}
            options["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.weigh and "logprobs" not in self._unsupported | self._extra.keys():
            options |= {"logprobs": True, "top_logprobs": _RIVAL_TOKENS}
        options["max_completion_tokens" if "max_tokens" in self._unsupported else "max_tokens"] = limit
        supported = {name: options[name] for name in options if name not in self._unsupported | self._extra.keys()}
        return {"model": self._model, "messages": request.chat, **supported}

    def _post(self, options: dict[str, Any]) -> tuple[int, Any, bytes]:
        """The status, headers and body of the last attempt."""
        create = self._client.chat.completions.with_raw_response.create
        extra = {name: value for name, value in self._extra.items() if value is not None}
        try:
            response = create(**options, extra_headers=self._headers, extra_body=extra).http_response
        except self._openai.APIStatusError as error:
            response = error.response
        except self._openai.APIConnectionError as error:
            cause = error.__cause__ or error
            if "Timeout" in type(cause).__name__ and "Connect" not in type(cause).__name__:
                raise Fault(f"it gave {self._too_slow}") from None
            words = self._redacted(f"{type(cause).__name__}: {cause}")[:_LONGEST_CAUSE]
            raise Fault(f"the connection failed ({words})") from None
        return response.status_code, response.headers, response.content

    def _attempt(self, send: Callable[..., Any], request: Any, **options: Any) -> Any:
        """One exchange, within limits of time and size.

        The client decides on a retry by the status and headers, so these are made to say what only the body shows.
        """
        if self.stopping.is_set():
            raise ModelError("The run has stopped.")
        deadline = time.monotonic() + self._timeout  # the client's own time-out starts again with each byte
        with closing(send(request, **options | {"stream": True})) as response:
            status, read = response.status_code, bytearray()
            for chunk in response.iter_bytes():
                read += chunk
                if time.monotonic() > deadline:
                    status, read = 408, bytearray(self._too_slow.encode())
                    break
                if len(read) > _LARGEST_BODY:
                    break
        body, headers = bytes(read), {name: value for name, value in response.headers.items() if "retry-after" in name}
        if status == 200 and len(body) <= _LARGEST_BODY and parse_completion(body, "", 0) is None:
            status = _MALFORMED
        if status in (413, 429):
            headers = headers or {"retry-after-ms": str(_RATE_LIMIT_WAIT)}
            headers["x-should-retry"] = str(is_rate_limit(status, body)).lower()
        return type(response)(status, headers=headers, content=body, request=request)

    def _advice(self, status: int, said: str) -> str:
        if status == 401 and self._key:
            # Its explanation is left out, since some servers quote part of the key.
            return f"{self._url} refused the key in {self._key_variable} (401). Set that variable to a valid key."
        if status == 401:
            return (
                f"{self._url} needs a key (401), and none was sent. Set {OPENAI_KEY} for openai:MODEL, or name the"
                " variable that holds the key: MODEL@URL#VARIABLE."
            )
        advice = {
            403: f"Check that the key may use {self._model}.",
            404: f"Check the model's name ({self._model}) and the URL, which usually ends in /v1.",
            402: "Check the account's credit.",
            429: "Check the account's credit.",
        }.get(status, "Redirects are not followed: give the final URL." if status < 400 else "Check its settings.")
        return f"{self._url} answered {status}: {said.rstrip('.')}. {advice}"

    def _redacted(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text


def _complained_of(options: dict[str, Any], said: str) -> str | None:
    named = [name for name in _OPTIONAL if name in options and name in said]
    # A complaint about the size of max_tokens is not one about its name.
    return next((name for name in named if name != "max_tokens" or "max_completion_tokens" in said), None)


def _read_key(variable: str | None) -> str:
    if variable is None:
        return ""
    key = os.environ.get(variable, "").strip()
    if not key:
        raise ModelError(f"The environment variable {variable} is not set. Put the endpoint's key in it.")
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise ModelError(f"{variable} holds spaces or other characters that no key has. Copy the key again.")
    return key


_GRACE = 20  # seconds to wait for calls under way when a run stops
_MOST_FAILED_IN_A_ROW = 3
_PROBE = Request("Hello", max_tokens=16)


class Endpoint(Model):
    """A model at an OpenAI-compatible `url`, such as "http://localhost:11434/v1": hosted, vLLM, Ollama or llama.cpp.

    `key_variable` names the environment variable that holds the key; without it no key is sent. `concurrency` calls
    run at once. An attempt may take `timeout` seconds. After a time-out, a lost connection, a rate limit, a server
    error or a malformed answer the `openai` client makes it again, up to `retries` times.

    `options` are the server's own, such as `{"reasoning_effort": "low"}`, and are sent with every request. They replace
    a request's `temperature`, `seed` or `max_tokens`, and None leaves one out. In a record they are part of the name.
    """

    def __init__(
        self,
        name: str,
        url: str,
        *,
        key_variable: str | None = None,
        concurrency: int = 8,
        timeout: float = 120,
        retries: int = 5,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        check_number("concurrency", concurrency, at_least=1, whole=True)
        check_number("timeout", timeout, above=0)
        check_number("retries", retries, at_least=0, whole=True)
        if not isinstance(name, str) or not name.strip():
            raise InputError("An endpoint needs the name of a model: MODEL@URL, or openai:MODEL.")
        if key_variable is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", str(key_variable)):
            raise InputError("Give the name of the environment variable that holds the key, in capitals, not the key.")
        # Without the port, so that a record outlives a server that is started again on another.
        self.name = f"{name}@{_host(url)}"
        self._options, self._lessons = _checked_options({} if options is None else options), Lessons()
        if self._options:
            self.name += f" {json.dumps(self._options)}"
        for option in ("max_tokens", "max_completion_tokens"):
            if option in self._options:
                self.reply_limit = self._options.pop(option)
                check_number(option, self.reply_limit, at_least=1, whole=True)
        self._model, self._url, self._key_variable = name, url.rstrip("/"), key_variable
        self._concurrency, self._timeout, self._retries = concurrency, timeout, retries
        self._failed_in_a_row = 0

    def generate(self, requests: Sequence[Request]) -> Arrivals:
        connection = Connection(
            self._model, self._url, self._key_variable, self._timeout, self._retries, self._options, self._lessons
        )
        outcomes: queue.SimpleQueue[tuple[int, Reply | Exception]] = queue.SimpleQueue()
        waiting = enumerate(requests)
        under_way: set[int] = set()

        def call(position: int, request: Request) -> None:
            try:
                outcomes.put((position, self._reply(connection, request)))
            except Exception as error:
                outcomes.put((position, error))

        try:
            while True:
                # Not `parallel.imap`: that yields in order, has a thread per core, and cannot be left with Ctrl-C.
                for position, request in itertools.islice(waiting, self._concurrency - len(under_way)):
                    under_way.add(position)
                    threading.Thread(target=call, args=(position, request), daemon=True).start()
                if not under_way:
                    return
                position, outcome = outcomes.get()
                under_way.remove(position)
                if isinstance(outcome, Exception):
                    raise outcome
                yield position, outcome
        except (Exception, KeyboardInterrupt) as reason:
            # Calls under way are paid for, so their replies are still handed over to be recorded.
            connection.stopping.set()
            if under_way and isinstance(reason, KeyboardInterrupt):
                print(f"Waiting up to {_GRACE} s for calls under way. Ctrl-C gives them up.", file=sys.stderr)
            deadline = time.monotonic() + _GRACE
            with suppress(queue.Empty):
                for _ in under_way:
                    position, outcome = outcomes.get(timeout=max(0, deadline - time.monotonic()))
                    if isinstance(outcome, Reply):
                        yield position, outcome
            raise
        finally:
            connection.close()

    def _reply(self, connection: Connection, request: Request) -> Reply:
        try:
            reply = connection.ask(replace(request, max_tokens=self.reply_limit or request.max_tokens))
        except Fault as fault:
            # One prompt that breaks a working server must not stop the run again each time it is resumed.
            if fault.status in (_MALFORMED, 500) and self._failed_in_a_row < _MOST_FAILED_IN_A_ROW:
                with suppress(Fault):
                    connection.ask(_PROBE)
                    self._failed_in_a_row += 1
                    return Reply("", "failed")
            raise ModelError(
                f"{self._url} failed, with retries={self._retries}: {str(fault).rstrip('.')}."
                " Check that the server is up and not overloaded, then run again."
            ) from None
        self._failed_in_a_row = 0
        return reply


def _checked_options(options: object) -> dict[str, Any]:
    """A plain copy, in an order that does not depend on how they were given."""
    if not isinstance(options, Mapping):
        raise InputError(f'A server\'s options look like {{"reasoning_effort": "low"}}, not {type(options).__name__}.')
    if fixed := [name for name in ("model", "messages", "stream", "n") if name in options]:
        raise InputError(f"A server's options cannot set {fixed[0]!r}, on which each call relies.")
    try:
        return json.loads(json.dumps(dict(sorted(options.items())), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"A server's options must hold only what JSON can: {error}.") from error


def _host(url: object) -> str:
    """The host of a usable URL. No message repeats the URL, which may hold a secret."""
    if not isinstance(url, str) or re.search(r"//[^/]*@|[?#]", url):
        raise InputError("An endpoint's URL is text without a password or query. Keys come from the environment.")
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.hostname
    raise InputError("An endpoint's URL looks like http://localhost:8000/v1 or https://example.com/v1.")
