"""The order store maps each order id to its merged record. Aggregates derive from the records that commits replace."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from streams.common.config import AggregationConfig
from streams.common.limits import MAX_RECORD_BYTES
from streams.ingest.compaction import Compactor
from streams.ingest.metrics import IngestMetrics
from streams.schema.events import DeadLetter
from streams.schema.record import SHARD_COUNT, EncodedOrder, get_shard, merge_records
from streams.storage.database import Database
from streams.storage.state import (
    RECORD,
    StateStore,
    encode_journal_page,
    get_state_directory,
    make_journal_key,
    make_shard_key,
)

RecordChange = tuple[bytes, bytes | None, bytes]  # order id, old record, new record

_RECORD_PREFIXES = [make_shard_key(RECORD, shard) for shard in range(SHARD_COUNT)]


@dataclass
class PendingChanges:
    """The uncommitted effect of a batch. Duplicates and stale versions have none."""

    changes: dict[int, list[RecordChange]] = field(default_factory=dict)  # by shard
    dead_letters: list[DeadLetter] = field(default_factory=list)

    def get_new_records(self) -> list[bytes]:
        return [new for changes in self.changes.values() for _, _, new in changes]

    def count_outcomes(self, staged_count: int, invalid_count: int) -> dict[str, int]:
        """Return the arguments of `IngestMetrics.count_orders`. `invalid_count` records failed before staging."""
        applied, rejected = sum(map(len, self.changes.values())), len(self.dead_letters)
        unchanged = staged_count - applied - rejected
        return {"applied": applied, "unchanged": unchanged, "rejected": invalid_count + rejected}


class OrderStore:
    """One thread at a time stages and commits. The compactor may run on other threads."""

    def __init__(self, state: StateStore, config: AggregationConfig, metrics: IngestMetrics) -> None:
        self.state, self.config, self.metrics = state, config, metrics
        self.compactor = Compactor(state, config, metrics)

    def stage_orders(self, orders: Iterable[EncodedOrder]) -> PendingChanges:
        """Merge `orders` with the stored records, without writing anything."""
        merged: dict[bytes, bytes] = {}
        for order_id, record in orders:
            merged[order_id] = merge_records(merged[order_id], record) if order_id in merged else record
        shards, pending = list(map(get_shard, merged)), PendingChanges()
        old_records = self._read_records(shards, merged)
        for (order_id, record), shard, old in zip(merged.items(), shards, old_records, strict=True):
            new = record if old is None else merge_records(old, record)
            if len(new) > MAX_RECORD_BYTES:
                reason = f"with its refunds, the order is over the limit of {MAX_RECORD_BYTES} bytes"
                pending.dead_letters.append(DeadLetter(reason, "ledger", {"order_id": order_id.decode()}))
            elif new != old:
                pending.changes.setdefault(shard, []).append((order_id, old, new))
        return pending

    def stage_restored(self, shard: int, records: Mapping[bytes, bytes]) -> PendingChanges:
        """Stage `records` from the changelog. They are already merged, so they replace the stored ones."""
        old_records = self._read_records([shard] * len(records), records)
        return PendingChanges({shard: list(zip(records, old_records, records.values(), strict=True))})

    def commit(self, pending: PendingChanges, offsets: Mapping[int, int] | None = None) -> None:
        """Write the new records and one journal page per shard atomically.

        With Kafka, `offsets` gives each shard's changelog offset after these changes. Without it this is the only
        copy, so the write is synced to disk. A shard with an empty list of changes only advances its offset.
        """
        records, pages = {}, {}
        for shard, changes in pending.changes.items():
            prefix = _RECORD_PREFIXES[shard]
            records.update({prefix + order_id: new for order_id, _, new in changes})
            offset = self.get_offset(shard) + len(changes) if offsets is None else offsets[shard]
            removed = [old for _, old, _ in changes if old is not None]
            pages[shard, offset] = encode_journal_page(removed, [new for _, _, new in changes])
        if pages:
            journal = {make_journal_key(shard, offset): page for (shard, offset), page in pages.items()}
            self.state.database.write(records, journal, sync=offsets is None)
        for (shard, offset), page in pages.items():
            self.compactor.register_page(shard, offset, len(page))
        self.compactor.apply_backpressure()

    def get_offset(self, shard: int) -> int:
        """Return the changelog offset up to which `shard` is committed."""
        return self.compactor.offsets[shard]

    def _read_records(self, shards: list[int], order_ids: Iterable[bytes]) -> list[bytes | None]:
        keys = [_RECORD_PREFIXES[shard] + order_id for shard, order_id in zip(shards, order_ids, strict=True)]
        return self.state.database.get_many(keys)


@contextmanager
def open_order_store(
    data_directory: Path, config: AggregationConfig, metrics: IngestMetrics | None = None, *, verify: bool = False
) -> Iterator[OrderStore]:
    """Lock and open the order store in `data_directory`. With `verify`, first read it all to detect corruption."""
    with Database(get_state_directory(data_directory), writable=True) as database:
        if verify:
            database.verify_checksums()
        yield OrderStore(StateStore(database), config, metrics or IngestMetrics())
