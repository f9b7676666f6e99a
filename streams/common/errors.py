"""Exceptions. The message of a `CobuyError` is shown to the user: it says what is wrong, where, and what to do."""

from pathlib import Path


class CobuyError(Exception):
    """Base class of the errors that are reported as one line, without a traceback."""


class DataError(CobuyError):
    """An input record or file is invalid."""


class ConfigError(CobuyError):
    """A setting is invalid, or refers to a resource that cannot be used."""


class UnavailableError(CobuyError):
    """The broker, the object store or the ingest process is unreachable. Retrying is safe."""


class InsufficientDataError(CobuyError):
    """A job has too few orders or months to train on."""


class StateError(CobuyError):
    """Stored state is corrupt, incomplete, locked, or belongs to another deployment."""


class StateInUseError(StateError):
    """Another process holds the lock on the stored state."""


class IncompleteSnapshotError(StateError):
    """A shard is in neither the data directory nor the object store."""


class CorruptStateError(StateError):
    """The RocksDB database in `directory` failed an integrity check."""

    def __init__(self, directory: Path, detail: str) -> None:
        super().__init__(directory, detail)  # pickling rebuilds the exception from these arguments
        self.directory, self.detail = directory, detail

    def __str__(self) -> str:
        return (
            f"the state in {self.directory} is damaged ({self.detail}). Move that directory away, then "
            "`cobuy restore` your last backup and import the orders since; with Kafka, just start the worker again"
        )


class FeedLagError(Exception):
    """A change feed no longer has the updates that its reader needs. The reader must reload a snapshot."""
