"""Refuses tables that are too large, before they exhaust the machine."""

from pathlib import Path

import psutil

from automl.errors import DataError

MOST_COLUMNS = 20_000
MOST_ROWS = 1_000_000_000
MOST_ROW_BYTES = 16 * 2**20


def available_memory() -> int:
    """Bytes that this process may still take, also inside a container."""
    available = psutil.virtual_memory().available
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (text := limit.read_text().strip()).isdigit():
        return min(available, int(text) - psutil.Process().memory_info().rss)
    return available


def check_memory(needed: float, what: str) -> None:
    if needed > 2**24 and needed > (available := available_memory()):
        raise DataError(
            f"{what} needs at least {needed / 2**30:,.1f} GiB of memory, and "
            f"{available / 2**30:,.1f} GiB is free. Use fewer rows or columns, or a larger machine."
        )


def check_shape(rows: int, columns: int, what: str) -> None:
    for count, most, unit in ((columns, MOST_COLUMNS, "columns"), (rows, MOST_ROWS, "rows")):
        if count > most:
            raise DataError(f"{what} has {count:,} {unit}; the limit is {most:,}.")
