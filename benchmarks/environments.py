"""A virtual environment per peer, built on first use from its pinned requirements."""

import subprocess
import sys
from pathlib import Path

REQUIREMENTS = Path(__file__).parent / "peers"
PEERS_PYTHON = "python3.11"  # the one that their requirements are pinned for


def python_of(name: str | None, folder: Path) -> str:
    """The interpreter of the named environment; this one if there is no name."""
    if name is None:
        return sys.executable
    home = folder / name
    python = str(home / "bin" / "python")
    wanted, installed = REQUIREMENTS / f"{name}.txt", home / "installed.txt"
    if not installed.exists() or installed.read_bytes() != wanted.read_bytes():
        print(f"Installing {name} in {home}", file=sys.stderr)
        subprocess.run([PEERS_PYTHON, "-m", "venv", "--clear", home], check=True)
        # The lists are complete, and leave out packages that are declared but never used.
        install = [python, "-m", "pip", "install", "--quiet", "--no-deps", "-r", str(wanted)]
        subprocess.run(install, check=True)
        installed.write_bytes(wanted.read_bytes())
    return python
