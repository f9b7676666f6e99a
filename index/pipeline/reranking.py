"""The re-rank stage: pinned items, category diversity, and best sellers to fill a short list."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from index.pipeline.filters import ItemFilter, compute_filter_weights, find_indexed_items
from index.pipeline.query import Cart
from index.pipeline.result import OFFER_DTYPE, PINNED, SCORE_SCALE, OfferRows, ScoredItems
from index.pipeline.variants import find_likeliest_rows
from index.state import RecommenderState
from streams.common.jit import jit_entry

_NO_OFFERS = np.zeros(0, OFFER_DTYPE)
_UNSOLD_SALES = 1e-12  # added to each item's sales, so that the weights also order unsold items


def select_pinned_offers(
    state: RecommenderState, cart: Cart, rule_pins: NDArray[np.int32], item_filter: ItemFilter, limit: int
) -> OfferRows:
    """Return up to `limit` pinned items that pass `item_filter`, one for each product.

    The items that are pinned to a cart item come first, in the shop's order, and then `rule_pins`.
    """
    catalog = state.catalog
    if not (len(rule_pins) or (catalog.pins and catalog.pins.get_targets(cart.item_ids))):
        return _NO_OFFERS
    sources = {
        target: source
        for source in cart.items
        for target in catalog.find_items(catalog.pins.get_targets([catalog.item_ids[source]]))
    }
    items = np.array(list(sources | dict.fromkeys(rule_pins.tolist())), np.int32)
    items = items[compute_filter_weights(state, item_filter, items) > 0]
    items = items[find_likeliest_rows(state, cart.items, items)[:limit]]
    rows = [(item, SCORE_SCALE, PINNED, sources.get(item, -1), -1, 0, 0) for item in items.tolist()]
    return np.array(rows, OFFER_DTYPE)


def rerank_for_diversity(
    state: RecommenderState, items: NDArray[np.int32], scores: NDArray[np.float32], limit: int, variety: float
) -> ScoredItems:
    """Select up to `limit` items greedily. Each selection multiplies the scores in its category by 1 - `variety`."""
    return ScoredItems(*_select_greedily(state.catalog.attributes, items, scores, limit, variety))


def fill_with_best_sellers(
    state: RecommenderState, ranked: ScoredItems, item_filter: ItemFilter, limit: int, variety: float
) -> ScoredItems:
    """Extend `ranked` to `limit` products with the best sellers that pass `item_filter`, at a score of 0.

    An item that last sold before the window is omitted, unless an item update has listed it.
    """
    missing_count = limit - len(ranked.items)
    if missing_count == 0:
        return ranked
    item_filter, depth = item_filter.exclude_products(state.catalog, ranked.items), 4 * missing_count + 32
    first_month, variants = state.first_window_month, state.catalog.variants
    while True:
        items, is_exhaustive = find_indexed_items(state.attribute_index, item_filter, depth)
        weights = compute_filter_weights(state, item_filter, items)
        passing_rows = np.flatnonzero((weights > 0) & (state.catalog.attributes["last_month"][items] >= first_month))
        items, first_rows = np.unique(items[passing_rows], return_index=True)
        if is_exhaustive or len(variants.find_distinct_rows(items)) >= missing_count:
            break
        depth *= 8
    sales = state.order_index.recent_sales[state.pool_items(items)] * state.order_index.recent_sales_decay
    scores = weights[passing_rows[first_rows]] * (sales + _UNSOLD_SALES)
    top = state.catalog.sort_items(items, scores)
    top = top[variants.find_distinct_rows(items[top])[: 2 * missing_count]]
    added_items = rerank_for_diversity(state, items[top], scores[top].astype(np.float32), missing_count, variety).items
    added_scores = np.zeros(len(added_items), np.float32)
    return ScoredItems(np.concatenate([ranked.items, added_items]), np.concatenate([ranked.scores, added_scores]))


@jit_entry
def _select_greedily(
    attributes: NDArray[Any], items: NDArray[np.int32], scores: NDArray[np.float32], limit: int, variety: float
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Return the selected items and their discounted scores, best first. Items without a category lose nothing."""
    limit = min(limit, len(items))
    selected_items, selected_scores = np.empty(limit, np.int32), np.zeros(limit, np.float32)
    discounted, categories = np.zeros(len(items), np.float32), np.empty(len(items), np.int32)
    for index in range(len(items)):
        discounted[index], categories[index] = scores[index], attributes[items[index]].category
    for position in range(limit):
        best, best_score = 0, np.float32(-1)
        for index in range(len(items)):
            if discounted[index] > best_score:
                best, best_score = index, discounted[index]
        selected_items[position], selected_scores[position], category = items[best], best_score, categories[best]
        discounted[best], categories[best] = -1, 0
        for index in range(len(items) if category > 0 else 0):
            discounted[index] *= np.float32(1 - variety * (categories[index] == category))
    return selected_items, selected_scores
