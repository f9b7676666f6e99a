"""The route handlers. Their docstrings, operation ids and summaries are published in the OpenAPI document."""
