"""Access to an embedded order store that another process has open, through a Unix socket."""

import os
import secrets
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from pathlib import Path

import msgspec

from cobuy.runtime.rpc import RpcClient, serve_requests
from streams.common.errors import FeedLagError, UnavailableError
from streams.embedded.writer import LocalWriter
from streams.ingest.client import WriteBatch, WriteResult
from streams.ingest.feed import ChangeFeed, FeedUpdate
from streams.storage.state import get_state_signature

ADDRESS_FILE_NAME = "ingest.address"  # in the data directory; contains the authentication key and the socket's path

_decode_batch = msgspec.msgpack.Decoder(WriteBatch).decode


def open_private_file(path: str, flags: int) -> int:
    """An `opener` for `open` that creates the file with access for its owner only."""
    return os.open(path, flags, 0o600)


@contextmanager
def serve_ingest_socket(data_directory: Path, writer: LocalWriter) -> Iterator[None]:
    """Serve `writer`. The socket is outside `data_directory`, whose path may exceed the limit for socket paths."""
    address, key = f"{tempfile.gettempdir()}/cobuy-{secrets.token_hex(8)}.sock", secrets.token_hex()

    def accept_connections() -> None:
        while True:
            with suppress(AuthenticationError, EOFError, ConnectionError):
                threading.Thread(target=serve_requests, args=(listener.accept(), writer), daemon=True).start()

    with Listener(address, "AF_UNIX", backlog=64, authkey=key.encode()) as listener:
        threading.Thread(target=accept_connections, daemon=True).start()
        with open(data_directory / ADDRESS_FILE_NAME, "w", opener=open_private_file) as file:
            file.write(f"{key} {address}")
        try:
            yield
        finally:
            (data_directory / ADDRESS_FILE_NAME).unlink(missing_ok=True)


def connect_ingest_socket(data_directory: Path) -> RpcClient[LocalWriter]:
    try:
        key, _, address = (data_directory / ADDRESS_FILE_NAME).read_text().partition(" ")
        return RpcClient(Client(address, "AF_UNIX", authkey=key.encode()), "ingest")
    except OSError, EOFError, AuthenticationError:
        raise UnavailableError(f"no ingest role is running on {data_directory}") from None


class SocketWriter:
    """A `BatchWriter` that connects at its first write, and again after a failed one."""

    def __init__(self, data_directory: Path, client: RpcClient[LocalWriter] | None = None) -> None:
        self._data_directory, self._client = data_directory, client

    def write(self, batch: WriteBatch, events: object = None) -> WriteResult:
        client = self._client = self._client or connect_ingest_socket(self._data_directory)
        try:
            return client.call_remote(_write_batch, msgspec.msgpack.encode(batch))
        except UnavailableError:
            self._client = None
            raise


def open_local_feed(data_directory: Path) -> ChangeFeed:
    """Return a feed of all later commits to `data_directory`. Open it before the snapshot that it continues."""
    try:
        return SocketChangeFeed(connect_ingest_socket(data_directory))
    except UnavailableError:
        return DirectoryChangeFeed(data_directory)


class SocketChangeFeed:
    """Reads the commits of a running ingest process."""

    def __init__(self, client: RpcClient[LocalWriter]) -> None:
        self._client, self.caught_up = client, False
        self._next_sequence = client.call_remote(_get_next_sequence)

    def poll(self, timeout: float) -> list[FeedUpdate]:
        try:
            updates = self._client.call_remote(_read_commits, self._next_sequence, timeout if self.caught_up else 0)
        except UnavailableError:
            raise FeedLagError from None
        self._next_sequence, self.caught_up = self._next_sequence + len(updates), True
        return updates


class DirectoryChangeFeed:
    """For a data directory without an ingest process. Any change raises `FeedLagError`, to request a new snapshot."""

    def __init__(self, data_directory: Path) -> None:
        self._data_directory, self.caught_up = data_directory, False
        self._signature = get_state_signature(data_directory)

    def poll(self, timeout: float) -> list[FeedUpdate]:
        time.sleep(timeout if self.caught_up else 0)
        self.caught_up = True
        if get_state_signature(self._data_directory) != self._signature:
            raise FeedLagError
        return []


def _write_batch(writer: LocalWriter, encoded_batch: bytes) -> WriteResult:
    return writer.write(_decode_batch(encoded_batch))


def _get_next_sequence(writer: LocalWriter) -> int:
    return writer.commits.next_sequence


def _read_commits(writer: LocalWriter, sequence: int, timeout: float) -> list[FeedUpdate]:
    return writer.commits.read_since(sequence, timeout)
