"""The default form of MTMD. docs/studies/mtmd.md says how it differs from the released one, and why."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, leaky_relu, silu

from quantgen.models.mtmd.released import Trace, unit
from quantgen.models.neural.gru import Encoder

# Adam moves every weight at one pace. Layers that would learn the training dates by heart start at 0 and are slowed.
_SLOW = 0.15
_JITTER = 0.5
_INPUT_DROPOUT, _HIDDEN_DROPOUT = 0.1, 0.2
_SHARPNESS = 8.0  # cosines alone give nearly equal attention
_KEY_SPREAD, _GATE_PACE = 0.5, 6.0


class SlowLinear(nn.Linear):
    """An affine map whose weights start at 0 and learn slowly."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        nn.init.zeros_(self.weight)

    def forward(self, values: Tensor) -> Tensor:
        return torch.addmm(self.bias, values, self.weight.T, alpha=_SLOW)


class Jitter(nn.Module):
    """In training, adds one draw of noise for all stocks to the inputs that they share, which would name the date."""

    scale: Tensor

    def __init__(self, shared: Sequence[bool]) -> None:
        super().__init__()
        self.register_buffer("scale", _JITTER * torch.tensor(shared, dtype=torch.float32), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return values + torch.randn_like(values[0]) * self.scale if self.training else values


class Memory(nn.Module):
    """States of the market, each with a gate for every unit. A date recalls the gates of the states that it resembles.

    Args:
        learned: False leaves the states as they were drawn.
    """

    def __init__(self, slots: int, conditions: int, units: int, *, learned: bool) -> None:
        super().__init__()
        self.bank = nn.Parameter(_KEY_SPREAD * torch.randn(slots, conditions), requires_grad=learned)
        self.gates = nn.Parameter(torch.zeros(slots, units))

    def forward(self, market: Tensor) -> Tensor:
        return 1 + torch.tanh(_GATE_PACE * self.attention(market) @ self.gates)

    def attention(self, market: Tensor) -> Tensor:
        """The date's weights on the slots."""
        return (self.bank @ market).softmax(dim=0)


class JoinedEncoder(nn.Module):
    """A GRU over the window and a dense layer over the last bar's factors, as one state of 2 `width`.

    Args:
        inputs, factors: for each, whether all stocks share it.
    """

    shared: Tensor

    def __init__(self, inputs: Sequence[bool], factors: Sequence[bool], width: int, layers: int) -> None:
        super().__init__()
        self.jitter, self.recurrent = Jitter(inputs), Encoder(len(inputs), width, layers)
        self.join = nn.Linear(5 * width if factors else width, 2 * width)
        self.factor_jitter, self.dense = Jitter(factors), SlowLinear(len(factors), 4 * width) if factors else None
        self.register_buffer("shared", torch.tensor(factors or inputs).nonzero()[:, 0], persistent=False)
        self.memory: Memory | None = None

    def add_memory(self, slots: int, *, learned: bool) -> None:
        """It gates the dense layer, or without one the GRU. It needs an input there that all stocks share."""
        if len(self.shared):
            units = self.recurrent.gru.hidden_size if self.dense is None else self.dense.out_features
            self.memory = Memory(slots, len(self.shared), units, learned=learned)

    def market(self, windows: Tensor, factors: Tensor) -> Tensor:
        """What all stocks share at the last bar."""
        return (windows[:, -1] if self.dense is None else factors).index_select(1, self.shared).mean(dim=0)

    def forward(self, windows: Tensor, factors: Tensor) -> Tensor:
        windows, factors = self.jitter(windows), self.factor_jitter(factors)
        states, gates = (
            self.recurrent(windows),
            1 if self.memory is None else self.memory(self.market(windows, factors)),
        )
        if self.dense is None:
            return silu(self.join(states * gates))
        hidden = silu(self.dense(self._thinned(factors, _INPUT_DROPOUT)) * gates)
        return silu(self.join(torch.cat([states, self._thinned(hidden, _HIDDEN_DROPOUT)], dim=1)))

    def _thinned(self, values: Tensor, share: float) -> Tensor:
        """Dropout of the same units for all stocks, so that they stay comparable."""
        return values * dropout(torch.ones_like(values[0]), share) if self.training else values


class ConceptModule(nn.Module):
    """What stocks draw from their concepts, as a backcast to take off their state and a forecast."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.maps = SlowLinear(width, 2 * width)

    def forward(self, drawn: Tensor) -> tuple[Tensor, Tensor]:
        backcast, forecast = self.maps(drawn).chunk(2, dim=1)
        return backcast, leaky_relu(forecast)


class PlainNetwork(nn.Module):
    """The encoder and the individual forecast: each stock is scored alone."""

    def __init__(self, encoder: JoinedEncoder) -> None:
        super().__init__()
        width = encoder.join.out_features
        self.encoder, self.individual, self.output = encoder, nn.Linear(width, width), nn.Linear(width, 1)

    def forward(self, windows: Tensor, factors: Tensor) -> Tensor:
        return self.output(leaky_relu(self.individual(self.encoder(windows, factors))))[:, 0]


class ConceptNetwork(PlainNetwork):
    """With concepts, and memory unless `slots` is 0. `shares` is stocks x concepts, and each column sums to 1."""

    def __init__(self, encoder: JoinedEncoder, *, neighbours: int | None, slots: int, learned: bool) -> None:
        super().__init__(encoder)
        width, self.neighbours = encoder.join.out_features, neighbours
        self.predefined, self.hidden = ConceptModule(width), ConceptModule(width)
        if slots:  # drawn last, so that a seed gives every variant the same starting weights
            encoder.add_memory(slots, learned=learned)

    def forward(self, windows: Tensor, factors: Tensor, shares: Tensor) -> Tensor:  # type: ignore[override]
        predefined, hidden, individual = self._run(windows, factors, shares)[0]
        return self.output(predefined + hidden + individual)[:, 0]

    def trace(self, windows: Tensor, factors: Tensor, shares: Tensor) -> Trace:
        """The same pass, opened up."""
        (forecasts, concepts, hidden), slots = self._run(windows, factors, shares), {}
        if (memory := self.encoder.memory) is not None:
            slots["market"] = memory.attention(self.encoder.market(windows, factors)).expand(len(windows), -1)
        parts = torch.stack(forecasts, dim=1) @ self.output.weight[0]
        return Trace(parts, concepts, hidden, torch.arange(len(windows)), slots)

    def _run(self, windows: Tensor, factors: Tensor, shares: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        states, members = self.encoder(windows, factors), shares.sign()
        on_concepts = members / members.sum(dim=1, keepdim=True).clamp(min=1)
        backcast, predefined = self.predefined(on_concepts @ (shares.T @ states))
        on_hidden = self._resemblance(rest := states - backcast)
        backcast, hidden = self.hidden(on_hidden @ rest)
        return [predefined, hidden, leaky_relu(self.individual(rest - backcast))], on_concepts, on_hidden

    @torch.no_grad()
    def _resemblance(self, states: Tensor) -> Tensor:
        """Each stock's attention over the others. Without the date's mean, which would make all look alike."""
        directions = unit(states - states.mean(dim=0))
        closeness = (_SHARPNESS * directions @ directions.T).fill_diagonal_(-4 * _SHARPNESS)
        if self.neighbours is not None and self.neighbours < len(states):
            closeness[closeness < closeness.topk(self.neighbours).values[:, -1:]] = -torch.inf
        return closeness.softmax(dim=1)
