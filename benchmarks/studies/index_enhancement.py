"""The risk model's bias, and index enhancement with XGBoost on Alpha158, for docs/studies/index-enhancement.md.

    python -m benchmarks.studies.index_enhancement choose DATA OUT
    python -m benchmarks.studies.index_enhancement test DATA OUT

DATA holds cn-csi300 and us-sp500-pit. `choose` fits the model unless it is in OUT, sees no date after 2016, and writes
its choice there. `test` prints the tables.
"""

import argparse
import itertools
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.covariance import ledoit_wolf_shrinkage

import quantgen as qg
from benchmarks.studies import csi300
from benchmarks.studies.csi300 import CAPITALISATION, END, INDEX, LABEL, LAST_SEEN, TEST, VALIDATION
from quantgen.backtesting import BacktestResult
from quantgen.metrics.significance import mean_test
from quantgen.portfolio.bias import BiasTest, standardised_returns

RISK, TARGET, TARGETS = qg.RiskModel(), 0.04, (0.02, 0.04, 0.06)
GRID = {"per_risk": (0, 1), "smoothing": (0, 1, 2, 4), "half_life": (0.5, 1, 2, 4, 8)}


def prepared(scores: pd.DataFrame, panel: qg.Panel, per_risk: int, smoothing: float) -> pd.DataFrame:
    """Z-scores, with an exponential mean of this half-life. `per_risk` undoes the rule's scaling by volatility."""
    found = scores.sub(scores.mean(axis=1), axis=0).div(scores.std(axis=1), axis=0)
    if smoothing:
        found = found.ewm(halflife=smoothing).mean().where(scores.notna())
    return found / np.sqrt(RISK.history(panel).variances) if per_risk else found


def trade(scores: pd.DataFrame, rule: qg.Rule, panel: qg.Panel, start: str, benchmark: str) -> BacktestResult:
    strategy = qg.Strategy(qg.Scores(scores, known="close"), rule, costs=csi300.COSTS, fill=LABEL["fill"])
    return qg.backtest(strategy, panel, capital=csi300.CAPITAL, start=start, benchmark=benchmark)


def enhanced(target: float, **options: float) -> qg.Rule:
    return qg.MeanVariance(RISK, tracking_error=target, benchmark=CAPITALISATION, **options)


def choose(data: Path, out: Path) -> None:
    """The best mean information ratio over the cap-weighted members, of those that realise each target within 20%.

    The first choice is among the plain scores. The second, among all, was added after the first had been tested.
    """
    panel = csi300.load_panel(data / "cn-csi300").until(LAST_SEEN)
    if not (out / "xgboost" / "model.json").exists():
        model = qg.models.XGBoost(features=qg.alpha.alpha158, labels=qg.models.Labels(tradable=False), **LABEL)
        model.fit(panel, start=csi300.TRAIN, validation=VALIDATION).save(out / "xgboost")
    scores, rows = qg.models.load(out / "xgboost").in_sample()(panel), []
    for *form, half_life, target in itertools.product(*GRID.values(), TARGETS):
        rule = enhanced(target, half_life=half_life)
        summary = trade(prepared(scores, panel, *form), rule, panel, VALIDATION, CAPITALISATION).summary()
        rows.append([*form, half_life, summary["information_ratio"], abs(summary["tracking_error"] / target - 1)])
    trials = pd.DataFrame(rows, columns=[*GRID, "ratio", "miss"]).groupby(list(GRID), as_index=False)
    table = trials.agg({"ratio": "mean", "miss": "max"})
    table = table[table["miss"] < 0.2].sort_values("ratio", ascending=False)
    best = pd.DataFrame({"first": table.query("per_risk == 0").iloc[0], "second": table.iloc[0]}).loc[list(GRID)]
    (out / "choice.json").write_text(best.to_json())
    print(table.round(3).to_string(), "Chosen:", best, sep="\n")


def test(data: Path, out: Path) -> None:
    panel, choice = csi300.load_panel(data / "cn-csi300").until(END), json.loads((out / "choice.json").read_text())
    raw = qg.models.load(out / "xgboost")(panel)
    forms = {"defaults": (raw, {})} | {
        name: (prepared(raw, panel, each["per_risk"], each["smoothing"]), {"half_life": each["half_life"]})
        for name, each in choice.items()
    }
    books = {}
    for name, (scores, options) in forms.items():
        books |= {f"{name}, {target:.0%}": (scores, enhanced(target, **options)) for target in TARGETS}
        books[f"{name}, TopkDropout(50, 5)"] = scores, qg.TopkDropout(50, 5)
    known = qg.models.load(out / "xgboost").in_sample()
    print(qg.evaluate(known, panel, start=VALIDATION, **LABEL).by_year[["rank_ic", "spread"]])
    print(choice, "| book | turnover | excess, tracking error, ratio: SH000300 | cap-weighted |", sep="\n")
    for name, (scores, rule) in books.items():
        cells = []
        for benchmark in (INDEX, CAPITALISATION):
            result = trade(scores, rule, panel, TEST, benchmark)
            summary, active = result.summary(), (result.returns - result.benchmark.pct_change()).dropna()
            margin = mean_test(active).margin * panel.periods_per_year / summary["tracking_error"]
            cells += [f"{summary['excess_return']:.1%}", f"{summary['tracking_error']:.2%}"]
            cells.append(f"{summary['information_ratio']:.2f} ± {margin:.1f}")
        print(f"| {name} | {summary['turnover']:.0f} | {' | '.join(cells)} |")
    result = trade(*books[f"first, {TARGET:.0%}"], panel, TEST, CAPITALISATION)
    print(result.attribution(RISK).groupby("kind", sort=False).sum().round(4), result.notes)

    for market, start in ((panel, TEST), (american(data / "us-sp500-pit"), "2014-03-01")):
        print(RISK.bias(market, start=start), ledoit_wolf(market, start), sep="\n")


def american(folder: Path) -> qg.Panel:
    """A stock has rows only while it is a member."""
    rows = pd.read_parquet(folder / "bars.parquet")
    with warnings.catch_warnings(action="ignore", category=qg.QuantgenWarning):
        return qg.load(rows, market="us", universe=rows[["date", "symbol"]], jumps="accept")


def ledoit_wolf(panel: qg.Panel, start: str) -> BiasTest:
    """The same test of scikit-learn's shrinkage on a year of single-bar returns.

    A missing return is taken to be that day's mean, since a 0 would make a new name look safe.
    """
    returns = panel["close"].pct_change(fill_method=None)
    returns = returns.T.fillna(returns.mean(axis=1)).T.fillna(0.0).to_numpy()

    def forecast(row: int, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        past = returns[max(row - 251, 1) : row + 1, columns]
        past = past - past.mean(axis=0)
        share = ledoit_wolf_shrinkage(past, assume_centered=True)
        return past * np.sqrt((1 - share) / len(past)), np.full(len(columns), share * (past**2).mean())

    rows = slice(panel.rows(start).start, len(panel.dates) - 1)
    return BiasTest("Ledoit-Wolf", standardised_returns(forecast, panel, rows, 0), ())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["choose", "test"])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    {"choose": choose, "test": test}[arguments.step](arguments.data, arguments.out)
