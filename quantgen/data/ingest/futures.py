"""From the rows of contracts to one column for each future, and from its traded prices to a continuous series."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from quantgen.data.ingest.column_names import PRICES
from quantgen.data.ingest.continuous_symbols import CONTRACT_ID, rolls_between_ids
from quantgen.data.ingest.contracts import KEYS, LABELS
from quantgen.data.ingest.currencies import as_quoted
from quantgen.data.ingest.records import Dataset, Prices, carried_forward, cells
from quantgen.data.ingest.roll_rules import follow_rule, in_order, with_carry
from quantgen.data.ingest.rolls import held_by_table, in_sequence, placed_by_contract, placed_by_time
from quantgen.data.ingest.stamps import DAYS, in_zone
from quantgen.data.ingest.terms import FUTURE, STOCK
from quantgen.data.panel import ROLL_SIDES, describe_time
from quantgen.errors import DataError, listing, suggestion
from quantgen.tables.issues import Issues
from quantgen.tables.table import symbol_text

_NO_FIELDS = {*KEYS, *LABELS, "rank", "delivery"}


class Held(NamedTuple):
    """What each future's bars are priced in.

    Attributes:
        rolls: as `records_of(panel).rolls`.
        contracts: symbol, date and contract from which on it holds; the continuous price is scale * traded + shift,
            and starts afresh with a `jump` where that would stay below zero.
    """

    rolls: pd.DataFrame | None = None
    contracts: pd.DataFrame | None = None


def check_rolls(dataset: Dataset, symbols: pd.Index) -> None:
    """Refuse rolls that have nothing to apply to: the gaps of a misspelt symbol would be taken for returns."""
    if dataset.roll_rule is not None and dataset.contracts is None:
        raise DataError(f"rolls={dataset.roll_rule!r} chooses among contracts, and the prices have no column contract.")
    for roll in () if dataset.rolls is None else dataset.rolls[~dataset.rolls["symbol"].isin(symbols)].itertuples():
        raise DataError(
            f"{roll.symbol} has a roll on {roll.time:%Y-%m-%d}{f' to {roll.to_contract}' * bool(roll.to_contract)}, "
            f"and no prices.{suggestion(roll.symbol, symbols)} Leave its rolls out, or load all and use panel.select."
        )


def with_held_contracts(dataset: Dataset, prices: Prices, kinds: pd.Series, issues: Issues) -> tuple[Prices, Held]:
    """The prices with each derivative's column as it traded in the held contract, and what was held."""
    if "returns" in prices.fields:
        raise DataError(f"{listing(kinds.index[kinds != STOCK])}: futures and perpetuals need prices, not returns.")
    fields = as_quoted(_as_traded(prices, (kinds != STOCK).to_numpy(), issues), kinds != STOCK, dataset.quotes)
    table = _stated_rolls(dataset, prices)
    named = {} if dataset.contracts is None else dict(iter(dataset.contracts.groupby("symbol")))
    rolled, held = [], []
    for symbol in kinds.index[(kinds == FUTURE) | kinds.index.isin(list(named))]:
        column, rolls = prices.symbols.get_loc(symbol), in_sequence(table[table["symbol"] == symbol])
        at = np.flatnonzero(~np.isnan(close := fields["close"][:, column]))
        bars = pd.DataFrame({"symbol": symbol, "date": prices.dates[at], "close": close[at]}, at)
        if "contract" in fields and not np.isnan(fields["contract"][:, column]).all():
            named[symbol] = _with_numbered(named.get(symbol), bars, fields, column)
        if symbol in named:
            rows = _traded_rows(named[symbol], bars, issues)
            bars, rolls = _held_rows(rows, rolls, dataset, issues)
            _lay_out(bars, fields, prices, column)
        elif CONTRACT_ID in fields and rolls.empty and len(bars) and fields[CONTRACT_ID][bars.index[0], column] >= 0:
            bars, rolls = rolls_between_ids(bars, {name: each[:, column] for name, each in fields.items()}, issues)
        if bars.empty:
            continue
        rolls = (placed_by_contract if "contract" in bars else placed_by_time)(bars, rolls, issues)
        rolled.append(rolls)
        held.append(_stretches(bars, rolls))
    fields = {name: values for name, values in fields.items() if name not in LABELS or not np.isnan(values).all()}
    if not held:
        return replace(prices, fields=fields), Held()
    rolls = pd.concat(rolled).sort_values(["date", "symbol"], kind="stable", ignore_index=True)
    return replace(prices, fields=fields), Held(rolls, pd.concat(held, ignore_index=True))


def without_placeholders(prices: Prices, futures: np.ndarray, issues: Issues) -> Prices:
    """A future may trade at zero, but exchanges also write zeros for the range of a day that was only settled."""
    fields = dict(prices.fields)
    close = fields["close"]
    issues.add("zero price", "kept", "blank it if it means no price", **prices.place(*cells((close == 0) & futures)))
    high, low = fields.get("high", close), fields.get("low", close)
    empty = (high == 0) & (low == 0) & (close != 0)
    # A zero is real where the rest of the bar comes near it.
    reach = np.fmin(np.abs(close), np.fmin(np.abs(high), np.abs(low)))
    for name in (name for name in ("open", "high", "low", "vwap") if name in fields):
        outside = (name in ("open", "vwap")) & (reach > high - low) & ("high" in fields and "low" in fields)
        if (bad := futures & (fields[name] == 0) & (empty | outside)).any():
            issues.add("zero or negative price", "set to missing", f"{name} 0", **prices.place(*cells(bad)))
            fields[name] = np.where(bad, np.nan, fields[name])
    return replace(prices, fields=fields)


def with_continuous(stocks: Prices, traded: Prices, kinds: pd.Series, held: Held) -> Prices:
    """The stocks' fields, with the derivatives' columns filled in: counted forward, so that no later roll shows."""
    derivative = (kinds != STOCK).to_numpy()
    scale, shift = (stretch_values(held.contracts, name, traded.dates, traded.symbols) for name in ("scale", "shift"))
    fields = dict(stocks.fields)
    if "raw_close" in fields or (held.rolls is not None and held.rolls["date"].notna().any()):
        fields["raw_close"] = np.where(derivative, traded.fields["close"], fields.get("raw_close", fields["close"]))
    for name in (name for name in stocks.fields if name in traded.fields and name != "raw_close"):
        values = traded.fields[name]
        fields[name] = np.where(derivative, values * scale + shift if name in PRICES else values, fields[name])
    return replace(stocks, fields=fields)


def traded_returns(prices: Prices, held: Held) -> np.ndarray | None:
    """The futures' returns, where a roll has shifted a series so that its own level no longer gives them."""
    if held.contracts is None or not held.contracts[["shift", "jump"]].any(axis=None):
        return None
    close = prices.fields["close"]
    before = np.vstack([close[:1] * np.nan, carried_forward(close)[:-1]])
    jumps = held.contracts[held.contracts["jump"] != 0]
    np.add.at(
        before, (prices.dates.searchsorted(jumps["date"]), prices.symbols.get_indexer(jumps["symbol"])), jumps["jump"]
    )
    base = np.abs(before - stretch_values(held.contracts, "shift", prices.dates, prices.symbols))
    return (close - before) / np.where(base > 1e-12 * np.abs(before), base, np.nan)


def stretch_rows(contracts: pd.DataFrame, dates: pd.DatetimeIndex, symbols: pd.Index) -> np.ndarray:
    """Bars x symbols: the row of `Held.contracts` that holds there, or -1."""
    columns, found = symbols.get_indexer(contracts["symbol"]), np.full((len(dates) + 1, len(symbols)), -1, np.int32)
    own = np.flatnonzero(columns >= 0).astype(np.int32)
    np.maximum.at(found, (dates.searchsorted(contracts["date"])[own], columns[own]), own)
    return np.maximum.accumulate(found[:-1])


def stretch_values(contracts: pd.DataFrame | None, name: str, dates: pd.DatetimeIndex, symbols: pd.Index) -> np.ndarray:
    """Bars x symbols: the "scale" or the "shift" of the continuous series."""
    neutral = float(name == "scale")
    if contracts is None:
        return np.broadcast_to(neutral, (len(dates), len(symbols)))
    return np.append(contracts[name], neutral)[stretch_rows(contracts, dates, symbols)]


def _as_traded(prices: Prices, derivative: np.ndarray, issues: Issues) -> dict[str, np.ndarray]:
    """Copies of the fields, without the derivatives' back-adjusted prices, which foretell rolls."""
    fields = {name: values.copy() for name, values in prices.fields.items()}
    if "raw_close" in fields:
        raw = np.where(derivative, fields["raw_close"], np.nan)
        moved = ~np.isnan(raw) & (raw != fields["close"])
        detail = "they are on the scale of a back-adjusted close"
        if "open" in fields or "high" in fields:
            issues.add("adjusted range", "set to missing", detail, symbol=prices.symbols[moved.any(axis=0)])
        for name in (name for name in PRICES if name in fields):
            fields[name][moved] = raw[moved] if name == "close" else np.nan
    for name in (name for name in ("adj_close", "raw_close", "adj_factor") if name in fields):
        fields[name][:, derivative] = np.nan
        if np.isnan(fields[name]).all():
            del fields[name]
    return fields


def _stated_rolls(dataset: Dataset, prices: Prices) -> pd.DataFrame:
    """The table of rolls on the clock of the prices."""
    if (table := dataset.rolls) is None:
        types = {"symbol": "str", "time": prices.dates.dtype, "whole_day": "bool", **ROLL_SIDES}
        return pd.DataFrame(columns=list(types)).astype(types)
    times = in_zone(table, prices.dates.tz or (dataset.market.timezone if dataset.market else "UTC"))
    times = times if prices.dates.tz else times.tz_localize(None)
    return table.assign(time=times, whole_day=table["clock"] == DAYS).reset_index(drop=True)


def _with_numbered(
    rows: pd.DataFrame | None, bars: pd.DataFrame, fields: dict[str, np.ndarray], column: int
) -> pd.DataFrame:
    """A symbol's rows, and those whose contracts came as a field of numbers: from a wide table, or an older store."""
    own = bars.assign(**{name: values[bars.index, column] for name, values in fields.items() if name != "expiry"})
    own = own.dropna(subset="contract")
    labels = {name: own[name].map(symbol_text, na_action="ignore").astype("str") for name in LABELS if name in own}
    return pd.concat([rows, own.assign(**labels)], ignore_index=True).drop_duplicates(KEYS)


def _traded_rows(rows: pd.DataFrame, unnamed: pd.DataFrame, issues: Issues) -> pd.DataFrame:
    """One symbol's priced rows. `unnamed` are its bars that name no contract."""
    for bar in unnamed[~unnamed["date"].isin(rows["date"])].itertuples() if len(unnamed) else ():
        raise DataError(f"{bar.symbol} names no contract on {describe_time(bar.date)}, as it does on other bars.")
    if "raw_close" in rows:
        names = [name for name in (*PRICES, "raw_close") if name in rows]
        fields = {"close": rows[["raw_close"]].to_numpy()} | {name: rows[[name]].to_numpy() for name in names}
        own = Prices(pd.DatetimeIndex(rows["date"]), pd.Index(rows["symbol"][:1]), fields)
        traded = _as_traded(own, np.ones(1, bool), issues)
        rows = rows.drop(columns="raw_close").assign(**{name: values[:, 0] for name, values in traded.items()})
    rows = rows[rows["close"].notna()] if rows["close"].hasnans else rows
    return rows if rows["date"].is_monotonic_increasing else rows.sort_values("date", kind="stable")


def _held_rows(
    rows: pd.DataFrame, rolls: pd.DataFrame, dataset: Dataset, issues: Issues
) -> tuple[pd.DataFrame, pd.DataFrame]:
    if rows["date"].is_unique:
        return with_carry(rows), rolls
    rows = with_carry(in_order(rows, issues))
    return held_by_table(rows, rolls) if len(rolls) else follow_rule(rows, dataset.roll_rule, issues)


def _lay_out(bars: pd.DataFrame, fields: dict[str, np.ndarray], prices: Prices, column: int) -> None:
    at = prices.dates.searchsorted(bars["date"])
    for values in fields.values():
        values[:, column] = np.nan
    for name in (name for name in bars if name not in _NO_FIELDS):
        if name not in fields:
            fields[name] = np.full(fields["close"].shape, np.nan)
        fields[name][at, column] = bars[name]


def _stretches(bars: pd.DataFrame, rolls: pd.DataFrame) -> pd.DataFrame:
    """One symbol's rows of `Held.contracts`."""
    done = rolls[rolls["date"].notna()]
    first = bars["contract"].iloc[0] if "contract" in bars else next(iter(rolls["from_contract"]), "")
    old, new = done["from_price"].to_numpy(), done["to_price"].to_numpy()
    by_ratio = (old > 0) & (new > 0)
    scale = np.cumprod(np.append(1.0, np.divide(old, new, out=np.ones(len(old)), where=by_ratio)))
    shift, jump = np.zeros((2, len(scale)))
    for at in range(len(old)) if not by_ratio.all() else ():
        shift[at + 1] = shift[at] + (0.0 if by_ratio[at] else scale[at] * (old[at] - new[at]))
        # Left below zero beside a positive price, its ratios would have the wrong sign for good.
        if new[at] > 0 >= scale[at + 1] * new[at] + shift[at + 1]:
            jump[at + 1], shift[at + 1] = -shift[at + 1], 0.0
    dates = pd.concat([bars["date"][:1], done["date"]], ignore_index=True)
    contracts = pd.array([first, *done["to_contract"]], "str")
    place = {"symbol": bars["symbol"].iloc[0], "date": dates, "contract": contracts}
    return pd.DataFrame(place | {"scale": scale, "shift": shift, "jump": jump})
