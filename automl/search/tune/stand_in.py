"""What an embedded raylet starts in place of an agent or a worker. It imports next to nothing.

With a socket and a worker's command, it asks the fork server for that worker. Otherwise it only
stays alive, since a raylet ends when an agent does.
"""

import os
import sys
import time


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("--"):
        raylet = os.getppid()
        while os.getppid() == raylet:
            time.sleep(0.5)
        return

    import json
    import socket

    with socket.socket(socket.AF_UNIX) as server:
        server.connect(sys.argv[1])
        server.sendall(json.dumps([sys.argv[2:], dict(os.environ)]).encode() + b"\n")
        server.recv(1)


if __name__ == "__main__":
    main()
