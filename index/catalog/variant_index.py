"""Which items are variants of the same product, kept current as items change their `product_id`."""

from bisect import insort
from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.bundles.data.products import find_first_variants
from streams.common.arrays import ensure_capacity
from streams.common.jit import jit_entry

END_OF_LIST = -1


class VariantIndex:
    """A linked list of each product's variants. It is sorted by item id, so it is equal after a restart."""

    def __init__(self, item_ids: list[str], product_ids: pl.Series) -> None:
        """`item_ids` is the catalog's own list, which grows. It starts sorted, with a row for each of `product_ids`."""
        self._item_ids = item_ids
        self.product_ids: list[str | None] = product_ids.to_list()  # [item]
        self.first_variants = first_variants = find_first_variants(product_ids)  # [item] the head of its list
        self.next_variants = np.full(len(product_ids), END_OF_LIST, np.int32)  # [item]
        items = np.argsort(first_variants, kind="stable")
        has_next = first_variants[items[1:]] == first_variants[items[:-1]]
        self.next_variants[items[:-1][has_next]] = items[1:][has_next]
        self._link_count = int(has_next.sum())
        heads = np.unique(first_variants[product_ids.is_not_null().to_numpy()])
        self._heads: dict[str, int] = dict(zip(product_ids.gather(heads).to_list(), heads.tolist(), strict=True))

    @property
    def has_products(self) -> bool:
        """Whether any product has several variants."""
        return self._link_count > 0

    @property
    def product_count(self) -> int:
        return len(self.product_ids) - self._link_count

    def expand_items(self, items: NDArray[np.int32]) -> NDArray[np.int32]:
        """Return all variants of the product of each of `items`, concatenated."""
        return _collect_variants(self.first_variants, self.next_variants, items) if self._link_count else items

    def get_variants(self, item: int) -> NDArray[np.int32]:
        """Return all variants of the product of `item`."""
        return self.expand_items(np.array([item], np.int32))

    def find_product_items(self, product_ids: Iterable[str | None]) -> list[int]:
        """Return the variants of the products with these ids. Unknown ids are skipped."""
        heads = [self._heads[product_id] for product_id in product_ids if product_id in self._heads]
        return list(self.expand_items(np.array(heads, np.int32)).tolist())

    def find_distinct_rows(self, items: NDArray[np.int32]) -> NDArray[np.intp]:
        """Return the ascending positions at which each product first occurs in `items`."""
        return np.sort(np.unique(self.first_variants[items], return_index=True)[1])

    def append_item(self) -> None:
        """Add the next item, without a product."""
        item = len(self.product_ids)
        self.first_variants = ensure_capacity(self.first_variants, item + 1)
        self.next_variants = ensure_capacity(self.next_variants, item + 1, END_OF_LIST)
        self.first_variants[item] = item
        self.product_ids.append(None)

    def set_product(self, item: int, product_id: str | None) -> list[int]:
        """Move `item` to another product. Return the variants of its old and its new product."""
        old_variants = [variant for variant in self.get_variants(item).tolist() if variant != item]
        new_variants = self.find_product_items([product_id])
        self._link_count += bool(new_variants) - bool(old_variants)
        insort(new_variants, item, key=self._item_ids.__getitem__)
        self._link_variants(self.product_ids[item], old_variants)
        self._link_variants(product_id, new_variants)
        self.product_ids[item] = product_id
        return old_variants + new_variants

    def _link_variants(self, product_id: str | None, variants: list[int]) -> None:
        if variants:
            self.first_variants[variants], self.next_variants[variants] = variants[0], [*variants[1:], END_OF_LIST]
        if product_id is not None and variants:
            self._heads[product_id] = variants[0]
        elif product_id is not None:
            del self._heads[product_id]


@jit_entry
def _collect_variants(
    first_variants: NDArray[np.int32], next_variants: NDArray[np.int32], items: NDArray[np.int32]
) -> NDArray[np.int32]:
    count = 0
    for item in items:
        variant = first_variants[item]
        while variant != END_OF_LIST:
            variant, count = next_variants[variant], count + 1
    variants, count = np.empty(count, np.int32), 0
    for item in items:
        variant = first_variants[item]
        while variant != END_OF_LIST:
            variants[count] = variant
            variant, count = next_variants[variant], count + 1
    return variants
