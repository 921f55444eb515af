"""Fits whose features are too many for memory, and the kernels that lay features out."""

import gc
import shutil
import tempfile

import numpy as np
import pandas as pd
import pytest

import quantgen as qg
from quantgen.models import Labels, Ridge, XGBoost
from quantgen.models.tabular import examples
from quantgen.models.tabular.inputs import block_cells, finish

FEATURES = ["signal", "ts_mean(returns, 30)", "ts_std(returns, 10)", "cs_mean(returns)"]
ALL_ROWS = {"subsample": 1.0}  # a sample is drawn by position, and a file's matrix has more rows


@pytest.fixture(scope="module")
def panel():
    whole = qg.datasets.simulate(symbols=30, days=300, signal=0.3)
    gaps = np.random.default_rng(0).random(whole.shape) < 0.03
    return qg.Panel({name: whole[name].mask(gaps) for name in ("open", "close", "volume", "signal")})


@pytest.fixture
def in_files(monkeypatch, tmp_path):
    """Call it, and every later fit counts as large. It returns the sizes that are read from files."""

    def start():
        sizes, read = [], examples.FileTable.read
        monkeypatch.setattr(examples, "MOST_BYTES_HELD", 0)
        monkeypatch.setattr(examples.FileTable, "read", lambda table, at: sizes.append(len(at)) or read(table, at))
        monkeypatch.setattr("quantgen.models.tabular.matrices._ROWS_PER_PAGE", 1500)
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        return sizes

    return start


@pytest.mark.parametrize(
    "model",
    [
        Ridge(features=FEATURES),
        Ridge(features=FEATURES[1:3], scaling="robust", labels=Labels(weights="volume")),
        Ridge(features=FEATURES, target="a"),
        XGBoost(features=FEATURES, trees=20, options=ALL_ROWS),
        XGBoost(features=FEATURES[1:3], trees=10, options=ALL_ROWS),
        XGBoost(features=FEATURES, trees=10, target="a", target_weights=[0.5], options=ALL_ROWS),
    ],
    ids=repr,
)
def test_a_fit_from_a_file_is_the_fit_from_memory(model, panel, in_files, tmp_path):
    data = {"a": panel.select(panel.symbols[:12]), "b": panel.select(panel.symbols[12:])} if model.target else panel
    # Trees from a file keep the bins of their first fit, so only that one is the same.
    validation = panel.dates[240] if isinstance(model, XGBoost) else None
    held = model.fit(data, validation=validation)
    sizes = in_files()
    filed = model.fit(data, validation=validation)
    assert sizes
    pd.testing.assert_series_equal(filed.summary(), held.summary())
    pd.testing.assert_frame_equal(filed.in_sample()(panel), held.in_sample()(panel), check_exact=True)
    assert not list(tmp_path.iterdir())


def test_so_are_its_scores_out_of_fold(panel, in_files):
    held = Ridge(features=FEATURES).out_of_fold(panel, 3)[0]
    in_files()
    np.testing.assert_array_equal(Ridge(features=FEATURES).out_of_fold(panel, 3)[0], held)


def test_trees_read_a_page_at_a_time_and_learn_from_every_row(panel, in_files, monkeypatch):
    model = XGBoost(features=FEATURES, trees=30, patience=None, options=ALL_ROWS)
    held, sizes = model.fit(panel), in_files()
    monkeypatch.setattr("quantgen.models.tabular.inputs._SAMPLE", 1500)
    filed = model.fit(panel)
    assert max(sizes) <= 1500 < filed.summary()["examples"] == held.summary()["examples"]
    assert filed.in_sample()(panel).stack().corr(held.in_sample()(panel).stack()) > 0.97


def test_refused_options_leave_no_files(panel, in_files, tmp_path):
    in_files()
    with pytest.raises(qg.QuantgenError, match="xgboost refused"):
        XGBoost(features=FEATURES, options={"subsample": 7}).fit(panel)
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_small_disk_is_refused_before_any_work(panel, in_files, monkeypatch):
    in_files()
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(qg.QuantgenError, match="Set TMPDIR"):
        Ridge(features=FEATURES).fit(panel)


@pytest.mark.parametrize("seed", range(8))
def test_cells_are_ranked_and_scaled_as_pandas_would(seed):
    rng = np.random.default_rng(seed)
    dates, count, symbols = rng.integers(1, [5, 70, 70])
    values = rng.normal(0, 3, (dates, count, symbols)).round().astype(np.float32)
    values[(rng.random(values.shape) < 0.2) | (rng.random((dates, 1, symbols)) < 0.1)] = np.nan
    present, ranked = rng.random((dates, symbols)) < 0.7, rng.random(count) < 0.7
    table = pd.DataFrame(values.transpose(0, 2, 1)[present], pd.MultiIndex.from_arrays(np.nonzero(present)))
    ranks, counts = table.groupby(level=0).rank(), table.groupby(level=0).transform("count")
    centred = (ranks - (counts + 1) / 2) / np.sqrt((counts**2 - 1).clip(1) / 12)
    expected = centred.where(np.broadcast_to(ranked, table.shape), table).dropna(how="all")

    rows, columns, features = block_cells(np.arange(dates), values, present, ranked)
    assert list(zip(rows, columns, strict=True)) == list(expected.index)
    np.testing.assert_allclose(features, expected, atol=1e-6)
    scaler = rng.uniform(0.5, 2, (2, count)).astype(np.float32)
    scaled = ((expected - scaler[0]) / scaler[1]).clip(-3, 3).fillna(0)
    np.testing.assert_allclose(finish(features, scaler), scaled, atol=1e-5)
