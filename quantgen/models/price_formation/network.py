"""The LSTM, which is symmetric between bids and asks."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from quantgen.models.price_formation.inputs import runs

_AT_ONCE = 1 << 15  # moves to a call, which bounds memory


class MoveNetwork(nn.Module):
    """An LSTM and a ReLU layer, run on the book and on its mirror image. Half the difference is the output.

    Args:
        signed: how many of the first inputs a mirror negates.
        history: how many of the latest steps a forecast may read, or None for the whole session.
        size: whether the log-odds of a rise are followed by a second output, the expected move.
    """

    mirror: Tensor

    def __init__(self, inputs: int, signed: int, width: int, layers: int, history: int | None, size: bool) -> None:
        super().__init__()
        self.history, self.output_count = history, 1 + size
        self.lstm = nn.LSTM(inputs, width, layers, batch_first=True)
        self.head = nn.Sequential(
            nn.Linear(width + inputs, width), nn.ReLU(), nn.Linear(width, self.output_count, bias=False)
        )
        self.register_buffer("mirror", torch.where(torch.arange(inputs) < signed, -1.0, 1.0), persistent=False)

    def forward(self, inputs: Tensor, state: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Any]:
        """From sequences x steps x inputs to sequences x steps x outputs, and the state to go on from."""
        both = torch.cat([inputs, inputs * self.mirror])
        hidden, state = self.lstm(both, state)
        plain, mirrored = self.head(torch.cat([hidden, both], dim=-1)).chunk(2)
        return (plain - mirrored) / 2, state

    @torch.no_grad()
    def outputs(self, inputs: np.ndarray, starts: np.ndarray, memory: Any = None) -> tuple[np.ndarray, Any]:
        """The outputs at each step, and the memory to hand back with the steps that follow."""
        outputs, size = np.empty((len(inputs), self.output_count)), max(1, _AT_ONCE // (self.history or 1))
        for run in runs(starts):
            memory = None if starts[run.start] else memory
            for first in range(run.start, run.stop, size):
                part = slice(first, min(first + size, run.stop))
                moves = torch.from_numpy(inputs[part]).to(self.mirror)
                found, memory = self._windowed(moves, memory) if self.history else self(moves[None], memory)
                outputs[part] = found.cpu().numpy().reshape(-1, self.output_count)
        return outputs, memory

    def _windowed(self, moves: Tensor, earlier: Tensor | None) -> tuple[Tensor, Tensor]:
        history = self.history or 1
        known = moves if earlier is None else torch.cat([earlier, moves])
        odds = [self(known[None, :history])[0][0]]
        if len(known) > history:
            odds.append(self(known[1:].unfold(0, history, 1).transpose(1, 2))[0][:, -1])
        return torch.cat(odds)[-len(moves) :], known[max(len(known) - history + 1, 0) :]
