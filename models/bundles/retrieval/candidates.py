"""Merge the candidate sources into one set. Each candidate gets a retrieval score, which needs no ranker."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.bundles.data.inverted_index import RECENT_SALES, InvertedIndex
from models.bundles.retrieval.model_arrays import LINK_WALK, ModelArrays
from models.bundles.retrieval.similar_orders import BROAD, SEGMENT, WALK, SimilarOrders
from models.bundles.retrieval.top_items import PairStatistics
from models.bundles.retrieval.top_k import select_top_k
from streams.common.jit import jit_entry, jit_helper

EASE_CANDIDATES = 100
# Each source distributes about one unit of score among its candidates, multiplied by its weight.
BROAD_WEIGHT, WALK_WEIGHT, SEGMENT_WEIGHT, LINK_WEIGHT, EASE_WEIGHT = 0.3, 0.1, 0.2, 0.2, 0.2
VECTOR_WEIGHT, BEST_SELLER_WEIGHT = 0.02, 0.1


class CandidateSet(NamedTuple):
    items: NDArray[np.int32]  # [candidate] distinct; the query items come first, with a score of 0
    scores: NDArray[np.float32]  # [candidate] retrieval scores


@jit_entry
def merge_candidates(
    index: InvertedIndex,
    model_arrays: ModelArrays,
    pairs: PairStatistics,
    item_slots: NDArray[np.int32],
    query_items: NDArray[np.int32],
    similar_orders: SimilarOrders,
    vector_neighbors: NDArray[np.int32],
    best_sellers: NDArray[np.int32],
    fallback_weight: float,
) -> CandidateSet:
    """Sum the scores from similar orders, item links, EASE, vector neighbors and best sellers.

    `item_slots` is `ScratchBuffers.items`. `vector_neighbors` is [query item, rank], padded with -1. `fallback_weight`
    scales the sources that need no co-occurrence with the query: the likely segments and the best sellers.
    """
    line_items, line_ranges, sales = index.line_items, similar_orders.line_ranges, index.sales
    records, link_items, link_weights = model_arrays.items, model_arrays.link_items, model_arrays.link_weights
    capacity = len(query_items) + EASE_CANDIDATES + vector_neighbors.size + len(best_sellers) + 1
    link_total, sales_total = 1e-30, 1e-300
    for row in range(len(line_ranges)):
        capacity += line_ranges[row, 1] - line_ranges[row, 0]
    for item in query_items:
        if item < len(records):
            capacity += records[item].link_count
            for link in range(records[item].first_link, records[item].first_link + records[item].link_count):
                link_total += link_weights[link, LINK_WALK]
    for item in best_sellers:
        sales_total += sales[item, RECENT_SALES]
    items, scores = np.empty(capacity, np.int32), np.zeros(capacity, np.float32)

    def add_score(count: int, item: int, score: float) -> int:
        """Add `score` to `item` without branching, and return the new candidate count."""
        is_new = item_slots[np.uint32(item)] < 0
        slot = np.uint32(item_slots[np.uint32(item)] + is_new * (count + 1))
        item_slots[np.uint32(item)], items[np.uint32(count)] = slot, item
        scores[slot] += np.float32(score)
        return int(count + is_new)

    count = 0
    for item in query_items:
        count = add_score(count, item, 0.0)
    order_scores = _score_orders(similar_orders, fallback_weight)
    for row in range(len(line_ranges)):
        order_score = order_scores[row]
        for line in range(line_ranges[row, 0], line_ranges[row, 1]):
            count = add_score(count, line_items[np.uint32(line)], order_score)
    for item in query_items:
        if item < len(records):
            for link in range(records[item].first_link, records[item].first_link + records[item].link_count):
                if link_items[link] >= 0:
                    count = add_score(count, link_items[link], LINK_WEIGHT / link_total * link_weights[link, LINK_WALK])
    ease_items, ease_scores = predict_with_ease(pairs, query_items)
    for position in range(len(ease_items)):
        if ease_items[position] >= 0:
            count = add_score(count, ease_items[position], EASE_WEIGHT * ease_scores[position])
    for row in range(len(vector_neighbors)):
        for rank in range(vector_neighbors.shape[1]):
            if vector_neighbors[row, rank] >= 0:
                count = add_score(
                    count, vector_neighbors[row, rank], VECTOR_WEIGHT / len(vector_neighbors) / (rank + 3)
                )
    for item in best_sellers:
        count = add_score(count, item, fallback_weight * BEST_SELLER_WEIGHT * (sales[item, RECENT_SALES] / sales_total))

    for slot in range(count):
        item_slots[np.uint32(items[slot])] = -1
    for slot in range(len(query_items)):
        scores[slot] = 0
    return CandidateSet(items[:count], scores[:count])


@jit_helper
def _score_orders(similar_orders: SimilarOrders, fallback_weight: float) -> NDArray[np.float32]:
    """Return the retrieval score that each similar order gives to each of its items."""
    line_ranges, votes = similar_orders.line_ranges, similar_orders.votes
    scores = np.zeros(len(line_ranges), np.float32)
    segment_weight = fallback_weight * SEGMENT_WEIGHT * similar_orders.max_segment_probability
    for scheme, weight in ((BROAD, BROAD_WEIGHT), (WALK, WALK_WEIGHT), (SEGMENT, segment_weight)):
        total = 1e-30
        for row in range(len(line_ranges)):
            total += votes[row, scheme] * (line_ranges[row, 1] - line_ranges[row, 0])
        for row in range(len(line_ranges)):
            scores[row] += weight / total * votes[row, scheme]
    return scores


@jit_entry
def predict_with_ease(
    pairs: PairStatistics, query_items: NDArray[np.int32]
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Return the items with the highest EASE scores, or -1 for a slot with no item, and their normalized scores."""
    slots, weights, slot_items = pairs.slots, pairs.ease_weights, pairs.items
    scores = np.zeros(len(weights), np.float32)
    for item in query_items:
        if item < len(slots) and slots[item] >= 0:
            query_slot = np.uint32(slots[item])
            for slot in range(len(scores)):
                scores[slot] += weights[query_slot, slot]
    top_slots, total = select_top_k(scores, np.int64(EASE_CANDIDATES)), 1.0
    items, normalized = np.empty(len(top_slots), np.int32), np.zeros(len(top_slots), np.float32)
    for position in range(len(top_slots)):
        total += scores[top_slots[position]]
    for position in range(len(top_slots)):
        normalized[position], items[position] = scores[top_slots[position]] / total, slot_items[top_slots[position]]
    return items, normalized
