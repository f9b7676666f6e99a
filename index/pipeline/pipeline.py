"""The recommendation pipeline: retrieve, filter, rank, re-rank and explain."""

from functools import partial

import numpy as np

from index.pipeline.filters import (
    ItemFilter,
    add_candidates,
    build_item_filter,
    compute_filter_weights,
    select_shortlist,
)
from index.pipeline.objective import apply_objective, mask_margin_scores
from index.pipeline.query import Cart, QueryBuilder, resolve_cart
from index.pipeline.reasons import explain_offers
from index.pipeline.reranking import fill_with_best_sellers, rerank_for_diversity, select_pinned_offers
from index.pipeline.result import Recommendation, ScoredItems
from index.pipeline.sources import build_explanation
from index.pipeline.threshold import SET_CANDIDATES, build_set_filter, compute_gap, select_sets
from index.pipeline.variants import select_likeliest_variants, select_passing_variants
from index.schema import DEFAULT_LIMIT, CartRequest, Method
from index.state import RecommenderState
from models.bundles.config import BundleConfig
from models.bundles.ranking.ranker import Ranker
from models.bundles.retrieval.generator import RANKED_CANDIDATES, RetrievalResult

THRESHOLD_CANDIDATES = 64  # fewer than usual: a threshold request ranks twice, and few items pass its price filter
GRAPH_FALLBACK_WEIGHT = 1e-4  # without a ranker, best sellers must come after every item that is linked to the cart


class RecommendationPipeline:
    def __init__(self, state: RecommenderState, ranker: Ranker | None, config: BundleConfig) -> None:
        self._state, self._ranker, self._config = state, ranker, config
        self._query_builder = QueryBuilder(state)

    def recommend_items(self, request: CartRequest) -> Recommendation:
        """Run every stage for one request."""
        state, catalog, limit = self._state, self._state.catalog, request.limit or DEFAULT_LIMIT
        cart, (region, community) = resolve_cart(catalog, request.item_ids), request.context
        rules = state.rule_engine.evaluate_rules(cart.items, region)

        # Retrieve
        query = self._query_builder.build_query(cart.items)
        method: Method = "best sellers" if not len(query.items) else "graph" if self._ranker is None else "ranker"
        fallback_weight = GRAPH_FALLBACK_WEIGHT if method == "graph" else 1.0
        retrieval = state.generator.retrieve(query.items, fallback_weight, region, community)
        retrieval = add_candidates(state, retrieval, rules.boosted_items)

        # Filter, rank and re-rank. Pinned items take the first positions.
        gap = compute_gap(catalog, request)
        request_filter = build_item_filter(catalog, request, cart, region, rules.factors)
        item_filter = request_filter.require_gap(gap) if gap else request_filter
        pinned = select_pinned_offers(state, cart, rules.pinned_items, item_filter, limit)
        if len(pinned):
            item_filter = item_filter.exclude_products(catalog, pinned["offered_item"])
        candidate_count = THRESHOLD_CANDIDATES if gap else RANKED_CANDIDATES
        ranked = self._rank_items(cart, retrieval, item_filter, candidate_count, limit - len(pinned))

        # With a gap, the same for cheaper items, which are combined into sets.
        sets: list[ScoredItems] = []
        if gap:
            set_filter = build_set_filter(request_filter, gap)
            members = self._rank_items(cart, retrieval, set_filter, candidate_count, SET_CANDIDATES)
            sets = select_sets(catalog, members, gap)

        # Explain
        offers, *set_offers = explain_offers(state, query, [ranked, *sets])
        offers = np.concatenate([pinned, offers], dtype=offers.dtype) if len(pinned) else offers
        result = Recommendation(offers, method, tuple(set_offers), gap, cart.unknown_ids)
        if request.explain:
            return result._replace(explanation=build_explanation(state, cart, region, rules, retrieval, result))
        return result

    def _rank_items(
        self, cart: Cart, retrieval: RetrievalResult, item_filter: ItemFilter, candidate_count: int, limit: int
    ) -> ScoredItems:
        """Return a variant that passes `item_filter` for each of the best `limit` products.

        The ranker scores about `candidate_count` products.
        """
        state, catalog, config = self._state, self._state.catalog, self._config
        compute_weights = partial(compute_filter_weights, state, item_filter)

        # Filter
        candidates = select_passing_variants(state, retrieval.candidates, compute_weights)
        items, scores, weights = select_shortlist(state, candidates, item_filter, candidate_count, limit)

        # Rank. Without a ranker or a query, the retrieval scores are final.
        if self._ranker is not None and len(retrieval.query_items) and len(items):
            pooled = state.pool_items(items)
            scores = self._ranker.score_candidates(state.generator, retrieval, catalog.content_features, pooled, scores)
        scores = apply_objective(catalog, config.objective, items, scores * weights)

        # Re-rank
        ranked = rerank_for_diversity(state, items, scores, limit, config.variety)
        ranked = mask_margin_scores(config.objective, ranked)
        ranked = fill_with_best_sellers(state, ranked, item_filter, limit, config.variety)
        return select_likeliest_variants(state, cart.items, ranked, compute_weights)
