"""Trailing features, outcomes and the pairwise loss, straight from their definitions."""

import math
import statistics


def mean(values):
    present = [value for value in values if not math.isnan(value)]
    return statistics.fmean(present) if present else math.nan


def trailing(past, lookback):
    """`past` is one trader's trades so far, as (hours, profit, size) in order."""
    _, profits, sizes = zip(*past[-lookback:], strict=True)
    gaps = [math.nan] + [later[0] - earlier[0] for earlier, later in zip(past, past[1:], strict=False)]  # noqa: RUF007
    deviation = statistics.stdev(profits) if len(profits) > 1 else math.nan
    return {
        "profit": mean(profits),
        "volatility": deviation,
        "sharpe": mean(profits) / deviation if deviation > 0 else math.nan,
        "win_rate": mean([profit > 0 for profit in profits]),
        "stake": mean(sizes),
        "profit_rate": mean(profits) / mean(sizes) if mean(sizes) > 0 else math.nan,
        "hours_between": mean(gaps[-lookback:]),
    }


def pairwise_loss(scores, profits, top, against_rest):
    order = sorted(range(len(profits)), key=lambda row: -profits[row])
    total = 0.0
    for place, i in enumerate(order[:top]):
        for j in order[place + 1 : None if against_rest else top]:
            total += math.log10(1 + profits[i] - profits[j]) * math.log(1 + math.exp(scores[j] - scores[i]))
    return total / min(top, len(profits))


def matched(fills):
    """From one position's (signed units, price) in order: each closing fill's profit, and the cost of what is left."""
    lots, profits = [], []
    for units, price in fills:
        profit, closed = 0.0, False
        for _ in range(abs(units)):
            sign = 1 if units > 0 else -1
            if lots and lots[0][0] != sign:
                cost = sum(each for _, each in lots) / len(lots)
                profit, closed = profit + sign * (cost - price), True
                lots = [(-sign, cost)] * (len(lots) - 1)
            else:
                lots.append((sign, price))
        profits += [profit] * closed
    return profits, sum(price for _, price in lots)
