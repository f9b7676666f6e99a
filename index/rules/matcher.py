"""Keeps, for each `ItemMatch` of the rules, the set of catalog items that satisfy it.

Labels are compared by a 64-bit hash of their case-folded text, so a rule may name a label that no item has yet.
"""

from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from index.catalog.live_catalog import LiveCatalog, to_money
from index.rules.factors import get_bit
from streams.aggregates.products import VARIANT_SEPARATOR
from streams.common.arrays import ensure_capacity
from streams.common.encoding import LabelEncoder
from streams.common.jit import jit_entry, jit_helper
from streams.schema.rules import ItemMatch

_LIST_FIELDS = ("items", "products", "categories", "brands", "merchants", "tags")  # an item has several of the last
_LIST_COUNT, _PRODUCTS, _TAGS = len(_LIST_FIELDS), _LIST_FIELDS.index("products"), _LIST_FIELDS.index("tags")
_PRODUCT_NAME = _TAGS  # the column of an item's hashes that follows its single-valued fields
_NO_MAX_PRICE = 1 << 62


class _MatchTable(NamedTuple):
    """Some `ItemMatch`es, in a form that kernels take."""

    hashes: NDArray[np.int64]  # the concatenated lists, each sorted
    offsets: NDArray[np.int64]  # [match * _LIST_COUNT + field] where each list starts in `hashes`, then the end
    price_ranges: NDArray[np.int64]  # [match, 2] inclusive


class ItemMatcher:
    """A new match is tested against every item, and a changed item against every match."""

    def __init__(self, catalog: LiveCatalog) -> None:
        self._catalog = catalog
        self.rows: dict[ItemMatch, int] = {}
        self.bitsets = np.zeros((0, 0), np.uint8)  # [row, item // 8] bit `item % 8`; replaced when it changes shape
        self._table = _build_table([])
        self._item_hashes = np.zeros((0, _PRODUCT_NAME + 1), np.int64)  # [item, field]; stale while `rows` is empty
        self._label_hashes: dict[LabelEncoder, NDArray[np.int64]] = {}  # [code]

    def set_matches(self, matches: Iterable[ItemMatch]) -> None:
        """Replace the matches. This renumbers `rows`."""
        rows, items = dict.fromkeys(matches), np.arange(len(self._catalog), dtype=np.int32)
        if rows and not self.rows:
            self._hash_items(items)
        retained = [match for match in rows if match in self.rows]
        added = [match for match in rows if match not in self.rows]
        bitsets = np.zeros((len(rows), len(self._item_hashes) // 8 + 1), np.uint8)
        if retained:
            bitsets[: len(retained)] = self.bitsets[[self.rows[match] for match in retained]]
        if added:
            self._write_bits(bitsets[len(retained) :], _build_table(added), items)
        self.rows = {match: row for row, match in enumerate(retained + added)}
        self.bitsets, self._table = bitsets, _build_table(retained + added)

    def update_items(self, items: NDArray[np.int32]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Test new or changed `items`. Return whether each matched before, and does now, as [row, item]."""
        self._hash_items(items)
        if padding := len(self._item_hashes) // 8 + 1 - self.bitsets.shape[1]:
            self.bitsets = np.pad(self.bitsets, ((0, 0), (0, padding)))
        rows = np.arange(len(self.rows), dtype=np.int32)
        old_bits = self.read_bits(rows, items)
        self._write_bits(self.bitsets, self._table, items)
        return old_bits, self.read_bits(rows, items)

    def read_bits(self, rows: NDArray[np.int32], items: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Return whether each of `rows` matches each of `items`, as [row, item]."""
        return _read_bits(self.bitsets, rows, items)

    def find_items(self, match: ItemMatch) -> NDArray[np.int32]:
        """Return the items that satisfy `match`, which is one of `rows`, in ascending order."""
        bits = np.unpackbits(self.bitsets[self.rows[match]], bitorder="little")
        return np.flatnonzero(bits.view(np.bool_)).astype(np.int32)

    def _hash_items(self, items: NDArray[np.int32]) -> None:
        catalog, indices = self._catalog, items.tolist()
        self._item_hashes = ensure_capacity(self._item_hashes, len(catalog))
        columns = (
            [_hash_label(catalog.item_ids[item]) for item in indices],
            [_hash_label(catalog.variants.product_ids[item]) for item in indices],
            self._get_label_hashes(catalog.categories)[catalog.attributes["category"][items]],
            self._get_label_hashes(catalog.brands)[catalog.brand_codes[items]],
            self._get_label_hashes(catalog.merchants)[catalog.attributes["merchant"][items]],
            [_hash_label(_get_product_name(catalog, item)) for item in indices],
        )
        for field, column in enumerate(columns):
            self._item_hashes[items, field] = column

    def _get_label_hashes(self, encoder: LabelEncoder) -> NDArray[np.int64]:
        """Return the hash of each code. Only the labels that `encoder` has gained since the last call are hashed."""
        hashes = self._label_hashes.get(encoder, np.zeros(0, np.int64))
        if new_labels := encoder.labels[len(hashes) :]:
            hashes = self._label_hashes[encoder] = np.append(hashes, [*map(_hash_label, new_labels)])
        return hashes

    def _write_bits(self, bitsets: NDArray[np.uint8], table: _MatchTable, items: NDArray[np.int32]) -> None:
        catalog, tag_hashes = self._catalog, self._get_label_hashes(self._catalog.tags)
        _match_items(bitsets, table, items, self._item_hashes, catalog.attributes, catalog.tag_codes, tag_hashes)


def fold_label(label: str | int) -> str:
    """Return the form in which rules compare `label`."""
    return str(label).casefold()


def _get_product_name(catalog: LiveCatalog, item: int) -> str | None:
    """Return NAME for a variant titled "NAME - VARIANT". Shopify's export has this id until a webhook replaces it."""
    if catalog.variants.product_ids[item] is None:
        return None
    return (catalog.titles[item] or "").rpartition(VARIANT_SEPARATOR)[0] or None


def _hash_label(label: str | int | None) -> int:
    return 0 if label is None else hash(fold_label(label))


def _build_table(matches: Sequence[ItemMatch]) -> _MatchTable:
    lists = [sorted(map(_hash_label, getattr(match, field) or ())) for match in matches for field in _LIST_FIELDS]
    return _MatchTable(
        np.fromiter(chain.from_iterable(lists), np.int64),
        np.fromiter(accumulate(map(len, lists), initial=0), np.int64),
        np.array([*map(_get_price_range, matches)], np.int64).reshape(-1, 2),
    )


def _get_price_range(match: ItemMatch) -> tuple[int, int]:
    """An item of unknown price, which is stored as 0, satisfies no price condition."""
    has_condition = match.min_price is not None or match.max_price is not None
    max_price = _NO_MAX_PRICE if match.max_price is None else to_money(match.max_price)
    return max(to_money(match.min_price or 0), int(has_condition)), max_price


@jit_entry
def _match_items(
    bitsets: NDArray[np.uint8],
    table: _MatchTable,
    items: NDArray[np.int32],
    item_hashes: NDArray[np.int64],
    attributes: NDArray[Any],
    tag_codes: NDArray[np.int32],
    tag_hashes: NDArray[np.int64],
) -> None:
    """Set or clear the bit of each of `items` in each row of `bitsets`, which has the rows of `table`."""
    hashes, offsets, price_ranges = table
    for row in range(len(bitsets)):
        for item in items:
            record = attributes[item]
            is_match = price_ranges[row, 0] <= record.price <= price_ranges[row, 1]
            for field in range(_LIST_COUNT):
                start, end = offsets[row * _LIST_COUNT + field], offsets[row * _LIST_COUNT + field + 1]
                if start == end or not is_match:
                    continue
                if field == _TAGS:
                    is_match = False
                    for tag in range(record.first_tag, record.first_tag + record.tag_count):
                        is_match |= _contains_hash(hashes, start, end, tag_hashes[tag_codes[tag]])
                else:
                    is_match = _contains_hash(hashes, start, end, item_hashes[item, field])
                    if field == _PRODUCTS and not is_match:
                        is_match = _contains_hash(hashes, start, end, item_hashes[item, _PRODUCT_NAME])
            if is_match != get_bit(bitsets, row, item):
                bitsets[row, item >> 3] ^= 1 << (item & 7)


@jit_helper
def _contains_hash(hashes: NDArray[np.int64], start: int, end: int, value: int) -> bool:
    """Binary search in `hashes[start:end]`, which is sorted and not empty."""
    size = end - start
    while size > 1:
        start += size // 2 * (hashes[start + size // 2] <= value)
        size -= size // 2
    return bool(hashes[start] == value)


@jit_entry
def _read_bits(bitsets: NDArray[np.uint8], rows: NDArray[np.int32], items: NDArray[np.int32]) -> NDArray[np.bool_]:
    bits = np.empty((len(rows), len(items)), np.bool_)
    for position in range(len(rows)):
        for index in range(len(items)):
            bits[position, index] = get_bit(bitsets, rows[position], items[index])
    return bits
