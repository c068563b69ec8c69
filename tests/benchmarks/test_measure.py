import subprocess
import sys

import pytest

from benchmarks import measure


def test_peak_memory_includes_child_processes():
    child = "import time; block = b'x' * 200_000_000; time.sleep(1)"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    assert 200e6 < measure.usage([sys.executable, "-c", parent]).peak_bytes < 300e6


@pytest.mark.parametrize("run", [measure.wall_seconds, measure.usage])
def test_a_failed_command_gives_no_figure(run):
    with pytest.raises(subprocess.CalledProcessError):
        run([sys.executable, "-c", "raise SystemExit(3)"])
