"""The process that hosts Ray for a sweep, as the sweep sees it.

Ray lives in a process of its own, so it starts while the table is still being read, shares no
interpreter lock with the search, cannot take the sweep down with it, and ends with one signal.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from automl.search.environment import ray_variables
from automl.search.messages import Channel, Launch

# Ray adds about 70 characters to its folder for sockets, whose paths end at 103.
_MAX_TEMPORARY_PATH = 18
# These would tie a private Ray to someone's cluster.
_OF_OTHER_CLUSTERS = ("RAY_ADDRESS", "RAY_REDIS_ADDRESS", "RAY_JOB_CONFIG_JSON_ENV_VAR")
_DYING_SECONDS = 0.3


class Host:
    def __init__(self, launch: Launch) -> None:
        self.folder = _scratch_folder()
        self.log = self.folder / "host.log"
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "automl.search.tune"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=_environment(embedded=launch.address is None),
                # Out of reach of a terminal's Ctrl-C, which is the sweep's to handle.
                start_new_session=True,
            )
        assert self.process.stdout and self.process.stdin
        self.channel = Channel(self.process.stdout, self.process.stdin)
        self.channel.send(replace(launch, folder=str(self.folder)))

    def last_words(self) -> str:
        with suppress(OSError):
            if lines := self.log.read_text(errors="replace").strip().splitlines():
                # Ray calls the head's server GCS.
                lost = "Failed to connect to GCS within" in lines[-1]
                return "Ray's head stopped answering" if lost else lines[-1][:300]
        return "its process ended"

    def end(self) -> None:
        """Ray holds nothing worth a gentle shutdown. A cluster frees what a dead driver held."""
        processes = kill_descendants(self.process.pid)
        self.process.kill()
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        deadline = time.monotonic() + _DYING_SECONDS
        while any(map(_is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.005)
        self.channel.close()
        shutil.rmtree(self.folder, ignore_errors=True)


def kill_descendants(pid: int) -> list[psutil.Process]:
    processes = []
    with suppress(psutil.Error):
        processes = psutil.Process(pid).children(recursive=True)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    return processes


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _scratch_folder() -> Path:
    parent = tempfile.gettempdir()
    if len(parent.encode()) > _MAX_TEMPORARY_PATH and Path("/tmp").is_dir():
        parent = "/tmp"
    return Path(tempfile.mkdtemp(prefix="aml", dir=parent))


def _environment(embedded: bool) -> dict[str, str]:
    variables = os.environ | ray_variables(embedded)
    if embedded:
        variables = {name: v for name, v in variables.items() if name not in _OF_OTHER_CLUSTERS}
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    # Each trial sets its own thread count; idle BLAS threads would only slow the imports.
    return variables | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"}
