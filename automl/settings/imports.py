"""Imports the functions and estimators that a user names in options."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from automl.errors import SettingsError


def import_named(name: str) -> Any:
    """The object `module:attribute`, from an installed package or the working folder."""
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(f"Cannot import {name!r}: {error}.") from error
