"""At-least-once delivery of alerts. Each endpoint has its own worker, so that a slow one delays no other."""

import asyncio
import logging
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from prometheus_client import Counter

from cobuy.alerts.alert import Alert
from cobuy.alerts.outbox import Outbox
from cobuy.alerts.senders import SendAlert, try_send
from cobuy.config.alerts import AlertConfig
from streams.common.errors import CobuyError

log = logging.getLogger(__name__)

DeliveryOutcome = Literal["delivered", "failed", "abandoned"]
MAX_BACKOFF_SECONDS = 600


@dataclass(frozen=True)
class DeliveryWorker:
    endpoint: str
    send: SendAlert
    outbox: Outbox
    config: AlertConfig
    outcomes: Counter  # labeled by DeliveryOutcome

    async def run(self) -> None:
        """Deliver pending alerts until cancelled. The backoff is per endpoint, so it spans different alerts."""
        backoff = self.config.retry_seconds
        while True:
            if await self._deliver_alert(await self.outbox.wait_for_alert(self.endpoint)):
                backoff = self.config.retry_seconds
            else:
                await asyncio.sleep(backoff * random.uniform(0.8, 1.2))
                backoff = min(2 * backoff, max(MAX_BACKOFF_SECONDS, backoff))

    async def _deliver_alert(self, alert: Alert) -> bool:
        error = await try_send(self.send, alert)
        self.outcomes.labels("failed" if error else "delivered").inc()
        if error:
            log.warning("alert %s was not delivered to %s: %s", alert.id, self.endpoint, error)
            self.outbox.move_to_back(self.endpoint, alert)
            await self._drop_expired()
        else:
            await self._mark_finished([alert])
        return not error

    async def _drop_expired(self) -> None:
        hours = self.config.give_up_hours
        cutoff_time, pending = time.time() - 3_600 * hours, self.outbox.get_pending(self.endpoint)
        if expired := [alert for alert in pending if alert.raised.timestamp() < cutoff_time]:
            await self._mark_finished(expired)
            self.outcomes.labels("abandoned").inc(len(expired))
            log.error("abandoned %d alerts for %s after %g hours", len(expired), self.endpoint, hours)

    async def _mark_finished(self, alerts: list[Alert]) -> None:
        """Retry until stored. Otherwise the alerts would be sent repeatedly while the outbox is unavailable."""
        while True:
            with log_and_suppress("writing the outbox"):
                return await self.outbox.mark_finished(self.endpoint, alerts)
            await asyncio.sleep(self.config.retry_seconds)


@contextmanager
def log_and_suppress(step: str) -> Iterator[None]:
    """Log an exception in `step` and continue, so that a failure in alerts never stops lookups."""
    try:
        yield
    except CobuyError as error:
        log.warning("%s will be retried: %s", step, error)
    except Exception:
        log.exception("%s failed", step)
