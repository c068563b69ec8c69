"""Finds the data folders that ship with the package."""

from pathlib import Path
from typing import Literal


def bundled(folder: Literal["datasets", "reports", "search_spaces"]) -> Path:
    """The folder inside an installed wheel, or beside the package in a checkout."""
    package = Path(__file__).parent
    inside = package / folder
    return inside if inside.is_dir() else package.parent / folder
