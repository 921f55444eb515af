"""What an OpenAI-compatible server's answer means: a reply, a reason to try again, or a reason to stop."""

import json
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from quantgen.llm.interface import Reply, word_begun, word_probabilities

# Any other reason, such as "length" or "abort", is no finished reply.
_ENDINGS = dict.fromkeys(["", "stop", "stop_sequence", "end_turn", "eos", "eos_token"], "complete")
_ENDINGS |= dict.fromkeys(["content_filter", "refusal", "safety", "recitation", "sensitive"], "refused")
_TOO_LONG = re.compile(r"context[ _](length|size|window)|maximum model length|(prompt|input) is too long", re.I)
_REPLY_LIMIT = re.compile(
    r"max_?\w*tokens.{0,80}(too large|at most|less than|greater than|larger than|<=|exceed|range|maximum)\D*\d"
    r"|max_?\w*tokens\W+\d+ > \d",
    re.I,
)
_RATE = re.compile(r"rate[ _]limit|per (min|hour|day)|\b[TR]P[MD]\b", re.I)
_SMALLEST_CONTEXT = 250  # tokens. A count below it is made up by a gateway, not left by a cut
_FILTERED = re.compile(r"content[ _](filter|policy|management)|invalid_prompt", re.I)


def parse_completion(body: bytes, prompt: str, limit: int, weigh: Sequence[str] = ()) -> Reply | None:
    """The reply in the body of a response to `prompt`, or None if it holds none. Token counts that it lacks are 0."""
    try:
        completion = json.loads(body)
        choice = completion["choices"][0]
        message = choice.get("message") or {}
        text = message.get("content") or ""
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        reason, usage = (choice.get("finish_reason") or "").lower(), completion.get("usage")
        ending = "refused" if message.get("refusal") else _ENDINGS.get(reason, "cut_off")
        if (message or ending != "complete") and reason != "error":
            read, written = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
            if _was_cut_short(prompt, read, usage):
                return Reply("", "too_long", read, written)
            if ending == "cut_off" and 0 < written < limit and (read + written) % 512 == 0:
                ending = "too_long"  # the server's context ran out
            if not reason and ending == "complete" and written >= limit:
                ending = "cut_off"
            return Reply(message.get("refusal") or text, ending, read, written, _probabilities(choice, weigh))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return None


def rejected_prompt(status: int, body: bytes) -> Reply | None:
    """The reply that stands for an error which is about this prompt alone."""
    text = body.decode(errors="replace")
    if (status == 413 and not _RATE.search(text)) or (status in (400, 422) and _TOO_LONG.search(text)):
        return Reply("", "too_long")
    return Reply("", "refused") if status == 400 and _FILTERED.search(text) else None


def wants_shorter_reply(status: int, said: str, limit: int) -> bool:
    """Whether an error may go away with a lower `limit` on the reply, which servers count with the prompt."""
    if status in (413, 429):
        # More than a whole minute's allowance, which no wait would mend.
        sizes = re.search(r"Limit:? (\d+), Requested:? ~?(\d+)", said, re.I)
        return bool(sizes and 0 < int(sizes[2]) - int(sizes[1]) < limit)
    context = re.search(r"context (?:length|size|window) (?:is|of) (?:only )?(\d+)", said, re.I)
    if context and int(context[1]) < _SMALLEST_CONTEXT:
        return False
    return status in (400, 422) and bool(_TOO_LONG.search(said) or _REPLY_LIMIT.search(said))


def is_rate_limit(status: int, body: bytes) -> bool:
    """Whether a 413 or 429 may pass with time: it is about neither the prompt's size nor the account's credit."""
    too_large = rejected_prompt(status, body) or wants_shorter_reply(status, explanation(body), sys.maxsize)
    return not too_large and b"insufficient_quota" not in body


def explanation(body: bytes) -> str:
    """The message in an error's body, on one printable line."""
    found: Any = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        found = json.loads(found)
    for name in ("error", "detail", "message"):
        if isinstance(found, dict) and name in found:
            found = found[name]
    return " ".join("".join(c if c.isprintable() else " " for c in str(found)).split()) or "nothing"


def _probabilities(choice: Any, words: Sequence[str]) -> dict[str, float] | None:
    """A reply is worth having without them, so any that cannot be read are left out."""
    with suppress(LookupError, TypeError, AttributeError, OverflowError):
        place = [each for each in choice["logprobs"]["content"] if word_begun(each["token"], words)][-1]
        return word_probabilities(((each["token"], each["logprob"]) for each in place["top_logprobs"]), words)
    return None


def _was_cut_short(prompt: str, read: int, usage: Any) -> bool:
    """Whether the server counted too few tokens for the whole prompt. Ollama drops what does not fit, and goes on."""
    if read < _SMALLEST_CONTEXT:
        return False
    # Tokenizers hardly ever join words, or more than three digits. Some servers count their cache apart.
    words = len(re.findall(r"[^\W\d_]+|\d{1,3}", prompt))
    cached = _count(usage.get("prompt_tokens_details"), "cached_tokens") + _count(usage, "cache_read_input_tokens")
    # What it keeps is a whole context, or half of one and a few tokens more. Then punctuation counts too.
    is_round = read >= 1000 and (read + 1) % 512 <= 4
    return read + cached < (words + len(re.findall(r"\w[.,;:]\s", prompt)) if is_round else 0.9 * words)


def _count(usage: object, name: str) -> int:
    count = usage.get(name) if isinstance(usage, dict) else None
    return count if type(count) is int and count > 0 else 0
