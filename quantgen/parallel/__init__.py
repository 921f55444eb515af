"""The one way to run work side by side: an ordered map over threads, or over the workers of a Dask cluster."""

from quantgen.parallel.executors import Executor, Mapper, check_executor, mapper
from quantgen.parallel.threads import imap, map, on_cluster, thread_count

__all__ = ["Executor", "Mapper", "check_executor", "imap", "map", "mapper", "on_cluster", "thread_count"]
