"""Small programs that stand in for Ray's own. They import next to nothing, to start at once."""

import os
import sys


def agent() -> None:
    """Only stays alive, since a raylet ends when one of its agents does."""
    sys.stdin.read()


def worker() -> None:
    """Asks the fork server, whose socket comes first, to run the command that follows."""
    import json
    import socket

    with socket.socket(socket.AF_UNIX) as server:
        server.connect(sys.argv[2])
        server.sendall(json.dumps([sys.argv[3:], dict(os.environ)]).encode() + b"\n")
        server.recv(1)


def heir() -> None:
    """Takes the place of a host whose sweep was killed, and clears up after it."""
    import shutil
    import signal
    import time

    time.sleep(0.1)  # for Ray's servers to die
    shutil.rmtree(sys.argv[2], ignore_errors=True)
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)


def command(role: str, *arguments: str) -> list[str]:
    return [sys.executable, "-I", "-S", __file__, role, *arguments]


if __name__ == "__main__":
    {"agent": agent, "worker": worker, "heir": heir}[sys.argv[1]]()
