"""Features as the network reads them, and the groups within which traders see each other."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from quantgen import traders
from quantgen.errors import DataError, InputError, listing
from quantgen.traders import Decisions, TradeLog, trailing
from quantgen.traders.readers import as_labels

_CLIP = 8.0
_RARE, _MOST_LABELS = 10, 250
_DAY = 86_400 * 10**6


@dataclass(frozen=True)
class Inputs:
    """Rows of scaled `numbers` (NaN where missing) and category `codes` (0 where missing, rare or unseen).

    Attributes:
        times: of the decisions, in microseconds.
        keys: a hash of each row's features, which stands in for its position wherever an order is needed.
    """

    numbers: np.ndarray
    codes: np.ndarray
    times: np.ndarray
    keys: np.ndarray

    @property
    def days(self) -> np.ndarray:
        """Each row's day, which no group reaches beyond."""
        return self.times // _DAY

    def __getitem__(self, rows: Any) -> "Inputs":
        return Inputs(self.numbers[rows], self.codes[rows], self.times[rows], self.keys[rows])

    def __len__(self) -> int:
        return len(self.times)


def fit_scaling(features: pd.DataFrame) -> dict[str, Any]:
    """For each feature that varies in these rows, a number's scale or a category's labels, commonest first."""
    numbers, labels = {}, {}
    for name, column in features.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            counts = as_labels(column).value_counts()
            common = sorted(counts.index[counts >= _RARE], key=lambda label: (-counts[label], label))[:_MOST_LABELS]
            if common and counts[common[0]] < len(column):
                labels[name] = tuple(common)
            continue
        values = np.sort(column.to_numpy(float))
        values = values[np.isfinite(values)]
        if len(values) and (values[0] < values[-1] or len(values) < len(column)):
            # Linear up to a typical size and logarithmic beyond, which tames the tails and keeps their order.
            unit = float(np.median(np.abs(values[values != 0]))) if values.any() else 1.0
            bent = np.arcsinh(values / unit)
            spread = float(bent.std()) if values[0] < values[-1] else 1.0
            numbers[name] = {"unit": unit, "mean": float(bent.mean()), "spread": spread, "median": np.median(values)}
    if not numbers and not labels:
        raise DataError(f"No feature varies in the training rows: {listing(features.columns)}.")
    return {"numbers": numbers, "labels": labels}


def encode(features: pd.DataFrame, times: pd.Series | None, scaling: Mapping[str, Any]) -> Inputs:
    """Apply `fit_scaling`'s result. Without `times`, all rows are of one moment."""
    if lacking := [name for name in (*scaling["numbers"], *scaling["labels"]) if name not in features]:
        raise DataError(
            f"The model was fitted with {listing(map(repr, lacking), 8)}, which this data does not give. "
            "Add the columns that they come from, or fit a model without them."
        )
    numbers = np.empty((len(features), len(scaling["numbers"])), np.float32)
    codes = np.empty((len(features), len(scaling["labels"])), np.int64)
    keys = np.zeros(len(features), np.uint64)
    for position, (name, scale) in enumerate(scaling["numbers"].items()):
        if isinstance(features[name].dtype, pd.CategoricalDtype):
            raise DataError(f"{name!r} held numbers when the model was fitted, and now holds text.")
        values = features[name].to_numpy(float)
        scaled = (np.arcsinh(values / scale["unit"]) - scale["mean"]) / scale["spread"]
        numbers[:, position] = np.clip(scaled, -_CLIP, _CLIP)
        keys = pd.util.hash_array(keys ^ np.nan_to_num(values, nan=np.pi).view(np.uint64))
    for position, (name, labels) in enumerate(scaling["labels"].items()):
        column = as_labels(features[name]).array
        codes[:, position] = np.append(pd.Index(labels).get_indexer(column.categories) + 1, 0)[column.codes]
        keys = pd.util.hash_array(keys ^ codes[:, position].astype(np.uint64))
    moments = np.zeros(len(features), np.int64) if times is None else times.to_numpy("M8[us]").view(np.int64)
    return Inputs(numbers, codes, moments, keys)


def form_groups(inputs: Inputs, size: int, grouping: int) -> np.ndarray:
    """Groups x `size` positions of rows, padded with -1. No outcome plays a part.

    Each day's rows fill groups in order of time, so later rows never move earlier ones. Rows of one moment come in
    an order that is drawn from their features and the number `grouping`.
    """
    shuffled = pd.util.hash_array(inputs.keys + np.uint64(grouping))
    order = np.lexsort((shuffled, inputs.times))
    days = inputs.days[order]
    seats = (np.arange(len(order)) - np.searchsorted(days, days)) % size
    groups = np.full((np.sum(seats == 0), seats.max() + 1), -1)
    groups[np.cumsum(seats == 0) - 1, seats] = order
    return groups


def visibility(groups: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Groups x viewers x viewed: a row sees those that are no later than itself, and no padding."""
    moments = np.where(groups >= 0, times[groups], np.iinfo(np.int64).max)
    return moments[:, None, :] <= moments[:, :, None]


@dataclass(frozen=True)
class Source:
    """What a ranker was fitted on.

    Attributes:
        recipe: the options of `qg.traders.features`, or None for a ready table.
        sized: whether the log had sizes.
    """

    recipe: dict[str, Any] | None
    sized: bool

    def decisions(self, data: Decisions | TradeLog) -> Decisions:
        """The data's decisions. Those of another recipe are refused."""
        if not isinstance(data, Decisions):
            return traders.features(self.log(data), **(self.recipe or {}))
        if data.recipe != self.recipe:
            made = [f"features with {each}" if each else "a ready table" for each in (self.recipe, data.recipe)]
            raise InputError(f"The model was fitted on {made[0]}, and this is {made[1]}. Give it the same kind.")
        if self.recipe is not None:
            self._check_sizes("next_size" in data.rows)
        return data

    def log(self, data: Any) -> TradeLog:
        """The data as a log like the one that was fitted on."""
        if self.recipe is None:
            raise InputError("The model was fitted on a ready table. Give it qg.traders.read_features(...).")
        log = data if isinstance(data, TradeLog) else traders.read(data)
        self._check_sizes("size" in log.trades)
        return log

    def _check_sizes(self, sized: bool) -> None:
        """Stakes come from profits where a log has no sizes, and are then on another scale."""
        if sized != self.sized:
            raise DataError(
                f"The model was fitted on a log {'without' if sized else 'with'} sizes, and this one "
                f"{'has them' if sized else 'has none'}. Match the two with columns=, or fit a new model."
            )

    def latest(self, data: Decisions | TradeLog) -> tuple[pd.DataFrame, pd.Series]:
        """Each trader's last features and their time, by trader."""
        if not isinstance(data, Decisions):
            log = self.log(data)
            features = trailing.latest(log, (self.recipe or {})["lookbacks"])
            events = log.trades if log.exposure is None else pd.concat([log.trades[["trader", "time"]], log.exposure])
            seen = events.groupby("trader", observed=True)["time"].max()
            return features, seen.set_axis(seen.index.astype("str")).reindex(features.index)
        rows, features = self.decisions(data).rows, data.features
        keys = pd.util.hash_pandas_object(features, index=False)
        last = rows.assign(key=keys).sort_values(["time", "key"]).drop_duplicates("trader", keep="last")
        names = pd.Index(last["trader"], dtype="str")
        return features.loc[last.index].set_axis(names), last["time"].set_axis(names)
