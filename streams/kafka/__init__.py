"""Ingestion through Kafka: topics, readers and writers, and the transactional ingest worker."""
