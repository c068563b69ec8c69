"""The Ray Tune engine: the only code that imports Ray."""

from automl.search.tune.driver import run

__all__ = ["run"]
