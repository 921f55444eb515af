"""A store that is opened on disk gives the results of the same store in memory."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.alpha.signals import score_array
from quantgen.data import open_store, store_bars
from quantgen.data.on_disk import disk_of
from quantgen.errors import DataError, FormulaError, InputError
from tests.data.samples import assert_same_panel

pytestmark = pytest.mark.filterwarnings("ignore::quantgen.QuantgenWarning")
intraday_only = pytest.mark.parametrize("store", [True], indirect=True, ids=["intraday"])

NAMES = [f"S{number:02}" for number in range(11)]
FORMULAS = [
    "-ts_mean(returns, 5)",
    "rank(ema(close, 8) / close) - rank(ts_corr(close, volume, 6))",
    "ts_rank(zscore(delta(close, 3)), 7) + cumsum(demean(returns))",
    "neutralize(ts_argmax(high, 9) * eps) + group_rank(ffill(rsi(close, 4), 3)) + (sector == 1)",
    "ts_beta(returns, symbol('S07', ts_mean(returns, 2)), 10) * VIX + symbol('S03', 2) + day_of_week",
    "rank(volume)",
]
ENTRIES = "hold(cross_above(close, ts_mean(close, 4)), close < ts_min(delay(low), 3))"


def fill_store(folder, intraday, seed=0):
    """Gaps, idle bars, bad ticks, a late listing, a reused ticker, a delisting, dividends and a split."""
    rng, days = np.random.default_rng(seed), qg.Market("us").sessions("2024-01-02", "2024-12-31")
    days = days[: 12 if intraday else 150]
    dates = days
    if intraday:
        dates = pd.DatetimeIndex([day + pd.Timedelta(minutes=570 + 30 * bar) for day in days for bar in range(13)])
    shape, day_of = (len(dates), len(NAMES)), dates.normalize()
    close = 40 * np.exp(rng.normal(0, 0.015, shape).cumsum(axis=0))
    close[day_of >= day_of[70], 5] /= 3
    opens = close * np.exp(rng.normal(0, 0.005, shape))
    fields = {"open": opens, "high": np.fmax(opens, close) * 1.01, "low": np.fmin(opens, close) * 0.99, "close": close}
    fields["volume"] = rng.integers(500, 5000, shape) * (rng.random(shape) > 0.03) * 1.0
    missing = rng.random(shape) < 0.05
    missing[:45, 1] = missing[30:95, 2] = missing[day_of > day_of[100], 3] = missing[60] = True
    missing[(day_of > day_of[40]) & (day_of < day_of[125]), 9] = True
    fields["low"][77, 4] = 1e3
    paid = pd.DataFrame({"date": rng.choice(days, 15), "symbol": rng.choice(NAMES, 15), "dividend": 0.3})
    ended = pd.DataFrame({"date": day_of[[100, 40]], "symbol": ["S03", "S09"], "dlret": [-0.3, 0.1]})
    qg.data.append(
        folder,
        {name: pd.DataFrame(np.where(missing, np.nan, values), dates, NAMES) for name, values in fields.items()},
        market="us",
        actions=pd.concat([paid, ended, pd.DataFrame({"date": day_of[[70]], "symbol": "S05", "split": 3})]),
        sectors={name: "ABC"[at // 4] for at, name in enumerate(NAMES)},
        universe={days[0]: NAMES[:-1], days[len(days) // 2]: NAMES[1:]},
        fundamentals=pd.DataFrame({"published": days[1], "symbol": NAMES, "eps": rng.random(len(NAMES))}),
        references=pd.DataFrame({"VIX": 20 + rng.random(len(days))}, days),
    )
    return folder


@pytest.fixture(scope="module", params=[False, True], ids=["daily", "intraday"])
def store(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        for name, value in {"PART_CELLS": 0, "LEAST_DAYS": 40, "LEAST_INTRADAY_BARS": 40}.items():
            patch.setattr(store_bars, name, value)
        folder = fill_store(tmp_path_factory.mktemp("store"), request.param)
        return folder, qg.load(folder), [open_store(folder, on_disk=True, block=block) for block in (90, 700)]


class Patient(qg.Rule):
    """Remembers, reads its account and its history, and places orders."""

    def decide(self, bar):
        bar.state["calls"] = calls = bar.state.get("calls", 0) + 1
        scores = bar.scores[bar.tradable].dropna()
        if calls % 7 == 0 and len(scores):
            price = bar.history["raw_close"][scores.idxmax()].iloc[-1]
            return [qg.Order(scores.idxmax(), 10 + len(bar.fills), limit=price * 0.99)]
        return dict.fromkeys(scores.nlargest(2).index, 0.4) if calls % 5 == 0 else None


RULES = [
    qg.TopK(3),
    qg.LongShort(0.3, neutral="sector"),
    qg.LongShort(0.3, neutral="beta", window=10),
    qg.Proportional(inverse_vol=True, max_weight=0.15, target_vol=0.1, window=12),
    qg.TopK(4, band=0.02, max_turnover=0.1),
    qg.TopkDropout(4, 1),
    qg.OnChange(),
    qg.OnChange(0.3, max_positions=2),
    Patient(),
]


def random_case(seed, panel):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rule = RULES[seed % len(RULES)]
    stops = qg.Stops(loss=0.03, trailing="2 * atr(5) / close", bars=9), qg.Stops(profit=0.02, end_of_day=True)
    costs = qg.Costs(bps=5, impact=0.5, max_volume_share=0.5), qg.Costs(borrow_rate=0.05, cash_rate=0.03)
    strategy = qg.Strategy(
        ENTRIES if isinstance(rule, qg.OnChange) else pick(*FORMULAS),
        rule,
        rebalance=pick("bar", "bar", "2h" if panel.dates.tz else "weekly"),
        fill=pick(None, "next_close", "same_close"),
        stops=pick(None, None, *stops),
        costs=pick(None, *costs),
    )
    options = {"start": pick(None, panel.dates[37]), "end": pick(None, panel.dates[-20])}
    return strategy, options | {"dividends": pick("reinvest", "cash")}


def assert_same_result(ours, theirs):
    pd.testing.assert_series_equal(ours.summary(), theirs.summary(), check_exact=True)
    pd.testing.assert_series_equal(ours.equity, theirs.equity, check_exact=True)
    for table in ("targets", "positions", "weights", "fills", "blocked", "fallbacks"):
        pd.testing.assert_frame_equal(getattr(ours, table), getattr(theirs, table), check_exact=True, obj=table)


def test_the_panel_is_the_one_in_memory(store):
    _, whole, on_disk = store
    for panel in on_disk:
        assert len(disk_of(panel).strips) > 1
        assert_same_panel(panel, whole)
        assert_same_panel(panel.since(whole.dates[50]), whole.since(whole.dates[50]))
        assert set(panel.issues["kind"]) - {"partial last day"} == set(whole.issues["kind"]) - {"partial last day"}


@pytest.mark.parametrize("formula", [*FORMULAS, ENTRIES, "close", "1", "symbol('S10')"])
def test_scores_are_the_same_to_the_bit(store, formula):
    _, whole, (fine, coarse) = store
    np.testing.assert_array_equal(score_array(formula, fine), score_array(formula, whole))
    late = whole.dates[33]
    np.testing.assert_array_equal(score_array(formula, coarse.since(late)), score_array(formula, whole.since(late)))


@pytest.mark.parametrize("seed", range(len(RULES)))
def test_a_backtest_is_the_same_to_the_bit(store, seed):
    _, whole, on_disk = store
    strategy, options = random_case(seed + 9 * bool(whole.dates.tz), whole)
    assert_same_result(
        qg.backtest(strategy, on_disk[(seed + bool(whole.dates.tz)) % 2], **options),
        qg.backtest(strategy, whole, **options),
    )


@intraday_only
def test_the_report_is_the_same(store, tmp_path):
    _, whole, (_, on_disk) = store
    strategy = qg.Strategy(FORMULAS[0], qg.LongShort(0.3), costs=qg.Costs(bps=5, borrow_rate=0.05))
    for name, panel in {"whole": whole, "on disk": on_disk}.items():
        qg.backtest(strategy, panel).save(tmp_path / name)
    ours, theirs = (qg.load_backtest(tmp_path / name) for name in ("on disk", "whole"))
    assert_same_result(ours, theirs)
    pd.testing.assert_frame_equal(ours.sector_exposure, theirs.sector_exposure)
    for table in ("attribution", "cost_sensitivity", "delay_sensitivity", "capacity"):
        pd.testing.assert_frame_equal(getattr(ours, table)(), getattr(theirs, table)(), rtol=1e-12)


@intraday_only
def test_other_work_takes_it_as_any_panel(store):
    _, whole, (_, on_disk) = store

    def sweep(panel):
        grid = {"window": [3, 5]}
        return qg.sweep(lambda window: qg.Strategy(f"ts_mean(returns, {window})"), panel, grid, progress=False)

    pd.testing.assert_frame_equal(pd.DataFrame(sweep(on_disk)), pd.DataFrame(sweep(whole)))
    pd.testing.assert_frame_equal(qg.Formula(FORMULAS[1])(on_disk), qg.Formula(FORMULAS[1])(whole))
    pd.testing.assert_series_equal(*(qg.evaluate(FORMULAS[1], panel).summary() for panel in (on_disk, whole)))
    assert_same_panel(on_disk.resample("1w"), whole.resample("1w"))
    assert_same_panel(copy.deepcopy(on_disk), whole)


def test_plain_shares_a_likely_split_and_survivors(tmp_path):
    panel = qg.datasets.simulate(symbols=30, days=520)
    fields = {name: panel[name].ffill().bfill() for name in ("open", "high", "low", "close", "volume")}
    for name, table in fields.items():
        table.iloc[300:, 20] *= 4 if name == "volume" else 0.25
    qg.data.append(tmp_path, fields)
    whole, on_disk = qg.load(tmp_path), open_store(tmp_path, on_disk=True, block=5000)
    assert on_disk.notes == whole.notes != ()
    others = qg.Strategy({panel.symbols[0]: 0.5, panel.symbols[29]: -0.5})
    assert_same_result(qg.backtest(others, on_disk), qg.backtest(others, whole))
    with pytest.raises(DataError, match="likely split"):
        qg.backtest(qg.Strategy("volume", qg.TopK(29)), on_disk)


def test_part_of_a_store_is_read_from_its_own_files_alone(store, monkeypatch):
    folder, whole, _ = store
    start, end, symbols, opened = whole.dates[45], whole.dates[65], ["S05", "S00"], []
    monkeypatch.setattr(store_bars, "_scatter", lambda *given, real=store_bars._scatter: opened.append(real(*given)))
    part = open_store(folder, start=start, end=end, symbols=symbols, fields=["high", "low", "volume"])
    assert len(opened) == 1 and disk_of(part) is None and "open" not in part
    expected = whole.since(start).until(end).select(sorted(symbols))
    for name in ("raw_close", "volume"):
        pd.testing.assert_frame_equal(part[name], expected[name])
    pd.testing.assert_frame_equal(part["returns"][2:], expected["returns"][2:])


@intraday_only
def test_a_store_that_is_too_large_goes_on_disk_by_itself(store, monkeypatch):
    monkeypatch.setattr("quantgen.data.memory.available_bytes", lambda: 1000)
    before = sorted(store[0].iterdir())
    assert disk_of(open_store(store[0])) is not None
    assert sorted(store[0].iterdir()) == before


@intraday_only
def test_refusals(store, tmp_path):
    folder, _, (panel, _) = store
    for options, message in [
        ({"symbols": ["S0"]}, "no symbol S0"),
        ({"fields": ["volum"]}, "Did you mean 'volume'"),
        ({"start": "2030"}, "No bars lie between"),
    ]:
        with pytest.raises(InputError, match=message):
            open_store(folder, **options)
    for formula, message in [("rank(closee)", "no field 'closee'"), ("symbol('S99')", "no symbol 'S99'")]:
        with pytest.raises(FormulaError, match=message):
            score_array(formula, panel)
    with pytest.raises(qg.QuantgenError, match="Give another scratch="):
        open_store(folder, on_disk=True, scratch=tmp_path / "missing")
    with pytest.raises(DataError, match="not a store"):
        open_store(tmp_path)
    prices = pd.DataFrame({"OIL": [80.0, 81, 82]}, pd.bdate_range("2024-03-04", periods=3))
    qg.data.append(tmp_path, prices, instruments={"OIL": {"kind": "future", "multiplier": 1000}})
    with pytest.raises(DataError, match="Futures.*cannot be kept on disk"):
        open_store(tmp_path, on_disk=True)


def test_symbols_outside_the_universe_can_be_opened_and_other_members_are_not_missed(tmp_path):
    close = qg.datasets.simulate(symbols=4, days=30)["close"].set_axis(list("ABCD"), axis=1)
    qg.data.append(tmp_path, close, universe=pd.DataFrame({"date": close.index[0], "symbol": [*"ABC"], "weight": 0.3}))
    for on_disk in (False, True):
        assert not open_store(tmp_path, symbols="D", on_disk=on_disk).universe.any(axis=None)
        part = open_store(tmp_path, symbols=["A", "D"], on_disk=on_disk)
        assert part.universe.all().tolist() == [True, False]
        assert "member without prices" not in set(part.issues["kind"])


@pytest.mark.parametrize("ratio", [1, 2])
def test_a_vendors_splits_and_dividends_count_whichever_fields_or_strips_are_read(tmp_path, ratio):
    total = qg.datasets.simulate(symbols=4, days=60)["close"]
    split, dividend, step = total * 0 + 1, total * 0, total * 0 + 1
    split.iloc[40, 0], dividend.iloc[20] = ratio, total.iloc[19] * 0.02
    step.iloc[20] = 0.98
    close = total * (step / split).cumprod()
    qg.data.append(tmp_path, {"close": close, "adj_close": total, "dividend": dividend, "split": split, "x": total})
    whole, short = qg.load(tmp_path), qg.Strategy({total.columns[1]: -0.5}, rebalance="weekly")
    assert whole.rescaled == (ratio == 1)
    for part in (open_store(tmp_path, fields="close"), open_store(tmp_path, on_disk=True, block=60)):
        assert part.rescaled == whole.rescaled
        result = qg.backtest(short, part)
        assert result.equity.equals(qg.backtest(short, whole).equity) and result.flows["dividends"].sum() < 0
