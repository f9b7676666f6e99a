"""Runs snapshot queries in the background process, and caches their results while the stored state is unchanged."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

from cobuy.config.settings import Settings
from cobuy.operations.status import Counts, read_counts
from cobuy.runtime.concurrency import TimeBudget
from cobuy.runtime.shop import ShopContext
from cobuy.runtime.worker_process import OnDemandWorker
from streams.common.errors import StateError, UnavailableError
from streams.storage.state import get_state_signature

type QueryKey = tuple[Callable[..., Any], tuple[Hashable, ...]]  # a function and its arguments

REFRESH_TIME_FRACTION, REFRESH_BURST_SECONDS = 0.1, 3
REFRESH_TIMEOUT_SECONDS = 3  # after which a cached result is returned instead
OBJECT_STORE_TTL_SECONDS = 5  # other workers' snapshots do not change the local signature


class SnapshotQueryCache:
    def __init__(self, settings: Settings, worker: OnDemandWorker[ShopContext]) -> None:
        self._settings, self._worker = settings, worker
        self._entries: dict[QueryKey, tuple[Hashable, Any]] = {}  # the state's signature, and a result or an exception
        # One for each query, so that a slow query does not keep the results of the others stale.
        self._budgets: dict[QueryKey, TimeBudget] = defaultdict(
            lambda: TimeBudget(REFRESH_TIME_FRACTION, REFRESH_BURST_SECONDS)
        )
        self._lock = asyncio.Lock()

    async def get_or_compute[Result](self, query: Callable[..., Result], *arguments: Hashable) -> Result:
        """Return `query(shop, *arguments)`. In a shop that is both large and busy, it may be some seconds old."""
        key = query, arguments
        is_cached = key in self._entries
        if not is_cached or not self._budgets[key].get_delay(time.monotonic()):
            refresh = asyncio.create_task(self._refresh_entry(key))
            await asyncio.wait([refresh], timeout=REFRESH_TIMEOUT_SECONDS if is_cached else None)
        result = self._entries[key][1]
        if isinstance(result, Exception):
            raise result.with_traceback(None)
        return result  # type: ignore[no-any-return]

    async def get_counts(self) -> Counts:
        """Return the shop's counts, or null counts if this service cannot read every shard."""
        settings = self._settings
        with suppress(StateError, UnavailableError):
            counts = await self.get_or_compute(read_counts)
            # A Kafka server without a store or the ingest role sees no orders even if the shop has some.
            if counts.orders or settings.store or not settings.brokers or "ingest" in settings.roles:
                return counts
        return Counts()

    async def _refresh_entry(self, key: QueryKey) -> None:
        async with self._lock:
            store_epoch = self._settings.store and time.monotonic() // OBJECT_STORE_TTL_SECONDS
            signature = get_state_signature(self._settings.data), store_epoch
            if key in self._entries and self._entries[key][0] == signature:
                return
            try:
                seconds, result = await self._worker.call_async(_time_query, key)
            except Exception as error:
                self._entries[key] = None, error
            else:
                self._entries[key] = signature, result
                self._budgets[key].record_work(seconds, time.monotonic())


def _time_query(shop: ShopContext, key: QueryKey) -> tuple[float, Any]:
    """Return the CPU seconds that the query took, and its result."""
    (query, arguments), start_time = key, time.process_time()
    result = query(shop, *arguments)
    return time.process_time() - start_time, result
