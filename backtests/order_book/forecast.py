"""Does a forecast of the next move pay after the spread and the queue? python backtests/order_book/forecast.py [FEED]

It compares a taker and a quoter on the forecast with a quoter that has none.
"""

from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

import quantgen as qg
from quantgen import storage
from quantgen.cli.scripts import run_script

SHOWN = ["profit", "spread_earned", "inventory_profit", "fees_paid", "cost_to_close", "orders", "fills"]


def compare(
    feed: Annotated[str | None, typer.Argument(help="What qg.book.read takes. By default, simulated events.")] = None,
    model: Annotated[Path | None, typer.Option(help="A saved PriceFormation. By default, queue imbalance.")] = None,
    size: Annotated[float, typer.Option(help="Of an order. The position limit is three times this.")] = 100,
    threshold: Annotated[float, typer.Option(help="How strong a forecast must be to count, from 0 to 1.")] = 0.5,
    latency: str = "1ms",
    maker_fee: Annotated[float, typer.Option(help="For each share or contract.")] = -0.002,
    taker_fee: Annotated[float, typer.Option(help="For each share or contract.")] = 0.003,
    multiplier: float | None = None,
    venue: str | None = None,
    out: Annotated[Path | None, typer.Option(help="A folder for each strategy's fills and figure.")] = None,
) -> None:
    """Backtest three strategies on one feed, and print their profit."""
    book = qg.book.simulate() if feed is None else qg.book.read(feed, venue=venue)
    if book.depth == 1 and book.feed == "orders":  # level-1 LOBSTER messages cannot be replayed
        book = rows = qg.book.read_snapshots(feed, venue=venue)
    else:
        rows = qg.book.replay(book, levels=1 if model is None else book.depth or 10)
    if model is None:
        forecast = qg.book.features(rows).rename(columns={"imbalance": "forecast"})
    else:
        forecast = qg.models.load(model).predict(rows)

    fees = qg.book.Fees(maker_per_unit=maker_fee, taker_per_unit=taker_fee)
    terms = {"latency": latency, "fees": fees, "position_limit": 3 * size, "multiplier": multiplier}
    terms["start"] = forecast["time"].min()  # so that the blind quoter trades at the same times
    results = {"taker": qg.book.backtest(qg.book.Taker(size, threshold=threshold), book, forecast=forecast, **terms)}
    try:
        for name, given in {"quoter": forecast, "blind_quoter": None}.items():
            results[name] = qg.book.backtest(qg.book.Quoter(size, threshold=threshold), book, forecast=given, **terms)
    except qg.errors.DataError as refusal:
        print(f"No quoters. {refusal}")

    table = pd.DataFrame({name: result.summary()[SHOWN] for name, result in results.items()}).T.infer_objects()
    markouts = pd.DataFrame({name: result.markouts("10s").iloc[0] for name, result in results.items()}).T
    print(table.assign(markout_10s_bps=markouts["bps"], margin=markouts["margin"]).round(2).to_string())
    for note in dict.fromkeys(note for result in results.values() for note in result.notes):
        print(f"Note: {note}")
    if out is not None:
        files = dict.fromkeys(name + end for name in ("quoter", "blind_quoter") for end in ("_fills.csv", ".html"))
        for name, result in results.items():
            files |= {f"{name}_fills.csv": result.fills, f"{name}.html": result.plot().to_html()}
        storage.write_results(out, "comparison", files)


if __name__ == "__main__":
    run_script(compare)
