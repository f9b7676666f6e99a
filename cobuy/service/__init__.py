"""The roles of `cobuy run`, and their background tasks."""
