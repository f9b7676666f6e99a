"""Durable storage for the outbox: a compacted topic with Kafka, otherwise a small RocksDB. Every call blocks."""

from functools import cached_property
from pathlib import Path

from streams.common.errors import StateError
from streams.kafka.config import KafkaConfig
from streams.kafka.reader import CompactedTopicReader
from streams.kafka.records import ProducerRecord
from streams.kafka.writer import KafkaWriter
from streams.storage.database import Database, KeyChanges

_KEY_PREFIX = b"alert/"


class LocalOutboxStore:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._database: Database | None = None

    def read(self) -> KeyChanges:
        """Return every entry."""
        return dict(self._open_database().scan_prefix(_KEY_PREFIX))

    def write(self, changes: KeyChanges) -> None:
        try:
            self._open_database().write({_KEY_PREFIX + key: value for key, value in changes.items()}, sync=True)
        except StateError:
            self.close()  # after a full disk, RocksDB refuses writes until it is reopened
            raise

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
        self._database = None

    def _open_database(self) -> Database:
        self._database = self._database or Database(self._directory, writable=True)
        return self._database


class KafkaOutboxStore:
    def __init__(self, kafka: KafkaConfig) -> None:
        self._kafka, self._topic = kafka, kafka.topics.alert_outbox
        self._reader = CompactedTopicReader(kafka, self._topic)

    @cached_property
    def _writer(self) -> KafkaWriter:
        return KafkaWriter(self._kafka)

    def read(self) -> KeyChanges:
        """Return the changes that any server has written since the last call."""
        return self._reader.read_changes()

    def write(self, changes: KeyChanges) -> None:
        self._writer.send_records([ProducerRecord(self._topic, value, key, 0) for key, value in changes.items()])

    def close(self) -> None:
        """Nothing remains open or unsent between calls."""
