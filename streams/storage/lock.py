"""Exclusive locks on the contents of a data directory."""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from streams.common.errors import StateInUseError


def acquire_lock(directory: Path, name: str) -> BaseFileLock:
    """Lock `directory/name.lock` without waiting. The lock is held until it is released or the process exits."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / f"{name}.lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StateInUseError(
            f"another cobuy process is using the {name} in {directory}; stop it, or use another --data"
        ) from None
    return lock
