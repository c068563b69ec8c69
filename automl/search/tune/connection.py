"""Starts a private Ray, or joins one that is running."""

import gc
import logging
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
import ray
from ray._private import node, ray_constants
from ray._raylet import AuthenticationTokenLoader

# Ray adds about 70 characters to its folder for sockets, whose paths end at 103.
_MAX_TEMPORARY_PATH = 18
# The API server asks cloud metadata addresses where it runs. The others only cost start-up time.
_UNWANTED_PROCESSES = ("start_api_server", "start_monitor", "start_log_monitor")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    parent = tempfile.gettempdir()
    if len(parent.encode()) > _MAX_TEMPORARY_PATH and Path("/tmp").is_dir():
        parent = "/tmp"
    with tempfile.TemporaryDirectory(
        prefix="aml", dir=parent, ignore_cleanup_errors=True
    ) as folder:
        yield Path(folder)


@contextmanager
def quiet_logs() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.air", "ray.train")]
    with ExitStack() as stack:
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


@contextmanager
def embedded(cpus: int, folder: Path) -> Iterator[None]:
    """A Ray on loopback only, with nothing left of it afterwards."""
    tokens = AuthenticationTokenLoader.instance()
    with ExitStack() as stack:
        # Ray reads this once, and the caller may have imported it before us.
        stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        for method in _UNWANTED_PROCESSES:
            stack.enter_context(patch.object(node.Node, method, lambda *_, **__: None))
        tokens.reset_cache()
        stack.callback(tokens.reset_cache)
        stack.callback(_shut_down)
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=0,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
            _temp_dir=str(folder),
        )
        yield


def _shut_down() -> None:
    """Ray's own shutdown waits a second for each process that has nothing to save."""
    processes = []
    if (head := ray._private.worker._global_node) is not None:
        for infos in head.all_processes.values():
            for info in infos:
                with suppress(psutil.Error):
                    parent = psutil.Process(info.process.pid)
                    processes += [parent, *parent.children(recursive=True)]
    kill_all = node.Node.kill_all_processes

    def kill_at_once(self: node.Node, **_: object) -> None:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        kill_all(self, check_alive=False, wait=True)

    with patch.object(node.Node, "kill_all_processes", kill_at_once):
        _disconnect()


def _disconnect() -> None:
    # If another thread collects an ObjectRef in mid-shutdown, Ray ends the whole process.
    collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if collecting:
            gc.enable()


@contextmanager
def attached(address: str | None) -> Iterator[None]:
    """A Ray that the caller started stays up; a connection made here is closed."""
    if ray.is_initialized():
        yield
        return
    ray.init(address=address, log_to_driver=False, logging_level=logging.CRITICAL)
    try:
        yield
    finally:
        _disconnect()
