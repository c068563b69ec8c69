"""Chooses trials, trains them and takes in their results."""
