"""Commits a batch's ledger records, its other records and its consumer offsets in one Kafka transaction."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from streams.common.errors import UnavailableError
from streams.ingest.order_store import PendingChanges
from streams.kafka.admin import Partition, call_with_timeout
from streams.kafka.config import KafkaConfig
from streams.kafka.reader import get_next_offset
from streams.kafka.records import ProducerRecord
from streams.kafka.size_limits import SizeLimits

MIN_TRANSACTION_TIMEOUT_SECONDS = 5


class TransactionalProducer:
    """After any error, create a new instance. That fences this one, and ends its open transaction."""

    def __init__(self, kafka: KafkaConfig, worker_id: str) -> None:
        self._ledger_topic = kafka.topics.ledger
        self._timeout = max(kafka.settings.session_seconds, MIN_TRANSACTION_TIMEOUT_SECONDS)
        self.size_limits = SizeLimits(kafka)
        self.has_invalid_record = False  # whether the brokers rejected a record with INVALID_RECORD
        self._producer = Producer(
            kafka.build_producer_config(
                transactional_id=f"{kafka.settings.prefix}-{worker_id}",
                transaction_timeout_ms=round(self._timeout * 1000),  # bounds how long a crashed worker blocks readers
                retry_backoff_ms=5,  # a transaction often begins while the previous one's markers are being written
                linger_ms=100,
                batch_size=self.size_limits.get_batch_size(),
                queue_buffering_max_messages=0,
            )
        )
        self._producer.init_transactions(self._timeout)

    def commit(
        self,
        pending: PendingChanges,
        other_records: Iterable[ProducerRecord],
        consumer_offsets: dict[Partition, int],
        group_metadata: Any,
    ) -> dict[int, int]:
        """Return, for each shard in `pending`, the ledger offset after its last record."""
        producer, topic, ledger_offsets = self._producer, self._ledger_topic, dict[int, int]()

        def store_offset(error: KafkaError | None, record: Message) -> None:
            if error is None:
                ledger_offsets[record.partition() or 0] = get_next_offset(record)

        producer.begin_transaction()
        for shard, (*changes, (last_order_id, _, last_record)) in pending.changes.items():
            for order_id, _, order_record in changes:
                producer.produce(topic, order_record, order_id, shard)
            producer.produce(topic, last_record, last_order_id, shard, on_delivery=store_offset)
        for record in other_records:
            producer.produce(*record, on_delivery=self._check_delivery)
        # Flush first: if the group then accepts the offsets, a later owner finds the records and waits for them.
        if producer.flush(self._timeout):
            raise UnavailableError(f"the brokers did not acknowledge a batch within {self._timeout:g} seconds")
        offsets = [TopicPartition(*partition, offset) for partition, offset in consumer_offsets.items()]
        # After a broker restart, librdkafka can wait for the group coordinator forever (its issues 5456 and 5511).
        # The next producer fences a call that has timed out.
        call_with_timeout(
            lambda: producer.send_offsets_to_transaction(offsets, group_metadata, self._timeout), self._timeout
        )
        producer.commit_transaction(self._timeout)
        return ledger_offsets

    def abort_transaction(self) -> None:
        """Try to abort the open transaction, so that readers need not wait for its timeout."""
        with suppress(KafkaException):
            self._producer.abort_transaction(1)

    def _check_delivery(self, error: KafkaError | None, _: Message) -> None:
        if error is not None and error.code() == KafkaError.INVALID_RECORD:
            self.has_invalid_record = True
