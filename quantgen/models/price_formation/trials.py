"""The paper's experiments: fitting each model that they compare, and forecasting the test moves once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantgen.book.scores import IMBALANCE, REVERSE
from quantgen.data.markets import DateLike
from quantgen.errors import DataError, InputError, listing, suggestion
from quantgen.models.price_formation import results as names
from quantgen.models.price_formation.linear import constant_odds, logistic_odds, with_memory
from quantgen.models.price_formation.results import Experiments, tabulate
from quantgen.models.price_formation.scaling import pooled_scale, scaled
from quantgen.models.price_formation.steps import FEWEST_MOVES, VALIDATION_SHARE, Dataset

if TYPE_CHECKING:
    from quantgen.models.price_formation.model import PriceFormation

_TEST_SHARE = 0.25


def run_experiments(
    model: "PriceFormation",
    data: Dataset,
    split: DateLike | None,
    validation: DateLike | None,
    unseen: Iterable[str] | str | None,
) -> Experiments:
    """What `PriceFormation.experiments` returns."""
    if model.target is not None:
        raise InputError("The experiments compare pooling with each stock's own model, so target= has no place.")
    steps = data.steps
    test = steps.times >= data.cut(split, "split", _TEST_SHARE, np.ones(len(steps.times), bool))
    if (count := steps.labelled(test)) < FEWEST_MOVES:
        raise DataError(f"There are {count} moves to test on, and it takes at least {FEWEST_MOVES}. Move split=.")
    held_out = _unseen(np.unique(steps.symbols).tolist(), unseen)
    seen = ~np.isin(steps.symbols, held_out)
    train = ~test & (steps.times < data.cut(validation, "validation", VALIDATION_SHARE, seen & ~test))
    checking = ~test & ~train
    pooled = model._fit(data, train & seen, checking & seen)

    odds = {
        REVERSE: -steps.inputs[test, data.names.index("last_move")],
        IMBALANCE: steps.inputs[test, data.names.index("imbalance_0")],
        names.MAJORITY: np.full(test.sum(), constant_odds(steps.take(train & seen).labels)),
        names.IMBALANCE_FIT: _linear(data, train & seen, checking & seen, test, ["imbalance_0"], memory=False),
        names.POOLED_LINEAR: _linear(data, train & seen, checking & seen, test),
        names.POOLED: pooled._log_odds(steps, test),
    }
    if data.layout.trades:
        odds[names.TRADE] = np.nan_to_num(steps.inputs[test, data.names.index("trade_side")])
    if len(np.unique(steps.symbols)) > 1:
        odds |= _own_models(
            replace(model, training=replace(model.training, across="pooled")), data, train, checking, test
        )
    early = steps.times < data.cut(None, "", 2 / 3, train & seen)
    late = steps.times >= data.cut(None, "", 1 / 3, train & seen)
    variants = {
        names.NO_HISTORY: (replace(model, history=1), seen, seen),
        names.SHORT_HISTORY: (replace(model, history=names.SHORT), seen, seen),
        names.renormalized(model.normalize): (replace(model, normalize=not model.normalize), seen, seen),
        names.EARLY: (model, seen & early, seen),
        names.LATE: (model, seen & late, seen),
    }
    if held_out:
        variants[names.ALL_STOCKS] = (model, train, checking)
    for name, (variant, training, judging) in variants.items():
        if steps.labelled(train & training) >= FEWEST_MOVES:
            odds[name] = variant._fit(data, train & training, checking & judging)._log_odds(steps, test)
    return tabulate(pd.DataFrame(odds), data, test, held_out, pooled)


def _unseen(symbols: list[str], given: Iterable[str] | str | None) -> list[str]:
    if given is None:
        return symbols[1::4]
    unseen = [str(name) for name in (given if isinstance(given, Iterable) and not isinstance(given, str) else [given])]
    for name in unseen:
        if name not in symbols:
            raise InputError(f"unseen names {name!r}, and the book has {listing(symbols)}.{suggestion(name, symbols)}")
    if set(unseen) == set(symbols):
        raise InputError("unseen names every symbol, which leaves none to train on.")
    return unseen


def _own_models(
    model: "PriceFormation", data: Dataset, train: np.ndarray, checking: np.ndarray, test: np.ndarray
) -> dict[str, np.ndarray]:
    """Each stock's forecasts from models of that stock alone; NaN for one with too few early moves."""
    odds = {name: np.full(test.sum(), np.nan) for name in (names.OWN_LINEAR, names.OWN_SIGNED, names.OWN)}
    for symbol in np.unique(data.steps.symbols[test]):
        mine = data.steps.symbols == symbol
        own, parts = replace(data, steps=data.steps.take(mine)), (train[mine], checking[mine])
        if min(map(own.steps.labelled, parts)) >= FEWEST_MOVES:
            odds[names.OWN_LINEAR][mine[test]] = _linear(own, *parts, test[mine])
            # The network is symmetric by design. Without that, a linear model fits one stock's drift to the rest.
            odds[names.OWN_SIGNED][mine[test]] = _linear(own, *parts, test[mine], data.names[: data.signed])
            odds[names.OWN][mine[test]] = model._fit(own, *parts)._log_odds(own.steps, test[mine])
    return odds


def _linear(
    data: Dataset,
    train: np.ndarray,
    checking: np.ndarray,
    test: np.ndarray,
    only: Sequence[str] | None = None,
    *,
    memory: bool = True,
) -> np.ndarray:
    inputs = scaled(data.steps.inputs, pooled_scale(data.steps.inputs[train], data.signed))
    inputs = inputs if only is None else inputs[:, [data.names.index(name) for name in only]]
    inputs = with_memory(inputs, data.steps.starts) if memory else inputs
    steps = replace(data.steps, inputs=inputs)
    return logistic_odds(inputs[test], steps.take(train), steps.take(checking))
