"""Dense pairwise statistics of the top items (the few thousand best sellers), updated with each order.

Pair counts are computed from the indexed orders. EASE weights are loaded from the release, and each later order
applies one gradient step to them. Each top item has a slot; spare slots go to items that sell after the release.
Steps and slots depend on the sequence of the orders, so a change to an earlier order requires a new `TopItemModel`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.bundles.data.baskets import Baskets
from models.bundles.data.order_index import compute_max_time
from models.bundles.data.products import select_best_rows
from models.bundles.retrieval.model_arrays import ItemMapping
from models.registry.artifact import Model
from streams.common.arrays import ensure_capacity
from streams.common.jit import jit_entry, jit_helper
from streams.common.time import DAY

# Two items in one order, and two items on nearby lines of it. Parts of feature names, which releases store.
PAIR_COUNTS = ("together", "adjacent")
TOGETHER, ADJACENT = range(len(PAIR_COUNTS))
PAIR_HALF_LIVES = (30.0, 180.0)  # [PAIR_COUNTS] days
TOGETHER_DAYS = 180  # an older order, of negligible weight, is left out of the TOGETHER counts
MAX_ADJACENT_DISTANCE = 3  # lines
MAX_DECAY_EXPONENT = 80  # keeps the counts within float32 range
INITIAL_LINES = 1_000_000  # the newest lines before the watermark's day are counted on construction, and all later ones
MAX_ORDER_LINES = 200  # a larger order affects only the ADJACENT counts
MAX_ONLINE_LINES = 200_000  # of gradient steps per release; they are slow, and a busy shop soon has a new release
SPARE_SLOTS, MIN_ADMISSION_ORDERS = 384, 2
EASE_RIDGE = 5.0  # the L2 penalty, and so the support of an item with no orders
EASE_WEIGHT_SCALE = 1 << 15  # a release stores the weights as int16 fixed-point values

_MIN_TIME = -(1 << 62)


class PairStatistics(NamedTuple):
    """Counts are sums of decay weights; see `TopItemModel.compute_order_weights`."""

    items: NDArray[np.int32]  # [slot] -1 for a spare slot, or for an item that is not in the catalog
    slots: NDArray[np.int32]  # [item] if it has no slot, -1 minus its orders since the release; may omit new items
    ease_weights: NDArray[np.float32]  # [query slot, candidate slot]
    support: NDArray[np.float32]  # [slot] the regularized total weight of the orders that trained this row
    pair_counts: NDArray[np.float32]  # [slot, slot, PAIR_COUNTS]
    item_counts: NDArray[np.float32]  # [slot, PAIR_COUNTS]


class TopItemModel:
    is_stale: bool  # whether a model constructed from the current orders may differ

    def __init__(self, model: Model, mapping: ItemMapping, baskets: Baskets, watermark: int) -> None:
        """`baskets` are the past orders, sorted by time and key. There are no slots if `model` has no EASE weights."""
        top_items = mapping.find_items(model, "head_items")  # best seller first
        self._used_slot_count = top_count = len(top_items)
        slot_count = top_count + SPARE_SLOTS if top_count else 0
        self.pairs = pairs = PairStatistics(
            items=np.full(slot_count, -1, np.int32),
            slots=select_best_rows(top_items, -np.arange(top_count), len(mapping.item_ids)),
            ease_weights=np.zeros((slot_count, slot_count), np.float32),
            support=np.full(slot_count, EASE_RIDGE, np.float32),
            pair_counts=np.zeros((slot_count, slot_count, len(PAIR_COUNTS)), np.float32),
            item_counts=np.zeros((slot_count, len(PAIR_COUNTS)), np.float32),
        )
        if top_count:
            pairs.items[:top_count] = top_items
            pairs.support[:top_count] = model.arrays.get("head_support", EASE_RIDGE)
            scale = np.float32(1 / EASE_WEIGHT_SCALE)
            np.multiply(model.arrays["head_weights"], scale, out=pairs.ease_weights[:top_count, :top_count])
        self._trained_until, self._remaining_online_lines = model.metadata.get("head_time", watermark), MAX_ONLINE_LINES
        day_start = watermark // DAY * DAY
        earlier = baskets.slice_orders(0, int(baskets.times.searchsorted(day_start)))
        skipped_count = len(earlier) - len(earlier.take_newest(INITIAL_LINES))
        self._decay_epoch, self.is_stale = watermark, False
        self._counted_since = int(baskets.times[skipped_count - 1]) + 1 if skipped_count else _MIN_TIME
        self._sequence_end = _MIN_TIME  # a change to an order up to this time affects how others were applied
        self.add_orders(baskets.slice_orders(skipped_count, len(baskets)), watermark)
        self._sequence_end = max(self._sequence_end, day_start if skipped_count else _MIN_TIME)

    def add_orders(self, baskets: Baskets, watermark: int) -> None:
        """Count the sorted `baskets`. Those newer than the release also fill spare slots and train the weights."""
        if not len(self.pairs.items):
            return
        self._detect_staleness(baskets, watermark)
        if (item_count := int(baskets.items.max(initial=0)) + 1) > len(self.pairs.slots):
            self.pairs = self.pairs._replace(slots=ensure_capacity(self.pairs.slots, item_count, fill_value=-1))
        first_new = int(baskets.times.searchsorted(self._trained_until, "right"))
        self._used_slot_count, self._remaining_online_lines, last_order = _apply_orders(
            self.pairs,
            baskets.starts,
            baskets.items,
            self._compute_count_weights(baskets, watermark),
            first_new,
            self._used_slot_count,
            self._remaining_online_lines,
        )
        if last_order >= 0:
            self._sequence_end = max(self._sequence_end, int(baskets.times[last_order]))

    def remove_orders(self, baskets: Baskets, watermark: int) -> None:
        """Subtract the counts of `baskets`. If they have trained weights or filled slots, the model becomes stale."""
        if len(self.pairs.items):
            self._detect_staleness(baskets, watermark)
            weights = -self._compute_count_weights(baskets, watermark)
            _apply_orders(self.pairs, baskets.starts, baskets.items, weights, len(baskets), 0, 0)

    def compute_order_weights(self, times: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return the decay weights, [time, PAIR_COUNTS], of orders at `times`: 2 ** ((time - epoch) / half-life)."""
        exponents = (times[:, None] - self._decay_epoch) / DAY / np.array(PAIR_HALF_LIVES)
        return np.asarray(2 ** exponents.clip(-MAX_DECAY_EXPONENT, MAX_DECAY_EXPONENT), np.float32)

    def _detect_staleness(self, changed: Baskets, watermark: int) -> None:
        """The watermark's day determines which orders are counted, and the clamp of their times."""
        is_other_day = watermark // DAY != self._decay_epoch // DAY
        self.is_stale |= is_other_day or bool((changed.times <= self._sequence_end).any())

    def _compute_count_weights(self, baskets: Baskets, watermark: int) -> NDArray[np.float32]:
        weights, sizes = (
            self.compute_order_weights(np.minimum(baskets.times, compute_max_time(watermark))),
            baskets.sizes,
        )
        weights[:, TOGETHER] *= sizes**-0.75 * (baskets.times >= (watermark // DAY - TOGETHER_DAYS) * DAY)
        weights[(baskets.times < self._counted_since) | (sizes == 1)] = 0
        return weights


@jit_entry
def _apply_orders(
    pairs: PairStatistics,
    starts: NDArray[np.int64],
    items: NDArray[np.int32],
    weights: NDArray[np.float32],
    first_new: int,
    used_slot_count: int,
    remaining_online_lines: int,
) -> tuple[int, int, int]:
    """Count the baskets (`starts`, `items`) one by one with `weights`, [order, PAIR_COUNTS].

    From index `first_new` on, they also fill spare slots and train. Return the updated last two arguments, and the
    index of the last order that did either, or -1.
    """
    item_slots, slot_count, last_order = pairs.slots, len(pairs.items), -1
    slots, lines = np.empty(slot_count, np.int32), np.empty(slot_count, np.int32)
    residuals = np.empty(slot_count, np.float32)
    for order in range(len(weights)):
        size, line_count = 0, starts[order + 1] - starts[order]
        for line in range(starts[order], starts[order + 1]):
            item = items[line]
            if order >= first_new and item_slots[item] < 0 and used_slot_count < slot_count:
                item_slots[item], last_order = item_slots[item] - 1, order
                if item_slots[item] < -MIN_ADMISSION_ORDERS:
                    pairs.items[used_slot_count], item_slots[item] = item, used_slot_count
                    used_slot_count += 1
            if item < len(item_slots) and item_slots[item] >= 0:
                slots[size], lines[size], size = item_slots[item], line, size + 1
        _count_pairs(pairs, slots[:size], lines, weights[order, TOGETHER], weights[order, ADJACENT])
        if order >= first_new and remaining_online_lines > 0:
            remaining_online_lines, last_order = remaining_online_lines - line_count, order
            if 1 < line_count <= MAX_ORDER_LINES:
                _update_ease_weights(pairs, slots[:size], 1 / np.sqrt(line_count), residuals)
    return used_slot_count, remaining_online_lines, last_order


@jit_helper
def _count_pairs(
    pairs: PairStatistics,
    slots: NDArray[np.int32],
    lines: NDArray[np.int32],
    together_weight: np.float32,
    adjacent_weight: np.float32,
) -> None:
    """Add one order to the counts. Its top items have `slots`, and are on `lines`."""
    pair_counts, item_counts, size = pairs.pair_counts, pairs.item_counts, len(slots)
    for a in range(size):
        item_counts[slots[a], ADJACENT] += adjacent_weight
        for b in range(max(a - MAX_ADJACENT_DISTANCE, 0), min(a + MAX_ADJACENT_DISTANCE + 1, size)):
            if 0 < abs(lines[a] - lines[b]) <= MAX_ADJACENT_DISTANCE:
                pair_counts[slots[a], slots[b], ADJACENT] += adjacent_weight / abs(lines[a] - lines[b])
        if together_weight != 0 and size <= MAX_ORDER_LINES:
            item_counts[slots[a], TOGETHER] += together_weight
            for b in range(size):
                pair_counts[slots[a], slots[b], TOGETHER] += together_weight


@jit_helper
def _update_ease_weights(
    pairs: PairStatistics, slots: NDArray[np.int32], order_weight: float, residuals: NDArray[np.float32]
) -> None:
    """Apply one order's gradient step. A row's learning rate is inversely proportional to its support.

    `residuals` is [slot] scratch space.
    """
    weights, support, normalizer = pairs.ease_weights, pairs.support, 1.0
    for column in range(len(residuals)):
        residuals[column] = 0
    for slot in slots:
        support[slot] += order_weight
        normalizer += order_weight / support[slot]
        residuals[slot] += 1
        for column in range(len(residuals)):
            residuals[column] -= weights[slot, column]
    for slot in slots:
        learning_rate = np.float32(order_weight / support[slot] / normalizer)
        for column in range(len(residuals)):
            weights[slot, column] += learning_rate * residuals[column]
        weights[slot, slot] = 0
