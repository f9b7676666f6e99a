"""Producing and reading Kafka records, as a shop's other systems do."""

import json
import random
import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, IsolationLevel, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

TIMEOUT_SECONDS = 60


def produce_events(brokers, topic, events, key=None, random_partitions=False):
    """Send each event as JSON, or unchanged if it is bytes or None. `key` names the field to use as the key."""
    producer, rng = Producer({"bootstrap.servers": brokers, "queue.buffering.max.messages": 0}), random.Random(0)
    partition_count = len(producer.list_topics(topic, 60).topics[topic].partitions)
    for event in events:
        value = event if event is None or isinstance(event, bytes) else json.dumps(event)
        partition = rng.randrange(partition_count) if random_partitions else -1
        producer.produce(topic, value, event[key] if key else None, partition)
    assert producer.flush(120) == 0


class TopicReader:
    """A topic's committed records, as (key, JSON value), from its beginning."""

    def __init__(self, brokers, topic):
        self._topic, self._admin = topic, AdminClient({"bootstrap.servers": brokers})
        settings = {"group.id": "topic-reader", "enable.auto.commit": False, "enable.partition.eof": True}
        self._consumer = Consumer({"bootstrap.servers": brokers, "fetch.wait.max.ms": 100} | settings)
        self._positions = dict.fromkeys(self._consumer.list_topics(topic, TIMEOUT_SECONDS).topics[topic].partitions, 0)
        self._consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in self._positions])
        self._records = []

    def read_records(self):
        """Return at least every record that was committed before this call."""
        end_offsets, deadline = self._fetch_end_offsets(), time.monotonic() + TIMEOUT_SECONDS
        while any(self._positions[partition] < end for partition, end in end_offsets.items()):
            assert time.monotonic() < deadline, f"{self._topic} was read to {self._positions}, not to {end_offsets}"
            for record in self._consumer.consume(10_000, 0.02):
                if record.error() is None:
                    self._positions[record.partition()] = record.offset() + 1
                    key, value = record.key(), record.value()
                    self._records.append((key and key.decode(), value and json.loads(value)))
                elif record.error().code() == KafkaError._PARTITION_EOF:  # transaction markers are never delivered
                    self._positions[record.partition()] = record.offset()
        return self._records

    def _fetch_end_offsets(self):
        request = {TopicPartition(self._topic, partition): OffsetSpec.latest() for partition in self._positions}
        futures = self._admin.list_offsets(
            request, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=TIMEOUT_SECONDS
        )
        assert not any(future.exception() for future in futures.values()), f"{self._topic} has no leader"
        return {partition.partition: future.result().offset for partition, future in futures.items()}

    def read_table(self):
        """Return the last value of each key."""
        return dict(self.read_records())
