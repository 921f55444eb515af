"""What an earlier release stored still opens, and gives what it gave then. See docs/reference/formats.md."""

import json
import re
import shutil
import sqlite3
import zipfile
from contextlib import chdir, closing
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import quantgen as qg
from quantgen.errors import DataError
from quantgen.models.codec import CLASSES
from tests.formats.catalogue import FORMATS, SAMPLES, declared_versions, opened, version_of
from tests.formats.models import MODELS

STORED = sorted(path.parent.relative_to(SAMPLES).as_posix() for path in SAMPLES.glob("*/*/expected.json"))


def assert_holds(found, expected, where=""):
    """All that was expected is there. A dict may have gained keys."""
    if isinstance(expected, dict):
        assert expected.keys() <= found.keys(), where
        for name in expected:
            assert_holds(found[name], expected[name], f"{where}/{name}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        assert_holds(dict(enumerate(found)), dict(enumerate(expected)), where)
    else:
        assert found == (pytest.approx(expected, rel=1e-4, abs=1e-5) if isinstance(expected, float) else expected), (
            where
        )


def mark_as_newer(path):
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA user_version = 99")
    elif path.suffix == ".safetensors":
        with safe_open(path, "np") as file:
            marks = file.metadata() | {"version": "99"}
        save_file({name: array.copy() for name, array in load_file(path).items()}, path, marks)
    elif path.suffix == ".parquet":
        table = pq.read_table(path)
        marks = {name: re.sub(rb"version \d+", b"version 99", mark) for name, mark in table.schema.metadata.items()}
        pq.write_table(table.replace_schema_metadata(marks), path)
    else:
        path.write_bytes(re.sub(rb'"version": \d+', b'"version": 99', path.read_bytes(), count=1))


@pytest.mark.parametrize("sample", STORED)
def test_a_sample_gives_what_it_gave_when_it_was_written(sample, tmp_path):
    form, expected = FORMATS[sample.split("/")[0]], json.loads((SAMPLES / sample / "expected.json").read_text())
    if sample == "trading-day/1":  # the ids that it stores stand, and those of later orders are shorter
        del expected["next"]["id"]
    assert_holds(opened(form, shutil.copytree(SAMPLES / sample, tmp_path / "sample")), expected)


@pytest.mark.parametrize("name", [name for name, form in FORMATS.items() if not form.marked])
def test_todays_output_holds_all_that_its_versions_sample_does(name, tmp_path):
    form = FORMATS[name]
    with chdir(tmp_path):
        form.write()
    assert_holds(opened(form, tmp_path), opened(form, SAMPLES / name / version_of(form)))


@pytest.mark.parametrize(
    ("name", "pattern"), [(name, pattern) for name, form in FORMATS.items() for pattern in form.marked]
)
def test_a_newer_version_is_refused(name, pattern, tmp_path):
    folder = shutil.copytree(SAMPLES / name / version_of(FORMATS[name]), tmp_path / "sample")
    for path in folder.glob(pattern):
        mark_as_newer(path)
    # A cached fold is fitted again, with a warning.
    kind = qg.QuantgenWarning if name == "walk-forward-cache" else DataError
    with pytest.raises(kind, match="format version 99.*Upgrade"):
        opened(FORMATS[name], folder)


def test_every_format_and_model_has_a_sample_of_its_current_version():
    assert {each for form in FORMATS.values() for each in form.declared} == declared_versions().keys()
    assert MODELS.keys() == CLASSES.keys() - {"Labels", "Training"}
    lacking = {f"{name}/{version_of(form)}" for name, form in FORMATS.items()} - set(STORED)
    assert not lacking, "Run: python -m tests.formats.write"


def test_the_docs_give_each_formats_version():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "formats.md").read_text(encoding="utf-8")
    listed = dict(re.findall(r"^\| `([a-z-]+?)(?:-\*)?` \| ([\d-]+) \|", page, re.MULTILINE))
    assert listed == {re.sub("^model-.*", "model", name): version_of(form) for name, form in FORMATS.items()}


def test_samples_name_no_place_on_a_machine():
    for path in (path for path in SAMPLES.rglob("*") if path.is_file()):
        contents = [path.read_bytes()]
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                contents += map(archive.read, archive.namelist())
        assert not re.search(rb"/(tmp|home|root|Users|var|work)/|[A-Z]:\\\\Users", b"".join(contents)), path
