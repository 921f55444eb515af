"""The one way to run work side by side: an ordered map over threads, or over the workers of a Dask cluster."""

# ruff: noqa: F401 (no __all__, since none of this is public)
from quantgen.parallel.connection import connected, connected_client
from quantgen.parallel.executors import Executor, Mapper, check_executor, mapper
from quantgen.parallel.threads import NUMPY_AT_ONCE, imap, map, on_cluster, thread_count
