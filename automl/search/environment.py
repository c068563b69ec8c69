"""The environment variables that Ray reads, set for one sweep and then put back."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the working folder and start every worker through uv.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # The journal is the record; Tune's own logs and snapshots would only cost time.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner at any verbosity
}
_EMBEDDED = {
    # Despite its name, on every system this keeps Ray on loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
}


@contextmanager
def ray_environment(embedded: bool) -> Iterator[None]:
    """Enter before Ray is imported."""
    changes = dict(_ALWAYS)
    if embedded:
        # A token of its own keeps other users out, and spares the home folder Ray's token file.
        changes |= _EMBEDDED | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
