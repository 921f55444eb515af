"""Mining's time for each candidate, against pandas and gplearn, and its memory over 50,000 candidates.

The search has 500 symbols x 2,520 simulated days, with a planted predictor. The whole `qg.mining.mine` is timed, with
its base of three formulas, its study, its files, its pool and its signal. pandas scores a fixed set of formulas on the
paper's five measures, and our checker does the same in full. gplearn evolves arithmetic on the bars' ratios.
"""

from benchmarks.harness import Row  # isort: skip

import itertools
import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

import quantgen as qg
from quantgen.mining.agents import AGENTS
from quantgen.mining.candidates import FRESH, Brief, Candidate
from quantgen.mining.checks import Checker, measured
from quantgen.mining.fitness import Scorer

DAYS, SYMBOLS, TRIALS = 2_520, 500, 50_000
POPULATION, GENERATIONS = 100, 3
BASE = ["returns", "ts_mean(returns, 20)", "ts_std(returns, 20)"]
MEASURES = ["ic", "rank_ic", "icir", "rank_icir", "mi"]
WINDOWS = (3, 5, 10, 20, 40, 60)
# Each formula, and the same in pandas, where p is the panel and n the window.
FORMULAS: dict[str, Callable[[qg.Panel, int], pd.DataFrame]] = {
    "ts_mean(close, {n}) / close": lambda p, n: p["close"].rolling(n).mean() / p["close"],
    "ts_std(returns, {n})": lambda p, n: p["returns"].rolling(n).std(),
    "ts_corr(close, log(volume), {n})": lambda p, n: p["close"].rolling(n).corr(np.log(p["volume"])),
    "ts_rank(volume, {n}) * returns": lambda p, n: p["volume"].rolling(n).rank(pct=True) * p["returns"],
    "close / ts_max(high, {n})": lambda p, n: p["close"] / p["high"].rolling(n).max(),
    "ts_mean((close - low) / (high - low), {n})": lambda p, n: (
        ((p["close"] - p["low"]) / (p["high"] - p["low"])).rolling(n).mean()
    ),
    "ts_sum(sign(returns) * volume, {n}) / ts_mean(volume, 60)": lambda p, n: (
        (np.sign(p["returns"]) * p["volume"]).rolling(n).sum() / p["volume"].rolling(60).mean()
    ),
    "a = pct_change(close, {n})\nb = ts_std(high / low, {n})\nalpha = rank(a) * rank(b)": lambda p, n: (
        p["close"].pct_change(n).rank(axis=1, pct=True) * (p["high"] / p["low"]).rolling(n).std().rank(axis=1, pct=True)
    ),
}


def run() -> Iterator[Row]:
    panel = qg.datasets.simulate(symbols=SYMBOLS, days=DAYS + 60, signal=0.05)
    cases = [(text, window) for window in WINDOWS for text in FORMULAS]
    searched = panel.until(panel.dates[DAYS - 1])
    with tempfile.TemporaryDirectory() as folder:
        ours = with_quantgen(panel, cases, Path(folder) / "paper")
        scoring = min(timed(score, searched, cases)[1] for _ in range(3)) / len(cases)
        theirs, pandas = timed(with_pandas, searched, cases)
        # One that proves too like an earlier one has been measured all the same, and its figures withheld.
        kept = ours["rejection"].ne("correlated").to_numpy()
        assert kept.mean() > 0.9
        np.testing.assert_allclose(ours.loc[kept, MEASURES], theirs[kept], atol=1e-4)
        mine(panel, Path(folder) / "warm", llm="genetic", base=BASE, trials=800)
        (early, late), whole = timed(megabytes_while_mining, panel, Path(folder) / "long", TRIALS // 10, TRIALS)
        work = f"a candidate, in a whole `mine` of {TRIALS:,}"
        yield Row(work, whole / TRIALS, "pandas, scoring alone", pandas / len(cases))
        yield Row(work, whole / TRIALS, "gplearn", timed(with_gplearn, searched)[1] / (POPULATION * GENERATIONS))
        yield Row("a candidate, scored in full", scoring, "pandas", pandas / len(cases))
        yield Row(f"memory after {TRIALS:,} candidates", late, f"itself, after {TRIALS // 10:,}", early, "MB")


def timed(function: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def score(panel: qg.Panel, cases: list[tuple[str, int]]) -> None:
    programs = [text.format(n=window) for text, window in cases]
    candidates = [Candidate(Brief(row, 1, FRESH, AGENTS[0]), program=text) for row, text in enumerate(programs)]
    scorer = Scorer(panel, 1, None)
    assert len(Checker(scorer, {}).check(candidates, partial(map, partial(measured, scorer)))) > 0.9 * len(cases)


def mine(panel: qg.Panel, out: Path, **options: object) -> "qg.mining.MiningResult":
    split = {"validation": panel.dates[DAYS], "holdout": panel.dates[-10]}
    return qg.mining.mine(panel, out=out, plateaus=0, progress=False, **split, **options)


def with_gplearn(panel: qg.Panel) -> None:
    """With its defaults: four operators, none of them along time, and Pearson's correlation over all cells at once."""
    from gplearn.genetic import SymbolicTransformer

    texts = ["returns", "signal", "open / close", "high / close", "low / close", "pct_change(volume)"]
    table = np.column_stack([qg.Formula(text)(panel).to_numpy()[1:-2].ravel() for text in texts])
    labels = (panel["open"].shift(-2) / panel["open"].shift(-1) - 1).to_numpy()[1:-2].ravel()
    sizes = {"population_size": POPULATION, "generations": GENERATIONS, "hall_of_fame": 2, "n_components": 1}
    SymbolicTransformer(**sizes, random_state=0).fit(table, labels)


def with_quantgen(panel: qg.Panel, cases: list[tuple[str, int]], out: Path) -> pd.DataFrame:
    programs = (text.format(n=window) for text, window in cases)

    def script(request: qg.llm.Request) -> str:
        return next(programs) if "You write alphas" in request.text else "yes"

    return mine(panel, out, llm=script, fitness="paper", pool_size=1, trials=len(cases)).trials


def with_pandas(panel: qg.Panel, cases: list[tuple[str, int]]) -> pd.DataFrame:
    """Whole-frame operations, with the labels ranked once. It skips the masking that data with gaps would need."""
    labels = panel["open"].shift(-2) / panel["open"].shift(-1) - 1
    label_ranks = labels.rank(axis=1)
    centred_labels, centred_ranks, halves = _centred(labels), _centred(label_ranks), _bins(label_ranks, 2)
    rows = []
    for text, window in cases:
        scores = FORMULAS[text](panel, window)
        ranks = scores.rank(axis=1)
        ic, rank_ic = _correlation(_centred(scores), centred_labels), _correlation(_centred(ranks), centred_ranks)
        figures = np.array([ic.mean(), rank_ic.mean(), ic.mean() / ic.std(), rank_ic.mean() / rank_ic.std()])
        rows.append([*(np.sign(rank_ic.mean()) * figures), _information(2 * _bins(ranks, 10) + halves)])
    return pd.DataFrame(rows, columns=MEASURES)


def megabytes_while_mining(panel: qg.Panel, out: Path, *counts: int) -> list[float]:
    """The median resident memory between the two writings of trials.csv that each count lies between."""
    samples: dict[int, list[int]] = {}
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(0.5):
            done = json.loads(path.read_text())["candidates"] if (path := out / "run.json").exists() else 0
            samples.setdefault(done, []).append(psutil.Process().memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        mine(panel, out, llm="genetic", base=BASE, trials=max(counts))
    finally:
        finished.set()
    spans = list(itertools.pairwise([*samples, np.inf]))
    return [np.median(samples[next(done for done, upto in spans if upto >= count)]) / 1e6 for count in counts]


def _centred(table: pd.DataFrame) -> pd.DataFrame:
    return table.sub(table.mean(axis=1), axis=0)


def _correlation(x: pd.DataFrame, y: pd.DataFrame) -> pd.Series:
    return (x * y).sum(axis=1) / np.sqrt((x * x).sum(axis=1) * (y * y).sum(axis=1))


def _bins(ranks: pd.DataFrame, count: int) -> np.ndarray:
    return np.floor((ranks.to_numpy() - 0.5) * count / SYMBOLS)


def _information(pairs: np.ndarray) -> float:
    counts = np.bincount(pairs[~np.isnan(pairs)].astype(int), minlength=20).reshape(10, 2)
    shares = counts / counts.sum()
    nats = (shares * np.log(shares / np.outer(shares.sum(axis=1), shares.sum(axis=0)))).sum() - 4.5 / counts.sum()
    return np.sqrt(1 - np.exp(-2 * max(nats, 0)))
