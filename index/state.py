"""The mutable state that lookups read: the catalog, the recent orders and their indexes."""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from index.catalog.attribute_index import AttributeIndex
from index.catalog.live_catalog import LiveCatalog
from index.rules.engine import RuleEngine
from index.updates import ItemRow, OrderBatch, ServingSnapshot
from models.bundles.config import BundleConfig
from models.bundles.data.order_index import OrderIndex
from models.bundles.retrieval.generator import CandidateGenerator, VectorSearch
from models.registry.artifact import Model
from streams.common.arrays import ensure_capacity
from streams.common.time import get_month

RESTOCK_ORDER_COUNT = 50  # the newest orders of a restocked item; the other items in them may now offer it


class ChangedItems(NamedTuple):
    """What a batch has invalidated. Items may repeat."""

    as_cart: NDArray[np.int32]  # the list for a cart of only this item may have changed
    as_offer: NDArray[np.int32]  # it or another variant of its product changed, and so may every list that offers it


class RecommenderState:
    """For one thread at a time, except where a method says otherwise.

    The catalog's products apply to lists at once. The evidence of regrouped items is pooled by the next compaction.
    """

    def __init__(
        self, snapshot: ServingSnapshot, config: BundleConfig, model: Model, search_vectors: VectorSearch
    ) -> None:
        self.catalog = catalog = LiveCatalog(snapshot.catalog, snapshot.currency)
        order_index = OrderIndex(snapshot.baskets, len(catalog.attributes), config.history_lines, snapshot.rules)
        self.generator = CandidateGenerator(
            model,
            snapshot.catalog["item_id"],
            catalog.categories.labels,
            order_index,
            search_vectors,
            self._get_first_variants(),
        )
        self.attribute_index = _build_attribute_index(catalog, self.generator)
        # A reference cycle would keep a replaced state's arrays in memory until the next full garbage collection.
        get_sales = partial(RecommenderState.get_product_sales, weakref.proxy(self))
        self.rule_engine = RuleEngine(catalog, get_sales, snapshot.merchandising_rules)
        self._rules = snapshot.rules
        self.version = 0  # grows by one with each order and item update
        # [item] the version at which its product last gained, lost or changed a variant
        self.product_versions = np.zeros(len(catalog.attributes), np.int64)
        self._regrouped_items: set[int] = set()  # since the last compaction
        self.on_pooling: Callable[[NDArray[np.int32]], None] | None = None  # receives them after that compaction

    @property
    def order_index(self) -> OrderIndex:
        """The orders by pooled item; see `pool_items`."""
        return self.generator.order_index

    @property
    def item_order_index(self) -> OrderIndex:
        """The orders by variant."""
        return self.generator.item_order_index

    @property
    def first_window_month(self) -> int:
        return self._rules.get_first_window_month(get_month(self.order_index.watermark, self._rules.time_zone))

    def pool_items(self, items: NDArray[np.int32]) -> NDArray[np.int32]:
        """Return, for each of `items`, the variant under which the generator keeps the evidence of its product."""
        return self.generator.pooled_items.take(items) if self.generator.is_pooled else items

    def get_product_sales(self, items: NDArray[np.int32]) -> NDArray[np.float64]:
        """Return `OrderIndex.recent_sales` for the product of each of `items`."""
        return self.order_index.recent_sales[self.pool_items(items)]

    def apply_orders(self, batch: OrderBatch) -> ChangedItems:
        """Replace the contents of the batch's orders. Repeating a batch changes nothing but `version`."""
        items = np.array([self.catalog.items_by_id[item_id] for item_id in batch.item_ids], np.int32)
        baskets = replace(batch.baskets, items=items[batch.baskets.items])
        retracted, added = self.generator.replace_orders(batch.order_keys, baskets)
        self.version += len(batch.order_keys)
        changed_items = self._expand_to_products(np.concatenate([retracted.items, added.items]))
        self.rule_engine.update_sales(changed_items)
        return ChangedItems(changed_items, items[:0])

    def apply_rows(self, rows: list[ItemRow], is_item_update: bool) -> ChangedItems:
        """Store catalog rows. A price that orders have changed invalidates no list, since that happens all the time."""
        catalog, item_ids, first_new_item = self.catalog, [row.item_id for row in rows], len(self.catalog)
        related_items = catalog.find_blocked_items(item_ids)  # before the update too, since it may remove blocks
        known_items = np.array(catalog.find_items(item_ids), np.int32)
        excluded_items = known_items[catalog.attributes["exclusions"][known_items] != 0]
        items, is_changed = np.array(list(map(catalog.set_row, rows)), np.int32).T.copy()
        self.generator.register_items(catalog.item_ids, catalog.categories.labels)
        regrouped_items = self._pool_moved_items(first_new_item)
        self.attribute_index.update_items(items)
        self.rule_engine.update_items(np.union1d(items, regrouped_items) if len(regrouped_items) else items)
        self.version += len(items) if is_item_update else 0

        related_items += catalog.find_blocked_items(item_ids) + catalog.find_items(catalog.pins.get_sources(item_ids))
        for item in self.pool_items(excluded_items[catalog.attributes["exclusions"][excluded_items] == 0]).tolist():
            related_items += self.order_index.get_newest_baskets(item, RESTOCK_ORDER_COUNT).items.tolist()
        changed_offers = items if is_item_update else items[is_changed > 0]
        changed_variants = np.concatenate([regrouped_items, self._find_sibling_variants(changed_offers)])
        self.product_versions = ensure_capacity(self.product_versions, len(catalog))
        if len(changed_variants):
            self.version += 1
            self.product_versions[changed_variants] = self.version
        changed_carts = np.array([*items.tolist(), *related_items, *regrouped_items.tolist()], np.int32)
        return ChangedItems(self._expand_to_products(changed_carts), np.concatenate([changed_offers, changed_variants]))

    @property
    def needs_compaction(self) -> bool:
        """Whether `prepare_compaction` is due. It is also useful, but not urgent, while `generator.is_stale`."""
        return self.generator.needs_rebuild or self.attribute_index.needs_rebuild

    def prepare_compaction(self) -> Callable[[], None]:
        """Rebuild the candidate generator, and the attribute index if due. Return a callback that swaps them in.

        It may run on another thread during lookups, provided that no batch is applied until the callback has run.
        """
        catalog, attribute_index = self.catalog, self.attribute_index
        has_new_index = self.generator.needs_rebuild or self.generator.needs_pooling
        generator = self.generator.build_rebuilt(
            catalog.item_ids, catalog.categories.labels, self._get_first_variants()
        )
        if has_new_index or attribute_index.needs_rebuild:
            attribute_index = _build_attribute_index(catalog, generator)

        def swap_indexes() -> None:
            # A new order index may have another window or other products, which outdates even a stale ranking.
            self.version += 1 + (self.order_index.active_order_count if has_new_index else 0)
            self.generator, self.attribute_index = generator, attribute_index
            if has_new_index:
                self.rule_engine.reset_sales()
            regrouped_items, self._regrouped_items = self._regrouped_items, set()
            if self.on_pooling:
                self.on_pooling(np.fromiter(regrouped_items, np.int32))

        return swap_indexes

    def iter_item_ids(self) -> Iterator[str]:
        """Iterate over the ids now in the catalog: best sellers first, then items added since the last compaction."""
        item_ids, items_by_sales = self.catalog.item_ids, self.attribute_index.items_by_sales
        return (item_ids[item] for item in chain(items_by_sales, range(len(items_by_sales), len(item_ids))))

    def prefetch_vector_neighbors(self, item_ids: list[str]) -> None:
        """Run and cache the vector search that each item's first lookup needs. Safe on any thread."""
        generator, items = self.generator, np.array(self.catalog.find_items(item_ids), np.int32)
        pooled_items = generator.pooled_items  # another thread may be adding an item
        generator.find_vector_neighbors(np.unique(pooled_items[items[items < len(pooled_items)]]))

    def _get_first_variants(self) -> NDArray[np.int32]:
        return self.catalog.variants.first_variants[: len(self.catalog)]

    def _expand_to_products(self, items: NDArray[np.int32]) -> NDArray[np.int32]:
        variants = self.catalog.variants
        return variants.expand_items(np.unique(variants.first_variants[items])) if variants.has_products else items

    def _find_sibling_variants(self, items: NDArray[np.int32]) -> NDArray[np.int32]:
        """Return all variants of those `items` whose product has several."""
        variants = self.catalog.variants
        if not variants.has_products:
            return items[:0]
        return self._expand_to_products(items[variants.next_variants[variants.first_variants[items]] >= 0])

    def _pool_moved_items(self, first_new_item: int) -> NDArray[np.int32]:
        """Tell the generator which items changed their product. Return the variants of all affected products."""
        moved_items, generator = self.catalog.take_moved_items(), self.generator
        for item, variants in moved_items.items():
            generator.pool_variants(self.catalog.variants.get_variants(item), first_new_item)
            generator.needs_pooling |= item < first_new_item and len(variants) > 1
        regrouped_items = set(chain.from_iterable(moved_items.values()))
        if generator.needs_pooling:
            self._regrouped_items |= regrouped_items
        return np.fromiter(regrouped_items, np.int32)


def _build_attribute_index(catalog: LiveCatalog, generator: CandidateGenerator) -> AttributeIndex:
    return AttributeIndex(catalog, generator.order_index.recent_sales[generator.pooled_items])
