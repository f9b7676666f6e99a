"""Requests with a spending threshold: the gap to it, and sets of cheaper items that close the gap together.

Money is in integers of 1 / MONEY_SCALE, so rounding never leaves an offer short of the threshold.
"""

import numpy as np
from numpy.typing import NDArray

from index.catalog.live_catalog import LiveCatalog, to_money
from index.pipeline.filters import OVERSHOOT_FLOOR, ItemFilter, compute_overshoot_weight
from index.pipeline.result import ScoredItems
from index.schema import CartEntry, CartRequest
from streams.common.jit import jit_entry
from streams.common.limits import QUANTITY_SCALE

MAX_SETS = 3
SET_CANDIDATES = 20
MAX_GAP_TO_PRICE_RATIO = 4  # of a set's member

_NO_SCORE = -1e9


def compute_gap(catalog: LiveCatalog, request: CartRequest) -> int | None:
    """Return the threshold minus the subtotal, at least 0, or None if the request has no threshold."""
    if request.threshold is None:
        return None
    subtotal = _compute_subtotal(catalog, request) if request.subtotal is None else to_money(request.subtotal)
    return max(to_money(request.threshold) - subtotal, 0)


def build_set_filter(item_filter: ItemFilter, gap: int) -> ItemFilter:
    """Restrict `item_filter` to the prices of a set's members: a substantial part of `gap`, but less than all."""
    min_price = max(item_filter.min_price, gap // MAX_GAP_TO_PRICE_RATIO)
    return item_filter._replace(min_price=min_price, max_price=min(item_filter.max_price, gap - 1))


def select_sets(catalog: LiveCatalog, candidates: ScoredItems, gap: int) -> list[ScoredItems]:
    """Return up to MAX_SETS disjoint pairs and triples of `candidates` that close `gap`, best first.

    A set needs each of its members to close the gap, and contains no two items that block each other.
    """
    items, scores = candidates
    is_blocked = np.zeros((len(items), len(items)), np.bool_)
    for row, item in enumerate(items.tolist() if catalog.blocks else ()):
        for blocked_item in catalog.find_blocked_items([catalog.item_ids[item]]):
            is_blocked[row] |= items == blocked_item
    sets = _search_sets(catalog.attributes["price"][items], scores, is_blocked, gap)
    members = [row[1:] if row[0] < 0 else row for row in sets]
    return [ScoredItems(items[rows], scores[rows]) for rows in members]


def _compute_subtotal(catalog: LiveCatalog, request: CartRequest) -> int:
    """Return the sum of catalog price times quantity over `request.items`, counting repeats, rounded down."""
    prices, total = catalog.attributes["price"], 0
    for item_id, entry in zip(request.item_ids, request.items, strict=True):
        if (item := catalog.items_by_id.get(item_id)) is not None:
            quantity = (entry.quantity or 1) if isinstance(entry, CartEntry) else 1
            total += prices.item(item) * round(quantity * QUANTITY_SCALE)
    return total // QUANTITY_SCALE


@jit_entry
def _search_sets(
    prices: NDArray[np.int64], scores: NDArray[np.float32], is_blocked: NDArray[np.bool_], gap: int
) -> NDArray[np.intp]:
    """Return [set, 3] ascending candidate indices; the first is -1 for a pair. `is_blocked` is [candidate, candidate].

    A set's score is the mean log score of its members plus the log overshoot weight of its total price.
    """
    sets, is_used = np.empty((MAX_SETS, 3), np.intp), np.zeros(len(prices), np.bool_)
    log_scores = np.zeros(len(prices), np.float32)
    for index in range(len(prices)):
        log_scores[index] = np.log(scores[index] + 1e-30)
    for set_index in range(MAX_SETS):
        best_score = _NO_SCORE
        for a in range(len(prices)):
            for b in range(a):
                if is_used[a] or is_used[b] or is_blocked[a, b]:
                    continue
                for c in range(-1, b):
                    total, min_price = prices[a] + prices[b], min(prices[a], prices[b])
                    score = (log_scores[a] + log_scores[b]) / 2
                    if c >= 0:
                        if is_used[c] or is_blocked[a, c] or is_blocked[b, c]:
                            continue
                        total, min_price = total + prices[c], min(min_price, prices[c])
                        score = (log_scores[a] + log_scores[b] + log_scores[c]) / 3
                    if total - min_price < gap <= total and score > best_score:
                        score += np.log(compute_overshoot_weight(total, gap, OVERSHOOT_FLOOR))
                        if score > best_score:
                            best_score = score
                            sets[set_index, 0], sets[set_index, 1], sets[set_index, 2] = c, b, a
        if best_score == _NO_SCORE:
            return sets[:set_index]
        for member in range(0 if sets[set_index, 0] >= 0 else 1, 3):
            is_used[sets[set_index, member]] = True
    return sets
