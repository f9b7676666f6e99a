"""The features computed from `PairStatistics`. They are 0 for a candidate that is not a top item."""

import numpy as np
from numpy.typing import NDArray

from models.bundles.kernel_math import estimate_log2
from models.bundles.retrieval.top_items import PAIR_COUNTS, PairStatistics
from streams.common.jit import jit_helper

_COUNT_AGGREGATES = ("forward_sum", "forward_max", "backward_sum", "mutual_sum")
TOP_ITEM_FEATURES = (
    *(f"{kind}_{aggregate}" for kind in PAIR_COUNTS for aggregate in _COUNT_AGGREGATES),
    *(f"weight_{aggregate}" for aggregate in ("sum", "max", "second", "backed", "alone", "backward")),
    *("support", "cohesion"),
)
_FIRST_WEIGHT, _SUPPORT = TOP_ITEM_FEATURES.index("weight_sum"), TOP_ITEM_FEATURES.index("support")
COUNT_SMOOTHING = (0.7, 3.0)  # [PAIR_COUNTS] orders, added to an item's own count
COHESION_MIDPOINT = 0.05  # the EASE score from the rest of the query at which an item's cohesion is 0.5


@jit_helper
def write_top_item_features(
    output: NDArray[np.float32],
    pairs: PairStatistics,
    query_items: NDArray[np.int32],
    candidates: NDArray[np.int32],
    order_weights: NDArray[np.float32],
) -> None:
    """Write TOP_ITEM_FEATURES to `output`, [feature, candidate].

    `order_weights`, [PAIR_COUNTS], is the decay weight of an order placed at the watermark.
    """
    query_slots, (slots, columns) = _find_slots(pairs.slots, query_items)[0], _find_slots(pairs.slots, candidates)
    sums, support = np.zeros((_SUPPORT, len(slots)), np.float32), pairs.support
    _aggregate_counts(sums, pairs, query_slots, slots, order_weights)
    cohesion = _aggregate_ease_weights(sums[_FIRST_WEIGHT:], pairs, query_slots, slots)
    for i, column in enumerate(columns):
        for feature in range(_FIRST_WEIGHT):
            output[feature, column] = estimate_log2(1 + 1000.0 * sums[feature, i])
        for feature in range(_FIRST_WEIGHT, _SUPPORT):
            output[feature, column] = np.copysign(estimate_log2(1 + 100.0 * abs(sums[feature, i])), sums[feature, i])
        output[_SUPPORT, column], output[_SUPPORT + 1, column] = estimate_log2(float(support[slots[i]])), cohesion


@jit_helper
def _find_slots(item_slots: NDArray[np.int32], items: NDArray[np.int32]) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Return the slots of those `items` that are top items, and their indices in `items`."""
    slots, indices, count = np.empty(len(items), np.int32), np.empty(len(items), np.int32), 0
    for i in range(len(items)):
        if items[i] < len(item_slots) and item_slots[items[i]] >= 0:
            slots[count], indices[count], count = item_slots[items[i]], i, count + 1
    return slots[:count], indices[:count]


@jit_helper
def _aggregate_counts(
    sums: NDArray[np.float32],
    pairs: PairStatistics,
    query_slots: NDArray[np.int32],
    slots: NDArray[np.int32],
    order_weights: NDArray[np.float32],
) -> None:
    """Aggregate the pair counts of the candidates in `slots` over the query, into `sums`, [feature, candidate].

    Forward estimates P(candidate | query item), backward estimates the reverse, and mutual is their product.
    """
    pair_counts, item_counts, zero = pairs.pair_counts, pairs.item_counts, np.float32(0)
    counts, scales = np.zeros(len(slots), np.float32), np.zeros(len(slots), np.float32)
    for kind in range(len(PAIR_COUNTS)):
        offset, smoothing = kind * len(_COUNT_AGGREGATES), COUNT_SMOOTHING[kind] * order_weights[kind]
        for i in range(len(slots)):
            scales[i] = 1 / (max(item_counts[slots[i], kind], zero) + smoothing)
        for query_slot in query_slots:
            query_scale = np.float32(1 / (max(item_counts[query_slot, kind], zero) + smoothing))
            for i in range(len(slots)):  # a separate gather, so that the next loop is vectorized
                counts[i] = max(pair_counts[np.uint32(query_slot), np.uint32(slots[i]), kind], zero)
            for i in range(len(slots)):
                forward, backward = counts[i] * query_scale, counts[i] * scales[i]
                sums[offset, i] += forward
                sums[offset + 1, i] = max(sums[offset + 1, i], forward)
                sums[offset + 2, i] += backward
                sums[offset + 3, i] += np.float32(10) * forward * backward


@jit_helper
def _aggregate_ease_weights(
    sums: NDArray[np.float32], pairs: PairStatistics, query_slots: NDArray[np.int32], slots: NDArray[np.int32]
) -> float:
    """Aggregate the EASE weights of the candidates in `slots` into `sums`, and return the query's mean cohesion.

    A query item's cohesion, from 0 to 1, is how strongly the other query items predict it. `weight_backed` weights by
    cohesion and `weight_alone` by its complement, which lets the ranker detect a cart that collects a product range.
    """
    ease_weights, support = pairs.ease_weights, pairs.support
    weights, mean_cohesion = np.zeros(len(slots), np.float32), 0.0
    for query_slot in query_slots:
        prediction, query_support = 0.0, support[query_slot]
        for other_slot in query_slots:
            prediction += max(float(ease_weights[other_slot, query_slot]), 0.0)
        cohesion = np.float32(prediction / (prediction + COHESION_MIDPOINT))
        mean_cohesion += float(cohesion) / len(query_slots)
        for i in range(len(slots)):
            weights[i] = ease_weights[np.uint32(query_slot), np.uint32(slots[i])]
        for i in range(len(slots)):
            sums[0, i] += weights[i]  # weight_sum
            sums[2, i] = max(sums[2, i], min(sums[1, i], weights[i]))  # weight_second, the second largest
            sums[1, i] = max(sums[1, i], weights[i])  # weight_max
            sums[3, i] += weights[i] * cohesion  # weight_backed
            sums[4, i] += weights[i] * (np.float32(1) - cohesion)  # weight_alone
            sums[5, i] += weights[i] * query_support  # weight_backward
    for i in range(len(slots)):
        sums[5, i] /= support[slots[i]]
    return mean_cohesion
