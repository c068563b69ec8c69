"""Takes a model out of its run: export, serving and retraining."""

import os

# MLflow reads this when it is imported, and would otherwise report usage to its makers.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
