"""The daily job: from a strategy, the data and the holdings to a folder of orders."""

import dataclasses
import json
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from quantgen import storage
from quantgen.alpha.in_sample import training_notes
from quantgen.backtesting import Blend, Strategy
from quantgen.backtesting.costs import NO_COSTS
from quantgen.backtesting.runs import Run, run_ledger
from quantgen.backtesting.strategy_files import blaming, read_strategy
from quantgen.backtesting.venue import Venue
from quantgen.data import Market, Panel
from quantgen.data.markets import DateLike
from quantgen.data.tables import Source
from quantgen.errors import InputError, check_number, listing
from quantgen.live import deciding, provenance, safeguards
from quantgen.live.books import Book, closures, open_book, refuse_outdated
from quantgen.live.days import TradingDay
from quantgen.live.deciding import Agenda, Scorer
from quantgen.live.folders import SNAPSHOT, Draft, SavedDay, day_before
from quantgen.live.notes import Notes
from quantgen.live.ordering import Trades, order_table, size_orders
from quantgen.live.provenance import day_text
from quantgen.live.restrictions import Restrictions
from quantgen.live.safeguards import Limits
from quantgen.live.splits import refuse_unsplit, splits_since
from quantgen.live.statements import Holdings, read_holdings
from quantgen.live.stopping import STOP_COLUMNS, Guard, grown, guard_book
from quantgen.models.fingerprints import digest_of

_NO_RESTRICTIONS, _NO_LIMITS = Restrictions(), Limits()
_FILLED = 0.95  # of an order, from which on it is not tried again


def signal(
    strategy: Strategy | Blend | str | PathLike[str],
    panel: Panel,
    *,
    out: str | PathLike[str],
    cash: float,
    holdings: "Source | None" = None,
    asof: DateLike | None = None,
    now: DateLike | None = None,
    restrictions: Restrictions = _NO_RESTRICTIONS,
    limits: Limits = _NO_LIMITS,
    catch_up: bool = False,
    replace: bool = False,
    dry_run: bool = False,
    check: bool = True,
) -> TradingDay:
    """Write the next trading day's targets, orders and stop levels to `out/<trade date>/`.

    Args:
        strategy: a `Strategy` or `Blend`, or the file that defines one.
        panel: daily bars with a market.
        out: a folder for this one strategy and account. A run reads the day before from it.
        cash: the account's cash, the proceeds of short sales included; negative on margin.
        holdings: a table of symbol and shares, or shares by symbol. Stops read entry_price and entry_date from it.
        asof: a past close to replay. By default the latest by the market's calendar and the clock.
        now: stands in for the clock. A time without a zone is the market's own.
        catch_up: on a day without a rebalance, trade to the last one if it was missed.
        replace: write over other orders for the same day, which are moved to `out/replaced/`.
        dry_run: write nothing.
        check: recompute a user's function without its future at a few dates, as `backtest` does.

    Raises:
        StaleDataError: the due bar is missing or partial, a held name has no price, or the holdings are out of date.
        LimitError: one of the `limits` is breached.
        LockedError: another run is at work in `out`.
    """
    strategy, path = as_strategy(strategy)
    market, fill = safeguards.check_tradable(strategy, panel)
    check_number("cash", cash)
    for name, value, kind in (("restrictions", restrictions, Restrictions), ("limits", limits, Limits)):
        if not isinstance(value, kind):
            raise InputError(f"{name}={value!r} is not a qg.live.{kind.__name__}.")
    root, notes = storage.as_path(out, "out"), Notes(panel.notes)
    stated = read_holdings(holdings, market.timezone, notes)

    with nullcontext() if dry_run else storage.lock(root / ".lock", timeout=0), blaming(path):
        panel = _until(panel, safeguards.due_close(panel, market, asof, now, notes))
        trade_date = market.next_session(panel.dates[-1])
        folder = root / f"{trade_date:%Y-%m-%d}"
        previous = day_before(root, panel.dates[-1])
        safeguards.note_calendar(panel, market, trade_date, notes)
        excused = ~np.isin(closures(panel, restrictions), ["", "restricted"])
        safeguards.check_coverage(panel, excused, limits.min_coverage, previous.asof if previous else None, notes)
        book = open_book(panel, stated, cash, restrictions, notes)
        refuse_unsplit(panel, stated, book, previous, notes)
        refuse_outdated(stated, book, previous, panel, market)

        job = _Job(strategy, Venue(panel, panel.rows()), market, fill, book, previous, notes)
        described = provenance.describe_strategy(strategy, path, fill)
        # A fold's name does not tell an edit of the strategy, such as its `train`, from a revision of the data.
        in_force = previous.manifest["models"] if previous and previous.manifest["strategy"] == described else []
        work = job.work(Scorer(root / ".folds", in_force, not dry_run, check), catch_up)
        if work.agenda.bar == len(panel.dates) - 1:
            safeguards.check_scores(panel, work.scores, limits.min_coverage)
        traded = np.nan_to_num(work.trades.shares * book.prices) / book.equity
        safeguards.check_limits(limits, panel, book.weights, traded, book.closed == "", notes)

        tables = job.tables(work, trade_date)
        manifest = job.manifest(work, tables["orders.csv"], trade_date, described, stated, restrictions)
        draft = Draft.of(folder, tables, manifest | {"limits": {k: v and float(v) for k, v in asdict(limits).items()}})
        if dry_run and folder.exists():
            notes.append(f"{folder} exists already, and was not compared with these orders.")
        status = "dry_run" if dry_run else draft.publish(replace)
    targets = tables["targets.csv"].set_index("symbol")["weight"]
    weights = pd.Series(book.weights, panel.symbols, name="held")[targets.index]
    orders, stops = tables["orders.csv"], tables["stops.csv"]
    return TradingDay(status, folder, targets, weights, orders, stops, work.trades.blocked, draft.manifest)


def as_strategy(given: Any) -> tuple[Strategy | Blend, Path | None]:
    """A strategy, and the file that it came from if it did."""
    path = storage.as_path(given, "A strategy's file") if isinstance(given, str | PathLike) else None
    return (given if path is None else read_strategy(path)), path


def _until(panel: Panel, close: pd.Timestamp) -> Panel:
    """A panel with nothing to cut keeps the fields that it has worked out, for the next strategy or account."""
    later = panel.dates[-1] > close or (len(panel.delistings) and (panel.delistings["date"] > close).any())
    return panel.until(close) if later else panel


@dataclass(frozen=True, eq=False)
class _Work:
    agenda: Agenda
    scores: list[np.ndarray]
    models: list[dict[str, Any]]
    guard: Guard | None
    trades: Trades
    rebalances: bool


@dataclass(frozen=True, eq=False)
class _Job:
    """A run whose inputs have passed their checks."""

    strategy: Strategy | Blend
    venue: Venue
    market: Market
    fill: str
    book: Book
    previous: SavedDay | None
    notes: Notes

    def work(self, scorer: Scorer, catch_up: bool) -> _Work:
        """Score, decide and size."""
        strategy, venue, book, notes, panel = self.strategy, self.venue, self.book, self.notes, self.venue.panel
        today, has_history = len(panel.dates) - 1, deciding.needs_history(strategy)
        agenda = Agenda.of(deciding.scheduled_bars(strategy, venue), panel, self.previous, catch_up, notes)
        # Only the backtest can tell a first run which names are stopped out. One that starts in cash has none.
        backtests = bool(strategy.stops and self.previous is None and (has_history or book.shares.any()))
        since = 0 if has_history or backtests else today if agenda.bar is None else agenda.bar
        parts = deciding.parts_of(strategy)
        scores = [scorer.scores(part, number, panel, since) for number, part in enumerate(parts, 1)]
        notes.extend(training_notes([part.signal for part in parts], panel.dates, slice(today, None)))
        if revised := [fold.name[:10] for _, fold in scorer.folds if fold.revised]:
            notes.append(f"The data behind the fit of {listing(revised)} has changed. The fit stands until its refit.")

        def backtest() -> Run:
            conditions = venue.conditions(self.fill, strategy.costs or NO_COSTS, strategy.stops, book.equity)
            return run_ledger(conditions, deciding.decisions_from(0, strategy, scores, venue, self.fill))

        guard, stopped, unsettled = None, np.zeros(len(book.shares)), self._unsettled()
        if strategy.stops:
            paper = backtest if backtests else None
            guard = guard_book(venue, self.fill, strategy.stops, book, self.previous, paper, notes)
            stopped = guard.watch.locked
        plan = None
        if agenda.bar is not None:
            plan = deciding.decide(strategy, scores, venue, self.fill, agenda, book, stopped, notes)
            if plan is None and all(np.isnan(each[agenda.bar]).all() for each in scores):
                notes.warn("A rebalance is due, and the signal has no scores. Is a window longer than the data?")
        trades, rebalances = Trades.none(book, stopped, unsettled), plan is not None
        if plan is None and agenda.bar is not None and guard and guard.overdue(book).any():
            plan = deciding.holding(book)
        if plan is not None:
            costs = strategy.costs or NO_COSTS
            trades = size_orders(plan, venue, self.fill, costs, book, guard.watch if guard else None, unsettled)
            if not rebalances:  # a rule that holds frees no stopped name, and settles no order
                trades = dataclasses.replace(trades, locked=stopped, unsettled=unsettled)
            for reason, rows in trades.blocked.groupby("reason"):
                notes.append(f"Not ordered in full ({reason}): {listing(rows['symbol'])}.")
        models = provenance.describe_models(strategy, scorer.folds)
        return _Work(agenda, scores, models, guard, trades, rebalances)

    def _unsettled(self) -> np.ndarray:
        """The names whose last order is not done, which a rule that trades only on changes tries again."""
        previous, panel, shares = self.previous, self.venue.panel, self.book.shares
        if previous is None:
            return np.zeros(len(shares), bool)
        splits = splits_since(previous, panel)
        before, ordered = (previous.column(name, panel) * splits for name in ("shares", "ordered"))
        if (before.any() or ordered.any()) and not shares.any() and (before + ordered).any():
            self.notes.warn(f"Nothing is held, though {previous.folder} held or ordered positions. Check --holdings.")
        elif ordered.any() and np.array_equal(before, shares):
            self.notes.warn(f"The holdings are as before the orders of {previous.folder}. Did none of them fill?")
        return previous.column("unsettled", panel, False) | ((shares - before) * ordered < _FILLED * ordered**2)

    def tables(self, work: _Work, trade_date: pd.Timestamp) -> dict[str, pd.DataFrame]:
        """The folder's tables by file name."""
        book, trades, guard, symbols = self.book, work.trades, work.guard, self.venue.panel.symbols
        targets = pd.DataFrame({"symbol": symbols, "weight": trades.targets + 0.0})
        stops = guard.table(book, trades.shares) if guard else pd.DataFrame(columns=STOP_COLUMNS)
        state = {"entry_date": np.datetime64("NaT", "us"), "entry_ratio": np.nan, "stopped": 0.0}
        snapshot = {
            "valued_at": book.prices,  # under a name that no reader takes for a bar's price
            "shares": book.shares,
            "ordered": trades.shares,
            "unsettled": trades.unsettled,
            "grown": grown(book, self.previous, self.venue.panel),
            **(guard.state(book, trades.locked) if guard else state | {"stopped_on": state["entry_date"]}),
            **{f"score_{number}": values[-1] for number, values in enumerate(work.scores, 1)},
        }
        return {
            "targets.csv": targets[(trades.targets != 0) | (book.shares != 0)],
            "orders.csv": order_table(symbols, book, trades.shares, trade_date, self.strategy.title),
            "stops.csv": stops,
            SNAPSHOT: pd.DataFrame(snapshot, symbols),
        }

    def manifest(
        self,
        work: _Work,
        orders: pd.DataFrame,
        trade_date: pd.Timestamp,
        strategy: dict[str, Any],
        holdings: Holdings,
        restrictions: Restrictions,
    ) -> dict[str, Any]:
        """It holds no time of day and no path, so that the same run gives the same bytes anywhere."""
        panel, market, agenda = self.venue.panel, self.market, work.agenda
        decided = None if agenda.bar is None else day_text(panel.dates[agenda.bar])
        missed = list(map(day_text, panel.dates[agenda.missed]))
        given = {
            "asof": day_text(panel.dates[-1]),
            "trade_date": day_text(trade_date),
            "decided": decided,
            "cash": self.book.cash,
            "inputs": provenance.describe_inputs(panel, holdings),
            "strategy": strategy,
            "market": {"name": market.name, "lot_size": float(market.lot_size), "shorts": bool(market.shorts)},
            "restrictions": {name: list(symbols) for name, symbols in asdict(restrictions).items()},
        }
        return {
            "message": self._message(work, len(orders), trade_date),
            **given,
            "models": work.models,
            "fingerprint": digest_of([json.dumps(given), *(model["sha256"] for model in work.models)]),
            "fill": self.fill,
            "rebalance": work.rebalances,
            "missed": missed,
            "overdue": list(panel.symbols[work.guard.overdue(self.book)]) if work.guard else [],
            "outstanding": missed if decided is None else [],
            "last_decided": decided or (self.previous.manifest["last_decided"] if self.previous else None),
            "equity": self.book.equity,
            "turnover": float(0.5 * (orders["quantity"] * orders["price"]).sum() / self.book.equity),
            "costs": work.trades.costs,
            "blocked": json.loads(work.trades.blocked.to_json(orient="records")),
            "notes": self.notes,
            "versions": provenance.versions(),
        }

    def _message(self, work: _Work, count: int, trade_date: pd.Timestamp) -> str:
        when = f"the {self.fill.removeprefix('next_')} of {trade_date:%Y-%m-%d}"
        if count:
            return f"{count:,} order{'s' * (count > 1)} for {when}."
        if work.agenda.bar is None:
            return f"No rebalance is due, so there are no orders for {when}."
        return f"No orders for {when}: {'nothing can or need be traded' if work.rebalances else 'the rule holds'}."
