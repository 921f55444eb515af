"""The experiments behind docs/studies/execution.md.

    QUANTGEN_DATA=folder python -m benchmarks.studies.execution OUT [snapshots] [events] [simulator] [reaction]

Stop it at any time: each fit resumes from its last epoch in OUT.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import quantgen as qg
from benchmarks.studies.price_formation import CHINA_TEST, CHINA_UNSEEN, CHINA_VALIDATION, china_book, show, unfitted
from quantgen.core.verdicts import estimate

FREE = qg.book.Fees()
SLICE_VALUE, LOT = 5_000, 100  # yuan and shares
ES = "databento-cme"
# Each feed's file, the start of its later half and its end, a parent's minutes and size, and the forecast's horizon.
FEEDS = {
    "ES": (ES, "2023-12-25 23:30", "2023-12-26", 3, 10, "10s"),
    "AAPL": (
        "lobster/AAPL_2012-06-21_34200000_37800000_message_50.csv.gz",
        "2012-06-21 10:00",
        "2012-06-21 10:30",
        3,
        100,
        "10s",
    ),
    "ARL": ("databento-arl/mbo.csv.gz", "2025-07-17 17:00", "2025-07-17 20:00", 30, 30, "60s"),
}


def feed(name: str) -> qg.book.Events:
    return qg.book.read(Path(os.environ["QUANTGEN_DATA"]) / "books" / name, multiplier=50 if name == ES else None)


def both_ways(parents: pd.DataFrame) -> pd.DataFrame:
    """Each parent as a buy and as a sell, so that the market's drift favours no algorithm."""
    return pd.concat([parents, parents.assign(quantity=-parents["quantity"])], ignore_index=True)


def compared(parents: pd.DataFrame, book: object, forecast: pd.DataFrame, **options: object) -> dict:
    algorithms = {
        "TWAP": (qg.book.TWAP(), None),
        "VWAP": (qg.book.VWAP(), None),
        "Passive": (qg.book.Passive(), None),
        "Adaptive, imbalance": (qg.book.Adaptive(), None),
        "Adaptive, direction": (qg.book.Adaptive(), forecast.drop(columns="move_bps")),
        "Adaptive, direction and size": (qg.book.Adaptive(), forecast),
    }
    return {
        name: qg.book.execute(parents, book, algorithm, forecast=given, fees=FREE, **options)
        for name, (algorithm, given) in algorithms.items()
    }


def show_costs(results: dict, corner: str, scale: float = 1.0) -> None:
    rows = {}
    for name, result in results.items():
        figures, lead = result.summary(), result.against(results["Adaptive, imbalance"])
        rows[name] = {
            "shortfall": estimate(scale * figures["shortfall_bps"], scale * figures["shortfall_margin"], ".2f"),
            "saved on TWAP": estimate(scale * figures["saved_bps"], scale * figures["saved_margin"], ".2f"),
            "share": f"{figures['saved_share']:z.0%}",
            "saved on the imbalance": estimate(scale * lead["saved_bps"], scale * lead["margin"], ".2f"),
            "deviation from TWAP": f"{scale * result.parents['saved_bps'].std():.2f}",
            **{part: f"{figures[part]:.1%}" for part in ("maker_share", "queue_share", "fill_rate")},
        }
    show(pd.DataFrame(rows).T, f"{corner}, {figures['parents']} parents")


def china_parents(book: pd.DataFrame) -> pd.DataFrame:
    """Three half-hours of each session, of about SLICE_VALUE a minute."""
    opens = book.groupby(["symbol", book["time"].dt.floor("12h").rename("half")], observed=True).first().reset_index()
    quantity = 30 * LOT * (SLICE_VALUE / LOT / opens["prev_close"]).round().clip(lower=1)
    starts = [opens["time"].dt.floor("5min") + pd.Timedelta(minutes=minutes) for minutes in (5, 35, 65)]
    parts = [
        opens[["symbol"]].assign(start=each, end=each + pd.Timedelta("30min"), quantity=quantity) for each in starts
    ]
    return both_ways(pd.concat(parts))


def snapshots(out: Path) -> None:
    book = china_book()
    past = book[(book["time"] < CHINA_TEST) & ~book["symbol"].isin(CHINA_UNSEEN)]
    later = book[book["time"] >= CHINA_TEST]
    forecasts = [
        unfitted(out, horizon="60s", size=True, seed=seed).fit(past, validation=CHINA_VALIDATION).predict(later)
        for seed in range(3)
    ]
    every = china_parents(later)
    for group, is_unseen in (("seen", False), ("unseen", True)):
        parents = every[every["symbol"].isin(CHINA_UNSEEN) == is_unseen]
        results = compared(parents, book, forecasts[0], lot=LOT)
        show_costs(results, f"{group}, bp")
    show(pd.DataFrame({name: each.by_symbol["shortfall_bps"] for name, each in results.items()}).round(2).T, "unseen")
    show(results["Adaptive, direction and size"].by_symbol.round(4), "unseen")
    results["Adaptive, direction and size"].plot().write_html(out / "shortfall.html")

    late = forecasts[0].assign(time=forecasts[0]["time"] + pd.Timedelta("10min"))
    variants = {
        **{f"seed {seed}": ({}, {"forecast": forecasts[seed]}) for seed in (1, 2)},
        **{f"band={band}": ({"band": band}, {"forecast": forecasts[0]}) for band in (0, 0.1, 0.4)},
        "three snapshots late": ({}, {"forecast": forecasts[0], "latency": "6.5s"}),
        "a forecast ten minutes old": ({}, {"forecast": late}),
    }
    rows = {}
    for name, (settings, options) in variants.items():
        algorithm, terms = qg.book.Adaptive(**settings), {"lot": LOT, "fees": FREE} | options
        result = qg.book.execute(parents, later, algorithm, **terms)
        lead, figures = (
            result.against(qg.book.execute(parents, later, algorithm, **terms | {"forecast": None})),
            result.summary(),
        )
        rows[name] = {
            "saved on TWAP": estimate(figures["saved_bps"], figures["saved_margin"], ".2f"),
            "share": f"{figures['saved_share']:z.0%}",
            "saved on the imbalance": estimate(*lead, ".2f"),
            "deviation from TWAP": f"{result.parents['saved_bps'].std():.2f}",
        }
    show(pd.DataFrame(rows).T, "unseen, bp")


def events(out: Path) -> None:
    for name, (file, split, end, minutes, size, horizon) in FEEDS.items():
        orders = feed(file)
        rows = qg.book.replay(orders, levels=5)
        forecast = unfitted(out, horizon=horizon, size=True).fit(rows[rows["time"] < split]).predict(rows)
        times = pd.date_range(split, end, freq=f"{minutes}min")
        parents = both_ways(pd.DataFrame({"start": times[:-1], "end": times[1:], "quantity": size}))
        results = compared(parents, orders, forecast)
        twap = results["TWAP"].parents
        show_costs(results, f"{name}, ticks", (twap["shortfall_ticks"] / twap["shortfall_bps"]).median())


def simulator(out: Path) -> None:
    orders, split = feed(ES), FEEDS["ES"][1]
    fitted, later = qg.book.calibrate(orders, end=split), qg.book.calibrate(orders, start=split)
    fitted.plot().write_html(out / "calibration.html")
    table = fitted.summary().assign(**{"real, the next half hour": later.summary()["real"]})
    show(table.map("{:.3g}".format), f"ES, a move follows {fitted.market.dynamics.move:.0%} of emptied queues")


def reaction(out: Path) -> None:
    """The same parents on the simulator's book as it reacts, and on a replay of it."""
    fitted, count = qg.book.calibrate(feed(ES)), 1_000
    starts = pd.date_range("2024-01-08", periods=count, freq="6min")
    parents = pd.DataFrame({"start": starts, "end": starts + pd.Timedelta("5min")})
    replayed = fitted.simulate(pd.Timedelta("6min") * (count + 1), start="2024-01-07 23:55")
    queue, rows = fitted.summary().loc["mean best queue", "simulated"], {}
    for lots in (1, 2, 3, 5, 10, 30):
        sized, row = parents.assign(quantity=10 * lots * np.resize([1, -1], count)), {}
        for name, book in (("replayed", replayed), ("reacting", fitted)):
            done = qg.book.execute(sized, book, qg.book.Adaptive(), fees=FREE).parents
            ticks = (done["shortfall_ticks"] / done["shortfall_bps"]).median()
            for algorithm, column in (("TWAP", "twap_bps"), ("Adaptive", "shortfall_bps")):
                row[f"{algorithm}, {name}"] = estimate(
                    ticks * done[column].mean(), 1.96 * ticks * done[column].sem(), ".2f"
                )
        rows[f"{lots / queue:.0%}"] = row
    show(pd.DataFrame(rows).T, "ticks, by a slice's share of the best queue")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (snapshots, events, simulator, reaction)}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(studies):
        sys.exit(__doc__)
    warnings.filterwarnings("ignore", "The feed has issues")
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for chosen in sys.argv[2:] or studies:
        studies[chosen](Path(sys.argv[1]))
