"""The object store for snapshots and releases: a local directory or S3-compatible storage. Writes are atomic."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import NamedTemporaryFile

from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, S3Store

from streams.common.errors import ConfigError, UnavailableError


class ObjectStore:
    def __init__(self, location: str) -> None:
        """`location` is a path, or `s3://bucket/prefix` with the endpoint and credentials in the AWS_* variables."""
        self.location, self.is_local = location, "://" not in location
        self._backend: LocalStore | S3Store
        with self._translate_errors():
            if self.is_local:
                self._backend = LocalStore(Path(location).absolute(), mkdir=True)
            elif location.startswith("s3://"):
                retry_config = {"max_retries": 3, "retry_timeout": timedelta(seconds=20)}
                self._backend = S3Store.from_url(location, retry_config=retry_config)  # type: ignore[arg-type]
            else:
                raise ConfigError("the store must be a directory or an s3:// address")

    def get(self, path: str) -> bytes | None:
        """Return the object at `path`, or None if there is none."""
        with self._translate_errors(), suppress(FileNotFoundError):
            return bytes(self._backend.get(path).bytes())
        return None

    def put(self, path: str, data: bytes) -> None:
        with self._translate_errors():
            self._backend.put(path, data)
        self._sync_file(path)

    def put_if_absent(self, path: str, data: bytes) -> bool:
        """Write an object unless it exists, and return whether it was written. Of concurrent callers, one succeeds."""
        with self._translate_errors(), suppress(AlreadyExistsError):
            self._backend.put(path, data, mode="create")
            self._sync_file(path)
            return True
        return False

    def put_private(self, path: str, data: bytes) -> None:
        """Write an object unless it exists. In a local store, only the file's owner can read it afterwards."""
        if not self.is_local:
            self.put_if_absent(path, data)
            return
        target = Path(self.location, path)
        with NamedTemporaryFile(dir=target.parent, buffering=0) as file:  # created with mode 0600
            file.write(data)
            os.fsync(file)
            with suppress(FileExistsError):
                target.hardlink_to(file.name)
        with suppress(PermissionError):
            target.chmod(0o600)  # formats 1 and 2 left it readable

    def list_objects(self, prefix: str) -> dict[str, float]:
        """Return the modification time (Unix seconds) of each object under `prefix`, by sorted relative path."""
        with self._translate_errors():
            objects = self._backend.list(prefix).collect()
        times = {entry["path"].removeprefix(f"{prefix}/"): entry["last_modified"].timestamp() for entry in objects}
        return dict(sorted(times.items()))

    def delete_objects(self, paths: Iterable[str]) -> None:
        """Delete the objects at `paths`, and ignore those that do not exist."""
        for path in paths:
            with self._translate_errors(), suppress(FileNotFoundError):
                self._backend.delete(path)

    def _sync_file(self, path: str) -> None:
        if self.is_local:
            with suppress(FileNotFoundError), (Path(self.location) / path).open("rb") as file:
                os.fsync(file)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseError as error:
            raise UnavailableError(f"cannot use the store {self.location}: {str(error).splitlines()[0]}") from None
