"""Measure every command and endpoint on the Complete Journey: when idle, during ingest and during training."""

import argparse
import shutil
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl
import psutil

from benchmarks import report
from benchmarks.commands import measure_command
from benchmarks.dataset import add_orders_option
from benchmarks.load import build_cart_requests, measure_load
from benchmarks.probes import measure_carts_during_import, measure_freshness, run_background_command
from cobuy.demo.dataset import load_complete_journey
from tests.support.service import ServiceProcess, run_cobuy, wait_until
from tests.support.shops import make_order

ORDERS_PER_SECOND = 20
IDLE_CPU_PERCENT = 15


def measure_commands(lines, directory, data_directory, include_evaluate):
    """Import `lines` into `data_directory`, train every job, and run the other commands. Files go in `directory`."""
    orders_path, output_path = directory / "orders.parquet", directory / "out.parquet"
    lines.write_parquet(orders_path)
    best_seller = lines["item_id"].mode()[0]
    commands = [
        ["import", orders_path],
        *(["train", job_name] for job_name in ("bundles", "demand", "trends")),
        ["train", "bundles", "--force"],
        ["train"],
        ["status"],
        ["bundles", best_seller],
        ["trends"],
        ["demand"],
        ["demand", "--item", best_seller],
        *(["export", table, "--output", output_path] for table in ("graph", "monthly", "embeddings")),
        ["backup", directory / "backup.zip"],
        *([["evaluate"]] if include_evaluate else []),
    ]
    rows = [measure_command("--help")]
    return rows + [measure_command(*arguments, data_directory=data_directory) for arguments in commands]


def measure_lookups(service, lines):
    """Return one row for each kind of request."""
    carts = build_cart_requests(lines)
    rare_category = lines["category"].drop_nulls().value_counts().sort("count", "category")["category"][20]
    uniform_item_ids = lines["item_id"].unique().sort().shuffle(0)
    sold_item_ids = lines["item_id"].sample(min(50_000, len(lines)), seed=0)

    def build_item_requests(item_ids, query=""):
        return [(f"/v1/items/{item_id}/bundles{query}", None) for item_id in item_ids]

    def extend_carts(**fields):
        return [(path, body | fields) for path, body in carts]

    workloads = {
        "empty endpoint": [("/healthz", None)],
        "cart": carts,
        "item, uniform": build_item_requests(uniform_item_ids),
        "item, uncached": build_item_requests(uniform_item_ids, "?limit=11"),
        "cart, threshold and sets": extend_carts(subtotal=42, threshold=50),
        "cart, one rare category": extend_carts(categories=[rare_category]),
    }
    rows = [{"": name, **measure_load(service.url, requests)} for name, requests in workloads.items()]
    for name in ("empty endpoint", "cart"):
        rows.append({"": f"{name}, two connections", **measure_load(service.url, workloads[name], connection_count=2)})
    with post_orders_in_background(service, lines):
        for name, requests in (("item, by sales", build_item_requests(sold_item_ids)), ("cart", carts)):
            rows.append({"": f"{name}, {ORDERS_PER_SECOND} orders/s", **measure_load(service.url, requests)})
    for path in ("/v1/status", "/v1/trends", "/v1/demand", "/v1/items?search=milk", "/metrics"):
        service.client.get(path)  # fills the query cache
        rows.append({"": path, **measure_load(service.url, [(path, None)], seconds=1)})
    return rows


@contextmanager
def post_orders_in_background(service, lines):
    """During the block, post the newest orders of `lines` under new ids, at ORDERS_PER_SECOND."""
    orders = lines.tail(20_000).group_by("order_id", maintain_order=True).agg(pl.struct("item_id", "price"))
    stop_event = threading.Event()

    def post_orders():
        for order_id, order_lines in orders.iter_rows():
            event = make_order(f"again {order_id}", *order_lines, time="2017-12-31T23:00:00Z")
            service.client.post("/v1/orders", json=event)
            if stop_event.wait(1 / ORDERS_PER_SECOND):
                return

    thread = threading.Thread(target=post_orders)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def wait_until_idle(service):
    """Wait until the server's CPU use drops, which is when it has filled its item cache."""
    process = psutil.Process(service.process.pid)
    while process.cpu_percent(1) > IDLE_CPU_PERCENT:
        pass


def measure_wait(name, wait):
    start_time = time.perf_counter()
    wait()
    return {"": name, "p50 ms": 1e3 * (time.perf_counter() - start_time)}


def measure_release_swap(service):
    """Time from the end of `cobuy rollback` until lookups use the previous release."""

    def fetch_release_id():
        return service.client.get("/v1/items/x/bundles").json()["release"]

    initial_id = fetch_release_id()
    run_cobuy("rollback", "bundles", data=service.data_directory)
    return measure_wait("release swap", lambda: wait_until(lambda: fetch_release_id() != initial_id))


def measure_carts_during_training(service, lines):
    requests = build_cart_requests(lines)
    with run_background_command(service, "train", "--force"):
        time.sleep(3)  # the command's startup
        return {"": "cart, during training", **measure_load(service.url, requests, seconds=8)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_orders_option(parser)
    parser.add_argument("--evaluate", action="store_true", help="also time `cobuy evaluate`, which takes minutes")
    parser.add_argument("--data", type=Path, help="keep the trained shop here; if it exists, skip the commands")
    parser.add_argument("--lookups-only", action="store_true", help="run no training, rollback or import while serving")
    options = parser.parse_args()
    lines = load_complete_journey(options.orders)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        data_directory = options.data or directory / "data"
        if not data_directory.exists():
            report.print_table("Commands", measure_commands(lines, directory, data_directory, options.evaluate))
        data_copy = shutil.copytree(data_directory, directory / "copy")
        with closing(ServiceProcess(data_copy, "--roles", "ingest,serve")) as service:
            delay_rows = [
                measure_wait("start to ready", service.wait_until_ready),
                measure_wait("filling the item cache", lambda: wait_until_idle(service)),
            ]
            rows = measure_lookups(service, lines)
            if not options.lookups_only:
                rows.append(measure_carts_during_training(service, lines))
                delay_rows += [measure_freshness(service), measure_release_swap(service)]
                wait_until_idle(service)
                rows.append(measure_carts_during_import(service, lines))
    report.print_table("HTTP", [row | {"p50 ÷ empty": row["p50 ms"] / rows[0]["p50 ms"]} for row in rows])
    report.print_table("Delays", delay_rows)


if __name__ == "__main__":
    main()
