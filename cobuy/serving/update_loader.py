"""Loads a snapshot, then turns the change feed into small batches that are ready to apply.

It runs in its own process, because polling, decoding and polars queries would all delay lookups.
"""

import logging
import time
from collections import Counter, deque
from dataclasses import dataclass, field

import polars as pl

from cobuy.config.settings import Settings
from cobuy.runtime.ingest_ipc import open_local_feed
from cobuy.runtime.shop import ShopContext
from cobuy.serving.recent_orders import RECENT_LINE_COUNT, RecentOrder, extract_recent_orders
from index.updates import ServingSnapshot, UpdateBatch, UpdateBatcher
from streams.aggregates.catalog import CatalogMerger
from streams.aggregates.currency import count_currencies, get_main_currency, mask_unknown_prices
from streams.aggregates.lines import LineBatch
from streams.aggregates.overrides import CatalogOverrides, decode_item_fields, merge_overrides
from streams.aggregates.rules import RuleUpdates, decode_merchandising_rules
from streams.common.errors import StateError, UnavailableError
from streams.common.time import get_max_event_time
from streams.ingest.feed import ChangeFeed, FeedUpdate
from streams.kafka.feed import KafkaChangeFeed
from streams.kafka.provisioning import prepare_topics
from streams.schema.record import decode_packed_record

log = logging.getLogger(__name__)

IDLE_POLL_TIMEOUT_SECONDS = 0.25
BUSY_POLL_INTERVAL_SECONDS = 0.1  # bounds how long an item update waits behind queued orders
DECODE_BATCH_BYTES = 256 << 10  # of order records; a longer queue counts as a backlog
MAX_QUEUED_BYTES = 16 << 20  # of order records; beyond this, loading a new snapshot is faster than applying them
MAX_QUEUED_ITEM_UPDATES = 100_000
RELOAD_DELAY_SECONDS = 2  # after orders were last skipped, so that one reload covers a whole bulk import
RELOAD_TIME_FACTOR = 20  # a reload that only the catalog needs waits for this multiple of the last load's duration
MAX_MERGER_GROWTH_BYTES = 256 << 20  # a reload frees them
# How many of an item's newest orders can be retracted without a reload. A large shop loads fewer, to save memory.
SPARE_ORDERS, MIN_SPARE_ORDERS = 64, 4
SMALL_SHOP_LINES = 125_000  # above this, the number loaded is inversely proportional to the line count


@dataclass
class LoaderResult:
    """The next batch, if any, and the state of the loader after it."""

    batch: UpdateBatch | None = None
    commit_time: float = 0  # Unix time of the oldest change in `batch`
    recent_orders: list[RecentOrder] = field(default_factory=list)
    rule_updates: RuleUpdates = field(default_factory=dict)  # they apply before `batch`
    is_caught_up: bool = False  # with everything that was committed when the loader started
    has_backlog: bool = False
    needs_reload: bool = False  # the loader keeps returning batches until it is replaced


class UpdateLoader:
    def __init__(self, settings: Settings) -> None:
        self._shop, self._config = ShopContext(settings), settings.rules
        self._feed: ChangeFeed | None = None
        self._ledger_id, self._offsets = "", dict[int, int]()
        self._currency_counts, self._snapshot_currency = Counter[str | None](), self._config.normalized_currency
        self._retracted_count = 0  # of orders since the snapshot
        self._overrides: CatalogOverrides = {}  # Kafka's feed may repeat these, or carry outdated ones
        self._rule_updates: RuleUpdates = {}  # since the last result
        self._order_records: deque[tuple[bytes, float]] = deque()  # each with its commit time
        self._queued_bytes = 0
        self._batcher, self._max_merger_bytes = UpdateBatcher(CatalogMerger()), 0
        self._order_commit_time = self._item_commit_time = 0.0  # of the oldest changes in the batcher
        self._last_poll_time = self._min_reload_time = 0.0
        self._last_skip_time: float | None = None
        self._is_caught_up = False

    def load_snapshot(self) -> tuple[ServingSnapshot, list[RecentOrder]]:
        """Call this once, before `load_batch`."""
        start_time = time.monotonic()
        self._feed = None if self._shop.kafka else open_local_feed(self._shop.settings.data)
        snapshot = self._shop.load_snapshot(require_all_shards=False)
        self._ledger_id, self._offsets = snapshot.ledger_id, snapshot.offsets
        self._currency_counts, self._snapshot_currency = snapshot.currencies.copy(), snapshot.currency
        self._overrides = dict(snapshot.overrides)
        spare_count = SPARE_ORDERS * SMALL_SHOP_LINES // max(len(snapshot.line_reader), SMALL_SHOP_LINES)
        merger = snapshot.merge_catalog(spare_count=max(spare_count, MIN_SPARE_ORDERS))
        merger.set_spare_count(SPARE_ORDERS)
        self._batcher, self._max_merger_bytes = UpdateBatcher(merger), 2 * merger.byte_count + MAX_MERGER_GROWTH_BYTES
        serving_snapshot = ServingSnapshot.from_snapshot(snapshot, self._shop.settings.bundles, merger)
        lines = snapshot.line_reader.read_newest(RECENT_LINE_COUNT, ("order_id", "time", "item_id"))
        lines = lines.join(serving_snapshot.catalog["item_id", "title"], "item_id", "left", maintain_order="left")
        self._min_reload_time = start_time + RELOAD_TIME_FACTOR * (time.monotonic() - start_time)
        return serving_snapshot, extract_recent_orders(lines, self._config.time_zone)

    def load_batch(self, line_count: int) -> LoaderResult:
        """Return queued item updates first, otherwise about `line_count` order lines.

        Raise `FeedLagError` if the feed cannot continue from this snapshot.
        """
        result = LoaderResult()
        if not self._has_queued_changes() or time.monotonic() > self._last_poll_time + BUSY_POLL_INTERVAL_SECONDS:
            self._poll_feed()
        result.rule_updates, self._rule_updates = self._rule_updates, {}
        if self._order_records and not self._batcher:
            result.recent_orders = self._decode_orders()
        if self._batcher:
            result.batch = self._batcher.take_batch(line_count)
            result.commit_time = self._item_commit_time if result.batch.is_item_update else self._order_commit_time
        if self._feed and self._feed.caught_up and not self._has_queued_changes():
            self._is_caught_up = True
        result.is_caught_up, result.needs_reload = self._is_caught_up, self._needs_reload()
        result.has_backlog = self._queued_bytes > DECODE_BATCH_BYTES or self._last_skip_time is not None
        return result

    def _has_queued_changes(self) -> bool:
        return bool(self._batcher or self._order_records)

    def _needs_reload(self) -> bool:
        """Return whether orders were skipped, the currency has changed, or the catalog needs a new merge."""
        now, skip_time, merger = time.monotonic(), self._last_skip_time, self._batcher.merger
        is_skipping_over = skip_time is not None and now - skip_time > RELOAD_DELAY_SECONDS
        if is_skipping_over or self._get_currency() != self._snapshot_currency:
            return True
        # The feed does not say which currency a retracted order had, so assume the one that could change the result.
        may_change_currency = self._get_currency(self._retracted_count) != self._snapshot_currency
        is_outdated = may_change_currency or not merger.is_exact or merger.byte_count > self._max_merger_bytes
        return is_outdated and now > self._min_reload_time

    def _get_currency(self, retracted_count: int = 0) -> str | None:
        """Return the main currency, had `retracted_count` orders in the snapshot's currency been retracted."""
        order_counts = self._currency_counts - Counter({self._snapshot_currency: retracted_count})
        return self._config.normalized_currency or get_main_currency(order_counts)

    def _poll_feed(self) -> None:
        """Queue new changes. Once caught up, discard queued orders that exceed the limit; a reload will read them."""
        is_order_queue_full = not self._is_caught_up and self._queued_bytes > MAX_QUEUED_BYTES
        if is_order_queue_full or self._batcher.item_update_count > MAX_QUEUED_ITEM_UPDATES:
            return
        try:
            self._feed = self._feed or self._open_kafka_feed()
            updates = self._feed.poll(0 if self._has_queued_changes() else IDLE_POLL_TIMEOUT_SECONDS)
        except UnavailableError as error:
            log.warning("answering without new orders: %s", error)
            time.sleep(1)
            return
        self._enqueue_updates(updates)
        self._last_poll_time = time.monotonic()
        byte_limit = MAX_QUEUED_BYTES if self._last_skip_time is None else DECODE_BATCH_BYTES
        if self._is_caught_up and self._queued_bytes > byte_limit:
            self._order_records, self._queued_bytes, self._last_skip_time = deque(), 0, self._last_poll_time

    def _enqueue_updates(self, updates: list[FeedUpdate]) -> None:
        overrides: CatalogOverrides = {}
        for update in updates:
            if not (overrides or self._batcher.item_update_count):
                self._item_commit_time = update.commit_time
            overrides |= merge_overrides(self._overrides, update.overrides.items())
            self._order_records.extend((record, update.commit_time) for record in update.records)
            self._queued_bytes += sum(map(len, update.records))
        if item_fields := decode_item_fields(overrides):
            self._batcher.add_overrides(item_fields)
        self._rule_updates = decode_merchandising_rules(overrides)

    def _decode_orders(self) -> list[RecentOrder]:
        """Move about `DECODE_BATCH_BYTES` of order records to the batcher, keeping the last record of each order."""
        self._order_commit_time, records = self._order_records[0][1], {}
        remaining_bytes = max(0, self._queued_bytes - DECODE_BATCH_BYTES)
        while self._queued_bytes > remaining_bytes:
            encoded = self._order_records.popleft()[0]
            self._queued_bytes, record = self._queued_bytes - len(encoded), decode_packed_record(encoded)
            records[record.order_id] = record
        lines = LineBatch.from_records(list(records.values()), self._config).to_table()
        lines = lines.filter(lines["time"] <= get_max_event_time())  # an earlier release accepted any time
        self._currency_counts += count_currencies(lines)
        self._retracted_count += len(records) - lines["order_id"].n_unique()
        self._batcher.add_orders(pl.Series(list(records)), mask_unknown_prices(lines, self._get_currency()))
        return extract_recent_orders(lines, self._config.time_zone)

    def _open_kafka_feed(self) -> ChangeFeed:
        kafka, settings = self._shop.kafka, self._shop.settings
        assert kafka
        if self._ledger_id not in ("", prepare_topics(kafka)):
            raise StateError(
                f"the orders in {settings.store or settings.data} belong to an embedded shop, to another Kafka "
                "cluster, or to topics that were since recreated; check --brokers, --data and --store"
            )
        return KafkaChangeFeed(kafka, self._offsets)
