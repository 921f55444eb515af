"""Rules on one row of scores."""

import math


def _slots(scores, count):
    """Each name's part of the best `count` places, averaged over every order of the ties."""
    known = [score for score in scores if math.isfinite(score)]
    if len(known) > 1 and len(set(known)) == 1:
        return [0.0] * len(scores)
    places = sorted(known, reverse=True)[:count]
    return [places.count(score) / known.count(score) if math.isfinite(score) else 0.0 for score in scores]


def _unit_gross(weights):
    gross = sum(map(abs, weights))
    return [weight / gross if gross else 0.0 for weight in weights]


def top_k(scores, k):
    return _unit_gross(_slots(scores, k))


def long_short(scores, quantile):
    count = max(int(sum(map(math.isfinite, scores)) * quantile + 1e-9), 1)
    longs, shorts = _slots(scores, count), _slots([-score for score in scores], count)
    return _unit_gross([long - short for long, short in zip(longs, shorts, strict=True)])


def topk_dropout(scores, held, k, n):
    """The names held after one step, for distinct scores and plenty of names."""
    ranked = sorted(scores, key=scores.get, reverse=True)
    candidates = [name for name in ranked if name not in held][: n + k - len(held)]
    sold = held & set([name for name in ranked if name in held or name in candidates][-n:])
    return (held - sold) | set(candidates[: len(sold) + k - len(held)])


def capped(sizes, cap, total):
    """Share out `total` by size, handing on what the cap cuts off until nothing is over it."""
    at_cap = set()
    while True:
        free = sum(size for i, size in enumerate(sizes) if i not in at_cap)
        scale = (total - cap * len(at_cap)) / free if free else 0.0
        over = {i for i, size in enumerate(sizes) if i not in at_cap and size * scale > cap}
        if not over:
            return [cap if i in at_cap else size * scale for i, size in enumerate(sizes)]
        at_cap |= over
