"""The raised alerts and their pending deliveries. A change is stored durably before it becomes visible."""

import asyncio
import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import msgspec

from cobuy.alerts.alert import Alert
from cobuy.alerts.outbox_stores import KafkaOutboxStore, LocalOutboxStore
from cobuy.runtime.concurrency import Notifier
from streams.storage.database import KeyChanges


class OutboxEntry(msgspec.Struct, frozen=True, tag=1, tag_field="format"):
    """One stored record, so that an alert is never stored without its deliveries."""

    alert: Alert
    pending_endpoints: frozenset[str] = msgspec.field(name="waiting")


class Outbox:
    """For use on one event loop. The blocking calls of `store` run on a dedicated thread."""

    def __init__(self, store: LocalOutboxStore | KafkaOutboxStore) -> None:
        self._store, self._executor, self._lock = store, ThreadPoolExecutor(1, "outbox"), asyncio.Lock()
        self._notifier = Notifier()
        self._entries: dict[str, OutboxEntry] = {}  # by alert id
        self._queues: dict[str, dict[str, Alert]] = defaultdict(dict)  # by endpoint, then alert id

    def list_recent(self, limit: int) -> list[Alert]:
        """Return the newest alerts first and, among those raised in the same second, the most probable first."""
        alerts = [entry.alert for entry in list(self._entries.values())]
        return heapq.nlargest(limit, alerts, lambda alert: (alert.raised.replace(microsecond=0), alert.probability))

    def list_since(self, month: str) -> list[Alert]:
        return [entry.alert for entry in self._entries.values() if entry.alert.month >= month]

    def get_pending(self, endpoint: str) -> Collection[Alert]:
        return self._queues[endpoint].values()

    async def wait_for_alert(self, endpoint: str) -> Alert:
        """Return the first alert in the queue of `endpoint`, without removing it."""
        await self._notifier.wait_until(lambda: self._queues[endpoint])
        return next(iter(self.get_pending(endpoint)))

    def move_to_back(self, endpoint: str, alert: Alert) -> None:
        """Requeue `alert`, so that one which `endpoint` rejects does not block the others."""
        if self._queues[endpoint].pop(alert.id, None):
            self._queues[endpoint][alert.id] = alert

    async def load_changes(self) -> None:
        async with self._lock:
            self._apply_changes(await asyncio.wrap_future(self._executor.submit(self._store.read)))

    async def add_entries(self, entries: Iterable[OutboxEntry]) -> None:
        """Add the `entries` whose alert ids are new."""
        async with self._lock:
            await self._commit({entry.alert.id: entry for entry in entries if entry.alert.id not in self._entries})

    async def mark_finished(self, endpoint: str, alerts: Iterable[Alert]) -> None:
        async with self._lock:
            entries = [entry for alert in alerts if (entry := self._entries.get(alert.id))]
            await self._commit(
                {entry.alert.id: OutboxEntry(entry.alert, entry.pending_endpoints - {endpoint}) for entry in entries}
            )

    async def delete_before(self, month: str) -> None:
        async with self._lock:
            await self._commit({key: None for key, entry in self._entries.items() if entry.alert.month < month})

    async def aclose(self) -> None:
        await asyncio.wrap_future(self._executor.submit(self._store.close))
        self._executor.shutdown()

    async def _commit(self, entries: Mapping[str, OutboxEntry | None]) -> None:
        if changes := {key.encode(): msgspec.json.encode(entry) if entry else None for key, entry in entries.items()}:
            await asyncio.wrap_future(self._executor.submit(self._store.write, changes))
            self._apply_changes(changes)

    def _apply_changes(self, changes: KeyChanges) -> None:
        for key, value in changes.items():
            alert_id, entry = key.decode(), msgspec.json.decode(value, type=OutboxEntry) if value else None
            previous, endpoints = self._entries.pop(alert_id, None), entry.pending_endpoints if entry else frozenset()
            for endpoint in previous.pending_endpoints - endpoints if previous else ():
                del self._queues[endpoint][alert_id]
            if entry:
                self._entries[alert_id] = entry
                for endpoint in endpoints:
                    self._queues[endpoint][alert_id] = entry.alert
        self._notifier.notify_all()
