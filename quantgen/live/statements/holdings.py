"""What an account holds, from its broker's export."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.instruments import derivatives, has_instruments
from quantgen.errors import DataError, listing
from quantgen.live.day_folder import Notes
from quantgen.live.statements import cells
from quantgen.live.statements.cash import VALUE, cash_rows, stated_cash
from quantgen.live.statements.lots import LOT, POSITION, levels_of, without_lots
from quantgen.live.statements.sections import POSITIONS, Export, own_advice, path_of, read_export
from quantgen.live.statements.sides import signed_shares
from quantgen.live.statements.symbols import Listings, quotes
from quantgen.tables import Table
from quantgen.tables.headers import SYMBOL, key
from quantgen.tables.table import symbol_text

_HOLDINGS = {
    "symbol": f"{SYMBOL} tradingsymbol slice",
    "shares": f"{cells.COUNT} position pos sharesheld holding holdings ownedquantity quantityavailable bestand 持仓 "
    "持仓数量 股票余额 证券数量 保有数量",
    "entry_price": "entry avgentryprice averageentryprice avgprice averageprice avgcost averagecost averagecostbasis "
    "costprice costbasisprice costshare costbasispershare purchaseprice einstandskurs kaufkurs 成本价",
    "entry_date": "opendate opendatetime opened dateacquired acquired purchasedate kaufdatum 建仓日期",
    "date": "asof asofdate reportdate statementdate datum stichtag 日期",
}
_OF_TRADES = "tradeprice tprice rundate feescomm orderexecutiontime currencypriceshare"
_SHORT = "short isshort shorted shortflag shortqty shortquantity shortshares qtyshort quantityshort"
_ENCUMBERED = ("quantitydiscrepant", "quantitypledgedmargin", "quantitypledgedloan")
# Prices that are this far apart, name after name, differ by their unit.
_UNIT_STEP = 30


@dataclass(frozen=True)
class Holdings:
    """What the account holds.

    Attributes:
        table: by symbol, `shares` (negative when short), and where stated `entry_price`, `entry_date` and `date`.
        written: the market's time at which the file was last changed, or downloaded if it says so. What it says can
            be no newer.
        cash: the sum of the statement's rows of cash, or None if it has none.
        contracts: symbol, contract and `held`, where the positions in futures name theirs.
    """

    table: pd.DataFrame
    source: str
    written: pd.Timestamp | None = None
    cash: float | None = None
    contracts: pd.DataFrame = field(default_factory=lambda: pd.DataFrame({"symbol": [], "contract": [], "held": []}))


def read_holdings(source: Any, zone: str, notes: Notes, panel: Panel | None = None) -> Holdings:
    """Holdings from a file, a table, or shares by symbol. None is an account in cash.

    With a `panel`, a table's symbols are spelled as the panel's are.
    """
    if source is None or isinstance(source, Mapping | pd.Series):
        pairs = [] if source is None else list(source.items())
        if (panel is None or not derivatives(panel).any()) and (rows := _plain_positions(pairs)) is not None:
            return Holdings(without_lots(rows, "the holdings", notes), "the holdings")
        source = pd.DataFrame(pairs, columns=["symbol", "shares"])
    path, listings = path_of(source), Listings(zone, panel)
    name = str(path or "the holdings")
    with own_advice():
        export = read_export(source, POSITIONS, _HOLDINGS, notes)
        parts = [_positions(table, listings, notes) for table in export.tables]
        amounts = [amount for _, amount in parts if amount is not None]
        if len(amounts) > 1 and export.find("^Positions for "):
            raise DataError(f"{name} covers several accounts. Export one account only.")
        cash = sum(amounts) if amounts else stated_cash(export, listings.currency, notes)
    rows = pd.concat([rows for rows, _ in parts]) if parts else _position_rows(np.empty(0, object), np.empty(0))
    named = rows.pop("contract").fillna("") if "contract" in rows else pd.Series("", rows.index)
    by_contract = pd.DataFrame({"contract": named, "held": rows["shares"]})[(named != "").to_numpy()].reset_index()
    rows["level"] = rows["level"].mask(named.to_numpy() != "", LOT)  # a roll may be half done
    rows = _in_pounds(without_lots(rows, name, notes), listings, name, notes)
    day, latest = _stated_times(export, zone)
    changed = path and pd.Timestamp(path.stat().st_mtime, unit="s", tz=zone).tz_localize(None)
    written = min(filter(None, [changed, latest]), default=None)
    return Holdings(rows.fillna({"date": day}) if day else rows, name, written, cash, by_contract)


def _plain_positions(pairs: list[tuple[Any, Any]]) -> pd.DataFrame | None:
    """Names with finite numbers need no reader. None for anything else, which the reader parses or refuses."""
    names = [symbol_text(name) if isinstance(name, str) else "" for name, _ in pairs]
    if not all(names) or not all(type(count) in (int, float) for _, count in pairs):
        return None
    shares = np.array([count for _, count in pairs], float)
    return _position_rows(np.array(names, object), shares) if np.isfinite(shares).all() else None


def _positions(table: Table, listings: Listings, notes: Notes) -> tuple[pd.DataFrame, float | None]:
    """A table's positions, and its cash."""
    if not any(table.names) and len(table.names) == 2:
        table = replace(table, names=["symbol", "shares"])
    roles = cells.roles_of(table, ["symbol", "shares"])
    if (column := cells.column_named(table, _OF_TRADES)) is not None:
        raise DataError(f"{table.file} has a column {table.names[column]!r}, so it lists trades. Export the positions.")
    table = cells.with_decimal_mark(table, roles["shares"])
    remarks = cells.remarks(table, roles)
    cells.skip(table, remarks, "totals and remarks", notes)
    is_cash, cash = cash_rows(table, roles, ~remarks, listings, notes)
    rows = ~remarks & ~is_cash
    shares = cells.numbers(table, roles["shares"], rows)
    _refuse_encumbered(table, rows)
    if (short := cells.column_named(table, _SHORT)) is not None and short != roles["shares"]:
        is_short = ~cells.texts(table, short).map(key).str.fullmatch("0*|n|no|na|f|false").to_numpy(bool)
        cells.refuse(
            table, short, rows & is_short & (shares >= 0), "may mean a short", "Write a short's shares negative."
        )
    rows &= shares != 0
    shares, _ = signed_shares(table, roles, shares, rows, trades=False)
    if (value := cells.column_named(table, VALUE)) is not None:
        negative = cells.texts(table, value).str.match(r"\W*[-(].*[1-9]").to_numpy(bool)
        cells.refuse(table, value, rows & negative & (shares > 0), "is negative, though the shares are not")
    stated: dict[str, np.ndarray] = {"level": levels_of(table, rows)}
    if (stated["level"] != POSITION).any() and (opened := cells.column_named(table, "open")) is not None:
        roles.setdefault("entry_date", opened)
    for role in {"entry_date", "date"} & set(roles):
        stated[role] = cells.days(table, roles[role], listings.zone, rows, optional=True)
    symbols = listings.symbols(table, roles["symbol"], rows, notes)
    is_share = ~pd.Index(symbols).isin(listings.margined)
    stated["contract"] = np.where(is_share, "", listings.contracts(table, roles["symbol"]))
    if "entry_price" in roles:
        prices = cells.numbers(table, roles["entry_price"], rows & ~_incomplete(table, roles), optional=True)
        cells.refuse(table, roles["entry_price"], rows & is_share & (prices < 0), "is not a price above 0")
        stated["entry_price"] = np.where(prices != 0, prices, np.nan) / quotes(table)[1] ** is_share  # 0 is unknown
    return _position_rows(symbols, shares, **stated)[rows], cash


def _incomplete(table: Table, roles: dict[str, int]) -> np.ndarray:
    return cells.texts(table, roles["entry_price"]).map(key).isin(["incomplete", "unknown", "pending"]).to_numpy()


def _refuse_encumbered(table: Table, rows: np.ndarray) -> None:
    """Zerodha lists these beside the shares that are available, and does not say how the counts add up."""
    for column in (column for column, name in enumerate(table.names) if key(name) in _ENCUMBERED):
        advice = "Write the shares that the strategy may sell under 'Quantity Available', and 0 here."
        counted = rows & (np.nan_to_num(table.numbers(column)) != 0)
        cells.refuse(table, column, counted, "leaves the position in doubt", advice)


def _position_rows(symbols: np.ndarray, shares: np.ndarray, **stated: np.ndarray) -> pd.DataFrame:
    undated = np.full(len(shares), np.datetime64("NaT", "us"))
    columns = {"shares": shares, "entry_price": shares * np.nan, "entry_date": undated, "date": undated}
    return pd.DataFrame(columns | {"level": POSITION} | stated, pd.Index(symbols, dtype="str", name="symbol"))


def _in_pounds(rows: pd.DataFrame, listings: Listings, source: str, notes: Notes) -> pd.DataFrame:
    """London's prices are often pence without a word of it. A stop from such an entry would be met at once."""
    if listings.panel is None or not (listings.currency == "GBP" or has_instruments(listings.panel)):
        return rows
    in_pounds = rows.index.isin(listings.in_pounds)
    ratios = (rows["entry_price"][in_pounds] / listings.panel["raw_close"].iloc[-1]).dropna()
    if len(ratios) and ratios.median() < 1 / _UNIT_STEP:
        raise DataError(
            f"The prices of {listing(ratios.index)} in the data are about 100 times those in {source}, so the data is "
            "in pence and the account in pounds. Give the data a column `currency` that says GBX."
        )
    if not len(ratios) or ratios.median() < _UNIT_STEP:
        return rows
    notes.append(f"{source}: read the entry prices as pence.")
    return rows.assign(entry_price=rows["entry_price"] / 100**in_pounds)


def _stated_times(export: Export, zone: str) -> tuple[pd.Timestamp | None, pd.Timestamp | None]:
    """The close that a statement is of, and the latest time that an export admits to. Its file may be far newer."""
    period = export.find(r"^Statement, Data, Period, .*?([a-z]+ \d\d?, \d{4})$")
    dated = period or export.find(r"as on (\d{4}-\d\d-\d\d)")
    if dated and pd.notna(day := pd.to_datetime(dated[1], errors="coerce")):
        return day if period else None, day + pd.Timedelta(hours=23, minutes=59)
    schwab = export.find(r"as of (?P<time>\d\d?:\d\d ?[ap])m ET, (?P<day>[\d/]{10})")
    timed = schwab or export.find(r"Date downloaded (?P<day>\S+),? (?P<time>\d\d?:\d\d ?[ap])\.?m\.? ET")
    if timed and pd.notna(time := pd.to_datetime(f"{timed['day']} {timed['time']}m", errors="coerce")):
        return None, time.tz_localize("America/New_York", True, "shift_forward").tz_convert(zone).tz_localize(None)
    return None, None
