"""Keeps the bundles and demand topics current. Only the leader among the servers runs these coroutines."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import closing
from itertools import batched
from operator import attrgetter

import msgspec

from cobuy.runtime.concurrency import Notifier, retry_while_unavailable
from cobuy.schemas import Demand
from cobuy.serving.instance import ServingInstance
from cobuy.serving.lookup_service import LookupService
from cobuy.serving.release_poller import ReleasePoller
from cobuy.serving.throttle import TIME_SLICE_SECONDS
from index.rules.engine import RuleChange
from index.schema import CartReply, Offer
from index.state import ChangedItems
from models.registry.artifact import Release
from streams.kafka.compacted_writer import CompactedTopicWriter
from streams.kafka.config import KafkaConfig
from streams.schema.validation import DECODE_ERRORS

DEBOUNCE_SECONDS = 5  # orders change an item's published bundle at most this often; item updates change it at once
FULL_SCAN_PERIOD = 4  # at least one in this many non-urgent items comes from the full scan, so orders cannot starve it
KEY_BATCH_SIZE, DEMAND_BATCH_SIZE = 500, 100  # processed between two yields to the event loop

_decode_reply = msgspec.json.Decoder(CartReply).decode
_get_offer_attributes = attrgetter(*(name for name in Offer.__struct_fields__ if name not in ("score", "reason")))


class PublishQueue:
    """The items whose bundles must be recomputed: urgent ones, then debounced ones, then those of `full_scan`."""

    def __init__(self, full_scan: Iterable[str] = ()) -> None:
        self._full_scan = iter(full_scan)
        self._urgent_ids: OrderedDict[str, None] = OrderedDict()
        self._due_ids: OrderedDict[str, None] = OrderedDict()
        self._debounce_end_times: OrderedDict[str, float] = OrderedDict()  # earliest first
        self._deferred_ids: set[str] = set()  # added during their debounce interval
        self._take_count = 0

    def add_items(self, item_ids: set[str], is_urgent: bool = False) -> None:
        if is_urgent:
            self._urgent_ids.update(dict.fromkeys(item_ids))
        else:
            deferred_ids = {item_id for item_id in item_ids if item_id in self._debounce_end_times}
            self._deferred_ids |= deferred_ids
            self._due_ids.update(dict.fromkeys(item_ids - deferred_ids))

    def restart_scan(self, full_scan: Iterable[str]) -> None:
        self._full_scan = iter(full_scan)

    def take_urgent_item(self) -> str | None:
        return self._urgent_ids.popitem(last=False)[0] if self._urgent_ids else None

    def take_due_item(self, now: float) -> str | None:
        """Return the next non-urgent item at the monotonic time `now`, if there is one."""
        end_times = self._debounce_end_times
        while end_times and next(iter(end_times.values())) <= now:
            if (expired_id := end_times.popitem(last=False)[0]) in self._deferred_ids:
                self._deferred_ids.remove(expired_id)
                self._due_ids[expired_id] = None
        self._take_count += 1
        prefers_scan = not self._due_ids or self._take_count % FULL_SCAN_PERIOD == 0
        if prefers_scan and (scanned_id := next(self._full_scan, None)) is not None:
            return scanned_id
        if not self._due_ids:
            return None
        item_id = self._due_ids.popitem(last=False)[0]
        end_times[item_id] = now + DEBOUNCE_SECONDS
        return item_id


async def publish_bundles(kafka: KafkaConfig, lookups: LookupService, notifier: Notifier) -> None:
    """Publish every item's bundle, and again after each change. `lookups` must be ready."""
    writer = await retry_while_unavailable(CompactedTopicWriter, kafka, kafka.topics.bundles, _get_comparison_key)
    with closing(writer):
        while instance := lookups.instance:
            try:
                await _publish_instance(instance, writer, lookups, notifier)
            finally:
                instance.on_update = instance.recommender.state.rule_engine.on_change = None


async def _publish_instance(
    instance: ServingInstance, writer: CompactedTopicWriter, lookups: LookupService, notifier: Notifier
) -> None:
    """Publish in time slices between lookups, until `instance` is replaced."""
    recommender, catalog = instance.recommender, instance.recommender.state.catalog
    tracker, queue = recommender.track_invalidations(), PublishQueue(recommender.state.iter_item_ids())
    instance.on_update = lambda batch: queue.add_items(tracker.take_changed_ids(), batch.is_item_update)

    def queue_rule_change(change: RuleChange) -> None:
        tracker.record_changes(ChangedItems(change.as_cart, change.as_offer))
        queue.add_items(tracker.take_changed_ids(), is_urgent=True)
        if change.affects_all:
            queue.restart_scan(recommender.state.iter_item_ids())

    recommender.state.rule_engine.on_change = queue_rule_change
    for keys in batched(writer.get_keys(), KEY_BATCH_SIZE, strict=False):  # the full scan omits unknown items
        published_ids = (key.decode(errors="replace") for key in keys)
        queue.add_items({item_id for item_id in published_ids if not catalog.is_offerable(item_id)})
        await asyncio.sleep(0)
    while lookups.instance is instance:
        queue.add_items({key.decode() for key in writer.take_failed_keys()})
        start_time = now = time.monotonic()
        item_id = None
        while now < start_time + TIME_SLICE_SECONDS and writer.has_capacity():
            item_id = queue.take_urgent_item() or tracker.get_stale_id()
            if item_id is None and not instance.last_result.has_backlog:
                item_id = queue.take_due_item(now)
            if item_id is None:
                break
            reply = recommender.item_cache.get_reply(item_id) if catalog.is_offerable(item_id) else None
            tracker.record_published(item_id, [offer.item_id for offer in reply.items] if reply else [])
            writer.put_value(item_id.encode(), msgspec.json.encode(reply) if reply else None)
            now = time.monotonic()
        if item_id is None:
            await notifier.wait_for_notification()  # sent after each poll of the change feed, even an empty one
        else:
            await lookups.throttle.yield_to_lookups(now - start_time)


def _get_comparison_key(reply_json: bytes) -> Hashable:
    """Return the offered items and their attributes. Scores and reasons change with every order, so are left out."""
    try:
        offers = _decode_reply(reply_json).items
    except DECODE_ERRORS:
        return reply_json
    return tuple(map(_get_offer_attributes, offers))


async def publish_demand(kafka: KafkaConfig, poller: ReleasePoller, notifier: Notifier) -> None:
    """Publish the forecasts of each new demand release, and again after a failed delivery."""
    with closing(await retry_while_unavailable(CompactedTopicWriter, kafka, kafka.topics.demand)) as writer:
        published_id = None
        while True:
            release = poller.releases.get("demand")
            if writer.has_capacity() and release and (release.id != published_id or writer.take_failed_keys()):
                published_id, records = release.id, _encode_demand(release, set(writer.get_keys()))
                for batch in batched(records, DEMAND_BATCH_SIZE, strict=False):
                    for key, value in batch:
                        writer.put_value(key, value)
                    await asyncio.sleep(0)
                    await notifier.wait_until(writer.has_capacity)
            await notifier.wait_for_notification()


def _encode_demand(release: Release, published_keys: set[bytes]) -> Iterator[tuple[bytes, bytes | None]]:
    """Yield a record for each forecast of `release`, then a tombstone for each other key in `published_keys`."""
    for row in release.model.tables["demand"].iter_rows(named=True):
        key = msgspec.json.encode([row["region"], row["category"]])
        published_keys.discard(key)
        yield key, msgspec.json.encode(Demand(**row, release=release.id))
    yield from ((key, None) for key in published_keys)
