"""What an analyst's run gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from quantgen.core.display import Result, View, one_line
from quantgen.core.glossary import labelled
from quantgen.data.markets import DateLike, to_timestamp
from quantgen.data.panel import describe_time
from quantgen.errors import InputError, check_number, suggestion
from quantgen.metrics.intervals import percentile_interval
from quantgen.reasoning.opinions import Opinion
from quantgen.reasoning.prompts import STANCES
from quantgen.reasoning.verifier import SCORES, Verdict

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_WORDS: dict[int | None, str] = {**{stance: word for word, stance in STANCES.items()}, None: "abstain"}
_COLUMNS = [
    "date",
    "symbol",
    "decision",
    "grade",
    "conviction",
    "signal",
    *SCORES,
    "return",
    "reasoning",
    "missing",
    "fault",
]


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Result):
    """One decision.

    Attributes:
        evidence: by `number`, its `kind`, when it was `published`, its `text`, and whether it was `cited`.
        summaries: by kind of evidence.
        verdict: the verifier's, or None for an abstention or without a judge.
    """

    symbol: str
    date: pd.Timestamp
    decision: str
    reasoning: str
    evidence: pd.DataFrame
    summaries: pd.Series
    verdict: Verdict | None
    notes: tuple[str, ...]

    def summary(self) -> pd.Series:
        """The decision, its reasons and its scores."""
        scores = {} if self.verdict is None else self.verdict.summary()
        return pd.Series({"decision": self.decision, "reasoning": self.reasoning, **scores}, dtype=object)

    def plot(self) -> "Figure":
        """The verifier's scores beside the support for each claim."""
        from quantgen.reasoning import plots

        if self.verdict is None:
            raise InputError(f"There are no scores to plot for {self._title()}, as it was not verified.")
        supports = self.verdict.claims.set_index("claim")["support"]
        return plots.verdict(self.verdict.summary(), supports, self._title(), self.notes)

    def view(self) -> View:
        unnumbered = {heading: table.set_axis([""] * len(table)) for heading, table in self._sections().items()}
        return View(self._title(), unnumbered, self.notes)

    def __repr__(self) -> str:
        """One line for each row, since sentences do not fit in columns."""
        lines = [one_line(self._title())]
        for heading, table in self._sections().items():
            if len(table):
                lines += [f"{heading}:", *("  " + " | ".join(filter(None, row)) for row in table.to_numpy())]
        return "\n".join([*lines, *(f"Note: {one_line(note)}" for note in self.notes)])

    def _title(self) -> str:
        return f"{self.symbol} on {describe_time(self.date)}: {self.decision}"

    def _sections(self) -> dict[str, pd.DataFrame]:
        cited = self.evidence["cited"].map({True: "cited", False: ""})
        sections = {
            "Evidence": self.evidence.assign(cited=cited).reset_index(),
            "Summaries": self.summaries.reset_index(),
            "Reasons": pd.DataFrame({"reason": self.reasoning.splitlines()}),
        }
        if self.verdict is not None:
            sections |= {"Scores": self.verdict.summary().round(2).rename_axis("check").reset_index(name="score")}
            sections |= {"Claims": self.verdict.claims.round(2)}
        return {heading: table.astype(object).map(_cell) for heading, table in sections.items()}


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m-%d}" if value == value.normalize() else f"{value:%Y-%m-%d %H:%M}"
    return f"{round(value, 4):g}" if isinstance(value, float) else one_line(str(value))


def bootstrap(decisions: pd.DataFrame, draws: int, seed: int) -> pd.DataFrame:
    """See `Analysis.bootstrap`. Each date keeps its numbers of buys and sells, so a rising market earns no credit."""
    check_number("draws", draws, at_least=1, whole=True)
    check_number("seed", seed, at_least=0, whole=True)
    table = decisions[["date", "return"]].assign(signal=decisions["signal"].fillna(0.0))
    table = table.assign(side=np.sign(table["signal"]).where(decisions["decision"] != "hold", 0.0)).dropna()
    totals, ranked, rng = np.zeros((3, draws + 1)), 0, np.random.default_rng(seed)
    for _, day in table.groupby("date"):
        places = np.arange(len(day), dtype=np.int32)
        dealt = np.vstack([places, rng.permuted(np.tile(places, (draws, 1)), axis=1)])
        signed = day["side"].to_numpy(np.int8)[dealt] * day["return"].to_numpy()
        totals[:2] += signed.sum(axis=1), (signed > 0).sum(axis=1)
        signals, returns = (day[["signal", "return"]].rank() - (len(day) + 1) / 2).to_numpy().T
        if size := np.linalg.norm(signals) * np.linalg.norm(returns):
            totals[2], ranked = totals[2] + signals[dealt] @ returns / size, ranked + 1
    means = totals / np.array([[np.count_nonzero(table["side"]) or np.nan]] * 2 + [[ranked or np.nan]])
    observed, random = means[:, 0], means[:, 1:]
    as_good = (random >= observed[:, None] - 1e-12).sum(axis=1)
    low, high = percentile_interval(random)
    p_values = np.where(np.isnan(observed), np.nan, (as_good + 1) / (draws + 1))
    columns = {"observed": observed, "random": random.mean(axis=1), "low": low, "high": high, "p_value": p_values}
    return pd.DataFrame(columns, ["signed_return", "hit_rate", "rank_ic"])


def vote_weights(
    votes: pd.DataFrame, capitalization: pd.DataFrame | None = None, *, tranches: int = 10
) -> pd.DataFrame:
    """Target weights for `qg.backtest`, from each bar's votes for each stock, dates x symbols.

    A bar's votes x capitalization make one portfolio, which replaces the oldest of `tranches` equal parts of the
    capital. A part is in cash until its first turn, and after a bar without votes. NaN is no vote.
    """
    check_number("tranches", tranches, at_least=1, whole=True)
    if not isinstance(votes, pd.DataFrame) or not isinstance(capitalization, pd.DataFrame | None):
        raise InputError("votes and capitalization must be DataFrames of dates x symbols.")
    sizes = counts = votes.astype(float).fillna(0.0)
    if capitalization is not None:
        sizes = (counts * capitalization.reindex_like(counts)).where(counts != 0, 0.0)
    for row, column in np.argwhere(~np.isfinite(sizes.to_numpy()) | (sizes.to_numpy() < 0))[:1]:
        raise InputError(
            f"{votes.columns[column]} on {votes.index[row]} has negative or infinite votes, or lacks a capitalization."
        )
    portfolios = sizes.div(sizes.sum(axis=1), axis=0).fillna(0.0)
    return sum(portfolios.shift(age, fill_value=0.0) for age in range(tranches)) / tranches


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Result):
    """An analyst's decisions.

    Attributes:
        decisions: by `date` and `symbol`, the `decision` (buy, hold, sell or abstain), its `conviction` (the
            probability of buy less that of sell) or else a buy's `grade`, the `signal`, the verifier's scores, the
            stock's `return` from this fill to the next decision's, the `reasoning`, the kinds of evidence that were
            `missing`, and the `fault` behind an abstention.
        scores: the signal, dates x symbols.
    """

    name: str
    decisions: pd.DataFrame
    scores: pd.DataFrame
    notes: tuple[str, ...]
    _details: tuple[tuple[Opinion, Verdict | None], ...]

    @classmethod
    def of(
        cls,
        name: str,
        opinions: Sequence[Opinion],
        verdicts: Sequence[Verdict | None],
        signals: Sequence[float],
        returns: Sequence[float],
        scores: pd.DataFrame,
        notes: tuple[str, ...],
    ) -> "Analysis":
        """Put together what is known of each decision."""
        rows = [
            (
                *(each.date, each.symbol, _WORDS[each.answer.stance], each.grade, each.conviction, signal),
                *(getattr(verdict, score, math.nan) for score in SCORES),
                *(later, each.answer.reasoning, ", ".join(each.missing), each.answer.fault),
            )
            for each, verdict, signal, later in zip(opinions, verdicts, signals, returns, strict=True)
        ]
        decisions = pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_COLUMNS[3:11], float))
        lacking = pd.Series([kind for each in opinions for kind in each.missing]).value_counts()
        notes += tuple(
            f"No evidence on {kind} for {count:,} of {len(rows):,} decisions." for kind, count in lacking.items()
        )
        bare = [each for each in opinions if each.answer.stance is not None and math.isnan(each.conviction)]
        if bare and decisions["conviction"].notna().any():
            notes += (
                f"{len(bare):,} decisions are on dates without probabilities, so their scores are on another scale.",
            )
        if ungraded := sum(each.answer.stance == 1 and math.isnan(each.grade) for each in bare):
            notes += (f"The model gave no usable grade for {ungraded:,} of the buys, which count as graded 0.",)
        if unscored := sum(verdict is not None and math.isnan(verdict.score) for verdict in verdicts):
            notes += (f"The judge gave no usable reply on {unscored:,} decisions, which count as unsupported.",)
        if not rows:
            notes += ("No decision falls on these dates: check start=, end=, rebalance= and the documents' dates.",)
        return cls(name, decisions, scores, notes, tuple(zip(opinions, verdicts, strict=True)))

    def explain(self, date: DateLike, symbol: str) -> Explanation:
        """The decision on a stock that stood at `date`."""
        day = to_timestamp(date, "date").tz_localize(None)
        known = [pair for pair in self._details if pair[0].symbol == symbol]
        standing = [pair for pair in known if pair[0].date.tz_localize(None).normalize() <= day]
        if not standing:
            hint = f" The first is on {describe_time(known[0][0].date)}." if known else suggestion(symbol, self.scores)
            raise InputError(f"There is no decision on {symbol} by {date}.{hint}")
        each, verdict = standing[-1]
        numbers = pd.RangeIndex(1, len(each.items) + 1, name="number")
        evidence = pd.DataFrame(list(each.items), numbers, ["kind", "published", "text"])
        notes = [f"No evidence on: {', '.join(each.missing)}."] if each.missing else []
        notes += [f"It abstained: {each.answer.fault}."] if each.answer.fault else []
        notes += [] if math.isnan(each.conviction) else [f"Its probability of buy less sell is {each.conviction:z.3f}."]
        notes += [] if math.isnan(each.grade) else [f"The case for buying was graded {each.grade:g} of 10."]
        return Explanation(
            *(symbol, each.date, _WORDS[each.answer.stance], each.answer.reasoning),
            evidence.assign(cited=numbers.isin(each.answer.cited)),
            pd.Series(each.summaries, dtype="str", name="summary").rename_axis("kind"),
            verdict,
            (*notes, *(note for note in self.notes if not note.startswith("No evidence on"))),
        )

    def bootstrap(self, *, draws: int = 10_000, seed: int = 0) -> pd.DataFrame:
        """The buys' and sells' mean signed return and hit rate, and the signal's RankIC, against random signals.

        Returns:
            For `signed_return`, `hit_rate` and `rank_ic`: the `observed` figure; the mean of signals that are dealt at
            `random` within each date, and the `low` and `high` ends of 95% of them; and the one-sided `p_value`.
        """
        return bootstrap(self.decisions, draws, seed)

    @property
    def verdict(self) -> str:
        """In words: whether its buys and sells, and its order of the stocks, did better than random ones."""
        test, order = (row for _, row in self.bootstrap().loc[["signed_return", "rank_ic"]].iterrows())
        picks = (
            f"Its picks {'beat' if test['p_value'] <= 0.05 else 'did not beat'} random ones: {test['observed']:z.2%} a "
            f"decision against {test['random']:z.2%}, with a p-value of {test['p_value']:.3f}."
        )
        ranking = f" Its order of the stocks has a RankIC of {order['observed']:z.3f} (p = {order['p_value']:.3f})."
        picks = "It made no buy or sell that can be tested." if pd.isna(test["p_value"]) else picks
        return picks + ranking * bool(pd.notna(order["p_value"]))

    def summary(self) -> pd.Series:
        """Counts of decisions, the verifier's mean scores, and the test against random signals."""
        counts = self.decisions["decision"].value_counts()
        kinds = {"buys": "buy", "holds": "hold", "sells": "sell", "abstentions": "abstain"}
        figures = {"decisions": len(self.decisions)} | {name: int(counts.get(word, 0)) for name, word in kinds.items()}
        figures |= self.decisions[SCORES].mean().to_dict()
        for name, test in self.bootstrap().iterrows():
            figures |= {name: test["observed"], f"random_{name}": test["random"], f"{name}_p_value": test["p_value"]}
        return pd.Series(figures | {"notes": " ".join(self.notes)}, dtype=object, name=self.name)

    def plot(self) -> "Figure":
        """Decisions by date, the verifier's scores, and the signed return against random signals."""
        from quantgen.reasoning import plots

        return plots.analysis(self.decisions, self.bootstrap().loc["signed_return"], self.name, self.notes)

    def view(self) -> View:
        figures = self.summary().drop("notes").loc[:"signed_return_p_value"]
        return View(self.name, labelled(figures), self.notes, self.verdict, self.plot)
