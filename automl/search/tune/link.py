"""The host's end of the pipes to its sweep."""

import os
import queue
import sys
import threading
import time
from typing import Any, NoReturn

from automl.search.host import kill_descendants
from automl.search.messages import Channel, Launch
from automl.search.tune import stand_in


class Link:
    def __init__(self) -> None:
        self.channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
        # Whatever Ray or its children print goes to the log, and they hold no pipe open.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self.launch: Launch = self.channel.receive()
        self.messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.waited = 0.0

    def listen(self) -> None:
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        try:
            while True:
                self.messages.put(self.channel.receive())
        except (EOFError, OSError):
            # The sweep was killed, so nobody else will clear up.
            kill_descendants(os.getpid())
            # This also ends the main thread, which may be starting more of Ray.
            os.execv(sys.executable, stand_in.command("heir", self.launch.folder))

    def receive(self) -> Any:
        return self.messages.get()

    def send(self, message: Any) -> None:
        try:
            self.channel.send(message)
        except BrokenPipeError:
            self.wait_for_end()

    def call(self, method: str, *arguments: Any) -> Any:
        """Call a method of the sweep's `Relay`."""
        started = time.monotonic()
        self.send((method, *arguments))
        answer = self.receive()
        self.waited += time.monotonic() - started
        return answer

    def clock(self) -> float:
        """Stands still while the sweep does, as under Ctrl-Z, so that no trial seems to hang."""
        return time.monotonic() - self.waited

    def wait_for_end(self) -> NoReturn:
        while True:
            self.receive()
