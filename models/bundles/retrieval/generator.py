"""The retrieval stage. Training and serving both generate candidates through `CandidateGenerator.retrieve`."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.bundles.data.baskets import Baskets
from models.bundles.data.order_index import OrderIndex
from models.bundles.data.products import has_products
from models.bundles.retrieval.candidates import CandidateSet, merge_candidates
from models.bundles.retrieval.model_arrays import ItemMapping, get_id_column, load_model_arrays
from models.bundles.retrieval.similar_orders import ScratchBuffers, SimilarOrders, find_similar_orders
from models.bundles.retrieval.top_items import TopItemModel
from models.registry.artifact import Model

RANKED_CANDIDATES = 160  # how many of the top candidates the ranker scores
MAX_VECTOR_QUERY_ITEMS = 3  # a larger query has enough co-occurrences to skip the vector search
VECTOR_NEIGHBOR_COUNT = 24

# (embedding rows, neighbor count) -> the embedding rows of their neighbors, [row, neighbor], padded with -1
type VectorSearch = Callable[[NDArray[np.int32], int], NDArray[np.int32]]

_NO_VECTOR_NEIGHBORS = np.empty((0, VECTOR_NEIGHBOR_COUNT), np.int32)
_NO_ITEMS = _NO_SEGMENTS = np.empty(0, np.int32)


class RetrievalResult(NamedTuple):
    """The input of the ranking stage. It is valid until the generator's next update."""

    query_items: NDArray[np.int32]
    similar_orders: SimilarOrders
    candidates: CandidateSet


class CandidateGenerator:
    """Owns the candidate sources, and applies order updates to all of them. It is not thread-safe.

    Queries, candidates and `order_index` refer to pooled items; see `models.bundles.data.products`.
    """

    order_index: OrderIndex
    item_order_index: OrderIndex  # the same orders by variant; the same object if there are no products
    pooled_items: NDArray[np.int32]  # [item]
    needs_pooling: bool  # whether products have changed since `order_index` was built
    _item_count: int  # of the catalog
    _category_count: int
    _missing_item_ids: set[str]  # in the release, but not in the catalog when the model was loaded
    _missing_categories: set[str]
    _needs_model_reload: bool  # whether one of those has since been registered

    def __init__(
        self,
        model: Model,
        item_ids: pl.Series,
        category_names: Sequence[str | None],
        order_index: OrderIndex,
        search_vectors: VectorSearch,
        first_variants: NDArray[np.int32] = _NO_ITEMS,
    ) -> None:
        """Items are indices into `item_ids`, and category codes into `category_names`. `model` may be empty.

        `order_index` is by variant. `first_variants` is a result of `find_first_variants`, or empty.
        """
        self._model, self.item_order_index, self._search_vectors = model, order_index, search_vectors
        self._pool_orders(first_variants)
        self.scratch = ScratchBuffers(np.empty(0, np.int32), np.empty(0, np.uint16), np.empty(0, np.int32))
        self._load_model(item_ids, category_names)
        self._load_top_items()

    @property
    def is_stale(self) -> bool:
        """Whether a new generator may give slightly different scores. `build_rebuilt` corrects that."""
        return self.top_items.is_stale or self._needs_model_reload or self.needs_pooling

    @property
    def is_pooled(self) -> bool:
        """Whether `pooled_items` may map an item to another."""
        return self.order_index is not self.item_order_index or self.needs_pooling

    @property
    def needs_rebuild(self) -> bool:
        return self.order_index.needs_rebuild or self.item_order_index.needs_rebuild

    def build_rebuilt(
        self,
        item_ids: Sequence[str],
        category_names: Sequence[str | None],
        first_variants: NDArray[np.int32] = _NO_ITEMS,
    ) -> Self:
        """Return a generator that is not stale, and whose order index needs no rebuild.

        Other threads may use this generator for lookups during the call. It must not be updated any more.
        """
        rebuilt = copy(self)
        if self.item_order_index.needs_rebuild:
            rebuilt.item_order_index = self.item_order_index.build_rebuilt()
        if self.needs_rebuild or self.needs_pooling:
            rebuilt._pool_orders(first_variants)
        has_moved_items = not np.array_equal(rebuilt.pooled_items, self.pooled_items)
        if self._needs_model_reload or self.needs_pooling or has_moved_items:
            rebuilt._load_model(pl.Series(item_ids, dtype=pl.String), category_names)
        rebuilt._load_top_items()
        return rebuilt

    def retrieve(
        self,
        query_items: NDArray[np.int32],
        fallback_weight: float = 1.0,
        region: str | None = None,
        community: str | None = None,
    ) -> RetrievalResult:
        """Return the candidates for `query_items`, which are distinct and number at most `config.MAX_QUERY_ITEMS`.

        `fallback_weight` scales the scores from likely segments and best sellers. A ranker requires 1.
        A `region` or `community` that has orders restricts the likely segments.
        """
        index = self.order_index
        segments = _NO_SEGMENTS if region is None and community is None else index.find_segments(community, region)
        similar_orders = find_similar_orders(index.arrays, self.scratch, query_items, segments, index.watermark_day)
        uses_vectors = len(query_items) <= MAX_VECTOR_QUERY_ITEMS
        candidates = merge_candidates(
            index.arrays,
            self.model_arrays,
            self.top_items.pairs,
            self.scratch.items,
            query_items,
            similar_orders,
            self.find_vector_neighbors(query_items) if uses_vectors else _NO_VECTOR_NEIGHBORS,
            index.best_sellers,
            fallback_weight,
        )
        return RetrievalResult(query_items, similar_orders, candidates)

    def has_cooccurrences(self, item: int) -> bool:
        """Return whether `item` was bought with another item, in the indexed orders or in the release's."""
        return bool(
            self.order_index.arrays.items["multi_item_order_count"][item]
            or (item < len(self.model_arrays.items) and self.model_arrays.items["link_count"][item])
        )

    def find_vector_neighbors(self, items: NDArray[np.int32]) -> NDArray[np.int32]:
        """Return a row of neighbor items, padded with -1, for each of `items` that has an embedding.

        Results are cached. Unlike the other methods, this one may be called from any thread.
        """
        vector_rows = self.model_arrays.items["vector_row"]
        rows = [row for item in items.tolist() if item < len(vector_rows) and (row := vector_rows.item(item)) >= 0]
        if uncached := [row for row in rows if not self._is_searched[row]]:
            neighbors = self._search_vectors(np.array(uncached, np.int32), VECTOR_NEIGHBOR_COUNT)
            self._vector_neighbors[uncached] = np.where(neighbors >= 0, self.model_arrays.vector_items[neighbors], -1)
            self._is_searched[uncached] = True
        return self._vector_neighbors.take(rows, axis=0)

    def replace_orders(self, keys: NDArray[np.uint64], baskets: Baskets) -> tuple[Baskets, Baskets]:
        """Apply `OrderIndex.replace_orders` to every source, and return the removed and the added baskets.

        All of these baskets are by variant.
        """
        changes = item_changes = self.item_order_index.replace_orders(keys, baskets)
        if self.order_index is not self.item_order_index:
            changes = self.order_index.replace_orders(keys, baskets.pool_items(self.pooled_items))
        if len(changes.unindexed):
            self.top_items.remove_orders(changes.unindexed, self.order_index.watermark)
        self.top_items.add_orders(changes.indexed, self.order_index.watermark)
        self._sync_with_index()
        return item_changes.removed, item_changes.added

    def register_items(self, item_ids: Sequence[str], category_names: Sequence[str | None]) -> None:
        """Accept in queries and baskets the entries that were appended to `item_ids` and `category_names`."""
        self._needs_model_reload |= not (
            self._missing_item_ids.isdisjoint(item_ids[self._item_count :])
            and self._missing_categories.isdisjoint(category_names[self._category_count :])
        )
        self._item_count, self._category_count = len(item_ids), len(category_names)
        if len(item_ids) > len(self.pooled_items):
            self.order_index.ensure_item_capacity(len(item_ids))
            self.item_order_index.ensure_item_capacity(len(item_ids))
            self._set_pooled_items(self.pooled_items)
            self._sync_with_index()

    def pool_variants(self, variants: NDArray[np.int32], first_new_item: int) -> None:
        """Give all `variants` of a changed product the pooled item that has the most orders.

        Items from `first_new_item` on were never in an order. If only they joined, the caller need not set
        `needs_pooling`.
        """
        old_variants = variants[variants < first_new_item]
        items = self.pooled_items[old_variants if len(old_variants) else variants]
        self.pooled_items[variants] = items[self.order_index.arrays.items["order_count"][items].argmax()]
        self.needs_pooling |= self.order_index is self.item_order_index and len(variants) > 1

    def _pool_orders(self, first_variants: NDArray[np.int32]) -> None:
        """Derive `order_index` from `item_order_index`, with each product's first variant as its pooled item."""
        self._set_pooled_items(first_variants)
        index, self.needs_pooling = self.item_order_index, False
        self.order_index = index.build_rebuilt(self.pooled_items) if has_products(first_variants) else index

    def _set_pooled_items(self, known_items: NDArray[np.int32]) -> None:
        """Copy `known_items`, and map each later item up to the index's capacity to itself."""
        pooled_items = np.arange(len(self.item_order_index.arrays.items), dtype=np.int32)
        pooled_items[: len(known_items)] = known_items
        self.pooled_items = pooled_items

    def _load_model(self, item_ids: pl.Series, category_names: Sequence[str | None]) -> None:
        """Reindex the model, and record which of its items and categories the catalog lacks."""
        self._mapping = ItemMapping(item_ids, self.pooled_items)
        self.model_arrays = arrays = load_model_arrays(self._model, self._mapping, category_names)
        self._item_count, self._category_count = len(item_ids), len(category_names)
        self._missing_item_ids = set(get_id_column(self._model, "embedded_items").filter(arrays.vector_items < 0))
        self._missing_categories = set(get_id_column(self._model, "linked_categories")) - set(category_names)
        self._needs_model_reload = False
        self._vector_neighbors = np.empty((len(arrays.inputs), VECTOR_NEIGHBOR_COUNT), np.int32)
        self._is_searched = np.zeros(len(arrays.inputs), np.bool_)

    def _load_top_items(self) -> None:
        baskets, watermark = self.order_index.read_indexed_baskets(), self.order_index.watermark
        self.top_items = TopItemModel(self._model, self._mapping, baskets, watermark)
        self._sync_with_index()

    def _sync_with_index(self) -> None:
        """Grow `scratch` to the index's capacity, and cache the decay weights of an order at its watermark."""
        item_count, order_count = len(self.order_index.arrays.items), len(self.order_index.arrays.orders)
        order_count = max(order_count, len(self.item_order_index.arrays.orders))
        if len(self.scratch.items) < item_count or len(self.scratch.orders) < order_count:
            self.scratch = ScratchBuffers(
                np.full(item_count, -1, np.int32), np.zeros(order_count, np.uint16), np.full(order_count, -1, np.int32)
            )
        self.current_order_weights = self.top_items.compute_order_weights(np.array([self.order_index.watermark]))[0]
