"""MarketSenseAI's analyst, as a signal."""

import math
import os
import threading
from collections.abc import Iterable

import numpy as np
import pandas as pd

from quantgen.alpha import tracing
from quantgen.alpha.formula.engine import check_panel
from quantgen.alpha.in_sample import nothing_left, training_notes, withheld_dates
from quantgen.alpha.labels import fill_lag, resolve_fill
from quantgen.alpha.signals import BuiltinSignal, Training
from quantgen.core.progress import progress_bar
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.errors import InputError, check_choice, check_number, listing, warn
from quantgen.ledger.schedule import SCHEDULES, decision_mask
from quantgen.llm import Client, Reply, Request
from quantgen.llm.client import ModelLike
from quantgen.llm.interface import with_estimated_tokens
from quantgen.reasoning.analysis import Analysis
from quantgen.reasoning.evidence import Evidence, Shelf, check_evidence
from quantgen.reasoning.offline import KEYWORDS, keyword_model
from quantgen.reasoning.opinions import Ask, Opinion, opinions
from quantgen.reasoning.tuning import trained_until
from quantgen.reasoning.verifier import DEFAULT_JUDGE, Case, JudgeLike, Verdict, as_judge

_HINDSIGHT = "A language model may have read about these dates in its training, so only later ones can test it."
_STAND_IN = "Word lists stand in for the language model."


class Analyst(BuiltinSignal):
    """A language model that reads the evidence on each stock, and says buy, hold or sell with reasons that cite it.

    Called with a panel it gives scores, each standing until the next decision: the model's probability of saying buy
    less that of saying sell, and NaN for an abstention. A model that tells no probabilities scores 1 + grade / 10 for
    a buy, 0 to hold and -1 to sell. `run` gives the reasons too. No request is made twice. A tuned model's scores
    start on the last date that it learned from, and `run` has the earlier ones.

    Args:
        llm: whatever `qg.llm.Client` takes, or a client. "keywords" is a stand-in that needs no model.
        symbols: the stocks to analyse, by default all. Peers come from the whole panel.
        start, end: the dates to decide between. By default from the first news to the last bar.
        rebalance: when to decide, as in `qg.Strategy`.
        reasons: the most reasons for a decision, and sentences in a summary.
        judge: the verifier, as in `verify`, or None for none.
        use: what the verifier does to the scores. "weight" multiplies them by its score; "filter" sets them to 0 unless
            both that and factuality reach `threshold`.
        record: a file that keeps every call, so that another run replays or resumes.
        max_calls, max_tokens: caps on the whole run, which raise `qg.llm.BudgetError`.
    """

    def __init__(
        self,
        evidence: Evidence,
        llm: ModelLike | Client = None,
        *,
        symbols: Iterable[str] | None = None,
        start: DateLike | None = None,
        end: DateLike | None = None,
        rebalance: str = "monthly",
        reasons: int = 3,
        judge: JudgeLike | None = DEFAULT_JUDGE,
        use: str | None = None,
        threshold: float = 0.5,
        record: str | os.PathLike[str] | None = None,
        max_calls: int | None = 10_000,
        max_tokens: int | None = None,
    ) -> None:
        check_evidence(evidence)
        check_choice("rebalance", rebalance, SCHEDULES)
        check_number("reasons", reasons, at_least=1, whole=True)
        check_number("threshold", threshold, at_least=0, at_most=1)
        if use is not None:
            check_choice("use", use, ("filter", "weight"))
            if judge is None:
                raise InputError(f"use={use!r} needs a judge. Leave out judge=None.")
        if not isinstance(llm, Client):
            model = keyword_model() if llm == KEYWORDS else llm
            llm = Client(model, record=record, max_calls=max_calls, max_tokens=max_tokens)
        elif (record, max_calls, max_tokens) != (None, 10_000, None):
            raise InputError("A Client has its own record and caps. Give record=, max_calls= and max_tokens= to it.")
        self.evidence, self.client = evidence, llm
        self.trained_until = trained_until(llm.model.name)
        self._symbols = (
            None if symbols is None else list(dict.fromkeys([symbols] if isinstance(symbols, str) else symbols))
        )
        self._start, self._end, self._rebalance, self._reasons = start, end, rebalance, reasons
        self._judge, self._use, self._threshold = None if judge is None else as_judge(judge), use, threshold
        self._turn = threading.RLock()

    def __call__(self, panel: Panel) -> pd.DataFrame:
        tracing.record(self)
        scores = self._analyse(panel, verified=self._use is not None).scores
        return scores.mask(pd.Series(withheld_dates(self.trained_until, panel.dates), panel.dates), axis=0)

    def run(self, panel: Panel) -> Analysis:
        """Every decision with its evidence, its reasons and the verifier's scores."""
        return self._analyse(panel, verified=self._judge is not None)

    def estimate(self, panel: Panel) -> pd.Series:
        """What a run would take, found without a call.

        Returns:
            `decisions`; `calls` at most, as if each open decision were a buy to grade; how many of them are `recorded`
            and how many `new`; and `new_tokens`, roughly, without a model's thinking. A judge's calls are extra.
        """
        with self._turn:
            return self._estimate(self._briefs(panel))

    def __repr__(self) -> str:
        use = {"filter": f", filtered at {self._threshold:g}", "weight": ", weighted"}.get(self._use or "", "")
        return f"Analyst({self.client.model.name}, {self._rebalance}{use})"

    @property
    def price_reach(self) -> pd.DateOffset:
        return pd.DateOffset(years=1)  # scoring again would cost calls

    def trainings(self) -> list[Training]:
        return [] if self.trained_until is None else [Training(None, self.trained_until, withheld=True)]

    def caveat(self, panel: Panel, rows: slice) -> str:
        return _STAND_IN if self.client.model.name == KEYWORDS else _HINDSIGHT

    def unscored(self, panel: Panel, rows: slice) -> InputError | None:
        if self.trained_until is None or not withheld_dates(self.trained_until, panel.dates[rows]).all():
            return None
        return nothing_left(repr(self), self.trained_until, "Its run(panel) has those scores.")

    def _rows(self, panel: Panel, shelf: Shelf) -> tuple[list[int], np.ndarray]:
        """The bars that decide, and all bars of the schedule. A panel that ends before `start` has none."""
        schedule, local = np.flatnonzero(decision_mask(panel, self._rebalance)), panel.dates
        first = shelf.first_row() if self._start is None else local.searchsorted(panel.bound(self._start, "start"))
        stop = len(local) if self._end is None else local.searchsorted(panel.bound(self._end, "end"), "right")
        return schedule[(schedule >= first) & (schedule < stop)].tolist(), schedule

    def _briefs(self, panel: Panel) -> list[Opinion]:
        """One blank opinion for each stock and date, with the evidence that is new since the decision before."""
        check_panel(panel)
        if self._symbols is not None:
            panel.select(self._symbols)
        shelf = Shelf(self.evidence, panel)
        rows, _ = self._rows(panel, shelf)
        return [
            Opinion(row, panel.dates[row], symbol, shelf.name(symbol), tuple(items))
            for before, row in zip([None, *rows], rows, strict=False)
            for symbol, items in shelf.items(row, shelf.listed(row, self._symbols), after=before).items()
        ]

    def _opinions(self, briefs: list[Opinion], ask: Ask) -> list[Opinion]:
        return opinions(briefs, ask, self.client.model, self._reasons, self.evidence.passages)

    def _estimate(self, briefs: list[Opinion]) -> pd.Series:
        tokens: dict[str, int] = {}

        def pretend(request: Request) -> Reply:
            reply = self.client.recorded(request)
            if new := reply is None:
                # As long as a usual reply, and unlike any other, so that the requests which quote it differ too.
                filler = f"[1] {abs(hash(request.text)):x} {'word ' * 25 * self._reasons}"
                reply = with_estimated_tokens(Reply(f"{filler}\nDecision: buy"), request)
            tokens[request.text] = new * (reply.prompt_tokens + min(reply.reply_tokens, request.max_tokens))
            return reply

        self._opinions(briefs, lambda requests: [pretend(request) for request in requests])
        new = sum(map(bool, tokens.values()))
        counts = {"decisions": len(briefs), "calls": len(tokens), "recorded": len(tokens) - new, "new": new}
        return pd.Series(counts | {"new_tokens": sum(tokens.values())}, name=repr(self))

    def _analyse(self, panel: Panel, *, verified: bool) -> Analysis:
        with self._turn:
            briefs = self._briefs(panel)
            if briefs and "news" in self.evidence.documents and not any(each.texts("news") for each in briefs):
                warn("No news is about these stocks on these dates. Check the dates, and the symbol column or names=.")
            calls = self._estimate(briefs)["calls"]
            with progress_bar(desc="Calls, at most", total=calls, delay=2.0) as bar:
                found = self._opinions(
                    briefs, lambda asked: self.client.ask_all(asked, on_reply=lambda _: bar.update())
                )
            cases = {at: case for at, each in enumerate(found) if (case := _case(each))} if verified else {}
            verdicts = dict(zip(cases, self._judge(list(cases.values())), strict=True)) if self._judge else {}
        if faults := [each.answer.fault for each in found if each.items and each.answer.stance is None]:
            counts = listing(f"{fault} ({count:,})" for fault, count in pd.Series(faults).value_counts().items())
            warn(f"{self!r} abstained from {len(faults):,} of {len(found):,} decisions: {counts}.")
        checked = [verdicts.get(at) for at in range(len(found))]
        signals = [self._signal(*pair) for pair in zip(found, checked, strict=True)]

        _, schedule = self._rows(panel, Shelf(self.evidence, panel))
        following = dict(zip(schedule.tolist(), [*schedule[1:].tolist(), len(panel.dates)], strict=False))
        fill = resolve_fill(panel, None)
        prices = panel.array("open" if fill == "next_open" else "close")[fill_lag(fill) :]
        scores, returns = np.full(panel.shape, np.nan), []
        for each, signal in zip(found, signals, strict=True):
            column, stop = panel.symbols.get_loc(each.symbol), following[each.row]
            scores[each.row : stop, column] = signal
            entry, exit_ = prices[[each.row, stop], column] if stop < len(prices) else (math.nan, math.nan)
            returns.append(exit_ / entry - 1 if entry > 0 and exit_ > 0 else math.nan)
        rows = slice(found[0].row, found[-1].row + 1) if found else slice(0)
        fitted = [span._replace(withheld=False) for span in self.trainings()]
        notes = (*panel.notes, self.caveat(panel, rows), *training_notes(fitted, panel.dates, rows))
        return Analysis.of(repr(self), found, checked, signals, returns, panel.frame(scores), notes)

    def _signal(self, opinion: Opinion, verdict: Verdict | None) -> float:
        if (stance := opinion.answer.stance) is None:
            return math.nan
        value = stance + np.nan_to_num(opinion.grade) / 10 if math.isnan(opinion.conviction) else opinion.conviction
        if verdict is None or self._use is None:
            return value
        if self._use == "weight":
            return value * np.nan_to_num(verdict.score)
        return value if verdict.score >= self._threshold and verdict.factuality >= self._threshold else 0.0


def _case(opinion: Opinion) -> Case | None:
    """Reasons are checked against the documents themselves, as a summary may already have invented something."""
    if opinion.answer.stance is None:
        return None
    shown = tuple(item.text for item in opinion.items)
    return Case(
        (*shown, *(item.text for item in opinion.earlier)), opinion.answer.reasoning, opinion.answer.stance, shown
    )
