"""Joins a running Ray cluster, checks its nodes, and predicts in batches on it."""

import gc
import logging
import os
import socket
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import psutil

from automl.errors import AutoMLError, SearchError, SettingsError
from automl.execution.process import RAY_VARIABLES

_CONNECT_SECONDS = 3
# A node that is slower to answer is checked by its workers, as one that joins later is.
_ANSWER_SECONDS = 10
# Each batch in flight is held in this machine's memory too.
_MAX_IN_FLIGHT = 64
_loaded: dict[str, Callable[[Any], Any]] = {}


def last_line(error: object) -> str:
    return (str(error).strip() or repr(error)).splitlines()[-1][:300]


def check_reachable(address: str) -> None:
    """Refuse an address where nothing listens. Ray itself would go on trying for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not (host and port.isdecimal() and int(port) < 2**16):
        raise SettingsError(
            "--address takes host:port or auto. From outside the cluster, use `ray job submit`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SearchError(f"No Ray cluster answers at {address}: {cause}.") from error


def connect(address: str, runtime_env: dict[str, Any] | None = None) -> None:
    """`ray.init` for a running cluster, with errors that say what to do."""
    import ray

    if not any(
        str(each.info["name"]).startswith("raylet") for each in psutil.process_iter(["name"])
    ):
        # Ray would look for one for a minute.
        raise SearchError(
            "No Ray node runs on this machine. Run the command on a node of the cluster, "
            "join it with `ray start --address ADDRESS --num-cpus 0`, or use `ray job submit`."
        )
    try:
        ray.init(
            address=address,
            runtime_env=runtime_env or None,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
        )
    except ray.exceptions.AuthenticationError as error:
        raise SearchError(
            f"The Ray cluster at {address} needs its token. "
            "Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN as on its head."
        ) from error
    except (ConnectionError, RuntimeError, ValueError) as error:
        cause = " ".join(str(error).split())[:400]
        raise SearchError(f"Cannot use the Ray cluster at {address}. {cause}") from error


def check_nodes(differences: Callable[[], str]) -> None:
    """Refuse the cluster if `differences` finds any on a node that has CPUs."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    check, answers = ray.remote(num_cpus=0, max_retries=0)(differences), {}
    for node in ray.nodes():
        if node["Alive"] and node["Resources"].get("CPU"):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            answers[check.options(scheduling_strategy=there).remote()] = node["NodeManagerAddress"]
    for answer in ray.wait(list(answers), num_returns=len(answers), timeout=_ANSWER_SECONDS)[0]:
        try:
            found = ray.get(answer)
        except ray.exceptions.RuntimeEnvSetupError as error:
            found = f"cannot set up the runtime environment ({last_line(error)})"
        except ray.exceptions.RayError:
            continue  # it has just left
        if found:
            raise SearchError(
                f"The node {answers[answer]} {found}. "
                "Install the same packages on every node as here."
            )


def map_on_ray(
    function: Callable[[Any], Any], batches: Iterable[Any], address: str
) -> Iterator[Any]:
    """Apply `function` to each batch on the cluster at `address`, keeping their order."""
    check_reachable(address)
    with _connected(address) as ray:
        shared, task = ray.put(function), ray.remote(_apply)
        waiting: deque[Any] = deque()
        for batch in batches:
            # In a list, or Ray would unpack the model anew for every batch.
            waiting.append(task.remote([shared], batch))
            cpus = ray.cluster_resources().get("CPU", 0)  # a cluster may grow
            while len(waiting) > min(cpus + 1, _MAX_IN_FLIGHT):
                yield _result(ray.get(waiting.popleft()))
        while waiting:
            yield _result(ray.get(waiting.popleft()))


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """The `ray` module, connected. The caller's own Ray, variables and log level are kept."""
    with ExitStack() as stack:
        for name in (*RAY_VARIABLES, "PYTHONBREAKPOINT"):  # connecting sets the last one
            stack.callback(_set_variable, name, os.environ.get(name))
        os.environ.update(RAY_VARIABLES)
        import ray

        logger = logging.getLogger("ray")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        if not ray.is_initialized():
            connect(address)
            # If another thread collects an ObjectRef in mid-shutdown, Ray ends the whole process.
            if gc.isenabled():
                stack.callback(gc.enable)
            stack.callback(ray.shutdown)
            stack.callback(gc.disable)
        try:
            yield ray
        except ray.exceptions.RayError as error:
            raise SearchError(f"Ray failed: {last_line(error)}") from error


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def _apply(shared: list[Any], batch: Any) -> Any:
    import ray

    if (key := shared[0].hex()) not in _loaded:
        _loaded.clear()
        _loaded[key] = ray.get(shared[0])
    try:
        return _loaded[key](batch)
    except AutoMLError as error:
        return error  # raised, it would come back wrapped in a traceback


def _result(value: Any) -> Any:
    if isinstance(value, AutoMLError):
        raise value
    return value
