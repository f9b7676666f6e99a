"""Restarts the ingest process when it fails. Lookups continue meanwhile."""

import asyncio
import logging
import math
import shutil
from contextlib import suppress

from cobuy.config.settings import Settings
from cobuy.runtime.concurrency import Notifier
from cobuy.runtime.health import find_disk_problems
from cobuy.runtime.worker_process import FOREGROUND_NICENESS, WorkerProcess
from cobuy.service.ingest import IngestHealth, IngestRole
from streams.common.errors import ConfigError, CorruptStateError, StateError, UnavailableError
from streams.common.health import CrashLoopDetector, HealthProblem
from streams.storage.state import get_state_directory

log = logging.getLogger(__name__)

HEALTH_CHECK_INTERVAL_SECONDS = 0.2
HEALTH_CHECK_TIMEOUT_SECONDS = 60
METRICS_TIMEOUT_SECONDS = STOP_TIMEOUT_SECONDS = 5
RESTART_DELAY_SECONDS = 1


class IngestSupervisor:
    def __init__(self, settings: Settings, notifier: Notifier) -> None:
        self._settings, self._notifier = settings, notifier
        self._worker = self._start_worker()
        self._crash_loop = CrashLoopDetector("ingest")
        self.health = IngestHealth()

    def get_problems(self) -> list[HealthProblem]:
        return find_disk_problems(self._settings.data) or [*self._crash_loop.get_problems(), *self.health.problems]

    async def run(self) -> None:
        """Run until cancelled, or raise an error that a restart cannot fix."""
        while True:
            try:
                await self._monitor_worker()
            except Exception as error:
                self._handle_failure(error)
            self._worker.close()
            self.health = IngestHealth()
            await asyncio.sleep(RESTART_DELAY_SECONDS)
            while problems := find_disk_problems(self._settings.data):
                log.error("ingest is stopped: %s", problems[0].detail)
                await asyncio.sleep(RESTART_DELAY_SECONDS)
            self._worker = self._start_worker()

    async def fetch_metrics(self) -> bytes:
        with suppress(UnavailableError, TimeoutError):
            return await asyncio.wait_for(self._worker.call_async(IngestRole.render_metrics), METRICS_TIMEOUT_SECONDS)
        return b""

    async def stop(self) -> None:
        with suppress(UnavailableError, TimeoutError):
            async with asyncio.timeout(STOP_TIMEOUT_SECONDS + 0.5):
                await self._worker.call_async(IngestRole.stop, STOP_TIMEOUT_SECONDS)
        self._worker.close()

    def _start_worker(self) -> WorkerProcess[IngestRole]:
        return WorkerProcess(IngestRole, self._settings, "ingest", FOREGROUND_NICENESS)

    async def _monitor_worker(self) -> None:
        """Poll the worker's health. Return when a full disk has space again, because RocksDB must then be reopened."""
        was_disk_full = False
        while (is_disk_full := bool(find_disk_problems(self._settings.data))) or not was_disk_full:
            was_disk_full = is_disk_full
            health_check = asyncio.create_task(self._worker.call_async(IngestRole.get_health))
            await asyncio.wait([health_check], timeout=HEALTH_CHECK_TIMEOUT_SECONDS)
            if not health_check.done():
                self.health = self.health._replace(heartbeat_age_seconds=math.inf)
            self.health = await health_check
            self._notifier.notify_all()
            await asyncio.sleep(HEALTH_CHECK_INTERVAL_SECONDS)

    def _handle_failure(self, error: Exception) -> None:
        """Prepare for a restart, or raise `error` if only an operator can fix its cause."""
        if isinstance(error, CorruptStateError) and self._settings.brokers:
            log.error("the state is damaged (%s); rebuilding it from the ledger topic", error.detail)
            self._worker.close()
            shutil.rmtree(get_state_directory(self._settings.data), ignore_errors=True)
        elif find_disk_problems(self._settings.data):
            return
        elif isinstance(error, ConfigError | StateError):
            raise error
        else:
            log.error("restarting ingest: %s", error)
        self._crash_loop.record_failure(error)
