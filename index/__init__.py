"""Serving: the live catalog, the recommendation pipeline, its caches and its evaluation."""
