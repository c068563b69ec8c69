"""Reads tables from files, URLs, databases and frames, and writes them."""
