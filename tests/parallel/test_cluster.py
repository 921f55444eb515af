"""`executor=` on a real cluster: two worker processes on loopback, which conftest.py starts."""

import contextlib
import copy
import itertools
import os
import runpy
import signal
import sys
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from threadpoolctl import ThreadpoolController, threadpool_info

import quantgen as qg
from quantgen import parallel
from quantgen.alpha.kernels.ic import spearman
from quantgen.backtesting.strategy import read_strategy
from quantgen.errors import FormulaError, InputError, LookaheadError, warn
from quantgen.models import Ridge
from quantgen.parallel.workers import pack, unpack
from tests.mining.scripts import mine, mine_gain

pytestmark = pytest.mark.xdist_group("cluster")
MODEL = Ridge(features=["signal", "returns", lambda panel: panel["close"].pct_change(5)], horizon=2)


@pytest.fixture
def panel():
    return qg.datasets.simulate(symbols=20, days=600, signal=0.2)


@pytest.fixture
def arrivals(panel, tmp_path):
    """Tags the panel and every cut of it. Returns a function that counts how often each process has received one."""
    log = tmp_path / "arrivals"
    log.touch()

    def arrive():
        with log.open("a") as file:
            print(os.getpid(), file=file)

    class Tag:
        def __reduce__(self):
            return arrive, ()

    panel._tag = Tag()
    return lambda: Counter(map(int, log.read_text().split()))


@pytest.fixture
def tasks(client, monkeypatch):
    """The size in bytes of each item that is submitted."""
    sizes, submit = [], client.submit

    def measured(function, name, batch, **options):
        sizes.extend(map(len, batch))
        return submit(function, name, batch, **options)

    monkeypatch.setattr(client, "submit", measured)
    return sizes


def reversal(window):
    return qg.Strategy(qg.Formula(f"-ts_mean(returns, {window})"), qg.LongShort(0.2))


def pids(client):
    return set(client.run(os.getpid).values())


def parcels(client):
    return [name for name in client.cluster.scheduler.worker_plugins if name.startswith("quantgen")]


def remotely(function, items, client):
    with parallel.mapper(function, client) as run:
        return list(run(items))


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_same(ours, theirs):
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)


def assert_once_each(arrivals, client):
    assert set(arrivals().values()) == {1} and set(arrivals()) <= pids(client)


@contextlib.contextmanager
def no_sqlite_on_workers(client):
    client.run(lambda: setattr(sys, "_connect", vars(__import__("sqlite3")).pop("connect")))
    try:
        yield
    finally:
        client.run(lambda: setattr(sys.modules["sqlite3"], "connect", vars(sys).pop("_connect")))


def record(study):
    return study.leaderboard().drop(columns="recorded")


def test_a_sweep_equals_the_local_one_and_sends_the_panel_once(client, panel, arrivals, tasks):
    grid, options = {"window": range(2, 42)}, {"costs": qg.Costs(bps=5), "end": "2017-01-31"}
    make = lambda window: qg.Strategy(qg.Formula(f"-ts_mean(returns, {window})"), qg.LongShort(0.2))  # noqa: E731
    assert_same(qg.sweep(make, panel, grid, executor=client, **options), qg.sweep(make, panel, grid, **options))
    assert arrivals() == dict.fromkeys(pids(client), 1)
    assert len(tasks) == 8 and max(tasks) < 100 and parcels(client) == []  # five points in each


def test_a_sweep_checks_every_function_in_the_grid(client, panel, tmp_path):
    def make(kind):
        return qg.Strategy(qg.Formula("signal") if kind is None else lambda panel: panel["returns"].shift(kind))

    here, there = qg.Study(tmp_path / "here.db"), qg.Study(tmp_path / "there.db")
    grid = {"kind": [None, 1, 2]}
    with no_sqlite_on_workers(client):
        assert_same(qg.sweep(make, panel, grid, study=there, executor=client), qg.sweep(make, panel, grid, study=here))
    for study, executor in [(here, None), (there, client)]:
        with pytest.raises(LookaheadError, match=r"At the grid point \{'kind': -1\}"):
            qg.sweep(make, panel, {"kind": [None, -1, 3]}, study=study, executor=executor)
    assert_same(record(there), record(here))
    assert len(there) == 4 and not record(there)["definition"].str.contains("not checked").any()


def test_a_study_scores_every_kind_of_signal_and_only_the_caller_writes(client, panel, arrivals, tmp_path):
    (tmp_path / "own.py").write_text(
        "import quantgen as qg\nLAG = 3\nstrategy = qg.Strategy(lambda panel: panel['close'].pct_change(LAG))"
    )
    signals = {
        "formula": "-ts_mean(returns, 5)",
        "from a file": read_strategy(tmp_path / "own.py").signal,
        "table": panel["signal"],
        "fitted": MODEL.fit(panel.until("2016-01-01")),
        "saw the holdout": MODEL.fit(panel),
        "leaks": lambda panel: panel["returns"].shift(-1),
        "raises": lambda panel: 1 / 0,
    }
    here, there = (qg.Study(tmp_path / name, holdout="2017-01-01") for name in ("here.db", "there.db"))
    local = here.score(signals, panel)
    with no_sqlite_on_workers(client):
        assert_same(there.score(signals, panel, executor=client), local)
    assert_same(record(there), record(here))
    assert local["error"].ne("").sum() == 3
    assert_once_each(arrivals, client)


def test_walk_forward_folds_are_fitted_there_and_cached_here(client, panel, arrivals, tasks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # which is not the workers' folder
    local = qg.WalkForward(MODEL, train="1y", retrain="3m", cache="here")
    remote = qg.WalkForward(MODEL, train="1y", retrain="3m", cache="there", executor=client)
    assert_same(remote(panel), local(panel))
    assert len(tasks) == len(local.folds(panel)) == 6
    assert_once_each(arrivals, client)
    here, there = (
        {path.relative_to(root): path.read_bytes() for path in root.glob("*/*")}
        for root in map(tmp_path.joinpath, ["here", "there"])
    )
    assert here == there and len(here) > 6
    assert remote.latest(panel).features == MODEL.features
    assert repr(remote) == repr(local) and copy.deepcopy(remote).executor is None
    assert_same(qg.WalkForward(MODEL, train="1y", retrain="3m", cache="here", executor=client)(panel), local(panel))
    assert len(tasks) == 6


def test_a_walk_forward_that_is_a_feature_keeps_all_its_folds(client, panel, tmp_path):
    def scores(folder, executor):
        inner = qg.WalkForward(Ridge(features=["signal"]), train="6m", retrain="1m", cache=tmp_path / folder)
        return qg.WalkForward(Ridge(features=[inner, "returns"]), train="1y", executor=executor)(panel)

    assert_same(scores("there", client), scores("here", None))
    here, there = (sorted(path.name for path in (tmp_path / folder).iterdir()) for folder in ("here", "there"))
    assert there == here and here[-1].startswith(f"{panel.dates[-1]:%Y-%m}")


def test_a_walk_forward_within_a_sweep_runs_inline_and_off_the_disk(client, panel, tmp_path):
    def make(train):
        return qg.Strategy(qg.WalkForward(MODEL, train=train, cache=tmp_path / "folds", executor=client))

    remote = qg.sweep(make, panel, {"train": ["1y", "18m"]}, executor=client)
    assert not (tmp_path / "folds").exists()
    assert_same(remote, qg.sweep(make, panel, {"train": ["1y", "18m"]}))


def test_cross_validation_of_trees_equals_that_on_several_threads(client, panel, arrivals, monkeypatch):
    monkeypatch.setenv("QUANTGEN_THREADS", "2")
    model = qg.models.XGBoost(features=["signal", "returns"], trees=5)
    remote = qg.validation.cross_validate(model, panel, groups=3, executor=client)
    assert_same(remote, qg.validation.cross_validate(model, panel, groups=3))
    assert_once_each(arrivals, client)


def test_generalisation_equals_the_local_one(client, panel, arrivals):
    domains = {"early": panel.select(panel.symbols[:10]), "late": panel.since("2016-06-28")}
    remote, local = (
        qg.generalization(MODEL, domains, split="2016-07-01", pooled=True, executor=each) for each in (client, None)
    )
    assert_same(remote.summary(), local.summary())
    assert_same(remote.models["pooled"](panel), local.models["pooled"](panel))
    assert "Too little data before the split to train on: late." in remote.notes
    assert remote.summary().loc["early"].notna().all(axis=None)
    assert_once_each(arrivals, client)


def test_mining_writes_the_same_files_and_sends_the_panel_once_for_all_generations(client, panel, arrivals, tmp_path):
    with no_sqlite_on_workers(client):
        remote = mine(panel, tmp_path / "there", llm="genetic", trials=32, executor=client)
    assert_once_each(arrivals, client)
    local = mine(panel, tmp_path / "here", llm="genetic", trials=32)
    assert len(remote.generations) == 4 and len(remote.alphas)
    assert_same(record(remote.study), record(local.study))
    for name in ("trials.csv", "alphas.csv", "run.json", "model/model.json"):
        assert (tmp_path / "there" / name).read_bytes() == (tmp_path / "here" / name).read_bytes()
    assert_same(remote.report(executor=client).methods, local.report().methods)
    assert max(arrivals().values()) == 2


def test_races_on_a_cluster_choose_as_local_ones_do(client, panel, arrivals, tmp_path):
    options = {"llm": "genetic", "trials": 800, "plateaus": 1}
    remote = mine_gain(panel, tmp_path / "there", executor=client, **options)
    assert_once_each(arrivals, client)
    assert remote.summary()["outrun"] and len(remote.alphas)
    assert_same(remote.trials, mine_gain(panel, tmp_path / "here", **options).trials)


def test_transfer_draws_equal_the_local_ones(client, panel, tasks, monkeypatch):
    monkeypatch.setattr("quantgen.models.transfer.experiments._DRAWS_AT_ONCE", 4)
    returns = panel["returns"]
    markets = {"a": returns.iloc[:, :9], "b": returns.iloc[:, 9:18], "narrow": returns.iloc[:, 18:]}
    options = {"split": "2016-07-01", "assets": 4, "draws": 10}
    remote, local = (qg.models.transfer_study(markets, executor=each, **options) for each in (client, None))
    assert_same(remote.draws, local.draws)
    assert_same(remote.summary(), local.summary())
    assert len(remote.draws) == 20 and len(tasks) == 6 * 3 and max(tasks) < 100
    monkeypatch.undo()
    pd.testing.assert_frame_equal(remote.draws, qg.models.transfer_study(markets, **options).draws, atol=1e-6)


def test_order_books_equal_the_local_ones(client, tasks):
    events, clip = qg.book.simulate(symbols=2, days=2, events=1_000), 25

    def bid(state, orders):
        orders[0].price, orders[0].size = state.bid_price[0], clip

    for overnight, count in [(True, 2), (False, 4)]:
        tasks.clear()
        remote, local = (qg.book.backtest(bid, events, overnight=overnight, executor=each) for each in (client, None))
        assert_same(remote.fills, local.fills)
        assert_same(remote.orders, local.orders)
        assert remote.summary().equals(local.summary()) and len(remote.fills) > 10 and len(tasks) == count


def test_a_worker_killed_in_mid_run_loses_nothing_and_counts_nothing_twice(
    client, panel, arrivals, tmp_path, monkeypatch
):
    monkeypatch.setattr("quantgen.parallel.cluster._BATCH_GROWTH", 1)  # so that a point leaves as soon as it is drawn
    ours, busy, windows = pids(client), tmp_path / "busy", range(2, 42)
    scheduler = client.cluster.scheduler
    addresses = set(scheduler.workers)

    def make(window):
        if window == 16 and not busy.exists():
            (tmp_path / "pid").write_text(str(os.getpid()))
            busy.touch()
            time.sleep(120)
        time.sleep(0.05)  # so that one worker cannot keep up alone
        return qg.Strategy(qg.Formula(f"-ts_mean(returns, {window})"), qg.LongShort(0.2))

    def points():
        for window in windows:
            if window == 20:
                wait_until(busy.exists)
                victim = int((tmp_path / "pid").read_text())
                assert victim in ours
                os.kill(victim, signal.SIGKILL)
                # Dask starts another in its place.
                wait_until(lambda: {worker.address for worker in scheduler.running.copy()} - addresses)
            yield {"window": window}

    here, there = qg.Study(tmp_path / "here.db"), qg.Study(tmp_path / "there.db")
    remote = qg.sweep(make, panel, points(), study=there, executor=client, progress=False)
    assert_same(remote, qg.sweep(make, panel, {"window": windows}, study=here))
    assert_same(record(there), record(here))
    assert len(there) == len(windows) and len(ours | pids(client)) == 3
    assert arrivals() == dict.fromkeys(ours | pids(client), 1)


def test_a_worker_that_joins_as_the_work_ends_does_not_spoil_it(client):
    with parallel.mapper(abs, client) as run:
        assert list(run([-1, -2])) == [1, 2]
        # As one is that the scheduler has listed, and that is still receiving its parcel.
        (name,), newcomer = parcels(client), min(client.nthreads())
        client.run(lambda dask_worker: dask_worker.plugins.pop(name) and None, workers=[newcomer])
    assert parcels(client) == []


def test_errors_arrive_as_themselves_after_the_results_before_them(client):
    class PickyError(Exception):
        def __init__(self, row, *, reason):
            super().__init__(f"row {row}: {reason}")
            self.row = row

    def fail(kind):
        if kind == "picky":
            raise PickyError(3, reason="odd")
        if kind == "locked":
            raise ValueError(threading.Lock())
        return qg.Formula(kind)

    with parallel.mapper(fail, client) as run:
        results = run(["close", "rank(", "open"])
        assert next(results) == qg.Formula("close")
        with pytest.raises(FormulaError) as caught:
            next(results)
        assert "in fail" in str(caught.value.__cause__)
        with pytest.raises(PickyError, match="^row 3: odd$") as caught:
            next(run(["picky"]))
        assert caught.value.row == 3
        with pytest.raises(qg.QuantgenError, match="ValueError: <unlocked"):
            next(run(["locked"]))


def test_warnings_reach_the_callers_filters_every_time(client):
    def complain(number):
        warn(f"ours {number}")
        with warnings.catch_warnings(action="ignore"):
            warn("hidden")
        return np.log(np.float64(-number))

    for _ in range(2):
        with warnings.catch_warnings(record=True, action="always") as caught:
            remotely(complain, [1, 2], client)
        assert [each.category for each in caught] == [qg.QuantgenWarning, RuntimeWarning] * 2
        assert (str(caught[2].message), caught[2].filename) == ("ours 2", __file__)
    with pytest.raises(qg.QuantgenWarning, match="ours 1"):
        remotely(complain, [1], client)


def test_a_warning_from_a_sweep_points_at_the_callers_line(client, panel):
    def make(window):
        warn("odd")
        return qg.Strategy(qg.Formula("signal"))

    with pytest.warns(qg.QuantgenWarning, match="odd") as caught:
        qg.sweep(make, panel, {"window": [2]}, executor=client)
    assert caught[0].filename == __file__


def test_a_worker_runs_nested_maps_inline_with_the_callers_blas_threads(client):
    def threads(_):
        inner = set(parallel.map(lambda _: threading.get_ident(), range(8)))
        return inner == {threading.get_ident()}, parallel.thread_count(), blas()

    def blas():
        pools = (pool for pool in threadpool_info() if "scs" not in pool["filepath"])  # a solver's own, if installed
        return {pool["filepath"]: pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}

    assert remotely(threads, [0], client) == [(True, 1, blas())]
    with ThreadpoolController().select(filepath=min(blas())).limit(limits=3):
        assert remotely(threads, [0], client) == [(True, 1, blas())] and 3 in blas().values()


def test_a_worker_uses_the_callers_number_of_torch_threads(client, request):
    import torch

    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    assert remotely(lambda _: torch.get_num_threads(), [0], client) == [3]


def test_an_interrupt_cancels_an_endless_map(client):
    source = itertools.count()
    with pytest.raises(KeyboardInterrupt), parallel.mapper(lambda _: time.sleep(0.1), client) as run:
        for _ in run(source):
            raise KeyboardInterrupt
    assert next(source) <= 8 and parcels(client) == []
    wait_until(lambda: not client.cluster.scheduler.tasks)


def test_a_client_that_closes_is_named_and_leaves_nothing_on_the_workers(client, panel):
    other = Client(client.scheduler.address, set_as_default=False)
    signal = qg.WalkForward(MODEL, train="18m", executor=other)
    scores = signal(panel)
    with pytest.raises(qg.QuantgenError, match="cluster was closed"), parallel.mapper(abs, other) as run:
        for _ in run(itertools.count()):
            other.close()
    wait_until(lambda: not parcels(client))
    assert_same(signal(panel), scores)
    with pytest.raises(InputError, match="status is 'closed'"):
        qg.sweep(reversal, panel, {"window": [2]}, executor=other)


def test_a_file_can_send_its_own_functions_while_it_runs(client, tmp_path):
    (tmp_path / "own.py").write_text(
        "class Scale: factor = 2\ndef scaled(x): return Scale.factor * x\nresult = remotely(scaled, [4], client)"
    )
    assert runpy.run_path(str(tmp_path / "own.py"), {"remotely": remotely, "client": client})["result"] == [8]


@pytest.mark.parametrize("name", ["__main__", "a_file"])
def test_a_function_with_a_cache_travels_by_value(client, tmp_path, name):
    (tmp_path / "own.py").write_text(
        "import functools\n@functools.cache\ndef total(n): return n and n + total(n - 1)\n"
        "result = remotely(total, [4], client)"
    )
    assert runpy.run_path(str(tmp_path / "own.py"), {"remotely": remotely, "client": client}, name)["result"] == [10]


def test_a_users_compiled_signal_travels_by_value_and_a_kernel_by_name(client, panel):
    @numba.njit
    def scaled(value, factor):
        return value * factor

    def make(factor):
        return qg.Strategy(lambda panel: panel["signal"] * scaled(2.0, factor))

    grid = {"factor": [-1, 1]}
    assert_same(qg.sweep(make, panel, grid, executor=client), qg.sweep(make, panel, grid))
    assert remotely(lambda kernel: kernel, [spearman], client)[0] is spearman and len(pack(spearman)) < 100


def test_work_that_cannot_travel_says_why(client, tmp_path, monkeypatch):
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent.*lock"):
        remotely(lambda _: lock, [1], client)
    (tmp_path / "only_here.py").write_text("def double(x): return 2 * x")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(qg.QuantgenError, match="No module named 'only_here'.*upload_file"):
        remotely(__import__("only_here").double, [1], client)
    monkeypatch.setattr("quantgen.parallel.workers.__version__", "0.0.0")
    with pytest.raises(qg.QuantgenError, match="this process has 0.0.0"):
        remotely(abs, [1], client)


@pytest.mark.parametrize("wrong", ["tcp://127.0.0.1:8786", 4, ThreadPoolExecutor])
def test_anything_but_a_client_is_refused_before_any_work(panel, tmp_path, wrong):
    for call in [
        lambda: qg.sweep(reversal, panel, {"window": [2]}, executor=wrong),
        lambda: qg.Study(tmp_path / "study.db").score("close", panel, executor=wrong),
        lambda: qg.WalkForward(MODEL, executor=wrong),
        lambda: qg.validation.cross_validate(MODEL, panel, executor=wrong),
        lambda: qg.generalization(MODEL, panel, split="2016", executor=wrong),
        lambda: mine(panel, tmp_path / "run", executor=wrong),
        lambda: qg.models.transfer_study(panel, panel, split="2016", executor=wrong),
        lambda: qg.book.backtest(qg.book.Quoter(), "missing.csv", executor=wrong),
    ]:
        with pytest.raises(InputError, match="dask.distributed Client, not"):
            call()
    assert not (tmp_path / "run").exists()


def test_a_packed_panel_stays_immutable_and_its_views_add_no_bytes(panel):
    size = len(pack(panel))
    frame, past = panel["close"], panel.until("2016-12-30")
    packed = pack((panel, past, frame))
    assert len(packed) < 1.1 * size
    arrived, arrived_past, arrived_frame = unpack(packed)
    assert not any(each.array(name).flags.writeable for each in (arrived, arrived_past) for name in panel.fields)
    lent = arrived["close"]
    lent.iloc[0, 0] = -1.0
    for ours, theirs in [(arrived["close"], frame), (arrived_frame, frame), (arrived_past["open"], past["open"])]:
        assert_same(ours, theirs)


def test_a_packed_slice_of_columns_sums_to_the_same_bits():
    part = np.asfortranarray(np.random.default_rng(0).normal(size=(999, 7)))[100:900]
    assert (unpack(pack(part)).sum(axis=0) == part.sum(axis=0)).all()
    assert (np.ascontiguousarray(part).sum(axis=0) != part.sum(axis=0)).any()


def test_alpha158_is_the_same_from_the_workers(client, panel, monkeypatch, tasks):
    monkeypatch.setattr("quantgen.alpha.features._CELLS_PER_STRIP", 1)
    with pytest.warns(qg.QuantgenWarning, match="typical price"):
        remote, local = (qg.alpha.alpha158(panel, executor=each) for each in (client, None))
    np.testing.assert_array_equal(remote.block(), local.block())
    assert len(tasks) == 3 and max(tasks) < 200
