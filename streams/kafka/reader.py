"""Reads committed records from explicitly assigned partitions, without joining a consumer group."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from streams.common.errors import StateError, UnavailableError
from streams.kafka.admin import Partition, fetch_end_offsets, fetch_start_offsets, format_command
from streams.kafka.config import KafkaConfig

log = logging.getLogger(__name__)

MAX_BATCH_RECORDS = 5_000
STALL_TIMEOUT_SECONDS = 30


class PartitionReader:
    def __init__(
        self, kafka: KafkaConfig, start_offsets: Mapping[Partition, int], *, allow_deleted_start: bool = False
    ) -> None:
        """With `allow_deleted_start`, records that were deleted from a state topic are skipped with a warning."""
        self._kafka, self._start_offsets, self._allow_deleted_start = kafka, dict(start_offsets), allow_deleted_start
        self._end_offsets: dict[Partition, int] = {}  # at the time of the first poll
        self.progress = 0.0  # the fraction of the range from `start_offsets` to `_end_offsets` that has been read
        self.positions = dict(start_offsets)  # the next offset to read
        config = kafka.build_consumer_config("follower", auto_offset_reset="error", enable_partition_eof=True)
        self._consumer = Consumer(config)
        self._is_assigned = False
        self._last_progress_time = time.monotonic()

    @property
    def is_caught_up(self) -> bool:
        """Whether all records that existed at the first poll have been returned."""
        return self.progress >= 1

    def poll(self, timeout: float) -> list[Message]:
        """Return the next records, waiting up to `timeout` seconds for the first.

        Raise `StateError` if unread records were deleted from a state topic. Raise `UnavailableError` if the brokers
        do not respond, or reading stalls, before the reader has caught up. Later, an outage returns no records.
        """
        if not self._is_assigned:
            self._assign_partitions()
        records = []
        first = self._consumer.poll(timeout)
        for record in [first, *self._consumer.consume(MAX_BATCH_RECORDS, 0)] if first is not None else []:
            if (error := record.error()) is None:
                records.append(record)
                self.positions[get_partition(record)] = get_next_offset(record)
            elif error.code() == KafkaError._PARTITION_EOF:  # the last offset may be a marker, which is not delivered
                self.positions[get_partition(record)] = record.offset() or 0
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                self._is_assigned = False
            else:
                log.warning("Kafka: %s", error.str())
        if not self.is_caught_up:
            self._update_progress()
            if not records:
                self._check_for_stall()
        return records

    def close(self) -> None:
        self._consumer.close()

    def _assign_partitions(self) -> None:
        """Start fetching at the current positions, or at the log start where a position is out of range."""
        partitions = list(self.positions)
        log_ends = fetch_end_offsets(self._kafka, partitions)
        self._end_offsets = self._end_offsets or log_ends
        for partition, log_start in fetch_start_offsets(self._kafka, partitions).items():
            self._check_log_start(partition, log_start)
            if not log_start <= self.positions[partition] <= log_ends[partition]:
                self.positions[partition] = log_start
        self._consumer.assign([TopicPartition(*partition, offset) for partition, offset in self.positions.items()])
        self._is_assigned, self._last_progress_time = True, time.monotonic()

    def _check_log_start(self, partition: Partition, log_start: int) -> None:
        """Raise `StateError` if `partition` belongs to a state topic, and `log_start` is past unread records."""
        (topic, index), position, topics = partition, self.positions[partition], self._kafka.topics
        if log_start == 0 or topics.get_specs()[topic].role != "state":
            return
        if topic == topics.ledger and position > 0:
            position += 1  # a stored ledger offset points at the marker of the last transaction
        summary = f"records before offset {log_start} of {topic} partition {index} were deleted"
        if position >= log_start or self._allow_deleted_start:
            log.warning("%s, so state cannot be rebuilt from Kafka; see Recovery in docs/kafka.md", summary)
            return
        command = format_command(self._kafka, "kafka-topics.sh", f"--delete --topic {topic}")
        if topic == topics.alert_outbox:
            raise StateError(f"{summary}. Run `{command}` and restart the servers; recent alerts may be sent again")
        raise StateError(
            f"{summary}, by retention or by an operator. To recover (details in docs/kafka.md): stop cobuy; with "
            "COBUY_KAFKA__SKIP_LOST_RECORDS=true, run `cobuy backup FILE` without brokers on each worker's data "
            f"directory, and `cobuy backup REST --brokers ...` for the remaining records; run `{command}`; move "
            "state/ out of each data directory and snapshots/ out of the store; run `cobuy restore --brokers ...` on "
            "each backup, newest first; start cobuy"
        )

    def _update_progress(self) -> None:
        remaining = sum(max(0, end - self.positions[partition]) for partition, end in self._end_offsets.items())
        total = sum(max(0, end - self._start_offsets[partition]) for partition, end in self._end_offsets.items())
        if (progress := 1 - remaining / max(1, total, remaining)) != self.progress:
            self.progress, self._last_progress_time = progress, time.monotonic()

    def _check_for_stall(self) -> None:
        # The open transaction of a crashed worker blocks readers for about `session_seconds`.
        timeout = max(STALL_TIMEOUT_SECONDS, 2 * self._kafka.settings.session_seconds)
        if time.monotonic() - self._last_progress_time > timeout:
            self._last_progress_time = time.monotonic()
            topics = {topic for (topic, index), end in self._end_offsets.items() if self.positions[topic, index] < end}
            raise UnavailableError(
                f"Kafka at {self._kafka.brokers} sent no records of {', '.join(sorted(topics))} for {timeout:g} "
                "seconds; check the brokers and try again"
            )


class CompactedTopicReader:
    """Reads partition 0 of a compacted topic incrementally. No connection stays open between reads."""

    def __init__(self, kafka: KafkaConfig, topic: str) -> None:
        self._kafka, self._topic, self._offset = kafka, topic, 0

    def read_changes(self) -> dict[bytes, bytes | None]:
        """Return the last value of each key that was written since the last successful call. None is a tombstone."""
        records = [record for batch in read_to_end(self._kafka, {(self._topic, 0): self._offset}) for record in batch]
        if records:
            self._offset = get_next_offset(records[-1])
        return {key: value or None for key, value in get_last_values(records).items()}


def read_to_end(
    kafka: KafkaConfig, start_offsets: Mapping[Partition, int], *, allow_deleted_start: bool = False
) -> Iterator[list[Message]]:
    """Yield batches of records from `start_offsets` to the current end. Raises the errors of `PartitionReader.poll`."""
    with closing(PartitionReader(kafka, start_offsets, allow_deleted_start=allow_deleted_start)) as reader:
        while not reader.is_caught_up:
            if records := reader.poll(0.1):
                yield records


def get_partition(record: Message) -> Partition:
    return record.topic() or "", record.partition() or 0


def get_next_offset(record: Message) -> int:
    return (record.offset() or 0) + 1


def get_last_values(records: list[Message]) -> dict[bytes, bytes]:
    """Return the last value of each key in `records`. The value of a tombstone is empty."""
    return {record.key() or b"": record.value() or b"" for record in records}
