"""Writes batches to the order store in a local data directory."""

import os
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import msgspec

from streams.aggregates.overrides import count_item_outcomes, merge_overrides
from streams.common.config import AggregationConfig
from streams.common.errors import StateError
from streams.ingest.client import WriteBatch, WriteResult
from streams.ingest.feed import CommitBuffer, FeedUpdate
from streams.ingest.order_store import OrderStore, open_order_store
from streams.schema.events import DeadLetter
from streams.schema.record import SHARD_COUNT


class LocalWriter:
    """A thread-safe BatchWriter that owns every shard."""

    def __init__(self, order_store: OrderStore, data_directory: Path) -> None:
        self.order_store, self.commits = order_store, CommitBuffer()
        self._dead_letter_path, self._lock = get_dead_letter_path(data_directory), threading.Lock()
        metadata = order_store.state.read_metadata()
        if not metadata.ledger_id:
            ledger_id = f"embedded {uuid.uuid4().hex}"
            order_store.state.update_metadata(ledger_id=ledger_id, owned_shards=list(range(SHARD_COUNT)))
        elif not metadata.is_embedded:
            raise StateError(f"{data_directory} belongs to a Kafka worker; pass --brokers, or use another --data")
        order_store.metrics.recovery_ratio.set(1)

    def write(self, batch: WriteBatch, events: object = None) -> WriteResult:
        state, metrics = self.order_store.state, self.order_store.metrics
        with self._lock, metrics.commit_time.time():
            pending = self.order_store.stage_orders(batch.orders)
            self.order_store.commit(pending)
            stored_overrides = state.read_selected_overrides(batch.overrides)
            item_outcome_counts = count_item_outcomes(stored_overrides, batch.overrides)
            if overrides := merge_overrides(stored_overrides, batch.overrides.items()):
                state.write_overrides(overrides)
            if (records := pending.get_new_records()) or overrides:
                self.commits.append_update(FeedUpdate(records, overrides, time.time()))
            if dead_letters := batch.dead_letters + pending.dead_letters:
                self._append_dead_letters(dead_letters)
                state.update_metadata(rejected_count=state.read_metadata().rejected_count + len(dead_letters))
        metrics.count_orders(**pending.count_outcomes(len(batch.dead_letters)))
        return WriteResult(pending.dead_letters, pending.outcomes, item_outcome_counts)

    def _append_dead_letters(self, dead_letters: list[DeadLetter]) -> None:
        try:
            with self._dead_letter_path.open("ab") as file:
                file.write(msgspec.json.Encoder().encode_lines(dead_letters))
                file.flush()
                os.fsync(file)
        except OSError as error:
            raise StateError(f"cannot write {self._dead_letter_path}: {error.strerror}") from None


def get_dead_letter_path(data_directory: Path) -> Path:
    return data_directory / "dead-letters.jsonl"


@contextmanager
def open_local_writer(data_directory: Path, config: AggregationConfig) -> Iterator[LocalWriter]:
    """Open a writer with a background compaction thread. On a clean exit, compact the remaining journal."""
    with open_order_store(data_directory, config) as order_store, ThreadPoolExecutor(1) as executor:
        writer, stop = LocalWriter(order_store, data_directory), threading.Event()
        compaction = executor.submit(order_store.compactor.run_compaction_loop, stop)
        try:
            yield writer
        finally:
            stop.set()
            compaction.result()
        order_store.compactor.compact_shards()
