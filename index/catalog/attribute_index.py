"""An inverted index from category, merchant, tag and price bucket to items.

It lets a request with a narrow filter find its best sellers without a scan of the catalog.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from index.catalog.live_catalog import LiveCatalog
from models.bundles.data.baskets import expand_ranges
from streams.common.arrays import ensure_capacity
from streams.common.jit import jit_entry

MAX_UNINDEXED_ITEMS, MAX_UNINDEXED_SHARE = 2_000, 0.02  # above both, the index should be rebuilt
HASH_MULTIPLIER = 0x2545F4914F6CDD1D

_PRICE_BUCKET_STARTS = np.unique(np.geomspace(1, 2**62, 160).astype(np.int64))  # bucket 0 is the unknown price
_UNINDEXED, _UNSEEN = 0, -1  # in place of an attribute hash, which is positive


class PostingLists:
    """For each code of one attribute, the items that have it, in the order given."""

    def __init__(self, items: NDArray[np.int32], codes: NDArray[np.integer]) -> None:
        # A stable argsort of `codes`, several times as fast as NumPy's.
        order = np.sort(codes.astype(np.int64) << 32 | np.arange(len(codes))) & 0xFFFFFFFF
        self._items: NDArray[np.int32] = items[order]
        self._sizes = np.append(np.bincount(codes), 0)  # the last, empty list serves every code that is out of range
        self._starts = np.cumsum(self._sizes) - self._sizes

    def count_postings(self, codes: NDArray[np.integer]) -> NDArray[np.intp]:
        return self._sizes.take(codes, mode="clip")

    def get_postings(self, code: int) -> NDArray[np.int32]:
        code = min(code, len(self._sizes) - 1)
        return self._items[self._starts[code] :][: self._sizes[code]]

    def get_top_postings(self, codes: NDArray[np.integer], depth: int) -> NDArray[np.int32]:
        """Return the first `depth` items of each code's list, concatenated."""
        sizes = np.minimum(self.count_postings(codes), depth)
        return self._items[expand_ranges(self._starts.take(codes, mode="clip"), sizes)[1]]


class AttributeIndex:
    """Immutable posting lists, sorted by sales at construction, and a list of the items that changed since."""

    def __init__(self, catalog: LiveCatalog, sales: NDArray[np.float64]) -> None:
        self._catalog = catalog
        self.items_by_sales = items = np.argsort(-sales[: len(catalog)], kind="stable").astype(np.int32)
        records = catalog.attributes[items]
        tag_codes = catalog.tag_codes[expand_ranges(records["first_tag"], records["tag_count"])[1]]
        self.by_category = PostingLists(items, records["category"])
        self.by_merchant = PostingLists(items, records["merchant"])
        self.by_tag = PostingLists(np.repeat(items, records["tag_count"]), tag_codes)
        self.by_price_bucket = PostingLists(items, get_price_buckets(records["price"]))
        self._indexed_hashes = np.full(len(catalog.attributes), _UNSEEN)
        self._indexed_hashes[items] = self._hash_items(items)
        self.unindexed_items = np.empty(0, np.int32)  # new or changed, so they may match any filter

    @property
    def needs_rebuild(self) -> bool:
        return len(self.unindexed_items) > max(MAX_UNINDEXED_ITEMS, MAX_UNINDEXED_SHARE * len(self._catalog))

    def update_items(self, items: NDArray[np.int32]) -> None:
        """Add to `unindexed_items` those of `items` that are new or now belong in other posting lists."""
        self._indexed_hashes = ensure_capacity(self._indexed_hashes, len(self._catalog), _UNSEEN)
        hashes = self._indexed_hashes[items]
        if len(changed := items[(hashes != _UNINDEXED) & (hashes != self._hash_items(items))]):
            self._indexed_hashes[changed] = _UNINDEXED
            self.unindexed_items = np.concatenate([self.unindexed_items, np.unique(changed)])

    def _hash_items(self, items: NDArray[np.int32]) -> NDArray[np.int64]:
        attributes = self._catalog.attributes
        return _hash_attributes(
            attributes, self._catalog.tag_codes, items, get_price_buckets(attributes["price"][items])
        )


def get_price_buckets(prices: NDArray[np.int64]) -> NDArray[np.intp]:
    return _PRICE_BUCKET_STARTS.searchsorted(prices, "right")


@jit_entry
def _hash_attributes(
    attributes: NDArray[Any], tag_codes: NDArray[np.int32], items: NDArray[np.int32], price_buckets: NDArray[np.intp]
) -> NDArray[np.int64]:
    """Return, for each of `items`, a positive hash of its price bucket, category, merchant and tags."""
    hashes = np.empty(len(items), np.int64)
    for index in range(len(items)):
        record = attributes[items[index]]
        value = (price_buckets[index] * HASH_MULTIPLIER + record.category) * HASH_MULTIPLIER + record.merchant
        for tag in range(record.first_tag, record.first_tag + record.tag_count):
            value = value * HASH_MULTIPLIER + tag_codes[tag] + 1
        hashes[index] = value & (1 << 62) - 1 | 1 << 62
    return hashes
