"""A RocksDB wrapper with raw byte keys, a format version, atomic writes, and actionable errors."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, Self

from rocksdict import (
    AccessType,
    BlockBasedOptions,
    DBCompactionStyle,
    DBCompressionType,
    DBRecoveryMode,
    Options,
    Rdict,
    WriteBatch,
    WriteOptions,
)

from streams.common.errors import CorruptStateError, StateError
from streams.storage.lock import acquire_lock

FORMAT_VERSION = 3
_FORMAT_KEY = b"#format"

ColumnFamily = Literal["default", "blocks"]  # small values for point lookups; large, short-lived values
KeyChanges = Mapping[bytes, bytes | None]  # None deletes the key


class Database:
    """One process may open a directory as writable. A read-only instance sees the state at the time it was opened."""

    def __init__(self, directory: Path, *, writable: bool) -> None:
        self.directory = directory
        self._lock = acquire_lock(directory.parent, directory.name) if writable else None
        self._families: dict[ColumnFamily, Rdict] = {}
        try:
            with self._translate_errors():
                database = self._open_rocksdb(AccessType.read_write()) if writable else self._open_read_only()
                self._families = {"default": database, "blocks": database.get_column_family("blocks")}
            self._check_format_version(writable)
        except BaseException:
            self.close()
            raise

    def get(self, key: bytes, family: ColumnFamily = "default") -> bytes | None:
        return self.get_many([key], family)[0]

    def get_many(self, keys: list[bytes], family: ColumnFamily = "default") -> list[bytes | None]:
        with self._translate_errors():
            return self._families[family].get(keys)  # type: ignore[arg-type, return-value]

    def scan_prefix(
        self, prefix: bytes, family: ColumnFamily = "default", start: bytes = b""
    ) -> Iterator[tuple[bytes, bytes]]:
        """Yield the keys under `prefix` with their values, from `prefix + start` on. The keys exclude `prefix`."""
        with self._translate_errors():
            cursor = self._families[family].iter()
            cursor.seek(prefix + start)
            while cursor.valid() and (key := cursor.key()).startswith(prefix):
                yield key[len(prefix) :], cursor.value()
                cursor.next()
            cursor.status()  # a corrupt file ends the scan early, and only this call reports it

    def write(
        self,
        values: KeyChanges | None = None,
        blocks: KeyChanges | None = None,
        *,
        delete_prefixes: Sequence[tuple[ColumnFamily, bytes]] = (),
        sync: bool = False,
    ) -> None:
        """Atomically delete the keys under `delete_prefixes`, then apply `values` and `blocks` to their families."""
        batch, options = WriteBatch(raw_mode=True), WriteOptions()
        options.sync = sync
        get_handle = self._families["default"].get_column_family_handle
        for family, prefix in delete_prefixes:
            batch.delete_range(prefix, prefix[:-1] + bytes([prefix[-1] + 1]), get_handle(family))
        for name, changes in (("default", values), ("blocks", blocks)):
            batch.set_default_column_family(get_handle(name))
            for key, value in (changes or {}).items():
                if value is None:
                    batch.delete(key)
                else:
                    batch.put(key, value)
        batch.set_default_column_family(None)  # a traceback may keep `batch` alive, and a handle keeps RocksDB locked
        with self._translate_errors():
            self._families["default"].write(batch, options)

    def verify_checksums(self) -> None:
        """Read every key, which makes RocksDB verify every checksum."""
        for family in self._families:
            for _ in self.scan_prefix(b"", family):
                pass

    def flush(self) -> None:
        with self._translate_errors():
            for family in self._families.values():
                family.flush()

    def get_size(self) -> int:
        """Return the bytes in SST files and memtables."""
        properties = ("rocksdb.total-sst-files-size", "rocksdb.cur-size-all-mem-tables")
        return sum(family.property_int_value(name) or 0 for family in self._families.values() for name in properties)

    def close(self) -> None:
        families, self._families = self._families, {}
        for family in reversed(families.values()):
            with suppress(Exception):  # closing flushes, which fails on a full disk; the write-ahead log has the data
                family.close()
        if self._lock:
            self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_rocksdb(self, access: AccessType) -> Rdict:
        default, blocks, table = Options(raw_mode=True), Options(raw_mode=True), BlockBasedOptions()
        table.set_bloom_filter(10, False)  # most lookups are for new order ids
        table.set_block_size(16 << 10)
        default.set_block_based_table_factory(table)
        default.set_memtable_whole_key_filtering(True)
        default.set_memtable_prefix_bloom_ratio(0.02)
        default.set_compression_type(DBCompressionType.lz4())
        default.set_write_buffer_size(32 << 20)
        default.create_missing_column_families(True)
        default.set_max_total_wal_size(128 << 20)  # a reader replays the write-ahead log when it opens
        # The default recovery mode silently drops everything after a corrupt record.
        default.set_wal_recovery_mode(DBRecoveryMode.tolerate_corrupted_tail_records())
        default.set_keep_log_file_num(3)
        blocks.set_compression_type(DBCompressionType.none())
        blocks.set_compaction_style(DBCompactionStyle.universal())
        blocks.set_write_buffer_size(32 << 20)
        return Rdict(str(self.directory), default, {"default": default, "blocks": blocks}, access)

    def _open_read_only(self) -> Rdict:
        """Retry until the writer deletes no file during the open, because only then is the view complete."""
        while True:
            files = set(self.directory.iterdir())
            try:
                database = self._open_rocksdb(AccessType.read_only())
            except Exception:
                if files <= set(self.directory.iterdir()):
                    raise
            else:
                if files <= set(self.directory.iterdir()):
                    return database
            time.sleep(0.05)

    def _check_format_version(self, writable: bool) -> None:
        """Reject a newer format. An older one is readable, and a writer raises its version before any other write."""
        version = int(self.get(_FORMAT_KEY) or 0)
        if version > FORMAT_VERSION:
            raise StateError(
                f"{self.directory} has format {version} and this cobuy reads {FORMAT_VERSION}; upgrade cobuy"
            )
        if version < FORMAT_VERSION and writable:
            self.write({_FORMAT_KEY: b"%d" % FORMAT_VERSION}, sync=True)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert the plain `Exception`s that rocksdict raises to StateError."""
        try:
            yield
        except Exception as error:
            if type(error) is not Exception:
                raise
            if "Corruption" in str(error) or "No such file" in str(error):
                raise CorruptStateError(self.directory, str(error)) from None
            advice = "; free some space and start again" if "No space" in str(error) else ""
            raise StateError(f"cannot use {self.directory} ({error}){advice}") from None
