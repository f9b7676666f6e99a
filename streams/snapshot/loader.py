"""Assembles a snapshot from exactly one copy of each shard: the local one or the published one, whichever is newer."""

import polars as pl

from streams.aggregates.lines import LineBatch
from streams.common.config import AggregationConfig
from streams.common.errors import ConfigError, IncompleteSnapshotError
from streams.schema.record import SHARD_COUNT, PackedOrderRecord, decode_packed_record
from streams.snapshot.published import GlobalSnapshot, read_global_snapshot, read_published_shard
from streams.snapshot.snapshot import Snapshot
from streams.storage.object_store import ObjectStore
from streams.storage.state import StateStore, StoreMetadata, decode_journal_pages


def load_snapshot(
    state: StateStore | None,
    object_store: ObjectStore | None,
    config: AggregationConfig,
    *,
    require_all_shards: bool = True,
) -> Snapshot:
    """Load a snapshot from the local `state` and from what other workers have published to `object_store`.

    A shard that is in neither raises IncompleteSnapshotError, or is omitted if `require_all_shards` is false.
    """
    metadata = state.read_metadata() if state else StoreMetadata()
    object_store = None if metadata.is_embedded else object_store
    global_snapshot = read_global_snapshot(object_store, metadata.ledger_id) if object_store else None
    shards, offsets, pages = [], {}, list[bytes]()
    unaggregated_records = list[PackedOrderRecord]()  # of local shards whose blocks were built with another config
    for shard in range(SHARD_COUNT):
        published = read_published_shard(object_store, shard) if object_store else None
        if state and shard in metadata.owned_shards:
            manifest = state.read_manifest(shard, config)
            journal = dict(state.iter_journal(shard, manifest.offset))
            offsets[shard] = max(journal, default=manifest.offset)
            if published is None or published.manifest.offset <= offsets[shard]:
                if manifest.config_fingerprint == config.fingerprint:
                    shards.append(state.open_shard(shard, manifest))
                    pages += journal.values()
                else:
                    unaggregated_records += map(decode_packed_record, state.iter_records(shard))
                continue
        if published:
            if published.manifest.config_fingerprint != config.fingerprint:
                raise ConfigError("the workers count by other rules; give every role the same [rules] settings")
            shards.append(published)
            offsets[shard] = published.manifest.offset
    if require_all_shards and (metadata.ledger_id or global_snapshot or offsets) and len(offsets) < SHARD_COUNT:
        missing = ", ".join(str(shard) for shard in range(SHARD_COUNT) if shard not in offsets)
        raise IncompleteSnapshotError(
            f"no snapshot of shards {missing}. If workers are still restoring, try again; "
            "if there are several, give them and this command the same --store"
        )
    journal_lines = decode_journal_pages(pages, config).to_table()
    if unaggregated_records:  # negative order indices keep these records distinct from the journal's
        lines = LineBatch.from_records(unaggregated_records, config).to_table()
        journal_lines = pl.concat([journal_lines, lines.with_columns(order=-1 - pl.col("order"))])
    if state and metadata.owned_shards:
        global_snapshot = GlobalSnapshot(metadata.ledger_id, state.read_overrides(), metadata.rejected_count)
    shop = global_snapshot or GlobalSnapshot(metadata.ledger_id)
    snapshot = Snapshot(config, shards, journal_lines, shop.overrides, offsets, shop.ledger_id, shop.rejected_count)
    return snapshot.exclude_future_orders()
