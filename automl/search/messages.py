"""What passes between a sweep and the process that hosts Ray for it."""

import pickle
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Literal

# Why a trial brought no outcome. One that was `lost` went down with its node, or never began.
Fault = Literal["lost", "crashed", "memory", "hung"]


@dataclass(frozen=True)
class Launch:
    """Which Ray to use: the one at `address`, or else a private one with `cpus`."""

    cpus: int
    address: str | None = None
    runtime_env: dict[str, Any] | None = None
    preload: tuple[str, ...] = ()  # modules that every worker will need
    folder: str = ""  # for Ray's files, and deleted afterwards


@dataclass(frozen=True)
class Order:
    """A trial, closed to everyone but the worker: opening it may import the user's code."""

    name: str
    trial: bytes
    seconds: float  # after this long it is killed
    each_fit: bool  # whether that time starts anew with every fold


class Channel:
    """Pickles, over the pipes between two processes of one user."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self.incoming, self.outgoing = incoming, outgoing

    def send(self, message: Any) -> None:
        pickle.dump(message, self.outgoing, protocol=5)
        self.outgoing.flush()

    def receive(self) -> Any:
        try:
            return pickle.load(self.incoming)
        except pickle.UnpicklingError as error:  # the sender died in mid-message
            raise EOFError from error

    def close(self) -> None:
        for pipe in (self.outgoing, self.incoming):
            with suppress(OSError):
                pipe.close()
