"""Backups: a zip of the order records, the catalog overrides and the live releases. All other state derives from these.

The format is the same with and without Kafka, so a backup also moves a shop from one to the other.
"""

import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path

import msgspec

from cobuy.config.settings import Settings
from cobuy.runtime.ingest_ipc import open_private_file
from cobuy.runtime.shop import SECRET_PATH, ShopContext
from cobuy.runtime.stored_rules import RULES_FILE_NAME, apply_stored_rules, encode_rules
from models.jobs import JOBS
from models.registry.records import ReleaseMetadata
from models.registry.serialization import deserialize_model, serialize_model
from streams.aggregates.overrides import CatalogOverrides, merge_overrides
from streams.common.errors import ConfigError, DataError, InsufficientDataError, StateError
from streams.ingest.feed import FeedUpdate
from streams.kafka.feed import read_ledger
from streams.schema.record import SHARD_COUNT, decode_packed_record
from streams.storage.state import open_state_reader

FORMAT_VERSION = 3
RECORDS_PER_MEMBER = 5_000
_HASHED_ORDER_ID = re.compile("[0-9a-f]{24}")  # as the importer derives from a customer id, a day and the secret


def write_backup(shop: ShopContext, path: Path, warn: Callable[[str], None]) -> int:
    """Write `path` atomically and return its number of order records. `warn` is told of each damaged release."""
    temporary_path, overrides, record_count = path.with_name(f"{path.name}.unfinished"), CatalogOverrides(), 0
    try:
        with open(temporary_path, "wb", opener=open_private_file) as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr("format", str(FORMAT_VERSION))
                archive.writestr(RULES_FILE_NAME, encode_rules(shop.settings.rules))
                for index, update in enumerate(_read_shop(shop, warn)):
                    archive.writestr(f"ledger/{index}", msgspec.msgpack.encode([*map(msgspec.Raw, update.records)]))
                    merge_overrides(overrides, update.overrides.items())
                    record_count += len(update.records)
                archive.writestr("facts", msgspec.msgpack.encode(overrides))
                archive.writestr("secret", shop.get_secret())
                for job_name in JOBS:
                    _write_release(archive, shop, job_name, warn)
            file.flush()
            os.fsync(file)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    return record_count


def restore_backup(shop: ShopContext, path: Path, warn: Callable[[str], None]) -> int:
    """Merge the backup at `path` into `shop`, where newer data wins. Return the number of order records written."""
    record_count = 0
    try:
        with zipfile.ZipFile(path) as archive:
            if damaged_member := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged_member} fails its checksum")
            if (version := int(archive.read("format"))) > FORMAT_VERSION:
                raise StateError(f"{path} has format {version} and this cobuy reads {FORMAT_VERSION}; upgrade cobuy")
            if RULES_FILE_NAME in archive.namelist():
                shop = ShopContext(apply_stored_rules(shop.settings, archive.read(RULES_FILE_NAME)))
            _restore_secret(archive, shop, warn)
            with shop.open_ingest_client() as client:
                for records in _iter_archived_records(archive):
                    dead_letters = client.restore_orders(records)
                    record_count += len(records) - len(dead_letters)
                    for dead_letter in dead_letters:
                        warn(f"not restored: {dead_letter.source}: {dead_letter.reason}")
                client.restore_overrides(msgspec.msgpack.decode(archive.read("facts"), type=CatalogOverrides))
            for job_name in JOBS:
                if f"{job_name}.json" in archive.namelist() and shop.registry.read_history(job_name).live is None:
                    metadata = msgspec.json.decode(archive.read(f"{job_name}.json"), type=ReleaseMetadata)
                    shop.registry.add_release(job_name, deserialize_model(archive.read(f"{job_name}.zip")), metadata)
    except (zipfile.BadZipFile, zlib.error, KeyError) as error:
        raise DataError(f"{path} is damaged, or is not a cobuy backup ({error})") from None
    return record_count


def _iter_archived_records(archive: zipfile.ZipFile) -> Iterator[list[bytes]]:
    """Yield the newest member first: one from Kafka may have several states of an order, and a tie keeps the first."""
    names = (name for name in reversed(archive.namelist()) if name.startswith("ledger/"))
    return ([*map(bytes, msgspec.msgpack.decode(archive.read(name), type=list[msgspec.Raw]))] for name in names)


def _restore_secret(archive: zipfile.ZipFile, shop: ShopContext, warn: Callable[[str], None]) -> None:
    """Keep whichever secret order ids were derived from. Raise `ConfigError` if that is both."""
    secret = archive.read("secret")
    if shop.object_store.get(SECRET_PATH) not in (None, secret):
        archived_ids = _select_hashed_ids(_iter_archived_records(archive))
        if not archived_ids:
            return
        stored_ids = set()
        with suppress(InsufficientDataError):
            stored_ids = _select_hashed_ids(update.records for update in _read_shop(shop, warn))
        if stored_ids & archived_ids:  # the shop's own ids, which only resemble hashes
            return
        if stored_ids:
            raise ConfigError(
                "this shop and the backup both have orders grouped by customer and day, under different secrets, so "
                "the same orders would count twice. Restore into an empty --data, then import the newer files there"
            )
        shop.object_store.delete_objects([SECRET_PATH])
    shop.object_store.put_private(SECRET_PATH, secret)


def _select_hashed_ids(batches: Iterable[list[bytes]]) -> set[str]:
    order_ids = (decode_packed_record(record).order_id for records in batches for record in records)
    return set(filter(_HASHED_ORDER_ID.fullmatch, order_ids))


def _read_shop(shop: ShopContext, warn: Callable[[str], None]) -> Iterator[FeedUpdate]:
    return read_ledger(shop.kafka) if shop.kafka else _read_data_directory(shop.settings, warn)


def _write_release(archive: zipfile.ZipFile, shop: ShopContext, job_name: str, warn: Callable[[str], None]) -> None:
    """Add the newest eligible release of `job_name` that loads. A damaged model must not stop a backup of orders."""
    try:
        history = shop.registry.read_history(job_name)
    except StateError as error:
        warn(f"not backed up: {error}")
        return
    for metadata in history.eligible:
        try:
            model = shop.registry.load_release(job_name, metadata).model
        except StateError as error:
            warn(f"not backed up: {error}")
        else:
            archive.writestr(f"{job_name}.json", msgspec.json.encode(metadata))
            archive.writestr(f"{job_name}.zip", serialize_model(model), zipfile.ZIP_STORED)
            return


def _read_data_directory(settings: Settings, warn: Callable[[str], None]) -> Iterator[FeedUpdate]:
    """With `kafka.skip_lost_records`, a worker's subset of the shards is accepted: it may be their only copy."""
    state = open_state_reader(settings.data)
    if state is None:
        raise InsufficientDataError(f"{settings.data} holds no orders; check --data or, with Kafka, pass --brokers")
    if len(state.read_metadata().owned_shards) < SHARD_COUNT:
        if not settings.kafka.skip_lost_records:
            raise ConfigError(f"{settings.data} does not hold the whole ledger; with Kafka, pass --brokers")
        warn(f"{settings.data} holds only some shards; back up the other workers too, and restore every file")
    for shard in range(SHARD_COUNT):
        for records in batched(state.iter_records(shard), RECORDS_PER_MEMBER, strict=False):
            yield FeedUpdate(list(records), {}, 0)
    yield FeedUpdate([], state.read_overrides(), 0)
