"""A task small enough to work out by hand: finding the mean of some numbers."""

import torch

from quantgen.models.training.task import Task


class Level(torch.nn.Module):
    def __init__(self, noise):
        super().__init__()
        self.value, self.noise = torch.nn.Parameter(torch.zeros((), dtype=torch.float64)), noise

    def forward(self):
        return self.value + (self.noise * torch.randn(()) if self.training else 0)


class Mean(Task):
    def __init__(self, domains, truth=100.0, noise=0.0, scores=None):
        self.domains = {name: [{"x": torch.tensor(float(x))} for x in values] for name, values in domains.items()}
        self.truth, self.noise, self.scores, self.seen, self.validated = truth, noise, scores, [], []

    def build(self):
        return Level(self.noise)

    def loss(self, network, batch):
        self.seen.append(batch["x"].item())
        return (network() - batch["x"]) ** 2

    def validate(self, network):
        self.validated.append(network().item())
        error = (self.validated[-1] - self.truth) ** 2
        return error, -error if self.scores is None else self.scores[len(self.validated) - 1]

    def fingerprint(self):
        return repr(self.domains)
