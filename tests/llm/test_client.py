import json
import subprocess
import sys

import numpy as np
import pytest

from quantgen.errors import DataError, InputError, QuantgenError
from quantgen.llm import BudgetError, Client, Endpoint, FunctionModel, LocalModel, ModelError, Reply, Request
from quantgen.llm import client as names


class Shout:
    """A model that remembers what it was asked."""

    def __init__(self):
        self.asked = []

    def __call__(self, request):
        self.asked.append(request.text)
        return Reply(request.text.upper(), "complete", 10, 40)


@pytest.fixture
def record(tmp_path):
    return tmp_path / "run" / "calls.jsonl"


def texts(replies):
    return [reply and reply.text for reply in replies]


def test_replies_come_in_order_and_equal_requests_cost_one_call():
    model, seen = Shout(), []
    client = Client(model)
    assert texts(client.ask_all(["b", "a", "b", Request("b", seed=1)], on_reply=seen.append)) == ["B", "A", "B", "B"]
    assert client.ask(Request([{"role": "user", "content": "b"}], seed=np.int64(1), temperature=1)).text == "B"
    assert model.asked == ["b", "a", "b"]
    assert (len(seen), client.usage.calls, client.usage.tokens) == (3, 3, 150)
    assert client.ask_all([]) == []


def test_every_part_of_a_request_and_the_model_tell_calls_apart(record):
    model = Shout()
    changes = [{}, {"seed": 1}, {"temperature": 0}, {"max_tokens": 9}, {"grammar": 'start: "a"'}, {"schema": {}}]
    requests = [Request("a", **change) for change in changes] + [Request([{"role": "system", "content": "a"}])]
    for name in ("one", "two", "one"):
        Client(FunctionModel(model, name=name), record=record).ask_all(requests)
    assert len(model.asked) == 2 * len(requests)


def test_a_run_replays_without_its_model(record):
    requests = [Request("naïve\u2028\ud83d", seed=3), Request("b", schema={"properties": {"z": {}, "a": {}}})]
    first = Client(FunctionModel(Shout(), follows_grammar=True), record=record).ask_all(requests)
    before = record.read_bytes()
    replay = Client("replay", record=record)
    assert replay.ask_all(requests) == first
    assert replay.model.follows_grammar
    assert replay.usage.replayed == replay.usage.calls == 2
    with pytest.raises(ModelError, match="no reply to 1 of the requests"):
        replay.ask("new")
    assert record.read_bytes() == before
    assert json.loads(before.splitlines()[2])["request"]["messages"] == [{"role": "user", "content": "b"}]


def test_a_killed_run_repeats_no_call(record):
    script = """if True:
        import os, sys
        from quantgen.llm import Client, FunctionModel
        model = FunctionModel(lambda request: os._exit(9) if request.text == "c" else "paid", name="m")
        Client(model, record=sys.argv[1]).ask_all(list("abcd"))
    """
    assert subprocess.run([sys.executable, "-c", script, record], check=False).returncode == 9
    model = Shout()
    replies = Client(FunctionModel(model, name="m"), record=record).ask_all(list("abcd"))
    assert (texts(replies), model.asked) == (["paid", "paid", "C", "D"], ["c", "d"])


@pytest.mark.parametrize("lost", [1, 30])
def test_a_torn_last_line_costs_only_its_own_call(record, lost):
    Client(Shout(), record=record).ask_all(["a", "b"])
    record.write_bytes(record.read_bytes()[:-lost])
    model = Shout()
    Client(model, record=record).ask_all(["a", "b", "c"])
    assert model.asked == ["b", "c"]
    assert texts(Client("replay", record=record).ask_all(["a", "b", "c"])) == ["A", "B", "C"]


def test_a_damaged_or_foreign_record_is_refused_and_left_alone(record):
    Client(Shout(), record=record).ask_all(["a", "b"])
    good = record.read_text()
    for text, message in [
        (good.replace('"reply"', '"rep', 1), "Line 2 of"),
        (good.replace('"version": 2', '"version": 3'), "format version 3.*Upgrade"),
        ("date,close", "is not a record"),
    ]:
        record.write_text(text)
        with pytest.raises(DataError, match=message):
            Client(Shout(), record=record)
        assert record.read_text() == text


def test_nothing_is_paid_for_that_cannot_be_recorded(tmp_path):
    (tmp_path / "file").touch()
    model = Shout()
    with pytest.raises(QuantgenError, match="Cannot"):
        Client(model, record=tmp_path / "file" / "calls.jsonl").ask("a")
    assert model.asked == []
    assert Client(model, record=tmp_path / "file").ask("a").text == "A"


def test_the_cap_on_calls_holds_across_resumes_and_keeps_what_arrived(record):
    model = Shout()
    for _ in range(2):
        with pytest.raises(BudgetError, match="cap of 2 calls") as caught:
            Client(model, record=record, max_calls=2).ask_all(list("abc"))
        assert texts(caught.value.replies) == ["A", "B", None]
    assert texts(Client(model, record=record, max_calls=0).ask_all(list("ab"))) == ["A", "B"]
    Client(model, record=record, max_calls=3).ask_all(list("abc"))
    assert model.asked == list("abc")


@pytest.mark.parametrize("cap", [0, 150, 151, 500, 2000])
def test_the_cap_on_tokens_is_never_passed_and_is_nearly_used(cap):
    client = Client(Shout(), max_tokens=cap)
    with pytest.raises(BudgetError, match="tokens is reached"):
        client.ask_all([Request("a", seed=seed, max_tokens=40) for seed in range(100)])
    assert cap - 151 < client.usage.tokens <= cap


def test_empty_and_enormous_answers_are_replies():
    answers = {"none": None, "huge": "x" * 10**7}
    empty, huge = Client(lambda request: answers[request.text]).ask_all(answers)
    assert (empty.text, empty.ok, empty.prompt_tokens) == ("", True, 1)
    assert (len(huge.text), huge.ending) == (200_000, "cut_off")


def test_a_function_that_fails_stops_the_run_and_keeps_the_rest():
    with pytest.raises(ModelError, match="raised KeyError") as caught:
        Client(lambda request: {"a": "A"}[request.text]).ask_all(["a", "b"])
    assert texts(caught.value.replies) == ["A", None]
    with pytest.raises(ModelError, match="must return text or a Reply, not int"):
        Client(lambda request: 3).ask("a")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Request([]), "at least one message"),
        (lambda: Request(["a"]), "must look like"),
        (lambda: Request([{"role": "usr", "content": "a"}]), "Did you mean 'user'"),
        (lambda: Request("a", max_tokens=0), "max_tokens"),
        (lambda: Request("a", grammar="", schema={}), "not both"),
        (lambda: Client(Shout(), max_calls=-1), "max_calls"),
        (lambda: Client(Shout()).ask_all("abc"), "Use ask for one"),
        (lambda: Client(lambda: ""), r"function\(request\)"),
        (lambda: Client(3), "not int"),
    ],
)
def test_bad_arguments_are_explained(make, message):
    with pytest.raises(InputError, match=message):
        make()


class TestNames:
    """Choosing a model contacts nothing."""

    @pytest.fixture(autouse=True)
    def plain_environment(self, monkeypatch):
        for variable in ("QUANTGEN_LLM", "OPENAI_BASE_URL", "OPENAI_API_KEY"):
            monkeypatch.delenv(variable, raising=False)

    def test_each_form(self, tmp_path, monkeypatch):
        monkeypatch.setenv("QUANTGEN_LLM", "owner/chosen")
        for name, kind, recorded_as in [
            (None, LocalModel, "owner/chosen"),
            ("owner/model-1.7B", LocalModel, "owner/model-1.7B"),
            (tmp_path, LocalModel, str(tmp_path.resolve())),
            ("owner/model:8b@http://localhost:11434/v1", Endpoint, "owner/model:8b@localhost"),
            ("model@2025@http://127.0.0.1/v1#MY_KEY", Endpoint, "model@2025@127.0.0.1"),
            ("openai:model", Endpoint, "model@api.openai.com"),
        ]:
            model = Client(name).model
            assert (type(model), model.name) == (kind, recorded_as)

    @pytest.mark.parametrize(
        ("name", "message"),
        [
            ("gpt-4o", "openai:MODEL"),
            ("./no/such/folder", "not a folder"),
            ("", "not a folder"),
            ("http://localhost:8000/v1", "MODEL@URL"),
            ("m@ftp://localhost", "looks like"),
            ("m@http://localhost:port/v1", "looks like"),
            ("m@http://me:secret@localhost/v1", "without a password"),
            ("m@http://localhost/v1?key=secret", "without a password"),
            ("m@http://localhost/v1#sk-secret", "not the key"),
        ],
    )
    def test_a_bad_name_is_explained_without_its_secret(self, name, message):
        with pytest.raises(InputError, match=message) as caught:
            Client(name)
        assert "secret" not in str(caught.value)

    def test_there_must_be_something_to_replay(self, record):
        with pytest.raises(ModelError, match="nothing to replay"):
            Client("replay", record=record)

    def test_a_record_of_the_earlier_default_keeps_it(self, record, monkeypatch):
        assert Client().model.name == names.DEFAULT_MODEL
        Client(FunctionModel(Shout(), name="Qwen/Qwen3-1.7B"), record=record).ask("a")
        assert Client(record=record).ask("a").text == "A"
        monkeypatch.setenv("QUANTGEN_LLM", "owner/model")
        assert [Client(name).model.name for name in (None, "local")] == ["owner/model", names.DEFAULT_MODEL]

    def test_a_replay_imports_no_model_library(self, record):
        Client(FunctionModel(Shout(), name="owner/model"), record=record).ask("a")
        script = """if True:
            import sys, quantgen as qg
            print(qg.llm.Client("owner/model", record=sys.argv[1]).ask("a").text)
            print({"torch", "transformers", "openai", "llguidance"} & set(sys.modules))
        """
        assert subprocess.check_output([sys.executable, "-c", script, record], text=True).split() == ["A", "set()"]
