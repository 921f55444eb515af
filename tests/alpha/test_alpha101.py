"""Alphas and parts of alphas after "101 Formulaic Alphas", in the formula language and again in pandas."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import quantgen as qg

SIMULATED = qg.datasets.simulate(symbols=24, days=330, sectors=3)
o, h, lo, c, v, r = (SIMULATED[name] for name in ("open", "high", "low", "close", "volume", "returns"))
vwap, cap = (o + h + lo + c) / 4, c * v.mean()
PANEL = qg.Panel(
    {"open": o, "high": h, "low": lo, "close": c, "volume": v, "vwap": vwap, "cap": cap}, sectors=SIMULATED.sectors
)


def over(x, n, reduce):
    return pd.DataFrame(reduce(sliding_window_view(x, n, axis=0)), x.index[n - 1 :], x.columns).reindex(x.index)


def rank(x):
    return x.rank(axis=1, pct=True)


def ts_rank(x, n):
    return x.rolling(n).rank(pct=True)


def corr(x, y, n):
    return x.rolling(n).corr(y)


def mean(x, n):
    return x.rolling(n).mean()


def decay(x, n):
    return over(x, n, lambda windows: np.average(windows, axis=-1, weights=np.arange(1, n + 1)))


def argmax(x, n):
    return over(x, n, lambda windows: windows.argmax(axis=-1) + 1).where(x.rolling(n).count() == n)


def scale(x):
    return x.div(x.abs().sum(axis=1), axis=0)


def neutral(x):
    return x - x.T.groupby(PANEL.sectors).transform("mean").T


def less(x, y):
    return (x < y).astype(float).where((x + y).notna())


def choose(condition, x, y):
    return (0 * c + x).where(condition == 1, y).where(condition.notna())


ALPHAS = {
    1: (
        "rank(Ts_ArgMax(SignedPower(stddev(returns, 20) if returns < 0 else close, 2.), 5)) - 0.5",
        lambda: rank(argmax(choose(less(r, 0), r.rolling(20).std(), c) ** 2, 5)) - 0.5,
    ),
    2: (
        "-1 * correlation(rank(delta(log(volume), 2)), rank((close - open) / open), 6)",
        lambda: -corr(rank(np.log(v).diff(2)), rank((c - o) / o), 6),
    ),
    4: ("-1 * Ts_Rank(rank(low), 9)", lambda: -ts_rank(rank(lo), 9)),
    7: (
        "where(adv20 < volume, -1 * ts_rank(abs(delta(close, 7)), 60) * sign(delta(close, 7)), -1)",
        lambda: choose(less(mean(v, 20), v), -ts_rank(c.diff(7).abs(), 60) * np.sign(c.diff(7)), -1),
    ),
    9: (
        "d = delta(close, 1)\nd if 0 < ts_min(d, 5) else d if ts_max(d, 5) < 0 else -1 * d",
        lambda: choose(less(0, c.diff().rolling(5).min()) + less(c.diff().rolling(5).max(), 0), c.diff(), -c.diff()),
    ),
    13: ("-1 * rank(covariance(close, volume, 5))", lambda: -rank(c.rolling(5).cov(v))),
    19: (
        "-1 * sign(close - delay(close, 7) + delta(close, 7)) * (1 + rank(1 + sum(returns, 250)))",
        lambda: -np.sign(c.diff(7)) * (1 + rank(r.rolling(250).sum())),
    ),
    21: (
        "slow = sum(close, 8) / 8\nfast = sum(close, 2) / 2\nheavy = 1 < volume / adv20 or volume / adv20 == 1\n"
        "-1 if slow + stddev(close, 8) < fast else 1 if fast < slow - stddev(close, 8) else 1 if heavy else -1",
        lambda: choose(
            less(mean(c, 8) + c.rolling(8).std(), mean(c, 2)),
            -1,
            choose(less(mean(c, 2), mean(c, 8) - c.rolling(8).std()), 1, choose(less(v, mean(v, 20)), -1, 1)),
        ),
    ),
    28: (
        "scale(correlation(adv20, low, 5) + (high + low) / 2 - close)",
        lambda: scale(corr(mean(v, 20), lo, 5) + (h + lo) / 2 - c),
    ),
    29: (
        "inner = ts_min(rank(rank(-1 * rank(delta(close - 1, 5)))), 2)\n"
        "ts_min(product(rank(rank(scale(log(sum(inner, 1))))), 1), 5) + ts_rank(delay(-1 * returns, 6), 5)",
        lambda: rank(rank(-c.diff(5)).rolling(2).min()).rolling(5).min() + ts_rank(-r.shift(6), 5),
    ),
    41: ("(high * low) ** 0.5 - vwap", lambda: np.sqrt(h * lo) - vwap),
    48: (
        "d = delta(close, 1)\nindneutralize(correlation(d, delta(delay(close, 1), 1), 250) * d / close, sector)"
        " / sum((d / delay(close, 1)) ** 2, 250)",
        lambda: neutral(corr(c.diff(), c.diff().shift(), 250) * c.diff() / c) / (r**2).rolling(250).sum(),
    ),
    56: (
        "0 - rank(sum(returns, 10) / sum(sum(returns, 2), 3)) * rank(returns * cap)",
        lambda: -rank(r.rolling(10).sum() / r.rolling(2).sum().rolling(3).sum()) * rank(r * cap),
    ),
    57: (
        "0 - (close - vwap) / decay_linear(rank(ts_argmax(close, 30)), 2)",
        lambda: (vwap - c) / decay(rank(argmax(c, 30)), 2),
    ),
    58: (
        "-1 * Ts_Rank(decay_linear(correlation(IndNeutralize(vwap, sector), volume, 3.92795), 7.89291), 5.50322)",
        lambda: -ts_rank(decay(corr(neutral(vwap), v, 3), 7), 5),
    ),
    61: (
        "rank(vwap - ts_min(vwap, 16.1219)) < rank(correlation(vwap, adv180, 17.9282))",
        lambda: less(rank(vwap - vwap.rolling(16).min()), rank(corr(vwap, mean(v, 180), 17))),
    ),
    73: (
        "mix = open * 0.147155 + low * (1 - 0.147155)\nmax(rank(decay_linear(delta(vwap, 4.72775), 2.91864)),"
        " Ts_Rank(decay_linear(delta(mix, 2.03608) / mix * -1, 3.33829), 16.7411)) * -1",
        lambda mix=o * 0.147155 + lo * (1 - 0.147155): (
            -np.maximum(rank(decay(vwap.diff(4), 2)), ts_rank(decay(-mix.diff(2) / mix, 3), 16))
        ),
    ),
    81: (
        "link = rank(rank(correlation(vwap, sum(adv10, 49.6054), 8.47743)) ** 4)\nLog(product(link, 14.9655))",
        lambda: np.log(rank(corr(vwap, mean(v, 10).rolling(49).sum(), 8))).rolling(14).sum(),
    ),
    84: (
        "SignedPower(Ts_Rank(vwap - ts_max(vwap, 15.3217), 20.7127), delta(close, 4.96796))",
        lambda: ts_rank(vwap - vwap.rolling(15).max(), 20) ** c.diff(4),
    ),
    101: ("(close - open) / (high - low + .001)", lambda: (c - o) / (h - lo + 0.001)),
}


@pytest.mark.parametrize("number", ALPHAS)
def test_alpha(number):
    text, in_pandas = ALPHAS[number]
    scores = qg.Formula(text)(PANEL)
    assert scores.iloc[-50:].notna().mean(axis=None) > 0.9
    assert_allclose(scores, in_pandas(), rtol=1e-7, atol=1e-9)
