"""What a user's `Rule` carries from one run of the daily job to the next: its state, and the fills in between."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from quantgen.backtesting import Strategy
from quantgen.data import Panel
from quantgen.data.instruments import has_instruments
from quantgen.errors import DataError
from quantgen.ledger.market import ledger_prices
from quantgen.ledger.specs import points
from quantgen.live.account import share_scale
from quantgen.live.day_folder import FILLS, Notes, SavedDay, day_before
from quantgen.live.splits import splits_since
from quantgen.portfolio.rule import Rule, is_compiled
from quantgen.portfolio.state import State, copy_state


@dataclass(frozen=True)
class Memory:
    """One rule's entry in a day's state.json. Dates are ISO text.

    Attributes:
        rule: the name of its class. The state outlives a change of its settings.
        since, decided: its first and its latest decision. A blend's part is run on paper from the first, each day.
        before, state: `bar.state` before and after the latest.
    """

    rule: str
    since: str | None = None
    decided: str | None = None
    before: State = field(default_factory=dict)
    state: State = field(default_factory=dict)

    def at(self, date: pd.Timestamp) -> State:
        """The state from which the decision of this date starts, also if it is made a second time."""
        return self.before if self.decided is not None and self.decided >= f"{date:%Y-%m-%d}" else self.state

    def after(self, date: pd.Timestamp, before: State, state: State) -> "Memory":
        """Once this date is decided."""
        day = f"{date:%Y-%m-%d}"
        return replace(self, since=self.since or day, decided=day, before=before, state=copy_state(state)[0])


def has_memory(part: Strategy) -> bool:
    """Whether its rule is given a `Bar`. Built-in rules and plain functions remember nothing."""
    return isinstance(part.rule, Rule) and not is_compiled(part.rule)


def recall(parts: list[Strategy], day: SavedDay | None, panel: Panel, notes: Notes) -> list[Memory | None]:
    """By part, what that day left. None for a part without a memory."""
    saved: dict[int, dict[str, Any] | None] = dict(enumerate(day.memories if day else []))
    memories: list[Memory | None] = []
    for number, part in enumerate(parts):
        name, entry = type(part.rule).__name__, saved.get(number)
        if not has_memory(part):
            memories.append(None)
        elif entry is not None and entry["rule"] == name:
            memories.append(memory := Memory(**entry))
            if len(parts) > 1 and memory.since and memory.since < f"{panel.dates[0]:%Y-%m-%d}":
                raise DataError(
                    f"{name} is run on paper from {memory.since}, as a part of a blend, and the data now starts later. "
                    "Load it from that date on, or start a new folder."
                )
        else:
            memories.append(Memory(name))
            if day is not None:
                notes.append(f"{name} starts with an empty state, since the run for {day.folder.name} left it none.")
    return memories


def fills_since(
    previous: SavedDay | None, shares: np.ndarray, known: pd.DataFrame | None, fill: str, panel: Panel
) -> pd.DataFrame:
    """The changes of the holdings since the last decision, in today's shares and the columns of a result's fills.

    `known` are the ledger's own fills since the last run, for the names whose holdings bear them out.
    """
    prices, scale = ledger_prices(panel, "open" if fill == "next_open" else "close"), share_scale(panel)
    found, day, worked = list[tuple[Any, ...]](), previous, list[pd.DataFrame]()
    while day is not None:
        splits, bar = splits_since(day, panel), min(day.bar_in(panel) + 1, len(prices) - 1)
        held, ordered = (np.nan_to_num(day.column(name, panel) * splits) for name in ("shares", "ordered"))
        filled = np.clip(shares - held, np.minimum(ordered, 0), np.maximum(ordered, 0))
        kinds = (filled, prices[bar] * scale, "rebalance"), (shares - held - filled, scale * np.nan, "not ordered")
        unknown = ~panel.symbols.isin([] if known is None else known["symbol"])
        worked[:0] = [] if known is None else [known]
        found[:0] = [
            (bar, column, change[column], price[column], reason)
            for change, price, reason in kinds
            for column in np.flatnonzero((np.abs(change) > 1e-6) & unknown)
        ]
        shares, known = held, day.table(FILLS)
        day = None if day.manifest["decided"] else day_before(day.folder.parent, day.asof)
    types = {"bar": int, "column": int, "shares": float, "price": float, "reason": "str"}
    rows = pd.DataFrame(found, columns=list(types)).astype(types)
    point = np.broadcast_to(points(panel), panel.shape)[rows["bar"], rows["column"]] if has_instruments(panel) else 1.0
    table = pd.DataFrame(
        {
            "date": panel.dates[rows["bar"]],
            "symbol": panel.symbols[rows["column"]],
            "side": pd.array(np.where(rows["shares"] > 0, "buy", "sell"), "str"),
            "shares": rows["shares"],
            "price": rows["price"],
            "value": rows["shares"] * rows["price"].abs() * point,
            "fee": 0.0,
            "slippage": 0.0,
            "reason": rows["reason"],
        }
    )
    return pd.concat([*worked, table]).sort_values("date", kind="stable", ignore_index=True) if worked else table
