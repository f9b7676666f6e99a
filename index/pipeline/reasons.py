"""The explain stage. A reason is a fact counted from the active orders, not the ranker's own evidence."""

from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from index.pipeline.query import Query
from index.pipeline.result import (
    BEST_SELLER,
    BOUGHT_WITH,
    LINKED,
    OFFER_DTYPE,
    SCORE_SCALE,
    SOLD,
    OfferRows,
    ScoredItems,
)
from index.state import RecommenderState
from models.bundles.data.inverted_index import InvertedIndex
from models.bundles.retrieval.similar_orders import ScratchBuffers
from streams.common.jit import jit_entry, jit_helper

MAX_COUNTED_ORDERS = 4_000  # an item's newest; beyond that, a count is a lower bound
LINK_SEARCH_ORDERS, LINK_SEARCH_LINES = 8, 50  # an item's newest orders, and the first lines of each
MIN_BEST_SELLERS, BEST_SELLER_SHARE = 20, 0.1  # this many, or this share of the products, count as best sellers


def explain_offers(state: RecommenderState, query: Query, lists: list[ScoredItems]) -> list[OfferRows]:
    """Give each item of `lists` the most specific reason that is true of it. The lists share one scan of the orders.

    Orders are counted by product. A reason names the cart's own variant of a product, or else its first variant.
    """
    order_index, scratch, variants = state.order_index, state.generator.scratch, state.catalog.variants
    best_sellers = order_index.best_sellers[: max(MIN_BEST_SELLERS, int(BEST_SELLER_SHARE * variants.product_count))]
    items, scores = lists[0] if len(lists) == 1 else map(np.concatenate, zip(*lists, strict=True))
    offers, is_complete = np.zeros(len(items), OFFER_DTYPE), order_index.is_complete
    pooled_items = state.pool_items(items)
    _fill_offers(offers, order_index.arrays, scratch, query.items, pooled_items, scores, best_sellers, is_complete)
    if query.proxied_items:
        offers["proxied_item"] = [query.proxied_items.get(item, -1) for item in offers["reason_item"].tolist()]
    if state.generator.is_pooled:
        offers["offered_item"] = items
        offers["reason_item"] = [
            query.cart_variants.get(item, variants.first_variants.item(item)) for item in offers["reason_item"].tolist()
        ]
    if len(lists) == 1:
        return [offers]
    return [offers[start:end] for start, end in pairwise(accumulate((len(each.items) for each in lists), initial=0))]


@jit_entry
def count_shared_orders(
    index: InvertedIndex, order_masks: NDArray[np.uint16], query_items: NDArray[np.int32], items: NDArray[np.int32]
) -> NDArray[np.int32]:
    """Return [item, query item] the orders with both, among the MAX_COUNTED_ORDERS newest of each.

    There may be up to 16 `query_items`. `order_masks` is [order] scratch space, all 0 before and after the call.
    """
    records, postings = index.items, index.postings
    counts, masks = np.zeros((len(items), len(query_items)), np.int32), np.empty(MAX_COUNTED_ORDERS + 1, np.int32)

    def get_newest_postings(item: int) -> range:
        end = records[item].first_posting + records[item].order_count
        return range(end - min(records[item].order_count, MAX_COUNTED_ORDERS), end)

    for column in range(len(query_items)):
        for posting in get_newest_postings(query_items[column]):
            order_masks[np.uint32(postings[np.uint32(posting)])] |= 1 << column
    for row in range(len(items)):
        mask_count = 0
        for posting in get_newest_postings(items[row]):  # collect the nonzero masks without a branch
            mask = masks[np.uint32(mask_count)] = order_masks[np.uint32(postings[np.uint32(posting)])]
            mask_count += mask > 0
        for column in range(len(query_items)):
            count = 0
            for mask_index in range(mask_count):
                count += masks[mask_index] >> column & 1
            counts[row, column] = count
    for query_item in query_items:
        for posting in get_newest_postings(query_item):
            order_masks[np.uint32(postings[np.uint32(posting)])] = 0
    return counts


@jit_entry
def _fill_offers(
    offers: OfferRows,
    index: InvertedIndex,
    scratch: ScratchBuffers,
    query_items: NDArray[np.int32],
    items: NDArray[np.int32],
    scores: NDArray[np.float32],
    best_sellers: NDArray[np.int32],
    is_complete: bool,
) -> None:
    """Write `items`, `scores` and reasons into `offers`. `is_complete` says that `index` has evicted no order."""
    records, shared_counts = index.items, count_shared_orders(index, scratch.orders, query_items, items)
    needs_links = False
    for row, item in enumerate(items):
        offer, best_strength = offers[row], 0.0
        offer.offered_item, offer.score, offer.proxied_item = item, np.float64(scores[row]) * SCORE_SCALE, -1
        excess_count = records[item].excess_order_count
        offer.reason, offer.is_count_exact = SOLD, is_complete
        offer.order_count = records[item].order_count + excess_count
        for best_seller in best_sellers:
            if best_seller == item:
                offer.reason = BEST_SELLER
        for column, query_item in enumerate(query_items):
            shared_count, query_count = shared_counts[row, column], records[query_item].order_count
            strength = shared_count / np.sqrt(query_count + 10)  # an item that is in every order explains little
            if strength > best_strength and query_item != item:
                offer.reason, offer.reason_item, offer.order_count = BOUGHT_WITH, query_item, shared_count
                offer.is_count_exact = (
                    is_complete
                    and max(query_count, records[item].order_count) <= MAX_COUNTED_ORDERS
                    and min(excess_count, records[query_item].excess_order_count) == 0
                )
                best_strength = strength
        needs_links |= best_strength == 0
    if needs_links:
        _find_links(offers, index, scratch.items, query_items)


@jit_helper
def _find_links(
    offers: OfferRows, index: InvertedIndex, link_counts: NDArray[np.int32], query_items: NDArray[np.int32]
) -> None:
    """For each offer that shares no order with the query, look for an item that shares orders with both.

    `link_counts` is [item] scratch space, all -1 before and after the call.
    """
    records, end = index.items, 0
    neighbors = np.empty((len(query_items) + 1) * LINK_SEARCH_ORDERS * LINK_SEARCH_LINES, np.int32)
    for query_item in query_items:
        end += _collect_neighbors(index, query_item, neighbors[end:])
    query_neighbors, offer_neighbors = neighbors[:end], neighbors[end:]
    for neighbor in query_neighbors:
        link_counts[neighbor] += 1
    for query_item in query_items:
        link_counts[query_item] = -1
    for row in range(len(offers)):
        offer, best_strength = offers[row], 0.0
        if offer.reason == BOUGHT_WITH:
            continue
        for neighbor in offer_neighbors[: _collect_neighbors(index, offer.offered_item, offer_neighbors)]:
            strength = (link_counts[neighbor] + 1) / records[neighbor].order_count
            if neighbor != offer.offered_item and strength > best_strength:
                offer.reason, offer.reason_item, best_strength = LINKED, neighbor, strength
    for neighbor in query_neighbors:
        link_counts[neighbor] = -1


@jit_helper
def _collect_neighbors(index: InvertedIndex, item: int, output: NDArray[np.int32]) -> int:
    """Write the items of the newest orders of `item` to `output`, and return their count."""
    orders, line_items, postings, record = index.orders, index.line_items, index.postings, index.items[item]
    end, count = record.first_posting + record.order_count, 0
    for posting in range(end - min(record.order_count, LINK_SEARCH_ORDERS), end):
        order = orders[postings[posting]]
        for line in range(order.first_line, order.first_line + min(order.line_count, LINK_SEARCH_LINES)):
            output[count] = line_items[line]
            count += 1
    return count
