import itertools
import threading

import pytest

from quantgen import QuantgenError, parallel


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setenv("QUANTGEN_THREADS", "3")


def test_items_run_side_by_side_and_come_back_in_order():
    together = threading.Barrier(3, timeout=30)
    assert parallel.map(lambda n: (together.wait(), n)[1], range(30)) == list(range(30))


def test_no_more_items_than_asked_run_at_once_and_one_alone_keeps_the_threads():
    together = threading.Barrier(2, timeout=30)
    assert len(set(parallel.imap(lambda _: (together.wait(), threading.get_ident())[1], range(30), 2))) == 2
    assert list(parallel.imap(lambda _: parallel.thread_count(), range(4), 1)) == [3] * 4


def test_a_nested_map_runs_inline():
    def inner_threads(_):
        return set(parallel.map(lambda _: threading.get_ident(), range(8))) == {threading.get_ident()}

    assert parallel.map(inner_threads, range(4)) == [True] * 4


def test_an_endless_input_is_read_only_as_needed():
    source = itertools.count()
    assert list(itertools.islice(parallel.imap(abs, source), 5)) == [0, 1, 2, 3, 4]
    assert next(source) < 20


def test_work_begins_while_later_items_are_being_made():
    begun = threading.Event()

    def items():
        yield from range(2)
        yield begun.wait(30)

    assert list(parallel.imap(lambda item: (begun.set(), item)[1], items())) == [0, 1, True]


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        parallel.map(lambda n: 1 / n, range(-5, 5))


def test_a_bad_thread_count_is_named(monkeypatch):
    monkeypatch.setenv("QUANTGEN_THREADS", "many")
    with pytest.raises(QuantgenError, match="QUANTGEN_THREADS"):
        parallel.map(abs, [1])
