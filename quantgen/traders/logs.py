"""A log of closed trades, in the one order that everything else relies on."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.data.markets import DateLike, to_timestamp
from quantgen.errors import DataError
from quantgen.tables.headers import SYMBOL, TIME
from quantgen.tables.issues import Issues

STANDARD = ("trader", "time", "profit", "size", "instrument", "side", "open_time")
SIMULATED = "Simulated traders."

NAMES = {
    "trader": "traderid accountid account accountnumber accountno acct acctid userid clientid customerid playerid "
    "login user username client customer player tradername accountname clientname memberid member portid portids uid "
    "wallet walletaddress address counterparty konto kunde 账户 账号 客户号",
    "close_time": "closedat closedtime closingtime timeclose closetimestamp closets exittime exittimestamp settledat "
    "closed exitat endtime",
    "close_date": "closeddate closingdate dateclosed exitdate",
    "time": "timestamp datetime tradetime executiontime exectime executedat filltime transacttime dealtime ts timeutc "
    f"timestamputc datetimeutc createdat {TIME}",
    "date": "tradedate tradingdate playdate dealdate executiondate dateutc day dt datum fecha 日期 交易日期",
    "open_time": "openedat openedtime openingtime timeopen opentimestamp opents entrytime entrytimestamp opened "
    "placedat starttime",
    "open_date": "openeddate openingdate dateopened entrydate",
    "net_profit": "netpnl netpl netpandl pnlnet profitnet",
    "profit": "pnl realizedpnl realisedpnl realizedprofit realisedprofit closedpnl realizedpl realisedpl pl pandl "
    "profitloss profitandloss tradepnl tradeprofit dailypnl pnlusd profitusd totalpnl totalprofit grosspnl grossprofit "
    "gainloss gewinn 盈亏 平仓盈亏",
    "future_profit": "futurepnl nextprofit nextpnl forwardprofit forwardpnl",
    "size": "notional notionalusd notionalvalue stake bet betsize betamount wager sizeusd tradevalue tradesize "
    "positionsize totalvolume amount quantity volume qty lots lotsize units shares contracts einsatz 成交额 数量",
    "instrument": f"{SYMBOL} market product contract coin item cusip instid currencypair securityname",
    "side": "direction buysell bs longshort tradetype type action 方向",
    "outcome_end": "",
}

# Columns that can play a part, best first. Where a log has both, the profit after costs is what the dealer pays.
PROFITS = ("net_profit", "profit")
CLOSES = (("close_time", "close_date"), ("time", "date"))
OPENS = ("open_time", "open_date")
BUYS, SELLS = ("buy", "b", "bought", "bot", "kauf", "买入"), ("sell", "s", "sold", "sld", "verkauf", "卖出")
SIDES = dict.fromkeys([*BUYS, "long", "l", "back", "openlong", "closelong"], 1.0)
SIDES |= dict.fromkeys([*SELLS, "short", "lay", "openshort", "closeshort"], -1.0)

# MetaTrader lists these among the trades, with the amount under Profit.
TRANSFERS = ("balance", "credit", "deposit", "withdrawal")

# Numbers under such a name are labels, not amounts.
IDENTIFIER = re.compile(r"(^|_)(id|code|zip|ticket|order|deal|ref)$")


@dataclass(frozen=True, eq=False, repr=False)
class TradeLog(Result):
    """Closed trades, from `read` or `simulate`.

    Attributes:
        trades: sorted by trader, then time. `trader` (text), `time` (of the close; in UTC if the source had a zone)
            and `profit` (the trader's); if the source had them, `size`, `instrument`, `side` (1 long, -1 short),
            `open_time` and further columns.
        columns: the source's name for each standard column.
        issues: what was dropped or assumed while reading.
        skilled: only in a simulated log: whether each trade was made with skill.
        exposure: only from fills: by `trader` and `time`, the gross value at cost of the positions left open.
    """

    trades: pd.DataFrame
    columns: dict[str, str] = field(default_factory=dict)
    issues: pd.DataFrame = field(default_factory=Issues().frame)
    skilled: pd.Series | None = None
    exposure: pd.DataFrame | None = None

    @cached_property
    def first_rows(self) -> np.ndarray:
        """The first row of each trader, and the number of rows."""
        codes = self.trades["trader"].cat.codes.to_numpy()
        return np.concatenate([[0], np.flatnonzero(codes[1:] != codes[:-1]) + 1, [len(codes)]])

    @property
    def notes(self) -> tuple[str, ...]:
        """Caveats on its source."""
        return source_notes(self.skilled is not None, self.issues)

    def until(self, date: DateLike) -> "TradeLog":
        """The trades closed up to and including `date`. One without a time of day includes the whole day."""
        stamp = naive_time(date, "date")
        whole_day = stamp == stamp.normalize() and ":" not in str(date)

        def known(table: pd.DataFrame) -> pd.Series:
            return (table["time"].dt.normalize() if whole_day else table["time"]) <= stamp

        keep = known(self.trades)
        if not keep.any():
            raise DataError(f"No trade was closed by {date}: the first is at {self.trades['time'].min()}.")
        skilled = None if self.skilled is None else self.skilled[keep].reset_index(drop=True)
        exposure = None if self.exposure is None else self.exposure[known(self.exposure)].reset_index(drop=True)
        return replace(self, trades=self.trades[keep].reset_index(drop=True), skilled=skilled, exposure=exposure)

    def summary(self) -> pd.Series:
        """How many trades and traders there are, over what time, and the traders' total profit."""
        times = self.trades["time"]
        facts = {"trades": len(self), "traders": len(self.first_rows) - 1, "first": times.min(), "last": times.max()}
        return pd.Series(facts | {"profit": self.trades["profit"].sum(), "issues": len(self.issues)}, dtype=object)

    def __len__(self) -> int:
        return len(self.trades)

    def view(self) -> View:
        return View(self._title(), labelled(self.summary()), self.notes)

    def _title(self) -> str:
        line = "{trades:,} trades by {traders:,} traders, {first:%Y-%m-%d} to {last:%Y-%m-%d}".format(**self.summary())
        sources = ", ".join(f"{role} from {name!r}" for role, name in self.columns.items() if name != role)
        return f"{'Simulated: ' * (self.skilled is not None)}{line}{f' ({sources})' * bool(sources)}"


def source_notes(simulated: bool, issues: pd.DataFrame) -> tuple[str, ...]:
    """What to know of the source of a log or a table."""
    found = f"Issues while reading: {len(issues):,}, listed in `issues`."
    return (*[SIMULATED] * simulated, *[found] * bool(len(issues)))


def naive_time(time: DateLike, role: str) -> pd.Timestamp:
    """A time given as an option, on the clock of a log."""
    stamp = to_timestamp(time, role)
    return stamp if stamp.tz is None else stamp.tz_convert(None)


def in_order(trades: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The trades by trader and time, and the positions among them of exact repeats of the row before.

    A trader's trades at one instant are ordered by a hash of their content, so the order of the source never matters.
    """
    names = trades["trader"].cat.remove_unused_categories()
    trades = trades.assign(trader=names.cat.reorder_categories(names.cat.categories.sort_values()))
    codes, times = trades["trader"].cat.codes.to_numpy(), trades["time"].to_numpy()
    order = np.lexsort((times, codes))
    follows = np.concatenate([[False], (np.diff(codes[order]) == 0) & (np.diff(times[order]).view(np.int64) == 0)])
    tied = np.flatnonzero(follows | np.roll(follows, -1))
    hashes = pd.util.hash_pandas_object(trades.take(order[tied]), index=False).to_numpy()
    within = np.lexsort((hashes, np.cumsum(~follows)[tied]))
    order[tied] = order[tied][within]
    return trades.take(order), tied[1:][np.diff(hashes[within]) == 0]
