"""The newest orders, indexed by item and updated incrementally. Serving and training replay both use it."""

from copy import copy
from datetime import datetime
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from models.bundles.data.baskets import COMMUNITY_BITS, REGION_BITS, Baskets, expand_ranges, hash_integers, hash_segment
from models.bundles.data.inverted_index import (
    ACTIVE_ORDERS,
    RECENT_SALES,
    SALES_HALF_LIVES,
    InvertedIndex,
    allocate_index,
    update_states,
)
from models.bundles.data.order_log import INDEXED, add_or_remove_orders, allocate_log
from streams.common.arrays import ensure_capacity
from streams.common.config import AggregationConfig
from streams.common.hash_table import HashTable
from streams.common.limits import MAX_LINES
from streams.common.time import DAY, SECOND, WATERMARK_ORDER_COUNT, compute_watermark, get_month

BEST_SELLER_COUNT = 256
SPARE_CAPACITY = 0.25  # the lines that can be added before a rebuild, as a fraction of the indexed lines
COMPACTION_THRESHOLD = 0.8  # the used fraction of either limit at which `needs_rebuild` becomes true
MAX_EPOCH_DISTANCE_DAYS = 300  # between the watermark and the decay epoch; 2 ** days must fit a float64
EPOCH_STEP_DAYS = 120  # a multiple of every half-life, so that the choice of epoch changes only a sum's exponent

_TIE_FACTOR = 0.999  # sales within this factor of each other may be equal in `sort_by_sales`
_NO_ORDERS = np.empty(0, np.int32)


class OrderChanges(NamedTuple):
    """The effect of `OrderIndex.replace_orders`. An unchanged order is in neither `removed` nor `added`."""

    removed: Baskets
    added: Baskets
    unindexed: Baskets  # the orders that counted before and no longer do
    indexed: Baskets  # the reverse, sorted by time and key


class OrderIndex:
    """Retains the newest `max_line_count` lines, and up to SPARE_CAPACITY more between rebuilds.

    It indexes those orders that `rules` admit to the graph, except the excess of a burst. While `is_complete` and not
    `needs_rebuild`, it equals an index constructed from the active orders.
    """

    arrays: InvertedIndex
    best_sellers: NDArray[np.int32]  # by recent sales, descending
    decay_factors: NDArray[np.float64]  # [half-life] converts `arrays.sales` to decayed order counts at the watermark
    watermark: int  # the shop's event time, in microseconds

    def __init__(self, baskets: Baskets, item_count: int, max_line_count: int, rules: AggregationConfig) -> None:
        self._max_line_count, self._rules = max_line_count, rules
        self._evicted_until: int | None = None  # orders up to this time are no longer retained
        self._set_watermark(compute_watermark(baskets.times) or 0)
        self._rebuild_arrays(baskets.sort_orders(), item_count)

    @property
    def is_complete(self) -> bool:
        """Whether no order has been evicted, so that counts are exact."""
        return self._evicted_until is None

    @property
    def watermark_day(self) -> float:
        return self.watermark / DAY

    @property
    def active_order_count(self) -> int:
        return self.arrays.counters.item(ACTIVE_ORDERS)

    @property
    def recent_sales(self) -> NDArray[np.float64]:
        """[item] a view. Multiply by `recent_sales_decay` for decayed order counts at the watermark."""
        return self.arrays.sales[:, RECENT_SALES]

    @property
    def recent_sales_decay(self) -> float:
        return self.decay_factors.item(RECENT_SALES)

    @property
    def needs_rebuild(self) -> bool:
        """Whether `build_rebuilt` is due: the window has moved, or `replace_orders` will soon block for a rebuild."""
        added_lines = self._used_line_count - self._initial_line_count
        spare_lines = len(self.arrays.line_items) - self._initial_line_count
        return (
            self._has_outdated_orders
            or added_lines > COMPACTION_THRESHOLD * spare_lines
            or abs(self.watermark_day - self._decay_epoch_day) > COMPACTION_THRESHOLD * MAX_EPOCH_DISTANCE_DAYS
        )

    def build_rebuilt(self, pooled_items: NDArray[np.int32] | None = None) -> Self:
        """Return a rebuilt copy. Other threads may read this index during the call, but none may update it.

        With `pooled_items`, [item], the copy indexes the result of `Baskets.pool_items`.
        """
        rebuilt, baskets = copy(self), self._read_baskets(self._active_orders)
        baskets = baskets if pooled_items is None else baskets.pool_items(pooled_items)
        rebuilt._rebuild_arrays(baskets, len(self.arrays.items))
        return rebuilt

    def ensure_item_capacity(self, item_count: int) -> None:
        if item_count > len(self.arrays.items):
            self.arrays = self.arrays._replace(
                items=ensure_capacity(self.arrays.items, item_count),
                sales=ensure_capacity(self.arrays.sales, item_count),
            )

    def replace_orders(self, keys: NDArray[np.uint64], baskets: Baskets) -> OrderChanges:
        """Make `baskets` the content of the orders with the distinct `keys`, and remove those that have no basket.

        A basket from before the eviction time is ignored.
        """
        removed_orders, baskets = self._find_active_orders(keys), baskets.sort_orders()
        newest_orders = self._active_orders[-WATERMARK_ORDER_COUNT - len(removed_orders) :]
        removed = baskets.slice_orders(0, 0)
        if len(removed_orders):
            old_fingerprints = _compute_fingerprints(self._read_baskets(removed_orders))
            new_fingerprints = _compute_fingerprints(baskets)
            removed_orders = removed_orders[~np.isin(old_fingerprints, new_fingerprints)]
            baskets = baskets.take_orders(np.flatnonzero(~np.isin(new_fingerprints, old_fingerprints)))
            removed, newest_orders = self._read_baskets(removed_orders), np.setdiff1d(newest_orders, removed_orders)
        retained = baskets
        if self._evicted_until is not None:
            retained = baskets.slice_orders(int(baskets.times.searchsorted(self._evicted_until, "right")), len(baskets))

        self._move_watermark(compute_watermark(np.concatenate([self._log.times[newest_orders], retained.times])) or 0)
        is_full = self._used_line_count + len(retained.items) > len(self.arrays.line_items)
        if is_full or abs(self.watermark_day - self._decay_epoch_day) > MAX_EPOCH_DISTANCE_DAYS:
            self._rebuild_arrays(self._read_baskets(self._active_orders), len(self.arrays.items), len(retained.items))
            removed_orders = self._find_active_orders(removed.keys)

        orders, signs = self._apply_changes(removed_orders, retained)
        if len(orders) == len(retained) and signs.all():  # the usual update, which needs no copies
            changes = OrderChanges(removed, baskets, removed.slice_orders(0, 0), retained)
        else:
            unindexed, indexed = self._read_baskets(orders[signs < 0]), self._read_baskets(orders[signs > 0])
            changes = OrderChanges(removed, baskets, unindexed, indexed.sort_orders())
        self._update_best_sellers(changes.indexed.items, changes.unindexed.items)
        return changes

    def get_newest_baskets(self, item: int, order_count: int) -> Baskets:
        """Return the newest `order_count` indexed orders that contain `item`."""
        start, length = self.arrays.items["first_posting"][item], self.arrays.items["order_count"][item]
        return self._read_baskets(self.arrays.postings[start : start + length][-order_count:])

    def find_segments(self, community: str | None, region: str | None) -> NDArray[np.int32]:
        """Return the segments with indexed orders that match both labels, or else those that match one.

        None matches any label. The sequence does not depend on the arrival of the orders.
        """
        keys, key = self._segment_keys[: self._segment_numbers.next_id], hash_segment(community, region)
        mask = COMMUNITY_BITS * (community is not None) | REGION_BITS * (region is not None)
        for bits in filter(None, dict.fromkeys((mask, mask & REGION_BITS, mask & COMMUNITY_BITS))):
            segments = np.flatnonzero(keys & np.uint64(bits) == np.uint64(key & bits))
            if len(segments := segments[self.arrays.segments["order_count"][segments] > 0]):
                return segments[np.argsort(keys[segments])].astype(np.int32)
        return np.empty(0, np.int32)

    def read_indexed_baskets(self) -> Baskets:
        """Return the indexed orders, sorted by time and key."""
        return self._read_baskets(self._active_orders[self._log.states[self._active_orders] == INDEXED])

    def sort_by_sales(self, items: NDArray[np.int32]) -> NDArray[np.int32]:
        """Sort `items` by recent sales, descending, and equally after a restart. Unsold items keep their sequence."""
        rounded_sales = (self.recent_sales[items].view(np.int64) + (1 << 28)) >> 29  # to 23 bits, above any noise
        sort_keys: NDArray[np.int64] = self.arrays.items["tie_breaker"][items] % (1 << 28) - (rounded_sales << 28)
        return items[np.argsort(sort_keys, kind="stable")]

    @property
    def _active_orders(self) -> NDArray[np.int32]:
        """The numbers of the retained orders, sorted by time and key."""
        return self._log.postings[: self._log.groups["order_count"][-1]]

    def _find_active_orders(self, keys: NDArray[np.uint64]) -> NDArray[np.int32]:
        order_numbers = self._order_numbers.lookup_ids(keys)
        return order_numbers[(order_numbers >= 0) & self._log.is_active[order_numbers]]

    def _read_baskets(self, order_numbers: NDArray[np.integer]) -> Baskets:
        log, orders = self._log, self.arrays.orders[order_numbers]
        starts, lines = expand_ranges(orders["first_line"], orders["line_count"])
        keys, times, segments = log.keys[order_numbers], log.times[order_numbers], self._segment_keys[orders["segment"]]
        return Baskets(keys, times, segments, starts, self.arrays.line_items[lines], log.line_prices[lines])

    def _set_watermark(self, watermark: int) -> None:
        time_zone = self._rules.time_zone
        year, month = divmod(self._rules.get_first_window_month(get_month(watermark, time_zone)), 12)
        self._window_start = (
            int(datetime(max(year, 1900), month + 1, 1, tzinfo=ZoneInfo(time_zone)).timestamp()) * SECOND
        )
        self.watermark, self._max_time = watermark, compute_max_time(watermark)

    def _move_watermark(self, watermark: int) -> None:
        """Set the watermark, and request a rebuild if that may change the state or the day of a retained order."""
        old_start, old_max_time = self._window_start, self._max_time
        self._set_watermark(watermark)
        if (old_start, old_max_time) != (self._window_start, self._max_time) and len(self._active_orders):
            oldest_time, newest_time = self._log.times[self._active_orders[[0, -1]]].tolist()
            self._has_outdated_orders |= (
                old_start != self._window_start and oldest_time < max(old_start, self._window_start)
            ) or newest_time > min(old_max_time, self._max_time)

    def _rebuild_arrays(self, baskets: Baskets, item_count: int, pending_line_count: int = 0) -> None:
        """Put the newest of the sorted `baskets` in new arrays, with capacity for `pending_line_count` more."""
        retained = baskets.take_newest(self._max_line_count)
        if len(retained) < len(baskets):
            self._evicted_until = int(baskets.times[len(baskets) - len(retained) - 1]) - 1
        line_count = self._initial_line_count = len(retained.items)
        spare = pending_line_count + max(int(SPARE_CAPACITY * line_count), min(MAX_LINES, self._max_line_count))
        order_capacity = len(retained) + spare
        self._log = allocate_log(order_capacity, line_count + spare)
        self.arrays = allocate_index(self._log, np.bincount(retained.items, minlength=item_count))
        self._order_numbers, self._group_numbers = HashTable(order_capacity), HashTable(len(retained))
        self._segment_numbers, self._segment_keys = HashTable(), np.empty(order_capacity, np.uint64)
        self._used_line_count, self._has_outdated_orders = 0, False
        self._decay_epoch_day = float(round(self.watermark_day / EPOCH_STEP_DAYS) * EPOCH_STEP_DAYS)
        self._apply_changes(_NO_ORDERS, retained)
        self._select_best_sellers(np.arange(item_count, dtype=np.int32))

    def _apply_changes(
        self, removed_orders: NDArray[np.int32], added: Baskets
    ) -> tuple[NDArray[np.int32], NDArray[np.int8]]:
        """Return the numbers of the affected orders, and the result of `update_states` for each."""
        log, orders = self._log, slice(self._order_numbers.next_id, self._order_numbers.next_id + len(added))
        lines = slice(self._used_line_count, self._used_line_count + len(added.items))
        log.keys[orders], log.times[orders] = added.keys, added.times
        log.group_numbers[orders] = self._group_numbers.get_or_assign_ids(added.compute_signatures())
        self.arrays.line_items[lines], log.line_prices[lines] = added.items, added.prices
        records = self.arrays.orders[orders]
        records["first_line"], records["line_count"] = lines.start + added.starts[:-1], added.sizes
        records["day"] = np.minimum(added.times, self._max_time) / DAY
        records["segment"] = self._segment_numbers.get_or_assign_ids(added.segments)
        self._segment_keys[records["segment"]] = added.segments
        self._used_line_count = lines.stop
        self.decay_factors = 2 ** ((self._decay_epoch_day - self.watermark_day) / np.array(SALES_HALF_LIVES))
        changed = add_or_remove_orders(
            log, np.concatenate([removed_orders, self._order_numbers.assign_new_ids(added.keys)])
        )
        return changed, update_states(
            self.arrays, log, changed, self._window_start, self._rules.max_items, self._decay_epoch_day
        )

    def _update_best_sellers(self, increased_items: NDArray[np.int32], decreased_items: NDArray[np.int32]) -> None:
        """Rank the best sellers and the changed items, or all items if another one may have become a best seller."""
        last = self.best_sellers[BEST_SELLER_COUNT - 1 :]
        if len(last):
            min_sales = self.recent_sales[self.best_sellers].min()
            increased_items = increased_items[self.recent_sales[increased_items] >= _TIE_FACTOR * min_sales]
        if len(increased_items) or len(decreased_items):
            items = np.sort(np.concatenate([self.best_sellers, increased_items]))
            self._select_best_sellers(items[np.append(items[1:] != items[:-1], True)[: len(items)]])
        if (
            len(decreased_items)
            and len(last)
            and (last[0] in decreased_items or last[0] not in self.best_sellers[BEST_SELLER_COUNT - 1 :])
        ):
            self._select_best_sellers(np.arange(len(self.arrays.items), dtype=np.int32))

    def _select_best_sellers(self, items: NDArray[np.int32]) -> None:
        items = items[self.arrays.items["order_count"][items] > 0]
        if len(items) > 4 * BEST_SELLER_COUNT:  # then it is faster to sort only the top
            sales = self.recent_sales[items]
            items = items[sales >= _TIE_FACTOR * np.partition(sales, -BEST_SELLER_COUNT)[-BEST_SELLER_COUNT]]
        self.best_sellers = self.sort_by_sales(items)[:BEST_SELLER_COUNT]


def compute_max_time(watermark: int) -> int:
    """Return the time to which a later order is clamped, so that a misdated order has a bounded decay weight."""
    return (watermark // DAY + 2) * DAY


def _compute_fingerprints(baskets: Baskets) -> NDArray[np.uint64]:
    """Return a hash of each basket's key, time, segment, and sequence of items and prices."""
    offsets = np.arange(len(baskets.items)) - np.repeat(baskets.starts[:-1], baskets.sizes)
    line_hashes = hash_integers(hash_integers(offsets << 32 | baskets.items) + baskets.prices.astype(np.uint64))
    timed_hashes = hash_integers(baskets.sum_line_hashes(line_hashes) + baskets.times.astype(np.uint64))
    return hash_integers(timed_hashes + baskets.segments) + baskets.keys
