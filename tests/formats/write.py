"""Write the samples that today's format versions lack: `python -m tests.formats.write`. None is ever written again."""

import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

from tests.formats.catalogue import FORMATS, SAMPLES, opened, version_of


def write_sample(form, place):
    with tempfile.TemporaryDirectory() as scratch:
        (written := Path(scratch, "written")).mkdir()
        with chdir(written):
            form.write()
        for lock in written.rglob("*.lock"):
            lock.unlink()
        expected = opened(form, shutil.copytree(written, Path(scratch, "opened")))
        (written / "expected.json").write_text(json.dumps(expected) + "\n")
        shutil.copytree(written, place)


if __name__ == "__main__":
    for name, form in FORMATS.items():
        if not (place := SAMPLES / name / version_of(form)).exists():
            write_sample(form, place)
            print(f"Wrote {name} {place.name}")
