"""Shard snapshots in the object store, through which jobs and servers read the shards of other workers.

Blocks are immutable, so publishing uploads only the new ones, then a manifest named after its offset. Readers use
the greatest offset, which makes a late write by a former owner harmless.
"""

import time

import msgspec
from msgspec import Struct, field

from streams.aggregates.overrides import CatalogOverrides
from streams.common.errors import StateError, UnavailableError
from streams.storage.blocks import Manifest, StoredShard
from streams.storage.object_store import ObjectStore

RETENTION_SECONDS = 900  # how long a replaced snapshot stays readable
_GLOBAL_PATH = "snapshots/shop"


class GlobalSnapshot(Struct, tag=1, tag_field="format"):
    """The state that belongs to no shard."""

    ledger_id: str = field(name="origin")
    overrides: CatalogOverrides = field(default_factory=dict, name="facts")
    rejected_count: int = field(default=0, name="rejected")


def publish_global_snapshot(object_store: ObjectStore, snapshot: GlobalSnapshot) -> None:
    object_store.put(_GLOBAL_PATH, msgspec.msgpack.encode(snapshot))


def read_global_snapshot(object_store: ObjectStore, ledger_id: str = "") -> GlobalSnapshot | None:
    """Return the published snapshot, if any. Raise StateError if `ledger_id` is given and the snapshot's differs."""
    stored = object_store.get(_GLOBAL_PATH)
    snapshot = None if stored is None else msgspec.msgpack.decode(stored, type=GlobalSnapshot)
    if snapshot and ledger_id and snapshot.ledger_id != ledger_id:
        raise StateError(
            f"the snapshots in {object_store.location} come from another Kafka cluster, or from topics that were "
            "since recreated; delete its snapshots/ directory, or use another --store"
        )
    return snapshot


def publish_shard(object_store: ObjectStore, shard: int, local_shard: StoredShard) -> None:
    """Upload `local_shard` unless it is already published, then delete expired snapshots of the shard."""
    prefix, manifest = _get_shard_prefix(shard), local_shard.manifest
    objects, name = object_store.list_objects(prefix), f"{manifest.offset:020}.json"
    if name in objects and _read_manifest(object_store, prefix, name).config_fingerprint == manifest.config_fingerprint:
        return
    for block_name in _get_block_names(manifest) - objects.keys():
        object_store.put(f"{prefix}/{block_name}", local_shard.read_block(block_name))
    object_store.put(f"{prefix}/{name}", msgspec.json.encode(manifest))
    _delete_expired(object_store, prefix)


def read_published_shard(object_store: ObjectStore, shard: int) -> StoredShard | None:
    """Return the snapshot of `shard` with the greatest offset, if there is one."""
    prefix = _get_shard_prefix(shard)
    manifest_names = [name for name in object_store.list_objects(prefix) if name.endswith(".json")]
    if not manifest_names:
        return None
    manifest = _read_manifest(object_store, prefix, manifest_names[-1])
    return StoredShard(manifest, lambda name: _read_object(object_store, f"{prefix}/{name}"))


def _delete_expired(object_store: ObjectStore, prefix: str) -> None:
    """Delete the manifests that were replaced over RETENTION_SECONDS ago, and the old blocks that no other lists."""
    write_times, cutoff = object_store.list_objects(prefix), time.time() - RETENTION_SECONDS
    manifest_names = [name for name in write_times if name.endswith(".json")]
    replace_times = [*(write_times[name] for name in manifest_names[1:]), time.time()]
    retained = {name for name, replace_time in zip(manifest_names, replace_times, strict=True) if replace_time > cutoff}
    retained.update(*(_get_block_names(_read_manifest(object_store, prefix, name)) for name in list(retained)))
    object_store.delete_objects(
        f"{prefix}/{name}" for name, write_time in write_times.items() if name not in retained and write_time < cutoff
    )


def _get_shard_prefix(shard: int) -> str:
    return f"snapshots/{shard:02}"


def _get_block_names(manifest: Manifest) -> set[str]:
    return {block.name for blocks in manifest.tables.values() for block in blocks}


def _read_manifest(object_store: ObjectStore, prefix: str, name: str) -> Manifest:
    try:
        return msgspec.json.decode(_read_object(object_store, f"{prefix}/{name}"), type=Manifest)
    except msgspec.DecodeError as error:
        raise StateError(
            f"{prefix}/{name} in {object_store.location} is damaged or from a newer cobuy ({error})"
        ) from None


def _read_object(object_store: ObjectStore, path: str) -> bytes:
    data = object_store.get(path)
    if data is None:
        raise UnavailableError(f"{path} was deleted from {object_store.location} while it was being read; try again")
    return data
