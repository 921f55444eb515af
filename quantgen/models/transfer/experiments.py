"""The paper's transfer over random baskets: across markets, sectors or bar frequencies.

Intervals are from a jackknife over blocks of time. Every draw loses the same block, so luck that they share does
not average away however many there are.
"""

import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from quantgen import parallel
from quantgen.core.display import Result, View
from quantgen.core.verdicts import against_rivals, estimate
from quantgen.data import Panel
from quantgen.data.markets import DateLike, to_timestamp
from quantgen.errors import InputError, check_choice, check_number, listing
from quantgen.metrics.intervals import jackknife_margin
from quantgen.models.domains import TooLittleDataError
from quantgen.models.transfer.inputs import History, Sources, as_histories
from quantgen.models.transfer.lent import OBJECTIVES
from quantgen.models.transfer.method import METHODS, Baskets, Settings
from quantgen.models.transfer.model import TransferPortfolio
from quantgen.models.transfer.moments import too_short
from quantgen.models.transfer.pairing import resolved, stated_partners

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

BLOCKS = 20
_ALL = "(all)"
_RISKS = ("risk", "quality", "distance")
_DIRECT, _SHRUNK = METHODS.index("direct"), METHODS.index("shrunk")
_FEWEST_TEST_DAYS = 10
_DRAWS_AT_ONCE = 1_000  # the same with any executor, since matrix products round by their shape


def time_blocks(days: Mapping[str, pd.DatetimeIndex]) -> dict[str, np.ndarray]:
    """The block of each bar, given each target's days. A day is in the same block for all of them."""
    stamps = {name: each.to_numpy("datetime64[D]") for name, each in days.items()}
    calendar = np.unique(np.concatenate(list(stamps.values())))
    return {name: np.searchsorted(calendar, each) * BLOCKS // max(len(calendar), 1) for name, each in stamps.items()}


def sharpe_without_blocks(returns: np.ndarray, blocks: np.ndarray, periods_per_year: float) -> np.ndarray:
    """Yearly Sharpe ratios of bars x portfolios: row 0 on all bars, and row 1 + k without block k. 0 if constant."""
    kept = (blocks != np.arange(-1, BLOCKS)[:, None]).astype(float)
    counts = np.maximum(kept.sum(axis=1, keepdims=True), 2)
    mean = kept @ returns / counts
    spread = np.sqrt(np.maximum(kept @ returns**2 / counts - mean**2, 0) * counts / (counts - 1))
    return np.divide(mean, spread, out=np.zeros_like(mean), where=spread > 1e-12) * np.sqrt(periods_per_year)


class Outcome(NamedTuple):
    """The draws of one source and target. `sharpe` is 1 + blocks x draws x methods, as the jackknife takes it."""

    partners: np.ndarray
    symbols: np.ndarray
    weights: np.ndarray
    quality: np.ndarray
    distance: np.ndarray
    penalty: np.ndarray
    sharpe: np.ndarray
    blocks: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Outcome"]) -> "Outcome":
        """The draws of several parts, in order."""
        *by_draw, sharpe, blocks = zip(*parts, strict=True)
        return cls._make([*map(np.concatenate, by_draw), np.concatenate(sharpe, axis=1), blocks[0]])

    @property
    def risk(self) -> np.ndarray:
        return self.quality + self.distance


@dataclass(frozen=True, eq=False, repr=False)
class TransferStudy(Result):
    """Yearly test Sharpe ratios, before costs, of transfer and its baselines on random baskets.

    Every `margin` is half the width of a 95% interval. It covers the luck of the test dates, which all draws share, and
    of the draws; not that of the training dates or of the universe.
    """

    title: str
    notes: tuple[str, ...]
    _outcomes: Mapping[tuple[str, str], Outcome]

    @property
    def draws(self) -> pd.DataFrame:
        """By source, target and draw: the risk and its parts, the penalty, and each method's test Sharpe ratio."""
        tables = {
            pair: pd.DataFrame(
                {name: getattr(each, name) for name in (*_RISKS, "penalty")}
                | dict(zip(METHODS, each.sharpe[0].T, strict=True))
            )
            for pair, each in self._outcomes.items()
        }
        return pd.concat(tables, names=["from", "to", "draw"])

    @property
    def weights(self) -> pd.DataFrame:
        """By source, target, draw and symbol: its `partner` in the source, and its weight under each method."""
        tables = {}
        for pair, each in self._outcomes.items():
            numbers = np.repeat(np.arange(len(each.symbols)), each.symbols.shape[1])
            index = pd.MultiIndex.from_arrays([numbers, each.symbols.ravel()])
            weights = each.weights.swapaxes(1, 2).reshape(len(index), -1)
            tables[pair] = pd.DataFrame(weights, index, METHODS).assign(partner=each.partners.ravel())
        return pd.concat(tables, names=["from", "to", "draw", "symbol"])

    @property
    def verdict(self) -> str:
        """In words: which of the baselines transfer beat on the test dates."""
        table = self._summary.loc[list(self._groups())[-1][0]]
        own, rivals = table.loc["transfer"], table.loc[list(METHODS[1:])]
        outcome = against_rivals(rivals["advantage"], rivals["advantage_margin"])
        sharpe = estimate(own["sharpe"], own["margin"], ".2f")
        return f"Transfer had a test Sharpe ratio of {sharpe}.{f' It {outcome}.' if outcome else ''}"

    def summary(self) -> pd.DataFrame:
        """By target and method: the mean `sharpe`, transfer's `advantage` over it, and the share of draws it `hurts`.

        With several sources "transfer" is their mean, which is what a random choice earns, and "safest" takes the one
        with the least risk at each draw. Several targets are also averaged, as "(all)".
        """
        return self._summary.copy()

    def correlations(self) -> pd.DataFrame:
        """By target: how the risk and each part go with transfer's test `sharpe`, and with its `gain` over direct.

        The method predicts negative figures. Draws of infinite risk are left out, and "(all)" is the targets' mean.
        """
        return self._correlations.copy()

    def matrix(self, column: str = "gain") -> pd.DataFrame:
        """Source x target: the mean of a column of `draws` where it is finite, or of the "gain" over direct."""
        draws = self.draws.assign(gain=lambda table: table["transfer"] - table["direct"])
        check_choice("column", column, list(draws.columns))
        means = draws[column].where(np.isfinite).groupby(level=["from", "to"], sort=False).mean()
        sources, targets = (list(dict.fromkeys(pair[side] for pair in self._outcomes)) for side in (0, 1))
        sources = targets if set(sources) == set(targets) else sources
        return means.unstack().reindex(index=sources, columns=targets)

    def plot(self) -> "Figure":
        """Risk against test Sharpe ratio, over source-by-target heat maps of the risk and of the gain over direct."""
        from quantgen.models.transfer import plots

        return plots.study(self.draws, self.matrix("risk"), self.matrix(), self.title, self._caveats())

    @cached_property
    def _targets(self) -> dict[str, list[Outcome]]:
        targets: dict[str, list[Outcome]] = {}
        for (_, name), outcome in self._outcomes.items():
            targets.setdefault(name, []).append(outcome)
        return targets

    def _groups(self) -> Iterator[tuple[str, list[str], np.ndarray]]:
        """Each label of a table, the targets that it averages, and the blocks in which they have bars."""
        groups = {name: [name] for name in self._targets}
        for label, names in (groups | ({_ALL: list(groups)} if len(groups) > 1 else {})).items():
            yield label, names, np.unique(np.concatenate([self._targets[name][0].blocks for name in names]))

    @cached_property
    def _summary(self) -> pd.DataFrame:
        methods = [*METHODS, *(["safest"] if len(self._outcomes) > len(self._targets) else [])]
        means, hurts, tables = {}, {}, {}
        for name, outcomes in self._targets.items():
            sharpe = _with_safest(outcomes)[..., : len(methods)]
            means[name] = sharpe.mean(axis=1)
            hurts[name] = (sharpe[0, ..., :1] < sharpe[0] - 1e-6).mean(axis=(0, 1))
        for label, names, blocks in self._groups():
            sharpe, columns = np.mean([means[name] for name in names], axis=0), {}
            for column, prefix, values in (
                ("sharpe", "", sharpe),
                ("advantage", "advantage_", sharpe[..., :1] - sharpe),
            ):
                columns[column] = values[0].mean(axis=0)
                of_draws = values[0].var(axis=0, ddof=1) / values.shape[1]
                columns[f"{prefix}margin"] = jackknife_margin(values.mean(axis=1)[1 + blocks], of_draws)
            tables[label] = pd.DataFrame(columns | {"hurts": np.mean([hurts[name] for name in names], axis=0)}, methods)
        return pd.concat(tables, names=["to", "method"])

    @cached_property
    def _correlations(self) -> pd.DataFrame:
        measured = {name: _correlate(outcomes) for name, outcomes in self._targets.items()}
        index, tables = pd.MultiIndex.from_product([_RISKS, ["sharpe", "gain"]]), {}
        for label, names, blocks in self._groups():
            values = np.mean([measured[name][0] for name in names], axis=0)
            of_draws = sum(1 / max(measured[name][1] - 1, 1) for name in names) / len(names) ** 2
            margins = jackknife_margin(values[1 + blocks], of_draws)
            columns = {"pearson": values[0, 0], "margin": margins[0]}
            tables[label] = pd.DataFrame(columns | {"spearman": values[0, 1], "spearman_margin": margins[1]}, index)
        return pd.concat(tables, names=["to", "measure", "against"])

    def _caveats(self) -> tuple[str, ...]:
        label = list(self._groups())[-1][0]
        row = self._correlations.loc[(label, "risk", "sharpe")]
        found = [
            f"Within a target, risk and test Sharpe ratio correlate at {row['pearson']:.2f} ± {row['margin']:.2f}."
            if np.isfinite(row["pearson"])
            else "A target has too few distinct baskets of finite risk to correlate it with the test Sharpe ratio."
        ]
        if infinite := sum(int(np.isinf(each.quality).sum()) for each in self._outcomes.values()):
            found.append(f"{infinite:,} draws have infinite risk, and are left out of correlations and plots.")
        return (
            *found,
            "Before costs. Intervals are 95%, and allow for the draws sharing one test period.",
            *self.notes,
        )

    def view(self) -> View:
        table = self._summary.loc[list(self._groups())[-1][0]]
        pairs = {"test Sharpe": ("sharpe", "margin"), "transfer's advantage": ("advantage", "advantage_margin")}
        cells = {
            name: table[value].map("{:.2f}".format) + table[error].map(" ± {:.2f}".format)
            for name, (value, error) in pairs.items()
        }
        return View(self.title, pd.DataFrame(cells), self._caveats(), self.verdict, self.plot)


def _with_safest(outcomes: list[Outcome]) -> np.ndarray:
    """Jackknife rows x sources x draws x methods, and last the transfer from each draw's safest source."""
    sharpe, risks = np.stack([each.sharpe for each in outcomes], axis=1), np.array([each.risk for each in outcomes])
    method = np.where(np.isfinite(risks.min(axis=0)), 0, _SHRUNK)
    safest = sharpe[:, risks.argmin(axis=0), np.arange(risks.shape[1]), method]
    return np.concatenate([sharpe, np.broadcast_to(safest[:, None, :, None], (*sharpe.shape[:3], 1))], axis=3)


def _correlate(outcomes: list[Outcome]) -> tuple[np.ndarray, int]:
    """Jackknife rows x (Pearson, Spearman) x each risk with Sharpe and gain; and the number of independent baskets."""
    from scipy.stats import rankdata

    risks = np.array([np.concatenate([getattr(each, name) for each in outcomes]) for name in _RISKS])
    finite = np.isfinite(risks[0])
    sharpe = np.concatenate([each.sharpe for each in outcomes], axis=1)[:, finite]
    if finite.sum() < 3:
        return np.full((len(sharpe), 2, 2 * len(_RISKS)), np.nan), 0
    risks, results = risks[:, finite], np.stack([sharpe[..., 0], sharpe[..., 0] - sharpe[..., _DIRECT]], axis=1)
    ranks = (rankdata(each.round(6), axis=-1) for each in (risks, results))
    both = [np.einsum("rd,kad->kra", _unit(x), _unit(y)).reshape(len(y), -1) for x, y in ((risks, results), ranks)]
    return np.stack(both, axis=1), min(int(finite.sum()), len(outcomes[0].quality))


def _unit(values: np.ndarray) -> np.ndarray:
    """Centred and of length 1 along the last axis; NaN where they differ only by rounding."""
    centred = values - values.mean(axis=-1, keepdims=True)
    length = np.linalg.norm(centred, axis=-1, keepdims=True)
    return centred / np.where(length > 1e-6, length, np.nan)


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
    """Fit the paper's transfer and its baselines on random baskets of every pair, and test them on later dates.

    `covariance_study` tests the other objectives.

    Args:
        source, target: each a Panel, a table of returns or a dict of them. Without a target, each source is also the
            target of all the others.
        split: the first test date. The test runs to the end of each target.
        across: "sectors" divides each panel by sector. A list such as ["5min", "1h", "1d"] resamples it to those bars.
        model: the options to fit with. By default `TransferPortfolio(objective="paper")`.
        months: keep only so many months of each target before `split`. Sources keep all of theirs.
        assets: the size of a basket.
        source_assets: how many to draw for an assignment on moments or sectors to choose from. By default `assets`.
        draws: baskets for each source and target. A target has the same ones with every source.
        executor: a dask.distributed Client, to fit and test the draws on its workers. See docs/guide/scaling.md.
    """
    model = TransferPortfolio(objective="paper") if model is None else model
    if not isinstance(model, TransferPortfolio):
        raise InputError(f"model must be a qg.models.TransferPortfolio(...), not {model!r}.")
    if model.objective in OBJECTIVES:
        raise InputError(f"transfer_study tests the paper's objective. For {model.objective!r}, use covariance_study.")
    model = model if model.follows_paper else replace(model, objective="paper")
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
    drawer, settings, step = _Drawer(assets, source_assets, draws, seed), model.pairing_settings, _DRAWS_AT_ONCE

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
    title = f"{model.unfitted()!r}: {draws:,} baskets of {assets}{history}, tested from {split}"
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
