"""Spares the commands that only predict their slowest import."""

import importlib
import sys


def import_lightgbm_alone(trust: bool = False) -> None:
    """LightGBM imports scikit-learn if it can, which takes longer than all the rest.

    Only its own scikit-learn estimators need that, and only a trusted model can hold one.
    """
    if trust or "sklearn" in sys.modules:
        return
    sys.modules["sklearn"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("lightgbm")
    finally:
        del sys.modules["sklearn"]
