import random
import warnings

import pytest

from quantgen.alpha.formula import templates
from quantgen.alpha.formula.operators import OPERATORS
from quantgen.alpha.formula.parser import parse
from quantgen.alpha.formula.templates import parse_one
from quantgen.errors import FormulaError

SHAPES = [
    "ts_mean(close, {}) > ts_mean(close, {})",
    "rsi(close, {}) < {} and returns > {} or not open",
    "a = delay(close, {})\nunused = ema(open, {})\n  # {} bars\nb = -{} * a\nb * a + a * b - nan",
    "max(close, {}) + min({}, open) + min(volume, {} - {})",
    "ts_mean(close, {} / {}) ** ({} - {}) * adv20",
    "ts_median(close, {}, min_periods={}) + ts_median(close, {})",
    'symbol("600519", delta(close, {})) / field("x {}") + True + 1_000 + .5 + {}',
    "# {}-day\nts_mean(close, {}) > 1e9",
    'symbol("600519", volume) > 1e9 + 1_000_000_001 * {}',
    'field("市值") * {} + 1e+{} - 1e3 * delay(close, {})',
    'field("市值") * {} - 1e3 * delay(close, {}) + True',
    'symbol("A", delta(close, {})) * -{}',
]


def call_of(operator):
    words = {"series": "close", "symbol": '"A"'}
    return f"{operator.name}({', '.join(words.get(each.kind, '{}') for each in operator.parameters)}) - {{}}"


def outcome(parser, text):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return repr(parser(text)), [str(each.message) for each in caught]
        except FormulaError as error:
            return str(error)


@pytest.mark.parametrize("shape", [*SHAPES, *(call_of(each) for each in OPERATORS.values() if each.axis != "cell")])
def test_a_template_gives_the_parsers_program_error_or_warning(shape):
    draw = random.Random(0)
    for numbers in (["0", "1", "1", "2", "3", "9"], ["0.0", "0.5", "1.0", "2.9", "100", "007", "1e1"], ["20", "5"]):
        for _ in range(15):
            text = shape.format(*draw.choices(numbers, k=shape.count("{}")))
            assert outcome(parse_one, text) == outcome(lambda text: parse([text]), text)


def test_only_the_first_two_texts_of_a_shape_are_parsed(monkeypatch):
    parsed = []
    monkeypatch.setattr(templates, "parse", lambda texts: parsed.append(texts) or parse(texts))
    for window in range(10, 30):
        parse_one(f"bollinger(own_field, {window}, 1.{window}) > 0")
    assert len(parsed) == 2
