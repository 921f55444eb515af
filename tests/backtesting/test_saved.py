import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import quantgen as qg
from quantgen.errors import DataError

DAILY = qg.datasets.simulate(symbols=8, days=120, sectors=2)
ODD_NAMES = ["NA", "007", "=1+1", "-2", "a,b", "'q", "日本", "nan"]
HOURS = pd.date_range("2024-03-08", periods=120, freq="h", tz="America/New_York")
HOURLY = qg.Panel({"close": DAILY["close"].set_axis(ODD_NAMES, axis=1).set_axis(HOURS)})
SAMPLE = Path(__file__).parents[1] / "formats" / "samples" / "backtest" / "1"


def reversal(window=3):
    return qg.Strategy(f"-ts_mean(returns, {window})", qg.TopK(3), costs=qg.Costs(bps=5, cash_rate=0.02))


RUNS = {
    "deposits": lambda: qg.backtest(reversal(), DAILY, deposits=pd.Series({DAILY.dates[50]: 1e5})),
    "hourly": lambda: qg.backtest(reversal(), HOURLY),
    "futures": lambda: qg.backtest(reversal(), qg.datasets.simulate_futures(markets=4, days=200), capital=1e8),
    "tuned": lambda: qg.backtest(qg.Tuned(reversal, {"window": [2, 5]}, train="2m", retrain="1m"), DAILY),
    "idle": lambda: qg.backtest(pd.DataFrame(0.0, DAILY.dates[:1], DAILY.symbols), DAILY),
}


@pytest.mark.parametrize("run", RUNS)
def test_every_table_comes_back_as_it_was(run, tmp_path):
    result = RUNS[run]()
    saved = qg.load_backtest(result.save(tmp_path))
    names = [name for name in dir(result) if not name.startswith("_")]
    for name in (
        names if run in ("deposits", "tuned", "idle") else [each for each in names if each != "sector_exposure"]
    ):
        if isinstance(table := getattr(result, name), pd.DataFrame | pd.Series):
            same = assert_frame_equal if table.ndim == 2 else assert_series_equal
            same(getattr(saved, name), table, check_exact=True, check_freq=False, obj=name)
    assert_series_equal(saved.summary(), result.summary())
    assert_series_equal(saved.trade_summary(), result.trade_summary())
    assert_frame_equal(saved.attribution("symbol"), result.attribution("symbol"))
    assert_frame_equal(saved.cost_sensitivity(), result.cost_sensitivity())
    assert repr(saved) == repr(result) and saved.plot().to_json() == result.plot().to_json()
    assert saved.p_value == pytest.approx(result.p_value, nan_ok=True)


@pytest.mark.parametrize("run", ["deposits", "hourly"])
def test_a_folder_of_csvs_alone_gives_what_they_hold(run, tmp_path):
    result = RUNS[run]()
    result.save(tmp_path)
    (tmp_path / "tables.zip").unlink()
    saved = qg.load_backtest(tmp_path)
    if run == "hourly":
        np.testing.assert_allclose(saved.returns, result.returns, atol=1e-12)
    assert (saved.equity.index == result.equity.index).all()
    assert saved.fills["symbol"].tolist() == result.fills["symbol"].tolist()
    with pytest.raises(DataError, match=f"no {(lacking := 'positions' if run == 'hourly' else 'returns')}"):
        getattr(saved, lacking)


def test_the_released_sample_opens_and_compounds_to_its_own_total():
    saved = qg.load_backtest(SAMPLE)
    assert (1 + saved.returns).prod() - 1 == pytest.approx(saved.summary()["total_return"])
    assert len(saved.fills) == saved.summary()["fill_count"] and "Simulated" in repr(saved)


def test_an_archive_left_by_another_run_is_not_read(tmp_path):
    RUNS["deposits"]().save(tmp_path)
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    saved = qg.load_backtest(tmp_path)
    assert saved.equity.iloc[-1] == pytest.approx(saved.summary()["final_equity"]) and not hasattr(saved, "weights")


def test_a_save_over_a_released_folder_spares_the_users_orders(tmp_path):
    shutil.copytree(SAMPLE, tmp_path, dirs_exist_ok=True)
    (tmp_path / "orders.csv").write_text("mine\n")
    for _ in range(2):
        RUNS["idle"]().save(tmp_path)
        assert (tmp_path / "orders.csv").read_text() == "mine\n"


def test_an_open_backtest_outlasts_its_folder(tmp_path):
    result = RUNS["deposits"]()
    saved = qg.load_backtest(result.save(tmp_path / "run"))
    shutil.rmtree(tmp_path / "run")
    assert saved.fills.equals(result.fills)
    with pytest.raises(AttributeError, match="needs the prices"):
        saved.explain("2015-03-02", "SIM0001")


def test_what_is_no_saved_backtest_is_named(tmp_path):
    RUNS["idle"]().save(tmp_path / "first")
    with pytest.raises(DataError, match="no summary.json. Did you mean 'first'"):
        qg.load_backtest(tmp_path / "frist")
    with pytest.raises(DataError, match="does not describe a backtest"):
        qg.load_backtest(SAMPLE.parents[1] / "reconciliation" / "1")
    (tmp_path / "first" / "tables.zip").write_bytes(b"PK")
    with pytest.raises(DataError, match="is damaged"):
        qg.load_backtest(tmp_path / "first")
    (tmp_path / "first" / "summary.json").write_text(json.dumps({"format_version": 99, "final_equity": 1}))
    with pytest.raises(DataError, match="version 99"):
        qg.load_backtest(tmp_path / "first")
