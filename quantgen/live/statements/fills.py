"""An account's trades, from its broker's export."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.live.day_folder import Notes
from quantgen.live.statements import cells
from quantgen.live.statements.sections import TRADES, Export, own_advice, read_export
from quantgen.live.statements.sides import side_of, signed_shares
from quantgen.live.statements.symbols import ASSET_CLASS, Listings, quotes
from quantgen.tables import Table
from quantgen.tables.headers import DATE, SYMBOL, key

_CHARGES = {
    "fee": "fees feescomm commfee transactionfee gebuhr gebuhren gebuehren 手续费 手数料",
    "commission": "commissions comm ibcommission brokerage provision 佣金",
    "tax": "taxes stampduty steuer 印花税",
    "transfer_fee": "过户费",
    "stamp_duty_reserve_tax": "",
    "french_transaction_tax": "",
    "finra_fee": "",
    "ptm_levy": "",
    "currency_conversion_fee": "",
}
_FILLED = "filledqty filledquantity filled executedquantity 成交数量 約定数量"
_FILLS = {
    "date": f"filledat filltime executiontime 成交日期 約定日 tradedate rundate transactiondate "
    f"activitydate {DATE} time",
    "symbol": f"{SYMBOL} tradingsymbol",
    "shares": f"{_FILLED} {cells.COUNT}",
    "price": "fillprice filledavgprice tradeprice tprice executionprice avgprice averageprice priceshare pricepershare "
    "unitprice kurs 成交价格 成交均价 約定単価",
    **_CHARGES,
}
_TYPES = {
    "date": "M8[us]",
    "symbol": "str",
    "shares": float,
    "price": float,
    "fee": float,
    "sided": bool,
    "contract": "str",
}
# What else a history lists, by how the cell starts. The adjusted prices already count dividends and splits.
_NO_TRADES = {
    "reinvested dividends, which the adjusted prices count": r"reinvest|(qual )?div(idend)? reinvest",
    "dividends, interest and cash": r"(cash |qualified |special )?div(idend)?s?\b|dividende|interest|deposit|withdrawal"
    r"|lending interest|currency conversion|cash in lieu|in lieu of",
    "splits, which the adjusted prices count": r"(stock |reverse |forward )?split",
    "shares that came or went without a trade": r"(stock |cash )?merger|spin-?off|name change|conversion|journal"
    r"|(security |internal )?transfer|(stock |custom stock )?distribution|stock div|expired|assigned"
    r"|exchange or exercise|exercised|stock plan activity|equity rights",
}
_ACTION = "action transactiontype transaction activity activitytype transcode type side buysell"
_UNFILLED = ("cancelled", "canceled", "rejected", "expired", "pending", "working")
_REPEATS = {"closedlot", "symbolsummary", "assetsummary", "summary", "washsale", "lot"}


def read_fills(source: Any, zone: str, notes: Notes, panel: Panel | None = None) -> pd.DataFrame:
    """The columns date, symbol, shares (negative for sales), price, fee (positive when paid) and contract.

    `sided` says whether the table told purchases from sales at all. With a `panel`, symbols are spelled as its are.
    """
    with own_advice():
        export = read_export(source, TRADES, _FILLS, notes)
        parts = [_fills(_zoned(table, export), Listings(zone, panel), notes) for table in export.tables]
    return pd.concat(parts or [pd.DataFrame()], ignore_index=True).reindex(columns=list(_TYPES)).astype(_TYPES)


def _zoned(table: Table, export: Export) -> Table:
    """Two brokers give times that state no zone, and are not the market's."""
    is_eastern, is_utc = export.find("times are displayed in Eastern Time"), "noofshares" in map(key, table.names)
    zone = table.options.timezone or ("America/New_York" if is_eastern else "UTC" if is_utc else None)
    return replace(table, options=replace(table.options, timezone=zone))


def _fills(table: Table, listings: Listings, notes: Notes) -> pd.DataFrame:
    roles = cells.roles_of(table, ["date", "symbol", "shares", "price"])
    table = cells.with_decimal_mark(table, roles["shares"])
    rows = np.ones(len(table.rows), bool)
    for what, found in _other_rows(table, roles).items():
        cells.skip(table, rows & found, what, notes)
        rows &= ~found
    shares, sided = signed_shares(table, roles, cells.numbers(table, roles["shares"], rows), rows, trades=True)
    prices = cells.numbers(table, roles["price"], rows)
    symbols = listings.symbols(table, roles["symbol"], rows, notes)
    # What the data lacks, such as an option that expired at 0, is named and left out later.
    counts = rows & (listings.panel is None or pd.Index(symbols).isin(listings.known))
    is_share = ~pd.Index(symbols).isin(listings.margined)
    cells.refuse(table, roles["price"], counts & is_share & (prices <= 0), "is not a price above 0")
    charges = [_charge(table, roles[role], rows, counts) for role in _CHARGES if role in roles]
    if not charges and rows.any():
        notes.append(f"{table.file} has no column of fees, so the live fees count as 0.")
    columns = {
        "date": cells.days(table, roles["date"], listings.zone, rows),
        "symbol": symbols,
        "shares": shares,
        "price": prices / quotes(table)[1] ** is_share,
        "fee": sum(charges),
        "sided": sided or (shares[rows] < 0).any(),
        "contract": listings.contracts(table, roles["symbol"]),
    }
    return pd.DataFrame(columns)[rows]


def _other_rows(table: Table, roles: dict[str, int]) -> dict[str, np.ndarray]:
    """The rows that are no fill, by what they are. Any other must read as one."""

    def keys(spellings: str) -> pd.Series:
        return cells.texts(table, cells.column_named(table, spellings)).map(key)

    words = [
        cells.texts(table, at) for at in range(len(table.names)) if at != roles["symbol"] and table.kind(at) == "word"
    ]
    sides = [column.map({text: len(text) > 2 and bool(side_of(text)) for text in set(column)}) for column in words]
    is_trade = np.any([np.zeros(len(table.rows), bool), *sides], axis=0)
    # The first column that holds sides also says what the other rows are.
    named = cells.texts(table, cells.column_named(table, _ACTION))
    actions = max([named, *words], key=lambda column: sum(side_of(text) in ("buy", "sell") for text in set(column)) > 0)
    found = {"totals and remarks": cells.remarks(table, roles) & ~is_trade}
    for what, pattern in _NO_TRADES.items():
        found[what] = actions.str.match(re.compile(pattern, re.IGNORECASE)).to_numpy(bool)
    uncounted, unpriced = (
        cells.blanks(table, roles[role]) | (table.numbers(roles[role]) == 0) for role in ("shares", "price")
    )
    is_cash = uncounted & ~is_trade & (unpriced | (actions != "").to_numpy())
    found["dividends, interest and cash"] = found["dividends, interest and cash"] | is_cash
    found["exchanges of currency"] = keys(ASSET_CLASS).isin(["forex", "cash"]).to_numpy()
    found["orders that did not fill"] = (table.numbers(roles["shares"]) == 0) | (
        keys("status").isin(_UNFILLED).to_numpy() & (cells.column_named(table, _FILLED) is None)
    )
    found["rows that repeat a trade"] = _repeats(table)
    return found


def _repeats(table: Table) -> np.ndarray:
    """Interactive Brokers may list a trade as an order, as its executions, and as the lots that it closed."""
    column = cells.column_named(table, cells.LEVEL)
    if column is None:
        return np.zeros(len(table.rows), bool)
    levels, detailed = cells.texts(table, column).map(key), ["execution", "order", "trade"]
    unknown = ~levels.isin([*detailed, *_REPEATS]).to_numpy()
    cells.refuse(table, column, unknown, "is not a known level of detail")
    counted = next((level for level in detailed if (levels == level).any()), None)
    if counted is None:
        cells.refuse(table, column, ~unknown, "is no single trade", "Export the executions or the orders.")
    return (levels != counted).to_numpy()


def _charge(table: Table, column: int, rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """One column of charges as amounts paid, in the currency of the prices."""
    amounts = np.where(rows, np.nan_to_num(cells.numbers(table, column, rows, optional=True)), 0.0)
    name, (currencies, minor) = table.names[column], quotes(table)
    stated = re.search(r"\(([A-Z]{3})\)", name)
    own = cells.texts(table, cells.column_named(table, f"currency{key(name)} {key(name)}currency"))
    own = own.mask(own == "", stated[1] if stated else "")
    converts = counts & (amounts != 0) & ((own != "") & (currencies != "") & (own != currencies)).to_numpy(bool)
    # Trading 212's rate is in the prices' unit for one of the account's, and a Flex query's is the other way round.
    rates = np.full(len(rows), np.nan)
    if (rate := cells.column_named(table, "exchangerate")) is not None:
        rates = table.numbers(rate) / minor
    elif (rate := cells.column_named(table, "fxratetobase")) is not None:
        rates = 1 / np.where(table.numbers(rate) > 0, table.numbers(rate), np.nan)
    fault = "is not in the currency of the price, and the row has no exchange rate"
    cells.refuse(table, column, converts & ~(rates > 0), fault)
    # Some brokers write what was paid as negative.
    return np.where(converts, amounts * rates, amounts) * (-1 if amounts.sum() < 0 else 1)
