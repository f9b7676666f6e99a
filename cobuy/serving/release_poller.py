"""Polls the object store for each job's last run and live release. In an outage, the last values remain."""

import asyncio
import logging

from msgspec.structs import replace

from cobuy.operations.status import JobStatus
from cobuy.runtime.concurrency import Notifier
from cobuy.runtime.shop import ShopContext
from models.jobs import JOBS
from models.registry.artifact import Release
from models.registry.records import JobRun, ReleaseHistory
from streams.common.errors import StateError, UnavailableError

log = logging.getLogger(__name__)

LOCAL_POLL_SECONDS, REMOTE_POLL_SECONDS = 0.5, 2


class ReleasePoller:
    """The dictionaries are keyed by job name. `releases` is filled only if `should_load_models` is set."""

    def __init__(self, shop: ShopContext, notifier: Notifier, should_load_models: bool) -> None:
        self._shop, self._notifier, self._should_load_models = shop, notifier, should_load_models
        self.statuses = dict.fromkeys(JOBS, JobStatus(None, False, None, None))
        self.last_runs = dict.fromkeys(JOBS, JobRun())
        self.releases: dict[str, Release] = {}
        self.has_polled = False
        self._load_errors: dict[str, str] = {}  # by release id

    async def run(self) -> None:
        while True:
            try:
                for job_name in JOBS:
                    await asyncio.to_thread(self.poll_job, job_name)
            except UnavailableError as error:
                log.warning("keeping the loaded releases: %s", error)
            self.has_polled = True
            self._notifier.notify_all()
            await asyncio.sleep(LOCAL_POLL_SECONDS if self._shop.object_store.is_local else REMOTE_POLL_SECONDS)

    def poll_job(self, job_name: str) -> None:
        try:
            history = self._shop.registry.read_history(job_name)
            if self._should_load_models:
                self._load_release(job_name, history)
            last_run = self.last_runs[job_name] = self._shop.registry.read_last_run(job_name)
        except StateError as error:
            log.error("%s", error)
            self.statuses[job_name] = replace(self.statuses[job_name], damage=str(error))
        else:
            damage = self._load_errors.get(history.live.id) if history.live else None
            self.statuses[job_name] = JobStatus.from_history(history, last_run, damage)

    def _load_release(self, job_name: str, history: ReleaseHistory) -> None:
        """Load the live release or, if that is damaged, the newest earlier one that is not."""
        for metadata in history.eligible:
            if job_name in self.releases and self.releases[job_name].id == metadata.id:
                return
            if metadata.id not in self._load_errors:
                try:
                    self.releases[job_name] = self._shop.registry.load_release(job_name, metadata)
                    return
                except StateError as error:
                    log.error("%s", error)
                    self._load_errors[metadata.id] = str(error)
