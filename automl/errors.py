"""The errors a user can cause. The command prints them without a traceback and exits 2."""

import importlib.util


class AutoMLError(Exception):
    """Root of every error that this package raises on purpose."""


class SettingsError(AutoMLError, ValueError):
    """An option or a search space is not valid."""


class DataError(AutoMLError, ValueError):
    """A table cannot be read or used as asked."""


class SearchError(AutoMLError):
    """The search could not run, or produced no model."""


class StorageError(AutoMLError):
    """A model file, run folder or output cannot be read or written."""


class DataWarning(UserWarning):
    """The data is usable, but not as a model or a score assumes."""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Fail with the install command when an optional dependency is absent."""
    if any(importlib.util.find_spec(module) is None for module in modules):
        raise SettingsError(
            f"{purpose} needs the {extra!r} extra. "
            f'From a clone of automl-sweeper, run: pip install ".[{extra}]"'
        )


def untrusted(risk: str) -> StorageError:
    """For a run or model that would run code of its maker's choosing."""
    return StorageError(f"{risk} If you trust its source, pass --trust (in Python, trust=True).")
