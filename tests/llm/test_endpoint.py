"""The HTTP client against a loopback server that misbehaves to order."""

import json
import logging
import os
import signal
import socket
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from quantgen.errors import InputError
from quantgen.llm import BudgetError, Client, Endpoint, ModelError, Reply, Request

KEY = "sk-test-0123456789abcdef"


def completion(content="fine", finish="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}


def error(status, message="trouble", headers=None, **details):
    return status, {"error": {"message": message, **details}}, headers or {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.prompt = self.body["messages"][-1]["content"]
        self.server.calls.append(self)
        answer = self.server.script.pop(0) if self.server.script else self.server.usual
        answer = answer(self) if callable(answer) else answer
        if answer is None:
            return
        status, body, *headers = answer
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **dict(*headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    """Gives the answers in `script`, and then the `usual` one. An answer may be a function of the call."""

    request_queue_size = 32

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.calls, self.script, self.usual = [], [], lambda call: completion(call.prompt.upper())
        self.released = threading.Event()

    def client(self, record=None, **options):
        return Client(Endpoint("tiny", self.url, **options), record=record)

    def handle_error(self, *arguments):
        """A client that has given up is no error."""


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The client's sleeps, which are not slept."""
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    return waits


@pytest.fixture(autouse=True)
def keyless(monkeypatch):
    for variable in [name for name in os.environ if name.startswith(("OPENAI_", "QUANTGEN_LLM"))]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("TEST_KEY", KEY)


@pytest.fixture
def server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def hang(call):
    call.server.released.wait(60)


def trickle(call):
    call.send_response(200)
    call.end_headers()
    while not call.server.released.wait(0.02):
        call.wfile.write(b" ")


def test_a_request_is_sent_whole(server):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}]
    request = Request(chat, max_tokens=9, temperature=0.5, seed=2**40 + 4, schema={"type": "object"})
    assert Client(f"tiny@{server.url}#TEST_KEY").ask(request) == Reply("HI", "complete", 7, 3)
    (call,) = server.calls
    assert (call.path, call.headers["Authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert call.body.pop("response_format")["json_schema"]["schema"] == {"type": "object"}
    assert call.body == {"model": "tiny", "messages": chat, "max_tokens": 9, "temperature": 0.5, "seed": 4}


def test_calls_run_side_by_side_up_to_the_limit(server, monkeypatch):
    together, inside, most = threading.Barrier(4, timeout=30), set(), []

    def meet(call):
        inside.add(call)
        most.append(len(inside))
        together.wait()
        inside.remove(call)
        return completion(call.prompt)

    server.usual = meet
    monkeypatch.setenv("QUANTGEN_LLM_CONCURRENCY", "4")
    prompts = [str(number) for number in range(12)]
    assert [reply.text for reply in Client(f"tiny@{server.url}").ask_all(prompts)] == prompts
    assert max(most) == 4
    monkeypatch.setenv("QUANTGEN_LLM_CONCURRENCY", "many")
    with pytest.raises(InputError, match="QUANTGEN_LLM_CONCURRENCY"):
        Client(f"tiny@{server.url}")


FAULTS = {
    "429": error(429),
    "500": error(500),
    "gateway page": (502, b"<html>Bad gateway</html>"),
    "malformed JSON": (200, b'{"choices": [{"mess'),
    "not UTF-8": (200, b"\xff\xfe\x00\x01\x80"),
    "deeply nested": (200, b"[" * 100_000),
    "no choices": (200, {"choices": []}),
    "no message": (200, {"choices": [{}]}),
    "content is a number": completion(5),
    "error with status 200": error(200),
    "dropped connection": lambda call: None,
    "short body": (200, b"{", {"Content-Length": 99}),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_tried_again_and_a_lasting_one_stops_the_run(server, fault):
    server.script = [FAULTS[fault]] * 2
    client = server.client(retries=2)
    assert client.ask("a").text == "A"
    assert len(server.calls) == 3
    server.usual = FAULTS[fault]
    with pytest.raises(ModelError, match=f"{server.url} failed, with retries=2"):
        client.ask("b")
    assert [call.prompt for call in server.calls].count("b") == 3


@pytest.mark.parametrize("fault", [hang, trickle])
def test_a_slow_answer_times_out(server, fault):
    server.script = [fault]
    assert server.client(timeout=0.3, retries=20).ask("a").text == "A"
    server.usual = fault
    with pytest.raises(ModelError, match="time-out of 0.3 s"):
        server.client(timeout=0.3, retries=0).ask("a")


def test_waits_double_and_obey_retry_after_or_outlast_a_rate_limit(server, waits):
    server.script = [error(503), error(503), error(429), error(429, headers={"Retry-After": "50"})]
    assert server.client().ask("a").text == "A"
    assert 0.375 <= waits[0] <= 0.5 and 0.75 <= waits[1] <= 1
    assert waits[2:] == pytest.approx([15, 50], abs=0.5)


@pytest.mark.parametrize(
    ("answer", "text", "ending"),
    [
        (completion("half", "length"), "half", "cut_off"),
        (completion(None, refusal="I cannot."), "I cannot.", "refused"),
        (completion(None, "content_filter"), "", "refused"),
        (error(400, code="content_filter"), "", "refused"),
        (completion("half", "abort"), "half", "cut_off"),
        (completion(None), "", "complete"),
        (completion([{"type": "thinking"}, {"type": "text", "text": "parts"}]), "parts", "complete"),
        (completion("\ud83d"), "?", "complete"),
        (lambda call: completion("x" * 10**6), "x" * 200_000, "cut_off"),
        (lambda call: completion("x" * 10**7), "", "cut_off"),
    ],
    ids=["cut", "refusal", "filter", "filtered prompt", "abort", "empty", "parts", "surrogate", "large", "enormous"],
)
def test_an_unusable_reply_is_labelled_and_not_asked_for_again(server, tmp_path, answer, text, ending):
    server.usual = answer
    for _ in range(2):
        reply = server.client(tmp_path / "calls.jsonl").ask("a")
        assert (reply.text, reply.ending, len(server.calls)) == (text, ending, 1)


def test_the_caps_bind_even_without_counts_from_the_server(server):
    server.usual = (200, {"choices": [{"message": {"content": "x" * 400}}], "usage": None})
    requests = [Request("a", max_tokens=100, seed=seed) for seed in range(50)]
    for cap, calls in [({"max_calls": 5}, 5), ({"max_tokens": 1000}, 8)]:
        server.calls.clear()
        with pytest.raises(BudgetError):
            Client(f"tiny@{server.url}", **cap).ask_all(requests)
        assert len(server.calls) == calls


def test_options_that_a_server_lacks_are_left_out(server):
    server.script = [
        error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        error(400, "Unsupported value: 'temperature'"),
    ]
    server.client(concurrency=1).ask_all(["a", "b"])
    assert [set(call.body) for call in server.calls[2:]] == [{"model", "messages", "seed", "max_completion_tokens"}] * 2


def test_one_prompt_that_breaks_a_working_server_does_not_stop_the_run_but_many_do(server):
    server.usual = lambda call: error(500) if "poison" in call.prompt else completion()
    client = server.client(concurrency=1, retries=1)
    assert [reply.ending for reply in client.ask_all(["poison", "a"])] == ["failed", "complete"]
    with pytest.raises(ModelError, match="answered 500"):
        client.ask_all([f"poison {number}" for number in range(4)])


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (error(401), "refused the key in TEST_KEY"),
        (error(403, "Not in your region."), "Not in your region. Check that the key may use tiny"),
        (error(404), "ends in /v1"),
        (error(400, "max_tokens is too large"), "400: max_tokens is too large"),
        (error(429, code="insufficient_quota"), "credit"),
        (error(429, headers={"Retry-After": "86400"}), "Retry-After: 86400"),
        (error(307, headers={"Location": "/elsewhere"}), "Redirects are not followed"),
    ],
    ids=["401", "403", "404", "400", "quota", "tomorrow", "redirect"],
)
def test_a_hopeless_error_stops_at_once_and_the_run_resumes(server, tmp_path, answer, message):
    server.script = [completion("paid"), answer]
    with pytest.raises(ModelError, match=message) as caught:
        server.client(tmp_path / "calls.jsonl", key_variable="TEST_KEY", concurrency=1).ask_all(list("abc"))
    assert [reply and reply.text for reply in caught.value.replies] == ["paid", None, None]
    replies = server.client(tmp_path / "calls.jsonl", concurrency=1).ask_all(list("abc"))
    assert [reply.text for reply in replies] == ["paid", "B", "C"]
    assert [call.prompt for call in server.calls] == list("abbc")


def test_a_dead_endpoint_is_named():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=f"{url} failed, with retries=1.*Check that the server is up"):
            Client(Endpoint("tiny", url, retries=1, timeout=1)).ask("a")


@pytest.mark.parametrize("cause", ["error", "signal", "interrupt in a callback"])
def test_calls_under_way_are_recorded_when_a_run_stops(server, tmp_path, monkeypatch, cause):
    both, stopped = threading.Barrier(2, timeout=30), []
    reply = Endpoint._reply
    monkeypatch.setattr(Endpoint, "_reply", lambda *given: stopped.append(given[1].stopping) or reply(*given))

    def answer(call):
        both.wait()
        if call.prompt == "a" and cause != "signal":
            return error(401) if cause == "error" else completion()
        if call.prompt == "a":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        stopped[0].wait(30)
        return completion("late")

    def interrupt(reply):
        if cause == "interrupt in a callback":
            raise KeyboardInterrupt

    server.usual = answer
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(ModelError if cause == "error" else KeyboardInterrupt):
            server.client(tmp_path / "calls.jsonl", concurrency=2).ask_all(list("abc"), on_reply=interrupt)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert Client("replay", record=tmp_path / "calls.jsonl").ask("b").text == "late"
    assert len(server.calls) == 2


@pytest.mark.parametrize("status", [200, 400, 401, 403, 429, 500, None])
def test_a_key_that_the_server_echoes_reaches_no_message_log_or_file(server, tmp_path, caplog, capsys, status):
    def echo(call):
        said = f"{call.headers['Authorization']} {'.' * 350} {call.headers['Authorization']}"
        return completion(said) if status is None else error(status, said)

    server.usual = echo
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "openai")
    client = server.client(tmp_path / "calls.jsonl", key_variable="TEST_KEY", retries=1)
    try:
        shown = repr(client.ask("a"))
    except ModelError as failure:
        shown = "".join(traceback.format_exception(failure))
    assert "[key]" in shown or status == 401
    files = "".join(path.read_text() for path in tmp_path.iterdir())
    assert KEY[:10] not in f"{shown} {files} {caplog.text} {capsys.readouterr()} {client!r} {vars(client.model)}"


def test_a_key_goes_only_where_the_user_sends_it(server, monkeypatch):
    for variable in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(variable, "for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: for-openai\nauthorization: for-openai")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    for name in (f"tiny@{server.url}", f"tiny@{server.url}#TEST_KEY", "openai:tiny", "tiny"):
        Client(name).ask("a")
    assert ["for-openai" in str(call.headers) for call in server.calls] == [False, False, True, True]
    keys = [call.headers.get_all("Authorization") for call in server.calls]
    assert keys == [None, [f"Bearer {KEY}"], ["Bearer for-openai"], ["Bearer for-openai"]]


def test_a_missing_or_mangled_key_is_explained(server, monkeypatch):
    server.usual = error(401)
    with pytest.raises(ModelError, match="none was sent"):
        server.client().ask("a")
    with pytest.raises(ModelError, match="NO_SUCH_KEY is not set"):
        server.client(key_variable="NO_SUCH_KEY").ask("a")
    monkeypatch.setenv("TEST_KEY", f"“{KEY}”")
    with pytest.raises(ModelError, match="TEST_KEY holds spaces or other characters"):
        server.client(key_variable="TEST_KEY").ask("a")
    assert len(server.calls) == 1


CONTEXT_ERRORS = {
    "vLLM": (400, "This model's maximum context length is 3000 tokens. However, you requested {1} tokens."),
    "both names": (400, "'max_tokens' or 'max_completion_tokens' is too large: {0}. ({0} > 3000 - 900)."),
    "TGI": (422, "`inputs` tokens + `max_new_tokens` must be <= 3000. Given: 900 `inputs` tokens and {0}"),
    "replies": (400, "max_tokens is too large: {0}. This model supports at most 2100 completion tokens."),
    "rate": (413, "Request too large on tokens per minute (TPM): Limit 3000, Requested {1}, please reduce it."),
    "rate as 429": (429, "Request too large on tokens per min (TPM): Limit 30000, Requested 31996."),
}


@pytest.mark.parametrize("kind", CONTEXT_ERRORS)
def test_the_reply_limit_is_lowered_to_what_the_server_takes(server, tmp_path, kind):
    def answer(call):
        status, message = CONTEXT_ERRORS[kind]
        limit = call.body["max_tokens"]
        return completion() if limit <= 2100 else error(status, message.format(limit, limit + 900))

    server.usual = answer
    for _ in range(2):
        client = server.client(tmp_path / "calls.jsonl")
        assert all(client.ask(Request(prompt, max_tokens=4096)).ok for prompt in "abc")
        assert [call.body["max_tokens"] for call in server.calls] == [4096, 2048, 2048, 2048]


def test_a_413_for_rate_is_waited_out_and_one_for_size_is_too_long(server):
    server.script = [error(413, "Too many tokens per minute.", code="rate_limit_exceeded")]
    assert server.client().ask("a").text == "A"
    server.usual = error(413, "On tokens per minute (TPM): Limit 6000, Requested 14810.")
    with pytest.raises(ModelError, match="Limit 6000"):
        server.client(retries=1).ask("a")
    server.usual = (413, b"<html>Request Entity Too Large</html>")
    assert server.client().ask("a").ending == "too_long"


def counted(prompt_tokens, reply_tokens=3, finish="stop", **usage):
    status, body = completion("fine", finish)
    return status, body | {"usage": {"prompt_tokens": prompt_tokens, "completion_tokens": reply_tokens, **usage}}


@pytest.mark.parametrize(
    ("answer", "ending"),
    [
        (counted(3300), "complete"),
        (counted(2048), "too_long"),
        (counted(1026), "too_long"),
        (counted(700), "too_long"),
        (counted(700, prompt_tokens_details={"cached_tokens": 2600}), "complete"),
        (counted(3900, 196, "length"), "too_long"),
        (counted(3900, 512, None), "cut_off"),
        (counted(3900, 3, "EOS_TOKEN"), "complete"),
        (counted(3900, 3, "insufficient_system_resource"), "cut_off"),
    ],
)
def test_the_counts_and_the_reason_show_what_a_server_left_out(server, answer, ending):
    server.usual = answer
    assert server.client().ask("Sales rose again. " * 1000).ending == ending


def test_a_whole_prompt_may_happen_to_have_a_round_count(server):
    server.usual = counted(2048)  # eight tokens for each 48 characters
    assert server.client().ask("The company reported higher quarterly net sales." * 256).ok
    assert server.client().ask("Sales rose, again. " * 500).ending == "too_long"


def test_what_did_not_fit_is_asked_again_once_the_server_has_room(server, tmp_path):
    record, small = tmp_path / "calls.jsonl", error(400, "The request exceeds the available context size.")
    server.usual = small
    assert server.client(record).ask("a").ending == "too_long"
    assert "too_long" not in record.read_text()
    server.usual = lambda call: small if call.prompt == "long" else completion()
    replies = server.client(record).ask_all(["long", "a"])
    assert [reply.ending for reply in replies] == ["too_long", "complete"]
    assert Client("replay", record=record).ask_all(["long", "a"]) == replies
    server.usual = completion()
    assert server.client(record).ask("long").ok
    assert Client("replay", record=record).ask("long").ok


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (completion(None, "length"), "reasoning_effort"),
        (completion("<think>Hmm", "length"), "reasoning_effort"),
        (completion("Hmm, let me see", "length"), "reasoning_effort"),
        (completion(""), "empty"),
        (error(413), "longer context"),
    ],
)
def test_a_run_of_unusable_replies_stops_and_is_not_replayed(server, tmp_path, answer, advice):
    requests = [Request("a", max_tokens=4096, seed=seed) for seed in range(100)]
    server.script, server.usual = [completion("paid")], answer
    client = server.client(tmp_path / "calls.jsonl", concurrency=1)
    with pytest.raises(ModelError, match=f"20 unusable replies in a row.*{advice}") as caught:
        client.ask_all(requests)
    assert (len(server.calls), sum(map(bool, caught.value.replies))) == (21, 1)
    server.usual = completion()
    for each in (server.client(tmp_path / "calls.jsonl"), client):
        assert [reply.text for reply in each.ask_all(requests[:22])] == ["paid"] + ["fine"] * 21


def test_a_servers_own_options_are_sent_and_are_part_of_the_record(server, tmp_path, monkeypatch):
    record, options = tmp_path / "calls.jsonl", {"top_k": 5, "seed": None, "max_tokens": 9000, "temperature": 0.1}
    server.client(record).ask("a")
    server.client(record, options=options).ask("a")
    sent = {name: value for name, value in server.calls[1].body.items() if name not in ("model", "messages")}
    assert sent == {"top_k": 5, "max_tokens": 9000, "temperature": 0.1}
    monkeypatch.setenv("QUANTGEN_LLM_OPTIONS", json.dumps(dict(reversed(options.items()))))
    Client(f"tiny@{server.url}", record=record).ask("a")
    assert len(server.calls) == 2
    with pytest.raises(BudgetError):
        Client(f"tiny@{server.url}", max_tokens=5000).ask("a")
    for wrong in ({"stream": True}, {"max_tokens": 0}, {"a": {1}}, "top_k=5"):
        with pytest.raises(InputError):
            server.client(options=wrong)


def test_the_probabilities_of_words_are_read_where_the_reply_last_began_one(server):
    def place(token, **rivals):
        return {
            "token": token,
            "top_logprobs": [{"token": f" {word}", "logprob": value} for word, value in rivals.items()],
        }

    status, body = completion("no, I mean Yes.")
    places = [place("no", no=0.0), place(" Yes", Yes=-1.0, yes=-1.0, n=-1.0, maybe=-0.1), place(".")]
    body["choices"][0]["logprobs"] = {"content": places}
    server.script.append((status, body))
    reply = server.client().ask(Request("Well?", weigh=["yes", "no"]))
    assert reply.probabilities == pytest.approx({"yes": 2 / 3, "no": 1 / 3})
    assert server.calls[0].body["logprobs"] is True
    assert server.client().ask("Plain").probabilities is None
    assert "logprobs" not in server.calls[1].body


@pytest.mark.parametrize("status", [400, 403])
def test_a_server_that_refuses_to_tell_probabilities_is_asked_once(server, status):
    server.usual = lambda call: error(status, "Not allowed.") if "logprobs" in call.body else completion("yes")
    client = server.client()
    replies = [client.ask(Request(text, weigh=["yes", "no"])) for text in "ab"]
    assert [(reply.text, reply.probabilities) for reply in replies] == [("yes", None)] * 2
    assert len(server.calls) == 3
