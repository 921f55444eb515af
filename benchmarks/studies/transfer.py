"""The experiments behind docs/studies/transfer.md. Each part stands alone.

QUANTGEN_DATA=folder python -m benchmarks.studies.transfer [markets sectors periods frequencies network simulated]
"""

import itertools
import os
import sys
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import quantgen as qg
from benchmarks.studies.generalization import markdown
from quantgen.metrics.intervals import jackknife_margin
from quantgen.models import TransferNetwork, TransferPortfolio, transfer_risk, transfer_study
from quantgen.models.transfer.experiments import TransferStudy, sharpe_without_blocks, time_blocks

BASELINES = ["direct", "shrunk", "equal", "min_variance"]
# The other files' sectors, under the names that the US ones have.
SECTORS = {
    "Consumer Discretionary": ["Consumer Cyclicals", "Consumo Cíclico"],
    "Consumer Staples": ["Consumer Non-Cyclicals", "Cons N Cíclico"],
    "Energy": ["Petróleo, Gás e Biocombustíveis"],
    "Financials": ["Financ e Outros"],
    "Health Care": ["Healthcare", "Saúde"],
    "Industrials": ["Bens Indls"],
    "Information Technology": ["Technology", "Tec.Informação"],
    "Materials": ["Basic Materials", "Mats Básicos"],
    "Telecommunications Services": ["Telecomunicação", "Communication Services"],
    "Utilities": ["Utilidade Públ"],
}


def load(name: str, market: str, without: Iterable[str] = (), *, rename: bool = False) -> qg.Panel:
    panel = qg.load(Path(os.environ["QUANTGEN_DATA"]) / "bars" / name, market=market, on_duplicate="first")
    panel = panel.select(panel.symbols.difference(without))
    if not rename:
        return panel
    sectors = panel.sectors.replace({other: name for name, others in SECTORS.items() for other in others})
    return qg.Panel({"close": panel["close"]}, market=market, sectors=sectors)


def continents() -> dict[int, tuple[qg.Panel, dict[str, qg.Panel]]]:
    """By test year: the US source before it, and each target that has data, up to its end."""
    early = load("us-sp500-2008-2017", "us", rename=True)
    late = load("us-sp500-2015-2020", "us", ["BHF", "COL"], rename=True)
    uk, de = load("uk-ftse-64-close", "uk", rename=True), load("de-dax-30", "de", rename=True).since("2008")
    targets = {"uk": (uk, 2012, 2019), "de": (de, 2012, 2017), "br": (load("br-b3-42", "br", rename=True), 2016, 2019)}
    years = {}
    for year in range(2012, 2020):
        source = (early if year <= 2017 else late).until(str(year - 1))
        sound = (source["returns"].min() > -0.45) & (source["returns"].max() < 0.6)  # the file misses some splits
        present = {
            name: each.until(str(year)) for name, (each, first, last) in targets.items() if first <= year <= last
        }
        years[year] = source.select(source.symbols[sound]), present
    return years


def pooled(figures: Iterable[tuple[float, float]]) -> str:
    """The mean over test periods that do not overlap, with its margin; bold where that excludes zero."""
    values, margins = np.array(list(figures)).T
    mean, error = values.mean(), np.sqrt((margins**2).sum()) / len(margins)
    cell = f"{mean:.3f} ± {error:.3f}" if error < 0.0095 else f"{mean:.2f} ± {error:.2f}"
    return f"**{cell}**" if abs(mean) > error else cell


def row(studies: list[TransferStudy], target: str | None = None) -> dict[str, str]:
    """Transfer's Sharpe ratio, its advantage over each baseline, and how risk goes with it."""
    summaries, correlations = [], []
    for study in studies:
        labels = study.summary().index.unique("to")
        if target is None or target in labels:
            summaries.append(study.summary().loc[target or labels[-1]])
            correlations.append(study.correlations().loc[target or labels[-1], ["pearson", "margin"]])
    cells = {"transfer": f"{np.mean([each.loc['transfer', 'sharpe'] for each in summaries]):.2f}"}
    for method in [*BASELINES, *(["safest"] if "safest" in summaries[0].index else [])]:
        cells[f"less {method}"] = pooled(each.loc[method, ["advantage", "advantage_margin"]] for each in summaries)
    for against in ("sharpe", "gain"):
        cells[f"risk ~ {against}"] = pooled(each.loc[("risk", against)] for each in correlations)
    return cells


def show(rows: dict[str, dict[str, str]], corner: str) -> None:
    print(markdown(pd.DataFrame(rows).T.fillna(""), corner), end="\n\n", flush=True)


def markets() -> None:
    years, rows = continents(), {}
    for months, pairing, penalty in itertools.product((3, 6, 12, 60), ("position", "moments", "sector"), (0.2, "auto")):
        model = TransferPortfolio(pairing=pairing, penalty=penalty)
        studies = [
            transfer_study(us, targets, split=str(year), months=months, model=model, source_assets=50, seed=year)
            for year, (us, targets) in years.items()
        ]
        rows[f"{months}, {pairing}, {penalty}"] = row(studies)
        if (months, pairing, penalty) == (60, "position", 0.2):
            show({name: row(studies, name) for name in ("uk", "de", "br")}, "us to")
    show(rows, "months, pairing, penalty")


def sectors() -> None:
    us, rows = load("us-sp500-2015-2020", "us", ["BHF", "COL"]), {}
    variants = [("position", 0.2), ("position", "auto"), ("moments", "auto")]
    for months, (pairing, penalty) in itertools.product((3, 6, 12), variants):
        options = {"months": months, "model": TransferPortfolio(pairing=pairing, penalty=penalty), "draws": 40}
        studies = [
            transfer_study(us.until(str(year)), across="sectors", split=str(year), seed=year, **options)
            for year in (2017, 2018, 2019)
        ]
        rows[f"{months}, {pairing}, {penalty}"] = row(studies)
    show(rows, "months, pairing, penalty")


def periods() -> None:
    """Each stock's whole past as the source for its own last months."""
    years, rows = continents(), {}
    for months, penalty in itertools.product((3, 6, 12), (0.2, "auto")):
        options = {"months": months, "model": TransferPortfolio(pairing="name", penalty=penalty)}
        studies = [
            transfer_study(targets["uk"], targets["uk"], split=str(year), seed=year, **options)
            for year, (_, targets) in years.items()
        ]
        rows[f"{months}, {penalty}"] = row(studies)
    show(rows, "months, penalty")


def frequencies() -> None:
    fine, daily = (load(name, "jp", ["9749.T"]) for name in ("jp-tse-5min", "jp-tse-daily"))
    sizes, split, rows = ["5min", "15min", "30min", "1h", "1d"], "2025-04-01", {}
    for pairing, penalty in itertools.product(("position", "name"), (0.2, "auto")):
        model = TransferPortfolio(pairing=pairing, penalty=penalty)
        rows[f"other sizes, {pairing}, {penalty}"] = row([transfer_study(fine, across=sizes, split=split, model=model)])
        study = transfer_study(daily, {size: fine.resample(size) for size in sizes}, split=split, model=model)
        rows[f"two daily years, {pairing}, {penalty}"] = row([study])
    show(rows, "source, pairing, penalty")


def network() -> None:
    """Whole markets, traded at every close for 5 bp a side. A network's figure is the mean over three seeds."""
    methods = ["fine-tuned", "direct network", "source network", *BASELINES]
    found: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {3: [], 6: [], 12: []}
    for year, (us, targets) in continents().items():
        if year not in (2016, 2017):  # those that all three targets have
            continue
        split = pd.Timestamp(str(year))
        quiet = replace(TransferNetwork().training, progress=False)
        models = [TransferNetwork(seed=seed, training=quiet) for seed in range(3)]
        # A week early, since the targets' last trading days differ.
        pretrained = [model.fit(us, split=split - pd.Timedelta(weeks=1)) for model in models]
        blocks = time_blocks({name: each.dates[each.dates >= split] for name, each in targets.items()})
        for months, results in found.items():
            ratios = []
            for name, target in targets.items():
                short = target.since(split - pd.DateOffset(months=months)).until(str(year - 1))
                networks = [
                    [each.fine_tune(short) for each in pretrained],
                    [each.fit(short) for each in models],
                    pretrained,
                ]
                fixed = TransferPortfolio(objective="paper").fit(us, short).portfolios
                groups = [[each(target) for each in group] for group in networks]
                groups += [[target["close"].notna() * fixed[method]] for method in BASELINES]
                ratios.append(
                    [np.mean([traded(each, target, split, blocks[name]) for each in group], axis=0) for group in groups]
                )
            sharpe = np.mean(ratios, axis=0).T
            values = np.column_stack([sharpe[:, 0], sharpe[:, :1] - sharpe[:, 1:]])
            results.append((values[0], jackknife_margin(values[1 + np.unique(np.concatenate(list(blocks.values())))])))
    rows = {}
    for months, results in found.items():
        cells = [pooled((values[at], margins[at]) for values, margins in results) for at in range(len(methods))]
        rows[str(months)] = dict(zip([methods[0], *(f"less {each}" for each in methods[1:])], cells, strict=True))
    show(rows, "months")


def simulated() -> None:
    """The tests' markets, whose similarity is planted."""
    from tests.models.transfer.test_experiments import SPLIT, market, planted

    orders = (transfer_risk(planted(seed), market(seed + 100, start="2016")).total.index for seed in range(30))
    print(f"In the planted order: {sum(list(order) == list(planted(0)) for order in orders)} of 30\n")
    source, target, rows = planted(0)["twin"], market(100, start="2018", end="2028"), {}
    for months, penalty in itertools.product((3, 6, 12), (0.2, 5, "auto")):
        study = transfer_study(source, target, split=SPLIT, months=months, model=TransferPortfolio(penalty=penalty))
        rows[f"{months}, {penalty}"] = row([study])
    show(rows, "months, penalty (simulated)")


def traded(weights: pd.DataFrame, panel: qg.Panel, split: pd.Timestamp, blocks: np.ndarray) -> np.ndarray:
    result = qg.backtest(weights, panel, start=split, capital=1e9, costs=qg.Costs(bps=5), fill="next_close")
    returns = result.equity.pct_change().fillna(0.0).to_numpy()
    return sharpe_without_blocks(returns[:, None], blocks, panel.periods_per_year)[:, 0]


if __name__ == "__main__":
    warnings.simplefilter("ignore", qg.QuantgenWarning)  # the docs state the data's faults
    parts = {part.__name__: part for part in (markets, sectors, periods, frequencies, network, simulated)}
    for name in sys.argv[1:] or parts:
        print(f"## {name}\n")
        parts[name]()
