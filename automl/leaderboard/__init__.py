"""Ranks trials and builds ensembles from them."""
