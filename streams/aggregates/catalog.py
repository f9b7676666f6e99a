"""The catalog merge rule, for both a snapshot and a live catalog.

For each item and field, an override wins. Otherwise an attribute comes from the newest purchase line that has it, and
the price is the median of the newest PRICE_ORDER_COUNT orders' prices. An order with several lines of the item has
one price, the highest, since the others are usually discounts. `ProductResolver` supplies a missing `product_id`.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from streams.aggregates.merchandise import classify_items
from streams.aggregates.newest_values import NO_VALUE, NewestValues
from streams.aggregates.overrides import DETAIL_FIELDS, CatalogOverrides, build_item_table, decode_item_fields
from streams.aggregates.products import RESOLVER_FIELDS, ProductResolver
from streams.common.arrays import ensure_capacity
from streams.common.encoding import IdEncoder
from streams.schema.fields import ATTRIBUTE_FIELDS, CATALOG_FIELDS
from streams.schema.tables import LINE_SCHEMA

PRICE_ORDER_COUNT = 3  # one outlier never sets the price, and a new price does with its second order
CATALOG_LINE_COLUMNS = ("order_id", "time", "month", "item_id", "quantity", *CATALOG_FIELDS)
MAX_MONTH = (1 << 31) - 1

_SLICE_ROWS = 1 << 16  # merged at a time, so that the newer lines of a chunk eliminate its older ones early
_MAX_LABEL_CHUNKS = 64
_FREE, _PRICED = 1, 2  # every purchase of an item had a price of 0; some had a higher one
_LINE_SHIFT = 32  # an attribute's value has its line number above its label code, so an order's last line wins

# A regular expression selects a column only if it exists.
_MASKED_PRICE = pl.coalesce("^masked_price$", pl.lit(None, pl.Int64))
_LINE_NUMBER = pl.coalesce("^line$", pl.int_range(pl.len())).cast(pl.Int64)
# What is merged for each item after ATTRIBUTE_FIELDS: name -> its value in a line, and how many orders count.
_NUMBERS = {
    "price": (pl.col("price"), PRICE_ORDER_COUNT),
    "fallback_price": (pl.when(_MASKED_PRICE > 0).then(_MASKED_PRICE), PRICE_ORDER_COUNT),
    "unpriced": (pl.when(pl.col("price").is_null() & _MASKED_PRICE.is_null()).then(1), 1),
    "last_month": (pl.col("month"), 1),
}
_COLUMNS = [*ATTRIBUTE_FIELDS, *_NUMBERS]
_PRICE, _FALLBACK_PRICE, _UNPRICED, _LAST_MONTH = map(_COLUMNS.index, _NUMBERS)
_VARIANT_TITLE = _COLUMNS.index("variant_title")
_COLUMN_MASK = pl.sum_horizontal(
    value.is_not_null().cast(pl.UInt32) * (1 << column)
    for column, value in enumerate([*map(pl.col, ATTRIBUTE_FIELDS), *(value for value, _ in _NUMBERS.values())])
).cast(pl.UInt32)
_OVERRIDDEN_ATTRIBUTES = [name for name in ATTRIBUTE_FIELDS if name != "product_id"]  # for these, "" is a value
_LIST_FIELDS = [name for name in ATTRIBUTE_FIELDS if LINE_SCHEMA[name] != pl.String]  # their labels are JSON


class CatalogChanges(NamedTuple):
    items: NDArray[np.int32]  # whose rows may have changed
    described_items: NDArray[np.int32]  # those of `items` that are new, or have other ATTRIBUTE_FIELDS


class CatalogMerger:
    """Merges order lines and overrides, in any order, into one row per item. `item` is an item's code here."""

    def __init__(self, spare_count: int = 0) -> None:
        """For each item and field, retain `spare_count` older orders, which take over from retracted ones."""
        window_sizes = [1] * len(ATTRIBUTE_FIELDS) + [size for _, size in _NUMBERS.values()]
        self._values = NewestValues(window_sizes, spare_count)
        self._items, self._labels = IdEncoder(), IdEncoder()
        self._overrides: dict[int, bytes] = {}  # item -> its fields in MessagePack, a fraction of the size of a dict
        self._inexact_items = np.empty(0, np.int32)
        self._pricing = np.empty(0, np.int8)  # [item] _FREE, _PRICED or 0, as of the last `_update_pricing`
        self._resolver = ProductResolver()
        self._resolved_products = np.empty(0, np.int32)  # [item] 1 + the label code of the resolver's result, or 0

    @property
    def is_exact(self) -> bool:
        """False while an item has lost more than its spare orders. It keeps an estimate until a new merge."""
        return not len(self._inexact_items)

    @property
    def byte_count(self) -> int:
        """The memory that retained orders take."""
        return self._values.byte_count

    def set_spare_count(self, spare_count: int) -> None:
        """Retain `spare_count` older orders from now on. It must not be less than before."""
        self._values.spare_count = spare_count

    def add_lines(self, chunks: Iterable[pl.DataFrame]) -> None:
        """Merge lines with CATALOG_LINE_COLUMNS and unknown prices masked. It is fastest if newer chunks come first."""
        for chunk in chunks:
            for offset in reversed(range(0, len(chunk), _SLICE_ROWS)):
                lines, line_items = self._select_recent_purchases(chunk.slice(offset, _SLICE_ROWS))
                self._values.insert_values(lines, line_items, self._encode_values(lines))
        items = np.arange(len(self._items.ids), dtype=np.int32)
        values = self._read_values(items)
        self._update_pricing(items, values)
        has_variant = values[:, _VARIANT_TITLE] != NO_VALUE
        self._resolve_products(items[has_variant], values[has_variant])

    def replace_orders(self, order_ids: pl.Series, lines: pl.DataFrame) -> CatalogChanges:
        """Make `lines` the whole content of `order_ids`."""
        removed_nodes, (lines, line_items) = self._values.find_nodes(order_ids), self._select_recent_purchases(lines)
        items = np.union1d(line_items, self._values.get_rows(removed_nodes))
        old_values, had_prices = self._read_values(items), self._has_prices
        self._values.remove_nodes(removed_nodes)
        self._values.insert_values(lines, line_items, self._encode_values(lines))
        new_values = self._read_values(items)
        self._inexact_items = self._values.filter_incomplete_rows(np.union1d(self._inexact_items, items))
        self._update_pricing(items, new_values)

        is_changed, is_new = old_values != new_values, old_values[:, _LAST_MONTH] == NO_VALUE
        changed_items = items[is_changed.any(axis=1)]
        if self._has_prices != had_prices:
            changed_items = np.union1d(changed_items, np.flatnonzero(self._pricing == _FREE).astype(np.int32))
        is_described = is_new | is_changed[:, : len(ATTRIBUTE_FIELDS)].any(axis=1)
        has_variant = (old_values[:, _VARIANT_TITLE] != NO_VALUE) | (new_values[:, _VARIANT_TITLE] != NO_VALUE)
        regrouped = self._resolve_products(items[is_described & has_variant], new_values[is_described & has_variant])
        return CatalogChanges(np.union1d(changed_items, regrouped), np.union1d(items[is_described], regrouped))

    def update_overrides(self, item_fields: Mapping[str, dict[str, Any]]) -> NDArray[np.int32]:
        """Merge a result of `decode_item_fields`, and return its items."""
        items = self._encode_items(pl.Series(list(item_fields), dtype=pl.String))
        for item, fields in zip(items.tolist(), item_fields.values(), strict=True):
            previous_fields = msgspec.msgpack.decode(self._overrides[item]) if item in self._overrides else {}
            self._overrides[item] = msgspec.msgpack.encode(previous_fields | fields)
        return items

    def build_catalog(self) -> pl.DataFrame:
        """Return the rows of all items that have a purchase or an override, sorted by `item_id`."""
        rows = self.build_rows(self._items.ids.arg_sort().to_numpy().astype(np.int32))
        return rows.filter(pl.col("last_month").is_not_null())

    def build_rows(self, items: NDArray[np.int32]) -> pl.DataFrame:
        """Return a row for each of `items`, with the OVERRIDE_FIELDS of ItemUpdate and four more.

        `unavailable_regions` lists the regions in which the item is sold out even if it is `available`.
        `always_free` and `non_merchandise_reason` are an input and the result of `classify_items`.
        `last_month` is that of the item's newest purchase; MAX_MONTH if it has overrides; otherwise null.
        Missing tags stay null, because deriving them is slow.
        """
        columns = dict(zip(_COLUMNS, self._read_values(items).T, strict=True))
        columns["product_id"] = np.where(
            columns["product_id"] == NO_VALUE, self._resolved_products[items] - 1, columns["product_id"]
        )
        columns["always_free"] = (self._pricing[items] == _FREE) & self._has_prices
        merged: dict[str, pl.Expr] = {name: pl.when(pl.col(name) != NO_VALUE).then(name) for name in _COLUMNS}
        merged |= {name: pl.lit(self._labels.ids).gather(merged[name]) for name in ATTRIBUTE_FIELDS}
        merged |= {name: merged[name].str.json_decode(LINE_SCHEMA[name]) for name in _LIST_FIELDS}
        overrides = build_item_table(
            [msgspec.msgpack.decode(self._overrides[item]) for item in items.tolist() if item in self._overrides]
        )
        rows = (
            pl.LazyFrame({"item_id": self._items.ids.gather(items), **columns})
            .with_columns(**merged)
            .join(overrides.lazy(), "item_id", "left", suffix="_override", coalesce=False, maintain_order="left")
            .select(
                "item_id",
                *(pl.coalesce(f"{name}_override", name).alias(name) for name in _OVERRIDDEN_ATTRIBUTES),
                pl.coalesce("product_id_override", "product_id").replace("", None).alias("product_id"),
                *DETAIL_FIELDS,
                "cost",
                price=pl.coalesce("price_override", "price", "fallback_price").replace(0, None),
                available=pl.col("available").fill_null(True),
                never_offer="never_offer",
                pinned=pl.col("pinned").fill_null([]),
                blocked=pl.col("blocked").fill_null([]),
                unavailable_regions=pl.col("unavailable_regions").fill_null([]),
                always_free=pl.col("always_free") & (pl.col("price_override").fill_null(0) == 0),
                last_month=pl.when(pl.col("item_id_override").is_null()).then("last_month").otherwise(MAX_MONTH),
            )
        )
        table = rows.collect(engine="in-memory")
        reasons = classify_items(table)
        return table.with_columns(reasons, table["never_offer"].fill_null(reasons.is_not_null()))

    @property
    def _has_prices(self) -> bool:
        """Whether a price of 0 means free. Where most items have it, it means that the shop sends no prices."""
        return bool(np.count_nonzero(self._pricing == _PRICED) >= np.count_nonzero(self._pricing == _FREE))

    def _update_pricing(self, items: NDArray[np.int32], values: NDArray[np.int64]) -> None:
        has_value = values != NO_VALUE
        is_priced = has_value[:, _PRICE] | has_value[:, _FALLBACK_PRICE]
        self._pricing[items] = np.where(
            is_priced, _PRICED, _FREE * (has_value[:, _LAST_MONTH] & ~has_value[:, _UNPRICED])
        )

    def _resolve_products(self, items: NDArray[np.int32], values: NDArray[np.int64]) -> NDArray[np.int32]:
        """Pass the merged `values` of `items` to the resolver. Return all items for which its result changes."""
        if not len(items):
            return items
        codes = {name: pl.Series(values[:, _COLUMNS.index(name)]).replace(NO_VALUE, None) for name in RESOLVER_FIELDS}
        rows = pl.DataFrame({"item": items, **{name: self._labels.ids.gather(codes[name]) for name in codes}})
        results = self._resolver.update_items(rows)
        items, product_ids = results["item"].to_numpy(), results["product_id"]
        products = np.where(product_ids.is_null().to_numpy(), 0, _encode_strings(self._labels, product_ids) + 1)
        changed_items: NDArray[np.int32] = items[self._resolved_products[items] != products]
        self._resolved_products[items] = products
        return changed_items

    def _select_recent_purchases(self, lines: pl.DataFrame) -> tuple[pl.DataFrame, NDArray[np.int32]]:
        """Return the purchases in `lines` that are recent enough to be retained, and their items."""
        lines = lines.with_columns(line=_LINE_NUMBER, mask=_COLUMN_MASK * (pl.col("quantity") > 0))
        line_items = self._encode_items(lines["item_id"])
        times, masks = lines["time"].to_numpy(writable=True), lines["mask"].to_numpy(writable=True)
        is_recent = self._values.find_recent_lines(line_items, times, masks)
        return lines.filter(is_recent), line_items[is_recent]

    def _encode_items(self, item_ids: pl.Series) -> NDArray[np.int32]:
        items = _encode_strings(self._items, item_ids)
        self._values.ensure_row_capacity(len(self._items.ids))
        self._pricing = ensure_capacity(self._pricing, len(self._items.ids))
        self._resolved_products = ensure_capacity(self._resolved_products, len(self._items.ids))
        return items

    def _encode_values(self, lines: pl.DataFrame) -> NDArray[np.int64]:
        """Return the [line, column] values of _COLUMNS."""
        labels = {name: pl.col(name) for name in ATTRIBUTE_FIELDS}
        labels |= {name: _encode_json(name) for name in _LIST_FIELDS}
        numbers = {name: value.cast(pl.Int64).fill_null(NO_VALUE) for name, (value, _) in _NUMBERS.items()}
        values = np.full((len(lines), len(_COLUMNS)), NO_VALUE)
        line_bits = lines["line"].to_numpy() << _LINE_SHIFT
        for column, series in enumerate(lines.select(**labels, **numbers)):
            if series.name in numbers:
                values[:, column] = series.to_numpy()
            elif series.null_count() < len(series):
                codes = _encode_strings(self._labels, series)
                values[:, column] = np.where(series.is_null().to_numpy(), NO_VALUE, line_bits | codes)
        return values

    def _read_values(self, items: NDArray[np.int32]) -> NDArray[np.int64]:
        """Return the merged [item, column] values of _COLUMNS, with label codes for the attributes."""
        values = self._values.compute_medians(items)
        attributes = values[:, : len(ATTRIBUTE_FIELDS)]
        attributes[attributes != NO_VALUE] &= (1 << _LINE_SHIFT) - 1
        return values


def merge_catalog(chunks: Iterable[pl.DataFrame], overrides: CatalogOverrides, spare_count: int = 0) -> CatalogMerger:
    """Return a merger of `overrides` and of the lines in `chunks`."""
    merger = CatalogMerger(spare_count)
    merger.update_overrides(decode_item_fields(overrides))
    merger.add_lines(chunks)
    return merger


def _encode_json(name: str) -> pl.Expr:
    """Return the JSON of column `name`, or null where it is null. polars encodes only structs."""
    text = pl.struct(value=name).struct.json_encode().str.strip_prefix('{"value":').str.strip_suffix("}")
    return pl.when(pl.col(name).is_not_null()).then(text)


def _encode_strings(encoder: IdEncoder, strings: pl.Series) -> NDArray[np.int32]:
    """Each call that finds new strings adds a chunk to `encoder.ids`, and many chunks make a gather slow."""
    if encoder.ids.n_chunks() > _MAX_LABEL_CHUNKS:
        encoder.ids = encoder.ids.rechunk()
    return encoder.encode_ids(strings)
