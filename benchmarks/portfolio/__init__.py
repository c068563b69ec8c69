"""Learns the portfolio in search_spaces/ from a suite's training tables."""
