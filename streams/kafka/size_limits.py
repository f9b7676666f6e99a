"""Keeps a worker's records and batches within the size limits of its output topics.

One rejected record aborts a whole transaction, so oversized records become dead letters before they are produced.
If a limit is lowered, one transaction fails, and the next producer starts with the new limits.
"""

from collections.abc import Iterator

from confluent_kafka.admin import AdminClient

from streams.common.errors import ConfigError
from streams.ingest.order_store import OrderStore, PendingChanges
from streams.kafka.admin import fetch_settings, translate_kafka_errors
from streams.kafka.config import KafkaConfig
from streams.kafka.records import (
    ProducerRecord,
    build_dead_letter_record,
    create_order_dead_letter,
    log_dropped_dead_letter,
    shorten_dead_letter,
)
from streams.kafka.topics import MAX_MESSAGE_BYTES
from streams.schema.events import DeadLetter
from streams.schema.record import EncodedOrder, merge_records

MAX_BATCH_BYTES = 1_000_000  # librdkafka's default
BATCH_OVERHEAD_BYTES = 160  # batch header, record header and compression frame
MAX_COMPRESSION_EXPANSION = 0.01  # of incompressible data


class SizeLimits:
    """Sizes are uncompressed bytes of key and value, so the result does not depend on how a batch compresses."""

    def __init__(self, kafka: KafkaConfig) -> None:
        self._kafka, self._topics = kafka, kafka.topics
        self._admin = AdminClient(kafka.build_admin_config())
        self._limits = self._fetch_limits()

    def get_batch_size(self) -> int:
        """Return the producer's `batch.size`. Kafka applies a topic's limit to whole batches."""
        return max(1, min(MAX_BATCH_BYTES, *self._limits.values()))

    def filter_forwarded(self, orders: list[EncodedOrder]) -> tuple[list[EncodedOrder], list[DeadLetter]]:
        """Return the `orders` that fit the shards topic, and a dead letter for each of the others."""
        topic = self._topics.shards
        limit = self._get_limit(topic, max((len(record) for _, record in orders), default=0))
        oversized = [self._create_dead_letter(topic, order_id) for order_id, record in orders if len(record) > limit]
        return [(order_id, record) for order_id, record in orders if len(record) <= limit], oversized

    def stage_orders(
        self, order_store: OrderStore, orders: list[EncodedOrder]
    ) -> tuple[PendingChanges, list[DeadLetter]]:
        """Stage `orders`, with a dead letter for each one whose merged record would exceed the ledger topic's limit."""
        topic, pending = self._topics.ledger, order_store.stage_orders(orders)
        changes = [change for shard_changes in pending.changes.values() for change in shard_changes]
        largest_size = max((len(order_id) + len(new) for order_id, _, new in changes), default=0)
        if largest_size <= (limit := self._get_limit(topic, largest_size)):
            return pending, []
        # Merge the oversized orders one record at a time, so that an oversized refund does not discard its order.
        merged_records = {order_id: old for order_id, old, new in changes if len(order_id) + len(new) > limit}
        accepted, dead_letters = [], []
        for order_id, record in orders:
            if order_id in merged_records:
                old = merged_records[order_id]
                new = record if old is None else merge_records(old, record)
                if new != old and len(order_id) + len(new) > limit:
                    dead_letters.append(self._create_dead_letter(topic, order_id))
                    continue
                merged_records[order_id] = new
            accepted.append((order_id, record))
        return order_store.stage_orders(accepted), dead_letters

    def encode_dead_letters(self, dead_letters: list[DeadLetter]) -> Iterator[ProducerRecord]:
        """Yield a record for each dead letter, shortened if necessary. Log those that still do not fit."""
        topic = self._topics.dead_letters
        records = [build_dead_letter_record(self._topics, dead_letter) for dead_letter in dead_letters]
        limit = self._get_limit(topic, max((len(record.value or b"") for record in records), default=0))
        for dead_letter, record in zip(dead_letters, records, strict=True):
            if len(record.value or b"") > limit:
                record = build_dead_letter_record(self._topics, shorten_dead_letter(dead_letter))
            if len(record.value or b"") > limit:
                log_dropped_dead_letter(topic, dead_letter)
            else:
                yield record

    def _get_limit(self, topic: str, required_size: int) -> int:
        """Return the limit of `topic`. Fetch it again if `required_size` exceeds it, since it may have been raised."""
        if required_size > self._limits[topic]:
            self._limits = self._fetch_limits()
        return self._limits[topic]

    def _fetch_limits(self) -> dict[str, int]:
        topics, limits = [self._topics.ledger, self._topics.shards, self._topics.dead_letters], {}
        with translate_kafka_errors(self._kafka):
            settings = fetch_settings(self._admin, topics)
        for topic in topics:
            if topic not in settings:
                raise ConfigError(f"cannot read the size limit of {topic}; grant DescribeConfigs on it")
            # A batch must also fit in one log segment.
            sizes = [settings[topic].get(name, MAX_MESSAGE_BYTES) for name in ("max.message.bytes", "segment.bytes")]
            batch_limit = min(MAX_MESSAGE_BYTES, *map(int, sizes))
            limits[topic] = max(0, int(batch_limit / (1 + MAX_COMPRESSION_EXPANSION)) - BATCH_OVERHEAD_BYTES)
        return limits

    def _create_dead_letter(self, topic: str, order_id: bytes) -> DeadLetter:
        cause = f"it is over the {self._limits[topic]} bytes that the topic's max.message.bytes and segment.bytes allow"
        return create_order_dead_letter(order_id, topic, cause)
