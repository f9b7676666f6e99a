"""Run the Complete Journey through Apache Kafka end to end, then measure carts and orders on its topics.

The orders are produced as JSON events. The run fails unless cobuy's counts equal an independent count, and the bundles
topic has a bundle from the trained release for every item that is merchandise.
"""

import argparse
import json
import shutil
import tempfile
import time
from contextlib import closing
from pathlib import Path

from confluent_kafka import OFFSET_END, Consumer, Producer, TopicPartition

from benchmarks import report
from benchmarks.dataset import add_orders_option, produce_orders, verify_counts
from benchmarks.load import build_cart_requests, measure_load
from benchmarks.probes import measure_carts_during_import, measure_freshness, summarize_latencies
from cobuy.config.settings import load_settings
from cobuy.demo.dataset import load_complete_journey
from cobuy.operations.merchandise import read_non_merchandise
from cobuy.runtime.shop import ShopContext
from streams.schema.record import SHARD_COUNT
from tests.support.broker import start_broker
from tests.support.service import ServiceProcess, run_cobuy, wait_until
from tests.support.topics import TopicReader

WARMUP_CART_COUNT, LATENCY_CART_COUNT, THROUGHPUT_CART_COUNT = 20, 300, 5_000
PUBLISH_TIMEOUT_SECONDS = 600


def start_kafka_service(shop, roles):
    return closing(ServiceProcess(shop.settings.data, "--roles", roles, "--brokers", shop.kafka.brokers))


def ingest_orders(shop, lines):
    """Produce `lines` to the orders topic, and run an ingest worker until it has counted them."""
    order_count = lines["order_id"].n_unique()
    produce_orders(shop.kafka, lines)
    with start_kafka_service(shop, "ingest") as worker:
        worker.wait_until_ready()
        wait_until(lambda: (worker.client.get("/v1/status").json()["orders"] or 0) >= order_count)
        assert worker.stop() == 0, worker.read_log()


def read_bundles(kafka, item_count):
    """Return the bundles topic as a table by item id, once it has `item_count` keys."""
    reader, deadline = TopicReader(kafka.brokers, kafka.topics.bundles), time.monotonic() + PUBLISH_TIMEOUT_SECONDS
    while len(bundles := reader.read_table()) < item_count:
        assert time.monotonic() < deadline, f"{kafka.topics.bundles} has {len(bundles)} of {item_count} items"
        time.sleep(2)
    return bundles


def verify_bundles(bundles, item_ids, release_id):
    """Assert that each of `item_ids` has a bundle from `release_id`, which offers other items of `item_ids`."""
    assert bundles.keys() == item_ids, f"these items lack a bundle or are unknown: {bundles.keys() ^ item_ids}"
    for item_id, bundle in bundles.items():
        offered_ids = {offer["item_id"] for offer in bundle["items"]}
        assert bundle["release"] == release_id, f"the bundle of {item_id} is not from release {release_id}: {bundle}"
        assert offered_ids and offered_ids <= item_ids and item_id not in offered_ids, f"{item_id} has {bundle}"


def measure_cart_topic(kafka, lines):
    """Measure the latency of carts produced one at a time, and the throughput of carts produced all at once."""
    topics, carts = kafka.topics, [body for _, body in build_cart_requests(lines, THROUGHPUT_CART_COUNT)]
    producer = Producer({"bootstrap.servers": kafka.brokers, "linger.ms": 0})
    consumer = Consumer({"bootstrap.servers": kafka.brokers, "group.id": "checkout", "fetch.wait.max.ms": 50})

    def time_replies(batch):
        start_time = time.perf_counter()
        for index, cart in enumerate(batch):
            producer.produce(topics.carts, json.dumps(cart), str(index))
        for _ in batch:
            assert consumer.poll(60), f"{topics.cart_bundles} had no reply within 60 seconds"
        return time.perf_counter() - start_time

    with closing(consumer):
        consumer.assign([TopicPartition(topics.cart_bundles, index, OFFSET_END) for index in range(SHARD_COUNT)])
        consumer.poll(2)  # resolves the end offsets
        latencies = [time_replies([cart]) for cart in carts[: WARMUP_CART_COUNT + LATENCY_CART_COUNT]]
        rate = len(carts) / time_replies(carts)
    producer.flush()
    return {"": "cart to reply", **summarize_latencies(latencies[WARMUP_CART_COUNT:]), "per second": rate}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_orders_option(parser)
    parser.add_argument("--data", type=Path, help="a data directory trained on these orders, whose release to serve")
    options = parser.parse_args()
    lines = load_complete_journey(options.orders)
    with start_broker() as broker, tempfile.TemporaryDirectory() as directory:
        shop = ShopContext(load_settings(data=Path(directory), brokers=broker.address))
        ingest_orders(shop, lines)
        counts = verify_counts(shop.load_snapshot(), lines)
        report.print_table("Ingested through Kafka, and equal to an independent count", [counts])
        item_ids = set(lines["item_id"]) - set(read_non_merchandise(shop)["item_id"])
        if options.data:
            shutil.copytree(options.data / "store" / "releases", Path(directory, "store", "releases"))
        else:
            run_cobuy("train", "bundles", data=directory, env={"COBUY_BROKERS": broker.address})
        with start_kafka_service(shop, "ingest,serve") as service:
            service.wait_until_ready()
            start_time = time.perf_counter()
            bundles = read_bundles(shop.kafka, len(item_ids))
            publish_rate = len(bundles) / (time.perf_counter() - start_time)
            verify_bundles(bundles, item_ids, shop.require_release("bundles").id)
            row = {"items": len(item_ids), "bundles": len(bundles), "per second": publish_rate}
            report.print_table(f"Published on {shop.kafka.topics.bundles}", [row])
            report.print_table("Kafka", [measure_freshness(service), measure_cart_topic(shop.kafka, lines)])
            http_rows = [
                {"": "cart", **measure_load(service.url, build_cart_requests(lines))},
                measure_carts_during_import(service, lines, "--brokers", broker.address),
            ]
    report.print_table("HTTP, with Kafka", http_rows)


if __name__ == "__main__":
    main()
