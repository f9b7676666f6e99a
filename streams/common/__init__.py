"""Definitions that every package uses. Importing them needs only numpy and numba."""
