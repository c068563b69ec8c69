"""The Ray Tune engine: the only code that imports Ray. `automl.search.host` runs it."""
