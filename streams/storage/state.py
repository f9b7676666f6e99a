"""The key layout of a worker's RocksDB. Each key starts with one byte that identifies its kind."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Raw, Struct, field

from streams.aggregates.lines import LineBatch
from streams.aggregates.overrides import CatalogOverrides
from streams.common.config import AggregationConfig
from streams.common.errors import CorruptStateError
from streams.schema.record import AnyPackedRecord, PackedOrderRecord
from streams.storage.blocks import Manifest, StoredShard
from streams.storage.database import ColumnFamily, Database

RECORD = b"e"  # + shard + order id: an order record
MANIFEST = b"m"  # + shard
JOURNAL = b"j"  # + shard + offset: a page of the records that one commit removed and added, until it is compacted
BLOCK = b"b"  # + shard + block name
_OVERRIDE = b"f"  # + the key of a catalog override
_METADATA = b"n"  # + the stored name of a field of StoreMetadata

_decode_page = msgspec.msgpack.Decoder(tuple[list[AnyPackedRecord], list[AnyPackedRecord]]).decode


class StoreMetadata(Struct, frozen=True):
    ledger_id: str = field(default="", name="origin")  # "embedded ID", or the ids of a Kafka cluster and its topics
    owned_shards: frozenset[int] = field(default=frozenset(), name="held")  # the shards that are complete here
    rejected_count: int = field(default=0, name="rejected")
    dead_letter_offset: int = field(default=0, name="letters_offset")  # Kafka: how far dead letters were counted
    overrides_offset: int = field(default=0, name="facts_offset")  # Kafka: how far the catalog topic was copied

    @property
    def is_embedded(self) -> bool:
        return self.ledger_id.startswith("embedded")


_METADATA_KEYS = {info.name: _METADATA + info.encode_name.encode() for info in msgspec.structs.fields(StoreMetadata)}


@dataclass(frozen=True)
class StateStore:
    """Typed access to the keys of a worker's database."""

    database: Database

    def read_metadata(self) -> StoreMetadata:
        fields = {name.decode(): msgspec.json.decode(value) for name, value in self.database.scan_prefix(_METADATA)}
        return msgspec.convert(fields, StoreMetadata)

    def update_metadata(self, **fields: object) -> None:
        """Durably set some fields of StoreMetadata."""
        changes = {_METADATA_KEYS[name]: msgspec.json.encode(value) for name, value in fields.items()}
        self.database.write(changes, sync=True)

    def read_overrides(self, key_prefix: bytes = b"") -> CatalogOverrides:
        return {key_prefix + suffix: value for suffix, value in self.database.scan_prefix(_OVERRIDE + key_prefix)}

    def write_overrides(self, overrides: Mapping[bytes, bytes]) -> None:
        self.database.write({_OVERRIDE + key: value for key, value in overrides.items()}, sync=True)

    def read_selected_overrides(self, keys: Collection[bytes]) -> CatalogOverrides:
        """Return the stored overrides that have one of `keys`."""
        values = self.database.get_many([_OVERRIDE + key for key in keys])
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    def iter_records(self, shard: int) -> Iterator[bytes]:
        return (record for _, record in self.database.scan_prefix(make_shard_key(RECORD, shard)))

    def iter_journal(self, shard: int, after_offset: int) -> Iterator[tuple[int, bytes]]:
        """Yield the journal pages after `after_offset`, each with the offset at which it ends."""
        pages = self.database.scan_prefix(make_shard_key(JOURNAL, shard), "blocks", (after_offset + 1).to_bytes(8))
        return ((int.from_bytes(offset), page) for offset, page in pages)

    def read_manifest(self, shard: int, config: AggregationConfig) -> Manifest:
        """Return the stored manifest, or an empty one for `config` if the shard has none."""
        stored = self.database.get(make_shard_key(MANIFEST, shard))
        return Manifest(config.fingerprint) if stored is None else msgspec.json.decode(stored, type=Manifest)

    def read_block(self, shard: int, name: str) -> bytes:
        block = self.database.get(make_shard_key(BLOCK, shard, name.encode()), "blocks")
        if block is None:
            raise CorruptStateError(self.database.directory, f"block {name} is missing")
        return block

    def open_shard(self, shard: int, manifest: Manifest) -> StoredShard:
        return StoredShard(manifest, partial(self.read_block, shard))


def get_state_directory(data_directory: Path) -> Path:
    return data_directory / "state"


def open_state_reader(data_directory: Path) -> StateStore | None:
    """Open a read-only view of all that is committed, even if a writer is running. Return None if there is no state."""
    directory = get_state_directory(data_directory)
    return StateStore(Database(directory, writable=False)) if any(directory.glob("OPTIONS-*")) else None


def get_state_signature(data_directory: Path) -> Hashable:
    """Return a value that changes with every commit: the sizes of the write-ahead logs, which are cheap to read."""
    with suppress(FileNotFoundError):
        return frozenset((log.name, log.stat().st_size) for log in get_state_directory(data_directory).glob("*.log"))
    return object()  # a log was deleted during the listing


def make_shard_key(kind: bytes, shard: int, suffix: bytes = b"") -> bytes:
    return kind + bytes([shard]) + suffix


def make_journal_key(shard: int, offset: int) -> bytes:
    return make_shard_key(JOURNAL, shard, offset.to_bytes(8))


def get_shard_prefixes(shard: int, *kinds: bytes) -> list[tuple[ColumnFamily, bytes]]:
    """Return the column family and the key prefix of each of `kinds` in `shard`."""
    return [("blocks" if kind in (JOURNAL, BLOCK) else "default", make_shard_key(kind, shard)) for kind in kinds]


def encode_journal_page(removed: Iterable[bytes], added: Iterable[bytes]) -> bytes:
    """Encode the order records that a commit replaced, and those that it wrote."""
    return msgspec.msgpack.encode((list(map(Raw, removed)), list(map(Raw, added))))


def decode_journal_pages(pages: Iterable[bytes], config: AggregationConfig) -> LineBatch:
    """Return the lines of `pages`, with sign -1 for removed records and 1 for added ones."""
    records: list[PackedOrderRecord] = []
    signs: list[int] = []
    for removed, added in map(_decode_page, pages):
        records += removed + added
        signs += [-1] * len(removed) + [1] * len(added)
    return LineBatch.from_records(records, config, signs)
