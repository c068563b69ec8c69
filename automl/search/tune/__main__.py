"""The process that hosts Ray for one sweep. It runs until that sweep kills it, or dies."""

import os
import sys
from pathlib import Path

from automl.errors import AutoMLError
from automl.search.tune import connection, driver, embedded, nodes
from automl.search.tune.link import Link


def main() -> None:
    link = Link()
    launch = link.launch
    folder = Path(launch.folder)
    forking = not launch.address and embedded.start_fork_server(launch, link.channel)
    link.listen()
    # Ray puts its working folder first on every worker's import path.
    os.chdir(folder)
    try:
        if launch.address:
            connection.connect(launch.address, launch.runtime_env)
        else:
            embedded.start(launch.cpus, folder, forking)
        parcel, most, threads = link.receive()
        if launch.address:
            nodes.check_all(parcel.packages)
    except AutoMLError as error:
        link.send(str(error))
        link.wait_for_end()
    feed = driver.Feed(link, parcel, most, threads)
    del parcel
    link.send(feed.capacity)
    driver.run(feed, folder)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        # The sweep shows the last line. Ray's handlers would hold up a normal exit.
        print(f"\n{type(error).__name__}: {' '.join(str(error).split())}", file=sys.stderr)
        sys.stderr.flush()
        os._exit(1)
