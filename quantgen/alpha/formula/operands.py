"""What a program reads from a panel: fields, the clock, and the symbols that it names."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.alpha.formula.operators import OPERATORS
from quantgen.alpha.formula.own_bars import OwnBars, own_bars_in
from quantgen.alpha.formula.program import CLOCK_FIELDS, Program
from quantgen.core.jit import readonly
from quantgen.data import Panel
from quantgen.data.panel import last_moments
from quantgen.data.sectors import classifications, group_codes
from quantgen.errors import listing, suggestion, warn

TYPICAL_PRICE_NOTE = "The panel has no vwap, so the typical price (high + low + close) / 3 stands in for it."
_LONGEST_HOLIDAY = pd.Timedelta(days=10)  # as China's New Year, or Japan's Golden Week in 2019


class Operands(NamedTuple):
    """All that a program runs on.

    Attributes:
        fields: arrays of `shape`, which is dates x symbols.
        labels: the fields that are groups, even where no two symbols share a value.
        symbols: for each one that is named, its column, and for each bar the row to read there, or -1.
        bars: the bars that operators along time count, or None for all.
    """

    fields: Mapping[str, np.ndarray]
    shape: tuple[int, int]
    labels: Collection[str]
    symbols: Mapping[str, tuple[int, np.ndarray]]
    bars: OwnBars | None

    def strip(self, columns: slice) -> "Operands":
        """Those of some symbols, for a program that crosses none."""
        if (width := len(range(self.shape[1])[columns])) == self.shape[1]:
            return self
        fields = {name: readonly(values[:, columns]) for name, values in self.fields.items()}
        bars = self.bars and own_bars_in(fields["close"] if "close" in fields else self.bars.close[:, columns])
        return Operands(fields, (self.shape[0], width), self.labels, {}, bars)


def read_operands(program: Program, panel: Panel, bars: OwnBars | None) -> Operands:
    """The program's operands, for windows that count `bars`.

    Raises:
        FormulaError: the panel lacks a field or a symbol that the program names.
    """
    symbols = {name: _read_symbol(program, panel, name) for name in program.symbols}
    return Operands(read_fields(program, panel), panel.shape, classifications(panel), symbols, bars)


def read_fields(program: Program, panel: Panel) -> dict[str, np.ndarray]:
    """The fields that the program reads, as arrays of dates x symbols."""
    fields = {}
    for name in program.fields:
        values = _read_field(panel, name)
        if values is None:
            place = program.places[name]
            raise place.error(_missing(panel, name, place.names))
        fields[name] = values
    return fields


def _read_field(panel: Panel, name: str) -> np.ndarray | None:
    """A field, else a reference, else the stand-in for `vwap`, a classification's codes or the clock; else None."""
    if name in panel:
        return panel.array(name)
    if name in panel.references:
        return _for_all(panel.references[name], panel)
    if name == "vwap" and "high" in panel and "low" in panel:
        warn(TYPICAL_PRICE_NOTE)
        return readonly((panel.array("high") + panel.array("low") + panel.array("close")) / 3)
    if name in classifications(panel):
        codes = group_codes(panel, name)[0]
        return readonly(np.where(codes < 0, np.nan, codes))
    if name == "day_of_week":
        return _for_all(last_moments(panel).day_of_week, panel)
    if name == "time_of_day" and panel.dates.tz is not None:
        ends = panel.ends
        # Summed as one would type it, so that 09:35 equals 9 + 35 / 60 to the bit.
        hours = ends.hour + ends.minute / 60 + (ends.second + ends.microsecond / 1e6) / 3600
        return _for_all(hours.where(hours > 0, 24.0), panel)
    return None


def _for_all(values: pd.Series | pd.Index, panel: Panel) -> np.ndarray:
    return readonly(np.broadcast_to(values.to_numpy(float)[:, None], panel.shape))


def _read_symbol(program: Program, panel: Panel, name: str) -> tuple[int, np.ndarray]:
    if name not in panel.symbols:
        advice = suggestion(name, panel.symbols)
        if name in panel.references:
            advice = f" It is a reference, which is read as field({name!r})."
        message = f"The panel has no symbol {name!r}.{advice} It has: {listing(panel.symbols)}."
        raise program.symbol_places[name].error(message)
    column, dates = panel.symbols.get_loc(name), panel.dates
    latest = np.maximum.accumulate(np.where(np.isnan(panel.array("close")[:, column]), -1, np.arange(len(dates))))
    return column, np.where(dates - dates[latest] <= _LONGEST_HOLIDAY, latest, -1)


def _missing(panel: Panel, name: str, lines: tuple[str, ...]) -> str:
    if name == "sector":
        return "The panel has no sectors. Attach them with qg.load(..., sectors=...)."
    if name == "time_of_day":
        return "time_of_day needs intraday bars, whose times have a zone, and this panel's are daily or longer."
    if name in OPERATORS:
        return f"The panel has no field {name!r}. The operator is called as {OPERATORS[name].signature}."
    if name in panel.symbols:
        return f"The panel has no field {name!r}. That symbol's close is symbol({name!r})."
    known = [*panel.fields, *map(str, panel.references.columns), *classifications(panel)]
    nearest = suggestion(name, [*known, *lines, *CLOCK_FIELDS])
    return f"The panel has no field {name!r}.{nearest} It has: {listing(known, 20)}."
