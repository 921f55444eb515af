"""The table of rolls, and which bar of a future each one leads into."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from quantgen.data.bar_ends import usual_spacing
from quantgen.data.ingest.contracts import contract_names
from quantgen.data.ingest.stamps import stamped_rows, without_repeats
from quantgen.data.panel import ROLL_SIDES, describe_time
from quantgen.errors import DataError
from quantgen.tables import File, Table, read_tables
from quantgen.tables.headers import DATE, SYMBOL, TIME
from quantgen.tables.issues import Issues

_NAMES = {
    "date": f"rolldate rolldatetime rolltime {DATE}",
    "time": TIME,
    "symbol": f"{SYMBOL} root market",
    "from_contract": "oldcontract currentcontract contractfrom from old",
    "to_contract": "newcontract nextcontract contractto to new",
    "from_price": "oldprice pricefrom oldclose fromclose currentprice",
    "to_price": "newprice priceto newclose toclose nextprice",
}
_FORWARD = ("forward_contract", "forward", "close")
_FAR = 0.5  # of the last close: more than a roll's price differs from it in the same unit


def read_rolls(file: File, issues: Issues) -> pd.DataFrame:
    """Rolls with the columns symbol, time, clock and those of `ROLL_SIDES`. A contract that is not named is ""."""
    parts = [_records(table) for table in read_tables(file, _NAMES, issues, may_be_empty=True)]
    types = {"symbol": "str", "time": "datetime64[us]", "clock": "str", **ROLL_SIDES}
    rolls = pd.concat(parts or [pd.DataFrame()], ignore_index=True).reindex(columns=list(types)).astype(types)
    rolls = rolls.fillna({"from_contract": "", "to_contract": ""})
    return without_repeats(rolls, rolls[["symbol", "time", "from_contract"]], "rolls")


def in_sequence(rolls: pd.DataFrame) -> pd.DataFrame:
    """One symbol's rolls in order of time, and those of one time so that each starts where another has led."""
    if rolls["time"].is_unique:
        return rolls if rolls["time"].is_monotonic_increasing else rolls.sort_values("time")
    steps = pd.Series(0, rolls.index)
    for _, tied in rolls[rolls["time"].duplicated(keep=False)].groupby("time"):
        source, contracts = dict(zip(tied["to_contract"], tied["from_contract"], strict=True)), tied["from_contract"]
        for _ in range(len(tied)):
            contracts = contracts.map(source)
            steps[tied.index] += contracts.notna()
    return rolls.assign(step=steps).sort_values(["time", "step"], kind="stable").drop(columns="step")


def rolls_before(dates: pd.DatetimeIndex, rolls: pd.DataFrame) -> np.ndarray:
    """For each roll, how many of these bars are in the old contract or earlier. A bare day counts whole."""
    times = pd.DatetimeIndex(rolls["time"])
    if dates.tz is None:
        return dates.searchsorted(times, "right")
    whole_days = dates.tz_localize(None).normalize().searchsorted(times.tz_localize(None), "right")
    return np.where(rolls["whole_day"], whole_days, dates.searchsorted(times, "right"))


def placed_by_time(bars: pd.DataFrame, rolls: pd.DataFrame, issues: Issues) -> pd.DataFrame:
    """One symbol's rolls with `date`, where its bars name no contract. Those before the first bar are left out."""
    dates, close = pd.DatetimeIndex(bars["date"]), bars["close"].to_numpy()
    _check_chain(rolls.to_dict("records"))
    places, times = rolls_before(dates, rolls), pd.DatetimeIndex(rolls["time"])
    # The bar of the roll's own time is the old contract's, unless its close shows otherwise.
    last = np.maximum(places - 1, 0)
    old, new, before = (
        np.isclose(close[at], rolls[side], rtol=1e-6, atol=0)
        for at, side in ((last, "from_price"), (last, "to_price"), (np.maximum(last - 1, 0), "from_price"))
    )
    doubtful = (
        (dates[last] == (times if dates.tz else times.normalize())) & ~old & rolls["from_price"].notna().to_numpy()
    )
    within = doubtful & ~new & (dates[last] < times)
    detail = "the close is not the roll's from_price; a column contract would settle it"
    issues.add("roll within a bar", "took the close as the new contract's", detail, **_place(bars, last[within]))
    places = places - (within | (doubtful & (new | before)))
    rolls = rolls.assign(date=bars["date"].reset_index(drop=True).reindex(places).array)[places > 0]
    return _priced(bars, rolls, issues)


def placed_by_contract(bars: pd.DataFrame, rolls: pd.DataFrame, issues: Issues) -> pd.DataFrame:
    """One symbol's rolls with `date`: those that lead from each bar's contract to the next bar's, and those to come."""
    symbol, dates = bars["symbol"].iloc[0], pd.DatetimeIndex(bars["date"])
    codes, names = bars["contract"].factorize()
    labels, changes = names.to_numpy(object)[codes], np.flatnonzero(np.diff(codes))
    days, times = _days(dates), pd.DatetimeIndex(rolls["time"])
    # A roll's place is that of its time among the table's, and then the bars'.
    sides = zip(*(rolls[name].tolist() for name in ROLL_SIDES), strict=True)
    waiting = {place: dict(zip(ROLL_SIDES, own, strict=True), place=place) for place, own in enumerate(sides)}
    forward = [bars[name].array[changes].tolist() if name in bars else changes * np.nan for name in _FORWARD]
    # The date of a week's or a month's bar is not the day of its close.
    slack = np.timedelta64(round(spacing + 3) if (spacing := usual_spacing(pd.DatetimeIndex(days))) > 4 else 0, "D")
    roll_days = _days(times)
    spans = roll_days.searchsorted(days[changes] - slack), roll_days.searchsorted(days[changes + 1] + slack, "right")

    def named(roll: dict[str, Any]) -> dict[str, Any]:
        return roll | {"symbol": symbol, "time": times[roll["place"]]}

    placed = []
    for at, first, stop, coming, price, close in zip(changes, *spans, *forward, strict=True):
        held, wanted = labels[at], labels[at + 1]
        while held != wanted:
            near = (each for each in range(first, stop) if each in waiting)
            roll = waiting.pop(next((each for each in near if waiting[each]["from_contract"] in (held, "")), -1), None)
            quoted = held == labels[at] and coming == wanted and not np.isnan(price)
            if roll is None and not quoted:
                raise _unrolled(symbol, labels[at], wanted, held, dates[at : at + 2], [*map(named, waiting.values())])
            roll = roll or {"place": len(times) + at, "to_contract": "", "to_price": np.nan}
            roll |= {"bar": at + 1, "from_contract": held, "to_contract": roll["to_contract"] or wanted}
            if quoted and roll["to_contract"] == wanted and np.isnan(roll["to_price"]):
                roll |= {"from_price": close, "to_price": price}
            placed.append(roll)
            held = roll["to_contract"]
    held = labels[-1]
    for place, roll in waiting.items():
        if (day := roll_days[place]) >= days[-1] - slack and (roll["from_contract"] in (held, "") or not held):
            placed.append(roll | {"bar": -1, "from_contract": roll["from_contract"] or held})
            held = roll["to_contract"]
        elif day > days[0] + slack or (day == days[0] and roll["from_contract"] == labels[0]):
            then = held if day >= days[-1] else labels[days.searchsorted(day, "right")]
            raise DataError(f"{_described(named(roll))} does not fit its prices, which are of {then} then.")
    bar, places = (np.array([roll[name] for roll in placed], np.intp) for name in ("bar", "place"))
    table = {"date": dates.take(bar, fill_value=pd.NaT), "time": times.astype(dates.dtype).append(dates)[places]}
    table |= {name: pd.Series([roll[name] for roll in placed], dtype=kind) for name, kind in ROLL_SIDES.items()}
    return _priced(bars, pd.DataFrame({"symbol": pd.array([symbol] * len(bar), "str"), **table}), issues)


def _days(times: pd.DatetimeIndex) -> np.ndarray:
    return times.tz_localize(None).to_numpy().astype("M8[D]")


def held_by_table(rows: pd.DataFrame, rolls: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Of several contracts a day, the rows that a table says are held; and its rolls, priced by the rows if need be."""
    records, known = rolls.to_dict("records"), set(rows["contract"])
    _check_chain(records)
    dates = pd.DatetimeIndex(rows["date"].unique())
    places = rolls_before(dates, rolls)
    for roll, place in zip(records, places, strict=True):
        if 0 < place < len(dates) and (unknown := {roll["from_contract"], roll["to_contract"]} - known):
            raise DataError(f"{_described(roll)} needs the prices of {unknown.pop() or 'a named contract'}.")
    chain = np.array([records[0]["from_contract"], *rolls["to_contract"]], object)
    held = chain[places.searchsorted(dates.get_indexer(rows["date"]), "right")] == rows["contract"].to_numpy(object)
    if not held.any():
        raise DataError(f"{_described(records[0])} and its other rolls lead to none of the contracts with prices.")
    closes, last = rows.set_index(["date", "contract"])["close"], dates[np.maximum(places - 1, 0)]
    has_come = last.tz_localize(None).normalize() == pd.DatetimeIndex(rolls["time"]).tz_localize(None).normalize()
    for side in ("from", "to"):
        found = closes.reindex(pd.MultiIndex.from_arrays([last, rolls[f"{side}_contract"]])).to_numpy()
        found = pd.Series(np.where(has_come | (places < len(dates)), found, np.nan), rolls.index)
        rolls = rolls.assign(**{f"{side}_price": rolls[f"{side}_price"].fillna(found)})
    return rows[held], rolls


def _records(table: Table) -> pd.DataFrame:
    roles = (table := table.with_date()).roles()
    if "symbol" not in roles and table.name.lower() in ("", "rolls"):
        raise table.lacks("symbol")
    if not roles.keys() & {"to_contract", "to_price"}:
        raise table.lacks("to_contract")
    table, rows = stamped_rows(table.named(roles["symbol"]) if "symbol" in roles else table, days=True)
    rows["symbol"] = np.asarray(table.symbols(roles["symbol"]), object) if "symbol" in roles else table.name
    for role in roles.keys() & ROLL_SIDES.keys():
        rows[role] = table.numbers(roles[role]) if role.endswith("price") else contract_names(table, roles[role])
    return rows


def _described(roll: dict[str, Any]) -> str:
    sides = f" from {roll['from_contract'] or '?'} to {roll['to_contract']}" if roll["to_contract"] else ""
    return f"The roll of {roll['symbol']}{sides} on {roll['time']:%Y-%m-%d}"


def _check_chain(rolls: list[dict[str, Any]]) -> None:
    for before, roll in pairwise(rolls):
        if before["to_contract"] and roll["from_contract"] not in ("", before["to_contract"]):
            raise DataError(f"{_described(roll)} does not follow the one before, which is to {before['to_contract']}.")


def _unrolled(
    symbol: str, old: str, new: str, held: str, dates: pd.DatetimeIndex, waiting: list[dict[str, Any]]
) -> DataError:
    change = f"{symbol} changes from the contract {old} to {new} on {describe_time(dates[1])}"
    if misdated := next((roll for roll in waiting if roll["from_contract"] == held), None):
        return DataError(
            f"{change}. {_described(misdated)} should have its last bar's time, {describe_time(dates[0])}."
        )
    return DataError(
        f"{change}, and no roll {f'from {held} ' * (held != old)}gives both prices. Pass rolls= with them, or give the "
        f"columns forward and forward_contract on {describe_time(dates[0])}."
    )


def _priced(bars: pd.DataFrame, rolls: pd.DataFrame, issues: Issues) -> pd.DataFrame:
    """The rolls, of which those that have a bar need both prices."""
    done = rolls[rolls["date"].notna()] if rolls["date"].hasnans else rolls
    for at in np.flatnonzero(np.isnan(done["from_price"].to_numpy() + done["to_price"].to_numpy())):
        roll = done.iloc[at].to_dict()
        raise DataError(f"{_described(roll)} lacks a price. Give from_price and to_price, both at that time.")
    last = pd.DatetimeIndex(bars["date"]).searchsorted(done["date"]) - 1
    close, stated = bars["close"].to_numpy()[last], done["from_price"].to_numpy()
    far = (np.abs(stated - close) > _FAR * np.abs(close)) & ~done["date"].duplicated().to_numpy()
    details = [f"from_price {one:g}, last close {other:g}" for one, other in zip(stated[far], close[far], strict=True)]
    issues.add("roll far from the close", "applied", details, **_place(bars, last[far]))
    return rolls[["symbol", "date", "time", *ROLL_SIDES]]


def _place(bars: pd.DataFrame, rows: np.ndarray) -> dict[str, Any]:
    return {"date": pd.DatetimeIndex(bars["date"])[rows], "symbol": bars["symbol"].iloc[0]}
