"""Import orders, items and regions from files. `pipeline.py` runs the steps in order."""
