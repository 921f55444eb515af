"""A local language model mines 300 Chinese stocks, beside the controls, for docs/studies/mining.md.

    python -m benchmarks.studies.china_mining choose DATA OUT [--llm NAME] [--trials N]
    python -m benchmarks.studies.china_mining report DATA OUT [--llm NAME] [--trials N]

DATA holds bars.parquet and sectors.csv. `choose` runs the search, then compares pool sizes and combiners on 2019; it is
given no later bar. Stop it at any time, and it resumes. `report` replays the search, and opens the holdout once for
the best of those choices.
"""

import argparse
import warnings
from pathlib import Path

import pandas as pd

import quantgen as qg
from benchmarks.studies.csi300 import COSTS, LABEL, interval

VALIDATION, LAST_SEEN, TEST = "2019-01-01", "2019-12-31", "2020-01-01"
POOL_SIZES = (10, 20, 40)
COMBINERS = {"ridge": qg.models.Ridge, "xgboost": qg.models.XGBoost}


def load_panel(folder: Path) -> qg.Panel:
    return qg.load(folder / "bars.parquet", market="cn", volume_unit=100, sectors=folder / "sectors.csv")


def mine(panel: qg.Panel, out: Path, **options: object) -> "qg.mining.MiningResult":
    return qg.mining.mine(panel, holdout=TEST, validation=VALIDATION, out=out, **LABEL, **options)


def choose(panel: qg.Panel, out: Path, **search: object) -> None:
    seen = panel.until(LAST_SEEN)
    result = mine(seen, out, pool_size=max(POOL_SIZES), **search)
    print(result.summary(), result.generations, result.trials["rejection"].value_counts(), sep="\n\n")
    rows = []
    for size in POOL_SIZES:
        features = dict(list(result.pool.items())[:size])  # a smaller pool is the start of a larger one
        for name, model in COMBINERS.items():
            fitted = model(features=features, **LABEL).fit(seen, validation=VALIDATION)
            rows.append({"pool_size": size, "combiner": name, "rank_ic": fitted.summary()["validation_rank_ic"]})
    choices = pd.DataFrame(rows)
    choices.to_csv(out / "choices.csv", index=False)
    print(choices.pivot(index="combiner", columns="pool_size", values="rank_ic").round(4))


def report(panel: qg.Panel, out: Path, **search: object) -> None:
    best = pd.read_csv(out / "choices.csv").nlargest(1, "rank_ic").iloc[0]
    result = mine(panel, out, pool_size=int(best["pool_size"]), combiner=best["combiner"], **search)
    tested = result.report()
    print(result.summary(), tested, tested.alphas.round(4).to_string(), methods_table(tested.methods), sep="\n\n")
    # The signal is fixed by now, so this chooses nothing. It shows what trading leaves of its RankIC.
    strategy = qg.Strategy(result.signal, qg.TopkDropout(50, 5), fill=LABEL["fill"], costs=COSTS)
    traded = qg.backtest(strategy, panel, capital=1e8, start=TEST)
    excess = (traded.returns - traded.benchmark.pct_change()) * panel.periods_per_year
    print(f"\nYearly return of TopkDropout(50, 5) over equal weights, after costs: {interval(excess, '.1%')}")


def methods_table(methods: pd.DataFrame) -> str:
    forms = {
        "candidates": "{trials:,}",
        "alphas": "{alphas}",
        "best candidate's search RankIC": "{best_rank_ic:.4f}",
        "deflated": "{best_deflated_rank_ic:.4f}",
        "its deflated ratio": "{best_deflated_sharpe:.2f}",
        "combined holdout RankIC": "{rank_ic:.4f} ± {margin:.4f}",
        "the model's lead": "{lead:+.4f} ± {lead_margin:.4f}",
    }
    lines = [["method", *forms], ["---"] * (len(forms) + 1)]
    for name, row in methods.astype(object).iterrows():
        cells = [form.format(**row) for form in forms.values()]
        lines.append([name, *("" if "nan" in cell.lower() or "<NA>" in cell else cell for cell in cells)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["choose", "report"])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--llm", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--trials", type=int, default=1_000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", qg.QuantgenWarning)  # the docs state the data's faults
    step = choose if arguments.step == "choose" else report
    step(load_panel(arguments.data), arguments.out, llm=arguments.llm, trials=arguments.trials)
