"""Publishes a Kafka worker's shards to the object store."""

import logging
import threading
import time

from streams.common.errors import UnavailableError
from streams.ingest.order_store import OrderStore
from streams.snapshot.published import GlobalSnapshot, publish_global_snapshot, publish_shard, read_global_snapshot
from streams.storage.database import Database
from streams.storage.object_store import ObjectStore
from streams.storage.state import StateStore

log = logging.getLogger(__name__)


class SnapshotPublisher:
    def __init__(self, order_store: OrderStore, object_store: ObjectStore, interval_seconds: float) -> None:
        self._order_store, self._object_store, self._interval_seconds = order_store, object_store, interval_seconds
        self._published_offsets: dict[int, int] = {}
        self._published_global: GlobalSnapshot | None = None

    def run(self, stop: threading.Event) -> None:
        """Publish every `interval_seconds`, when the worker's shards change, and once more after `stop` is set."""
        next_time, shards, is_stopping = 0.0, frozenset[int](), False
        while not is_stopping:
            is_stopping = stop.wait(0.2)
            previous_shards, shards = shards, self._order_store.state.read_metadata().owned_shards
            if is_stopping or shards != previous_shards or time.monotonic() >= next_time:
                try:
                    self._publish_changes(shards)
                except UnavailableError as error:
                    log.warning("snapshot publishing is postponed: %s", error)
                next_time = time.monotonic() + self._interval_seconds

    def _publish_changes(self, shards: frozenset[int]) -> None:
        order_store, metadata = self._order_store, self._order_store.state.read_metadata()
        read_global_snapshot(self._object_store, metadata.ledger_id)  # raises if the store belongs to another ledger
        if 0 in shards:  # the owner of shard 0 also publishes the global snapshot
            snapshot = GlobalSnapshot(metadata.ledger_id, order_store.state.read_overrides(), metadata.rejected_count)
            if snapshot != self._published_global:
                publish_global_snapshot(self._object_store, snapshot)
                self._published_global = snapshot
        if changed := {
            shard for shard in shards if self._published_offsets.get(shard) != order_store.get_offset(shard)
        }:
            order_store.compactor.compact_shards(changed)
            # A read-only view keeps its blocks while compaction continues.
            with Database(order_store.state.database.directory, writable=False) as database:
                view = StateStore(database)
                for shard in changed & view.read_metadata().owned_shards:
                    manifest = view.read_manifest(shard, order_store.config)
                    publish_shard(self._object_store, shard, view.open_shard(shard, manifest))
                    self._published_offsets[shard] = manifest.offset
