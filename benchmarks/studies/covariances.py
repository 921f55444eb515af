"""Transferred covariances, for docs/studies/transfer.md. Each part stands alone.

QUANTGEN_DATA=folder python -m benchmarks.studies.covariances OUT [pairs objectives listings]

Each pair's decisions are kept in OUT, so the study resumes where it stopped.
"""

import itertools
import os
import sys
import warnings
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import quantgen as qg
from benchmarks.studies.generalization import markdown
from benchmarks.studies.transfer import load, pooled
from quantgen.core.verdicts import estimate
from quantgen.metrics.intervals import jackknife_margin
from quantgen.models import TransferCovariance, TransferPortfolio, covariance_study
from quantgen.models.transfer.walk import BOOKS, CovarianceStudy

DAYS, ASSETS, DECISIONS = (10, 21), 30, 100
# The first test date. The constants were chosen on earlier dates of the US, the UK, Japan's five minutes and crypto.
STARTS = {"us": "2017", "uk": "2017", "de": "2010", "br": "2016", "cn": "2016", "jp": "2024", "crypto": "2025-10"}
JP_MINUTES_START = "2025-03-21"
USUAL = list(BOOKS[2:])


def data(name: str) -> Path:
    return Path(os.environ["QUANTGEN_DATA"]) / name


@cache
def intraday() -> dict[str, qg.Panel]:
    bars = pd.read_parquet(data("crypto-perps/bars.parquet"))
    crypto = qg.load(bars[bars["time"] >= "2025-05-20"], market="crypto")
    return {"jp": load("jp-tse-5min", "jp", ["9749.T"]), "crypto": crypto}


@cache
def markets() -> dict[str, qg.Panel]:
    return {
        "us": load("us-sp500-2015-2020", "us", ["BHF", "CA", "COL"], rename=True),  # these have false prices
        "uk": load("uk-ftse-64-close", "uk", rename=True).since("2012"),
        "de": load("de-dax-30", "de", rename=True).since("2008"),
        "br": load("br-b3-42", "br", rename=True).until("2019"),
        "cn": load("cn-ashare-300", "cn"),
        "jp": load("jp-tse-daily", "jp", ["9749.T"]),
        "crypto": intraday()["crypto"].resample("1d"),
    }


def cases() -> Iterator[tuple[str, str, qg.Panel | pd.DataFrame | None, qg.Panel, str]]:
    """The kind of source, the pair's name, the source, the target and its first test date."""
    for name, sizes in {"jp": ["5min", "15min", "30min", "1h", "1d"], "crypto": ["1h", "4h", "1d"]}.items():
        bars, start = {size: intraday()[name].resample(size) for size in sizes}, STARTS[name]
        for fine, coarse in itertools.combinations(sizes, 2):
            kind = "finer bars, for days" if coarse == "1d" else "finer bars, for intraday bars"
            yield (
                kind,
                f"{name} {fine} to {coarse}",
                bars[fine],
                bars[coarse],
                JP_MINUTES_START if name == "jp" else start,
            )
    for name, panel in markets().items():
        yield "own past", name, None, panel, STARTS[name]
        yield "peers", name, panel.select(panel.symbols[::2]), panel.select(panel.symbols[1::2]), STARTS[name]
        noise = np.random.default_rng(0).normal(0, 0.01, panel.shape)
        yield "noise, simulated", name, pd.DataFrame(noise, panel.dates, panel.symbols), panel, STARTS[name]
    for (theirs, source), (ours, target) in itertools.permutations(markets().items(), 2):
        start = max(pd.Timestamp(STARTS[ours]), source.days[126])
        if (target.days >= start).sum() >= 126:
            yield "another market", f"{theirs} to {ours}", source, target, str(start.date())


def decisions(out: Path, case: tuple, days: int) -> pd.DataFrame:
    kind, name, source, target, start = case
    if not (path := out / f"{kind} {name} {days}.parquet").exists():
        window, tested = days * bars_a_day(target), int((target.days >= start).sum())
        every = max(tested // DECISIONS, bars_a_day(target))
        # Finer bars get no more days than the target has, so that the gain is from their size alone.
        lent = days * bars_a_day(source) if kind.startswith("finer") else None
        terms = {"window": window, "every": every, "source_window": lent, "assets": ASSETS}
        draws = 3 if kind == "finer bars, for days" and len(target.symbols) > ASSETS else 1
        covariance_study(source, target, start=start, draws=draws, **terms).decisions.to_parquet(path)
    return pd.read_parquet(path)


def bars_a_day(panel: qg.Panel) -> int:
    return int(panel.days.value_counts().median())


def pairs(out: Path) -> None:
    rows, single = {}, []
    for case, days in itertools.product(list(cases()), DAYS):
        table = decisions(out, case, days)
        summary = CovarianceStudy(table, "", ()).summary()
        usual, best = (summary.loc[summary.loc[books, "volatility"].idxmin()] for books in (USUAL, list(BOOKS[1:])))
        rows[(*case[:2], days)] = {
            "volatility": summary.loc["transfer", "volatility"],
            **{"usual": usual["saved"], "usual margin": usual["margin"], "best": best["saved"]},
            **{"best margin": best["margin"], "used": (table["lent"] > 0).mean(), "forecast": table["gain"].mean()},
            "realised": summary.loc["direct", "saved"],
        }
        single.append(table[["gain"]].assign(realised=1 - np.sqrt(table["transfer"] / table["direct"])))
    table = pd.DataFrame(rows).T.rename_axis(["kind", "pair", "days"])
    print(table.round(3).to_string(), end="\n\n")
    by_kind = table.groupby(["kind", "days"], sort=False)
    means = by_kind[["usual", "best", "used", "forecast", "realised"]].mean().map("{:z.1%}".format)
    means["least"], means["pairs"] = by_kind["best"].min().map("{:z.1%}".format), by_kind.size().astype(str)
    for name, sign in (("ahead", 1), ("behind", -1)):
        means[name] = (sign * table["best"] > table["best margin"]).groupby(["kind", "days"]).sum().astype(str)
    print(markdown(means.set_axis([f"{kind}, {days}" for kind, days in means.index]), "source, days"))
    by_pair, by_decision = (
        each.corr("spearman").iloc[0, 1]
        for each in (table[["forecast", "realised"]], pd.concat(single, ignore_index=True))
    )
    print(f"Forecast and realised gain: {by_pair:.2f} over {len(table)} pairs, {by_decision:.2f} over single decisions")


def objectives(out: Path) -> None:
    """Each objective as a rule on 30 names, monthly and after 5 bp, with 63 days of its own and its past as source."""
    rules = {name: TransferPortfolio(objective=name, window=63) for name in ("min_variance", "sharpe", "paper")}
    found: dict[str, list[np.ndarray]] = {name: [] for name in (*rules, "equal")}
    for name, whole in markets().items():
        panel = whole.select(np.random.default_rng(0).permutation(whole.symbols)[:ASSETS])
        terms = {"start": STARTS[name], "rebalance": "monthly", "costs": qg.Costs(bps=5), "capital": 1e9}
        for label, rule in (rules | {"equal": qg.Proportional()}).items():
            returns = qg.backtest(qg.Strategy("1", rule), panel, **terms).returns.to_numpy()
            blocks = np.arange(len(returns)) * 20 // len(returns)
            samples = [returns[blocks != each] for each in range(-1, 20)]
            year = np.sqrt(panel.periods_per_year)
            found[label].append(np.array([[each.std() * year, each.mean() / each.std() * year] for each in samples]))
    rows = {}
    for label, figures in found.items():
        leads = [ours - theirs for ours, theirs in zip(figures, found["paper"], strict=True)]
        volatility, sharpe = np.mean(figures, axis=0)[0]
        rows[label] = {"volatility": f"{volatility:.1%}", "Sharpe ratio": f"{sharpe:.2f}"}
        rows[label]["less the paper's"] = pooled((each[0, 1], jackknife_margin(each[1:, 1])) for each in leads)
    print(markdown(pd.DataFrame(rows).T, "mean of 7 markets"))


def listings(out: Path) -> None:
    """Stocks in their first half year, through MeanVariance. The first ten days, often at the limit, are untraded."""
    folder = data("cn-csi300")
    whole = qg.load(folder / "bars.parquet", market="cn", sectors=folder / "sectors.csv")
    priced = whole["close"].notna()
    age = priced.cummax().cumsum()
    young = (age > 10) & (age <= 126) & ~priced.iloc[:60].any()
    panel = qg.Panel({"close": whole["close"]}, market="cn", sectors=whole.sectors, universe=young)
    noise = pd.DataFrame(np.random.default_rng(0).normal(0, 0.01, panel.shape), panel.dates, panel.symbols)
    risks = {
        "with peers": TransferCovariance(window=21),
        "a source of noise": TransferCovariance(noise, window=21),
        "RiskModel": qg.RiskModel(),
    }
    print(f"{young.any().sum()} listings, {young['2008':].sum(axis=1).median():.0f} at a time")
    rows = {}
    for name, risk in risks.items():
        terms = {"start": "2008", "rebalance": "weekly", "costs": qg.Costs(bps=5), "capital": 1e8}
        rule = qg.MeanVariance(risk, volatility=0.15, ic=0.05, half_life=10)
        returns = qg.backtest(qg.Strategy("-pct_change(close, 5)", rule), panel, **terms).returns
        scores = risk.bias(panel, start="2008").scores
        rows[name] = {"volatility at a target of 15%": f"{returns.std() * np.sqrt(panel.periods_per_year):.1%}"}
        rows[name] |= (scores**2).mean().groupby("book", sort=False).mean().pow(0.5).map("{:.2f}".format).to_dict()
    print(markdown(pd.DataFrame(rows).T, "risk"))
    for days in DAYS:
        summary = covariance_study(None, panel, window=days, start="2008").summary()
        cells = {book: estimate(row["saved"], row["margin"], ".1%") for book, row in summary.iloc[1:].iterrows()}
        print(f"Minimum variance on {days} days: {summary['volatility'].iloc[0]:.1%}, saving", cells)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pairs, objectives, listings)}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(parts):
        sys.exit(__doc__)
    warnings.simplefilter("ignore", qg.QuantgenWarning)  # the docs state the data's faults
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[2:] or parts:
        parts[chosen](Path(sys.argv[1]))
