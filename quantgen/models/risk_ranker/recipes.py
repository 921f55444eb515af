"""New data, made into the same kind of features as a ranker was fitted on."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from quantgen import traders
from quantgen.errors import DataError, InputError
from quantgen.traders import Decisions, TradeLog, trailing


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
            return traders.features(self._log(data), **(self.recipe or {}))
        if data._recipe != self.recipe:
            made = [f"features with {each}" if each else "a ready table" for each in (self.recipe, data._recipe)]
            raise InputError(f"The model was fitted on {made[0]}, and this is {made[1]}. Give it the same kind.")
        if self.recipe is not None:
            self._check_sizes("next_size" in data.rows)
        return data

    def _log(self, data: Any) -> TradeLog:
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
            log = self._log(data)
            features = trailing.latest(log, (self.recipe or {})["lookbacks"])
            return features, pd.Series(log.trades["time"].to_numpy()[log._starts[1:] - 1], features.index)
        rows, features = self.decisions(data).rows, data.features
        keys = pd.util.hash_pandas_object(features, index=False)
        last = rows.assign(key=keys).sort_values(["time", "key"]).drop_duplicates("trader", keep="last")
        names = pd.Index(last["trader"], dtype="str")
        return features.loc[last.index].set_axis(names), last["time"].set_axis(names)
