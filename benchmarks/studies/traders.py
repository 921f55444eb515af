"""For docs/studies/traders.md: RiskRanker beside its ablations and rivals, on three real logs and on the simulator.

QUANTGEN_DATA=folder python -m benchmarks.studies.traders RESULTS_FOLDER [logs lists simulated]

Each run is kept in the folder, so the study resumes where it stopped.
"""

import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

import quantgen as qg
from benchmarks.studies.generalization import markdown
from quantgen.core.verdicts import estimate
from quantgen.metrics.intervals import t_margin
from quantgen.traders.evaluation import ndcg

SEEDS = range(5)  # the constants were chosen on seeds from 100
LOGS = ("bustabit", "binance-copy-trading", "hyperliquid-daily")
EDGES = np.linspace(0.5, 1, 5)  # of the test folds, as shares of a log. The constants were chosen on its first half
BPS, WEEK, LISTED = 2, pd.Timedelta("7D"), 5
MEASURES = {"f1": "F1", "ndcg": "NDCG", "profit_captured": "profit captured"}
RULES = ["stake_1", "stake_5", "stake_50", "profit_5", "profit_50"]
RANKER = qg.models.RiskRanker(training=replace(qg.models.RiskRanker().training, progress=False))


def read(name: str) -> qg.traders.TradeLog:
    return qg.traders.read(Path(os.environ["QUANTGEN_DATA"]) / "traders" / f"{name}.csv.gz")


def forward_folds(table: qg.traders.Decisions) -> Iterator[qg.traders.Split]:
    """Each is fitted on all that came before it, of which the last quarter is for validation."""
    times = table.rows["time"][table.rows["outcome"].notna()]
    for first, stop in pairwise(EDGES):
        split = table.split(validation=times.quantile(0.75 * first), test=times.quantile(first))
        yield replace(split, test=split.test & (table.rows["time"] <= times.quantile(stop)).to_numpy())


def draws(path: Path, split: qg.traders.Split, seed: int = 0) -> pd.DataFrame:
    """By method and measure: the figure, and then the same for each resample of traders."""
    if not path.exists():
        model = replace(RANKER, seed=seed)
        scores = {name: split.decisions.features[name] for name in RULES}
        scores["two-step"] = replace(model, two_step=True).fit(split).score(split.decisions)
        results = model.compare(split, bps=BPS), qg.traders.evaluate(scores, split, bps=BPS)
        table = pd.concat([each._draws.xs("prior") for each in results])
        table[~table.index.duplicated()].rename(columns=str).to_parquet(path)
    return pd.read_parquet(path)


def mean_of(tables: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables).groupby(["method", "measure"], sort=False).mean()


def ranged(values: pd.Series) -> str:
    return "{:z.2f} ({:z.2f}, {:z.2f})".format(values.iloc[0], *values.iloc[1:].quantile([0.025, 0.975]))


def logs(out: Path) -> None:
    means = {}
    for name in LOGS:
        folds = enumerate(forward_folds(qg.traders.features(read(name))))
        means[name] = mean_of([draws(out / f"{name}-{number}.parquet", split) for number, split in folds])
    means["pooled"] = mean_of(list(means.values()))
    for measure, title in (MEASURES | {"auc": "AUC"}).items():
        tables = {name: each.xs(measure, level="measure") for name, each in means.items()}
        cells = pd.DataFrame({name: each["0"].map("{:z.3f}".format) for name, each in tables.items()})
        for label, rules in {"chosen before": ["trailing stake", "trailing profit"], "in hindsight": RULES}.items():
            leads = [
                each.loc["RiskRanker"] - each.loc[each.loc[rules, "0"].fillna(0).idxmax()] for each in tables.values()
            ]
            cells.loc[f"lead on the best rule, its look-back {label}"] = list(map(ranged, leads))
        print(markdown(cells, title), end="\n\n", flush=True)


def lists(out: Path) -> None:
    """The top of the list at each fold's start, against the week that followed; and the advice on hedging."""
    rows = {}
    for name in LOGS:
        log, found = read(name), []
        for split in forward_folds(qg.traders.features(log)):
            model, now = RANKER.fit(split), split.decisions.rows["time"][split.test].min() - pd.Timedelta(1, "us")
            later = log.trades[log.trades["time"].between(now, now + WEEK)].astype({"trader": "str"})
            won, ranking = later.groupby("trader")["profit"].sum(), model.rank(log.until(now))
            figures = model.evaluate(split, bps=BPS).advice[["hedged", "saved"]].to_dict()
            for label, order in {
                "list": ranking,
                "stake": ranking.sort_values("trailing_stake", ascending=False),
            }.items():
                profits, count = order["trader"].map(won), max(len(order) // 100, LISTED)
                figures[f"{label}: traded"] = profits.head(count).notna().mean()
                figures[f"{label}: NDCG"] = ndcg(
                    profits.fillna(0).to_numpy(), profits.clip(0).nlargest(count).to_numpy()
                )
            found.append(figures | {"skill": float("no skill" not in model.verdict)})
        table = pd.DataFrame(found)
        rows[name] = table.mean().round(2).to_dict() | table[["hedged", "saved", "skill"]].sum().round().to_dict()
    print(markdown(pd.DataFrame(rows).T.astype(str), "the next week"), end="\n\n", flush=True)


def simulated(out: Path) -> None:
    runs, advice = {}, []
    for seed in SEEDS:
        split = qg.traders.features(qg.traders.simulate(seed=seed), horizon="1w", every="1w").split()
        runs[seed] = draws(out / f"simulated-{seed}.parquet", split, seed)["0"]
        advice.append(replace(RANKER, seed=seed).fit(split).evaluate(split, bps=BPS).advice)
    values = pd.DataFrame(runs)
    captured = values.xs("profit_captured", level="measure")
    leads = captured.loc["RiskRanker"] - captured
    margins = t_margin(leads.sem(axis=1), len(SEEDS) - 1)
    table = captured.mean(axis=1).map("{:z.3f}".format).to_frame("profit captured")
    table["ranker's lead"] = [estimate(*pair, ".3f") for pair in zip(leads.mean(axis=1), margins, strict=True)]
    for title, measure, pattern in [("F1", "f1", "{:.2f}"), ("saved", "saved", "{:z,.0f}")]:
        table[title] = values.xs(measure, level="measure").mean(axis=1).map(pattern.format)
    print(markdown(table, "simulated"), "", "The advice on hedging:", pd.DataFrame(advice).round(), sep="\n")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (logs, lists, simulated)}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(parts):
        sys.exit(__doc__)
    warnings.simplefilter("ignore", qg.QuantgenWarning)  # the docs state the data's faults
    warnings.simplefilter("ignore", pd.errors.PerformanceWarning)
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[2:] or parts:
        parts[chosen](Path(sys.argv[1]))
