"""Serving with Kafka: every server answers carts, and the leader also publishes bundles and demand."""

import asyncio
import logging

import msgspec

from cobuy.runtime.concurrency import Notifier
from cobuy.runtime.leadership import run_while_leader
from cobuy.schemas import Problem
from cobuy.service.faust_app import CartsAgent
from cobuy.serving.lookup_service import LookupService
from cobuy.serving.publishers import publish_bundles, publish_demand
from cobuy.serving.release_poller import ReleasePoller
from streams.common.errors import DataError, UnavailableError
from streams.kafka.config import KafkaConfig

log = logging.getLogger(__name__)


class KafkaServing:
    def __init__(self, kafka: KafkaConfig, lookups: LookupService, poller: ReleasePoller, notifier: Notifier) -> None:
        self._kafka, self._lookups, self._poller, self._notifier = kafka, lookups, poller, notifier
        self._carts_agent = CartsAgent(kafka, self._build_reply, _build_error_reply)
        self.is_leader, self.get_problems = self._carts_agent.is_leader, self._carts_agent.get_problems

    async def run(self) -> None:
        """Join the servers' consumer group once lookups are ready, and run until cancelled."""
        await self._notifier.wait_until(lambda: self._lookups.is_ready)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._carts_agent.run())
            tasks.create_task(run_while_leader(self.is_leader, self._publish_topics))

    async def _publish_topics(self) -> None:
        log.info("publishing %s and %s", self._kafka.topics.bundles, self._kafka.topics.demand)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(publish_bundles(self._kafka, self._lookups, self._notifier))
            tasks.create_task(publish_demand(self._kafka, self._poller, self._notifier))

    def _build_reply(self, request_json: bytes | None) -> bytes:
        try:
            return self._lookups.look_up_cart(request_json or b"", "kafka")
        except (DataError, UnavailableError) as error:
            return _build_error_reply(str(error))
        except Exception:
            log.exception("a cart lookup failed")
            return _build_error_reply("cobuy has a fault; its log has the details")


def _build_error_reply(detail: str) -> bytes:
    return msgspec.json.encode(Problem(detail))
