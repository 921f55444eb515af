"""What a return model learns from: each domain's labels, and its dates split for training and validation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from quantgen.alpha.formula.engine import check_panel
from quantgen.alpha.kernels import ic
from quantgen.alpha.kernels.cross_section import doubled_ranks
from quantgen.alpha.labels import bars_before, comparable, resolve_fill
from quantgen.alpha.purging import purged
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.data.panel import describe_time
from quantgen.data.price_vetoes import refuse_suspects
from quantgen.errors import DataError, InputError, check_number, listing, suggestion

VALIDATION_SHARE = 0.2
Labeller = Callable[[Panel, str], tuple[np.ndarray, np.ndarray | None]]
TARGET_WEIGHTS = (0.5, 0.7, 0.9, 1.0)


class TooLittleDataError(DataError):
    """There are not enough labelled dates to fit on."""


@dataclass(frozen=True, eq=False)
class Domain:
    """One panel, ready to learn from. Rows are positions in `panel.dates`, in order, and each has some labels.

    Attributes:
        labels: float32, dates x symbols: each date's returns as `centred_ranks`. NaN where there is none.
        reach: bars from a row to the last price in its label.
        rows: every row that may be used.
        train: those whose labels are complete by the first validation date.
        validation: those from that date on. Among several domains, one may lack either kind.
        weights: dates x symbols, each label's weight in the loss. None where all count alike.
        whole: whether every bar from its first row to its last may be learned from.
    """

    name: str
    panel: Panel
    labels: np.ndarray
    fill: str
    reach: int
    rows: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    weights: np.ndarray | None = None
    whole: bool = True

    def count(self, rows: np.ndarray) -> int:
        """The number of labels in these rows."""
        return int(np.isfinite(self.labels[rows]).sum())

    def rank_ic(self, scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The RankIC of each of `rows`, given scores of those rows x symbols."""
        pair = (np.ascontiguousarray(values, np.float64) for values in (scores, self.labels[rows]))
        return ic.spearman(*map(doubled_ranks, pair))

    def keeping(self, wanted: np.ndarray) -> "Domain":
        """The domain with only the rows at which `wanted`, one flag for each bar, is true."""
        rows, train, validation = (each[wanted[each]] for each in (self.rows, self.train, self.validation))
        return replace(self, rows=rows, train=train, validation=validation)

    def relabelled(self, labeller: Labeller) -> "Domain":
        """The domain with other labels, which must reach no further."""
        labels, weights = labeller(self.panel, self.fill)
        return replace(self.keeping(np.isfinite(labels).sum(axis=1) > 0), labels=labels, weights=weights)

    @cached_property
    def unit_weights(self) -> np.ndarray:
        """`weights` as float32, with mean 1 over the labels in its `rows`, and 0 where there are none."""
        if self.weights is None:
            return np.broadcast_to(np.float32(1), self.labels.shape)
        usual = self.weights[self.rows][np.isfinite(self.labels[self.rows])].mean()
        return np.nan_to_num(self.weights / usual).astype(np.float32)


def as_domains(data: Panel | Mapping[str, Panel]) -> dict[str, Panel]:
    """Panels by name. A lone panel is called "panel"."""
    panels = {str(name): panel for name, panel in data.items()} if isinstance(data, Mapping) else {"panel": data}
    if not panels:
        raise InputError("There are no domains: pass a Panel, or a dict of them.")
    for panel in panels.values():
        check_panel(panel)
    return panels


def common_fill(panels: Mapping[str, Panel], fill: str | None) -> str:
    """`fill`, or else the default that every panel allows."""
    fills = {resolve_fill(panel, fill) for panel in panels.values()}
    return fills.pop() if len(fills) == 1 else "next_close"


def labelled_domains(
    panels: Mapping[str, Panel],
    labeller: Labeller,
    fill: str,
    reach: int,
    start: DateLike | None,
    only: pd.DatetimeIndex | None,
) -> list[Domain]:
    """Domains that are yet to be `split`, without the rows before `start` or those not among `only`."""
    domains = []
    for name, panel in panels.items():
        refuse_suspects(panel, "what the model learns")
        rows = np.arange(len(panel.dates) - reach)
        rows = rows if only is None else rows[panel.dates[rows].isin(only)]
        subject = "The panel" if len(panels) == 1 else f"Domain {name!r}"
        unlabelled = Domain(name, panel, np.empty(0), fill, reach, rows, rows, rows, whole=only is None)
        labelled = unlabelled.relabelled(labeller)
        if not len(labelled.rows):
            raise TooLittleDataError(_no_labels(subject, panel, reach))
        first = 0 if start is None else bars_before(panel, start)
        if labelled.rows[-1] < first:
            last = describe_time(panel.dates[labelled.rows[-1]])
            raise TooLittleDataError(f"{subject} has no labels from {start} on: its last labelled date is {last}.")
        domains.append(labelled.keeping(np.arange(len(panel.dates)) >= first))
    return domains


def split(domains: Sequence[Domain], validation: DateLike | None = None) -> list[Domain]:
    """Split them all at one date, so that no domain trains on another's validation period."""
    first = last_fifth(domains) if validation is None else validation
    parts = [
        replace(each, train=known_by(each, first), validation=each.rows[each.rows >= bars_before(each.panel, first)])
        for each in domains
    ]
    if not any(len(domain.train) for domain in parts) or not any(len(domain.validation) for domain in parts):
        raise TooLittleDataError(_too_short(parts, validation))
    return parts


def last_fifth(domains: Sequence[Domain]) -> pd.Timestamp:
    """The first of the dates that are held out by default."""
    dates = all_dates([domain.panel.dates[domain.rows] for domain in domains])
    return dates[-max(1, round(VALIDATION_SHARE * len(dates)))]


def known_by(domain: Domain, date: DateLike) -> np.ndarray:
    """The rows whose labels are complete at the close of that date."""
    return purged(domain.rows, bars_before(domain.panel, date, inclusive=True), domain.reach)


def all_dates(indexes: Sequence[pd.DatetimeIndex]) -> pd.DatetimeIndex:
    """The dates of any of them in order, as local times without a zone if only some have one."""
    zoned = all(index.tz is not None for index in indexes)
    alike = [index.tz_convert(indexes[0].tz) if zoned else index.tz_localize(None) for index in indexes]
    return alike[0].append(alike[1:]).sort_values().unique()


def trained_span(domains: Sequence[Domain]) -> tuple[pd.Timestamp, pd.Timestamp]:
    """The first labelled date, and the last bar that any label used."""
    firsts = [domain.panel.dates[domain.rows[0]] for domain in domains]
    lasts = [domain.panel.dates[domain.rows[-1] + domain.reach] for domain in domains]
    return min(comparable(firsts)), max(comparable(lasts))


def target_domain(domains: Sequence[Domain], target: str) -> Domain:
    """The domain called `target`, which must have dates to train on and dates to choose its weight on."""
    by_name = {domain.name: domain for domain in domains}
    if len(domains) < 2:
        raise InputError(f"target={target!r} needs several domains: fit({{{target!r}: panel, 'other': other}}).")
    if target not in by_name:
        raise InputError(
            f"target={target!r} is not one of the domains: {listing(by_name)}.{suggestion(target, by_name)}"
        )
    if not (len(by_name[target].train) and len(by_name[target].validation)):
        raise TooLittleDataError(
            f"The target {target!r} needs labels on both sides of the first validation date. "
            f"{_labelled_span([by_name[target]])} Pass a validation= date between."
        )
    return by_name[target]


def checked_target_weights(target: object, shares: object) -> tuple[float, ...]:
    """A model's `target_weights` as a tuple, once they and its `target` have been checked."""
    if not isinstance(target, str | None):
        raise InputError(f"target must be the name of a domain, such as 'us', not a {type(target).__name__}.")
    if not isinstance(shares, list | tuple) or not shares:
        raise InputError(f"target_weights must be a list such as [0.5, 1.0], not {shares!r}.")
    for share in shares:
        check_number("Each of target_weights", share, above=0, at_most=1)
    return tuple(map(float, shares))


def mixes(
    counts: Mapping[str, int], target: str | None, shares: Sequence[float]
) -> Iterator[tuple[float | None, dict[str, float]]]:
    """The candidates for the target's share of the loss, each with the weight of one label of each domain.

    The loss is share x (the target's mean loss) + (1 - share) x (the mean over all other labels), and weights average
    1. Without a target there is one candidate, pooling: its share is None and every label weighs 1.
    """
    for share in (None,) if target is None else shares:
        yield share, label_weights(counts, target, share)


def label_weights(counts: Mapping[str, int], target: str | None, share: float | None) -> dict[str, float]:
    """The weight of one label of each domain, given each one's number of labels. See `mixes`."""
    total = sum(counts.values())
    if target is None or share is None or counts[target] == total:
        return dict.fromkeys(counts, 1.0)
    own, foreign = share * total / counts[target], (1 - share) * total / (total - counts[target])
    return {name: own if name == target else foreign for name in counts}


def _no_labels(subject: str, panel: Panel, reach: int) -> str:
    bars, symbols = panel.shape
    return (
        f"{subject} has no labels to learn from on the training dates: it has {bars:,} bars x {symbols:,} symbols. "
        f"A label ranks returns that end {reach} bars later, so it needs two or more symbols whose returns differ, "
        f"and fitting needs at least {2 * reach + 1} bars."
    )


def _too_short(domains: Sequence[Domain], validation: DateLike | None) -> str:
    reach = domains[0].reach
    if validation is None:
        return (
            f"There is too little history. {_labelled_span(domains)} Fitting needs dates to train on, then {reach} "
            f"bars for their labels to end, then a fifth of the dates to validate on: at least "
            f"{int(reach / (1 - VALIDATION_SHARE)) + 1} labelled dates. Load more, or shorten the horizon."
        )
    return (
        f"validation={validation!r} leaves nothing to train on or nothing to validate on. {_labelled_span(domains)} "
        f"Choose a date among them, at least {reach} bars after the first."
    )


def _labelled_span(domains: Sequence[Domain]) -> str:
    ends = comparable([domain.panel.dates[domain.rows[end]] for domain in domains for end in (0, -1)])
    return f"Labelled dates run from {describe_time(min(ends))} to {describe_time(max(ends))}."
