import os
from pathlib import Path

import pytest
from hypothesis import settings

# Seeded and quick; no deadline, since a first call compiles.
settings.register_profile("quantgen", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quantgen")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real market data, which cannot be shipped with the project."""
    folder = os.environ.get("QUANTGEN_DATA")
    if not folder:
        pytest.skip("set QUANTGEN_DATA to a folder of real market data")
    return Path(folder)
