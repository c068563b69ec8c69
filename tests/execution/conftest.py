import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from scripts.harness import AUTOML, ISOLATED, namespaces_work, path_with, scratch_environment

PENGUINS = ("penguins", "--target", "species", "--folds", "2")
ROOT = Path(__file__).parents[2]
collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]


def pytest_configure(config):
    config.addinivalue_line("markers", "ray: `make test-ray` runs it on the oldest and newest Ray")


@pytest.fixture
def temporary():
    """A TMPDIR that is short enough for Ray to use."""
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def environment(tmp_path, temporary):
    return scratch_environment(tmp_path / "home") | {"TMPDIR": str(temporary)}


@pytest.fixture
def start(tmp_path, environment):
    """Starts the command in tmp_path, in a process group of its own as a shell would."""
    started = []

    def start(*arguments, **variables):
        process = subprocess.Popen(
            [AUTOML, *map(str, arguments)],
            cwd=tmp_path,
            env=environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def sweep(start):
    """Starts a sweep of the penguins, into tmp_path / "run"."""
    return lambda *options, **variables: start(
        "sweep", *PENGUINS, "--out", "run", *options, **variables
    )


@pytest.fixture
def namespaces():
    if not namespaces_work():
        pytest.skip("needs the right to make network namespaces, and unshare, nsenter and ip")


@pytest.fixture
def isolated(namespaces, tmp_path, environment):
    """Runs Python in tmp_path, with an interface but no route out, after a shell's `setup`."""

    def isolated(program, setup="true"):
        (tmp_path / "program.py").write_text(program)
        network = (
            "ip link set lo up; ip link add one type veth peer name two; "
            "ip address add 10.77.0.1/24 dev one; ip link set one up; ip link set two up"
        )
        result = subprocess.run(
            [*ISOLATED, "sh", "-ec", f'{network}; {setup}; "$0" program.py', sys.executable],
            cwd=tmp_path,
            env=environment | {"PYTHONPATH": path_with(ROOT)},
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    return isolated
