"""The write path: decode events, merge them into the order store, compact, and publish."""
