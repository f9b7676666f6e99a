"""Post many orders over a fixed catalog. Memory should level off, and disk use should grow only with the orders."""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks import report
from streams.common.config import AggregationConfig
from streams.schema.record import SHARD_COUNT
from streams.storage.blocks import GRAPH_PREFIX, LINES_TABLE
from streams.storage.state import open_state_reader
from tests.support.counting import generate_events
from tests.support.service import ServiceProcess

BATCH_ORDER_COUNT, SAMPLE_COUNT, ITEM_COUNT = 2_000, 8, 300


def measure_sizes(service):
    """Return the memory of the serving and ingest processes, and the size of each kind of stored table, in MB."""
    server = psutil.Process(service.process.pid)
    (ingest,) = [child for child in server.children() if "ingest" in child.cmdline()]
    sizes = {"serve RSS": server.memory_info().rss, "ingest RSS": ingest.memory_info().rss}
    sizes |= {"lines": 0, "graph": 0, "totals": 0}
    state = open_state_reader(service.data_directory)
    for shard in range(SHARD_COUNT):
        for table, blocks in state.read_manifest(shard, AggregationConfig()).tables.items():
            kind = "lines" if table == LINES_TABLE else "graph" if table.startswith(GRAPH_PREFIX) else "totals"
            sizes[kind] += sum(block.size for block in blocks)
    sizes["SST files"] = sum(path.stat().st_size for path in service.data_directory.rglob("*.sst"))
    return {f"{name} MB": size / 1e6 for name, size in sizes.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=1_600_000)
    order_count, rows = parser.parse_args().orders, []
    env = {"COBUY_BUNDLES__HISTORY_LINES": "500000"}  # so that the server's order index reaches its capacity early
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(ServiceProcess(Path(directory), "--roles", "ingest,serve", env=env)) as service,
    ):
        service.wait_until_ready()
        for start in range(0, order_count, BATCH_ORDER_COUNT):
            events = generate_events(BATCH_ORDER_COUNT, start, ITEM_COUNT, day_count=60, first_order=start)
            service.client.post("/v1/orders", json=events).raise_for_status()
            posted_count = start + BATCH_ORDER_COUNT
            if posted_count % (order_count // SAMPLE_COUNT) < BATCH_ORDER_COUNT:
                rows.append({"orders": posted_count} | measure_sizes(service))
    report.print_table(f"Soak, {ITEM_COUNT} items", rows)


if __name__ == "__main__":
    main()
