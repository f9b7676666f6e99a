"""Ingest with Kafka: the order worker, the loops that run beside it, and the agent for the items topic."""

import asyncio
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from cobuy.runtime.concurrency import retry_while_unavailable
from cobuy.runtime.shop import ShopContext
from cobuy.service.faust_app import ConsumedRecord, ItemsAgent
from streams.aggregates.overrides import encode_item_updates
from streams.common.errors import DataError
from streams.common.health import HealthProblem
from streams.ingest.client import BatchWriter, WriteBatch
from streams.ingest.decoder import EventDecoder
from streams.ingest.order_store import OrderStore
from streams.ingest.publisher import SnapshotPublisher
from streams.kafka.config import KafkaConfig
from streams.kafka.provisioning import prepare_topics
from streams.kafka.records import format_source
from streams.kafka.recovery import CatalogReplicator, bind_to_ledger
from streams.kafka.worker import IngestWorker
from streams.kafka.writer import KafkaWriter, RejectedItemError
from streams.schema.events import DeadLetter
from streams.schema.record import SHARD_COUNT


class KafkaIngest:
    def __init__(
        self, shop: ShopContext, kafka: KafkaConfig, order_store: OrderStore, stop_event: threading.Event
    ) -> None:
        self._shop, self._kafka, self._order_store, self._stop_event = shop, kafka, order_store, stop_event
        self._worker = IngestWorker(kafka, order_store, shop.decoder, _get_or_create_worker_id(shop.settings.data))
        self._replicator: CatalogReplicator | None = None  # created once the brokers have answered
        has_history = any(map(order_store.get_offset, range(SHARD_COUNT)))
        store_batch = partial(store_item_updates, shop.decoder, KafkaWriter(kafka))
        self._items_agent = ItemsAgent(kafka, store_batch, has_history)

    @property
    def is_restored(self) -> bool:
        """Whether the local catalog and shards have caught up with their topics."""
        return self._replicator is not None and self._replicator.is_restored and self._worker.is_restored

    @property
    def heartbeat(self) -> float:
        """The monotonic time of the order worker's last cycle; the present until the brokers have answered."""
        return self._worker.heartbeat if self._replicator else time.monotonic()

    def get_problems(self) -> list[HealthProblem]:
        """Return the problems of the order worker and the items agent. Any thread may call this."""
        return self._worker.get_problems() + self._items_agent.get_problems()

    async def run(self) -> None:
        """Run until the stop event is set. Raise the first error of a loop or of the items agent."""
        store, settings = self._order_store, self._shop.settings
        bind_to_ledger(store.state, await retry_while_unavailable(prepare_topics, self._kafka))
        self._worker.heartbeat = time.monotonic()
        self._replicator = CatalogReplicator(self._kafka, store.state)
        loops: list[Callable[[threading.Event], None]]
        loops = [self._worker.run, self._replicator.run, store.compactor.run_compaction_loop]
        if settings.store:
            loops.append(SnapshotPublisher(store, self._shop.object_store, settings.schedule.snapshots).run)
        threads: asyncio.Future[Any] = asyncio.gather(*(asyncio.to_thread(loop, self._stop_event) for loop in loops))
        agent_task = asyncio.create_task(self._items_agent.run())
        finished, _ = await asyncio.wait([agent_task, threads], return_when=asyncio.FIRST_COMPLETED)
        agent_task.cancel()
        await asyncio.wait([agent_task])
        for future in finished:
            future.result()


def store_item_updates(decoder: EventDecoder, writer: BatchWriter, records: Sequence[ConsumedRecord]) -> None:
    """Write each record to the catalog topic, or a dead letter if it is invalid or Kafka refuses it permanently."""
    batch = WriteBatch()
    for record in records:
        try:
            batch.overrides |= encode_item_updates([decoder.decode_item_update(record.value)])
        except DataError as error:
            source = format_source(record.topic, record.partition, record.offset)
            batch.dead_letters.append(DeadLetter(str(error), source))
    with suppress(RejectedItemError):  # raised after the dead letter and all other records are delivered
        writer.write(batch)


def _get_or_create_worker_id(data_directory: Path) -> str:
    """The id is stored outside the state directory, so that rebuilding the state keeps the group membership."""
    path = data_directory / "worker-id"
    if not path.exists() or not path.read_text():
        path.write_text(uuid.uuid4().hex)
    return path.read_text()
