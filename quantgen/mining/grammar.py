"""The programs that a search may write, generated from the operator table and a panel's fields.

One set of rules binds a local model's decoding and breeds the controls' programs, so both search the same space. The
rules know units: a price only appears over another price, or inside an operator that removes its scale.
"""

import itertools
import json
import keyword
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeAlias

from quantgen.alpha.formula.operators import OPERATORS, Operator
from quantgen.alpha.formula.parser import parse
from quantgen.alpha.lookahead import adjusted_prices
from quantgen.data import Panel
from quantgen.mining.agents import Agent
from quantgen.portfolio.styles import CAPITALISATIONS

DEPTH = 2
LINES = ("a", "b", "alpha")
RATIO, PRICE, VOLUME = "ratio", "price", "volume"

_BAR_FIELDS = ("open", "high", "low", "close", "vwap", "volume", "returns")
_CONSTANTS = {
    "window": ("3", "5", "10", "20", "40", "60"),
    "lag": ("1", "2", "3", "5", "10", "20", "60"),
    "share": ("0.1", "0.2", "0.8", "0.9"),
}
# Written as signs, or of use only to tidy data and time trades. A program that is not bound may still call them.
_LEFT_OUT = {
    "add", "subtract", "multiply", "divide", "power", "less", "at_most", "equal", "unequal", "both", "either", "clip",
    "signed_power", "exp", "fillna", "isnan", "ffill", "ts_product", "ts_var", "wilder", "cross_above", "cross_below",
    "hold", "normalize", "scale", "winsorize", "cs_median", "clip_mad", "group_rank", "group_zscore", "group_mean",
    "bars_since", "symbol",
    # A level that depends on the first bar loaded, or a few of the other words in a fixed order.
    "cumsum", "obv", "macd", "macd_signal", "macd_hist", "bollinger", "bollinger_upper", "bollinger_lower", "plus_di",
    "minus_di", "adx", "stoch", "stoch_signal",
}  # fmt: skip
# An operator in neither of these is only given values without a unit, which is always safe.
KEEPS_UNIT = {
    "abs", "min", "max", "delay", "delta", "ts_sum", "ts_mean", "ts_std", "ts_mad", "ts_max", "ts_min", "ts_quantile",
    "ts_median", "ts_slope", "ts_detrend", "decay_linear", "ema",
}  # fmt: skip
DROPS_UNIT = {
    "pct_change", "ts_zscore", "ts_skew", "ts_kurt", "ts_rank", "ts_argmax", "ts_argmin", "ts_rsquare", "ts_corr",
    "rsi",
}  # fmt: skip
_COMPARES_VOLUMES = {"rank", "log"}
_SIGNS = (" + ", " - ", " * ", " / ")
_DERIVED = {
    "overnight": "open / delay(close, 1) - 1",
    "intraday": "close / open - 1",
    "turnover": "raw_close * volume / {size}",
    "size": "log({size})",
}
_USE = r"(?<![\w'\"]){}(?![\w'\"])"
_REMEMBERED = 512
_BETWEEN = {"over": " / ", "less": " - "}


class Rule(str):
    """The name of a rule, where any other text stands for itself."""


Choices: TypeAlias = list[tuple[str, ...]]
Rules: TypeAlias = Mapping[str, Choices]
START, AFTER_FIRST_LINE = Rule("program"), Rule("after_a")


@dataclass(frozen=True)
class Vocabulary:
    """The words of a program.

    Attributes:
        units: each field, as a program spells it, with its unit.
        derived: those of them that the panel lacks, each with its formula.
    """

    units: tuple[tuple[str, str], ...]
    operators: tuple[str, ...]
    banned: tuple[str, ...] = ()
    derived: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, panel: Panel) -> "Vocabulary":
        """Every field of the panel, and the operators that these allow."""
        prices = adjusted_prices(panel)
        names = [name for name in panel.fields if name != "raw_close" or name not in prices]
        units = [PRICE if name in prices else VOLUME if name == "volume" else RATIO for name in names]
        lacking = {"neutralize": panel.sectors is None, "atr": not {"high", "low"} <= set(names)}
        operators = [name for name in OPERATORS if name not in _LEFT_OUT and not lacking.get(name)]
        return cls(tuple(zip(map(_spelled, names), units, strict=True)), tuple(operators))

    @property
    def fields(self) -> tuple[str, ...]:
        """As a program spells them."""
        return tuple(name for name, _ in self.units)

    @property
    def extras(self) -> tuple[str, ...]:
        """The fields that are not part of a bar."""
        return tuple(name for name in self.fields if name not in _BAR_FIELDS)

    def with_derived(self) -> "Vocabulary":
        """With a word for each of the usual quantities that its fields give, where they have none."""
        size = next((name for name in CAPITALISATIONS if name in self.fields), CAPITALISATIONS[0])
        texts = {name: text.format(size=size) for name, text in _DERIVED.items() if name not in self.fields}
        derived = tuple((name, text) for name, text in texts.items() if set(parse([text]).fields) <= set(self.fields))
        return replace(self, units=(*self.units, *((name, RATIO) for name, _ in derived)), derived=derived)

    def defined(self, program: str) -> str:
        """The program after a line for each derived word that it uses and does not define."""
        used = [pair for pair in self.derived if pair[0] in program and re.search(_USE.format(pair[0]), program)]
        return "".join(f"{name} = {text}\n" for name, text in used if f"{name} = " not in program) + program

    def within(self, agent: Agent, lead: str | None = None) -> "Vocabulary":
        """The agent's share, with the words of `lead`; or without one, with every field that is not part of a bar."""
        return _within(self, agent, lead)

    def without(self, words: Iterable[str]) -> "Vocabulary":
        """Less these operators, fields and numbers."""
        return replace(self, banned=tuple(sorted(words)))


@lru_cache(maxsize=_REMEMBERED)
def _within(vocabulary: Vocabulary, agent: Agent, lead: str | None) -> Vocabulary:
    def is_open(word: str) -> bool:
        return word in vocabulary.extras if lead is None else bool(re.search(_USE.format(re.escape(word)), lead))

    units = tuple(pair for pair in vocabulary.units if pair[0] in agent.fields or is_open(pair[0]))
    return Vocabulary(units, tuple(name for name in vocabulary.operators if name in agent.operators or is_open(name)))


@lru_cache(maxsize=_REMEMBERED)
def rules(vocabulary: Vocabulary) -> Rules:
    """The choices of each rule that can be reached from START and can end."""
    operators = [OPERATORS[name] for name in vocabulary.operators if name not in vocabulary.banned]
    table: dict[str, Choices] = {"sign": [(sign,) for sign in _SIGNS], "side": [(" > ",), (" < ",)]}
    for kind, numbers in _CONSTANTS.items():
        table[kind] = [(number,) for number in numbers if number not in vocabulary.banned]
    for unit in (RATIO, PRICE, VOLUME):
        fields = [name for name, own in vocabulary.units if own == unit and name not in vocabulary.banned]
        table[f"{unit}_field"] = [(name,) for name in fields]
        for word, sign in _BETWEEN.items():
            table[f"{unit}_{word}"] = [
                (x, sign, y) for x, y in itertools.permutations(fields if unit != RATIO else [], 2)
            ]
    for depth in range(DEPTH + 1):
        table |= _ratio_rules(depth, operators) | _unit_rules(PRICE, depth, operators)
        table |= _unit_rules(VOLUME, depth, operators)
    return _pruned(table | _line_rules(operators))


def lark(vocabulary: Vocabulary) -> str:
    """The rules in llguidance's Lark dialect, to follow a `start` that names START."""

    def spelled(choice: tuple[str, ...]) -> str:
        return " ".join(part if isinstance(part, Rule) else json.dumps(part) for part in choice)

    return "\n".join(f"{name}: {' | '.join(map(spelled, choices))}" for name, choices in rules(vocabulary).items())


def _ratio_rules(depth: int, operators: list[Operator]) -> dict[str, Choices]:
    """Values without a unit. Second operands are shallower than first ones, which keeps programs short."""
    term, call, inner = Rule(f"term{depth}"), Rule(f"call{depth}"), max(depth - 1, 0)
    simple, small = Rule(f"simple{inner}"), Rule(f"term{inner}")
    series = Rule(f"series{inner}")
    table: dict[str, Choices] = {
        f"ratio{depth}": [(term,)],
        term: [(Rule(f"simple{depth}"),), (Rule(f"quotient{depth}"),)],
        f"simple{depth}": [(Rule("ratio_field"),)],
        f"quotient{depth}": [*_pairs(PRICE, "over", depth, depth), *_pairs(VOLUME, "over", depth, depth)],
        f"series{depth}": [(Rule(f"{unit}{depth}"),) for unit in (RATIO, PRICE, VOLUME)],
    }
    if depth == 0:
        return table
    table[f"ratio{depth}"] += [(term, Rule(f"rest{depth}"))]
    table[f"rest{depth}"] = [(sign, small) for sign in _SIGNS[:3]] + [(" / ", simple), (" - 1",)]
    table[f"simple{depth}"] += [(call,)]
    table[call] = []
    for operator in operators:
        first, second = Rule(f"ratio{inner}"), small
        if operator.name in DROPS_UNIT:
            first = second = series
        if operator.name in _COMPARES_VOLUMES:
            first = Rule(f"size{inner}")
        if operator.name == "where":
            table[call].append(("where(", small, Rule("side"), Rule("threshold"), ", ", small, ", ", Rule("else"), ")"))
        elif operator.name != "atr":
            table[call].append(_call(operator, first, second))
    per_volume = (simple, " / ", Rule("volume_term0"))
    table[f"size{inner}"] = [(Rule(f"ratio{inner}"),), (Rule(f"volume{inner}"),), per_volume]
    return table | {"threshold": [("0",), ("1",)], "else": [("0",), (Rule("term0"),)]}


def _unit_rules(unit: str, depth: int, operators: list[Operator]) -> dict[str, Choices]:
    """Prices, or volumes."""
    term, compound, call = (Rule(f"{unit}_{kind}{depth}") for kind in ("term", "compound", "call"))
    table: dict[str, Choices] = {
        f"{unit}{depth}": [(term,)],
        term: [(Rule(f"{unit}_field"),), (compound,)],
        compound: [],
    }
    if depth == 0:
        return table
    inner, small = Rule(f"{unit}{depth - 1}"), Rule(f"{unit}_term{depth - 1}")
    table[call] = [_call(operator, inner, small) for operator in operators if operator.name in KEEPS_UNIT]
    table[compound].append((call,))
    if unit == PRICE:
        table[call] += [_call(operator) for operator in operators if operator.name == "atr"]
        table[f"gap{depth}"] = _pairs(PRICE, "less", depth - 1, depth - 1)
        table[compound].append(("(", Rule(f"gap{depth}"), ")"))
        table[f"{unit}{depth}"].append((Rule(f"gap{depth}"),))
    else:
        table[f"{unit}{depth}"].append((Rule(f"simple{depth}"), " * ", small))
    return table


def _pairs(unit: str, word: str, first: int, second: int) -> Choices:
    """One term over or less another of these depths, but never a field with itself."""
    return [
        (Rule(f"{unit}_{word}"),),
        (Rule(f"{unit}_field"), _BETWEEN[word], Rule(f"{unit}_compound{second}")),
        (Rule(f"{unit}_compound{first}"), _BETWEEN[word], Rule(f"{unit}_term{second}")),
    ]


def _line_rules(operators: list[Operator]) -> dict[str, Choices]:
    """Up to two named lines, and a last line that uses them all."""
    ratio, *uses = Rule(f"ratio{DEPTH}"), *(Rule(f"use_{name}") for name in LINES[:-1])
    by_count = {count: [each for each in operators if len(_series(each)) == count] for count in (1, 2)}
    table: dict[str, Choices] = {
        START: [(Rule("last"), ratio), ("a = ", ratio, "\n", AFTER_FIRST_LINE)],
        AFTER_FIRST_LINE: [(Rule("last"), Rule("call_a")), ("b = ", ratio, "\n", Rule("last"), Rule("pair"))],
        "last": [("alpha = ",), ("alpha = -",)],
        "pair": [(uses[0], Rule("sign"), uses[1]), (Rule("call_pair"),)],
        "call_pair": [_call(operator, "a", "b") for operator in by_count[2]],
    }
    for name, use in zip(LINES, uses, strict=False):
        table[use] = [(name,), (Rule(f"call_{name}"),)]
        table[f"call_{name}"] = [_call(operator, name) for operator in by_count[1]]
    return table


def _series(operator: Operator) -> list[str]:
    return [each.name for each in operator.parameters if each.kind == "series" and each.default is None]


def _call(operator: Operator, *series: str) -> tuple[str, ...]:
    """The operator on the first of `series`, with a choice of each constant."""
    given = iter(series)
    arguments = [
        next(given) if each.kind == "series" else Rule(each.kind)
        for each in operator.parameters
        if each.kind in _CONSTANTS or each.name in _series(operator)
    ]
    separated = [part for argument in arguments for part in (", ", argument)][1:]
    return (f"{operator.name}(", *separated, ")")


def _pruned(table: dict[str, Choices]) -> Rules:
    def named(choice: tuple[str, ...]) -> Iterator[Rule]:
        return (part for part in choice if isinstance(part, Rule))

    while empty := {name for name, choices in table.items() if not choices}:
        kept = {name: choices for name, choices in table.items() if name not in empty}
        table = {name: [each for each in choices if empty.isdisjoint(named(each))] for name, choices in kept.items()}
    reached = [START] if START in table else []
    for name in reached:  # grows as it is read
        reached += dict.fromkeys(part for choice in table[name] for part in named(choice) if part not in reached)
    return {name: table[name] for name in reached}


def _spelled(field: str) -> str:
    is_plain = re.fullmatch(r"(?!adv\d+$)[A-Za-z]\w*", field, re.ASCII) and not keyword.iskeyword(field)
    return field if is_plain and field not in (*LINES, "nan") else f"field({field!r})"
