"""The inputs of a recommender: its initial snapshot, and batches of catalog rows and orders.

A polars query costs more than a lookup, however few rows it has. So every query on the update path is in this module,
which another process can run. The results are picklable, and applying them takes only array operations.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from models.bundles.config import BundleConfig
from models.bundles.data.baskets import BASKET_COLUMNS, Baskets, hash_order_ids, select_purchases
from models.bundles.data.content import extract_content_features
from streams.aggregates.catalog import CatalogMerger
from streams.aggregates.rules import decode_merchandising_rules
from streams.aggregates.tags import fill_missing_tags
from streams.common.config import AggregationConfig
from streams.schema.rules import MerchandisingRule
from streams.snapshot.snapshot import Snapshot

# An item's exclusion flags.
SOLD_OUT, NEVER_OFFER = 1, 2
RETRACTED = 4  # it has neither an active order nor an item update
NOT_MERCHANDISE = 8  # with NEVER_OFFER, if it has a `non_merchandise_reason`

SORT_KEY = pl.col("item_id").hash().alias("sort_key")
# The numeric attributes of a live catalog, from the columns of a catalog table.
NUMERIC_FIELDS = {
    "price": pl.col("price").fill_null(0),
    "exclusions": (
        pl.col("available").not_() * SOLD_OUT
        + pl.col("never_offer") * NEVER_OFFER
        + (pl.col("never_offer") & pl.col("non_merchandise_reason").is_not_null()) * NOT_MERCHANDISE
        + pl.col("last_month").is_null() * RETRACTED
    ),
    "last_month": pl.col("last_month").fill_null(0),
}


@dataclass(frozen=True)
class ServingSnapshot:
    """The part of a snapshot that a recommender starts from."""

    baskets: Baskets  # an item's index is its row in `catalog`
    catalog: pl.DataFrame
    currency: str | None
    rules: AggregationConfig
    merchandising_rules: Mapping[str, MerchandisingRule | None] = field(default_factory=dict)

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot, config: BundleConfig, merger: CatalogMerger | None = None) -> Self:
        """Read the catalog and the newest lines: more than `config.history_lines`, since some yield no basket entry.

        `merger`, a result of `snapshot.merge_catalog`, saves reading the catalog again.
        """
        lines = snapshot.line_reader.read_newest(2 * config.history_lines, BASKET_COLUMNS)
        catalog = snapshot.catalog if merger is None else fill_missing_tags(merger.build_catalog())
        baskets = Baskets.from_lines(lines, catalog["item_id"])
        return cls(baskets, catalog, snapshot.currency, snapshot.config, decode_merchandising_rules(snapshot.overrides))


class ItemDescription(NamedTuple):
    """The fields of an item that seldom change, and that are slow to prepare and to store."""

    title: str | None
    category: str | None
    merchant: str | None
    tags: list[str]
    pinned: list[str]
    blocked: list[str]
    product_id: str | None
    variant_title: str | None
    options: str | None  # a JSON object
    url: str | None
    image_url: str | None
    brand: str | None
    cost: int | None
    unavailable_regions: list[str]
    sort_key: int
    content_features: tuple[Any, ...]  # of CONTENT_DTYPE, without a category


class ItemRow(NamedTuple):
    """The current state of one item."""

    item_id: str
    price: int  # this and the next two are NUMERIC_FIELDS
    exclusions: int
    last_month: int
    description: ItemDescription | None  # None if it has not changed


@dataclass(frozen=True)
class OrderBatch:
    """The complete current contents of some orders, sorted by (time, order id)."""

    order_keys: NDArray[np.uint64]  # [order] including the orders without purchases, which are retracted
    baskets: Baskets  # an item's index is its first line in this batch
    item_ids: list[str]  # [line]


@dataclass(frozen=True)
class UpdateBatch:
    """`rows` apply first. Every item of `orders` has had its row, in this batch or before."""

    rows: list[ItemRow]
    orders: OrderBatch | None = None
    is_item_update: bool = False  # whether item updates, and not orders, changed `rows`

    @property
    def line_count(self) -> int:
        return len(self.rows) + (len(self.orders.item_ids) if self.orders else 0)


class UpdateBatcher:
    """Merges changes into a catalog, and splits the results into batches. It is truthy while a batch remains."""

    def __init__(self, merger: CatalogMerger) -> None:
        self.merger = merger
        # By item id. An item is in at most one of the two, so an older row never follows a newer one.
        self._updated_rows: dict[str, ItemRow] = {}
        self._ordered_rows: dict[str, ItemRow] = {}
        self._orders: _OrderQueue | None = None

    def __bool__(self) -> bool:
        return bool(self._updated_rows or self._ordered_rows or self._orders)

    @property
    def item_update_count(self) -> int:
        """The number of queued rows that item updates have changed."""
        return len(self._updated_rows)

    def add_overrides(self, item_fields: dict[str, dict[str, Any]]) -> None:
        """Queue a result of `decode_item_fields`, ahead of any queued orders."""
        items = self.merger.update_overrides(item_fields)
        for item_id, row in self._build_rows(items, items).items():
            self._updated_rows[item_id] = row
            self._ordered_rows.pop(item_id, None)

    def add_orders(self, order_ids: pl.Series, lines: pl.DataFrame) -> None:
        """Queue orders; the batcher must be empty. An order that has none of `lines` is retracted.

        `lines` are all current lines of `order_ids`, with unknown prices masked and missing tags left null.
        """
        assert not self
        self._ordered_rows = self._build_rows(*self.merger.replace_orders(order_ids, lines))
        self._orders = _OrderQueue(order_ids, lines)

    def take_batch(self, line_count: int = 1 << 62) -> UpdateBatch:
        """Return item updates if there are any, otherwise rows and then orders. A row counts as one line."""
        queue = self._updated_rows or self._ordered_rows
        rows = [queue.pop(item_id) for item_id in list(islice(queue, line_count))]
        if queue is self._updated_rows:
            return UpdateBatch(rows, is_item_update=True)
        remaining_count = line_count - len(rows)
        return UpdateBatch(
            rows, self._orders.take_orders(remaining_count) if self._orders and remaining_count else None
        )

    def _build_rows(self, items: NDArray[np.int32], described_items: NDArray[np.int32]) -> dict[str, ItemRow]:
        if not len(items):
            return {}
        table = self.merger.build_rows(items).with_columns(SORT_KEY, **NUMERIC_FIELDS)
        descriptions = (
            _build_descriptions(table.filter(np.isin(items, described_items))) if len(described_items) else {}
        )
        rows = table.select("item_id", *NUMERIC_FIELDS).rows()
        return {row[0]: ItemRow._make((*row, descriptions.get(row[0]))) for row in rows}


def _build_descriptions(table: pl.DataFrame) -> dict[str, ItemDescription]:
    table = fill_missing_tags(table)
    features = extract_content_features(table["item_id"], table["title"], np.zeros(len(table), np.int32))
    columns = [table[name].to_list() for name in ItemDescription._fields[:-1]]
    return dict(zip(table["item_id"], map(ItemDescription, *columns, features.tolist()), strict=True))


class _OrderQueue:
    """It is truthy while orders remain."""

    def __init__(self, order_ids: pl.Series, lines: pl.DataFrame) -> None:
        sorted_lines = lines.lazy().sort("time", "order_id", maintain_order=True)
        self._purchases = select_purchases(sorted_lines).collect(engine="in-memory")
        keys = self._purchases["key"].to_numpy()
        self._order_ends = np.append(np.flatnonzero(keys[1:] != keys[:-1]) + 1, len(keys))
        self._retracted_keys = np.setdiff1d(hash_order_ids(order_ids), keys)
        self._next_line = 0

    def __bool__(self) -> bool:
        return self._next_line < len(self._purchases) or len(self._retracted_keys) > 0

    def take_orders(self, line_count: int) -> OrderBatch:
        """Return complete orders with about `line_count` lines. Retracted ones come first, and count as a line each."""
        retracted_keys, self._retracted_keys = self._retracted_keys[:line_count], self._retracted_keys[line_count:]
        start = self._next_line
        min_end = min(start + line_count - len(retracted_keys), len(self._purchases))
        if min_end > start:
            self._next_line = int(self._order_ends[self._order_ends.searchsorted(min_end)])
        purchases = self._purchases[start : self._next_line]
        item_ids, first_lines = purchases["item_id"].to_list(), dict[str, int]()
        items = np.array([first_lines.setdefault(item_id, line) for line, item_id in enumerate(item_ids)], np.int32)
        baskets = Baskets.from_purchases(purchases, items)
        return OrderBatch(np.concatenate([retracted_keys, baskets.keys]), baskets, item_ids)
