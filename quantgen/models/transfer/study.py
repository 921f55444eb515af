"""Transfer over random baskets: across markets, sectors or bar frequencies."""

import itertools
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.data import Panel
from quantgen.data.markets import DateLike, to_timestamp
from quantgen.errors import InputError, check_number, listing
from quantgen.models.domains import TooLittleDataError
from quantgen.models.transfer.baskets import Baskets, Settings
from quantgen.models.transfer.histories import History, Sources, as_histories
from quantgen.models.transfer.intervals import sharpe_without_blocks, time_blocks
from quantgen.models.transfer.moments import too_short
from quantgen.models.transfer.outcomes import Outcome, TransferStudy
from quantgen.models.transfer.pairing import resolved, stated_partners
from quantgen.models.transfer.portfolio import TransferPortfolio

_FEWEST_TEST_DAYS = 10
_DRAWS_AT_ONCE = 1_000  # the same with any executor, since matrix products round by their shape


def transfer_study(
    source: Sources,
    target: Sources | None = None,
    *,
    split: DateLike,
    across: str | Sequence[str] | None = None,
    model: TransferPortfolio | None = None,
    months: int | None = None,
    assets: int = 10,
    source_assets: int | None = None,
    draws: int = 200,
    seed: int = 0,
    executor: parallel.Executor = None,
) -> TransferStudy:
    """Fit a transfer and its baselines on random baskets of every source and target, and test them on later dates.

    Args:
        source, target: each a Panel, a table of returns or a dict of them. Without a target, each source is also the
            target of all the others.
        split: the first test date. The test runs to the end of each target.
        across: "sectors" divides each panel by sector. A list such as ["5min", "1h", "1d"] resamples it to those bars.
        model: the options to fit with. By default `TransferPortfolio()`.
        months: keep only so many months of each target before `split`. Sources keep all of theirs.
        assets: the size of a basket.
        source_assets: how many to draw for an assignment on moments or sectors to choose from. By default `assets`.
        draws: baskets for each source and target. A target has the same ones with every source.
        executor: a dask.distributed Client, to fit and test the draws on its workers. See docs/scaling.md.
    """
    model = TransferPortfolio() if model is None else model
    if not isinstance(model, TransferPortfolio):
        raise InputError(f"model must be a qg.models.TransferPortfolio(...), not {model!r}.")
    parallel.check_executor(executor)
    source_assets = assets if source_assets is None else source_assets
    for name, value, least in (("assets", assets, 2), ("draws", draws, 3), ("seed", seed, 0)):
        check_number(name, value, at_least=least, whole=True)
    check_number("source_assets", source_assets, at_least=assets, whole=True)
    if months is not None:
        check_number("months", months, at_least=1, at_most=1200, whole=True)
    divided = _divided(source, across)
    sources = as_histories(divided, "source")
    targets = as_histories(divided if target is None else _divided(target, across), "target")
    pairs = [(ours, theirs) for ours in targets for theirs in sources if target is not None or ours != theirs]
    alone = target is None and len(sources) < 2
    if alone or any(each.dates is None for each in sources.values()):
        raise InputError("A study needs dated returns, and a target, across= or a dict of two or more sources.")

    notes = [note for each in (*sources.values(), *targets.values()) for note in each.notes]
    periods = {name: _periods(each, split, months) for name, each in targets.items()}
    blocks = time_blocks({name: _days(test) for name, (_, test) in periods.items()})
    drawer, settings, step = _Drawer(assets, source_assets, draws, seed), model._settings, _DRAWS_AT_ONCE

    def study(job: tuple[str, str, int]) -> tuple[Outcome, list[str]] | TooLittleDataError:
        ours, theirs, first = job
        training, test = periods[ours]
        try:
            if (days := _days(test).nunique()) < _FEWEST_TEST_DAYS:
                raise TooLittleDataError(f"There are too few test days in {test.name} ({days} of {_FEWEST_TEST_DAYS}).")
            known = sources[theirs].known_to(training.enough(f" to train on before {split}"))
            baskets = drawer.baskets(known, training, settings, slice(first, first + step))
            outcome = _outcome(baskets, test, blocks[ours])
        except TooLittleDataError as error:
            return error
        short = [side for side in (known, training) if too_short(side, assets, settings.covariance)]
        found = [f"The covariances of {side.name} are shrunk (OAS): it has only {len(side)} bars." for side in short]
        if baskets.unconverged:
            found.append(f"The optimiser ran out of steps on some baskets of {training.name}.")
        return outcome, found

    outcomes, skipped, firsts = {}, [], range(0, draws, step)
    with parallel.mapper(study, executor, at_once=parallel.NUMPY_AT_ONCE) as run:
        results = run([(*pair, first) for pair in pairs for first in firsts])
        for ours, theirs in pairs:
            parts: list[Any] = list(itertools.islice(results, len(firsts)))
            if errors := [part for part in parts if isinstance(part, TooLittleDataError)]:
                skipped.append(str(errors[0]).removeprefix("There are ").rstrip("."))
                continue
            outcomes[theirs, ours] = Outcome.joined([outcome for outcome, _ in parts])
            notes += [note for _, found in parts for note in found]
    skipped = list(dict.fromkeys(skipped))
    if not outcomes:
        raise TooLittleDataError(f"No source and target can be studied: there are {listing(skipped, 3)}.")
    notes += [f"Left out of the study: {listing(skipped, 12)}."] if skipped else []
    history = "" if months is None else f", {months} months to train on"
    title = f"{model._unfitted()!r}: {draws:,} baskets of {assets}{history}, tested from {split}"
    return TransferStudy(title, tuple(dict.fromkeys(notes)), outcomes)


class _Drawer:
    """Random baskets. Each depends only on the seed, its number, and its side's name and eligible assets."""

    def __init__(self, assets: int, source_assets: int, draws: int, seed: int) -> None:
        self.assets, self.source_assets, self.draws, self.seed = assets, source_assets, draws, seed
        self._drawn: dict[tuple[str, int, int], np.ndarray] = {}

    def baskets(self, source: History, target: History, settings: Settings, part: slice) -> Baskets:
        pairing = resolved(settings.pairing, source, target, by_position=True)
        if pairing == "name" or isinstance(pairing, Mapping):
            partners = stated_partners(pairing, source, target)
            columns = self._draw(target, target.holdable & (partners >= 0) & source.usable[partners], self.assets)
            offered = stated = partners[columns]
        else:
            columns = self._draw(target, target.holdable, self.assets)
            size = (
                self.assets if pairing == "position" else np.clip(source.usable.sum(), self.assets, self.source_assets)
            )
            offered = self._draw(source, source.usable, int(size))
            stated = offered if pairing == "position" else np.full(columns.shape, -1)
        return Baskets(source, target, columns[part], offered[part], stated[part], replace(settings, pairing=pairing))

    def _draw(self, history: History, eligible: np.ndarray, size: int) -> np.ndarray:
        pool = np.flatnonzero(eligible)
        if len(pool) < size:
            raise TooLittleDataError(f"There are too few usable assets in {history.name} ({len(pool)} of {size}).")
        key, side = (history.name, len(pool), size), zlib.crc32(history.name.encode())

        def draw(number: int) -> np.ndarray:
            return np.random.default_rng([self.seed, side, number]).permutation(len(pool))[:size]

        if key not in self._drawn:
            self._drawn[key] = np.array([draw(number) for number in range(self.draws)])
        return pool[self._drawn[key]]


def _outcome(baskets: Baskets, test: History, blocks: np.ndarray) -> Outcome:
    portfolios = baskets.portfolios()

    def tested(weights: np.ndarray) -> np.ndarray:
        return sharpe_without_blocks(baskets.earned(weights, test), blocks, test.periods_per_year)

    return Outcome(
        baskets.source.symbols.to_numpy()[baskets.partners],
        baskets.target.symbols.to_numpy()[baskets.columns],
        portfolios,
        baskets.quality,
        baskets.distance,
        baskets.transfer[1],
        np.stack(parallel.map(tested, portfolios.swapaxes(0, 1)), axis=-1),
        np.unique(blocks),
    )


def _divided(data: Sources, across: str | Sequence[str] | None) -> Sources:
    if across is None:
        return data
    if isinstance(data, Mapping):
        parts = {name: _parts(panel, across) for name, panel in data.items()}
        return {f"{name} {label}": part for name, each in parts.items() for label, part in each.items()}
    return _parts(data, across)


def _parts(panel: object, across: str | Sequence[str]) -> dict[str, Panel]:
    if not isinstance(panel, Panel):
        raise InputError(f"across= divides a Panel, not a {type(panel).__name__}. qg.load makes one.")
    if isinstance(across, list | tuple):
        return {every: panel.resample(every) for every in across}
    if across != "sectors":
        raise InputError(
            f"across is 'sectors' or a list of bar sizes, not {across!r}. For markets, pass dicts of them."
        )
    if panel.sectors is None:
        raise InputError("across='sectors' needs the panel's sectors. Pass qg.load(..., sectors=...).")
    return {str(name): panel.select(members.index) for name, members in panel.sectors.groupby(panel.sectors)}


def _periods(target: History, split: DateLike, months: int | None) -> tuple[History, History]:
    """The bars to train on, and those to test on."""
    stop = target.bars_before(split)
    start = 0 if months is None else target.bars_before(to_timestamp(split, "split") - pd.DateOffset(months=months))
    return target.rows(start, stop), target.rows(stop, None)


def _days(history: History) -> pd.DatetimeIndex:
    assert history.dates is not None
    return history.dates.tz_localize(None).normalize()
