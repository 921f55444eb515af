"""Mining on the CSI 300, for docs/studies/mining.md. Each step resumes, and only `test` reads a date after 2016.

    python -m benchmarks.studies.mining search DATA OUT [NAME ...]    # every search, or those whose names start so
    python -m benchmarks.studies.mining ensemble DATA OUT
    python -m benchmarks.studies.mining validation DATA OUT
    python -m benchmarks.studies.mining test DATA OUT
    python -m benchmarks.studies.mining noise DATA OUT

DATA is the folder that `csi300.load_panel` reads.
"""

import argparse
import json
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import quantgen as qg
from benchmarks.studies.csi300 import (
    END,
    INDEX,
    LABEL,
    LAST_SEEN,
    SEEDS,
    TEST,
    TRAIN,
    VALIDATION,
    interval,
    load_panel,
)
from benchmarks.studies.generalization import markdown
from benchmarks.studies.index_enhancement import trade
from benchmarks.studies.qlib_table import active
from quantgen.models.labels import z_scores

FEW, MANY = 1_500, 50_000  # candidates. Without a model, the second take about as long as the first do with one
MODELS = {size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")}
RIDGE, XGBOOST = (kind(features=qg.alpha.alpha158) for kind in (qg.models.Ridge, qg.models.XGBoost))
# By name: the base, the proposer, the candidates and the seed.
SEARCHES = {
    "xgboost": (XGBOOST, "genetic", MANY, 0),
    "default": (None, "genetic", 10_000, 0),
    **{
        f"{llm}-{FEW}-{seed}": (RIDGE, MODELS.get(llm, llm), FEW, seed)
        for llm in (*MODELS, "genetic", "random")
        for seed in SEEDS
    },
    **{f"{llm}-{MANY}-{seed}": (RIDGE, llm, MANY, seed) for llm in ("genetic", "random") for seed in SEEDS},
}
HEADLINES = {"Ridge": f"genetic-{MANY}-0", "XGBoost": "xgboost", "Ridge on the default features": "default"}


def search(panel: qg.Panel, out: Path, names: list[str]) -> None:
    for name, (base, llm, trials, seed) in SEARCHES.items():
        if (out / f"{name}.json").exists() or not name.startswith(tuple(names) or ""):
            continue
        began, options = time.process_time(), {"base": base, "llm": llm, "trials": trials, "seed": seed, "plateaus": 0}
        seen = panel.until(LAST_SEEN)
        mined = qg.mining.mine(seen, holdout=TEST, validation=VALIDATION, out=out / name, **options, **LABEL)
        own = mined.trials[mined.trials["operation"].isin(["idea", "revision"])]
        facts = mined.summary()[["alphas", "calls", "validation_lift"]].to_dict() | {
            "seconds": time.process_time() - began,
            "pool_gain": mined.generations["pool_gain"].iloc[-1],
            "usable": own["gain"].notna().mean(),
            "idea_gain": own["gain"].mean(),
        }
        if name in HEADLINES.values():
            mined.base.save(out / f"{name}-base")
            qg.mining.Library(out / f"{name}-library").add(mined)
        (out / f"{name}.json").write_text(json.dumps(facts))
        print(name, facts, flush=True)


def ensemble(panel: qg.Panel, out: Path) -> None:
    """The recommended Ensemble; its Ridge and XGBoost again with both pools on Alpha158; and XGBoost with both."""
    seen, dates = panel.until(LAST_SEEN), {"start": TRAIN, "validation": VALIDATION}
    if not (out / "ensemble").exists():
        qg.models.Ensemble(**LABEL).fit(seen, **dates).save(out / "ensemble")
    members, base = qg.models.load(out / "ensemble").models, qg.models.load(out / "xgboost-base")
    libraries = {run: qg.mining.Library(out / f"{run}-library").alphas for run in list(HEADLINES.values())[:2]}
    pools = {f"{run} {name}": str(alpha) for run, alphas in libraries.items() for name, alpha in alphas.items()}
    for name in ("Ridge", "XGBoost"):
        model = replace(members[name], features=qg.models.default_features(seen) | pools)
        model.fit(seen, **dates).save(out / f"ensemble-{name}")
    replace(base, features=base.features | pools).fit(seen).save(out / "both")


def searches(out: Path) -> pd.DataFrame:
    found = {name: json.loads(path.read_text()) for name in SEARCHES if (path := out / f"{name}.json").exists()}
    table = pd.DataFrame.from_dict(found, orient="index")
    return table.assign(method=table.index.str.replace(r"-\d$", "", regex=True))


def validation(out: Path) -> None:
    table = searches(out)
    print(table.round(4).to_string(), table.groupby("method", sort=False).mean().round(4).to_string(), sep="\n\n")


def test(panel: qg.Panel, out: Path) -> None:
    """Every model is already on the disk, so nothing that is seen here can change one."""
    panel, runs = panel.until(END), searches(out)

    def scores(model: object) -> pd.DataFrame:
        return (qg.models.load(out / model) if isinstance(model, str) else model)(panel).loc[TEST:]

    def daily(table: pd.DataFrame) -> pd.Series:
        return qg.alpha.rank_ic(table, panel, start=TEST, **LABEL)

    def excess(table: pd.DataFrame) -> pd.Series:
        return active(trade(table, qg.TopkDropout(50, 5), panel, TEST, INDEX))

    pairs = {label: (scores(f"{name}-base"), scores(f"{name}/model")) for label, name in HEADLINES.items()}
    pairs["XGBoost, with Ridge's pool too"] = pairs["XGBoost"][0], scores("both")
    whole = qg.models.load(out / "ensemble")
    members = {name: scores(model) for name, model in whole.models.items()}
    mined = members | {name: scores(f"ensemble-{name}") for name in ("Ridge", "XGBoost")}
    pairs["Ensemble"] = tuple(
        sum(
            weight * each[name].pipe(lambda x: x * 0 + z_scores(x.to_numpy()).clip(-4, 4))
            for name, weight in whole.weights.items()
        )
        for each in (members, mined)
    )
    rows = {}
    for label, pair in pairs.items():
        (alone, joined), books = map(daily, pair), [excess(each) for each in pair]
        ratios = [252**0.5 * each.mean() / each.std() for each in books]
        rows[label] = {
            "RankIC alone": f"{alone.mean():.4f}",
            "with the pool": f"{joined.mean():.4f}",
            "difference": interval(joined - alone, "+.4f"),
            "information ratio": "{:.2f} to {:.2f}".format(*ratios),
            "return a year": interval(252 * (books[1] - books[0]), "+.1%"),
            "excess with the pool": f"{252 * books[1].mean():.1%}",
            "IC with the pool": f"{qg.evaluate(pair[1], panel, start=TEST, **LABEL).summary()['ic']:.4f}",
        }
    print(markdown(pd.DataFrame(rows).T, "base"), flush=True)

    base, methods = daily(pairs["Ridge"][0]), runs[runs["method"].str.contains("-")]
    lifts = pd.DataFrame({name: daily(scores(f"{name}/model")) - base for name in methods.index})
    means = lifts.T.groupby(methods["method"], sort=False).mean().T
    table = methods.groupby("method", sort=False)[["alphas", "seconds", "validation_lift"]].mean().round(4)
    table["RankIC added"] = [interval(means[name], "+.4f") for name in table.index]
    table["by seed"] = lifts.mean().map("{:+.4f}".format).groupby(methods["method"]).agg(", ".join)
    table["less genetic"] = [interval(means[name] - means[f"genetic-{FEW}"], "+.4f") for name in table.index]
    print(markdown(table.astype(str), "proposer"), flush=True)
    for name in HEADLINES.values():
        decay = qg.mining.Library(out / f"{name}-library").decay(panel)
        print(name, decay.verdict, decay.summary().mean().round(4).to_dict())


def noise(panel: qg.Panel, out: Path) -> None:
    """Simulated random walks, as many as the index has members and for as many days."""
    days = len(panel.until(END).dates)
    walks = qg.datasets.simulate(symbols=300, days=days, signal=0.0, seed=0)
    dates = dict(
        zip(("validation", "holdout"), walks.dates[np.searchsorted(panel.dates, [VALIDATION, TEST])], strict=True)
    )
    mined = qg.mining.mine(walks, out=out / "noise", base=qg.alpha.alpha158, trials=MANY, plateaus=0, **dates)
    print(mined, mined.summary(), mined.trials["deflated_rank_ic"].gt(0).sum(), sep="\n", flush=True)
    report = mined.report()
    print(report, report.alphas, sep="\n")


def main(step: str, data: Path, out: Path, names: list[str]) -> None:
    warnings.simplefilter("ignore", qg.QuantgenWarning)  # the docs state the data's faults
    if step == "validation":
        validation(out)
    elif step == "search":
        search(load_panel(data), out, names)
    else:
        {"ensemble": ensemble, "test": test, "noise": noise}[step](load_panel(data), out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["search", "ensemble", "validation", "test", "noise"])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*")
    main(**vars(parser.parse_args()))
