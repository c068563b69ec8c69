"""Evaluations, explanations and the offline HTML pages that show them."""
