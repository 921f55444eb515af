"""A fitted model's forecasts on a book that arrives in pieces."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from quantgen.book.forecasts import KEYS, nanoseconds
from quantgen.book.microstructure import Quotes, moment, quotes_by_book, steady_times
from quantgen.models.price_formation.features import Feature, days_in, feature_values
from quantgen.models.price_formation.inputs import Layout, OwnScale, scaled
from quantgen.models.price_formation.network import MoveNetwork
from quantgen.models.price_formation.steps import size_units


@dataclass
class _Past:
    """What one book's next forecast needs: its rows from the last step on, and the network's memory."""

    own_scale: OwnScale
    rows: Quotes | None = None
    memory: Any = None
    day: pd.DataFrame | None = None  # for features that are functions


class Stream:
    """A fitted model's place in a feed of any number of books. `PriceFormation.stream` makes one."""

    def __init__(self, network: MoveNetwork, state: Any, features: Mapping[str, Feature], *, normalize: bool) -> None:
        self._network, self._state, self._features, self._normalize = network, state, features, normalize
        self._layout = Layout(**state["layout"])
        self._books: dict[tuple[str, str], _Past] = {}

    def update(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The forecasts among the next rows, as `predict` gives them. Refused rows change nothing."""
        self._layout.check(rows)
        arrived = {
            key: (self._joined(key, quotes, timed="time" in rows), *self._own_inputs(key, rows, quotes.rows))
            for key, quotes in quotes_by_book(rows, self._layout.levels)
        }
        found = [self._offered(key, rows, *self._advance(key, *parts)) for key, parts in arrived.items()]
        positions = np.concatenate([np.empty(0, int), *(at for at, _ in found)])
        order = np.argsort(positions)
        outputs = np.concatenate([np.empty((0, self._network.output_count)), *(each for _, each in found)])[order]
        positions, forecast = positions[order], np.tanh(outputs[:, 0] / 2)
        columns = {name: rows[name].array.take(positions) for name in ("time", *KEYS) if name in rows}
        columns |= {"forecast": forecast, "probability": (1 + forecast) / 2}
        columns |= {"move_bps": outputs[:, 1]} if self._network.output_count > 1 else {}
        table = pd.DataFrame(columns, rows.index.take(positions), copy=False)
        if (last := self._state["trained_until"]) is not None and self._state.get("in_sample"):
            table.attrs = {"trained_until": str(last)}  # as text, which Parquet can keep
        return table

    def _offered(
        self, key: tuple[str, str], rows: pd.DataFrame, positions: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Those of a book's forecasts that are not for a symbol and time that the model learned from."""
        last, symbols = self._state["trained_until"], self._state["symbols"]
        # A book without a symbol may be any of them.
        is_learned = key[0] in symbols or not key[0] or "" in symbols
        if last is None or "time" not in rows or self._state.get("in_sample") or not is_learned or not len(positions):
            return positions, outputs
        later = nanoseconds(rows["time"])[positions] > moment(last, "trained_until", rows)
        return positions[later], outputs[later]

    def _joined(self, key: tuple[str, str], quotes: Quotes, *, timed: bool) -> Quotes:
        earlier = self._books[key].rows if key in self._books else None
        if earlier is None:
            return quotes
        both = earlier + quotes
        times = steady_times(both.times, both.rows, key) if timed else np.arange(len(both))
        return replace(both, times=times, days=np.maximum.accumulate(both.days))

    def _own_inputs(
        self, key: tuple[str, str], rows: pd.DataFrame, positions: np.ndarray
    ) -> tuple[np.ndarray, pd.DataFrame | None]:
        """The user's features at a book's new rows, and the rows that its functions will need again."""
        if not self._features:
            return np.empty((len(positions), 0)), None
        known = pd.concat([self._books[key].day if key in self._books else None, rows.iloc[positions]])
        day = known.iloc[days_in(known)[-1]].copy() if any(map(callable, self._features.values())) else None
        return feature_values(self._features, known)[-len(positions) :], day

    def _advance(
        self, key: tuple[str, str], quotes: Quotes, own: np.ndarray, day: pd.DataFrame | None
    ) -> tuple[np.ndarray, np.ndarray]:
        past = self._books.setdefault(key, _Past(OwnScale(self._state["signed"])))
        steps, starts = self._layout.steps(quotes)
        new = steps >= (first := len(quotes) - len(own))
        ongoing = len(steps) and quotes.sessions[steps[-1]] == quotes.sessions[-1]
        # By positions, which copies, so that the caller's chunk can be freed.
        past.rows, past.day = quotes[np.arange(steps[-1] if ongoing else len(quotes) - 1, len(quotes))], day
        if not new.any():
            return steps[:0], np.empty((0, self._network.output_count))
        inputs = scaled(self._layout.matrix(quotes, new, own[steps[new] - first]), self._state["scale"])
        if self._normalize:
            inputs = past.own_scale(inputs)
        outputs, past.memory = self._network.outputs(inputs, starts[new], past.memory)
        outputs[:, 1:] *= size_units(quotes, steps[new])[:, None]
        return quotes.rows[steps[new]], outputs
