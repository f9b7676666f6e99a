"""Releases in the object store, under `releases/JOB_NAME/`.

The model file is written first, named by its checksum. It becomes a release when a numbered metadata record that
refers to it is created atomically. A job that crashes between the two writes leaves nothing that readers see, and
concurrent jobs get distinct numbers.
"""

import time
from functools import lru_cache
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from models.registry.artifact import Model, Release
from models.registry.records import JobRun, ReleaseHistory, ReleaseMetadata
from models.registry.serialization import deserialize_model, serialize_model
from streams.common.errors import InsufficientDataError, StateError
from streams.storage.object_store import ObjectStore

RETAINED_RELEASE_COUNT = 5  # per job: this many accepted releases, and this many of any outcome
ORPHAN_GRACE_SECONDS = 3_600  # a model file without a record may belong to a running job for this long


class ReleaseRegistry:
    """Adds, lists, loads and rolls back the releases of every job."""

    def __init__(self, store: ObjectStore) -> None:
        self._store = store
        # modified_at is part of the cache key, so a record that was deleted and created again is read again.
        self._read_metadata = lru_cache(maxsize=64)(lambda path, modified_at: self._read_json(path, ReleaseMetadata))

    def read_history(self, job_name: str) -> ReleaseHistory:
        prefix = f"releases/{job_name}/records"
        files = self._store.list_objects(prefix)
        releases = [self._read_metadata(f"{prefix}/{name}", modified_at) for name, modified_at in files.items()]
        pinned_number = self._read_json(f"releases/{job_name}/pinned.json", int)
        return ReleaseHistory([release for release in releases if release], pinned_number)

    def load_live_release(self, job_name: str) -> Release | None:
        metadata = self.read_history(job_name).live
        return self.load_release(job_name, metadata) if metadata else None

    def load_release(self, job_name: str, metadata: ReleaseMetadata) -> Release:
        """Load the model that `metadata` refers to. Raise `StateError` if it is missing or fails its checksum."""
        data = self._store.get(f"releases/{job_name}/models/{metadata.checksum}.zip")
        if data is None or sha256(data).hexdigest() != metadata.checksum:
            raise StateError(
                f"{job_name} release {metadata.id} in {self._store.location} is damaged; "
                f"run `cobuy train {job_name} --force` or `cobuy rollback {job_name}`"
            )
        return Release(metadata.id, deserialize_model(data))

    def add_release(self, job_name: str, model: Model, metadata: ReleaseMetadata) -> ReleaseMetadata:
        """Store a release, and return `metadata` with its number and checksum. A refused model is not stored."""
        data = serialize_model(model)
        metadata = replace(metadata, checksum=sha256(data).hexdigest())
        if metadata.refusal_reason is None:
            self._store.put(f"releases/{job_name}/models/{metadata.checksum}.zip", data)
        while True:
            last_number = max((release.number for release in self.read_history(job_name).releases), default=0)
            metadata = replace(metadata, number=last_number + 1)
            if self._store.put_if_absent(_format_record_path(job_name, metadata), msgspec.json.encode(metadata)):
                self._prune_releases(job_name)
                return metadata

    def pin_previous_release(self, job_name: str) -> ReleaseMetadata:
        """Roll back: make the accepted release before the live one live, until `unpin_release` is called."""
        earlier = self.read_history(job_name).eligible[1:]
        if not earlier:
            raise InsufficientDataError(f"there is no earlier {job_name} release to go back to; see `cobuy releases`")
        self._store.put(f"releases/{job_name}/pinned.json", b"%d" % earlier[0].number)
        return earlier[0]

    def unpin_release(self, job_name: str) -> None:
        self._store.delete_objects([f"releases/{job_name}/pinned.json"])

    def read_last_run(self, job_name: str) -> JobRun:
        return self._read_json(f"releases/{job_name}/attempt.json", JobRun) or JobRun()

    def write_last_run(self, job_name: str, run: JobRun) -> None:
        self._store.put(f"releases/{job_name}/attempt.json", msgspec.json.encode(run))

    def _prune_releases(self, job_name: str) -> None:
        """Delete all but the newest releases and the live one, and the model files that nothing refers to."""
        history, prefix = self.read_history(job_name), f"releases/{job_name}/models"
        newest = slice(-RETAINED_RELEASE_COUNT, None)
        retained = [*history.accepted[newest], *history.releases[newest], *history.eligible[:1]]
        expired = [release for release in history.releases if release not in retained]
        self._store.delete_objects(_format_record_path(job_name, release) for release in expired)
        cutoff = time.time() - ORPHAN_GRACE_SECONDS
        deletable = {name for name, modified_at in self._store.list_objects(prefix).items() if modified_at < cutoff}
        deletable |= {f"{release.checksum}.zip" for release in expired}
        deletable -= {f"{release.checksum}.zip" for release in retained}
        self._store.delete_objects(f"{prefix}/{name}" for name in deletable)

    def _read_json[T](self, path: str, value_type: type[T]) -> T | None:
        data = self._store.get(path)
        try:
            return None if data is None else msgspec.json.decode(data, type=value_type)
        except msgspec.DecodeError as error:
            raise StateError(
                f"{path} in {self._store.location} is from a newer cobuy, or damaged ({error}); upgrade, or delete it"
            ) from None


def _format_record_path(job_name: str, metadata: ReleaseMetadata) -> str:
    return f"releases/{job_name}/records/{metadata.number:08}.json"
