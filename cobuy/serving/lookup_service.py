"""Answers lookups from the current `ServingInstance`, and replaces that instance without a gap."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from functools import cache
from typing import TYPE_CHECKING

import msgspec

from cobuy.config.settings import Settings
from cobuy.runtime.concurrency import Notifier, TimeBudget
from cobuy.runtime.worker_process import FOREGROUND_NICENESS, WorkerProcess
from cobuy.serving.instance import ServingInstance
from cobuy.serving.metrics import Interface, ServingMetrics
from cobuy.serving.release_poller import ReleasePoller
from cobuy.serving.throttle import UpdateThrottle
from cobuy.serving.update_loader import UpdateLoader
from index.recommender import Recommender, build_vector_index
from index.schema import CartRequest, decode_cart_request
from index.warmup import warm_up_kernels
from models.registry.artifact import Release
from streams.common.errors import DataError, FeedLagError, StateError, UnavailableError
from streams.common.health import CrashLoopDetector

if TYPE_CHECKING:
    from index.vector_index import VectorIndex

log = logging.getLogger(__name__)

# Item lookups beyond this budget may get a cached reply that is slightly stale.
FRESH_LOOKUP_TIME_FRACTION, FRESH_LOOKUP_BURST_SECONDS = 0.01, 0.05
LOAD_RETRY_SECONDS = 2

_encode_reply = msgspec.json.Encoder().encode
_build_executor = ThreadPoolExecutor(2)  # fixed threads, because malloc retains each thread's peak memory


class LookupService:
    def __init__(self, settings: Settings, poller: ReleasePoller, notifier: Notifier, metrics: ServingMetrics) -> None:
        self._settings, self._poller, self._notifier, self._metrics = settings, poller, notifier, metrics
        self.instance: ServingInstance | None = None
        self.is_ready = False  # stays true, because an instance that has fallen behind still answers
        self.throttle = UpdateThrottle()
        self.crash_loop = CrashLoopDetector("lookup updates")
        self._update_task: asyncio.Task[None] | None = None  # of `instance`
        self._fresh_lookup_budget = TimeBudget(FRESH_LOOKUP_TIME_FRACTION, FRESH_LOOKUP_BURST_SECONDS)

    @property
    def recommender(self) -> Recommender:
        if self.instance is None:
            raise UnavailableError("the service is starting; wait for /readyz")
        return self.instance.recommender

    @property
    def heartbeat(self) -> float:
        """The monotonic time of the last update cycle; the present while there is no update task."""
        is_updating = self._update_task is not None and not self._update_task.done()
        return self.instance.heartbeat if self.instance and is_updating else time.monotonic()

    def look_up_cart(
        self, request_json: bytes, interface: Interface, authorize_explain: Callable[[], None] | None = None
    ) -> bytes:
        """Return the `CartReply` to a `CartRequest`, both as JSON.

        `authorize_explain` raises if the sender may not use `explain`. Without it, no sender may.
        """
        self.throttle.last_lookup_time = start_time = time.monotonic()
        request = decode_cart_request(request_json)
        if request.explain:
            if authorize_explain is None:
                raise DataError("explain: available only at POST /v1/bundles, with the write token")
            authorize_explain()
        return self._compute_reply(request, interface, start_time)

    def look_up_item(self, item_id: str, limit: int, region: str | None = None) -> bytes:
        """Return the `CartReply` for a cart of one item, as JSON. A request with a `region` is not cached."""
        self.throttle.last_lookup_time = start_time = time.monotonic()
        if region:
            return self._compute_reply(CartRequest([item_id], limit, region=region), "http", start_time)
        allow_stale = self._fresh_lookup_budget.get_delay(start_time) > 0
        reply_json, method = self.recommender.item_cache.get_json(item_id, limit, allow_stale=allow_stale)
        seconds = time.monotonic() - start_time
        if not allow_stale:
            self._fresh_lookup_budget.record_work(seconds, start_time)
        self._metrics.record_lookup("http", method, seconds)
        return reply_json

    async def run(self, is_store_open: Callable[[], bool]) -> None:
        """Load instances until cancelled. A snapshot is read only while `is_store_open()` is true."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                loader = WorkerProcess(UpdateLoader, self._settings, "update loader", FOREGROUND_NICENESS)
                try:
                    instance = await self._load_instance(loader, is_store_open)
                except (StateError, UnavailableError) as error:
                    log.warning("cannot read a snapshot: %s; retrying", error)
                    self.crash_loop.record_failure(error)
                    await asyncio.sleep(LOAD_RETRY_SECONDS)
                else:
                    await self._serve_instance(instance, tasks.create_task(self._apply_updates(instance, loader)))

    def _compute_reply(self, request: CartRequest, interface: Interface, start_time: float) -> bytes:
        reply = self.recommender.recommend_items(request)
        reply_json = _encode_reply(reply)
        self._metrics.record_lookup(interface, reply.method, time.monotonic() - start_time)
        return reply_json

    async def _load_instance(
        self, loader: WorkerProcess[UpdateLoader], is_store_open: Callable[[], bool]
    ) -> ServingInstance:
        """Build the vector index while `loader` reads the snapshot. On failure, close `loader`."""
        run_in_executor, settings = asyncio.get_running_loop().run_in_executor, self._settings
        try:
            await self._notifier.wait_until(lambda: self._poller.has_polled)
            release = self._poller.releases.get("bundles")
            index_future = run_in_executor(_build_executor, _prepare_vector_index, release, settings.device)
            await self._notifier.wait_until(is_store_open)
            snapshot, recent_orders = await run_in_executor(
                _build_executor, loader.call_remote, UpdateLoader.load_snapshot
            )
            arguments = snapshot, settings.bundles, release, await index_future
            recommender = await run_in_executor(_build_executor, Recommender, *arguments)
        except BaseException:
            await loader.aclose()
            raise
        return ServingInstance(recommender, recent_orders, self.throttle, self._notifier)

    async def _apply_updates(self, instance: ServingInstance, loader: WorkerProcess[UpdateLoader]) -> None:
        try:
            async with aclosing(loader):
                with suppress(FeedLagError):
                    await instance.apply_updates(loader, self._metrics)
        except UnavailableError as error:
            log.warning("%s", error)
            self.crash_loop.record_failure(error)

    async def _serve_instance(self, instance: ServingInstance, update_task: asyncio.Task[None]) -> None:
        """Make `instance` current when it has caught up, or at once if it is the first. Return when it is outdated."""
        update_task.add_done_callback(lambda _: self._notifier.notify_all())
        self.instance = self.instance or instance
        await self._notifier.wait_until(lambda: instance.last_result.is_caught_up or update_task.done())
        if self._update_task:
            self._update_task.cancel()
        self.instance, self._update_task = instance, update_task
        self.is_ready = self.is_ready or instance.last_result.is_caught_up
        self._notifier.notify_all()
        release_id = instance.recommender.release_id
        log.info("answering from %s", f"release {release_id}" if release_id else "live counts alone")

        def is_outdated() -> bool:
            release = self._poller.releases.get("bundles")
            has_new_release = release is not None and release.id != release_id
            return update_task.done() or instance.last_result.needs_reload or has_new_release

        await self._notifier.wait_until(is_outdated)


def _prepare_vector_index(release: Release | None, device: str) -> VectorIndex:
    _warm_up_once()
    return build_vector_index(release, device)


@cache
def _warm_up_once() -> None:
    warm_up_kernels()
    gc.freeze()  # otherwise each full collection traverses all of numba's objects while lookups wait
