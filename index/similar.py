"""Substitutes for an item: products with a similar title, the same category, or a close input vector.

Two input vectors are close if their items are bought with the same other items.
"""

import math
import re
import threading
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from index.pipeline.filters import build_item_filter, compute_filter_weights
from index.pipeline.query import resolve_cart
from index.pipeline.result import OFFER_DTYPE, SCORE_SCALE, SIMILAR, ScoredItems
from index.pipeline.variants import WeightFunction, select_likeliest_variants
from index.replies import build_offers
from index.schema import CartRequest, Offer
from index.state import RecommenderState
from models.bundles.data.content import compute_title_similarity
from streams.common.jit import jit_entry

if TYPE_CHECKING:
    from index.vector_index import VectorIndex

MAX_INDEXED_VECTORS = 100_000  # the most popular; 26 MB at the default dimensions
CANDIDATE_COUNT = 256  # products from the vector search, and again from titles and categories
MIN_TITLE_SIMILARITY, MIN_VECTOR_SIMILARITY = 0.15, 0.5  # a product of another category needs one of them
RELIABLE_ORDER_COUNT = 5  # a vector from this many multi-item orders has half of its weight
MIN_BOOSTED_SCORE = 0.5  # relative to the best; a boost must not promote a poor substitute

_WORD_PATTERN = re.compile(r"[\u4e00-\u9fff]|[^\W\d_\u4e00-\u9fff]{2,}|\d[\d.]*")


class SimilarReply(Struct):
    items: list[Offer]
    unknown_items: list[str]


class Blend(NamedTuple):
    """The weights of the similarities, each of which is at most 1. `benchmarks/similar.py` compares blends."""

    title: float = 1.0
    vector: float = 0.25
    category: float = 0.5


class SimilarItemFinder:
    """Use it on the thread that updates `state`. It holds no memory until the first lookup."""

    def __init__(self, state: RecommenderState) -> None:
        self._state, self.blend = state, Blend()
        self._index: tuple[VectorIndex, NDArray[np.intp]] | None = None  # with the vector row of each entry
        self._lock = threading.Lock()

    @property
    def has_index(self) -> bool:
        return self._index is not None

    def load_index(self) -> tuple["VectorIndex", NDArray[np.intp]]:
        """Return the index of normalized input vectors, which the first call builds. Safe on any thread."""
        from index.vector_index import VectorIndex  # imports faiss

        with self._lock:
            if self._index is None:
                arrays = self._state.generator.model_arrays
                rows = np.flatnonzero(arrays.inputs[:, :-1].any(axis=1))
                rows = rows[np.argsort(-arrays.outputs[rows, -1], kind="stable")[:MAX_INDEXED_VECTORS]]
                self._index = VectorIndex(_normalize_vectors(arrays.inputs[rows])), rows
            return self._index

    def find_similar_items(self, item_id: str, limit: int, region: str | None = None) -> SimilarReply:
        """Return up to `limit` substitutes, one for each product, that a cart of `item_id` could be offered."""
        state, catalog = self._state, self._state.catalog
        cart = resolve_cart(catalog, [item_id])
        if not cart.items:
            return SimilarReply([], [item_id])
        (item,) = cart.items
        rule_factors = state.rule_engine.evaluate_rules(cart.items, region).factors
        item_filter = build_item_filter(catalog, CartRequest([item_id]), cart, region, rule_factors)
        compute_weights = partial(compute_filter_weights, state, item_filter)

        # Retrieve and filter. A product is represented by its passing variant of the highest weight.
        items = np.union1d(self._search_vectors(item), self._search_content(item, compute_weights))
        weights = compute_weights(items)
        rows = catalog.sort_items(items, weights)[: np.count_nonzero(weights)]
        rows = rows[catalog.variants.find_distinct_rows(items[rows])]
        items, weights = items[rows], weights[rows]

        # Rank
        scores = self._score_items(item, items)
        weights = np.where(scores >= MIN_BOOSTED_SCORE * scores.max(initial=0), weights, np.minimum(weights, 1))
        scores *= weights / weights.max(initial=1)
        top = catalog.sort_items(items, scores)[: min(limit, np.count_nonzero(scores))]
        ranked = select_likeliest_variants(state, cart.items, ScoredItems(items[top], scores[top]), compute_weights)

        offers = np.zeros(len(top), OFFER_DTYPE)
        offers["offered_item"], offers["score"] = ranked.items, ranked.scores * SCORE_SCALE
        offers["reason"], offers["reason_item"] = SIMILAR, item
        return SimilarReply(build_offers(catalog, offers), [])

    def _search_vectors(self, item: int) -> NDArray[np.int32]:
        """Return all variants of the products whose input vectors are closest to that of `item`."""
        state, query = self._state, self._get_vectors(np.array([item], np.int32))
        if not query.any():
            return np.zeros(0, np.int32)
        index, vector_rows = self.load_index()
        results = index.search(query, CANDIDATE_COUNT)[0][0]
        items = state.generator.model_arrays.vector_items[vector_rows[results[results >= 0]]]
        return state.catalog.variants.expand_items(items[items >= 0])

    def _search_content(self, item: int, compute_weights: WeightFunction) -> NDArray[np.int32]:
        """Return passing variants of the best CANDIDATE_COUNT products by hashed title, category and order count."""
        state, catalog, blend = self._state, self._state.catalog, self.blend
        scores = _score_content(catalog.content_features[: len(catalog)], item, blend.title, blend.category)
        items = np.flatnonzero(scores).astype(np.int32)
        items = items[compute_weights(items) > 0]
        scores = (scores[items] + 1e-3 * np.log1p(self._get_order_counts(items))).astype(np.float32)
        if len(items) > (depth := 16 * CANDIDATE_COUNT):  # bounds the sort, with a margin for variants
            is_retained = scores >= np.partition(scores, -depth)[-depth]
            items, scores = items[is_retained], scores[is_retained]
        items = items[catalog.sort_items(items, scores)]
        return items[state.catalog.variants.find_distinct_rows(items)[:CANDIDATE_COUNT]]

    def _score_items(self, item: int, items: NDArray[np.int32]) -> NDArray[np.float32]:
        """Return the similarity of each of `items` to `item`, from 0 to 1. It is 0 for an unrelated item."""
        catalog, blend, all_items = self._state.catalog, self.blend, np.append(np.int32(item), items)
        titles = (catalog.titles[other] and catalog.get_product_title(other) for other in all_items.tolist())
        words, *other_words = map(_extract_words, titles)
        title = np.array([len(words & other) / math.sqrt(len(words) * len(other) or 1) for other in other_words])
        categories = catalog.attributes["category"][all_items]
        category = (categories[1:] == categories[0]) & (categories[0] > 0)
        order_counts, vectors = self._get_order_counts(all_items), self._get_vectors(all_items)
        reliabilities = np.sqrt(order_counts / (order_counts + RELIABLE_ORDER_COUNT))
        vector = (vectors[1:] @ vectors[0]).clip(0, 1) * reliabilities[1:] * reliabilities[0]
        is_related = category | (blend.title * title >= MIN_TITLE_SIMILARITY) | (vector >= MIN_VECTOR_SIMILARITY)
        scores = (blend.title * title + blend.vector * vector + blend.category * category) / sum(blend)
        return np.where(is_related, scores, 0).astype(np.float32)

    def _get_order_counts(self, items: NDArray[np.int32]) -> NDArray[np.integer]:
        """Return the number of multi-item orders of each item's product."""
        counts: NDArray[np.integer] = self._state.order_index.arrays.items["multi_item_order_count"]
        return counts[self._state.pool_items(items)]

    def _get_vectors(self, items: NDArray[np.int32]) -> NDArray[np.float32]:
        """Return the normalized input vector of each item's product, or zeros if the release has none."""
        arrays, pooled_items = self._state.generator.model_arrays, self._state.pool_items(items)
        rows, is_loaded = np.full(len(items), -1), pooled_items < len(arrays.items)
        rows[is_loaded] = arrays.items["vector_row"][pooled_items[is_loaded]]
        vectors = np.zeros((len(items), arrays.inputs.shape[1]), np.float32)
        vectors[rows >= 0] = arrays.inputs[rows[rows >= 0]]
        return _normalize_vectors(vectors)


def _normalize_vectors(inputs: NDArray[np.float32]) -> NDArray[np.float32]:
    """Drop the constant last dimension of `inputs`, and scale each nonzero row to unit length."""
    vectors: NDArray[np.float32] = inputs[:, :-1] / np.linalg.norm(inputs[:, :-1], axis=1, keepdims=True).clip(1e-12)
    return vectors


@lru_cache(maxsize=8_192)
def _extract_words(title: str | None) -> frozenset[str]:
    """Unlike the hashed words of the content features, these have no collisions and no limit on their number."""
    return frozenset(_WORD_PATTERN.findall((title or "").lower()))


@jit_entry
def _score_content(
    content_features: NDArray[Any], item: int, title_weight: float, category_weight: float
) -> NDArray[np.float32]:
    """Return [item] an estimate of the similarity to `item`, from CONTENT_DTYPE records."""
    scores, query = np.zeros(len(content_features), np.float32), content_features[item]
    for other in range(len(content_features)):
        same_category = query.category > 0 and query.category == content_features[other].category
        similarity = compute_title_similarity(query, content_features[other])
        scores[other] = title_weight * similarity + category_weight * same_category
    return scores
