"""The experiments behind docs/studies/price-formation.md.

    QUANTGEN_DATA=folder python -m benchmarks.studies.price_formation OUT [PART ...]

The parts are tbbo, quotes, profit, lobster, depth and china.
Stop it at any time: each fit resumes from its last epoch in OUT. `profit` uses the model that `tbbo` saves there.
"""

import os
import sys
import time
from collections import deque
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import quantgen as qg
from benchmarks.studies.generalization import markdown
from quantgen.book.evaluation import IMBALANCE, REVERSE, hits, time_blocks
from quantgen.book.forecasts import nanoseconds
from quantgen.book.microstructure import quotes_by_book
from quantgen.book.snapshots import TRADE_COLUMNS
from quantgen.metrics.intervals import block_mean, with_margins

VALIDATION, TEST = "2024-08-16", "2024-08-30"
UNSEEN = ["DBI", "ITUB", "PBI", "UA"]
SEEDS = (0, 1, 2)
# The days of cn-book-l5 are only numbered: these are days 15 and 19.
CHINA_VALIDATION, CHINA_TEST, CHINA_UNSEEN = "1970-01-16", "1970-01-20", ["S1", "S5", "S9"]


def read(name: str, close: str = "16:00", **options: object) -> pd.DataFrame:
    """A vendor's rows, in New York's regular hours if they have times."""
    book = qg.book.read_snapshots(Path(os.environ["QUANTGEN_DATA"]) / "books" / name, **options)
    if "time" not in book:
        return book
    book["time"] = book["time"].dt.tz_convert("America/New_York")
    return book.iloc[pd.DatetimeIndex(book["time"]).indexer_between_time("09:30", close, include_end=False)]


def china_book() -> pd.DataFrame:
    return qg.book.read_snapshots(Path(os.environ["QUANTGEN_DATA"]) / "cn-book-l5" / "book.parquet")


def unfitted(out: Path, **settings: object) -> "qg.models.PriceFormation":
    training = qg.models.Training(checkpoint=out / "checkpoints", progress=False)
    return qg.models.PriceFormation(training=training, **settings)


def percent(table: pd.DataFrame, column: str, form: str = ".1f", margin: str = "margin") -> pd.Series:
    return with_margins(100 * table[column], 100 * table[margin], form)


def show(cells: pd.DataFrame, corner: str) -> None:
    print(markdown(cells.astype(str).rename(index=str), corner), end="\n\n", flush=True)


def show_experiments(result: "qg.models.price_formation.experiments.Experiments") -> None:
    print(result.title, *result.notes, result.model.summary(), sep="\n", end="\n\n")
    models, contrasts = {}, {}
    for group in result.summary():
        scores, leads = result.models.loc[group], result.contrasts.loc[group]
        models[group] = percent(scores, "accuracy")
        models[f"{group}, log-loss"] = scores["log_loss"].map("{:.3f}".format).replace("nan", "")
        wins = " (" + leads["wins"].astype(str) + " of " + leads["stocks"].astype(str) + ")"
        contrasts[group] = percent(leads, "difference", "+.1f") + wins
    show(pd.DataFrame(models), "accuracy, %")
    show(pd.DataFrame(contrasts), "points gained")


def tbbo(out: Path) -> None:
    book, model = read("databento-tbbo", venue=41), unfitted(out)
    result = model.experiments(book, split=TEST, validation=VALIDATION, unseen=UNSEEN)
    result.model.save(out / "pooled")
    result.plot().write_html(out / "experiments.html")
    show_experiments(result)
    past, unseen = book[(book["time"] < TEST) & ~book["symbol"].isin(UNSEEN)], book[book["symbol"].isin(UNSEEN)]
    for seed in SEEDS:
        forecast = replace(model, seed=seed).fit(past, validation=VALIDATION).predict(unseen)
        accuracy = qg.book.evaluate(forecast, unseen, horizons="1 move", start=TEST).by_symbol["accuracy"]
        print(f"Seed {seed}, unseen: {accuracy.mean():.2%}", accuracy.round(3).to_dict())


def quotes(out: Path) -> None:
    """The same without the trades."""
    book = read("databento-tbbo", venue=41).drop(columns=list(TRADE_COLUMNS))
    show_experiments(unfitted(out).experiments(book, split=TEST, validation=VALIDATION, unseen=UNSEEN))


def profit(out: Path) -> None:
    book = read("databento-tbbo", venue=41)
    book = book[(book["time"] >= TEST) & book["symbol"].isin(UNSEEN)]
    forecast = qg.models.load(out / "pooled").predict(book)
    rows = {}
    for delay, name in ((0, "at the row's own quotes"), (1, "at the next row's quotes")):
        result = qg.book.evaluate(forecast, book, horizons="1 move", delay=delay)
        rows |= {name: result.summary().iloc[0], f"{name}, strongest fifth": result.by_strength.iloc[-1]}
    show_profit(pd.DataFrame(rows).T, "entering")
    runs = {
        f"past {threshold}": qg.book.backtest(
            qg.book.Taker(100, threshold=threshold), book, forecast=forecast, fees=qg.book.Fees()
        ).summary()
        for threshold in (0.2, 0.5)
    }
    figures = pd.DataFrame(runs).T[["fills", "value_traded", "inventory_profit", "spread_earned", "profit"]]
    show(figures.map("{:,.0f}".format), "100 shares once the forecast is")


def show_profit(table: pd.DataFrame, corner: str) -> None:
    cells = {"round trips": table["forecasts"].map("{:,.0f}".format)}
    cells["accuracy, %"] = percent(table, "accuracy", margin="accuracy_margin")
    for part, name in (("gross", "mid to mid, bp"), ("net", "after the spread, bp")):
        cells[name] = with_margins(table[f"{part}_bps"], table[f"{part}_margin"], "+.2f")
    show(pd.DataFrame(cells), corner)


def lobster(out: Path) -> None:
    amzn, aapl = (read(f"lobster/{name}_2012-06-21_34200000_57600000_orderbook_1.csv.gz") for name in ("AMZN", "AAPL"))
    hour = read("lobster/AAPL_2012-06-21_34200000_37800000_message_50.csv.gz", levels=1)
    # AAPL's whole day has no messages, so AMZN goes without them too.
    books = {
        "day": pd.concat([amzn, aapl], ignore_index=True).filter(regex="symbol|_0"),
        "hour": pd.concat([amzn[amzn["time"] < "2012-06-21 10:30"], hour], ignore_index=True),
    }
    columns, profits = {}, {}
    for span, book in books.items():
        for symbol in ("AMZN", "AAPL"):
            result = unfitted(out).experiments(book, unseen=symbol)
            scores = result.models.loc["unseen"]
            columns[f"{symbol}, {span}, {scores['moves'].max():,} moves"] = percent(scores, "accuracy")
            if span == "hour":
                own, start = book[book["symbol"] == symbol], result.split
                profits[symbol] = qg.book.evaluate(result.model, own, horizons="1 move", start=start).summary().iloc[0]
    show(pd.DataFrame(columns), "accuracy on the unseen stock, %")
    show_profit(pd.DataFrame(profits).T, "unseen stock")


def without_flicker(book: pd.DataFrame) -> pd.DataFrame:
    """The rows at which the mid moves to other than the last two mids that were kept. Nothing looks ahead."""
    kept = []
    for _, each in quotes_by_book(book):
        recent: deque[float] = deque(maxlen=2)
        for row, mid in zip(each.rows[each.moves], each.mid[each.moves].round(6), strict=True):
            if mid not in recent:
                recent.append(mid)
                kept.append(row)
    return book.iloc[sorted(kept)]


def depth(out: Path) -> None:
    """Only publisher 39 shows more than one level, and it shows at most four. The day closed at 13:00."""
    raw = read("databento-mbp10", "13:00", venue=39).drop(columns=list(TRADE_COLUMNS))
    columns, noon = {}, "2024-07-03 12:00"
    for name, book in (("every move", raw), ("flicker removed", without_flicker(raw))):
        moves = pd.concat(
            pd.DataFrame(
                {REVERSE: -each.last_move, IMBALANCE: each.imbalance[each.moves]},
                book.index[each.rows[each.moves]],
            )
            for _, each in quotes_by_book(book)
        )
        moves["next"] = unfitted(out).dataset(book).steps.labels
        for levels in (1, 2, 4, 10):
            models = [unfitted(out, levels=levels, seed=seed).fit(book[book["time"] < noon]) for seed in SEEDS]
            moves[f"levels={levels}"] = sum(model.predict(book)["forecast"] for model in models)
        test = book[book["time"] >= noon].filter(moves.index, axis=0)
        labels = moves.pop("next")[test.index].to_numpy()
        right = moves.loc[test.index].apply(lambda calls, labels=labels: hits(calls.to_numpy(), labels))
        right["levels=10 less levels=1"] = right["levels=10"] - right["levels=1"]
        blocks = time_blocks(nanoseconds(test["time"]), np.zeros(len(test)))[0]
        means = {key: block_mean(each.to_numpy(), blocks, test["symbol"].to_numpy()) for key, each in right.items()}
        columns[f"{name}, {np.count_nonzero(labels):,} moves"] = percent(
            pd.DataFrame(means, ["mean", "margin"]).T, "mean"
        )
    show(pd.DataFrame(columns), "accuracy, %")


def china(out: Path) -> None:
    book, parts = china_book(), {"split": CHINA_TEST, "validation": CHINA_VALIDATION, "unseen": CHINA_UNSEEN}
    for horizon in ("1 move", "60s"):
        result = unfitted(out, horizon=horizon).experiments(book, **parts)
        result.plot().write_html(out / f"china {horizon}.html")
        show_experiments(result)
        show((100 * result.by_stock.loc["unseen"].T).round(1), "accuracy, %")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (tbbo, quotes, profit, lobster, depth, china)}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(studies):
        sys.exit(__doc__)
    for chosen in sys.argv[2:] or studies:
        began = time.process_time()
        studies[chosen](Path(sys.argv[1]))
        print(f"{chosen}: {time.process_time() - began:.0f} CPU seconds\n", flush=True)
