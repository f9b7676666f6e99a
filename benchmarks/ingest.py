"""Measure exactly-once ingest of the Complete Journey from Apache Kafka by one worker, and compare it with peers.

Each topic is filled first, and no system's startup is timed. cobuy's time ends when its journal is fully compacted.
"""

import argparse
import json
import os
import re
import shutil
import tempfile
import time
from contextlib import closing
from operator import itemgetter
from pathlib import Path

import msgspec
import polars as pl
from confluent_kafka import Consumer, TopicPartition

from benchmarks import report
from benchmarks.dataset import add_orders_option, produce_orders, verify_counts
from benchmarks.peers import run as peers
from benchmarks.timing import measure_elapsed, measure_time, read_clocks
from cobuy.config.settings import load_settings
from cobuy.demo.dataset import load_complete_journey
from cobuy.runtime.shop import ShopContext
from cobuy.runtime.worker_process import WorkerProcess
from cobuy.service.ingest import IngestRole
from streams.schema.record import SHARD_COUNT
from streams.storage.state import get_state_directory
from tests.support.broker import start_broker
from tests.support.service import wait_until

PARSERS = {"consume and json.loads": json.loads, "consume and msgspec.json.decode": msgspec.json.decode}
PEERS = {"Kafka Streams": peers.run_kafka_streams, "Quix Streams": peers.run_quix}


class TimedIngestRole(IngestRole):
    """The ingest role with a method that times it inside its own process."""

    def measure_ingest(self, order_count, start_field):
        """Time from when the StoreMetadata field `start_field` is set until `order_count` orders are compacted."""
        order_store = wait_until(lambda: self.get_health() and self._order_store)
        commit, commit_sizes = order_store.commit, []

        def commit_and_count(pending, offsets):
            commit(pending, offsets)
            commit_sizes.append(len(pending.get_new_records()))

        order_store.commit = commit_and_count
        self._poll_until(lambda: getattr(order_store.state.read_metadata(), start_field))
        start = read_clocks()
        self._poll_until(lambda: sum(commit_sizes) == order_count)
        commit_seconds = measure_elapsed(start)["seconds"]
        order_store.compactor.compact_shards()
        peak_kilobytes = int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])
        return measure_elapsed(start) | {"committed after": commit_seconds, "peak MB": peak_kilobytes / 1024}

    def _poll_until(self, condition):
        while not condition():
            self.get_health()  # raises if ingest has failed
            time.sleep(0.005)


def create_shop(brokers, directory, prefix, lines):
    """Return a shop with an empty data directory and `lines` on its orders topic."""
    settings = load_settings(brokers=brokers, data=directory / prefix, kafka={"prefix": prefix}, log_level="error")
    shop = ShopContext(settings)
    produce_orders(shop.kafka, lines)
    return shop


def measure_cobuy(shop, order_count, is_restoring=False):
    """A worker sets `ledger_id` before it restores its shards, and `owned_shards` afterwards."""
    start_field = "ledger_id" if is_restoring else "owned_shards"
    with closing(WorkerProcess(TimedIngestRole, shop.settings, "ingest")) as worker:
        result = worker.call_remote(TimedIngestRole.measure_ingest, order_count, start_field)
        worker.call_remote(IngestRole.stop, 5)
    return result


def measure_parser(shop, order_count, parse):
    """Time a loop that only consumes the orders and calls `parse` on each, as an upper bound on throughput."""
    with closing(Consumer(shop.kafka.build_consumer_config("parser"))) as consumer:
        consumer.assign([TopicPartition(shop.kafka.topics.orders, partition, 0) for partition in range(SHARD_COUNT)])
        consumer.poll(30)  # the first record, which includes connecting, is not timed
        remaining_count = order_count - 1
        with measure_time() as times:
            while remaining_count > 0:
                for record in consumer.consume(5_000, 0.01):
                    parse(record.value())
                    remaining_count -= 1
    return times


def print_throughput(title, results, counts):
    """`results` maps a system's name to its measurements. `counts` is the result of `verify_counts`."""
    rows = [
        {
            "": name,
            "orders/s": counts["orders"] / result["seconds"],
            "pair updates/s": counts["pair updates"] / result["seconds"],
            **{key: result.get(key) for key in ("seconds", "CPU seconds", "committed after", "peak MB")},
        }
        for name, result in results.items()
    ]
    report.print_comparison(title, rows)


def compare_with_parsers(brokers, directory, lines, round_count):
    """Alternate cobuy and the parsers for `round_count` rounds and report the medians. Then time one restore."""
    order_count, samples = lines["order_id"].n_unique(), {name: [] for name in ("cobuy", *PARSERS)}
    for round_index in range(round_count):
        shop = create_shop(brokers, directory, f"round-{round_index}", lines)
        samples["cobuy"].append(measure_cobuy(shop, order_count))
        for name, parse in PARSERS.items():
            samples[name].append(measure_parser(shop, order_count, parse))
    results = {name: sorted(runs, key=itemgetter("seconds"))[round_count // 2] for name, runs in samples.items()}
    verify_counts(shop.load_snapshot(), lines)
    shutil.rmtree(get_state_directory(shop.settings.data))
    results["cobuy, restoring from the changelog"] = measure_cobuy(shop, order_count, is_restoring=True)
    print_throughput(f"All {order_count:,} orders", results, verify_counts(shop.load_snapshot(), lines))


def compare_with_peers(brokers, directory, lines):
    shop, order_count = create_shop(brokers, directory, "peers", lines), lines["order_id"].n_unique()
    results = {"cobuy": measure_cobuy(shop, order_count)}
    counts = verify_counts(shop.load_snapshot(), lines)
    for name, run_peer in PEERS.items():
        results[name] = run_peer(brokers, shop.kafka.topics.orders, order_count)
        for key in ("pairs", "pair updates"):
            assert results[name][key] == counts[key], f"{name} has {results[name][key]} {key}, not {counts[key]}"
    print_throughput(f"The first {order_count:,} orders", results, counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_orders_option(parser)
    parser.add_argument("--rounds", type=int, default=5, help="report the median of this many rounds")
    parser.add_argument("--peer-orders", type=int, default=15_000, help="orders for the slower peers; 0 skips them")
    options = parser.parse_args()
    lines = load_complete_journey(options.orders)
    with start_broker() as broker, tempfile.TemporaryDirectory() as directory:
        compare_with_parsers(broker.address, Path(directory), lines, options.rounds)
        if options.peer_orders:
            order_ids = lines["order_id"].unique(maintain_order=True).head(options.peer_orders).implode()
            compare_with_peers(broker.address, Path(directory), lines.filter(pl.col("order_id").is_in(order_ids)))


if __name__ == "__main__":
    from benchmarks import ingest  # the worker process cannot unpickle a class of `__main__`

    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    ingest.main()
