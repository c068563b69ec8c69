"""Applies a function to a stream of pieces on a Ray cluster, keeping their order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from automl.errors import AutoMLError, SearchError
from automl.search.engine import check_reachable
from automl.search.environment import ray_environment

# Each piece in flight is held in this machine's memory too.
_MOST_IN_FLIGHT = 64
_loaded: dict[str, Callable[[Any], Any]] = {}


def map_on_ray(
    function: Callable[[Any], Any], pieces: Iterable[Any], address: str
) -> Iterator[Any]:
    check_reachable(address)
    with ray_environment(embedded=False):
        import ray

        from automl.search.tune import connection

        try:
            with connection.quiet_logs(), connection.attached(address):
                shared, task = ray.put(function), ray.remote(_apply)
                waiting: deque[Any] = deque()
                for piece in pieces:
                    # In a list, or Ray would unpack the model anew for every piece.
                    waiting.append(task.remote([shared], piece))
                    cpus = ray.cluster_resources().get("CPU", 0)  # a cluster may grow
                    while len(waiting) > min(cpus + 1, _MOST_IN_FLIGHT):
                        yield _result(ray.get(waiting.popleft()))
                while waiting:
                    yield _result(ray.get(waiting.popleft()))
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1][:300]
            raise SearchError(f"Ray failed: {cause}") from error


def _apply(shared: list[Any], piece: Any) -> Any:
    import ray

    if (key := shared[0].hex()) not in _loaded:
        _loaded.clear()
        _loaded[key] = ray.get(shared[0])
    try:
        return _loaded[key](piece)
    except AutoMLError as error:
        return error  # raised, it would come back wrapped in a traceback


def _result(value: Any) -> Any:
    if isinstance(value, AutoMLError):
        raise value
    return value
