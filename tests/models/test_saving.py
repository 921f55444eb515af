import hashlib
import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import ElasticNet
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import quantgen as qg
from quantgen import storage
from quantgen.errors import DataError, InputError
from quantgen.models import Ridge, Sklearn, XGBoost, load
from quantgen.models.model import checksum

FEATURES = ["signal", "returns"]


@pytest.fixture(scope="module")
def panel():
    return qg.datasets.simulate(symbols=12, days=120, signal=0.3)


@pytest.fixture
def folder(panel, tmp_path):
    Ridge(features=FEATURES).fit(panel).save(tmp_path / "v1")
    return tmp_path / "v1"


def momentum(panel):
    return panel["close"].pct_change(5)


def halve(values):
    return values / 2


def rewrite(folder, change):
    """Edit a model as someone would who knows the format, so that its checksum still holds."""
    manifest = json.loads((folder / "model.json").read_text())
    change(manifest["model"])
    (folder / "model.json").write_text(json.dumps(manifest | {"sha256": checksum(manifest["model"])}))


@pytest.mark.parametrize(
    "model",
    [
        Ridge(horizon=2, scaling="robust"),
        XGBoost(features=FEATURES, trees=20, options={"gamma": 0.1}),
        Sklearn(RandomForestRegressor(3, max_depth=3), features=FEATURES),
        Sklearn(HistGradientBoostingRegressor(max_iter=3), features=FEATURES),
    ],
    ids=repr,
)
def test_a_reloaded_model_is_the_same(model, panel, tmp_path):
    fitted = model.fit(panel.until("2015-05-01"))
    fitted.save(tmp_path)
    loaded = load(tmp_path)
    assert loaded(panel).equals(fitted(panel))
    assert loaded.summary().equals(fitted.summary())
    assert loaded.importances.equals(fitted.importances)
    assert loaded.fit(panel).in_sample()(panel).equals(model.fit(panel).in_sample()(panel))


def test_intraday_training_times_keep_their_zone(panel, tmp_path):
    times = pd.date_range("2024-03-04 09:30", periods=120, freq="min", tz="America/New_York")
    Ridge().fit(qg.Panel({"close": panel["close"].set_axis(times)})).save(tmp_path)
    assert repr(load(tmp_path).trained_until) == repr(times[-1])


def test_functions_are_saved_by_name_and_handed_back(panel, tmp_path):
    features = {
        "momentum": momentum,
        "size": lambda panel: panel["volume"],
        "inner": Ridge(features=FEATURES).fit(panel).in_sample(),
    }
    fitted = Ridge(features=features).fit(panel)
    fitted.save(tmp_path)
    with pytest.raises(InputError, match="your own 'size'"):
        load(tmp_path, code=[momentum])
    assert load(tmp_path, code=features).in_sample()(panel).equals(fitted.in_sample()(panel))


def test_library_feature_sets_need_no_handing_back(panel, tmp_path):
    Ridge(features=qg.alpha.alpha360).fit(panel.assign(vwap=panel["close"])).save(tmp_path)
    assert load(tmp_path).features is qg.alpha.alpha360


def test_an_estimators_own_code_must_be_handed_back(panel, tmp_path):
    fitted = Sklearn(make_pipeline(FunctionTransformer(halve), ElasticNet(0.01)), features=FEATURES).fit(panel)
    fitted.save(tmp_path)
    with pytest.raises(InputError, match="halve. If you trust"):
        load(tmp_path)
    assert load(tmp_path, code=[halve]).in_sample()(panel).equals(fitted.in_sample()(panel))


def test_damage_to_any_file_is_refused_by_name(folder):
    files = [path for path in folder.iterdir() if not path.name.startswith(".")]
    assert len(files) > 1
    for path in files:
        content = path.read_bytes()
        for damaged in (content[:-9], content.replace(b"1", b"2"), b""):
            if damaged != content:
                path.write_bytes(damaged)
                with pytest.raises(DataError, match=path.name):
                    load(folder)
        path.unlink()
        with pytest.raises(DataError, match=path.name):
            load(folder)
        path.write_bytes(content)


def test_only_known_classes_plain_arrays_and_own_files_are_read(folder):
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}], object))
    pickled = f"{hashlib.sha256(buffer.getvalue()).hexdigest()}.npy"
    (folder / pickled).write_bytes(buffer.getvalue())
    for change, message in [
        (lambda body: body["learned"].update(coefficients={"file": pickled}), "allow_pickle"),
        (lambda body: body["learned"].update(coefficients={"file": "../other.npy"}), "not one of its files"),
        (lambda body: body["settings"].update(colour=1), "setting colour.*Upgrade"),
        (lambda body: body.update({"class": "Path"}), "holds a 'Path'"),
    ]:
        rewrite(folder, change)
        with pytest.raises(DataError, match=message):
            load(folder)


def test_a_later_format_is_refused(folder):
    manifest = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(manifest | {"version": 99}))
    with pytest.raises(DataError, match="Upgrade"):
        load(folder)


def test_a_failed_save_leaves_the_old_model_and_a_good_one_replaces_it(folder, panel, monkeypatch):
    def full_disk(*_):
        raise qg.QuantgenError("No space left on device.")

    (folder / "notes.txt").write_text("mine")
    old, count = load(folder).in_sample()(panel), len(list(folder.iterdir()))
    other = Ridge(features=FEATURES, horizon=5).fit(panel)
    with monkeypatch.context() as patch, pytest.raises(qg.QuantgenError):
        patch.setattr(storage, "write_versioned", full_disk)
        other.save(folder)
    assert load(folder).in_sample()(panel).equals(old)
    other.save(folder)
    assert load(folder).horizon == 5 and (folder / "notes.txt").exists()
    assert len(list(folder.iterdir())) <= count + 1  # coefficients and their sizes share a file if all are positive


def test_a_model_that_is_replaced_while_it_is_read_loads_as_the_new_one(folder, panel, monkeypatch):
    read, replacements = storage.read_versioned, [Ridge(features=FEATURES, horizon=5).fit(panel)]

    def read_then_replace(*arguments):
        manifest = read(*arguments)
        if replacements:
            replacements.pop().save(folder)
        return manifest

    monkeypatch.setattr(storage, "read_versioned", read_then_replace)
    assert load(folder).horizon == 5


def test_what_cannot_be_saved_says_why(panel, tmp_path):
    with pytest.raises(InputError, match="not fitted"):
        Ridge().save(tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        Ridge(features=FEATURES).fit(panel).save(tmp_path / "file")


def test_paths_are_checked_and_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    model = Ridge(features=["returns"]).fit(qg.datasets.simulate(symbols=5, days=60))
    model.save("~/saved")
    assert load("~/saved").fitted and load(tmp_path / "saved" / "model.json").fitted
    for call in (model.save, load, qg.Study):
        with pytest.raises(InputError, match="must be a path, not None"):
            call(None)
    with pytest.raises(InputError, match="themselves, not 'my_function'"):
        load("~/saved", code="my_function")


def test_a_notebook_shows_the_settings_or_the_fit_and_text_stays_text(panel):
    model = Ridge(features={"<b>": "signal"}, horizon=2)
    unfitted, fitted = model._repr_html_(), model.fit(panel)._repr_html_()
    assert all(text in unfitted for text in ("Not fitted", "horizon", "penalty", "&lt;b&gt;"))
    assert all(text in fitted for text in (f"{panel.dates[-1]:%Y-%m-%d}</b></td>", "Validation RankIC", "&lt;b&gt;"))
    assert "Not fitted" not in fitted
