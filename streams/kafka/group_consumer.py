"""A worker's membership in the consumer group.

The group subscribes to two topics: orders, with any number of partitions, and shards. The worker that is assigned
partition n of the shards topic owns shard n. After a rebalance, consumption is paused until `resume` is called.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from streams.common.errors import ConfigError, StateError, UnavailableError
from streams.kafka.admin import REQUEST_TIMEOUT_SECONDS, Partition, call_with_timeout, fetch_start_offsets
from streams.kafka.config import KafkaConfig
from streams.kafka.reader import get_partition

log = logging.getLogger(__name__)

GROUP_NAME = "orders"  # follows the prefix in the group id
MAX_BATCH_RECORDS = 5_000
BATCH_TIMEOUT_SECONDS = 0.05
METADATA_REFRESH_INTERVAL_MS = 10_000  # bounds the time until added partitions are detected


class GroupConsumer:
    def __init__(self, kafka: KafkaConfig, worker_id: str, before_revoke: Callable[[], object]) -> None:
        """`before_revoke` is called before partitions are revoked, while their offsets can still be committed."""
        self._kafka, self._before_revoke = kafka, before_revoke
        self.assignment: list[Partition] | None = None  # None during a rebalance
        self.assignment_version = 0  # incremented whenever `assignment` is set
        self._committed_offsets: dict[Partition, int] = {}  # empty while paused; negative if the group has none
        self._start_offsets: dict[Partition, int] = {}
        session_timeout_ms = round(kafka.settings.session_seconds * 1000)
        self._consumer = Consumer(
            kafka.build_consumer_config(
                GROUP_NAME,
                group_instance_id=worker_id,  # a restarted worker gets its partitions back without a rebalance
                partition_assignment_strategy="range",
                session_timeout_ms=session_timeout_ms,
                heartbeat_interval_ms=min(1000, session_timeout_ms // 4),
                topic_metadata_refresh_interval_ms=METADATA_REFRESH_INTERVAL_MS,
                auto_offset_reset="earliest" if kafka.settings.skip_lost_records else "error",
                queued_max_messages_kbytes=32 << 10,
            )
        )
        topics = [kafka.topics.orders, kafka.topics.shards]
        self._consumer.subscribe(topics, on_assign=self._handle_assignment, on_revoke=self._handle_revocation)

    @property
    def owned_shards(self) -> frozenset[int]:
        return frozenset(index for topic, index in self.assignment or () if topic == self._kafka.topics.shards)

    def poll(self, timeout: float = BATCH_TIMEOUT_SECONDS) -> list[Message]:
        """Return the next batch. One that spans a rebalance is discarded; the partitions' next owners read it again."""
        assignment_version, records = self.assignment_version, []
        for record in self._consumer.consume(MAX_BATCH_RECORDS, timeout):
            if (error := record.error()) is None:
                records.append(record)
            else:
                _handle_consumer_error(record, error)
        return records if assignment_version == self.assignment_version else []

    def pause(self) -> None:
        self._committed_offsets = {}
        self._consumer.assign([])

    def resume(self, has_stored_orders: bool) -> None:
        """Consume from the committed offsets, or from the log start of a partition that has none.

        With `has_stored_orders`, a log start above 0 in that case means that records were lost: raise `StateError`.
        """
        request = [TopicPartition(*partition) for partition in self.assignment or ()]
        response = self._consumer.committed(request, REQUEST_TIMEOUT_SECONDS) if request else []
        committed = {(result.topic, result.partition): result.offset for result in response}
        log_starts = fetch_start_offsets(self._kafka, [key for key, offset in committed.items() if offset < 0])
        for partition, log_start in log_starts.items():
            if log_start and has_stored_orders and not self._kafka.settings.skip_lost_records:
                raise build_lost_records_error(partition, "the group's offset and the oldest records have expired")
        self._committed_offsets, self._start_offsets = committed, committed | log_starts
        self._consumer.assign([TopicPartition(*partition, offset) for partition, offset in self._start_offsets.items()])

    def take_new_offsets(self) -> dict[Partition, int]:
        """Return the positions that have changed since the last call. The caller must commit them, or `pause`."""
        offsets = dict(self._get_positions().items() - self._committed_offsets.items())
        self._committed_offsets |= offsets
        return offsets

    def get_lags(self) -> dict[Partition, int]:
        """Return the number of unread offsets in each partition, as of the last fetch."""
        return {
            partition: max(0, self._consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)[1] - offset)
            for partition, offset in self._get_positions().items()
        }

    def get_group_metadata(self) -> Any:
        """Return the fencing token. The brokers reject offsets that are sent with an outdated one."""
        return self._consumer.consumer_group_metadata()

    def close(self) -> None:
        """librdkafka hangs if an assignment arrives during the call. The session timeout then removes this member."""
        with suppress(UnavailableError):
            call_with_timeout(self._consumer.close, REQUEST_TIMEOUT_SECONDS)

    def _get_positions(self) -> dict[Partition, int]:
        """Return the offset after the last record or transaction marker that was read from each partition."""
        positions = self._consumer.position([TopicPartition(*partition) for partition in self._committed_offsets])
        return {(p.topic, p.partition): max(p.offset, self._start_offsets[p.topic, p.partition]) for p in positions}

    def _handle_assignment(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self.pause()
        self.assignment = [(partition.topic, partition.partition) for partition in partitions]
        self.assignment_version += 1

    def _handle_revocation(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._before_revoke()
        self.assignment, self._committed_offsets = None, {}
        self.assignment_version += 1


def build_lost_records_error(partition: Partition, cause: str) -> StateError:
    return StateError(
        f"records of {partition[0]} partition {partition[1]} were lost before cobuy read them: {cause}. "
        "Start once with COBUY_KAFKA__SKIP_LOST_RECORDS=true, then send the missing records again; repeats are harmless"
    )


def _handle_consumer_error(record: Message, error: KafkaError) -> None:
    if error.code() == KafkaError._AUTO_OFFSET_RESET:
        cause = "the stored offset has left retention, or the topic was recreated"
        raise build_lost_records_error(get_partition(record), cause)
    if error.fatal() or error.code() == KafkaError._FATAL:
        raise ConfigError(
            f"Kafka removed this worker from the group ({error.str()}); "
            "check that no two workers run on copies of one data directory"
        )
    log.warning("Kafka: %s", error.str())
