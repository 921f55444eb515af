"""What the order book kernels pass around: a stream of events, and the books that it builds.

Prices, sizes and times are integers. One `Books` holds any number of books, each known by its number.
"""

from typing import NamedTuple

import numpy as np

BID, ASK = 1, -1
NO_PRICE = -(2**63) + 1
# Prices and sizes stay within this, so that two prices can be added and a level cannot overflow in practice.
LARGEST = 2**60
# Nanoseconds without a row that end a session, and a day. A lunch break lasts an hour or more.
PAUSE, NIGHT = 50 * 60 * 10**9, 4 * 3_600 * 10**9

# Kinds of event. `side` is that of the resting order, except for TRADE.
ADD = 0  # a new order joins the back of its queue
CANCEL = 1  # `size` leaves an order
DELETE = 2  # the whole order leaves; `size` matters only if the order is unknown
EXECUTE = 3  # a trade against an order, which loses `size`
MODIFY = 4  # an order takes a new price and size, and keeps its priority only if it shrinks in place
FILL = 5  # notice that an order traded: no change, as a TRADE has the volume and a CANCEL or MODIFY follows
TRADE = 6  # a print: no change. `side` is the aggressor's (BID buys), or 0 where it is unknown
LEVEL = 7  # the size at a price is now `size`; levels of the other side that it crosses are stale
IMAGE = 8  # the same, but taken from a picture of the book, so nothing is stale
TOP = 9  # this level is now the whole side; size 0 empties it
CLEAR = 10  # the book is empty
HALT = 11
RESUME = 12
NOTHING = 13  # keeps a source's row in its place
KINDS = (
    *("add", "cancel", "delete", "execute", "modify", "fill", "trade"),
    *("level", "image", "top", "clear", "halt", "resume", "nothing"),
)

# Flags.
LAST = 1  # ends one of the venue's events: only now may the book be looked at
INNER = 2  # shares a row of the source with the next event, and so gives no row in a replay; never LAST
RESTATED = 4  # an ADD from a snapshot, which may repeat a known order

UNKNOWN_ORDER, DUPLICATE_ORDER, OVERSIZED, CROSSED, STALE_LEVEL, NO_ROOM = range(6)
FAULTS = ("unknown order", "duplicate order", "oversized cancel", "crossed book", "crossed level", "no room")
LOGGED_FAULTS = 1000

UNSETTLED = 2  # in a book's `crossed`, whose lowest bit says that it was so at the end of the last event
HINT_BITS = 13
_FIRST_BUCKETS = 64

# Records, since their width is then a constant of the compiled code.
# `key` is price times side, so that the best level of either side has the largest. `loose` is the part of `size` that
# came from a snapshot, and so belongs to no known order.
_LEVEL = np.dtype([(name, "i8") for name in ("key", "size", "loose")], align=True)
# Rows of `Books.levels`: the side's sentinel and its best level, and the ends of its room.
_LADDER = np.dtype([(name, "i8") for name in ("floor", "best", "cellar", "ceiling")], align=True)
# A lower `priority` is further ahead. `ladder` is -1 in a free row.
_ORDER = np.dtype(
    [*((name, "i8") for name in ("id", "key", "size", "priority")), ("ladder", "i4"), ("next", "u4")], align=True
)
# `newer_side` is that of a level update that has crossed the book in the current event.
_STATUS = np.dtype([(name, "i8") for name in ("halted", "crossed", "newer_side", "has_orders")], align=True)
_SHARED = np.dtype(
    [
        ("clock", "i8"),  # counts the events applied, and is the priority of the next order
        *((name, "i8") for name in ("rows_used", "free_row", "mask")),  # of the table of orders
        ("hints", "i4", 1 << HINT_BITS),  # by hashed price: the row of `levels` where it was last seen
        ("fault_counts", "i8", len(FAULTS)),
        ("fault_clocks", "i8", (len(FAULTS), LOGGED_FAULTS)),  # the clock at the first ones
    ],
    align=True,
)


class Stream(NamedTuple):
    """Events in the order received, as read-only arrays of one length."""

    time: np.ndarray  # int64 nanoseconds since 1970 UTC; never falls within a book
    kind: np.ndarray  # int8
    side: np.ndarray  # int8: BID, ASK or 0
    price: np.ndarray  # int64; NO_PRICE for none
    size: np.ndarray  # int64, at least 0
    order: np.ndarray  # int64, unique within a book
    book: np.ndarray  # int32
    flags: np.ndarray  # uint8

    def take(self, which: slice | np.ndarray) -> "Stream":
        """Some of the events."""
        parts = [column[which] for column in self]
        for part in parts:
            part.setflags(write=False)
        return Stream(*parts)


STREAM_TYPES = (np.int64, np.int8, np.int8, np.int64, np.int64, np.int64, np.int32, np.uint8)


class Books(NamedTuple):
    """Books of orders and levels. A ladder is one side of one book: `2 * book` for bids, and one more for asks.

    A ladder is a sorted run of `levels` with the best last, which can grow at either end. Orders are chained
    in a hash table. Neither depends on how far apart prices lie.
    """

    levels: np.ndarray
    ladders: np.ndarray
    status: np.ndarray  # of each book
    orders: np.ndarray  # row 0 stands for none
    buckets: np.ndarray
    shared: np.ndarray  # one entry

    @property
    def clock(self) -> int:
        """How many events have been applied."""
        return int(self.shared[0]["clock"])


def new_books(room: np.ndarray) -> Books:
    """Empty books, one for each entry of `room`, which is the number of events that it must be able to take."""
    shared = np.zeros(1, _SHARED)
    shared["rows_used"], shared["mask"], shared["hints"] = 1, _FIRST_BUCKETS - 1, 2**31 - 1
    levels, ladders, status = (np.zeros(0, dtype) for dtype in (_LEVEL, _LADDER, _STATUS))
    nothing = Books(levels, ladders, status, np.zeros(1, _ORDER), np.zeros(_FIRST_BUCKETS, np.uint32), shared)
    return with_room(nothing, room)


def room_for(stream: Stream, books: int) -> np.ndarray:
    """The `room` that a stream needs in each of so many books."""
    return np.array([len(stream.book)]) if books == 1 else np.bincount(stream.book, minlength=books)


def with_room(books: Books, room: np.ndarray) -> Books:
    """The same books, and empty ones for further entries of `room`, able to take that many more events each.

    Room is only address space until it is used, so kernels need never stop to grow.
    """
    wanted = np.repeat(np.asarray(room, np.int64), 2)
    old, shared = books.ladders, books.shared[0]
    depths = np.zeros(len(wanted), np.int64)
    depths[: len(old)] = old["best"] - old["floor"]
    if len(wanted) > len(old) or (old["ceiling"] - old["cellar"] < depths + wanted).any():
        spans = 2 * depths + wanted + wanted // 4 + 1
        cellars = np.cumsum(spans) - spans
        floors = cellars + (spans - 1 - depths) // 2
        levels, status = np.empty(spans.sum(), _LEVEL), np.zeros(len(room), _STATUS)
        levels[floors], status[: len(books.status)] = (NO_PRICE, 0, 0), books.status
        for ladder in np.flatnonzero(depths):
            levels[floors[ladder] :][: depths[ladder] + 1] = books.levels[old["floor"][ladder] :][: depths[ladder] + 1]
        ladders = np.column_stack([floors, floors + depths, cellars, cellars + spans - 1]).view(_LADDER).ravel()
        books = books._replace(levels=levels, ladders=ladders, status=status)
    used, more = int(shared["rows_used"]), int(np.sum(room))
    if used + more > len(books.orders):
        orders = np.empty(2 * used + more + more // 4, _ORDER)
        orders[:used] = books.orders[:used]
        buckets = np.empty(max(8 << len(orders).bit_length(), len(books.buckets)), np.uint32)
        in_use = int(shared["mask"]) + 1
        buckets[:in_use] = books.buckets[:in_use]
        books = books._replace(orders=orders, buckets=buckets)
    return books
