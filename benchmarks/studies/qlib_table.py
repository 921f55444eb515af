"""The models on qlib's benchmark and on the S&P 500, for docs/studies/models.md.

    python -m benchmarks.studies.qlib_table DATA OUT [--jobs 2] [--validation]

DATA holds cn-csi300 and us-sp500-pit. Stop it at any time: it skips the fits and scores that are in OUT. No fit sees a
date after 2016. `--validation` stops before the test dates, and prints the choice of the optimiser's settings.
"""

import argparse
import itertools
import json
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import quantgen as qg
from benchmarks.studies import csi300
from benchmarks.studies.csi300 import (
    CAPITALISATION,
    END,
    INDEX,
    LABEL,
    LAST_SEEN,
    REVERSAL,
    SEEDS,
    TEST,
    TRAIN,
    VALIDATION,
    interval,
)
from benchmarks.studies.index_enhancement import TARGET, american, enhanced, prepared, trade
from quantgen import storage
from quantgen.models.labels import fillable

SPLITS = {"cn": {"start": TRAIN, "validation": VALIDATION}, "us": {"validation": "2016-01-01"}}
GRID = {"per_risk": (0, 1), "half_life": (0.5, 1, 2), "ic": (0.02, 0.05)}
KINDS = {"cn": ("ensemble", "hist", "mtmd", "gru"), "us": ("ensemble", "hist")}
FITS = [(market, kind, seed) for market in KINDS for kind in KINDS[market] for seed in SEEDS] + [("cn", "alpha158", 0)]
TITLES = {"hist": "MTMD", "mtmd": "MTMD with memory", "gru": "MTMD without concepts", "alpha158": "Ridge on Alpha158"}


@cache
def market_panel(data: Path, market: str) -> qg.Panel:
    return american(data / "us-sp500-pit") if market == "us" else csi300.load_panel(data / "cn-csi300").until(END)


def as_china_knows_it(us: qg.Panel) -> qg.Panel:
    """The American bars have no VWAP, size or sectors. They get the typical price, no size, and one sector."""
    fields = {name: us[name] for name in ("open", "high", "low", "close", "volume")}
    fields |= {"vwap": (us["high"] + us["low"] + us["close"]) / 3, CAPITALISATION: us["close"] * np.nan}
    return qg.Panel(fields, market=us.market, universe=us.universe, sectors=pd.Series("all", us.symbols), rescaled=True)


def unfitted(kind: str, seed: int) -> "qg.models.ReturnModel":
    if kind == "alpha158":
        return qg.models.Ridge(features=qg.alpha.alpha158, **LABEL)
    return (
        qg.models.Ensemble(seed=seed, **LABEL)
        if kind == "ensemble"
        else qg.models.MTMD(variant=kind, seed=seed, **LABEL)
    )


def fit(data: Path, out: Path, job: tuple[str, str, int]) -> None:
    (market, kind, seed), folder = job, out / "-".join(map(str, job))
    if not (folder / "model.json").exists():
        seen, start = market_panel(data, market).until(LAST_SEEN), time.process_time()
        model = unfitted(kind, seed).fit(seen, **SPLITS[market])
        storage.write_text(folder / "minutes.txt", f"{(time.process_time() - start) / 60:.1f}")
        model.save(folder)
        print(folder.name, model.summary().to_dict(), flush=True)


def choose(data: Path, out: Path) -> dict[str, float]:
    """The optimiser's settings with the best mean information ratio on the validation dates."""
    if not (path := out / "choice.json").exists():
        panel, rows = market_panel(data, "cn").until(LAST_SEEN).since("2013"), []
        for seed in SEEDS:
            scores = qg.models.load(out / f"cn-ensemble-{seed}").in_sample()(panel)
            for values in itertools.product(*GRID.values()):
                book = optimised(scores, panel, dict(zip(GRID, values, strict=True)), VALIDATION).summary()
                rows.append([*values, book["information_ratio"], book["tracking_error"]])
        table = pd.DataFrame(rows, columns=[*GRID, "ratio", "tracking_error"]).groupby(list(GRID)).mean()
        print(table.round(3).to_string())
        storage.write_text(path, json.dumps(dict(zip(GRID, map(float, table["ratio"].idxmax()), strict=True))))
    return json.loads(path.read_text())


def optimised(
    scores: pd.DataFrame, panel: qg.Panel, choice: dict[str, float], start: str
) -> "qg.backtesting.BacktestResult":
    rule = enhanced(TARGET, half_life=choice["half_life"], ic=choice["ic"])
    return trade(prepared(scores, panel, int(choice["per_risk"]), 0), rule, panel, start, CAPITALISATION)


def daily_figures(scores: pd.DataFrame, panel: qg.Panel) -> pd.DataFrame:
    daily = qg.evaluate(scores, panel, start=TEST, **LABEL).daily[["ic", "rank_ic"]]
    daily["tradable"] = qg.alpha.rank_ic(scores.where(fillable(panel, LABEL["fill"])), panel, start=TEST, **LABEL)
    if INDEX in panel.references:
        daily = daily.join(active(trade(scores, qg.TopkDropout(50, 5), panel, TEST, INDEX)).rename("topk"), how="outer")
    return daily


def active(result: "qg.backtesting.BacktestResult") -> pd.Series:
    return (result.returns - result.benchmark.pct_change()).dropna()


def score(data: Path, out: Path, choice: dict[str, float], job: tuple[str, str, int]) -> pd.DataFrame:
    """One fit's figures on each test date, by `table` and `model`."""
    (market, kind, seed), folder = job, out / "-".join(map(str, job))
    if not (path := folder / "test.parquet").exists():
        model, panel, found = qg.models.load(folder), market_panel(data, market).since("2015"), {}
        signals = {"Ensemble": model, **model.models} if kind == "ensemble" else {TITLES[kind]: model}
        for name, signal in (signals | ({"5-day reversal": REVERSAL} if kind == "ensemble" else {})).items():
            found[market, name] = daily_figures(scores := signal(panel), panel)
            if (market, name) == ("cn", "Ensemble"):
                found[market, name]["optimised"] = active(optimised(scores, panel, choice, TEST))
            if market == "cn" and name in ("Ensemble", "MTMD", "Ridge"):
                abroad = as_china_knows_it(market_panel(data, "us").since("2015"))
                found["us", f"{name}, frozen from China"] = daily_figures(signal(abroad), abroad)
        table = pd.concat(found, names=["table", "model", "date"]).reset_index().assign(seed=seed)
        with storage.atomic_path(path) as temporary:
            table.to_parquet(temporary)
    return pd.read_parquet(path)


def returns(daily: pd.DataFrame, column: str, year: float) -> list[str]:
    """The excess a year and the information ratio, as means over seeds, each of which is traded alone."""
    seeds = daily.pivot_table(column, "date", "seed")
    ratios = seeds / seeds.std() * np.sqrt(year)
    each = ", ".join(f"{ratio:.2f}" for ratio in ratios.mean())
    return [interval(seeds.mean(axis=1) * year, ".1%"), interval(ratios.mean(axis=1), ".2f"), each]


def report(figures: pd.DataFrame, data: Path, out: Path) -> None:
    china = market_panel(data, "cn")
    means = figures.groupby(["table", "model", "date"], sort=False).mean().drop(columns="seed").sort_index()
    for (market, name), daily in figures.groupby(["table", "model"]):
        cells = [interval(means.loc[market, name][column], ".4f") for column in ("ic", "rank_ic", "tradable")]
        cells += [", ".join(f"{each:.4f}" for each in daily.groupby("seed")["rank_ic"].mean())]
        print(
            market, name, *cells, *(returns(daily, "topk", china.periods_per_year) if market == "cn" else ()), sep=" | "
        )
    whole = figures.query("table == 'cn' and model == 'Ensemble'")
    print("Through MeanVariance", *returns(whole, "optimised", china.periods_per_year), sep=" | ")
    print("Tracking error", (whole["optimised"].std() * np.sqrt(china.periods_per_year)).round(4))
    print(whole.groupby(whole["date"].dt.year)[["rank_ic", "topk", "optimised"]].mean())
    pairs = [
        (TITLES["mtmd"], "MTMD"),
        ("MTMD", TITLES["gru"]),
        (TITLES["mtmd"], TITLES["gru"]),
        ("Ensemble", "XGBoost"),
    ]
    pairs = [("cn", *pair) for pair in [*pairs, ("Ridge", TITLES["alpha158"])]]
    pairs += [
        ("us", name, other)
        for name in ("Ensemble", "Ensemble, frozen from China")
        for other in ("5-day reversal", "Ridge")
    ]
    for market, name, other in pairs:
        lead = means.loc[market, name] - means.loc[market, other]
        print(
            market,
            f"{name} less {other}",
            *(interval(lead[each], "+.4f") for each in ("rank_ic", "tradable")),
            sep=" | ",
        )
    for seed in SEEDS:
        folder = out / f"cn-ensemble-{seed}"
        model = qg.models.load(folder)
        network, later = qg.models.load(out / f"cn-mtmd-{seed}"), china.since("2015")
        usage, shares = network.slot_usage(later, start=TEST), network.part_shares(later, start=TEST)
        print(f"Seed {seed}: {(folder / 'minutes.txt').read_text()} CPU minutes", model.weights.round(2).to_dict())
        print("  slots", (usage > 0.01).sum().to_dict(), usage.max().round(2).to_dict(), shares.round(3).to_dict())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--jobs", type=int, default=1, help="processes, each of about 4 GB")
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    places = arguments.data, arguments.out
    warnings.simplefilter("ignore", qg.QuantgenWarning)  # the docs state the data's faults
    with ProcessPoolExecutor(arguments.jobs) as pool:
        list(pool.map(partial(fit, *places), FITS))
        chosen = choose(*places)
        if not arguments.validation:
            report(pd.concat(pool.map(partial(score, *places, chosen), FITS)), *places)
