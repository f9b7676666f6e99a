"""Caches for single-item lookups, as from a product page: the pipeline's results, and their JSON encodings."""

from collections.abc import Hashable
from typing import Any, get_args

import msgspec
import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from index.catalog.attribute_index import HASH_MULTIPLIER
from index.pipeline.pipeline import RecommendationPipeline
from index.pipeline.result import OFFER_DTYPE, OfferRows, Recommendation
from index.replies import build_reply
from index.schema import DEFAULT_LIMIT, CartReply, CartRequest, Method
from index.state import RecommenderState
from streams.common.jit import jit_entry

STALENESS_SHARE = 0.01  # of the active orders; see `ItemReplyCache.max_staleness`
SLOT_COUNT = 200_000  # of 320 bytes each; pages that are never written take no memory
MAX_JSON_BYTES, JSON_OVERHEAD_BYTES = 32 << 20, 500  # of all cached bodies; of the Python objects around one

_METHODS: tuple[Method, ...] = get_args(Method)

type CachedRanking = tuple[OfferRows, Method, int]  # the last is a hash of the other two


class RankingCache:
    """A direct-mapped cache in arrays, which the garbage collector does not scan. No two best sellers share a slot."""

    def __init__(self, items_by_sales: NDArray[np.int32]) -> None:
        self._slots = np.empty(len(items_by_sales), np.int32)
        self._slots[items_by_sales] = np.arange(len(items_by_sales)) % SLOT_COUNT
        self._offers = np.empty((SLOT_COUNT, DEFAULT_LIMIT), OFFER_DTYPE)
        self._headers = np.zeros((SLOT_COUNT, 5), np.int64)  # item + 1 (0 if empty), offer count, method, version, hash

    def get(self, item: int, min_version: int) -> CachedRanking | None:
        """Return the item's ranking if it was computed at state version `min_version` or later."""
        slot = self._get_slot(item)
        key, offer_count, method, version, ranking_hash = self._headers[slot].tolist()
        is_hit = key == item + 1 and version >= min_version
        return (self._offers[slot, :offer_count], _METHODS[method], ranking_hash) if is_hit else None

    def put(self, item: int, offers: OfferRows, method: Method, version: int) -> CachedRanking:
        slot, ranking_hash = self._get_slot(item), hash((offers.tobytes(), method))
        self._offers[slot, : len(offers)] = offers
        self._headers[slot] = item + 1, len(offers), _METHODS.index(method), version, ranking_hash
        return offers, method, ranking_hash

    def get_version(self, item: int) -> int:
        """Return the state version of the ranking that `get` has just returned for `item`."""
        return int(self._headers.item(self._get_slot(item), 3))

    def invalidate_items(self, items: NDArray[np.int32]) -> None:
        is_new = items >= len(self._slots)
        self._headers[self._slots[items[~is_new]], 0] = self._headers[items[is_new] % SLOT_COUNT, 0] = 0

    def _get_slot(self, item: int) -> int:
        return self._slots.item(item) if item < len(self._slots) else item % SLOT_COUNT


class ItemReplyCache:
    """Replies for carts of one item.

    A reply always reflects every order and update of the item itself, and the current stock and attributes of all
    variants of its offers.
    """

    def __init__(self, state: RecommenderState, pipeline: RecommendationPipeline, release_id: str | None) -> None:
        self._state, self._catalog, self._pipeline, self._release_id = state, state.catalog, pipeline, release_id
        self.rankings = RankingCache(state.attribute_index.items_by_sales)
        self._rule_version, self._min_version = state.rule_engine.get_version(), 0  # older rankings had other rules
        # (item, limit) -> (all that the body was built from, body)
        self._bodies: LRUCache[tuple[int, int], tuple[Hashable, bytes]] = LRUCache(
            MAX_JSON_BYTES, lambda entry: len(entry[1]) + JSON_OVERHEAD_BYTES
        )

    @property
    def max_staleness(self) -> int:
        """How many orders and updates of other items a stale ranking may have missed."""
        return int(STALENESS_SHARE * self._state.order_index.active_order_count)

    def get_reply(self, item_id: str) -> CartReply:
        """Return the reply for DEFAULT_LIMIT offers, from a ranking that has missed no change."""
        if (item := self._catalog.items_by_id.get(item_id)) is None:
            return self._build_reply(self._pipeline.recommend_items(CartRequest([item_id])))
        (offers, method, _), _ = self._get_ranking(item, self._state.version)
        return self._build_reply(Recommendation(offers, method))

    def get_json(self, item_id: str, limit: int, allow_stale: bool) -> tuple[bytes, Method]:
        """Return the encoded reply and its method. With `allow_stale`, see `max_staleness`."""
        item = self._catalog.items_by_id.get(item_id)
        if item is None or limit > DEFAULT_LIMIT:
            reply = self._build_reply(self._pipeline.recommend_items(CartRequest([item_id], limit)))
            return msgspec.json.encode(reply), reply.method
        min_version = self._state.version - (self.max_staleness if allow_stale else 0)
        (offers, method, ranking_hash), attribute_hash = self._get_ranking(item, min_version)
        inputs, entry = (ranking_hash, attribute_hash, self._catalog.text_version), self._bodies.get((item, limit))
        if entry is None or entry[0] != inputs:
            body = msgspec.json.encode(self._build_reply(Recommendation(offers[:limit], method)))
            entry = self._bodies[item, limit] = inputs, body
        return entry[1], method

    def _get_ranking(self, item: int, min_version: int) -> tuple[CachedRanking, int]:
        """Return a ranking and its items' attribute hash. Recompute one that is too old or has an outdated offer."""
        state, attributes = self._state, self._catalog.attributes
        if (rule_version := state.rule_engine.get_version()) != self._rule_version:
            state.version += 1
            self._rule_version, self._min_version = rule_version, state.version
        if (ranking := self.rankings.get(item, max(min_version, self._min_version))) is not None:
            version = self.rankings.get_version(item)
            if attribute_hash := _hash_offer_attributes(attributes, state.product_versions, ranking[0], version):
                return ranking, attribute_hash
        result = self._pipeline.recommend_items(CartRequest([self._catalog.item_ids[item]]))
        ranking = self.rankings.put(item, result.offers, result.method, state.version)
        return ranking, _hash_offer_attributes(attributes, state.product_versions, result.offers, state.version)

    def _build_reply(self, recommendation: Recommendation) -> CartReply:
        return build_reply(self._catalog, recommendation, self._release_id)


@jit_entry
def _hash_offer_attributes(
    attributes: NDArray[Any], product_versions: NDArray[np.int64], offers: OfferRows, version: int
) -> int:
    """Return a nonzero hash of the offers' prices and categories.

    Return 0 if one of them may no longer be offered, or if its product has changed since the state had `version`.
    """
    value = 1
    for row in range(len(offers)):
        record = attributes[offers[row].offered_item]
        if record.exclusions or product_versions[offers[row].offered_item] > version:
            return 0
        value = ((value + record.price) * HASH_MULTIPLIER + record.category) * HASH_MULTIPLIER
    return value or 1
