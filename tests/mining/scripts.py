"""Simulated markets, and functions that stand in for a language model."""

import itertools

import numpy as np

import quantgen as qg
from quantgen.mining.grammar import Vocabulary, rules
from quantgen.mining.proposers import grow

HOLDOUT = "2016-03-01"


def market(signal=0.0, seed=0, symbols=40):
    """301 bars before HOLDOUT, and 119 from it."""
    return qg.datasets.simulate(symbols=symbols, days=420, signal=signal, seed=seed)


def mine(panel, out, **options):
    """The paper's search."""
    return qg.mining.mine(panel, **{"holdout": HOLDOUT, "out": out, "progress": False, "fitness": "paper", **options})


def mine_gain(panel, out, **options):
    """The default search, by default on a base that is quick to fit."""
    return mine(panel, out, **{"fitness": None, "base": ["returns", "ts_std(returns, 10)"], **options})


def kind(request):
    system, last = request.messages[0]["content"], request.messages[-1]["content"]
    if "You write alphas" in system:
        return "repair" if "was refused" in last else "write"
    return "judge" if "You review" in system else "reword"


class Script(qg.llm.FunctionModel):
    """Answers each kind of request with the next of a list, or with a function of the request, and keeps them all."""

    def __init__(self, write, *, repair=("",), judge=("yes",), reword=("A theme, reworded.",)):
        given = {"write": write, "repair": repair, "judge": judge, "reword": reword}
        self.answers = {name: each if callable(each) else itertools.cycle(each) for name, each in given.items()}
        self.requests = []
        super().__init__(self.answer, name="script")

    def answer(self, request):
        source = self.answers[kind(request)]
        reply = source(request) if callable(source) else next(source)
        self.requests.append(request)
        return reply

    def asked(self, wanted):
        return [request.messages[-1]["content"] for request in self.requests if kind(request) == wanted]


def author(panel):
    """Writes a program that depends on every byte of the request."""
    table = rules(Vocabulary.of(panel))

    def write(request):
        rng = np.random.default_rng([request.seed, *request.messages[-1]["content"].encode()])
        return f"Idea: Stocks that score well rise.\nName: drawn\n{grow(table, rng)}"

    return write
