"""Turns a table into series on a regular grid of time, with their covariates."""
