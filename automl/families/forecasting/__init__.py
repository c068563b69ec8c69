"""Forecasting families: one module each, beside the parts that they share."""
