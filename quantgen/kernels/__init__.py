"""Numba loops on bare arrays of dates x symbols. Internal: callers check inputs before they get here."""
