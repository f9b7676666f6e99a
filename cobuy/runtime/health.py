"""Disk space checks, and the report file through which `cobuy status` sees the problems of running services."""

import dataclasses
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from streams.common.health import HealthProblem

MIN_FREE_BYTES = 64 << 20  # RocksDB needs this much to flush its memtables
REPORT_BYTES = 64 << 10
MAX_REPORTED_PROBLEMS = 16
MAX_DETAIL_LENGTH = 600  # characters; at 6 bytes each in JSON, MAX_REPORTED_PROBLEMS problems fit in REPORT_BYTES


def find_disk_problems(data_directory: Path) -> list[HealthProblem]:
    """Report `disk_full` if the file system of `data_directory` has less than `MIN_FREE_BYTES` available."""
    if not data_directory.is_dir() or (free_bytes := shutil.disk_usage(data_directory).free) >= MIN_FREE_BYTES:
        return []
    detail = f"{data_directory} has {free_bytes >> 20} MiB free and needs {MIN_FREE_BYTES >> 20} MiB; free some space"
    return [HealthProblem("disk_full", "data directory", detail)]


class HealthReport:
    """A fixed-size file, overwritten in place so that updates succeed on a full disk, and locked while it is valid."""

    def __init__(self, data_directory: Path, port: int) -> None:
        self._path = data_directory / f"health-{port}.json"
        self._lock = FileLock(self._path.with_suffix(".lock"))
        self._problems: list[HealthProblem] | None = None

    def write(self, problems: list[HealthProblem]) -> None:
        if problems == self._problems:
            return
        shortened = [
            dataclasses.replace(problem, detail=problem.detail[:MAX_DETAIL_LENGTH])
            for problem in problems[:MAX_REPORTED_PROBLEMS]
        ]
        with suppress(OSError):  # the disk was full before the first write, or is read-only; the next call retries
            self._path.touch()
            with self._path.open("r+b") as file:
                file.write(msgspec.json.encode(shortened).ljust(REPORT_BYTES))
            self._lock.acquire()
            self._problems = problems


def read_problems(data_directory: Path) -> list[HealthProblem]:
    """Return the problems of `data_directory` and of every service that is running on it."""
    problems = find_disk_problems(data_directory)
    for path in sorted(data_directory.glob("health-*.json")):
        try:
            with suppress(PermissionError), FileLock(path.with_suffix(".lock"), blocking=False):
                continue  # its service has stopped
        except Timeout:
            reported = msgspec.json.decode(path.read_bytes(), type=list[HealthProblem])
            problems += [problem for problem in reported if problem.kind != "disk_full"]
    return problems
