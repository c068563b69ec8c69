"""Feature recipes: steps that are fitted inside a fold, before any tabular family."""
