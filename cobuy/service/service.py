"""The components of one service, selected by its roles."""

import asyncio
import time
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from cobuy.alerts.manager import AlertManager
from cobuy.config.settings import Settings
from cobuy.runtime.concurrency import Notifier, retry_while_unavailable
from cobuy.runtime.health import HealthReport
from cobuy.runtime.shop import ShopContext
from cobuy.runtime.worker_process import BACKGROUND_NICENESS, OnDemandWorker
from cobuy.service.metrics import HealthCollector, JobCollector
from cobuy.service.query_cache import SnapshotQueryCache
from cobuy.service.scheduler import run_scheduler
from cobuy.service.supervisor import IngestSupervisor
from cobuy.service.write_handler import WriteRequestHandler
from cobuy.serving.lookup_service import LookupService
from cobuy.serving.metrics import ServingMetrics
from cobuy.serving.release_poller import ReleasePoller
from streams.common.health import HealthProblem
from streams.kafka.provisioning import prepare_topics

if TYPE_CHECKING:
    from cobuy.service.kafka_serving import KafkaServing

HEARTBEAT_TIMEOUT_SECONDS = 120
HEALTH_REPORT_INTERVAL_SECONDS = 1


class Service:
    """Construction starts the ingest process. `run` runs everything else."""

    def __init__(self, settings: Settings) -> None:
        settings.data.mkdir(parents=True, exist_ok=True)
        self.settings, self._shop, self._notifier = settings, ShopContext(settings), Notifier()
        self._ingest = IngestSupervisor(settings, self._notifier) if "ingest" in settings.roles else None
        self._background_worker = OnDemandWorker(ShopContext, settings, "background", BACKGROUND_NICENESS)
        self.queries = SnapshotQueryCache(settings, self._background_worker)
        self.writes = WriteRequestHandler(settings)
        self.poller = ReleasePoller(self._shop, self._notifier, should_load_models="serve" in settings.roles)
        self._registry = CollectorRegistry()
        for collector in (
            JobCollector(self.poller),
            HealthCollector(self.get_problems),
            ProcessCollector(registry=None),
        ):
            self._registry.register(collector)
        self.lookups: LookupService | None = None
        self.alerts: AlertManager | None = None
        self._kafka_serving: KafkaServing | None = None
        self._has_topics = self._shop.kafka is None
        if "serve" in settings.roles:
            self.lookups = LookupService(settings, self.poller, self._notifier, ServingMetrics(self._registry))
            self.alerts = AlertManager(self._shop, self._background_worker, self._registry)

    @property
    def is_ready(self) -> bool:
        """Whether the topics exist and every role has restored its state."""
        return self._has_topics and self._is_ingest_ready() and (self.lookups is None or self.lookups.is_ready)

    @property
    def is_stuck(self) -> bool:
        """Whether a loop has had no heartbeat for `HEARTBEAT_TIMEOUT_SECONDS`."""
        ingest_age = self._ingest.health.heartbeat_age_seconds if self._ingest else 0
        serving_age = time.monotonic() - self.lookups.heartbeat if self.lookups else 0
        return max(ingest_age, serving_age) > HEARTBEAT_TIMEOUT_SECONDS

    def get_problems(self) -> list[HealthProblem]:
        sources = (self._ingest, self.lookups and self.lookups.crash_loop, self._kafka_serving)
        return [problem for source in sources if source for problem in source.get_problems()]

    async def render_metrics(self) -> bytes:
        return generate_latest(self._registry) + (await self._ingest.fetch_metrics() if self._ingest else b"")

    async def run(self) -> None:
        """Run the roles until cancelled. An error that a restart of one component cannot fix ends them all."""
        kafka = self._shop.kafka
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.poller.run())
            tasks.create_task(self._report_health())
            if self._ingest:
                tasks.create_task(self._ingest.run())
            if "jobs" in self.settings.roles:
                tasks.create_task(run_scheduler(self._shop, self.queries))
            if self.lookups:
                tasks.create_task(self.lookups.run(lambda: bool(kafka) or self._is_ingest_ready()))
            if kafka:
                await retry_while_unavailable(prepare_topics, kafka)
                self._has_topics = True
            if kafka and self.lookups:
                from cobuy.service.kafka_serving import KafkaServing  # imports Faust

                self._kafka_serving = KafkaServing(kafka, self.lookups, self.poller, self._notifier)
                tasks.create_task(self._kafka_serving.run())
            if self.alerts:
                await self._notifier.wait_until(lambda: self.is_ready)
                await self.alerts.run(self._kafka_serving.is_leader if self._kafka_serving else lambda: True)

    async def stop(self) -> None:
        self._background_worker.close()
        self.writes.close()
        if self._ingest:
            await self._ingest.stop()

    def _is_ingest_ready(self) -> bool:
        return self._ingest is None or self._ingest.health.is_ready

    async def _report_health(self) -> None:
        report = HealthReport(self.settings.data, self.settings.port)
        while True:
            report.write(self.get_problems())
            await asyncio.sleep(HEALTH_REPORT_INTERVAL_SECONDS)
