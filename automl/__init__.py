"""A distributed AutoML sweeper."""
