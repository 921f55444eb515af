"""MTMD's equations after the encoder, one stock and one concept at a time."""

import numpy as np


def cosine(a, b):
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    return a @ b / lengths if lengths else 0.0


def softmax(values):
    weights = np.exp(np.asarray(values) - max(values))
    return weights / weights.sum()


def blend(weights, vectors):
    return sum(weight * vector for weight, vector in zip(weights, vectors, strict=True))


def predefined_concepts(states, members, sizes):
    concepts = []
    for column in members.T:
        mean = blend(column * sizes / (column @ sizes), states)
        concepts.append(blend(softmax([state @ mean for state in states]), states))
    return concepts


def hidden_concepts(states, neighbours):
    count = len(states)
    links = np.zeros((count, count))
    for i in range(count):
        cosines = [0.0 if i == j else cosine(states[i], states[j]) for j in range(count)]
        for j in np.argsort(cosines)[::-1][:neighbours]:
            links[i, j] = cosines[j]
    return [states[j] + blend(links[:, j], states) for j in range(count) if links[:, j].any()]


def scores(weights, states, members, sizes, neighbours):
    def affine(name, vector):
        return weights[f"{name}.weight"] @ vector + weights[f"{name}.bias"]

    def forecast(name, vector):
        values = affine(name, vector)
        return np.where(values > 0, values, 0.01 * values)

    def module(name, states, concepts):
        recalled = []
        for state in states:
            query = affine(f"{name}.query", blend(softmax([cosine(state, each) for each in concepts]), concepts))
            bank = weights.get(f"{name}.memory.bank")
            recalled.append(query if bank is None else query * blend(softmax(bank @ query), bank))
        backcasts = np.array([affine(f"{name}.backcast", each) for each in recalled])
        return states - backcasts, np.array([forecast(f"{name}.forecast", each) for each in recalled])

    rest, first = module("predefined", states, predefined_concepts(states, members, sizes))
    own, second = module("hidden", rest, hidden_concepts(rest, neighbours))
    third = np.array([forecast("individual", each) for each in own])
    return np.array([affine("output", total)[0] for total in first + second + third])


def written(bank, recalled):
    match, new = recalled @ bank.T, bank.copy()
    for i, row in enumerate(recalled):
        slot = match[i].argmax()
        new[slot] += np.exp(match[i, slot] - match[:, slot].max()) * row
    return new / np.linalg.norm(new, axis=1, keepdims=True)


def revised_scores(weights, states, members, sizes, neighbours):
    def affine(name, vector, pace=1.0):
        return pace * weights[f"{name}.weight"] @ vector + weights[f"{name}.bias"]

    def leaky(values):
        return np.where(values > 0, values, 0.01 * values)

    def module(name, states, drawn):
        backcasts, forecasts = np.split(np.array([affine(f"{name}.maps", each, 0.15) for each in drawn]), 2, axis=1)
        return states - backcasts, leaky(forecasts)

    concepts = np.array([blend(column * sizes / (column @ sizes), states) for column in members.T])
    own = [concepts[row].mean(axis=0) if row.any() else 0 * states[0] for row in members]
    rest, first = module("predefined", states, own)
    drawn, mean = [], rest.mean(axis=0)
    for i, state in enumerate(rest):
        others = sorted(np.delete(rest, i, axis=0), key=lambda other: -cosine(state - mean, other - mean))[:neighbours]
        drawn.append(blend(softmax([8 * cosine(state - mean, other - mean) for other in others]), others))
    left, second = module("hidden", rest, drawn)
    third = np.array([leaky(affine("individual", each)) for each in left])
    return np.array([affine("output", total)[0] for total in first + second + third])
