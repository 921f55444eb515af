"""Replay against a naive book, and the readers on damaged files. test_bounds.py runs these with bounds checks on."""

import gzip
import os
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import quantgen as qg
from quantgen.book.kernels import replay
from quantgen.book.kernels import state as types
from quantgen.book.kernels.orders import look_up
from quantgen.book.snapshots import level_columns
from tests.book import feed_files
from tests.naive import order_book as naive

pytestmark = pytest.mark.filterwarnings("ignore::quantgen.errors.QuantgenWarning")

BY_ORDER = ["add"] * 6 + ["cancel", "delete", "execute", "modify"] * 2 + ["fill", "trade"]
BY_LEVEL = ["level"] * 10 + ["image", "image", "top", "trade"]
RARE = ["clear", "halt", "resume", "resume", "nothing"]
COLUMNS = level_columns(3)


@st.composite
def feeds(draw):
    """Events that need make no sense: unknown ids, crossed and absurd prices, no size."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    count, books, width = draw(st.integers(1, 150)), draw(st.integers(1, 3)), draw(st.sampled_from([2, 6, 80]))
    by_order = draw(st.booleans())
    actions = rng.choice((BY_ORDER if by_order else BY_LEVEL) * draw(st.sampled_from([1, 20])) + RARE, count)
    sides = rng.choice([1, -1], count)
    prices = 3 - sides * rng.integers(-1, width, count)
    prices = np.where(rng.random(count) < 0.03, -sides * 2**52, prices)
    columns = (
        np.cumsum(rng.integers(0, 4, count)) - 20,
        actions,
        sides,
        prices,
        rng.integers(0, 6, count),
        rng.integers(-2, width * 2, count) << draw(st.sampled_from([0, 40])),
        rng.integers(0, books, count),
        rng.random(count) < 0.7,
    )
    seed = [naive.Event(-20, "image", side, 3 - side * gap, 4) for side in (1, -1) for gap in (1, 2)]
    return seed * draw(st.booleans()) + [
        naive.Event(*row) for row in zip(*(each.tolist() for each in columns), strict=True)
    ]


def as_events(feed):
    time, action, side, price, size, order, book, last = map(np.array, zip(*feed, strict=True))
    columns = {"time": time, "side": side, "price": price, "size": size, "order": order, "book": book, "flags": last}
    instruments = [qg.book.Instrument(name) for name in "ABC"]
    return feed_files.coded_events(kind=list(map(types.KINDS.index, action)), instruments=instruments, **columns)


@given(feeds())
def test_every_row_and_fault_is_the_naive_books(feed):
    rows, books = naive.replay(feed, 3)
    ours = qg.book.replay(as_events(feed), levels=3)
    np.testing.assert_array_equal(ours[COLUMNS], [row for row, _ in rows])
    assert ours["halted"].tolist() == [halted for _, halted in rows]
    assert ours["complete"].tolist() == [event.last for event in feed]
    signs = [{"trade": event.side, "execute": -event.side}.get(event.action, 0) for event in feed]
    assert ours["signed_size"].tolist() == [sign * event.size for sign, event in zip(signs, feed, strict=True)]
    assert ours.attrs["issues"] == sum((book.faults for book in books.values()), Counter())


@given(feeds())
def test_more_levels_change_none_of_the_first(feed):
    """The more levels, the fewer events are written together."""
    few, many = (qg.book.replay(as_events(feed), levels=levels) for levels in (1, 64))
    pd.testing.assert_frame_equal(many[few.columns], few)


@given(feeds())
def test_orders_keep_the_naive_books_priority(feed):
    events = as_events(feed)
    books = types.new_books(types.room_for(events.stream, len(events.instruments)))
    replay.advance(books, events.stream)
    for number, book in naive.replay(feed, 1)[1].items():
        found = {order: look_up(books, number, order) for order in {event.order for event in feed}}
        queue = sorted((priority, [order, *rest]) for order, (*rest, priority) in found.items() if priority >= 0)
        assert [entry for _, entry in queue] == [entry for entry in book.queue if entry[0] is not None]


@given(feeds(), st.integers(5, 40))
def test_steps_and_moves_are_the_naive_books(feed, step):
    steps = qg.book.replay(as_events(feed), levels=3, every=f"{step}ns")
    moves = qg.book.replay(as_events(feed), levels=3, every="move")
    for number in {event.book for event in feed}:
        own = [event for event in feed if event.book == number]
        for ours, expected in ((steps, naive.steps(own, 3, step)), (moves, naive.moves(own, 3))):
            ours = ours[ours["symbol"] == "ABC"[number]]
            assert ours["time"].astype("int64").tolist() == [each[0] for each in expected]
            np.testing.assert_array_equal(ours[COLUMNS], np.reshape([each[1] for each in expected], (-1, 12)))
        assert steps["trade_size"][steps["symbol"] == "ABC"[number]].tolist() == [
            each[2] for each in naive.steps(own, 1, step)
        ]


@given(feeds(), st.integers(7, 60), st.sampled_from(["event", "move", "9ns"]))
def test_chunks_make_up_the_whole(feed, rows, every):
    whole = qg.book.replay(as_events(feed), levels=3, every=every)
    chunks = list(qg.book.replay_chunks(as_events(feed), rows=rows, levels=3, every=every))
    pd.testing.assert_frame_equal(pd.concat(chunks) if chunks else whole.iloc[:0], whole)


def test_a_book_that_outgrows_its_room_many_times():
    rng = np.random.default_rng(0)
    sides = rng.choice([1, -1], 1500)
    prices, gone = -sides * rng.integers(1, 900, 1500), rng.permutation(1500)[:1200]
    adds = [naive.Event(0, "add", int(sides[order]), int(prices[order]), 2, order) for order in range(1500)]
    feed = adds + [naive.Event(0, "delete", 0, 0, 0, int(order)) for order in gone]
    book = naive.Book()
    book.queue = [[event.order, event.side, event.price, 2] for event in adds if event.order not in gone]
    *_, last = qg.book.replay_chunks(as_events(feed), rows=100, levels=200)
    np.testing.assert_array_equal(last[level_columns(200)].iloc[-1], book.row(200))
    assert last.attrs["issues"] == {}


def sample_files(folder):
    """For each format, the file to damage."""
    records = [
        feed_files.mbo(action, side, 10 + (side == "A"), 5, 1 + (side == "A"), at=at)
        for at, (action, side) in enumerate(["AB", "AA", "MB", "TB", "FA", "CA", "RN"])
    ]
    quotes = [feed_files.mbp1(action, "B", 11, 5, (10, 5 + at, 11 + at, 5), at=at) for at, action in enumerate("ATC")]
    (folder / "mbo.dbn").write_bytes(feed_files.dbn_bytes(records))
    (folder / "mbp.dbn").write_bytes(feed_files.dbn_bytes(quotes, "mbp-1"))
    feed_files.as_csv(feed_files.dbn_bytes(records), folder / "mbo.csv")
    feed_files.as_csv(feed_files.dbn_bytes(quotes, "mbp-1"), folder / "mbp.csv", pretty=False)
    (folder / "mbo.csv.gz").write_bytes(gzip.compress((folder / "mbo.csv").read_bytes(), mtime=0))
    qg.book.read(folder / "mbo.csv").to_frame().to_csv(folder / "own.csv", index=False)
    feed_files.lobster(folder)
    return sorted(folder.iterdir())


def damaged(data, rng):
    data = bytearray(data)
    pieces = [b"-", b",", b"\n", b'"', b"\r", b".", b"e99", b"9" * 19, b"9" * 30, b"\xff" * 8, b"\0" * 8, b"nan", b""]
    for _ in range(rng.integers(1, 4)):
        at, piece, how = rng.integers(len(data) + 1), pieces[rng.integers(len(pieces))], rng.integers(8)
        if how == 0:
            del data[at:]
        elif how < 3:
            data[at : at + rng.integers(9)] = piece
        elif how < 5:
            data[at : at + len(piece)] = piece
        else:
            data[at : at + 1] = rng.bytes(1) if how < 7 else b"%d" % rng.integers(10)
    return bytes(data)


def test_a_damaged_file_is_read_or_refused_and_nothing_else(tmp_path):
    files, outcomes = sample_files(tmp_path), Counter()
    for seed in range(int(os.environ.get("QUANTGEN_FUZZ_CASES", 160))):
        path = files[seed % len(files)]
        whole = path.read_bytes()
        path.write_bytes(damaged(whole, np.random.default_rng(seed)))
        for use in (
            lambda path: qg.book.features(qg.book.replay(qg.book.read(path), levels=2)),
            lambda path: list(qg.book.replay_chunks(path, rows=4, levels=2, every="move")),
            qg.book.read_snapshots,
        ):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("error", RuntimeWarning)
                    use(path)
                outcomes["read"] += 1
            except qg.QuantgenError:
                outcomes["refused"] += 1
            except Exception as error:
                error.add_note(f"case {seed}, {path.name}: {path.read_bytes()!r}")
                raise
        path.write_bytes(whole)
    assert min(outcomes["read"], outcomes["refused"]) > outcomes.total() / 5


@pytest.mark.skipif(not os.environ.get("NUMBA_BOUNDSCHECK"), reason="test_bounds.py runs this")
def test_bounds_checks_are_on():
    events = as_events([naive.Event(0, "add", 1, 1, 1, book=2)])
    with pytest.raises(IndexError):
        replay.advance(types.new_books(np.array([5])), events.stream)
