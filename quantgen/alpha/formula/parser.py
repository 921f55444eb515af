"""From formula text to a `Program`. Python's `ast` reads the syntax; nothing is ever executed."""

import ast
import math
import operator
import re
import sys
import textwrap
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from quantgen.alpha.formula.hints import FALSE_FRIENDS, FOREIGN_SYMBOLS, for_node, for_operator, for_syntax
from quantgen.alpha.formula.operators import ALIASES, OPERATORS, Operator, Parameter
from quantgen.alpha.formula.program import FIELD, NUMBER, Place, Program, Step, last_uses
from quantgen.errors import FormulaError, suggestion, warn

MAX_LENGTH = 10_000
MAX_DEPTH = 100
MAX_WINDOW = 10_000

# While parsing, a float is a constant and an int is the number of a step.
Value = float | int

_SYMBOLS: Mapping[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.And: "both",
    ast.BitAnd: "both",
    ast.Or: "either",
    ast.BitOr: "either",
    ast.Lt: "less",
    ast.Gt: "less",
    ast.LtE: "at_most",
    ast.GtE: "at_most",
    ast.Eq: "equal",
    ast.NotEq: "unequal",
}
_FOLDED: Mapping[str, Callable[[float, float], float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": math.pow,
}
_PARSING = threading.Lock()  # in some releases of Python, two threads in ast.parse raise SystemError
_AVERAGE_VOLUME = re.compile(r"adv([0-9]{1,9})")


def parse(texts: Iterable[str]) -> Program:
    """One program with a result for each text. Whatever the texts share is computed once."""
    parser = Parser()
    results = tuple([parser.formula(text) for text in texts])
    steps = tuple(parser.steps)
    return Program(steps, results, last_uses(steps, results), parser.places, parser.symbol_places)


def tidied(text: str) -> str:
    """The text as it is parsed, and as errors show it."""
    if not isinstance(text, str):
        raise FormulaError(f'A formula is text, such as "rank(returns)", not {type(text).__name__}.')
    if len(text) > MAX_LENGTH:
        raise FormulaError(f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    if "\n" in text or "\r" in text:
        text = textwrap.dedent(text.replace("\r\n", "\n").replace("\r", "\n"))
    return text.strip()


def as_constant(parameter: Parameter, value: Value, window: int) -> Any:
    """A share, or a whole number of bars. Raises ValueError if the parameter cannot take it."""
    if not isinstance(value, float) or value != value:
        raise ValueError(f"The {parameter.name} must be a constant number.")
    if parameter.kind == "share":
        if not 0 <= value <= parameter.at_most:
            raise ValueError(f"{parameter.name} is a share from 0 to {parameter.at_most:g}, not {value:g}.")
        return value
    if value < 0:
        raise ValueError(f"A {parameter.name} of {value:g} would read the future.")
    least, most = int(parameter.kind != "lag"), window if parameter.kind == "min_periods" else MAX_WINDOW
    bars = int(value + 1e-9)  # rounded down as in Alpha101, but 0.29 * 100 is still 29
    if not least <= bars <= most:
        raise ValueError(f"The {parameter.name} must be from {least} to {most:,} bars, not {value:g}.")
    return bars


def folded(name: str, left: float, right: float) -> float:
    """Arithmetic on two numbers. Raises ValueError unless it is finite or NaN."""
    if math.isnan(left) or math.isnan(right):
        return math.nan
    try:
        number = _FOLDED[name](left, right)
    except (ArithmeticError, ValueError):
        number = math.inf
    if math.isinf(number):
        raise ValueError("This is not a finite number.")
    return number


def is_swappable(name: str, constants: tuple[Any, ...]) -> bool:
    """Whether a step's inputs are sorted, so that `a * b` is `b * a`. Rolling pairs would round differently."""
    return not constants and OPERATORS[name].commutative


class Parser:
    """Gathers the steps of any number of formulas."""

    def __init__(self) -> None:
        self.steps: dict[Step, int] = {}
        self.places: dict[str, Place] = {}
        self.symbol_places: dict[str, Place] = {}
        self.text = ""
        self.names: dict[str, Value] = {}
        self.depth = 0
        self.expanding: ast.AST | None = None  # the user's call, while inside an operator that is defined as text

    def formula(self, text: str) -> int:
        statements = self.statements(text)
        self.names = {}
        for statement in statements:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)]):
                    result = self.names[name] = self.value(statement.value)
                case ast.Expr() if statement is statements[-1]:
                    result = self.value(statement.value)
                case _:
                    message = f"Every line but the last must be `name = expression`.{for_syntax(self.text)}"
                    raise self.error(statement, message)
        return self.series(result)

    def statements(self, text: str) -> list[ast.stmt]:
        self.text = tidied(text)
        try:
            with _PARSING:
                statements = ast.parse(self.text).body
        except SyntaxError as error:
            place = Place(self.text, error.lineno or 1, max((error.offset or 1) - 1, 0))
            raise place.error(f"{error.msg.rstrip('.')}.{for_syntax(self.text)}") from None
        except (RecursionError, MemoryError):
            raise FormulaError(f"The formula nests deeper than the limit of {MAX_DEPTH} levels.") from None
        except ValueError as error:
            raise FormulaError(f"The formula is not readable text: {error}.") from None
        if not statements:
            raise FormulaError('The formula is empty. Try one such as "-rank(ts_mean(returns, 5))".')
        return statements

    def value(self, node: ast.expr) -> Value:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.error(node, f"This nests deeper than the limit of {MAX_DEPTH} levels. Name some of its parts.")
        match node:
            case ast.Name():
                value = self.name(node)
            case ast.Constant(value=int() | float() as number):
                if abs(number) > sys.float_info.max:
                    raise self.error(node, "This number is too large.")
                value = self.number(float(number), node if self.expanding is None else None)
            case ast.Call(func=ast.Name(id=name)):
                value = self.call(node, name)
            case ast.BinOp() if type(node.op) in _SYMBOLS:
                value = self.apply(node, _SYMBOLS[type(node.op)], self.value(node.left), self.value(node.right))
            case ast.BinOp(op=ast.BitXor()):
                raise self.error(node, FOREIGN_SYMBOLS["^"])
            case ast.Compare():
                value = self.comparison(node)
            case ast.UnaryOp(op=ast.UAdd()):
                value = self.value(node.operand)
            case ast.UnaryOp(op=ast.USub()):
                value = self.apply(node, "multiply", self.number(-1.0), self.value(node.operand))
            case ast.UnaryOp():
                value = self.apply(node, "equal", self.value(node.operand), self.number(0.0))
            case ast.BoolOp():
                value = self.value(node.values[0])
                for operand in node.values[1:]:
                    value = self.apply(node, _SYMBOLS[type(node.op)], value, self.value(operand))
            case ast.IfExp():
                value = self.apply(node, "where", self.value(node.test), self.value(node.body), self.value(node.orelse))
            case _:
                raise self.error(node, f"This is not part of the formula language.{for_node(node)}")
        self.depth -= 1
        return value

    def number(self, value: float, written: ast.expr | None = None) -> float:
        """Every number comes through here, with its node if it is `written` in the user's own text."""
        return value

    def name(self, node: ast.Name) -> Value:
        if node.id in self.names:
            return self.names[node.id]
        if node.id == "nan":
            return self.number(math.nan)
        if average := _AVERAGE_VOLUME.fullmatch(node.id):
            window = self.constant(node, Parameter("window", "window"), self.number(float(average[1])), 0)
            return self.step("ts_mean", (self.field(node, "volume"),), (window, window))
        return self.field(node, node.id)

    def field(self, node: ast.AST, name: str) -> int:
        if name not in self.places:
            self.places[name] = self.place(node)._replace(names=tuple(self.names) if self.expanding is None else ())
        return self.step(FIELD, (), (name,))

    def symbol(self, node: ast.AST) -> str:
        match node:
            case ast.Constant(value=str() as name):
                self.symbol_places.setdefault(name, self.place(node))
                return name
        raise self.error(node, 'symbol takes a name in quotes, such as symbol("SPY") or symbol("SPY", returns).')

    def comparison(self, node: ast.Compare) -> Value:
        operands = [node.left, *node.comparators]
        for operand in operands:
            if isinstance(operand, ast.BinOp) and isinstance(operand.op, ast.BitAnd | ast.BitOr):
                raise self.error(operand, "`&` and `|` bind tighter than a comparison. Use `and` and `or`.")
        values = [self.value(operand) for operand in operands]
        result: Value | None = None
        for sign, left, right in zip(node.ops, values, values[1:], strict=False):
            if type(sign) not in _SYMBOLS:
                raise self.error(node, "Compare with <, <=, >, >=, == or !=.")
            pair = (right, left) if isinstance(sign, ast.Gt | ast.GtE) else (left, right)
            link = self.apply(node, _SYMBOLS[type(sign)], *pair)
            result = link if result is None else self.apply(node, "both", result, link)
        assert result is not None
        return result

    def call(self, node: ast.Call, name: str) -> Value:
        if name == FIELD:
            match node:
                case ast.Call(args=[ast.Constant(value=str() as quoted)], keywords=[]):
                    return self.field(node, quoted)
            raise self.error(node, 'field takes one name in quotes, such as field("^VIX").')
        if name in FALSE_FRIENDS:
            raise self.error(node, FALSE_FRIENDS[name])
        called = OPERATORS.get(ALIASES.get(name.lower(), name.lower()))
        if called is None:
            raise self.error(node, f"There is no operator {name!r}.{for_operator(name)}")

        given = self.arguments(node, called)
        values: dict[str, Value] = {}
        inputs: list[Value] = []
        constants: list[Any] = []
        window = 0
        for parameter in called.parameters:
            if parameter.kind == "symbol":
                constants.append(self.symbol(given.get(parameter.name, node)))
                continue
            if parameter.name in given:
                value = self.value(given[parameter.name])
            elif parameter.kind == "min_periods":
                value = float(window)
            elif parameter.default is not None:
                value = self.expand(node, parameter.default, {})
            else:
                raise self.error(node, f"{called.signature} is missing its {parameter.name}.")
            values[parameter.name] = value
            if parameter.kind == "series":
                inputs.append(value)
            else:
                constants.append(self.constant(given.get(parameter.name, node), parameter, value, window))
                window = constants[-1] if parameter.kind == "window" else window
        inputs += map(self.value, node.args[len(called.parameters) :])
        if self.expanding is None:
            self.check_intent(node, called, inputs)
        if isinstance(called.definition, str):
            return self.expand(node, called.definition, values)
        return self.apply(node, called.name, *inputs, constants=tuple(constants))

    def check_intent(self, node: ast.Call, called: Operator, inputs: list[Value]) -> None:
        """Catch a window that stands where a series goes, since the call would run and mean something else."""
        if not inputs or node.keywords:
            return
        first, number = inputs[0], inputs[-1]
        has_usual_window = any(each.kind == "window" and each.default for each in called.parameters)
        if called.axis == "time" and isinstance(first, float) and (len(node.args) == 1 or has_usual_window):
            meant = "close > open" if called.name == "bars_since" else "close"
            if has_usual_window or any(each.kind == "lag" for each in called.parameters):
                meant = ", ".join([meant, *map(ast.unparse, node.args)])
            raise self.error(node, f"{called.signature} takes a series first, as in {called.name}({meant}).")
        if called.name in ("min", "max") and isinstance(number, float) and number >= 2 and not isinstance(first, float):
            name = called.name
            warn(
                f"{name}(x, {number:g}) compares x with the number {number:g}. Over {number:g} bars, as in Alpha101 "
                f"and qlib, it is ts_{name}(x, {number:g}). If you mean the number, write {name}({number:g}, x)."
            )

    def arguments(self, node: ast.Call, called: Operator) -> dict[str, ast.expr]:
        names = [parameter.name for parameter in called.parameters]
        if len(node.args) > len(names) and not called.takes_more:
            rolling = OPERATORS.get(f"ts_{called.name}") if called.axis == "symbols" else None
            other = f" Along time it is {rolling.signature}." if rolling else ""
            if signal := OPERATORS.get(f"{called.name}_signal"):
                other = f" Its signal line is {signal.signature}."
            raise self.error(node.args[len(names)], f"Too many arguments for {called.signature}.{other}")
        given = dict(zip(names, node.args, strict=False))
        for keyword in node.keywords:
            if keyword.arg is None or keyword.arg not in names:
                nearest = suggestion(keyword.arg, names)
                raise self.error(keyword, f"{called.signature} has no argument {keyword.arg or '**'!r}.{nearest}")
            if keyword.arg in given:
                raise self.error(keyword, f"{called.signature} got its {keyword.arg} twice.")
            given[keyword.arg] = keyword.value
        return given

    def constant(self, node: ast.AST, parameter: Parameter, value: Value, window: int) -> Any:
        try:
            return as_constant(parameter, value, window)
        except ValueError as error:
            raise self.error(node, str(error)) from None

    def fold(self, node: ast.AST, name: str, left: float, right: float) -> float:
        try:
            return folded(name, left, right)
        except ValueError as error:
            raise self.error(node, str(error)) from None

    def expand(self, node: ast.AST, definition: str, arguments: dict[str, Value]) -> Value:
        outside = self.names, self.expanding
        self.names, self.expanding = arguments, self.expanding or node
        with _PARSING:
            tree = ast.parse(definition, mode="eval")
        value = self.value(tree.body)
        self.names, self.expanding = outside
        return value

    def apply(self, node: ast.AST, name: str, *inputs: Value, constants: tuple[Any, ...] = ()) -> Value:
        if name in _FOLDED and isinstance(inputs[0], float) and isinstance(inputs[1], float):
            return self.fold(node, name, inputs[0], inputs[1])
        sources = [self.series(value) for value in inputs]
        return self.step(name, tuple(sorted(sources) if is_swappable(name, constants) else sources), constants)

    def series(self, value: Value) -> int:
        return self.step(NUMBER, (), (value or 0.0,)) if isinstance(value, float) else value

    def step(self, name: str, inputs: tuple[int, ...], constants: tuple[Any, ...]) -> int:
        return self.steps.setdefault(Step(name, inputs, constants), len(self.steps))

    def place(self, node: Any) -> Place:
        node = self.expanding or node
        column = node.col_offset
        if not self.text.isascii():  # ast counts bytes
            column = len(self.text.split("\n")[node.lineno - 1].encode()[:column].decode())
        return Place(self.text, node.lineno, column)

    def error(self, node: ast.AST, message: str) -> FormulaError:
        return self.place(node).error(message)
