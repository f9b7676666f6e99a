"""Publishes a key-value table to a compacted topic, and produces only the values that have changed."""

import logging
from collections.abc import Callable, Hashable
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from streams.kafka.admin import REQUEST_TIMEOUT_SECONDS, translate_kafka_errors
from streams.kafka.config import KafkaConfig
from streams.kafka.reader import get_last_values, read_to_end
from streams.kafka.writer import REJECTION_CODES, UNBATCHED_SETTINGS

log = logging.getLogger(__name__)

MAX_UNACKNOWLEDGED_RECORDS = 10_000
_UNKNOWN_HASH = 0  # of a key whose value on the topic is not known


class CompactedTopicWriter:
    """After Kafka first rejects a batch, sends one record per batch, so that only the rejected record is dropped."""

    def __init__(self, kafka: KafkaConfig, topic: str, comparison_key: Callable[[bytes], Hashable] = bytes) -> None:
        """Read `topic` to its end. A value is unchanged if its `comparison_key` equals that of the stored value."""
        self._topic, self._comparison_key = topic, comparison_key
        self._value_hashes: dict[bytes, int] = {}
        self._failed_keys: set[bytes] = set()
        self._rejected_keys: set[bytes] = set()  # in a rejected batch, where another record may be the cause
        self._producer = Producer(kafka.build_producer_config(delivery_timeout_ms=0))
        self._kafka, self._is_batching = kafka, True
        with translate_kafka_errors(kafka):
            partitions = self._producer.list_topics(topic, REQUEST_TIMEOUT_SECONDS).topics[topic].partitions
        for records in read_to_end(kafka, {(topic, index): 0 for index in partitions}):
            for key, value in get_last_values(records).items():
                self._update_hash(key, value)

    def get_keys(self) -> list[bytes]:
        return list(self._value_hashes)

    def has_capacity(self) -> bool:
        """Process delivery reports, and return whether the caller may put more values now."""
        self._producer.poll(0)
        if self._is_batching and self._rejected_keys:
            if len(self._producer):
                return False  # drain first, so that two producers cannot reorder the values of a key
            self._producer = Producer(self._kafka.build_producer_config(delivery_timeout_ms=0) | UNBATCHED_SETTINGS)
            self._is_batching = False
            self._failed_keys |= self._rejected_keys
        return len(self._producer) < MAX_UNACKNOWLEDGED_RECORDS

    def put_value(self, key: bytes, value: bytes | None) -> None:
        """Enqueue `value` if it has changed, without blocking. None deletes `key`."""
        if self._value_hashes.get(key) != (value_hash := self._update_hash(key, value)):
            self._produce_record(key, value, value_hash)

    def take_failed_keys(self) -> set[bytes]:
        """Return the keys whose delivery failed and may succeed if they are put again."""
        failed_keys, self._failed_keys = self._failed_keys, set()
        return failed_keys

    def close(self) -> None:
        """Discard unsent records, which could otherwise overwrite those of the next leader."""
        self._producer.purge()

    def _update_hash(self, key: bytes, value: bytes | None) -> int | None:
        if value:
            self._value_hashes[key] = hash(self._comparison_key(value))
        else:
            self._value_hashes.pop(key, None)
        return self._value_hashes.get(key)

    def _produce_record(self, key: bytes, value: bytes | None, value_hash: int | None) -> None:
        try:
            self._producer.produce(self._topic, value, key, on_delivery=partial(self._handle_delivery, key, value_hash))
        except KafkaException as exception:
            if exception.args[0].code() not in REJECTION_CODES:
                raise
            self._drop_value(key, value_hash, exception.args[0])

    def _handle_delivery(self, key: bytes, value_hash: int | None, error: KafkaError | None, _: Message) -> None:
        if error is None:
            return
        is_rejected = error.code() in REJECTION_CODES
        if is_rejected and not self._is_batching:
            self._drop_value(key, value_hash, error)
        else:
            self._value_hashes[key] = _UNKNOWN_HASH
            (self._rejected_keys if is_rejected else self._failed_keys).add(key)

    def _drop_value(self, key: bytes, value_hash: int | None, error: KafkaError) -> None:
        """Keep the rejected value's hash, so that it is not sent again, and delete the key's outdated value."""
        log.warning("dropped the value of key %r on %s: %s", key.decode(errors="replace"), self._topic, error.str())
        if value_hash is not None and self._value_hashes.get(key) == value_hash:
            self._produce_record(key, None, None)
