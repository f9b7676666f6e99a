"""Nearest-neighbor search over past orders: find the orders similar to a query, and weight their votes.

An order is similar if it shares items with the query, especially rare ones, or if it belongs to a segment (one
community in one region) that is likely to have produced the query. A similar order votes for each of its items.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.bundles.data.inverted_index import ACTIVE_LINES, ACTIVE_ORDERS, InvertedIndex
from models.bundles.kernel_math import estimate_log2
from models.bundles.retrieval.top_k import select_top_k
from streams.common.jit import jit_entry, jit_helper, prefetch

MAX_POSTINGS = 4_000  # read per query, newest first, and divided equally among its items
MAX_OVERLAP_ORDERS, MAX_OVERLAP_LINES = 250, 7_000  # limits on the orders selected for their shared items
MAX_ORDER_LINES = 1_000  # a larger order does not vote
TOP_SEGMENTS, MIN_SEGMENT_PROBABILITY = 2, 0.05
SEGMENT_ORDERS, SEGMENT_LINES = 100, 1_000  # limits on the newest orders selected from each likely segment
MAX_SEGMENT_LINES = 12_000  # the newest orders of a larger segment are too small a sample of it
SEGMENT_SMOOTHING = 2_000.0  # lines of prior, which shrink a segment's item distribution to the shop's
LIKELIHOOD_EXPONENT = 0.75  # tempers the naive Bayes likelihood, because query items are not independent
VOTE_DECAY_DAYS = 90  # the age at which a vote has half its weight

# The weighting schemes of `_compute_votes`. These strings are feature names, which releases store.
VOTES = ("broad", "sharp", "walk", "fortnight", "today", "small", "segment", "segment_alike")
BROAD, SHARP, WALK, TWO_WEEKS, TWO_DAYS, SMALL_ORDER, SEGMENT, SEGMENT_OVERLAP = range(len(VOTES))


class ScratchBuffers(NamedTuple):
    """Work arrays that each kernel resets after use, so that no lookup allocates in proportion to the shop's size."""

    items: NDArray[np.int32]  # [item] -1 between calls
    orders: NDArray[np.uint16]  # [order] 0 between calls
    segments: NDArray[np.int32]  # [segment] -1 between calls


class SimilarOrders(NamedTuple):
    line_ranges: NDArray[np.int32]  # [order, 2] start and end in `InvertedIndex.line_items`
    query_masks: NDArray[np.int32]  # [order] bit i is set if the order contains query item i
    votes: NDArray[np.float32]  # [order, VOTES]
    vote_totals: NDArray[np.float32]  # [VOTES]
    max_segment_probability: float
    max_overlap: float  # from 0 to 1


@jit_entry
def find_similar_orders(
    index: InvertedIndex,
    scratch: ScratchBuffers,
    query_items: NDArray[np.int32],
    known_segments: NDArray[np.int32],
    watermark_day: float,
) -> SimilarOrders:
    """Return the orders of `index` that are most similar to `query_items`, with their votes as of `watermark_day`.

    If there are `known_segments`, the query comes from one of them.
    """
    segment_slots = scratch.segments
    overlaps, walk_weights = _compute_subset_weights(index, query_items)
    visited, query_masks, posting_segments, posting_starts = _visit_postings(index, query_items)
    segments, probabilities = _infer_segments(index, segment_slots, known_segments, posting_segments, posting_starts)
    selected = _select_orders(
        index, segment_slots, visited, query_masks, overlaps, segments, probabilities, watermark_day
    )
    similar_orders = _compute_votes(
        index, scratch, query_items, selected, overlaps, walk_weights, probabilities, watermark_day
    )
    for slot in range(len(segments)):
        segment_slots[segments[slot]] = -1
    return similar_orders


@jit_helper
def _compute_subset_weights(
    index: InvertedIndex, query_items: NDArray[np.int32]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the overlap and the random-walk weight of each subset of `query_items`, indexed by bit mask.

    The overlap is the subset's fraction of the query's total inverse document frequency (IDF).
    """
    items, total_orders = index.items, index.counters[ACTIVE_ORDERS]
    overlaps, walk_weights = np.zeros(1 << len(query_items), np.float32), np.zeros(1 << len(query_items), np.float32)
    for bit in range(len(query_items)):
        order_count = items[query_items[bit]].order_count + 1
        idf, walk_weight = np.log(1 + total_orders / order_count), 1 / np.sqrt(order_count)
        for mask in range(1 << bit):
            extended = mask | 1 << bit
            overlaps[extended], walk_weights[extended] = overlaps[mask] + idf, walk_weights[mask] + walk_weight
    total_idf = np.float32(overlaps[-1] + 1e-9)
    for mask in range(len(overlaps)):
        overlaps[mask] /= total_idf
    return overlaps, walk_weights


@jit_helper
def _visit_postings(index: InvertedIndex, query_items: NDArray[np.int32]) -> tuple[NDArray[np.int32], ...]:
    """Read the newest postings of `query_items`, and give each visited order a `visit_slot`, counting from 1.

    Return the order number and the query mask of each slot, the segment of each posting read, and the offset of each
    query item's postings among those.
    """
    orders, items, postings = index.orders, index.items, index.postings
    visited, query_masks = np.empty(MAX_POSTINGS + 1, np.int32), np.zeros(MAX_POSTINGS + 1, np.int32)
    posting_segments, posting_starts = np.empty(MAX_POSTINGS, np.int32), np.zeros(len(query_items) + 1, np.int32)
    visited_count = posting_count = 0
    for bit in range(len(query_items)):
        item = items[query_items[bit]]
        newest = item.first_posting + item.order_count - 1
        for offset in range(min(item.order_count, MAX_POSTINGS // len(query_items))):
            prefetch(orders, postings[max(newest - offset - 24, 0)])
            order_number = postings[newest - offset]
            order = orders[np.uint32(order_number)]
            visited_count += order.visit_slot == 0
            order.visit_slot += (order.visit_slot == 0) * visited_count
            visited[order.visit_slot], posting_segments[posting_count] = order_number, order.segment
            query_masks[order.visit_slot] |= 1 << bit
            posting_count += 1
        posting_starts[bit + 1] = posting_count
    return visited[: visited_count + 1], query_masks, posting_segments, posting_starts


@jit_helper
def _infer_segments(
    index: InvertedIndex,
    segment_slots: NDArray[np.int32],
    known_segments: NDArray[np.int32],
    posting_segments: NDArray[np.int32],
    posting_starts: NDArray[np.int32],
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Return the distinct segments of both arrays, and the naive Bayes probability that each produced the query.

    If there are `known_segments`, the others get a negligible probability.
    `segment_slots` receives each segment's index in the result; the caller resets it.
    """
    segment_records, total_lines, posting_count = index.segments, index.counters[ACTIVE_LINES], posting_starts[-1]
    segment_count, sold_item_count, capacity = len(known_segments), 0, len(known_segments) + posting_count
    segments, hit_slots = np.empty(capacity + 1, np.int32), np.empty(posting_count + 1, np.int32)
    hit_counts, scores = np.zeros(capacity, np.int32), np.zeros(capacity, np.float32)
    for known_slot in range(segment_count):
        segments[known_slot], segment_slots[known_segments[known_slot]] = known_segments[known_slot], known_slot
    for position in range(len(posting_starts) - 1):
        hit_slot_count, item_postings = 0, posting_starts[position + 1] - posting_starts[position]
        for posting in range(posting_starts[position], posting_starts[position + 1]):
            segment = np.uint32(posting_segments[posting])
            is_new = segment_slots[segment] < 0
            slot = segment_slots[segment] + is_new * (segment_count + 1)
            segment_slots[segment], segments[segment_count], hit_slots[hit_slot_count] = slot, segment, slot
            segment_count += is_new
            hit_slot_count += hit_counts[slot] == 0
            hit_counts[slot] += 1
        sold_item_count += item_postings > 0
        inverse_prior = total_lines / (SEGMENT_SMOOTHING * max(item_postings, 1))
        for hit in range(hit_slot_count):
            scores[hit_slots[hit]] += estimate_log2(1 + hit_counts[hit_slots[hit]] * inverse_prior)
            hit_counts[hit_slots[hit]] = 0
    max_score, total = -1e9, 0.0
    for slot in range(segment_count):
        line_count = float(segment_records[segments[slot]].line_count)
        log_likelihood = scores[slot] - sold_item_count * estimate_log2(1 + line_count / SEGMENT_SMOOTHING)
        scores[slot] = LIKELIHOOD_EXPONENT * log_likelihood + estimate_log2(line_count)
        if 0 < len(known_segments) <= slot:
            scores[slot] = -1e9
        max_score = max(max_score, scores[slot])
    for slot in range(segment_count):
        scores[slot] = np.exp2(np.float32(max(scores[slot] - max_score, -20.0)))
        total += scores[slot]
    for slot in range(segment_count):
        scores[slot] /= total
    return segments[:segment_count], scores[:segment_count]


@jit_helper
def _select_orders(
    index: InvertedIndex,
    segment_slots: NDArray[np.int32],
    visited: NDArray[np.int32],
    query_masks: NDArray[np.int32],
    overlaps: NDArray[np.float32],
    segments: NDArray[np.int32],
    probabilities: NDArray[np.float32],
    watermark_day: float,
) -> NDArray[np.int32]:
    """Return the newest orders of the likely `segments`, then the most similar `visited` orders. Reset `visit_slot`."""
    orders, postings, segment_records = index.orders, index.postings, index.segments
    selected, count = np.empty(MAX_OVERLAP_ORDERS + TOP_SEGMENTS * SEGMENT_ORDERS, np.int32), 0
    for slot in select_top_k(probabilities, np.int64(TOP_SEGMENTS)):
        segment = segment_records[segments[slot]]
        is_eligible = probabilities[slot] >= MIN_SEGMENT_PROBABILITY and segment.line_count <= MAX_SEGMENT_LINES
        newest, line_count = segment.first_posting + segment.order_count - 1, 0
        for offset in range(min(SEGMENT_ORDERS, segment.order_count) * is_eligible):
            if line_count > SEGMENT_LINES:
                break
            order_number = postings[newest - offset]
            order = orders[order_number]
            if order.line_count <= MAX_ORDER_LINES:
                selected[count], count, line_count = order_number, count + 1, line_count + order.line_count
                query_masks[order.visit_slot] = 0  # prevents a second selection below
    scores = np.zeros(len(visited), np.float32)
    sizes, ages = np.ones(len(visited), np.float32), np.ones(len(visited), np.float32)
    for slot in range(1, len(visited)):
        order, overlap = orders[np.uint32(visited[slot])], overlaps[np.uint32(query_masks[slot])]
        order.visit_slot = 0
        is_usable = np.float32((order.line_count > 1) & (order.line_count <= MAX_ORDER_LINES))
        segment_weight = np.float32(0.1) + probabilities[np.uint32(segment_slots[np.uint32(order.segment)])]
        scores[slot], sizes[slot] = is_usable * overlap * overlap * overlap * segment_weight, max(order.line_count, 1)
        ages[slot] = max(np.float32(watermark_day) - order.day, np.float32(0))
    for slot in range(len(visited)):  # a separate loop, so that it is vectorized
        scores[slot] /= (np.float32(VOTE_DECAY_DAYS) + ages[slot]) * np.sqrt(sizes[slot])
    order_limit = np.int64(MAX_OVERLAP_ORDERS)
    while True:
        top_slots, line_count = select_top_k(scores, order_limit), 0
        for position in range(len(top_slots)):
            selected[count + position] = visited[top_slots[position]]
            line_count += orders[visited[top_slots[position]]].line_count
        if line_count <= MAX_OVERLAP_LINES:
            return selected[: count + len(top_slots)]
        order_limit = np.int64(0.9 * len(top_slots) * MAX_OVERLAP_LINES / line_count)


@jit_helper
def _compute_votes(
    index: InvertedIndex,
    scratch: ScratchBuffers,
    query_items: NDArray[np.int32],
    selected: NDArray[np.int32],
    overlaps: NDArray[np.float32],
    walk_weights: NDArray[np.float32],
    probabilities: NDArray[np.float32],
    watermark_day: float,
) -> SimilarOrders:
    """Compute the VOTES of the `selected` orders.

    Each query mask is recomputed from the order's lines, because the postings of a popular item were read in part.
    """
    orders, segments, line_items = index.orders, index.segments, index.line_items
    item_masks, segment_slots = scratch.items, scratch.segments
    for bit in range(len(query_items)):
        item_masks[query_items[bit]] += 1 << bit  # the buffer holds each mask minus 1
    line_ranges, query_masks = np.empty((len(selected), 2), np.int32), np.empty(len(selected), np.int32)
    votes, vote_totals = np.zeros((len(selected), len(VOTES)), np.float32), np.zeros(len(VOTES), np.float32)
    max_probability = max_overlap = 0.0
    for row in range(len(selected)):
        order, upcoming, mask = orders[selected[row]], orders[selected[min(row + 6, len(selected) - 1)]], 0
        for cache_line in range(5):
            prefetch(line_items, upcoming.first_line + min(16 * cache_line, upcoming.line_count))
        start, end = order.first_line, order.first_line + order.line_count
        for line in range(start, end):
            mask |= item_masks[np.uint32(line_items[np.uint32(line)])] + 1
        line_ranges[row, 0], line_ranges[row, 1], query_masks[row] = start, end, mask
        age, size = max(watermark_day - order.day, 0.0), float(order.line_count)
        sqrt_size, decay = np.sqrt(size), 1 / (1 + age / VOTE_DECAY_DAYS)
        overlap, probability = float(overlaps[mask]), probabilities[segment_slots[order.segment]]
        overlap_squared, overlap_cubed = overlap * overlap, overlap * overlap * overlap
        votes[row, BROAD] = overlap_cubed / size * decay
        votes[row, SHARP] = overlap_cubed * overlap_cubed / sqrt_size * decay
        votes[row, WALK] = walk_weights[mask] / size * decay
        votes[row, TWO_WEEKS] = overlap_squared / sqrt_size / (1 + age * age / 14**2)
        votes[row, TWO_DAYS] = overlap_squared / sqrt_size / (1 + age * age / 2**2)
        votes[row, SMALL_ORDER] = overlap_cubed / size / size
        votes[row, SEGMENT] = probability * decay / (segments[order.segment].line_count + 100)
        votes[row, SEGMENT_OVERLAP] = probability * overlap_squared * decay / sqrt_size
        for scheme in range(len(VOTES)):
            vote_totals[scheme] += votes[row, scheme]
        max_probability, max_overlap = max(max_probability, probability), max(max_overlap, overlap)
    for bit in range(len(query_items)):
        item_masks[query_items[bit]] = -1
    return SimilarOrders(line_ranges, query_masks, votes, vote_totals, max_probability, max_overlap)
