"""Clustering families. Their inputs are points: rows that are scaled and encoded already."""
