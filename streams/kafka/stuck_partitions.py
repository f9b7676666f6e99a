"""Detects partitions whose committed offset does not advance although the brokers answer and records are waiting.

The offsets come from the brokers, on a separate thread, so detection does not depend on why the consumer is stuck.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from confluent_kafka import ConsumerGroupTopicPartitions, IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from streams.common.health import HealthProblem
from streams.kafka.admin import REQUEST_TIMEOUT_SECONDS, Partition, fetch_offsets
from streams.kafka.config import KafkaConfig

CHECK_INTERVAL_SECONDS = 5


class StuckPartitionMonitor:
    def __init__(self, kafka: KafkaConfig, group_name: str, timeout_seconds: float) -> None:
        """`group_name` is the consumer group's id without the prefix."""
        self._timeout_seconds = timeout_seconds
        self._kafka, self._group_id = kafka, kafka.build_consumer_config(group_name)["group.id"]
        self.last_error = ""  # of the consumer, since its last commit
        self._problems: list[HealthProblem] = []
        self._first_seen_times: dict[tuple[Partition, int], float] = {}  # by lagging partition and committed offset
        self._last_progress_time = float("-inf")

    def get_problems(self) -> list[HealthProblem]:
        return list(self._problems)

    def record_progress(self) -> None:
        """Restart all timeouts, for progress that commits no offsets, such as restoring shards."""
        self._last_progress_time = time.monotonic()

    @contextmanager
    def run_in_background(self, get_assignment: Callable[[], list[Partition] | None]) -> Iterator[None]:
        """Check the partitions from `get_assignment`, which returns None during a rebalance, until the block exits."""
        stop = threading.Event()

        def run_checks() -> None:
            admin = AdminClient(self._kafka.build_admin_config())
            while not stop.wait(CHECK_INTERVAL_SECONDS):
                if (partitions := get_assignment()) is not None:
                    self._check_partitions(admin, partitions)
            self._problems = []

        thread = threading.Thread(target=run_checks, name="stuck-partition-monitor", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(REQUEST_TIMEOUT_SECONDS)

    def _check_partitions(self, admin: AdminClient, partitions: list[Partition]) -> None:
        try:
            offsets = self._fetch_lagging_offsets(admin, partitions)
        except KafkaException:  # a broker outage restarts every timeout
            offsets = {}
        now, problems = time.monotonic(), []
        self._first_seen_times = {key: self._first_seen_times.get(key, now) for key in offsets.items()}
        for ((topic, index), offset), first_seen_time in self._first_seen_times.items():
            if (duration := now - max(first_seen_time, self._last_progress_time)) >= self._timeout_seconds:
                detail = f"records from offset {offset} on have been waiting for {duration:.0f} seconds"
                detail += f"; last error: {self.last_error}" if self.last_error else ""
                problems.append(HealthProblem("stuck_partition", f"{topic} partition {index}", detail))
        self._problems = problems

    def _fetch_lagging_offsets(self, admin: AdminClient, partitions: list[Partition]) -> dict[Partition, int]:
        """Return the committed offset of each partition with unread records, not counting open transactions."""
        if not partitions:
            return {}
        log_starts = fetch_offsets(admin, partitions, OffsetSpec.earliest())
        log_ends = fetch_offsets(admin, partitions, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)
        request = ConsumerGroupTopicPartitions(self._group_id, [TopicPartition(*partition) for partition in partitions])
        futures = admin.list_consumer_group_offsets([request], request_timeout=REQUEST_TIMEOUT_SECONDS)
        committed = {(p.topic, p.partition): p.offset for p in futures[self._group_id].result().topic_partitions}
        offsets = {partition: max(offset, log_starts[partition]) for partition, offset in committed.items()}
        return {partition: offset for partition, offset in offsets.items() if offset < log_ends[partition]}
