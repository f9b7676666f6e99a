"""The catalog as arrays, kept current by item rows.

`streams.aggregates.catalog` decides which value of a field wins; this module stores the winners.
Throughout `index`, `item` is an item's row in these arrays, and `item_id` is the shop's identifier.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from index.catalog.item_relations import ItemRelations
from index.catalog.options import MAX_OPTIONS, encode_options
from index.catalog.title_search import TitleSearchIndex
from index.catalog.variant_index import END_OF_LIST, VariantIndex
from index.updates import NUMERIC_FIELDS, RETRACTED, SORT_KEY, ItemDescription, ItemRow
from models.bundles.data.content import extract_content_features
from streams.aggregates.products import VARIANT_SEPARATOR
from streams.common.arrays import ensure_capacity
from streams.common.encoding import LabelEncoder, dictionary_encode
from streams.common.limits import MONEY_SCALE

ITEM_DTYPE = np.dtype(
    [
        ("price", np.int64),  # in 1 / MONEY_SCALE; 0 if unknown
        ("category", np.int32),  # 0 if none
        ("merchant", np.int32),
        ("first_tag", np.int32),  # the item's tags are `tag_codes[first_tag : first_tag + tag_count]`
        ("tag_count", np.int32),
        ("exclusions", np.int32),  # flags; the item may be offered only if none is set
        ("last_month", np.int32),  # see `CatalogMerger.build_rows`
    ],
    align=True,
)

UNKNOWN_COST = -1

_NO_ITEMS = np.empty(0, np.int32)
_LOAD_CHUNK_ROWS = 2_000  # converted to Python objects at a time, so that other threads can take the GIL


def to_money(amount: float) -> int:
    """Convert major units to the integer unit of prices."""
    return round(amount * MONEY_SCALE)


class LiveCatalog:
    """The arrays have spare capacity beyond `len(catalog)`, and are replaced when they grow."""

    def __init__(self, table: pl.DataFrame, currency: str | None = None) -> None:
        """`table` is a catalog with missing tags derived; its rows are the first items."""
        self.currency = currency
        self.item_ids: list[str] = []
        self.titles: list[str | None] = []
        self.urls: list[str | None] = []
        self.image_urls: list[str | None] = []
        self.items_by_id: dict[str, int] = {}  # omits the RETRACTED items, which a new catalog would not have
        self._retracted_items: dict[str, int] = {}
        for chunk in table.iter_slices(_LOAD_CHUNK_ROWS):
            item_ids = chunk["item_id"].to_list()
            self.items_by_id.update(zip(item_ids, range(len(self), len(self) + len(item_ids)), strict=True))
            self.item_ids += item_ids
            self.titles += chunk["title"].to_list()
            self.urls += chunk["url"].to_list()
            self.image_urls += chunk["image_url"].to_list()
        self.text_version = 0  # incremented whenever any title, URL or product id changes
        self.title_index = TitleSearchIndex(table)

        self.categories, self.merchants, self.tags = LabelEncoder(), LabelEncoder(), LabelEncoder()
        self.attributes = attributes = np.zeros(len(table), ITEM_DTYPE)
        for column in table.select(**NUMERIC_FIELDS):
            attributes[column.name] = column.to_numpy()
        attributes["category"] = self.categories.encode_column(table["category"])
        attributes["merchant"] = self.merchants.encode_column(table["merchant"])
        attributes["tag_count"] = table["tags"].list.len().fill_null(0).to_numpy()
        attributes["first_tag"] = np.cumsum(attributes["tag_count"]) - attributes["tag_count"]
        self.tag_codes = self.tags.encode_column(table["tags"].explode().drop_nulls())
        self._tag_code_count = len(self.tag_codes)
        self.brands = LabelEncoder()
        self.brand_codes = self.brands.encode_column(table["brand"])  # [item] 0 if none
        self.costs = table["cost"].fill_null(UNKNOWN_COST).to_numpy(writable=True)  # [item] in 1 / MONEY_SCALE

        self.variants = VariantIndex(self.item_ids, table["product_id"])
        self.option_codes = _encode_option_columns(table)  # [item, MAX_OPTIONS] see `encode_options`
        self._item_features = extract_content_features(table["item_id"], table["title"], attributes["category"])
        self.content_features = self._item_features[self.variants.first_variants]  # [item] of its first variant
        self._moved_items: dict[int, list[int]] = {}

        self._unavailable_regions, self._unavailable_items = ItemRelations(), dict[str, NDArray[np.int32]]()
        restricted = table.filter(pl.col("unavailable_regions").list.len() > 0)
        for item_id, regions in restricted["item_id", "unavailable_regions"].iter_rows():
            self._unavailable_regions.set_targets(item_id, regions)

        self.pins, self.blocks = ItemRelations(), ItemRelations()
        related = table.filter(pl.col("pinned").list.len() + pl.col("blocked").list.len() > 0)
        for item_id, pinned, blocked in related["item_id", "pinned", "blocked"].iter_rows():
            self.pins.set_targets(item_id, pinned)
            self.blocks.set_targets(item_id, blocked)

        # [item] these break ties, because an item's index depends on when it arrived.
        self.sort_keys = table.select(SORT_KEY).to_series().to_numpy()
        self._ensure_capacity(len(table) + 1)  # copy now, so that the first new item does not delay a lookup

    def __len__(self) -> int:
        return len(self.item_ids)

    def find_items(self, item_ids: Iterable[str | int]) -> list[int]:
        """Return the items with these ids, in the same order. Unknown ids are skipped."""
        return [item for item_id in item_ids if (item := self.items_by_id.get(str(item_id))) is not None]

    def find_blocked_items(self, item_ids: list[str]) -> list[int]:
        """Return the items that block, or are blocked by, one of `item_ids`."""
        blocks = self.blocks
        return self.find_items(blocks.get_targets(item_ids) + blocks.get_sources(item_ids)) if blocks else []

    def get_unavailable_items(self, region: str | None) -> NDArray[np.int32]:
        """Return the sorted items that an update has made unavailable in `region`."""
        if region is None:
            return _NO_ITEMS
        if region not in self._unavailable_items and (item_ids := self._unavailable_regions.get_sources([region])):
            self._unavailable_items[region] = np.sort(np.array(self.find_items(item_ids), np.int32))
        return self._unavailable_items.get(region, _NO_ITEMS)

    def get_product_title(self, item: int) -> str:
        """Return the item's title, or else its id. A suffix is removed if another variant has the same prefix."""
        title, variants = self.titles[item] or self.item_ids[item], self.variants
        if variants.product_ids[item] is None:
            return title
        first_variant = variants.first_variants.item(item)
        sibling = variants.next_variants.item(item) if first_variant == item else first_variant
        prefix, separator, _ = title.rpartition(VARIANT_SEPARATOR)
        is_shared = sibling != END_OF_LIST and (self.titles[sibling] or "").startswith(prefix + separator)
        return prefix if prefix and is_shared else title

    def take_moved_items(self) -> dict[int, list[int]]:
        """Return the items whose product changed since the last call, with the variants of the old and new product."""
        moved_items, self._moved_items = self._moved_items, {}
        return moved_items

    def is_offerable(self, item_id: str) -> bool:
        """Return whether the item is in the catalog, in stock and not marked `never_offer`."""
        item = self.items_by_id.get(item_id)
        return item is not None and not self.attributes["exclusions"][item]

    def get_item(self, item_id: str) -> int | None:
        """Return the item with this id, even if it is RETRACTED."""
        return self.items_by_id.get(item_id, self._retracted_items.get(item_id))

    def sort_items(self, items: NDArray[np.integer], scores: NDArray[np.floating]) -> NDArray[np.intp]:
        """Return the positions that sort `items` by descending `scores`, ignoring float64 rounding errors."""
        return np.lexsort((self.sort_keys[items], -scores.astype(np.float32)))

    def set_row(self, row: ItemRow) -> tuple[int, bool]:
        """Store `row`. Return its item, and whether its description or its exclusions changed."""
        item_id, item = row.item_id, self.get_item(row.item_id)
        if item is None:
            item = len(self)
            self._ensure_capacity(item + 1)
            for texts in (self.titles, self.urls, self.image_urls):
                texts.append(None)
            self.variants.append_item()
            self.item_ids.append(item_id)
            self.title_index.set_title(item, item_id, None)
        if row.description:
            self._set_description(item, row.description)
            self._set_product(item, row.description.product_id)
        _, *codes, old_exclusions, _ = self.attributes.item(item)
        self.attributes[item] = (row.price, *codes, row.exclusions, row.last_month)

        # Last, so that a search on another thread finds only complete items.
        is_retracted = row.exclusions & RETRACTED
        (self._retracted_items if is_retracted else self.items_by_id)[item_id] = item
        (self.items_by_id if is_retracted else self._retracted_items).pop(item_id, None)
        return item, row.description is not None or row.exclusions != old_exclusions

    def _set_description(self, item: int, description: ItemDescription) -> None:
        item_id, record, tags = self.item_ids[item], self.attributes[item], description.tags
        if description.title != self.titles[item]:
            self.title_index.set_title(item, item_id, description.title)
        texts = description.title, description.url, description.image_url
        if texts != (self.titles[item], self.urls[item], self.image_urls[item]):
            self.titles[item], self.urls[item], self.image_urls[item] = texts
            self.text_version += 1
        self.sort_keys[item], self._item_features[item] = description.sort_key, description.content_features
        self._item_features["category"][item] = record["category"] = self.categories.encode_label(description.category)
        record["merchant"] = self.merchants.encode_label(description.merchant)
        self.brand_codes[item] = self.brands.encode_label(description.brand)
        self.costs[item] = UNKNOWN_COST if description.cost is None else description.cost
        self.option_codes[item] = encode_options(description.options, description.variant_title)
        if len(tags) > record["tag_count"]:  # otherwise the previous codes are overwritten
            record["first_tag"] = self._tag_code_count
            self._tag_code_count += len(tags)
            self.tag_codes = ensure_capacity(self.tag_codes, self._tag_code_count)
        record["tag_count"] = len(tags)
        self.tag_codes[record["first_tag"] :][: len(tags)] = list(map(self.tags.encode_label, tags))
        self.pins.set_targets(item_id, description.pinned)
        self.blocks.set_targets(item_id, description.blocked)
        old_regions = self._unavailable_regions.get_targets([item_id])
        self._unavailable_regions.set_targets(item_id, description.unavailable_regions)
        for region in set(old_regions).symmetric_difference(description.unavailable_regions):
            self._unavailable_items.pop(region, None)

    def _set_product(self, item: int, product_id: str | None) -> None:
        """Move `item` to its product if that has changed, and update the content features that the variants share."""
        if product_id != self.variants.product_ids[item]:
            variants = self._moved_items[item] = self.variants.set_product(item, product_id)
            self.text_version += 1
        elif product_id is not None:
            variants = self.variants.get_variants(item).tolist()
        else:
            self.content_features[item] = self._item_features[item]
            return
        self.content_features[variants] = self._item_features[self.variants.first_variants[variants]]

    def _ensure_capacity(self, item_count: int) -> None:
        self.brand_codes = ensure_capacity(self.brand_codes, item_count)
        self.costs = ensure_capacity(self.costs, item_count, UNKNOWN_COST)
        self.option_codes = ensure_capacity(self.option_codes, item_count)
        self._item_features = ensure_capacity(self._item_features, item_count)
        self.attributes = ensure_capacity(self.attributes, item_count)
        self.content_features = ensure_capacity(self.content_features, item_count)
        self.sort_keys = ensure_capacity(self.sort_keys, item_count)


def _encode_option_columns(table: pl.DataFrame) -> NDArray[np.int32]:
    """Return [row, MAX_OPTIONS] the result of `encode_options`, which is called once for each distinct input."""
    texts = table["options", "variant_title"]
    codes = dictionary_encode(texts.to_struct().struct.json_encode()).codes
    distinct_texts = texts[np.unique(codes, return_index=True)[1]].iter_rows()
    return np.array([encode_options(*row) for row in distinct_texts], np.int32).reshape(-1, MAX_OPTIONS)[codes]
