"""Measure each step from import to publishing on generated shops with a multiple of the Complete Journey's orders.

One item is in half of the orders. Memory is the peak total of a step's processes. The publish step runs the bundles
publisher for a few seconds against Apache Kafka, from a server that otherwise runs without Kafka.
"""

import argparse
import asyncio
import json
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path
from threading import Event

import numpy as np
import polars as pl
import psutil
from confluent_kafka import Consumer, TopicPartition

from benchmarks import report
from benchmarks.load import build_cart_requests, measure_load
from cobuy.config.settings import load_settings
from cobuy.service.service import Service
from cobuy.serving.publishers import publish_bundles
from streams.common.time import DAY
from streams.kafka.config import KafkaConfig
from streams.kafka.provisioning import prepare_topics
from tests.support.broker import start_broker
from tests.support.service import ServiceProcess, run_cobuy, wait_until

BASE_ORDER_COUNT, BASE_ITEM_COUNT = 155_000, 68_000  # at scale 1
LINES_PER_ORDER, ITEMS_PER_CLUSTER = 9, 50
REFRESH_ORDER_COUNT = 2_000
PUBLISH_SECONDS = 10
TIMEOUT_SECONDS = 1_800


def generate_lines(scale, first_order, order_count):
    """Return the lines of `order_count` consecutive orders. At a `scale` of 100 the catalog has a million items.

    Each order has a cluster of items. About half of its lines are from that cluster, and the rest from any.
    """
    rng, item_count = np.random.default_rng(first_order), int(BASE_ITEM_COUNT * scale**0.6)
    orders = np.repeat(np.arange(order_count), rng.geometric(1 / LINES_PER_ORDER, order_count))
    line_count, order_interval = len(orders), 365 * DAY // (scale * BASE_ORDER_COUNT)
    clusters = (item_count / ITEMS_PER_CLUSTER * rng.random(order_count) ** 3).astype(int)[orders]
    cluster_items = clusters * ITEMS_PER_CLUSTER + (ITEMS_PER_CLUSTER * rng.random(line_count) ** 2).astype(int)
    is_from_cluster = rng.random(line_count) < 0.5
    items = np.where(is_from_cluster, cluster_items, (item_count * rng.random(line_count) ** 4).astype(int))
    items[(np.diff(orders, prepend=-1) > 0) & (orders % 2 == 0)] = 0  # the first line of every second order
    return pl.DataFrame({"order_id": first_order + orders, "item_id": items}).with_columns(
        pl.col("order_id", "item_id").cast(pl.String),
        time=(20_000 * DAY + pl.col("order_id") * order_interval).cast(pl.Datetime("us", "UTC")),
        region=(pl.col("order_id") % 30).cast(pl.String),
        price=1 + pl.col("item_id") % 20,
        category=pl.format("aisle{}", pl.col("item_id") // ITEMS_PER_CLUSTER % 300),
    )


@contextmanager
def monitor_processes(pid=None):
    """Yield a row that receives the times and peak memory of process `pid` and its descendants when the block exits.

    Without `pid`, monitor only the descendants of this process.
    """
    row, stop_event, start_time, root = {}, Event(), time.perf_counter(), psutil.Process(pid)

    def sample_usage():
        peak_bytes, cpu_seconds_by_pid = 0, {}
        while not stop_event.wait(0.2):
            with suppress(psutil.NoSuchProcess):
                processes = root.children(recursive=True) + ([root] if pid else [])
                peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in processes))
                cpu_seconds_by_pid |= {process.pid: sum(process.cpu_times()[:2]) for process in processes}
        return {"CPU seconds": sum(cpu_seconds_by_pid.values()), "peak GB": peak_bytes / 1e9}

    with ThreadPoolExecutor(1) as executor:
        usage = executor.submit(sample_usage)
        try:
            yield row
        finally:
            stop_event.set()
        row |= {"seconds": time.perf_counter() - start_time, **usage.result()}


def monitor_command(directory, *arguments):
    with monitor_processes() as row:
        run_cobuy(*arguments, data=directory / "data")
    return row


def measure_import(directory, scale):
    """If `directory` already has a finished import, return its stored result."""
    result_path = directory / "imported.json"
    if not result_path.exists():
        shutil.rmtree(directory / "data", ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=directory) as input_directory:
            paths = [Path(input_directory, f"{index}.parquet") for index in range(scale)]
            for index, path in enumerate(paths):
                generate_lines(scale, index * BASE_ORDER_COUNT, BASE_ORDER_COUNT).write_parquet(path)
            result_path.write_text(json.dumps(monitor_command(directory, "import", *paths)))
    return json.loads(result_path.read_text())


def measure_training(directory, scale):
    """Train without a previous release."""
    shutil.rmtree(directory / "data" / "store" / "releases", ignore_errors=True)
    return monitor_command(directory, "train", "bundles")


def measure_refresh(directory, scale):
    """Train from the previous release, after importing REFRESH_ORDER_COUNT new orders."""
    first_order = scale * BASE_ORDER_COUNT + REFRESH_ORDER_COUNT * len(list(directory.glob("new-*.parquet")))
    path = directory / f"new-{first_order}.parquet"
    generate_lines(scale, first_order, REFRESH_ORDER_COUNT).write_parquet(path)
    run_cobuy("import", path, data=directory / "data")
    return monitor_command(directory, "train", "bundles")


def measure_serving(directory, scale):
    """Time a server's startup, then measure cart lookups."""
    requests = build_cart_requests(generate_lines(scale, (scale - 1) * BASE_ORDER_COUNT, BASE_ORDER_COUNT))
    with closing(ServiceProcess(directory / "data", "--roles", "serve")) as service:
        with monitor_processes(service.process.pid) as startup:
            wait_until(
                lambda: service.process.poll() is not None or service.client.get("/readyz").is_success, TIMEOUT_SECONDS
            )
        service.wait_until_ready()  # fails with the log if the server has exited
        time.sleep(5)
        with monitor_processes(service.process.pid) as serving:
            lookups = measure_load(service.url, requests)
    assert not lookups.pop("errors")
    return startup | {"serving GB": serving["peak GB"], "per second": lookups.pop("requests/s"), **lookups}


def measure_publishing(directory, scale):
    """Time a server's startup until its first published record, then measure the records per second."""
    with (
        start_broker() as broker,
        closing(Consumer({"bootstrap.servers": broker.address, "group.id": "growth"})) as consumer,
    ):
        settings = load_settings(data=directory / "data", roles=["serve"])
        kafka = KafkaConfig(broker.address, settings.kafka)
        prepare_topics(kafka)
        topic = kafka.topics.bundles
        partitions = [TopicPartition(topic, index) for index in consumer.list_topics(topic).topics[topic].partitions]

        def count_records():
            assert server.is_alive(), "the server has exited"
            return sum(consumer.get_watermark_offsets(partition)[1] for partition in partitions)

        server = get_context("spawn").Process(target=run_publishing_service, args=(settings, kafka))
        server.start()
        try:
            with monitor_processes(server.pid) as startup:
                wait_until(lambda: not server.is_alive() or count_records(), TIMEOUT_SECONDS)
            start_time, initial_count = time.perf_counter(), count_records()
            time.sleep(PUBLISH_SECONDS)
            return startup | {"per second": (count_records() - initial_count) / (time.perf_counter() - start_time)}
        finally:
            server.kill()
            server.join()


class PublishingService(Service):
    """A service without Kafka that still publishes bundles, which saves loading a large shop into a broker."""

    async def run_with_publisher(self, kafka):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.run())
            await self._notifier.wait_until(lambda: self.is_ready)
            await publish_bundles(kafka, self.lookups, self._notifier)


def run_publishing_service(settings, kafka):
    asyncio.run(PublishingService(settings).run_with_publisher(kafka))


STEPS = {
    "import": measure_import,
    "train": measure_training,
    "refresh": measure_refresh,
    "serve": measure_serving,
    "publish": measure_publishing,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scales", type=int, nargs="*", default=[1, 10], help="multiples of the order count")
    parser.add_argument("--data", type=Path, help="keep each shop in DATA/SCALE, and skip a finished import")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    options, rows = parser.parse_args(), []
    try:
        for scale in options.scales:
            with tempfile.TemporaryDirectory() as temporary_directory:
                directory = Path(options.data or temporary_directory, str(scale))
                directory.mkdir(parents=True, exist_ok=True)
                for step in options.steps:
                    rows.append({"scale": f"{scale}×", "step": step, **STEPS[step](directory, scale)})
    finally:
        report.print_table("Growth", rows)


if __name__ == "__main__":
    main()
