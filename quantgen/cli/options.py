"""Arguments and flags that several commands have, so that each means the same everywhere."""

from pathlib import Path
from typing import Annotated

import typer

STRATEGY = "A Python file that defines `strategy`."
PRICES = "Prices: a file, folder, glob or store."
MARKET = "us, cn, uk, de, jp, in, br, crypto, a calendar code, or none. Default: the one that the symbols name."
HOLIDAYS = "Closed days that the market's calendar lacks, as in 2027-02-05,2027-02-08."
TRADING_DAYS = "Open days that the market's calendar lacks, as in 2026-02-01."
SCHEDULER = "A Dask scheduler, as in tcp://127.0.0.1:8786."
TABLE = "Which sheet or stacked table: a part of its title, or its number from 0."

StrategyFile = Annotated[Path, typer.Argument(help=STRATEGY)]
Data = Annotated[str, typer.Option(help=PRICES)]
Fill = Annotated[str | None, typer.Option(help="The price that is traded: next_open, next_close or same_close.")]
Deposits = Annotated[str | None, typer.Option(help="A table of date and amount, negative to withdraw.")]
Horizon = Annotated[int, typer.Option(help="Bars that the predicted return spans.")]
Check = Annotated[bool, typer.Option(help="Check a function for look-ahead first.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help=f"{SCHEDULER} Its workers fit the strategy's walk-forwards.")
]

Store = Annotated[Path, typer.Argument(help="The store's folder.")]
StoreMarket = Annotated[str | None, typer.Option(help=f"{MARKET} The store remembers it.")]
Pause = Annotated[float, typer.Option(min=0, help="Seconds to wait before trying again.")]
