"""From what the user names to a dataset: the prices, and each table attached to them."""

import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from quantgen.data.actions import read_actions
from quantgen.data.assembly import assemble
from quantgen.data.attachments import read_references, read_sectors
from quantgen.data.building import dataset_of
from quantgen.data.dataset import ATTACHMENTS, Dataset, Prices
from quantgen.data.fundamentals import read_fundamentals
from quantgen.data.gathering import gather_bars
from quantgen.data.issues import Issues
from quantgen.data.markets import Market, as_market
from quantgen.data.membership import read_universe
from quantgen.data.panel import Panel
from quantgen.data.qlib import is_qlib_folder, read_qlib
from quantgen.data.store import is_store, read_store
from quantgen.data.tables import File
from quantgen.data.tables.options import overridden
from quantgen.data.tables.sources import files_in, stem
from quantgen.data.timeline import place_stamps
from quantgen.errors import DataError, InputError, check_choice, check_number

MAX_AGE = 400


@dataclass(frozen=True, eq=False)
class Request(File):
    """A source and the options of `qg.load`, checked."""

    _: KW_ONLY
    market: Market | str | None = None
    sectors: Any = None
    universe: Any = None
    actions: Any = None
    fundamentals: Any = None
    references: Any = None
    report_lag: float | None = None
    max_age: float = MAX_AGE
    volume_unit: float | None = None
    on_duplicate: str = "error"
    returns: str | None = None
    layout: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("on_duplicate", self.on_duplicate, ("error", "first", "last"))
        check_number("max_age", self.max_age, above=0)
        if self.report_lag is not None:
            check_number("report_lag", self.report_lag, at_least=0, at_most=3660)
        if self.volume_unit is not None:
            check_number("volume_unit", self.volume_unit, above=0)
        if self.returns is not None:
            check_choice("returns", self.returns, ("percent", "fraction"))
        if self.layout is not None:
            check_choice("layout", self.layout, ("long", "wide"))


def read_dataset(request: Request, issues: Issues, *, intraday: bool = False) -> Dataset:
    """Read everything that a request names. `intraday` says that the bars are, however few."""
    market = as_market(request.market)
    file = File(**{option.name: getattr(request, option.name) for option in fields(File)})
    if isinstance(file.source, File):
        file = overridden(file, file.source)
    attached = {name: getattr(request, name) for name in ATTACHMENTS}
    folder = _folder(file.source)
    if isinstance(file.source, Panel) or (folder and is_store(folder)):
        if request.volume_unit not in (None, 1):
            raise InputError("volume_unit= is for files: a panel or store already counts shares.")
        dataset = read_store(folder, market) if folder else dataset_of(file.source)
    elif file.source is None:
        dataset = Dataset()
    else:
        if folder and not is_qlib_folder(folder):
            paths = files_in(folder)
            beside = {path: stem(path).lower() for path in paths if stem(path).lower() in ATTACHMENTS}
            for name in (name for name in beside.values() if attached[name] is None):
                attached[name] = [path for path in beside if beside[path] == name]
            if len(beside) < len(paths):
                file = replace(file, source=[path for path in paths if path not in beside])
        dataset = Dataset(_read_prices(file, request, market, issues, intraday))
    market = market or dataset.market

    readers: dict[str, Callable[[File], pd.DataFrame]] = {
        "sectors": lambda file: read_sectors(file, issues),
        "universe": lambda file: read_universe(file, issues),
        "actions": lambda file: read_actions(file, market.timezone if market else None, issues),
        "fundamentals": lambda file: read_fundamentals(
            file, market, lag=request.report_lag, max_age=request.max_age, issues=issues
        ),
        "references": lambda file: read_references(file, market, request.on_duplicate, issues),
    }
    tables: dict[str, Any] = {
        name: _read_attached(name, source, readers[name]) for name, source in attached.items() if source is not None
    }
    return replace(dataset, market=market, **tables)


def _folder(source: Any) -> Path | None:
    path = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else ""  # noqa: PTH111
    return Path(path) if os.path.isdir(path) else None  # noqa: PTH112 (these two never raise, unlike Path's)


def _read_prices(file: File, request: Request, market: Market | None, issues: Issues, intraday: bool) -> Prices:
    folder = _folder(file.source)
    if folder and is_qlib_folder(folder):
        bars = [read_qlib(folder, file.table, request.volume_unit)]
    else:
        bars = gather_bars(
            file, issues, layout=request.layout, returns=request.returns, volume_unit=request.volume_unit
        )
    stamps = place_stamps(bars, market, file.timezone, issues, intraday=intraday)
    return assemble(bars, stamps, request.on_duplicate, issues)


def _read_attached(name: str, source: Any, read: Callable[[File], pd.DataFrame]) -> pd.DataFrame:
    try:
        return read(source if isinstance(source, File) else File(source))
    except DataError as error:
        if not any(f"{option.name}=" in str(error) for option in fields(File)):
            raise
        raise DataError(f"{error} For this table, options go in {name}=qg.data.File(source, ...).") from error
