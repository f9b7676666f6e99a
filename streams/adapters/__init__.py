"""Adapters that convert the JSON and binary records of external systems to cobuy events."""
