"""Writes a model in the formats of other tools."""

import os

# MLflow reads this when it is imported, and would otherwise report usage to its makers.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
