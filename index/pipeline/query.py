"""From a cart to the items that retrieval starts from, including the cold start of items without co-purchases."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from index.catalog.live_catalog import LiveCatalog
from index.state import RecommenderState
from index.updates import NOT_MERCHANDISE
from models.bundles.config import MAX_QUERY_ITEMS
from models.bundles.data.content import compute_title_similarity
from models.bundles.retrieval.generator import MAX_VECTOR_QUERY_ITEMS
from models.bundles.retrieval.top_k import select_top_k
from streams.common.jit import jit_entry

MAX_PROXIES = 3  # for one cart item
MAX_SCANNED_ITEMS = 100_000  # a catalog up to this size is searched in full
PROXY_SEARCH_DEPTH = 8_000  # in a larger one: the best sellers searched in the item's category, and again overall
MIN_TITLE_SIMILARITY = 0.24  # for a proxy from another category


class Cart(NamedTuple):
    """A request's items without duplicates, in the request's order."""

    item_ids: list[str]
    items: list[int]  # of the ids that are in the catalog
    unknown_ids: tuple[str, ...]


class Query(NamedTuple):
    items: NDArray[np.int32]  # pooled; at most MAX_QUERY_ITEMS; empty if nothing is known about the cart
    proxied_items: dict[int, int]  # for each query item that is a proxy, the cart item that it replaces
    cart_variants: dict[int, int]  # for each product in the cart, by pooled item, its last variant there


def resolve_cart(catalog: LiveCatalog, requested_ids: Iterable[str | int]) -> Cart:
    item_ids = list(dict.fromkeys(map(str, requested_ids)))
    unknown_ids = [item_id for item_id in item_ids if item_id not in catalog.items_by_id]
    return Cart(item_ids, catalog.find_items(item_ids), tuple(unknown_ids))


class QueryBuilder:
    def __init__(self, state: RecommenderState) -> None:
        self._state = state
        order_counts = state.order_index.arrays.items["multi_item_order_count"]
        self._popular_items = select_top_k(order_counts.astype(np.float32), PROXY_SEARCH_DEPTH)

    def build_query(self, cart_items: list[int]) -> Query:
        """Use the whole cart or, if it is too large, its last items that have co-purchases.

        If no item has any, the cart's last items are replaced by proxies: similar items that do. An item
        such as a shipping fee says nothing about the cart, and is used only if the cart has no other.
        """
        exclusions = self._state.catalog.attributes["exclusions"]
        cart_items = [item for item in cart_items if not exclusions.item(item) & NOT_MERCHANDISE] or cart_items
        generator = self._state.generator
        variants = {generator.pooled_items.item(item): item for item in cart_items}
        if len(variants) <= MAX_QUERY_ITEMS and any(map(generator.has_cooccurrences, variants)):
            return Query(np.array(list(variants), np.int32), {}, variants)
        if known_items := list(filter(generator.has_cooccurrences, variants)):
            return Query(np.array(known_items[-MAX_QUERY_ITEMS:], np.int32), {}, variants)
        last_items = list(variants.values())[-MAX_VECTOR_QUERY_ITEMS:]
        proxied = {proxy: item for item in last_items for proxy in self._find_proxies(item)}
        return Query(np.array(list(proxied), np.int32), proxied, variants)

    def _find_proxies(self, item: int) -> list[int]:
        state, catalog, order_index = self._state, self._state.catalog, self._state.order_index
        records = order_index.arrays.items
        if len(catalog.item_ids) <= MAX_SCANNED_ITEMS:
            candidates = np.arange(len(catalog.item_ids), dtype=np.int32)
        else:
            in_category = state.attribute_index.by_category.get_postings(catalog.attributes["category"][item])
            candidates = state.pool_items(
                np.concatenate([in_category[:PROXY_SEARCH_DEPTH], self._popular_items, order_index.best_sellers])
            )
        scratch, first_variants = state.generator.scratch.items, catalog.variants.first_variants
        scores = _score_proxies(
            catalog.content_features, catalog.attributes, first_variants, records, scratch, candidates, item
        )
        rows = np.flatnonzero(scores > 0)
        proxies = candidates[rows]
        return list(proxies[np.lexsort((records["tie_breaker"][proxies], -scores[rows]))[:MAX_PROXIES]].tolist())


@jit_entry
def _score_proxies(
    content_features: NDArray[Any],
    attributes: NDArray[Any],
    first_variants: NDArray[np.int32],
    item_records: NDArray[Any],
    scratch: NDArray[np.int32],
    candidates: NDArray[np.int32],
    item: int,
) -> NDArray[np.float32]:
    """Score `candidates` as proxies for `item`, by category, title similarity and popularity.

    A repeated candidate, and one with less than half of the best score, gets 0. `item_records` are those of the order
    index. `scratch` is [item], all -1 before and after the call.
    """
    scores, best_score = np.zeros(len(candidates), np.float32), 0.0
    category = content_features[item].category
    for index, candidate in enumerate(candidates):
        similarity = compute_title_similarity(content_features[item], content_features[candidate])
        same_category = category > 0 and category == content_features[candidate].category
        is_similar = same_category or similarity >= MIN_TITLE_SIMILARITY
        if (
            is_similar
            and scratch[candidate] < 0
            and not attributes[first_variants[candidate]].exclusions & NOT_MERCHANDISE
        ):
            scratch[candidate], order_count = index, item_records[candidate].multi_item_order_count
            scores[index] = (0.5 * same_category + similarity) ** 3 * np.sqrt(np.sqrt(order_count))
            best_score = max(best_score, scores[index])
    for index, candidate in enumerate(candidates):
        scores[index] *= scores[index] >= best_score / 2
        scratch[candidate] = -1
    return scores
