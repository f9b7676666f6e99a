"""Persistence: RocksDB and its key layout, immutable blocks, and the object store."""
