"""The contents of a day's folder: its tables, and the manifest that says where the orders came from."""

import ast
import hashlib
import inspect
import json
import platform
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import cache, partial
from importlib import metadata
from itertools import accumulate
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from quantgen.alpha import Formula
from quantgen.alpha.signals import describe_signal
from quantgen.backtesting import Blend, Strategy
from quantgen.backtesting.strategy import parts_and_shares, rule_of
from quantgen.core.hashing import digest_of, source_text
from quantgen.data import Panel
from quantgen.data.fundamentals import known_reports
from quantgen.data.instruments import exchange_rates, has_instruments, held_contracts, mixes_markets
from quantgen.data.sectors import changing_labels
from quantgen.ledger.costs import Costs
from quantgen.ledger.orders import orders_table
from quantgen.live.account import Restrictions
from quantgen.live.day_folder import FILLS, RESTING, SNAPSHOT
from quantgen.live.orders import closing_orders, order_table, with_ids
from quantgen.live.paper import PAPER
from quantgen.live.rebalance import Rebalance, Work
from quantgen.live.statements import Holdings
from quantgen.live.stops import STOP_COLUMNS, grown
from quantgen.live.targets import parts_of
from quantgen.live.vouching import explain
from quantgen.models.model import Model
from quantgen.portfolio.rule import is_compiled
from quantgen.validation.fingerprints import model_checksum
from quantgen.validation.fold_cache import StoredFold

_LIBRARIES = ("quantgen", "numpy", "pandas", "numba", "pyarrow", "scipy", "sklearn", "skfolio", "xgboost", "torch")


def day_text(date: pd.Timestamp | None) -> str | None:
    return None if pd.isna(date) else f"{date:%Y-%m-%d}"


def describe_inputs(panel: Panel, holdings: Holdings) -> dict[str, Any]:
    """The latest date and the hash of each input as it was read, so that later bars and file formats change nothing."""
    if "daily job's inputs" not in panel.memo:
        panel.memo["daily job's inputs"] = _describe_panel(panel)
    inputs = {name: dict(entry) for name, entry in panel.memo["daily job's inputs"].items()}
    held = _entry(holdings.table["date"].min(), [holdings.table.to_csv()])
    return {"prices": inputs.pop("prices"), "holdings": held, **inputs}


def _entry(date: pd.Timestamp | None, content: Iterable[str | np.ndarray]) -> dict[str, str | None]:
    return {"date": day_text(date), "sha256": digest_of(content)}


def _describe_panel(panel: Panel) -> dict[str, Any]:
    listed = ~np.isnan(panel.array("close")).all(axis=0)
    axes = [panel.dates.as_unit("us").asi8, *panel.symbols[listed]]

    def cells(values: np.ndarray) -> np.ndarray:
        return values if listed.all() else values.compress(listed, axis=1)

    fields = (part for name in sorted(panel.arrays) for part in (name, cells(panel.array(name))))
    inputs = {"prices": _entry(panel.dates[-1], [*axes, *fields])}
    if panel.sectors is not None:
        inputs["sectors"] = _entry(None, [panel.sectors[listed].to_csv(), *changing_labels(panel, listed)])
    if panel.universe is not None:
        flags = cells(panel.universe.to_numpy())
        inputs["universe"] = _entry(_last_change(flags, panel), [*axes, flags])
    if len(panel.references.columns):
        values = panel.references.to_numpy(float)
        names = map(str, panel.references)
        inputs["references"] = _entry(_last_change(np.nan_to_num(values), panel), [*names, values])
    if len(panel.delistings):
        inputs["delistings"] = _entry(panel.delistings["date"].max(), [panel.delistings.to_csv(index=False)])
    if has_instruments(panel):
        inputs["instruments"] = _entry(None, [panel.instruments[listed].to_csv()])
        for name, table, column in (("rolls", panel.rolls, "date"), ("funding", panel.funding, "time")):
            if len(table):
                inputs[name] = _entry(table[column].max(), [pd.util.hash_pandas_object(table, index=False).to_numpy()])
    if (rates := exchange_rates(panel)) is not None:
        inputs["fx"] = _entry(_last_change(np.nan_to_num(rates), panel), [cells(rates)])
    if (reports := known_reports(panel)) is not None:
        rows = pd.util.hash_pandas_object(reports, index=False).to_numpy()
        inputs["fundamentals"] = _entry(reports["known"].max(), [*reports.columns, rows])
    return inputs


def describe_strategy(strategy: Strategy | Blend, path: Path | None, fill: str, costs: Costs) -> dict[str, Any]:
    """Its definition in words, and the hash of its file or else of that definition and its functions' source."""
    parts = parts_of(strategy)
    rules = [repr(rule_of(part)) for part in parts]
    shares = [float(share) for _, share in parts_and_shares(strategy)]
    words = {
        "name": strategy.title,
        "parts": [
            {"signal": describe_signal(part.signal), "rule": rule, "rebalance": part.rebalance, "share": share}
            for part, rule, share in zip(parts, rules, shares, strict=True)
        ],
        "fill": fill,
        "costs": str(costs),
        "stops": strategy.stops and str(strategy.stops),
    }
    if path is not None:
        modules = {name: _file_hash(file) for name, file in sorted(_own_modules(path).items())}
        return words | {"file": path.name, "sha256": _file_hash(path)} | ({"modules": modules} if modules else {})
    code = [each for part in parts for each in _pieces(part) if not (isinstance(each, Formula) or is_compiled(each))]
    return words | {"file": None, "sha256": digest_of([repr(words), *map(source_text, code)])}


def _file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _own_modules(strategy: Path) -> dict[str, Path]:
    """The user's modules that a strategy file imports, directly or not. Installed libraries are known by version."""
    libraries = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1])]
    found: dict[str, Path] = {}
    pending = [(strategy, "")]
    for path, package in pending:
        for name in _imports(path, package):
            module = sys.modules.get(name)
            file = Path(getattr(module, "__file__", None) or "")
            is_library = "site-packages" in file.parts or any(map(file.is_relative_to, libraries))
            if name not in found and file.suffix == ".py" and not is_library and file.is_file():
                found[name] = file
                pending.append((file, getattr(module, "__package__", None) or ""))
    return found


def _imports(path: Path, package: str) -> Iterator[str]:
    """Every name in a file's import statements that could be a module, with the packages above it."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            above = []
            if isinstance(node, ast.ImportFrom):
                above = package.split(".")[: package.count(".") + 2 - node.level] if node.level else []
                above += node.module.split(".") if node.module else []
            for alias in node.names:
                yield from accumulate([*above, *alias.name.split(".")], "{}.{}".format)


def describe_models(
    strategy: Strategy | Blend, folds: list[tuple[int, StoredFold]], used: Iterable[tuple[int, Model]] = ()
) -> list[dict[str, Any]]:
    """Each model behind the scores or the weights, with the number of the strategy's part that uses it.

    `used` are those that were seen at work, which a function may reach in ways that its code does not show.
    """

    def entry(part: int, model: Model) -> dict[str, Any]:
        until = getattr(model, "trained_until", None)
        until = str(until) if isinstance(until, int | np.integer) else day_text(until)  # a table's times may be years
        return {"part": part, "model": repr(model), "trained_until": until, "sha256": _checksum(model)}

    named = [
        (number, model)
        for number, part in enumerate(parts_of(strategy), 1)
        for piece in _pieces(part)
        for model in _models_in(piece)
    ]
    entries = (entry(*each) for each in dict.fromkeys([*named, *used]))
    saved = list({(each["part"], each["sha256"]): each for each in entries}.values())
    return saved + [entry(part, fold.model) | {"fold": fold.name, "refitted": fold.refitted} for part, fold in folds]


def versions() -> dict[str, str]:
    """Of the libraries that the numbers pass through."""
    loaded = {name: str(sys.modules[name].__version__) for name in _LIBRARIES if name in sys.modules}
    return {"python": platform.python_version(), **loaded, "exchange_calendars": _calendars_version()}


@cache
def _calendars_version() -> str:
    return metadata.version("exchange_calendars")  # it is not imported once its days are on disk


def _pieces(part: Strategy) -> list[Any]:
    """Where a user's code or models may be: the signal, the rule and its volatility forecast."""
    forecast = getattr(part.rule, "vol_forecast", None)
    return [part.signal, part.rule, *([forecast] if callable(forecast) else [])]


def _models_in(given: object) -> Iterator[Model]:
    """A signal or rule if it is a model, or the fitted ones that a user's function names."""
    named: Iterable[object] = []
    if isinstance(given, Model):
        yield given
    elif getattr(risk := getattr(given, "risk", None), "source_histories", None):
        yield cast(Model, risk)  # it too learns from returns that are not the panel's
    elif isinstance(given, partial):
        named = [given.func, *given.args, *given.keywords.values()]
    elif inspect.ismethod(given):
        named = [given.__self__]
    elif inspect.isfunction(given):
        seen = inspect.getclosurevars(given)
        named = [value for _, value in sorted({**seen.globals, **seen.nonlocals}.items())]
    yield from (each for each in named if isinstance(each, Model) and each.fitted)


def _checksum(model: Model) -> str:
    """A rule that is fitted anew at each decision is known by its settings and the returns that it learns from."""
    if getattr(model, "fitted", False):
        return model_checksum(model)
    sources = getattr(model, "source_histories", None) or {}
    return digest_of([repr(model), *(each.values for each in sources.values())])


def _last_change(values: np.ndarray, panel: Panel) -> pd.Timestamp:
    return panel.dates[np.append(True, (values[1:] != values[:-1]).any(axis=1))][-1]


def tables(
    job: Rebalance, work: Work, trade_date: pd.Timestamp, issued: dict[tuple[str, ...], str]
) -> dict[str, pd.DataFrame]:
    """The folder's tables by file name. `issued` are the order ids that stand."""
    book, trades, guard, symbols = job.book, work.trades, work.guard, job.panel.symbols
    doubtful = symbols.isin([doubt.subject for doubt in work.withheld])
    targets = pd.DataFrame({"symbol": symbols, "weight": trades.targets + 0.0})
    stops, conditional, contracts = pd.DataFrame(columns=STOP_COLUMNS), job.conditional(work), job.rolls(work)
    if guard:
        stops = guard.table(job.opening, trades.shares, job.overnight, conditional)
        stops = stops[~stops["symbol"].isin(symbols[doubtful | job.unpriced])].reset_index(drop=True)
    unsure = doubtful & (book.shares != 0)  # a bad price may have met the stop of a name that is still held
    state = {"entry_date": np.datetime64("NaT", "us"), "entry_ratio": np.nan, "stopped": 0.0}
    snapshot = {
        "valued_at": np.where(doubtful, np.nan, book.prices),  # under a name that no reader takes for a bar's price
        "shares": book.shares,
        "ordered": np.where(trades.shares == -job.opening.shares, 0.0 - book.shares, trades.shares / job.splits),
        "unsettled": trades.unsettled,
        "grown": grown(book, job.previous, job.panel),
        **(
            guard.state(book, trades.locked * ~unsure, trade_date)
            if guard
            else state | {"stopped_on": state["entry_date"]}
        ),
        **{f"score_{number}": values[-1] for number, values in enumerate(work.scores, 1)},
    }
    if contracts is not None:
        snapshot["contract"] = contracts.wanted
        snapshot["rolled_from"] = contracts.old.groupby("symbol")["contract"].first().reindex(symbols, fill_value="")
        if guard:
            stops["contract"] = contracts.wanted[symbols.get_indexer(stops["symbol"])]
    if book.account.margined.any():
        snapshot |= {
            "settled_at": book.prices,
            "settled_in": held_contracts(job.panel, np.array(-1), np.arange(len(symbols))),
        }
    if mixes_markets(job.panel):
        snapshot["target"] = np.where((trades.shares != 0) & (not len(trades.resting)), trades.targets, np.nan)
    if job.strategy.stops and job.strategy.stops.end_of_day:
        conditional = pd.concat([conditional, closing_orders(symbols, job.opening.shares + trades.shares, conditional)])
    orders = order_table(job.panel, job.opening, trades.shares, contracts, conditional if len(conditional) else None)
    resting = orders_table(work.resting, job.panel)
    if len(resting):
        snapshot["by_orders"] = trades.own / job.splits
        resting["sent_to_reduce"] = orders_table(trades.resting, job.panel)["reduce_only"]
        resting["sent"] = ~job.barred(work)[symbols.get_indexer(resting["symbol"])]
    return {
        "targets.csv": targets[(trades.targets != 0) | (book.shares != 0)],
        "orders.csv": with_ids(orders, trade_date, job.strategy.title, issued),
        "stops.csv": stops,
        SNAPSHOT: pd.DataFrame(snapshot, symbols),
        **({RESTING: resting} if len(resting) else {}),
        **({FILLS: job.fills} if job.fills is not None and len(job.fills) else {}),
    }


def manifest(
    job: Rebalance,
    work: Work,
    orders: pd.DataFrame,
    trade_date: pd.Timestamp,
    strategy: dict[str, Any],
    holdings: Holdings,
    restrictions: Restrictions,
) -> dict[str, Any]:
    """It holds no time of day and no path, so that the same run gives the same bytes anywhere."""
    panel, market, agenda, book, previous = job.panel, job.market, work.agenda, job.book, job.previous
    due = None if agenda.bar is None else day_text(panel.dates[agenda.bar])
    decided = None if work.withheld else due
    missed = list(map(day_text, panel.dates[agenda.missed]))
    given = {
        "asof": day_text(panel.dates[-1]),
        "trade_date": day_text(trade_date),
        "decided": decided,
        "cash": book.cash,
        "inputs": describe_inputs(panel, holdings),
        "strategy": strategy,
        "market": {"name": market.name, "lot_size": float(market.lot_size), "shorts": bool(market.shorts)},
        "restrictions": {name: list(symbols) for name, symbols in asdict(restrictions).items()},
    }
    models = describe_models(job.strategy, job.scorer.folds, job.scorer.models)
    doubtful = panel.symbols.isin([doubt.subject for doubt in work.withheld])
    had_held = previous is not None and previous.has_held
    return {
        "message": _message(job, work, len(orders), trade_date),
        **given,
        "calendar": {name: list(map(str, getattr(market, name))) for name in ("holidays", "trading_days")},
        "models": models,
        "fingerprint": digest_of([json.dumps(given), *(model["sha256"] for model in models)]),
        "fill": job.fill,
        "paper": holdings.source == PAPER,
        "flat_by_close": bool(job.strategy.stops and job.strategy.stops.end_of_day),
        "rebalance": work.rebalances,
        "missed": missed,
        "overdue": list(panel.symbols[work.guard.overdue(book) & ~doubtful]) if work.guard else [],
        "outstanding": [] if decided else sorted({*filter(None, [*missed, due])}),
        "owed": due != decided,
        "withheld": [{"subject": each.subject, "date": each.date, "cause": each.cause} for each in work.withheld],
        "last_decided": decided or (previous.manifest["last_decided"] if previous else None),
        "has_held": bool(book.shares.any() or had_held),
        "equity": book.equity,
        "turnover": float(0.5 * np.nansum(np.abs(job.opening.worth(work.trades.shares))) / job.opening.equity),
        "costs": work.trades.costs,
        "blocked": json.loads(work.trades.blocked.to_json(orient="records")),
        "notes": job.notes,
        "versions": versions(),
    }


def _message(job: Rebalance, work: Work, count: int, trade_date: pd.Timestamp) -> str:
    # A stop that was met is filled at the first price that there is.
    at_open = job.fill == "next_open" or (count and work.agenda.bar is None and "open" in job.panel)
    when = f"the {'open' if at_open else 'close'} of {trade_date:%Y-%m-%d}"
    if work.withheld:
        return f"Only exits were ordered ({count:,}) for {when}, and the rest is withheld. {explain(work.withheld)}"
    if count:
        return f"{count:,} order{'s' * (count > 1)} for {when}."
    if work.agenda.bar is None:
        return f"No rebalance is due, so there are no orders for {when}."
    return f"No orders for {when}: {'nothing can or need be traded' if work.rebalances else 'the rule holds'}."
