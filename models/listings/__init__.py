"""Predicts the outcome of a new listing from a table of earlier listings and their outcomes.

Its input is a table, not a snapshot, and its output is a file, so it is not one of the scheduled jobs.
"""
