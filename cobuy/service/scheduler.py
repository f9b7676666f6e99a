"""The jobs role: runs each job when it is due, one at a time, each in its own process."""

import asyncio
import logging
import time
from contextlib import aclosing

from msgspec.structs import replace

from cobuy.operations.training import record_failure, run_job
from cobuy.runtime.shop import ShopContext
from cobuy.runtime.worker_process import IDLE_NICENESS, WorkerProcess
from cobuy.service.query_cache import SnapshotQueryCache
from models.jobs import JOBS
from models.registry.records import JobRun
from streams.common.errors import CobuyError, InsufficientDataError, UnavailableError

log = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 5
RETRY_SECONDS = 300
EARLY_RUN_GROWTH = 1.5  # a job runs before its schedule when the order count has grown by this factor
BULK_IMPORT_GROWTH = 1.05  # faster growth between two checks means that an import is in progress


def is_due(last_run: JobRun, interval_seconds: float, order_count: int, now: float) -> bool:
    has_failed = last_run.outcome == "failed"
    delay = min(interval_seconds, RETRY_SECONDS) if has_failed else interval_seconds
    has_grown = order_count >= EARLY_RUN_GROWTH * last_run.order_count
    return order_count > 0 and (now >= last_run.started_at + delay or (has_grown and not has_failed))


async def run_scheduler(shop: ShopContext, queries: SnapshotQueryCache) -> None:
    intervals, previous_count = {name: getattr(shop.settings.schedule, name) for name in JOBS}, None
    while True:
        order_count = (await queries.get_counts()).orders
        if order_count is None:
            log.debug("not training: some shards have no snapshot")
        elif previous_count is not None and order_count <= BULK_IMPORT_GROWTH * previous_count:
            for job_name, interval_seconds in intervals.items():
                try:
                    last_run = await asyncio.to_thread(shop.registry.read_last_run, job_name)
                    if is_due(last_run, interval_seconds, order_count, time.time()):
                        await _run_job_process(shop, job_name, last_run)
                except InsufficientDataError as error:
                    log.info("%s: %s", job_name, error)
                except (CobuyError, RuntimeError) as error:
                    log.error("%s failed: %s", job_name, error)
        previous_count = order_count
        await asyncio.sleep(min(CHECK_INTERVAL_SECONDS, *intervals.values()))


async def _run_job_process(shop: ShopContext, job_name: str, last_run: JobRun) -> None:
    async with aclosing(WorkerProcess(ShopContext, shop.settings, f"{job_name} job", IDLE_NICENESS)) as worker:
        try:
            release = await worker.call_async(run_job, job_name)
        except UnavailableError as error:  # killed, perhaps for memory, so it could not record the failure itself
            await asyncio.to_thread(record_failure, shop, job_name, replace(last_run, started_at=time.time()), error)
            raise
    if release and release.refusal_reason:
        log.warning("%s release %s was refused: %s", job_name, release.id, release.refusal_reason)
    elif release:
        log.info("%s release %s took %.0f s on %s", job_name, release.id, release.duration_seconds, release.device)
