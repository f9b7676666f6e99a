"""Benchmarks of cobuy and of peer systems. Run one with `python -m benchmarks.NAME`."""
