"""Rankings of traders on test rows, beside the simple rules, with intervals from resampling traders."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.core.verdicts import against_rivals
from quantgen.errors import InputError, check_choice, check_number
from quantgen.metrics.intervals import percentile_interval
from quantgen.tables.headers import role_of
from quantgen.traders import logs
from quantgen.traders.logs import SIMULATED
from quantgen.traders.samples import Decisions, Split, TooFewRowsError, top_count
from quantgen.traders.trailing import measure_of

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

OF_FLAGS = ("flagged", "precision", "recall", "f1", "macro_f1", "profit_captured")
_SHARES = (0, 0.0025, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1)
_COLUMNS = [*OF_FLAGS, "saved", "auc", "ndcg"]
_RULES = ("prior", "threshold")
_RESAMPLES = 200


def ranked(scores: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Positions from the highest score down, with NaN last. Ties go by `keys`, never by the order of the rows."""
    return np.lexsort((keys, -scores))


def f1_scores(hits: np.ndarray, flagged: np.ndarray, positives: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The F1 of the positive class, and its mean with the negative class's."""
    positive = 2 * hits / np.maximum(flagged + positives, 1)
    negative = 2 * (rows - flagged - positives + hits) / np.maximum(2 * rows - flagged - positives, 1)
    return positive, (positive + negative) / 2


def best_threshold(scores: np.ndarray, positive: np.ndarray, share: float) -> float:
    """The least score to flag for the best macro F1. Without a positive to go by, it flags the top `share`."""
    ends = np.flatnonzero(np.append(scores[1:] != scores[:-1], True) & ~np.isnan(scores))
    if not len(ends):
        return np.inf
    if not positive.any():
        return float(scores[min(max(top_count(share, len(scores)) - 1, 0), ends[-1])])
    _, macro = f1_scores(np.cumsum(positive)[ends], ends + 1, int(positive.sum()), len(scores))
    return float(scores[ends[macro.argmax()]])


def of_flags(outcomes: np.ndarray, positive: np.ndarray, flagged: int, best: np.ndarray) -> list[float]:
    """The measures in `OF_FLAGS` when the first `flagged` rows are flagged. `best` holds the largest wins."""
    hits, positives = positive[:flagged].sum(), int(positive.sum())
    f1, macro = f1_scores(hits, np.asarray(flagged), positives, len(outcomes))
    captured = _ratio(outcomes[:flagged].sum(), best.sum())
    return [flagged, _ratio(hits, flagged), _ratio(hits, positives), float(f1), float(macro), captured]


def auc(scores: np.ndarray, positive: np.ndarray) -> float:
    """The chance that a positive is ranked above a negative, where a tie counts half."""
    rising = -np.nan_to_num(scores, nan=-np.inf)
    found = rising[positive]
    below = len(scores) - (np.searchsorted(rising, found, "left") + np.searchsorted(rising, found, "right")) / 2
    return _ratio(below.sum() - len(found) ** 2 / 2, len(found) * (len(scores) - len(found)))


def ndcg(outcomes: np.ndarray, best: np.ndarray) -> float:
    """Over as many rows as `best` has, with the money won as the gain."""
    discounts = 1 / np.log2(np.arange(len(best)) + 2)
    return _ratio(np.maximum(outcomes[: len(best)], 0) @ discounts, best @ discounts)


def saved(savings: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The sum of `savings` over each top share of the rows."""
    return np.append(0, np.cumsum(savings))[[top_count(share, len(savings)) for share in shares]]


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else np.nan


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Result):
    """How each method did on the test rows. docs/reference/figures.md defines the measures.

    Attributes:
        figures: by rule, method and measure: `value`, and its 95% interval from `low` to `high`. The rule "prior"
            flags the top share; "threshold" flags from a score that was chosen on validation rows.
        hedging: by method and share of decisions hedged: the `dealer_profit` after costs, and how much of it hedging
            `saved`, with the interval of that.
        notes: what was measured, and with which costs.
        advice: for a ranker that forecasts profit: the decisions `hedged` because that was more than the cost, and what
            it `saved`, from `low` to `high`.
    """

    figures: pd.DataFrame
    hedging: pd.DataFrame
    notes: tuple[str, ...]
    _draws: pd.DataFrame
    advice: pd.Series | None = None

    @property
    def verdict(self) -> str:
        """In words: the share of the best possible profit that the first method captured, beside the others."""
        captured = self.summary()["profit_captured"]
        name = captured.index[0]
        if pd.isna(captured[name]):
            return "Nobody won big on the test rows, so no ranking can be judged."
        found = f"{name} captured {captured[name]:z.1%} of the best possible profit."
        if len(captured) == 1:
            return found
        leads = self.lead(name)
        rivals = against_rivals((leads["high"] + leads["low"]) / 2, (leads["high"] - leads["low"]) / 2)
        return " ".join(filter(None, [found, rivals and f"It {rivals}.", self._advice()]))

    def _advice(self) -> str:
        if self.advice is None:
            return ""
        found = "Hedging the {hedged:,.0f} decisions that it advised saved {saved:z,.0f} ({low:z,.0f} to {high:z,.0f})."
        return (
            found.format(**self.advice)
            if self.advice["hedged"]
            else "Nobody was expected to win more than a hedge costs."
        )

    def summary(self, *, prior: bool = True) -> pd.DataFrame:
        """Methods x measures, with or without the prior that a known share wins big."""
        values = self.figures["value"].xs(_RULES[not prior])
        return values.unstack().loc[values.index.unique("method"), _COLUMNS].rename_axis(columns=None)

    def lead(self, method: str, measure: str = "profit_captured", *, prior: bool = True) -> pd.DataFrame:
        """How far `method` is ahead of each other one, with the interval of the difference over the same resamples."""
        check_choice("method", method, list(self.hedging.index.unique("method")))
        check_choice("measure", measure, _COLUMNS)
        draws = self._draws.xs((_RULES[not prior], measure), level=("rule", "measure"))
        return _intervals(draws.loc[method] - draws.drop(method))

    def plot(self) -> "Figure":
        """Profit captured by each method, and the dealer's profit over the share hedged."""
        from quantgen.traders import plots

        captured = self.figures.xs(("prior", "profit_captured"), level=("rule", "measure"))
        return plots.hedging(captured, self.hedging, self.notes)

    def view(self) -> View:
        table = self.summary().drop(columns=["flagged", "precision", "recall"])
        title = "Rankings of traders on the test rows"
        return View(title, labelled(table.rename_axis(None)), self.notes, self.verdict, self.plot)


def evaluate(
    scores: pd.Series | Mapping[str, pd.Series], split: Split, *, share: float = 0.01, bps: float = 0, fee: float = 0
) -> Evaluation:
    """Measure scores on a split's test rows, beside trailing stake and trailing profit.

    Training rows set what counts as a big win. Validation rows choose each threshold and the simple rules' look-backs.

    Args:
        scores: on the index of `split.decisions.rows`, higher for riskier; or several, by name.
        share: of decisions that are taken to end in a big win.
        bps: the cost of hedging, in basis points of each hedged trade's size.
        fee: a further cost for each hedged decision.
    """
    if not isinstance(split, Split):
        raise InputError(f"evaluate takes the result of decisions.split(), not a {type(split).__name__}.")
    named = scores if isinstance(scores, Mapping) else {str(getattr(scores, "name", None) or "scores"): scores}
    rows, values = split.decisions.rows, {}
    for name, each in named.items():
        needed = rows.index[split.validation | split.test]
        if not isinstance(each, pd.Series) or not each.index.is_unique or not needed.isin(each.index).all():
            raise InputError(f"{name!r} must be a Series with a score for each validation and test row, by its index.")
        values[name] = each.reindex(rows.index).to_numpy(float)
    return measure(values, split.decisions, split.test, calibrate(values, split, share), bps=bps, fee=fee)


def calibrate(scores: Mapping[str, np.ndarray], split: Split, share: float) -> dict[str, Any]:
    """Everything that is chosen before a test, as plain values that a model can save."""
    table, cutoff = split.decisions, split.cutoff(share)
    positive = table.rows["outcome"].to_numpy()[split.validation] >= cutoff

    def in_order(values: np.ndarray | pd.Series) -> tuple[np.ndarray, np.ndarray]:
        held_out = np.asarray(values, float)[split.validation]
        order = np.argsort(-held_out)
        return held_out[order], positive[order]

    rules = {
        rule: max(names, key=lambda name: np.nan_to_num(auc(*in_order(table.features[name]))))
        for rule, names in _simple_rules(table).items()
        if names and rule not in scores
    }
    everything = {**scores, **{rule: table.features[name] for rule, name in rules.items()}}
    thresholds = {name: best_threshold(*in_order(values), share) for name, values in everything.items()}
    return {"share": share, "cutoff": cutoff, "rules": rules, "thresholds": thresholds}


def measure(
    scores: Mapping[str, np.ndarray],
    table: Decisions,
    test: np.ndarray,
    chosen: Mapping,
    *,
    bps: float,
    fee: float,
    advised: np.ndarray | None = None,
) -> Evaluation:
    """The evaluation of the `test` rows under what `calibrate` chose. `advised` is true where a model would hedge."""
    rows, share = table.rows[test], chosen["share"]
    outcomes, savings = rows["outcome"].to_numpy(), rows["next_profit"].to_numpy() - hedging_costs(rows, bps, fee)
    known = ~np.isnan(outcomes)
    check_testable(int(known.sum()), share)
    simple = {rule: table.features[name].to_numpy(float) for rule, name in chosen["rules"].items()}
    methods = {name: values[test] for name, values in {**scores, **simple}.items()}
    keys = pd.util.hash_pandas_object(rows[["trader", "time"]], index=False).to_numpy()
    orders = {name: ranked(values, keys) for name, values in methods.items()}
    ideal = np.argsort(-outcomes)[: known.sum()]
    shares = np.union1d(_SHARES, share)
    trader, names = pd.factorize(rows["trader"].astype("str"), sort=True)
    rng = np.random.default_rng(0)

    figures, curves, advised_savings = [], [], []
    for draw in range(1 + _RESAMPLES):  # the first is the data as it is
        drawn = rng.integers(0, len(names), len(names)) if draw else np.arange(len(names))
        copies = np.bincount(drawn, minlength=len(names))[trader]
        advised_savings.append(0.0 if advised is None else (copies * savings) @ advised[test])
        best = np.repeat(outcomes[ideal], copies[ideal])
        best = np.maximum(best[: top_count(share, len(best))], 0)
        for name, order in orders.items():
            sample = np.repeat(order, copies[order])
            arrays = methods[name][sample], outcomes[sample], savings[sample]
            figures.append(_figures(*arrays, best, chosen, chosen["thresholds"][name]))
            curves.append(saved(arrays[2], shares))

    index = pd.MultiIndex.from_product([_RULES, list(methods), _COLUMNS], names=["rule", "method", "measure"])
    cube = np.reshape(figures, (1 + _RESAMPLES, len(methods), len(_RULES), -1)).transpose(2, 1, 3, 0)
    draws = pd.DataFrame(cube.reshape(len(index), -1), index)
    index = pd.MultiIndex.from_product([list(methods), shares], names=["method", "share"])
    hedging = _intervals(pd.DataFrame(np.reshape(curves, (1 + _RESAMPLES, -1)).T, index))
    hedging.insert(0, "dealer_profit", hedging["value"] - rows["next_profit"].sum())
    notes = _notes(table, rows, chosen, bps, fee)
    advice = _intervals(pd.DataFrame([advised_savings])).iloc[0].rename({"value": "saved"})
    advice = None if advised is None else pd.Series({"hedged": advised[test].sum(), **advice})
    return Evaluation(_intervals(draws), hedging.rename(columns={"value": "saved"}), notes, draws, advice)


def check_testable(rows: int, share: float) -> None:
    """Refuse a test in which the prior would flag nobody."""
    if not top_count(share, rows):
        raise TooFewRowsError(
            f"Too few rows to test on: {rows:,} have a known outcome, and flagging {100 * share:g}% of them needs "
            f"{int(np.ceil(1 / share)):,}. Give more rows, or raise share=."
        )


def hedging_costs(rows: pd.DataFrame, bps: float, fee: float) -> np.ndarray:
    """What it costs to hedge each decision's trader until their next one."""
    check_number("bps", bps, at_least=0)
    check_number("fee", fee, at_least=0)
    if bps and "next_size" not in rows:
        raise InputError("bps= is a share of each trade's size, and there is no size column. Name one, or use fee=.")
    return fee + (bps / 1e4 * rows["next_size"].to_numpy() if bps else np.zeros(len(rows)))


def _figures(
    scores: np.ndarray, outcomes: np.ndarray, savings: np.ndarray, best: np.ndarray, chosen: Mapping, threshold: float
) -> list[list[float]]:
    """`_COLUMNS` under each of `_RULES`, from ranked rows. Money counts rows without an outcome too."""
    hedged = top_count(chosen["share"], len(scores)), np.sum(scores >= threshold)
    known = ~np.isnan(outcomes)
    scores, outcomes = scores[known], outcomes[known]
    positive = outcomes >= chosen["cutoff"]
    of_order = [auc(scores, positive), ndcg(outcomes, best)]
    return [
        [*of_flags(outcomes, positive, flagged, best), savings[:count].sum(), *of_order]
        for flagged, count in zip((len(best), int(np.sum(scores >= threshold))), hedged, strict=True)
    ]


def stake_features(table: Decisions) -> list[str]:
    """Those that hold a stake. A ready table may have none."""
    return next(iter(_simple_rules(table).values()))


def _simple_rules(table: Decisions) -> dict[str, list[str]]:
    """The features that could serve as each simple rule."""
    names = list(table.features.select_dtypes("number"))
    if table.recipe is None:
        return {"stake": [name for name in names if role_of(name, logs.NAMES) == "size"]}
    return {f"trailing {each}": [name for name in names if measure_of(name) == each] for each in ("stake", "profit")}


def _intervals(draws: pd.DataFrame) -> pd.DataFrame:
    low, high = percentile_interval(draws.to_numpy()[:, 1:])
    return pd.DataFrame({"value": draws[0], "low": low, "high": high})


def _notes(table: Decisions, rows: pd.DataFrame, chosen: Mapping, bps: float, fee: float) -> tuple[str, ...]:
    wins = rows[rows["outcome"] >= chosen["cutoff"]]
    span = f", {rows['time'].min():%Y-%m-%d} to {rows['time'].max():%Y-%m-%d}" if table.timed else ", drawn at random"
    found = f"{len(wins):,}, by {wins['trader'].nunique():,} of the traders"
    found = found if len(wins) else "none, so F1 and AUC say nothing"
    costs = [f"{bps:g} bp of size"] * bool(bps) + [f"{fee:g} a decision"] * bool(fee)
    return (
        *[SIMULATED] * table.simulated,
        f"Tested on {rows['outcome'].count():,} decisions with an outcome{span}, flagging {100 * chosen['share']:g}%.",
        f"Big wins, of {chosen['cutoff']:,.2f} or more: {found}.",
        f"Hedging costs {' and '.join(costs)}." if costs else "No hedging costs.",
    )
