"""An account in traded prices, one order at a time, written from docs/guide/instruments.md and orders.md.

Unlike the ledger, it keeps what each contract was bought at, and settles once, at the close.
"""

import math
from dataclasses import dataclass, field

from tests.naive.ledger import largest


@dataclass
class Broker:
    """`bars` maps a field to a table of traded prices. Tables of events are by bar, then by symbol."""

    bars: dict
    capital: float
    fill: str
    terms: dict = field(default_factory=dict)  # symbol -> kind, multiplier, lot, margin, currency
    fx: object = None
    rolls: dict = field(default_factory=dict)  # the old price and the new, at the new contract's first bar
    funding: dict = field(default_factory=dict)  # pairs of a rate and whether it is paid after the open
    actions: dict = field(default_factory=dict)  # split and dividend
    deposits: dict = field(default_factory=dict)
    dividends: str = "reinvest"
    waits: bool = False
    lot: float = 0
    bps: float = 0.0
    per_contract: float = 0.0
    spread_points: float = 0.0
    slippage_bps: float = 0.0
    cash_rate: float = 0.0

    def run(self, weights=None, orders=None):
        """Fills `equity`, `growth`, `balances`, `positions` and `fills`. `orders` are lists of qg.Order by bar."""
        dates, self.symbols = self.bars["close"].index, list(self.bars["close"])
        self.columns = {name: table.to_dict("list") for name, table in self.bars.items()}
        self.cash, self.stakes, self.resting, self.waiting = self.capital, 1.0, [], {}
        self.shares, self.price, self.cost = (dict.fromkeys(self.symbols, 0.0) for _ in range(3))
        self.equity, self.growth, self.balances, self.positions, self.fills = [], [], [], [], []
        for self.t, date in enumerate(dates):
            t, lag = self.t, self.fill != "same_close"
            if t:
                self.cash *= 1 + self.cash_rate * (date.date() - dates[t - 1].date()).days / 360
            targets = weights.iloc[t - lag].dropna().to_dict() if weights is not None and t >= lag else {}
            if not self.trade_bar(targets, (orders or {}).get(t, [])):
                break
            for symbol in filter(self.is_contract, self.symbols):
                self.cash += self.unsettled(symbol)
                self.cost[symbol] = self.shares[symbol] * self.price[symbol]
            self.equity.append(self.worth())
            self.growth.append(self.worth() / self.stakes)
            self.balances.append(self.cash)
            self.positions.append(list(self.shares.values()))
            if self.worth() <= 0:
                break
        return self

    def trade_bar(self, targets, orders):
        self.overnight()
        self.entered, self.added, last = set(), {}, dict(self.price)
        self.call_margin("open")
        if self.fill == "next_open" and not self.trade("open", targets):
            return False
        self.work("open")
        self.pay_funding(last, after_open=True)
        self.work("adding")
        self.call_margin("range")
        self.work("reducing")
        if self.fill == "same_close":
            self.place(orders)
        if self.fill != "next_open" and not self.trade("close", targets):
            return False
        self.work("close")
        self.quote("close")
        for order in self.resting:
            order["bars"] -= self.is_priced("close", order["symbol"]) and (order["at"] < self.t or order["market"])
        self.resting = [order for order in self.resting if order["bars"] > 0 and order["shares"]]
        if self.fill != "same_close":
            self.place(orders)
        return True

    def term(self, symbol, name, otherwise):
        return self.terms.get(symbol, {}).get(name, otherwise)

    def is_contract(self, symbol):
        return self.term(symbol, "kind", "stock") != "stock"

    def rate(self, symbol):
        currency = self.term(symbol, "currency", None)
        return (
            self.fx[currency].iloc[: self.t + 1].dropna().iloc[-1] if currency in getattr(self.fx, "columns", ()) else 1
        )

    def point(self, symbol):
        return self.term(symbol, "multiplier", 1) * self.rate(symbol)

    def at(self, name, symbol):
        return self.columns[name][symbol][self.t]

    def is_priced(self, name, symbol):
        return not math.isnan(self.at(name, symbol))

    def quote(self, name):
        self.price |= {symbol: self.at(name, symbol) for symbol in self.symbols if self.is_priced(name, symbol)}

    def size(self, symbol, price=None):
        return abs(self.price[symbol] if price is None else price) * self.point(symbol)

    def unsettled(self, symbol, price=None):
        price = self.price[symbol] if price is None else price
        return (self.shares[symbol] * price - self.cost[symbol]) * self.point(symbol)

    def worth(self, prices=None):
        return self.cash + sum(self.unsettled(symbol, (prices or self.price)[symbol]) for symbol in self.symbols)

    def spare(self):
        """Cash, with the contracts' profit so far."""
        return self.cash + sum(map(self.unsettled, filter(self.is_contract, self.symbols)))

    def charges(self, symbol, shares, price, limit=None):
        worse = abs(price) * self.slippage_bps / 1e4 + self.is_contract(symbol) * self.spread_points / 2
        worse = worse if limit is None else min(worse, max(math.copysign(1, shares) * (limit - price), 0))
        executed = abs(abs(price) + math.copysign(worse, shares))
        fee = executed * self.point(symbol) * self.bps / 1e4
        return abs(shares) * (
            worse * self.point(symbol) + fee + self.is_contract(symbol) * self.per_contract * self.rate(symbol)
        )

    def outlay(self, symbol, shares, price, limit=None):
        paid = 0 if self.is_contract(symbol) else shares * price * self.point(symbol)
        return paid + self.charges(symbol, shares, price, limit)

    def deal(self, symbol, shares, price, limit=None):
        if shares:
            self.cash -= self.outlay(symbol, shares, price, limit)
            self.cost[symbol] += shares * price * self.is_contract(symbol)
            after = self.shares[symbol] + shares
            self.shares[symbol] = after if abs(after) > 1e-9 * abs(shares) else 0.0
            self.fills.append((self.t, symbol, shares, price))
            if self.is_contract(symbol):
                self.price[symbol] = price

    def step(self, symbol):
        return self.term(symbol, "lot", {"stock": self.lot, "future": 1}.get(self.term(symbol, "kind", "stock"), 0))

    def in_lots(self, symbol, shares):
        held, step = self.shares[symbol], self.step(symbol)
        if abs(held + shares) < 1e-9 * abs(held):
            return -held
        kept = -held if (held + shares) * held <= 0 else 0.0
        return (
            kept + math.copysign(int(abs(shares - kept) / step + 1e-9) * step, shares - kept)
            if step and shares
            else shares
        )

    def overnight(self):
        self.pay_funding(self.price, after_open=False)
        for symbol, (split, dividend) in self.actions.get(self.t, {}).items():
            before, self.price[symbol] = self.shares[symbol], self.price[symbol] / split
            self.shares[symbol] = shares = before * split
            was_whole = abs(before - round(before)) < (0.005 if self.step(symbol) >= 1 else 1e-9)
            if split != 1 and was_whole and abs(shares - round(shares)) >= 0.005:
                self.cash += (shares - int(shares)) * self.size(symbol)
                self.shares[symbol] = int(shares)
            if self.dividends == "cash" or before < 0:
                self.cash += self.shares[symbol] * dividend * self.point(symbol)
            else:
                self.shares[symbol] *= 1 + dividend / self.at("close", symbol)
            self.price[symbol] /= 1 + dividend / self.at("close", symbol)
            for order in (order for order in self.resting if order["symbol"] == symbol):
                order["shares"] *= split
                order |= {name: order[name] / split for name in ("limit", "stop") if order[name] is not None}
        for symbol, (old, new) in self.rolls.get(self.t, {}).items():
            contracts = self.shares[symbol]
            self.deal(symbol, -contracts, old)
            self.deal(symbol, contracts, new)
            self.price[symbol] = new
            for order in (order for order in self.resting if order["symbol"] == symbol):
                for name in (name for name in ("limit", "stop") if order[name] is not None):
                    order[name] = order[name] * new / old if min(old, new) > 0 else order[name] + new - old

    def pay_funding(self, closes, after_open):
        for symbol, payments in self.funding.get(self.t, {}).items():
            rate = sum(rate for rate, is_later in payments if is_later == after_open)
            self.cash -= self.shares[symbol] * self.size(symbol, closes[symbol]) * rate

    def margin(self, prices):
        def share(symbol):
            return self.term(symbol, "margin", 0.005 * (self.term(symbol, "kind", "") == "perpetual"))

        return {symbol: share(symbol) * self.size(symbol, prices[symbol]) for symbol in self.symbols}

    def free_margin(self, prices):
        return self.worth(prices) - sum(abs(self.shares[s]) * each for s, each in self.margin(prices).items())

    def call_margin(self, moment):
        start = {s: self.at("open", s) if self.is_priced("open", s) else self.price[s] for s in self.symbols}
        worst = dict(start)
        for symbol in (s for s in self.symbols if moment == "range" and self.is_priced("close", s)):
            worst[symbol] = self.at("low" if self.shares[symbol] > 0 else "high", symbol)
        first, last = self.free_margin(start), self.free_margin(worst)
        if min(first, last) < -1e-9 * self.capital:
            way = first / (first - last) if first > 0 else 0
            for symbol in [s for s, each in self.margin(start).items() if each and self.is_priced("close", s)]:
                self.deal(symbol, -self.shares[symbol], start[symbol] + way * (worst[symbol] - start[symbol]))

    def trade(self, name, targets):
        prices = {s: self.at(name, s) if self.is_priced(name, s) else self.price[s] for s in self.symbols}
        if amount := self.deposits.get(self.t, 0):
            self.stakes *= 1 + amount / self.worth(prices)
            self.cash += amount
        names = self.symbols
        if not targets:
            names = [symbol for symbol in self.waiting if self.is_priced(name, symbol)]
            if not names:
                return True
            targets = self.last_targets
        self.quote(name)
        if (equity := self.worth()) <= 0:
            return False
        self.last_targets, targets = targets, {symbol: targets.get(symbol, 0) for symbol in self.symbols}
        shut = [s for s in names if not self.is_priced(name, s) and (targets[s] or self.shares[s]) and self.waits]
        self.waiting = dict.fromkeys([*shut, *(symbol for symbol in self.waiting if symbol not in names)])
        rates = {
            s: each / self.size(s) if each else self.term(s, "margin", 0) for s, each in self.margin(self.price).items()
        }
        wanted = sum(rates[s] * abs(targets[s]) for s in names) * equity
        room = equity - sum(rates[s] * abs(self.shares[s]) * self.size(s) for s in self.symbols if s not in names)
        if wanted > max(room, 0):
            targets |= {s: targets[s] * max(room, 0) / wanted for s in names if rates[s]}
        self.rebalance([symbol for symbol in names if self.is_priced(name, symbol)], targets, equity)
        return True

    def rebalance(self, names, targets, equity):
        def orders_for(left):
            return {s: targets[s] * left / self.size(s) - self.shares[s] for s in names}

        def fits(left):
            return left + sum(self.charges(s, n, self.price[s]) for s, n in orders_for(left).items()) <= equity

        left = largest(fits, equity)
        orders = {s: n for s, n in orders_for(left).items() if abs(n) * self.size(s) > 1e-12 * equity}
        invested = sum(weight for symbol, weight in targets.items() if not self.is_contract(symbol))

        def shrunk(share):
            return {
                s: self.in_lots(s, n * share if n > 0 and not self.is_contract(s) else n) for s, n in orders.items()
            }

        def affordable(share):
            cash = self.spare() - sum(self.outlay(s, n, self.price[s]) for s, n in shrunk(share).items())
            return cash >= min(0, left * (1 - invested)) - 1e-12 * equity

        for symbol, shares in shrunk(largest(affordable, 1.0)).items():
            self.deal(symbol, shares, self.price[symbol])

    def place(self, orders):
        for order in orders:
            terms = {"shares": order.quantity, "bars": order.bars or math.inf, "at": self.t, "tried": -1}
            terms |= {"market": order.limit is None and order.stop is None, "had_stop": order.stop is not None}
            self.resting.append(vars(order) | terms)

    def work(self, moment):
        inside = moment in ("adding", "reducing")
        for order in sorted(self.resting, key=lambda order: not (order["had_stop"] if inside else order["shares"] < 0)):
            symbol, shares = order["symbol"], order["shares"]
            reduces = shares * self.shares[symbol] < 0
            if not shares or not self.is_priced("close", symbol) or (order["reduce_only"] and not reduces):
                continue
            price = None
            if order["market"]:
                price = self.at(moment, symbol) if moment == ("open" if self.fill == "next_open" else "close") else None
            elif moment == "open":
                price = self.along(order, [self.at("open", symbol)], gap=True)
            elif moment == ("reducing" if reduces else "adding"):
                price = self.along(order, [self.added[symbol]], gap=True) if reduces and symbol in self.added else None
                price = self.inside(order) if price is None else price
            if price is not None:
                before = self.shares[symbol]
                self.execute(order, price)
                if moment in ("open", "adding") and (self.shares[symbol] - before) * self.shares[symbol] > 0:
                    self.added[symbol] = price
                if moment == "adding" and order["limit"] is not None and self.shares[symbol] != before:
                    self.entered.add(symbol)

    def inside(self, order):
        """The bar's prices in the order that is worst: to the limit before the stop is met, and not back."""
        low, high, close = (self.at(name, order["symbol"]) for name in ("low", "high", "close"))
        if order["symbol"] in self.entered:
            low, high = (low, close) if self.shares[order["symbol"]] > 0 else (close, high)
        return self.along(order, [low, high, close] if order["shares"] > 0 else [high, low, close], gap=False)

    def along(self, order, path, gap):
        side = math.copysign(1, order["shares"])
        for price in path:
            if order["stop"] is not None and side * price >= side * order["stop"]:
                jumped = gap or side * path[0] > side * order["stop"]
                met, order["stop"] = (path[-1] if jumped else order["stop"]), None
                if order["limit"] is None or side * met <= side * order["limit"]:
                    return met
            elif order["stop"] is None and side * price <= side * order["limit"]:
                return price if gap else side * min(side * order["limit"], max(side * each for each in path))
        return None

    def execute(self, order, price):
        symbol, side = order["symbol"], math.copysign(1, order["shares"])
        closing = max(-side * self.shares[symbol], 0)
        shares = min(abs(order["shares"]), closing) if order["reduce_only"] else abs(order["shares"])
        if each := self.margin(self.price | {symbol: price})[symbol]:
            shares = min(shares, closing + max(self.free_margin(self.price) / each + closing, 0))
        elif side > 0 and not self.is_contract(symbol):
            most = largest(lambda n: self.outlay(symbol, n, price, order["limit"]) <= self.spare(), shares)
            shares = min(shares, max(most, closing))
        self.deal(symbol, self.in_lots(symbol, side * shares), price, order["limit"])
        order["shares"] = 0
