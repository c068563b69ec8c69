"""Turns typed columns into the numbers that learners take."""
