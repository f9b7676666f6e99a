"""Ingestion without Kafka: one process owns every shard, and its data directory is the only copy."""
