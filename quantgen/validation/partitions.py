"""Domains to generalise between: separate panels, or groups of one panel's symbols."""

import hashlib
from collections.abc import Mapping
from typing import TypeAlias

import pandas as pd

from quantgen.data import Panel
from quantgen.data.panel import adopt
from quantgen.errors import DataError, InputError, check_choice, check_number, listing
from quantgen.models.domains import as_domains

Grouping: TypeAlias = str | int | Mapping[str, str] | pd.Series


def domains_of(data: Mapping[str, Panel] | Panel, by: Grouping | None) -> tuple[dict[str, Panel], list[str]]:
    """Panels by name, and notes on what was left out."""
    panels = as_domains(data)
    if not isinstance(data, Panel):
        if by is not None:
            raise InputError("by= divides one panel. A dict of panels is already a set of domains.")
        return panels, []
    groups = _groups(data, "sector" if by is None else by)
    members = {str(name): list(symbols) for name, symbols in groups.dropna().groupby(groups).groups.items()}
    kept = {name: data.select(symbols) for name, symbols in members.items() if len(symbols) > 1}
    if not kept:
        raise DataError(f"No group has two or more of the panel's symbols ({listing(data.symbols)}) to rank.")
    left_out = data.symbols.difference([symbol for name in kept for symbol in members[name]])
    return kept, [f"Left out, with no group or alone in theirs: {listing(left_out)}."] if len(left_out) else []


def with_common_fields(panels: Mapping[str, Panel]) -> tuple[dict[str, Panel], list[str]]:
    """The panels with only the fields that all have, so that any model can score any of them; and the others' names."""
    fields = [set(panel.fields) for panel in panels.values()]
    dropped = sorted(set.union(*fields) - set.intersection(*fields))

    def without(by_field: Mapping) -> dict:
        return {name: values for name, values in by_field.items() if name not in dropped}

    return {name: adopt(p, without(p._arrays), without(p._computed)) for name, p in panels.items()}, dropped


def _groups(panel: Panel, by: Grouping) -> pd.Series:
    if isinstance(by, Mapping | pd.Series):
        return pd.Series(by).rename(index=str).reindex(panel.symbols)
    if isinstance(by, str):
        check_choice("by", by, ["sector"])
        if panel.sectors is None:
            raise DataError(
                "The panel has no sectors to divide it by. Attach them with qg.load(..., sectors=...), "
                "or pass by=3 for random groups of symbols, or pass a dict of panels."
            )
        return panel.sectors
    check_number("by", by, at_least=2, at_most=max(2, panel.shape[1] // 2), whole=True)
    # Hashing the names shuffles them alike on every run and in any column order.
    shuffled = sorted(panel.symbols, key=lambda symbol: hashlib.sha256(symbol.encode()).digest())
    groups = {symbol: f"group {place % by + 1:0{len(str(by))}}" for place, symbol in enumerate(shuffled)}
    return pd.Series(groups).reindex(panel.symbols)
