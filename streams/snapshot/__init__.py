"""The read path: a consistent view of all shards at one point in time."""
