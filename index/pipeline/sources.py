"""The `explanation` of a reply: the rules that acted, and the sources that proposed each offer.

It is computed after ranking, and only on request, so that other lookups record nothing.
"""

import numpy as np
from numpy.typing import NDArray

from index.pipeline.query import Cart
from index.pipeline.result import PINNED, Recommendation
from index.rules.active import AppliedRules
from index.schema import Explanation, Source
from index.state import RecommenderState
from models.bundles.data.baskets import expand_ranges
from models.bundles.retrieval.candidates import predict_with_ease
from models.bundles.retrieval.generator import MAX_VECTOR_QUERY_ITEMS, RetrievalResult


def build_explanation(
    state: RecommenderState,
    cart: Cart,
    region: str | None,
    rules: AppliedRules,
    retrieval: RetrievalResult,
    result: Recommendation,
) -> Explanation:
    """A rule has acted if it applies to the request, and matches an offer, a pin or a variant of a candidate."""
    catalog, offers = state.catalog, np.concatenate([result.offers, *result.sets])
    items = offers["offered_item"].copy()
    proposals = _find_proposals(state, retrieval)
    proposals["boost"] = state.pool_items(rules.boosted_items)
    sources: dict[str, list[Source]] = {}
    for item, pooled_item, reason in zip(items, state.pool_items(items), offers["reason"], strict=True):
        names = [name for name, proposed_items in proposals.items() if pooled_item in proposed_items]
        if reason == PINNED:
            names.append("pin")
        sources[catalog.item_ids[item]] = names or ["best sellers"]  # `fill_with_best_sellers` has added it

    candidates = retrieval.candidates.items[retrieval.candidates.scores > 0]
    item_pins = np.array(catalog.find_items(catalog.pins.get_targets(cart.item_ids)), np.int32)
    examined = np.concatenate([items, item_pins, rules.pinned_items, catalog.variants.expand_items(candidates)])
    return Explanation(state.rule_engine.find_rule_ids(cart.items, region, examined), sources)


def _find_proposals(state: RecommenderState, retrieval: RetrievalResult) -> dict[Source, NDArray[np.int32]]:
    """Return the pooled items that each source of `merge_candidates` has contributed to `retrieval`."""
    generator, query_items, orders = state.generator, retrieval.query_items, retrieval.similar_orders

    def collect_order_items(is_selected: NDArray[np.bool_]) -> NDArray[np.int32]:
        starts, ends = orders.line_ranges[is_selected].T
        return state.order_index.arrays.line_items[expand_ranges(starts, ends - starts)[1]]

    records = generator.model_arrays.items[query_items[query_items < len(generator.model_arrays.items)]]
    links = expand_ranges(records["first_link"], records["link_count"])[1]
    vector_query = query_items if len(query_items) <= MAX_VECTOR_QUERY_ITEMS else query_items[:0]
    return {
        "similar orders": collect_order_items(orders.query_masks > 0),
        "segments": collect_order_items(orders.query_masks == 0),
        "top-item model": predict_with_ease(generator.top_items.pairs, query_items)[0],
        "best sellers": state.order_index.best_sellers,
        "graph neighbors": generator.model_arrays.link_items[links],
        "embeddings": generator.find_vector_neighbors(vector_query),
    }
