"""What the networks of returns share, and a user's own `nn.Module` as one."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd
from torch import nn

from quantgen.alpha import alpha360
from quantgen.alpha.signals import Signal
from quantgen.data import Panel
from quantgen.errors import InputError, check_choice, check_number, require
from quantgen.models.domains import TARGET_WEIGHTS, Domain, TooLittleDataError
from quantgen.models.feature_library import check_fields
from quantgen.models.labels import z_scores
from quantgen.models.neural.inputs import (
    ALPHA360_BARS,
    Alpha360Windows,
    SignalWindows,
    Windows,
    check_informative,
    default_inputs,
    robust_scaling,
    spreads,
)
from quantgen.models.neural.task import Feed, Loss, Ranking, predict, weighing
from quantgen.models.return_model import ReturnModel
from quantgen.models.tabular.inputs import Features, check_names, checked_features, shared_features, signals_within
from quantgen.models.training import Training
from quantgen.models.training.curves import restored_curves, stored_curves
from quantgen.models.training.options import check_training
from quantgen.models.training.portable import TrainedModel, restored_network, stored_weights


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NeuralModel(ReturnModel, TrainedModel):
    """A return model whose network reads the last `lookback` bars of each stock. A batch is one date's stocks."""

    features: Features | None = None
    scaling: str | None = None
    lookback: int = 20
    loss: str | Loss = "mse"
    seed: int = 0
    training: Training = field(default=Training())

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scaling is not None:
            check_choice("scaling", self.scaling, ("rank", "robust"))
        weighted = weighing(self.loss)  # a user's loss comes back wrapped if it takes no weights
        if callable(self.loss) and weighted is not self.loss and self.labels.weights is not None:
            raise InputError("With weighted labels, the loss must take them: loss(scores, labels, weights).")
        check_number("lookback", self.lookback, at_least=1, whole=True)
        check_number("seed", self.seed, at_least=0, at_most=2**63, whole=True)
        check_training(self.training, self.target)
        if self.features is alpha360:
            check_number("With Alpha360, lookback", self.lookback, at_most=ALPHA360_BARS)
        object.__setattr__(self, "features", checked_features(self.features))

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The inputs at each bar of a window, in order."""
        return self.learned["names"]

    def summary(self) -> pd.Series:
        """What it was fitted on, and its best epoch. That choice flatters the validation score: test on later dates."""
        facts = {"trained_from": self.trained_from, "trained_until": self.trained_until, "horizon": self.horizon}
        facts |= {"fill": self.learned["fill"], "features": len(self.feature_names)}
        return pd.Series(facts | self.curves.summary().to_dict(), dtype=object, name=repr(self))

    @abstractmethod
    def build_network(self, inputs: int) -> nn.Module:
        """A new network for so many inputs at each bar."""

    def network_for(self, state: Mapping[str, Any]) -> nn.Module:
        """The same, given all that the fit knows of its inputs."""
        return self.build_network(len(state["names"]))

    def training_feeds(
        self, domains: list[Domain], windows: Mapping[str, Windows], state: dict[str, Any]
    ) -> Mapping[str, Feed]:
        """The network's arguments for each domain. Whatever else `feed` will need goes into `state`."""
        return windows

    def feed(self, panel: Panel, windows: Windows, rows: np.ndarray) -> Feed:
        """The fitted network's arguments for these rows."""
        return windows

    @property
    def input_signals(self) -> tuple[Signal, ...]:
        return signals_within(self.features)  # type: ignore[arg-type]

    def learn(self, domains: list[Domain]) -> Mapping[str, Any]:
        return self._trained(*self._prepared(domains))

    def retrain(self, domains: list[Domain], learned: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._retrained(*self._prepared(domains)[:2], learned)

    def learn_all(self, domains: list[Domain]) -> Mapping[str, Any]:
        prepared = self._prepared(domains)
        return self._retrained(*prepared[:2], self._trained(*prepared))

    def _retrained(
        self, domains: list[Domain], feeds: Mapping[str, Feed], learned: Mapping[str, Any]
    ) -> dict[str, Any]:
        """From the start, for the epochs that were chosen. Going on from the chosen weights did worse."""
        curves = restored_curves(learned["curves"])
        chosen: dict[str, Any] = {"training": replace(self.training, epochs=curves.best_epoch)}
        chosen["target_weights"] = self.target_weights if curves.target_weight is None else [curves.target_weight]
        whole = [replace(domain, train=domain.rows, validation=domain.rows[:0]) for domain in domains]
        return {**learned, "weights": replace(self, **chosen)._trained(whole, feeds, dict(learned))["weights"]}  # noqa: SLF001

    def _prepared(self, domains: list[Domain]) -> tuple[list[Domain], Mapping[str, Feed], dict[str, Any]]:
        require("pytorch_lightning", extra="deep")
        domains, state = self._with_full_windows(domains), dict[str, Any]()
        self.judges(domains)  # a wrong target is refused before the work
        panels = [domain.panel for domain in domains]
        if self.features is None:
            state["formulas"] = default_inputs(panels)
        signals = state.get("formulas", self.features)
        state["shared"] = () if self.scaling == "rank" else shared_features(signals, panels)
        windows = {domain.name: self._windows(domain.panel, state) for domain in domains}
        for each in windows.values():
            check_names(each.names, state.setdefault("names", each.names))
        if self.scaling == "robust" or self.features is alpha360:
            state["scaling"] = robust_scaling(domains, windows)
        elif self.scaling is None and (self.features is None or state["shared"]):
            state["spreads"] = spreads(domains, cast(Any, windows))
        for domain in domains:
            check_informative(_scaled(windows[domain.name], state), domain.train)
        return domains, self.training_feeds(domains, windows, state), state

    def _trained(self, domains: list[Domain], feeds: Mapping[str, Feed], state: dict[str, Any]) -> dict[str, Any]:
        from quantgen.models.training.loop import train  # slow to import, and predicting does without it

        judges = self.judges(domains) if any(len(domain.validation) for domain in domains) else []
        if self.training.across == "fish" and len(domains) == 1:
            years = _years(domains[0])
            domains, feeds = years, {**feeds, **{year.name: feeds[domains[0].name] for year in years}}
        settings = repr(replace(self, training=Training(), target_weights=TARGET_WEIGHTS))
        task = Ranking(partial(self.network_for, state), domains, feeds, judges, self.loss, settings)
        task.target, task.target_weights = self.target, self.target_weights
        network, curves = train(task, self.training, self.seed)
        return {**state, "weights": stored_weights(network), "curves": stored_curves(curves)}

    def score_rows(self, panel: Panel, rows: np.ndarray) -> np.ndarray:
        scores = predict(self.network, self.fitted_feed(panel, rows), rows, len(panel.symbols))
        return z_scores(scores) if self.loss == "correlation" else scores  # that loss leaves their scale to chance

    def fitted_feed(self, panel: Panel, rows: np.ndarray | None = None) -> Feed:
        """The network's arguments for these rows of a panel, by default all, scaled as in the fit."""
        if len(panel.dates) < self.lookback:
            raise TooLittleDataError(
                f"{type(self).__name__} reads the last {self.lookback} bars, and the panel has {len(panel.dates)}. "
                "Give it more history, and choose the dates to score with start=."
            )
        windows = _scaled(self._windows(panel, self.learned), self.learned)
        check_names(windows.names, self.feature_names)
        return self.feed(panel, windows, np.arange(len(panel.dates)) if rows is None else rows)

    def _windows(self, panel: Panel, state: Mapping[str, Any]) -> Windows:
        if self.features is alpha360:
            return Alpha360Windows(panel, self.lookback)
        check_fields([name for each in state.get("formulas", {}).values() for name in each.fields], panel)
        ranked = self.scaling == "rank" or (self.scaling is None and self.features is not None)
        signals = state.get("formulas", self.features)
        return SignalWindows(signals, panel, self.lookback, ranked=ranked, but=state["shared"])

    @cached_property
    def network(self) -> nn.Module:
        """The fitted network, on the CPU and in evaluation mode."""
        return restored_network(partial(self.network_for, self.learned), self.learned["weights"])

    def _with_full_windows(self, domains: list[Domain]) -> list[Domain]:
        """The domains without the first bars, whose windows would start before the panel does."""
        cut = [each.keeping(np.arange(len(each.labels)) >= self.lookback - 1) for each in domains]
        for part, purpose in [("train", "train"), ("validation", "validate")]:
            if not any(len(getattr(each, part)) for each in cut):
                raise TooLittleDataError(
                    f"There is too little history: a window takes lookback={self.lookback} bars, which leaves no date "
                    f"to {purpose} on. Fitting needs about {int(1.25 * (self.lookback + 2 * cut[0].reach)) + 1} "
                    "bars. Load more, or shorten the look-back."
                )
        return [each for each in cut if len(each.rows)] if self.target is None else cut


def _scaled(windows: Windows, state: Mapping[str, Any]) -> Windows:
    windows.scaling = state.get("scaling")
    if "spreads" in state:
        cast(SignalWindows, windows).squash(state["spreads"])
    return windows


def _years(domain: Domain) -> list[Domain]:
    """A domain for each calendar year of the training dates. A stub of a year joins its neighbour."""
    years = domain.panel.dates.year.to_numpy()[domain.train]
    names, counts = np.unique(years, return_counts=True)
    whole = names[counts >= counts.max() / 2]
    if len(whole) < 2:
        raise InputError("across='fish' needs a dict of panels, or one panel with two or more years to train on.")
    years = np.clip(years, whole[0], whole[-1])
    return [replace(domain, name=str(year), train=domain.train[years == year]) for year in np.unique(years)]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Network(NeuralModel):
    """Your own network on the project's training loop. Fitted, it is a signal.

    Its `forward` takes one date's float32 windows, stocks x `lookback` x inputs with the oldest bar first, and returns
    one score for each stock. Only its name and weights are saved: hand it back with `qg.models.load(path, code=...)`.

    Args:
        module: an `nn.Module` class, or any function, that makes the network from the number of inputs. Or a ready
            network, which is copied and trained on from its present weights.
        horizon, fill, labels: the return to rank by, as for every model of returns.
        target, target_weights: among several domains, the one to do well on, and its shares of the loss to try.
        features: signals to read at each bar, or `qg.alpha.alpha360`. By default the bar's return, shape and volume
            against the date's mean, and the market's return, as far as the panel's fields allow.
        scaling: "rank" across each date's stocks, which is the default for your own features; or "robust", by the
            training dates' median and deviation, which Alpha360 always has.
        loss: "mse"; "correlation" with the labels on each date, which gives z-scores and needs a hidden layer; or a
            function from tensors of scores, labels and weights to one number. A function is saved by name.
        lookback: bars in a window.
        seed: decides the starting weights, the order of dates and any dropout.
        training: the loop's options.
    """

    module: Callable[[int], nn.Module] | nn.Module = field(kw_only=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.module):
            raise InputError(f"Network takes an nn.Module or its class, not {type(self.module).__name__}.")

    def build_network(self, inputs: int) -> nn.Module:
        network = copy.deepcopy(self.module) if isinstance(self.module, nn.Module) else self.module(inputs)
        if not isinstance(network, nn.Module):
            raise InputError(f"module({inputs}) must return an nn.Module, not {type(network).__name__}.")
        if any(map(nn.parameter.is_lazy, network.parameters())):
            raise InputError(
                f"{type(network).__name__} has lazy layers. Give them their sizes: it has {inputs} inputs."
            )
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise InputError(f"{type(network).__name__} has no parameters to train.")
        return network
