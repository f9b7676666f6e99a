"""Forecasts which tags will trend in each community next month, and detects surges within the current month.

A top list holds a community's best-selling tags of one month. A tag trends when it is on the top list and was not on
it one year earlier. A pair is a tag in a community.
"""
