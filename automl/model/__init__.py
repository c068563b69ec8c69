"""Fitted models: prediction, intervals, explanations and the model file."""
