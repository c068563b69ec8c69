"""The running process: its clock, signals, warning filters and thread limits."""

import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController


@dataclass
class Clock:
    """`reserve` is the time kept back for what follows the search."""

    started: float
    budget: float | None
    reserve: float = 0.0
    now: Callable[[], float] = time.monotonic
    # For timing work that will later run alone, while trials still compete with it.
    cpu_time: Callable[[], float] = time.thread_time

    def elapsed(self) -> float:
        return self.now() - self.started

    def left(self) -> float:
        """Seconds until the budget ends."""
        return math.inf if self.budget is None else self.budget - self.elapsed()

    def search_left(self) -> float:
        return self.left() - self.reserve


_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def on_interrupt(stop: Callable[[], None]) -> Iterator[None]:
    """The first signal calls `stop`; a second one has its usual effect."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {number: signal.getsignal(number) or signal.SIG_DFL for number in _SIGNALS}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def handle(number: int, frame: object) -> None:
        restore()
        stop()

    for number in _SIGNALS:
        signal.signal(number, handle)
    try:
        yield
    finally:
        restore()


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
def limited_threads(pools: ThreadpoolController, count: int) -> Iterator[None]:
    """OpenMP's limit belongs to the calling thread, and BLAS's to the whole process."""
    blas, openmp = pools.select(user_api="blas"), pools.select(user_api="openmp")
    with (
        openmp.limit(limits=count),
        _blas.changed(lambda: _blas.changes.enter_context(blas.limit(limits=count))),
    ):
        yield
