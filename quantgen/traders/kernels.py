"""Windows over each trader's trades, and the matching of fills.

Rows are sorted by trader, then time; `starts` has one more entry than traders.

A window is the tail of one block of `window` rows and the head of the next. Nothing is ever subtracted from a sum, so
a huge trade leaves no trace once it is out of the window.
"""

import numpy as np

from quantgen.core.jit import kernel

_DUST = 1e-9  # of a fill: what sums of decimal sizes leave


@kernel()
def trailing_mean(values: np.ndarray, starts: np.ndarray, window: int, out: np.ndarray) -> None:
    """The mean of the last `window` values, or of as many as there are. NaN is left out."""
    tails = np.zeros((window + 1, 2))
    for trader in range(len(starts) - 1):
        first, stop = starts[trader], starts[trader + 1]
        tails[: stop - first + 1] = 0.0
        for block in range(first, stop, window):
            total, count = 0.0, 0.0
            for back in range(window - 1 if block > first else 0, 0, -1):
                value = values[block - window + back]
                total += value if value == value else 0.0
                count += value == value
                tails[back, 0], tails[back, 1] = total, count
            total, count = 0.0, 0.0
            for row in range(block, min(block + window, stop)):
                value, tail = values[row], row - block + 1
                total += value if value == value else 0.0
                count += value == value
                out[row] = (total + tails[tail, 0]) / (count + tails[tail, 1])


@kernel()
def trailing_profit(profits: np.ndarray, starts: np.ndarray, window: int, out: np.ndarray) -> None:
    """The rows of `out` get the window's mean, sample deviation, their ratio, and the share of profits above 0."""
    tails = np.zeros((window + 1, 3))
    for trader in range(len(starts) - 1):
        first, stop = starts[trader], starts[trader + 1]
        tails[: stop - first + 1] = 0.0
        for block in range(first, stop, window):
            pivot = profits[block]  # in every window that ends in this block, so the squares do not cancel
            total, squares, wins = 0.0, 0.0, 0.0
            for back in range(window - 1 if block > first else 0, 0, -1):
                profit = profits[block - window + back]
                total, squares, wins = total + (profit - pivot), squares + (profit - pivot) ** 2, wins + (profit > 0)
                tails[back, 0], tails[back, 1], tails[back, 2] = total, squares, wins
            total, squares, wins = 0.0, 0.0, 0.0
            for row in range(block, min(block + window, stop)):
                profit, tail, count = profits[row], row - block + 1, min(row - first + 1, window)
                total, squares, wins = total + (profit - pivot), squares + (profit - pivot) ** 2, wins + (profit > 0)
                shift = (total + tails[tail, 0]) / count
                spread = max(squares + tails[tail, 1] - count * shift * shift, 0.0)
                deviation = np.sqrt(spread / (count - 1))
                out[0, row] = pivot + shift
                out[1, row] = deviation
                out[2, row] = (pivot + shift) / deviation if deviation > 0 else np.nan
                out[3, row] = (wins + tails[tail, 2]) / count


@kernel()
def outcomes(
    profits: np.ndarray, times: np.ndarray, starts: np.ndarray, trades: int, ends: np.ndarray, out: np.ndarray
) -> None:
    """The profit of the trader's trades after each row.

    With `trades` above 0 it is that many, NaN where fewer follow, and `ends` gets the time of the last. Otherwise it
    is all of them up to and including the time in `ends`.
    """
    running = np.empty(np.diff(starts).max())
    for trader in range(len(starts) - 1):
        first, stop = starts[trader], starts[trader + 1]
        total, last = 0.0, first
        for row in range(first, stop):
            total += profits[row]
            running[row - first] = total
        for row in range(first, stop):
            last = row + trades if trades else max(last, row)
            while not trades and last + 1 < stop and times[last + 1] <= ends[row]:
                last += 1
            out[row] = running[last - first] - running[row - first] if last < stop else np.nan
            if trades and last < stop:
                ends[row] = times[last]


@kernel(allocates=False)
def until_next_decision(values: np.ndarray, traders: np.ndarray, decides: np.ndarray, out: np.ndarray) -> None:
    """For each row where `decides`, the sum of the trader's later values up to the next such row. NaN counts as 0."""
    total, decision = 0.0, len(out)
    for row in range(len(values) - 1, -1, -1):
        if row + 1 < len(values) and traders[row] != traders[row + 1]:
            total = 0.0
        if decides[row]:
            decision -= 1
            out[decision], total = total, 0.0
        total += values[row] if values[row] == values[row] else 0.0


@kernel()
def match_fills(traders: np.ndarray, books: np.ndarray, terms: np.ndarray, out: np.ndarray) -> None:
    """Fills against the position in each of `books`. `terms` has their times, signed units, prices, legs and profits.

    A leg is 1 or -1 where longs and shorts are held apart, and else 0. A profit is NaN unless the source states it.
    The rows of `out` get the units closed, their profit, their mean time of opening, the trader's gross exposure at
    cost after the fill, and the units that closed a position whose cost is unknown.
    """
    times, units, prices, legs, stated = terms[0], terms[1], terms[2], terms[3], terms[4]
    state = np.zeros((books.max() + 1, 3))
    gross, positions = 0.0, 0
    for row in range(len(books)):
        if row and traders[row] != traders[row - 1]:
            gross, positions = 0.0, 0
        held, cost, since = state[books[row], 0], state[books[row], 1], state[books[row], 2]
        size, sign, is_stated = abs(units[row]), np.sign(units[row]), stated[row] == stated[row]
        netted = min(size, abs(held)) if held * sign < 0 else 0.0
        only_closes = legs[row] * sign < 0 or (legs[row] == 0 and is_stated and stated[row] != 0)
        profit = -sign * netted * (prices[row] - cost)
        rest = size - netted if size - netted > _DUST * size else 0.0
        # Where a stated profit is what the known position made, that position was whole and the rest reverses it.
        if is_stated and legs[row] == 0 and netted and abs(profit - stated[row]) <= 0.01 * abs(stated[row]):
            only_closes = False
        elif is_stated and not only_closes:  # it opens, so what looked like the other side was closed unseen
            netted, rest = 0.0, size
        out[0, row] = size if is_stated and only_closes else netted
        out[1, row] = stated[row] if is_stated else profit
        out[2, row] = since if netted else np.nan
        out[4, row] = rest if only_closes and not is_stated else 0.0

        gross, positions = gross - abs(held * cost), positions - (held != 0)
        if held * sign < 0:
            held = held + sign * netted if netted and abs(held) - netted > _DUST * size else 0.0
        if rest and not only_closes:
            share = rest / (abs(held) + rest)
            held, cost, since = (
                held + sign * rest,
                cost + share * (prices[row] - cost),
                since + share * (times[row] - since),
            )
        state[books[row], 0], state[books[row], 1], state[books[row], 2] = held, cost, since
        positions += held != 0
        gross = gross + abs(held * cost) if positions else 0.0
        out[3, row] = gross
