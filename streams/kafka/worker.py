"""The ingest loop with Kafka.

For each batch:
1. Decode and validate the records.
2. Merge the orders of owned shards with their stored records, in memory. Forward the other orders to their owners.
3. Commit to Kafka, in one transaction: ledger records, forwarded orders, dead letters and consumer offsets.
4. Commit to RocksDB, in one write that includes the ledger offsets.

Steps 2 to 4 mostly wait for I/O, so they run on a second thread, one batch at a time, while the next is decoded.

RocksDB can be behind Kafka but never ahead of it. So the worker handles every crash, error and rebalance in the same
way: it replays the ledger topic to its end, then consumes from the committed offsets.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from typing import Any, NamedTuple

from confluent_kafka import KafkaException, Message

from streams.common.errors import UnavailableError
from streams.common.health import HealthProblem
from streams.ingest.decoder import EventDecoder
from streams.ingest.order_store import OrderStore
from streams.kafka.admin import Partition
from streams.kafka.config import KafkaConfig
from streams.kafka.group_consumer import GROUP_NAME, GroupConsumer
from streams.kafka.provisioning import prepare_topics
from streams.kafka.records import build_shard_records, format_source
from streams.kafka.recovery import ShardRecovery
from streams.kafka.stuck_partitions import StuckPartitionMonitor
from streams.kafka.transactions import TransactionalProducer
from streams.schema.events import DeadLetter
from streams.schema.record import SHARD_COUNT, EncodedOrder, decode_record, encode_order, get_shard
from streams.schema.validation import DECODE_ERRORS

log = logging.getLogger(__name__)

RESTART_DELAY_SECONDS = 0.5
STUCK_TIMEOUT_SECONDS = 30


class _ConsumedBatch(NamedTuple):
    orders: list[EncodedOrder]
    dead_letters: list[DeadLetter]
    offsets: dict[Partition, int]  # the consumer offsets after this batch
    owned_shards: frozenset[int]  # at the time of reading
    group_metadata: Any  # at the time of reading


class IngestWorker:
    def __init__(self, kafka: KafkaConfig, order_store: OrderStore, decoder: EventDecoder, worker_id: str) -> None:
        self._kafka, self._order_store, self._decoder, self._worker_id = kafka, order_store, decoder, worker_id
        self._has_stored_orders = any(any(order_store.state.iter_records(shard)) for shard in range(SHARD_COUNT))
        self._pending_commits: list[Future[None]] = []  # at most one
        self.is_restored = False  # whether the owned shards are up to date with the ledger topic
        self.heartbeat = time.monotonic()  # of the last loop iteration
        self._monitor = StuckPartitionMonitor(kafka, GROUP_NAME, STUCK_TIMEOUT_SECONDS)

    def get_problems(self) -> list[HealthProblem]:
        """Return a `stuck_partition` problem for each assigned partition that is stuck. Any thread may call it."""
        return self._monitor.get_problems()

    def run(self, stop: threading.Event) -> None:
        """Ingest until `stop` is set. After a Kafka error, restart from the last commit with a new producer."""
        with (
            closing(GroupConsumer(self._kafka, self._worker_id, lambda: wait(self._pending_commits))) as consumer,
            self._monitor.run_in_background(lambda: consumer.assignment),
        ):
            while not stop.is_set():
                self.heartbeat, producer = time.monotonic(), None
                try:
                    prepare_topics(self._kafka, check_settings=False)  # a deleted topic has no size limit to read
                    producer = TransactionalProducer(self._kafka, self._worker_id)
                    while not stop.is_set():
                        self._process_assignment(consumer, producer, stop)
                except (KafkaException, UnavailableError) as error:
                    log.warning("restarting from the last commit: %s", error)
                    self._monitor.last_error = str(error)
                    if producer:
                        producer.abort_transaction()
                        if producer.has_invalid_record:  # records without a key, on a topic that became compacted
                            with suppress(UnavailableError):
                                prepare_topics(self._kafka)
                    consumer.pause()
                    consumer.poll(RESTART_DELAY_SECONDS)

    def _process_assignment(
        self, consumer: GroupConsumer, producer: TransactionalProducer, stop: threading.Event
    ) -> None:
        """Restore the assigned shards, then consume until the next rebalance or until `stop` is set."""
        self._order_store.metrics.set_lags({})
        if consumer.assignment is None:
            self.heartbeat = time.monotonic()
            consumer.poll()
            return
        assignment_version = consumer.assignment_version

        def should_continue() -> bool:
            self.heartbeat = time.monotonic()
            return consumer.assignment_version == assignment_version and not stop.is_set()

        with closing(ShardRecovery(self._kafka, self._order_store, consumer.owned_shards)) as recovery:
            while True:
                batch_size = recovery.restore_batch()
                if recovery.is_complete:
                    break
                if batch_size:
                    self.is_restored = False
                    self._monitor.record_progress()
                consumer.poll(0)  # runs the rebalance callbacks
                if not should_continue():
                    return
        consumer.resume(self._has_stored_orders)
        self.is_restored = True
        log.info(
            "owning %d of %d shards; %d records restored", len(recovery.shards), SHARD_COUNT, recovery.restored_count
        )
        self._consume_batches(consumer, producer, should_continue)

    def _consume_batches(
        self, consumer: GroupConsumer, producer: TransactionalProducer, should_continue: Callable[[], bool]
    ) -> None:
        self._pending_commits = []
        with ThreadPoolExecutor(1, "commit") as executor:
            while True:
                records = consumer.poll()
                if not should_continue():  # the next owner of these partitions reads the records again
                    break
                offsets, group_metadata = consumer.take_new_offsets(), consumer.get_group_metadata()
                batch = _ConsumedBatch(*self._decode_records(records), offsets, consumer.owned_shards, group_metadata)
                self._wait_for_commit()
                if offsets:
                    self._pending_commits = [executor.submit(self._commit_batch, batch, producer)]
                self._order_store.metrics.set_lags(consumer.get_lags())
        self._wait_for_commit()

    def _wait_for_commit(self) -> None:
        """Wait for the pending commit, if there is one, and raise its exception."""
        while self._pending_commits:
            self._pending_commits.pop().result()

    def _commit_batch(self, batch: _ConsumedBatch, producer: TransactionalProducer) -> None:
        order_store, size_limits = self._order_store, producer.size_limits
        with order_store.metrics.commit_time.time():
            owned, forwarded = batch.orders, list[EncodedOrder]()
            if len(batch.owned_shards) < SHARD_COUNT:
                owned = []
                for order in batch.orders:
                    (owned if get_shard(order[0]) in batch.owned_shards else forwarded).append(order)
            forwarded, oversized_forwarded = size_limits.filter_forwarded(forwarded)
            pending, oversized_owned = size_limits.stage_orders(order_store, owned)
            dead_letters = batch.dead_letters + oversized_forwarded + oversized_owned
            other_records = build_shard_records(self._kafka.topics, forwarded)
            other_records += size_limits.encode_dead_letters(dead_letters + pending.dead_letters)
            ledger_offsets = producer.commit(pending, other_records, batch.offsets, batch.group_metadata)
            order_store.commit(pending, ledger_offsets)
        self._monitor.last_error = ""
        outcomes = pending.count_outcomes(len(owned) - len(oversized_owned), len(dead_letters))
        order_store.metrics.count_orders(**outcomes, forwarded=len(forwarded))

    def _decode_records(self, records: list[Message]) -> tuple[list[EncodedOrder], list[DeadLetter]]:
        """Decode events from the orders topic, and order records from the shards topic."""
        topic = self._kafka.topics.orders
        events = [record for record in records if record.topic() == topic]
        batch = self._decoder.decode_batch(
            [event.value() for event in events], lambda index: _get_source(events[index])
        )
        for record in records if len(events) < len(records) else ():
            if record.topic() != topic:
                try:
                    batch.orders.append(encode_order(decode_record(record.value() or b"")))
                except DECODE_ERRORS:
                    batch.dead_letters.append(DeadLetter("only cobuy may write to this topic", _get_source(record)))
        return batch.orders, batch.dead_letters


def _get_source(record: Message) -> str:
    return format_source(record.topic(), record.partition(), record.offset())
