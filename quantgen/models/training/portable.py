"""What a saved model keeps of a fit: its network's weights and its curves."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import safetensors.torch
from torch import nn

from quantgen.errors import DataError
from quantgen.models.model import Model
from quantgen.models.training.curves import LossCurves, restored_curves
from quantgen.models.training.options import Training
from quantgen.models.training.task import own_random_state

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Network = TypeVar("Network", bound=nn.Module)


class TrainedModel(Model):
    """A model that the loop fits. A subclass has the field `training`, and learns "curves" by `stored_curves`."""

    training: Training

    @property
    def curves(self) -> LossCurves:
        """The losses and the validation score by epoch, and the epoch that was kept. Of several stages, the last."""
        return restored_curves(self.learned["curves"])

    def plot(self) -> "Figure":
        """The loss curves."""
        return self.curves.plot()


def stored_weights(network: nn.Module) -> bytes:
    """The network's parameters and buffers, as safetensors."""
    return safetensors.torch.save({name: tensor.contiguous().clone() for name, tensor in network.state_dict().items()})


def restored_network(build: Callable[[], Network], weights: bytes) -> Network:
    """A new network with `stored_weights`, on the CPU and in evaluation mode."""
    with own_random_state():
        network = build()
    try:
        network.load_state_dict(safetensors.torch.load(weights))
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise DataError(
            f"The saved weights do not fit {type(network).__name__}. Use the network that was fitted. {error}"
        ) from error
    return network.cpu().eval()
