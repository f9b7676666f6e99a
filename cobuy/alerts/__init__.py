"""Trend and surge alerts: detected, selected for each merchant, and delivered to subscribers."""
