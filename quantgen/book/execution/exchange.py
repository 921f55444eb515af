"""The matching engine, for the user's own orders."""

from dataclasses import replace

import numpy as np
import pandas as pd

from quantgen.book.events import Events, as_stream
from quantgen.book.reading import read
from quantgen.errors import DataError, InputError
from quantgen.kernels import book_types as types
from quantgen.kernels.book_types import Stream
from quantgen.kernels.matching import match_all, new_engine

_REQUESTS = (types.ADD, types.CANCEL, types.DELETE, types.MODIFY, types.TRADE)
_MOST_EVENTS = 4  # that one request causes, on average


def match(orders: pd.DataFrame | Events) -> Events:
    """Match orders by price and then time, and return the events that the exchange would publish.

    Args:
        orders: a table of order events, as `read` takes. "add" is a limit order, which trades as far as it crosses.
            "trade" is an order that never rests, with a price as its limit or none for a market order. "cancel" takes
            size from an order and "delete" all of it; either comes too late for one that has filled. "modify" keeps an
            order's place only if it shrinks at the same price.
    """
    if not isinstance(orders, pd.DataFrame | Events):
        raise InputError(f"match takes a DataFrame of orders, not {type(orders).__name__}.")
    requests = orders if isinstance(orders, Events) else read(orders)
    stream = requests._stream
    wrong = ~np.isin(stream.kind, (*_REQUESTS, types.NOTHING)) | ((stream.kind == types.TRADE) & (stream.side == 0))
    if wrong.any():
        raise DataError(
            f"Row {requests._places.of(wrong.argmax())[1]} is not an order. The actions are add, cancel, delete, "
            "modify and trade, and a trade needs its side."
        )
    tapes, causes = [stream.take(slice(0))], [np.zeros(0, np.int64)]
    for book, rows in pd.Series(stream.book).groupby(stream.book).indices.items():
        engine, cause = new_engine(_MOST_EVENTS * len(rows)), np.empty(_MOST_EVENTS * len(rows), np.int64)
        if (reused := match_all(engine, stream.take(rows), cause)) >= 0:
            raise DataError(
                f"Row {requests._places.of(rows[reused])[1]} has the id of a resting order. Give it its own."
            )
        count = engine.books.clock
        engine.tape.book[:] = book
        tapes.append(Stream(*(column[:count] for column in engine.tape)))
        causes.append(rows[cause[:count]])
    cause = np.concatenate(causes)
    order = np.argsort(cause, kind="stable")
    tape = as_stream(map(np.concatenate, zip(*tapes, strict=True))).take(order)
    return replace(requests, _stream=tape, _places=requests._places.take(cause[order], len(stream.time)))
