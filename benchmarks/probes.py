"""Measurements of a running service that apply with and without Kafka. Each returns a table row."""

import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.load import build_cart_requests, measure_load
from cobuy.runtime.worker_process import IDLE_NICENESS, lower_priority
from tests.support.service import COBUY, TIMEOUT_SECONDS, wait_until
from tests.support.shops import make_order

FRESHNESS_SAMPLE_COUNT = 100
IMPORT_LINE_COUNT = 4_000_000  # at least; the import must outlast the measurement


def summarize_latencies(seconds):
    return {"p50 ms": 1e3 * np.median(seconds), "p99 ms": 1e3 * np.quantile(seconds, 0.99)}


def measure_freshness(service):
    """Time from posting an order of two new items until a lookup of one no longer falls back to best sellers."""
    latencies = []
    for index in range(FRESHNESS_SAMPLE_COUNT):
        start_time = time.perf_counter()
        service.client.post("/v1/orders", json=make_order(f"f{index}", f"a{index}", f"b{index}", time="2017-12-31"))
        while service.client.get(f"/v1/items/a{index}/bundles").json()["method"] == "best sellers":
            assert time.perf_counter() - start_time < TIMEOUT_SECONDS, f"order f{index} did not reach the server"
            time.sleep(0.001)
        latencies.append(time.perf_counter() - start_time)
    return {"": "order to changed lookup", **summarize_latencies(latencies)}


def measure_carts_during_import(service, lines, *import_flags):
    """Import copies of `lines` under new order ids, and measure cart lookups once the server applies the first."""

    def fetch_applied_batch_count():
        return re.search(r"cobuy_freshness_seconds_count (.*)", service.client.get("/metrics").text)[1]

    requests, copies = build_cart_requests(lines), range(1 + IMPORT_LINE_COUNT // len(lines))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "copies.parquet")
        pl.concat(lines.with_columns(pl.col("order_id") + f"-{copy}") for copy in copies).write_parquet(path)
        initial_count = fetch_applied_batch_count()
        with run_background_command(service, "import", path, *import_flags):
            wait_until(lambda: fetch_applied_batch_count() != initial_count)
            return {"": "cart, during an import", **measure_load(service.url, requests, seconds=8)}


@contextmanager
def run_background_command(service, *arguments):
    """Run `cobuy ARGUMENTS` on the data directory of `service` during the block, at the priority of a scheduled job."""
    with subprocess.Popen([COBUY, *arguments, "--data", service.data_directory], stdout=subprocess.DEVNULL) as process:
        lower_priority(process.pid, IDLE_NICENESS)
        try:
            yield
            assert process.poll() is None, f"`cobuy {arguments[0]}` exited before the measurement ended"
        finally:
            process.kill()
