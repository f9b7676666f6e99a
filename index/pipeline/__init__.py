"""The recommendation pipeline. pipeline.py calls the other modules in order."""
