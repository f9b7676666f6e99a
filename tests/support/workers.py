"""Real ingest workers for fault tests: in a thread, or in a process that signals itself after a given step."""

import itertools
import multiprocessing
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt

from streams.common.config import AggregationConfig
from streams.common.errors import IncompleteSnapshotError, UnavailableError
from streams.ingest import compaction
from streams.ingest.client import IngestClient
from streams.ingest.decoder import EventDecoder
from streams.ingest.order_store import OrderStore, open_order_store
from streams.ingest.publisher import SnapshotPublisher
from streams.kafka import group_consumer, transactions
from streams.kafka.config import KafkaConfig, KafkaSettings
from streams.kafka.provisioning import prepare_topics
from streams.kafka.worker import IngestWorker
from streams.kafka.writer import KafkaWriter
from streams.schema.record import SHARD_COUNT
from streams.snapshot.loader import load_snapshot
from streams.storage.object_store import ObjectStore
from streams.storage.state import open_state_reader
from tests.support.counting import compute_expected_counts, read_counts
from tests.support.service import wait_until
from tests.support.topics import produce_events

SESSION_SECONDS = 2
PUBLISH_INTERVAL_SECONDS = 0.2
FAULT_CALL_NUMBER = 3  # so that some batches are committed before the fault


@dataclass
class WorkerHandle:
    worker: IngestWorker
    order_store: OrderStore
    futures: list[Future]

    def get_owned_shards(self):
        return self.order_store.state.read_metadata().owned_shards

    def get_order_count(self, outcome):
        return self.order_store.metrics.registry.get_sample_value("cobuy_orders_total", {"outcome": outcome})

    def has_stopped(self):
        return any(future.done() for future in self.futures)

    def wait_until_restored(self):
        wait_until(lambda: self.worker.is_restored or self.has_stopped())
        assert self.worker.is_restored


def wait_until_balanced(*handles):
    wait_until(lambda: all(len(handle.get_owned_shards()) == SHARD_COUNT // len(handles) for handle in handles))


def assert_no_problems(duration, *handles):
    """Assert that no worker reports a health problem at any time in the next `duration` seconds."""
    deadline = time.monotonic() + duration
    while time.monotonic() < deadline:
        assert not any(handle.worker.get_problems() for handle in handles)
        time.sleep(0.05)


class Cluster:
    """One shop's topics. `directory` has the object store, and a data directory for each worker name."""

    def __init__(self, brokers, prefix, directory, **settings):
        self.brokers, self.prefix, self.directory = brokers, prefix, directory
        self.kafka = KafkaConfig(brokers, KafkaSettings(prefix, session_seconds=SESSION_SECONDS, **settings))
        self.topics, self.object_store = self.kafka.topics, ObjectStore(str(directory / "store"))
        # An overloaded broker can take longer than the request timeout to list new topics.
        retrying = Retrying(retry=retry_if_exception_type(UnavailableError), stop=stop_after_attempt(5), reraise=True)
        retrying(prepare_topics, self.kafka)

    def produce_orders(self, events, key=None):
        """Partition `events` by the field `key` or, without one, at random."""
        produce_events(self.brokers, self.topics.orders, events, key, random_partitions=key is None)

    def create_ingest_client(self):
        return IngestClient(EventDecoder("UTC"), KafkaWriter(self.kafka), self.topics.dead_letters)

    @contextmanager
    def start_worker(self, name, worker_id=None):
        """Run a worker and its snapshot publisher on threads. On exit, raise the exception that stopped either."""
        stop = threading.Event()
        with open_order_store(self.directory / name, AggregationConfig()) as order_store, ThreadPoolExecutor() as pool:
            worker = IngestWorker(self.kafka, order_store, EventDecoder("UTC"), worker_id or name)
            publisher = SnapshotPublisher(order_store, self.object_store, PUBLISH_INTERVAL_SECONDS)
            futures = [pool.submit(worker.run, stop), pool.submit(publisher.run, stop)]
            try:
                yield WorkerHandle(worker, order_store, futures)
            finally:
                stop.set()
                for future in futures:
                    future.result()

    @contextmanager
    def start_faulty_process(self, name, step, signal_number):
        """Run a worker in a process that sends itself `signal_number` after `step` (see `_inject_fault`)."""
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([__name__])  # imports once for all tests
        arguments = (self.brokers, self.prefix, self.directory, name, step, signal_number)
        process = context.Process(target=_run_faulty_worker, args=arguments)
        process.start()
        try:
            yield process
        finally:
            process.kill()
            process.join()

    def read_counts(self, name=None):
        """Read the data directory of worker `name`, or else the published shards. Return None if a shard is missing."""
        state, object_store = (open_state_reader(self.directory / name), None) if name else (None, self.object_store)
        try:
            return read_counts(load_snapshot(state, object_store, AggregationConfig()))
        except IncompleteSnapshotError:
            return None

    def wait_for_counts(self, events, name=None):
        """Wait until `read_counts(name)` equals an independent count of `events`."""
        expected = compute_expected_counts(events)
        wait_until(lambda: self.read_counts(name) == expected)


def _run_faulty_worker(brokers, prefix, directory, name, step, signal_number):
    group_consumer.MAX_BATCH_RECORDS = 40
    _inject_fault(step, signal_number)
    with Cluster(brokers, prefix, directory).start_worker(name):
        threading.Event().wait()


def _inject_fault(step, signal_number):
    transactions.Producer = type("Producer", (transactions.Producer,), {})  # a C type cannot be patched
    owner, method_name = {
        "merge": (OrderStore, "stage_orders"),
        "produce": (transactions.Producer, "flush"),
        "send_offsets": (transactions.Producer, "send_offsets_to_transaction"),
        "commit_to_kafka": (transactions.Producer, "commit_transaction"),
        "commit_to_rocksdb": (OrderStore, "commit"),
        "build_blocks": (compaction._ManifestEdit, "add_lines"),
        "write_blocks": (compaction._ManifestEdit, "commit"),
    }[step]
    method, call_numbers = getattr(owner, method_name), itertools.count(1)

    def call_and_signal(*arguments, **options):
        result = method(*arguments, **options)
        if next(call_numbers) == FAULT_CALL_NUMBER:
            os.kill(os.getpid(), signal_number)
        return result

    setattr(owner, method_name, call_and_signal)
