"""A user's own table of a book's levels, a row for each snapshot."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from quantgen.book.events import Findings, Instrument, Places, check_chosen, chosen, zoned
from quantgen.book.feeds import clocks, columns, generic
from quantgen.book.kernels.state import NIGHT
from quantgen.book.snapshots import LEVEL_FIELDS, TRADE_COLUMNS, book_numbers, crossings, level_columns, levels_in
from quantgen.errors import DataError, listing
from quantgen.tables import Table
from quantgen.tables.headers import key, multiplier, role_of

_NAMES = {
    "time": generic.NAMES["time"].removesuffix(" date") + " updatetime 时间",
    "day": clocks.DAY_NAMES,
    "seconds": "secs secondsaftermidnight",
    "milliseconds": "updatemillisec millisec",
    "symbol": generic.NAMES["symbol"] + " securityid stockid",
    "venue": generic.NAMES["venue"],
    "trade_price": "last lastprice lastpx 最新价 成交价",
    "trade_size": "volume vol totalvolume 成交量",
    "trade_value": "amount turnover 成交额",
    "signed_size": "",
    "halted": "",
    "complete": "",
}
_LEVEL = re.compile(
    r"(?:best|l(?:evel)?(?P<first>\d+))?(?P<side>bids?|asks?|offers?|buy|sell|b|a|s|申?买|申?卖)(?P<middle>\d*)"
    r"(?:(?P<size>sizes?|sz|s|volumes?|vol|v|quantity|qty|q|amount|shares|量)|prices?|prc|px|p|价)?(?P<last>\d*)"
)
_NUMERALS = str.maketrans({word: str(number) for number, word in enumerate("一二三四五六七八九十", 1)})
_FLAGS = {"true": 1, "1": 1, "false": 0, "0": 0}
_EVENING = 18
_FEWEST_RISES = 5  # with fewer, a volume that never falls may have done so by chance


def has_levels(table: Table) -> bool:
    """Whether a table's columns name a bid and an ask, and no side as events would."""
    if any(role_of(name, generic.NAMES) == "side" for name in table.names):
        return False
    return {"bid_price", "ask_price"} <= {field for field, _ in _named_levels(table)}


def table_snapshots(
    tables: list[Table], levels: int | None, symbols: list[str] | None, venue: object
) -> tuple[pd.DataFrame, Findings]:
    """The tables' rows in the columns of `replay`, then their other columns; and the faults in them."""
    frames = [_frame(replace(table, vocabulary=_NAMES), levels) for table in tables]
    _check_alike(tables, frames)
    if _overlap([frame for frame in frames if "time" in frame and not frame["symbol"].any()]):  # a file for each symbol
        frames = [frame.assign(symbol=table.name) for table, frame in zip(tables, frames, strict=True)]
    frame = pd.concat(frames, ignore_index=True).astype({"symbol": "category", "venue": "category"})
    files = np.repeat(np.arange(len(tables)), list(map(len, frames)))
    places = Places(tuple(table.file for table in tables), files, np.concatenate([table.rows for table in tables]))

    book = book_numbers(frame)
    firsts = frame[["symbol", "venue"]].iloc[np.unique(book, return_index=True)[1]]
    instruments = [Instrument(*names) for names in firsts.itertuples(index=False)]
    check_chosen(instruments, symbols, venue)
    wanted = chosen(instruments, symbols, venue)[book]
    timeless = frame["time"].isna().to_numpy() if "time" in frame else np.zeros(len(frame), bool)
    findings = Findings.at("unreadable row", places, np.flatnonzero(wanted & timeless))
    if not len(kept := np.flatnonzero(wanted & ~timeless)):
        raise DataError(f"{listing(places.files, 2)} has no rows whose time can be read.")
    if "time" in frame:
        kept = kept[_in_order(frame.take(kept), book[kept], places.take(kept, len(frame)))]
    frame, places, book = frame.take(kept).reset_index(drop=True), places.take(kept, len(frame)), book[kept]

    findings += Findings.at("unusable row", places, _blank_missing_levels(frame))
    best = (frame[name].to_numpy() for name in ("bid_price_0", "ask_price_0", "complete", "halted"))
    findings += Findings.at("crossed book", places, crossings(book, *best))
    names = {name: frame[name].cat.remove_unused_categories() for name in ("symbol", "venue")}
    return _with_trades(frame, book).assign(**names), findings


def _in_order(frame: pd.DataFrame, book: np.ndarray, places: Places) -> np.ndarray:
    """The positions of the rows by time. Each row stands alone, so any order will do, if the times are right."""
    time = frame["time"]
    steps, dates = time.groupby(book).diff(), time.dt.normalize()
    falls = (steps < pd.Timedelta(0)).to_numpy()
    overnight = (steps < -pd.Timedelta(NIGHT)) & (dates == dates.groupby(book).shift())
    if overnight.any() and (time - steps)[overnight].dt.hour.min() >= _EVENING and falls.mean() < 0.25:
        file, row = places.of(int(overnight.argmax()))
        raise DataError(
            f"{file}, row {row}: the time falls from the evening to the morning of one date, as when a night session "
            "bears the next trading day. Give each row its calendar date."
        )
    keys = pd.DataFrame({"book": book, "time": time.array}, frame.index)
    if keys.duplicated().mean() >= 1 / 3:
        for name in frame.columns[frame.columns.get_loc("complete") + 1 :]:
            if frame[name].nunique() <= time.nunique() and not keys.assign(other=frame[name]).duplicated().any():
                raise DataError(
                    f"{places.files[0]}: rows share their times, and {name!r} tells them apart. If it is the symbol or "
                    f"the time of day, say so: qg.data.File(source, columns={{{name!r}: 'symbol'}})."
                )
        if (time == dates).all():
            raise DataError(f"{places.files[0]} has dates, and no known time of day. Name that column 'time'.")
    return time.argsort(kind="stable").to_numpy() if falls.any() else np.arange(len(frame))


def _named_levels(table: Table) -> dict[tuple[str, int], list[int]]:
    """The columns that name each field at each number, which is -1 for a column without one."""
    named: dict[tuple[str, int], list[int]] = {}
    for column, name in enumerate(table.names):
        spelled = key(re.sub(r"\(.*?\)", "", name)).translate(_NUMERALS)
        if len(spelled) > 1 and (found := _LEVEL.fullmatch(spelled)):
            field = f"{'bid' if re.match('b|申?买', found['side']) else 'ask'}_{'size' if found['size'] else 'price'}"
            named.setdefault((field, int(found["first"] or found["middle"] or found["last"] or -1)), []).append(column)
    return named


def _level_positions(table: Table) -> list[int]:
    """The columns of each level's four fields, best first. The file may count its levels from 0 or from 1."""
    named = _named_levels(table)
    numbers = sorted({number for _, number in named})
    numbers = [number for number in numbers if number >= 0] or [-1]
    positions = []
    for number in range(min(numbers[0], 1), numbers[-1] + 1):
        for field in LEVEL_FIELDS:
            found = named.get((field, number), [])
            if len(found) != 1:
                what = field.replace("_", " ") + f" of level {number}" * (number >= 0)
                have = (
                    f"{listing(repr(table.names[each]) for each in found)} could each be" if found else "no column is"
                )
                raise DataError(
                    f"{table.file}: {have} the {what}. Name the columns as in qg.data.File(source, "
                    f"columns={{'its name': '{field}{f'_{number}' * (number >= 0)}'}}), where None leaves one out."
                )
            positions += found
    return positions


def _frame(table: Table, levels: int | None) -> pd.DataFrame:
    roles, positions, count = table.roles(), _level_positions(table), len(table.rows)
    spare = [at for at in range(len(table.names)) if at not in positions and table.kind(at) == "clock"]
    if len(spare) == 1 and not {"time", "seconds"} & set(roles):
        roles["time"] = spare[0]

    def numbers(position: int | None) -> np.ndarray:
        return (
            np.full(count, np.nan) if position is None else table.numbers(position) * multiplier(table.names[position])
        )

    def flags(role: str, usual: bool) -> np.ndarray:
        return columns.coded(table.columns[roles[role]], _FLAGS, usual) > 0 if role in roles else np.full(count, usual)

    cells: dict[str, object] = {} if (time := _times(table, roles)) is None else {"time": zoned(*time)}
    if time is not None and "milliseconds" in roles:
        cells["time"] = zoned(*time) + pd.to_timedelta(np.nan_to_num(numbers(roles["milliseconds"])), "ms")
    for role in ("symbol", "venue"):
        cells[role] = pd.Series(table.symbols(roles[role]), dtype="str").fillna("") if role in roles else ""
    cells |= zip(level_columns(levels or len(positions) // 4), map(numbers, positions), strict=False)
    cells |= {role: numbers(roles.get(role)) for role in (*TRADE_COLUMNS, "trade_value")}
    cells |= {"halted": flags("halted", False), "complete": flags("complete", True)}
    for position in sorted(set(range(len(table.names))) - {*positions, *roles.values()}):
        if (name := table.names[position]) and name not in cells:
            is_number = table.kind(position) == "number"
            cells[name] = table.numbers(position) if is_number else table.columns[position].to_pandas()
    return pd.DataFrame(cells)


def _times(table: Table, roles: dict[str, int]) -> tuple[np.ndarray, str] | None:
    day, time = roles.get("day"), roles.get("time")
    if time is None and "seconds" in roles:
        if day is None:
            raise table.lacks("day")
        return clocks.stamps_on_days(table, day, roles["seconds"], seconds=True)
    if time is None:
        return None if day is None else clocks.stamps(table, day)
    is_clock = clocks.may_be_clock(table, time)
    if is_clock and day is not None:
        return clocks.stamps_on_days(table, day, time, seconds=False)
    if is_clock and table.kind(time) == "number":
        raise DataError(
            f"{table.file}: {table.names[time]!r} holds numbers such as {table.cell(time, 0)}, which are no dates, and "
            "no column has the day. Add one, or convert the times with pd.to_datetime."
        )
    return clocks.stamps(table, time)


def _check_alike(tables: list[Table], frames: list[pd.DataFrame]) -> None:
    clocks_in = [f"times in {frame['time'].dt.tz}" if "time" in frame else "no times" for frame in frames]
    for table, clock in zip(tables, clocks_in, strict=True):
        if clock != clocks_in[0]:
            raise DataError(f"{tables[0].file} has {clocks_in[0]}, and {table.file} {clock}. Read them one at a time.")


def _overlap(frames: list[pd.DataFrame]) -> bool:
    spans = sorted((frame["time"].min(), frame["time"].max()) for frame in frames)
    return any(later[0] < earlier[1] for earlier, later in itertools.pairwise(spans))


def _blank_missing_levels(frame: pd.DataFrame) -> np.ndarray:
    """Give NaN and 0 to each level without a price or a size, or out of order. Returns the rows at fault."""
    names, wrong = level_columns(levels_in(frame)), np.zeros(len(frame), bool)
    worst = {"bid": np.full(len(frame), np.inf), "ask": np.full(len(frame), np.inf)}
    for price, size in zip(names[::2], names[1::2], strict=True):
        rank = frame[price].to_numpy() * (1 if price.startswith("bid") else -1)
        held = (frame[size] > 0) & (rank < worst[price[:3]])
        worst[price[:3]] = np.where(held, rank, worst[price[:3]])
        wrong |= (frame[size] < 0) | ((frame[size] > 0) & ~held) | ((frame[price] > 0) & frame[size].isna())
        frame[price], frame[size] = frame[price].where(held), frame[size].where(held, 0.0)
    return np.flatnonzero(wrong)


def _with_trades(frame: pd.DataFrame, book: np.ndarray) -> pd.DataFrame:
    """What traded since each book's row before, from a size or else a value, and either as a day's running total."""
    value, price = frame.pop("trade_value"), frame["trade_price"]
    by_value = frame["trade_size"].isna().all()
    traded = value if by_value else frame["trade_size"]
    steps = traded.groupby([book, frame["time"].dt.normalize()] if "time" in frame else book).diff()
    if (steps > 0).sum() >= _FEWEST_RISES and (steps < 0).sum() <= (steps > 0).sum() / 100:
        traded = steps
    size = (traded / price if by_value else traded).where(lambda size: np.isfinite(size) & (size > 0), 0.0)
    return frame.assign(trade_price=price.where(size > 0), trade_size=size, signed_size=frame["signed_size"].fillna(0))
