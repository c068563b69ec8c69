"""The child process that runs Ray Tune: its environment, its messages and its end.

In a process of its own, Ray starts while the table is being read, shares no interpreter lock with
the search, cannot take the sweep down with it, and can be ended at the deadline with one signal.
"""

import os
import pickle
import secrets
import shutil
import site
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import psutil

# Why a trial brought no result. One that was `lost` went down with its node.
Fault = Literal["unstarted", "lost", "crashed", "memory", "hung"]

RAY_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would upload the working folder and start every worker through uv.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # One short try, where Ray would spend minutes on an address that is not a cluster's.
    "RAY_gcs_server_port_wait_time_s": "1",
    "RAY_py_gcs_connect_timeout_s": "5",
}
_TUNE_VARIABLES = {
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    # The journal is the record. Tune's own snapshots would cost more with every trial.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
    # Each trial sets its own thread count; idle BLAS threads would only slow the imports.
    "OPENBLAS_NUM_THREADS": "1",
}
_PRIVATE_RAY_VARIABLES = {
    # Despite its name, on every system this keeps Ray on loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    # With a small /dev/shm, keep shared data in the temporary folder instead of refusing.
    "RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE": "1",
    # At Ray's usual low priority, any other busy program would starve the trials.
    "RAY_worker_niceness": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    # Tune cannot use the idle workers that Ray would start in advance.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
# These would tie a private Ray to someone's cluster, or cut its start short.
_NOT_FOR_PRIVATE_RAY = (
    "RAY_ADDRESS",
    "RAY_REDIS_ADDRESS",
    "RAY_JOB_CONFIG_JSON_ENV_VAR",
    "RAY_RUNTIME_ENV_HOOK",
    "RAY_gcs_server_port_wait_time_s",
    "RAY_py_gcs_connect_timeout_s",
)
# Ray adds about 80 characters to its folder for sockets, whose paths end at 103.
_MAX_TEMPORARY_PATH = 18
_DYING_SECONDS = 0.5


@dataclass(repr=False)
class PickledTrial:
    """A trial on its way to a worker, which alone unpickles it: that may import the user's code."""

    name: str
    config: dict[str, Any]  # the family and its hyperparameters, as plain data for Tune
    trial: bytes
    timeout: float  # seconds after which the worker ends itself
    per_fit: bool  # whether that time starts anew with every fold

    def __deepcopy__(self, memo: object) -> PickledTrial:
        return self  # Tune copies a trial's config several times

    def __repr__(self) -> str:
        return self.name


@dataclass
class Channel:
    """Sends pickles over the pipes between two processes of one user."""

    incoming: IO[bytes]
    outgoing: IO[bytes]

    def send(self, *message: Any) -> None:
        pickle.dump(message, self.outgoing, protocol=5)
        self.outgoing.flush()

    def receive(self) -> Any:
        try:
            return pickle.load(self.incoming)
        except pickle.UnpicklingError as error:  # the sender died in mid-message
            raise EOFError from error


class TuneProcess(Channel):
    """The running child. It joins the Ray at `address`, or else starts one with `cpus`."""

    def __init__(self, cpus: int, address: str | None, runtime_env: dict[str, Any] | None) -> None:
        parent = tempfile.gettempdir()
        if len(parent.encode()) > _MAX_TEMPORARY_PATH and Path("/tmp").is_dir():
            parent = "/tmp"
        # Ray makes its own folder writable by all, so that goes inside one of mode 0700.
        self.folder = Path(tempfile.mkdtemp(prefix="aml", dir=parent))
        self.log = self.folder / "tune.log"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "automl.execution.tune_process", self.folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=_environment(None if address else self.folder),
                # Out of reach of a terminal's Ctrl-C, which is the sweep's to handle.
                start_new_session=True,
            )
        assert self.process.stdout and self.process.stdin
        super().__init__(self.process.stdout, self.process.stdin)
        self.send(cpus, address, runtime_env, str(Path("~").expanduser()))

    def last_error(self) -> str:
        with suppress(OSError):
            if lines := self.log.read_text(errors="replace").strip().splitlines():
                # Ray calls the head's server GCS.
                lost = "Failed to connect to GCS within" in lines[-1]
                return "Ray's head stopped answering" if lost else lines[-1][:300]
        return "its process ended"

    def kill(self) -> None:
        """Tune's own stop can take 15 s, and a cluster frees whatever a dead driver held."""
        clean_up(self.process.pid, self.folder)
        self.process.wait()
        for pipe in (self.outgoing, self.incoming):
            with suppress(OSError):
                pipe.close()


def _environment(private_folder: Path | None) -> dict[str, str]:
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    variables = os.environ | RAY_VARIABLES | _TUNE_VARIABLES | {"PYTHONPATH": path}
    if private_folder is None:
        # Tune would hand these to every node of the cluster.
        return {name: value for name, value in variables.items() if not name.startswith("AWS_")}
    # Unless its home has this file, Ray asks cloud metadata addresses where it is running.
    (private_folder / "ray_bootstrap_config.yaml").write_text("{}")
    variables |= dict.fromkeys(("HOME", "USERPROFILE", "RAY_TMPDIR"), str(private_folder))
    variables |= {"PYTHONUSERBASE": site.getuserbase(), "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    variables |= _PRIVATE_RAY_VARIABLES
    return {name: value for name, value in variables.items() if name not in _NOT_FOR_PRIVATE_RAY}


def restore_home(home: str) -> None:
    """Give a user's code the real home folder back, once a private Ray has started."""
    os.environ["USERPROFILE" if sys.platform == "win32" else "HOME"] = home


def clean_up(leader: int, folder: Path) -> None:
    """Kill the process `leader` and all that it started, the caller aside, and delete `folder`."""
    deadline = time.monotonic() + _DYING_SECONDS
    # Again and again, since one may start another before it dies.
    while alive := _started_by(leader):
        for process in alive:
            with suppress(psutil.Error):
                process.kill()
        if time.monotonic() > deadline:
            break
        time.sleep(0.005)
    shutil.rmtree(folder, ignore_errors=True)


def _started_by(leader: int) -> list[psutil.Process]:
    pids, alive = {leader}, []
    with suppress(psutil.Error):
        pids |= {process.pid for process in psutil.Process(leader).children(recursive=True)}
    for pid in set(psutil.pids()) - {os.getpid()}:
        with suppress(psutil.Error, OSError):
            # An orphan is no longer a descendant, but it stays in the session.
            ours = pid in pids or (sys.platform != "win32" and os.getsid(pid) == leader)
            if ours and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


if __name__ == "__main__":  # what the child turns into when its sweep has been killed
    clean_up(os.getpid(), Path(sys.argv[1]))
