"""A ledger in real shares, one order at a time, written from the rules in docs/guide/backtesting.md."""

import itertools
import math
import statistics
from dataclasses import dataclass, field


@dataclass
class Ledger:
    """`bars` maps a field to a table of prices; the other options are named as in Costs and Market."""

    bars: dict
    capital: float
    fill: str
    bps: float = 0.0
    min_fee: float = 0.0
    buy_tax_bps: object = 0.0  # a number, or a Series by date
    sell_tax_bps: object = 0.0
    slippage_bps: float = 0.0
    impact: float = 0.0
    borrow_rate: float = 0.0
    max_volume_share: float | None = None
    spread_bps: dict = field(default_factory=dict)
    cash_rate: float = 0.0
    margin_rate: float | None = None
    stops: dict = field(default_factory=dict)  # as in Stops, where a distance may be a table
    lot_size: float = 0
    price_limit: float = 0.0
    shorts: bool = True
    intraday_shorts: bool = False
    same_day_sales: bool = True
    order_sizes: dict = field(default_factory=dict)  # symbol -> (least, step), where it is not one lot
    delistings: dict = field(default_factory=dict)  # symbol -> (bar, return)

    def run(self, weights):
        """Returns equity and positions at each close."""
        close = self.bars["close"]
        self.symbols = list(close)
        self.columns = {name: table.to_dict("list") for name, table in self.bars.items()}
        self.cash = self.capital
        self.shares = dict.fromkeys(self.symbols, 0.0)
        self.price = dict.fromkeys(self.symbols, 0.0)  # of one real share
        self.scale = dict.fromkeys(self.symbols, 1.0)
        self.entry, self.best = {}, {}  # adjusted prices, by open position
        self.distances, self.age = {}, {}  # as of its entry; the closes that it has seen
        self.leaving, self.barred = {}, {}  # the last bar a stop was tried; the side that was stopped
        self.days = days = [moment.date() for moment in close.index]
        equity, positions = [], []
        for t in range(len(close)):
            self.day = days[t]
            self.last_of_day = t + 1 < len(days) and days[t + 1] > self.day
            if t == 0 or self.day > days[t - 1]:
                self.bought_today = dict.fromkeys(self.symbols, 0.0)
            if t:
                self.finance((self.day - days[t - 1]).days)
            self.apply_actions(t)
            decided = t if self.fill == "same_close" else t - 1
            targets = weights.iloc[decided].dropna().to_dict() if decided >= 0 else {}
            for symbol, known in self.distances.items():
                self.distances[symbol] = self.distances_at(t - 1, symbol) | known
            solvent = self.trade_bar(t, targets)
            self.age = {symbol: age + (self.at("close", t, symbol) > 0) for symbol, age in self.age.items()}
            equity.append(self.equity())
            positions.append(list(self.shares.values()))
            if not solvent or equity[-1] <= 0:
                break
        return equity, positions

    def trade_bar(self, t, targets):
        self.watch_stops(t, "open")
        if self.fill == "next_open":
            self.stop_in_time(t, "open")
        if targets and self.fill == "next_open" and not self.rebalance(t, "open", targets):
            return False
        self.watch_stops(t, "close")
        self.quote(t, "close")
        for symbol, (bar, final_return) in self.delistings.items():
            if bar == t:
                self.cash += self.shares[symbol] * self.price[symbol] * (1 + final_return)
                self.shares[symbol] = 0.0
        if not self.shorts and self.intraday_shorts and self.last_of_day:
            targets = {symbol: max(weight, 0) for symbol, weight in targets.items()}
            for symbol in [s for s in self.symbols if self.shares[s] < 0 and self.at("close", t, s) > 0]:
                self.close_out(t, "open" if self.fill == "next_open" else "close", symbol)
        if self.fill != "next_open":
            self.stop_in_time(t, "close")
        return not targets or self.fill == "next_open" or self.rebalance(t, "close", targets)

    def distances_at(self, t, symbol):
        """Those that have a value by this bar."""
        tables = {
            name: each[symbol].iloc[: t + 1].dropna() for name, each in self.stops.items() if hasattr(each, "iloc")
        }
        known = {name: values.iloc[-1] for name, values in tables.items() if len(values)}
        return {name: each for name, each in self.stops.items() if name not in tables} | known

    def stop_in_time(self, t, name):
        for symbol in [s for s in self.symbols if self.shares[s] and s not in self.leaving and self.at(name, t, s) > 0]:
            if self.age[symbol] >= self.distances[symbol].get("bars", math.inf):
                self.barred[symbol] = math.copysign(1, self.shares[symbol])
                self.stop(t, symbol, self.at(name, t, symbol), name)

    def watch_stops(self, t, name):
        """Look at the open alone, or at the range that ends in the close."""
        for symbol in [s for s in self.symbols if self.stops and self.shares[s] and self.at(name, t, s) > 0]:
            side, price = math.copysign(1, self.shares[symbol]), self.at(name, t, symbol)
            span = [price] if name == "open" else [self.at("low", t, symbol), self.at("high", t, symbol)]
            worst, best = sorted(side * each for each in span)[0], sorted(side * each for each in span)[-1]
            floor = max(
                side * self.entry[symbol] * (1 - side * self.distances[symbol].get("loss", math.inf)),
                side * self.best[symbol] * (1 - side * self.distances[symbol].get("trailing", math.inf)),
            )
            ceiling = side * self.entry[symbol] * (1 + side * self.distances[symbol].get("profit", math.inf))
            level = floor if worst <= floor else ceiling if best >= ceiling else None
            if symbol in self.leaving:
                if self.leaving[symbol] < t:
                    self.stop(t, symbol, price)
            elif level is not None:
                self.barred[symbol] = side
                self.stop(t, symbol, side * level if worst <= level <= best else price)
            if name == "close":
                self.best[symbol] = side * max(side * self.best[symbol], best)

    def stop(self, t, symbol, price, name="open"):
        last, self.price[symbol] = self.price[symbol], price * self.scale[symbol]
        self.close_out(t, name, symbol)
        self.price[symbol], self.leaving[symbol] = last, t

    def close_out(self, t, name, symbol):
        shares = self.in_lots(symbol, self.allowed(t, name, symbol, -self.shares[symbol]))
        if shares:
            self.cash -= self.outlay(symbol, shares, self.impact_rate(t, symbol))
            self.shares[symbol] += shares

    def at(self, name, t, symbol):
        return self.columns[name][symbol][t]

    def equity(self):
        return self.cash + sum(self.shares[symbol] * self.price[symbol] for symbol in self.symbols)

    def finance(self, nights):
        rate = self.margin_rate if self.cash < 0 and self.margin_rate is not None else self.cash_rate
        self.cash *= 1 + rate * nights / 360
        for symbol in self.symbols:
            if self.shares[symbol] < 0:
                self.cash += self.shares[symbol] * self.price[symbol] * self.borrow_rate * nights / 360

    def apply_actions(self, t):
        for symbol in self.symbols:
            scale = self.at("raw_close", t, symbol) / self.at("close", t, symbol)
            if not math.isnan(scale):
                self.shares[symbol] *= self.scale[symbol] / scale
                self.price[symbol] *= scale / self.scale[symbol]
                self.scale[symbol] = scale

    def quote(self, t, name):
        for symbol in self.symbols:
            if not math.isnan(self.at(name, t, symbol)):
                self.price[symbol] = self.at(name, t, symbol) * self.scale[symbol]

    def allowed(self, t, name, symbol, shares):
        """The part of an order that the market takes."""
        volume = self.columns["volume"][symbol]
        if volume[t] == 0 and any(traded > 0 for traded in volume[:t]):
            return 0.0
        if symbol in self.delistings and t >= self.delistings[symbol][0] + (name == "open"):
            return 0.0
        closes = zip(self.days[:t], self.columns["close"][symbol], strict=False)
        earlier = [close for day, close in closes if day < self.day and not math.isnan(close)]
        if self.price_limit and len(earlier):
            move = self.at(name, t, symbol) / earlier[-1] - 1
            if abs(move) >= self.price_limit - 0.003 and move * shares > 0:
                return 0.0
        if not self.shorts and not self.intraday_shorts:
            shares = max(shares, -self.shares[symbol])
        if not self.same_day_sales and self.bought_today[symbol]:
            older = self.shares[symbol] - self.bought_today[symbol]
            shares = max(shares, -older if older > 1e-9 else 0.0)
        if self.max_volume_share:
            shares = math.copysign(min(abs(shares), self.max_volume_share * volume[t]), shares)
        return shares

    def in_lots(self, symbol, shares):
        held = self.shares[symbol]
        if not self.lot_size or shares == 0:
            return shares
        if abs(held + shares) < 1e-9:
            return -held
        kept = -held if (held + shares) * held <= 0 else 0.0
        least, step = self.order_sizes.get(symbol, (self.lot_size, self.lot_size))
        size = int(abs(shares - kept) / step + 1e-9) * step
        return kept + math.copysign(size if size >= least else 0, shares - kept)

    def impact_rate(self, t, symbol):
        if not self.impact:
            return 0.0
        traded = [self.at("volume", bar, symbol) * self.at("raw_close", bar, symbol) for bar in range(t + 1)]
        known = [(bar, close) for bar, close in enumerate(self.columns["close"][symbol]) if not math.isnan(close)]
        returns = {bar: close / before - 1 for (_, before), (bar, close) in itertools.pairwise(known)}
        usual, volatility = traded[t], 0.3 / math.sqrt(252)
        for end in range(1, t + 1):
            values = [value for value in traded[max(end - 20, 0) : end] if value > 0]
            moves = [move for bar, move in returns.items() if end - 20 <= bar < end]
            usual = statistics.fmean(values) if values else usual
            volatility = statistics.stdev(moves) if len(moves) > 1 else volatility
        return self.impact * volatility / math.sqrt(usual)

    def outlay(self, symbol, shares, impact_rate):
        """Cash paid for an order; negative for a sale."""
        if shares == 0:
            return 0.0
        slippage = (self.slippage_bps + self.spread_bps.get(symbol, 0) / 2) / 1e4
        worse = min(slippage + impact_rate * math.sqrt(abs(shares) * self.price[symbol]), 1)
        value = shares * self.price[symbol] * (1 + math.copysign(worse, shares))
        tax = self.buy_tax_bps if shares > 0 else self.sell_tax_bps
        if hasattr(tax, "items"):
            tax = [0, *(rate for since, rate in tax.items() if since.date() <= self.day)][-1]
        return value + max(abs(value) * self.bps / 1e4, self.min_fee) + abs(value) * tax / 1e4

    def rebalance(self, t, name, targets):
        self.quote(t, name)
        equity = self.equity()
        if equity <= 0:
            return False
        self.barred = {s: side for s, side in self.barred.items() if side * targets.get(s, 0) > 0}
        priced = [s for s in self.symbols if not math.isnan(self.at(name, t, s)) and s not in self.barred]
        # What the market takes does not depend on an order's size beyond its sign, so ask once.
        bounds = {s: (self.allowed(t, name, s, -math.inf), self.allowed(t, name, s, math.inf)) for s in priced}
        rates = {s: self.impact_rate(t, s) if any(bounds[s]) else 0.0 for s in priced}

        def orders_for(left):
            wanted = {s: targets.get(s, 0) * left / self.price[s] - self.shares[s] for s in priced}
            orders = {s: min(max(shares, bounds[s][0]), bounds[s][1]) for s, shares in wanted.items()}
            return {s: shares for s, shares in orders.items() if abs(shares * self.price[s]) > 1e-12 * equity}

        def fits(left):
            cost = sum(self.outlay(s, n, rates[s]) - n * self.price[s] for s, n in orders_for(left).items())
            return left + cost <= equity

        left = largest(fits, equity)
        orders = orders_for(left)

        def shrunk(share):
            return {s: self.in_lots(s, shares * share if shares > 0 else shares) for s, shares in orders.items()}

        def affordable(share):
            cash = self.cash - sum(self.outlay(s, shares, rates[s]) for s, shares in shrunk(share).items())
            return (
                cash >= min(0, left * (1 - sum(w for s, w in targets.items() if s not in self.barred))) - 1e-12 * equity
            )

        for symbol, shares in shrunk(largest(affordable, 1.0)).items():
            self.cash -= self.outlay(symbol, shares, rates[symbol])
            before = self.shares[symbol]
            self.shares[symbol] = before + shares if abs(before + shares) > 1e-10 else 0.0
            self.bought_today[symbol] += max(self.shares[symbol] - max(before, 0), 0)
            if before * self.shares[symbol] <= 0:
                self.entry[symbol] = self.best[symbol] = self.at(name, t, symbol)
                self.distances[symbol] = self.distances_at(t - (self.fill != "same_close"), symbol)
                self.age[symbol] = 0
                self.leaving.pop(symbol, None)
        return True


def largest(holds, high):
    """The largest number from 0 to `high` for which a condition holds, by bisection."""
    if holds(high):
        return high
    low = 0.0
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
