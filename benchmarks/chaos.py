"""Kill ingest workers at random while orders arrive, then compare the state with an independent count."""

import argparse
import random
import shutil
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks import report
from cobuy.config.settings import load_settings
from cobuy.runtime.shop import ShopContext
from streams.schema.record import SHARD_COUNT
from streams.storage.state import get_state_directory
from tests.support import counting
from tests.support.broker import start_broker
from tests.support.service import ServiceProcess, wait_until
from tests.support.topics import produce_events

WAIT_FOR_READY_PROBABILITY = 0.7  # otherwise a worker may be killed while it starts or restores
STATE_LOSS_PROBABILITY = 0.1  # that a killed worker's state directory is deleted
SNAPSHOT_INTERVAL_SECONDS = 5
DRAIN_TIMEOUT_SECONDS = 1_200
EXACT_RESULT = {"lost": 0, "counted twice or wrongly": 0, "graph and totals exact": True}


def run_chaos(brokers, prefix, directory, order_count, kill_count, worker_count, seed=0):
    """Ingest `order_count` orders under `kill_count` kills. Return a row that should include `EXACT_RESULT`."""
    rng, events = random.Random(seed), counting.generate_events(order_count, seed, item_count=2_000)
    sent_events, store = counting.shuffle_with_duplicates(events, seed, duplicate_ratio=0.05), str(directory / "store")
    flags = "--roles", "ingest", "--brokers", brokers, "--store", store
    env = {
        "COBUY_KAFKA__PREFIX": prefix,
        "COBUY_KAFKA__SESSION_SECONDS": "6",
        "COBUY_SCHEDULE__SNAPSHOTS": str(SNAPSHOT_INTERVAL_SECONDS),
    }
    with ExitStack() as stack:

        def start_worker(index):
            return stack.enter_context(closing(ServiceProcess(directory / str(index), *flags, env=env)))

        workers, state_loss_count = [start_worker(index) for index in range(worker_count)], 0
        workers[0].wait_until_ready()
        for kill_index in range(kill_count):
            worker = workers[worker_index := rng.randrange(worker_count)]
            if rng.random() < WAIT_FOR_READY_PROBABILITY:
                worker.wait_until_ready()
            produce_events(brokers, f"{prefix}.orders", sent_events[kill_index::kill_count], random_partitions=True)
            time.sleep(rng.random())
            worker.kill()
            if rng.random() < STATE_LOSS_PROBABILITY:
                shutil.rmtree(get_state_directory(directory / str(worker_index)), ignore_errors=True)
                state_loss_count += 1
            workers[worker_index] = start_worker(worker_index)
        for worker in workers:
            worker.wait_until_ready()
        wait_until(lambda: _is_drained(workers), timeout=DRAIN_TIMEOUT_SECONDS)
        assert [worker.stop() for worker in workers] == [0] * worker_count, [worker.read_log() for worker in workers]
    snapshot = ShopContext(load_settings(data=directory / "reader", store=store)).load_snapshot()
    row = {"orders": order_count, "events": len(sent_events), "kills": kill_count, "states deleted": state_loss_count}
    return row | _compare_counts(snapshot, events)


def _compare_counts(snapshot, events):
    expected_ids = {order["order_id"] for order, _ in counting.iter_active_orders(events)}
    actual_ids = set(snapshot.lines["order_id"].unique())
    return {
        "lost": len(expected_ids - actual_ids),
        "counted twice or wrongly": snapshot.counts["orders"] - len(expected_ids & actual_ids),
        "graph and totals exact": counting.read_counts(snapshot) == counting.compute_expected_counts(events),
    }


def _is_drained(workers):
    """Whether no partition lags and the order counters stay constant for longer than the snapshot interval."""
    if not (counters := _fetch_counters_if_caught_up(workers)):
        return False
    time.sleep(SNAPSHOT_INTERVAL_SECONDS + 2)
    return _fetch_counters_if_caught_up(workers) == counters


def _fetch_counters_if_caught_up(workers):
    """Return the order counters, or None unless every partition of both input topics has an owner and no lag."""
    samples = [sample for worker in workers for sample in worker.client.get("/metrics").text.splitlines()]
    lags = [float(sample.split()[-1]) for sample in samples if sample.startswith("cobuy_consumer_lag{")]
    if len(lags) != 2 * SHARD_COUNT or any(lags):
        return None
    return [sample for sample in samples if sample.startswith("cobuy_orders_total")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("orders", 1_000_000), ("kills", 50), ("workers", 3), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with start_broker() as broker, tempfile.TemporaryDirectory() as directory:
        result = run_chaos(
            broker.address, "cobuy", Path(directory), options.orders, options.kills, options.workers, options.seed
        )
    report.print_table("Chaos", [result])
    raise SystemExit(0 if EXACT_RESULT.items() <= result.items() else 1)


if __name__ == "__main__":
    main()
