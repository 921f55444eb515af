"""The last state of a GRU over windows, by compiled kernels on a CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from quantgen.models.neural import kernels
from quantgen.models.neural.kernels import ROWS, TILE


class Encoder(nn.Module):
    """Windows of stocks x bars x inputs to stocks x `width`. The weights are those of `nn.GRU`, and mean the same.

    Args:
        compiled: False leaves scoring to `nn.GRU`, which rounds otherwise. Training still uses the kernels.
    """

    def __init__(self, inputs: int, width: int, layers: int, *, compiled: bool = True) -> None:
        super().__init__()
        self.gru, self.compiled = nn.GRU(inputs, width, layers, batch_first=True), compiled

    def forward(self, windows: Tensor) -> Tensor:
        plain = windows.is_cpu and windows.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if plain and not windows.requires_grad and (self.compiled or self.training):
            return _Recurrence.apply(windows, torch.is_grad_enabled(), *self.gru.parameters())
        return self.gru(windows)[1][-1]


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, windows: Tensor, learning: bool, *parameters: Tensor) -> Tensor:
        arrays = [each.detach().numpy() for each in parameters]
        values, context.layers = _tiled(windows.numpy(), ROWS), []
        for first in range(0, len(arrays), 4):
            weights = _packed(arrays[first : first + 4], values.shape[3])
            (tiles, bars), width = values.shape[:2], len(weights[1])
            gates = np.empty((*((tiles, bars) if learning else (1, 1)), TILE, 4 * width), np.float32)
            states = np.empty((tiles, bars + 1, TILE, width), np.float32)
            kernels.forward(values, *weights, gates, states)
            context.layers.append((values, *weights[:2], gates, states, arrays[first].shape))
            values = np.ascontiguousarray(states[:, 1:]) if first + 4 < len(arrays) else states
        return torch.from_numpy(values[:, -1].reshape(-1, width)[: len(windows), : arrays[1].shape[1]].copy())

    @staticmethod
    def backward(context: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        by_states, gradients = _tiled(given[0].numpy()[:, None], TILE), list[np.ndarray]()
        for layer, (inputs, of_input, of_state, gates, states, shape) in reversed([*enumerate(context.layers)]):
            by_inputs = np.zeros_like(inputs if layer else inputs[:0])
            packed = kernels.backward(inputs, of_input.T.copy(), of_state.T.copy(), gates, states, by_states, by_inputs)
            by_states = by_inputs
            gradients[:0] = _unpacked(*packed, width=shape[0] // 3, inputs=shape[1])
        return None, None, *map(torch.from_numpy, gradients)


def _tiled(windows: np.ndarray, multiple: int) -> np.ndarray:
    stocks, bars, inputs = windows.shape
    padded = np.zeros((_up(stocks, TILE), bars, _up(inputs, multiple)), np.float32)
    padded[:stocks, :, :inputs] = windows
    return np.ascontiguousarray(padded.reshape(-1, TILE, *padded.shape[1:]).swapaxes(1, 2))


def _packed(parameters: Sequence[np.ndarray], inputs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One layer's weights as the kernels take them. Torch's order of gates is reset, update, candidate."""
    from_input, from_state, input_bias, state_bias = parameters
    width = from_state.shape[1]
    padded = _up(width, TILE)
    of_input, of_state = np.zeros((inputs, 3, padded), np.float32), np.zeros((padded, 3, padded), np.float32)
    of_input[: from_input.shape[1], [1, 2, 0], :width] = from_input.T.reshape(-1, 3, width)
    of_state[:width, :, :width] = from_state.T.reshape(-1, 3, width)
    bias = np.zeros((4, padded), np.float32)
    bias[[1, 2, 0], :width] = input_bias.reshape(3, width)
    bias[1:, :width] += state_bias.reshape(3, width)
    return of_input.reshape(inputs, -1), of_state.reshape(padded, -1), bias.ravel()


def _unpacked(
    by_input: np.ndarray, by_state: np.ndarray, by_bias: np.ndarray, *, width: int, inputs: int
) -> list[np.ndarray]:
    by_bias = by_bias.reshape(4, -1)[:, :width]
    return [
        by_input.reshape(len(by_input), 3, -1)[:inputs, [1, 2, 0], :width].reshape(inputs, -1).T.copy(),
        by_state.reshape(len(by_state), 3, -1)[:width, :, :width].reshape(width, -1).T.copy(),
        by_bias[[1, 2, 0]].flatten(),
        by_bias[1:].flatten(),
    ]


def _up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
