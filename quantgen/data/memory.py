"""Whether a panel fits in memory."""

from pathlib import Path

from quantgen.errors import DataError

_ALWAYS_FITS = 200e6
_WORKING_ARRAYS = 4
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def bytes_to_load(dates: int, symbols: int, fields: int) -> int:
    """What a dense panel of this shape takes, with the arrays that check it."""
    return 8 * dates * symbols * (fields + _WORKING_ARRAYS)


def fits_with_room(dates: int, symbols: int, fields: int) -> bool:
    """Whether loading such a panel leaves half of the free memory to work in."""
    return 2 * bytes_to_load(dates, symbols, fields) <= available_bytes()


def check_fits(dates: int, symbols: int, fields: int) -> None:
    """Raise, with the size needed, if a dense panel of this shape and the arrays that check it exceed free memory."""
    needed = bytes_to_load(dates, symbols, fields)
    if needed > _ALWAYS_FITS and needed > (free := available_bytes()):
        raise DataError(
            f"A panel of {dates:,} dates x {symbols:,} symbols x {fields} field{'s' * (fields > 1)} needs "
            f"{needed / 1e9:,.1f} GB to load, and {free / 1e9:,.1f} GB is free. Load fewer symbols, dates or columns; "
            "if these are trades or quotes, each at its own time, make bars of them first. qg.data.open_store opens "
            "a store of any size."
        )


def available_bytes() -> int:
    """Memory that is free on the machine, or the limit of the container if that is less."""
    import psutil

    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.is_file()]
    return min([psutil.virtual_memory().available, *(int(limit) for limit in limits if limit.isdecimal())])
