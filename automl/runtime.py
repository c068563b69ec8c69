"""Changes to process-wide state that are safe when several threads make them at once."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController


class _SharedState:
    """A reference count. The last thread to leave undoes every change, newest first."""

    def __init__(self) -> None:
        self.lock, self.users, self.changes = threading.Lock(), 0, ExitStack()

    @contextmanager
    def changed(self, change: Callable[[], object]) -> Iterator[None]:
        with self.lock:
            change()
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.changes.close()


_filters, _blas = _SharedState(), _SharedState()


class _WhileIgnoring(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _filters.users > 0


class _AnyWarning(Warning, metaclass=_WhileIgnoring):
    """Matches every warning, but only within `ignoring_warnings`. A fit that was abandoned at
    the deadline can put a sweep's filters back afterwards, from a library's `catch_warnings`.
    """


@contextmanager
def ignoring_warnings() -> Iterator[None]:
    """Use this for `warnings.catch_warnings`, which leaves its filters on when threads overlap."""

    def ignore() -> None:
        if not _filters.users:
            _filters.changes.enter_context(warnings.catch_warnings())
        # Each time, since importing a library may have put its own filters in front.
        warnings.simplefilter("ignore", _AnyWarning)

    with _filters.changed(ignore):
        yield


@contextmanager
def limited_threads(pools: "ThreadpoolController", count: int) -> Iterator[None]:
    """OpenMP's limit belongs to the calling thread, and BLAS's to the whole process."""
    blas, openmp = pools.select(user_api="blas"), pools.select(user_api="openmp")
    with (
        openmp.limit(limits=count),
        _blas.changed(lambda: _blas.changes.enter_context(blas.limit(limits=count))),
    ):
        yield
