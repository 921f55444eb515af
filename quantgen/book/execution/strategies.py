"""The two ready strategies, and how any strategy becomes a function that the kernels can call."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, astuple, dataclass
from typing import Any, NamedTuple

import numba
from numba.core.errors import NumbaError, UnsupportedBytecodeError

from quantgen.book.kernels.trader import LEVELS, SLOT, STATE
from quantgen.errors import InputError, check_call, check_number

SIGNATURE = numba.void(numba.from_dtype(STATE), numba.from_dtype(SLOT)[::1])


@dataclass(frozen=True)
class _Ready:
    size: float = 1
    _: KW_ONLY
    threshold: float = 0.2

    def __post_init__(self) -> None:
        check_number("size", self.size, above=0)
        check_number("threshold", self.threshold, at_least=0)


class Taker(_Ready):
    """Cross the spread with market orders, to hold `size` in the forecast's direction once it passes `threshold`.

    The position is closed when the forecast is 0, missing or of the other sign.
    """


class Quoter(_Ready):
    """Keep post-only orders of `size` at the best bid and ask, except where the forecast says they would lose.

    The ask is pulled while the forecast is above `threshold`, and the bid while it is below minus that. Without a
    forecast both stay. An order is left in its queue until it has filled or the best price has changed.
    """


def _take(state: Any, orders: Any) -> None:
    size, threshold = min(state.memory[0], state.position_limit), state.memory[1]
    target = state.position if state.forecast * state.position > 0 else 0.0
    if abs(state.forecast) > threshold:
        target = size if state.forecast > 0 else -size
    if orders[0].size == 0:
        orders[0].size, orders[0].market = target - state.position, True


def _quote(state: Any, orders: Any) -> None:
    size, threshold = state.memory[0], state.memory[1]
    for slot, side, price in ((0, 1, state.bid_price[0]), (1, -1, state.ask_price[0])):
        order, room = orders[slot], state.position_limit - side * state.position
        if room <= 0 or side * state.forecast < -threshold:
            order.size = 0
        elif order.size == 0 or order.price != price:
            order.price, order.size, order.post_only = price, side * min(size, room), True


class Compiled(NamedTuple):
    """A strategy as a kernel takes it: with what its memory starts from, and how many levels it looks at.

    One that `settles` need not be called until a best price, a signal or one of its orders has changed.
    """

    name: str
    function: Callable[..., None]
    memory: tuple[float, ...]
    levels: int
    settles: bool = False


def compiled(strategy: object) -> Compiled:
    """A ready strategy, or the user's function compiled with bounds checks."""
    if isinstance(strategy, _Ready):
        function = _compile_once(_take if isinstance(strategy, Taker) else _quote)
        return Compiled(repr(strategy), function, astuple(strategy), 1, settles=True)
    source = getattr(strategy, "py_func", strategy)
    if not inspect.isfunction(source):
        given = f"the class {source.__name__}" if isinstance(source, type) else type(source).__name__
        raise InputError(
            f"The strategy must be qg.book.Taker(), qg.book.Quoter() or a function of (state, orders), not {given}."
        )
    check_call(source, "A strategy is called as strategy(state, orders)", None, None)
    # Numba freezes global values when it compiles, so a plain function is compiled afresh to see their latest.
    return Compiled(source.__name__, _compile(source) if source is strategy else _compile_once(source), (), LEVELS)


def idle() -> Compiled:
    """A strategy that does nothing, for a run in which parents are worked in its place."""
    return Compiled("idle", _compile_once(_rest), (), 0)


def _rest(state: Any, orders: Any) -> None:
    pass


def _compile(function: Callable[..., None]) -> Callable[..., None]:
    try:
        return numba.njit(SIGNATURE, boundscheck=True, nogil=True)(function)
    except (NumbaError, UnsupportedBytecodeError, KeyError, TypeError) as error:
        raise InputError(
            f"numba cannot compile the strategy {function.__name__}. It takes (state, orders) and returns nothing. "
            f"state has {', '.join(STATE.names or ())}; each of orders has {', '.join(SLOT.names or ())}.\n{error}"
        ) from error


_compile_once = functools.lru_cache(64)(_compile)
