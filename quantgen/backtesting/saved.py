"""A backtest's folder: writing it, and opening it again. `result` is a `BacktestResult` throughout."""

import io
import json
import math
import zipfile
from collections.abc import Callable, Mapping
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from quantgen import storage
from quantgen.backtesting import attribution
from quantgen.backtesting.summary import excess_returns, is_relative
from quantgen.backtesting.verdict import headline, scope
from quantgen.core.display import Result, View
from quantgen.errors import DataError, check_choice, suggestion

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

SUMMARY_VERSION = 1
_ARCHIVE, _FACTS = "tables.zip", "facts.json"
_SERIES = "equity growth returns drawdown cash benchmark benchmark_growth active_drawdown turnover interest margin"
_TABLES = "exposure costs flows choices orders fills blocked trades fallbacks frozen"
_BY_SYMBOL = ("targets", "positions", "weights")
_DIAGNOSTICS = ("cost_sensitivity", "delay_sensitivity", "capacity")
_NEED_PRICES = ("break_even_bps", "explain", "regress", "save", "to_vectorbt")
_DAMAGE = (OSError, ValueError, KeyError, TypeError, IndexError, zipfile.BadZipFile, pa.ArrowException)


def write_folder(result: Any, folder: Path, report: str, analyses: Mapping[str, pd.DataFrame]) -> None:
    """Write a result's files. `analyses` are the tables that were worked out for its report."""
    summary = {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in result.summary().items()
    }
    document = {"format_version": SUMMARY_VERSION, "name": result.setup.title} | summary
    curves = pd.concat([result.equity, result.benchmark.rename("benchmark"), result.cash, result.drawdown], axis=1)
    flows = result.flows.assign(margin=result.margin)
    files = {
        "equity.csv": curves.join(flows.loc[:, flows.any()]).reset_index(),
        **{f"{name}.csv": getattr(result, name) for name in ("fills", "blocked", "trades")},
        # A folder without an archive is an earlier release's, which wrote no orders.csv: one there is the user's.
        **({"orders.csv": None} if (folder / _ARCHIVE).exists() else {}),
        **({"orders.csv": result.orders} if len(result.orders) else {}),
        _ARCHIVE: _archive(result, analyses, document),
        "report.html": report,
        "summary.json": json.dumps(document, indent=2, ensure_ascii=False) + "\n",
    }
    storage.write_results(folder, "backtest", files)


def _archive(result: Any, analyses: Mapping[str, pd.DataFrame], summary: dict[str, Any]) -> bytes:
    setup, run = result.setup, result.run
    tables = {name: getattr(result, name).to_frame() for name in _SERIES.split()}
    tables |= {name: getattr(result, name) for name in _TABLES.split()} | dict(analyses)
    tables["excess"] = pd.DataFrame({"excess": excess_returns(setup, run)}, result.returns.index)
    choices, p_value = tables["choices"], result.p_value
    tables["choices"] = choices.astype(dict.fromkeys(choices.columns[choices.dtypes == "O"], str))
    if setup.panel.sectors is not None:
        tables["sector_exposure"] = result.sector_exposure
    # One long column each: Parquet is slow with thousands of them.
    tables |= {name: pd.DataFrame({name: getattr(result, name).to_numpy().ravel()}, copy=False) for name in _BY_SYMBOL}
    tables |= {
        "decided": result.targets.iloc[:, :0].reset_index(),
        "symbols": setup.panel.symbols.to_frame(index=False),
    }
    facts = {
        "summary": summary,
        "verdict": result.verdict,
        "p_value": p_value if math.isfinite(p_value) else None,
        "notes": result.notes,
        "assumptions": setup.assumptions(),
        "currency": setup.panel.currency,
        "periods_per_year": setup.panel.periods_per_year,
        "relative": bool(is_relative(setup, run)),
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        # A ZipInfo has no time of writing, so the same run gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_FACTS), json.dumps(facts))
        for name, table in tables.items():
            words = [column for column, kind in table.dtypes.items() if kind != np.float64]
            archive.writestr(zipfile.ZipInfo(f"{name}.parquet"), table.to_parquet(use_dictionary=words))
    return content.getvalue()


class _NotSavedError(DataError, AttributeError):
    pass


class SavedBacktest(Result):
    """What `qg.load_backtest` returns: a `BacktestResult`'s tables, summary, notes and chart, under the same names.

    The prices are not saved, so `attribution` and the sensitivities give the tables of the report, and take no values
    of your own.

    Attributes:
        name: the strategy's title.
        verdict, p_value, notes: as they were when it was saved.
        assumptions: what was backtested, in words by topic.
    """

    def __init__(
        self, folder: Path, summary: pd.Series, facts: Mapping[str, Any], tables: Mapping[str, Callable[[], Any]]
    ) -> None:
        self._folder, self._summary, self._facts, self._tables = folder, summary, facts, tables
        self.name = str(summary.name)
        self.verdict: str = facts["verdict"]
        self.notes: tuple[str, ...] = tuple(facts["notes"])
        self.assumptions: dict[str, str] = facts["assumptions"]
        self.periods_per_year: float = facts["periods_per_year"]
        self.p_value: float = math.nan if facts.get("p_value") is None else facts["p_value"]
        self.ruined = bool(summary["ruined"])

    def summary(self) -> pd.Series:
        """The key figures, then the dates, fills, costs and caveats behind them. An infinite figure is NaN."""
        return self._summary.copy()

    def trade_summary(self) -> pd.Series:
        """Count, win rate, mean returns and holding time of the closed round trips."""
        return attribution.trade_figures(self.trades)

    def attribution(self, by: str = "sector") -> pd.DataFrame:
        """Profit after costs and mean exposure, by "sector", "leg", "symbol" or "currency"."""
        check_choice("by", by, ("sector", "leg", "symbol", "currency"))
        return self._table(f"profit_by_{by}")

    def plot(self) -> "Figure":
        """Equity against the benchmark, over the drawdown."""
        from quantgen.backtesting.plots import overview

        return overview(self.equity, self.benchmark, self.drawdown, self.name, self.notes)

    def view(self) -> View:
        figures = headline(self._summary, self._facts["currency"], relative=self._facts["relative"])
        return View(f"{self.name}\n{scope(self._summary)}", figures, self.notes, self.verdict, self.plot)

    def __getattr__(self, name: str) -> Any:
        if name in _DIAGNOSTICS:
            return lambda: self._table(name)
        if name in (*_SERIES.split(), *_TABLES.split(), *_BY_SYMBOL, "sector_exposure", "excess"):
            return self._table(name)
        reason = (
            " It needs the prices: run the backtest again." if name in _NEED_PRICES else suggestion(name, dir(self))
        )
        raise AttributeError(f"A saved backtest has no {name}.{reason}")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_SERIES.split(), *_TABLES.split(), *_BY_SYMBOL, *_DIAGNOSTICS]

    def _table(self, name: str) -> Any:
        if name not in self._tables:
            raise _NotSavedError(f"{self._folder} has no {name}: its data gave none, or an earlier release saved it.")
        try:
            return self._tables[name]().copy()
        except _DAMAGE as error:
            raise _damaged(self._folder, error) from error


def load_backtest(path: str | PathLike[str]) -> SavedBacktest:
    """Open the folder that `BacktestResult.save` or `quantgen backtest` wrote. The path of its report will do too.

    A folder without tables.zip gives what its CSVs hold: the curves, fills, blocked orders and trades.
    """
    folder = storage.as_path(path, "A backtest's folder")
    folder = folder.parent if folder.is_file() else folder
    if not (file := folder / "summary.json").is_file():
        near = suggestion(folder.name, (each.parent.name for each in folder.parent.glob("*/summary.json")))
        raise DataError(f"{folder.absolute()} is not a saved backtest: it has no summary.json.{near}")
    try:
        document = json.loads(file.read_bytes())
        if "final_equity" not in document:
            raise DataError(f"{file} does not describe a backtest.")
        storage.check_version(file, document["format_version"], SUMMARY_VERSION)
        figures = {key: math.nan if value is None else value for key, value in document.items()}
        summary = pd.Series(figures, dtype=object, name=document["name"]).drop(["format_version", "name"])
        facts, tables = _from_archive(folder) if (folder / _ARCHIVE).exists() else ({}, {})
        if facts.get("summary") != document:  # an earlier release that saves here leaves the archive behind
            facts, tables = _from_csvs(folder, summary)
        return SavedBacktest(folder, summary, facts, tables)
    except DataError:
        raise
    except _DAMAGE as error:
        raise _damaged(folder, error) from error


def _from_archive(folder: Path) -> tuple[dict[str, Any], dict[str, Callable[[], Any]]]:
    """Its bytes are read now, so that a later save to the folder changes nothing. A table is parsed when asked for."""
    archive = zipfile.ZipFile(io.BytesIO((folder / _ARCHIVE).read_bytes()))

    @cache
    def table(name: str) -> Any:
        stored = pd.read_parquet(io.BytesIO(archive.read(f"{name}.parquet")))
        if name in _BY_SYMBOL:
            dates = pd.Index(table("decided").iloc[:, 0]) if name == "targets" else table("equity").index
            symbols = pd.Index(table("symbols").iloc[:, 0])
            return pd.DataFrame(stored.to_numpy().reshape(len(dates), len(symbols)), dates, symbols)
        return stored.iloc[:, 0] if name in (*_SERIES.split(), "excess") else stored

    names = [name.removesuffix(".parquet") for name in archive.namelist() if name != _FACTS]
    return json.loads(archive.read(_FACTS)), {name: partial(table, name) for name in names}


def _from_csvs(folder: Path, summary: pd.Series) -> tuple[dict[str, Any], dict[str, Callable[[], Any]]]:
    zone = pd.Timestamp(summary["start"]).tz  # a CSV has offsets, and no zone's name

    def read(name: str) -> pd.DataFrame:
        options: dict[str, Any] = {"keep_default_na": False, "na_values": ""}
        table = pd.read_csv(folder / f"{name}.csv", dtype={"symbol": "str"}, **options)
        for column in table.columns[table.columns.str.endswith("date")]:
            times = pd.to_datetime(table[column], format="ISO8601", utc=zone is not None)
            table[column] = times.dt.tz_convert(zone) if zone else times
        return table.assign(symbol=storage.unescaped(table["symbol"])) if "symbol" in table else table

    curves = read("equity").set_index("date")
    equity, capital = curves["equity"], curves["benchmark"].iloc[0]
    returns = equity.iloc[1:] / np.r_[capital, equity.iloc[1:-1]][: len(equity) - 1] - 1
    years = (curves.index[-1] - curves.index[0]) / pd.Timedelta(days=365)
    per_year = len(returns) / years if years else math.nan
    tables = {name: curves[name] for name in ("equity", "cash", "drawdown")}
    tables |= {"benchmark": curves["benchmark"].rename(summary["benchmark"])}
    if "deposits" not in curves:  # whose time within a bar the file does not tell
        tables |= {"returns": returns.rename("returns"), "excess": returns - summary["risk_free"] / per_year}
    tables |= {name: read(name) for name in ("fills", "blocked", "trades")}
    facts: dict[str, Any] = {
        "verdict": f"It returned {summary['total_return']:z,.1%} in all after costs.",
        "notes": filter(None, [summary["notes"]]),
        "assumptions": {},
        "currency": None,
    }
    return facts | {"periods_per_year": per_year, "relative": False}, {name: each.copy for name, each in tables.items()}


def _damaged(folder: Path, error: Exception) -> DataError:
    return DataError(f"The backtest in {folder} is damaged ({error}). Run it and save it again.")
