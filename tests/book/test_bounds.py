import os
import subprocess
import sys
from pathlib import Path


def test_the_properties_hold_with_bounds_checks_on(request, tmp_path):
    # A cache of its own, since numba's does not tell checked code from unchecked.
    cache = request.config.cache.mkdir("checked-kernels") if hasattr(request.config, "cache") else tmp_path
    # The checks are written before the code is optimised, which takes longer than these tests would gain by it.
    checked = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(cache)}
    tests = [Path(__file__).parent / name for name in ("test_replay_properties.py", "execution/test_properties.py")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'run'}", *tests]
    run = subprocess.run(command, env=checked, cwd=request.config.rootpath, capture_output=True, text=True)
    assert run.returncode == 0 and "skipped" not in run.stdout, run.stdout + run.stderr
