"""A table of fills: whether it is one, and each row's price, units and direction, as platforms write them."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from quantgen.errors import DataError
from quantgen.tables import Table
from quantgen.tables.headers import key, role_of
from quantgen.traders import logs

_COLUMNS = {
    "price": "price fillprice execprice executionprice executedprice tradeprice dealprice px lastpx fillpx avgprice "
    "averageprice avgpx kurs preis 成交价 成交价格 成交均价",
    "executed": "executed executedqty execqty filled filledqty fillsz lastqty 成交数量",
    "units": "qty quantity shares units contracts lots sz size volume 数量",
    "money": "notional notionalusd notionalvalue sizeusd tradevalue value total cost proceeds 成交额",
    "amount": "amount",
    "multiplier": "multiplier contractsize pointvalue",
    "fee": "fee fees commission",
    "status": "status state",
    "leg": "positionside posside",
    "effect": "dir openclose opencloseindicator positioneffect poseffect offset entry",
}
_OF_WORDS = ("status", "leg", "effect")
# What a word says: the way of the fill, the leg that it is on, and whether it opens or closes that.
_WORDS = (
    dict.fromkeys(logs.BUYS, 1) | dict.fromkeys((*logs.SELLS, "a", "ask"), -1) | {"bid": 1},
    {"long": 1, "short": -1, "cover": -1},
    {"open": 1, "o": 1, "in": 1, "entry": 1, "close": -1, "c": -1, "out": -1, "exit": -1, "cover": -1},
)
_UNFILLED = ("cancelled", "canceled", "rejected", "expired", "pending", "working", "new")
_SIGNED = re.compile("position|amount|cash|balance")  # numbers of both signs that are no profit
_LEAST_OPENING = 0.15  # of the rows. Closed trades that make exactly nothing are rarer
# What a table of fills adds to its rows until they are matched.
PARTS = ["fill price", "fill units", "fill leg"]


@dataclass(frozen=True, eq=False)
class Fills:
    """A table, and the columns that play the standard parts of a log."""

    table: Table
    roles: dict[str, int]

    @property
    def are_likely(self) -> bool:
        """Whether it has fills. With a profit column, some rows must open a position, and so have no profit."""
        if not self._named("price") or not self._amounts or "open_time" in self.roles:
            return False
        timed_by = role_of(self.table.names[self.roles["time"]], logs.NAMES) if "time" in self.roles else None
        if timed_by in logs.CLOSES[0]:
            return False
        if "profit" not in self.roles:
            return True
        return bool(len(self.profits) and self._words[0].any() and (self.profits == 0).mean() >= _LEAST_OPENING)

    def refuse_doubts(self) -> None:
        """Where profits would be worked out, refuse a column that may hold them or tell instruments apart."""
        known = {*self.roles.values(), *self._named(*_COLUMNS), *self._spoken}
        for column, name in enumerate(self.table.names if "profit" not in self.roles else ()):
            kind = "" if column in known or not name else self.table.kind(column)
            if kind == "word" and "instrument" not in self.roles:
                doubt = "instrument" * (1 < len(self.table.symbols(column).categories) < max(len(self.table.rows), 5))
            elif kind not in ("", "word", "date", "clock", "empty") and not _SIGNED.search(key(name)):
                values = self.table.numbers(column)
                doubt = "profit" * bool((values > 0).any() and (values < 0).any())
            else:
                continue
            if doubt:
                raise DataError(
                    f"{self.table.file} looks like fills, but {name!r} may be the {doubt} column. If so, pass "
                    f"columns={{{name!r}: {doubt!r}}}. If not, pass fills=True."
                )

    def columns(self) -> dict[str, np.ndarray]:
        """`PARTS`, the `profit`, the `size` in money and the `side`, 1 for a purchase. NaN where it is not a fill."""
        if not self._named("price"):
            raise self.table.lacks("price")
        sides, legs = self._directions()
        units = self._units()
        units = np.where((units > 0) & np.isfinite(units * self._prices) & (sides != 0) & self._filled(), units, np.nan)
        parts = np.where(np.isnan(units), np.nan, [self._prices, units, legs])
        found = {"profit": self.profits, "size": units * np.abs(self._prices), "side": np.where(sides, sides, np.nan)}
        return dict(zip(PARTS, parts, strict=True)) | found

    @cached_property
    def profits(self) -> np.ndarray:
        """NaN unless they are stated. A fill that lost exactly its fee has none."""
        if "profit" not in self.roles:
            return np.full(len(self.table.rows), np.nan)
        profits = np.nan_to_num(self.table.numbers(self.roles["profit"]))
        for fee in self._named("fee"):
            profits = np.where(np.isclose(profits, -np.abs(self.table.numbers(fee)), atol=0), 0.0, profits)
        return profits

    @cached_property
    def _prices(self) -> np.ndarray:
        return self.table.numbers(self._named("price")[0])

    @cached_property
    def _amounts(self) -> list[int]:
        """Columns that tell a fill's size, those most likely to count units first."""
        own = [self.roles["size"]] if "size" in self.roles else []
        return list(dict.fromkeys([*self._named("executed", "units"), *own, *self._named("amount", "money")]))

    def _named(self, *roles: str) -> list[int]:
        found = [role_of(name, _COLUMNS) for name in self.table.names]
        columns = [column for role in roles for column, each in enumerate(found) if each == role]
        return [each for each in columns if (self.table.kind(each) == "word") == (found[each] in _OF_WORDS)]

    def _units(self) -> np.ndarray:
        """Times any multiplier. A header alone does not tell: Binance's quantity is money, and its qty is not."""
        if not self._amounts:
            raise self.table.lacks("quantity")
        amounts = {column: np.abs(self.table.numbers(column)) for column in self._amounts}
        multipliers = next(
            (np.nan_to_num(self.table.numbers(each), nan=1.0) for each in self._named("multiplier")), 1.0
        )
        worth, first = np.abs(self._prices) * multipliers, self._amounts[0]
        for units, money in permutations(amounts, 2):
            known = (amounts[money] > 0) & (amounts[units] * worth > 0)
            if known.any() and abs(np.median(amounts[money][known] / (amounts[units] * worth)[known]) - 1) < 0.1:
                return amounts[units] * multipliers
        if first in self._named("amount") and "profit" not in self.roles:
            name = self.table.names[first]
            raise DataError(
                f"{self.table.file}: {name!r} may count units or money. Pass columns={{{name!r}: 'quantity'}} for "
                "units, or 'notional' for money."
            )
        if first in self._named("money", "amount"):
            return amounts[first] / np.where(self._prices, np.abs(self._prices), np.nan)
        return amounts[first] * multipliers

    def _filled(self) -> np.ndarray | bool:
        statuses = [] if self._named("executed") else self._named("status")
        labels = next(map(self.table.symbols, statuses), None)
        return labels is None or ~labels.isin([each for each in labels.categories if key(each) in _UNFILLED])

    @cached_property
    def _spoken(self) -> list[int]:
        sides = [at for at, name in enumerate(self.table.names) if role_of(name, logs.NAMES) == "side"]
        return [*sides, *self._named("leg", "effect")]

    @cached_property
    def _words(self) -> np.ndarray:
        """Each of `_WORDS` x rows, and 0 where no column says."""
        found = np.zeros((len(_WORDS), len(self.table.rows)))
        for labels in map(self.table.symbols, self._spoken):
            said = [_meaning(label, signed="0" not in labels.categories) for label in labels.categories]
            found = np.where(found, found, np.array([*said, [0] * len(_WORDS)])[labels.codes].T)
        return found

    def _directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Each fill's way, and its leg, which is 0 where longs and shorts are not held apart."""
        ways, legs, effects = self._words
        ways = np.where(ways, ways, legs * np.where(effects, effects, 1))
        if not ways.any() and self._amounts:
            ways = np.nan_to_num(np.sign(self.table.numbers(self._amounts[0])))
            if not (ways < 0).any():
                raise DataError(
                    f"{self.table.file} does not tell sales from purchases. As fills it needs a side of buy or sell, "
                    "or negative quantities. As closed trades it needs a profit: name that with columns=."
                )
        if effects[ways != 0].all():
            return ways, ways * effects
        return ways, legs * bool(self._named("leg"))


def _meaning(label: str, *, signed: bool) -> list[int]:
    """What "Sell to Close" or "BUY_OPEN" says of each of `_WORDS`. Platforms disagree on what 0 and 1 mean."""
    if signed and label in ("1", "+1", "-1"):
        return [int(label), 0, 0]
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label).casefold())
    return [int(np.sign(sum(meanings.get(word, 0) for word in words))) for meanings in _WORDS]
