"""The paper's experiments, and their tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantgen.book.evaluation import IMBALANCE, REVERSE, hits, matthews, time_blocks
from quantgen.book.microstructure import is_sampled
from quantgen.core.display import Result, View
from quantgen.core.verdicts import against_rivals, estimate
from quantgen.data.markets import DateLike
from quantgen.errors import DataError, InputError, listing, suggestion
from quantgen.metrics.intervals import block_mean, with_margins
from quantgen.models.price_formation.baselines import boosted_odds, constant_odds, logistic_odds, with_memory
from quantgen.models.price_formation.inputs import pooled_scale, scaled
from quantgen.models.price_formation.settings import Settings
from quantgen.models.price_formation.steps import FEWEST_MOVES, VALIDATION_SHARE, Dataset, Steps
from quantgen.models.price_formation.task import log_losses

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

SHORT = 5
MAJORITY, IMBALANCE_FIT = "majority class", "logistic on the imbalance"
TRADE, OWN_SIGNED = "follow the last trade", "own linear, signed inputs only"
OWN_LINEAR, POOLED_LINEAR, OWN, POOLED = "own linear", "pooled linear", "own LSTM", "pooled LSTM"
NO_HISTORY, SHORT_HISTORY = "pooled LSTM, last move only", f"pooled LSTM, last {SHORT} moves"
NORMALIZED, UNNORMALIZED = "pooled LSTM, normalised by stock", "pooled LSTM, not normalised by stock"
EARLY, LATE = "pooled LSTM, first third of training", "pooled LSTM, last third of training"
ALL_STOCKS, TREES = "pooled LSTM, unseen stocks added", "pooled boosted trees"

_RULES = (REVERSE, IMBALANCE, TRADE)
_RIVALS = (REVERSE, IMBALANCE, OWN_LINEAR, POOLED_LINEAR, TREES)
_ORDER = [MAJORITY, *_RULES, IMBALANCE_FIT, OWN_LINEAR, OWN_SIGNED, POOLED_LINEAR, TREES, OWN, POOLED]
_CONTRASTS = [
    ("over reversing the last move", POOLED, REVERSE),
    ("over following the imbalance", POOLED, IMBALANCE),
    ("over following the last trade", POOLED, TRADE),
    ("over the stock's own linear model", POOLED, OWN_LINEAR),
    ("over its own linear model of signed inputs", POOLED, OWN_SIGNED),
    ("deep over linear, pooled", POOLED, POOLED_LINEAR),
    ("deep over boosted trees, pooled", POOLED, TREES),
    ("deep over linear, per stock", OWN, OWN_LINEAR),
    ("pooled over per stock", POOLED, OWN),
    ("training on the unseen stocks too", ALL_STOCKS, POOLED),
    ("history over the last move", POOLED, NO_HISTORY),
    (f"history over the last {SHORT} moves", POOLED, SHORT_HISTORY),
    ("normalising by stock", NORMALIZED, POOLED),
    ("normalising by stock", POOLED, UNNORMALIZED),
    ("all training over its last third", POOLED, LATE),
    ("recent training over old", LATE, EARLY),
]
_DRIFT = "second half of the test over the first"
_PERIODS = 4
_TEST_SHARE = 0.25


@dataclass(frozen=True, eq=False, repr=False)
class Experiments(Result):
    """Test scores of the pooled model and all that it is compared with. Each figure is a mean over stocks.

    Attributes:
        models: by group of stocks ("seen" or "unseen") and model: `accuracy` with its 95% `margin`, `log_loss`,
            `matthews`, and the numbers of `stocks` and `moves`.
        contrasts: by group and experiment: the `difference` in accuracy with its `margin`, and the `wins` among the
            `stocks` that both sides have.
        by_stock: accuracy, by group and symbol x model.
        by_period: `accuracy` and `margin` over all stocks, by quarter of the test period and model.
        model: the pooled `PriceFormation`, fitted on the seen stocks before the test.
        split: the time of the first test move, if the book has times.
    """

    models: pd.DataFrame
    contrasts: pd.DataFrame
    by_stock: pd.DataFrame
    by_period: pd.DataFrame
    model: Any
    split: pd.Timestamp | None
    title: str
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        """In words: whether the pooled network beat the rules and the other models, on any unseen stocks."""
        group = "unseen" if "unseen" in self.models.index else "seen"
        own, contrasts = self.models.loc[group].loc[POOLED], self.contrasts.loc[group]
        rivals = {name: second for name, first, second in _CONTRASTS if first == POOLED and second in _RIVALS}
        leads = contrasts[contrasts.index.isin(rivals)].rename(index=rivals)
        outcome = against_rivals(leads["difference"], leads["margin"])
        accuracy = estimate(own["accuracy"], own["margin"], ".1%")
        return (
            f"On {group} stocks the pooled LSTM called {accuracy} of later moves.{f' It {outcome}.' if outcome else ''}"
        )

    def summary(self) -> pd.DataFrame:
        """Accuracy, models x groups of stocks."""
        return _by_group(self.models["accuracy"])

    def plot(self) -> "Figure":
        """Accuracy by model, each experiment's difference, and accuracy by stock and over time."""
        from quantgen.book import plots

        shown = [POOLED, OWN_LINEAR if OWN_LINEAR in self.by_stock else POOLED_LINEAR, REVERSE, IMBALANCE]
        stocks = self.by_stock[shown].set_axis(
            [name + " *" * (group == "unseen") for group, name in self.by_stock.index]
        )
        notes = [*(["* Unseen."] if "unseen" in self.by_stock.index else []), *self.notes]
        return plots.experiments(self.models, self.contrasts, stocks, self.by_period, self.title, notes)

    def view(self) -> View:
        models, contrasts = 100 * self.models, 100 * self.contrasts
        cells = {
            "Accuracy, %": with_margins(models["accuracy"], models["margin"], ".1f"),
            "Differences, in points": with_margins(contrasts["difference"], contrasts["margin"], "+.1f"),
        }
        tables = {
            name: _by_group(each).fillna("").rename_axis(index=None, columns=None) for name, each in cells.items()
        }
        return View(self.title, tables, self.notes, self.verdict, self.plot)


def renormalized(normalize: bool) -> str:
    """The name of the model with the other choice of `normalize`."""
    return UNNORMALIZED if normalize else NORMALIZED


def tabulate(odds: pd.DataFrame, data: Dataset, test: np.ndarray, unseen: list[str], model: Settings) -> Experiments:
    """Score the log-odds of the test steps, a column for each model."""
    steps = data.steps.take(test)
    odds = odds[[name for name in _ORDER if name in odds] + [name for name in odds if name not in _ORDER]]
    blocks, unit = time_blocks(steps.times, steps.days)
    right = odds.apply(lambda each: hits(each.to_numpy(), steps.labels))
    held_out = np.isin(steps.symbols, unseen)
    groups = {"seen": ~held_out & (steps.labels != 0), "unseen": held_out & (steps.labels != 0)}
    models, contrasts, by_stock = {}, {}, {}
    for group, rows in ((group, rows) for group, rows in groups.items() if rows.any()):
        symbols = steps.symbols[rows]
        by_stock[group] = right[rows].groupby(symbols).mean()
        models[group] = _models(odds[rows], steps.labels[rows], blocks[rows], symbols)
        contrasts[group] = _contrasts(right[rows], blocks[rows], symbols, blocks[rows] > blocks.max() // 2)
    stocks = pd.concat(by_stock, names=["group", "symbol"])

    notes = [f"Margins are half of 95% intervals over {blocks.max() + 1} {unit}, for these stocks and this seed."]
    if unseen:
        notes.append(f"The pooled models never saw {listing(unseen, 8)}. A stock's own models trained on its own past.")
    if OWN in stocks and (lacking := stocks.index[stocks[OWN].isna()].get_level_values(1)).size:
        notes.append(f"{listing(lacking)} had too few moves before the test for models of their own.")
    if not data.layout.times:
        notes.append("The book has no times, so each stock is split by its rows, and their periods may overlap.")
    if data.layout.trades and is_sampled(data.book):
        notes.append(
            "These quotes are from just before each trade, so part of the next move is that trade's own effect, which "
            "comes too soon to trade on. Drop the trade columns to see what the quotes alone tell."
        )
    notes.append("Accuracy is not profit: qg.book.evaluate and qg.book.backtest count the costs.")
    title = f"The mid-price, {data.horizon.name} ahead: {np.count_nonzero(steps.labels):,} test moves"
    if data.book.attrs.get("simulated"):
        title += " of a simulated market"
    tables = pd.concat(models, names=["group", "model"]), pd.concat(contrasts, names=["group", "experiment"])
    periods, split = _by_period(right, steps, blocks, data), data.stamp(steps.times.min())
    return Experiments(*tables, stocks, periods, model, split, title, tuple(notes))


def _models(odds: pd.DataFrame, labels: np.ndarray, blocks: np.ndarray, symbols: np.ndarray) -> pd.DataFrame:
    rows, codes = {}, pd.factorize(symbols)[0]
    for name, column in odds.items():
        calls = column.to_numpy()
        known = ~np.isnan(calls)
        accuracy, margin = block_mean(hits(calls, labels), blocks, codes)
        loss = np.nan if name in _RULES else block_mean(log_losses(calls, labels), blocks, codes)[0]
        each = pd.Series([matthews(calls[codes == code], labels[codes == code]) for code in np.unique(codes[known])])
        rows[name] = (accuracy, margin, loss, each.astype(float).mean(), len(each), int(known.sum()))
    columns = ["accuracy", "margin", "log_loss", "matthews", "stocks", "moves"]
    return pd.DataFrame(list(rows.values()), list(rows), columns)


def _contrasts(right: pd.DataFrame, blocks: np.ndarray, symbols: np.ndarray, later: np.ndarray) -> pd.DataFrame:
    rows = {}
    for name, first, second in (each for each in _CONTRASTS if each[1] in right and each[2] in right):
        lead = right[first] - right[second]
        leads = lead.groupby(symbols).mean()
        rows[name] = (*block_mean(lead.to_numpy(), blocks, symbols), int((leads > 0).sum()), leads.count())
    halves = [right[POOLED].where(part).groupby(symbols).mean() for part in (later, ~later)]
    leads = (halves[0] - halves[1]).dropna()
    both = np.isin(symbols, leads.index.tolist())
    margins = [block_mean(right[POOLED].where(both & part).to_numpy(), blocks, symbols)[1] for part in (later, ~later)]
    rows[_DRIFT] = (leads.mean(), np.hypot(margins[0], margins[1]), int((leads > 0).sum()), len(leads))
    return pd.DataFrame(list(rows.values()), list(rows), ["difference", "margin", "wins", "stocks"])


def _by_period(right: pd.DataFrame, steps: Steps, blocks: np.ndarray, data: Dataset) -> pd.DataFrame:
    periods, rows = blocks * _PERIODS // (blocks.max() + 1), {}
    parts = [periods == period for period in np.unique(periods)]
    for label, inside in zip(
        _period_names([data.stamp(steps.times[each].min()) for each in parts]), parts, strict=True
    ):
        for name, column in right[inside].items():
            rows[label, name] = block_mean(column.to_numpy(), blocks[inside], steps.symbols[inside])
    index = pd.MultiIndex.from_tuples(list(rows), names=["period", "model"])
    return pd.DataFrame(list(rows.values()), index, ["accuracy", "margin"])


def _period_names(firsts: list[pd.Timestamp | None]) -> list[str]:
    """The shortest way to tell periods apart by their starts."""
    for form in ("%Y-%m-%d", "%m-%d %H:%M"):
        names = [first.strftime(form) for first in firsts if first is not None]
        if len(set(names)) == len(firsts):
            return names
    return [f"part {number + 1}" for number in range(len(firsts))]


def _by_group(values: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({group: part.droplevel(0) for group, part in values.groupby(level=0, sort=False)})


def run_experiments(
    model: Settings,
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
    pooled = model.fit_steps(data, train & seen, checking & seen)

    odds = {
        REVERSE: -_last_moves(data)[test],
        IMBALANCE: steps.inputs[test, data.names.index("imbalance_0")],
        MAJORITY: np.full(test.sum(), constant_odds(steps.take(train & seen).labels)),
        IMBALANCE_FIT: _linear(data, train & seen, checking & seen, test, ["imbalance_0"], memory=False),
        POOLED_LINEAR: _linear(data, train & seen, checking & seen, test),
        TREES: _trees(data, train & seen, checking & seen, test),
        POOLED: pooled.log_odds(steps, test),
    }
    if data.layout.trades:
        odds[TRADE] = np.nan_to_num(steps.inputs[test, data.names.index("trade_side")])
    if len(np.unique(steps.symbols)) > 1:
        odds |= _own_models(
            replace(model, training=replace(model.training, across="pooled")), data, train, checking, test
        )
    early = steps.times < data.cut(None, "", 2 / 3, train & seen)
    late = steps.times >= data.cut(None, "", 1 / 3, train & seen)
    variants = {
        NO_HISTORY: (replace(model, history=1), seen, seen),
        SHORT_HISTORY: (replace(model, history=SHORT), seen, seen),
        renormalized(model.normalize): (replace(model, normalize=not model.normalize), seen, seen),
        EARLY: (model, seen & early, seen),
        LATE: (model, seen & late, seen),
    }
    if held_out:
        variants[ALL_STOCKS] = (model, train, checking)
    for name, (variant, training, judging) in variants.items():
        if steps.labelled(train & training) >= FEWEST_MOVES:
            odds[name] = variant.fit_steps(data, train & training, checking & judging).log_odds(steps, test)
    return tabulate(pd.DataFrame(odds), data, test, held_out, pooled)


def _last_moves(data: Dataset) -> np.ndarray:
    moved = data.steps.inputs[:, data.names.index("last_move")]
    return moved[np.maximum.accumulate(np.arange(len(moved)) * ((moved != 0) | data.steps.starts))]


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
    model: Settings, data: Dataset, train: np.ndarray, checking: np.ndarray, test: np.ndarray
) -> dict[str, np.ndarray]:
    """Each stock's forecasts from models of that stock alone; NaN for one with too few early moves."""
    odds = {name: np.full(test.sum(), np.nan) for name in (OWN_LINEAR, OWN_SIGNED, OWN)}
    for symbol in np.unique(data.steps.symbols[test]):
        mine = data.steps.symbols == symbol
        own, parts = replace(data, steps=data.steps.take(mine)), (train[mine], checking[mine])
        if min(map(own.steps.labelled, parts)) >= FEWEST_MOVES:
            odds[OWN_LINEAR][mine[test]] = _linear(own, *parts, test[mine])
            # The network is symmetric by design. Without that, a linear model fits one stock's drift to the rest.
            odds[OWN_SIGNED][mine[test]] = _linear(own, *parts, test[mine], data.names[: data.signed])
            odds[OWN][mine[test]] = model.fit_steps(own, *parts).log_odds(own.steps, test[mine])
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
    inputs = _standardised(data, train)
    inputs = inputs if only is None else inputs[:, [data.names.index(name) for name in only]]
    inputs = with_memory(inputs, data.steps.starts) if memory else inputs
    steps = replace(data.steps, inputs=inputs)
    return logistic_odds(inputs[test], steps.take(train), steps.take(checking))


def _trees(data: Dataset, train: np.ndarray, checking: np.ndarray, test: np.ndarray) -> np.ndarray:
    steps = replace(data.steps, inputs=with_memory(_standardised(data, train), data.steps.starts))
    mirror = np.where(np.arange(steps.inputs.shape[1]) % len(data.names) < data.signed, -1, 1).astype(np.float32)
    return boosted_odds(steps.inputs[test], steps.take(train), steps.take(checking), mirror)


def _standardised(data: Dataset, train: np.ndarray) -> np.ndarray:
    return scaled(data.steps.inputs, pooled_scale(data.steps.inputs[train], data.signed))
