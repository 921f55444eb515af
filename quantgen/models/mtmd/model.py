"""`qg.models.MTMD`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import torch

from quantgen.alpha.formula.engine import check_panel
from quantgen.alpha.signals import Signal
from quantgen.data import Panel
from quantgen.data.markets import DateLike
from quantgen.data.panel import describe_time
from quantgen.errors import DataError, InputError, check_choice, check_number, listing, warn
from quantgen.models.domains import Domain
from quantgen.models.mtmd import released, revised
from quantgen.models.mtmd.concepts import Concepts, read_concepts, size_field
from quantgen.models.mtmd.explanation import Explanation
from quantgen.models.neural.factors import Factors, fitted_factors
from quantgen.models.neural.inputs import Windows
from quantgen.models.neural.model import NeuralModel
from quantgen.models.neural.task import Feed, Loss
from quantgen.models.tabular.inputs import Features, checked_features, signals_within
from quantgen.tables import Source

_PARTS = ["predefined", "hidden", "individual"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MTMD(NeuralModel):
    """A network whose states are split into what stocks share through concepts and what is their own.

    After Wang et al., arXiv 2212.08656; docs/studies/mtmd.md says where it departs from them. A stock's score depends
    on the other stocks of its date. Fitted, it is a signal.

    Args:
        variant: "hist" has concepts, and "gru" has none. "mtmd" adds a memory of market states, which gained nothing
            in our study, and "frozen" one whose states stay random.
        form: "revised", or "released" for the network of the authors' code, which reads no factors.
        concepts: a dated table (a file or a DataFrame) of symbol and concept, with start and end, or with the date of
            each whole snapshot. By default the panel's sectors.
        horizon, fill, labels: the return to rank by, as for every model of returns.
        target, target_weights: among several domains, the one to do well on, and its shares of the loss to try.
        features: signals to read at each bar, or `qg.alpha.alpha360`. By default the bar's return, shape and volume
            against the date's mean, and the market's return, as far as the panel's fields allow.
        scaling: "rank" across each date's stocks, which is the default for your own features; or "robust", by the
            training dates' median and deviation, which Alpha360 always has.
        loss: "correlation" with the labels on each date, which gives z-scores; "mse"; or a function from tensors of
            scores, labels and weights to one number. A function is saved by name.
        factors: signals to read at the last bar alone, as a tabular model does. True is `qg.models.default_features`,
            and False is none. By default it has those unless you give `features`.
        lookback, width, layers: bars that the GRU reads, its units and its layers. The other layers grow with `width`.
        slots: in the memory. By default 16, or 96 in each of the released form's two banks.
        neighbours: how many of the most similar stocks each draws on. By default all, or 1 in the released form.
        seed: decides the starting weights, the order of dates and the dropout.
        training: the loop's options.
    """

    loss: str | Loss = "correlation"
    variant: str = "hist"
    form: str = "revised"
    concepts: "Source | None" = None
    factors: Features | bool | None = None
    width: int = 32
    layers: int = 1
    slots: int | None = None
    neighbours: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("variant", self.variant, ("mtmd", "frozen", "hist", "gru"))
        check_choice("form", self.form, ("revised", "released"))
        for name in ("width", "layers", *(name for name in ("slots", "neighbours") if getattr(self, name) is not None)):
            check_number(name, getattr(self, name), at_least=1, whole=True)
        if not isinstance(self.factors, bool):
            object.__setattr__(self, "factors", checked_features(self.factors))
        if self.form == "released" and self.factors:
            raise InputError("form='released' reads no factors. Leave out one of the two.")
        if self.concepts is not None:
            object.__setattr__(self, "concepts", read_concepts(self.concepts))

    @property
    def input_signals(self) -> tuple[Signal, ...]:
        return (*super().input_signals, *signals_within(self._own_factors))

    def with_concepts(self, concepts: "Source | None") -> Self:
        """The same fitted weights with a newer table of concepts, or another market's. No weight is tied to a name."""
        return replace(self, concepts=concepts).with_learned(self.learned)

    def explain(self, panel: Panel, date: DateLike | None = None) -> Explanation:
        """What the scores of the last bar up to `date` drew on: forecasts by part, concepts and memory slots."""
        check_panel(panel)
        row = panel.rows(end=date).stop - 1
        columns, names, trace = next(self._traces(panel, np.array([row])))
        symbols, order = panel.symbols[columns], trace.parts.sum(dim=1).argsort(descending=True, stable=True).numpy()

        def table(values: torch.Tensor, names: Any) -> pd.DataFrame:
            return pd.DataFrame(values.double().numpy(), symbols, names).iloc[order]

        parts, bias = table(trace.parts, _PARTS), cast(Any, self.network).output.bias.item()
        if self.loss == "correlation":
            parts, bias = (parts - parts.mean()) / (parts.sum(axis=1).std(ddof=0) or 1.0), 0.0
        return Explanation(
            date=panel.dates[row],
            parts=parts.assign(bias=bias),
            concepts=table(trace.concepts, pd.Index(names, name="concept")),
            hidden_concepts=table(trace.hidden, symbols[trace.anchors.numpy()].rename("around")),
            slots=table(*_slots(trace)),
            notes=panel.notes,
        )

    def part_shares(self, panel: Panel, *, start: DateLike | None = None, end: DateLike | None = None) -> pd.Series:
        """Each forecast's share of the variance of a date's scores, as a mean over these dates. They sum to 1."""
        check_panel(panel)
        rows = np.arange(len(panel.dates))[panel.rows(start, end)]
        parts = (pd.DataFrame(trace.parts.double().numpy(), columns=_PARTS) for *_, trace in self._traces(panel, rows))
        return pd.DataFrame([(cov := each.cov().sum()) / cov.sum() for each in parts]).mean().rename("share")

    def slot_usage(self, panel: Panel, *, start: DateLike | None = None, end: DateLike | None = None) -> pd.DataFrame:
        """For each memory slot on these dates: its mean `attention`, and the share of scores that drew on it `most`."""
        check_panel(panel)
        days = []
        for *_, trace in self._traces(panel, np.arange(len(panel.dates))[panel.rows(start, end)]):
            if not trace.slots:
                raise InputError("It has no memory: that needs variant='mtmd', and an input such as cs_mean(returns).")
            values, slots = _slots(trace)
            most = [torch.eye(bank.shape[1])[bank.argmax(dim=1)] for bank in trace.slots.values()]
            days.append(torch.stack([values, torch.cat(most, dim=1)], dim=2).mean(dim=0).numpy())
        return pd.DataFrame(np.mean(days, axis=0, dtype=float), slots, ["attention", "most"])

    def _traces(self, panel: Panel, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, released.Trace]]:
        """For each row that has scores: the symbols' positions, the concepts' names, and the network's pass."""
        if self.variant == "gru":
            raise InputError("variant='gru' has no concepts and no memory to show.")
        feed, found = cast(Any, self.fitted_feed(panel, rows)), False
        for row in rows:
            columns, arguments = feed(row)
            if len(columns):
                with torch.no_grad():
                    found, trace = True, cast(Any, self.network).trace(*map(torch.from_numpy, arguments))
                yield columns, feed.concepts.shares(row, columns)[1], trace
        if not found:
            raise InputError(
                f"There are no scores on {describe_time(panel.dates[rows[-1]])}: "
                f"they need a close, and {self.lookback - 1} earlier bars in the panel."
            )

    def build_network(self, inputs: int) -> torch.nn.Module:
        return self.network_for({"names": range(inputs)})

    def network_for(self, state: Mapping[str, Any]) -> torch.nn.Module:
        slots = self.slots or (96 if self.form == "released" else 16)
        memory: dict[str, Any] = {"slots": slots * (self.variant != "hist"), "learned": self.variant == "mtmd"}
        if self.form == "released":
            size: dict[str, Any] = {"inputs": len(state["names"]), "width": self.width, "layers": self.layers}
            if self.variant == "gru":
                return released.PlainGRU(**size)
            return released.ConceptNetwork(**size, neighbours=self.neighbours or 1, **memory)
        parts = state, state.get("factors", {"names": ()})
        inputs, factors = ([name in part.get("shared", ()) for name in part["names"]] for part in parts)
        encoder = revised.JoinedEncoder(inputs, factors, self.width, self.layers)
        if self.variant == "gru":
            return revised.PlainNetwork(encoder)
        return revised.ConceptNetwork(encoder, neighbours=self.neighbours, **memory)

    def training_feeds(
        self, domains: list[Domain], windows: Mapping[str, Windows], state: dict[str, Any]
    ) -> Mapping[str, Feed]:
        panels, factors = [domain.panel for domain in domains], dict[str, Factors]()
        state["size"] = size_field(panels)
        state["has_concepts"] = self.concepts is not None or any(panel.sectors is not None for panel in panels)
        if self.factors or (self.factors is None and self.features is None and self.form == "revised"):
            state["factors"], factors = fitted_factors(self._own_factors, domains)
        return {
            each.name: _Feed(
                windows[each.name], self._reading(factors.get(each.name)), self._concepts(each.panel, state)
            )
            for each in domains
        }

    def feed(self, panel: Panel, windows: Windows, rows: np.ndarray) -> Feed:
        recipe = self.learned.get("factors")
        factors = recipe and Factors(self._own_factors, recipe, panel, rows).scale(recipe["scaler"])
        return _Feed(windows, self._reading(factors), self._concepts(panel, self.learned))

    @property
    def _own_factors(self) -> Any:
        return None if isinstance(self.factors, bool) else self.factors

    def _reading(self, factors: Factors | None) -> Callable[[int, np.ndarray], np.ndarray] | None:
        return None if self.form == "released" else factors or _no_factors

    def _concepts(self, panel: Panel, state: Mapping[str, Any]) -> Concepts | None:
        if self.variant == "gru":
            return None
        if state["size"] is not None and state["size"] not in panel:
            raise DataError(
                f"The model weighs a concept's members by the field {state['size']!r}, which this panel lacks. "
                "Load it, or fit on a panel that has only this one's fields."
            )
        table = None if self.concepts is None else read_concepts(self.concepts)
        concepts = Concepts(panel, table, state["size"])
        if not len(concepts.names) and (state["has_concepts"] or not self.fitted):
            remedy = "Load the panel with sectors=, or pass concepts="
            if table is not None:
                remedy = f"The table is for {listing(dict.fromkeys(table['symbol']), 3)}"
            warn(f"No symbol ({listing(panel.symbols, 3)}) has a concept, so MTMD uses hidden ones only. {remedy}.")
        return concepts


@dataclass(frozen=True)
class _Feed:
    windows: Windows
    factors: Callable[[int, np.ndarray], np.ndarray] | None
    concepts: Concepts | None

    def __call__(self, row: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        columns, arguments = self.windows(row)
        factors = [] if self.factors is None else [self.factors(row, columns)]
        shares = [] if self.concepts is None else [self.concepts.shares(row, columns)[0]]
        return columns, (*arguments, *factors, *shares)


def _slots(trace: released.Trace) -> tuple[torch.Tensor, pd.MultiIndex]:
    size = max((each.shape[1] for each in trace.slots.values()), default=0)
    names = pd.MultiIndex.from_product([trace.slots, range(size)], names=["bank", "slot"])
    return torch.cat([trace.parts[:, :0], *trace.slots.values()], dim=1), names


def _no_factors(row: int, columns: np.ndarray) -> np.ndarray:
    return np.zeros((len(columns), 0), np.float32)
