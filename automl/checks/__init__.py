"""Guardrails: checks for leakage, duplicates, poor data and drift."""
