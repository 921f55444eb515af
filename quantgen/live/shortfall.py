"""The arithmetic of the gap. It counts in the ledger's units and adjusted prices, so splits and dividends drop out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from quantgen.data import Panel
from quantgen.data.delistings import delisted_symbols
from quantgen.data.ingest.records import carried_forward
from quantgen.data.instruments import derivatives, held_contracts
from quantgen.data.panel import records_of
from quantgen.errors import DataError, listing
from quantgen.ledger.account import Opening
from quantgen.ledger.market import share_scales
from quantgen.ledger.result import Run
from quantgen.live.day_folder import Notes, SavedDay
from quantgen.live.marks import Marks
from quantgen.live.splits import restated, restated_since, splits_since

_KEYS = ["bar", "column", "buys"]
_SAME_HOLDING = 0.05  # dividends add units in the ledger, and cash at the broker


@dataclass(frozen=True, eq=False)
class Comparison:
    """The backtest on `today`'s scores and on the scores `as_seen`, the saved orders, and the broker's `fills`."""

    panel: Panel
    days: list[SavedDay]
    opening: Opening
    today: Run
    as_seen: Run
    fills: pd.DataFrame
    notes: Notes

    def equity(self) -> pd.DataFrame:
        """Each side's cash and positions at every close."""
        curves = {}
        for name, trades in {"live": self._live, "backtest": self._ledger_trades(self.today)}.items():
            curves[name] = self._cash(trades) + (self._held(trades) * self._marks).sum(axis=1)
        return pd.DataFrame(curves, self.panel.dates).iloc[self.today.bars.start :] + self.financing.cumsum()

    @cached_property
    def financing(self) -> pd.DataFrame:
        """Each side's interest and funding less borrow fees, bar by bar.

        Brokers book these a month late, so the live side's are what the ledger would charge on its cash and shorts.
        """
        tape, terms, first = self.today.tape, self.today.terms, self.today.bars.start
        values, bars = self._held(self._live) * self._marks, np.arange(len(self._marks))
        paid_out = np.zeros(values.shape, bool)
        if len(tape.delisting_bar):
            firsts = tape.delisting_bar[: values.shape[1]]
            paid_out = (firsts >= 0) & (firsts <= bars[:, None])
        paid_out |= derivatives(self.panel)  # what a contract is worth has been settled
        cash, live = self._cash(self._live) + (values * paid_out).sum(axis=1), np.zeros(len(bars))
        if len(terms.borrow):
            live[first + 1 :] = (np.minimum(values * ~paid_out, 0) @ terms.borrow)[first:-1] * tape.nights[first + 1 :]
        if len(self.panel.funding):
            live[first + 1 :] += self._market.funding(self._held(self._live))[first + 1 :]
        so_far = 0.0
        for bar in bars[first + 1 :] if len(terms.interest) else ():
            balance = cash[bar - 1] + so_far
            live[bar] += balance * terms.interest[bar, int(balance <= 0)]
            so_far += live[bar]
        if live.any():
            self.notes.append("Live interest and borrow fees are estimates: the strategy's rates on the live balances.")
        booked = np.zeros(len(bars))
        booked[self.today.bars] = (
            self.today.booked("interest") + self.today.booked("funding") - self.today.booked("borrow")
        )
        table = pd.DataFrame({"live": live, "backtest": booked}, self.panel.dates)
        return table.iloc[first:]

    def trades(self) -> pd.DataFrame:
        """Each part of the gap, by date, symbol and side."""
        tables = {
            "live": self._live,
            "today": self._ledger_trades(self.today),
            "seen": self._ledger_trades(self.as_seen),
            "sent": self._orders,
            "due": self._due_without_orders(),
        }
        sums = pd.concat({name: table.groupby(_KEYS).sum() for name, table in tables.items()}, axis=1)
        sums = sums.sort_index().fillna(0.0)
        live, today, seen, sent, due = (sums[name] for name in tables)
        bars, columns, buys = (sums.index.get_level_values(key).to_numpy() for key in _KEYS)
        bars, columns = bars.astype(int), columns.astype(int)

        final, scale = self._marks[-1, columns], self._scale[bars, columns]
        model = (seen["value"] - seen["slippage"]) / seen["units"]
        model = model.fillna(pd.Series(self._quotes[bars, columns], sums.index))
        until, prices = self._mended_at()[bars, columns], self._market.prices

        def profit(trades: pd.DataFrame) -> pd.Series:
            return trades["units"] * final - trades["value"] - trades["fee"]

        missized = sent["missized"] * (until - model)
        unfilled = (live["units"] - sent["units"] - due["units"]) * (until - model)
        # A difference in position is charged to each trade until the name's next, which sums to marking it at the end.
        surplus = (live["units"] - seen["units"]).groupby("column").cumsum()
        following = model.groupby("column").shift(-1).fillna(pd.Series(final, sums.index))
        table = {
            "date": self.panel.dates[bars],
            "symbol": self.panel.symbols[columns],
            "side": np.where(buys, "buy", "sell"),
            "backtest": (today["units"] / scale).round(8),
            "ordered": (sent["units"] / scale).round(8),
            "filled": (live["units"] / scale).round(8),
            "model_price": prices(bars, columns, model) * scale,
            "live_price": prices(bars, columns, live["value"] / live["units"]) * scale,
            "data_revisions": profit(seen) - profit(today) + missized,
            "unfilled": unfilled,
            "rounding": surplus * (following - model) - unfilled - missized,
            "slippage": live["units"] * model - live["value"] + seen["slippage"],
            "fees": seen["fee"] - live["fee"],
        }
        return pd.DataFrame({name: np.asarray(values) for name, values in table.items()})

    def _mended_at(self) -> np.ndarray:
        """The price at each name's next rebalance or stop order, which starts from the real holdings.

        What an order left undone matters only until then.
        """
        mends = self._stop_orders.copy()
        mends[[day.bar_in(self.panel) + 1 for day in self.days if day.manifest["rebalance"] and not day.withheld]] = (
            True
        )
        prices = np.vstack([np.where(mends, self._quotes, np.nan)[1:], self._marks[-1]])
        return carried_forward(prices[::-1].copy())[::-1]

    @cached_property
    def _stop_orders(self) -> np.ndarray:
        """Where an order closes a position whose stop was met."""
        ordered = np.zeros(self.panel.shape, bool)
        for day in self.days:
            overdue = self.panel.symbols.isin(day.manifest["overdue"])
            ordered[day.bar_in(self.panel) + 1] = overdue & (day.column("ordered", self.panel) != 0)
        return ordered

    @cached_property
    def _market(self) -> Marks:
        return Marks(self.today)

    @property
    def _marks(self) -> np.ndarray:
        return self._market.worth

    @property
    def _quotes(self) -> np.ndarray:
        return self._market.at_fills

    @cached_property
    def _scale(self) -> np.ndarray:
        return carried_forward(share_scales(self.panel))

    @cached_property
    def _live(self) -> pd.DataFrame:
        panel, fills = self.panel, self.fills
        within = fills["date"].between(self.days[0].trade_date, panel.dates[-1])
        if not within.all():
            self.notes.append(f"Left out: {(~within).sum():,} of the fills, dated before or after these trade dates.")
        unmanaged = {name for day in self.days for name in day.manifest["restrictions"]["unmanaged"]}
        fills = fills[within & ~fills["symbol"].isin(unmanaged)]
        if len(closed := fills[~fills["date"].isin(panel.dates)]):
            raise DataError(
                f"The fill of {closed['symbol'].iloc[0]} on {closed['date'].iloc[0]:%Y-%m-%d} is on a day without a "
                "bar. Give trade dates in the market's time zone, and data for each of them."
            )
        bars, columns = panel.dates.get_indexer(fills["date"]), panel.symbols.get_indexer(fills["symbol"])
        known = (columns >= 0) & ~np.isnan(self._scale[bars, columns])
        if not known.all():
            self.notes.warn(
                f"Left out: the fills of {listing(fills['symbol'][~known].unique())}, which have no prices."
            )
        fills, bars, columns = fills[known], bars[known], columns[known]
        scale = self._scale[bars, columns]
        quoted, is_share = self._market.prices(bars, columns, self._quotes[bars, columns]), ~derivatives(panel)[columns]
        splits = restated(np.divide(fills["price"].to_numpy(), quoted * scale, out=np.ones(len(bars)), where=is_share))
        # A factor of 100 is pence against pounds, unless the closes that the runs saw have been rescaled too.
        in_other_unit = np.isin(splits, [100, 0.01]) & (restated_since(self.days[0], panel)[columns] == 1)
        if in_other_unit.any():
            names = listing(fills["symbol"][in_other_unit].unique())
            self.notes.append(f"Fills of {names} are a factor of 100 from the data, and count in the data's unit.")
        unit, splits = np.where(in_other_unit, splits, 1.0), np.where(in_other_unit, 1.0, splits)
        fills = fills.assign(price=fills["price"] / unit, fee=fills["fee"] / np.minimum(unit, 1))
        self._check_sides(fills, bars, columns)
        if (splits != 1).any():
            names = listing(fills["symbol"][splits != 1].unique())
            self.notes.append(f"Fills of {names} are a split's ratio away from the data, and count as older shares.")
        units = fills["shares"].to_numpy() * splits * scale
        prices = fills["price"].to_numpy() / (splits * scale) + self._roll_gaps(fills, bars, columns)
        paid, fees = units * self._market.of(bars, columns, prices), fills["fee"] * self._market.rates(bars, columns)
        trades = _trades(bars, columns, units, value=paid, fee=fees)
        self._check_holdings(self._held(trades))
        return trades

    def _roll_gaps(self, fills: pd.DataFrame, bars: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """What brings each fill's price to the contract that its bar is priced in.

        On the day of a roll, fills that name no contract are in the old one until its position is closed.
        """
        panel, gaps = self.panel, np.zeros(len(bars))
        if not derivatives(panel).any():
            return gaps
        rolls, own = records_of(panel).rolls, held_contracts(panel, bars, columns)
        for at in np.flatnonzero((fills["contract"] != "") & (fills["contract"] != own)):
            symbol, contract = fills.iloc[at][["symbol", "contract"]]
            chain = panel.rolls[:0] if rolls is None else rolls[rolls["symbol"] == symbol]
            names = [*chain["from_contract"][:1], *chain["to_contract"]]
            levels = dict(zip(names, np.cumsum([0, *(chain["to_price"] - chain["from_price"])]), strict=False))
            gaps[at] = levels.get(own[at], np.nan) - levels.get(contract, np.nan)
            if np.isnan(gaps[at]):
                raise DataError(f"A fill of {symbol} is in the contract {contract!r}, to which no priced roll leads.")
        shares = fills["shares"].to_numpy()
        before = np.vstack([self.opening.units, self._held(_trades(bars, columns, shares))])[bars, columns]
        closed = pd.Series(np.abs(shares) * (shares * before < 0)).groupby([bars, columns]).cumsum().to_numpy()
        old = np.clip(np.abs(before) - closed + np.abs(shares), 0, np.abs(shares)) * (shares * before < 0)
        return np.where(fills["contract"] == "", self._market.gaps[bars, columns] * old / np.abs(shares), gaps)

    def _check_sides(self, fills: pd.DataFrame, bars: np.ndarray, columns: np.ndarray) -> None:
        """Refuse a table that shows no sale, where one of its rows is of an order to sell."""
        sales = pd.MultiIndex.from_frame(self._orders.query("not buys")[["bar", "column"]])
        if len(sold := fills[~fills["sided"] & pd.MultiIndex.from_arrays([bars, columns]).isin(sales)]):
            raise DataError(
                f"The fills have no column of sides that is known, and no negative quantity, though the order for "
                f"{sold['symbol'].iloc[0]} on {sold['date'].iloc[0]:%Y-%m-%d} was to sell. Add a column that says buy "
                "or sell."
            )

    def _cash(self, trades: pd.DataFrame) -> np.ndarray:
        """Before financing and what delistings pay, and as if contracts were paid for at their worth."""
        spent = np.bincount(trades["bar"], trades["value"] + trades["fee"], len(self.panel.dates)).astype(float)
        spent[self.today.bars] -= self.today.booked("deposits")
        contracts = self.opening.units * derivatives(self.panel)
        return self.opening.cash - contracts @ self._marks[self.today.bars.start] - spent.cumsum()

    def _held(self, trades: pd.DataFrame) -> np.ndarray:
        changes = np.zeros(self.panel.shape)
        np.add.at(changes, (trades["bar"].to_numpy(), trades["column"].to_numpy()), trades["units"].to_numpy())
        return self.opening.units + changes.cumsum(axis=0)

    def _check_holdings(self, units: np.ndarray) -> None:
        """Warn where the fills do not lead to the holdings that the last run was given."""
        day, panel = self.days[-1], self.panel
        bar, declared = day.bar_in(panel), day.manifest["restrictions"]
        stated = day.column("shares", panel) * restated_since(day, panel) * np.nan_to_num(self._scale[bar])
        differs = np.abs(units[bar] - stated) > _SAME_HOLDING * np.abs(units).max(axis=0) + 1e-9
        differs &= ~panel.symbols.isin([*declared["unmanaged"], *declared["delisted"], *delisted_symbols(panel)])
        if differs.any():
            self.notes.warn(
                f"The fills do not lead to the holdings of {day.asof:%Y-%m-%d} in {listing(panel.symbols[differs])}. "
                "Some may be missing or listed twice."
            )

    @cached_property
    def _orders(self) -> pd.DataFrame:
        """The saved orders, and the units by which each position was missized on a close that was revised since."""
        panel, tables = self.panel, []
        for day in self.days:
            bar, splits = day.bar_in(panel), restated_since(day, panel)
            ordered, error = (
                day.column("ordered", panel),
                day.column("valued_at", panel) / panel.array("raw_close")[bar],
            )
            at = np.flatnonzero((ordered != 0) & ~np.isnan(self._scale[bar + 1]))
            # The snapshot counts in the shares of its close, which may have split on the trade date.
            units = splits_since(day, panel.until(day.trade_date))[at] * self._scale[bar + 1, at]
            missized = (day.column("shares", panel) + ordered)[at] * units * np.nan_to_num(1 - error[at] / splits[at])
            tables.append(_trades(np.full(len(at), bar + 1), at, ordered[at] * units, missized=missized))
        return pd.concat(tables)

    def _due_without_orders(self) -> pd.DataFrame:
        """The backtest's trades that no orders.csv stands for: its stops, and missed or withheld rebalances."""
        trades, run_on = self._ledger_trades(self.as_seen), [day.bar_in(self.panel) + 1 for day in self.days]
        rebalances = trades["rebalances"] > 0
        missed = rebalances & ~trades["bar"].isin(run_on)
        if missed.any():
            dates = self.panel.dates[trades["bar"][missed].unique()].strftime("%Y-%m-%d")
            self.notes.append(f"No orders were written for {listing(dates)}, so those trades count as unfilled.")
        unordered = np.zeros(self.panel.shape, bool)
        for day, bar in zip(self.days, run_on, strict=True):
            unordered[bar] = bool(day.withheld) & (day.column("ordered", self.panel) == 0)
        cells = trades["bar"], trades["column"]
        if (withheld := rebalances & unordered[cells]).any():
            dates = self.panel.dates[trades["bar"][withheld].unique()].strftime("%Y-%m-%d")
            self.notes.append(f"Orders were withheld for {listing(dates)}, so those trades count as unfilled.")
        return trades[(missed | withheld | ~rebalances) & ~self._stop_orders[cells]]

    def _ledger_trades(self, run: Run) -> pd.DataFrame:
        fills = run.fills
        bars, columns, units = fills["bar"].astype(int), fills["column"].astype(int), fills["units"]
        # Both legs of a roll stand at one worth, so only their slippage tells them apart.
        rolled = units * self._quotes[bars, columns] + fills["slippage"]
        value = np.where(run.filled_by("roll"), rolled, units * self._market.of(bars, columns, fills["price"]))
        ordered = run.filled_by("rebalance") | run.filled_by("market order")
        trades = _trades(
            bars, columns, units, rebalances=ordered, value=value, fee=fills["fee"], slippage=fills["slippage"]
        )
        return trades[~run.filled_by("delisting")]


def _trades(bars: np.ndarray, columns: np.ndarray, units: np.ndarray, **amounts: np.ndarray) -> pd.DataFrame:
    keys = {"bar": bars.astype(int), "column": columns.astype(int), "buys": units > 0, "units": units}
    return pd.DataFrame(keys | {name: np.asarray(values, float) for name, values in amounts.items()})
