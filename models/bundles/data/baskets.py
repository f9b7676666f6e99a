"""Orders as arrays. A basket is the distinct items that one order bought."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from streams.aggregates.bursts import find_excess_orders
from streams.common.encoding import find_indices

BASKET_COLUMNS = ("order_id", "time", "community", "region", "item_id", "quantity", "price")  # of the order lines
COMMUNITY_BITS, REGION_BITS = 0xFFFFFFFF_00000000, 0xFFFFFFFF  # of a segment's hash

_SEGMENT = (pl.col("community").hash(1) & pl.lit(COMMUNITY_BITS, pl.UInt64)) | (
    pl.col("region").hash(2) & pl.lit(REGION_BITS, pl.UInt64)
)


@dataclass(frozen=True)
class Baskets:
    """Baskets in compressed sparse row layout: order i has the lines from `starts[i]` to `starts[i + 1]`."""

    keys: NDArray[np.uint64]  # [order] hash of the order id
    times: NDArray[np.int64]  # [order] microseconds since the Unix epoch
    segments: NDArray[np.uint64]  # [order] hash of the community and the region
    starts: NDArray[np.int64]  # [order + 1]
    items: NDArray[np.int32]  # [line] in the sequence of the order's lines
    prices: NDArray[np.int64]  # [line] 0 if unknown

    @classmethod
    def from_lines(cls, lines: pl.DataFrame, item_ids: pl.Series) -> Self:
        """Build baskets from order `lines` grouped by order. An item is encoded as its index in `item_ids`."""
        purchases = select_purchases(lines.lazy()).collect()
        return cls.from_purchases(purchases, find_indices(item_ids, purchases["item_id"]))

    @classmethod
    def from_purchases(cls, purchases: pl.DataFrame, items: NDArray[np.int32]) -> Self:
        """Build baskets from `select_purchases` rows grouped by order, and the item index of each row.

        An item that an order repeats keeps only its last line.
        """
        keys, times, segments, prices = (purchases[name].to_numpy() for name in ("key", "time", "segment", "price"))
        is_first_line = np.ones(len(keys), np.bool_)
        is_first_line[1:] = keys[1:] != keys[:-1]
        first_lines = np.flatnonzero(is_first_line)
        retained = _find_last_lines(np.cumsum(is_first_line) - 1, items)
        starts = np.searchsorted(retained, np.append(first_lines, len(keys)))
        return cls(
            keys[first_lines], times[first_lines], segments[first_lines], starts, items[retained], prices[retained]
        )

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def sizes(self) -> NDArray[np.int64]:
        """[order] the number of items."""
        return self.starts[1:] - self.starts[:-1]

    @property
    def multi_item_orders(self) -> NDArray[np.intp]:
        """The indices of the orders with at least two items."""
        return np.flatnonzero(self.sizes > 1)

    def take_orders(self, orders: NDArray[np.integer]) -> Self:
        """Return a copy of the baskets at the indices `orders`."""
        starts, lines = expand_ranges(self.starts[orders], self.starts[orders + 1] - self.starts[orders])
        return type(self)(
            self.keys[orders], self.times[orders], self.segments[orders], starts, self.items[lines], self.prices[lines]
        )

    def slice_orders(self, start: int, end: int) -> Self:
        """Return a view of the baskets from index `start` up to, but excluding, `end`."""
        orders, lines = slice(start, end), slice(self.starts[start], self.starts[end])
        starts = self.starts[start : end + 1] - self.starts[start]
        return type(self)(
            self.keys[orders], self.times[orders], self.segments[orders], starts, self.items[lines], self.prices[lines]
        )

    def take_newest(self, max_line_count: int) -> Self:
        """Return a view of as many of the last baskets as fit in `max_line_count` lines."""
        return self.slice_orders(int(np.searchsorted(self.starts, self.starts[-1] - max_line_count)), len(self))

    def drop_repeated_products(self, products: NDArray[np.int32]) -> Self:
        """Return baskets with only the last line of each product in each order. `products` is [item]."""
        lines = _find_last_lines(np.repeat(np.arange(len(self)), self.sizes), products[self.items])
        return replace(self, starts=lines.searchsorted(self.starts), items=self.items[lines], prices=self.prices[lines])

    def pool_items(self, pooled_items: NDArray[np.int32]) -> Self:
        """Return baskets in which each item is replaced by its entry in `pooled_items`, without repeats."""
        distinct = self.drop_repeated_products(pooled_items)
        return replace(distinct, items=pooled_items[distinct.items])

    def sort_orders(self) -> Self:
        """Return the baskets sorted by time and then key, a sequence that does not depend on their arrival."""
        if (self.times[1:] > self.times[:-1]).all():
            return self
        return self.take_orders(np.lexsort((self.keys, self.times)))

    def compute_signatures(self) -> NDArray[np.uint64]:
        """Return [order] a hash of its segment and its set of items."""
        return self.sum_line_hashes(hash_integers(self.items + 1)) + self.segments

    def find_excess_orders(self) -> NDArray[np.bool_]:
        """Return [order] whether it is in the excess of a burst of identical orders."""
        return find_excess_orders(self.compute_signatures(), self.times, self.keys)

    def sum_line_hashes(self, line_hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
        """Return [order] the sum of its `line_hashes`, modulo 2 ** 64."""
        return np.add.reduceat(line_hashes, self.starts[:-1])


def select_purchases(lines: pl.LazyFrame, *extra_columns: str | pl.Expr) -> pl.LazyFrame:
    """Drop returns from `lines`, and select the columns of `Baskets.from_purchases` and `extra_columns`.

    Callers add their columns to this query because, for one live order, a query's overhead exceeds its work.
    """
    return lines.filter(pl.col("quantity") > 0).select(
        "item_id",
        "time",
        pl.col("price").fill_null(0),
        *extra_columns,
        key=pl.col("order_id").hash(),
        segment=_SEGMENT,
    )


@lru_cache(maxsize=4_096)
def hash_segment(community: str | None, region: str | None) -> int:
    """Return the `Baskets.segments` value of an order in `community` and `region`."""
    labels = pl.DataFrame([(community, region)], {"community": pl.String, "region": pl.String}, orient="row")
    return int(labels.select(_SEGMENT).item())


def hash_order_ids(order_ids: pl.Series) -> NDArray[np.uint64]:
    """Return the `Baskets.keys` value of each order id."""
    return order_ids.hash().to_numpy(writable=True)


def hash_integers(values: NDArray[np.integer]) -> NDArray[np.uint64]:
    """Return well-mixed hashes, whose sums are also unlikely to collide."""
    hashes: NDArray[np.uint64] = values.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    hashes = (hashes ^ hashes >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return hashes ^ hashes >> np.uint64(32)


def expand_ranges(
    range_starts: NDArray[np.integer], sizes: NDArray[np.integer]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Concatenate the ranges `range_starts[i] : range_starts[i] + sizes[i]`.

    Return the offset of each range in the concatenation, [range + 1], and the concatenation.
    """
    offsets = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    return offsets, np.repeat(range_starts - offsets[:-1], sizes) + np.arange(offsets[-1])


def _find_last_lines(orders: NDArray[np.int64], items: NDArray[np.int32]) -> NDArray[np.intp]:
    """Return the last line of each distinct pair of order and item, ascending. The arguments are [line]."""
    offsets_from_end: NDArray[np.intp] = np.unique((orders << 32 | items)[::-1], return_index=True)[1]
    return np.sort(len(items) - 1 - offsets_from_end)
