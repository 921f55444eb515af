"""For docs/studies/generalization.md: a small GRU trained on three markets, pooled and with Fish, tested on four.

QUANTGEN_DATA=folder python -m benchmarks.studies.fish
"""

import warnings

import numpy as np
import pandas as pd

import quantgen as qg
from benchmarks.studies.csi300 import LABEL, REVERSAL, SEEDS, interval
from benchmarks.studies.generalization import markdown, markets

FIRST, LAST_SEEN, TEST, LAST = "2015-01-01", "2016-12-31", "2017-01-01", "2018-12-31"
HELD_OUT = "de"
MOST_SYMBOLS = 100


def thinned(panel: qg.Panel) -> qg.Panel:
    """Evenly spaced symbols, with enough history before the first date for the features."""
    stride = int(np.ceil(len(panel.symbols) / MOST_SYMBOLS))
    return panel.select(panel.symbols[::stride]).since("2014-06").until(LAST)


def daily_rank_ic(signal: qg.alpha.Signal, panel: qg.Panel) -> pd.Series:
    return qg.alpha.rank_ic(signal, panel.since("2016-05"), start=TEST, **LABEL)


def main() -> None:
    warnings.simplefilter("ignore", qg.QuantgenWarning)  # the docs state the data's faults
    panels = {name: thinned(panel) for name, panel in markets().items()}
    seen = {name: panel.until(LAST_SEEN) for name, panel in panels.items() if name != HELD_OUT}
    daily = {"5-day reversal": {name: daily_rank_ic(REVERSAL, panel) for name, panel in panels.items()}}
    for across in ("pooled", "fish"):
        training = qg.models.Training(across=across, epochs=3)
        models = [
            qg.models.MTMD(variant="gru", lookback=10, width=16, seed=seed, training=training, **LABEL).fit(
                seen, start=FIRST
            )
            for seed in SEEDS
        ]
        print(across, "validation:", *(f"{model.curves.summary()['validation_score']:.4f}" for model in models))
        daily[across] = {
            name: sum(daily_rank_ic(model, panel) for model in models) / len(models) for name, panel in panels.items()
        }
    daily["fish less pooled"] = {name: daily["fish"][name] - daily["pooled"][name] for name in panels}
    print({name: (len(panel.symbols), int(daily["fish"][name].count())) for name, panel in panels.items()})
    cells = {row: {name: interval(each, ".3f") for name, each in by_market.items()} for row, by_market in daily.items()}
    print(markdown(pd.DataFrame(cells).T, "RankIC"))


if __name__ == "__main__":
    main()
