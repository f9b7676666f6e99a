"""Runs alerts in the serve role. The leader detects and delivers them; every server can list them."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing
from typing import get_args

import httpx
import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge

from cobuy.alerts.alert import Alert
from cobuy.alerts.delivery import DeliveryOutcome, DeliveryWorker, log_and_suppress
from cobuy.alerts.detector import DetectorState, detect_alerts
from cobuy.alerts.outbox import Outbox, OutboxEntry
from cobuy.alerts.outbox_stores import KafkaOutboxStore, LocalOutboxStore
from cobuy.alerts.senders import SendAlert, create_http_client, create_sender, wrap_blocking_sender
from cobuy.runtime.leadership import run_while_leader
from cobuy.runtime.shop import ShopContext
from cobuy.runtime.worker_process import OnDemandWorker
from streams.common.time import format_month
from streams.kafka.records import ProducerRecord
from streams.kafka.writer import KafkaWriter

log = logging.getLogger(__name__)

TOPIC_ENDPOINT = "the alert topic"  # stored in outbox entries, beside the names of subscribers
RETAINED_MONTHS = 12


class AlertManager:
    def __init__(self, shop: ShopContext, worker: OnDemandWorker[ShopContext], registry: CollectorRegistry) -> None:
        """`worker` runs the detector, which reads whole snapshots."""
        self._kafka, self._config, self._worker = shop.kafka, shop.settings.alerts, worker
        store = KafkaOutboxStore(shop.kafka) if shop.kafka else LocalOutboxStore(shop.settings.data / "alerts")
        self._outbox = Outbox(store)
        self._outcomes = Counter("cobuy_alert_deliveries", "Delivery attempts.", ["outcome"], registry=registry)
        for outcome in get_args(DeliveryOutcome):
            self._outcomes.labels(outcome)
        endpoints = TOPIC_ENDPOINT, *self._config.subscribers
        pending = Gauge("cobuy_alert_outbox_pending", "Deliveries that have not succeeded yet.", registry=registry)
        pending.set_function(lambda: sum(len(self._outbox.get_pending(endpoint)) for endpoint in endpoints))

    def list_recent(self, limit: int) -> list[Alert]:
        return self._outbox.list_recent(limit)

    async def run(self, is_leader: Callable[[], bool]) -> None:
        """Run until cancelled."""
        async with aclosing(self._outbox), asyncio.TaskGroup() as tasks:
            tasks.create_task(run_while_leader(is_leader, self._run_as_leader))
            while True:
                if not is_leader():
                    await self._try_refresh()
                await asyncio.sleep(self._config.check_seconds)

    async def _try_refresh(self) -> bool:
        with log_and_suppress("reading the outbox"):
            await self._outbox.load_changes()
            return True
        return False

    async def _run_as_leader(self) -> None:
        while not await self._try_refresh():  # a new leader must know all that the previous one raised and delivered
            await asyncio.sleep(self._config.check_seconds)
        async with await asyncio.to_thread(create_http_client) as client, asyncio.TaskGroup() as tasks:
            for endpoint, send in self._create_senders(client).items():
                tasks.create_task(DeliveryWorker(endpoint, send, self._outbox, self._config, self._outcomes).run())
            state = None
            while True:
                with log_and_suppress("checking for alerts"):
                    state = await self._raise_alerts(state)
                await asyncio.sleep(self._config.check_seconds)

    def _create_senders(self, client: httpx.AsyncClient) -> dict[str, SendAlert]:
        senders = {name: create_sender(subscriber, client) for name, subscriber in self._config.subscribers.items()}
        if self._kafka:
            writer, topic = KafkaWriter(self._kafka), self._kafka.topics.trend_alerts
            senders[TOPIC_ENDPOINT] = wrap_blocking_sender(
                lambda alert: writer.send_records(
                    [ProducerRecord(topic, msgspec.json.encode(alert), alert.id.encode())]
                )
            )
        return senders

    async def _raise_alerts(self, previous: DetectorState | None) -> DetectorState:
        raised = self._outbox.list_since(format_month(previous.month - 1)) if previous else []
        state, alerts = await self._worker.call_async(detect_alerts, previous, raised)
        if alerts:
            await self._outbox.add_entries(OutboxEntry(alert, self._select_endpoints(alert)) for alert in alerts)
            await self._outbox.delete_before(format_month(state.month - RETAINED_MONTHS))
            log.info("raised %d alerts", len(alerts))
        return state

    def _select_endpoints(self, alert: Alert) -> frozenset[str]:
        subscribers = self._config.subscribers.items()
        names = [
            name
            for name, subscriber in subscribers
            if subscriber.match_filters(alert.merchant, alert.community, alert.tag)
        ]
        return frozenset([*names, TOPIC_ENDPOINT] if self._kafka else names)
