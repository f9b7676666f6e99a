"""Brings a worker's data directory up to date with the ledger, catalog and dead letter topics."""

import threading
from contextlib import closing, suppress
from itertools import groupby, starmap

from streams.aggregates.overrides import decode_topic_records, encode_topic_key, merge_overrides
from streams.common.errors import StateError, UnavailableError
from streams.ingest.order_store import OrderStore, PendingChanges
from streams.kafka.admin import fetch_end_offsets, fetch_start_offsets
from streams.kafka.config import KafkaConfig
from streams.kafka.provisioning import prepare_topics
from streams.kafka.reader import PartitionReader, get_last_values, get_next_offset, get_partition
from streams.kafka.records import ProducerRecord
from streams.kafka.writer import KafkaWriter
from streams.schema.record import SHARD_COUNT
from streams.storage.state import StateStore


def bind_to_ledger(state: StateStore, ledger_id: str) -> None:
    """Store `ledger_id` in a new `state`. Raise `StateError` if `state` belongs to another ledger."""
    metadata, directory = state.read_metadata(), state.database.directory
    if metadata.is_embedded:
        raise StateError(
            f"{directory.parent} holds an embedded shop. To move it to Kafka, run `cobuy backup FILE` on it, then "
            "`cobuy restore FILE --brokers ...` and the service with a new --data"
        )
    if not metadata.ledger_id:
        state.update_metadata(ledger_id=ledger_id)
    elif metadata.ledger_id != ledger_id:
        raise StateError(
            f"{directory.parent} belongs to another Kafka cluster, or to topics that were since recreated. Check "
            f"--brokers. If the cluster is correct, save the orders with `cobuy backup FILE`, delete {directory}, "
            "start again, and run `cobuy restore FILE --brokers ...`"
        )


class ShardRecovery:
    """Replays the ledger topic into `shards`, one batch per call, so that the worker can rebalance in between."""

    def __init__(self, kafka: KafkaConfig, order_store: OrderStore, shards: frozenset[int]) -> None:
        """Drop all other shards from `order_store`. Raise `StateError` if it does not match the ledger topic."""
        self._order_store, self.shards = order_store, shards
        state, topic = order_store.state, kafka.topics.ledger
        bind_to_ledger(state, prepare_topics(kafka, check_settings=False))
        state.update_metadata(owned_shards=sorted(state.read_metadata().owned_shards & shards))
        revoked = [(topic, shard) for shard in set(range(SHARD_COUNT)) - shards if order_store.get_offset(shard)]
        for (_, shard), log_start in fetch_start_offsets(kafka, revoked).items():
            if log_start == 0:  # otherwise this may be the only complete copy of the shard
                order_store.compactor.drop_shard(shard)
        offsets = {(topic, shard): order_store.get_offset(shard) for shard in shards}
        for (_, shard), log_end in fetch_end_offsets(kafka, list(offsets)).items():
            if offsets[topic, shard] > log_end:
                raise StateError(
                    f"{topic} partition {shard} ends at offset {log_end}, before the stored offset "
                    f"{offsets[topic, shard]}, so Kafka has lost records. Run `cobuy backup FILE`, delete "
                    f"{state.database.directory}, start again, and run `cobuy restore FILE --brokers ...`"
                )
        self._reader = PartitionReader(kafka, offsets)
        self.restored_count = 0  # order records so far

    @property
    def is_complete(self) -> bool:
        return self._reader.is_caught_up

    def restore_batch(self) -> int:
        """Restore the next batch of order records, and return its size."""
        order_store, batch = self._order_store, self._reader.poll(0.05)
        for (_, shard), group in groupby(sorted(batch, key=get_partition), get_partition):
            records = list(group)
            pending = order_store.stage_restored(shard, get_last_values(records))
            order_store.commit(pending, {shard: get_next_offset(records[-1])})
        self.restored_count += len(batch)
        order_store.metrics.recovery_ratio.set(self._reader.progress)
        if self.is_complete:
            self._skip_aborted_transactions()
            order_store.state.update_metadata(owned_shards=sorted(self.shards))
        return len(batch)

    def close(self) -> None:
        self._reader.close()

    def _skip_aborted_transactions(self) -> None:
        """Advance each stored offset to the last transaction marker that was read.

        Once the records of an aborted transaction are deleted, they cannot be distinguished from lost orders.
        """
        offsets = {shard: position - 1 for (_, shard), position in self._reader.positions.items()}
        shards = [shard for shard, offset in offsets.items() if offset > self._order_store.get_offset(shard)]
        self._order_store.commit(PendingChanges({shard: [] for shard in shards}), offsets)


class CatalogReplicator:
    """Copies the unsharded state into `state`: the catalog overrides, and the number of dead letters.

    Each version of an override has its own topic key, so it also writes a tombstone for each superseded version. A
    tombstone that is lost in a crash only leaves a record that every reader ignores.
    """

    def __init__(self, kafka: KafkaConfig, state: StateStore) -> None:
        self._state, self._topics = state, kafka.topics
        metadata = state.read_metadata()
        start_offsets = {
            (kafka.topics.catalog, 0): metadata.overrides_offset,
            (kafka.topics.dead_letters, 0): metadata.dead_letter_offset,
        }
        self._reader = PartitionReader(kafka, start_offsets)
        self._writer, self._superseded_keys = KafkaWriter(kafka), set[bytes]()
        self.is_restored = False

    def run(self, stop: threading.Event) -> None:
        with closing(self._reader):
            while not stop.is_set():
                with suppress(UnavailableError):  # the worker reports outages
                    self._copy_batch()

    def _copy_batch(self) -> None:
        state, records = self._state, self._reader.poll(0.2 if self.is_restored else 0.02)
        if overrides := [record for record in records if record.topic() == self._topics.catalog]:
            self._store_overrides(decode_topic_records(get_last_values(overrides)))
            state.update_metadata(overrides_offset=get_next_offset(overrides[-1]))
        if dead_letters := [record for record in records if record.topic() == self._topics.dead_letters]:
            rejected_count = state.read_metadata().rejected_count + len(dead_letters)
            state.update_metadata(rejected_count=rejected_count, dead_letter_offset=get_next_offset(dead_letters[-1]))
        self.is_restored = self._reader.is_caught_up
        if self._superseded_keys:
            topic = self._topics.catalog
            self._writer.send_records([ProducerRecord(topic, None, key, 0) for key in self._superseded_keys])
            self._superseded_keys.clear()

    def _store_overrides(self, incoming: list[tuple[bytes, bytes]]) -> None:
        stored = self._state.read_selected_overrides(dict(incoming))
        topic_keys = set(starmap(encode_topic_key, [*stored.items(), *incoming]))
        self._state.write_overrides(merge_overrides(stored, incoming))
        self._superseded_keys |= topic_keys.difference(starmap(encode_topic_key, stored.items()))
