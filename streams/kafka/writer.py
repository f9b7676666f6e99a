"""Produces orders, catalog overrides and dead letters for imports, restores and HTTP requests."""

import time
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import batched

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from streams.aggregates.overrides import encode_topic_key
from streams.common.errors import DataError, UnavailableError
from streams.ingest.client import WriteBatch, WriteResult
from streams.ingest.decoder import encode_topic_event
from streams.kafka.admin import translate_kafka_errors
from streams.kafka.config import KafkaConfig
from streams.kafka.records import (
    ProducerRecord,
    build_dead_letter_record,
    build_shard_records,
    create_order_dead_letter,
    log_dropped_dead_letter,
    shorten_dead_letter,
)
from streams.schema.events import DeadLetter

DELIVERY_TIMEOUT_SECONDS = 10
# Errors that sending the same batch again cannot resolve.
REJECTION_CODES = {KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE, KafkaError.INVALID_RECORD}
UNBATCHED_SETTINGS = {"batch.num.messages": 1}  # Kafka rejects whole batches; this isolates the invalid record
UNBATCHED_CHUNK_SIZE = 500  # records that must be delivered within `DELIVERY_TIMEOUT_SECONDS`


class RejectedItemError(DataError):
    """Kafka rejected a catalog field. Its dead letter and all other records of the write were delivered."""


class KafkaWriter:
    """A thread-safe `BatchWriter`. Its methods return once the brokers have acknowledged every record."""

    def __init__(self, kafka: KafkaConfig) -> None:
        self._kafka, self._topics = kafka, kafka.topics
        self._producer_config = kafka.build_producer_config(
            linger_ms=2, delivery_timeout_ms=DELIVERY_TIMEOUT_SECONDS * 1000, queue_buffering_max_messages=0
        )
        self._producer = Producer(self._producer_config)

    def write(self, batch: WriteBatch, events: Sequence[bytes] | None = None) -> WriteResult:
        """Send `events` to the orders topic or, without `events`, `batch.orders` to the shards topic.

        Each order is "queued", or "rejected" by Kafka. Raise `RejectedItemError` for a rejected override.
        """
        topics = self._topics
        if events is None:
            records = build_shard_records(topics, batch.orders)
        else:
            records = [
                ProducerRecord(topics.orders, encode_topic_event(event, options), order_id)
                for event, (order_id, _, options) in zip(events, batch.orders, strict=True)
            ]
        records += (
            ProducerRecord(topics.catalog, value, encode_topic_key(key, value), 0)
            for key, value in batch.overrides.items()
        )
        rejected_orders, rejected_overrides, outcomes = [], [], ["queued"] * len(batch.orders)
        for index, cause in self._deliver_records(records).items():
            record = records[index]
            if index < len(batch.orders):
                rejected_orders.append(create_order_dead_letter(batch.orders[index][0], record.topic, cause))
                outcomes[index] = "rejected"
            else:
                reason = f"{record.topic} cannot store the field {(record.key or b'').decode()}: {cause}"
                rejected_overrides.append(DeadLetter(reason, record.topic))
        oversized = self._deliver_dead_letters([*batch.dead_letters, *rejected_orders, *rejected_overrides])
        for dead_letter in self._deliver_dead_letters([*map(shorten_dead_letter, oversized)]):
            log_dropped_dead_letter(topics.dead_letters, dead_letter)
        if rejected_overrides:
            raise RejectedItemError(rejected_overrides[0].reason)
        return WriteResult(rejected_orders, outcomes)

    def send_records(self, records: Sequence[ProducerRecord]) -> None:
        """If Kafka rejects one of `records`, deliver the others and then raise `DataError`."""
        for index, cause in self._deliver_records(records).items():
            raise DataError(f"{records[index].topic} cannot store a record: {cause}")

    @cached_property
    def _unbatched_producer(self) -> Producer:
        # An idempotent producer needs a new epoch after each rejection, which delays the records behind it.
        return Producer(self._producer_config | UNBATCHED_SETTINGS | {"enable.idempotence": False, "acks": "all"})

    def _deliver_dead_letters(self, dead_letters: list[DeadLetter]) -> list[DeadLetter]:
        """Return the `dead_letters` that Kafka rejects."""
        records = [build_dead_letter_record(self._topics, dead_letter) for dead_letter in dead_letters]
        return [dead_letters[index] for index in self._deliver_records(records)]

    def _deliver_records(self, records: Sequence[ProducerRecord]) -> dict[int, str]:
        """Return the cause for each record that Kafka rejects in a batch of its own, by index in `records`."""
        batch_rejections = self._produce_records(self._producer, dict(enumerate(records)))
        rejections: dict[int, str] = {}
        for indices in batched(sorted(batch_rejections), UNBATCHED_CHUNK_SIZE):
            rejections |= self._produce_records(self._unbatched_producer, {index: records[index] for index in indices})
        return dict(sorted(rejections.items()))

    def _produce_records(self, producer: Producer, records: dict[int, ProducerRecord]) -> dict[int, str]:
        """Wait for all delivery reports, and return the cause of each rejection under its key in `records`."""
        results: dict[int, KafkaError | None] = {}

        def store_result(index: int, error: KafkaError | None, _: Message) -> None:
            results[index] = error

        deadline = time.monotonic() + 2 * DELIVERY_TIMEOUT_SECONDS
        for index, record in records.items():
            try:
                producer.produce(*record, on_delivery=partial(store_result, index))
            except BufferError:
                raise UnavailableError(f"the producer queue for Kafka at {self._kafka.brokers} is full") from None
            except KafkaException as exception:
                results[index] = exception.args[0]
        while len(results) < len(records):
            if time.monotonic() > deadline:
                raise UnavailableError(f"Kafka at {self._kafka.brokers} did not acknowledge a write")
            producer.poll(0.01)  # another thread's poll may serve these reports
        errors = {index: error for index, error in results.items() if error is not None}
        with translate_kafka_errors(self._kafka):
            for error in errors.values():
                if error.code() not in REJECTION_CODES:
                    raise KafkaException(error)
        return {index: _describe_rejection(error) for index, error in errors.items()}


def _describe_rejection(error: KafkaError) -> str:
    if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
        return "it is over the topic's limit, max.message.bytes"
    return error.str()
