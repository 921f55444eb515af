"""Running the controls, and the one opening of the holdout that they share with the search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import pandas as pd

from quantgen import parallel, storage
from quantgen.alpha import Evaluations
from quantgen.alpha.evaluation import Target
from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.core.verdicts import against_zero
from quantgen.data import Panel
from quantgen.data.panel import describe_time
from quantgen.errors import DataError
from quantgen.metrics.intervals import with_margins
from quantgen.metrics.overfitting import q_values
from quantgen.metrics.significance import mean_test
from quantgen.mining import tables
from quantgen.mining.base import daily_gains
from quantgen.mining.candidates import GENETIC, RANDOM
from quantgen.mining.pool import Pool
from quantgen.mining.run_folder import REPORT_TABLES, RESULTS
from quantgen.mining.settings import Setup
from quantgen.models.feature_library import alpha158_features
from quantgen.models.model import checksum
from quantgen.models.return_model import ReturnModel
from quantgen.validation import Study
from quantgen.validation.trials import Group

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

MEMORY_NOTE = (
    "A language model may remember what worked in the years before its training cut-off, the holdout's included. "
    "Only dates after that cut-off are a clean test."
)
_ALARM = 0.05
_FROM_SEARCH = {"rank_ic": "search_rank_ic"} | {
    name: name for name in ("deflated_rank_ic", "deflated_sharpe", "validation_rank_ic", "formula")
}
_GAINS_FROM_SEARCH = {"gain": "search_gain", "validation_gain": "validation_gain", "turnover": "turnover"}
ALPHA158, BASE = "Alpha158", "base"
_KIND, _VERSION = "quantgen mining report", 2
_BEST = ["rank_ic", "deflated_rank_ic", "deflated_sharpe"]


@dataclass(frozen=True, eq=False, repr=False)
class MiningReport(Result):
    """The search beside its controls, on dates that none of them had seen. Returns are before costs.

    Attributes:
        methods: by method, the search first. Its `trials` and `alphas`; the search's figures for its best candidate,
            plain and deflated; its combined signal's holdout `rank_ic` with a 95% `margin`, `p_value`, `q_value` and
            `significant`; and the search's `lead` over it, date by date, with a `lead_margin`.
        alphas: the same holdout figures for each alpha of the pool, beside those from before the holdout. Where
            there is a base, the test is of the alpha's `gain`: what it adds to that and to the pool's other alphas.
        daily: the RankIC of every method and alpha on each date of the holdout.
        label: the return that was predicted, in words.
    """

    methods: pd.DataFrame
    alphas: pd.DataFrame
    daily: pd.DataFrame
    label: str
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls,
        facts: pd.DataFrame,
        alphas: pd.DataFrame,
        daily: pd.DataFrame,
        gains: pd.DataFrame | None,
        target: Target,
        notes: Sequence[str],
    ) -> "MiningReport":
        daily = daily.reindex(columns=[*facts.index, *alphas.index])
        tests = _tests(daily if gains is None else daily[facts.index].join(gains[alphas.index]), target.horizon)
        tests["q_value"] = q_values(tests["p_value"])
        tests["significant"] = tests["q_value"].le(_ALARM) & tests["rank_ic"].gt(0)
        leads = _tests(daily[facts.index[1:]].rsub(daily[facts.index[0]], axis=0), target.horizon)
        methods = facts.astype({"trials": "Int64", "alphas": "Int64"}).join(tests)
        methods = methods.assign(lead=leads["rank_ic"], lead_margin=leads["margin"]).rename_axis("method")
        pool = tests.loc[alphas.index].join(alphas[list(_FROM_SEARCH)].rename(columns=_FROM_SEARCH))
        if gains is not None:
            pool = pool.rename(columns={"rank_ic": "gain"}).assign(rank_ic=daily[alphas.index].mean())
            pool = pool.join(alphas[list(_GAINS_FROM_SEARCH)].rename(columns=_GAINS_FROM_SEARCH))
        span = " to ".join(map(describe_time, daily.index[[0, -1]]))
        label = f"{target.horizon}-bar returns from {target.fill}, before costs, {span}"
        return cls(methods, pool.rename_axis("name"), daily, label, tuple(notes))

    @property
    def verdict(self) -> str:
        """In words: whether the combined signal predicts, and whether it beat each control."""
        own, controls = self.methods.iloc[0], self.methods.iloc[1:]
        if pd.isna(own["rank_ic"]):
            return "The search found no signal to test."
        finding = "significantly below zero" if own["q_value"] <= _ALARM else "not significant"
        sentences = [
            f"The combined signal has a holdout RankIC of {own['rank_ic']:.4f} ± {own['margin']:.4f}, which is "
            f"{'significant' if own['significant'] else finding}.",
            f"Significant alphas: {self.alphas['significant'].sum()} of {len(self.alphas)}.",
        ]
        if BASE in controls.index and len(self.alphas):
            lift = against_zero(controls.loc[BASE, "lead"], controls.loc[BASE, "lead_margin"], ".4f")
            sentences.insert(0, f"The pool changed the base's RankIC by {lift}.")
        controls = controls.drop(BASE, errors="ignore")
        lead, margin = controls["lead"], controls["lead_margin"].fillna(0)
        outcomes = {"beat": lead > margin, "lost to": lead < -margin, "cannot be told from": lead.abs() <= margin}
        sentences += [
            f"The search {words} {' and '.join(controls.index[which])}."
            for words, which in outcomes.items()
            if which.any()
        ]
        sentences += [f"The {name} control found no signal." for name in controls.index[controls["rank_ic"].isna()]]
        return " ".join(sentences)

    def summary(self) -> pd.DataFrame:
        """A copy of `methods`."""
        return self.methods.copy()

    def plot(self) -> "Figure":
        """Each method's RankIC summed over the holdout, and each alpha's gain or RankIC before and in it."""
        from quantgen.mining import plots

        return plots.holdout(self.daily[self.methods.index], self.alphas, self._title(), (self.verdict, *self.notes))

    def view(self) -> View:
        methods = self.methods.rename_axis(None)
        tested = {
            "RankIC": with_margins(methods["rank_ic"], methods["margin"], ".4f"),
            "The search's lead": with_margins(methods["lead"], methods["lead_margin"], "+.4f"),
        }
        searched = methods[["trials", "alphas", *(f"best_{name}" for name in _BEST)]]
        searched = searched.rename(columns=lambda name: name.removeprefix("best_"))
        tables = {
            f"On the holdout: {self.label}": pd.DataFrame(tested).join(labelled(methods[["q_value", "significant"]])),
            "Before the holdout, and no test: each search, and its best candidate": labelled(searched),
        }
        return View("The search beside its controls", tables, self.notes, self.verdict, self.plot)

    def _title(self) -> str:
        return f"Holdout: {self.label}"


def _tests(daily: pd.DataFrame, horizon: int) -> pd.DataFrame:
    tests = [mean_test(daily[name], horizon=horizon) for name in daily]
    rows = [(test.mean, test.margin, test.p_value) for test in tests]
    return pd.DataFrame(rows, daily.columns, ["rank_ic", "margin", "p_value"], dtype=float)


class Method(NamedTuple):
    """One way of finding alphas, with what it tried, what it kept and their combination."""

    name: str
    trials: pd.DataFrame
    pool: Pool
    signal: ReturnModel | None

    def facts(self) -> dict[str, float]:
        """Its counts, and the search's figures for the candidate with the best RankICIR."""
        best = self.trials.sort_values("rank_icir", ascending=False, kind="stable").iloc[0]
        counts = {"trials": len(self.trials), "alphas": len(self.pool.members)}
        return counts | {f"best_{name}": float(best[name]) for name in _BEST}


def run_control(
    name: str, trials: int, setup: Setup, holdout: pd.Timestamp | None, executor: parallel.Executor
) -> Method:
    """A search without a model. It has a study of its own, and no plateau ends it, so it uses all its budget."""
    study = Study(setup.folder / "controls" / f"{name}.db", holdout=holdout)
    search = setup.search(name, study)
    setup.advance(search, trials, executor)
    table = tables.trials_table(search)
    storage.write_results(setup.folder, RESULTS, {f"controls/{name}.csv": table.reset_index()})
    return Method(name, table, *setup.finish(search))


def holdout_rows(panel: Panel, holdout: pd.Timestamp | None, horizon: int) -> slice:
    """The holdout's bars, unless they are too few to test on."""
    rows = panel.rows(holdout)
    if rows.stop - rows.start <= horizon + 1:
        raise DataError(
            f"The holdout has only {rows.stop - rows.start} bars, too few to test on. Load later ones, or move it."
        )
    return rows


def open_holdout(
    mined: Method,
    alphas: pd.DataFrame,
    setup: Setup,
    study: Study,
    panel: Panel,
    notes: Sequence[str],
    executor: parallel.Executor,
) -> MiningReport:
    """The stored report if it is of the same signal and holdout, and else a new one."""
    rows, path = holdout_rows(panel, study.holdout, setup.stages.validation.horizon), setup.folder / "report.json"
    signals = [repr(setup.combiner), *map(str, mined.pool.alphas.values())]
    key = checksum([mined.name, len(mined.trials), setup.pool_size, signals, Group.of(panel, rows, "").data])
    scores = _latest_scores(mined.signal.in_sample()(setup.stages.sealed)) if mined.signal else []
    with storage.lock(setup.folder / ".lock", timeout=1):
        stored = storage.read_versioned(path, _KIND, _VERSION) if path.exists() else {}
        # The same fit ends in other digits on another processor, so the model is known by its scores, not its bytes.
        is_new = stored.get("key") != key or not _are_close(stored.get("scores"), scores)
        if is_new:
            stored = {"key": key, "scores": scores, **_test(mined, setup, study, panel, executor)}
            storage.write_versioned(path, _KIND, _VERSION, stored)
        try:
            daily = pd.DataFrame(stored["rank_ic"], panel.dates[rows], dtype=float)
            facts = pd.DataFrame.from_dict(stored["methods"], orient="index", dtype=float)
            gains = pd.DataFrame(stored["gain"], panel.dates[rows], dtype=float) if setup.base else None
            caveats = [*notes, *stored["notes"]] if is_new else [*notes, *map(_recalled, stored["notes"])]
            report = MiningReport.of(facts, alphas, daily, gains, setup.stages.validation, caveats)
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(f"{path} is damaged ({error}). Delete it to open the holdout again.") from error
        files = {name: getattr(report, table).reset_index() for table, name in REPORT_TABLES.items()}
        storage.write_results(setup.folder, RESULTS, files)
    return report


def _test(mined: Method, setup: Setup, study: Study, panel: Panel, executor: parallel.Executor) -> dict[str, Any]:
    """Everything is fitted before the holdout is opened."""
    controls = [
        run_control(name, len(mined.trials), setup, study.holdout, executor)
        for name in (GENETIC, RANDOM)
        if name != mined.name
    ]
    library = replace(setup.combiner, features=alpha158_features(setup.stages.sealed)).fit(setup.stages.sealed)
    methods = {method.name: method.facts() for method in (mined, *controls)}
    combined = {method.name: method.signal for method in (mined, *controls) if method.signal}
    if setup.base:
        methods[BASE], combined[BASE] = {"alphas": 0}, setup.base.alone
    methods[ALPHA158] = {"alphas": len(library.importances)}
    signals: dict[str, Any] = combined | {ALPHA158: library} | mined.pool.alphas
    target = setup.stages.validation
    tested = study.open_holdout(signals, panel, reason="mining report", horizon=target.horizon, fill=target.fill)
    evaluations = cast(Evaluations, tested)
    gains = daily_gains(setup.base.alone, mined.pool.alphas, panel, panel.rows(study.holdout)) if setup.base else {}
    return {
        "gain": {name: list(map(_plain, daily)) for name, daily in gains.items()},
        "methods": {name: {key: _plain(value) for key, value in facts.items()} for name, facts in methods.items()},
        "rank_ic": {name: list(map(_plain, each.daily["rank_ic"])) for name, each in evaluations.items()},
        "notes": [note for note in evaluations[ALPHA158].notes if note not in panel.notes],
    }


def _recalled(note: str) -> str:
    """A stored report's note, so that showing it again does not read as another opening."""
    is_opening = note.startswith("Opening ")
    return f"Read from the stored report, with no new opening. It was o{note[1:]}" if is_opening else note


def _latest_scores(scores: pd.DataFrame) -> list[float]:
    return scores.ffill().iloc[-1].fillna(0.0).sort_index().tolist()


def _are_close(stored: Any, scores: list[float]) -> bool:
    tolerance = 1e-4 * np.abs(scores).max(initial=0.0)
    return np.shape(stored) == np.shape(scores) and np.allclose(stored, scores, rtol=0, atol=tolerance)


def _plain(value: float) -> float | None:
    """JSON has no NaN."""
    return None if np.isnan(value) else float(value)
