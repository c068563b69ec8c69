"""Runs trials: on threads, or on Ray Tune. Only this package imports Ray."""
