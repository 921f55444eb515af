"""A Panel whose fields lie in files, and the ways to work through any panel a part at a time.

Such a panel is an ordinary one to whatever reads it, so code that knows nothing of this gives the right result, in as
much memory as it takes. What looks along each symbol's history goes `by_symbols`, and so carries nothing from part to
part. What looks across a date's symbols goes `by_dates`. For a panel in memory there is one part.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from quantgen.core.jit import readonly
from quantgen.core.scalars import gap_returns
from quantgen.core.scratch import Scratch, Tiles
from quantgen.data.likely_splits import LIKELY_SPLIT, PRICE_SPIKE
from quantgen.data.panel import Panel, adopt, mixes_markets

_KEY = "on disk"


class Disk(NamedTuple):
    """A panel's fields and members a second time, as strips of symbols. Its first bar is their row `first`."""

    scratch: Scratch
    strips: list[slice]
    fields: dict[str, Tiles]
    members: Tiles | None
    first: int = 0


class DiskPanel(Panel):
    """It has the `dates`, the `symbols`, what is on `disk`, and the other options of a Panel."""

    def __init__(
        self, dates: pd.DatetimeIndex, symbols: pd.Index, disk: Disk, sectors: pd.Series | None, **options: Any
    ) -> None:
        super().__init__({"close": pd.DataFrame(1.0, dates, symbols[:1])}, **options)
        self._symbols = pd.Index(symbols, name="symbol")
        self._sectors = None if sectors is None else sectors.rename("sector").reindex(self._symbols)
        self._members = None if disk.members is None else readonly(disk.members.joined())
        self.arrays = {name: readonly(tiles.joined()) for name, tiles in disk.fields.items()}

    def __getstate__(self) -> dict[str, Any]:
        """The files stay in this process. Another gets the fields, in memory."""
        return self.__dict__ | {"memo": {}}

    def array(self, field: str) -> np.ndarray:
        if (disk := disk_of(self)) is not None and isinstance(field, str) and field not in self.arrays:
            if field in self.computed and f"array:{field}" not in self.memo:
                self.memo[f"array:{field}"] = by_symbols(self, lambda strip: strip.array(field))
            elif field == "returns" and field not in self.memo:
                disk.fields[field] = tiled(self, lambda strip: strip.array(field))
                self.memo[field] = readonly(disk.fields[field].joined())
        return super().array(field)

    def cut(self, rows: slice, columns: np.ndarray | slice = slice(None)) -> Panel:
        part, disk = super().cut(rows, columns), disk_of(self)
        first, _, step = rows.indices(len(self.dates))
        if disk is not None and isinstance(columns, slice) and columns == slice(None) and step == 1:
            kept_on(part, disk._replace(fields=dict(disk.fields), first=disk.first + first))
        return part

    def strips(self) -> Iterator[tuple[slice, Panel]]:
        """The columns of each strip, and the panel of those symbols. It reads a field when that is first used."""
        suspects = self._issues[self._issues["kind"].isin([LIKELY_SPLIT, PRICE_SPIKE])]  # the rest is slow to cut
        disk, bare = self.memo[_KEY], cast(DiskPanel, adopt(self, {}, self.computed).amended(issues=suspects))
        bare._members, rows = None, slice(disk.first, disk.first + len(self.dates))  # noqa: SLF001
        shared = {"days": self.days, "periods_per_year": self.periods_per_year, "mixes_markets": mixes_markets(self)}
        for columns in disk.strips:
            strip = bare.cut(slice(None), columns)
            strip.arrays = cast(dict, _Unread({name: disk.fields[name] for name in self.arrays}, columns, rows))
            strip._members = disk.members and readonly(disk.members.strip(columns, rows))  # noqa: SLF001
            strip.memo |= shared
            yield columns, strip
            disk.scratch.release()


class _Unread(Mapping[str, np.ndarray]):
    def __init__(self, fields: dict[str, Tiles], columns: slice, rows: slice) -> None:
        self._fields, self._place, self._read = fields, (columns, rows), dict[str, np.ndarray]()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._read:
            self._read[name] = readonly(self._fields[name].strip(*self._place))
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)


def disk_of(panel: Panel) -> Disk | None:
    """Its strips, or None in memory. A panel that is made from it with other fields or symbols has none."""
    return panel.memo.get(_KEY)


def kept_on(panel: Panel, disk: Disk) -> Panel:
    """The same panel, from now on worked through these strips of its fields."""
    panel.memo[_KEY] = disk
    return panel


def strips_of(panel: Panel) -> Iterable[tuple[slice, Panel]]:
    """Runs of columns, with the panel of each."""
    return cast(DiskPanel, panel).strips() if disk_of(panel) else [(slice(0, panel.shape[1]), panel)]


def blocks_of(panel: Panel) -> Iterable[slice]:
    """Runs of rows."""
    disk = disk_of(panel)
    return disk.scratch.blocks(0, *panel.shape) if disk else [slice(0, panel.shape[0])]


def among_blocks(panel: Panel, bars: np.ndarray) -> Iterator[slice]:
    """The places among these increasing bars of those in each block that has any."""
    for rows in blocks_of(panel):
        first, stop = bars.searchsorted([rows.start, rows.stop]).tolist()
        if first < stop:
            yield slice(first, stop)


def zeros(panel: Panel, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ndarray:
    """A writable array that is kept where the panel is."""
    return disk.scratch.zeros(shape, dtype) if (disk := disk_of(panel)) else np.zeros(shape, dtype)


def by_dates(panel: Panel, work: Callable[[slice], np.ndarray]) -> np.ndarray:
    """What `work` gives for all rows, if it looks at each alone."""
    return by_rows(panel, len(panel.dates), work)


def by_rows(panel: Panel, count: int, work: Callable[[slice], np.ndarray]) -> np.ndarray:
    """Likewise for a table of `count` rows that is as wide as the panel."""
    if (disk := disk_of(panel)) is None or not count:
        return work(slice(0, count))
    return disk.scratch.stacked(map(work, disk.scratch.blocks(0, count, panel.shape[1])))


def by_symbols(panel: Panel, work: Callable[[Panel], np.ndarray]) -> np.ndarray:
    """`work(panel)`, dates x symbols and read-only, if it looks at each symbol alone."""
    return readonly(tiled(panel, work).joined() if disk_of(panel) else work(panel))


def tiled(panel: Panel, work: Callable[[Panel], np.ndarray]) -> Tiles:
    """The same for a panel on disk, still in strips."""
    disk, tiles = panel.memo[_KEY], None
    for columns, strip in strips_of(panel):
        values = work(strip)
        tiles = tiles or Tiles(disk.scratch, len(values), disk.strips, values.dtype)
        tiles.put_strip(columns, values)
    return cast(Tiles, tiles)


def gathered(scratch: Scratch, strips: list[slice], parts: Iterable[Mapping[str, np.ndarray]]) -> dict[str, Tiles]:
    """Fields from those of each strip. A strip may lack the two that follow from its closes."""
    fields: dict[str, Tiles] = {}
    names = []
    for columns, arrays in zip(strips, parts, strict=True):
        names.append(set(arrays))
        for name, values in arrays.items():
            fields[name] = fields.get(name) or Tiles(scratch, len(values), strips)
            fields[name].put_strip(columns, values)
    for columns, known in zip(strips, names, strict=True):
        for name in fields.keys() - known:
            close = fields["close"].strip(columns)
            fields[name].put_strip(columns, gap_returns(close) if name == "returns" else close)
    return fields


def with_fields(panel: Panel, work: Callable[[slice, Panel], Mapping[str, np.ndarray]]) -> Panel:
    """The panel with the fields that `work` makes of each strip's columns and panel."""
    parts = (work(columns, strip) for columns, strip in strips_of(panel))
    if (disk := disk_of(panel)) is None:
        return adopt(panel, next(parts), panel.computed)
    fields, members = gathered(disk.scratch, disk.strips, parts), disk.members
    if members is not None and disk.first:
        members = tiled(panel, lambda strip: cast(pd.DataFrame, strip.universe).to_numpy())
    other = adopt(panel, {name: tiles.joined() for name, tiles in fields.items()}, panel.computed)
    return kept_on(other, Disk(disk.scratch, disk.strips, fields, members))
