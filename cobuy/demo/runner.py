"""The demo's steps: load the history, train bundles, replay the last weeks, then train demand and trends."""

import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta
from itertools import batched
from typing import Any

import httpx
import msgspec
import polars as pl
import typer

from cobuy.config.settings import Settings
from cobuy.demo.dataset import load_complete_journey
from cobuy.runtime.shop import DEMO_MARKER_FILE_NAME, ShopContext
from cobuy.runtime.worker_process import WorkerProcess
from cobuy.server import run_server
from cobuy.terminal.output import show_progress, write_table
from cobuy.terminal.results import train_with_progress, write_reply
from index.schema import CartReply
from streams.common.errors import ConfigError, UnavailableError
from streams.schema.tables import encode_order_events

REPLAYED_DAYS = 21
REPLAY_SECONDS, FAST_REPLAY_SECONDS = 1_800, 5  # the second applies with --exit
BATCH_ORDER_COUNT = 2_000
POLL_SECONDS = 0.25
EXAMPLE_CARTS = (["spaghetti dry"], ["tortilla/nacho chips"], ["hot dog buns", "premium meat"])  # search terms
EXAMPLE_THRESHOLD = 10


def run_demo(settings: Settings, max_order_count: int | None, exit_when_done: bool) -> None:
    """Start a service in a child process and drive it over HTTP, until done or interrupted."""
    lines = load_complete_journey(max_order_count, group_products=True)
    alerts = settings.alerts.model_copy(update={"check_seconds": 10, "quiet_seconds": 0, "subscribers": {}})
    overrides = {"roles": frozenset({"ingest", "serve"}), "log_level": "warning", "alerts": alerts}
    settings = settings.model_copy(update=overrides)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        ThreadPoolExecutor() as executor,
        closing(WorkerProcess(Settings.model_copy, settings, "service")) as service,
    ):
        _DemoClient(settings, executor, executor.submit(service.call_remote, run_server)).run(lines, exit_when_done)


class _DemoClient:
    def __init__(self, settings: Settings, executor: ThreadPoolExecutor, service_result: Future[Any]) -> None:
        self._shop, self._executor, self._service_result = ShopContext(settings), executor, service_result
        headers = {"Authorization": f"Bearer {settings.write_token.get_secret_value()}"} if settings.write_token else {}
        self._http = httpx.Client(base_url=settings.url, headers=headers, timeout=None, trust_env=False)

    def run(self, lines: pl.DataFrame, exit_when_done: bool) -> None:
        is_replayed, url = (
            pl.col("time") > pl.col("time").max() - timedelta(days=REPLAYED_DAYS),
            self._shop.settings.url,
        )
        _print_heading("A year of real grocery orders: The Complete Journey, by 84.51°")
        self._wait_until(lambda: self._get_json("/v1/status")["ready"])
        recent_ids = pl.Series(
            [order["order_id"] for order in self._get_json("/v1/status")["recent_orders"]], dtype=pl.String
        )
        if not recent_ids.is_in(lines["order_id"].implode()).all():
            raise ConfigError("these are a real shop's orders; give the demo its own --data and, with Kafka, prefix")
        (self._shop.settings.data / DEMO_MARKER_FILE_NAME).touch()

        self._load_history(lines.filter(~is_replayed))
        _print_heading(f"Before any training, bundles come from live counts. The page is at {url}")
        self._show_bundles(EXAMPLE_CARTS[:1])
        self._train_job("bundles")
        self._wait_until(lambda: self._request_bundles([]).release)
        _print_heading("With embeddings and the ranker")
        self._show_bundles(EXAMPLE_CARTS)

        _print_heading(f"The last {REPLAYED_DAYS} days now arrive live, while demand and trends are trained")
        events = encode_order_events(lines.filter(is_replayed))
        replay = self._executor.submit(
            self._replay_orders, events, FAST_REPLAY_SECONDS if exit_when_done else REPLAY_SECONDS
        )
        self._show_forecast("demand", "The greatest expected demand", "region", "category", "units", "low", "high")
        self._show_forecast("trends", "The tags most likely to trend", "community", "tag", "score")
        if not exit_when_done:
            _print_heading(f"All four parts of {url} are filled. Ctrl-C stops the demo.")
        replay.result()
        self._wait_for_order_count(lines["order_id"].n_unique())
        typer.echo(f"Replayed {len(events):,} orders.")
        if not exit_when_done:
            self._service_result.result()

    def _load_history(self, lines: pl.DataFrame) -> None:
        events = encode_order_events(lines)
        with show_progress() as report_progress:
            for index, batch in enumerate(batched(events, BATCH_ORDER_COUNT, strict=False)):
                report_progress("loading orders", index * BATCH_ORDER_COUNT / len(events))
                self._post_orders(batch)
            self._wait_for_order_count(len(events))
            # Lookups follow the order store asynchronously; the best seller's count shows when they have caught up.
            expected = lines.group_by("item_id").agg(pl.n_unique("order_id")).select(pl.max("order_id")).item()
            self._wait_until(lambda: any(item["orders"] >= expected for item in self._get_json("/v1/items")))
        typer.echo(f"Loaded {len(events):,} orders.")

    def _replay_orders(self, events: list[bytes], seconds: float) -> None:
        start_time, sent_count = time.monotonic(), 0
        while sent_count < len(events):
            time.sleep(POLL_SECONDS)
            due_count = min(
                int(len(events) * (time.monotonic() - start_time) / seconds), sent_count + BATCH_ORDER_COUNT
            )
            self._post_orders(events[sent_count:due_count])
            sent_count = due_count

    def _show_bundles(self, carts: Sequence[list[str]]) -> None:
        for terms in carts:
            if items := [item for term in terms for item in self._get_json("/v1/items", search=term, limit=1)]:
                threshold = EXAMPLE_THRESHOLD if len(items) > 1 else None
                title = f"With {' and '.join(item['title'] for item in items)}"
                reply = self._request_bundles([item["item_id"] for item in items], threshold)
                write_reply(reply, title=f"{title}, to reach {threshold}" if threshold else title)

    def _show_forecast(self, job_name: str, title: str, *columns: str) -> None:
        self._train_job(job_name)
        self._wait_until(lambda: self._get_json(f"/v1/{job_name}")["release"])
        forecast = self._get_json(f"/v1/{job_name}", limit=5)
        table = pl.DataFrame(forecast["rows"], columns).with_columns(pl.col(pl.Float64).round(2))
        write_table(table, title=f"{title} in {forecast['month']}")

    def _train_job(self, job_name: str) -> None:
        """Train in a child process, which returns torch's memory when it ends."""
        with closing(WorkerProcess(ShopContext, self._shop.settings, f"{job_name} job")) as worker:
            worker.call_remote(train_with_progress, job_name)

    def _request_bundles(self, item_ids: list[str], threshold: float | None = None) -> CartReply:
        response = self._send_request(
            "POST", "/v1/bundles", json={"items": item_ids, "limit": 5, "threshold": threshold}
        )
        return msgspec.json.decode(response.content, type=CartReply)

    def _post_orders(self, events: Sequence[bytes]) -> None:
        self._send_request("POST", "/v1/orders", content=b"[%b]" % b",".join(events))

    def _get_json(self, path: str, **parameters: str | int) -> Any:
        return self._send_request("GET", path, params=parameters).json()

    def _send_request(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            return self._http.request(method, path, **options).raise_for_status()
        except httpx.HTTPError as error:
            raise UnavailableError(f"{method} {path} failed: {error}") from None

    def _wait_for_order_count(self, order_count: int) -> None:
        """With Kafka, an order is acknowledged before a worker has counted it."""
        self._wait_until(lambda: (self._get_json("/v1/status")["orders"] or 0) >= order_count)

    def _wait_until(self, predicate: Callable[[], object]) -> None:
        """Poll `predicate`, or raise the error that stopped the service."""
        while not self._service_result.done():
            with suppress(UnavailableError):
                if predicate():
                    return
            time.sleep(POLL_SECONDS)
        self._service_result.result()


def _print_heading(text: str) -> None:
    typer.secho(f"\n{text}", bold=True)
