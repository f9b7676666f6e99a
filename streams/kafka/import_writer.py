"""A Kafka writer that computes what its orders will change, by merging them into a copy of the ledger topic.

The outcomes are those of the workers, unless another producer changes the same orders during the import. They are
"queued" if the ledger is too large to copy, or if the workers have not merged the earlier orders.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from confluent_kafka.admin import AdminClient
from tenacity import Retrying, retry_if_result, stop_after_delay, wait_fixed

from streams.common.errors import CobuyError
from streams.ingest.client import WriteBatch, WriteResult
from streams.kafka.admin import (
    REQUEST_TIMEOUT_SECONDS,
    fetch_end_offsets,
    fetch_lagging_offsets,
    translate_kafka_errors,
)
from streams.kafka.group_consumer import GROUP_NAME
from streams.kafka.reader import get_last_values, read_to_end
from streams.kafka.writer import KafkaWriter
from streams.schema.merge import merge_records
from streams.schema.record import SHARD_COUNT

MAX_RECORD_COUNT = 500_000  # in the copy, which bounds its memory and the time to read it
CATCH_UP_TIMEOUT_SECONDS = 2


class ImportWriter(KafkaWriter):
    """For one thread. The ledger is copied at the first write of events."""

    def write(self, batch: WriteBatch, events: Sequence[bytes] | None = None) -> WriteResult:
        records = self._records if events else None
        result = super().write(batch, events)
        if records is None or len(records) > MAX_RECORD_COUNT:
            return result
        outcomes = list(result.outcomes)
        for index, (order_id, record, options) in enumerate(batch.orders):
            if outcomes[index] != "rejected":
                records[order_id], outcomes[index] = merge_records(records.get(order_id), record, options)
        return WriteResult(result.dead_letters, outcomes)

    @cached_property
    def _records(self) -> dict[bytes, bytes] | None:
        """The order records by order id, or None if they are not available."""
        partitions = [(self._topics.ledger, shard) for shard in range(SHARD_COUNT)]
        with suppress(CobuyError), translate_kafka_errors(self._kafka):  # the import does not depend on the counts
            is_small = sum(fetch_end_offsets(self._kafka, partitions).values()) <= MAX_RECORD_COUNT
            if is_small and all(map(self._wait_for_workers, (self._topics.orders, self._topics.shards))):
                batches = read_to_end(self._kafka, dict.fromkeys(partitions, 0))
                return {order_id: record for batch in batches for order_id, record in get_last_values(batch).items()}
        return None

    def _wait_for_workers(self, topic: str) -> bool:
        """Return whether the workers commit all present records of `topic` within CATCH_UP_TIMEOUT_SECONDS."""
        admin = AdminClient(self._kafka.build_admin_config())
        group_id = self._kafka.build_consumer_config(GROUP_NAME)["group.id"]
        metadata = admin.list_topics(topic, REQUEST_TIMEOUT_SECONDS).topics[topic]
        end_offsets = fetch_end_offsets(self._kafka, [(topic, index) for index in metadata.partitions])

        def is_caught_up() -> bool:
            lagging_offsets = fetch_lagging_offsets(admin, group_id, list(end_offsets))
            return all(offset >= end_offsets[partition] for partition, offset in lagging_offsets.items())

        return Retrying(
            retry=retry_if_result(lambda is_done: not is_done),
            stop=stop_after_delay(CATCH_UP_TIMEOUT_SECONDS),
            wait=wait_fixed(0.1),
            retry_error_callback=lambda _: False,
        )(is_caught_up)
