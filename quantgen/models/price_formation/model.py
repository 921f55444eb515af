"""The model that users fit, save and run."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from quantgen.alpha import tracing
from quantgen.alpha.in_sample import nothing_left
from quantgen.book.microstructure import moment
from quantgen.data.markets import DateLike
from quantgen.errors import DataError, require
from quantgen.models.in_sample import ASK
from quantgen.models.price_formation.features import named_features
from quantgen.models.price_formation.inputs import OwnScale, pooled_scale, runs, scaled
from quantgen.models.price_formation.network import MoveNetwork
from quantgen.models.price_formation.settings import Settings
from quantgen.models.price_formation.steps import FEWEST_MOVES, VALIDATION_SHARE, Dataset, Steps
from quantgen.models.price_formation.stream import Stream
from quantgen.models.price_formation.task import NextMove
from quantgen.models.training.curves import stored_curves
from quantgen.models.training.portable import restored_network, stored_weights

if TYPE_CHECKING:
    from quantgen.models.price_formation.experiments import Experiments


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PriceFormation(Settings):
    """One LSTM for all stocks that forecasts whether the mid-price goes up or down, and if asked how far.

    A book is the rows of `qg.book.replay` or `qg.book.read_snapshots`, for any number of symbols and venues. The model
    reads its levels and, where it has them, its times and trades. It starts afresh in each session.

    Args:
        horizon: how far ahead: a number of moves ("1 move"), of rows (10) or a time ("30s").
        size: also forecast the mid's expected change over the horizon, as the column `move_bps`.
        every: forecast at each "move" of the mid, or at each "row". By default the former for a horizon in moves.
        features: further inputs: the names of the book's columns, or functions that take one book's rows of a day and
            give a number for each. A list, or a dict that names them. A function is checked for look-ahead.
        levels: how many to read on each side. By default all.
        width, layers: of the LSTM.
        history: how many of the latest moves or rows a forecast may read. By default the whole session.
        normalize: also standardise inputs by each book's own running mean and deviation.
        target, target_weights: the symbol to do well on, and its shares of the loss to try. By default all are pooled.
    """

    def fit(self, book: pd.DataFrame, *, validation: DateLike | None = None) -> Self:
        """Return a new, fitted model. It reads all of `book`, so cut off the test days first.

        Args:
            validation: the first of the days or times that choose the epoch and are not trained on. By default the last
                fifth of the days, or with fewer than five days, of the moves.
        """
        data = self.dataset(book)
        times = data.steps.times
        early = times < data.cut(validation, "validation", VALIDATION_SHARE, np.ones(len(times), bool))
        return self.fit_steps(data, early, ~early)

    def predict(self, book: pd.DataFrame) -> pd.DataFrame:
        """A row for each session's first quote and each later move or row, under the book's own row labels.

        It has the book's `time`, `symbol` and `venue`; `probability`, that the mid ends the horizon higher if it has
        changed; `forecast`, twice that less 1; and with `size=True`, `move_bps`. `qg.book.evaluate`, `backtest` and
        `execute` take it as it is. The symbols that it learned from have no rows up to `trained_until`: see
        `in_sample`.
        """
        table, last = self.stream().update(book), self.trained_until
        is_blank = table.empty and self.withholds and "time" in book and len(book) and not tracing.is_nested()
        if is_blank and last is not None and book["time"].max().value <= moment(last, "trained_until", book):
            raise nothing_left(repr(self), last, ASK)
        return table

    def stream(self) -> Stream:
        """An object whose `update(rows)` takes a book in pieces of any size, and gives `predict`'s rows for each."""
        return Stream(self.network, self.learned, named_features(self.features) or {}, normalize=self.normalize)

    def experiments(
        self,
        book: pd.DataFrame,
        *,
        split: DateLike | None = None,
        validation: DateLike | None = None,
        unseen: Iterable[str] | str | None = None,
    ) -> "Experiments":
        """Run the paper's experiments with these settings, beside simple rules. It takes as long as about ten fits.

        Args:
            split: the first test day or time. By default the last quarter is the test.
            validation: as in `fit`, before `split`.
            unseen: symbols to keep out of the pooled model. By default the second, sixth, tenth... in sorted order.
        """
        from quantgen.models.price_formation.experiments import run_experiments

        return run_experiments(self.unfitted(), self.dataset(book), split, validation, unseen)

    @property
    def trained_from(self) -> pd.Timestamp | None:
        """The first move that it learned from. None if it is not fitted, or the book had no times."""
        return self.learned["trained_from"] if self.fitted else None

    @property
    def trained_until(self) -> pd.Timestamp | None:
        """The last move that it used, validation included. Its forecasts start after it."""
        return self.learned["trained_until"] if self.fitted else None

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The inputs at each step, in order."""
        return self.learned["names"]

    def summary(self) -> pd.Series:
        """What it was fitted on, and its best epoch. That choice flatters the validation score: test on later days."""
        facts = {name: self.learned[name] for name in ("trained_from", "trained_until", "moves")}
        facts |= {
            "symbols": len(self.learned["symbols"]),
            **{name: self.learned["layout"][name] for name in ("levels", "times", "trades")},
            "features": len(self.feature_names),
        }
        return pd.Series(facts | self.curves.summary().to_dict(), dtype=object, name=repr(self))

    def fit_steps(self, data: Dataset, train: np.ndarray, validation: np.ndarray) -> Self:
        require("pytorch_lightning", extra="deep")
        from quantgen.models.training import loop  # slow to import, and predicting does without it

        for part, purpose in ((train, "train"), (validation, "validate")):
            if (count := data.steps.labelled(part)) < FEWEST_MOVES:
                raise DataError(
                    f"There are {count} moves of the mid-price to {purpose} on, and it takes at least {FEWEST_MOVES}. "
                    "Load more of the book, or move validation=."
                )
        steps, used = data.steps.take(train | validation), train | validation
        scale = pooled_scale(data.steps.inputs[train], data.signed)
        steps = self._scaled(steps, scale, data.signed)
        build = partial(self._build, len(data.names), data.signed)
        parts = steps.take(train[used]), steps.take(validation[used])
        network, curves = loop.train(NextMove(build, *parts, self), self.training, self.seed)
        learned = {"layout": asdict(data.layout), "names": data.names, "signed": data.signed, "scale": scale}
        learned |= {"trained_from": data.stamp(steps.times.min()), "trained_until": data.stamp(steps.times.max())}
        learned |= {"symbols": tuple(np.unique(steps.symbols).tolist()), "moves": data.steps.labelled(train)}
        return self.with_learned(learned | {"weights": stored_weights(network), "curves": stored_curves(curves)})

    def log_odds(self, steps: Steps, wanted: np.ndarray) -> np.ndarray:
        inputs = self._scaled(steps, self.learned["scale"], self.learned["signed"]).inputs
        sessions = np.cumsum(steps.starts)
        needed = np.isin(sessions, sessions[wanted])
        return self.network.outputs(inputs[needed], steps.starts[needed])[0][wanted[needed], 0]

    def _scaled(self, steps: Steps, scale: np.ndarray, signed: int) -> Steps:
        inputs = scaled(steps.inputs, scale)
        if self.normalize:
            for book in runs(np.diff(steps.books, prepend=-1) != 0):
                inputs[book] = OwnScale(signed)(inputs[book])
        return replace(steps, inputs=inputs)

    def _build(self, inputs: int, signed: int) -> MoveNetwork:
        return MoveNetwork(inputs, signed, int(self.width), int(self.layers), self.history, self.size)

    @cached_property
    def network(self) -> MoveNetwork:
        """The fitted LSTM, on the CPU and in evaluation mode."""
        build = partial(self._build, len(self.feature_names), self.learned["signed"])
        return restored_network(build, self.learned["weights"])
