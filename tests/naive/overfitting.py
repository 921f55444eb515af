"""The probability of backtest overfitting, from every return."""

import itertools
import math

import numpy as np
import pandas as pd


def overfitting_probability(returns, blocks):
    periods, trials = returns.shape
    rows = [range(block * periods // blocks, (block + 1) * periods // blocks) for block in range(blocks)]

    def sharpes(chosen):
        part = pd.DataFrame(returns[[row for block in chosen for row in rows[block]]])
        return (part.mean() / part.std(ddof=0)).fillna(0.0)

    logits = []
    for chosen in itertools.combinations(range(blocks), blocks // 2):
        rest = [block for block in range(blocks) if block not in chosen]
        place = sharpes(rest).rank()[sharpes(chosen).idxmax()] / (trials + 1)
        logits.append(math.log(place / (1 - place)))
    return np.mean(np.array(logits) <= 0)
