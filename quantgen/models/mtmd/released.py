"""MTMD in the form of its authors' code (Wang et al., arXiv 2212.08656). One call scores one date's stocks together."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from quantgen.models.neural.gru import Encoder
from quantgen.models.training.task import SharedState


class Trace(NamedTuple):
    """What one date's scores were made of. Rows are stocks.

    Attributes:
        parts: the predefined, hidden and individual forecasts. With the output's bias they sum to the score.
        concepts: attention over the predefined concepts that have members.
        hidden: attention over the hidden concepts, and `anchors` the stock around which each formed.
        slots: attention over each bank's slots, by its name; empty without memory.
    """

    parts: Tensor
    concepts: Tensor
    hidden: Tensor
    anchors: Tensor
    slots: dict[str, Tensor]


class Memory(SharedState):
    """A bank of unit-length patterns. It is a buffer: saved with the weights, and untouched by gradients."""

    bank: Tensor

    def __init__(self, slots: int, width: int, *, learned: bool) -> None:
        super().__init__()
        self.learned = learned
        self.register_buffer("bank", unit(torch.rand(slots, width)))

    def forward(self, queries: Tensor) -> Tensor:
        recalled = queries * (self.attention(queries) @ self.bank)
        if self.training and self.learned:
            self.write(recalled)
        return recalled

    @torch.no_grad()
    def attention(self, queries: Tensor) -> Tensor:
        """Each query's weights on the slots."""
        return (queries @ self.bank.T).softmax(dim=1)

    @torch.no_grad()
    def write(self, recalled: Tensor) -> None:
        """Add each row to the slot that it matches best, weighted against that slot's best match of all rows."""
        match = recalled @ self.bank.T
        slot = _argmax(match)
        weights = (match.amax(dim=1) - match.amax(dim=0).index_select(0, slot)).exp()
        added = torch.zeros_like(self.bank).index_add_(0, slot, (weights[:, None] * recalled).to(self.bank.dtype))
        added = self.total(added)
        # A new tensor, since the backward pass may still need the old one. Idle slots keep their exact values.
        self.bank = torch.where(added.any(dim=1, keepdim=True), unit(self.bank + added), self.bank)


class ConceptModule(nn.Module):
    """What stocks share with a set of concepts: a backcast to take off their state, and a forecast."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.backcast, self.forecast = (nn.Linear(width, width) for _ in range(3))
        self.memory: nn.Module = nn.Identity()

    def forward(self, directions: Tensor, concepts: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        attention = (directions @ unit(concepts).T).softmax(dim=1)
        # The query's map is applied to the concepts, which are fewer than the stocks.
        queries = torch.addmm(self.query.bias, attention, concepts @ self.query.weight.T)
        recalled = self.memory(queries)
        return self.backcast(recalled), leaky_relu(self.forecast(recalled)), attention, queries


class PlainGRU(nn.Module):
    """The encoder and one affine map: each stock is scored alone."""

    def __init__(self, inputs: int, *, width: int, layers: int) -> None:
        super().__init__()
        self.encoder, self.output = Encoder(inputs, width, layers, compiled=False), nn.Linear(width, 1)

    def forward(self, windows: Tensor) -> Tensor:
        return self.output(self.encoder(windows))[:, 0]


class ConceptNetwork(nn.Module):
    """MTMD, or HIST where `slots` is 0. `shares` is stocks x concepts, and each of its columns sums to 1."""

    def __init__(self, inputs: int, *, width: int, layers: int, neighbours: int, slots: int, learned: bool) -> None:
        super().__init__()
        self.encoder, self.output = Encoder(inputs, width, layers, compiled=False), nn.Linear(width, 1)
        self.predefined, self.hidden = ConceptModule(width), ConceptModule(width)
        self.individual = nn.Linear(width, width)
        self.neighbours = neighbours
        # Drawn last, so that a seed gives every variant the same starting weights.
        for module in (self.predefined, self.hidden) if slots else ():
            module.memory = Memory(slots, width, learned=learned)

    def forward(self, windows: Tensor, shares: Tensor) -> Tensor:
        predefined, hidden, individual = self._run(windows, shares)[0]
        return self.output(predefined + hidden + individual)[:, 0]

    def trace(self, windows: Tensor, shares: Tensor) -> Trace:
        """The same pass, opened up."""
        forecasts, (concepts, hidden, anchors), queries = self._run(windows, shares)
        banks = zip(("predefined", "hidden"), (self.predefined.memory, self.hidden.memory), queries, strict=True)
        slots = {name: bank.attention(query) for name, bank, query in banks if isinstance(bank, Memory)}
        return Trace(torch.stack(forecasts, dim=1) @ self.output.weight[0], concepts, hidden, anchors, slots)

    def _run(self, windows: Tensor, shares: Tensor) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        states = self.encoder(windows)
        concepts = predefined_concepts(states, shares)
        backcast, predefined, on_concepts, first_query = self.predefined(unit(states), concepts)
        directions = unit(rest := states - backcast)
        concepts, anchors = hidden_concepts(rest, directions, self.neighbours)
        backcast, hidden, on_hidden, second_query = self.hidden(directions, concepts)
        individual = leaky_relu(self.individual(rest - backcast))
        return [predefined, hidden, individual], [on_concepts, on_hidden, anchors], [first_query, second_query]


def unit(vectors: Tensor) -> Tensor:
    """Rows scaled to length 1; a zero row stays zero. Its backward pass is cheaper than `normalize`'s."""
    return vectors * (vectors * vectors).sum(dim=1, keepdim=True).add(1e-20).rsqrt()


def predefined_concepts(states: Tensor, shares: Tensor) -> Tensor:
    """Each concept's state: its members' weighted mean, then refined by every stock that resembles that mean."""
    means = shares.T @ states
    return (means @ states.T).softmax(dim=1) @ states


def hidden_concepts(states: Tensor, directions: Tensor, neighbours: int) -> tuple[Tensor, Tensor]:
    """A concept for each stock that is among another's nearest: its state plus theirs, weighted by their cosines.

    Returns the concepts and those stocks' positions. Only the chosen links enter the backward pass, not all N x N.
    """
    count = len(states)
    with torch.no_grad():
        cosines = (directions @ directions.T).fill_diagonal_(0)
        nearest = _argmax(cosines)[:, None] if neighbours == 1 else cosines.topk(min(neighbours, count)).indices
        linked, leaders = cosines.gather(1, nearest) != 0, nearest.flatten()
        anchors = torch.bincount(nearest[linked], minlength=count).nonzero()[:, 0]
    theirs = directions.index_select(0, leaders).view(*nearest.shape, -1)
    weights = (directions[:, None] * theirs).sum(dim=2) * linked
    joined = (weights[:, :, None] * states[:, None]).flatten(end_dim=1).to(states.dtype)
    return states.index_add(0, leaders, joined).index_select(0, anchors), anchors


def _argmax(rows: Tensor) -> Tensor:
    """On a CPU numpy's is ten times as fast as torch's."""
    return torch.from_numpy(rows.numpy().argmax(1)) if rows.is_cpu and rows.dtype == torch.float32 else rows.argmax(1)
