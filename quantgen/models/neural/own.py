"""A user's own `nn.Module` as a model of returns."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import nn

from quantgen.errors import InputError
from quantgen.models.neural.model import NeuralModel


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Network(NeuralModel):
    """Your own network on the project's training loop. Fitted, it is a signal.

    Its `forward` takes one date's float32 windows, stocks x `lookback` x inputs with the oldest bar first, and returns
    one score for each stock. Only its name and weights are saved: hand it back with `qg.models.load(path, code=...)`.

    Args:
        module: an `nn.Module` class, or any function, that makes the network from the number of inputs. Or a ready
            network, which is copied and trained on from its present weights.
        horizon, fill: the return to rank by, as in `qg.evaluate`.
        target, target_weights: among several domains, the one to do well on, and its shares of the loss to try.
        features: signals to read at each bar, or `qg.alpha.alpha360`. By default the bar's return, shape and volume, as
            far as the panel's fields allow.
        scaling: "rank" across each date's stocks, or "robust", by the training dates' median and deviation. Alpha360
            is always "robust".
        lookback: bars in a window.
        seed: decides the starting weights, the order of dates and any dropout.
        training: the loop's options.
    """

    module: Callable[[int], nn.Module] | nn.Module = field(kw_only=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.module):
            raise InputError(f"Network takes an nn.Module or its class, not {type(self.module).__name__}.")

    def _build(self, inputs: int) -> nn.Module:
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
