"""A recommender for one release, with the tasks that apply updates to it and fill its caches."""

import asyncio
import time
from collections.abc import Callable
from itertools import batched, islice

from cobuy.runtime.concurrency import Notifier, TimeBudget
from cobuy.runtime.worker_process import WorkerProcess
from cobuy.serving.metrics import ServingMetrics
from cobuy.serving.recent_orders import RecentOrder, merge_recent_orders
from cobuy.serving.throttle import UpdateThrottle
from cobuy.serving.update_loader import LoaderResult, UpdateLoader
from index.recommender import Recommender
from index.updates import UpdateBatch
from streams.aggregates.rules import RuleUpdates

PRECOMPUTED_ITEM_COUNT = 100_000  # best sellers, whose replies are computed before they are requested
PREFETCH_BATCH_SIZE = 256
REFRESH_TIME_FRACTION, REFRESH_BURST_SECONDS = 0.05, 60
REBUILD_TIME_FRACTION, REBUILD_BURST_SECONDS = 0.02, 1  # for a stale generator; updates wait while it is rebuilt


class ServingInstance:
    def __init__(
        self, recommender: Recommender, recent_orders: list[RecentOrder], throttle: UpdateThrottle, notifier: Notifier
    ) -> None:
        self.recommender, self.recent_orders = recommender, recent_orders
        self._throttle, self._notifier = throttle, notifier
        self.last_result = LoaderResult()
        self.heartbeat = time.monotonic()
        self._rebuild_budget = TimeBudget(REBUILD_TIME_FRACTION, REBUILD_BURST_SECONDS)
        self.on_update: Callable[[UpdateBatch], None] | None = None  # called after each applied batch

    async def apply_updates(self, loader: WorkerProcess[UpdateLoader], metrics: ServingMetrics) -> None:
        """Apply batches until `loader` raises `FeedLagError`, or `UnavailableError` because its process has died."""
        cache_tasks = [asyncio.create_task(self._prefetch_neighbors()), asyncio.create_task(self._refresh_item_cache())]
        try:
            while True:
                result = await loader.call_async(UpdateLoader.load_batch, self._throttle.batch_line_count)
                was_caught_up, start_time = self.last_result.is_caught_up, time.monotonic()
                self._update_rules(result.rule_updates)
                if result.batch is not None:
                    self._apply_batch(result.batch)
                    if was_caught_up:
                        metrics.freshness.observe(max(0, time.time() - result.commit_time))
                if result.recent_orders:
                    self.recent_orders = merge_recent_orders(result.recent_orders, self.recent_orders)
                self.last_result, self.heartbeat = result, time.monotonic()
                self._notifier.notify_all()
                await self._throttle.yield_to_lookups(time.monotonic() - start_time)
                await self._compact_if_due()
        finally:
            for task in cache_tasks:
                task.cancel()

    async def _compact_if_due(self) -> None:
        state, start_time = self.recommender.state, time.monotonic()
        has_spare_time = not self.last_result.has_backlog and not self._rebuild_budget.get_delay(start_time)
        if state.needs_compaction or (state.generator.is_stale and has_spare_time):
            swap_indexes = await asyncio.to_thread(state.prepare_compaction)
            swap_indexes()
            self._rebuild_budget.record_work(time.monotonic() - start_time, start_time)

    def _update_rules(self, updates: RuleUpdates) -> None:
        rule_engine = self.recommender.state.rule_engine
        if updates:
            rule_engine.update_rules(updates)
        rule_engine.follow_schedule()  # the bundles topic must follow a start or an end without any lookup

    def _apply_batch(self, batch: UpdateBatch) -> None:
        start_time = time.monotonic()
        self.recommender.apply_update(batch)
        if not batch.is_item_update:
            self._throttle.record_batch(batch.line_count, time.monotonic() - start_time)
        if self.on_update:
            self.on_update(batch)

    async def _wait_until_idle(self) -> None:
        await self._notifier.wait_until(lambda: self.last_result.is_caught_up and not self.last_result.has_backlog)
        await self._throttle.wait_for_request_gap()

    async def _prefetch_neighbors(self) -> None:
        """Run vector searches ahead of lookups, on a thread: FAISS releases the GIL."""
        state = self.recommender.state
        for item_ids in batched(
            islice(state.iter_item_ids(), PRECOMPUTED_ITEM_COUNT), PREFETCH_BATCH_SIZE, strict=False
        ):
            await self._wait_until_idle()
            await asyncio.to_thread(state.prefetch_vector_neighbors, list(item_ids))

    async def _refresh_item_cache(self) -> None:
        """Recompute cached item replies between requests, each time that half of their allowed staleness is used."""
        state, cache = self.recommender.state, self.recommender.item_cache
        budget = TimeBudget(REFRESH_TIME_FRACTION, REFRESH_BURST_SECONDS)
        while True:
            refresh_version = state.version + cache.max_staleness // 2
            for item_id in islice(state.iter_item_ids(), PRECOMPUTED_ITEM_COUNT):
                await asyncio.sleep(budget.get_delay(time.monotonic()))
                await self._wait_until_idle()
                start_time = time.thread_time()
                cache.get_reply(item_id)
                budget.record_work(time.thread_time() - start_time, time.monotonic())
            await self._notifier.wait_until(lambda: state.version > refresh_version)  # noqa: B023
