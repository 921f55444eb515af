"""The daily job: from a strategy, the data and the holdings to a folder of orders."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from dataclasses import replace as amended
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from quantgen import storage
from quantgen.backtesting import Blend, Strategy
from quantgen.backtesting.strategy import blaming, read_strategy, stands_alone
from quantgen.core.display import Result, View
from quantgen.core.glossary import labelled
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.errors import InputError, check_number, listing, warn
from quantgen.ledger.costs import costs_in_force
from quantgen.ledger.deposits import checked_deposits
from quantgen.ledger.market import Venue
from quantgen.ledger.orders import NO_ORDERS, orders_table
from quantgen.ledger.run import Ledger
from quantgen.live import account_checks, clock, price_checks
from quantgen.live import limits as safeguards
from quantgen.live import manifest as records
from quantgen.live.account import Restrictions, closures, doubt_unpriced, on_holiday, open_book
from quantgen.live.day_folder import RESTING, Dated, Draft, Notes, SavedDay, day_before, issued_ids
from quantgen.live.limits import Limits
from quantgen.live.paper import PAPER, Replay, late_cash, with_entries
from quantgen.live.rebalance import Rebalance, Work
from quantgen.live.rolls import Contracts
from quantgen.live.splits import before_splits, coming_actions, doubt_booked, doubt_unsplit
from quantgen.live.statements import Holdings, read_holdings
from quantgen.live.targets import Scorer
from quantgen.live.vouching import CASH, Doubt, LimitError, explain, refuse, vouched_for
from quantgen.portfolio.rule import Rule
from quantgen.tables import Source

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_NO_RESTRICTIONS, _USUAL_LIMITS = Restrictions(), Limits()
_PAPER_CASH = 1e6


@dataclass(frozen=True, eq=False, repr=False)
class TradingDay(Dated, Result):
    """The orders for one trade date.

    Attributes:
        status: "written", "unchanged", "replaced" or "dry_run".
        folder: where the files are, or in a dry run would be.
        targets: weights by symbol, for every name that is wanted or held. Without a rebalance, those held.
        weights: the same names' shares of equity at the close.
        orders: symbol, side, quantity, price (the last `raw_close`, restated for a split) and id, in the order to send.
            Futures add their contract, and limit or stop orders their type, limit and stop.
        stops: the levels for the trade date, as in stops.csv.
        blocked: what was wanted and not ordered: symbol, shares and reason.
        manifest: the contents of manifest.json.
    """

    status: str
    folder: Path
    targets: pd.Series
    weights: pd.Series
    orders: pd.DataFrame
    stops: pd.DataFrame
    blocked: pd.DataFrame
    manifest: dict[str, Any]

    @property
    def notes(self) -> tuple[str, ...]:
        """All that was assumed, skipped or found amiss."""
        return tuple(self.manifest["notes"])

    @property
    def withheld(self) -> pd.DataFrame:
        """The doubts for which only other names' exits were ordered: subject, date and cause. Usually empty."""
        return pd.DataFrame(self.manifest["withheld"], columns=["subject", "date", "cause"], dtype="str")

    def summary(self) -> pd.Series:
        """What `quantgen signal` prints. Turnover is half the orders' value over equity."""
        copied = (
            "asof",
            "trade_date",
            "fill",
            "rebalance",
            "decided",
            "missed",
            "overdue",
            "equity",
            "turnover",
            "costs",
        )
        figures = {
            "status": self.status,
            "message": self.manifest["message"],
            "folder": None if self.status == "dry_run" else str(self.folder),
            **{key: self.manifest[key] for key in copied},
            **({"cash": self.manifest["cash"], "paper": True} if self.manifest["paper"] else {}),
            **{name: len(getattr(self, name)) for name in ("orders", "stops", "blocked", "withheld")},
            "notes": list(self.notes),
        }
        return pd.Series(figures, dtype=object, name=self.manifest["strategy"]["name"])

    def plot(self) -> "Figure":
        """The weights held beside the targets."""
        from quantgen.live.plots import book

        return book(self.weights, self.targets, self._title(), self.notes)

    def view(self) -> View:
        shown = self.orders if len(self.orders) else self.summary()[["asof", "equity", "stops", "blocked"]]
        return View(self._title(), labelled(shown), self.notes, chart=self.plot if len(self.targets) else None)

    def _title(self) -> str:
        return f"{self.manifest['message']} ({self.status.replace('_', ' ')})"


def signal(
    strategy: Strategy | Blend | Rule | Mapping[str, float] | str | PathLike[str],
    panel: Panel,
    *,
    out: str | PathLike[str],
    cash: float | None = None,
    holdings: "Source | None" = None,
    paper: bool = False,
    deposits: "pd.Series | Source | None" = None,
    asof: DateLike | None = None,
    now: DateLike | None = None,
    restrictions: Restrictions = _NO_RESTRICTIONS,
    limits: Limits = _USUAL_LIMITS,
    vouch: str | Iterable[str] = (),
    catch_up: bool = False,
    replace: bool = False,
    dry_run: bool = False,
    check: bool = True,
) -> TradingDay:
    """Write the next trading day's targets, orders and stop levels to `out/<trade date>/`.

    While a name is in doubt, only other names' exits are ordered, and the result's `withheld` says why. If no exit is
    due, the doubt is raised.

    Args:
        strategy: a `Strategy`, `Blend`, `Rule` or dict of fixed weights, or the file that defines one.
        panel: daily bars with a market.
        out: a folder for this one strategy and account. A run reads the day before from it.
        cash: the account's cash, short sales' proceeds and futures' settlements included; negative on margin. By
            default, the holdings' own.
        holdings: a table of symbol and shares, or shares by symbol. Stops read entry_price and entry_date from it.
        paper: keep the account in `out`, by filling each run's orders on the bars that follow. `cash` and `holdings`
            then count only at the first run, and without either it starts with 1,000,000.
        deposits: for a paper account, as in `backtest`.
        asof: a past close to replay. By default the latest by the market's calendar and the clock.
        now: stands in for the clock. A time without a zone is the market's own.
        vouch: what is right though it was refused, as the refusal spells it: "KO@2024-07-03". It is kept in `out`.
        catch_up: on a day without a rebalance, trade to the last one if it was missed.
        replace: write over other orders for the same day, which are moved to `out/replaced/`.
        dry_run: write nothing.
        check: recompute a user's function without its future at a few dates, as `backtest` does.

    Raises:
        StaleDataError: the bars, the holdings or the cash are not up to date, or the time to trade has passed.
        LimitError: one of the `limits` is breached.
        LockedError: another run is at work in `out`.
    """
    strategy, path = as_strategy(strategy)
    market, fill = safeguards.check_tradable(strategy, panel)
    for name, value, kind in (("restrictions", restrictions, Restrictions), ("limits", limits, Limits)):
        if not isinstance(value, kind):
            raise InputError(f"{name}={value!r} is not a qg.live.{kind.__name__}.")
    root, notes = storage.as_path(out, "out"), Notes(panel.notes)
    stated = read_holdings(holdings, market.timezone, notes, panel)
    if (cash := stated.cash if cash is None else cash) is None and not paper:
        raise InputError("Give the account's cash with --cash, or holdings that have a row for it.")
    check_number("cash", cash := (_PAPER_CASH if holdings is None else 0.0) if cash is None else cash)
    if deposits is not None and not paper:
        raise InputError("Deposits are for a paper account. A real one's cash shows them: pass --vouch cash@DATE.")
    deposits = None if deposits is None else checked_deposits(deposits)

    with nullcontext() if dry_run else storage.lock(root / ".lock", timeout=0), blaming(path):
        whole, panel = panel, _until(panel, clock.due_close(panel, market, asof, now, notes))
        close = panel.dates[-1]
        trade_date = market.next_session(close)
        folder, previous = root / f"{trade_date:%Y-%m-%d}", day_before(root, close)
        vouched = vouched_for(root, vouch, panel.symbols.union(stated.table.index), folder.name, keep=not dry_run)
        clock.note_calendar(market, trade_date, notes)
        excused = (
            ~np.isin(closures(panel, restrictions), ["", "restricted"])
            | price_checks.struck_out(panel)
            | on_holiday(panel)
        )
        lacking = safeguards.check_coverage(panel, excused, limits.min_coverage, previous and previous.asof, notes)
        splits, dividends = coming_actions(whole, panel, trade_date, previous)
        costs = costs_in_force(strategy.costs, panel)
        ledger = Ledger(Venue(panel, panel.rows()), fill, costs, strategy.stops)
        replay, booked = _replay(previous, amended(ledger, deposits=deposits), paper), None
        deposited = f"{CASH}@{close:%Y-%m-%d}" in vouched
        if paper:
            stated = replay.holdings(market.timezone, notes) if replay else amended(stated, source=PAPER, cash=cash)
            owed, booked = late_cash(replay, amended(ledger, deposits=deposits), notes)
            cash = (stated.cash or 0.0) + owed
            deposited = previous is not None and booked["deposited"] != previous.manifest["booked"]["deposited"]
            if len(outside := stated.table.index.intersection([*restrictions.unmanaged, *restrictions.delisted])):
                raise InputError(
                    f"A paper account would lose {listing(outside)} as unmanaged or delisted. Declare it --restricted, "
                    "or record its delisting in --actions."
                )
        book = open_book(panel, stated, cash, ledger.specs(-1), restrictions, notes)
        book = book if paper else before_splits(book, splits, previous, panel)
        resting, fills = orders_table(NO_ORDERS, panel), None
        if replay:
            resting, fills = replay.open_orders(book.shares), replay.fills(book.shares)
            book = amended(book, stated=with_entries(book.stated, fills))
        contracts = Contracts.of(panel, trade_date, book, stated, previous, notes)

        described = records.describe_strategy(strategy, path, fill, costs)
        # A fold's name does not tell an edit of the strategy, such as its `train`, from a revision of the data.
        in_force = previous.manifest["models"] if previous and previous.manifest["strategy"] == described else []
        scorer = Scorer(root / ".folds", in_force, not dry_run, check)
        job = Rebalance(
            strategy,
            ledger,
            market,
            book,
            splits,
            dividends,
            contracts,
            resting,
            fills,
            deposited,
            previous,
            scorer,
            notes,
        )
        work = job.work(catch_up)
        if work.agenda.bar == len(panel.dates) - 1:
            safeguards.check_scores(panel, work.scores, limits.min_coverage)
        doubts = [doubt for doubt in lacking if doubt.vouch not in vouched]
        doubts += _doubts(job, work, stated, holdings is not None or paper, limits, vouched)
        if (asof is None or now is not None) and _has_orders(job, work):
            late = clock.doubt_time(market, close, trade_date, fill, clock.local_time(market, now), limits.grace)
            doubts += (doubt for doubt in late if doubt.vouch not in vouched)
        work = _within_doubts(job, work, doubts, limits) if doubts else _within_limits(job, work, limits)
        _take_notes(job, work)

        tables = records.tables(job, work, trade_date, issued_ids(folder))
        manifest = records.manifest(job, work, tables["orders.csv"], trade_date, described, stated, restrictions)
        manifest["limits"] = {name: bound and float(bound) for name, bound in asdict(limits).items()}
        manifest |= {"booked": booked} if paper else {}
        memories = [None if each is None else asdict(each) for each in work.memories]
        draft = Draft.of(folder, tables, memories, manifest)
        if dry_run and folder.exists():
            notes.append(f"{folder} exists already, and was not compared with these orders.")
        status = "dry_run" if dry_run else draft.publish(replace)
    if work.withheld:
        warn(manifest["message"])
    targets = tables["targets.csv"].set_index("symbol")["weight"]
    weights = pd.Series(book.weights, panel.symbols, name="held")[targets.index]
    orders, stops = tables["orders.csv"], tables["stops.csv"]
    return TradingDay(status, folder, targets, weights, orders, stops, work.trades.blocked, draft.manifest)


def as_strategy(given: Any) -> tuple[Strategy | Blend, Path | None]:
    """A strategy, and the file that it came from if it did."""
    path = storage.as_path(given, "A strategy's file") if isinstance(given, str | PathLike) else None
    if path is not None:
        return read_strategy(path), path
    return (Strategy(given) if stands_alone(given) else given), None


def _until(panel: Panel, close: pd.Timestamp) -> Panel:
    """A panel with nothing to cut keeps the fields that it has worked out, for the next strategy or account."""
    later = panel.dates[-1] > close or (len(panel.delistings) and (panel.delistings["date"] > close).any())
    return panel.until(close) if later else panel


def _replay(previous: SavedDay | None, ledger: Ledger, paper: bool) -> Replay | None:
    """The last run's orders on the bars since, if the account is on paper or some of them rested."""
    if previous is not None and previous.is_paper != paper:
        kept = "a paper account: pass --paper" if previous.is_paper else "a real account: leave --paper out"
        raise InputError(f"{previous.folder.parent} is the folder of {kept}, or give another --out.")
    return Replay(previous, ledger) if previous and (paper or RESTING in previous.manifest["files"]) else None


def _doubts(
    job: Rebalance, work: Work, holdings: Holdings, were_given: bool, limits: Limits, vouched: set[str]
) -> list[Doubt]:
    """All that nobody has vouched for, at once, so that one rerun can settle it."""
    book, previous, panel = job.book, job.previous, job.panel
    found = [
        *account_checks.doubt_holdings(holdings if were_given else None, book, previous, panel, job.market),
        *doubt_unpriced(book, panel, job.notes),
        *doubt_unsplit(panel, holdings, book, previous),
        *(doubt_booked(panel, holdings, book, job.splits) if previous is None else ()),
        *job.doubts(work, holdings, limits, vouched),
    ]
    # A split that the data lacks changes the shares and no cash.
    unsure = [doubt.subject for doubt in found]
    if previous is not None:
        unsure += (doubt["subject"] for doubt in previous.withheld)
        unsure += (each.partition("@")[0] for each in vouched if each[-10:] >= previous.manifest["asof"])
    if holdings.source != PAPER:
        found += account_checks.doubt_cash(holdings, book, previous, panel, panel.symbols.isin(unsure))
    return [doubt for doubt in found if doubt.vouch not in vouched]


def _within_doubts(job: Rebalance, work: Work, doubts: list[Doubt], limits: Limits) -> Work:
    """The exits that no doubt touches, or else a refusal."""
    if any(doubt.stops_all for doubt in doubts) or not _has_orders(job, work := job.exits_only(work, doubts)):
        refuse(doubts)
    book = job.opening
    traded = np.nan_to_num(book.worth(work.trades.shares)) / book.equity
    try:
        safeguards.check_limits(limits, job.panel.symbols, book.weights, traded)
    except LimitError as error:
        raise LimitError(f"{error} {explain(doubts)}") from error
    return work


def _has_orders(job: Rebalance, work: Work) -> bool:
    return bool(
        work.trades.shares.any() or len(job.conditional(work)) or ((rolls := job.rolls(work)) and len(rolls.old))
    )


def _within_limits(job: Rebalance, work: Work, limits: Limits) -> Work:
    book = job.opening
    if not job.book.equity > 0:
        raise InputError(
            f"Cash of {job.book.cash:,.2f} and the holdings add up to {job.book.equity:,.2f}, so there is nothing to "
            "invest. Cash includes the proceeds of short sales."
        )
    traded = np.nan_to_num(book.worth(work.trades.shares)) / book.equity
    wanted = np.where(work.trades.targets * work.trades.locked > 0, 0.0, work.trades.targets)  # stopped names stay out
    if len(work.trades.resting):  # each name counts as if all of its orders filled on the side that leaves it larger
        orders, shares = job.conditional(work), np.zeros((2, len(wanted)))
        places = (orders["shares"] > 0).to_numpy(int), job.panel.symbols.get_indexer(orders["symbol"])
        np.add.at(shares, places, orders["shares"].to_numpy() * ~orders["reduce_only"].to_numpy())
        moves = np.nan_to_num(book.worth(shares)) / book.equity
        further = np.where(np.abs(wanted + moves[0]) > np.abs(wanted + moves[1]), *moves)
        wanted, traded = wanted + further, traded + further
    safeguards.check_limits(limits, job.panel.symbols, book.weights, traded)
    safeguards.check_leverage(limits, job.strategy, wanted, book.weights, traded)
    return work


def _take_notes(job: Rebalance, work: Work) -> None:
    book, notes, symbols, trades = job.book, job.notes, job.panel.symbols, work.trades
    notes.extend(work.remarks)
    if job.previous is not None and job.previous.is_unfilled(book.shares, job.panel):
        notes.warn(f"The holdings are as before the orders of {job.previous.folder}. Did none of them fill?")
    if work.guard and (closing := work.guard.overdue(book) & (trades.shares != 0)).any():
        notes.append(f"Closed by an order, since a stop level was met: {listing(symbols[closing], 20)}.")
    if (split := (job.splits != 1) & ((book.shares != 0) | (trades.shares != 0))).any():
        notes.append(f"In the new shares, as they split on the trade date: {listing(symbols[split], 20)}.")
    is_levelled = symbols.isin(orders_table(work.resting, job.panel)["symbol"]) if len(work.resting) else False
    if (unlevelled := job.unpriced & (is_levelled | ((book.shares != 0) & (work.guard is not None)))).any():
        notes.warn(
            f"No stop or limit is written for {listing(symbols[unlevelled])}, whose new contract has no price yet. "
            "Give the roll both prices, as of the last close."
        )
    issues = job.panel.issues
    if len(stale := issues["detail"][issues["kind"] == "rates end early"]):
        notes.warn(f"The exchange rates of {listing(stale)} end early, and the last ones were used. Load newer ones.")
    for reason, rows in trades.blocked.groupby("reason"):
        notes.append(f"Not ordered in full ({reason}): {listing(rows['symbol'])}.")
