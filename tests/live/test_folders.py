"""The day's folder appears whole or not at all, and what may have been sent is never lost."""

import errno
import hashlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import quantgen as qg
from quantgen import storage
from tests.live.desk import answer, bars, contents, decide, fixed, panel_of, quietly, signal_line, simulated
from tests.mining import scripts

PANEL = panel_of()
FILES = ["manifest.json", "orders.csv", "snapshot.parquet", "stops.csv", "targets.csv"]
ROOT = Path(__file__).parents[2]
posix = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX signals")


def test_the_manifest_dates_and_hashes_every_input(tmp_path):
    def manifest(**changes):
        tables = {
            "sectors": {"A": "x", "B": "y"},
            "universe": pd.DataFrame({"date": "2024-06-24", "symbol": ["A", "B"]}),
            "references": pd.Series([1.0, 2.0], pd.to_datetime(["2024-07-01", "2024-07-02"]), name="VIX"),
            "fundamentals": pd.DataFrame({"symbol": "A", "filed": ["2024-06-25", "2024-08-01"], "eps": [1, 2]}),
            "actions": pd.DataFrame({"date": ["2024-06-27"], "symbol": "E", "delisting_return": 0.0}),
        }
        holdings = pd.DataFrame({"symbol": ["A"], "shares": changes.pop("shares", 5), "date": "2024-07-03"})
        panel = panel_of(**(tables | changes))
        return decide(fixed(A=1), panel, tmp_path, holdings=holdings, dry_run=True).manifest

    first = manifest()
    assert {name: entry["date"] for name, entry in first["inputs"].items()} == {
        "prices": "2024-07-03",
        "holdings": "2024-07-03",
        "sectors": None,
        "universe": "2024-06-24",
        "references": "2024-07-02",
        "delistings": "2024-06-27",
        "fundamentals": "2024-06-25",
    }
    for name, change in {
        "prices": {"table": bars().assign(close=lambda rows: rows["close"] + 1e-9 * (rows.index == 0))},
        "holdings": {"shares": 6},
        "sectors": {"sectors": {"A": "x", "B": "x"}},
        "fundamentals": {"fundamentals": pd.DataFrame({"symbol": ["A"], "filed": "2024-06-25", "eps": 3})},
    }.items():
        other = manifest(**change)
        assert [key for key, entry in first["inputs"].items() if other["inputs"][key] != entry] == [name]
        assert other["fingerprint"] != first["fingerprint"]


def test_the_manifest_names_the_strategy_the_model_and_the_files(tmp_path):
    panel = simulated()
    qg.models.Ridge(features=["returns"]).fit(panel.until("2023-10-01")).save(tmp_path / "model")
    source = f"model = qg.models.load({str(tmp_path / 'model')!r})\nstrategy = qg.Strategy(lambda panel: -model(panel))"
    (tmp_path / "mine.py").write_text(f"import quantgen as qg\n{source}")
    folder = decide(tmp_path / "mine.py", panel, tmp_path / "out").folder
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["kind"], manifest["version"]) == ("quantgen trading day", 3)
    assert manifest["strategy"]["sha256"] == hashlib.sha256((tmp_path / "mine.py").read_bytes()).hexdigest()
    assert manifest["models"][0]["sha256"] == json.loads((tmp_path / "model" / "model.json").read_text())["sha256"]
    assert (manifest["versions"]["quantgen"], manifest["versions"]["pandas"]) == (qg.__version__, pd.__version__)
    assert sorted(path.name for path in folder.iterdir()) == FILES
    for name, entry in manifest["files"].items():
        assert entry["sha256"] == hashlib.sha256((folder / name).read_bytes()).hexdigest()


def test_a_walk_forward_refits_only_when_a_refit_is_due(tmp_path, monkeypatch):
    fitted, fit = [], qg.models.Ridge.fit
    monkeypatch.setattr(qg.models.Ridge, "fit", lambda *a, **k: fitted.append(a[1].dates[-1]) or fit(*a, **k))
    panel = simulated()
    revised = panel.assign(close=panel["close"] * 0.99)

    def run(data, date, horizon=1, **options):
        signal = qg.WalkForward(qg.models.Ridge(features=["returns"], horizon=horizon), train="3m", retrain="1m")
        strategy = qg.Strategy(signal, rebalance="yearly")
        fitted.clear()
        return decide(strategy, data, tmp_path, asof=date, **options), [f"{day:%m-%d}" for day in fitted]

    assert run(panel, "2023-10-27", dry_run=True)[1] == ["10-02"] and not list(tmp_path.iterdir())
    first, fits = run(panel, "2023-10-27")
    assert fits == ["10-02"]
    assert run(panel, "2023-10-27")[0].status == "unchanged"
    assert run(panel, "2023-10-30")[1] == []
    day, fits = run(revised, "2023-10-31")
    assert fits == [] and any("fit of 2023-10-02 has changed" in note for note in day.notes)
    assert day.manifest["models"][0]["sha256"] == first.manifest["models"][0]["sha256"]
    assert run(panel, "2023-11-01")[1] == ["11-01"]
    assert run(revised, "2023-11-01")[1] == ["11-01"]  # a fit stands only once a later day has it on record
    assert run(revised, "2023-11-02", horizon=2)[1] == ["11-01"]


def walking(train):
    return qg.Strategy(qg.WalkForward(qg.models.Ridge(features=["returns"]), train=train, retrain="1m"))


def test_a_fit_stands_only_for_the_strategy_and_the_part_that_made_it(tmp_path):
    panel = simulated()

    def fits(strategy, out, date):
        with quietly():
            models = decide(strategy, panel, tmp_path / out, asof=date, holdings={}, vouch=f"holdings@{date}").manifest[
                "models"
            ]
        return [model["sha256"] for model in models]

    assert fits(walking("3m"), "edited", "2023-10-27") != fits(walking("6m"), "fresh", "2023-10-30")
    assert fits(walking("6m"), "edited", "2023-10-30") == fits(walking("6m"), "fresh", "2023-10-30")
    blend = qg.Blend([(walking("6m"), 0.5), (walking("8m"), 0.5)])
    assert fits(blend, "blend", "2023-10-27") == fits(blend, "blend", "2023-10-30")


def test_the_manifest_names_a_model_that_is_the_rule(tmp_path):
    panel, source = simulated(symbols=4), simulated(symbols=4, seed=1)

    def model(rule):
        (entry,) = decide(qg.Strategy("1", rule), panel, tmp_path, dry_run=True).manifest["models"]
        return entry

    qg.models.TransferPortfolio().fit(source, panel.until("2023-10-02")).save(tmp_path / "model")
    entry = model(qg.models.load(tmp_path / "model"))
    assert entry["sha256"] == json.loads((tmp_path / "model" / "model.json").read_text())["sha256"]
    assert entry["trained_until"] == "2023-10-02"
    sources = (source, source, simulated(symbols=4, seed=2))
    first, again, other = (model(qg.models.TransferPortfolio(source=each, window=60))["sha256"] for each in sources)
    assert first == again != other
    rules = (qg.MeanVariance(qg.models.TransferCovariance(each), volatility=0.1) for each in sources)
    first, again, other = (model(rule)["sha256"] for rule in rules)
    assert first == again != other


def test_a_mined_pool_is_hashed_and_traded_as_it_was_backtested(tmp_path):
    market = scripts.market(signal=0.1)
    with quietly():
        mined = scripts.mine(market, tmp_path / "mined", llm=scripts.Script(scripts.author(market)), trials=24)
        mined.signal.save(tmp_path / "model")
        saved = json.loads((tmp_path / "model" / "model.json").read_text())["sha256"]
        alpha = next(iter(mined.pool.values()))
        market = qg.Panel({name: market[name] for name in market.fields if name != "returns"}, market="us")
        for scorer, hashes in ((mined.signal, [saved]), (qg.models.load(tmp_path / "model"), [saved]), (alpha, [])):
            strategy = qg.Strategy(scorer, qg.TopK(3))
            day = decide(strategy, market, tmp_path, dry_run=True)
            wanted = qg.backtest(strategy, market, check=False).targets.iloc[-1]
            assert day.targets.to_dict() == wanted[wanted != 0].to_dict() != {}
            assert [model["sha256"] for model in day.manifest["models"]] == hashes


def test_a_rerun_with_the_same_inputs_changes_nothing(tmp_path):
    line = signal_line(tmp_path)
    assert answer(*line, "--now", "2024-07-03 18:00")["status"] == "written"
    paths = [tmp_path / "out" / "2024-07-05", *(tmp_path / "out" / "2024-07-05").iterdir()]
    before = contents(tmp_path / "out"), [path.stat().st_mtime_ns for path in paths]
    for options in (["--now", "2024-07-05 08:00"], ["--asof", "2024-07-03", "--replace"]):
        assert answer(*line, *options)["status"] == "unchanged"
    assert answer(*line, "--asof", "2024-07-03", "--cash", 10_000.01)["status"] == "unchanged"  # the same orders
    assert (contents(tmp_path / "out"), [path.stat().st_mtime_ns for path in paths]) == before


def test_other_orders_replace_the_old_only_when_told_to_and_the_old_are_kept(tmp_path):
    versions = [contents(decide(fixed(A=1), PANEL, tmp_path).folder)]
    with pytest.raises(qg.QuantgenError, match=r"may have been sent \(changed since: cash, holdings\).*--replace"):
        decide(fixed(A=1), PANEL, tmp_path, 500, holdings={"A": 1})
    assert decide(fixed(A=1), PANEL, tmp_path, 500, dry_run=True).status == "dry_run"
    assert contents(tmp_path) == {f"2024-07-05/{name}": content for name, content in versions[0].items()}
    for cash in (500, 700):
        day = decide(fixed(A=1), PANEL, tmp_path, cash, replace=True)
        assert (day.status, pd.read_csv(day.folder / "orders.csv")["quantity"].item()) == ("replaced", cash / 10)
        versions.append(contents(day.folder))
    assert [contents(tmp_path / "replaced" / f"2024-07-05.{number}") for number in (1, 2)] == versions[:2]


@pytest.mark.parametrize("order", [1, -1], ids=["a holiday is added", "a holiday is forgotten"])
def test_one_close_never_has_orders_under_two_trade_dates(order, tmp_path):
    closed = panel_of(market=qg.Market("us", holidays=["2024-07-05"]))
    (first, old), (second, new) = [(PANEL, "2024-07-05"), (closed, "2024-07-08")][::order]
    sent = contents(decide(fixed(A=1), first, tmp_path).folder)
    with pytest.raises(qg.QuantgenError, match=f"{old} holds orders.*--replace"):
        decide(fixed(A=1), second, tmp_path)
    assert not (tmp_path / new).exists()
    decide(fixed(A=1), second, tmp_path, replace=True)
    assert [path.parent.name for path in tmp_path.glob("*/orders.csv")] == [new]
    assert contents(tmp_path / "replaced" / f"{old}.1") == sent


def test_a_folder_that_is_damaged_or_of_a_later_version_is_neither_trusted_nor_lost(tmp_path):
    folder = decide(fixed(A=0), PANEL, tmp_path, asof="2024-07-02").folder
    (folder / "snapshot.parquet").write_bytes(b"PAR1")
    with pytest.raises(qg.QuantgenError, match="does not match its checksum"):
        decide(fixed(A=0), PANEL, tmp_path)
    (folder / "manifest.json").write_text(
        (folder / "manifest.json").read_text().replace('"version": 3', '"version": 4')
    )
    for date in ("2024-07-02", "2024-07-03"):
        with pytest.raises(qg.QuantgenError, match="format version 4"):
            decide(fixed(A=0), PANEL, tmp_path, asof=date)
    assert decide(fixed(A=0), PANEL, tmp_path, asof="2024-07-02", replace=True).status == "replaced"


def test_a_days_folder_among_the_prices_is_not_read_as_prices(tmp_path):
    bars().to_csv(tmp_path / "bars.csv", index=False)
    holdings = pd.DataFrame({"symbol": ["A"], "shares": 5, "entry_price": 10, "entry_date": "2024-06-25"})
    decide(fixed(A=1, stops=qg.Stops(loss=0.1)), PANEL, tmp_path / "out", holdings=holdings)
    again = panel_of(tmp_path)
    assert again.fields == PANEL.fields and again["close"].equals(PANEL["close"])


def test_a_held_lock_is_exit_code_5(tmp_path):
    line = [*signal_line(tmp_path), "--asof", "2024-07-03"]
    with storage.lock(tmp_path / "out" / ".lock"):
        assert answer(*line)["exit_code"] == 5
        assert answer(*line, "--dry-run")["exit_code"] == 0
    assert contents(tmp_path / "out") == {}
    assert answer(*line)["status"] == "written"


@pytest.mark.parametrize("replacing", [False, True])
def test_a_disk_that_fills_up_at_any_step_leaves_what_was_there(replacing, tmp_path):
    """Each call that needs space fails in turn, until a run has none left to fail."""
    if replacing:
        decide(fixed(B=1), PANEL, tmp_path)
    before, budget = contents(tmp_path), [0]

    def failing(call):
        def guarded(*arguments, **options):
            budget[0] -= 1
            if budget[0] == -1:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return call(*arguments, **options)

        return guarded

    with pytest.MonkeyPatch.context() as patch:
        for name in ("write_bytes", "write_text", "rename", "replace"):
            patch.setattr(Path, name, failing(getattr(Path, name)))
        for calls in range(11 + replacing):
            budget[0] = calls
            with pytest.raises(qg.QuantgenError, match="No space left"):
                decide(fixed(A=1), PANEL, tmp_path, replace=True)
            assert contents(tmp_path) == before
        budget[0] = calls + 1
        assert sorted(contents(decide(fixed(A=1), PANEL, tmp_path, replace=True).folder)) == FILES


@pytest.fixture(scope="module")
def mishaps(tmp_path_factory):
    """What tests/live/mishaps.py saw. It forks, which a process with a test run's threads cannot do safely."""
    folder = tmp_path_factory.mktemp("mishaps")
    done = subprocess.run(
        [sys.executable, "-m", "tests.live.mishaps", folder], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@posix
def test_kill_9_at_50_random_moments_of_the_writing(mishaps):
    kills = mishaps["kills"]
    assert [kill["exit"] for kill in kills] == [-signal.SIGKILL] * 50
    assert {kill["left"] for kill in kills} <= {"nothing", "old", "new"}
    assert all(kill["next_run_is_whole"] and kill["old_is_kept"] for kill in kills)
    # The kills did land inside the writing, from before the first file to after the last.
    assert {kill["files_begun"] for kill in kills} == set(range(len(FILES) + 1))


@posix
def test_a_write_that_the_system_cuts_short(mishaps):
    assert mishaps["size_limit"] == {"exit": 2, "left": [], "next_run_is_whole": True}


@posix
def test_two_runs_at_once(mishaps):
    assert mishaps["overlap"] == {"exits": [0, 5], "is_whole": True}
    for race in mishaps["races"]:
        assert race["exits"] in ([0, 2], [0, 5]) and race["is_whole"]
