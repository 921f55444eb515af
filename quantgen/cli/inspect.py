"""`quantgen inspect`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

from quantgen import storage
from quantgen.cli.data_options import takes_data_options
from quantgen.cli.options import PRICES
from quantgen.data import Panel, load
from quantgen.data.panel import describe_time
from quantgen.errors import QuantgenWarning


@takes_data_options
def inspect(
    path: Annotated[str, typer.Argument(help=PRICES)],
    *,
    limit: Annotated[int, typer.Option(min=0, help="Most symbols, and issues of each kind, to print.")] = 5,
    out: Annotated[Path | None, typer.Option(help="Folder for issues.csv, which has them all.")] = None,
    data_options: dict[str, Any],
) -> None:
    """Print what is read from prices, and all that was dropped, repaired or looks suspicious."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The data has", QuantgenWarning)
        panel = load(path, **data_options)
    if out is not None:
        storage.write_results(out.expanduser(), "inspection", {"issues.csv": panel.issues})
    sections = [[*repr(panel).split("\n"), *_attached(panel)], _symbols(panel, limit), _issues(panel.issues, limit)]
    print("\n\n".join("\n".join(map(_printable, lines)) for lines in sections))


def _attached(panel: Panel) -> list[str]:
    lines = [f"Bars a year: {panel.periods_per_year:,.0f}"]
    kinds = panel.instruments["kind"].value_counts()
    if list(kinds.index) != ["stock"]:
        lines.append(f"Instruments: {', '.join(f'{kind} ({count:,})' for kind, count in kinds.items())}")
    if len(panel.fx.columns):
        lines.append(f"Account in {panel.currency}, with rates for {', '.join(panel.fx.columns)}")
    for name, table in (("Rolls", panel.rolls), ("Funding payments", panel.funding)):
        lines += [f"{name}: {len(table):,}"] * bool(len(table))
    if panel.sectors is not None:
        lines.append(f"Sectors: {panel.sectors.nunique()}")
    if panel.universe is not None:
        lines.append(f"Members on the last bar: {panel.universe.iloc[-1].sum():,}")
    if len(panel.references.columns):
        lines.append(f"References: {', '.join(panel.references.columns)}")
    if len(panel.delistings):
        lines.append(f"Delistings: {len(panel.delistings):,}")
    return lines


def _symbols(panel: Panel, limit: int) -> list[str]:
    """The first and last bar of a few symbols, with prices as traded, to compare with the file."""
    shown = [name for name in ("raw_close", "close", "volume") if name in panel]
    rows = [["symbol", "bars", "date", *shown]]
    for column in panel.symbols.argsort()[:limit]:
        priced = np.flatnonzero(~np.isnan(panel.array("close")[:, column]))
        labels = [panel.symbols[column], f"{len(priced):,}"]
        if not len(priced):
            rows.append([*labels, *[""] * (len(shown) + 1)])
        for row in dict.fromkeys([*priced[:1], *priced[-1:]]):
            values = [f"{panel.array(name)[row, column]:.10g}" for name in shown]
            rows.append([*labels, describe_time(panel.dates[row]), *values])
            labels = ["", ""]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
    return lines + [f"and {len(panel.symbols) - limit:,} more symbols"] * (len(panel.symbols) > limit)


def _issues(issues: pd.DataFrame, limit: int) -> list[str]:
    if issues.empty:
        return ["No issues."]
    lines = [f"Issues: {len(issues):,}"]
    for (kind, action), group in issues.groupby(["kind", "action"], sort=False):
        lines.append(f"{kind} ({len(group):,}): {action}")
        for issue in group.head(limit).itertuples():
            parts = [
                issue.symbol,
                None if pd.isna(issue.date) else describe_time(issue.date),
                issue.detail,
                None if pd.isna(issue.file) else Path(issue.file).name,
                None if pd.isna(issue.row) else f"row {issue.row}",
            ]
            lines.append("  " + ", ".join(str(part) for part in parts if not pd.isna(part)))
    return lines


def _printable(line: str) -> str:
    """Text from a file, with whatever could steer a terminal spelled out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in line)
