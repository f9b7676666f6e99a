"""The ingest role. It has its own process, because RocksDB holds the GIL while it writes."""

import asyncio
import gc
import threading
import time
from typing import TYPE_CHECKING, NamedTuple

from prometheus_client import generate_latest

from cobuy.config.settings import Settings
from cobuy.runtime.ingest_ipc import serve_ingest_socket
from cobuy.runtime.shop import ShopContext
from streams.common.health import HealthProblem
from streams.embedded.writer import LocalWriter
from streams.ingest.metrics import IngestMetrics
from streams.ingest.order_store import OrderStore
from streams.storage.database import Database
from streams.storage.state import StateStore, get_state_directory

if TYPE_CHECKING:
    from cobuy.service.kafka_ingest import KafkaIngest


class IngestHealth(NamedTuple):
    is_ready: bool = False
    heartbeat_age_seconds: float = 0  # of the loop that has been silent longest
    problems: tuple[HealthProblem, ...] = ()


class IngestRole:
    """Runs ingest on a thread, so that the main thread can answer the supervisor's calls."""

    def __init__(self, settings: Settings) -> None:
        gc.set_threshold(200_000, 50, 100)  # a batch allocates many objects and leaves no cycles
        self._shop, self._metrics, self._stop_event = ShopContext(settings), IngestMetrics(), threading.Event()
        self._order_store: OrderStore | None = None
        self._kafka_ingest: KafkaIngest | None = None
        self._is_socket_open = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def get_health(self) -> IngestHealth:
        """Raise the exception that ended ingest, if one has."""
        if self._error:
            raise self._error
        if self._order_store is None:
            return IngestHealth()
        heartbeat = self._order_store.compactor.heartbeat
        if (kafka := self._kafka_ingest) is None:
            return IngestHealth(self._is_socket_open, time.monotonic() - heartbeat)
        age = time.monotonic() - min(heartbeat, kafka.heartbeat)
        return IngestHealth(kafka.is_restored, age, tuple(kafka.get_problems()))

    def render_metrics(self) -> bytes:
        if self._order_store and not self._stop_event.is_set():
            self._metrics.state_size.set(self._order_store.state.database.get_size())
            self._metrics.backlog_size.set(self._order_store.compactor.backlog_bytes)
        return generate_latest(self._metrics.registry)

    def stop(self, timeout: float) -> None:
        """Wait up to `timeout` seconds for the current batch. Killing the process before it ends loses nothing."""
        self._stop_event.set()
        self._thread.join(timeout)

    def _run(self) -> None:
        """The store is never closed, because the main thread may still be reading its size."""
        settings = self._shop.settings
        try:
            database = Database(get_state_directory(settings.data), writable=True)
            database.verify_checksums()
            order_store = self._order_store = OrderStore(StateStore(database), settings.rules, self._metrics)
            if self._shop.kafka:
                from cobuy.service.kafka_ingest import KafkaIngest  # imports Faust

                self._kafka_ingest = KafkaIngest(self._shop, self._shop.kafka, order_store, self._stop_event)
                asyncio.new_event_loop().run_until_complete(self._kafka_ingest.run())
            else:
                with serve_ingest_socket(settings.data, LocalWriter(order_store, settings.data)):
                    self._is_socket_open = True
                    order_store.compactor.run_compaction_loop(self._stop_event)
            database.flush()  # so that the next process has no write-ahead log to replay
        except Exception as error:
            self._error = error
