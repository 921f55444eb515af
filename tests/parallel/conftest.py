import logging

import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="package")
def client(tmp_path_factory):
    """Of a real scheduler and two worker processes on loopback."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL, "memory_limit": None}
    options |= {"scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False}}
    folder = str(tmp_path_factory.mktemp("dask"))
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, local_directory=folder, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
