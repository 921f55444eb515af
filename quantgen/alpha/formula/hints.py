"""What a user probably meant by a formula that does not parse."""

import ast
from collections.abc import Mapping

from quantgen.alpha.formula.operators import ALIASES, OPERATORS
from quantgen.errors import suggestion

FOREIGN_SYMBOLS = {
    "?": "Write `a ? b : c` as where(a, b, c).",
    "||": "Write `||` as `or`.",
    "&&": "Write `&&` as `and`.",
    "$": "Fields take no `$`.",
    "^": 'A power is `**`, and a name such as ^VIX is read with field("^VIX").',
}
# qlib's Less is not our `less`, so these are refused although other names match in any case.
FALSE_FRIENDS = {
    "Less": "qlib's Less(x, y) is min(x, y) here, and the comparison is x < y.",
    "Greater": "qlib's Greater(x, y) is max(x, y) here, and the comparison is x > y.",
}
# Names in pandas, qlib, TA-Lib and WorldQuant's Brain. The nearest spelling often means something else: lag is not log.
_KNOWN_AS = {
    "delay": "ref shift lag",
    "delta": "diff change",
    "pct_change": "roc returns ret momentum",
    "ts_mean": "sma ma avg average",
    "ts_std": "stddev std_dev stdev volatility",
    "ts_corr": "correlation",
    "ts_cov": "covariance",
    "ts_max": "highest",
    "ts_min": "lowest",
    "ts_argmax": "idxmax arg_max",
    "ts_argmin": "idxmin arg_min",
    "ts_beta": "regression",
    "ts_detrend": "resi",
    "decay_linear": "wma",
    "ema": "ewm ewma",
    "ffill": "backfill",
    "where": "if iif if_else ifelse",
    "log": "ln",
    "cross_above": "crossover",
    "cross_below": "crossunder",
    "cumsum": "cum",
    "bars_since": "barssince barslast",
    "bollinger": "bb bbands bollinger_bands percent_b",
    "stoch": "stochastic stochf stoch_k",
    "stoch_signal": "stoch_d",
    "adx": "dmi",
    "symbol": "security ticker",
}
_MEANT = {guess: name for name, guesses in _KNOWN_AS.items() for guess in guesses.split()}
_FOR_NODES: Mapping[type, str] = {
    ast.Attribute: "Call operators as functions, such as ts_mean(close, 5). The groups for neutralize are `sector`.",
    ast.Subscript: "Earlier values are read with delay(x, lag).",
    ast.Constant: 'Numbers and names take no quotes, and a name that needs them is read with field("name").',
}


def for_operator(name: str) -> str:
    """A sentence with the operator that was probably meant, after a space; or ""."""
    lower = name.lower()
    prefix, _, rest = lower.partition("_")
    stem = rest if prefix in ("ts", "rolling", "cs") else lower
    for candidate in (stem, f"cs_{stem}") if prefix == "cs" else (_MEANT.get(stem), f"ts_{stem}", stem):
        if candidate in OPERATORS:
            return f" Did you mean {candidate!r}?"
    return suggestion(name, [*OPERATORS, *ALIASES])


def for_node(node: ast.expr) -> str:
    """A sentence on Python that the language leaves out, after a space; or ""."""
    words = _FOR_NODES.get(type(node.func if isinstance(node, ast.Call) else node))
    return f" {words}" if words else ""


def for_syntax(text: str) -> str:
    """Sentences on text that does not parse, each after a space."""
    lines = [line.partition("#")[0].strip() for line in text.split("\n")]
    advice = [words for symbol, words in FOREIGN_SYMBOLS.items() if any(symbol in line for line in lines)]
    if any(line.endswith(tuple("+-*/")) for line in lines[:-1]) or any(line[:1] in tuple("+*/") for line in lines[1:]):
        advice.append("Put brackets around an expression that runs over several lines.")
    return "".join(f" {words}" for words in advice)
