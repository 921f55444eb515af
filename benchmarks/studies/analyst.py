"""For docs/studies/reasoning.md: the analyst on 20 stocks and four monthly decisions on Reuters headlines of 2011.

QUANTGEN_DATA=folder python -m benchmarks.studies.analyst OUT [--llm NAME] [--passages N] [--reasons N]

Run it again to resume.
"""

import argparse
import os
import warnings
from pathlib import Path

import pandas as pd

import quantgen as qg
from benchmarks.studies.generalization import markdown

# The companies with most headlines in July 2011, before the first decision, that have a year of prices.
NAMES = {
    "AAPL": "Apple",
    "GOOG": "Google",
    "BAC": ["Bank of America", "BofA"],
    "JPM": ["JPMorgan", "JP Morgan"],
    "C": ["Citigroup", "Citi"],
    "MS": "Morgan Stanley",
    "GS": ["Goldman Sachs", "Goldman"],
    "XOM": "Exxon",
    "GE": ["General Electric", "GE"],
    "MSFT": "Microsoft",
    "BA": "Boeing",
    "AMZN": "Amazon",
    "F": "Ford",
    "T": "AT&T",
    "CVX": "Chevron",
    "WMT": ["Wal-Mart", "Walmart"],
    "COP": ["ConocoPhillips", "Conoco"],
    "WFC": "Wells Fargo",
    "VZ": "Verizon",
    "IBM": "IBM",
}
START, END, LAST_BAR = "2011-08-01", "2011-11-30", "2011-12-02"


def market() -> qg.Panel:
    folder = Path(os.environ["QUANTGEN_DATA"]) / "bars" / "us-sp500-2008-2017"
    bars = pd.read_parquet(folder / "bars.parquet")
    recent = bars[bars["date"].between("2010-06-01", "2012-01-31")]
    return qg.load(recent, market="us", sectors=folder / "sectors.csv", jumps="accept")


def news(passages: int) -> "qg.reasoning.Evidence":
    path = Path(os.environ["QUANTGEN_DATA"]) / "company" / "headlines.parquet"
    return qg.reasoning.Evidence(path, names=NAMES, passages=passages)


def main(out: Path, llm: str, passages: int, reasons: int) -> None:
    warnings.simplefilter("ignore", qg.QuantgenWarning)  # the docs state the data's faults
    panel, evidence = market().until(LAST_BAR), news(passages)
    symbols = list(NAMES)
    client = qg.llm.Client(llm, record=out / "calls.jsonl", max_calls=1000)
    options = {"symbols": symbols, "start": START, "end": END, "reasons": reasons}
    analyst = qg.reasoning.Analyst(evidence, client, **options)
    print(symbols, analyst.estimate(panel), sep="\n", flush=True)
    analysis = analyst.run(panel)
    print(analysis, client.usage, analysis.bootstrap(), analysis.explain(panel.dates[-1], "AAPL"), sep="\n")
    analysis.decisions.to_parquet(out / "decisions.parquet")
    analysis.plot().write_html(out / "analysis.html")

    def among(scores: pd.DataFrame) -> pd.DataFrame:
        return scores[symbols]

    filtered = qg.reasoning.Analyst(evidence, client, use="filter", **options)
    strategies = {
        "analyst: buys less sells": (analyst, qg.Proportional()),
        "analyst: all buys": (lambda panel: (analyst(panel) > 0).astype(float), qg.Proportional()),
        "analyst: top 5": (analyst, qg.TopK(5)),
        "analyst: verified buys": (lambda panel: (filtered(panel) > 0).astype(float), qg.Proportional()),
        "equal weights": (lambda panel: among(panel["close"] * 0 + 1), qg.Proportional()),
        "momentum: top 5 by 12-month return": (lambda panel: among(panel["close"].pct_change(252)), qg.TopK(5)),
    }
    cells = {}
    for name, (signal, rule) in strategies.items():
        strategy = qg.Strategy(signal, rule, rebalance="monthly", costs=qg.Costs(bps=5))
        figures = qg.backtest(strategy, panel, start=START, end=END, check=False).summary()
        cells[name] = {
            "return": f"{figures['total_return']:.1%}",
            "Sharpe": f"{figures['sharpe']:.2f}",
            "drawdown": f"{figures['max_drawdown']:.1%}",
        }
    print(markdown(pd.DataFrame(cells).T, "portfolio"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--llm", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--passages", type=int, default=2)
    parser.add_argument("--reasons", type=int, default=1)
    main(**vars(parser.parse_args()))
