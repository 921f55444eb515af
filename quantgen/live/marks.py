"""One measure for shares and contracts: a unit's worth, whose change from bar to bar is what holding it earns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from quantgen.data.ingest.records import carried_forward
from quantgen.data.instruments import derivatives, exchange_rates, has_instruments
from quantgen.ledger.events import funding_per_unit, roll_bars
from quantgen.ledger.result import Run
from quantgen.ledger.specs import points


@dataclass(frozen=True, eq=False)
class Marks:
    """Of a run's market, as bars x symbols and in the account's currency.

    A share's worth is its adjusted price. A contract's is all that it has settled so far, across its rolls.
    """

    run: Run

    @cached_property
    def worth(self) -> np.ndarray:
        """At each close."""
        prices, margined = self._closes, derivatives(self.run.panel)
        if not margined.any():
            return prices * self._points
        settled = np.cumsum((np.diff(prices, axis=0, prepend=0.0) - self.gaps) * self._points, axis=0)
        return np.where(margined, settled, prices * self._points)

    @cached_property
    def at_fills(self) -> np.ndarray:
        """At the prices at which the backtest fills."""
        quotes = self.run.tape.fill
        return self.worth + np.nan_to_num(quotes - self._closes) * self._points

    def of(self, bars: np.ndarray, columns: np.ndarray, prices: np.ndarray) -> np.ndarray:
        """At these prices of the ledger's units."""
        return self.worth[bars, columns] + (prices - self._closes[bars, columns]) * self._points[bars, columns]

    def prices(self, bars: np.ndarray, columns: np.ndarray, worth: np.ndarray) -> np.ndarray:
        """The inverse."""
        return self._closes[bars, columns] + (worth - self.worth[bars, columns]) / self._points[bars, columns]

    def rates(self, bars: np.ndarray, columns: np.ndarray) -> np.ndarray | float:
        """The account's currency for one of each symbol's own."""
        rates = exchange_rates(self.run.panel)
        return 1.0 if rates is None else rates[bars, columns]

    def funding(self, units: np.ndarray) -> np.ndarray:
        """What these holdings at each close receive in each bar."""
        before, after = funding_per_unit(self.run.panel) * self._points
        earlier = np.vstack([units[:1], units[:-1]])
        return (earlier * before + (earlier if self.run.terms.at_close else units) * after).sum(axis=1)

    @cached_property
    def gaps(self) -> np.ndarray:
        """How far above the old contract a new one starts, at its first bar."""
        panel, gaps = self.run.panel, np.zeros(self.run.panel.shape)
        rolls = panel.rolls
        places = roll_bars(panel), panel.symbols.get_indexer(rolls["symbol"])
        np.add.at(gaps, places, (rolls["to_price"] - rolls["from_price"]).to_numpy(float))
        return gaps

    @cached_property
    def _points(self) -> np.ndarray:
        panel = self.run.panel
        return np.broadcast_to(np.nan_to_num(points(panel), nan=1.0) if has_instruments(panel) else 1.0, panel.shape)

    @cached_property
    def _closes(self) -> np.ndarray:
        """That of a delisted name is what it paid."""
        tape = self.run.tape
        closes = np.nan_to_num(carried_forward(tape.close))
        for column in np.flatnonzero(tape.delisting_bar[: closes.shape[1]] >= 0):
            bar = min(tape.delisting_bar[column], len(closes) - 1)
            closes[bar:, column] = closes[bar, column] * (1.0 + tape.delisting_return[column])
        return closes
