"""Learns the starting configurations in search_spaces/ from a suite's training tables."""
