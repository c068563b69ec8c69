"""The environment variables that Ray reads."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the working folder and start every worker through uv.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}
_EMBEDDED = {
    # Despite its name, on every system this keeps Ray on loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    # At Ray's usual low priority, any other busy program would starve the trials.
    "RAY_worker_niceness": "0",
    # With a small /dev/shm, keep shared data in the temporary folder instead of refusing.
    "RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE": "1",
    # The agents' stand-ins end when this pipe from the raylet closes.
    "RAY_enable_pipe_based_agent_to_parent_health_check": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_AUTH_MODE": "token",
}
_ATTACHED = {
    # One short try, where Ray would spend minutes on an address that is not a cluster's.
    "RAY_gcs_server_port_wait_time_s": "1",
    "RAY_py_gcs_connect_timeout_s": "5",
}


def ray_variables(embedded: bool) -> dict[str, str]:
    if not embedded:
        return _ALWAYS | _ATTACHED
    # A token of its own keeps other users out, and spares the home folder Ray's token file.
    return _ALWAYS | _EMBEDDED | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}


@contextmanager
def ray_environment(embedded: bool) -> Iterator[None]:
    """For using Ray in this process: enter before it is imported."""
    changes = ray_variables(embedded)
    # Connecting sets the last one.
    before = {name: os.environ.get(name) for name in (*changes, "PYTHONBREAKPOINT")}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
