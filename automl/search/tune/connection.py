"""Joins a Ray that is running."""

import gc
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray._private import services

from automl.errors import SearchError


@contextmanager
def quiet_logs() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.air", "ray.train")]
    with ExitStack() as stack:
        for logger in loggers:
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def connect(address: str | None, runtime_env: dict[str, Any] | None = None) -> None:
    if not services.find_node_ids():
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


@contextmanager
def attached(address: str | None) -> Iterator[None]:
    """A Ray that the caller started stays up; a connection made here is closed."""
    if ray.is_initialized():
        yield
        return
    connect(address)
    try:
        yield
    finally:
        # If another thread collects an ObjectRef in mid-shutdown, Ray ends the whole process.
        collecting = gc.isenabled()
        gc.disable()
        try:
            ray.shutdown()
        finally:
            if collecting:
                gc.enable()
