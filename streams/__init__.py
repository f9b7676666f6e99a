"""Order ingestion and storage: validation, the order store, and the graph and totals derived from it."""
