"""The memory that this machine has, and the refusal of tables that would exhaust it."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from automl.errors import DataError, SettingsError

MAX_COLUMNS = 20_000
MAX_ROWS = 1_000_000_000
MAX_ROW_BYTES = 16 * 2**20
_SHARE_FOR_TRIALS = 0.85
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def total_memory() -> int:
    """The bytes of this machine, or the limit of its container if that is less."""
    total = psutil.virtual_memory().total
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            total = min(total, int(Path(path).read_text()))
    return total


def available_memory() -> int:
    """Bytes that this process may still take, also inside a container."""
    left = total_memory() - psutil.Process().memory_info().rss
    return min(psutil.virtual_memory().available, left)


def trial_memory() -> float:
    """The bytes that this machine's trials may take together."""
    if not (written := os.environ.get("AUTOML_MEMORY_GB")):
        return total_memory() * _SHARE_FOR_TRIALS
    with suppress(ValueError):
        if float(written) > 0:
            return float(written) * 2**30
    raise SettingsError(f"AUTOML_MEMORY_GB must be a number of gigabytes, not {written!r}.")


def check_memory(needed: float, what: str) -> None:
    if needed > 2**24 and needed > (available := available_memory()):
        raise DataError(
            f"{what} needs at least {needed / 2**30:,.1f} GiB of memory, and "
            f"{available / 2**30:,.1f} GiB is free. Use fewer rows or columns, or a larger machine."
        )


def check_shape(rows: int, columns: int, what: str) -> None:
    for count, limit, unit in ((columns, MAX_COLUMNS, "columns"), (rows, MAX_ROWS, "rows")):
        if count > limit:
            raise DataError(f"{what} has {count:,} {unit}; the limit is {limit:,}.")
