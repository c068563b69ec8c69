"""Starts a private Ray with only the two servers that a sweep needs, and forks its workers.

Ray would also start five helper programs, and import every library again for each worker. This
module changes Ray's internals for good, which is safe only in the process that hosts it.
"""

import gc
import importlib
import json
import logging
import os
import runpy
import signal
import socket
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import ray
from ray._private import node, services, utils

from automl.search.messages import Channel, Launch
from automl.search.trial import thread_pools
from automl.search.tune import stand_in

_raylet = importlib.import_module("ray._raylet")  # its type stubs lack what is used here
# The API server asks cloud metadata addresses where it runs. The others only cost start-up time.
UNWANTED_PROCESSES = ("start_api_server", "start_monitor", "start_log_monitor")
AGENT_FLAGS = ("--dashboard_agent_command", "--runtime_env_agent_command")
# The raylet waits for its agents to announce these. Ray itself writes -1 for a port not in use.
AGENT_PORTS = (
    _raylet.METRICS_AGENT_PORT_NAME,
    _raylet.METRICS_EXPORT_PORT_NAME,
    _raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME,
    _raylet.RUNTIME_ENV_AGENT_PORT_NAME,
)
_SOCKET = "fork"


def start(cpus: int, folder: Path, forking: bool) -> None:
    start_process = services.start_ray_process

    def start_lean(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == "raylet":
            command = _lean_raylet(command, folder / _SOCKET if forking else None)
        return start_process(command, process_type, **options)

    services.start_ray_process = start_lean  # type: ignore[assignment]
    for method in UNWANTED_PROCESSES:
        setattr(node.Node, method, lambda *_, **__: None)
    ray.init(
        address="local",
        num_cpus=cpus,
        num_gpus=0,
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.CRITICAL,
        _temp_dir=str(folder),
        _skip_env_hook=True,
    )


def _lean_raylet(command: list[str], fork_socket: Path | None) -> list[str]:
    flags = dict(word.split("=", 1) for word in command if "=" in word)
    for name in AGENT_PORTS:
        _raylet.persist_port(flags["--session_dir"], flags["--node_id"], name, -1)
    changes = dict.fromkeys(AGENT_FLAGS, subprocess.list2cmdline(stand_in.command("agent")))
    if fork_socket:
        ask = subprocess.list2cmdline(stand_in.command("worker", str(fork_socket)))
        changes["--python_worker_command"] = f"{ask} {flags['--python_worker_command']}"
    names = [word.partition("=")[0] for word in command]
    return [f"{n}={changes[n]}" if n in changes else w for n, w in zip(names, command, strict=True)]


def start_fork_server(launch: Launch, channel: Channel) -> bool:
    """Call before any thread starts. Only on Linux are the learners' libraries safe to fork."""
    if sys.platform != "linux":
        return False
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(Path(launch.folder, _SOCKET)))
        server.listen(socket.SOMAXCONN)
        if os.fork() == 0:
            channel.close()
            _end_after(_serve_forks, server, launch.preload)
    return True


def _end_after(function: Any, *arguments: Any) -> NoReturn:
    """The whole life of a forked process, which also ends with its parent's."""
    try:
        utils.set_kill_on_parent_death_linux()
        function(*arguments)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _serve_forks(server: socket.socket, preload: tuple[str, ...]) -> None:
    thread_pools()
    for module in ("automl.tasks.planning", *preload):
        importlib.import_module(module)
    gc.freeze()  # or each worker's collector would walk, and so copy, all that is imported
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with server.accept()[0] as request:
            if os.fork() == 0:
                server.close()
                _end_after(_become_worker, request)


def _become_worker(request: socket.socket) -> None:
    """The request stays open, so that the stand-in lives exactly as long as this worker."""
    words, variables = json.loads(request.makefile("rb").readline())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # the raylet kills a dead worker's whole group
    os.environ.update(variables)
    np.random.seed()
    # What comes before and after is for Ray's launcher, which sets up runtime environments.
    first = next(i for i, word in enumerate(words) if word.endswith("default_worker.py"))
    sys.argv = [word for word in words[first:] if not word.startswith("--language")]
    runpy.run_path(sys.argv[0], run_name="__main__")
