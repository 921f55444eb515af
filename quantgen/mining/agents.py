"""The agents that share out the search, and the five ways in which their themes are reworded."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple


class Agent(NamedTuple):
    """One theme, with the operators and the bar fields that its fresh programs start from."""

    name: str
    level: int
    theme: str
    operators: tuple[str, ...]
    fields: tuple[str, ...]


LEVELS = (
    "market structure",
    "extreme risk",
    "price and volume",
    "price and volatility",
    "multiple scales",
    "stability",
    "geometry and fusion",
)

GUIDANCE: Mapping[str, str] = {
    "light": "Say the same in other words.",
    "moderate": "Say the same, and add one detail.",
    "creative": "Say which behaviour of investors lies behind it.",
    "divergent": "Turn to a neighbouring question.",
    "concrete": "Name the quantities to measure.",
}

_BAR = "open high low close vwap"
# Name, level, theme, operators, fields.
_TABLE = [
    ("cycle", 1, "Where a stock stands in its slow swing between cheap and dear.",
     "ts_zscore ts_rank ts_detrend ema ts_argmax ts_argmin rsi", "close returns"),
    ("volatility_regime", 1, "Whether a stock has moved from calm into turbulence, or back.",
     "ts_std ts_mad atr ts_rank ts_zscore abs", "high low close returns"),
    ("tails", 2, "How large and how lopsided a stock's most extreme days have been.",
     "ts_max ts_min ts_skew ts_kurt ts_quantile ts_std", "high low close returns"),
    ("crash_precursors", 2, "Signs of overheating that build up before a sharp fall.",
     "ts_max ts_skew ts_zscore pct_change ts_slope rsi", "high close volume returns"),
    ("liquidity", 3, "How easily a stock trades, and how far a given volume moves its price.",
     "abs log ts_std ts_median ts_sum", "high low volume returns"),
    ("order_imbalance", 3, "Whether buyers or sellers have been behind most of the volume.",
     "sign ts_sum decay_linear where ts_cov", f"{_BAR} volume returns"),
    ("coherence", 3, "Whether price and volume move together or part ways.",
     "ts_corr ts_cov ts_rank pct_change log", "high low close volume returns"),
    ("volume_structure", 3, "How today's volume compares with its past, and how uneven it is.",
     "ts_std ts_max ts_min ts_skew ts_zscore ts_rank ts_slope", "volume"),
    ("trend", 4, "How strong and how steady a stock's trend is.",
     "pct_change ts_slope ts_rsquare ema ts_sum ts_std", "close returns"),
    ("reversal", 4, "Prices that overshoot in a few days and then come back.",
     "pct_change ts_sum ts_zscore decay_linear rsi ts_min", f"{_BAR} returns"),
    ("range", 4, "How wide the range from low to high is, and whether it is narrowing.",
     "atr ts_max ts_min ts_std ts_rank", "high low close"),
    ("lagged_response", 4, "Prices that answer late to earlier moves or to the overnight gap.",
     "delay delta ts_corr ts_beta ts_sum", "open close volume returns"),
    ("asymmetry", 4, "How a stock's up days differ from its down days.",
     "where sign abs ts_skew ts_std ts_sum ts_median", "high low close returns"),
    ("drawdown", 5, "How far a stock is from its peak and its trough, and how long ago they were.",
     "ts_max ts_min ts_argmax ts_argmin ts_rank", "high low close"),
    ("roughness", 5, "How jagged the price path is over short spans against long ones.",
     "abs delta pct_change ts_sum ts_std ts_rsquare", "high low close returns"),
    ("regime_gates", 6, "An effect that holds only while trading is calm, or only while it is busy.",
     "where ts_zscore ts_std pct_change ts_rank tanh", "close volume returns"),
    ("persistence", 6, "How consistently a stock repeats its own behaviour from day to day.",
     "sign delay ts_corr ts_std ts_rsquare", "close volume returns"),
    ("bar_shape", 7, "The body and the shadows of each bar, and where it closes in its range.",
     "max min abs ts_sum ts_std decay_linear", _BAR),
    ("composites", 7, "Two weak and unrelated effects that are stronger together.",
     "zscore pct_change ts_std ts_corr ts_rank residual", f"{_BAR} volume returns"),
    ("transforms", 7, "An unusual transform that brings out a hidden pattern.",
     "tanh log sqrt abs sign ts_detrend ts_residual ts_kurt decay_linear", f"{_BAR} volume returns"),
    ("herding", 7, "How closely a stock follows the crowd of other stocks.",
     "cs_mean cs_std demean neutralize ts_corr ts_beta abs ts_std", "volume returns"),
]  # fmt: skip

AGENTS = tuple(
    Agent(name, level, theme, ("ts_mean", "rank", *operators.split()), tuple(fields.split()))
    for name, level, theme, operators, fields in _TABLE
)
# For what Alpha158 and the paper's themes leave out. Only a search for gain has them.
BEYOND_BARS = tuple(
    Agent(name, level, theme, ("ts_mean", "rank", *operators.split()), tuple(fields.split()))
    for name, level, theme, operators, fields in [
        ("sessions", 4, "How a stock's moves overnight differ from those while it trades.",
         "ts_sum ts_std ts_corr abs decay_linear demean", "overnight intraday"),
        ("attention", 3, "How much of a company changes hands, given its size.",
         "ts_std ts_zscore ts_corr residual pct_change", "turnover size returns"),
        ("peers", 7, "How a stock differs from the others of its sector.",
         "neutralize ts_sum ts_zscore pct_change ts_std", "close volume returns"),
    ]
)  # fmt: skip
_NEEDS = {
    3: "volume",
    "range": "high",
    "bar_shape": "high",
    "sessions": "overnight",
    "attention": "turnover",
    "peers": "sector",
}


def agents_for(fields: Collection[str], agents: Iterable[Agent] = AGENTS) -> list[Agent]:
    """Those whose theme these fields can express."""
    return [agent for agent in agents if _NEEDS.get(agent.name, _NEEDS.get(agent.level, "close")) in fields]
